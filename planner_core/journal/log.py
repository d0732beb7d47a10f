"""One turn's records: loading them, looking them up, and appending as the thread's only writer."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterator
from typing import TypeVar

from planner_core.errors import ConfigError, PlannerError, StoreError, ThreadAccessError, describe
from planner_core.journal.records import AuditKey, Line, Record, chain_start, read_records, write_record
from planner_core.store import Store
from planner_core.values import Object

T = TypeVar("T")


async def from_store(operation: Awaitable[T]) -> T:
    try:
        return await operation
    except PlannerError:
        raise
    except Exception as error:
        raise StoreError(f"The store failed: {describe(error)}") from error


async def written_since(store: Store, thread_id: str, time: float) -> bool:
    """Whether a thread's last record is later than this time. A damaged one is not."""
    texts = await from_store(store.read(thread_id, -1))
    try:
        return any(Line(text).record.time > time for text in texts)
    except StoreError:
        return False


class Journal:
    """The records of one turn. `before` is the record that ended the turn before it."""

    def __init__(self, store: Store, thread_id: str, user_id: str | None, audit_key: AuditKey | None = None) -> None:
        self.store = store
        self.thread_id = thread_id
        self.user_id = user_id
        self.broken: BaseException | None = None
        self._audit_key = audit_key
        self._lock = asyncio.Lock()
        self._reset(None)

    def _reset(self, before: Record | None) -> None:
        self.before = self.last = before
        self.records: list[Record] = []
        self._latest: dict[tuple[str, str], Record] = {}
        self._touched: set[str] = set()

    async def load(self, *, whole: bool = False, seq: int | None = None) -> None:
        """Read the last turn, or the one that holds record `seq`. Of an ended one, only the end, unless `whole`."""
        count = 1
        while True:
            start = -count if seq is None else max(0, seq - count)
            records = read_records(self.thread_id, await from_store(self.store.read(self.thread_id, start)))
            if not records:
                return self._reset(None)
            wanted = records[-1 if seq is None else seq - start]
            if records[0].turn < wanted.turn or records[0].seq == 0 or (wanted.kind == "end" and not whole):
                return self.select(records, wanted.turn)
            count *= 32

    async def catch_up(self) -> None:
        """After a lost race, take in what the winner has added to this turn."""
        assert self.last is not None
        texts = await from_store(self.store.read(self.thread_id, self.last.seq))
        records = read_records(self.thread_id, texts)
        if not records or records[0].hash != self.last.hash:
            raise StoreError(f"Thread '{self.thread_id}' was deleted while it was being resumed.")
        for record in records[1:]:
            if record.turn == self.start.turn:
                self._note(record)
        self.broken = None

    async def read_all(self) -> list[Record]:
        """Every record of the thread, with the last turn selected."""
        records = read_records(self.thread_id, await from_store(self.store.read(self.thread_id)))
        if records:
            self.select(records, records[-1].turn)
        return records

    def select(self, records: list[Record], turn: int) -> None:
        own = [record for record in records if record.turn == turn]
        if own[0].body["user_id"] != self.user_id:  # a turn's first and last records both name the owner
            raise ThreadAccessError(f"Thread '{self.thread_id}' belongs to another user.")
        self._reset(records[own[0].seq - records[0].seq - 1] if own[0] is not records[0] else None)
        for record in own:
            self._note(record)

    @property
    def start(self) -> Record:
        return self.records[0]

    @property
    def state(self) -> Record | None:
        """The record that gives the turn its status: the last, apart from messages that decided nothing."""
        return next((record for record in reversed(self.records) if record.kind != "message"), None)

    @property
    def status(self) -> str | None:
        state = self.state
        if state is None:
            return None
        return str(state.body["result"]["status"]) if state.kind in ("pause", "end") else "running"

    @property
    def ended(self) -> bool:
        return self.last is not None and self.last.kind == "end"

    def get(self, kind: str, key: str) -> Record | None:
        return self._latest.get((kind, key))

    def within(self, kind: str, key: str) -> Iterator[Record]:
        """The records of a kind at or under this key. All are under the empty one."""
        return (r for r in self.records if r.kind == kind and (not key or f"{r.key}/".startswith(f"{key}/")))

    def touched(self, key: str) -> bool:
        """Whether anything is recorded at or under this key."""
        return key in self._touched

    async def append(
        self, kind: str, key: str, body: Object, *, status: str | None = None, tag: str | None = None
    ) -> Record:
        """Add a record. After one failure nothing more is written, and so nothing more can start."""
        async with self._lock:
            if self.broken is not None:
                raise self.broken
            last = self.last
            if last and last.key_id and last.key_id != (self._audit_key and self._audit_key.id):
                raise ConfigError(
                    f"Thread '{self.thread_id}' is signed, and a record without its key would fail verification. "
                    "Give the key that signed it as audit_key, or on the command line as PLANNER_AUDIT_KEY."
                )
            seq, previous = (last.seq + 1, last.hash) if last else (0, chain_start(self.thread_id))
            turn = last.turn + (kind == "turn") if last else 0
            record, text = write_record(seq, turn, kind, key, body, previous, self._audit_key)
            labels = None if status is None else {"status": status, "user_id": self.user_id or ""}
            try:
                await from_store(self.store.append(self.thread_id, seq, text, labels=labels, tag=tag))
            except BaseException as error:
                self.broken = error
                raise
            if kind == "turn":
                self._reset(last)
            self._note(record)
            return record

    def _note(self, record: Record) -> None:
        self.records.append(record)
        self.last = self._latest[record.kind, record.key] = record
        key = record.key
        while key and key not in self._touched:
            self._touched.add(key)
            key = key.rpartition("/")[0]
