"""A list of calls as a person reads it: rows, totals, and what needs care."""

from __future__ import annotations

import copy
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from statistics import median
from typing import Any, NamedTuple

from pydantic import BaseModel

from planner_core.core.visible import visible
from planner_core.preview import ItemResult, ListedCall
from planner_core.result import CallResult, Pending

Path = tuple[str, ...]

# Only a name can tell an amount from an id, so a number is added up only if its name ends like an amount's.
_AMOUNT = re.compile(r"(^| )(amount|total|subtotal|price|cost|fee|salary|cents)( (due|net|gross|eur|usd|gbp|chf))?$")
_UNIT = re.compile(r"\b(currency|ccy|curr?|unit|asset|coin|token|denomination)\b")
_CODE = re.compile("[A-Z]{3}")  # it may be a currency, and a total too many does no harm
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")
_UNUSUAL, _ENOUGH_TO_COMPARE = 10, 8  # times the median, and of how many amounts
# A row has the first of these states that one of its actions has.
_STATES = ("in_doubt", "failed", "planned", "queued", "sent", "done", "reused", "undone", "struck", "unmade")


class Draft(BaseModel):
    """What a reviewer has changed and not yet approved, by the calls' keys. It is kept in their browser."""

    strikes: set[str] = set()
    edits: dict[str, dict[str, Any]] = {}


class Value(NamedTuple):
    """An argument, or a field of one."""

    path: Path
    name: str
    raw: Any
    text: str
    amount: Decimal | None
    unit: str
    before: str | None


@dataclass
class Action:
    number: int
    call: ListedCall
    args: dict[str, Any]
    values: list[Value]
    state: str
    outcome: CallResult | None


@dataclass
class Row:
    label: str | None  # None outside a loop
    actions: list[Action]
    error: str | None = None
    failure: str | None = None  # in the real run, where it may have come from a look-up or from the program
    number: int = 0
    cares: list[str] = field(default_factory=list)

    @property
    def state(self) -> str:
        states = [action.state for action in self.actions] + ["failed"] * bool(self.failure)
        return min(states, key=_STATES.index, default="failed" if self.error else "nothing")

    @property
    def values(self) -> list[Value]:
        return [value for action in self.actions for value in action.values]

    def is_in(self, group: str) -> bool:
        if group == "corrected":
            return any(value.before is not None for value in self.values)
        return bool(self.cares) if group == "care" else group in ("all", self.state)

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


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """`pay_invoice` and `payInvoice` as "Pay invoice"."""
    spaced = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", name).strip().capitalize() or name
    return re.sub(r"(?i)\b(id|iban|bic|url|vat|sku|eur|usd|gbp|chf)\b", lambda word: word[0].upper(), spaced)


def figure(amount: Decimal) -> str:
    """Never rounded, since it is what will be sent."""
    return f"{amount:,.2f}" if amount.as_tuple().exponent == -1 else f"{amount:,f}"


def text_of(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "(none)", True: "yes", False: "no"}[value]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _leaves(args: Mapping[str, Any], under: Path = ()) -> Iterator[tuple[Path, Any]]:
    for name, value in args.items():
        yield from _leaves(value, (*under, name)) if isinstance(value, dict) and value else [((*under, name), value)]


@lru_cache(maxsize=4096)
def _meaning(path: Path) -> tuple[str, str]:
    """A field's name in words, and whether it is an amount, a unit or neither."""
    name, last = " › ".join(map(words, path)), words(path[-1]).lower()
    if len(path) > 1 and last == "value":
        last = words(path[-2]).lower()
    return name, "amount" if _AMOUNT.search(last) else "unit" if _UNIT.search(last) else ""


def values_of(args: Mapping[str, Any], before: Mapping[str, Any], unknown: Mapping[str, str]) -> list[Value]:
    leaves, earlier = dict(_leaves(args)), dict(_leaves(before))
    units = [path for path in leaves if _meaning(path)[1] == "unit"]
    units = units or [path for path, raw in leaves.items() if isinstance(raw, str) and _CODE.fullmatch(raw)]
    values = []
    for path, raw in leaves.items():
        (name, kind), text, amount, unit = _meaning(path), unknown.get(path[0]) or text_of(raw), None, ""
        if kind == "amount" and _NUMBER.fullmatch(text):
            own = [each for each in units if each[:-1] == path[:-1]] or units
            if not any(each[0] in unknown for each in own):
                amount, unit = Decimal(text), " / ".join(text_of(leaves[each]) for each in own)
                text, unit = figure(amount), f"{unit} cents" if unit and "cents" in name.lower().split() else unit
        was = text_of(earlier.get(path)) if path[0] in before and earlier.get(path) != raw else None
        if was and kind == "amount" and _NUMBER.fullmatch(was):
            was = figure(Decimal(was))
        values.append(Value(path, name, raw, text, amount, unit, was))
    return values


def actions_of(
    item: Pending, draft: Draft, made: Mapping[str, CallResult], worded: dict[int, list[Value]], *, is_over: bool
) -> list[Action]:
    """The list with the draft applied. What the list has already is dropped from the draft.

    `worded` keeps the values of calls that the draft leaves alone, by the call's `id()`, for the next form.
    """
    calls = {call.key: call for call in item.calls if item.status == "waiting" and not call.struck}
    draft.strikes &= calls.keys()
    draft.edits = {
        key: changes
        for key, edit in draft.edits.items()
        if key in calls and (changes := {name: new for name, new in edit.items() if calls[key].args.get(name) != new})
    }
    actions = []
    for number, call in enumerate(item.calls, 1):
        edit, outcome = draft.edits.get(call.key, {}), made.get(call.made_as or "")
        if call.struck or call.key in draft.strikes:
            state = "struck"
        elif call.made_as:
            state = "sent" if outcome is None else outcome.status if outcome.status in _STATES else "unmade"
        else:
            state = "unmade" if is_over else {"waiting": "planned", "approved": "queued"}.get(item.status, "unmade")
        args, unknown = (outcome.args, {}) if outcome and state == "done" else (call.args | edit, call.unknown)
        before = {name: call.args.get(name) for name in edit} | call.edited
        values = values_of(args, before, unknown) if edit or id(call) not in worded else worded[id(call)]
        if not edit:
            worded[id(call)] = values
        actions.append(Action(number, call, args, values, state, outcome))
    return actions


