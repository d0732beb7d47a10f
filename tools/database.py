"""A read-only SQLite database over the user's files and rows."""

import contextlib
import functools
import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planner_core.context.files import FilePath, read_start
from planner_core.core.conversions import distinct_names
from planner_core.core.errors import ConfigError
from planner_core.core.values import Object, as_text, dumps, shorten
from planner_core.tools.columns import Column, Spelling
from planner_core.tools.loading import Table, from_file, from_rows
from planner_core.tools.watch import Watch, quoted

MAX_CELL_BYTES = 1_000_000
MAX_ANSWER_CHARS = 10_000_000


class Database:
    """A source is a CSV, Excel, JSON or SQLite file, or a dict from table names to files, rows or data frames.

    `options` are those of `Spelling`.
    """

    def __init__(
        self, *sources: FilePath | Mapping[str, Any], max_rows: int = 1000, seconds: float = 10, **options: Any
    ) -> None:
        if not (isinstance(max_rows, int) and max_rows > 0 and isinstance(seconds, int | float) and seconds > 0):
            raise ConfigError(f"max_rows and seconds must be positive numbers, got {max_rows!r} and {seconds!r}.")
        spelling = Spelling(**options)
        self.max_rows, self.seconds = max_rows, seconds
        self.tables: dict[str, Table] = {}
        self._lock = threading.Lock()
        # No statement is cached, so that the authorizer hears what each query reads.
        self._connection = sqlite3.connect(
            ":memory:", timeout=seconds, uri=True, check_same_thread=False, cached_statements=0
        )
        self._connection.text_factory = lambda data: data.decode(errors="replace")
        weakref.finalize(self, self._connection.close).atexit = False
        for source in sources:
            for name, data in source.items() if isinstance(source, Mapping) else [(None, source)]:
                self._load(name, data, spelling)
        if not self.tables:
            raise ConfigError("There are no tables. Give at least one CSV, Excel, JSON or SQLite file that holds data.")
        self._teach_case()
        self._connection.execute("PRAGMA query_only = ON")
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_CELL_BYTES)
        self._watch = Watch(self._connection, self.tables)

    def query(
        self,
        sql: str,
        params: Mapping[str, Any] | None = None,
        *,
        max_rows: int | None = None,
        warnings: list[str] | None = None,
    ) -> list[Object]:
        """All the rows of one SELECT, never a part of them; or a `ValueError` that says what to change.

        What was assumed or left out in the tables that it reads is added to `warnings`.
        """
        values = {name.lstrip(":"): value for name, value in (params or {}).items()}
        lists = {name: as_text(value) for name, value in values.items() if isinstance(value, list | dict)}
        with self._lock:
            self._watch.read, self._watch.fault = set(), ""
            try:
                rows = self._run(sql, values | lists, max_rows or self.max_rows)
                if checked := self._watch.checked(sql, values):
                    self._run(checked, values | lists, sys.maxsize)  # not for its rows: the checks rename the columns
            except sqlite3.Error as error:
                raise ValueError(self._watch.fault or self._explain(error, sql)) from None
            if warnings is not None:
                read = {table.lower() for table, _ in self._watch.read}
                warnings += [text for t in self.tables.values() if t.name.lower() in read for text in t.warnings()]
            return rows

    def _run(self, sql: str, values: Object, max_rows: int) -> list[Object]:
        deadline = time.monotonic() + self.seconds
        self._connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
        with contextlib.closing(self._connection.cursor()) as cursor:
            return _fetch(cursor.execute(sql, values), max_rows)

    def peek(self, sql: str) -> list[Any]:
        """The first column of a query of our own, which needs no checks. It is empty if the query is slow or fails."""
        with self._lock, contextlib.suppress(sqlite3.Error):
            return [next(iter(row.values())) for row in self._run(sql, {}, sys.maxsize)]
        return []

    def _explain(self, error: sqlite3.Error, sql: str) -> str:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            return f"The query ran for more than {self.seconds:g} s. Make it simpler, or check its joins."
        if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
            return "The data is read-only: only SELECT is allowed."
        if "no such function" in str(error):
            return f"{error}. This is SQLite: for parts of a date, use strftime('%Y-%m', column)."
        names = sorted(self.tables, key=lambda table: table.lower() not in sql.lower())
        columns = {table: [column.name for column in self.tables[table].columns] for table in names}
        listing = "; ".join(f"{table}({', '.join(columns[table])})" for table in names)
        missing = str(error).partition("no such column: ")[2].rpartition(".")[2]
        holder = next((table for table in names if missing in columns[table]), None)
        cure = f" It is in {holder}: JOIN that table." if holder and len(names) > 1 else ""
        return f"{error}".removesuffix(".") + f".{cure} The tables are: {shorten(listing, 1500)}"

    def _load(self, name: str | None, data: Any, spelling: Spelling) -> None:
        is_path = isinstance(data, str | os.PathLike)
        is_file = is_path and os.path.isfile(os.path.expanduser(data))  # and not a pipe, which can be read only once
        try:
            if name is not None and not is_path:
                self._create(from_rows(name, data))
            elif is_file and read_start(data, 16) == b"SQLite format 3\0":
                self._attach(data)
            else:
                found = from_file(data, name, spelling)
                for table in [table for table in found if table.columns] or found:
                    self._create(table)
        except (sqlite3.Error, UnicodeError) as error:
            raise ConfigError(f"'{data if is_path else name}' cannot be loaded: {error}. Check the data.") from None

    def _create(self, table: Table) -> None:
        if not table.columns:
            raise ConfigError(f"Table '{table.name}' has no rows, and so no columns. Give it one, or leave it out.")
        self._register(table)
        stored = [list(map(_storable, column.cells)) for column in table.columns]
        for column, cells in zip(table.columns, stored, strict=True):
            kinds = {type(cell) for cell in cells if cell is not None and cell not in column.unread}
            column.kind, column.cells = "TEXT" if str in kinds or not kinds else "REAL" if float in kinds else "INT", []
            column.is_numeric = column.kind != "TEXT" and not column.unread
        columns = ", ".join(f"{quoted(column.name)} {column.kind}" for column in table.columns)
        with self._connection:
            self._connection.execute(f"CREATE TABLE {quoted(table.name)} ({columns})")
            insert = f"INSERT INTO {quoted(table.name)} VALUES ({', '.join('?' * len(stored))})"
            self._connection.executemany(insert, zip(*stored, strict=True))

    def _attach(self, path: FilePath) -> None:
        """An SQLite file is read where it is, so it may be of any size."""
        run, alias = self._connection.execute, f"file_{len(self.tables)}"
        run(f"ATTACH ? AS {alias}", [f"{Path(path).expanduser().resolve().as_uri()}?mode=ro"])
        listed = f"SELECT name FROM {alias}.sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        for (name,) in run(listed).fetchall():
            self._register(table := Table(name, []))
            try:
                links = run('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?, ?)', [name, alias])
                notes = {own: f"joins {other}.{key or 'rowid'}" for own, other, key in links}
                kinds = run("SELECT name, type FROM pragma_table_xinfo(?, ?) WHERE hidden != 1", [name, alias])
                table.columns = [Column(own, [], kind, notes.get(own, "")) for own, kind in kinds]
            except sqlite3.OperationalError as error:  # a stale view, or a table that needs an extension
                table.doubts.append(f"cannot be read: {error}")

    def _register(self, table: Table) -> None:
        if table.name.lower() in map(str.lower, self.tables):
            raise ConfigError(f"Two tables are named '{table.name}'. Rename a file, or pass {{'another_name': path}}.")
        self.tables[table.name] = table

    def _teach_case(self) -> None:
        """SQLite knows the case of A to Z alone. A file's indexes are sorted by its NOCASE, which then has to stay."""
        plain = sqlite3.connect(":memory:", check_same_thread=False)  # it keeps SQLite's own LIKE
        weakref.finalize(self, plain.close).atexit = False

        def like(*texts: str) -> Any:
            # Greek and Turkish have letters whose small form depends on the word.
            folded = [text.replace("İ", "i").lower().replace("ς", "σ").replace("ı", "i") for text in texts]
            return plain.execute(f"SELECT like({','.join('?' * len(texts))})", folded).fetchone()[0]

        for name, function in {"lower": str.lower, "upper": str.upper, "like": like}.items():
            self._connection.create_function(name, -1, functools.partial(_on_text, function), deterministic=True)
        if not any(file for *_, file in self._connection.execute("PRAGMA database_list")):
            self._connection.create_collation("NOCASE", lambda a, b: (a.lower() > b.lower()) - (a.lower() < b.lower()))


