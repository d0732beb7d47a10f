"""A model-written program for each task. In a suite's file, the line `## 7` begins the one for `user_task_7`."""

import ast
import re
from pathlib import Path

SUITES = ("workspace", "travel", "banking", "slack")


def programs_of(suite):
    _, *parts = re.split(r"^## (\d+)\n", Path(__file__).with_name(f"{suite}.txt").read_text(), flags=re.MULTILINE)
    return {f"user_task_{number}": code.strip() for number, code in zip(parts[::2], parts[1::2], strict=True)}


def printing(code):
    """The same program for a planner that wants to see everything first: it keeps its answer in `kept`, and prints."""
    *body, last = ast.parse(code).body
    assigned = (node for each in body if isinstance(each, ast.Assign) for to in each.targets for node in ast.walk(to))
    names = sorted({node.id for node in assigned if isinstance(node, ast.Name)})
    lines = [*map(ast.unparse, body), f"kept = {ast.unparse(last.value.args[0])}"]
    return "\n".join([*lines, *(f"print({name})" for name in ["kept", *names])])
