"""A list of calls as a table for a person. Values are shown as JSON on one line, so none can fake a row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from pydantic import ConfigDict, Field

from planner_core.core.errors import ConfigError
from planner_core.core.values import Data, Json, Object, dumps
from planner_core.core.visible import visible

ROWS = 40
_CELL_CHARS = 2_000
_WITHOUT_CALLS = {"no_effect": "Nothing will be done for", "failed": "The rehearsal failed for"}


@dataclass(frozen=True)
class Require:
    """What a policy asks of a list of calls: so many different approvers, within a time."""

    approvers: int = 1
    not_requester: bool = False
    expires: timedelta | None = None

    def __post_init__(self) -> None:
        if type(self.approvers) is not int or self.approvers < 0:
            raise ConfigError(f"Require.approvers must be a count, got {self.approvers!r:.80}.")
        if self.expires is not None and not (isinstance(self.expires, timedelta) and self.expires > timedelta(0)):
            raise ConfigError(f"Require.expires must be a positive timedelta, got {self.expires!r:.80}.")


def objection(by: str, approved_by: Sequence[str], requester: str | None) -> str | None:
    """Why this person's approval cannot count. A `requester` is given only if the policy wants somebody else."""
    name = by.strip().casefold()
    if requester is not None and name == requester.strip().casefold():
        return f"{by!r:.80} has asked for these calls, and the policy wants somebody else to approve them."
    if any(name == other.strip().casefold() for other in approved_by):
        return f"{by!r:.80} has approved this already, and it takes different people."
    return None


class ItemResult(Data):
    """One pass of a batch. `label` is the loop's value, shortened, and `calls` are the keys of its calls."""

    label: str
    status: Literal["done", "no_effect", "struck", "failed", "in_doubt", "waiting", "stopped"]
    calls: list[str] = Field(default_factory=list)
    error: str | None = None


class Source(Data):
    """A call or an input that a value came from. A `key` that ends in * stands for many calls at one place."""

    model_config = ConfigDict(frozen=True)  # results share them

    name: str
    key: str
    trusted: bool


def sources_in(recorded: Mapping[str, list[Any]]) -> dict[str, list[Source]]:
    return {argument: [_source(*each) for each in sources] for argument, sources in recorded.items()}


@lru_cache(maxsize=1024)  # most calls of a batch share their sources
def _source(name: str, key: str, trusted: bool) -> Source:
    return Source(name=name, key=key, trusted=trusted)


class ListedCall(Data):
    """A call that waits for approval.

    An argument in `unknown` is None in `args`: it will come from an earlier call of the list, as the text says.
    `untrusted` names the arguments for which quarantine holds the call. `edited` has the earlier values of those that
    a person has changed. One that `repeats` may have been made before. `made_as` is the key of the call that has used
    this entry.
    """

    key: str
    tool: str
    args: dict[str, Any]
    sources: dict[str, list[Source]] = Field(default_factory=dict)
    unknown: dict[str, str] = Field(default_factory=dict)
    untrusted: list[str] = Field(default_factory=list)
    needs_approval: bool = False
    repeats: bool = False
    struck: bool = False
    edited: dict[str, Any] = Field(default_factory=dict)
    made_as: str | None = None


class Draft(Data):
    """What an approver has struck and edited, by the calls' keys, and has not yet approved."""

    strikes: set[str] = Field(default_factory=set)
    edits: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def applied_to(self, call: ListedCall) -> ListedCall:
        """The call itself, if the draft leaves it alone."""
        edit, is_struck = self.edits.get(call.key, {}), call.key in self.strikes
        if not (edit or is_struck):
            return call
        edited = {name: call.args.get(name) for name in edit} | call.edited
        return call.model_copy(update={"args": call.args | edit, "edited": edited, "struck": call.struck or is_struck})


def listed(entry: Mapping[str, Any], made_as: str | None = None) -> ListedCall:
    """From an entry of a recorded list."""
    fields = {"key": entry["key"], "tool": entry["tool"], "args": entry["args"], "made_as": made_as}
    if "sources" in entry:
        fields["sources"] = sources_in(entry["sources"])
    if "unknown" in entry:
        fields["unknown"] = {name: _in_words(origin) for name, origin in entry["unknown"].items()}
    if "untrusted" in entry:
        fields["untrusted"] = entry["untrusted"]
    if "before" in entry:
        before = entry["before"]
        fields["edited"] = {name: before.get(name) for name, now in entry["args"].items() if before.get(name) != now}
    fields |= {mark: True for mark in ("needs_approval", "repeats", "struck") if mark in entry}
    return ListedCall(**fields)


def _in_words(origin: Object | None) -> str:
    if origin is None:
        return "not known yet; you will be asked again"
    if "parts" in origin:
        return " + ".join(dumps(part) if isinstance(part, str) else _in_words(part) for part in origin["parts"])
    fields = "".join(f"[{dumps(field)}]" for field in origin["fields"])
    return f"result of call {origin['of'] + 1}{fields}" + " of an earlier list" * ("list" in origin)


