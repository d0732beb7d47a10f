"""Which effects a GOAP strategy makes again after a failure, and which it does not."""

import pytest

from planner_core import Agent, ConfigError, PlanAndExecuteAgent, Step, StopReason, ToolCall, tool
from planner_core.core.values import MAX_RESULT_CHARS
from planner_core.goap import GOAPAction, GOAPGoal, GOAPPlanner
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, plan

GIVES_UP = ["", "", ""]


def agent_for(*actions, name=None):
    strategy = GOAPPlanner(actions, GOAPGoal("up", {"up": True})).as_strategy({"host": "h" * 300})
    return PlanAndExecuteAgent(name=name, strategy=strategy, store="memory")


@pytest.mark.parametrize(("has_other_way", "done"), [(False, ["restart"]), (True, ["restart", "patch", "restart"])])
async def test_only_an_agent_that_is_tried_again_at_once_takes_up_what_it_had_done(has_other_way, done):
    log = []
    restart, patch = (
        tool(lambda: log.append("restart"), name="restart"),
        tool(lambda: log.append("patch"), name="patch"),
    )
    ops = Agent(
        "ops", model=ScriptedModel([ToolCall("restart"), *GIVES_UP, ToolCall("restart"), "Up."]), tools=[restart]
    )
    by_hand = [
        GOAPAction("patch", {}, {"patched": True}, run=patch),
        GOAPAction("restart", {"patched": True}, {"up": True}, run=restart),
    ]
    agent = agent_for(GOAPAction("auto", {}, {"up": True}, run=ops), *by_hand * has_other_way)
    result = await agent.run("go")
    assert (result.ok, log) == (True, done)
    await assert_replays(agent, result)


async def test_a_goap_worker_that_is_tried_again_does_not_repeat_its_finished_actions():
    charges, outages = [], [ValueError("down")] * 2

    def start(state, args):
        if outages:
            raise outages.pop()

    worker = agent_for(
        GOAPAction("charge", {}, {"paid": True}, run=lambda state, args: charges.append(1)),
        GOAPAction("start", {"paid": True}, {"up": True}, run=start),
        name="ops",
    )
    job = plan(Step(id="a", agent="ops", task="Bring it up"))
    result = await PlanAndExecuteAgent(model=ScriptedModel([job, job, "done"]), workers=[worker]).run("go")
    assert (result.ok, charges) == (True, [1])


@pytest.mark.slow
async def test_a_tool_whose_report_cannot_be_taken_in_is_not_run_again():
    calls = []
    export = tool(lambda: calls.append(1) or "x" * (MAX_RESULT_CHARS - 100), name="export")
    result = await agent_for(GOAPAction("export", {}, {"up": True}, run=export)).run("go")
    assert (result.stop_reason, calls) == (StopReason.NO_PROGRESS, [1])


def test_an_agent_that_needs_approval_is_refused_rather_than_run_without_it():
    gated = Agent("bank", model=ScriptedModel([])).as_tool(needs_approval=True)
    with pytest.raises(ConfigError, match="cannot need approval"):
        agent_for(GOAPAction("wire", {}, {"up": True}, run=gated))
