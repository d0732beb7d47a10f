"""Search by words, with SQLite's FTS5."""

from __future__ import annotations

import contextlib
import sqlite3
import weakref
from collections.abc import Sequence
from pathlib import Path

from planner_core.core.errors import ConfigError
from planner_core.core.words import TOKENIZER, indexed, match_any
from planner_core.tools.retrieval.passages import Passage


class WordIndex:
    """`name` keeps the tables of one folder apart from those of others in the same file."""

    def __init__(self, path: Path | None, name: str) -> None:
        self._files, self._passages, self._dropped = f"{name}_files", f"{name}_passages", f"{name}_dropped"
        try:
            if path:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):  # to open and close it would drop this process's locks
                    path.touch(0o600, exist_ok=False)
            self._db = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
            weakref.finalize(self, self._db.close)
            self._db.executescript(f"""
                BEGIN IMMEDIATE;
                CREATE TABLE IF NOT EXISTS {self._files} (file TEXT PRIMARY KEY, version, first_row, last_row);
                CREATE TABLE IF NOT EXISTS {self._dropped} (id INTEGER PRIMARY KEY);
                CREATE VIRTUAL TABLE IF NOT EXISTS {self._passages} USING fts5(
                    words, file UNINDEXED, place UNINDEXED, heading UNINDEXED, text UNINDEXED,
                    tokenize = '{TOKENIZER}'
                );
                COMMIT;
            """)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"Cannot keep an index in '{path}': {error}. Give index_path another file.") from None

    def versions(self) -> dict[str, str]:
        return dict(self._db.execute(f"SELECT file, version FROM {self._files}"))

    def put(self, file: str, version: str, passages: Sequence[Passage]) -> None:
        with self._db:
            self._delete(file)
            last = self._db.execute(f"SELECT rowid FROM {self._passages} ORDER BY rowid DESC LIMIT 1").fetchone()
            first = last[0] + 1 if last else 1
            self._db.executemany(
                f"INSERT INTO {self._passages} (rowid, words, file, place, heading, text) VALUES (?, ?, ?, ?, ?, ?)",
                [
                    (row, indexed(f"{Path(file).stem} {passage.heading} {passage.text}"), file, *passage)
                    for row, passage in enumerate(passages, first)
                ],
            )
            rows = (first, first + len(passages) - 1)
            self._db.execute(f"INSERT INTO {self._files} VALUES (?, ?, ?, ?)", (file, version, *rows))

    def remove(self, file: str) -> None:
        with self._db:
            self._delete(file)

    def purge(self) -> None:
        """The words of deleted rows stay in FTS5's segments, and then in free pages, until both are written anew."""
        if (latest := self._db.execute(f"SELECT max(rowid) FROM {self._dropped}").fetchone()[0]) is not None:
            self._db.executescript(f"""
                INSERT INTO {self._passages} ({self._passages}) VALUES ('optimize');
                VACUUM;
                DELETE FROM {self._dropped} WHERE rowid <= {latest};
            """)

    def search(self, query: str, count: int) -> list[tuple[str, Passage]]:
        match = match_any(query)
        return self._select("words MATCH ? ORDER BY rank LIMIT ?", match, count) if match else []

    def _select(self, condition: str, *values: object) -> list[tuple[str, Passage]]:
        rows = self._db.execute(f"SELECT file, place, heading, text FROM {self._passages} WHERE {condition}", values)
        return [(file, Passage(*rest)) for file, *rest in rows]

    def _delete(self, file: str) -> None:
        self._db.execute("BEGIN IMMEDIATE")  # another process may be indexing the same file
        for rows in self._db.execute(f"SELECT first_row, last_row FROM {self._files} WHERE file = ?", [file]):
            self._db.execute(f"DELETE FROM {self._passages} WHERE rowid BETWEEN ? AND ?", rows)
            self._db.execute(f"INSERT INTO {self._dropped} DEFAULT VALUES")
        self._db.execute(f"DELETE FROM {self._files} WHERE file = ?", [file])
