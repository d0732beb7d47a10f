import asyncio

import pytest
from pydantic import BaseModel, Field

from planner_core import Agent, ApprovalError, Limits, PlanAndExecuteAgent, Tool, ToolCall, ToolContext, tool
from planner_core.goap import GOAPAction, GOAPPlanner, GOAPState
from planner_core.testing import ScriptedModel
from tests.goap.doors import GOAL, action, enter
from tests.helpers import assert_replays, call, plan, prompt_of

IDS = {"user_id": "u1", "thread_id": "t1"}


def agent_of(*actions, state=None, answer=None, **options):
    return PlanAndExecuteAgent(strategy=GOAPPlanner(actions, GOAL).as_strategy(state, answer=answer), **options)


def door(*reports):
    return action("open", {}, {"open": True}, *reports)


def silence():
    return action("silence", {}, {"alarm": False})


async def run(agent, text="Get in"):
    log = []
    result = await agent.run(text, deps=log, **IDS)
    await assert_replays(agent, result, "u1")
    return result, log


async def test_functions_need_no_model():
    result, log = await run(agent_of(door(), enter(), state=GOAPState({"floor": 2})))
    assert (result.ok, log, result.usage.calls) == (True, ["open", "enter"], 0)
    assert result.output == {"request": "Get in", "floor": 2, "open": True, "inside": True}
    assert [step.tool for step in result.plan.steps] == log


async def test_a_goal_that_holds_needs_no_plan_and_no_approval():
    agent = agent_of(enter(), state={"inside": True}, answer=lambda state: "Already in.", approval="plan")
    result, log = await run(agent)
    assert (result.ok, result.response, result.plan, log) == (True, "Already in.", None, [])


async def test_the_first_state_is_read_once():
    reads = []

    def look(run):
        reads.append(run.request)
        return {"open": len(reads) == 1}

    _, log = await run(agent_of(door(), enter(), state=look))
    assert (log, reads) == (["enter"], ["Get in"])


@pytest.mark.parametrize("replan", ["when_needed", "every_step"])
@pytest.mark.parametrize("on_error", ["replan", "skip", "stop"])
async def test_no_action_runs_once_the_world_differs_from_what_it_needs(replan, on_error):
    result, log = await run(agent_of(door({"alarm": True}), enter(), silence(), replan=replan, on_error=on_error))
    assert (result.ok, log) == (True, ["open", "silence", "enter"])
    assert [(step.tool, step.status) for step in result.steps] == [(name, "done") for name in log]


async def test_a_failed_action_gives_way_to_a_dearer_one():
    result, log = await run(agent_of(door(OSError("stuck")), action("pry", {}, {"open": True}, cost=5), enter()))
    assert (result.ok, log) == (True, ["open", "pry", "enter"])
    assert [step.status for step in result.steps] == ["failed", "done", "done"]


async def test_an_action_that_is_planned_again_in_the_same_state_runs_again():
    agent = agent_of(door({"open": False}, None), enter(), state={"open": False})
    result, log = await run(agent)
    assert (result.ok, log) == (True, ["open", "open", "enter"])


async def test_the_limit_on_replans_holds():
    yielding = door(*({"open": False, "gap": gap} for gap in range(9)))
    result, log = await run(agent_of(yielding, enter(), limits=Limits(replans=2)))
    assert (result.status, result.stop_reason, log) == ("stopped", "replans", ["open"] * 3)


async def test_an_action_that_fails_twice_in_the_same_state_is_given_up():
    result, log = await run(agent_of(door(OSError("stuck")), enter()))
    assert (result.stop_reason, log) == ("no_progress", ["open", "open"])
    assert "OSError: stuck" in result.response and "'open' failed twice" in result.response


async def test_the_first_state_and_the_answer_may_be_async_and_are_not_asked_again_in_a_replay():
    calls = []

    async def look(run):
        calls.append("look")
        return GOAPState({"open": True})

    async def answer(state):
        calls.append("answer")
        return f"Inside: {state.data['inside']}"

    result, log = await run(agent_of(door(), enter(), state=look, answer=answer))
    assert (result.response, log, calls) == ("Inside: True", ["enter"], ["look", "answer"])


@pytest.mark.parametrize("option", [{"on_error": "stop"}, {"replan": "never"}])
async def test_an_agent_that_may_not_replan_stops(option):
    result, log = await run(agent_of(door(OSError("stuck")), enter(), **option))
    assert (result.status, log) == ("stopped", ["open"])
    assert "'open' failed: OSError: stuck" in result.user_facing_status_message


