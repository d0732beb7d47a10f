"""Python's own containers, with room for sources. Python's functions take them as they are."""

import collections
import itertools
from collections import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from planner_core.core.sources import NONE, Sources, join
from planner_core.program.boundary import Refused
from planner_core.program.values import NOTHING, Class, Method, Op, Path, Value


class Container:
    """An item has three kinds of sources: those of the pair that it is reached by, the container's, and its own."""

    sources = NONE  # what chose its length, its keys and its order. Aliases share what a change adds
    # Each item's own, by its place or key. An empty table is replaced and never changed, so it may be shared.
    own: dict[Any, Sources] = {}  # noqa: RUF012
    has_places = True  # otherwise its items share their sources
    known = True  # false once a rehearsal may have changed it in an unknown way
    version = 0  # how often its items have been moved
    owner = 0  # the run that made it, and need not log its changes

    def tag(self, place: Any, sources: Sources) -> None:
        if not self.has_places:
            self.sources, self.version = join(self.sources, sources), self.version + 1
        elif sources or self.own:
            self.own = self.own or {}
            self.own[place] = sources

    def state(self) -> dict[str, Any]:
        return {name: it.copy() if type(it) is dict else it for name, it in vars(self).items()}


class List(Container, list[Any]):
    def add(self, item: Value) -> None:
        if not item[1] <= self.sources:
            self.own = self.own or {}
            self.own[len(self)] = item[1]
        self.append(item[0])


class Tuple(Container, tuple[Any, ...]): ...


class Dict(Container, dict[Any, Any]): ...


class Deque(Container, collections.deque[Any]):
    has_places = False

    def add(self, item: Value) -> None:
        self.tag(None, item[1])
        self.append(item[0])


class Counter(Dict, collections.Counter[Any]):
    __reduce__ = object.__reduce__  # Counter's own would lose the sources


class DefaultDict(Dict):
    factory = NOTHING


class Members(Container, abc.Set[Any]):
    """A set that keeps the order of insertion. Python's own order changes from one process to the next."""

    has_places = False

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self.members = dict.fromkeys(members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __contains__(self, member: object) -> bool:
        return member in self.members

    def __and__(self, other: abc.Set[Any]) -> Any:
        return type(self)(it for it in self if it in other)

    def __repr__(self) -> str:
        listed = f"{{{repr(list(self))[1:-1]}}}" if self else ""
        return listed if listed and type(self) is Set else f"{type(self).__name__}({listed})"


class FrozenSet(Members):
    def __hash__(self) -> int:
        return hash(frozenset(self))


class Set(Members, abc.MutableSet[Any]):
    def add(self, member: Any) -> None:
        self.members[member] = None

    def discard(self, member: Any) -> None:
        self.members.pop(member, None)

    def update(self, members: Iterable[Any]) -> None:
        self.members.update(dict.fromkeys(members))

    def pop(self) -> Any:
        return self.members.popitem()[0]


class View(Members):
    """The keys, values or items of a dict."""

    def __init__(self, part: str, table: Value) -> None:
        self.part, self.table = part, table

    @property
    def members(self) -> Any:  # type: ignore[override]
        return getattr(self.table[0], self.part)()

    def __repr__(self) -> str:
        return repr(self.members)


class Iter(Container, list[Any]):
    """An iterator. All its state is in the list, so that it can be rolled back and copied like any other."""

    step: Op
    path: Path = None
    acts = 0
    reads: tuple[Value, ...] | None = None  # all that it goes through, if stepping it runs no code
    running = False
    take: Any = None  # while all of it is being taken: what is given each item, and the container that this fills
    into: Any = None
    fieldnames: Any  # of a csv.DictReader


class Row(Tuple):
    """A named tuple."""

    kind: Class

    def __repr__(self) -> str:
        return f"{self.kind.name}({', '.join(map('{}={!r}'.format, self.kind.fields, self))})"


class Object:
    """Its fields are in a `table`, and are no attributes to Python."""

    def __init__(self, table: Dict) -> None:
        self.table = table

    def __repr__(self) -> str:
        raise Refused("a buffer or a writer has no text: use getvalue()", kind="NotAvailable")


class Record(Object):
    """An object of a dataclass. Its table has just the fields of its class."""

    kind: Class

    def __eq__(self, other: object) -> bool:
        return type(other) is Record and other.kind is self.kind and other.table == self.table

    def __hash__(self) -> int:
        return hash(tuple(self.table.values()) if "frozen" in self.kind.base else self.table)

    def __repr__(self) -> str:
        return f"{self.kind.name}({', '.join(f'{name}={it!r}' for name, it in self.table.items())})"


OURS: dict[type, Any] = {list: List, tuple: Tuple, dict: Dict, collections.Counter: Counter}
MUTABLE = (List, Deque, Dict, Set)
for _kind in (List, Tuple, Dict, Deque, DefaultDict, Set, FrozenSet):
    _kind.__name__ = _kind.__name__.lower()  # as programs and Python's own messages name them
View.__name__, Iter.__name__ = "dict view", "generator"


def holding(kind: Any, values: Sequence[Value]) -> Any:
    """A new list or tuple, whose items keep their sources."""
    items: list[Any] = []
    own = {}
    for data, sources in values:
        own[len(items)] = sources
        items.append(data)
    (made := kind(items)).own = own
    return made


def refill(thing: Any, items: Any) -> None:
    thing.clear()
    getattr(thing, "extend" if isinstance(thing, (list, Deque)) else "update")(items)


def inside(data: Any) -> Any:
    """The data that a container or an object holds."""
    if isinstance(data, (tuple, list)):
        return () if type(data) is Iter else data
    if isinstance(data, dict):
        return itertools.chain(data, data.values())
    if isinstance(data, (Object, BaseException)):
        return (data.table,) if isinstance(data, Object) else data.args
    return data.table[:1] if type(data) is View else data if isinstance(data, Container) else ()


def may_act(data: Any) -> int:
    """What calling it, or taking its items, may do."""
    return may_act(data.function[0]) if type(data) is Method else getattr(data, "acts", 0)
