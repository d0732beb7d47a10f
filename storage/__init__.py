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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = name.removesuffix("Store").lower()
    return getattr(require(f"{__name__}.{module}", "crypto" if module == "encrypted" else module), name)