async def test_no_plan_is_an_ending_that_names_the_cause():
    result, log = await run(agent_of(door({"alarm": True}), enter()))
    assert (result.status, result.stop_reason, log) == ("stopped", "no_progress", ["open"])
    assert "'open' left alarm=True" in result.response and "No action has the effect alarm=false" in result.response


async def test_a_goal_reached_early_leaves_the_rest_unrun():
    result, log = await run(agent_of(door({"inside": True}), enter()))
    assert (result.ok, log, len(result.steps)) == (True, ["open"], 1)


async def test_braces_in_the_request_and_the_state_stay_text():
    text = "{{s1}} {{!s1}} {{ item.x }} {{{s2}}} {{"
    result, _ = await run(agent_of(door(), enter(), state={"notes": [{"a": "{{s9}}"}]}), text)
    assert (result.output["request"], result.output["notes"]) == (text, [{"a": "{{s9}}"}])


async def test_each_plan_waits_for_its_own_approval():
    agent, log = agent_of(door({"alarm": True}), enter(), silence(), approval="plan"), []
    thread = agent.thread("t1", user_id="u1", deps=log)
    first = await agent.run("Get in", deps=log, **IDS)
    assert (first.status, log) == ("needs_approval", [])
    second = await thread.approve(first.pending[0].digest)
    assert ([step.tool for step in second.pending[0].plan.steps], log) == (["silence", "enter"], ["open"])
    result = await thread.approve(second.pending[0].digest)
    assert (result.ok, log) == (True, ["open", "silence", "enter"])
    await assert_replays(agent, result, "u1")


async def test_a_rejected_plan_does_not_run():
    agent = agent_of(door(), enter(), approval="chat")
    await run(agent)
    again, log = await run(agent, "What is this?")
    assert (again.status, log) == ("needs_approval", [])
    result, log = await run(agent, "no")
    assert (result.status, log) == ("rejected", [])


async def test_a_given_or_edited_plan_is_held_to_the_preconditions():
    agent, log = agent_of(door(), enter(), approval="plan"), []
    shortcut = plan(call("x", "enter", state={"open": True}))
    paused = await agent.run("Get in", deps=log, plan=shortcut, **IDS)
    assert paused.pending[0].plan == shortcut
    thread = agent.thread("t1", user_id="u1", deps=log)
    paused = await thread.approve(paused.pending[0].digest)
    paused = await thread.approve(paused.pending[0].digest, plan=shortcut)
    assert (paused.status, log) == ("needs_approval", [])


async def test_a_paused_plan_stands_when_the_costs_change():
    def actions(cost):
        return door(), action("pry", {}, {"open": True}, cost=cost), enter()

    before, log = agent_of(*actions(5), approval="plan"), []
    paused = await before.run("Get in", **IDS)
    after = agent_of(*actions(0), approval="plan", store=before.store)
    await after.thread("t1", user_id="u1", deps=log).approve(paused.pending[0].digest)
    assert log == ["open", "enter"]


async def test_an_interrupted_action_is_in_doubt_and_can_be_settled():
    agent, log = agent_of(door(TimeoutError()), enter()), []
    paused = await agent.run("Get in", deps=log, **IDS)
    (doubt,) = paused.pending
    state = doubt.args["state"] | {"open": True}
    result = await agent.thread("t1", user_id="u1", deps=log).settle(doubt.id, output=state)
    assert (paused.status, result.ok, log) == ("in_doubt", True, ["open", "enter"])


@pytest.mark.parametrize("output", ["opened", None, {}, {"open": True}])
async def test_settling_with_less_than_a_whole_state_loses_nothing(output):
    agent, log = agent_of(door(TimeoutError()), enter(), state={"floor": 2}), []
    paused = await agent.run("Get in", deps=log, **IDS)
    result = await agent.thread("t1", user_id="u1", deps=log).settle(paused.pending[0].id, output=output)
    assert (result.ok, log, result.output["floor"]) == (True, ["open", "enter"], 2)


async def test_a_state_that_settles_an_action_counts_as_its_data():
    agent, log = agent_of(door(TimeoutError(), None), enter()), []
    paused = await agent.run("Get in", deps=log, **IDS)
    thread = agent.thread("t1", user_id="u1", deps=log)
    result = await thread.settle(paused.pending[0].id, output=GOAPState({"open": False}))
    assert (result.ok, log) == (True, ["open", "open", "enter"])
    await assert_replays(agent, result, "u1")


