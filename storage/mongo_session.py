"""What each operation does in MongoDB.

There are no transactions, so one write to one document decides each change:

- A record is added by inserting it under an `_id` made of its number. Its labels are in that same document, and the
  chunks of a long text are written before it, under ids that no other writer uses. A batch is one ordered insert.
- A thread is deleted by marking its entry in `planner_threads`, through which every read goes. The entry names a
  journal, new each time that the thread id is begun, so leftovers can never become part of a later thread.
- A conditional deletion first puts a `closing` token in the entry, then counts the records, and deletes only if its
  token is still there. An append takes such a token away after its insert. So at least one of the two sees the other.

A read asks the primary for that entry, then reads majority-committed records in the same causal session. It therefore
sees all that was acknowledged, even just after an election, and nothing that could be rolled back.
"""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from bson import ObjectId
from pymongo import IndexModel, ReturnDocument
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import AutoReconnect, BulkWriteError, PyMongoError, WriteConcernError, WriteError
from pymongo.read_concern import ReadConcern

from planner_core.core.errors import StoreError
from planner_core.core.store import Entry, ThreadInfo, is_claim, page_of
from planner_core.core.values import Object
from planner_core.storage.base import Place

Database = AsyncDatabase[Object]

LAYOUT = 1
LISTING_BATCH = 5_000

_DUPLICATE_KEY = 11000
_EXISTS = {"$exists": True}
_LIVE = {"deleted": {"$exists": False}}
_UNEXPIRED = {"$gt": ["$expires", "$$NOW"]}  # by the server's clock


