"""Stores: memory, SQLite, PostgreSQL, MongoDB, and encryption around any. Each is imported when it is first named."""

from typing import TYPE_CHECKING, Any

from planner_core.core.errors import require
from planner_core.core.store import Batches, ConditionalDelete, Entry, Leases, Pages, Ranges
from planner_core.storage.memory import MemoryStore

if TYPE_CHECKING:
    from planner_core.storage.encrypted import EncryptedStore
    from planner_core.storage.mongo import MongoStore
    from planner_core.storage.postgres import PostgresStore
    from planner_core.storage.sqlite import SQLiteStore

__all__ = [
    "Batches",
    "ConditionalDelete",
    "EncryptedStore",
    "Entry",
    "Leases",
    "MemoryStore",
    "MongoStore",
    "Pages",
    "PostgresStore",
    "Ranges",
    "SQLiteStore",
]

_MODULES_AND_EXTRAS = {
    "EncryptedStore": ("encrypted", "crypto"),
    "MongoStore": ("mongo", "mongo"),
    "PostgresStore": ("postgres", "postgres"),
    "SQLiteStore": ("sqlite", "sqlite"),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES_AND_EXTRAS:
        module, extra = _MODULES_AND_EXTRAS[name]
        return getattr(require(f"{__name__}.{module}", extra), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
