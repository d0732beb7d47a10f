"""The protocol of a store: numbered lines of text for each thread, whose meaning it does not know.

`Store` is all that a store needs. `Batches`, `Leases`, `Pages`, `Ranges` and `ConditionalDelete` are optional. Any
method may be called from several OS threads at once, each with an event loop of its own.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Protocol, cast, runtime_checkable

from planner_core.core.errors import ConfigError

CLAIM_PREFIX = "once:"
CLAIM_PATTERN = CLAIM_PREFIX + "[0-9a-fA-F]{64}"
_CURSOR_TIME = "%Y%m%dT%H%M%S.%fZ"


def is_claim(thread_id: str) -> bool:
    """Whether this id is reserved for a claim: a small log that says which call holds a tool's `identity`.

    A store keeps it like any thread, and need not list it. Nothing deletes it, so it outlives the call's own thread.
    """
    return re.fullmatch(CLAIM_PATTERN, thread_id) is not None


class Entry(NamedTuple):
    """What one `append` adds."""

    text: str
    labels: Mapping[str, str] | None = None
    tag: str | None = None


@dataclass(frozen=True, slots=True)
class ThreadInfo:
    """A thread in a listing: its latest labels, and when they were written (in UTC).

    `alive` is true while a lease on it is held, false once that has lapsed, and None if it has none or it was released.
    """

    thread_id: str
    labels: Mapping[str, str]
    updated: datetime
    alive: bool | None = None

    @property
    def user_id(self) -> str | None:
        return self.labels.get("user_id")

    @property
    def status(self) -> str | None:
        return self.labels.get("status")

    @property
    def cursor(self) -> str:
        """This place in a listing, to ask for the page after it. It stays good if the thread changes or is deleted."""
        return f"{self.updated:{_CURSOR_TIME}}_{self.thread_id}"


def read_cursor(cursor: str) -> tuple[datetime, str]:
    """The `updated` and `thread_id` that a cursor was made of."""
    try:
        updated, thread_id = str(cursor).split("_", 1)
        return datetime.strptime(updated, _CURSOR_TIME).replace(tzinfo=UTC), thread_id
    except ValueError:
        raise ConfigError(f"after={cursor!r:.80} is not a cursor. Pass the `cursor` of a page's last thread.") from None


def page_of(listing: Iterable[ThreadInfo], limit: int | None, after: str | None = None) -> list[ThreadInfo]:
    """A page cut from a whole listing, for a store that has no quicker way."""
    place = None if after is None else read_cursor(after)
    later = (info for info in listing if place is None or (info.updated, info.thread_id) < place)
    return sorted(later, key=lambda info: (info.updated, info.thread_id), reverse=True)[:limit]


@runtime_checkable
class Store(Protocol):
    """Where journals live. Any fault other than a lost race is a `StoreError`."""

    async def append(
        self, thread_id: str, seq: int, text: str, *, labels: Mapping[str, str] | None = None, tag: str | None = None
    ) -> None:
        """Durably add record number `seq`, or raise `ThreadBusyError` unless the thread has exactly `seq` records.

        `labels` replace the thread's labels, and come with every first record. `tag` lets `find` locate this record.
        """

    async def read(self, thread_id: str, start: int = 0) -> list[str]:
        """The exact texts, as `records[start:]` would give them; none for an unknown thread."""

    async def find(self, thread_id: str, tag: str) -> int | None:
        """The number of the thread's first record with this tag."""

    async def threads(self, labels: Mapping[str, str]) -> list[ThreadInfo]:
        """The threads that have all these labels, the most recently updated first."""

    async def delete(self, thread_id: str) -> None:
        """Remove a thread, if it exists."""

    async def aclose(self) -> None:
        """Release files and connections. The store opens them again if it is used later."""


@runtime_checkable
class Batches(Protocol):
    async def append_many(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> None:
        """`append` one or more entries in turn, from number `seq`, in one commit.

        Where a database has no transactions, a failure may leave the first few stored.
        """


@runtime_checkable
class Leases(Protocol):
    """Tells a live runner's thread from a dead one's, by the store's own clock. Listings show it as `ThreadInfo.alive`.

    A lease guards no write: `append` does that. It can be taken before the thread's first record, and so deleting a
    thread removes its lease only if that has lapsed.
    """

    async def hold(self, thread_id: str, holder: str, seconds: float, *, force: bool = False) -> bool:
        """In one atomic step, take a free or lapsed lease or renew one's own, until `seconds` from now.

        False, changing nothing, if another holder's lease is alive. With `force`, that is taken too.
        """

    async def release(self, thread_id: str, holder: str) -> None:
        """Free the lease, if this is still its holder."""


@runtime_checkable
class Pages(Protocol):
    async def page(self, labels: Mapping[str, str], limit: int, after: str | None = None) -> list[ThreadInfo]:
        """Up to `limit` (1 or more) of `threads(labels)`, from the start or after a `ThreadInfo.cursor`.

        The order is by `updated` and then `thread_id`, both descending. Only the last page is short. A thread that is
        updated meanwhile moves to the front, so later pages leave it out; no other is skipped, and none comes twice.
        """


@runtime_checkable
class Ranges(Protocol):
    async def read_range(self, thread_id: str, start: int, stop: int) -> list[str]:
        """The exact texts, as `records[start:stop]` would give them. Neither number is negative."""


@runtime_checkable
class ConditionalDelete(Protocol):
    async def delete_if(self, thread_id: str, count: int) -> bool:
        """Remove a thread only if it has exactly `count` records, and say whether it is gone, as an unknown one is.

        Of this and an `append` of record number `count`, only one can succeed.
        """


def append_all(store: Store, thread_id: str, seq: int, entries: Sequence[Entry]) -> Awaitable[None]:
    return appender(store)(thread_id, seq, entries)


def appender(store: Store) -> Callable[[str, int, Sequence[Entry]], Awaitable[None]]:
    """`Batches.append_many` for any store."""

    async def one_by_one(thread_id: str, seq: int, entries: Sequence[Entry]) -> None:
        for number, (text, labels, tag) in enumerate(entries, seq):
            await store.append(thread_id, number, text, labels=labels, tag=tag)

    return cast(Batches, store).append_many if offers(store, "append_many", in_place_of="append") else one_by_one


def offers(store: object, optional: str, *, in_place_of: str) -> bool:
    """Whether to use an optional method. `delete_if` must not bypass a subclass's own `delete`."""
    for layer in (store, *type(store).__mro__):
        names = getattr(layer, "__dict__", ())
        if optional in names or in_place_of in names:
            return optional in names
    return False
