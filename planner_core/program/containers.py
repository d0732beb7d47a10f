"""Containers hold pairs of data and sources, so each item has its own.

Whatever is read from a container also takes the sources of the pair that it was reached by.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from planner_core.core.sources import NONE
from planner_core.program.boundary import Outside
from planner_core.program.values import NOTHING, Function, Op, Path, Scope, Value


class Container:
    """These sources are on the object, so that aliases share what a mutation adds."""

    order = NONE  # what chose the items' places: everything that is read takes these
    extent = NONE  # what chose the length and the keys
    known = True  # false once a rehearsal may have changed it in an unknown way
    named: Any = None  # what has its attributes, as the named tuple that it was made from
    owner: object = None  # of an iterator or a defaultdict: the run that made it


class List(Container, list[Value]): ...


class Tuple(Container, tuple[Value, ...]): ...


class Dict(Container, dict[Any, Value]):
    """Its keys are plain Python values."""


class Counter(Dict): ...


class DefaultDict(Dict):
    factory = NOTHING


class Set(Container, dict[Any, Value]):
    """Each member under its plain form, in insertion order."""


class View(Container, list[Value]):
    """The keys, values or items of the one dict that it holds."""

    part = "keys"


class Iter(Container, list[Any]):
    """An iterator. All its state is in the list, so that it can be rolled back and copied like any other."""

    step: Op
    whole: Op | None = None  # a quicker way to take all of it, if none has been taken
    path: Path = None
    calm = True  # stepping it runs none of the program's code
    running = False
    acts = False  # stepping it may make an effect, or change something


class Members(frozenset[Any]):
    """The plain form of a `Set`."""

    def __init__(self, members: list[Any]) -> None:
        self.listed = members

    def __iter__(self) -> Iterator[Any]:
        return iter(self.listed)

    def __repr__(self) -> str:
        return f"{{{repr(self.listed)[1:-1]}}}" if self else "set()"


EMPTY: Value = (Tuple(), NONE)


def may_act(data: Any) -> bool:
    """Whether calling it, or taking its items, may do more than give a value."""
    return type(data) is Outside or (type(data) is Function and data.code.reaches) or (type(data) is Iter and data.acts)


def inside(data: Any) -> Iterable[Value]:
    """The values that a container holds, with no word of where they came from."""
    return data.values() if isinstance(data, dict) else data if type(data) in (List, Tuple, View) else ()


def duplicate(root: Scope) -> Scope:
    """A copy of variables that shares nothing mutable with them, and keeps what they share with each other."""
    copies: dict[int, Any] = {}
    unfilled: list[tuple[Any, Any]] = []

    def copy(thing: Any) -> Any:
        if type(thing) is tuple:
            return tuple(map(copy, thing))
        if not isinstance(thing, Container | Function | dict):
            return thing
        if id(thing) not in copies:
            if isinstance(thing, Function):
                copies[id(thing)] = Function(thing.code, copy(thing.scope), copy(thing.bound))
            else:
                copies[id(thing)] = Tuple(map(copy, thing)) if isinstance(thing, Tuple) else type(thing)()
                unfilled.append((thing, copies[id(thing)]))
        return copies[id(thing)]

    result: Scope = copy(root)
    while unfilled:  # not by recursion: a program can nest lists as deeply as it likes
        old, new = unfilled.pop()
        if isinstance(old, dict):
            new.update((key, copy(item)) for key, item in old.items())
        elif isinstance(old, list):
            new.extend(map(copy, old))
        if isinstance(old, Container):
            vars(new).update((name, copy(it) if name == "factory" else it) for name, it in vars(old).items())
    return result
