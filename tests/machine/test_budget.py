"""A prompt has a budget, and a model never silently gets a part of its input."""

import re
from datetime import UTC, datetime

import pytest

from planner_core import (
    Agent,
    ConfigError,
    Limits,
    PlanAndExecuteAgent,
    ProviderError,
    Reply,
    Step,
    Tokens,
    ToolCall,
    tool,
)
from planner_core.audit.prompts import requests_of
from planner_core.journal.records import read_records
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of


@tool(read_only=True)
async def invoices(count: int) -> list[dict]:
    return [{"id": f"inv-{n}", "amount": n, "note": "x" * 20} for n in range(count)]


@tool(read_only=True)
async def order(id: str) -> str:
    return f"order of {id} " + "y" * 400


@tool(read_only=True)
async def broken(id: str) -> str:
    raise ValueError("z" * 8000)


TOOLS = [invoices, order, broken]


def each(step_id, name):
    return Step(id=step_id, tool=name, for_each="{{s1}}", args={"id": "{{item.id}}"})


async def run(script, kind=PlanAndExecuteAgent, **limits):
    model = ScriptedModel(script)
    agent = kind(model=model, tools=TOOLS, store="memory", limits=Limits(**limits))
    result = await agent.run("go")
    await assert_replays(agent, result)
    recorded = requests_of(read_records(result.thread_id, await agent.store.read(result.thread_id))).values()
    assert all(request.messages in [sent.messages for sent in model.requests] for request in recorded)
    return result, [prompt_of(request) for request in model.requests]


SUM = plan(call("s1", "invoices", count=500), Step(id="s2", task="Add up {{s1}}"))


async def test_a_model_step_gets_all_of_its_input():
    result, prompts = await run([SUM, "124750", "done"])
    assert (result.ok, result.warnings, prompts[1].count("inv-499")) == (True, [], 1)


async def test_a_model_step_whose_input_does_not_fit_fails_and_says_why():
    result, prompts = await run([SUM, "done"], prompt_chars=20_000)
    assert (result.ok, len(prompts), "prompt_chars" in result.steps[1].error) == (False, 2, True)


async def test_the_budget_is_shared_by_step():
    steps = plan(call("s1", "invoices", count=200), each("s2", "order"), each("s3", "order"))
    result, prompts = await run([steps, "done"], prompt_chars=80_000)
    assert "inv-199" in prompts[1] and len(prompts[1]) < 80_000
    assert re.fullmatch(r"The replanner was shown only a part of s2 \(.*\), s3 \(.*\)\.", *result.warnings)


@pytest.mark.slow
async def test_many_long_errors_stay_within_the_budget():
    result, prompts = await run([plan(call("s1", "invoices", count=300), each("s2", "broken")), "done"])
    assert len(prompts[1]) < 200_000 and result.warnings


@pytest.mark.parametrize("kind", [Agent, PlanAndExecuteAgent])
async def test_a_model_can_read_what_was_left_out(kind):
    def script(request):
        said = request.messages[-1].content
        if said == "go":
            return ToolCall("invoices", {"count": 500}) if kind is Agent else plan(call("s1", "invoices", count=500))
        if "inv-499" in said:
            return "found"
        name, start = re.search(r'read_more\(id="(\w+)", start=(\d+)', said).groups()
        assert "read_more" in (request.system + str(request.tools))
        more = {"id": name, "start": int(start)}
        return ToolCall("read_more", more) if kind is Agent else plan(call(f"r{start}", "read_more", **more))

    result, prompts = await run(script, kind, prompt_chars=24_000)
    assert (result.response, max(map(len, prompts)) <= 24_000) == ("found", True)


@pytest.mark.slow
async def test_a_long_loop_stays_within_the_budget():
    script = [*[ToolCall("invoices", {"count": 100})] * 200, "done"]
    result, prompts = await run(script, Agent, model_calls=300, prompt_chars=100_000)
    assert (result.ok, max(map(len, prompts)) <= 100_000, "inv-99" in prompts[-1][-200:]) == (True, True, True)


