"""What the engine relies on in a store, for any test runner or none. Each public method of a `Rules` is one rule."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Coroutine, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from planner_core.core.errors import ThreadBusyError, describe
from planner_core.core.store import (
    CLAIM_PREFIX,
    Batches,
    ConditionalDelete,
    Entry,
    Leases,
    Pages,
    Ranges,
    Store,
    ThreadInfo,
)

ODD = ["a'b\"c\\", "%", "_", "$ne", "a.b", "a/../b", "*", "1", "01", "1.0", "x", "X", "x ", "é", "e\u0301", "雪🙂"]
TICK_SECONDS = 0.02  # longer than one step of a coarse clock
_LONG, _BRIEF = 3600, 0.01  # seconds: a lease that outlasts the check, and one that is over after `_lapse`


def expect(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:  # not `assert`, which -O would remove
        raise AssertionError(f"{what} gave {found!r:.200}, not {wanted!r:.200}")


async def wins(append: Coroutine[Any, Any, None]) -> bool:
    try:
        await append
    except ThreadBusyError:
        return False
    return True


async def the_winner(racers: list[Coroutine[Any, Any, bool]]) -> int:
    """The position of the one that wins. The last two race from other threads, each with an event loop of its own."""
    won = await asyncio.gather(*racers[:-2], *(asyncio.to_thread(asyncio.run, racer) for racer in racers[-2:]))
    expect("counting the winners", sum(won), 1)
    return won.index(True)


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
        thread_id, append, find = self._id(), self.store.append, self.store.find
        for seq in range(4):
            names = [f"writer {n} of record {seq}" for n in range(8)]
            winner = names[await the_winner([wins(append(thread_id, seq, n, labels={"by": n}, tag=n)) for n in names])]
            expect("read", await self.store.read(thread_id, seq), [winner])
            expect("labels", await self._labels(thread_id), [{"by": winner}])
            expect("find", [await find(thread_id, n) for n in names], [seq if n == winner else None for n in names])

    async def a_race_for_a_claim_has_one_winner(self) -> None:
        claim, winners = self._claim(), []
        for seq in range(3):  # taken, freed, and taken again
            names = [f"writer {n} of record {seq}" for n in range(6)]
            winners.append(names[await the_winner([wins(self.store.append(claim, seq, n, labels={})) for n in names])])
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


class BatchRules(Rules):
    async def a_batch_is_its_appends_in_turn(self) -> None:
        thread_id, first, last = self._id(), {"check": self.mark}, {"check": self.mark, "status": "done"}
        await self.store.append_many(thread_id, 0, [Entry("a", first), Entry("b", tag="x")])
        await self.store.append_many(thread_id, 2, [Entry("c", first, "x"), Entry("d", last, "y"), *map(Entry, ODD)])
        await self.store.append(thread_id, 4 + len(ODD), "e")
        expect("read", await self.store.read(thread_id), [*"abcd", *ODD, "e"])
        expect("find", [await self.store.find(thread_id, tag) for tag in "xy"], [1, 3])
        expect("labels", await self._labels(thread_id), [last])

    async def a_race_of_batches_has_one_winner(self) -> None:
        thread_id = await self._thread(["a"])
        batches = [[Entry(f"record {n} of {size}") for n in range(size)] for size in range(1, 7)]
        winner = batches[await the_winner([wins(self.store.append_many(thread_id, 1, batch)) for batch in batches])]
        expect("read", await self.store.read(thread_id, 1), [entry.text for entry in winner])


class LeaseRules(Rules):
    async def _alive(self) -> list[bool | None]:
        return [info.alive for info in await self.store.threads({"check": self.mark})]

    async def _lapse(self, thread_id: str, holder: str) -> None:
        expect("renewing", await self.store.hold(thread_id, holder, _BRIEF), True)
        await asyncio.sleep(_BRIEF + 2 * TICK_SECONDS)

    async def a_lease_has_one_holder(self) -> None:
        thread_id, hold = await self._thread(["a"]), self.store.hold
        expect("alive with no lease", await self._alive(), [None])
        for holder, wanted in (("$a", True), ("b", False), ("$a", True)):
            expect(f"hold by {holder}", await hold(thread_id, holder, _LONG), wanted)
        expect("hold of another thread", await hold(self._id("other"), "b", _LONG), True)
        await self.store.release(thread_id, "b")
        expect("alive after a stranger's release", await self._alive(), [True])
        expect("hold by force", await hold(thread_id, "b", _LONG, force=True), True)
        expect("renewing after a takeover", await hold(thread_id, "$a", _LONG), False)
        await self.store.release(thread_id, "b")
        expect("alive after its holder's release", await self._alive(), [None])
        expect("hold of a released lease", await hold(thread_id, "$a", _LONG), True)

    async def a_lease_lapses_unless_it_is_renewed(self) -> None:
        thread_id = await self._thread(["a"])
        await self._lapse(thread_id, "a")
        expect("alive after the term", await self._alive(), [False])
        expect("renewing late", await self.store.hold(thread_id, "a", _LONG), True)
        expect("hold by another", await self.store.hold(thread_id, "b", _BRIEF), False)
        await asyncio.sleep(_BRIEF + 2 * TICK_SECONDS)
        expect("alive after renewing", await self._alive(), [True])

    async def a_race_for_a_lease_has_one_winner(self) -> None:
        thread_id, holders = self._id(), [f"holder {n}" for n in range(6)]
        for _ in range(2):  # for a free one, and then for one that has lapsed
            winner = holders[await the_winner([self.store.hold(thread_id, holder, _LONG) for holder in holders])]
            await self._lapse(thread_id, winner)

    async def a_live_lease_needs_no_thread_and_a_lapsed_one_goes_with_it(self) -> None:
        thread_id = self._id()
        await self.store.hold(thread_id, "a", _LONG)
        expect("listing a lease with no thread", await self._labels(thread_id), [])
        for _ in range(2):
            await self._thread(["a"])
            expect("alive", await self._alive(), [True])
            await self.store.delete(thread_id)
        await self._thread(["a"])
        await self._lapse(thread_id, "a")
        await self.store.delete(thread_id)
        await self._thread(["a"])
        expect("alive after beginning again", await self._alive(), [None])


class PageRules(Rules):
    async def _page(self, limit: int, after: ThreadInfo | None = None, **labels: str) -> list[ThreadInfo]:
        return list(await self.store.page({"check": self.mark, **labels}, limit, after and after.cursor))

    async def pages_add_up_to_the_listing(self) -> None:
        await asyncio.gather(*(self._thread(["a"], odd, half=str(n % 2)) for n, odd in enumerate(ODD)))
        for labels, limit in (({}, 3), ({"half": "1"}, 1), ({}, 100)):
            whole = await self.store.threads({"check": self.mark, **labels})
            whole.sort(key=lambda info: (info.updated, info.thread_id), reverse=True)
            for start in range(0, len(whole) + 1, limit):
                page = await self._page(limit, whole[start - 1] if start else None, **labels)
                expect(f"the page of {limit} from {start}", page, whole[start : start + limit])

    async def a_cursor_keeps_its_place_while_threads_change(self) -> None:
        for name in "abcde":
            await self._thread(["first"], name)
            await asyncio.sleep(TICK_SECONDS)
        e, d = await self._page(2)
        await self.store.delete(d.thread_id)
        await self.store.append(e.thread_id, 1, "second", labels={"check": self.mark})
        expect("the next page", [info.thread_id[-1] for info in await self._page(2, d)], ["c", "b"])


class RangeRules(Rules):
    async def a_range_is_a_slice(self) -> None:
        expect("an unknown thread's range", await self.store.read_range(self._id("unknown"), 0, 5), [])
        thread_id = await self._thread(ODD)
        await self._thread(["another thread's"], "other")
        for start, stop in ((0, 0), (0, 1), (0, 11), (2, 3), (9, 12), (3, 3), (5, 2), (12, 99), (98, 99)):
            expect(f"read_range({start}, {stop})", await self.store.read_range(thread_id, start, stop), ODD[start:stop])


class CountRules(Rules):
    async def only_the_right_count_deletes(self) -> None:
        thread_id = await self._thread(["a", "b"])
        for count in (0, 1, 3):
            expect(f"delete_if at {count}", await self.store.delete_if(thread_id, count), False)
        await self.store.append(thread_id, 2, "c")
        expect("read after refusals", await self.store.read(thread_id), ["a", "b", "c"])
        for _ in range(2):
            expect("delete_if", await self.store.delete_if(thread_id, 3), True)
        expect("what is left", (await self.store.read(thread_id), await self._listed()), ([], []))

    async def an_append_and_a_conditional_deletion_never_both_succeed(self) -> None:
        for n in range(10):
            thread_id = await self._thread(["a"], str(n))
            moves = [self.store.delete_if(thread_id, 1), wins(self.store.append(thread_id, 1, "b"))]
            order = 1 if n % 2 else -1
            deleted, appended = (await asyncio.gather(*moves[::order]))[::order]
            expect("counting the winners", deleted + appended, 1)
            expect("read", await self.store.read(thread_id), ["a", "b"] * appended)


_OPTIONAL = {
    Batches: BatchRules,
    Leases: LeaseRules,
    Pages: PageRules,
    Ranges: RangeRules,
    ConditionalDelete: CountRules,
}


async def check_store(store: Store) -> None:
    """Raise `AssertionError`, naming each rule that the store breaks. Optional protocols are checked if it has them.

    The checks write threads under random ids and delete them afterwards. Other threads are left alone.
    """
    broken = []
    for kind in (StoreRules, *(rules for protocol, rules in _OPTIONAL.items() if isinstance(store, protocol))):
        for name in (name for name in vars(kind) if not name.startswith("_")):
            try:
                await _check(kind(store), name)
            except Exception as error:
                broken.append(f"- {name.replace('_', ' ')}: {describe(error)}")
    await store.aclose()
    if broken:
        raise AssertionError("\n".join([f"{type(store).__name__} breaks the store contract:", *broken]))


async def _check(rules: Rules, name: str) -> None:
    try:
        await getattr(rules, name)()
    finally:
        for thread_id in rules.used:
            if isinstance(rules, LeaseRules):
                await rules.store.hold(thread_id, "check", 1, force=True)
                await rules.store.release(thread_id, "check")
            await rules.store.delete(thread_id)
