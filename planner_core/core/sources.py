"""Where a value came from: the calls and inputs that it was computed from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

FEW = 4  # more calls than this from one site are named by the site alone


class Source(NamedTuple):
    """A call or an input that a value was computed from. Without a `key`, it stands for many calls at one site."""

    name: str
    site: str
    key: str | None
    trusted: bool


Sources: TypeAlias = frozenset[Source]
NONE: Sources = frozenset()


def join(first: Sources, second: Sources) -> Sources:
    """The union of two sets of sources, kept small."""
    if first is second or not second:
        return first
    return second if not first else first if second <= first else _union(first, second)


@lru_cache(maxsize=1024)
def _union(first: Sources, second: Sources) -> Sources:
    by_site: dict[tuple[str, str, bool], list[Source]] = {}
    for source in first | second:
        by_site.setdefault((source.name, source.site, source.trusted), []).append(source)
    union: list[Source] = []
    for (name, site, trusted), alike in by_site.items():
        if len(alike) > 1 and ((whole := Source(name, site, None, trusted)) in alike or len(alike) > FEW):
            union.append(whole)
        else:
            union += alike
    return _shared(frozenset(union))


@lru_cache(maxsize=1024)
def _shared(sources: Sources) -> Sources:
    """One object for equal sets, so that most joins end at `is`."""
    return sources


@dataclass(frozen=True, slots=True)
class Unknown:
    """The result of an effect that was only listed, or a field of it. With no origin, something computed from one.

    Text that only joins known text and such results has `parts`: each is a text, or an `Unknown` with an origin.
    """

    origin: str | None
    fields: tuple[str | int, ...] = ()
    parts: tuple[str | Unknown, ...] = ()


def joined(each: Iterable[Sources]) -> Sources:
    return reduce(join, each, NONE)


def is_trusted(sources: Sources) -> bool:
    return all(source.trusted for source in sources)


def recorded(arguments: Mapping[str, Sources]) -> dict[str, list[list[str | bool]]]:
    """Each argument's sources as a record holds them: a name, a key, and whether it is trusted."""
    return {name: _recorded(sources) for name, sources in arguments.items() if sources}


@lru_cache(maxsize=1024)  # the calls of a batch, and the arguments of a call, share most of theirs
def _recorded(sources: Sources) -> list[list[str | bool]]:
    return sorted([source.name, source.key or f"{source.site}*", source.trusted] for source in sources)


def restored(arguments: Mapping[str, list[list[str | bool]]]) -> dict[str, Sources]:
    """Enough of them for a model that reads the arguments: all the calls of one tool count as one site."""
    return {
        name: joined(
            frozenset([Source(str(tool), str(tool), str(key), bool(trusted))]) for tool, key, trusted in sources
        )
        for name, sources in arguments.items()
    }
