"""A run that leaves out a row says so, and asking for it again does not pay the other rows twice."""

import asyncio

import pytest

from planner_core import Plan, PlanAndExecuteAgent, RefusedError, Require, Step, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays


def paying(rows, then="answer('Done')"):
    return Plan.from_code(f"for row in {list(rows)}:\n    pay(row, amount(row))\n{then}")


class Bank:
    def __init__(self, closed="", missing="", **options):
        self.paid, self.closed, self.missing, self.replies = [], set(closed), set(missing), []

        @tool(read_only=True)
        def amount(row: str) -> int:
            if row in self.missing:
                self.missing.remove(row)
                raise KeyError("no order")
            return 10

        @tool(undo=lambda _, row, amount: self.paid.remove(row))
        def pay(row: str, amount: int) -> str:
            if row in self.closed:
                raise RefusedError("closed")
            self.paid.append(row)
            return "ok"

        shared = {"model": ScriptedModel(lambda _: self.replies.pop(0)), "tools": [amount, pay], "plan_format": "code"}
        clerk = PlanAndExecuteAgent(name="clerk", description="Pays", **shared)
        self.agent = PlanAndExecuteAgent(workers=[clerk], **shared | options)
        self.thread = self.agent.thread("t", user_id="u")

    def run(self, *replies):
        self.replies = list(replies)
        return self.agent.run("Pay", "u", thread_id="t")

    async def assert_asks_before_a_repeat(self, *replies):
        self.closed, self.missing = set(), set()
        assert (await self.run(*replies)).status == "in_doubt"
        assert len(self.paid) == len(set(self.paid))


BY_CLERK = Plan.from_code("answer(clerk('Pay all'))")


@pytest.mark.parametrize(
    ("trouble", "plans", "again"),
    [
        ({"closed": "A"}, [paying("AB"), paying("B")], [paying("AB")]),
        ({"missing": "A"}, [paying("AB"), paying("B")], [paying("AB")]),
        ({"missing": "B"}, [paying("ABC"), paying("AC")], [paying("ABC")]),
        ({"missing": "BD"}, [paying("ABCDE"), paying("ABCDE"), paying("E")], [paying("ABCDE")]),
        ({"missing": "C"}, [BY_CLERK, paying("ABCD"), paying("D")], [BY_CLERK, paying("ABCD")]),
    ],
)
async def test_a_replan_that_left_out_a_row_does_not_clear_the_way_for_a_repeat(trouble, plans, again):
    bank = Bank(**trouble)
    assert (await bank.run(*plans)).ok
    await bank.assert_asks_before_a_repeat(*again)


async def test_nor_does_feedback_on_a_plan_that_has_acted():
    bank = Bank(policy=lambda calls, _: Require(approvers=int(any(call.args["row"] == "C" for call in calls))))
    job = Plan.from_code("for row in 'ABC':\n    if pay(row, 10) == 'held':\n        break")
    paused = await bank.run(job, Plan.from_code("answer('C is left')"))
    await bank.thread.reject(paused.pending[0].digest, by="ann", feedback="Not C today")
    await bank.assert_asks_before_a_repeat(job)


async def test_nor_does_undoing_the_turn_that_finished_the_run():
    bank = Bank(closed="C")
    await bank.run(paying("ABC"), "C is closed.")
    bank.closed.clear()
    assert (await bank.run(paying("C"))).ok
    await bank.thread.undo()
    assert bank.paid == ["A", "B"]
    await bank.assert_asks_before_a_repeat(paying("ABC"))


async def test_a_skipped_item_is_not_mended_by_an_answer():
    result = await Bank(missing="B", on_error="skip").run(paying("ABC", "print(1)"), Plan.from_code("answer('Done')"))
    assert not result.ok


async def test_rows_that_no_later_batch_has_stay_stopped():
    result = await Bank(missing="B").run(paying("ABCD"), paying("A"))
    assert not result.ok
    assert [item.label for item in result.items if item.status == "stopped"] == ["C", "D"]
    assert "under another label" in result.items[2].error


async def test_under_skip_feedback_may_ask_for_another_tool():
    bank = Bank(approval="effects", on_error="skip", plan_format="steps")
    steps = [Step(id="a", tool="pay", args={"row": "A", "amount": 10}), Step(id="b", tool="amount", args={"row": "A"})]
    paused = await bank.run(Plan(steps=steps[:1]), Plan(steps=steps[1:]), "It is 10.")
    assert (await bank.thread.reject(paused.pending[0].digest, feedback="Only tell me the amount")).ok


@pytest.mark.parametrize("on_error", ["replan", "skip", "undo"])
@pytest.mark.parametrize("plan_format", ["steps", "code"])
async def test_the_plan_that_follows_feedback_is_judged_by_itself(on_error, plan_format):
    def job(rows):
        step = Step(id=rows, tool="pay", for_each=list(rows), args={"row": "{{item}}", "amount": 10})
        return paying(rows) if plan_format == "code" else Plan(steps=[step])

    bank = Bank(approval="effects", on_error=on_error, plan_format=plan_format)
    paused = await bank.run(job("ABC"), job("AB"), "Paid.")
    paused = await bank.thread.reject(paused.pending[0].digest, feedback="Leave out C")
    assert ((await bank.thread.approve(paused.pending[0].digest)).ok, bank.paid) == (True, ["A", "B"])


