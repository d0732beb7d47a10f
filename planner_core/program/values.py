"""Values as a running program holds them: each is a pair of data and sources.

Data is one of Python's own immutable values, or one of the classes here and in `containers`.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.program.boundary import TELLS

Value: TypeAlias = tuple[Any, Sources]
Scope: TypeAlias = dict[Any, Any]  # variables, and under the key "" the scope around them
Path: TypeAlias = tuple[Any, int, int | None] | None  # the path around it, a site, and a round of that site
Op: TypeAlias = Callable[..., Any]  # takes an `Execution` and values, and gives a value

UNKNOWN = Unknown(None)
NOTHING: Value = (None, NONE)
NUMBERS = frozenset({int, float, bool})
DATES = (datetime.date, datetime.datetime, datetime.time)


class NotKnown(Exception):
    """An operation met an unknown value, so its result is unknown too."""


class Answered(BaseException):
    """`answer` was reached. Its one argument is the answer."""


@dataclass(eq=False, repr=False)
class Builtin:
    """A function or a method from the tables, or with no `op` a module."""

    name: str
    op: Op | None = None
    drains: bool = False  # iterators are made lists before `op` sees them
    mutates: bool = False  # its first argument
    members: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<class '{self.name}'>"


class Compound:
    """Data that holds values, and has no items."""

    acts = 0

    def __repr__(self) -> str:
        return "<function>"


@dataclass(eq=False, repr=False)
class Function(Compound):
    code: Any
    scope: Scope
    defaults: Scope
    acts: int = 0
    how: str = ""  # "property", "staticmethod" or "classmethod"


@dataclass(eq=False, repr=False)
class Method(Compound):
    function: Value
    receiver: Value

    def __eq__(self, other: object) -> bool:
        return type(other) is Method and self.function[0] is other.function[0] and self.receiver[0] is other.receiver[0]

    def __hash__(self) -> int:
        return id(self.receiver[0])


@dataclass(eq=False, repr=False)
class Class(Compound):
    mark: Any  # what it is known by, even in a fork: the name of one of Python's, or else an object
    lineage: tuple[Any, ...]  # its mark, and those of its bases
    name: str
    make: Op
    stand_in: Op  # makes the plain form of its objects
    members: Any  # a `Dict`, with those that it inherits
    base: Class | None = None
    annotated: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # of a dataclass or a named tuple
    traits: frozenset[str] = frozenset()  # "dataclass", with its options that are on
    listed: Any = None  # the members of an enum
    acts = TELLS
    __repr__ = Builtin.__repr__

    def __eq__(self, other: object) -> bool:
        return type(other) is Class and self.mark == other.mark

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(eq=False, repr=False)
class Object(Compound):
    kind: Class
    fields: Any


def gaining(value: Value, sources: Sources) -> Value:
    return value if value[1] is sources or not sources else (value[0], join(value[1], sources))
