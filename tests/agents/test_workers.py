import asyncio
import itertools
import uuid

import pytest
from pydantic import BaseModel, Field, field_validator

from planner_core import (
    Agent,
    ConfigError,
    InDoubtError,
    Limits,
    PlanAndExecuteAgent,
    ProviderError,
    RAGSettings,
    Step,
    StoreError,
    ToolCall,
    ToolContext,
    tool,
)
from planner_core.machine.workers import MAX_DEPTH
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of, statuses


def give(step_id, agent, *needs):
    return Step(id=step_id, agent=agent, task=f"Do {step_id}", needs=list(needs))


def planning(*steps):
    return ScriptedModel(lambda request: plan(*steps) if request.role == "planner" else "Finished.")


def uses(name):
    """A model that calls one tool, and answers with its result."""
    return ScriptedModel(lambda r: r.messages[-1].content if r.messages[-1].role == "tool" else ToolCall(name))


def nested(action, **options):
    """A planner, whose worker is a planner, whose worker calls `action`."""
    clerk = Agent("clerk", model=uses(action.name), tools=[action])
    office = PlanAndExecuteAgent(name="office", model=planning(give("inner", "clerk")), workers=[clerk])
    return PlanAndExecuteAgent(model=planning(give("outer", "office")), workers=[office], **options)


async def test_each_worker_gets_what_it_needs_and_one_answer_is_written():
    shared = ScriptedModel(["fact A", "fact B", "the text"])
    workers = [Agent("finder", "Finds facts.", model=shared), Agent("writer", "Writes.", model=shared)]
    model = planning(give("s1", "finder"), give("s2", "finder", "s1"), give("s3", "writer", "s2"))
    agent = PlanAndExecuteAgent(model=model, workers=workers)
    result = await agent.run("Report on kettles.", "u", thread_id="t")
    assert "- finder: Finds facts." in model.requests[0].system
    brief = prompt_of(shared.requests[2])
    assert "kettles" in brief and "fact B" in brief and "Do s3" in brief and "fact A" not in brief
    assert all(text in prompt_of(model.requests[1]) for text in ("fact A", "fact B", "the text"))
    assert [step.agent for step in result.steps] == ["finder", "finder", "writer"]
    assert (result.usage.calls, result.usage.by_role["agent"].calls, result.usage.by_step["s2"].calls) == (5, 3, 1)
    await assert_replays(agent, result, "u")


def test_duplicate_workers_are_refused():
    with pytest.raises(ConfigError, match="the name 'twin'"):
        PlanAndExecuteAgent(workers=[Agent("twin", code="a"), Agent("twin", code="b")])


async def test_a_worker_with_no_model_uses_its_planners():
    model = ScriptedModel([plan(give("s1", "plain")), "From the worker.", "Done."])
    result = await PlanAndExecuteAgent(model=model, workers=[Agent("plain")]).run("Go.")
    assert result.steps[0].output == "From the worker."


async def test_a_typed_workers_fields_can_be_referred_to():
    counter = Agent("counter", model=ScriptedModel([{"count": 3}]), output_type=dict[str, int])
    model = planning(give("s1", "counter"), call("s2", "echo", value="{{s1.count}}"))
    agent = PlanAndExecuteAgent(model=model, workers=[counter], tools=[tool(lambda value: value, name="echo")])
    assert (await agent.run("Go.")).steps[1].output == 3


async def test_eight_workers_run_at_once_in_eight_slots():
    barrier = asyncio.Barrier(8)

    @tool(read_only=True)
    async def meet() -> int:
        return await barrier.wait()

    worker = Agent("worker", model=uses("meet"), tools=[meet])
    model = planning(*(give(f"s{n}", "worker") for n in range(8)))
    agent = PlanAndExecuteAgent(model=model, workers=[worker], limits=Limits(parallel=8))
    result = await agent.run("Go.", "u", thread_id="t")
    assert sorted(step.output for step in result.steps) == list("01234567")
    await assert_replays(agent, result, "u")


async def test_a_pause_two_levels_down_reaches_the_caller_and_resumes_in_place():
    sent = []

    @tool(needs_approval=True)
    def send(context: ToolContext[str]) -> str:
        sent.append((context.user_id, context.deps))
        return "sent"

    first = nested(send, limits=Limits(parallel=1))
    paused = await first.run("Go.", "u", thread_id="t")
    assert (paused.status, paused.pending[0].tool, statuses(paused)) == ("needs_approval", "send", {"outer": "waiting"})
    assert ((await first.run("ok", "u", thread_id="t")).status, sent) == ("needs_approval", [])

    second = nested(send, store=first.store)
    result = await second.thread("t", user_id="u", deps="mailer").approve(paused.pending[0].digest)
    assert (result.ok, sent, result.usage.calls) == (True, [("u", "mailer")], 6)
    assert sum(len(model.requests) for agent in (first, second) for model in agent._all_models()) == 6
    await assert_replays(second, result, "u")


