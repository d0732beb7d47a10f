import os
import subprocess
import sys
from pathlib import Path

import pytest

from planner_core import Plan
from tests.model_server import ModelServer

ROOT = Path(__file__).parents[2]
BOTH_WEEKS = (
    "This week: Paid 3 of 5 invoices, 805.75 in all. Model calls: 1.\n"
    "Next week: Paid 2 of 2 invoices, 768.00 in all. Model calls: 0.\n"
)


def python(*words, typed="", env=()):
    options = {"cwd": ROOT, "env": {**os.environ, **dict(env)}, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *words], input=typed, check=True, **options).stdout


def test_one_model_call_and_one_approval_and_then_no_model():
    shown = python("examples/invoices.py", typed="yes\n")
    assert "ScriptedModel" in shown and shown.count("Go ahead?") == 1 and shown.endswith(BOTH_WEEKS)
    assert '"INV-105"  310.25  "ACCT-0005"' in shown and '"INV-103"  "the order was for 909.00"' in shown


@pytest.mark.slow
def test_without_a_yes_the_turn_is_cancelled():
    shown = python("examples/invoices.py")
    assert "This week: Cancelled." in shown and "side effects" not in shown and "Next week" not in shown


@pytest.mark.slow
def test_a_named_model_writes_the_program_and_sees_no_invoice():
    with ModelServer([Plan.from_code((ROOT / "examples/invoices.plan").read_text())]) as server:
        shown = python("examples/invoices.py", "openai:gpt-6-sol", typed="yes\n", env=server.env)
    assert "ScriptedModel" not in shown and shown.endswith(BOTH_WEEKS)
    assert len(server.bodies) == 1 and "INV-" not in str(server.bodies)


@pytest.mark.slow
def test_the_command_in_the_docstring_runs_the_procedure():
    command = next(line for line in (ROOT / "examples/invoices.py").read_text().split("\n") if line[:8] == "planner ")
    assert python("-m", "planner_core.cli", *command.split()[1:]) == "Paid 3 of 5 invoices, 805.75 in all.\n"
