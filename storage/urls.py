"""From a URL to a store."""

from __future__ import annotations

import re

from planner_core import storage
from planner_core.core.errors import ConfigError, scrub
from planner_core.core.store import Store

MONGO_SCHEMES = ("mongodb://", "mongodb+srv://")


def as_store(given: str | Store, argument: str = "store") -> Store:
    """A store that has opened nothing yet."""
    if isinstance(given, Store) and not isinstance(given, type):
        return given
    shown = re.sub("=.*", "=...", scrub(repr(given)))  # such as "host=db password=..."
    if isinstance(given, str):
        if given == "memory":
            return storage.MemoryStore()
        if given.startswith("sqlite:///"):
            if "?" in given or given.startswith("sqlite:///file:") or given != given.rstrip():
                raise ConfigError(
                    f"{argument}={shown} has more than a path. A SQLite URL takes no options, as in "
                    "'sqlite:///runs.db'. For a time-out, or an unusual name, pass SQLiteStore(path, lock_seconds=...)."
                )
            return storage.SQLiteStore(given.removeprefix("sqlite:///"))
        if given.startswith(("postgresql://", "postgres://")):
            return storage.PostgresStore(given)
        if given.startswith(MONGO_SCHEMES):
            return storage.MongoStore(given)
    raise ConfigError(
        f"{argument}={shown} is not understood. Use 'sqlite:///FILE', 'postgresql://HOST/DB', 'mongodb://HOST/DB', "
        "'memory', or an object with the methods of Store: append, read, find, threads, delete and aclose."
    )
