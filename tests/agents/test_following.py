"""`start`, `follow`, and the events that a trace is made from."""

import asyncio
import contextvars

import pytest

from planner_core import Agent, ConfigError, Plan, PlanAndExecuteAgent, Step, ThreadBusyError, ToolCall, tool
from planner_core.events import TextDelta, WorkFinished, WorkStarted, detailed
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import call, plan


@tool
def pay(n: int) -> str:
    return f"paid {n}"


@tool(needs_approval=True)
def refund(n: int) -> str:
    return f"refunded {n}"


@tool(read_only=True)
def numbers() -> list[int]:
    return [1, 2]


def agent_for(*replies, tools=(), **options):
    return PlanAndExecuteAgent(model=ScriptedModel(replies), tools=[pay, refund, numbers, *tools], **options)


async def followed(thread, after=0):
    return [event async for event in thread.follow(after)]


async def test_a_follower_who_leaves_and_comes_back_elsewhere_misses_nothing(tmp_path):
    go, store = asyncio.Event(), f"sqlite:///{tmp_path}/runs.db"

    async def slow() -> str:
        await go.wait()
        return "late"

    steps = plan(call("s1", "pay", n=1), call("s2", "slow"), call("s3", "pay", n=3))
    thread = await agent_for(steps, "All paid.", tools=[slow], store=store).start("Pay", "u")
    early = []
    async for event in thread.follow():
        early.append(event)
        if event.type == "step_finished":
            break
    elsewhere = Agent(store=store).thread(thread.thread_id, user_id="u")
    following = asyncio.create_task(followed(elsewhere, len(early)))
    await asyncio.sleep(0.05)
    go.set()
    events = early + await following
    assert events == await followed(elsewhere)
    assert [e.step.id for e in events if e.type == "step_finished"] == ["s1", "s2", "s3"]
    assert [e.type for e in events[:3]] == ["model_called", "plan_made", "step_started"]
    assert (events[-1].ok, events[-1].response) == (True, "All paid.")
    assert [e.time for e in events[:-1]] == sorted(e.time for e in events[:-1]) != [0] * (len(events) - 1)
    assert await followed(elsewhere, 1000) == events[-1:]


async def test_positions_hold_across_a_pause():
    thread = await agent_for(plan(call("s1", "pay", n=1), call("s2", "refund", n=1)), "Done.").start("Go")
    before = await followed(thread)
    assert before[-1].status == "needs_approval"
    await thread.approve(before[-1].pending[0].digest)
    whole = await followed(thread)
    assert whole[: len(before) - 1] == before[:-1]
    assert whole[len(before) - 1].after == "needs_approval"
    assert [e.name for e in await followed(thread, len(before)) if e.type == "work_started"] == ["refund"]


async def test_every_step_of_a_program_or_a_tool_loop_is_reported_once():
    program = Plan.from_code("ns = numbers()\nfor n in ns:\n    pay(n)\nanswer('ok')")
    loop = Agent(model=ScriptedModel([ToolCall("pay", {"n": 1}), "ok"]), tools=[pay])
    for agent, ids in [(agent_for(program, plan_format="code"), ["s1", "s2", "s3"]), (loop, ["c1"])]:
        events = await followed(await agent.start("Go"))
        assert [e.step.id for e in events if e.type == "step_finished"] == ids
        assert [e.output for e in events if e.type == "work_finished"] == [each.output for each in events[-1].calls]


async def test_start_raises_what_keeps_a_turn_from_beginning_and_logs_a_later_fault(caplog):
    agent = Agent(model=ScriptedModel([lambda: None]))
    with pytest.raises(ConfigError, match="Did you mean 'thread_id'"):
        await agent.start("Go", "u", threadid="t")
    agent = Agent(model=ScriptedModel(lambda _: asyncio.sleep(0.05, ValueError("no"))))
    thread = await agent.start("Go", "u", thread_id="t")
    with pytest.raises(ThreadBusyError):
        await agent.start("Again", "u", thread_id="t")
    assert (await followed(thread))[-1].status == "failed"
    assert "thread 't' has failed" in caplog.text


