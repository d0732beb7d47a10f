"""A list of calls as a person reads it: rows, totals, and what needs care."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from statistics import median
from typing import Any

from planner_core.core.visible import visible
from planner_core.integrations.review.values import Value, values_of, words
from planner_core.journal.waits import OPEN
from planner_core.preview import Draft, ListedCall
from planner_core.result import CallResult, Pending, Result

_UNUSUAL, _ENOUGH_TO_COMPARE = 10, 8  # times the median, and of how many amounts
# A row has the first of these states that one of its actions has.
_STATES = ("in_doubt", "failed", "planned", "queued", "sent", "done", "reused", "undone", "struck", "unmade")


@dataclass(eq=False)
class Action:
    """A listed call. `unsent` is its state for as long as no call has used it."""

    number: int
    call: ListedCall
    outcome: CallResult | None
    unsent: str

    @property
    def state(self) -> str:
        if self.call.struck:
            return "struck"
        if self.outcome is None:
            return "sent" if self.call.made_as else self.unsent
        return self.outcome.status if self.outcome.status in _STATES else "unmade"

    @cached_property
    def values(self) -> list[Value]:
        if self.outcome and self.state == "done":
            return values_of(self.outcome.args, self.call.edited, {})
        return values_of(self.call.args, self.call.edited, self.call.unknown)

    def origin(self, name: str) -> str:
        if name in self.call.edited:
            return "corrected by a reviewer"
        if name in self.call.unknown:
            return "filled in while it runs"
        sources = sorted({f"“{words(source.name)}”" for source in self.call.sources.get(name, ())})
        return f"from {' and '.join(sources)}" if sources else "written in the plan, or a default"

    def correct(self, boxes: Mapping[str, str], draft: Draft) -> dict[str, str]:
        """Put what was typed into the draft. The errors are returned by the boxes' names."""
        args, errors = copy.deepcopy(self.call.args), {}
        for place, value in enumerate(self.values):
            box, holder = f"value-{self.number}-{place}", args
            for name in value.path[:-1]:
                holder = holder[name]
            try:
                if boxes.get(box, value.typed) != value.typed:
                    holder[value.path[-1]] = value.corrected(boxes[box])
            except ValueError as error:
                errors[box] = str(error)
        draft.edits[self.call.key] = args
        return errors


@dataclass(eq=False)
class Row:
    label: str | None  # None outside a loop
    actions: list[Action]
    error: str | None = None
    failure: str | None = None  # in the real run, where it may have come from a look-up or from the program
    number: int = 0
    cares: list[str] = field(default_factory=list)

    @property
    def state(self) -> str:
        states = [action.state for action in self.actions]
        if self.failure or (self.error and not states):
            states.append("failed")
        return min(states, key=_STATES.index, default="nothing")

    @property
    def values(self) -> list[Value]:
        return [value for action in self.actions for value in action.values]

    @property
    def groups(self) -> list[str]:
        """The filters under which it is shown."""
        groups = ["all", self.state]
        if self.cares:
            groups.append("care")
        if any(action.call.edited for action in self.actions):
            groups.append("corrected")
        return groups

    def has(self, terms: list[str]) -> bool:
        said = (f"{value.text} {value.amount or ''}" for value in self.values)
        text = " ".join([self.label or "", *(words(each.call.tool) for each in self.actions), *said]).casefold()
        return all(term in text for term in terms)


