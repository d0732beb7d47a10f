"""Values as a running program holds them: each is a pair of data and sources.

Data is one of Python's own immutable scalars, or one of the classes here and in `containers`.
"""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.program.boundary import Outside

Value: TypeAlias = tuple[Any, Sources]
Scope: TypeAlias = dict[str, Any]  # variables, and under the key "" the scope around them
Path: TypeAlias = tuple[Any, int, int | None] | None  # the path around it, a site, and a round of that site
Op: TypeAlias = Callable[..., Any]  # takes a `Execution` and values, and gives a value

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
    reaches = False  # the outside

    def __repr__(self) -> str:
        return f"<class '{self.name}'>"


@dataclass(eq=False, repr=False)
class Function:
    """A function or a lambda of the program; or, if `code` is a `Builtin`, a method of `bound[""]`."""

    code: Any
    scope: Scope
    bound: Scope  # default arguments

    def __repr__(self) -> str:
        return "<function>"


@dataclass(frozen=True, repr=False)
class Caught:
    """An exception as a program sees it. `classes` names its class, and then that one's bases."""

    classes: tuple[str, ...]
    message: str
    args: tuple[Any, ...]

    @classmethod
    def of(cls, kind: type, *args: Any) -> Self:
        message = str(KeyError(*args) if kind is KeyError else Exception(*args))
        return cls(tuple(each.__name__ for each in kind.__mro__), message, args)

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"{self.classes[0]}({', '.join(map(repr, self.args))})"


CALLABLE = (Builtin, Function, Outside)


def gaining(value: Value, sources: Sources) -> Value:
    return value if value[1] is sources or not sources else (value[0], join(value[1], sources))


def spelled(path: Path) -> str:
    text = ""
    while path:
        path, site, count = path
        text = f":{site}{text}" if count is None else f":{site}#{count}{text}"
    return text[1:]