async def test_events_have_the_time_and_the_thread_and_still_compare_equal():
    events, clock = [], InstantClock()
    await agent_for("Hi", clock=clock).run("Hi", "u", thread_id="t", on_event=events.append)
    assert {(event.time, event.thread_id) for event in events[:-1]} == {(clock.time(), "t")}
    assert TextDelta(text="Hi") in events
    assert TextDelta(text="Ho") not in events


async def test_a_detailed_listener_hears_of_live_work_once_and_others_never_do():
    spans, plain = [], []
    clerk = Agent("clerk", model=ScriptedModel([ToolCall("pay", {"n": 9}), "paid"]), tools=[pay])
    each = Step(id="s2", tool="pay", args={"n": "{{item}}"}, for_each="{{s1}}")
    steps = plan(call("s1", "numbers"), each, Step(id="s3", agent="clerk", task="Pay"), call("s4", "refund", n=1))
    agent = agent_for(steps, "Done.", workers=[clerk], on_event=detailed(spans.append))
    paused = await agent.run("Go", "u", thread_id="t", on_event=plain.append)
    await agent.thread("t", user_id="u").approve(paused.pending[0].digest)
    started = [(e.work, e.name) for e in spans if isinstance(e, WorkStarted)]
    assert started == [
        *[("turn", "Agent"), ("model", "scripted"), ("tool", "numbers")],
        *[("item", "s2"), ("tool", "pay")] * 2,
        *[("worker", "clerk"), ("model", "scripted"), ("tool", "pay"), ("model", "scripted")],
        *[("turn", "Agent"), ("tool", "refund"), ("model", "scripted")],
    ]
    finished = [e for e in spans if isinstance(e, WorkFinished)]
    assert sorted((e.work, e.name) for e in finished) == sorted(started)
    assert [e.status for e in finished if e.work == "turn"] == ["halted", "done"]
    assert not any(isinstance(event, WorkStarted | WorkFinished) for event in plain)
    assert all(event.to_json() for event in spans)


async def test_a_tool_sees_what_a_detailed_listener_sets():
    current = contextvars.ContextVar("current")

    def where() -> str:
        return current.get()

    def listen(event):
        if isinstance(event, WorkStarted):
            current.set(event.key)

    result = await agent_for(plan(call("s1", "where")), "Done.", tools=[where]).run("Go", on_event=detailed(listen))
    assert result.steps[0].output == result.calls[0].key


async def test_starting_an_earlier_turn_again_follows_that_turn():
    agent = Agent(model=ScriptedModel(["One", "Two"]))
    for turn_id in "12":
        await agent.run("Go", "u", thread_id="t", turn_id=turn_id)
    thread = await agent.start("Go", "u", thread_id="t", turn_id="1")
    events = [event async for event in thread.follow()]
    assert (events[-1].response, (await thread.result()).response) == ("One", "One")
    with pytest.raises(ConfigError, match="others have followed"):
        await thread.undo()


@pytest.mark.parametrize("on_error", ["stop", "skip", "undo"])
async def test_a_call_that_is_settled_as_failed_ends_its_item_for_listeners_and_followers_alike(on_error):
    @tool(undo=lambda output, n: None)
    def wire(n: int) -> None:
        if n == 2:
            raise TimeoutError

    def ended(events, kind):
        return [getattr(event, kind).status for event in events if event.type == f"{kind}_finished"]

    agent, heard = PlanAndExecuteAgent(tools=[wire], on_error=on_error), []
    program = Plan.from_code("for n in [1, 2]:\n    wire(n)")
    paused = await agent.run("Pay", "u", thread_id="t", plan=program, on_event=heard.append)
    thread = agent.thread("t", user_id="u", on_event=heard.append)
    early = (await followed(thread))[:-1]
    result = await thread.settle(paused.pending[0].id, error="It never arrived.")
    late = await followed(thread)
    assert late[: len(early)] == early
    assert ended(heard, "item") == ended(late, "item") == ["done", "failed"]
    assert ended(heard, "step") == ended(late, "step") == ["in_doubt", result.steps[0].status]
