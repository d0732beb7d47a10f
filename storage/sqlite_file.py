"""Opening a SQLite file: its tables, its settings, and errors that name a cure."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from planner_core.core.errors import StoreError

APPLICATION_ID = 0x504C4E52  # "PLNR"
LAYOUT = 1
PAGE_BYTES = 16_384  # a page holds whole records, so smaller ones waste a larger share at their end
LOG_BYTES = 4_000_000  # the size of the -wal file at which it is copied into the database

_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 0;
"""
_opening = threading.Lock()  # closing a file drops all of the process's locks on it, so none may be taken meanwhile

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS threads (id INTEGER PRIMARY KEY, thread_id TEXT NOT NULL UNIQUE, updated TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS labels (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE, name TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (thread, name)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS records (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE, seq INTEGER NOT NULL, tag TEXT, text TEXT NOT NULL,
    UNIQUE (thread, seq)
);
CREATE TABLE IF NOT EXISTS leases (thread_id TEXT PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL);
CREATE INDEX IF NOT EXISTS threads_by_time ON threads (updated, thread_id);
CREATE INDEX IF NOT EXISTS labels_by_value ON labels (name, value);
CREATE INDEX IF NOT EXISTS records_by_tag ON records (thread, tag, seq) WHERE tag IS NOT NULL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {LAYOUT};
COMMIT;
"""
_CURES = {
    "SQLITE_NOTADB": "Check the path, or name a file that does not exist yet.",
    "SQLITE_CORRUPT": "Restore it from a backup.",
    "SQLITE_BUSY": "Another program has kept it locked. Close that program's transaction, then try again.",
    "SQLITE_FULL": "Free some disk space, then try again.",
    "SQLITE_CANTOPEN": "Check that the path names a file, and that you may write to it and to its folder.",
    "SQLITE_READONLY": "Check that you may write to the file and to its folder.",
}


def explained(error: Exception, path: Path) -> StoreError:
    cure = _CURES.get("_".join(getattr(error, "sqlite_errorname", "").split("_")[:2]), "")
    return StoreError(f"Cannot use the SQLite file '{path}': {error}. {cure}".strip())


def connect(path: Path, lock_seconds: float, *, create: bool) -> sqlite3.Connection | None:
    """A connection that has written nothing. There is none if the tables do not exist and are not to be created."""
    if not path.parent.is_dir():
        raise StoreError(f"The folder '{path.parent}' does not exist. Create it, or check the SQLite path.")
    if not create and not path.exists():
        return None
    with _opening:
        if not path.exists():
            path.touch(0o600)  # the -wal and -shm files take this mode too
        db = sqlite3.connect(path, timeout=lock_seconds, isolation_level=None, check_same_thread=False)
    try:
        db.executescript(_SETTINGS)
        if _is_blank(db, path):
            if not create:
                db.close()
                return None
            db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            prepare_to_write(db, lock_seconds)
    except BaseException:
        db.close()
        raise
    return db


def _is_blank(db: sqlite3.Connection, path: Path) -> bool:
    """Whether the tables are yet to be made. A database that we cannot read is refused, and left as it is."""
    owner, layout, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and owner != APPLICATION_ID:
        raise StoreError(f"'{path}' is another program's database. Give the store a file of its own.")
    if tables and layout > LAYOUT:
        raise StoreError(f"'{path}' has layout {layout}. Upgrade planner-core to use it.")
    return not tables


def prepare_to_write(db: sqlite3.Connection, lock_seconds: float) -> None:
    """Not only for a new file: a copy made by VACUUM INTO has lost WAL mode, without which a commit is not durable."""
    deadline = time.monotonic() + lock_seconds
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for this one lock by itself
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    if not has_leases(db):
        with db:
            db.executescript(_SCHEMA)


def has_leases(db: sqlite3.Connection) -> bool:
    """A file from an earlier version gets this table at its next write. That version can still use the file."""
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = 'leases'").fetchone() is not None


def checkpoint_if_due(db: sqlite3.Connection, path: Path) -> None:
    if _log_bytes(path) > LOG_BYTES:
        _checkpoint(db, path)


def empty_the_log(db: sqlite3.Connection, path: Path) -> bool:
    """Leave no earlier page in the -wal file, unless a reader needs it."""
    _checkpoint(db, path)
    db.execute(f"PRAGMA user_version = {LAYOUT}")  # the first write after a checkpoint begins the file afresh
    return bool(_log_bytes(path) < 2 * db.execute("PRAGMA page_size").fetchone()[0])


def _checkpoint(db: sqlite3.Connection, path: Path) -> None:
    """Copy the -wal file into the database, while no one can write.

    Up to 3.51.2, SQLite can lose a commit that races a checkpoint (sqlite.org/wal.html, "The WAL-Reset Bug"). Its own
    checkpoints take no write lock, and even TRUNCATE goes on without one when it has to wait. So this is the only kind.
    """
    with db, closing(sqlite3.connect(path)) as other:
        db.execute("BEGIN IMMEDIATE")
        other.executescript(f"{_SETTINGS} PRAGMA wal_checkpoint(PASSIVE);")


def _log_bytes(path: Path) -> int:
    try:
        return os.stat(f"{path}-wal").st_size
    except FileNotFoundError:
        return 0
