"""The single-turn cases of the Berkeley Function Calling Leaderboard (BFCL), by the Gorilla project, Apache-2.0.

Its package is installed apart on first use, without its dependencies. Only its data files are read.
"""

import json
import subprocess
import sys
from dataclasses import dataclass

from benchmarks.environments import CACHE
from planner_core import Tool

REQUIREMENT = "bfcl-eval==2026.3.23"
WITH_ANSWERS = ["simple_python", "multiple", "parallel", "parallel_multiple"]
WITH_ANSWERS += ["live_simple", "live_multiple", "live_parallel", "live_parallel_multiple"]
SETS = [*WITH_ANSWERS, "irrelevance", "live_irrelevance", "live_relevance"]
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


@dataclass(frozen=True)
class Case:
    """Each answer is a call, as {function: {parameter: [possible values]}}. A value of "" allows leaving it out."""

    set: str
    id: str
    messages: list
    functions: list
    answers: list

    @property
    def request(self):
        return self.messages[-1]["content"]


def installed():
    """The folder of BFCL's data."""
    folder = CACHE / "bfcl"
    marker = folder / "installed.txt"
    if not marker.exists() or marker.read_text() != REQUIREMENT:
        print(f"Installing {REQUIREMENT} in {folder}", file=sys.stderr)
        options = ["--quiet", "--no-deps", "--no-compile", "--upgrade", "--target", folder]
        done = subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, REQUIREMENT], capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"Could not install {REQUIREMENT}:\n{done.stderr}")
        marker.write_text(REQUIREMENT)
    return folder / "bfcl_eval" / "data"


def load(folder, sets):
    def rows(path):
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]

    cases = []
    for name in sets:
        file = f"BFCL_v4_{name}.json"
        questions = rows(folder / file)
        answers = rows(folder / "possible_answer" / file) if name in WITH_ANSWERS else [{}] * len(questions)
        for row, answer in zip(questions, answers, strict=True):
            cases.append(Case(name, row["id"], row["question"][0], row["function"], answer.get("ground_truth", [])))
    return cases


def as_tool(function, calls):
    """A tool that only notes its calls, as (name, arguments)."""

    async def note(**arguments):
        calls.append((function["name"], arguments))
        return "done"

    return Tool(function["name"], function["description"], _json_schema(function["parameters"]), note)


def _json_schema(schema):
    """BFCL names types as Python does."""
    schema = dict(schema)
    if (kind := schema.pop("type", "any")) != "any":
        schema["type"] = _TYPES.get(kind, kind)
    if "properties" in schema:
        schema["properties"] = {name: _json_schema(field) for name, field in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _json_schema(schema["items"])
    return schema
