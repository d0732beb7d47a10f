import pytest
from pydantic import BaseModel

from planner_core import (
    Agent,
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
    Tool,
    ToolCall,
    tool,
)
from planner_core.audit import export_thread, load_thread
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.audit.journals import approve_all, billing, start
from tests.helpers import assert_replays, call, plan

PRICE = plan(call("s1", "price", item="tea"))


@tool(idempotent=True)
def price(item: str) -> int:
    """What an item costs."""
    return 4


def forbidden(item: str) -> int:
    """What an item costs."""
    pytest.fail("a replay called a tool")


async def recorded(*replies, tools=(price,), **options):
    agent = PlanAndExecuteAgent(model=ScriptedModel(replies), tools=tools, **options)
    return agent, await agent.run("What is tea?", "u1", thread_id="t1")


def thread_of(store, tools=(price,), **options):
    """The thread as a later version of the code sees it, with a model that has nothing to say."""
    return PlanAndExecuteAgent(model=ScriptedModel([]), tools=tools, store=store, **options).thread("t1", user_id="u1")


async def test_an_exported_run_replays_with_no_key_no_call_and_no_write(tmp_path):
    agent, result = await recorded(PRICE, "Four.")
    (tmp_path / "run.jsonl").write_text(await export_thread(agent.store, "t1"))
    later = PlanAndExecuteAgent(model="anthropic:claude-sonnet-5-6", tools=[Tool("price", function=forbidden)])
    await load_thread(tmp_path / "run.jsonl", later.store)
    assert await later.thread("t1", user_id="u1").replay() == result
    assert await later.store.read("t1") == await agent.store.read("t1")


async def test_every_turn_replays_and_so_does_every_pause():
    agent = billing(summarize_after=40)
    thread, result = agent.thread("t1", user_id="support"), await start(agent)
    while result.pending:
        await assert_replays(agent, result, "support")
        result = await thread.approve(result.pending[0].digest)
    results = [result, *[await agent.run(f"Thanks, {n}.", "support", thread_id="t1") for n in range(3)]]
    assert any("summarizer" in result.usage.by_role for result in results)
    assert [await thread.replay(turn) for turn in range(4)] == results
    assert await thread.replay(-4) == results[0]


async def test_a_turn_cut_off_after_any_record_replays_as_far_as_it_got():
    agent = billing()
    await approve_all(agent, await start(agent))
    later, done = billing(store=MemoryStore()), []
    for seq, line in enumerate(await agent.store.read("t1")):
        await later.store.append("t1", seq, line)
        result = await later.thread("t1", user_id="support").replay()
        assert result.status in ("running", "needs_approval", "done")
        done.append(sum(step.status == "done" for step in result.steps))
    assert done == sorted(done)
    assert (result.status, done[-1]) == ("done", 8)


async def test_a_typed_output_is_typed_again():
    class Quote(BaseModel):
        euros: int

    agent, _ = await recorded(PRICE, {"answer": {"euros": 4}}, output_type=Quote)
    assert (await thread_of(agent.store, output_type=Quote).replay()).output == Quote(euros=4)


async def test_an_agent_replays_with_its_handoff():
    model = ScriptedModel([ToolCall("transfer_to_sales"), ToolCall("price", {"item": "tea"}), "Four."])
    agent = Agent("desk", model=model, handoffs=[Agent("sales", tools=[price])])
    await assert_replays(agent, await agent.run("What is tea?", "u1", thread_id="t1"), "u1")


@pytest.mark.parametrize("limits", [Limits(model_calls=1), Limits(steps=0), Limits(seconds=0), Limits(tokens=1)])
async def test_a_stopped_turn_replays_under_its_own_limits(limits):
    agent, result = await recorded(PRICE, "Four.", limits=limits)
    assert result.status == "stopped"
    assert await thread_of(agent.store).replay() == result