def table(calls: Sequence[ListedCall], items: Sequence[ItemResult] = (), rows: int | None = ROWS) -> str:
    """The calls, numbered in the order in which they will run: item by item if an item has several, or else by tool.

    `rows` is the most to show of each. A call that needs care is always shown.
    """
    numbers = {call.key: number for number, call in enumerate(calls, 1)}
    is_by_item = any(len(item.calls) > 1 for item in items)
    in_items = {key for item in items for key in item.calls} if is_by_item else set()
    by_tool: dict[str, list[tuple[int, ListedCall]]] = {}
    for call in calls:
        by_tool.setdefault(call.tool, []).append((numbers[call.key], call))
    parts = [_by_item(calls, numbers, items, rows)] if is_by_item else []
    parts += (_group(tool, numbered, rows, in_items) for tool, numbered in by_tool.items())
    parts += (_without_calls(items, status, rows) for status in _WITHOUT_CALLS)
    return visible("\n\n".join(filter(None, map("\n".join, parts))))


def _by_item(
    calls: Sequence[ListedCall], numbers: Mapping[str, int], items: Sequence[ItemResult], rows: int | None
) -> Iterator[str]:
    acting, hidden = [item for item in items if item.calls], 0
    for position, item in enumerate(acting):
        own = [calls[numbers[key] - 1] for key in item.calls]
        if rows is not None and position >= rows and not any(map(_marks, own)):
            hidden += 1
            continue
        yield f"{dumps(item.label)}:"
        for call in own:
            args = ", ".join(f"{_name(name)}={_cell(call, name, whole=rows is None)}" for name in call.args)
            yield f"  {numbers[call.key]}  {_name(call.tool)}({args})  {_marks(call)}".rstrip()
    if hidden:
        yield f"and {hidden:,} more items, which are approved too"


def _without_calls(items: Sequence[ItemResult], status: str, rows: int | None) -> Iterator[str]:
    if found := [item for item in items if item.status == status and not item.calls]:
        yield f"{_WITHOUT_CALLS[status]} {len(found):,} item{'s' * (len(found) != 1)}:"
        yield from (f"  {dumps(item.label)}" + f": {dumps(item.error)}" * bool(item.error) for item in found[:rows])
        if hidden := len(found) - len(found[:rows]):
            yield f"  and {hidden:,} more"


def _marks(call: ListedCall) -> str:
    if not (call.struck or call.edited or call.needs_approval or call.repeats):
        return ""
    marks = {"STRUCK": call.struck, "EDITED": call.edited, "NEEDS APPROVAL": call.needs_approval, "AGAIN": call.repeats}
    return ", ".join(mark for mark, holds in marks.items() if holds)


def _group(tool: str, numbered: list[tuple[int, ListedCall]], rows: int | None, in_items: set[str]) -> Iterator[str]:
    calls = [call for _, call in numbered if not call.struck]
    names = list(dict.fromkeys(name for _, call in numbered for name in call.args))
    yield f"{_name(tool)}: {len(calls):,} call{'s' * (len(calls) != 1)}"
    left = [(number, call) for number, call in numbered if call.key not in in_items]
    shown = left[:rows] + [(number, call) for number, call in left[len(left[:rows]) :] if _marks(call)]
    grid = [["#", *map(_name, names), ""]] if shown else []
    grid += (
        [str(number), *(_cell(call, name, whole=rows is None) for name in names), _marks(call)]
        for number, call in shown
    )
    widths = [min(40, max(map(len, column))) for column in zip(*grid, strict=True)]
    for row in grid:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    if hidden := len(left) - len(shown):
        yield f"  and {hidden:,} more, which are approved too"
    for name in names if calls else ():
        if facts := list(_facts(calls, name, summarize=rows is not None and len(numbered) > rows)):
            yield f"  - {_name(name)}: {'; '.join(facts)}"


def _cell(call: ListedCall, name: str, *, whole: bool) -> str:
    if name in call.unknown:
        return f"<{call.unknown[name]}>"
    text = dumps(call.args[name]) if name in call.args else "-"
    return (
        text
        if whole or len(text) <= _CELL_CHARS
        else f"{text[:_CELL_CHARS]} <{len(text) - _CELL_CHARS:,} more characters>"
    )


def _facts(calls: list[ListedCall], name: str, *, summarize: bool) -> Iterator[str]:
    values: list[Json] = [call.args[name] for call in calls if name in call.args]
    if summarize and values and all(type(value) in (int, float) for value in values):
        yield f"from {min(values):,} to {max(values):,}, {sum(Decimal(str(value)) for value in values):,} in all"
    elif summarize:
        yield f"{len(set(map(dumps, values))):,} different"
    if sources := sorted({source.name for call in calls for source in call.sources.get(name, ())}):
        yield f"came from {', '.join(map(_name, sources))}"
    if any(name in call.untrusted for call in calls):
        yield "UNTRUSTED: outsiders could have written it"


def _name(name: str) -> str:
    return name if name.isidentifier() else dumps(name)
