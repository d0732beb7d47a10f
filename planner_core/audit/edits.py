"""What an approver changed, in words."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence

from planner_core.core.values import Json, Object, dumps
from planner_core.plan.graph import Plan


def same(one: Json, other: Json, *, or_more: bool = False) -> bool:
    """As ==, but true is not 1. With `or_more`, the objects of the other may have more fields, such as defaults."""
    if isinstance(one, dict) and isinstance(other, dict):
        has_its_names = one.keys() <= other.keys() if or_more else one.keys() == other.keys()
        return has_its_names and all(same(one[name], other[name], or_more=or_more) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(same(*pair, or_more=or_more) for pair in zip(one, other, strict=True))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def changes_in(said: Object, shown: Object, entries: Sequence[Object]) -> Iterator[tuple[int | None, str]]:
    """Each difference between what was shown and what was approved: the position of its call, and its words."""

    def call(position: int) -> str:
        tool = entries[position]["tool"]
        return f"call {position + 1}, {tool}" if "calls" in shown else str(tool)

    for position in said.get("strike", ()):
        yield position, f"struck {call(position)}"
    for position, edit in said.get("edits", {}).items():
        before, after = entries[int(position)]["args"], edit["args"]
        changes = (
            f"{name} from {_spelt(before, name)} to {_spelt(after, name)}"
            for name in before | after
            if name not in before or name not in after or not same(before[name], after[name])
        )
        yield int(position), f"edited {call(int(position))}: {'; '.join(changes) or 'no change'}"
    if "plan" in said:
        old, new = (str(Plan(**each["plan"])).split("\n") for each in (shown, said))
        for line in list(difflib.unified_diff(old, new, n=0))[2:]:  # after its heading
            if verb := {"-": "removed", "+": "added"}.get(line[0]):
                yield None, f"edited the plan: {verb} {line[1:].strip()}"


def _spelt(args: Object, name: str) -> str:
    return dumps(args[name]) if name in args else "(not given)"
