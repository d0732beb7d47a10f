"""A virtual environment for each library, holding only what that library needs."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
CACHE = Path.home() / ".cache" / "planner-core-bench"  # shared by all checkouts
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_EXTRAS = _PROJECT["optional-dependencies"]
RELEASE = "c738f63"  # the commit of the last release

# Ours hold only the dependencies: processes start in the checkout, and import the code as it is now.
REQUIREMENTS = {
    "base": _PROJECT["dependencies"],
    "planner-core": _PROJECT["dependencies"] + _EXTRAS["openai"],
    "planner-core-both": _PROJECT["dependencies"] + _EXTRAS["openai"] + _EXTRAS["postgres"],
    "release": ["pydantic>=2.11", "tenacity>=9", "structlog>=24", "charset-normalizer>=3.4", "openai>=3.76"],
    "planner-core-postgres": _PROJECT["dependencies"] + _EXTRAS["postgres"],
    "planneragent": ["PlannerAgent"],
    "langgraph": ["langgraph", "langchain", "langchain-openai"],
    "langgraph-postgres": ["langgraph", "langchain", "langgraph-checkpoint-postgres", "psycopg[binary]"],
    "dbos": ["dbos"],
    "pydantic-ai": ["pydantic-ai-slim[openai]"],
    "code-mode": ["pydantic-ai-slim[openai]", "pydantic-ai-harness[code-mode]>=0.81"],
    "openai-agents": ["openai-agents"],
    "pyperplan": ["pyperplan"],
    "agentdojo": _PROJECT["dependencies"] + ["agentdojo==0.1.35"],
}

# Nothing else is inherited, so that no real key, proxy or tracing setting reaches a subject.
VARIABLES = {
    **{name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ},
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

used = []


@functools.cache
def python(name):
    """The environment's interpreter. It is installed first, unless it has been with the same requirements."""
    folder = CACHE / name
    interpreter, marker = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *REQUIREMENTS[name]])
    if not marker.exists() or marker.read_text() != wanted:
        print(f"Installing {name} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", interpreter, "install", "--quiet", *REQUIREMENTS[name]]
        done = subprocess.run(pip, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"Could not install {name}:\n{done.stderr}")
        marker.write_text(wanted)
    used.append(name)
    return interpreter


@contextlib.contextmanager
def release():
    """A folder with the last release's source. A process that starts in it imports that, and not the checkout's."""
    command = ["git", "archive", RELEASE, "planner_core", "providers", "storage", "tools"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"This needs the commit {RELEASE}, so a clone with its history: {archive.stderr.decode()}")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        Path(folder, "benchmarks").symlink_to(ROOT / "benchmarks")
        yield folder


def output_of(name, code):
    return subprocess.check_output([python(name), "-c", code], cwd=ROOT, env=VARIABLES, text=True)


def distributions(name):
    """The version of each distribution in an environment."""
    code = (
        "import importlib.metadata as m, json, sysconfig;"
        "print(json.dumps({d.name: d.version for d in m.distributions(path=[sysconfig.get_path('purelib')])}))"
    )
    return json.loads(output_of(name, code))
