"""A thread as JSON Lines: its records exactly as stored, one a line."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from planner_core.agents.arguments import checked_id
from planner_core.agents.stores import store_from
from planner_core.context.files import read_exact
from planner_core.core.errors import ConfigError, StoreError
from planner_core.core.store import Store
from planner_core.core.values import dumps
from planner_core.journal.log import from_store
from planner_core.journal.records import Line

_REDACTED = '{"redacted":true,"thread_id":'
_ERASED = '{"erased":true,"thread_id":'
_MARGIN = " \t\ufeff"  # joining files leaves a BOM at the start of a line


@dataclass(frozen=True)
class Export:
    """A thread's records, not yet checked. `thread_id` is None if the record that names it cannot be read."""

    thread_id: str | None
    lines: list[str]
    redacted: bool = False  # the records may lack their bodies
    erased: bool = False  # and the store no longer had them either

    def redact(self) -> Export:
        """The same chain without the bodies. A damaged journal is refused, as this would hide the damage."""
        lines = [Line(text) for text in self.lines]
        for line in lines:
            if fault := line.damage(None):
                raise StoreError(f"Record {line.record.seq} cannot be redacted: {fault}. Run `planner verify`.")
        return Export(self.thread_id, [line.without_body() for line in lines], redacted=True, erased=self.erased)

    def text(self) -> str:
        # The chain starts from the thread's id, which is otherwise found only in a body.
        heading = [f"{_ERASED if self.erased else _REDACTED}{dumps(self.thread_id)}}}"] if self.redacted else []
        return "".join(f"{line}\n" for line in [*heading, *self.lines])


def read_export(path: str | os.PathLike[str]) -> Export:
    # Not splitlines(): a record may hold U+2028 and its like.
    lines = [line.strip(_MARGIN) for line in read_exact(path).split("\n") if line.strip(_MARGIN)]
    if not any(line.startswith('{"header":') for line in lines):
        raise ConfigError(f"'{path}' holds no journal records. Write it with `planner export`, and do not reformat it.")
    redacted = lines[0].startswith((_REDACTED, _ERASED))
    try:
        first = json.loads(lines[0])
        thread_id = checked_id("thread_id", (first if redacted else first["body"]["data"])["thread_id"])
    except (ValueError, LookupError, TypeError, RecursionError):
        thread_id = None
    return Export(thread_id, lines[1:] if redacted else lines, redacted, lines[0].startswith(_ERASED))


async def read_thread(store: str | Store, thread_id: str) -> Export:
    async with opened(store) as source:
        lines = await from_store(source.read(checked_id("thread_id", thread_id)))
    if not lines:
        raise ConfigError(f"There is no thread '{thread_id}' in that store. Check the id and the store.")
    # In a store that cannot erase, a missing body is damage.
    erased = hasattr(source, "erase") and not any(',"body":' in line for line in lines)
    return Export(thread_id, lines, redacted=erased, erased=erased)


async def export_thread(store: str | Store, thread_id: str, *, redact: bool = False) -> str:
    """A thread as JSON Lines. With `redact` the records' bodies are withheld, and the chain still verifies."""
    export = await read_thread(store, thread_id)
    return (export.redact() if redact else export).text()


@asynccontextmanager
async def opened(store: str | Store) -> AsyncIterator[Store]:
    """A caller's store stays open; one made from a URL is closed."""
    if store is None:
        raise ConfigError("A store is needed. Pass agent.store, 'sqlite:///FILE' or 'mongodb://HOST/DB'.")
    found = store_from(store)
    try:
        yield found
    finally:
        if found is not store:
            await found.aclose()
