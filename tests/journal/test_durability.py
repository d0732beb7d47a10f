"""Doubt, takeover, cancellation, deploys and store faults."""

import asyncio
import dataclasses
import datetime
import json

import pytest

from planner_core import (
    Agent,
    ApprovalError,
    Clock,
    ConfigError,
    InDoubtError,
    Limits,
    PlanAndExecuteAgent,
    ProviderError,
    ReplayError,
    Step,
    StoreError,
    Strategy,
    ThreadAccessError,
    ThreadBusyError,
    ToolCall,
    tool,
)
from planner_core.journal.log import OUTAGE_WAITS
from planner_core.storage.memory import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of, statuses
from tests.journal.crashing import DyingStore


def planning(*steps):
    return ScriptedModel(lambda request: plan(*steps) if request.role == "planner" else "done")


class PatientClock(Clock):
    async def sleep(self, seconds):
        await asyncio.Event().wait()


class Till:
    """A payment tool that can be held in mid-call."""

    def __init__(self, held=False, error=None, store=None, clock=None, **options):
        self.paid = []
        self.entered, self.released = asyncio.Event(), asyncio.Event()
        if not held:
            self.released.set()

        async def pay(n: int):
            self.paid.append(n)
            self.entered.set()
            await self.released.wait()
            if error and len(self.paid) == 1:
                raise error
            return f"receipt {n}"

        self.model = planning(call("s1", "pay", n=1), call("s2", "pay", n=2))
        self.options = {"model": self.model, "tools": [tool(pay, **options)], "store": store or MemoryStore()}
        self.agent = PlanAndExecuteAgent(**self.options, clock=clock or Clock())
        self.thread = self.agent.thread("t", user_id="u")

    def run(self, **options):
        return self.agent.run("pay", "u", thread_id="t", **options)

    async def start(self, **options):
        task = asyncio.create_task(self.run(**options))
        await self.entered.wait()
        return task


@pytest.mark.parametrize(
    "options", [{"error": InDoubtError("lost")}, {"error": TimeoutError()}, {"held": True, "timeout": 0.01}]
)
async def test_an_effect_with_no_known_outcome_is_in_doubt(options):
    till = Till(**options)
    result = await till.run()
    assert (result.status, statuses(result)) == ("in_doubt", {"s1": "in_doubt", "s2": "waiting"})
    assert (await till.thread.resume(), till.paid) == (result, [1])
    with pytest.raises(ThreadBusyError, match="settle"):
        await till.run()
    await assert_replays(till.agent, result, "u")


async def test_a_look_up_that_times_out_just_fails():
    result = await Till(held=True, timeout=0.01, idempotent=True).run()
    assert "timed out after 0.01 s" in result.steps[0].error


@pytest.mark.parametrize(
    ("word", "paid", "output"),
    [({"output": None}, [1, 2], None), ({"retry": True}, [1, 1, 2], "receipt 1"), ({"error": "declined"}, [1], None)],
)
async def test_settling(word, paid, output):
    till = Till(error=InDoubtError())
    (item,) = (await till.run()).pending
    with pytest.raises(ConfigError, match="exactly one"):
        await till.thread.settle(item.id)
    result = await till.thread.settle(item.id, by="ops", **word)
    assert (till.paid, result.steps[0].output, result.ok) == (paid, output, "error" not in word)
    with pytest.raises(ApprovalError, match="in doubt"):
        await till.thread.settle(item.id, retry=True)
    await assert_replays(till.agent, result, "u")


async def test_a_retry_is_good_for_one_attempt():
    def pay():
        attempts.append(1)
        raise InDoubtError

    attempts = []
    agent = PlanAndExecuteAgent(model=planning(call("s1", "pay")), tools=[pay])
    await agent.run("go", "u", thread_id="t")
    thread = agent.thread("t", user_id="u")
    assert (await thread.settle("s1", retry=True)).status == (await thread.resume()).status == "in_doubt"
    assert len(attempts) == 2


async def test_a_takeover_fences_the_first_runner_and_starts_no_tool_again():
    till = Till(held=True)
    first = await till.start()
    assert (await till.thread.result()).status == "running"
    with pytest.raises(ThreadBusyError, match=r"resume\(\)"):
        await till.run()
    assert (await till.thread.resume()).status == "in_doubt"
    till.released.set()
    with pytest.raises(ThreadBusyError):
        await first
    assert till.paid == [1]


