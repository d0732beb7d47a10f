"""Batches: every item is accounted for, and items overlap where the tools allow it."""

import asyncio

import pytest

from planner_core import Limits, RefusedError, Step, tool
from planner_core.events import BatchStarted, ItemFinished
from planner_core.storage import MemoryStore
from tests.helpers import plan
from tests.machine.office import Office

LOOP = "for n in rows:\n    if n % 5:\n        wire(n)\nanswer('All paid')"


class Bank(Office):
    """Later invoices are paid sooner."""

    def __init__(self, faults=(), **options):
        super().__init__()
        self.faults, self.in_flight, self.most = dict(faults), 0, 0

        @tool(**options)
        async def wire(n: int) -> int:
            self.in_flight += 1
            self.most = max(self.most, self.in_flight)
            for _ in range(20 - n % 4 * 5):
                await asyncio.sleep(0)
            self.in_flight -= 1
            if n in self.faults:
                raise self.faults.pop(n)
            self.log.append(n)
            return n

        self.having(wire)

    def pay(self, count, code=LOOP):
        return self.ask(code=code, inputs={"rows": list(range(1, count + 1))})


def statuses(result):
    return [item.status for item in result.items]


async def test_a_failure_stops_the_batch_and_every_item_is_accounted_for():
    result = await Bank({6: RefusedError("declined")}).hire().pay(8)
    assert statuses(result) == [*["done"] * 4, "no_effect", "failed", "stopped", "stopped"]
    assert (result.items[5].label, result.items[5].calls) == ("6", [result.calls[-1].key])
    assert "declined" in result.items[5].error


@pytest.mark.parametrize("parallel", [None, 4])
async def test_skip_goes_on_and_the_turn_is_not_ok(parallel):
    bank = Bank({2: RefusedError("declined")}, parallel=parallel).hire(on_error="skip")
    result = await bank.pay(4)
    assert (statuses(result), sorted(bank.log), result.ok) == (["done", "failed", "done", "done"], [1, 3, 4], False)
    assert result.response.startswith("All paid\n1 of 4 items failed: 2 (")


@pytest.mark.parametrize(("parallel", "limit", "most"), [(None, 8, 1), (3, 8, 3), (16, 8, 8), (16, 16, 16)])
@pytest.mark.parametrize("plan_format", ["code", "steps"])
async def test_items_overlap_as_far_as_the_tool_and_the_limit_allow(parallel, limit, most, plan_format):
    bank, rows = Bank(parallel=parallel), list(range(40))
    steps = plan(Step(id="a", tool="wire", for_each=rows, args={"n": "{{item}}"}))
    first = f"paid = []\nfor n in {rows}:\n    paid.append(wire(n))\nanswer(paid)" if plan_format == "code" else steps
    result = await bank.run(first, "Paid.", plan_format=plan_format, limits=Limits(parallel=limit))
    assert (bank.most, result.output or result.steps[0].output, statuses(result)) == (most, rows, ["done"] * 40)


async def test_a_look_up_that_does_not_declare_parallel_keeps_a_batch_in_order_and_an_event_says_why():
    bank, events = Bank(parallel=8), []
    bank.having(tool(lambda: len(bank.log), name="balance", read_only=True)).hire(on_event=events.append)
    await bank.pay(3, "for n in rows:\n    wire(balance())")
    (started,) = (event for event in events if isinstance(event, BatchStarted))
    assert (bank.log, started.size, "balance" in started.in_order) == ([0, 1, 2], 3, True)
    assert [event.item.label for event in events if isinstance(event, ItemFinished)] == ["1", "2", "3"]
    followed = [event.item async for event in bank.thread.follow() if isinstance(event, ItemFinished)]
    assert followed == (await bank.thread.result()).items


async def test_a_list_is_shown_in_item_order_and_one_approval_covers_overlapping_items():
    bank = Bank(parallel=8)
    bank.having(bank.effect("mail", parallel=8)).hire(approval="effects")
    paused = await bank.pay(20, "for n in rows:\n    mail(f'Paid {wire(n)}')")
    assert [each.args["n"] for each in paused.pending[0].calls[::2]] == list(range(1, 21))
    assert ((await bank.approve(paused)).ok, len(bank.log), bank.most) == (True, 40, 8)


async def test_a_replan_may_restate_a_batch_that_overlapped():
    bank, code = Bank({3: RefusedError()}, parallel=8), "for n in range(1, 21):\n    wire(n)\nanswer(1)"
    result = await bank.run(code, code)
    assert (result.ok, sorted(bank.log)) == (True, list(range(1, 21)))


async def test_several_doubts_at_once_are_settled_one_by_one():
    bank = Bank({2: TimeoutError(), 3: TimeoutError()}, parallel=4).hire(limits=Limits(parallel=4))
    paused = await bank.pay(9)
    assert [item.args["n"] for item in paused.pending] in ([2, 3], [3, 2])
    assert statuses(paused)[:4] == ["done", "in_doubt", "in_doubt", "done"] and statuses(paused)[-1] == "waiting"
    result = await bank.settle(await bank.settle(paused, retry=True), retry=True)
    assert (result.ok, sorted(bank.log)) == (True, [1, 2, 3, 4, 6, 7, 8, 9])


async def test_records_that_are_ready_together_share_a_commit_and_each_intent_is_stored_first():
    class Slow(MemoryStore):
        commits = 0

        async def append_many(self, thread_id, seq, entries):
            await asyncio.sleep(0)
            self.commits += 1
            await super().append_many(thread_id, seq, entries)

    store = Slow()

    @tool(parallel=8)
    async def wire(n: int) -> None:
        assert any(f'"args":{{"n":{n}}}' in line for line in await store.read("t"))

    result = await Bank().having(wire).hire(store=store).pay(40)
    assert result.ok and store.commits < len(await store.read("t")) / 2


async def test_a_runaway_stops_at_the_limit():
    result = await Bank().hire(limits=Limits(steps=30)).pay(1, "while True:\n    wire(1)")
    assert (result.stop_reason, len(result.calls)) == ("steps", 30)