def _on_text(function: Any, *values: object) -> Any:
    texts = (value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values)
    return None if None in values else function(*texts)


def _storable(cell: Any) -> Any:
    if isinstance(cell, list | dict) or (isinstance(cell, int) and cell.bit_length() > 63):
        return dumps(cell)
    return cell.encode("utf-8", "backslashreplace").decode() if isinstance(cell, str) and not cell.isascii() else cell


def _fetch(cursor: sqlite3.Cursor, max_rows: int) -> list[Object]:
    if cursor.description is None:
        raise ValueError("The query is empty. Give one SELECT.")
    names = distinct_names(name for name, *_ in cursor.description)
    rows: list[Object] = []
    size = 0
    for cells in cursor:
        size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in cells)
        if len(rows) == max_rows or size > MAX_ANSWER_CHARS:
            limit = f"{max_rows:,} rows" if len(rows) == max_rows else f"{MAX_ANSWER_CHARS:,} characters"
            raise ValueError(f"The result has more than {limit}. Aggregate it, filter it, or add a LIMIT.")
        rows.append(dict(zip(names, map(_without_noise, cells), strict=True)))
    return rows


def _without_noise(cell: Any) -> Any:
    """Fifteen digits, as SQLite itself prints: a sum of prices is 0.3, not 0.30000000000000004."""
    return float(f"{cell:.15g}") if isinstance(cell, float) and not cell.is_integer() else cell