class School:
    """Every starter's seat is the same call, and the later starters get to it first."""

    def __init__(self, **options):
        self.staff, self.enrolled = ["ann", "bob", "cy"], {}

        @tool(read_only=True)
        def starters() -> list[str]:
            return self.staff

        @tool(read_only=True, **options)
        async def check(name: str) -> None:
            for _ in range(200 * (len(self.staff) - self.staff.index(name))):
                await asyncio.sleep(0)

        @tool(**options)
        async def buy_seat(price: int) -> int:
            return price

        @tool(**options)
        async def enrol(name: str, seat: int) -> None:
            self.enrolled[name] = seat

        self.agent = PlanAndExecuteAgent(tools=[starters, check, buy_seat, enrol], approval="effects")
        self.thread = self.agent.thread("t", user_id="u")

    async def preview(self):
        job = Plan.from_code("for name in starters():\n    check(name)\n    enrol(name, buy_seat(100))")
        return (await self.agent.run("Enrol", "u", thread_id="t", plan=job)).pending[0]


@pytest.mark.parametrize(("change", "ann"), [(None, {"ann": 100}), ("strike", {}), ("edits", {"ann": 50})])
async def test_a_decision_stays_with_its_item_when_items_make_the_same_call(change, ann):
    school = School(parallel=4)
    listed = await school.preview()
    changes = {"strike": [listed.calls[0].key], "edits": {listed.calls[0].key: {"price": 50}}}
    result = await school.thread.approve(listed.digest, **{change: changes[change]} if change else {})
    assert (result.status, school.enrolled) == ("done", {"bob": 100, "cy": 100} | ann)
    await assert_replays(school.agent, result, "u")


async def test_the_strike_of_an_item_that_has_gone_falls_on_no_other():
    school = School()
    listed = await school.preview()
    school.staff.remove("ann")
    await school.thread.approve(listed.digest, strike=[listed.calls[0].key])
    assert school.enrolled == {"bob": 100, "cy": 100}


@pytest.mark.parametrize("later", [[(2, 4)], [(0, 3), (1, 3), (2, 3)]])
async def test_a_strike_among_equal_calls_is_asked_about_again_if_its_row_cannot_be_told(later):
    rows, refunds = [[(1, 3), (2, 3)], later], []

    @tool(read_only=True)
    def claims() -> list[dict]:
        return [{"id": number, "days_open": days} for number, days in rows.pop(0)]

    def refund(amount: int) -> None:
        refunds.append(amount)

    agent = PlanAndExecuteAgent(tools=[claims, refund], approval="effects")
    job = Plan.from_code("for claim in claims():\n    refund(500)")
    (listed,) = (await agent.run("Refund", "u", thread_id="t", plan=job)).pending
    result = await agent.thread("t", user_id="u").approve(listed.digest, strike=[listed.calls[1].key])
    assert refunds == [] and "Struck or edited in an earlier list" in result.pending[0].why


async def test_a_repeat_that_was_in_doubt_and_then_listed_can_be_reported():
    errors = [ValueError("busy")]

    def pay() -> None:
        if errors:
            raise errors.pop()

    job = Plan.from_code("pay()\nanswer('Paid')")
    agent = PlanAndExecuteAgent(model=ScriptedModel([job, job]), tools=[pay], plan_format="code", approval="effects")
    thread, result = agent.thread("t", user_id="u"), await agent.run("Pay", "u", thread_id="t")
    result = await thread.approve(result.pending[0].digest)
    result = await thread.settle(result.pending[0].id, retry=True)
    result = await thread.approve(result.pending[0].digest)
    assert result.ok
    await assert_replays(agent, result, "u")


async def test_a_struck_item_whose_call_has_changed_takes_no_other_s_entry():
    prices, charged = {"ann": 100, "bob": 200}, []

    @tool(read_only=True)
    def due() -> dict:
        return prices

    def charge(amount: int) -> None:
        charged.append(amount)

    agent = PlanAndExecuteAgent(tools=[due, charge], approval="effects")
    job = Plan.from_code("prices = due()\nfor name in prices:\n    charge(prices[name])")
    (listed,) = (await agent.run("Charge", "u", thread_id="t", plan=job)).pending
    prices["ann"] = prices.pop("bob")
    result = await agent.thread("t", user_id="u").approve(listed.digest, strike=[listed.calls[0].key])
    assert (result.status, charged) == ("needs_approval", [])


async def test_a_step_may_be_proposed_again_after_each_round_of_feedback():
    def job(rows):
        return Plan(steps=[Step(id=row, tool="pay", args={"row": row, "amount": 10}) for row in rows])

    bank = Bank(approval="effects", plan_format="steps")
    result = await bank.run(job("ABCD"), job("ABC"), job("AB"), "Paid.")
    for row in "DC":
        result = await bank.thread.reject(result.pending[0].digest, feedback=f"Leave out {row}")
    assert ((await bank.thread.approve(result.pending[0].digest)).ok, bank.paid) == (True, ["A", "B"])
