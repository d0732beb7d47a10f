"""Reaching PostgreSQL: a pool for each event loop, patience during a restart, and errors without the password."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import InsufficientPrivilege, ReadOnlySqlTransaction
from psycopg.pq import TransactionStatus

from planner_core.core.clients import Clients
from planner_core.core.errors import ConfigError, StoreError, scrub

Row: TypeAlias = tuple[Any, ...]
_Link: TypeAlias = psycopg.AsyncConnection[Row]

# Unless the URL says otherwise. A server that has vanished is noticed in half a minute, and not in TCP's two hours.
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
# SQLSTATEs: a broken connection, a transaction that lost a conflict, a server that is stopping or starting.
_PASSING = ("08", "40", "57P")
_BAD_URL = (
    "The PostgreSQL URL is not valid. Use postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, with libpq's "
    "options, and the user and password escaped by urllib.parse.quote(text, safe='')."
)


class Connection:
    def __init__(self, url: str, connections: int, retry_seconds: float) -> None:
        if not isinstance(connections, int) or connections < 1:
            raise ConfigError(f"connections must be 1 or more, got {connections!r}.")
        self._settings = {**_DEFAULTS, **_read_url(url), "client_encoding": "utf8"}
        self._size, self._retry_seconds = connections, retry_seconds
        self._reached = False
        self._pools = Clients(_Pool.close)

    async def run(self, query: str, values: Mapping[str, Any] | None, *expected: type[psycopg.Error]) -> list[Row]:
        """Run a statement that is safe to repeat, again if it is interrupted. `expected` errors pass through."""
        deadline, needs_primary = None, False
        while True:
            pool = await self._pools.get(lambda: _Pool(self._size))
            try:
                return await pool.run(query, values, partial(self._connect, needs_primary))
            except expected:
                raise
            except psycopg.Error as error:
                deadline = deadline or time.monotonic() + self._retry_seconds
                passing = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(_PASSING)
                needs_primary |= isinstance(error, ReadOnlySqlTransaction)  # as during a failover
                # A server that has never answered is more likely a wrong URL than a restart.
                passing = isinstance(error, ReadOnlySqlTransaction) or (passing and self._reached)
                if not passing or time.monotonic() > deadline:
                    raise self._explained(error) from None
            await asyncio.sleep(0.1)

    async def aclose(self) -> None:
        await self._pools.aclose()

    async def _connect(self, needs_primary: bool) -> _Link:
        settings: dict[str, Any] = self._settings | ({"target_session_attrs": "read-write"} if needs_primary else {})
        # Nothing is prepared: behind a pooler, the next statement may reach another session.
        connection = await psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None, **settings)
        self._reached = True
        return connection

    def _explained(self, error: psycopg.Error) -> StoreError:
        cause = error.diag.message_primary or str(error).partition("\n")[0]  # the details may quote a record
        cause = scrub(cause.rstrip("."), self._settings.get("password"))
        if isinstance(error, psycopg.OperationalError) and error.sqlstate is None:
            return StoreError(f"Cannot reach PostgreSQL: {cause}. Check the URL, and that the server is running.")
        if isinstance(error, InsufficientPrivilege):
            return StoreError(
                f"PostgreSQL refused: {cause}. The user needs SELECT, INSERT, UPDATE and DELETE on the planner_* "
                "tables, and CREATE on the schema until they exist."
            )
        return StoreError(f"PostgreSQL failed: {cause}.")


class _Pool:
    """Connections are opened by the statements that need them, with no task in the background.

    psycopg_pool connects in the background, where a wrong password shows only as a time-out, and after a restart it
    backs off for longer and longer while leases lapse.
    """

    def __init__(self, size: int) -> None:
        self._slots = asyncio.Semaphore(size)
        self._idle: list[_Link] = []
        self._closed = False
        self._process = os.getpid()

    async def run(self, query: str, values: Any, connect: Callable[[], Awaitable[_Link]]) -> list[Row]:
        async with self._slots:
            connection = self._idle.pop() if self._idle else await connect()
            try:
                cursor = await connection.execute(query, values, binary=values is not None)
                return await cursor.fetchall() if cursor.description else []
            except ReadOnlySqlTransaction:  # it would stay with that server, or keep that setting, for good
                await connection.close()
                raise
            finally:
                if connection.closed:  # the others are then as stale as this one
                    await self._close_idle()
                if self._closed or connection.info.transaction_status != TransactionStatus.IDLE:
                    await connection.close()
                else:
                    self._idle.append(connection)

    async def close(self) -> None:
        self._closed = True  # statements in flight finish first: another agent may share the store
        if self._process == os.getpid():  # a forked child must not say goodbye on its parent's sockets
            await self._close_idle()

    async def _close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()


def _read_url(url: str) -> dict[str, Any]:
    if not isinstance(url, str) or not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError(_BAD_URL)
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise ConfigError(_BAD_URL) from None  # the driver's words may quote the password
    # An unescaped @ or / leaves part of the password in these, where errors would show it.
    host, port, database = (str(settings.get(name, "")) for name in ("host", "port", "dbname"))
    if "@" in host + database or not re.fullmatch("[0-9,]*", port):
        raise ConfigError(_BAD_URL)
    return settings
