"""What an approver changed, in words."""

from __future__ import annotations

import difflib
from collections.abc import Mapping

from planner_core.core.values import Json, Object, dumps
from planner_core.plan.graph import Plan


def same(one: Json, other: Json) -> bool:
    """As ==, but true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def edits_in(decision: Object, shown: Object) -> list[str]:
    """A line for each difference between what was shown and what was approved."""
    if "calls" in shown:
        calls = shown["calls"]
        return [f"struck call {at + 1} ({calls[at]['tool']})" for at in decision.get("strike", ())] + [
            f"call {int(at) + 1} ({calls[int(at)]['tool']}): {change}"
            for at, edit in decision.get("edits", {}).items()
            for change in _changes(calls[int(at)]["args"], edit["args"])
        ]
    if "plan" not in decision:
        edited = _changes(shown["args"], decision["edits"]["0"]["args"]) if "edits" in decision else []
        return ["struck the call"] * ("strike" in decision) + edited
    before, after = Plan(**shown["plan"]), Plan(**decision["plan"])
    old, new = str(before).split("\n"), str(after).split("\n")
    return [
        f"{verb} {line.strip()}"
        for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
        for verb, lines in (("removed", old[start:stop]), ("added", new[new_start:new_stop]))
        for line in lines
    ]


def _changes(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    def spelt(args: Mapping[str, object], name: str) -> str:
        return dumps(args[name]) if name in args else "(not given)"

    return [
        f"{name} from {spelt(before, name)} to {spelt(after, name)}"
        for name in {**before, **after}
        if name not in before or name not in after or not same(before[name], after[name])
    ]
