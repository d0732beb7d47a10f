"""Whatever cuts short a batch with 16 items in flight, each effect happens once and each item has its true status."""

import asyncio
import contextlib
from collections import Counter

import pytest

from planner_core import Limits, Plan, PlanAndExecuteAgent, RefusedError, Step, StoreError, ThreadBusyError, tool
from planner_core.storage import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays, call
from tests.journal.crashing import DyingStore

WIDTH = 16
INVOICES = [f"i{number}" for number in range(20)]
FIRST, REST = INVOICES[:WIDTH], INVOICES[WIDTH:]
PROGRAM = Plan.from_code(f"for invoice in {INVOICES}:\n    pay(invoice)")
STEPS = Plan(steps=[Step(id="s1", tool="pay", for_each=INVOICES, args={"invoice": "{{item}}"})])
WITH_RECEIPTS = Plan.from_code(f"for invoice in {INVOICES}:\n    mail(pay(invoice))")
both_formats = pytest.mark.parametrize("plan", [PROGRAM, STEPS], ids=["program", "steps"])


class Bank:
    """It answers out of order. A `held` one takes payments and answers none until it is `released`.

    The invoices in `refused` are not paid. Those in `dropped` do not arrive, and those in `lost` get no reply, once.
    """

    def __init__(self, plan, *, held=True, refused=(), dropped=(), lost=(), replans=False, limits=None, **options):
        self.plan, self.store, self.paid, self.mailed, self.refunded = plan, MemoryStore(), [], [], []
        self.refused, self.dropped, self.lost, self.replans = refused, set(dropped), set(lost), replans
        self.in_flight = self.most_in_flight = 0
        self.full, self.released = asyncio.Event(), asyncio.Event()
        self.options = {"limits": Limits(parallel=WIDTH, **limits or {}), "clock": InstantClock(), **options}
        if not held:
            self.released.set()

    async def pay(self, invoice: str) -> str:
        if invoice not in (*self.refused, *self.dropped):
            self.paid.append(invoice)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        if self.in_flight == WIDTH:
            self.full.set()
        try:
            await self.released.wait()
            if invoice in self.refused:
                raise RefusedError("No funds.")
            if invoice in self.dropped | self.lost:
                self.dropped, self.lost = self.dropped - {invoice}, self.lost - {invoice}
                raise TimeoutError
            for _ in range(5 + int(invoice[1:]) * 7 % 11):
                await asyncio.sleep(0)
            return f"receipt {invoice}"
        finally:
            self.in_flight -= 1

    async def mail(self, text: str) -> None:
        self.mailed.append(text)

    async def refund(self, receipt, invoice):
        assert receipt == f"receipt {invoice}"
        self.refunded.append(invoice)

    def planner(self, request):
        """After a failure it may mend the cause, and ask for the whole batch again."""
        if self.replans and self.refused and "FAILED" in request.messages[-1].content:
            self.refused = ()
            return self.plan
        return "Done."

    def agent(self, store=None):
        tools = [tool(self.pay, parallel=WIDTH, undo=self.refund), tool(self.mail, parallel=WIDTH)]
        model = ScriptedModel(self.planner)
        return PlanAndExecuteAgent(model=model, tools=tools, store=store or self.store, **self.options)

    @property
    def thread(self):
        return self.agent().thread("t", user_id="u")

    def run(self, store=None):
        return self.agent(store).run("Pay", "u", thread_id="t", turn_id="job", plan=self.plan)

    async def start(self):
        """The run's task, once 16 payments wait for their replies."""
        task = asyncio.create_task(self.run())
        task.add_done_callback(lambda _: self.full.set())
        await self.full.wait()
        assert not task.done(), task.result()
        return task

    async def run_full(self):
        task = await self.start()
        self.released.set()
        return await task

    async def settle_all(self, result):
        """From the bank's statement, the last first."""
        while result.pending:
            item = result.pending[-1]
            if item.tool == "mail":
                said = {"output": None} if item.args["text"] in self.mailed else {"retry": True}
            else:
                invoice = item.args["invoice"]
                said = {"output": f"receipt {invoice}"} if invoice in self.paid else {"retry": True}
            result = await self.thread.settle(item.id, **said)
        return result

    async def assert_accounted_for(self, result, **statuses):
        """The invoices that are not named under a status are done."""
        expected = dict.fromkeys(INVOICES, "done") | {
            each: status for status, some in statuses.items() for each in some
        }
        assert [(item.label, item.status) for item in result.items] == list(expected.items())
        assert max(Counter(self.paid).values()) == 1
        done = {invoice for invoice, status in expected.items() if status == "done"}
        assert done <= set(self.paid) - set(self.refunded) <= done | set(statuses.get("in_doubt", ()))
        assert result == await self.thread.result()
        await assert_replays(self.agent(), result, "u")


