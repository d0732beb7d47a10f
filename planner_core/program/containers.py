"""Containers hold pairs of data and sources, so each item has its own.

Whatever is read from a container also takes the sources of the pair that it was reached by.
"""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from planner_core.core.sources import NONE
from planner_core.program.values import NOTHING, Class, Compound, Method, Object, Op, Path, Value


class Members(frozenset[Any]):
    """The plain form of a set. It keeps the order of insertion."""

    def __init__(self, members: list[Any]) -> None:
        self.listed = members

    def __iter__(self) -> Iterator[Any]:
        return iter(self.listed)

    def __repr__(self) -> str:
        return f"{{{repr(self.listed)[1:-1]}}}" if self else "set()"


class Frozen(Members):
    def __repr__(self) -> str:
        return f"frozenset({super().__repr__() if self else ''})"


class _InOrder(collections.OrderedDict[Any, Any]):
    __repr__ = dict.__repr__  # the versions of Python differ in their own


class StandIn:
    """The plain form of a function or an object: what Python's own functions are given in its place."""

    data: Any
    kind: Class
    fields: dict[str, Any]  # of a dataclass, or the arguments of an error


class Container:
    """Its sources are on the object, so that aliases share what a mutation adds."""

    title = "generator"
    native: Any  # what makes its plain form
    order = NONE  # what chose the items' places: everything that is read takes these
    extent = NONE  # what chose the length and the keys
    known = True  # false once a rehearsal may have changed it in an unknown way
    version = 0  # how often a deque has been changed
    named: Any = None  # what has its attributes, as the named tuple of Python's that it was made from
    owner: object = None  # the undo log under which it was made, and which need not record its changes


class List(Container, list[Value]):
    title, native = "list", list


class Deque(List):
    title, native, maxlen = "deque", collections.deque, None  # type: ignore[assignment]


class Tuple(Container, tuple[Value, ...]):
    title, native = "tuple", tuple


class Named(Tuple):
    kind: Class


class Dict(Container, dict[Any, Value]):
    """Its keys are plain."""

    title, native = "dict", dict


class Counter(Dict):
    title, native = "Counter", collections.Counter  # type: ignore[assignment]


class Ordered(Dict):
    title, native = "OrderedDict", _InOrder


class DefaultDict(Dict):
    title, factory = "defaultdict", NOTHING


class Set(Container, dict[Any, Value]):
    """Each member under its plain form."""

    title, native = "set", Members


class FrozenSet(Set):
    title, native = "frozenset", Frozen


class View(Container, list[Value]):
    """The keys, values or items of the one dict that it holds."""

    title, part = "dict view", "keys"


class Iter(Container, list[Any]):
    """An iterator. All its state is in the list, so that it can be rolled back and copied like any other."""

    step: Op
    path: Path = None
    acts = 0
    reads: tuple[Value, ...] | None = None  # all that it goes through, if stepping it runs no code
    running = False
    take: Any = None  # while all of it is being taken: what is given each item, and the container that this fills
    into: Any = None


BY_NATIVE: dict[type, Any] = {it.native: it for it in (List, Deque, Tuple, Dict, Counter, Ordered, Set, FrozenSet)}


def may_act(data: Any) -> int:
    """What calling it, or taking its items, may do."""
    return may_act(data.function[0]) if type(data) is Method else getattr(data, "acts", 0)


def inside(data: Any) -> Iterable[Value]:
    """The values that a container or an object holds, with no word of where they came from."""
    if type(data) is Object:
        return [(data.fields, NONE)]
    return data.values() if isinstance(data, dict) else data if isinstance(data, List | Tuple | View) else ()


def duplicate(root: Any, is_copied: Callable[[Any], bool] = lambda thing: True) -> Any:
    """A copy that shares nothing mutable with `root`, and keeps what its parts share with each other."""
    copies: dict[int, Any] = {}
    unfilled: list[tuple[Any, Any]] = []

    def copy(thing: Any) -> Any:
        if type(thing) is tuple:
            return tuple(map(copy, thing))
        if id(thing) not in copies:
            if not (isinstance(thing, Container | Compound | dict) and is_copied(thing)):
                return thing
            kind: Any = type(thing)
            copies[id(thing)] = kind(map(copy, thing)) if isinstance(thing, Tuple) else kind.__new__(kind)
            unfilled.append((thing, copies[id(thing)]))
        return copies[id(thing)]

    result = copy(root)
    while unfilled:  # not by recursion: a program can nest lists as deeply as it likes
        old, new = unfilled.pop()
        if isinstance(old, dict):
            new.update((key, copy(item)) for key, item in old.items())
        elif isinstance(old, list):
            new.extend(map(copy, old))
        for name, it in getattr(old, "__dict__", {}).items():
            setattr(new, name, None if name == "owner" else copy(it))
    return result
