"""Threads, summaries, input and batches."""

import asyncio
import subprocess
import sys
from datetime import timedelta

import pytest

from planner_core import Agent, ConfigError, Limits, PlanAndExecuteAgent, ProviderError, tool
from planner_core.storage.memory import MemoryStore
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan, prompt_of

both = pytest.mark.parametrize("kind", [PlanAndExecuteAgent, Agent])


def echo():
    return ScriptedModel(lambda r: "SUMMARY" if r.role == "summarizer" else f"re: {r.messages[-1].content}")


@both
async def test_a_thread_continues_by_either_spelling_and_others_do_not_see_it(kind):
    model = echo()
    agent = kind(model=model)
    await agent.run("first", "u", thread_id="7")
    await agent.run("second", "u", {"configurable": {"thread_id": 7}})
    await agent.run("elsewhere", "u", thread_id="8")
    assert [message.content for message in model.requests[1].messages[-3:]] == ["first", "re: first", "second"]
    assert "re: first" not in prompt_of(model.requests[2])


@both
async def test_old_turns_are_condensed_only_past_the_threshold(kind):
    model = echo()
    agent = kind(model=model, summarize_after=400)
    said = [f"message {n} " + "x" * 100 for n in range(12)] + ["long " * 2000]
    calls = [(await agent.run(text, "u", thread_id="t")).usage.calls for text in said]
    assert calls[:6] == [1] * 6
    assert calls.count(2) == 2
    last = model.requests[-1]
    assert last.messages[-1].content == said[-1]
    assert all(text in prompt_of(last) for text in ("SUMMARY", said[-2]))
    assert said[0] not in prompt_of(last)
    thread = agent.thread("t", user_id="u")
    assert [message.content for message in await thread.history()][::2] == said
    assert [(await thread.replay(turn)).usage.calls for turn in range(len(said))] == calls


async def test_a_new_turn_reads_one_record_and_stores_its_prompts_once():
    class Counting(MemoryStore):
        async def read(self, thread_id, start=0):
            self.last_read = await super().read(thread_id, start)
            return self.last_read

    store = Counting()
    agent = PlanAndExecuteAgent(model=echo(), store=store, knowledge="A RARE FACT")
    for number in range(5):
        await agent.run("hi", "u", thread_id="t", turn_id=str(number))
    assert len(store.last_read) == 1
    assert "".join(await store.read("t")).count("A RARE FACT") == 1


@pytest.mark.slow
async def test_repeating_an_early_turn_reads_no_more_however_long_the_thread_has_grown():
    class Counting(MemoryStore):
        def counted(self, records):
            self.records_read += len(records)
            return records

        async def read(self, *args):
            return self.counted(await super().read(*args))

        async def read_range(self, *args):
            return self.counted(await super().read_range(*args))

    store = Counting()
    store.records_read, counts = 0, []
    agent = Agent(model=echo(), store=store)
    for turns in (range(20), range(20, 1000)):
        for number in turns:
            await agent.run(f"message {number}", "u", thread_id="t", turn_id=str(number))
        store.records_read = 0
        assert (await agent.run("message 0", "u", thread_id="t", turn_id="0")).response == "re: message 0"
        counts.append(store.records_read)
    assert counts[0] == counts[1] < 40


async def test_listing_deleting_and_pruning():
    model = ScriptedModel(lambda r: plan(call("a", "act")) if r.messages[-1].content == "act" else "hello")
    agent = PlanAndExecuteAgent(model=model, tools=[tool(lambda: 1, name="act")], approval="plan")
    for text, user, thread in [("hi", "u", "a"), ("act", "u", "b"), ("act", "v", "c"), ("hi", "v", "d")]:
        await agent.run(text, user, thread_id=thread)

    async def listed(**filters):
        return sorted(info.thread_id for info in await agent.threads(**filters))

    assert (await listed(user_id="u"), await listed(status="needs_approval")) == (["a", "b"], ["b", "c"])
    await agent.thread("d", user_id="v").delete()
    assert (await agent.prune(timedelta(days=1)), await agent.prune(timedelta(0))) == (0, 1)
    assert await listed() == ["b", "c"]
    assert await agent.prune(timedelta(0), unfinished=True) == 2


async def test_a_turn_with_no_ids_can_be_approved_and_is_then_dropped():
    model = ScriptedModel([plan(call("a", "act")), "done"])
    agent = PlanAndExecuteAgent(model=model, tools=[tool(lambda: 1, name="act")], approval="plan")
    paused = await agent.run("act")
    thread = agent.thread(paused.thread_id, user_id=None)
    assert (await thread.approve(paused.pending[0].digest)).ok
    with pytest.raises(ConfigError, match="no thread"):
        await thread.result()