def small_window(replies, chars):
    replies = iter(replies)
    return lambda request: ProviderError("Long.", too_long=True) if len(prompt_of(request)) > chars else next(replies)


async def test_a_refusal_for_length_leads_to_a_smaller_prompt_and_the_size_is_remembered():
    steps = [plan(call(name, "invoices", count=900)) for name in ("s1", "s2")]
    result, prompts = await run(small_window([*steps, "done"], 12_000))
    assert (result.ok, len(result.warnings), sum(len(prompt) > 30_000 for prompt in prompts)) == (True, 2, 1)


async def test_what_may_not_be_shortened_is_not_sent_again():
    result, _ = await run(small_window([SUM, "done"], 12_000))
    assert (result.ok, "too long" in result.steps[1].error) == (False, True)
    with pytest.raises(ProviderError, match="Long"):
        await run(small_window([], 10))


async def test_a_summary_that_was_cut_off_does_not_replace_the_history():
    model = ScriptedModel(lambda request: Reply("In sh", truncated=True) if request.role == "summarizer" else "Noted.")
    agent = Agent(model=model, summarize_after=10)
    for text in ("My order is o-12, placed last week.", "Thanks.", "Which order?"):
        await agent.run(text, "u", thread_id="t")
    assert "o-12" in prompt_of(model.requests[-1]) and "In sh" not in prompt_of(model.requests[-1])


async def test_a_refused_request_is_counted_and_left_out_of_later_turns():
    model = ScriptedModel([ProviderError("Refused.", refused=True, tokens=Tokens(30, 2)), "Hello."])
    agent = Agent(model=model)
    with pytest.raises(ProviderError) as fault:
        await agent.run("Something dreadful", "u", thread_id="t")
    await agent.run("Hi", "u", thread_id="t")
    assert (fault.value.result.usage.input_tokens, "dreadful" in prompt_of(model.requests[-1])) == (30, False)


async def test_the_system_prompt_ends_with_the_date_on_which_the_turn_began():
    clock = InstantClock(datetime(2026, 3, 6, 23, tzinfo=UTC).timestamp())
    model = ScriptedModel(lambda request: "Hi.")
    agents = [
        kind(model=model, clock=clock, timezone=zone)
        for kind in (PlanAndExecuteAgent, Agent)
        for zone in (None, "Asia/Tokyo")
    ]
    results = [await agent.run("Hi", "u", thread_id="t") for agent in agents]
    utc, tokyo = (
        "Today is Friday 2026-03-06, in the time zone UTC.",
        "Today is Saturday 2026-03-07, in the time zone Asia/Tokyo.",
    )
    assert [request.system.splitlines()[-1] for request in model.requests] == [utc, tokyo, "You are Agent.", tokyo]
    clock.now += 10**6
    await assert_replays(agents[1], results[1], "u")
    with pytest.raises(ConfigError, match="Europe/Lisbon"):
        Agent(timezone="Mars")


def test_one_limit_can_be_changed():
    assert Limits(steps=5).replace(seconds=100) == Limits(steps=5, seconds=100)
    with pytest.raises(ConfigError, match="no limit 'second'"):
        Limits().replace(second=1)


async def test_the_journal_has_each_prompt_of_a_long_loop_as_it_was_sent_also_after_a_resume():
    replies = [*[ToolCall("invoices", {"count": 100})] * 30, ProviderError("Down"), "done"]
    model = ScriptedModel(replies)
    agent = Agent(model=model, tools=[invoices], limits=Limits(model_calls=99, prompt_chars=30_000))
    with pytest.raises(ProviderError):
        await agent.run("go", "u", thread_id="t")
    result = await agent.thread("t", user_id="u").resume()
    records = read_records("t", await agent.store.read("t", 0))
    failed, again = model.requests[-2:]
    assert again.messages == failed.messages
    assert [each.messages for each in requests_of(records).values()] == [
        list(each.messages) for each in model.requests[:-1]
    ]
    assert "shortened: 0 of" in again.messages[2].content
    await assert_replays(agent, result, "u")
