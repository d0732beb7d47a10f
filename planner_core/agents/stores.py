"""From a URL to a store."""

from __future__ import annotations

import os

from planner_core.errors import ConfigError, require
from planner_core.storage.memory import MemoryStore
from planner_core.store import Store


def store_from(store: str | Store | None, mongo_url: str | None = None, db_name: str | None = None) -> Store:
    """A store that has opened nothing yet."""
    if store is not None and mongo_url:
        raise ConfigError("Pass store or mongo_db_connection_string, not both.")
    if store is None and (mongo_url or db_name):
        store = mongo_url or os.environ.get("MONGODB_URI")
        if not store:
            raise ConfigError("db_name needs a server. Pass mongo_db_connection_string, or set MONGODB_URI.")
    if store is None or store == "memory":
        return MemoryStore()
    found: Store
    if isinstance(store, Store):
        found = store
    elif isinstance(store, str) and store.startswith("sqlite:///"):
        found = require("planner_core.storage.sqlite", "sqlite").SQLiteStore(store.removeprefix("sqlite:///"))
    elif isinstance(store, str) and store.startswith(("mongodb://", "mongodb+srv://")):
        found = require("planner_core.storage.mongo", "mongo").MongoStore(store, db_name)
    else:
        raise ConfigError(f"store={store!r} is not understood. Use 'sqlite:///FILE', 'mongodb://HOST/DB' or a Store.")
    return found
