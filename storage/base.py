"""The public methods of the built-in stores, each in terms of one operation that a database provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypeAlias

from planner_core.core.errors import ConfigError, ThreadBusyError
from planner_core.core.store import Entry, ThreadInfo, is_claim, read_cursor

Place: TypeAlias = tuple[datetime, str]  # in a listing: `updated` and `thread_id`

KEY_LABEL = "data_key"  # every thread that an `EncryptedStore` writes has it


class BaseStore(ABC):
    _is_plain = False

    async def append(
        self, thread_id: str, seq: int, text: str, *, labels: Mapping[str, str] | None = None, tag: str | None = None
    ) -> None:
        await self.append_many(thread_id, seq, [Entry(text, labels, tag)])

    async def append_many(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> None:
        if seq == 0:
            entries = [entries[0]._replace(labels=entries[0].labels or {}), *entries[1:]]
            if KEY_LABEL not in (entries[0].labels or ()) and not is_claim(thread_id):
                await self._refuse_if_encrypted()
        if not await self._append(thread_id, seq, entries):
            raise ThreadBusyError(f"Another runner has written to thread '{thread_id}'.")

    async def read(self, thread_id: str, start: int = 0) -> list[str]:
        return await self._read(thread_id, start, None)

    async def read_range(self, thread_id: str, start: int, stop: int) -> list[str]:
        return await self._read(thread_id, start, stop)

    async def threads(self, labels: Mapping[str, str]) -> list[ThreadInfo]:
        if "user_id" in labels:
            await self._refuse_if_encrypted()
        return await self._listing(labels, None, None)

    async def page(self, labels: Mapping[str, str], limit: int, after: str | None = None) -> list[ThreadInfo]:
        if "user_id" in labels:
            await self._refuse_if_encrypted()
        return await self._listing(labels, limit, None if after is None else read_cursor(after))

    async def delete(self, thread_id: str) -> None:
        await self._delete(thread_id, None)

    async def delete_if(self, thread_id: str, count: int) -> bool:
        return await self._delete(thread_id, count)

    async def _refuse_if_encrypted(self) -> None:
        """With no key, a new thread would be kept in the clear, and every user would seem to have no threads."""
        if not self._is_plain and (latest := await self._listing({}, 1, None)):
            if KEY_LABEL in latest[0].labels:
                raise ConfigError("The store is encrypted. Open it as EncryptedStore(store, key, keys=...).")
            self._is_plain = True

    @abstractmethod
    async def _append(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> bool:
        """False if the thread does not have exactly `seq` records. A thread's first record always has labels."""

    @abstractmethod
    async def _read(self, thread_id: str, start: int, stop: int | None) -> list[str]:
        """`records[start:stop]`. A negative `start` comes with no `stop`."""

    @abstractmethod
    async def _listing(self, labels: Mapping[str, str], limit: int | None, after: Place | None) -> list[ThreadInfo]:
        """In the order of `Pages.page`, and without claims."""

    @abstractmethod
    async def _delete(self, thread_id: str, count: int | None) -> bool:
        """As `delete_if`, or with no `count` as `delete`."""


def last_labels(entries: Sequence[Entry]) -> Mapping[str, str] | None:
    for entry in reversed(entries):
        if entry.labels is not None:
            return entry.labels
    return None
