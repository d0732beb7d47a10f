"""What is done across the threads of a store: listing them, adding up their usage, and deleting old ones."""

from __future__ import annotations

import contextlib
import math
from datetime import UTC, datetime, timedelta
from types import EllipsisType
from typing import Any, cast, get_args

from planner_core.agents import arguments
from planner_core.core.clock import SYSTEM_CLOCK
from planner_core.core.errors import ConfigError, StoreError
from planner_core.core.store import ConditionalDelete, Pages, Store, ThreadInfo, is_claim, offers, page_of
from planner_core.core.usage import Usage
from planner_core.journal.log import ANYONE, Journal, from_store
from planner_core.journal.records import ENCRYPTED, Line, Record, read_records
from planner_core.journal.results import usage_of
from planner_core.journal.waits import OPEN
from planner_core.result import Status

_CLOCKS_DIFFER = 3600  # seconds at most, between the store's and ours


async def listing(
    store: Store, user_id: str | EllipsisType, status: Status | None, limit: int | None = None, after: str | None = None
) -> list[ThreadInfo]:
    if user_id is None:  # as for a visitor who is signed out
        raise ConfigError("user_id=None names nobody. Pass a user's id, or leave it out to mean every user.")
    labels = {} if user_id is ... else {"user_id": arguments.checked_id("user_id", user_id)}
    if limit is not None and (type(limit) is not int or limit < 1):
        raise ConfigError(f"limit must be 1 or more, got {limit!r:.80}.")
    wanted = {} if status is None else {"status": arguments.one_of("status", status, get_args(Status))}
    found = await _page(store, labels | wanted, limit, after)
    if status == "in_doubt" and (lost := await _page(store, labels | {"lost": "yes"}, limit, after)):
        found = page_of({info.thread_id: info for info in (*found, *lost)}.values(), limit)
    if any("data_key" in info.labels for info in found):
        raise ConfigError(ENCRYPTED)
    return found


async def _page(store: Store, labels: dict[str, str], limit: int | None, after: str | None) -> list[ThreadInfo]:
    if limit is not None and offers(store, "page", in_place_of="threads"):
        page = await from_store(cast(Pages, store).page(labels, limit, after))
        if not any(is_claim(info.thread_id) for info in page):  # a user's own store lists them
            return page
    whole = [info for info in await from_store(store.threads(labels)) if not is_claim(info.thread_id)]
    return whole if limit is None and after is None else page_of(whole, limit, after)


async def usage(
    store: Store, user_id: str | EllipsisType, since: datetime | timedelta | None, until: datetime | None, now: float
) -> Usage:
    first = now - since.total_seconds() if isinstance(since, timedelta) else _moment("since", since, -math.inf)
    last = _moment("until", until, math.inf)
    records: list[Record[Any]] = []
    for info in await listing(store, user_id, None):
        # A running turn has written since its thread's labels were.
        if info.status == "running" or info.updated.timestamp() >= first - _CLOCKS_DIFFER:
            lines = await _lines_since(store, info.thread_id, first)
            records += (line.record for line in lines if not line.withheld and first <= line.record.time < last)
    return usage_of(records)


def _moment(argument: str, given: datetime | None, default: float) -> float:
    if given is not None and (not isinstance(given, datetime) or given.tzinfo is None):
        raise ConfigError(f"{argument} must be a datetime with a zone, such as datetime.now(UTC), got {given!r:.80}.")
    return default if given is None else given.timestamp()


async def _lines_since(store: Store, thread_id: str, time: float) -> list[Line]:
    """The end of a thread, back to this time at least."""
    count = 64
    while True:
        lines = [Line(text) for text in await from_store(store.read(thread_id, -count))]
        if len(lines) < count or lines[0].record.time < time:
            return lines
        count *= 16


async def prune(store: Store, older_than: timedelta, *, unfinished: bool) -> int:
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise ConfigError(f"older_than must be a timedelta of zero or more, got {older_than!r}.")
    cutoff = datetime.now(UTC) - older_than
    deleted = 0
    for info in await listing(store, ..., None):
        is_open = info.status in OPEN or "lost" in info.labels
        is_idle = info.updated <= cutoff and not info.alive
        if is_idle and (unfinished or not (is_open or await _holds_a_lost_call(store, info))):
            deleted += await _delete_if_idle(store, info.thread_id, cutoff.timestamp())
    return deleted


async def _holds_a_lost_call(store: Store, info: ThreadInfo) -> bool:
    """Only the records tell, of a turn that was cut short under a release that gave it no label."""
    if info.status not in ("cancelled", "failed", "stopped"):
        return False
    journal = Journal(store, info.thread_id, ANYONE, None, SYSTEM_CLOCK)
    texts = await from_store(store.read(info.thread_id))
    with contextlib.suppress(StoreError):  # it is damaged or erased
        if records := read_records(info.thread_id, texts):
            journal.select(records, records[-1].turn)
    return any(call.is_lost for call in journal.calls.values())


async def _delete_if_idle(store: Store, thread_id: str, cutoff: float) -> bool:
    """The listing has aged, and a turn may begin even between this look and the delete."""
    last = await _last_line(store, thread_id)
    if last and last.record.time > cutoff:
        return False
    return await delete(store, thread_id, last.record.seq + 1 if last else None)


async def delete(store: Store, thread_id: str, records: int | None) -> bool:
    """Unless it has grown past so many records, if the store can tell."""
    if records and offers(store, "delete_if", in_place_of="delete"):
        return await from_store(cast(ConditionalDelete, store).delete_if(thread_id, records))
    await from_store(store.delete(thread_id))
    return True


async def is_erased(store: Store, thread_id: str) -> bool:
    last = await _last_line(store, thread_id) if hasattr(store, "erase") else None
    return last is not None and last.withheld


async def _last_line(store: Store, thread_id: str) -> Line | None:
    """None if the thread is gone, or damaged."""
    texts = await from_store(store.read(thread_id, -1))
    try:
        return Line(texts[0]) if texts else None
    except StoreError:
        return None
