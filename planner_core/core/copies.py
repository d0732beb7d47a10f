"""Copying JSON values quickly, whatever their size."""

from __future__ import annotations

from planner_core.core.values import Json, dumps_quickly, loads

_SMALL = 2_000  # values
_PLAIN = frozenset([str, int, float, bool, type(None)])


def copied(value: Json) -> Json:
    if not isinstance(value, (dict, list)):
        return value
    if isinstance(value, dict) and _PLAIN.issuperset(map(type, value.values())):
        return dict(value)
    return loads(dumps_quickly(value))


def is_small(thing: object) -> bool:
    """Whether converting it would hold up the event loop for no more than a moment."""
    if type(thing) in _PLAIN:
        return True
    if type(thing) is dict and len(thing) <= _SMALL and _PLAIN.issuperset(map(type, thing.values())):
        return True
    waiting, seen = [thing], 0
    while waiting and seen <= _SMALL:
        thing = waiting.pop()
        if isinstance(thing, (dict, list, tuple)):
            seen += len(thing)
            waiting += () if seen > _SMALL else thing.values() if isinstance(thing, dict) else thing
    return seen <= _SMALL
