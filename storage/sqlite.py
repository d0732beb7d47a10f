"""Journals in one SQLite file, which the processes of one machine can share."""

from __future__ import annotations

import asyncio
import json
import os
import sqlite3
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from planner_core.core.errors import ConfigError, StoreError
from planner_core.core.store import CLAIM_PREFIX, Entry, ThreadInfo
from planner_core.storage import sqlite_file
from planner_core.storage.base import BaseStore, Place, last_labels

T = TypeVar("T")
_Work = Callable[[sqlite3.Connection], T]

_THREAD = "(SELECT id FROM threads WHERE thread_id = :thread_id)"
_COUNT = f"(SELECT coalesce(max(seq) + 1, 0) FROM records WHERE thread = {_THREAD})"
_ALIVE = "(SELECT expires > :now FROM leases WHERE leases.thread_id = threads.thread_id)"
_HOLDERS = "SELECT count(*) FROM (SELECT 1 FROM labels WHERE name = ? AND value = ? LIMIT 1000)"
_CLAIM = CLAIM_PREFIX + "[0-9a-fA-F]" * 64


class _Write(NamedTuple):
    work: _Work[Any]
    creates: bool  # the file, if there is none
    done: Future[Any]


class SQLiteStore(BaseStore):
    """The file is created by the first write. Keep it on a local disk: SQLite's locks do not cross a network.

    A write waits up to `lock_seconds` for another process.
    """

    def __init__(self, path: str | os.PathLike[str], *, lock_seconds: float = 60.0) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise ConfigError(f"SQLite needs a file, got {path!r}. Use store='sqlite:///runs.db', or store='memory'.")
        self.path = Path(path).expanduser().resolve()  # SQLite keeps its -wal file beside the real one
        self._lock_seconds = lock_seconds
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._worker = ThreadPoolExecutor(1, "planner-sqlite")  # the only thread that waits on the disk and on locks
        self._db: sqlite3.Connection | None = None
        self._has_written = False
        self._waiting: deque[_Write] = deque()

    async def find(self, thread_id: str, tag: str) -> int | None:
        query = f"SELECT seq FROM records WHERE thread = {_THREAD} AND tag = :tag ORDER BY seq LIMIT 1"
        return next((row[0] for row in await self._rows(query, thread_id=thread_id, tag=tag)), None)

    async def hold(self, thread_id: str, holder: str, seconds: float, *, force: bool = False) -> bool:
        def take(db: sqlite3.Connection) -> bool:
            query = "INSERT INTO leases VALUES (:thread_id, :holder, :now + :seconds) ON CONFLICT (thread_id) DO UPDATE"
            query += " SET holder = :holder, expires = :now + :seconds"
            query += " WHERE holder = :holder OR expires <= :now OR :force"
            values = {"thread_id": thread_id, "holder": holder, "now": time.time(), "seconds": seconds, "force": force}
            return db.execute(query, values).rowcount == 1

        return bool(await self._write(take, create=True))

    async def release(self, thread_id: str, holder: str) -> None:
        query = "DELETE FROM leases WHERE thread_id = ? AND holder = ?"
        await self._write(lambda db: db.execute(query, (thread_id, holder)).rowcount)

    async def aclose(self) -> None:
        await asyncio.wrap_future(self._own_worker().submit(self._disconnect))

    async def _append(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> bool:
        return bool(await self._write(lambda db: _insert(db, thread_id, seq, entries), create=True))

    async def _read(self, thread_id: str, start: int, stop: int | None) -> list[str]:
        first = f"{_COUNT} + :start" if start < 0 else ":start"
        before = "" if stop is None else "AND seq < :stop"
        query = f"SELECT text FROM records WHERE thread = {_THREAD} AND seq >= {first} {before} ORDER BY seq"
        return [row[0] for row in await self._rows(query, thread_id=thread_id, start=start, stop=stop)]

    async def _listing(self, labels: Mapping[str, str], limit: int | None, after: Place | None) -> list[ThreadInfo]:
        return await self._run(lambda db: _listing(db, labels, limit, after)) or []

    async def _delete(self, thread_id: str, count: int | None) -> bool:
        def is_kept(db: sqlite3.Connection) -> bool:
            (found,) = db.execute(f"SELECT {_COUNT}", {"thread_id": thread_id}).fetchone()
            if found and count not in (None, found):
                return True
            db.execute("DELETE FROM threads WHERE thread_id = ?", (thread_id,))
            db.execute("DELETE FROM leases WHERE thread_id = ? AND expires <= ?", (thread_id, time.time()))
            return False

        if await self._write(is_kept):
            return False
        # The text is now overwritten, but the -wal file still has its earlier pages.
        deadline = time.monotonic() + self._lock_seconds
        while await self._run(lambda db: sqlite_file.empty_the_log(db, self.path)) is False:
            if time.monotonic() > deadline:
                raise StoreError(
                    f"Thread '{thread_id}' is deleted, but its text stays in '{self.path}-wal' while another program "
                    "is reading. The next deletion after that program's transaction has ended removes it."
                )
            await asyncio.sleep(0.1)
        return True

    async def _rows(self, query: str, **values: str | int | None) -> list[sqlite3.Row]:
        return await self._run(lambda db: db.execute(query, values).fetchall()) or []

    async def _run(self, work: _Work[T]) -> T | None:
        return await asyncio.wrap_future(self._own_worker().submit(self._connected, work, False))

    async def _write(self, work: _Work[T], *, create: bool = False) -> T | None:
        worker, done = self._own_worker(), Future[T]()
        self._waiting.append(_Write(work, create, done))
        worker.submit(self._commit_waiting)
        return await asyncio.wrap_future(done)

    def _own_worker(self) -> ThreadPoolExecutor:
        if self._process != os.getpid():  # a fork inherits neither the worker nor the connection's locks
            self._disconnect()
            self._start_afresh()
        return self._worker

    def _commit_waiting(self) -> None:
        """The writes that came while the disk was busy share one commit, whatever their threads."""
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if writes := [write for write in waiting if write.done.set_running_or_notify_cancel()]:
            self._commit(writes)

    def _commit(self, writes: list[_Write]) -> None:
        def transaction(db: sqlite3.Connection) -> list[Any]:
            if not self._has_written:
                sqlite_file.prepare_to_write(db, self._lock_seconds)
                self._has_written = True
            sqlite_file.checkpoint_if_due(db, self.path)
            with db:
                db.execute("BEGIN IMMEDIATE")
                return [write.work(db) for write in writes]

        try:
            results = self._connected(transaction, any(write.creates for write in writes))
        except BaseException as error:
            if len(writes) == 1:
                writes[0].done.set_exception(error)
            else:  # one that is at fault must not fail the others
                for write in writes:
                    self._commit([write])
        else:
            for write, result in zip(writes, results or [None] * len(writes), strict=True):
                write.done.set_result(result)

    def _connected(self, work: _Work[T], create: bool) -> T | None:
        """Do some work on the database. There is none to do if it does not exist and is not to be created."""
        try:
            if self._db is None and (db := sqlite_file.connect(self.path, self._lock_seconds, create=create)):
                self._db, self._close = db, weakref.finalize(self, db.close)
            return work(self._db) if self._db else None
        except (sqlite3.Error, OSError) as error:
            raise sqlite_file.explained(error, self.path) from error

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db, self._has_written = None, False
            self._close()


def _insert(db: sqlite3.Connection, thread_id: str, seq: int, entries: Sequence[Entry]) -> bool:
    thread, count = db.execute(f"SELECT {_THREAD}, {_COUNT}", {"thread_id": thread_id}).fetchone()
    if seq != count:
        return False
    if (labels := last_labels(entries)) is not None:
        query = "INSERT INTO threads VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET updated = excluded.updated"
        added = db.execute(query, (thread, thread_id, _stamp(datetime.now(UTC)))).lastrowid
        thread = thread or added
        db.execute("DELETE FROM labels WHERE thread = ?", (thread,))
        db.executemany("INSERT INTO labels VALUES (?, ?, ?)", [(thread, *label) for label in labels.items()])
    rows = [(thread, number, entry.tag, entry.text) for number, entry in enumerate(entries, seq)]
    db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
    return True


def _listing(
    db: sqlite3.Connection, labels: Mapping[str, str], limit: int | None, after: Place | None
) -> list[ThreadInfo]:
    query = "SELECT thread_id, (SELECT json_group_object(name, value) FROM labels WHERE thread = id), updated,"
    query += f" {_ALIVE if sqlite_file.has_leases(db) else 'NULL'} FROM threads WHERE thread_id NOT GLOB :claim"
    values: dict[str, str | float] = {"now": time.time(), "limit": limit or -1, "claim": _CLAIM}
    # Only the rarest label's threads are gone through: nearly every thread has the same agent, and is done.
    for n, (name, value) in enumerate(sorted(labels.items(), key=lambda label: db.execute(_HOLDERS, label).fetchone())):
        holders = f"SELECT thread FROM labels WHERE name = :name{n} AND value = :value{n}"
        query += f" AND EXISTS ({holders} AND thread = id)" if n else f" AND id IN ({holders})"
        values |= {f"name{n}": name, f"value{n}": value}
    if after:
        query += " AND (updated, thread_id) < (:updated, :thread_id)"
        values |= {"updated": _stamp(after[0]), "thread_id": after[1]}
    rows = db.execute(f"{query} ORDER BY updated DESC, thread_id DESC LIMIT :limit", values)
    return [
        ThreadInfo(
            thread_id, json.loads(found), datetime.fromisoformat(updated), None if alive is None else bool(alive)
        )
        for thread_id, found, updated, alive in rows
    ]


def _stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")
