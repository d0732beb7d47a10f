"""Journals that last as long as the process."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from planner_core.core.store import Entry, ThreadInfo, is_claim, page_of
from planner_core.storage.base import BaseStore, Place


@dataclass(slots=True)
class _Thread:
    labels: dict[str, str]
    updated: datetime
    records: list[str] = field(default_factory=list)
    tags: dict[str, int] = field(default_factory=dict)


class MemoryStore(BaseStore):
    """The default store."""

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}
        self._leases: dict[str, tuple[str, float]] = {}  # the holder, and the expiry
        self._lock = threading.Lock()  # `run_sync` may be called from several threads

    async def find(self, thread_id: str, tag: str) -> int | None:
        thread = self._threads.get(thread_id)
        return thread.tags.get(tag) if thread else None

    async def hold(self, thread_id: str, holder: str, seconds: float, *, force: bool = False) -> bool:
        with self._lock:
            if self._alive(thread_id) and self._leases[thread_id][0] != holder and not force:
                return False
            self._leases[thread_id] = holder, time.monotonic() + seconds
            return True

    async def release(self, thread_id: str, holder: str) -> None:
        with self._lock:
            if thread_id in self._leases and self._leases[thread_id][0] == holder:
                del self._leases[thread_id]

    async def aclose(self) -> None:
        pass

    async def _append(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> bool:
        with self._lock:
            thread = self._threads.get(thread_id) or _Thread({}, datetime.now(UTC))
            if seq != len(thread.records):
                return False
            self._threads[thread_id] = thread
            for text, labels, tag in entries:
                if labels is not None:
                    thread.labels, thread.updated = dict(labels), datetime.now(UTC)
                if tag is not None:
                    thread.tags.setdefault(tag, len(thread.records))
                thread.records.append(text)
            return True

    async def _read(self, thread_id: str, start: int, stop: int | None) -> list[str]:
        thread = self._threads.get(thread_id)
        return thread.records[start:stop] if thread else []

    async def _listing(self, labels: Mapping[str, str], limit: int | None, after: Place | None) -> list[ThreadInfo]:
        with self._lock:
            found = [
                ThreadInfo(thread_id, thread.labels, thread.updated, self._alive(thread_id))
                for thread_id, thread in self._threads.items()
                if labels.items() <= thread.labels.items() and not is_claim(thread_id)
            ]
        return page_of((info for info in found if after is None or (info.updated, info.thread_id) < after), limit)

    async def _delete(self, thread_id: str, count: int | None) -> bool:
        with self._lock:
            if thread_id in self._threads and count not in (None, len(self._threads[thread_id].records)):
                return False
            self._threads.pop(thread_id, None)
            if self._alive(thread_id) is False:
                del self._leases[thread_id]
            return True

    def _alive(self, thread_id: str) -> bool | None:
        return self._leases[thread_id][1] > time.monotonic() if thread_id in self._leases else None
