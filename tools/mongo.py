"""Read-only MongoDB tools that see only the documents of the run's user."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from planner_core.core.errors import ConfigError, require
from planner_core.core.signatures import ToolContext
from planner_core.core.tool import Tool
from planner_core.core.values import Object

MAX_ANSWER_BYTES = 10_000_000
_SAMPLED_DOCUMENTS = 50
_NOT_ON_A_VIEW, _CONVERSION_FAILED = 167, 241  # the server's error codes
# The server may merge neighbouring filters and try the model's on other users' documents, but not across a limit.
_BARRIER = {"$limit": 2**53}


def mongo_query(
    collections: Sequence[str] | Mapping[str, str],
    *,
    url: str | None = None,
    db_name: str | None = None,
    user_field: str = "user_id",
    user_type: Callable[[str], Any] = str,
    max_rows: int = 1000,
    seconds: float = 10,
) -> list[Tool]:
    """The tools `mongo_find`, `mongo_count`, `mongo_aggregate` and `mongo_schema` over the listed collections.

    A document is the user's if its `user_field` equals `user_type(user_id)`. Where that field's name varies,
    `collections` is a dict from each collection to its field. `url` defaults to `MONGODB_URI`.
    """
    names = [collections] if isinstance(collections, str) else collections
    owners = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, user_field)
    if not owners or not all(
        isinstance(name, str) and name and "$" not in name for name in (*owners, *owners.values())
    ):
        raise ConfigError("mongo_query needs the names of collections, and of the field that holds each one's user.")
    if not (isinstance(max_rows, int) and max_rows > 0 and isinstance(seconds, int | float) and seconds > 0):
        raise ConfigError(f"max_rows and seconds must be positive numbers, got {max_rows!r} and {seconds!r}.")
    reader = _Reader(_database(url, db_name, seconds), owners, user_type, max_rows, seconds)
    # Closing waits for a server that is down, and the collector may run on the event loop's thread.
    weakref.finalize(reader, threading.Thread(target=reader.database.client.close, daemon=True).start).atexit = False
    descriptions: dict[Callable[..., Any], str] = {
        reader.find: f"The user's documents in one of: {', '.join(owners)}. mongo_schema gives their fields.",
        reader.count: "How many of the user's documents match.",
        reader.aggregate: 'Run a pipeline on one collection. In expressions, write {"$date": ISO} and {"$oid": hex}.',
        reader.schema: "The fields of each collection, with their types.",
    }
    # Documents may hold what outsiders wrote. A query can do no harm: it is checked, and reads only the user's own.
    return [
        Tool(f"mongo_{use.__name__}", text, function=use, read_only=True, accepts_untrusted=True)
        for use, text in descriptions.items()
    ]


def _database(url: str | None, db_name: str | None, seconds: float) -> Any:
    pymongo = require("pymongo", "mongo")
    if not (url := url or os.environ.get("MONGODB_URI")):
        raise ConfigError("mongo_query needs a server. Pass url, or set MONGODB_URI.")
    try:
        # The sync client, in the tools' threads, serves any number of event loops.
        dates = {"tz_aware": True, "datetime_conversion": "DATETIME_AUTO"}
        client = pymongo.MongoClient(url, connect=False, timeoutMS=seconds * 1000, **dates)
        return client.get_default_database() if db_name is None else client[db_name]
    except (pymongo.errors.PyMongoError, ValueError, TypeError, OSError):  # the driver's words may quote the password
        raise ConfigError(
            "The MongoDB URL is not valid, or names no database. Use mongodb://USER:PASSWORD@HOST:PORT/DATABASE, with "
            "the user and password escaped by urllib.parse.quote_plus, or pass db_name."
        ) from None


@dataclass(eq=False)
class _Reader:
    database: Any
    owners: dict[str, str]
    user_type: Callable[[str], Any]
    max_rows: int
    seconds: float

    def find(
        self,
        context: ToolContext[Any],
        collection: str,
        filter: Object | None = None,
        projection: dict[str, Literal[0, 1] | bool] | None = None,
        sort: dict[str, Literal[1, -1]] | None = None,
        limit: int | None = None,
    ) -> list[Object]:
        stages = {"$match": filter, "$sort": sort, "$limit": limit, "$project": projection}
        return self.aggregate(context, collection, [{name: body} for name, body in stages.items() if body])

    def count(self, context: ToolContext[Any], collection: str, filter: Object | None = None) -> int:
        counted = self.aggregate(context, collection, [{"$match": filter or {}}, {"$count": "n"}])
        return int(counted[0]["n"]) if counted else 0

    def aggregate(self, context: ToolContext[Any], collection: str, pipeline: list[Object]) -> list[Object]:
        from planner_core.tools.mongo_rules import as_json, checked_pipeline

        stages = checked_pipeline(pipeline, lambda *probe: self._read(context, collection, [*probe]))
        found = self._read(context, collection, [*stages, {"$limit": self.max_rows + 1}])
        if len(found) > self.max_rows:
            raise ValueError(f"The result has more than {self.max_rows:,} documents. Filter, group or limit it.")
        return [as_json(document) for document in found]

    def schema(self, context: ToolContext[Any]) -> dict[str, dict[str, str]]:
        listing = {}
        for collection in self.owners:
            types: dict[str, set[str]] = {}
            for document in self._read(context, collection, [{"$limit": _SAMPLED_DOCUMENTS}]):
                for path, kind in _fields(document, ""):
                    types.setdefault(path, set()).add(kind)
            listing[collection] = {path: " | ".join(sorted(kinds)) for path, kinds in types.items()}
        return listing

    def _read(
        self, context: ToolContext[Any], collection: str, stages: list[Object], *, locale: str | None = "simple"
    ) -> list[Object]:
        """The one way to the server. Every query is a pipeline that begins with the user's documents."""
        import bson
        import pymongo

        if collection not in self.owners:
            raise ValueError(f"There is no collection {collection!r:.80}. There are: {', '.join(self.owners)}.")
        owner = self.user_type(context.user_id) if isinstance(context.user_id, str) and context.user_id else None
        if owner is None:  # it would match every document that lacks the field
            raise ConfigError("The MongoDB tools read one user's data. Pass user_id to run().")
        # A view's collation cannot be overridden, and may take "U1" for "u1". It has no say in a regex.
        exactly = {"$regex": rf"\A{re.escape(owner)}\z"} if isinstance(owner, str) else {}
        pipeline = [{"$match": {self.owners[collection]: {"$eq": owner, **exactly}}}, _BARRIER, *stages]
        found, size = [], 0
        try:
            with self.database[collection].aggregate(pipeline, collation=locale and {"locale": locale}) as cursor:
                for document in cursor:
                    if (size := size + len(bson.encode(document))) > MAX_ANSWER_BYTES:
                        raise ValueError(f"The result is larger than {MAX_ANSWER_BYTES:,} bytes. Ask for less.")
                    found.append(document)
        except pymongo.errors.PyMongoError as error:
            if locale and getattr(error, "code", 0) == _NOT_ON_A_VIEW and not isinstance(owner, Mapping | list | tuple):
                return self._read(context, collection, stages, locale=None)
            failure = self._explain(error)
        else:
            return found
        raise RuntimeError(failure)  # outside the handler, so that no traceback holds the server's words

    def _explain(self, error: Any) -> str:
        """In our own words: the server's may quote documents."""
        if type(error).__name__ == "ServerSelectionTimeoutError":
            return "MongoDB cannot be reached. Check the URL, and that the server is running."
        if error.timeout:
            return f"The query ran for more than {self.seconds:g} s. Make it simpler."
        if getattr(error, "code", None) in (13, 18):
            return "MongoDB refused the account. Check the URL's user, password and authSource."
        if getattr(error, "code", None) == _CONVERSION_FAILED:
            cure = 'Give values of one type: {"$date": ISO}, {"$oid": hex}, a number with no quotes, or $toDouble'
            return f"MongoDB could not compare or convert a value (ConversionFailure). {cure}. See mongo_schema."
        name = (getattr(error, "details", None) or {}).get("codeName", type(error).__name__)
        return f"MongoDB could not run the query ({name}). Check its operators and the types of its fields."


def _fields(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}" if path else key)
    else:
        yield path, type(value).__name__.replace("NoneType", "null")
        for item in value[:5] if isinstance(value, list) else ():
            yield from _fields(item, path)
