"""Runs every code block of the manual.

A page's `python` blocks share one namespace and one empty folder. One whose first line is `# name.py` is saved as that
file instead. In `bash` blocks, `make` and `pip` lines, which CI itself runs, are checked against the project, and the
others are run. A `text` block after the words "It prints:" must be in the output of the block before it.
Hosted models are served by a loopback server that always answers.
"""

import asyncio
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
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(It prints:\n\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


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
        print(done.stdout, end="")


def marked(page):
    return pytest.param(page, marks=[pytest.mark.download] * (page.name == "retrieval.md"))


@pytest.mark.parametrize("page", [marked(page) for page in PAGES], ids=lambda page: page.name)
@pytest.mark.slow
async def test_code_blocks_run(page, tmp_path, monkeypatch, request, capsys):
    blocks = BLOCK.findall(page.read_text())
    assert {language for _, language, _ in blocks} <= {"python", "bash", "text", "json", "mermaid"}
    if any("MONGODB_URI" in code for _, language, code in blocks if language in ("python", "bash")):
        monkeypatch.setenv("MONGODB_URI", request.getfixturevalue("mongo_url"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    with ModelServer(lambda _: "Here is the answer.") as server:
        for name, value in {**server.env, "PLANNER_MODEL": "openai:gpt-6-sol"}.items():
            monkeypatch.setenv(name, value)
        for is_output, language, code in blocks:
            printed = capsys.readouterr().out
            if is_output:
                assert code in printed, printed
            elif language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
                (tmp_path / file[1]).write_text(code)
            elif language == "python":
                await asyncio.to_thread(exec, compile(code, str(page), "exec", dont_inherit=True), vars(module))
            elif language == "bash":
                for line in code.replace("\\\n", " ").splitlines():
                    if line.strip() and not line.startswith("#"):
                        await asyncio.to_thread(run_shell_line, line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
