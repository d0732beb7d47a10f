"""Putting an export into a store, as the engine would have written it there."""

from __future__ import annotations

import os
import re
from typing import Any

from planner_core.audit.exports import opened, read_export
from planner_core.audit.verification import check
from planner_core.core.clock import SYSTEM_CLOCK
from planner_core.core.errors import ConfigError, StoreError
from planner_core.core.store import CLAIM_PATTERN, Store
from planner_core.journal.endings import settled_tag
from planner_core.journal.log import Journal, from_store
from planner_core.journal.records import Record


async def load_thread(path: str | os.PathLike[str], store: str | Store) -> str:
    """Copy an export file into a store, and return the thread's id.

    Nothing is ever overwritten: the store may hold only a beginning of the same journal, which is then completed.
    """
    export = read_export(path)
    if export.erased:
        raise ConfigError(f"'{path}' is of a thread that was erased, so it has no bodies to load. Keep it as a file.")
    if export.redacted:
        raise ConfigError(f"'{path}' is redacted, so it cannot be loaded. Export the thread without --redact.")
    if re.fullmatch(CLAIM_PATTERN, export.thread_id or ""):
        raise ConfigError(f"'{path}' cannot be loaded: its id, '{export.thread_id}', is kept for a tool's identity.")
    verification, records = check(export)
    if not verification.ok or export.thread_id is None:
        raise StoreError(f"'{path}' was not loaded. {verification.problem}")
    async with opened(store) as target:
        present = await from_store(target.read(export.thread_id))
        if present[: len(export.lines)] != export.lines[: len(present)]:
            raise ConfigError(f"The store holds a different thread '{export.thread_id}'. Load into another store.")
        journal = Journal(target, export.thread_id, records[0].body["user_id"], None, SYSTEM_CLOCK)
        for record, text in zip(records, export.lines, strict=True):
            await journal.copy_in(record, text if record.seq >= len(present) else None, _status(record), _tag(record))
    return export.thread_id


def _tag(record: Record[Any]) -> str | None:
    if record.kind == "settled":
        return settled_tag(record.body["turn"], record.body["key"])
    return f"turn:{turn_id}" if (turn_id := record.body.get("turn_id")) else None


def _status(record: Record[Any]) -> str | None:
    if record.kind in ("pause", "end"):
        return str(record.body["result"]["status"])
    settles = record.kind == "outcome" and ("by" in record.body or "late" in record.body)
    return "running" if record.kind in ("turn", "claim", "vote", "decision", "retry") or settles else None
