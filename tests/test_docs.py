"""Runs every code block of the manual.

A page's `python` blocks share one namespace and one empty folder, and may use top-level `await`. In its `bash` blocks,
`planner` and `python` lines are run; `make` and `pip` lines, which CI itself runs, are checked against the project.
Hosted models are served by a loopback server that always answers.
"""

import ast
import asyncio
import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import pytest

from tests.model_server import ModelServer

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_shell_line(line):
    words = line.split("#")[0].split()
    if words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), line
    elif words[0].endswith("pip") or words[1:3] == ["-m", "venv"] or words[0] == ".":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        for named in re.findall(r"\[(.*?)\]", line):
            assert set(named.split(",")) <= extras.keys(), line
    else:
        env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
async def test_code_blocks_run(page, tmp_path, monkeypatch, request):
    blocks = BLOCK.findall(page.read_text())
    assert {language for language, _ in blocks} <= {"python", "bash", "text", "json", "mermaid"}
    if any("MONGODB_URI" in code for language, code in blocks if language in ("python", "bash")):
        monkeypatch.setenv("MONGODB_URI", request.getfixturevalue("mongo_url"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    with ModelServer(lambda _: "Here is the answer.") as server:
        for name, value in {**server.env, "PLANNER_MODEL": "openai:gpt-6-sol"}.items():
            monkeypatch.setenv(name, value)
        for language, code in blocks:
            if language == "python":
                compiled = compile(code, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
                if compiled.co_flags & inspect.CO_COROUTINE:
                    await eval(compiled, vars(module))
                else:
                    await asyncio.to_thread(exec, compiled, vars(module))
            elif language == "bash":
                for line in code.replace("\\\n", " ").splitlines():
                    if line.strip() and not line.startswith("#"):
                        await asyncio.to_thread(run_shell_line, line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