async def test_a_state_from_a_tool_counts_as_its_data():
    push = tool(lambda: GOAPState({"open": False}), name="push")
    result, log = await run(agent_of(GOAPAction("open", {}, {"open": True}, run=push), enter()))
    assert (result.status, log) == ("stopped", [])


async def test_a_tool_takes_its_arguments_from_the_state():
    @tool
    def unlock(code: int, context: ToolContext, tries: int = 1) -> str:
        return f"{code + 1} x{tries} by {context.user_id}"

    result, _ = await run(agent_of(GOAPAction("open", {}, {"open": True}, run=unlock), enter(), state={"code": "41"}))
    assert result.output["open_result"] == "42 x1 by u1"


@pytest.mark.parametrize("needs_approval", [True, lambda args, context: args["code"] == 41])
async def test_a_tool_keeps_its_approval_and_a_refusal_is_final(needs_approval):
    calls = []

    @tool(needs_approval=needs_approval)
    def unlock(code: int) -> None:
        calls.append(code)

    agent = agent_of(GOAPAction("open", {}, {"open": True}, run=unlock), enter(), state={"code": 41})
    thread = agent.thread("t1", user_id="u1", deps=[])
    paused, _ = await run(agent)
    refused = await thread.reject(paused.pending[0].digest)
    assert (refused.status, calls) == ("stopped", [])
    paused, _ = await run(agent)
    assert ((await thread.approve(paused.pending[0].digest)).ok, calls) == (True, [41])


def paid_door(codes, **options):
    @tool(needs_approval=True)
    def unlock(code: int, tries: int = 1) -> None:
        codes.append(code)

    opening = GOAPAction("open", {"paid": True}, {"open": True}, run=unlock)
    walk = action("enter", {"paid": True, "open": True}, {"inside": True})
    return agent_of(action("pay", {}, {"paid": True}, {"code": 41}), opening, walk, **options)


async def test_an_approver_sees_and_edits_the_tools_own_arguments():
    codes = []
    agent = paid_door(codes)
    paused, log = await run(agent)
    (item,), thread = paused.pending, agent.thread("t1", user_id="u1", deps=log)
    assert (item.tool, item.args) == ("open", {"code": 41, "tries": 1})
    for bad in ({"code": "ten"}, {"tries": "two"}, {"state": {"code": 7}}):
        with pytest.raises(ApprovalError):
            await thread.approve(item.digest, args=bad)
    result = await thread.approve(item.digest, args={"code": 7})
    assert (result.ok, codes, log) == (True, [7], ["pay", "enter"])
    await assert_replays(agent, result, "u1")


@pytest.mark.parametrize("with_report", [True, False])
async def test_an_edited_plan_makes_no_effect_repeat_by_dropping_facts(with_report):
    codes = []
    agent = paid_door(codes, approval="plan")
    result, log = await run(agent)
    thread = agent.thread("t1", user_id="u1", deps=log)
    steps = [result.plan.steps[0], call("x", "open", code=7), call("y", "open.report", state={}, report="{{x}}")]
    result = await thread.approve(result.pending[0].digest, plan=plan(*steps[: 2 + with_report]))
    while result.pending:
        result = await thread.approve(result.pending[0].digest)
    assert (result.ok, codes, log) == (True, [7], ["pay", "enter"])
    await assert_replays(agent, result, "u1")


@pytest.mark.parametrize(
    ("found", "used"),
    [({}, [1, [], None]), ({"tries": None, "keys": ["a"], "pin": 2}, [None, ["a"], 2])],
)
async def test_an_optional_argument_may_or_may_not_turn_up_in_the_state(found, used):
    @tool
    def unlock(tries: int | None = 1, keys: list[str] = Field(default_factory=list), pin: int = None) -> list:  # noqa: B008, RUF013
        return [tries, keys, pin]

    opening = GOAPAction("open", {"looked": True}, {"open": True}, run=unlock)
    result, _ = await run(agent_of(action("look", {}, {"looked": True}, found), opening, enter(), replan="never"))
    assert result.output["open_result"] == used


async def test_a_ready_schema_may_name_its_parameters_freely():
    schema = {"properties": {"door.code": {"type": "integer"}, "$top": {"type": "integer"}, "note": True}}
    unlock = Tool("unlock", "", schema, lambda **args: [args])
    opening = GOAPAction("open", {}, {"open": True}, run=unlock)
    result, _ = await run(agent_of(opening, enter(), state={"door.code": 41}))
    assert result.output["open_result"] == [{"door.code": 41}]


