"""Journals in MongoDB, standalone or on a replica set.

Here are a client for each event loop, patience during a failover, and errors without the password.
"""

from __future__ import annotations

import asyncio
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

import pymongo
from pymongo import errors
from pymongo.read_concern import ReadConcern

from planner_core.core.clients import Clients
from planner_core.core.errors import ConfigError, StoreError, scrub
from planner_core.core.store import Entry, ThreadInfo
from planner_core.core.values import Object
from planner_core.storage.base import BaseStore, Place
from planner_core.storage.mongo_session import Database, Session

T = TypeVar("T")

DEFAULT_DATABASE = "planner_core"
FAILOVER_SECONDS = 45.0  # an election takes about 12
_TIMEOUTS = {"serverSelectionTimeoutMS": 5_000, "socketTimeoutMS": 60_000}
# The codes of MongoDB's specification of retryable reads. The driver retries them once, and labels only a write's.
_PASSING = {6, 7, 89, 91, 134, 189, 262, 9001, 10058, 10107, 11600, 11602, 13435, 13436}

_URL = re.compile(r"mongodb(\+srv)?://([^/?@:]*(:(?P<password>[^/@]*))?@)?[^/?@]+(/[^?@]*)?(\?(?P<options>.*))?")
_BAD_URL = (
    "The MongoDB URL or database name is not valid. Use mongodb://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, with "
    "the user and password escaped by urllib.parse.quote_plus, and no space, dot, slash or $ in the database name."
)


class MongoStore(BaseStore):
    """The database is `db_name`, else the one in the URL's path, else `planner_core`.

    A text longer than `chunk_chars` is split. The default is at most 12 MB of UTF-8, and a document holds 16.
    """

    def __init__(self, url: str, db_name: str | None = None, *, chunk_chars: int = 3_000_000) -> None:
        parts = _URL.fullmatch(url) if isinstance(url, str) else None
        if parts is None or not isinstance(db_name, str | None):
            raise ConfigError(_BAD_URL)
        self._url, self._db_name, self._chunk_chars = url, db_name, chunk_chars
        self._password = parts["password"] or ""
        given = {option.partition("=")[0].lower() for option in re.split("[&;]", parts["options"] or "")}
        self._has_own_timeout = bool(given & {"timeoutms", "serverselectiontimeoutms", "sockettimeoutms", "wtimeoutms"})
        self._defaults: dict[str, Any] = {
            name: value for name, value in _TIMEOUTS.items() if not given & {name.lower(), "timeoutms"}
        }
        self._reached = self._indexed = False
        self._durable: pymongo.WriteConcern | None = None
        self._clients = Clients(_close)

    async def find(self, thread_id: str, tag: str) -> int | None:
        return await self._run(lambda session: session.find(thread_id, tag))

    async def hold(self, thread_id: str, holder: str, seconds: float, *, force: bool = False) -> bool:
        return await self._run(lambda session: session.hold(thread_id, holder, seconds, force))

    async def release(self, thread_id: str, holder: str) -> None:
        await self._run(lambda session: session.release(thread_id, holder))

    async def aclose(self) -> None:
        await self._clients.aclose()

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
        """Do work that is safe to repeat, again if a restart or an election interrupts it."""
        deadline = None
        while True:
            db = await self._clients.get(self._connect)
            try:
                self._durable = self._durable or await _durable_writes(db)
                async with db.client.start_session(causal_consistency=True) as session:
                    result = await work(Session(db.with_options(write_concern=self._durable), session))
                self._reached = True
                return result
            except errors.PyMongoError as error:
                self._reached |= db.client.topology_description.has_known_servers
                deadline = deadline or time.monotonic() + FAILOVER_SECONDS
                closed = db is not await self._clients.get(self._connect)  # for another agent that shares the store
                if not (closed or self._may_pass(error)) or time.monotonic() > deadline:
                    raise self._explained(error) from None
            await asyncio.sleep(0.1)

    def _may_pass(self, error: errors.PyMongoError) -> bool:
        if not self._reached or (error.timeout and self._has_own_timeout):
            return False
        return (
            isinstance(error, errors.ConnectionFailure | errors.CursorNotFound)
            or getattr(error, "code", None) in _PASSING
            or any(map(error.has_error_label, ("RetryableWriteError", "RetryableError")))
        )

    def _explained(self, error: errors.PyMongoError) -> StoreError:
        cause = re.split(r" \(configured timeouts|, Timeout: |, full error: ", str(error))[0].rstrip(".")
        cause = scrub(cause, self._password, unquote(self._password))
        if isinstance(error, errors.ConnectionFailure | errors.ConfigurationError):
            return StoreError(f"Cannot reach MongoDB: {cause}. Check the URL, and that the server is running.")
        if isinstance(error, errors.OperationFailure) and error.code in (13, 18):
            return StoreError(f"MongoDB refused: {cause}. Check the URL's user, password and authSource.")
        return StoreError(f"MongoDB failed: {cause}.")

    def _connect(self) -> Database:
        try:
            client: pymongo.AsyncMongoClient[Object] = pymongo.AsyncMongoClient(self._url, **self._defaults)
            db = client.get_default_database(DEFAULT_DATABASE) if self._db_name is None else client[self._db_name]
        except (errors.PyMongoError, ValueError):
            raise ConfigError(_BAD_URL) from None  # the driver's words may quote part of the password
        except OSError as error:
            raise ConfigError(f"The MongoDB URL names a file that cannot be read: {error}.") from None
        return db.with_options(read_preference=pymongo.ReadPreference.PRIMARY, read_concern=ReadConcern("local"))


async def _durable_writes(db: Database) -> pymongo.WriteConcern:
    """Asked for a majority, a standalone MongoDB 8.3 replies before it has journaled, and a crash loses the write."""
    server = await db.command("hello")
    is_alone = "setName" not in server and "isreplicaset" not in server and server.get("msg") != "isdbgrid"
    return pymongo.WriteConcern(1 if is_alone else "majority", db.write_concern.document.get("wtimeout"), j=True)


async def _close(db: Database) -> None:
    with pymongo.timeout(1):  # saying goodbye must not wait for a server that is down
        await db.client.close()
