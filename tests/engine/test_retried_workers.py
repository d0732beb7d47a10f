"""What a worker had finished when its step failed is not done again."""

import itertools

from planner_core import Agent, PlanAndExecuteAgent, Step, ToolCall, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan

GIVES_UP = ["", "", ""]
JOB = plan(Step(id="a", task="pay", agent="clerk"))


def pay(to):
    return ToolCall("pay", {"to": to})


class Office:
    """A planner and a clerk, who share a tool that numbers its receipts."""

    def __init__(self, clerk, **options):
        self.paid, receipts = [], itertools.count(1)

        async def pay(to: str) -> int:
            self.paid.append(to)
            return next(receipts)

        self.pay = tool(pay, **options)
        self.model = ScriptedModel(clerk)
        self.clerk = Agent("clerk", model=self.model, tools=[self.pay])

    async def run(self, *replies, workers=None):
        model = ScriptedModel([*replies, "done"])
        agent = PlanAndExecuteAgent(model=model, tools=[self.pay], workers=workers or [self.clerk], store="memory")
        result = await agent.run("go")
        assert result.ok
        await assert_replays(agent, result)
        return result

    @property
    def receipts(self):
        """Those that the clerk was given in its last attempt."""
        return [int(message.content) for message in self.model.requests[-1].messages if message.role == "tool"]


async def test_a_retried_worker_does_not_repeat_its_effects():
    office = Office([pay("x"), *GIVES_UP, pay("x"), pay("y"), *GIVES_UP, pay("y"), pay("z"), pay("x"), "paid"])
    await office.run(JOB, JOB, plan(Step(id="b", task="try harder", agent="clerk")))
    assert (office.paid, office.receipts) == (["x", "y", "z"], [2, 3, 1])


async def test_each_finished_effect_stands_in_for_one_call_also_side_by_side():
    office = Office([[pay("x")] * 2, *GIVES_UP, [pay("x")] * 3, "paid"], sequential=False)
    await office.run(JOB, JOB)
    assert (office.paid, office.receipts) == (["x"] * 3, [1, 2, 3])


async def test_a_direct_call_in_the_new_plan_does_not_repeat_it_either():
    office = Office([pay("x"), *GIVES_UP])
    result = await office.run(JOB, plan(call("b", "pay", to="x")))
    assert (office.paid, result.steps[-1].output) == (["x"], 1)


async def test_a_look_up_is_made_again():
    office = Office([pay("x"), *GIVES_UP, pay("x"), "seen"], idempotent=True)
    await office.run(JOB, JOB)
    assert office.paid == ["x", "x"]


async def test_the_effect_of_an_item_that_succeeded_is_not_taken_for_that_of_another():
    office = Office([pay("x"), "paid", *GIVES_UP, pay("x"), "paid"])
    each = plan(Step(id="a", task="pay", agent="clerk", for_each=["May", "June"]))
    await office.run(each, each)
    assert office.paid == ["x", "x"]


async def test_only_the_planner_that_sent_the_worker_takes_over_its_effects():
    office = Office([pay("x"), *GIVES_UP])
    script = ScriptedModel([JOB, plan(call("b", "pay", to="y")), "paid"])
    manager = PlanAndExecuteAgent(name="manager", model=script, tools=[office.pay], workers=[office.clerk])
    await office.run(plan(Step(id="m", task="pay", agent="manager"), call("n", "pay", to="x")), workers=[manager])
    assert office.paid == ["x", "y", "x"]