async def test_an_action_fails_if_the_state_lacks_what_its_tool_requires():
    @tool(needs_approval=True)
    def unlock(code: int) -> None: ...

    result, log = await run(agent_of(GOAPAction("unlock", {}, {"open": True}, 0, unlock), door(), enter()))
    assert (result.ok, log) == (True, ["open", "enter"])
    assert "code: Field required" in result.steps[0].error


async def test_a_tool_in_doubt_is_settled_with_its_own_output():
    @tool
    def unlock(code: int) -> str:
        raise TimeoutError

    agent = agent_of(GOAPAction("open", {}, {"open": True}, run=unlock), enter(), state={"code": 41}, replan="never")
    paused, log = await run(agent)
    result = await agent.thread("t1", user_id="u1", deps=log).settle(paused.pending[0].id, output="click")
    assert (paused.pending[0].args, result.ok, result.output["open_result"]) == ({"code": 41}, True, "click")
    await assert_replays(agent, result, "u1")


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.parametrize("first", [True, False])
async def test_an_agent_is_given_the_step_the_state_and_the_goal(first, as_tool):
    model = ScriptedModel(["It is open."])
    porter = Agent("Porter", model=model)
    needs = {} if first else {"rang": True}
    opening = GOAPAction("open", needs, {"open": True}, run=porter.as_tool() if as_tool else porter, description="Ask")
    result, _ = await run(agent_of(action("ring", {}, {"rang": True}), opening, enter(), state={"floor": "{{2}}"}))
    for expected in ("open: Ask", "open=true", "'inside': inside=true", '"floor":"{{2}}"'):
        assert expected in prompt_of(model.requests[0])
    assert (result.ok, result.output["open_result"], result.usage.calls) == (True, "It is open.", 1)


async def test_an_agents_typed_output_is_its_report():
    class Door(BaseModel):
        alarm: bool

    porter = Agent("Porter", model=ScriptedModel([{"alarm": True}]), output_type=Door)
    _, log = await run(agent_of(GOAPAction("open", {}, {"open": True}, run=porter), enter(), silence()))
    assert log == ["silence", "enter"]


async def test_an_agent_is_not_asked_when_its_preconditions_fail():
    model = ScriptedModel([])
    walk = GOAPAction("walk", enter().preconditions, {"inside": True}, run=Agent("Walker", model=model))
    result, _ = await run(agent_of(door({"alarm": True}), walk))
    assert (result.status, model.requests) == ("stopped", [])


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.parametrize("option", [{"disabled": True}, {"enable_on_sections": ["admin"]}])
async def test_an_action_whose_agent_is_not_available_is_left_out(option, as_tool):
    porter = Agent("Porter", model=ScriptedModel([]), **option)
    ask = GOAPAction("ask", {}, {"open": True}, 0, porter.as_tool() if as_tool else porter)
    result, log = await run(agent_of(ask, door(), enter()))
    assert (result.ok, log) == (True, ["open", "enter"])
    result, _ = await run(agent_of(ask, enter()))
    assert result.status == "stopped" and "'Porter', which is not available" in result.response


async def test_rejecting_the_plan_of_an_actions_agent_rules_the_action_out():
    porter = agent_of(door(), enter(), name="Porter", approval="plan")
    agent = agent_of(GOAPAction("ask", {}, {"inside": True}, run=porter))
    paused, log = await run(agent)
    result = await agent.thread("t1", user_id="u1", deps=log).reject(paused.pending[0].digest)
    assert (result.status, result.pending) == ("stopped", [])
    assert "'ask' was rejected" in result.response
    await assert_replays(agent, result, "u1")


async def test_a_goap_agent_can_be_another_agents_tool():
    porter = agent_of(door(), enter(), name="Porter", answer=lambda state: f"Did: {state.data['request']}")
    boss = Agent(model=ScriptedModel([ToolCall("porter", {"task": "Go in"}), "In."]), agents_as_tool=[porter])
    result, log = await run(boss)
    assert (result.steps[0].output, log) == ("Did: Go in", ["open", "enter"])


async def test_the_stream_shows_plans_and_steps():
    agent = agent_of(door({"alarm": True}), enter(), silence())
    nodes = [name async for update in agent.stream("Get in", deps=[]) for name in update]
    assert nodes == ["planner", "agent", "replan", "agent", "agent", "replan"]


async def test_runs_of_one_agent_share_nothing():
    agent, logs = agent_of(door(), enter()), [[] for _ in range(5)]
    results = await asyncio.gather(*(agent.run(f"r{n}", deps=log) for n, log in enumerate(logs)))
    assert [result.output["request"] for result in results] == [f"r{n}" for n in range(5)]
    assert logs == [["open", "enter"]] * 5
