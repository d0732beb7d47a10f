"""Allowed? The entries of the approved lists, and a rehearsal's entries for a new one.

An approval is of calls, not of a position. Each entry is good once, for a call with just those arguments. Entries may
be passed over, but calls that do not overlap keep the order in which they were shown. If several items of a batch make
the same call, each has its own entry, so that a strike or an edit stays with its item. An item whose label is not among
theirs takes the first that is free; but if one of them was struck or edited, nobody knows which, and it is asked about.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple, cast

from planner_core.core.sources import Unknown
from planner_core.core.values import Json, Object, as_text, parsed
from planner_core.journal import kinds
from planner_core.journal.calls import forms
from planner_core.journal.log import Journal
from planner_core.journal.setbacks import is_rejection
from planner_core.journal.waits import Wait, entries_used, is_amended, wait_at
from planner_core.runtime.ledger import Asked

_ANY_LANE, _A_NEW_LANE = "*", "new"


class Grant(NamedTuple):
    """An entry of an approved list, as it is after the strikes and edits."""

    wait: Wait
    position: int
    entry: Any

    @property
    def place(self) -> kinds.Listed:
        return {"list": self.wait.key, "entry": self.position}

    @property
    def origin(self) -> str:
        """What stands for its result in a rehearsal."""
        return f"{self.wait.key}#{self.position}"


def list_key(owner: str, number: int) -> str:
    return f"{owner}/preview.{number}"


def lists_of(journal: Journal, owner: str) -> list[Wait]:
    """Those that were shown for a plan, a model's reply or a node's call. They all lapse with it."""
    lists: list[Wait] = []
    while wait := wait_at(journal, list_key(owner, len(lists) + 1)):
        lists.append(wait)
    return lists


def is_open(lists: Sequence[Wait]) -> bool:
    """Whether the last of them awaits its decision, or was rejected. No listed call may go on then."""
    said = lists[-1].decision if lists else {"approved": True}
    return said is None or is_rejection(said)


class Approvals:
    def __init__(self, journal: Journal, lists: Sequence[Wait]) -> None:
        self.is_open, self._journal = is_open(lists), journal
        self._lists = {wait.key: wait for wait in lists if wait.decision and wait.decision["approved"]}
        self._labels = {wait.key: {key: label for key, label, *_ in wait.shown.get("items", ())} for wait in lists}
        self._free: dict[Hashable, list[Grant]] = defaultdict(list)  # by form, and also by form and item's label
        self._amended: set[Hashable] = set()  # the forms and labels of the entries that were struck or edited
        self._spent: dict[Hashable, int] = {}  # how many at the start of each of those can serve no call any more
        self._used: dict[str, str | None] = {}  # by origin, the key of the call; None in a rehearsal
        self._last: dict[str, dict[str | None, int]] = defaultdict(dict)  # the position last used, by list and lane
        self._struck_items: set[tuple[str, str | None]] = set()
        self._waiting: dict[str, list[Grant]] = defaultdict(list)  # for the result of this origin
        self._ready = sorted(self._grants(), key=lambda grant: "unknown" in grant.entry)  # not yet in `_free`
        self._used |= dict.fromkeys(origin for wait in lists for origin in wait.shown.get("lapsed", ()))
        self._used |= dict.fromkeys(self._overruled() if len(self._lists) > 1 else ())
        used = entries_used(journal) if self._lists else {}
        for (key, position), call in used.items():
            if wait := self._lists.get(key):
                self.use(Grant(wait, position, wait.entries[position]), call, journal.calls[call].proposal.get("lane"))

    def _grants(self) -> Iterator[Grant]:
        return (Grant(wait, *each) for wait in self._lists.values() for each in enumerate(wait.entries))

    def _label(self, wait: Wait, entry: kinds.Entry) -> str | None:
        return self._labels[wait.key].get(entry.get("item"))

    def _overruled(self) -> Iterator[str]:
        """The origins of the entries whose tool has been struck or edited for their item, in a later list."""
        overruled = set[tuple[str, str | None]]()
        for wait in reversed(self._lists.values()):
            places = [(entry["tool"], self._label(wait, entry)) for entry in wait.entries]
            for position, entry in enumerate(wait.entries):
                if places[position] in overruled and "struck" not in entry:
                    yield Grant(wait, position, entry).origin
            overruled.update(compress(places, map(is_amended, wait.entries)))

    def find(self, call: Asked, label: str | None, care: Object) -> Grant | None:
        """An entry that covers the call's `care` comes first: the call was listed again because the other did not."""
        ready, self._ready = self._ready, []
        for grant in ready:
            self._offer(grant)
        if not self._free:
            return None
        for place in (place for form in forms(call) for place in self._places(form, label)):
            alike, first = self._free.get(place, ()), None
            for at in range(self._spent.get(place, 0), len(alike)):
                if self.is_free(grant := alike[at], call.get("lane")):
                    if covers(grant, care):
                        return grant
                    first = first or grant
                elif at == self._spent.get(place, 0) and not self.is_free(grant, _A_NEW_LANE):
                    self._spent[place] = at + 1
            if first:
                return first
        return None

    def _places(self, form: Hashable, label: str | None) -> list[Hashable]:
        is_amended = (label and label in self._amended) or (form in self._amended and len(self._free[form]) > 1)
        is_told_apart = is_amended or (form, label) in self._free
        return [(form, label), (form, None)] if is_told_apart else [form]

    def is_free(self, grant: Grant, lane: str | None) -> bool:
        wait, position, entry = grant
        if (origin := grant.origin) in self._used or self._journal.get(kinds.VALUE, origin):  # or a policy voided it
            return False
        if "struck" in entry:  # a strike holds wherever its call has moved
            return True
        if self._struck_items and (wait.key, entry.get("item")) in self._struck_items:
            return False
        last = self._last[wait.key]
        passed = last.get(_ANY_LANE, -1) if lane is None else max(last.get(None, -1), last.get(lane, -1))
        return position > passed or "read_only" in entry

    def use(self, grant: Grant, key: str | None, lane: str | None) -> None:
        wait, position, entry = grant
        self._used[grant.origin] = key
        if self._waiting:
            self._ready += self._waiting.pop(grant.origin, ())
        if "struck" in entry and "item" in entry:  # its other effects were approved with this one
            self._struck_items.add((wait.key, entry["item"]))
        if "read_only" not in entry:
            last = self._last[wait.key]
            last[lane], last[_ANY_LANE] = max(position, last.get(lane, -1)), max(position, last.get(_ANY_LANE, -1))

    def outstanding(self) -> dict[str, kinds.Entry]:
        """The entries that a call could still use, by origin."""
        return {grant.origin: grant.entry for grant in self._grants() if self.is_free(grant, grant.entry.get("lane"))}

    def has_used(self, origin: str) -> bool:
        return origin in self._used

    def _offer(self, grant: Grant) -> None:
        """Make an entry findable, once the results that it takes are known."""
        entry = {**grant.entry, "args": grant.entry["before"]} if "before" in grant.entry else grant.entry
        if "unknown" in entry:
            return self._offer_with_results(grant, entry)
        return self._add(grant, forms(entry))

    def _add(self, grant: Grant, its_forms: Sequence[Hashable]) -> None:
        label = self._label(grant.wait, grant.entry)
        for form in its_forms:
            self._free[form].append(grant)
            self._free[form, label].append(grant)
        if is_amended(grant.entry):
            self._amended.update([*its_forms, label])

    def _offer_with_results(self, grant: Grant, entry: Any) -> None:
        unknown = {name: _unknown(grant.wait.key, each) for name, each in entry["unknown"].items()}
        for origin in (part.origin for each in unknown.values() for part in _parts(each) if part.origin):
            if origin not in self._used:
                return self._waiting[origin].append(grant)
            if (key := self._used[origin]) and not ((call := self._journal.calls.get(key)) and call.outcome):
                return self._ready.append(grant)
        for spell in (str, as_text):  # as a program, and as a JSON step, puts a value in a text
            try:
                known = {name: self._value(each, spell) for name, each in unknown.items()}
            except (LookupError, TypeError, ValueError):
                return None
            args = entry.get("asked", entry["args"]) | known
            self._add(grant, forms({"tool": entry["tool"], "owner": entry.get("owner"), "args": args}))
        return None

    def _value(self, unknown: Unknown, spell: Any) -> Json:
        if any(self._used.get(part.origin or "") is None for part in _parts(unknown)):
            return unknown  # it is computed, or comes from a call that is only rehearsed
        if unknown.parts:
            return "".join(part if isinstance(part, str) else spell(self._value(part, spell)) for part in unknown.parts)
        value = cast(Object, self._journal.calls[self._used[unknown.origin or ""] or ""].outcome)["output"]
        for field in unknown.fields:
            value = parsed(value)
            value = value[int(field) if isinstance(value, list) else field]
        return value


