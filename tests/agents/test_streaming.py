import asyncio
import contextlib
import json

import pytest

from planner_core import (
    Agent,
    ConfigError,
    Limits,
    PlanAndExecuteAgent,
    ProviderError,
    Reply,
    Result,
    Step,
    ThreadAccessError,
    ToolCall,
    tool,
)
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan


@tool(idempotent=True)
def double(number: int) -> int:
    """Twice a number."""
    return 2 * number


CHAIN = plan(
    Step(id="s1", task="Double 2", tool="double", args={"number": 2}),
    Step(id="s2", task="Double that", tool="double", args={"number": "{{s1}}"}),
)


def agent_of(*replies, tools=(double,), **options):
    return PlanAndExecuteAgent(model=ScriptedModel(replies), tools=list(tools), **options)


async def streamed(agent, mode="updates", text="Go", **options):
    return [item async for item in agent.stream(text, "u1", stream_mode=mode, **options)]


def nodes(updates):
    return [node for (node,) in updates]


def text_of(events):
    text = ""
    for event in events:
        text = "" if event.type == "text_reset" else text + event.text if event.type == "text_delta" else text
    return text


def step_events(events):
    return [(event.type, event.path, event.step.id) for event in events if event.type.startswith("step_")]


async def test_updates_name_each_node_and_carry_its_fields():
    updates = await streamed(agent_of(CHAIN, "It is 8."))
    assert nodes(updates) == ["summarize_conversation", "planner", "agent", "agent", "replan"]
    summary, planner, first, second, last = (value for update in updates for value in update.values())
    assert summary is None
    assert [(step.plan_step, step.tool_type.value) for step in planner.pop("plan")] == [
        ("Double 2", "double"),
        ("Double that", "double"),
    ]
    assert planner == {"user_facing_status_message": "Working on: Double 2", "response": None, "past_steps": []}
    assert first == {"past_steps": [("Double 2", "4")]}
    assert second == {"past_steps": [("Double 2", "4"), ("Double that", "8")]}
    assert [(message.type, message.content) for message in last.pop("messages")] == [("ai", "It is 8.")]
    assert last == {"response": "It is 8.", "user_facing_status_message": None}


async def test_every_step_alternates_agent_and_replan():
    updates = await streamed(agent_of(CHAIN, plan(), "It is 8.", replan="every_step"))
    assert nodes(updates) == ["summarize_conversation", "planner", "agent", "replan", "agent", "replan"]
    assert [step.plan_step for step in updates[3]["replan"]["plan"]] == ["Double that"]
    assert updates[3]["replan"].keys() == {"plan", "user_facing_status_message"}


async def test_a_failure_and_its_replan_are_reported():
    def broken() -> str:
        raise OSError("no route")

    failing = plan(call("s1", "broken"), call("s2", "double", number="{{s1}}"))
    updates = await streamed(agent_of(failing, plan(call("s3", "double", number=1)), "2", tools=[broken, double]))
    assert nodes(updates)[2:] == ["agent", "replan", "agent", "replan"]
    assert updates[-2]["agent"]["past_steps"] == [("broken", "OSError: no route"), ("double", "2")]


@pytest.mark.parametrize("name", ["files.read", "_private_", "mro", "name", "llm"])
async def test_any_tool_name_can_be_a_tool_type(name):
    steps = plan(call("s1", name), Step(id="s2", task="Think " * 100))
    updates = await streamed(agent_of(steps, "Hm.", "Done.", tools=[tool(name=name)(lambda: 1)]))
    assert [step.tool_type for step in updates[1]["planner"]["plan"]] == [name, "llm"]
    assert len(updates[1]["planner"]["user_facing_status_message"]) <= 100


@pytest.mark.parametrize(
    ("replies", "options", "middle", "status"),
    [
        (["Hello."], {}, ["planner"], None),
        ([CHAIN], {"approval": "plan"}, ["planner"], "Waiting for approval"),
        ([CHAIN], {"limits": Limits(steps=1)}, ["planner", "agent"], "Stopped"),
        ([CHAIN], {"limits": Limits(model_calls=1), "replan": "every_step"}, ["planner", "agent"], "Stopped"),
    ],
)
async def test_the_last_update_is_always_a_replan_with_the_response(replies, options, middle, status):
    agent = agent_of(*replies, **options)
    updates = await streamed(agent, thread_id="t")
    assert nodes(updates) == ["summarize_conversation", *middle, "replan"]
    last = updates[-1]["replan"]
    assert last["response"] == (await agent.thread("t", user_id="u1").result()).response
    assert last["user_facing_status_message"].startswith(status) if status else not last["user_facing_status_message"]


