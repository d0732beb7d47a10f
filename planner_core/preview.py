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
from planner_core.core.values import Data, Json, Object, at_most, dumps, plural
from planner_core.core.visible import visible

ROWS = 40
_CELL_CHARS, _COLUMN_CHARS = 2_000, 40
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


_Numbered = list[tuple[int, ListedCall]]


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
    result = f"result of call {origin['of'] + 1}" + "".join(f"[{dumps(field)}]" for field in origin["fields"])
    return f"{result} of an earlier list" if "list" in origin else result


def table(calls: Sequence[ListedCall], items: Sequence[ItemResult] = (), rows: int | None = ROWS) -> str:
    """The calls, numbered in the order in which they will run: item by item if an item has several, or else by tool.

    `rows` is the most to show of each. A call that needs care is always shown.
    """
    numbered = {call.key: (number, call) for number, call in enumerate(calls, 1)}
    parts = []
    if any(len(item.calls) > 1 for item in items):
        acting = [(item.label, [numbered.pop(key) for key in item.calls]) for item in items if item.calls]
        parts.append(_by_item(acting, rows))
    for tool in dict.fromkeys(call.tool for call in calls):
        own = [call for call in calls if call.tool == tool]
        parts.append(_by_tool(own, [numbered[call.key] for call in own if call.key in numbered], rows))
    parts += (_without_calls(items, status, rows) for status in _WITHOUT_CALLS)
    return visible("\n\n".join(filter(None, map("\n".join, parts))))


def call_text(call: ListedCall, *, whole: bool) -> str:
    return f"{_name(call.tool)}({', '.join(f'{_name(name)}={_cell(call, name, whole=whole)}' for name in call.args)})"


def _by_item(acting: list[tuple[str, _Numbered]], rows: int | None) -> Iterator[str]:
    shown = acting[:rows]
    shown += ((label, own) for label, own in acting[len(shown) :] if any(_marks(call) for _, call in own))
    for label, own in shown:
        yield f"{dumps(label)}:"
        yield from (f"  {n}  {call_text(call, whole=rows is None)}  {_marks(call)}".rstrip() for n, call in own)
    if hidden := len(acting) - len(shown):
        yield f"and {hidden:,} more items, which are approved too"


def _by_tool(own: list[ListedCall], left: _Numbered, rows: int | None) -> Iterator[str]:
    """`left` are those of the tool's calls that no item has shown."""
    calls = [call for call in own if not call.struck]
    names = list(dict.fromkeys(name for call in own for name in call.args))
    yield f"{_name(own[0].tool)}: {plural(len(calls), 'call')}"
    shown = left[:rows]
    shown += ((number, call) for number, call in left[len(shown) :] if _marks(call))
    grid = [[str(n), *(_cell(call, name, whole=rows is None) for name in names), _marks(call)] for n, call in shown]
    if grid:
        yield from (f"  {line}" for line in aligned([["#", *map(_name, names), ""], *grid]))
    if hidden := len(left) - len(shown):
        yield f"  and {hidden:,} more, which are approved too"
    for name in names if calls else ():
        if facts := list(_facts(calls, name, summarize=rows is not None and len(own) > rows)):
            yield f"  - {_name(name)}: {'; '.join(facts)}"


def aligned(grid: Sequence[Sequence[str]]) -> Iterator[str]:
    """Rows in columns. One long cell does not widen all the others."""
    widths = [min(_COLUMN_CHARS, max(map(len, column))) for column in zip(*grid, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)


def _without_calls(items: Sequence[ItemResult], status: str, rows: int | None) -> Iterator[str]:
    if found := [item for item in items if item.status == status and not item.calls]:
        yield f"{_WITHOUT_CALLS[status]} {plural(len(found), 'item')}:"
        lines = [f"{dumps(item.label)}: {dumps(item.error)}" if item.error else dumps(item.label) for item in found]
        yield from (f"  {line}" for line in at_most(len(lines) if rows is None else rows, lines))


def _marks(call: ListedCall) -> str:
    marks = {"STRUCK": call.struck, "EDITED": call.edited, "NEEDS APPROVAL": call.needs_approval, "AGAIN": call.repeats}
    return ", ".join(filter(marks.get, marks))


def _cell(call: ListedCall, name: str, *, whole: bool) -> str:
    if name in call.unknown:
        return f"<{call.unknown[name]}>"
    text = dumps(call.args[name]) if name in call.args else "-"
    hidden = len(text) - _CELL_CHARS
    return text if whole or hidden <= 0 else f"{text[:_CELL_CHARS]} <{hidden:,} more characters>"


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