@both
async def test_the_template_history_and_instructions_of_a_run(kind):
    model = echo()
    agent = kind(model=model, user_prompt='In {language}, as {"a": 1}: {input}', instructions="Always")
    history = [{"role": "user", "content": "before"}, {"role": "assistant", "content": "earlier"}]
    await agent.run("{language} {0}", variables={"language": "{input}"}, history=history, instructions="Today")
    (request,) = model.requests
    assert [m.content for m in request.messages[-3:]] == [
        "before",
        "earlier",
        'In {input}, as {"a": 1}: {language} {0}',
    ]
    assert request.system.partition("\n\nToday is")[0].endswith("Always\n\nToday")
    with pytest.raises(ConfigError, match="{language}"):
        await agent.run("hi")


async def test_a_batch_keeps_order_caps_concurrency_and_isolates_failures():
    active, peak, progress = set(), [], []

    async def reply(request):
        text = request.messages[-1].content
        active.add(text)
        for _ in range(20 - 3 * int(text)):
            await asyncio.sleep(0)
        peak.append(len(active))
        active.remove(text)
        return ProviderError("down") if text == "2" else text

    agent = Agent(model=ScriptedModel(reply))
    inputs = ["0", {"user_input": "1", "thread_id": "t"}, "2", "", {"user_input": "4", "typo": 1}, "5"]
    results = await agent.batch(inputs, "u", parallel=2, on_progress=lambda *counts: progress.append(counts))
    assert [r.response if r.ok else r.status for r in results] == ["0", "1", "failed", "failed", "failed", "5"]
    assert (max(peak), results[1].thread_id, progress) == (2, "t", [(n, 6) for n in range(1, 7)])
    assert await Agent(model=ScriptedModel([])).batch([]) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread_id": {"$ne": None}, "user_id": "u"}, "thread_id must be"),
        ({"thread_id": "", "user_id": "u"}, "thread_id must be"),
        ({"thread_id": "t", "user_id": {"$ne": None}}, "user_id"),
        ({"thread_id": "t"}, "needs a user_id"),
        ({"user_id": ""}, "user_id"),
        ({"turn_id": ""}, "turn_id"),
        ({"user_input": None}, "must be text"),
        ({"config": {"recursion_limt": 3}}, "recursion_limit"),
        ({"config": {"recursion_limit": "3"}}, "Limits.steps"),
        ({"user_id": "u", "thread_id": "a", "config": {"configurable": {"thread_id": "b"}}}, "different threads"),
        ({"history": ["hi"]}, "history takes"),
        ({"limits": {"steps": 1}}, "must be a Limits"),
    ],
)
async def test_bad_arguments_to_run_are_refused_before_any_call(options, message):
    model = echo()
    with pytest.raises(ConfigError, match=message):
        await PlanAndExecuteAgent(model=model).run(**{"user_input": "hi", **options})
    assert model.requests == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PlanAndExecuteAgent(aproval="plan"), "Did you mean 'approval'"),
        (lambda: PlanAndExecuteAgent(replan="always"), "'every_step'"),
        (lambda: PlanAndExecuteAgent(tools=[tool(lambda: 1, name="a")] * 2), "Two tools"),
        (lambda: PlanAndExecuteAgent(tools=["search"]), "not a tool"),
        (lambda: PlanAndExecuteAgent(prompts={"planer": ""}), "planner"),
        (lambda: PlanAndExecuteAgent(store="runs.db"), "sqlite:///"),
        (lambda: PlanAndExecuteAgent(db_name="app"), "MONGODB_URI"),
        (lambda: PlanAndExecuteAgent().run_sync("hi"), "PLANNER_MODEL"),
        (lambda: Agent(output_type=Agent), "output_type"),
        (lambda: Agent().thread("t", user_id=None), "needs a user_id"),
        (lambda: Limits(parallel=0), "at least 1"),
        (lambda: Limits(seconds=float("nan")), "seconds"),
    ],
)
def test_bad_settings_name_the_cure(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


async def test_run_sync_inside_a_loop_says_what_to_do():
    with pytest.raises(ConfigError, match="await agent.run"):
        Agent(model=echo()).run_sync("hi")


def test_importing_and_constructing_load_no_optional_package():
    code = (
        "import sys, planner_core\n"
        "planner_core.PlanAndExecuteAgent(model='anthropic:claude-sonnet-5-6', agent_model='gpt-6-sol')\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "planner_core" in loaded
    assert not {"openai", "anthropic", "pymongo", "httpx2", "numpy", "tenacity", "structlog", "sqlite3"} & set(loaded)


@both
@pytest.mark.parametrize("option", [{"instructions": ["a"]}, {"user_prompt": 1}, {"output_type": {"type": "object"}}])
def test_an_option_of_the_wrong_type_is_named(kind, option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        kind(model=echo(), **option)


async def test_an_item_with_wrong_arguments_fails_alone():
    odd = [{"user_input": "b", "variables": ["v"]}, {"user_input": "c", "history": 7}]
    results = await Agent(model=echo()).batch(["a", *odd])
    assert [result.status for result in results] == ["done", "failed", "failed"]
    assert "variables must be a dict" in results[1].response