async def test_a_repeated_turn_id_acts_once(store):
    till = Till(store=store)
    first = await till.run(turn_id="job")
    await till.run(turn_id="other job")
    assert (await till.run(turn_id="job"), till.paid) == (first, [1, 2, 1, 2])
    assert await till.agent.run("pay", "u", turn_id="alone") == await till.agent.run("pay", "u", turn_id="alone")
    await till.agent.run("pay", turn_id="anonymous")
    with pytest.raises(ConfigError, match="give a user_id"):
        await till.agent.run("pay", turn_id="anonymous")
    assert len(till.paid) == 8


async def test_a_request_retried_while_it_runs_waits_for_it():
    till = Till(held=True)
    first = await till.start(turn_id="job")
    second = asyncio.create_task(till.run(turn_id="job"))
    for _ in range(10):
        await asyncio.sleep(0)
    till.released.set()
    assert (await first).ok
    assert (await second, till.paid) == (await first, [1, 2])


async def test_two_requests_with_one_turn_id_at_the_same_instant_get_one_result(store):
    till = Till(store=store)
    first, second = await asyncio.gather(till.run(turn_id="job"), till.run(turn_id="job"))
    assert (first.ok, second, till.paid) == (True, first, [1, 2])


async def test_a_repeated_request_does_not_take_over_from_an_approval(store):
    @tool(needs_approval=True)
    async def pay() -> None:
        await asyncio.sleep(0.05)

    agent = PlanAndExecuteAgent(model=ScriptedModel([plan(call("a", "pay")), "done"]), tools=[pay], store=store)
    ids = {"user_id": "u", "thread_id": "t", "turn_id": "job"}
    (item,) = (await agent.run("pay", **ids)).pending
    approved, repeated = await asyncio.gather(
        agent.thread("t", user_id="u").approve(item.digest), agent.run("pay", **ids)
    )
    assert approved.ok and repeated.status in ("done", "needs_approval")


@pytest.mark.parametrize("then", ["run", "resume"])
async def test_the_move_after_a_stream_was_left_waits_until_its_turn_has_stopped(then):
    paid = []

    async def pay() -> None:
        await asyncio.sleep(0.01)
        paid.append(1)

    model = ScriptedModel([plan(call("a", "pay")), "done"])
    agent = PlanAndExecuteAgent(model=model, tools=[pay])
    async for event in agent.stream("pay", "u", thread_id="t", stream_mode="events"):
        if event.type == "step_started":
            break
    result = await (agent.run("hi", "u", thread_id="t") if then == "run" else agent.thread("t", user_id="u").resume())
    assert (result.ok, paid) == (True, [1])


async def test_cancellation_lets_an_effect_finish_starts_nothing_more_and_can_be_resumed():
    till = Till(held=True, clock=PatientClock())
    task = await till.start()
    task.cancel()
    await asyncio.sleep(0)
    till.released.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    result = await till.thread.result()
    assert (result.status, statuses(result), till.paid) == ("cancelled", {"s1": "done", "s2": "stopped"}, [1])
    assert ((await till.thread.resume()).ok, till.paid) == (True, [1, 2])


@pytest.mark.parametrize(("idempotent", "status"), [(True, "stopped"), (False, "in_doubt")])
async def test_cancellation_stops_the_children_and_the_next_turn_is_told(idempotent, status):
    till = Till(held=True, clock=InstantClock(), idempotent=idempotent)
    task = await till.start()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert (await till.thread.result()).steps[0].status == status
    till.released.set()
    again = await till.run()
    assert (again.status, till.paid) == (("done", [1, 1, 2]) if idempotent else ("in_doubt", [1]))
    assert 'pay({"n":1}): in doubt' in prompt_of(till.model.requests[1])
    assert (await till.thread.replay(0)).status == "cancelled"


@pytest.mark.slow
async def test_after_a_kill_in_mid_tool_no_request_holds_a_call_without_a_result():
    store, model = MemoryStore(), ScriptedModel([ToolCall("pay"), "sorry"])
    options = {"model": model, "tools": [tool(lambda: "ok", name="pay")]}
    with pytest.raises(StoreError):
        await Agent(store=DyingStore(store, 6, after=False), **options).run("pay", "u", thread_id="t")
    agent = Agent(store=store, **options)
    thread = agent.thread("t", user_id="u")
    cancelled = await thread.cancel(by="ops")
    assert (cancelled.status, statuses(cancelled), await thread.resume()) == (
        "cancelled",
        {"c1": "in_doubt"},
        cancelled,
    )
    await agent.run("what happened?", "u", thread_id="t")
    assert not any(message.tool_calls for message in model.requests[-1].messages)
    assert "in doubt" in prompt_of(model.requests[-1])