async def test_rejected_cancelled_failed_and_doubtful_turns_replay():
    def pay() -> str:
        raise InDoubtError("no reply")

    paying = plan(call("s1", "pay"))
    agent, result = await recorded(paying, paying, paying, ProviderError("down"), tools=[pay], approval="plan")
    thread = agent.thread("t1", user_id="u1")
    await assert_replays(agent, await thread.reject(result.pending[0].digest), "u1")
    await agent.run("Pay.", "u1", thread_id="t1")
    await assert_replays(agent, await thread.cancel(), "u1")
    result = await agent.run("Pay.", "u1", thread_id="t1")
    await assert_replays(agent, paused := await thread.approve(result.pending[0].digest), "u1")
    with pytest.raises(ProviderError) as fault:
        await thread.settle(paused.pending[0].id, output="paid")
    await assert_replays(agent, fault.value.result, "u1")


@pytest.mark.parametrize(
    ("change", "key", "was", "now"),
    [
        ({"instructions": "Be brief."}, "plan.1/@1", "costs.", "Be brief."),
        ({"tools": [Tool("price", "The net price.", function=forbidden)]}, "plan.1/@1", "What an item", "The net"),
        ({"prompts": {"replanner": "So: {results}"}}, "replan.1/@1", "Results:", "So:"),
    ],
)
async def test_strict_shows_the_first_difference_in_a_prompt(change, key, was, now):
    agent, result = await recorded(PRICE, "Four.")
    thread = thread_of(agent.store, **change)
    with pytest.raises(ReplayError, match=rf"At '{key}'.*\n  recorded: .*{was}.*\n  now: .*{now}"):
        await thread.replay()
    assert await thread.replay(strict=False) == result


@pytest.mark.parametrize(("setting", "value"), [("user_prompt", "In French: {input}"), ("approval", "chat")])
async def test_strict_sees_a_changed_setting(setting, value):
    agent, result = await recorded(PRICE, "Four.")
    thread = thread_of(agent.store, **{setting: value})
    with pytest.raises(ReplayError, match=f"now: .*{value[:9]}"):
        await thread.replay()
    assert await thread.replay(strict=False) == result


def quoting(*items, margin=0):
    async def quote(run):
        run.answer(sum([await run.call("price", item=item) for item in items]) + margin)

    return Strategy({"quote": quote}, {"quote": "done"})


@pytest.mark.parametrize(
    ("strategy", "said"),
    [
        (quoting("tea", "rum"), r"'quote.1/@2'.*tool call.*\n.*jam.*\n.*rum"),
        (quoting("tea"), "'quote.1/@2' that the code no longer makes"),
        (quoting("tea", "jam", "rum"), "'quote.1/@3', the code now asks"),
        (quoting("tea", "jam", margin=1), r"the result.*\n.*8.*\n.*9"),
    ],
)
async def test_changed_code_is_caught_even_when_not_strict(strategy, said):
    agent, _ = await recorded(strategy=quoting("tea", "jam"))
    with pytest.raises(ReplayError, match=said):
        await thread_of(agent.store, strategy=strategy).replay(strict=False)


async def test_a_worker_that_is_gone_is_named():
    worker = Agent("clerk", model=ScriptedModel(["Four."]))
    agent, _ = await recorded(plan(Step(id="s1", task="Ask.", agent="clerk")), "Four.", workers=[worker])
    with pytest.raises(ReplayError, match="'clerk'"):
        await thread_of(agent.store).replay(strict=False)


async def test_misuse_and_damage_are_refused():
    agent, _ = await recorded(PRICE, "Four.")
    for turn in (1, -2, "0"):
        with pytest.raises(ConfigError, match="no turn"):
            await thread_of(agent.store).replay(turn)
    with pytest.raises(ConfigError, match="no thread"):
        await agent.thread("t2", user_id="u1").replay()
    with pytest.raises(ThreadAccessError):
        await agent.thread("t1", user_id="u2").replay()
    damaged = MemoryStore()
    for seq, line in enumerate(await agent.store.read("t1")):
        await damaged.append("t1", seq, line.replace('"output":4', '"output":5'))
    with pytest.raises(StoreError, match="body was changed"):
        await thread_of(damaged).replay()
