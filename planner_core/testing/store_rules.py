"""What the engine relies on in every store. Each public method of a `Rules` class is one rule."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from planner_core.core.errors import ThreadBusyError
from planner_core.core.store import CLAIM_PREFIX

ODD = ["a'b\"c\\", "%", "_", "$ne", "a.b", "a/../b", "*", "1", "01", "1.0", "x", "X", "x ", "é", "e\u0301", "雪🙂"]
TICK_SECONDS = 0.02  # longer than one step of a coarse clock


def expect(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:  # not `assert`, which -O would remove
        raise AssertionError(f"{what} gave {found!r:.200}, not {wanted!r:.200}")


async def wins(append: Awaitable[None]) -> bool:
    try:
        await append
    except ThreadBusyError:
        return False
    return True


class Rules:
    """Threads under random ids, made afresh for each rule."""

    def __init__(self, store: Any) -> None:
        self.store = store
        self.mark = uuid.uuid4().hex
        self.used: list[str] = []

    def _id(self, suffix: str = "") -> str:
        self.used.append(self.mark + suffix)
        return self.used[-1]

    def _claim(self) -> str:
        self.used.append(CLAIM_PREFIX + self.mark * 2)
        return self.used[-1]

    async def _thread(self, texts: list[str], suffix: str = "", **labels: str) -> str:
        thread_id = self._id(suffix)
        for seq, text in enumerate(texts):
            await self.store.append(thread_id, seq, text, labels=None if seq else {"check": self.mark, **labels})
        return thread_id

    async def _listed(self, **labels: str) -> list[str]:
        found = await self.store.threads({"check": self.mark, **labels})
        return [info.thread_id.removeprefix(self.mark) for info in found]

    async def _labels(self, thread_id: str) -> list[Mapping[str, str]]:
        return [dict(info.labels) for info in await self.store.threads({}) if info.thread_id == thread_id]


class StoreRules(Rules):
    async def an_unknown_thread_is_empty(self) -> None:
        thread_id = self._id()
        for start in (0, 3, -1):
            expect(f"read from {start}", await self.store.read(thread_id, start), [])
        expect("find", await self.store.find(thread_id, "tag"), None)
        expect("threads", await self._labels(thread_id), [])
        await self.store.delete(thread_id)

    async def read_is_a_slice(self) -> None:
        texts = [f"record {n}" for n in range(12)]
        thread_id = await self._thread(texts)
        expect("read", await self.store.read(thread_id), texts)
        for start in (0, 1, 10, 11, 12, 500, -1, -3, -12, -13, -1024):
            expect(f"read from {start}", await self.store.read(thread_id, start), texts[start:])
        (await self.store.read(thread_id)).clear()
        expect("read, after the caller changed an earlier list", await self.store.read(thread_id), texts)

    async def text_is_kept_exactly(self) -> None:
        texts = ['{"b": 1.0,  "a":1e3, "$ref":"\\u0000\\ud800"}', " a\u2028b\x85c\x7f ", "007", "same", "same", *ODD]
        expect("read", await self.store.read(await self._thread(texts)), texts)

    async def a_record_can_pass_16_megabytes(self) -> None:
        texts = ["before", "".join(f"{n}{'🙂' * 1000}" for n in range(4300)), "after"]
        expect("read", await self.store.read(await self._thread(texts)), texts)

    async def only_the_next_number_is_accepted(self) -> None:
        thread_id, unknown = await self._thread(["a", "b"]), self._id("unknown")
        for target, seq in ((thread_id, 0), (thread_id, 1), (thread_id, 3), (unknown, 1)):
            append = self.store.append(target, seq, "late", labels={"status": "late"}, tag="late")
            expect(f"accepting record {seq} out of turn", await wins(append), False)
        expect("read after refusals", await self.store.read(thread_id), ["a", "b"])
        expect("find after refusals", await self.store.find(thread_id, "late"), None)
        expect("labels after refusals", await self._labels(thread_id), [{"check": self.mark}])
        expect("listing a thread that was refused", await self._labels(unknown), [])

    async def a_race_has_one_winner(self) -> None:
        thread_id, append = self._id(), self.store.append
        for seq in range(4):
            names = [f"writer {n} of record {seq}" for n in range(8)]
            won = await asyncio.gather(*(wins(append(thread_id, seq, n, labels={"by": n}, tag=n)) for n in names))
            expect("counting the winners", sum(won), 1)
            winner = names[won.index(True)]
            expect("read", await self.store.read(thread_id, seq), [winner])
            expect("labels", await self._labels(thread_id), [{"by": winner}])
            expect("find", [await self.store.find(thread_id, n) for n in names], [seq if w else None for w in won])

    async def a_race_for_a_claim_has_one_winner(self) -> None:
        claim, winners = self._claim(), []
        for seq in range(3):  # taken, freed, and taken again
            names = [f"writer {n} of record {seq}" for n in range(6)]
            appends = [wins(self.store.append(claim, seq, name, labels={})) for name in names]
            won = await asyncio.gather(*appends[:4], *(asyncio.to_thread(asyncio.run, one) for one in appends[4:]))
            expect("counting the winners", sum(won), 1)
            winners.append(names[won.index(True)])
        expect("read", await self.store.read(claim), winners)

    async def a_claim_outlives_the_deletion_of_other_threads(self) -> None:
        claim, thread_id = self._claim(), await self._thread(["a"])
        await self.store.append(claim, 0, thread_id, labels={})
        await self.store.delete(thread_id)
        expect("read", await self.store.read(claim), [thread_id])
        expect("taking it again", await wins(self.store.append(claim, 0, "late", labels={})), False)

    async def threads_do_not_mix(self) -> None:
        ids = await asyncio.gather(*(self._thread([odd, odd], odd, user_id=odd) for odd in ODD))
        for thread_id, odd in zip(ids, ODD, strict=True):
            expect(f"read of {thread_id!r}", await self.store.read(thread_id), [odd, odd])
            expect(f"listing user {odd!r}", await self._listed(user_id=odd), [odd])
            await self.store.delete(thread_id)

    async def find_gives_the_first_record_with_a_tag(self) -> None:
        thread_id, other = await self._thread(["untagged"]), await self._thread(["untagged"], "other")
        for seq, tag in enumerate([*ODD, *ODD], 1):
            await self.store.append(thread_id, seq, f"record {seq}", tag=tag)
        for seq, tag in enumerate(ODD, 1):
            expect(f"find of {tag!r}", await self.store.find(thread_id, tag), seq)
        expect("find of an unused tag", await self.store.find(thread_id, "unused"), None)
        expect("find in another thread", await self.store.find(other, ODD[0]), None)

    async def labels_stay_until_they_are_replaced(self) -> None:
        thread_id = await self._thread(["a", "b"], status="running", extra="")
        expect("labels", await self._labels(thread_id), [{"check": self.mark, "status": "running", "extra": ""}])
        await self.store.append(thread_id, 2, "c", labels={"check": self.mark, "status": "done"})
        expect("new labels", await self._labels(thread_id), [{"check": self.mark, "status": "done"}])
        expect("listing by the old status", await self._listed(status="running"), [])
        expect("listing by the new status", await self._listed(status="done"), [""])

    async def a_listing_matches_every_label_and_has_the_latest_first(self) -> None:
        for name, user_id, status in (("b", "u1", "done"), ("c", "u2", "done"), ("a", "u1", "failed")):
            await self._thread(["first"], name, user_id=user_id, status=status)
            await asyncio.sleep(TICK_SECONDS)
        expect("listing all", await self._listed(), ["a", "c", "b"])
        expect("listing a user", await self._listed(user_id="u1"), ["a", "b"])
        expect("listing a user and a status", await self._listed(user_id="u1", status="done"), ["b"])
        expect("listing a value under another name", await self._listed(user_id="done"), [])
        await self.store.append(self._id("b"), 1, "second", labels={"check": self.mark})
        expect("listing after new labels", await self._listed(), ["b", "a", "c"])

    async def updated_is_now_in_utc(self) -> None:
        await self._thread(["a"])
        (info,) = await self.store.threads({"check": self.mark})
        expect("the offset from UTC", info.updated.utcoffset(), timedelta(0))
        expect(f"whether {info.updated} is now", abs(datetime.now(UTC) - info.updated) < timedelta(minutes=10), True)

    async def a_deleted_thread_leaves_nothing(self) -> None:
        thread_id, other = await self._thread(["a", "b"]), await self._thread(["kept"], "other")
        await self.store.append(thread_id, 2, "c", tag="old")
        await self.store.delete(thread_id)
        expect("read", await self.store.read(thread_id), [])
        expect("listing", await self._listed(), ["other"])
        expect("accepting the old runner's next record", await wins(self.store.append(thread_id, 3, "d")), False)
        await self._thread(["new"])
        expect("read after beginning again", await self.store.read(thread_id), ["new"])
        expect("find after beginning again", await self.store.find(thread_id, "old"), None)
        expect("read of another thread", await self.store.read(other), ["kept"])

    async def it_opens_again_after_closing(self) -> None:
        thread_id = await self._thread(["a"])
        await self.store.aclose()
        await self.store.aclose()
        await self.store.append(thread_id, 1, "b")
        expect("read", await self.store.read(thread_id), ["a", "b"])

    async def it_works_on_other_event_loops(self) -> None:
        """`run_sync` makes a new loop for each call, perhaps in another thread."""
        thread_id = await self._thread(["a"])
        for seq, text in enumerate("bc", 1):
            await asyncio.to_thread(asyncio.run, self.store.append(thread_id, seq, text))
        expect("read", await self.store.read(thread_id), ["a", "b", "c"])