async def test_values_are_snapshots_of_the_whole_state():
    first, *states = await streamed(agent_of(CHAIN, "It is 8."), "values")
    assert (first.keys(), first["user_id"], first["messages"][0].content) == ({"messages", "user_id"}, "u1", "Go")
    for state in states:
        assert state.keys() == {"messages", "user_id", "plan", "past_steps", "user_facing_status_message", "response"}
    assert [(len(state["past_steps"]), len(state["messages"]), state["response"]) for state in states] == [
        (0, 1, None),
        (1, 1, None),
        (2, 1, None),
        (2, 2, "It is 8."),
    ]


async def test_a_plain_agent_streams_in_every_mode():
    def agent():
        return Agent(model=ScriptedModel([ToolCall("double", {"number": 2}), "It is 4."]), tools=[double])

    assert nodes(await streamed(agent())) == ["agent", "replan"]
    last = (await streamed(agent(), "values"))[-1]
    assert (last["past_steps"], last["plan"], last["response"]) == ([("double", "4")], [], "It is 4.")
    assert text_of(await streamed(agent(), "events")) == "It is 4."


async def test_events_are_typed_json_and_end_with_the_result():
    agent, heard = agent_of(CHAIN, 'It is "8", \ud83d surely.'), []
    events = await streamed(agent, "events", thread_id="t", on_event=heard.append)
    assert heard == events
    assert [json.loads(event.to_json().encode())["type"] for event in events] == [event.type for event in events]
    assert step_events(events) == [(kind, "", id) for id in ("s1", "s2") for kind in ("step_started", "step_finished")]
    assert [event.step.status for event in events if event.type == "step_started"] == ["waiting", "waiting"]
    assert [event.plan for event in events if event.type == "plan_made"] == [CHAIN]
    assert [event.role for event in events if event.type == "model_called"] == ["planner", "replanner"]
    assert isinstance(events[-1], Result) and text_of(events) == events[-1].response
    await assert_replays(agent, events[-1], "u1")


async def test_a_workers_steps_have_a_path_and_are_no_updates_or_text():
    def agent():
        worker = Agent("sums", model=ScriptedModel([ToolCall("double", {"number": 2}), "Inner 4."]), tools=[double])
        return agent_of(plan(Step(id="s1", agent="sums", task="Double 2")), "Outer 4.", workers=[worker])

    events = await streamed(agent(), "events")
    assert [path for _, path, _ in step_events(events)] == ["", "s1", "s1", ""]
    assert "".join(event.text for event in events if event.type == "text_delta") == "Outer 4."
    assert [u["agent"] for u in await streamed(agent()) if "agent" in u] == [{"past_steps": [("Double 2", "Inner 4.")]}]


@pytest.mark.parametrize("mode", ["updates", "values", "events"])
async def test_each_item_comes_while_the_turn_is_still_running(mode):
    seen = asyncio.Event()

    @tool(idempotent=True)
    async def wait_for_reader() -> str:
        await seen.wait()
        return "released"

    steps = plan(call("s1", "double", number=21), call("s2", "wait_for_reader"))
    async for item in agent_of(steps, "Done.", tools=[double, wait_for_reader]).stream("Go", stream_mode=mode):
        if "'42'" in repr(item) or "output=42" in repr(item):
            seen.set()
    assert "Done." in repr(item)


async def test_text_arrives_before_the_model_has_finished_and_a_retry_does_not_double_it():
    seen = asyncio.Event()

    class Faltering:
        name, calls = "faltering", 0

        async def complete(self, request, on_text=None):
            self.calls += 1
            if self.calls == 1:
                on_text('{"answer": "Perhaps')
                await seen.wait()
                raise ProviderError("overloaded", retryable=True, retry_after=0)
            on_text('{"answer": "Yes."}')
            return Reply('{"answer": "Yes."}')

    events = []
    async for event in PlanAndExecuteAgent(model=Faltering()).stream("Well?", stream_mode="events"):
        events.append(event)
        if event.type == "text_delta":
            seen.set()
    assert [getattr(event, "text", None) for event in events if "text" in event.type] == ["Perhaps", None, "Yes."]


async def test_an_async_listener_hears_everything_in_order_before_run_returns():
    quick, slow = [], []

    async def listen(event):
        for _ in range(50 - len(quick)):  # earlier events take longer
            await asyncio.sleep(0)
        slow.append(event.type)

    await agent_of(CHAIN, "It is 8.").run("Go", on_event=lambda event: quick.append(event.type) or listen(event))
    assert slow == quick and slow[-1] == "result"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_failing_listener_does_not_fail_the_turn(caplog, is_async):
    def fail(event):
        raise RuntimeError("the socket closed")

    async def fail_later(event):
        fail(event)

    assert (await agent_of(CHAIN, "It is 8.").run("Go", on_event=fail_later if is_async else fail)).ok
    assert "the socket closed" in caplog.text