@pytest.mark.slow
@pytest.mark.parametrize(("plan", "after"), [(WITH_RECEIPTS, False), (STEPS, True)], ids=["program", "steps"])
async def test_a_kill_at_any_append_repeats_nothing(plan, after):
    calm, most_doubts = Bank(plan), 0
    await calm.run_full()
    for at in range(len(await calm.store.read("t"))):
        bank = Bank(plan, held=False)
        with contextlib.suppress(StoreError):
            await bank.run(DyingStore(bank.store, at, after))
        result = await bank.run()
        most_doubts = max(most_doubts, len(result.pending))
        if result.pending:
            assert [item.status for item in result.items].count("in_doubt") == len(result.pending), at
            await assert_replays(bank.agent(), result, "u")
        result = await bank.settle_all(result)
        assert result.ok, at
        assert sorted(bank.mailed) == sorted(calm.mailed), at
        await bank.assert_accounted_for(result)
    assert most_doubts == WIDTH


@both_formats
async def test_no_more_than_16_are_in_flight(plan):
    bank = Bank(plan)
    await bank.assert_accounted_for(await bank.run_full())
    assert bank.most_in_flight == WIDTH


@both_formats
async def test_after_a_failure_those_in_flight_finish_and_no_other_starts(plan):
    bank = Bank(plan, refused=["i3", "i9"])
    result = await bank.run_full()
    assert (result.status, result.ok) == ("done", False)
    await bank.assert_accounted_for(result, failed=["i3", "i9"], stopped=REST)


@both_formats
async def test_failures_that_are_skipped_stop_nothing(plan):
    bank = Bank(plan, refused=["i3", "i18"], on_error="skip")
    result = await bank.run_full()
    assert not result.ok
    await bank.assert_accounted_for(result, failed=["i3", "i18"])


@both_formats
async def test_several_calls_in_doubt_are_each_settled_in_their_own_way(plan):
    bank = Bank(plan, lost=["i2"], dropped=["i5", "i11"], on_error="skip")
    result = await bank.run_full()
    await bank.assert_accounted_for(result, in_doubt=["i2", "i5", "i11"], waiting=REST)
    ids = {item.args["invoice"]: item.id for item in result.pending}

    result = await bank.thread.settle(ids["i11"], retry=True)
    await bank.assert_accounted_for(result, in_doubt=["i2", "i5"], waiting=REST)
    result = await bank.thread.settle(ids["i5"], error="It never arrived.")
    await bank.assert_accounted_for(result, in_doubt=["i2"], failed=["i5"], waiting=REST)
    result = await bank.thread.settle(ids["i2"], output="receipt i2")
    await bank.assert_accounted_for(result, failed=["i5"])


@both_formats
async def test_a_failure_does_not_hide_a_doubt_beside_it(plan):
    bank = Bank(plan, lost=["i7"], refused=["i1"])
    result = await bank.run_full()
    assert [item.args for item in result.pending] == [{"invoice": "i7"}]
    await bank.assert_accounted_for(await bank.settle_all(result), failed=["i1"], stopped=REST)


@both_formats
async def test_a_cancelled_task_leaves_16_doubts_and_a_resume_can_settle_them(plan):
    bank = Bank(plan)
    (task := await bank.start()).cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    result = await bank.thread.result()
    assert (result.status, len(result.pending)) == ("cancelled", WIDTH)
    await bank.assert_accounted_for(result, in_doubt=FIRST, stopped=REST)
    bank.released.set()
    await bank.assert_accounted_for(await bank.settle_all(await bank.thread.resume()))


@both_formats
async def test_a_turn_that_is_cancelled_for_good_keeps_its_doubts_until_each_is_settled(plan):
    bank = Bank(plan)
    task = await bank.start()
    result = await bank.thread.cancel()
    bank.released.set()
    with pytest.raises(ThreadBusyError):
        await task
    await bank.assert_accounted_for(result, in_doubt=FIRST, stopped=REST)
    result = await bank.settle_all(result)
    assert (result.status, [call.status for call in result.calls]) == ("cancelled", ["done"] * WIDTH)
    assert sorted(bank.paid) == sorted(FIRST)


async def test_a_list_that_cannot_finish_within_a_limit_is_not_begun():
    bank = Bank(STEPS, held=False, limits={"steps": 18})
    result = await bank.run()
    assert (result.status, result.stop_reason, bank.paid) == ("stopped", "steps", [])


async def test_a_limit_lets_those_in_flight_finish():
    bank = Bank(PROGRAM, limits={"steps": 18})
    result = await bank.run_full()
    assert (result.status, result.stop_reason) == ("stopped", "steps")
    await bank.assert_accounted_for(result, stopped=INVOICES[18:])


