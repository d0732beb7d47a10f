"""Encryption around any store, such that one thread can be erased from every copy of the journal.

A record's header and hash stay as they are, and its body is sealed with the thread's own data key. The chain covers
only the body's digest, so it still verifies once that key is destroyed. docs/stores.md lists what stays visible.
A claim must outlive every thread, so its key is derived from the master key.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from planner_core.core import store as protocol
from planner_core.core.errors import StoreError, ThreadBusyError
from planner_core.core.store import Entry, Store, ThreadInfo, is_claim, offers
from planner_core.storage.base import KEY_LABEL
from planner_core.storage.keyring import DataKey, Keyring
from planner_core.storage.urls import as_store

# A record up to its body. A quote inside a JSON string is escaped, so no header can hold this ending.
_VISIBLE = re.compile(r'\{"header":.*?(?=,"body":|\}\Z)')
_SEALED = re.compile(r'(?P<visible>.*?)[,{]"data_key":"(?P<key_id>[0-9a-f]{32})","sealed":"(?P<sealed>[^"]*)"\}')
_LABEL_BLOCK = 128  # sealed labels are padded to a multiple of this, to hide the length of a user's id
_KEYS_AT_ONCE = 100


class EncryptedStore:
    """Wraps a store, or a URL. `key` is 32 random bytes, and `keys` is another store, for the threads' data keys.

    It has `Leases`, `Pages`, `Ranges` and `ConditionalDelete` where the wrapped store has them.
    """

    def __init__(self, store: Store | str, key: bytes, *, keys: Store | str) -> None:
        self._store = as_store(store)
        self._keyring = Keyring(key, as_store(keys, "keys"), self._store)
        if isinstance(self._store, protocol.Leases):
            self.hold, self.release = self._store.hold, self._store.release
        if offers(self._store, "page", in_place_of="threads"):
            self.page = self._page
        if offers(self._store, "read_range", in_place_of="read"):
            self.read_range = self._read_range
        if offers(self._store, "delete_if", in_place_of="delete"):
            self.delete_if = self._delete_if

    async def append(
        self, thread_id: str, seq: int, text: str, *, labels: Mapping[str, str] | None = None, tag: str | None = None
    ) -> None:
        await self.append_many(thread_id, seq, [Entry(text, labels, tag)])

    async def append_many(self, thread_id: str, seq: int, entries: Sequence[Entry]) -> None:
        key = await self._key_to_write(thread_id, seq)
        if seq == 0:
            entries = [entries[0]._replace(labels=entries[0].labels or {}), *entries[1:]]
        sealed = [self._sealed(key, thread_id, entry) for entry in entries]
        try:
            await protocol.append_all(self._store, self._name(thread_id), seq, sealed)
        except ThreadBusyError:
            # The key stays if the batch's first records were stored with it.
            if seq == 0 and not is_claim(thread_id) and await self._key_to_forget(thread_id) != key.id:
                await self._keyring.forget(key.id)
            raise

    async def read(self, thread_id: str, start: int = 0) -> list[str]:
        """After `erase`, the records come without their bodies."""
        await self._keyring.check()
        return await self._unsealed(thread_id, await self._store.read(self._name(thread_id), start))

    async def find(self, thread_id: str, tag: str) -> int | None:
        await self._keyring.check()
        return await self._store.find(self._name(thread_id), self._keyring.digest("tag", thread_id, tag))

    async def threads(self, labels: Mapping[str, str]) -> list[ThreadInfo]:
        """An erased thread's labels are its status and `erased`."""
        return await self._opened(await self._store.threads(self._blind(labels)))

    async def erase(self, thread_id: str) -> None:
        """Destroy the thread's data key, if it has one. This cannot be undone, and is safe to repeat."""
        await self._keyring.check()
        if not is_claim(thread_id) and (key_id := await self._last(thread_id)):
            await self._key_of(thread_id, key_id)  # with the wrong `keys`, this must fail and not seem to succeed
            await self._keyring.erase(key_id)

    async def delete(self, thread_id: str) -> None:
        key_id = await self._key_to_forget(thread_id)
        await self._store.delete(self._name(thread_id))
        if key_id:
            await self._keyring.forget(key_id)

    async def aclose(self) -> None:
        try:
            await self._store.aclose()
        finally:
            await self._keyring.aclose()

    async def _page(self, labels: Mapping[str, str], limit: int, after: str | None = None) -> list[ThreadInfo]:
        found: list[ThreadInfo] = []
        while len(found) < limit:
            wanted = limit - len(found)
            page = await cast(protocol.Pages, self._store).page(self._blind(labels), wanted, after)
            found += await self._opened(page)
            if len(page) < wanted:
                break
            after = page[-1].cursor
        return found

    async def _read_range(self, thread_id: str, start: int, stop: int) -> list[str]:
        await self._keyring.check()
        texts = await cast(protocol.Ranges, self._store).read_range(self._name(thread_id), start, stop)
        return await self._unsealed(thread_id, texts)

    async def _delete_if(self, thread_id: str, count: int) -> bool:
        key_id = await self._key_to_forget(thread_id)
        gone = await cast(protocol.ConditionalDelete, self._store).delete_if(self._name(thread_id), count)
        if gone and key_id:
            await self._keyring.forget(key_id)
        return gone

    def _name(self, thread_id: str) -> str:
        """A claim's id is a plain hash, against which anyone could try a guess, such as an invoice's number."""
        return protocol.CLAIM_PREFIX + self._keyring.digest("claim", thread_id) if is_claim(thread_id) else thread_id

    async def _key_to_write(self, thread_id: str, seq: int) -> DataKey:
        if is_claim(thread_id):
            return await self._keyring.for_claims()
        if seq == 0:  # always a new one, so that deleting an earlier thread of this id cannot destroy it
            return await self._keyring.create()
        if key := await self._key_of(thread_id, await self._last(thread_id)):
            return key
        if await self._last(thread_id):
            raise StoreError(f"Thread '{thread_id}' was erased, so nothing can be added to it. Begin another thread.")
        raise ThreadBusyError(f"Another runner has deleted thread '{thread_id}'.")

    def _sealed(self, key: DataKey, thread_id: str, entry: Entry) -> Entry:
        text, labels, tag = entry
        visible = match[0] if (match := _VISIBLE.match(text)) and not is_claim(thread_id) else ""
        sealed = key.seal(text[len(visible) :].encode(), thread_id, visible)
        if labels is not None:
            plain = json.dumps(dict(labels)).encode()
            plain += b" " * (-len(plain) % _LABEL_BLOCK)
            labels = {**self._blind(labels), KEY_LABEL: key.id, "sealed": key.seal(plain, thread_id, "labels")}
        stored = f'{visible + "," if visible else "{"}"data_key":"{key.id}","sealed":"{sealed}"}}'
        return Entry(stored, labels, None if tag is None else self._keyring.digest("tag", thread_id, tag))

    async def _unsealed(self, thread_id: str, texts: list[str]) -> list[str]:
        records = [_split(thread_id, text) for text in texts]
        if key := await self._key_of(thread_id, records[0]["key_id"] if records else None):
            return [r["visible"] + key.open(r["sealed"], thread_id, r["visible"]).decode() for r in records]
        if records and await self._last(thread_id) != records[0]["key_id"]:  # deleted meanwhile
            return []
        return [(record["visible"] or "{") + "}" for record in records]

    async def _last(self, thread_id: str) -> str | None:
        """The id of the data key in the thread's last record."""
        texts = await self._store.read(self._name(thread_id), -1)
        return _split(thread_id, texts[0])["key_id"] if texts else None

    async def _key_to_forget(self, thread_id: str) -> str | None:
        await self._keyring.check()
        records = map(_SEALED.fullmatch, await self._store.read(thread_id, -1))
        return next((record["key_id"] for record in records if record), None)  # a damaged thread can be deleted too

    async def _key_of(self, thread_id: str, key_id: str | None) -> DataKey | None:
        """None if the thread was erased or is gone. A key that is merely missing must never look like an erasure."""
        if key_id is None:
            return None
        key = await self._keyring.get(key_id)
        if key is None and not await self._keyring.was_erased(key_id) and await self._last(thread_id) == key_id:
            raise StoreError(
                f"Thread '{thread_id}' has no data key in `keys`. Check that `keys` is the store that it was written "
                "with. If the thread was deleted and has come back from a backup, delete it again."
            )
        return key

    async def _opened(self, listing: list[ThreadInfo]) -> list[ThreadInfo]:
        async def opened(info: ThreadInfo) -> ThreadInfo:
            if KEY_LABEL not in info.labels:
                return info  # written without encryption, which reading it will say
            if key := await self._keyring.get(info.labels[KEY_LABEL]):
                return replace(info, labels=json.loads(key.open(info.labels["sealed"], info.thread_id, "labels")))
            labels = {"status": info.status} if info.status else {}
            erased = await self._keyring.was_erased(info.labels[KEY_LABEL])
            return replace(info, labels={**labels, "erased": "true"} if erased else labels)

        await self._keyring.check()
        listing = [info for info in listing if not is_claim(info.thread_id)]  # a user's store may list them
        batches = (listing[n : n + _KEYS_AT_ONCE] for n in range(0, len(listing), _KEYS_AT_ONCE))
        return [info for batch in batches for info in await asyncio.gather(*map(opened, batch))]

    def _blind(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Labels that can be matched and not read. The status stays: the kinds of the records give it away anyway."""
        hidden = {f"{name}#": self._keyring.digest("label", name, v) for name, v in labels.items() if name != "status"}
        return hidden | {name: value for name, value in labels.items() if name == "status"}


def _split(thread_id: str, text: str) -> re.Match[str]:
    if record := _SEALED.fullmatch(text):
        return record
    raise StoreError(
        f"Thread '{thread_id}' has a record that is not encrypted, or is damaged. To encrypt an existing thread, "
        "export it from the plain store and load it into an encrypted one."
    )