@dataclass
class Total:
    """The actions of one tool. `sums` are by an amount's name and its currency."""

    count: int = 0
    sums: dict[tuple[str, str], Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    left_out: int = 0


class Sheet:
    """A long list is slow to lay out. All that is cached here stays true while its calls are being sent."""

    def __init__(self, item: Pending, result: Result[Any] | None, actions: list[Action] | None = None) -> None:
        self.item, self._result = item, result
        self.actions = self._actions() if actions is None else actions

    def _actions(self) -> list[Action]:
        made = {call.key: call for call in self._result.calls} if self._result else {}
        unsent = {"waiting": "planned", "approved": "queued"}.get(self.item.status, "unmade")
        if self._result and self._result.status not in OPEN:
            unsent = "unmade"
        return [Action(n, call, made.get(call.made_as or ""), unsent) for n, call in enumerate(self.item.calls, 1)]

    def under(self, draft: Draft) -> Sheet:
        """The list as the draft leaves it. What the list has already is dropped from the draft."""
        listed = {call.key: call.args for call in self.item.calls if self.item.status == "waiting" and not call.struck}
        draft.strikes &= listed.keys()
        draft.edits = {
            key: changes
            for key, edit in draft.edits.items()
            if key in listed and (changes := {name: new for name, new in edit.items() if listed[key].get(name) != new})
        }
        if not (draft.strikes or draft.edits):
            return self
        pairs = ((action, draft.applied_to(action.call)) for action in self.actions)
        return Sheet(
            self.item, self._result, [old if call is old.call else replace(old, call=call) for old, call in pairs]
        )

    @cached_property
    def rows(self) -> list[Row]:
        """One for each item of a loop, and one for each call outside a loop, in the order in which they run."""
        left, placed, place = {action.call.key: action for action in self.actions}, [], 0
        ran = self._result.items if self._result else ()
        failures = {key: each.error for each in ran if each.status == "failed" for key in each.calls}
        for each in self.item.items:
            row = Row(each.label, [left.pop(key) for key in each.calls if key in left], each.error)
            row.failure = next((failures[it.call.made_as] for it in row.actions if it.call.made_as in failures), None)
            place = row.actions[0].number if row.actions else place
            placed.append((place, row))
        placed += ((action.number, Row(None, [action])) for action in left.values())
        rows = [row for _, row in sorted(placed, key=lambda pair: pair[0])]
        usual, seen = _usual_amounts(self.actions), dict[str, int]()
        for number, row in enumerate(rows, 1):
            cares = [f"Working this out failed: {row.error}"] if row.error else []
            for action in row.actions:
                cares += _cares(action, usual)
                if (call := repr((action.call.tool, action.call.args))) in seen and not action.call.unknown:
                    cares.append(f"Exactly the same as row {seen[call]:,}.")
                elif action.state != "struck" and not action.call.unknown:
                    seen[call] = number
            row.number, row.cares = number, list(dict.fromkeys(cares))
        return rows

    @cached_property
    def layout(self) -> tuple[list[Value] | None, bool, int]:
        """The columns, if all actions have the same; whether calls refer to others by number; and the most values."""
        shapes = {(action.call.tool, *(value.name for value in action.values)) for action in self.actions}
        refers = any(call.unknown for call in self.item.calls)
        return (
            self.actions[0].values if len(shapes) == 1 and not refers else None,
            refers,
            max([2, *map(len, shapes)]) - 1,
        )

    @cached_property
    def planned(self) -> dict[str, Total]:
        return totals_of(action for action in self.actions if action.state in ("planned", "queued", "sent"))

    @cached_property
    def sources(self) -> list[str]:
        return sorted({words(it.name) for call in self.item.calls for each in call.sources.values() for it in each})

    @cached_property
    def origins(self) -> dict[str, dict[str, Counter[str]]]:
        """For each tool and argument, how many values came from where."""
        origins: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for action in self.actions:
            for name in action.call.args:
                origins[action.call.tool][name][action.origin(name)] += 1
        return origins

    def states(self) -> Counter[str]:
        return Counter(action.state for action in self.actions)

    def groups(self) -> Counter[str]:
        groups = Counter(group for row in self.rows for group in row.groups)
        groups["care"] -= sum(row.state == "struck" for row in self.rows if row.cares)
        return groups

    def chosen(self, search: str, group: str, order: str) -> list[Row]:
        terms = search.casefold().split()
        found = [row for row in self.rows if (group == "all" or group in row.groups) and (not terms or row.has(terms))]
        if order == "name":
            found.sort(key=lambda row: (row.label or "").casefold())
        elif order in ("largest", "smallest"):  # within each currency, and rows with no amount last
            sign = -1 if order == "largest" else 1
            found.sort(
                key=lambda row: next(((0, v.unit, sign * v.amount) for v in row.values if v.amount is not None), (1,))
            )
        return found


def _usual_amounts(actions: Iterable[Action]) -> dict[tuple[str, str, str], Decimal]:
    amounts = defaultdict(list)
    for action in actions:
        for value in action.values:
            if value.amount is not None:
                amounts[action.call.tool, value.name, value.unit].append(abs(value.amount))
    return {kind: median(each) for kind, each in amounts.items() if len(each) >= _ENOUGH_TO_COMPARE}


def _cares(action: Action, usual: Mapping[tuple[str, str, str], Decimal]) -> Iterator[str]:
    if action.call.needs_approval:
        yield "This action always needs a person's approval."
    if action.call.repeats:
        yield "This was done before, or may have been. Someone has asked for it to be done again."
    for value in action.values:
        if value.path[0] in action.call.untrusted:
            yield f"{value.name} comes from text that an outsider could have written."
        if visible(value.text) != value.text:
            yield f"{value.name} holds hidden characters, shown here as codes that begin with a backslash."
        typical = usual.get((action.call.tool, value.name, value.unit))
        if value.amount is not None and value.amount <= 0 and typical != 0:
            yield f"{value.name} is {'negative' if value.amount else 'zero'}."
        elif value.amount and typical and value.amount > _UNUSUAL * typical:
            yield f"{value.name} is {value.amount / typical:,.0f} times the usual one in this list."


def totals_of(actions: Iterable[Action]) -> dict[str, Total]:
    totals: dict[str, Total] = defaultdict(Total)
    for action in actions:
        total = totals[action.call.tool]
        total.count += 1
        for value in action.values:
            if value.amount is not None:
                total.sums[value.name, value.unit] += value.amount
            elif value.is_amount and (value.raw is not None or action.call.unknown):
                total.left_out += 1
    return dict(totals)
