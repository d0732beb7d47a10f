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


def amendments(said: Object, entries: Sequence[Object]) -> Iterator[tuple[int, str | None]]:
    """The position of each call that a vote or a decision changes, and the edit in words; None for a strike."""
    yield from ((position, None) for position in said.get("strike", ()))
    for position, edit in said.get("edits", {}).items():
        before, after = entries[int(position)]["args"], edit["args"]
        changes = (
            f"{name} from {_spelt(before, name)} to {_spelt(after, name)}"
            for name in {**before, **after}
            if name not in before or name not in after or not same(before[name], after[name])
        )
        yield int(position), "; ".join(changes) or "no change"


def edits_in(said: Object, shown: Object, entries: Sequence[Object]) -> list[str]:
    """A line for each difference between what was shown and what was approved."""
    if "plan" not in said:
        return [
            f"{'edited' if edit else 'struck'} {f'call {at + 1}, ' * ('calls' in shown)}{entries[at]['tool']}"
            + f": {edit}" * bool(edit)
            for at, edit in amendments(said, entries)
        ]
    old, new = (str(Plan(**each["plan"])).split("\n") for each in (shown, said))
    return [
        f"edited the plan: {verb} {line.strip()}"
        for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
        for verb, lines in (("removed", old[start:stop]), ("added", new[new_start:new_stop]))
        for line in lines
    ]


def _spelt(args: Object, name: str) -> str:
    return dumps(args[name]) if name in args else "(not given)"