async def test_after_an_approval_a_listener_hears_only_what_is_new():
    agent, before, after = agent_of(CHAIN, "It is 8.", approval="plan"), [], []
    paused = await agent.run("Go", "u1", thread_id="t", on_event=before.append)
    result = await agent.thread("t", user_id="u1", on_event=after.append).approve(paused.pending[0].digest)
    assert (before[-1], step_events(before), text_of(before)) == (paused, [], paused.response)
    assert (after[-1], len(step_events(after)), text_of(after)) == (result, 4, "It is 8.")
    assert [event.role for event in after if event.type == "model_called"] == ["replanner"]
    assert "plan_made" not in [event.type for event in after]


async def test_a_yes_in_chat_streams_the_rest_of_the_turn():
    agent = agent_of(CHAIN, "It is 8.", approval="chat")
    await streamed(agent, thread_id="t")
    assert nodes(await streamed(agent, text="yes", thread_id="t")) == ["agent", "agent", "replan"]


async def test_a_fault_is_raised_after_the_earlier_events_and_a_resume_reports_the_rest():
    agent, before, after = agent_of(CHAIN, ProviderError("down"), "It is 8."), [], []
    with pytest.raises(ProviderError, match="down"):
        async for event in agent.stream("Go", "u1", stream_mode="events", thread_id="t"):
            before.append(event)
    result = await agent.thread("t", user_id="u1", on_event=after.append).resume()
    assert (len(step_events(before)), step_events(after)) == (4, [])
    assert (text_of(after), after[-1]) == ("It is 8.", result)


@pytest.mark.parametrize("how", ["aclose", "break", "cancel"])
async def test_leaving_early_cancels_the_turn_but_a_started_effect_is_finished_and_recorded(how):
    started, release, paid = asyncio.Event(), asyncio.Event(), []

    async def pay(amount: int) -> str:
        started.set()
        await release.wait()
        paid.append(amount)
        return "receipt"

    async def read():
        async for _ in agent.stream("Pay", "u1", thread_id="t"):
            if how == "break":
                await started.wait()
                break

    async def read_and_close():
        async with contextlib.aclosing(agent.stream("Pay", "u1", thread_id="t")) as stream:
            await anext(stream)
            await started.wait()

    agent = agent_of(plan(call("s1", "pay", amount=1), call("s2", "pay", amount=2)), "Paid.", tools=[pay])
    reader = asyncio.create_task(read_and_close() if how == "aclose" else read())
    await started.wait()
    if how == "cancel":
        reader.cancel()
    for _ in range(20):  # let the reader leave, and the loop close an abandoned generator
        await asyncio.sleep(0)
    release.set()
    await asyncio.wait([reader])
    await agent.aclose()
    thread = agent.thread("t", user_id="u1")
    result = await thread.result()
    assert (result.status, paid) == ("cancelled", [1])
    assert [(step.status, step.output) for step in result.steps] == [("done", "receipt"), ("stopped", None)]
    assert ((await thread.resume()).response, paid) == ("Paid.", [1, 2])


async def test_leaving_early_cuts_a_look_up_short():
    @tool(idempotent=True)
    async def hang() -> None:
        await asyncio.Event().wait()

    agent = agent_of(plan(call("s1", "hang")), tools=[hang])
    async with contextlib.aclosing(agent.stream("Go", "u1", stream_mode="events", thread_id="t")) as events:
        async for event in events:
            if event.type == "step_started":
                break
    assert (await agent.thread("t", user_id="u1").result()).status == "cancelled"


@pytest.mark.parametrize("mode", ["updates", "values", "events"])
async def test_another_users_thread_streams_nothing_of_theirs(mode):
    agent, items = agent_of("A private answer."), []
    await agent.run("A private question.", "u2", thread_id="t")
    with pytest.raises(ThreadAccessError):
        async for item in agent.stream("Go", "u1", stream_mode=mode, thread_id="t"):
            items.append(item)
    assert "private" not in repr(items)


async def test_an_unknown_mode_or_option_is_refused():
    with pytest.raises(ConfigError, match="'updates', 'values', 'events'"):
        await streamed(agent_of(), "messages")
    with pytest.raises(ConfigError, match="Did you mean 'thread_id'"):
        await streamed(agent_of(), threadid="t")


async def test_a_step_with_no_task_goes_by_its_tools_name():
    _, planner, step, _ = await streamed(agent_of(plan(call("s1", "double", number=4711)), "Done."))
    assert planner["planner"]["user_facing_status_message"] == "Working on: double"
    assert planner["planner"]["plan"][0].plan_step == step["agent"]["past_steps"][0][0] == "double"
