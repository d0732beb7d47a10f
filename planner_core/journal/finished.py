"""What earlier plans have finished, so that a new plan gets their results rather than repeat them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from planner_core.signatures import ArgumentError
from planner_core.tooling import Tool
from planner_core.values import Json


class Made(NamedTuple):
    """A finished call with side effects. `key` is where it really ran."""

    key: str
    tool: Tool
    args: Json


class Finished:
    """One plan's view of earlier work. Each finished step or effect stands in for one like it, and is then taken.

    `calls` says, for the key of each earlier step or item, whether the effects `made` at or under it can stand in.
    """

    def __init__(self, made: Mapping[str, Made], calls: Mapping[str, bool], taken: Iterable[str]) -> None:
        self._within: dict[str, list[str]] = defaultdict(list)
        self._alike: dict[Hashable, list[Made]] = defaultdict(list)
        self._taken: set[str] = set()
        for key, effect in made.items():
            while key and key not in calls:
                key = key.rpartition("/")[0]
            if key and not calls[key]:
                self._taken.add(effect.key)  # it may have been left by a failed attempt, which this one has completed
            elif key:
                self._within[key].append(effect.key)
                for likeness in _likenesses(effect.tool, effect.args):
                    self._alike[likeness].append(effect)
        for key in taken:
            self.take(key)

    def like(self, tool: Tool, args: Json) -> str | None:
        """The key of an effect that this call would repeat. Two agents' tools can share a name and yet differ."""
        if not self._alike:  # no need to validate the call again
            return None
        alike = (effect for likeness in _likenesses(tool, args) for effect in self._alike.get(likeness, ()))
        return next((e.key for e in alike if e.key not in self._taken and e.tool.function == tool.function), None)

    def is_free(self, key: str) -> bool:
        return self._taken.isdisjoint([key, *self._within.get(key, ())])

    def take(self, key: str) -> None:
        self._taken.update([key, *self._within.get(key, ())])


def _likenesses(tool: Tool, args: Json) -> list[Hashable]:
    """A call as it is spelt, and as it is meant. Neither is enough alone, as a default can be the time or a new id."""
    forms = [args]
    with contextlib.suppress(ArgumentError):
        forms.append(tool._meaning(args))
    return [(tool.name, _frozen(form)) for form in forms]


def _frozen(value: Any) -> Hashable:
    if isinstance(value, Mapping | BaseModel):
        return frozenset((name, _frozen(item)) for name, item in dict(value).items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value if isinstance(value, Hashable) and not dataclasses.is_dataclass(value) else repr(value)