def rows_of(item: Pending, actions: list[Action], ran: Iterable[ItemResult] = ()) -> list[Row]:
    """A row for each item of a loop, and one for each call outside a loop, in the order in which they run."""
    left, placed, place = {action.call.key: action for action in actions}, [], 0
    failures = {key: each.error for each in ran if each.status == "failed" for key in each.calls}
    for each in item.items:
        row = Row(each.label, [left.pop(key) for key in each.calls if key in left], each.error)
        row.failure = next((failures[it.call.made_as] for it in row.actions if it.call.made_as in failures), None)
        place = row.actions[0].number if row.actions else place
        placed.append((place, row))
    placed += ((action.number, Row(None, [action])) for action in left.values())
    rows = [row for _, row in sorted(placed, key=lambda pair: pair[0])]
    amounts, seen = defaultdict(list), dict[str, int]()
    for action in actions:
        for value in action.values:
            if value.amount is not None:
                amounts[action.call.tool, value.name, value.unit].append(abs(value.amount))
    usual = {kind: median(each) for kind, each in amounts.items() if len(each) >= _ENOUGH_TO_COMPARE}
    for number, row in enumerate(rows, 1):
        row.number = number
        cares = [f"Working this out failed: {row.error}"] if row.error else []
        for action in row.actions:
            cares += _cares(action, usual)
            if (call := repr((action.call.tool, action.args))) in seen:
                cares.append(f"Exactly the same as row {seen[call]:,}.")
            elif action.state != "struck" and not action.call.unknown:
                seen[call] = number
        row.cares = list(dict.fromkeys(cares))
    return rows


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


def totals_of(actions: Iterable[Action], states: Collection[str] = ("planned", "queued", "sent")) -> dict[str, Total]:
    totals: dict[str, Total] = defaultdict(Total)
    for action in (action for action in actions if action.state in states):
        total = totals[action.call.tool]
        total.count += 1
        for value in action.values:
            if value.amount is not None:
                total.sums[value.name, value.unit] += value.amount
            elif _meaning(value.path)[1] == "amount" and (value.raw is not None or action.call.unknown):
                total.left_out += 1
    return dict(totals)


def origin(call: ListedCall, name: str) -> str:
    if name in call.edited:
        return "corrected by a reviewer"
    if name in call.unknown:
        return "filled in while it runs"
    sources = sorted({f"“{words(source.name)}”" for source in call.sources.get(name, ())})
    return f"from {' and '.join(sources)}" if sources else "written in the plan, or a default"


def sources_of(actions: Iterable[Action]) -> list[str]:
    return sorted(
        {words(source.name) for action in actions for each in action.call.sources.values() for source in each}
    )


def origins_of(actions: Iterable[Action]) -> dict[str, dict[str, Counter[str]]]:
    """For each tool and argument, how many values came from where."""
    origins: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for action in actions:
        for name in action.args:
            origins[action.call.tool][name][origin(action.call, name)] += 1
    return origins


def chosen(rows: list[Row], search: str, group: str, order: str) -> list[Row]:
    terms = search.casefold().split()
    found = [row for row in rows if row.is_in(group) and (not terms or row.has(terms))]
    if order == "name":
        found.sort(key=lambda row: (row.label or "").casefold())
    elif order in ("largest", "smallest"):  # within each currency, and rows with no amount last
        sign = -1 if order == "largest" else 1
        found.sort(
            key=lambda row: next(((0, v.unit, sign * v.amount) for v in row.values if v.amount is not None), (1,))
        )
    return found


def as_typed(value: Value) -> str:
    """What the box for correcting a value begins with."""
    return "" if value.raw is None else visible(text_of(value.raw))


def correct(action: Action, typed: Mapping[str, str], draft: Draft) -> dict[str, str]:
    """Put what was typed into the draft. The errors are returned by the boxes' names."""
    args, errors = copy.deepcopy(action.args), {}
    for place, value in enumerate(action.values):
        box = f"value-{action.number}-{place}"
        if typed.get(box, as_typed(value)) != as_typed(value):
            holder = args
            for name in value.path[:-1]:
                holder = holder[name]
            try:
                holder[value.path[-1]] = _read(typed[box], value)
            except ValueError as error:
                errors[box] = str(error)
    draft.edits[action.call.key] = args
    return errors


def _read(text: str, old: Value) -> Any:
    """Typed text as a value of the old one's kind. "1,200" means two things, so it is not guessed at."""
    if isinstance(old.raw, bool):
        return text == "yes"
    if old.amount is not None or isinstance(old.raw, int | float):
        if not _NUMBER.fullmatch(text := text.strip()):
            raise ValueError("Write a number such as 1250.50, with no commas, spaces or currency.")
        number = text if isinstance(old.raw, str) else float(text) if "." in text else int(text)
        if Decimal(str(number)) != Decimal(text):
            raise ValueError("That number has more digits than can be kept.")
        return number
    if isinstance(old.raw, str) or (old.raw is None and not text.startswith(("[", "{"))):
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise ValueError('Keep the brackets, quotes and commas, as in ["one", "two"].') from None