async def test_a_store_that_refuses_a_write_stops_the_turn_at_once():
    class Full(MemoryStore):
        refusals = 0

        async def append(self, thread_id, seq, text, **options):
            if '"kind":"outcome"' in text:
                self.refusals += 1
                raise OSError("disk full")
            await super().append(thread_id, seq, text, **options)

    till = Till(store=Full(), clock=InstantClock())
    with pytest.raises(StoreError, match="disk full") as caught:
        await till.run()
    assert (till.paid, till.agent.store.refusals, caught.value.result.usage.calls) == ([1], 1 + len(OUTAGE_WAITS), 1)
    assert statuses(caught.value.result)["s1"] == "in_doubt"


async def test_a_tool_that_raises_cancelled_error_by_itself_just_fails():
    result = await Till(error=asyncio.CancelledError()).run()
    assert (result.status, result.steps[0].error) == ("done", "CancelledError")


async def paused_deploy(store, log):
    """A turn in which `charge` has run and `ship` awaits approval."""

    def charge(amount: int):
        log.append("charge")
        return amount

    ship = tool(lambda paid: log.append("ship"), name="ship", needs_approval=True)
    model = planning(call("s1", "charge", amount=5), call("s2", "ship", paid="{{s1}}"))
    agent = PlanAndExecuteAgent(model=model, tools=[charge, ship], store=store)
    return model, ship, (await agent.run("go", "u", thread_id="t")).pending[0].digest


@pytest.mark.parametrize("changed", [[tool(lambda cents, currency: 1 / 0, name="charge")], []])
async def test_a_deploy_with_new_tools_prompts_and_options_strands_no_turn(changed):
    store, log = MemoryStore(), []
    model, ship, digest = await paused_deploy(store, log)
    agent = PlanAndExecuteAgent(
        model=model,
        tools=[changed, ship],
        store=store,
        instructions="New!",
        approval="plan",
        replan="every_step",
        limits=Limits(steps=0),
    )
    result = await agent.thread("t", user_id="u").approve(digest)
    assert (result.ok, log, result.usage.calls) == (True, ["charge", "ship"], 2)


async def test_a_call_that_no_longer_matches_is_refused_before_any_live_work():
    def agent(amount):
        async def work(run):
            await run.gather(run.call("note"), run.call("pay", amount=amount))
            await run.call("ship")

        tools = [
            tool(lambda: log.append("note"), name="note"),
            tool(lambda amount: 1, name="pay"),
            tool(lambda: log.append("ship"), name="ship", needs_approval=True),
        ]
        return PlanAndExecuteAgent(tools=tools, store=store, strategy=Strategy({"work": work}, {"work": "done"}))

    store, log = MemoryStore(), []
    digest = (await agent(5).run("go", "u", thread_id="t")).pending[0].digest
    with pytest.raises(ReplayError, match=r'recorded: .*"amount": 5.*\n.*"amount": 6'):
        await agent(6).thread("t", user_id="u").approve(digest)
    assert log == ["note"]
    assert (await agent(5).thread("t", user_id="u").approve(digest)).ok


async def test_a_step_that_went_to_the_executor_stays_there_after_a_deploy():
    def agent(function):
        tools = [
            tool(lambda: "seven", name="read"),
            tool(function, name="use"),
            tool(lambda: 1, name="end", needs_approval=True),
        ]
        return PlanAndExecuteAgent(model=model, tools=tools, store=store)

    def strict(n: int):
        used.append(n)

    store, used = MemoryStore(), []
    steps = plan(call("a", "read"), call("b", "use", n="{{a}}"), call("c", "end"))
    model = ScriptedModel([steps, ToolCall("use", {"n": 7}), "done"])
    paused = await agent(strict).run("go", "u", thread_id="t")
    result = await agent(lambda n: used.append(n)).thread("t", user_id="u").approve(paused.pending[0].digest)
    assert (result.ok, used) == (True, [7])


async def test_limits_carry_over_a_pause_whose_time_does_not_count():
    clock = InstantClock()
    model = ScriptedModel([plan(call("a", "act"), Step(id="b", task="think", needs=["a"])), "thought"])
    act = tool(lambda: 1, name="act", needs_approval=True)
    agent = PlanAndExecuteAgent(model=model, tools=[act], limits=Limits(model_calls=2, seconds=1000), clock=clock)
    paused = await agent.run("go", "u", thread_id="t")
    clock.now += 100_000
    result = await agent.thread("t", user_id="u").approve(paused.pending[0].digest)
    assert (result.stop_reason, result.usage.calls) == ("model_calls", 2)