async def test_a_nested_planners_plan_is_approved_from_the_top():
    done = []
    act = tool(lambda: done.append(1), name="act")
    office = PlanAndExecuteAgent(name="office", model=planning(call("s1", "act")), tools=[act], approval="chat")
    agent = PlanAndExecuteAgent(model=planning(give("s1", "office")), workers=[office])
    paused = await agent.run("Go.", "u", thread_id="t")
    assert (paused.pending[0].kind, done) == ("plan", [])
    assert ((await agent.run("yes", "u", thread_id="t")).ok, done) == (True, [1])


async def test_a_doubt_inside_a_worker_is_settled_from_the_top():
    attempts = []

    @tool
    def pay() -> str:
        attempts.append(1)
        raise InDoubtError("the bank hung up")

    agent = nested(pay)
    paused = await agent.run("Go.", "u", thread_id="t")
    assert (paused.status, statuses(paused)) == ("in_doubt", {"outer": "in_doubt"})
    result = await agent.thread("t", user_id="u").settle(paused.pending[0].id, output="paid")
    assert (result.ok, attempts) == (True, [1])


async def test_a_fault_inside_a_worker_is_resumed_without_repeating_its_effect():
    done = []
    model = ScriptedModel([ToolCall("act"), ProviderError("down"), "Acted."])
    worker = Agent("worker", model=model, tools=[tool(lambda: done.append(1), name="act")])
    agent = PlanAndExecuteAgent(model=planning(give("s1", "worker")), workers=[worker])
    with pytest.raises(ProviderError) as fault:
        await agent.run("Go.", "u", thread_id="t")
    assert fault.value.result.usage.calls == 2
    result = await agent.thread("t", user_id="u").resume()
    assert (result.steps[0].output, done, result.usage.calls) == ("Acted.", [1], 4)


@pytest.mark.parametrize(("limit", "value"), [("model_calls", 3), ("steps", 2), ("tokens", 1)])
async def test_the_callers_limits_hold_at_every_depth(limit, value):
    agent = nested(tool(lambda: "x", name="look", idempotent=True), limits=Limits(**{limit: value}))
    result = await agent.run("Go.", "u", thread_id="t")
    assert (result.status, result.stop_reason) == ("stopped", limit)
    assert result.usage.calls <= 3
    await assert_replays(agent, result, "u")


async def test_events_say_where_they_happen_and_only_the_answer_is_streamed():
    agent = nested(tool(lambda: "inner text", name="look", idempotent=True))
    events = [event async for event in agent.stream("Go.", stream_mode="events")]
    started = [(event.path, event.step.id) for event in events if event.type == "step_started"]
    finished = [(event.path, event.step.id) for event in events if event.type == "step_finished"]
    assert started == finished[::-1] == [("", "outer"), ("outer", "inner"), ("outer/inner", "c1")]
    assert sum(event.type == "model_called" for event in events) == events[-1].usage.calls == 6
    assert "".join(event.text for event in events if event.type == "text_delta") == "Finished."


async def test_a_workers_tool_that_cancels_itself_fails_only_that_step():
    @tool(idempotent=True)
    async def quit_early() -> None:
        raise asyncio.CancelledError

    workers = [
        Agent("bad", model=uses("quit_early"), tools=[quit_early]),
        Agent("good", model=ScriptedModel(["Fine."])),
    ]
    agent = PlanAndExecuteAgent(model=planning(give("s1", "bad"), give("s2", "good")), workers=workers, on_error="skip")
    result = await agent.run("Go.", "u", thread_id="t")
    assert (result.status, result.ok, statuses(result)) == ("done", False, {"s1": "failed", "s2": "done"})
    await assert_replays(agent, result, "u")


async def test_a_worker_whose_output_stays_invalid_fails_only_its_step():
    worker = Agent("worker", model=ScriptedModel(lambda _: "words"), output_type=int)
    result = await PlanAndExecuteAgent(model=planning(give("s1", "worker")), workers=[worker]).run("Go.")
    assert (result.status, statuses(result)) == ("done", {"s1": "failed"})


@pytest.mark.parametrize(("levels", "reached"), [(MAX_DEPTH, True), (MAX_DEPTH + 1, False)])
async def test_depth_is_bounded(levels, reached):
    bottom = ScriptedModel(["At the bottom."])
    agent = Agent("level0", model=bottom)
    for n in range(1, levels + 1):
        agent = PlanAndExecuteAgent(name=f"level{n}", model=planning(give("s1", agent.name)), workers=[agent])
    result = await agent.run("Go.")
    assert (result.status, result.ok, bool(bottom.requests)) == ("done", reached, reached)


@pytest.mark.parametrize("options", [{"disabled": True}, {"enable_on_sections": ["shop"]}])
async def test_an_unavailable_worker_is_not_planned_for(options):
    unused, model = ScriptedModel([]), planning(give("s1", "absent"))
    agent = PlanAndExecuteAgent(model=model, workers=[Agent("absent", model=unused, **options)])
    result = await agent.run("Go.", section="blog")
    assert "absent" not in model.requests[0].system
    assert (result.stop_reason, unused.requests) == ("invalid_plan", [])
    with pytest.raises(ConfigError, match="absent"):
        await agent.run("Go.", plan=plan(give("s1", "absent")), section="blog")


