"""A repeat with other arguments: a failed plan has raised a salary by 10, and the next reads it and adds 10 again.

It shows as a look-up that now gives, in place of another number, the one that the earlier effect sent. A call that
differs from that effect only there is taken for a repeat. This can stop a call, and never lets one through.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

from planner_core.core.arguments import without_generated
from planner_core.core.values import Json, parsed
from planner_core.journal.calls import Call, forms, loosely

Place: TypeAlias = tuple[Hashable, ...]  # in a value


class ReadBack:
    def __init__(self, effects: Iterable[Call], look_ups: Iterable[Call]) -> None:
        self._first: dict[Hashable, Call] = {}  # of each look-up
        self._sent: dict[Hashable, list[tuple[Call, Place]]] = defaultdict(list)  # each number: by whom, and where
        self._read: dict[Call, frozenset[Place]] = defaultdict(frozenset)  # those that have been read back
        self._by_the_rest: dict[frozenset[Place], dict[Hashable, Call]] = defaultdict(dict)
        self._seen = 0
        for call in look_ups:
            self._first.setdefault(forms(call.proposal)[0], call)
        for call in effects if self._first else ():
            for place, number in _numbers(call.proposal["args"]).items():
                self._sent[number].append((call, place))

    def repeated_by(self, call: Mapping[str, Any], ended: Sequence[Call]) -> Call | None:
        """The earlier effect, given the calls that have ended in this turn."""
        for each in ended[self._seen :] if self._sent else ():
            if each.proposal and (first := self._first.get(forms(each.proposal)[0])):
                self._compare(_result(first), _result(each))
        self._seen = len(ended)
        found = (effects.get(_without(places, call)) for places, effects in self._by_the_rest.items())
        return next(filter(None, found), None)

    def _compare(self, first: Json, latest: Json) -> None:
        before, now = (_numbers(first), _numbers(latest)) if first != latest else ({}, {})
        for number in [number for place, number in now.items() if before.get(place, number) != number]:
            for effect, place in self._sent.pop(number, ()):
                places = self._read[effect] = self._read[effect] | {place}
                self._by_the_rest[places][_without(places, effect.proposal)] = effect


def _result(call: Call) -> Json:
    return parsed((call.outcome or {}).get("output"))


def _without(places: frozenset[Place], call: Mapping[str, Any]) -> Hashable:
    rest = frozenset(leaf for leaf in _leaves(without_generated(call)) if leaf[0] not in places)
    return call["tool"], call.get("owner"), rest


def _numbers(value: Json) -> dict[Place, Decimal]:
    return {place: leaf for place, leaf in _leaves(value) if isinstance(leaf, Decimal)}


def _leaves(value: Json, place: Place = ()) -> Iterator[tuple[Place, Hashable]]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _leaves(part, (*place, name))
    elif isinstance(value, list):
        for position, part in enumerate(value):
            yield from _leaves(part, (*place, position, len(value)))  # in a list of another length, rows have moved
    else:
        yield place, loosely(value)