def covers(grant: Grant, care: Object) -> bool:
    """Whether an approval reaches a call that needs care: a person has seen its real values, and knew or chose."""
    if not care or "struck" in grant.entry:
        return True
    unknown_then = care.keys() - grant.entry.keys()
    if "repeats" in unknown_then and grant.wait.require:  # one person's retry is not what the policy asks for
        return False
    unseen = grant.entry.get("unknown", {})
    if (unseen and "needs_approval" in care) or not unseen.keys().isdisjoint(care.get("untrusted", ())):
        return False
    return unknown_then <= {"repeats"} or cast(Object, grant.wait.decision).keys().isdisjoint(("policy", "input"))


def _parts(unknown: Unknown) -> list[Unknown]:
    return [part for part in unknown.parts if isinstance(part, Unknown)] or [unknown]


def _unknown(list_key: str, recorded: Object | None) -> Unknown:
    if recorded is None:
        return Unknown(None)
    if "parts" in recorded:
        return Unknown(None, (), tuple(p if isinstance(p, str) else _unknown(list_key, p) for p in recorded["parts"]))
    return Unknown(f"{recorded.get('list', list_key)}#{recorded['of']}", tuple(recorded["fields"]))


class Rehearsal:
    """The calls that a rehearsal has found, and that no approved list has. What it really does goes under `key`."""

    def __init__(self, key: str, approvals: Approvals) -> None:
        self.key, self.approvals = key, approvals
        self.awaits_look_up = False  # so the rest would be guesswork
        self.failure: str | None = None
        self.items: list[Any] = []
        self._in_order: list[list[kinds.Entry]] = [[]]  # by lane. Work that has none is in those between them
        self._lanes: dict[str | None, list[kinds.Entry]] = {}
        self.found: dict[str | None, kinds.Entry] = {}  # by identity, or else by key

    def open_lane(self, lane: str) -> None:
        """Overlapping work is listed in the order in which it starts, whichever is quicker."""
        self._lanes[lane] = []
        self._in_order += self._lanes[lane], []

    def add(self, entry: kinds.Entry, identity: str | None) -> Unknown:
        if (name := identity or entry["key"]) not in self.found:
            self.found[name] = entry
            self._lanes.get(entry.get("lane"), self._in_order[-1]).append(entry)
            self.awaits_look_up |= "read_only" in entry
        return Unknown(None if "read_only" in entry else self.found[name]["key"])

    def entries(self) -> list[kinds.Entry]:
        ordered = [entry for lane in self._in_order for entry in lane]
        positions = {entry["key"]: position for position, entry in enumerate(ordered)}

        def recorded(unknown: Unknown) -> Object | None:
            if unknown.parts:
                return {"parts": [part if isinstance(part, str) else recorded(part) for part in unknown.parts]}
            if unknown.origin is None:
                return None
            earlier, _, position = unknown.origin.rpartition("#")
            of = (
                {"of": positions[unknown.origin]}
                if unknown.origin in positions
                else {"of": int(position), "list": earlier}
            )
            return of | {"fields": list(unknown.fields)}

        for entry in cast(list[Object], ordered):
            if Unknown in map(type, entry["args"].values()):
                unknown = {name: recorded(each) for name, each in entry["args"].items() if isinstance(each, Unknown)}
                entry |= {part: entry[part] | dict.fromkeys(unknown) for part in ("args", "asked") if part in entry}
                entry["unknown"] = unknown
        return ordered
