"""`Run.next_move` and `Run.carry_out`."""

import pytest

from planner_core import Agent, ConfigError, Limits, PlanAndExecuteAgent, Strategy, ToolCall
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays
from tests.journal.crashing import TOOLS, World, crash_and_finish, essence
from tests.model_server import ModelServer


def loop(*, together=False, **options):
    async def think(run):
        move = run.state["move"] = await run.next_move(**options)
        if not move.tool_calls:
            run.answer(move.content)
        return "act" if move.tool_calls else "done"

    async def act(run):
        calls = run.state["move"].tool_calls
        if together:
            await run.gather(*map(run.carry_out, calls))
        else:
            for call in calls:
                await run.carry_out(call)

    return Strategy({"think": think, "act": act}, {"think": ["act", "done"], "act": "think"})


def moves(*rounds):
    """A model that asks for these calls, and then answers with all that it was told."""

    def reply(request):
        done = sum(message.role == "assistant" for message in request.messages)
        if done < len(rounds):
            return [ToolCall(tool, {"name": name, "fail": name == "bad"}) for tool, name in rounds[done]]
        return " | ".join(message.content for message in request.messages if message.role == "tool")

    return reply


def world(*, together=False, **options):
    script = moves([("look", "slow"), ("look", "b"), ("pay", "c")], [("refund", "d"), ("pay", "bad")])
    return World(script, delays=lambda name: 20 * (name == "slow"), strategy=loop(together=together), **options)


async def begin(world, **options):
    agent = world.agent(MemoryStore())
    result = await agent.run("go", "u", thread_id="t", deps=world, **options)
    return agent, agent.thread("t", user_id="u", deps=world), result


@pytest.mark.slow
@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("approval", ["effects", "never"])
async def test_a_crash_at_every_append_gives_the_undisturbed_result(together, approval):
    calm, store = world(together=together, approval=approval), MemoryStore()
    expected = await calm.finish(store)
    assert expected.response == "slow! | b! | c! | d! | ValueError: bad failed"
    assert sorted((call.args["name"], call.status) for call in expected.calls) == [
        ("b", "done"),
        ("bad", "failed"),
        ("c", "done"),
        ("d", "done"),
        ("slow", "done"),
    ]
    for at in range(len(await calm.records(store))):
        for after in (False, True):
            result = await crash_and_finish(world(together=together, approval=approval), store, at, after)
            assert essence(result) == essence(expected)


async def test_a_call_that_needs_approval_can_be_edited():
    office = World(moves([("refund", "a")]), strategy=loop())
    agent, thread, result = await begin(office)
    assert (result.status, result.calls[0].status, office.calls) == ("needs_approval", "waiting", [])
    result = await thread.approve(result.pending[0].digest, args={"name": "b"})
    assert result.response.endswith("b!") and result.calls[0].args["name"] == "b"
    await assert_replays(agent, result, "u")


@pytest.mark.parametrize(("tool", "approval", "kind"), [("refund", "never", "tool"), ("pay", "effects", "effects")])
async def test_a_rejection_is_told_to_the_model(tool, approval, kind):
    office = World(moves([(tool, "a")]), strategy=loop(), approval=approval)
    agent, thread, result = await begin(office)
    assert result.pending[0].kind == kind
    result = await thread.reject(result.pending[0].digest, feedback="Too much")
    assert "Too much" in result.response and office.calls == []
    await assert_replays(agent, result, "u")


@pytest.mark.parametrize(
    ("in_node", "in_run"),
    [({"tools": ["look"]}, {}), ({}, {"tools": ["look"]}), ({"tools": ["look", "pay"]}, {"tools": ["look"]})],
)
async def test_a_tool_that_is_not_on_offer_is_not_run(in_node, in_run):
    offered = []

    def reply(request):
        offered.append([spec.name for spec in request.tools])
        return moves([("pay", "a")])(request)

    office = World(reply, strategy=loop(**in_node))
    _, _, result = await begin(office, **in_run)
    assert (offered, office.calls, result.calls[0].status) == ([["look"]] * 2, [], "failed")