@both_formats
async def test_a_failure_undoes_each_payment_once(plan):
    bank = Bank(plan, refused=["i4"], on_error="undo")
    result = await bank.run_full()
    others = [invoice for invoice in INVOICES if invoice != "i4"]
    assert sorted(bank.refunded) == sorted(bank.paid) == sorted(others[: WIDTH - 1])
    await bank.assert_accounted_for(result, failed=["i4"], stopped=others)


@both_formats
async def test_a_batch_that_has_ended_can_be_undone(plan):
    bank = Bank(plan)
    await bank.run_full()
    result = await bank.thread.undo()
    assert (result.ok, bank.refunded) == (True, bank.paid[::-1])
    await assert_replays(bank.agent(), result, "u")


@both_formats
async def test_a_runner_that_has_lost_its_lease_starts_nothing_more_and_hands_in_its_16_receipts(plan):
    bank = Bank(plan, name="payer", lease=600)
    task = await bank.start()
    await bank.assert_accounted_for(await bank.thread.resume(), in_doubt=FIRST, waiting=REST)
    bank.released.set()
    with pytest.raises(ThreadBusyError) as taken_over:
        await task
    assert (sorted(bank.paid), taken_over.value.unsaved) == (sorted(FIRST), [])
    await bank.assert_accounted_for(await bank.thread.resume())


@pytest.mark.parametrize("on_error", ["replan", "skip"])
@pytest.mark.parametrize("refused", [["i3", "i9"], ["i15"]])
@pytest.mark.parametrize("plan", [WITH_RECEIPTS, STEPS], ids=["program", "steps"])
async def test_a_new_plan_for_the_whole_batch_makes_only_what_is_left(plan, refused, on_error):
    options = {"plan_format": "code" if plan.code else "steps", "on_error": on_error}
    bank = Bank(plan, refused=refused, replans=True, **options)
    result = await bank.run_full()
    paid = sorted(set(INVOICES) - set(bank.refused))  # a program that skips its failures is not replanned
    assert (result.ok, sorted(bank.paid)) == (not bank.refused, paid)
    assert sorted(bank.mailed) == [f"receipt {invoice}" for invoice in paid if plan.code]
    await assert_replays(bank.agent(), result, "u")


@both_formats
async def test_the_turn_after_a_cancelled_batch_asks_about_each_payment_that_may_have_been_made(plan):
    bank = Bank(plan)
    (task := await bank.start()).cancel()
    await asyncio.wait([task])
    bank.released.set()
    result = await bank.agent().run("Pay after all", "u", thread_id="t", plan=plan)
    assert (result.status, sorted(bank.paid)) == ("in_doubt", sorted(FIRST))
    await bank.assert_accounted_for(await bank.settle_all(result))


@both_formats
async def test_a_new_plan_can_begin_with_the_item_that_failed(plan):
    bank = Bank(plan, refused=["i0"], replans=True, plan_format="code" if plan.code else "steps")
    result = await bank.run_full()
    assert (result.ok, sorted(bank.paid)) == (True, sorted(INVOICES))
    await assert_replays(bank.agent(), result, "u")


@pytest.mark.parametrize(
    "second",
    [
        "for room in [12, 14]:\n    if room == 14:\n        release(room)\n    book(room)",
        "[book(room) for room in [12]]\n[release(room) for room in [14]]\n[book(room) for room in [14]]",
        "for room, is_free in [(12, False), (14, True), (14, False)]:\n    release(room) if is_free else book(room)",
    ],
)
async def test_a_new_effect_cannot_come_between_items_that_are_done(second):
    made = []
    tools = [tool(lambda room: made.append(("book", room)), name="book", parallel=2)]
    tools += [tool(lambda room: made.append(("release", room)), name="release", parallel=2)]
    programs = ["[book(room) for room in [12, 14]]\n[][0]", f"{second}\nanswer('Both are booked.')"]
    model = ScriptedModel([*map(Plan.from_code, programs), "Room 14 is not booked."])
    result = await PlanAndExecuteAgent(model=model, tools=tools, plan_format="code").run("Book")
    assert (result.ok, result.response, made[2:]) == (False, "Room 14 is not booked.", [])


async def test_a_new_step_cannot_slip_between_two_that_overlapped():
    made = []
    tools = [tool(lambda room: made.append(("book", room)), name="book", sequential=False)]
    tools += [tool(lambda room: made.append(("release", room)), name="release", sequential=False)]
    tools += [tool(lambda: 1 / 0, name="fail")]
    first = [call("a", "book", room=12), call("b", "book", room=14), call("c", "fail")]
    second = [call("d", "book", room=12), call("e", "release", room=14)]
    second += [Step(id="f", tool="book", args={"room": 14}, needs=["e"])]
    model = ScriptedModel([Plan(steps=first), Plan(steps=second), "It went wrong."])
    result = await PlanAndExecuteAgent(model=model, tools=tools).run("Book")
    assert (result.ok, sorted(made)) == (False, [("book", 12), ("book", 14)])
    assert "Nothing new has run" in result.calls[-1].error
