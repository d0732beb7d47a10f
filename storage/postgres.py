"""Journals in PostgreSQL.

Each change is one statement, which is its own transaction. So it takes one round trip, a stalled client holds no lock,
and a pooler may give each statement another connection. The thread's row counts its records, and whoever raises that
count writes the records.
"""

from __future__ import annotations

import contextlib
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, timedelta
from typing import Any

from psycopg import errors

from planner_core.core.errors import StoreError
from planner_core.core.store import CLAIM_PATTERN, Entry, ThreadInfo
from planner_core.storage.base import BaseStore, Place, last_labels
from planner_core.storage.postgres_connection import Connection, Row

LAYOUT = 1

# A text is kept as UTF-8 bytes: `jsonb` would rewrite it, and `text` cannot hold a NUL.
_SCHEMA = f"""
CREATE TABLE planner_layout (version integer PRIMARY KEY);
INSERT INTO planner_layout VALUES ({LAYOUT});
CREATE TABLE planner_threads (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, thread_id text COLLATE "C" NOT NULL UNIQUE,
    records bigint NOT NULL, labels jsonb NOT NULL, updated timestamptz NOT NULL
);
CREATE TABLE planner_records (
    thread bigint REFERENCES planner_threads ON DELETE CASCADE, seq bigint, writer uuid NOT NULL, tag text COLLATE "C",
    text bytea NOT NULL, PRIMARY KEY (thread, seq)
);
CREATE TABLE planner_leases (
    thread_id text COLLATE "C" PRIMARY KEY, holder text NOT NULL, expires timestamptz NOT NULL
);
CREATE INDEX planner_threads_by_label ON planner_threads USING gin (labels jsonb_path_ops);
CREATE INDEX planner_threads_by_time ON planner_threads (updated, thread_id);
CREATE INDEX planner_records_by_tag ON planner_records (thread, tag, seq) WHERE tag IS NOT NULL;
"""

# For this transaction alone: an intent that a crash could forget would let a payment be made twice.
_DURABLY = "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
_AND_THE_RECORDS = f"""
INSERT INTO planner_records SELECT id, %(seq)s + n - 1, %(writer)s, tag, text
FROM won, unnest(%(tags)b::text[], %(texts)b::bytea[]) WITH ORDINALITY AS added (tag, text, n) RETURNING {_DURABLY}"""
_BEGIN = f"""
WITH won AS (
    INSERT INTO planner_threads (thread_id, records, labels, updated)
    VALUES (%(thread_id)s, %(count)s, %(labels)s::jsonb, clock_timestamp())
    ON CONFLICT (thread_id) DO NOTHING RETURNING id
) {_AND_THE_RECORDS}"""
_CONTINUE = f"""
WITH won AS (
    UPDATE planner_threads SET records = records + %(count)s, labels = coalesce(%(labels)s::jsonb, labels),
        updated = CASE WHEN %(labels)s::jsonb IS NULL THEN updated ELSE clock_timestamp() END
    WHERE thread_id = %(thread_id)s AND records = %(seq)s RETURNING id
) {_AND_THE_RECORDS}"""
_OF_THREAD = "planner_records WHERE thread = (SELECT id FROM planner_threads WHERE thread_id = %(thread_id)s)"
_DELETE = f"""
WITH gone AS (
    DELETE FROM planner_threads WHERE thread_id = %(thread_id)s AND records = coalesce(%(count)s::bigint, records)
    RETURNING id
), lapsed AS (
    DELETE FROM planner_leases WHERE thread_id = %(thread_id)s AND expires <= clock_timestamp()
        AND (%(count)s::bigint IS NULL OR EXISTS (SELECT FROM gone))
) SELECT {_DURABLY} FROM gone"""
_HOLD = """
INSERT INTO planner_leases AS lease VALUES (%(thread_id)s, %(holder)s, clock_timestamp() + %(term)s)
ON CONFLICT (thread_id) DO UPDATE SET holder = excluded.holder, expires = clock_timestamp() + %(term)s
WHERE lease.holder = excluded.holder OR lease.expires <= clock_timestamp() OR %(force)s RETURNING 1"""
_LIST = f"""
SELECT thread_id, labels, updated AT TIME ZONE 'UTC', expires > clock_timestamp()
FROM planner_threads LEFT JOIN planner_leases USING (thread_id) WHERE thread_id !~ '^{CLAIM_PATTERN}$'"""

# The server passes over a schema that is missing or closed to the user, and over one that lacks a table. Either would
# give a staging store the live tables. So the schema is found once, and every statement names it.
_PLACE = """
SELECT current_schema(), current_user, current_setting('search_path'), ARRAY(
    SELECT schemaname::text FROM pg_tables
    WHERE schemaname = ANY (current_schemas(false)) AND tablename = 'planner_layout'
)"""
_TABLE = re.compile(r"\bplanner_(layout|threads|records|leases)\b")


