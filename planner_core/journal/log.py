"""One turn's records: loading them, looking them up, and appending as the thread's only writer."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar, cast

from planner_core.core.clock import Clock
from planner_core.core.errors import PlannerError, StoreError, ThreadAccessError, describe
from planner_core.core.store import Entry, Ranges, Store, appender, offers
from planner_core.core.values import Object
from planner_core.journal import kinds
from planner_core.journal.calls import Calls, is_under
from planner_core.journal.kinds import B, Kind
from planner_core.journal.records import Record, bodies, chain_start, other_key, read_records, salts, write_record
from planner_core.journal.signing import AuditKey

T = TypeVar("T")

ANYONE = "\0"  # in place of a user, to read a thread whoever owns it
OUTAGE_WAITS = (0.1, 0.2, 0.4, 0.8, 1.5, 2, 2, 2, 3, 3)  # seconds, 15 in all


async def from_store(operation: Awaitable[T]) -> T:
    try:
        return await operation
    except Exception as error:
        raise as_store_error(error)  # noqa: B904


def as_store_error(error: Exception) -> PlannerError:
    if isinstance(error, PlannerError):
        return error
    fault = StoreError(f"The store failed: {describe(error)}")
    fault.__cause__ = error
    return fault


class Journal:
    """The records of one turn. `before` is the record that ended the turn before it."""

    def __init__(
        self,
        store: Store,
        thread_id: str,
        user_id: str | None,
        audit_key: AuditKey | None,
        clock: Clock,
        *,
        require_signatures: bool | None = False,
    ) -> None:
        self.store = store
        self.thread_id = thread_id
        self.user_id = user_id
        self.broken: BaseException | None = None
        self.longest = 0  # in characters, of the records that it has appended
        self.blobs: Object = {}  # the values by id, once the whole thread has been read
        self._audit_key = audit_key
        self._require_signatures = require_signatures
        self._clock, self._append_many, self._salts = clock, appender(store), salts()
        # By key, from the intent until the outcome is stored.
        self.effects_in_flight: dict[str, kinds.Outcome | None] = {}
        self._queued: list[Record[Any]] = []  # chained to `last`, and not stored yet
        self._entries: list[Entry] = []  # the same as a store takes them, but for those that are being written
        self._is_writing = False
        self._waiting: list[asyncio.Future[None]] = []
        self._reset(None)

    def afresh(self) -> Journal:
        """Another view of the same thread, with nothing loaded."""
        options = {"require_signatures": self._require_signatures}
        return Journal(self.store, self.thread_id, self.user_id, self._audit_key, self._clock, **options)

    def of_thread(self, thread_id: str) -> Journal:
        return Journal(self.store, thread_id, ANYONE, self._audit_key, self._clock)

    def _reset(self, before: Record[kinds.End] | None) -> None:
        self.before = before
        self.last: Record[Any] | None = before
        self.records: list[Record[Any]] = []
        self.calls = Calls()
        self._latest: dict[str, dict[str, Record[Any]]] = defaultdict(dict)  # by kind, and then by key
        self._of_kind: dict[str, list[Record[Any]]] = defaultdict(list)

    async def load(self, *, whole: bool = False, seq: int | None = None) -> None:
        """Read the last turn, or the one that holds record `seq`. Of an ended one, only the end, unless `whole`."""
        count = 1
        while True:
            start, stop = (-count, None) if seq is None else (max(0, seq - count), seq + count)
            if not (records := await self._read(start, stop)):
                return self._reset(None)
            first, last = records[0], records[-1]
            wanted = last if seq is None else records[seq - start]
            has_start = first.turn < wanted.turn or first.seq == 0 or (wanted.kind == kinds.END and not whole)
            if has_start and (stop is None or last.seq < stop - 1 or last.turn > wanted.turn):
                return self.select(records, wanted.turn)
            count *= 32

    async def at(self, seq: int) -> Record[Any]:
        """A record of this turn, or of another."""
        is_own = 0 <= seq - self.start.seq < len(self.records)
        return self.records[seq - self.start.seq] if is_own else (await self._read(seq, seq + 1))[0]

    async def _read(self, start: int = 0, stop: int | None = None) -> list[Record[Any]]:
        if stop is not None and offers(self.store, "read_range", in_place_of="read"):
            texts = await from_store(cast(Ranges, self.store).read_range(self.thread_id, start, stop))
        else:
            texts = (await from_store(self.store.read(self.thread_id, start)))[: stop and stop - start]
        self._audit_key = self._audit_key and self._audit_key.for_thread(texts)
        records = read_records(self.thread_id, texts, self._audit_key)
        if self._audit_key is not None and records and records[-1].key_id != self._audit_key.id:
            # Someone with access to the store could have added all of these, such as an approval, to a signed thread.
            whole = read_records(self.thread_id, await from_store(self.store.read(self.thread_id)), self._audit_key)
            if self._require_signatures and whole and whole[-1].key_id not in (None, self._audit_key.id):
                raise other_key(self.thread_id)
            if self._require_signatures and not any(record.key_id for record in whole):
                raise self._unsigned()
        return records

    def _unsigned(self) -> StoreError:
        return StoreError(
            f"Thread '{self.thread_id}' has no signatures, so anyone with access to the store could have written it. "
            "To go on with it all the same, pass require_signatures=False."
        )

    def refuse_if_unsigned(self) -> None:
        """Comes before any work on a recorded turn. Without it, removing every signature would let a forgery run."""
        if self._audit_key and self._require_signatures is not False and not self.start.key_id:
            raise self._unsigned()

    async def catch_up(self) -> None:
        """Take in what another runner has added to this turn."""
        assert self.last is not None
        records = await self._read(self.last.seq)
        if not records or records[0].hash != self.last.hash:
            raise StoreError(f"Thread '{self.thread_id}' was deleted while it was being resumed or followed.")
        for record in records[1:]:
            if record.turn == self.start.turn:
                self._note(record)
        self.broken = None

    async def read_all(self) -> list[Record[Any]]:
        """Every record of the thread, with the last turn selected."""
        records = await self._read()
        self.blobs = {blob["id"]: blob["value"] for blob in bodies(kinds.BLOB, records)}
        if records:
            self.select(records, records[-1].turn)
        return records

    def select(self, records: list[Record[Any]], turn: int) -> None:
        own = [record for record in records if record.turn == turn]
        if self.user_id not in (own[0].body["user_id"], ANYONE):  # a turn's first and last records both name the owner
            raise ThreadAccessError(f"Thread '{self.thread_id}' belongs to another user.")
        self._reset(records[own[0].seq - records[0].seq - 1] if own[0] is not records[0] else None)
        for record in own:
            self._note(record)

    @property
    def start(self) -> Record[kinds.Start]:
        return self.records[0]

    @property
    def status(self) -> str | None:
        """The turn's status. A message that decided nothing leaves it as it was."""
        state = next((record for record in reversed(self.records) if record.kind != kinds.MESSAGE), None)
        if state is None:
            return None
        return str(state.body["result"]["status"]) if state.kind in (kinds.PAUSE, kinds.END) else "running"

    @property
    def ended(self) -> bool:
        return self.last is not None and self.last.kind == kinds.END

    def get(self, kind: Kind[B], key: str) -> Record[B] | None:
        """The latest record of a kind at this key."""
        return self._latest[kind].get(key)

    def body(self, kind: Kind[B], key: str) -> B | None:
        record = self._latest[kind].get(key)
        return None if record is None else record.body

    def all(self, kind: Kind[B], under: str = "") -> Sequence[Record[B]]:
        """The records of a kind that are at or under a key."""
        records = self._of_kind.get(kind, ())
        return [record for record in records if is_under(record.key, under)] if under else records

    def since(self, seq: int) -> list[Record[Any]]:
        """The records of this turn from number `seq` on."""
        return self.records[max(0, seq - self.start.seq) :]

    async def append(
        self, kind: Kind[B], key: str, body: B, *, status: str | None = None, tag: str | None = None
    ) -> Record[B]:
        """Return once the record is durable. Records that are ready together share one commit.

        After one failure nothing more is written, and so nothing more can start.
        """
        if self.broken is not None:
            raise self.broken
        last, audit_key = self._queued[-1] if self._queued else self.last, self._audit_key
        if last is None:
            seq, turn, previous = 0, 0, chain_start(self.thread_id)
        elif last.key_id and last.key_id != (audit_key and audit_key.id):
            raise other_key(self.thread_id)
        else:
            seq, turn, previous = last.seq + 1, last.turn + 1 if kind == kinds.TURN else last.turn, last.hash
        record, text = write_record(
            seq, turn, kind, key, self._clock.time(), body, next(self._salts), previous, audit_key
        )
        if len(text) > self.longest:
            self.longest = len(text)
        self._queued.append(record)
        self._entries.append(Entry(text, self._labels(status, record) if status else None, tag))
        if self._is_writing and await self._is_written_by_another(record):
            return record
        self._is_writing, entries, self._entries, first = True, self._entries, [], self._queued[0].seq
        try:
            try:
                await self._append_many(self.thread_id, first, entries)
            except Exception as error:
                await self._write_again(first, entries, error)
            for _ in entries:
                self._note(self._queued.pop(0))
        except BaseException as error:
            # The records may have been stored or not, so only a fresh read can say where the turn stands.
            self.broken, self._queued, self._entries = error, [], []
            raise
        finally:
            self._is_writing = False
            while self._waiting:
                if not (written := self._waiting.pop(0)).done():
                    written.set_result(None)
        return record

    async def copy_in(self, record: Record[Any], text: str | None, status: str | None, tag: str | None) -> None:
        """Take a record that was written elsewhere. Without its `text`, the store has it already."""
        if text is not None:
            labels = self._labels(status, record) if status else None
            await from_store(self.store.append(self.thread_id, record.seq, text, labels=labels, tag=tag))
        self._note(record)

    async def _is_written_by_another(self, record: Record[Any]) -> bool:
        """Wait for the commits under way. The first waiter that they leave behind commits for all the others."""
        while self._is_writing:
            self._waiting.append(written := asyncio.get_running_loop().create_future())
            await written
            if self.last is not None and self.last.seq >= record.seq:
                return True
            if self.broken is not None:
                raise self.broken
        return False

    def _labels(self, status: str, record: Record[Any]) -> dict[str, str]:
        """What a listing shows of the thread. `recover` finds its turns by `agent`."""
        is_first = record.kind == kinds.TURN
        start, before = (record, self.last) if is_first else (self.start, self.before)
        labels = {"status": status, "user_id": self.user_id or ""}
        if "lease" in start.body:
            labels["agent"] = start.body["name"]
        latest_ending = record if "result" in record.body else before
        if latest_ending and "lost" in latest_ending.body:
            labels["lost"] = "yes"
        return labels

    async def _write_again(self, seq: int, entries: Sequence[Entry], error: Exception) -> None:
        """While a payment is under way, a short outage is waited out. Giving up would lose a receipt that is known."""
        is_paying = bool(self.effects_in_flight)
        for wait in OUTAGE_WAITS:
            if not (is_paying and isinstance(as_store_error(error), StoreError)):
                break
            await self._clock.sleep(wait)
            try:
                for text in await self.store.read(self.thread_id, seq):
                    if not entries or text != entries[0].text:
                        break
                    seq, entries = seq + 1, entries[1:]  # it was stored, and only the store's reply was lost
                return await self._append_many(self.thread_id, seq, entries) if entries else None
            except Exception as again:
                error = again
        raise as_store_error(error)

    def _note(self, record: Record[Any]) -> None:
        kind, key = record.kind, record.key
        if not key and kind == kinds.TURN and self.records:
            self._reset(self.last)
        self.records.append(record)
        self.last = self._latest[kind][key] = record
        self._of_kind[kind].append(record)
        if key:
            self.calls.note(record)
        elif kind == kinds.SETTLED and record.body["turn"] == self.start.seq:
            self.calls.settle(record.body)