class FailsOnce(MemoryStore):
    def __init__(self, appends):
        super().__init__()
        self.left = appends

    async def append(self, *args, **options):
        self.left -= 1
        if self.left == -1:
            raise StoreError("the disk is gone")
        return await super().append(*args, **options)


@pytest.mark.slow
async def test_a_team_resumes_from_every_record(tmp_path):
    (tmp_path / "help.md").write_text("Do it by rail.")

    def team(store):
        echo = ScriptedModel(lambda request: request.messages[0].content)
        expert = Agent("expert", model=echo, context_node_ids=["rate"], rag_settings=RAGSettings(tmp_path))
        desk = Agent("desk", model=uses("transfer_to_expert"), handoffs=[expert])
        office = PlanAndExecuteAgent(name="office", model=planning(give("s1", "desk")), workers=[desk])
        model = planning(give("s1", "office"), give("s2", "desk"))
        return PlanAndExecuteAgent(model=model, workers=[office, desk], nodes={"rate": 0.21}, store=store)

    whole = await team(None).run("Go by rail.")
    assert "0.21" in whole.steps[1].output and "help.md, line 1" in whole.steps[1].output
    for appends in itertools.count(1):
        store = FailsOnce(appends)
        try:
            await team(store).run("Go by rail.", "u", thread_id="t")
            break
        except StoreError:
            result = await team(store).thread("t", user_id="u").resume()
        assert (result.steps, result.usage.calls) == (whole.steps, whole.usage.calls)
        await assert_replays(team(store), result, "u")
    assert appends > 20


class Ticket(BaseModel):
    email: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)

    @field_validator("email")
    @classmethod
    def tidy(cls, email):
        return email.strip()


@pytest.mark.parametrize("kind", [Agent, PlanAndExecuteAgent])
async def test_a_typed_worker_gives_its_validated_value_and_the_same_one_on_replay(kind):
    replies = ScriptedModel([{"answer": {"email": " a@x.org "}}, {"answer": None}])
    worker = kind(name="clerk", model=replies, output_type=Ticket | None)
    file = tool(lambda **ticket: ticket, name="file")
    steps = plan(give("a", "clerk"), call("b", "file", email="{{a.email}}", id="{{a.id}}"), give("c", "clerk", "b"))
    agent = PlanAndExecuteAgent(model=ScriptedModel([steps, "done"]), tools=[file], workers=worker, store="memory")
    result = await agent.run("go")
    ticket, filed, nothing = (step.output for step in result.steps)
    assert (filed, ticket["email"], nothing) == (ticket, "a@x.org", None)
    await assert_replays(agent, result)


@pytest.mark.parametrize("way", ["workers", "agents_as_tool", "handoffs"])
async def test_an_agent_s_template_applies_however_it_gets_the_request(way):
    model = ScriptedModel(["Bonjour"])
    translator = Agent("translator", model=model, user_prompt="In {language}: {input}")
    kind, reply = {
        "workers": (PlanAndExecuteAgent, plan(give("a", "translator"))),
        "agents_as_tool": (Agent, ToolCall("translator", {"task": "Hello"})),
        "handoffs": (Agent, ToolCall("transfer_to_translator")),
    }[way]
    agent = kind(model=ScriptedModel([reply, "done"]), store="memory", **{way: [translator]})
    with pytest.raises(ConfigError, match="language"):
        await agent.run("Hello")
    result = await agent.run("Hello", variables={"language": "French", "unused": "private"})
    assert model.requests[0].messages[0].content.startswith("In French: ")
    assert "private" not in (await agent.store.read(result.thread_id))[0]
    await assert_replays(agent, result)


@pytest.mark.parametrize("approved", [True, False])
async def test_an_agent_as_a_tool_can_wait_for_approval(approved):
    model = ScriptedModel(["Paid."])
    payer = Agent("payer", model=model).as_tool(needs_approval=True)
    agent = Agent(model=ScriptedModel([ToolCall("payer", {"task": "Pay 900"}), "done"]), tools=[payer])
    (item,) = (await agent.run("go", "u", thread_id="t")).pending
    assert (item.args, model.requests) == ({"task": "Pay 900"}, [])
    thread = agent.thread("t", user_id="u")
    result = await (thread.approve(item.digest, args={"task": "Pay 9"}) if approved else thread.reject(item.digest))
    assert [request.messages[0].content for request in model.requests] == ["Pay 9"] * approved
    await assert_replays(agent, result, "u")


async def test_the_planner_is_told_that_a_person_rejected_its_worker_s_plan():
    script, pay = ScriptedModel([plan(call("p", "pay"))]), tool(lambda: 1, name="pay")
    payer = PlanAndExecuteAgent(name="payer", model=script, tools=[pay], approval="plan")
    agent = PlanAndExecuteAgent(model=ScriptedModel([plan(give("a", "payer")), "Not paid."]), workers=[payer])
    paused = await agent.run("go", "u", thread_id="t")
    result = await agent.thread("t", user_id="u").reject(paused.pending[0].digest)
    assert "A person rejected the plan of 'payer'" in result.steps[0].error
