"""Journals in MongoDB, standalone or on a replica set."""

from __future__ import annotations

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from planner_core.core.store import Entry, ThreadInfo
from planner_core.storage.base import BaseStore, Place
from planner_core.storage.mongo_connection import Connection
from planner_core.storage.mongo_session import Session

T = TypeVar("T")


class MongoStore(BaseStore):
    """The database is `db_name`, else the one in the URL's path, else `planner_core`.

    A text longer than `chunk_chars` is split. The default is at most 12 MB of UTF-8, and a document holds 16.
    """

    def __init__(self, url: str, db_name: str | None = None, *, chunk_chars: int = 3_000_000) -> None:
        self._chunk_chars = chunk_chars
        self._connection = Connection(url, db_name)
        self._indexed = False

    async def find(self, thread_id: str, tag: str) -> int | None:
        return await self._run(lambda session: session.find(thread_id, tag))

    async def hold(self, thread_id: str, holder: str, seconds: float, *, force: bool = False) -> bool:
        return await self._run(lambda session: session.hold(thread_id, holder, seconds, force))

    async def release(self, thread_id: str, holder: str) -> None:
        await self._run(lambda session: session.release(thread_id, holder))

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _append(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> bool:
        if seq == 0 and not self._indexed:
            await self._run(Session.create_indexes)
            self._indexed = True
        writer = uuid.uuid4().hex  # the same for every attempt
        return await self._run(lambda session: session.append(thread_id, seq, entries, writer, self._chunk_chars))

    async def _read(self, thread_id: str, start: int, stop: int | None) -> list[str]:
        return await self._run(lambda session: session.read(thread_id, start, stop))

    async def _listing(self, labels: Mapping[str, str], limit: int | None, after: Place | None) -> list[ThreadInfo]:
        return await self._run(lambda session: session.listing(labels, limit, after))

    async def _delete(self, thread_id: str, count: int | None) -> bool:
        return await self._run(lambda session: session.delete(thread_id, count))

    async def _run(self, work: Callable[[Session], Awaitable[T]]) -> T:
        return await self._connection.run(lambda db, session: work(Session(db, session)))