async def test_a_call_cannot_be_carried_out_twice():
    async def twice(run):
        (call,) = (await run.next_move()).tool_calls
        first = run.carry_out(call)
        with pytest.raises(ConfigError, match="once"):
            run.carry_out(call)
        run.answer((await first).output)

    office = World(moves([("pay", "a")]), strategy=Strategy({"twice": twice}, {"twice": "done"}))
    assert (await begin(office))[2].response == "a!" and len(office.calls) == 1


@pytest.mark.parametrize("model", ["openai:gpt-6-sol", "anthropic:claude-sonnet-5-6"])
async def test_a_call_that_is_passed_over_gets_a_result_before_the_next_message(model, monkeypatch):
    async def second_only(run):
        _, second = (await run.next_move()).tool_calls
        run.tell("Be brief.")
        await run.carry_out(second)
        run.answer((await run.next_move()).content)

    strategy, office = Strategy({"node": second_only}, {"node": "done"}), World(None)
    with ModelServer(moves([("pay", "a"), ("pay", "b")])) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        async with PlanAndExecuteAgent(model=model, tools=TOOLS, strategy=strategy) as agent:
            result = await agent.run("go", deps=office)
    assert result.response == "Not run. | b!" and [name for name, _ in office.calls] == ["b"]
    assert [each.role for each in server.requests[1].messages if each.content != "Noted."][-3:] == [
        "tool",
        "tool",
        "user",
    ]


async def test_the_built_in_planner_can_follow_a_move_and_reads_its_results():
    async def scout(run):
        await run.carry_out((await run.next_move()).tool_calls[1])

    def reply(request):
        said = moves([("look", "a"), ("look", "b")])(request)
        return {"answer": said} if request.role == "planner" else said

    office = World(reply, strategy=Strategy.default().insert("scout", scout, after="summarize", before="plan"))
    agent, _, result = await begin(office)
    assert result.response == "Not run. | b!"
    await assert_replays(agent, result, "u")


async def test_a_model_is_not_asked_while_a_call_is_under_way():
    async def hasty(run):
        (call,) = (await run.next_move()).tool_calls
        await run.gather(run.carry_out(call), run.next_move())

    office = World(moves([("pay", "a")]), delays=lambda _: 20, strategy=Strategy({"hasty": hasty}, {"hasty": "done"}))
    with pytest.raises(ConfigError, match="Await each one first"):
        await begin(office)
    assert office.model_calls == 1


async def test_a_worker_can_be_a_move():
    clerk = Agent("clerk", "Pays", tools=TOOLS, model=ScriptedModel(moves([("refund", "a")])))
    model, office = ScriptedModel([ToolCall("clerk", {"task": "Pay"}), "Paid."]), World(None)
    agent = PlanAndExecuteAgent(model=model, tools=[clerk.as_tool()], strategy=loop())
    paused = await agent.run("go", "u", thread_id="t", deps=office)
    result = await agent.thread("t", user_id="u", deps=office).approve(paused.pending[0].digest)
    assert (result.response, model.requests[-1].messages[-1].content, len(office.calls)) == ("Paid.", "a!", 1)
    await assert_replays(agent, result, "u")


async def test_an_endless_loop_meets_the_limit_on_steps():
    office = World(moves(*[[("pay", str(n))] for n in range(9)]), strategy=loop(), limits=Limits(steps=3))
    assert (await begin(office))[2].status == "stopped" and len(office.calls) == 3


async def test_quarantine_refuses_moves_since_the_planner_would_read_their_results():
    office = World(moves([("look", "a")]), strategy=loop(), plan_format="code", quarantine=True)
    with pytest.raises(ConfigError, match="quarantine"):
        await begin(office)
    assert office.model_calls == 0