class PostgresStore(BaseStore):
    """The first write creates the tables, in the first schema of the user's `search_path`.

    Each event loop opens up to `connections`. An operation that a restart interrupts is tried for `retry_seconds`.
    """

    def __init__(self, url: str, *, connections: int = 10, retry_seconds: float = 45.0) -> None:
        self._connection = Connection(url, connections, retry_seconds)
        self._schema: str | None = None
        self._has_tables = False

    async def find(self, thread_id: str, tag: str) -> int | None:
        query = f"SELECT seq FROM {_OF_THREAD} AND tag = %(tag)s ORDER BY seq LIMIT 1"
        return next((seq for (seq,) in await self._rows(query, thread_id=thread_id, tag=tag)), None)

    async def hold(self, thread_id: str, holder: str, seconds: float, *, force: bool = False) -> bool:
        await self._create_tables()
        term = timedelta(seconds=seconds)
        return bool(await self._rows(_HOLD, thread_id=thread_id, holder=holder, term=term, force=force))

    async def release(self, thread_id: str, holder: str) -> None:
        query = "DELETE FROM planner_leases WHERE thread_id = %(thread_id)s AND holder = %(holder)s"
        await self._rows(query, thread_id=thread_id, holder=holder)

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _append(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> bool:
        place: dict[str, Any] = {"thread_id": thread_id, "seq": seq, "writer": uuid.uuid4()}
        labels = last_labels(entries)
        content = {
            "count": len(entries),
            "texts": [entry.text.encode() for entry in entries],
            "tags": [entry.tag for entry in entries],
            "labels": None if labels is None else json.dumps(dict(labels)),
        }
        await self._create_tables()
        if await self._rows(_CONTINUE if seq else _BEGIN, **place, **content):
            return True
        # The record in the way is our own if the statement was sent again because its reply was lost.
        return bool(await self._rows(f"SELECT 1 FROM {_OF_THREAD} AND seq = %(seq)s AND writer = %(writer)s", **place))

    async def _read(self, thread_id: str, start: int, stop: int | None) -> list[str]:
        before = "" if stop is None else "AND seq < %(stop)s"
        which = "ORDER BY seq DESC LIMIT %(n)s" if start < 0 else f"AND seq >= %(n)s {before} ORDER BY seq"
        rows = await self._rows(f"SELECT text FROM {_OF_THREAD} {which}", thread_id=thread_id, n=abs(start), stop=stop)
        return [text.decode() for (text,) in (reversed(rows) if start < 0 else rows)]

    async def _delete(self, thread_id: str, count: int | None) -> bool:
        if await self._rows(_DELETE, thread_id=thread_id, count=count) or count is None:
            return True
        return not await self._rows(f"SELECT 1 FROM {_OF_THREAD} AND seq = 0", thread_id=thread_id)

    async def _listing(self, labels: Mapping[str, str], limit: int | None, after: Place | None) -> list[ThreadInfo]:
        query = _LIST + " AND labels @> %(labels)s::jsonb" * bool(labels)
        values: dict[str, Any] = {"labels": json.dumps(dict(labels)), "limit": limit}
        if after is not None:
            query += " AND (updated, thread_id) < (%(updated)s, %(thread_id)s)"
            values["updated"], values["thread_id"] = after
        rows = await self._rows(f"{query} ORDER BY updated DESC, thread_id DESC LIMIT %(limit)s", **values)
        return [ThreadInfo(name, found, updated.replace(tzinfo=UTC), alive) for name, found, updated, alive in rows]

    async def _rows(self, query: str, **values: Any) -> list[Row]:
        """There are none before the tables exist, so reading creates nothing."""
        return await self._run(query, values) if await self._tables_exist() else []

    async def _run(self, query: str, values: dict[str, Any] | None, *expected: type[errors.Error]) -> list[Row]:
        schema = str(self._schema).replace('"', '""').replace("%", "%" if values is None else "%%")
        return await self._connection.run(_TABLE.sub(lambda table: f'"{schema}".{table[0]}', query), values, *expected)

    async def _tables_exist(self) -> bool:
        if not self._has_tables:
            ((schema, user, path, homes),) = await self._connection.run(_PLACE, {})
            self._schema = _own_schema(schema, user, path, homes)
            if schema not in homes:
                return False
            ((layout,),) = await self._run("SELECT max(version) FROM planner_layout", {})
            if layout != LAYOUT:
                raise StoreError(f"The PostgreSQL tables have layout {layout}. Upgrade planner-core to use them.")
            self._has_tables = True
        return True

    async def _create_tables(self) -> None:
        if await self._tables_exist():
            return
        # Of several processes that start together, one creates them all, and the others wait for it and then fail.
        taken = (errors.UniqueViolation, errors.DuplicateTable, errors.DuplicateObject)
        with contextlib.suppress(*taken):
            await self._run(_SCHEMA, None, *taken)
        if not await self._tables_exist():
            raise StoreError("Another program has tables named planner_* here. Give the store a schema of its own.")


def _own_schema(current: str | None, user: str, search_path: str, homes: list[str]) -> str:
    """The first schema that the path names; a "$user" need not exist. `homes` are those that have our tables."""
    found = re.findall(r'"((?:[^"]|"")*)"|([^,\s]+)', search_path)
    names = [quoted.replace('""', '"') or plain.lower() for quoted, plain in found]
    first = next((name for name in names if "$user" not in name or current == user), None)
    if current is None or first not in (current, "$user"):
        problem = f"The schema {first!r} does not exist, or the user lacks USAGE on it. Create it, or"
    elif first == "$user" and homes and current not in homes:
        problem = f"The user's own schema {current!r} has no planner_* tables, but a later one has. To choose one,"
    else:
        return current
    raise StoreError(f"{problem} name the schema in the URL: ?options=-csearch_path%3DSCHEMA.")