@dataclasses.dataclass
class Point:
    x: float


AWKWARD = {
    "text": "a\ud800b\u2028é😀",
    "pair": "\ud83d" + "\ude00",
    "nul\0": 2**70,
    "key\udc00": [1e-7, 0.1 + 0.2, 1e22],
    "nan": float("nan"),
    1: {3, 2},
    "day": datetime.date(2026, 1, 2),
    "bytes": (b"ok", b"\xff"),
    "point": Point(1.0),
    "ctor": {"lc": 1, "type": "constructor", "id": ["os", "system"], "$ref": "a", "$id": "b"},
}
AS_DATA = {
    "text": "a\ud800b\u2028é😀",
    "pair": "😀",
    "nul\0": 2**70,
    "key\udc00": [1e-7, 0.1 + 0.2, 1e22],
    "nan": "NaN",
    "1": [2, 3],
    "day": "2026-01-02",
    "bytes": ["ok", "base64:/w=="],
    "point": {"x": 1.0},
    "ctor": AWKWARD["ctor"],
}


async def test_awkward_results_are_the_same_data_live_and_resumed(store):
    seen = []
    tools = [tool(lambda: AWKWARD, name="get"), tool(lambda value: seen.append(value), name="use", needs_approval=True)]
    agent = PlanAndExecuteAgent(
        model=planning(call("a", "get"), call("b", "use", value="{{a}}")), tools=tools, store=store
    )
    paused = await agent.run("go \udfff", "u", thread_id="t")
    result = await agent.thread("t", user_id="u").approve(paused.pending[0].digest)
    assert paused.steps[0].output == result.steps[0].output == seen[0] == AS_DATA
    assert json.loads(result.to_json().encode())["steps"][0]["output"] == AS_DATA
    assert "é😀" in "".join(await store.read("t"))


@pytest.mark.parametrize(("idempotent", "status"), [(True, "failed"), (False, "in_doubt")])
async def test_a_result_that_cannot_be_stored_never_invites_a_second_effect(idempotent, status):
    loop = []
    loop.append(loop)
    agent = PlanAndExecuteAgent(
        model=planning(call("a", "get")), tools=[tool(lambda: loop, name="get", idempotent=idempotent)]
    )
    result = await agent.run("go")
    assert result.steps[0].status == status
    assert "100 levels" in result.to_json()


async def test_secrets_and_deps_never_reach_the_journal(monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "sk-very-secret")
    till = Till(error=ValueError("sk-very-secret at mongodb://app:hunter2@db/x"))
    await till.run(deps={"token": "deps-secret"})
    stored = "".join(await till.agent.store.read("t"))
    assert "*** at mongodb://app:***@db/x" in stored
    assert not any(secret in stored for secret in ("sk-very-secret", "hunter2", "deps-secret"))


@pytest.mark.parametrize("paused", [False, True])
async def test_a_thread_belongs_to_the_user_who_began_it(paused):
    till = Till(needs_approval=paused)
    await till.run(turn_id="job")
    thread = till.agent.thread("t", user_id="intruder")
    moves = [thread.result, thread.history, thread.resume, thread.cancel, thread.delete, thread.replay]
    moves += [lambda: thread.approve("x"), lambda: thread.reject("x"), lambda: thread.settle("x", retry=True)]
    for move in [*moves, lambda: till.agent.run("hi", "intruder", thread_id="t", turn_id="job")]:
        with pytest.raises(ThreadAccessError):
            await move()


async def test_a_damaged_or_newer_journal_is_refused():
    till = Till(needs_approval=True)
    await till.run()
    texts = await till.agent.store.read("t")
    for old, new, message in [('"n":1', '"n":9', "body was changed"), ('"v":3', '"v":4', "Upgrade")]:
        store = MemoryStore()
        for seq, text in enumerate(texts):
            await store.append("t", seq, text.replace(old, new), labels={})
        with pytest.raises(StoreError, match=message):
            await Till(store=store).thread.resume()


async def test_a_new_turn_closes_one_that_faulted_and_hears_what_was_done():
    model = ScriptedModel([plan(call("s1", "pay")), ProviderError("down"), "It was paid."])
    agent = PlanAndExecuteAgent(model=model, tools=[tool(lambda: "receipt", name="pay")])
    with pytest.raises(ProviderError):
        await agent.run("pay", "u", thread_id="t")
    assert (await agent.run("well?", "u", thread_id="t")).ok
    assert "pay({}): done" in prompt_of(model.requests[-1])
