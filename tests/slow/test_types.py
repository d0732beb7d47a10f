import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from planner_core import Agent, Tool
from planner_core.agents.member import Member
from planner_core.agents.options import RunOptions, SharedOptions
from planner_core.core.tool import ToolOptions

CHECKERS = {"mypy": ["--strict", "--follow-imports=silent"], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", CHECKERS)
def test_typed_usage_passes_and_its_mistakes_are_caught(checker, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # or it asks PyPI for its latest version
    command = [sys.executable, "-m", checker, *CHECKERS[checker], "tests/typed_usage.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("options", "function", "apart"),
    [
        (SharedOptions, Member, {"name", "description", "output_type"}),
        (RunOptions, Agent.run, {"self", "user_input", "user_id", "config"}),
        (ToolOptions, Tool, {"function"}),
    ],
)
def test_the_typed_options_are_the_real_ones(options, function, apart):
    real = {name: p.annotation for name, p in inspect.signature(function).parameters.items() if name not in apart}
    assert {name: hint.__forward_arg__ for name, hint in options.__annotations__.items()} == real