class Session:
    """One attempt at an operation. Each can be cut short anywhere, and repeated."""

    def __init__(self, db: Database, session: AsyncClientSession) -> None:
        self._session = session
        self._threads, self._records, self._chunks = db.planner_threads, db.planner_records, db.planner_chunks
        self._leases = db.planner_leases
        self._committed = self._records.with_options(read_concern=ReadConcern("majority"))

    async def create_indexes(self) -> None:
        """These are for speed alone: all that must be unique is an `_id`."""
        await self._threads.create_index("deleted", sparse=True)
        await self._records.create_indexes(
            [
                IndexModel(["labels", "updated", "thread_id"], partialFilterExpression={"updated": _EXISTS}),
                IndexModel(["updated", "thread_id"], partialFilterExpression={"updated": _EXISTS}),
                IndexModel("journal", partialFilterExpression={"updated": _EXISTS}),
                IndexModel(["journal", "tag", "seq"], partialFilterExpression={"tag": _EXISTS}),
            ]
        )

    async def append(self, thread_id: str, seq: int, entries: Sequence[Entry], writer: str, chunk_chars: int) -> bool:
        """Whether the records are now in their places, by this attempt or by an earlier one whose reply was lost."""
        journal = await (self._journal(thread_id) if seq else self._begin(thread_id))
        if journal is None or (seq and not await self._records.find_one({"_id": _id(journal, seq - 1)}, ["_id"])):
            return False
        records: list[Object] = []
        for number, (text, labels, tag) in enumerate(entries, seq):
            record = {"_id": _id(journal, number), "journal": journal, "thread_id": thread_id, "seq": number}
            record |= {"writer": writer, **await self._spill(f"{journal}:{writer}:{number}", text, chunk_chars)}
            if labels is not None and not is_claim(thread_id):  # a listing finds threads by their labels
                record |= {"labels": _pairs(labels), "updated": datetime.now(UTC)}
            records.append(record if tag is None else {**record, "tag": tag})
        lost = records
        while lost := await self._insert(lost):
            if await self._journal(thread_id) != journal or await self._writer_of(lost[0]["_id"]) != writer:
                break
            lost = lost[1:]
        if await self._keep_open(thread_id) != journal:  # deleted meanwhile
            await self._purge(thread_id, journal)
            return False
        if lost:
            await self._chunks.delete_many({"_id": {"$in": [part for r in lost for part in r.get("chunks", ())]}})
            return False
        if latest := max((record["seq"] for record in records if "labels" in record), default=0):
            with contextlib.suppress(PyMongoError):  # only tidying: a listing goes by the latest labels anyway
                earlier = {"journal": journal, "updated": _EXISTS, "seq": {"$lt": latest}}
                await self._records.update_many(earlier, {"$unset": {"labels": "", "updated": ""}})
        return True

    async def read(self, thread_id: str, start: int, stop: int | None) -> list[str]:
        if (journal := await self._journal(thread_id)) is None:
            return []
        cursor = self._committed.find(_under(journal, max(start, 0), stop), session=self._session)
        records = await (cursor.sort("_id", -1).limit(-start) if start < 0 else cursor).to_list()
        texts = [await self._text(record) for record in sorted(records, key=lambda record: record["seq"])]
        return texts if await self._journal(thread_id) == journal else []  # a deletion may have overtaken the read

    async def find(self, thread_id: str, tag: str) -> int | None:
        if (journal := await self._journal(thread_id)) is None:
            return None
        query = {"journal": journal, "tag": {"$eq": tag}}
        record = await self._committed.find_one(query, ["seq"], sort=[("seq", 1)], session=self._session)
        return record["seq"] if record else None

    async def listing(self, labels: Mapping[str, str], limit: int | None, after: Place | None) -> list[ThreadInfo]:
        if limit is None:  # not page by page, which would miss a thread that is updated meanwhile
            matches = self._records.find(_labelled(labels), ["thread_id"], session=self._session)
            ids = list({record["thread_id"] async for record in matches})
            batches = [await self._infos(ids[n : n + LISTING_BATCH]) for n in range(0, len(ids), LISTING_BATCH)]
            return page_of((info for infos in batches for info in infos if labels.items() <= info.labels.items()), None)
        found: list[ThreadInfo] = []
        while len(found) < limit:
            query = _labelled(labels)
            if after:
                query["updated"] = {**_EXISTS, "$lte": after[0]}
                query["$nor"] = [{"updated": after[0], "thread_id": {"$gte": after[1]}}]
            matches = self._records.find(query, ["thread_id", "updated"], session=self._session)
            matches = matches.sort([("updated", -1), ("thread_id", -1)]).limit(min(limit, LISTING_BATCH))
            places = [(record["updated"].replace(tzinfo=UTC), record["thread_id"]) async for record in matches]
            if not places:
                break
            after, wanted = places[-1], set(places)
            infos = await self._infos([thread_id for _, thread_id in places])
            found += (i for i in infos if (i.updated, i.thread_id) in wanted and labels.items() <= i.labels.items())
        return page_of(found, limit)

    async def delete(self, thread_id: str, count: int | None) -> bool:
        closing = {"closing": uuid.uuid4().hex}
        live = {"_id": {"$eq": thread_id}, **_LIVE}
        if count is None:
            await self._threads.update_one(live, {"$set": {"deleted": True}})
        elif entry := await self._threads.find_one_and_update(live, {"$set": closing}):
            last = await self._records.find_one(_under(_journal_of(entry)), ["seq"], sort=[("_id", -1)])
            if (last["seq"] + 1 if last else 0) != count:
                return last is None
            marked = await self._threads.update_one({"_id": thread_id, **closing}, {"$set": {"deleted": True}})
            if not marked.matched_count:
                return False
        for entry in await self._threads.find({"deleted": True}).to_list():  # also those that a crash cut short
            await self._purge(entry["_id"], _journal_of(entry))
        await self._leases.delete_one({"_id": {"$eq": thread_id}, "$expr": {"$not": [_UNEXPIRED]}})
        return True

    async def hold(self, thread_id: str, holder: str, seconds: float, force: bool) -> bool:
        mine = {"holder": {"$literal": holder}, "expires": {"$add": ["$$NOW", round(seconds * 1000)]}}
        free = {"$or": [force, {"$not": [_UNEXPIRED]}, {"$eq": ["$holder", mine["holder"]]}]}
        change = [{"$set": {name: {"$cond": [free, value, f"${name}"]} for name, value in mine.items()}}]
        lease = await self._leases.find_one_and_update(
            {"_id": {"$eq": thread_id}}, change, upsert=True, return_document=ReturnDocument.AFTER
        )
        return lease is not None and lease["holder"] == holder

    async def release(self, thread_id: str, holder: str) -> None:
        await self._leases.delete_one({"_id": {"$eq": thread_id}, "holder": {"$eq": holder}})

    async def _keep_open(self, thread_id: str) -> str | None:
        """The thread's journal, after calling off any conditional deletion that has not yet taken effect."""
        live = {"_id": {"$eq": thread_id}, **_LIVE}
        entry = await self._threads.find_one(live, session=self._session)
        if entry and "closing" in entry:
            entry = await self._threads.find_one_and_update(live, {"$unset": {"closing": ""}}, session=self._session)
        return _journal_of(entry) if entry else None

    async def _journal(self, thread_id: str) -> str | None:
        entry = await self._threads.find_one({"_id": {"$eq": thread_id}, **_LIVE}, session=self._session)
        return _journal_of(entry) if entry else None

    async def _begin(self, thread_id: str) -> str:
        while True:
            new = {"$setOnInsert": {"layout": LAYOUT, "journal": str(ObjectId())}}
            entry = await self._threads.find_one_and_update(
                {"_id": {"$eq": thread_id}}, new, upsert=True, return_document=ReturnDocument.AFTER
            )
            assert entry is not None
            if "deleted" not in entry:
                return _journal_of(entry)
            await self._purge(thread_id, _journal_of(entry))

    async def _purge(self, thread_id: str, journal: str) -> None:
        await self._records.delete_many(_under(journal))
        await self._chunks.delete_many(_under(journal))
        await self._threads.delete_one({"_id": thread_id, "journal": journal})

    async def _insert(self, records: list[Object]) -> list[Object]:
        """Insert in order, up to the first whose place is taken. Gives those that are left."""
        try:
            if records:
                await self._records.insert_many(records, session=self._session)
            return []
        except BulkWriteError as error:
            if concern := error.details["writeConcernErrors"]:  # those before it may not be durable
                raise WriteConcernError(concern[0]["errmsg"], concern[0]["code"], concern[0]) from None
            (first,) = error.details["writeErrors"]
            if first["code"] != _DUPLICATE_KEY:
                raise WriteError(first["errmsg"], first["code"]) from None
            return records[first["index"] :]

    async def _writer_of(self, record_id: str) -> str:
        record = await self._committed.find_one({"_id": record_id}, ["writer"], session=self._session)
        if record is None:
            raise AutoReconnect("the record that was in the way has been rolled back")
        return str(record["writer"])

    async def _spill(self, prefix: str, text: str, size: int) -> Object:
        """The fields that hold a text, or that name the chunks to which it has been written."""
        if len(text) <= size:
            return {"text": text}
        chunks = {f"{prefix}:{n}": text[n : n + size] for n in range(0, len(text), size)}
        for chunk_id, part in chunks.items():
            await self._chunks.replace_one({"_id": chunk_id}, {"text": part}, upsert=True)
        return {"chunks": list(chunks)}

    async def _text(self, record: Object) -> str:
        if "text" in record:
            return str(record["text"])
        chunks = [await self._chunks.find_one({"_id": chunk_id}) for chunk_id in record["chunks"]]
        return "".join(chunk["text"] for chunk in chunks if chunk)

    async def _infos(self, thread_ids: list[str]) -> list[ThreadInfo]:
        entries = self._threads.find({"_id": {"$in": thread_ids}, **_LIVE}, session=self._session)
        query = {"journal": {"$in": [entry["journal"] async for entry in entries]}, "updated": _EXISTS}
        fields = ["thread_id", "seq", "labels", "updated"]
        labelled = await self._committed.find(query, fields, session=self._session).to_list()
        latest = {record["thread_id"]: record for record in sorted(labelled, key=lambda record: record["seq"])}
        leases = self._leases.find({"_id": {"$in": thread_ids}}, {"alive": _UNEXPIRED}, session=self._session)
        alive = {lease["_id"]: lease["alive"] async for lease in leases}
        return [
            ThreadInfo(
                thread_id,
                {pair["name"]: pair["value"] for pair in record["labels"]},
                record["updated"].replace(tzinfo=UTC),
                alive.get(thread_id),
            )
            for thread_id, record in latest.items()
        ]


def _journal_of(entry: Object) -> str:
    if entry["layout"] > LAYOUT:
        raise StoreError(f"Thread '{entry['_id']}' has layout {entry['layout']}. Upgrade planner-core to use it.")
    return str(entry["journal"])


def _id(journal: str, seq: int) -> str:
    return f"{journal}:{seq:012d}"  # padded, so that ids sort as their numbers do


def _under(prefix: str, start: int = 0, stop: int | None = None) -> Object:
    """A filter for the ids that begin with `prefix:`, from record `start` on, and before record `stop`."""
    first = _id(prefix, start) if start else f"{prefix}:"
    return {"_id": {"$gte": first, "$lt": f"{prefix};" if stop is None else _id(prefix, stop)}}


def _labelled(labels: Mapping[str, str]) -> Object:
    """A filter for the records that carry these labels. They may have been replaced since."""
    return {"updated": _EXISTS, **({"labels": {"$all": _pairs(labels)}} if labels else {})}


def _pairs(labels: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "value": value} for name, value in labels.items()]
