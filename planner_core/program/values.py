"""Values as a running program holds them: each is a pair of data and sources.

Data is one of Python's own immutable values, or an object of one of the classes here and in `containers`.
"""

import copy
import datetime
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.program.boundary import TELLS, Fixed

Value: TypeAlias = tuple[Any, Sources]
Scope: TypeAlias = dict[Any, Any]  # variables, and under the key "" the scope around them
Path: TypeAlias = tuple[Any, int, int | None] | None  # the path around it, a site, and a round of that site
Op: TypeAlias = Callable[..., Any]  # takes an `Execution` and values, and gives a value

UNKNOWN = Unknown(None)
NOTHING: Value = (None, NONE)
NUMBERS = frozenset({int, float, bool})
DATES = (datetime.date, datetime.datetime, datetime.time)
FORKING = -1  # a key in the memo of `copy.deepcopy`, when it is to copy functions too


class NotKnown(Exception):
    """An operation met an unknown value, so its result is unknown too."""


class Answered(BaseException):
    """`answer` was reached. Its one argument is the answer."""


@dataclass(eq=False, repr=False)
class Builtin(Fixed):
    """A function or a method from the tables, or with no `op` a module."""

    name: str
    op: Op | None = None
    drains: bool = False  # iterators are made lists before `op` sees them
    mutates: bool = False  # its first argument
    members: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<class '{self.name}'>"


class Closure:
    """Code with the values that it holds. Python's own copies share it, and a fork must not."""

    def __repr__(self) -> str:
        return "<function>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if FORKING not in memo:
            return self
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__ = copy.deepcopy(vars(self), memo)
        return twin


@dataclass(eq=False, repr=False)
class Function(Closure):
    code: Any
    scope: Scope
    defaults: Scope
    acts: int = 0


@dataclass(eq=False, repr=False)
class Class(Closure):
    """A dataclass or a named tuple."""

    name: str
    base: str  # "@dataclass", "@dataclass(frozen=True)" or "NamedTuple"
    roles: dict[str, str]  # of each member: "needed", "default", "default_factory", "method" or "property"
    members: dict[str, Value] = field(default_factory=dict)
    acts = TELLS

    def __repr__(self) -> str:
        return f"<class '__main__.{self.name}'>"

    @cached_property
    def fields(self) -> list[str]:
        return [name for name, role in self.roles.items() if role not in ("method", "property")]


@dataclass(eq=False, repr=False)
class Method(Closure):
    function: Value
    receiver: Value

    def __eq__(self, other: object) -> bool:
        return type(other) is Method and self.function[0] is other.function[0] and self.receiver[0] is other.receiver[0]

    def __hash__(self) -> int:
        return id(self.receiver[0])


def gaining(value: Value, sources: Sources) -> Value:
    return value if sources <= value[1] else (value[0], join(value[1], sources))
