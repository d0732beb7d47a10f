"""The rules of the protocols that a store may also have."""

from __future__ import annotations

import asyncio

from planner_core.core.store import Entry, ThreadInfo
from planner_core.testing.store_rules import ODD, TICK_SECONDS, Rules, expect, wins

_LONG, _BRIEF = 3600, 0.01  # seconds: a lease that outlasts the check, and one that is over after `_lapse`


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
        won = await asyncio.gather(*(wins(self.store.append_many(thread_id, 1, batch)) for batch in batches))
        expect("counting the winners", sum(won), 1)
        expect("read", await self.store.read(thread_id, 1), [entry.text for entry in batches[won.index(True)]])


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
        for state in ("free", "lapsed"):
            holds = [self.store.hold(thread_id, holder, _LONG) for holder in holders]
            won = await asyncio.gather(*holds[:4], *(asyncio.to_thread(asyncio.run, hold) for hold in holds[4:]))
            expect(f"counting the winners of a {state} lease", sum(won), 1)
            await self._lapse(thread_id, holders[won.index(True)])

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


class ConditionalDeleteRules(Rules):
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
