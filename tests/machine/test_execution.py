"""Plans as graphs: what runs, in what order, and at what cost in model calls."""

import asyncio
import threading

import pytest

from planner_core import ConfigError, Limits, PlanAndExecuteAgent, Step, ToolCall, ToolContext, tool
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan, prompt_of, statuses


@tool(read_only=True)
def echo(value):
    return value


@tool(read_only=True)
def increment(number: int) -> int:
    return number + 1


async def run(replies, tools=(echo, increment), request="go", given=None, **options):
    model = ScriptedModel(replies)
    return await PlanAndExecuteAgent(model=model, tools=tools, **options).run(request, plan=given), model


async def test_a_question_that_needs_no_tool_takes_one_call_and_no_plan():
    result, _ = await run(["Hello."])
    assert (result.response, result.ok, result.plan, result.steps, result.usage.calls) == ("Hello.", True, None, [], 1)
    assert result.user_facing_status_message is None


async def test_eight_sync_look_ups_overlap_and_take_two_model_calls():
    everyone = threading.Barrier(8, timeout=30)

    @tool(read_only=True)
    def look(n: int) -> int:
        everyone.wait()
        return n * n

    result, model = await run([plan(*(call(f"s{n}", "look", n=n) for n in range(8))), "done"], [look])
    assert [step.output for step in result.steps] == [n * n for n in range(8)]
    assert result.usage.calls == 2
    assert "-> 49" in model.requests[1].messages[-1].content


async def test_a_chain_of_five_takes_two_model_calls_in_any_listed_order():
    chain = [call("s0", "increment", number=0)]
    chain += [call(f"s{n}", "increment", number=f"{{{{s{n - 1}}}}}") for n in range(1, 5)]
    result, _ = await run([plan(*reversed(chain)), "done"])
    assert [(step.id, step.output) for step in result.steps] == [(f"s{n}", n + 1) for n in reversed(range(5))]
    assert result.usage.calls == 2


async def test_a_step_starts_when_its_own_inputs_are_ready():
    released = asyncio.Event()

    @tool(read_only=True)
    async def slow():
        await asyncio.wait_for(released.wait(), 30)

    @tool(read_only=True)
    async def release(after):
        released.set()

    steps = plan(call("a", "slow"), call("b", "echo", value=1), call("c", "release", after="{{b}}"))
    assert (await run([steps, "done"], [slow, release, echo]))[0].ok


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "+a+b-a-b+c-c+d-d+e-e"),
        ({"sequential": False}, "+a+b+c+d+e-a-b-c-d-e"),
        ({"idempotent": True}, "+a+b-a-b+c-c+d-d+e-e"),
        ({"read_only": True, "sequential": True}, "+a+b-a-b+c-c+d-d+e-e"),
    ],
)
async def test_effects_run_alone_and_in_plan_order(options, expected):
    log = []

    async def work(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0)
        log.append(f"-{name}")

    tools = [tool(work, name="read", read_only=True), tool(work, name="write", **options)]
    steps = [call(name, "write" if name in "cd" else "read", name=name) for name in "abcde"]
    await run([plan(*steps), "done"], tools)
    assert "".join(log) == expected


async def test_parallel_caps_the_calls_in_flight():
    in_flight, seen = [], []

    @tool(read_only=True)
    async def work(n: int):
        in_flight.append(n)
        await asyncio.sleep(0)
        seen.append(len(in_flight))
        in_flight.remove(n)

    step = Step(id="a", tool="work", for_each=list(range(20)), args={"n": "{{item}}"})
    await run([plan(step), "done"], [work], limits=Limits(parallel=3))
    assert max(seen) == 3


async def test_references_are_resolved_once_and_results_are_never_scanned():
    steps = plan(
        call("s1", "echo", value={"n": 7, "tags": ["x", "y"], "trap": "{{!s1}}"}),
        call("s2", "echo", value=["{{s1.n}}", "{{s1.n}} of {{s1.tags.1}} at $10 \\1", "{{s1.trap}}", "{{s1.tags}}!"]),
    )
    result, _ = await run([steps, "done"])
    assert result.steps[1].output == [7, "7 of y at $10 \\1", "{{s1}}", '["x","y"]!']


async def test_a_missing_path_fails_the_step_and_lists_the_fields():
    steps = plan(call("s1", "echo", value={"id": 1, "name": "x"}), call("s2", "echo", value="{{s1.email}}"))
    result, _ = await run([steps, "sorry"])
    assert "the fields are: id, name" in result.steps[1].error


@pytest.mark.parametrize(("count", "status"), [(0, "failed"), (1, "done"), (2, "failed")])
async def test_a_field_of_rows_is_that_of_the_only_row(count, status):
    def query() -> list[dict]:
        return [{"total": 7}] * count

    result, _ = await run([plan(call("a", "query"), call("b", "echo", value="{{a.total}}")), "done"], [query, echo])
    assert (result.steps[1].status, result.steps[1].output) == (status, 7 if count == 1 else None)


async def test_a_tool_cannot_change_what_other_steps_see():
    def spoil(rows):
        rows[0]["n"] = 99

    steps = plan(
        call("a", "echo", value=[{"n": 1}]), call("b", "spoil", rows="{{a}}"), call("c", "echo", value="{{a}}")
    )
    result, _ = await run([steps, "done"], [echo, spoil])
    assert result.steps[2].output == [{"n": 1}]


async def test_a_long_result_is_whole_for_references_and_shortened_for_prompts():
    steps = plan(call("a", "big"), call("b", "size", text="{{a}}"))
    tools = [tool(lambda: "x" * 100_000, name="big"), tool(lambda text: len(text), name="size")]
    result, model = await run([steps, "done"], tools, limits=Limits(prompt_chars=15_000))
    assert result.steps[1].output == 100_000
    assert "shortened: " in prompt_of(model.requests[1]) and "a (" in result.warnings[0]
    assert len(prompt_of(model.requests[1])) < 15_000


@pytest.mark.parametrize("items", [[], [1, 2, 3]])
async def test_for_each_gives_the_list_of_outputs(items):
    each = Step(id="b", tool="increment", for_each="{{a}}", args={"number": "{{item.n}}"})
    result, _ = await run([plan(call("a", "echo", value=[{"n": n} for n in items]), each), "done"])
    assert result.ok
    assert result.steps[1].output == [n + 1 for n in items]


async def test_for_each_over_something_else_fails_the_step():
    each = Step(id="b", tool="echo", for_each="{{a}}", args={"value": "{{item}}"})
    result, _ = await run([plan(call("a", "echo", value="abc"), each), "sorry"])
    assert "needs a list" in result.steps[1].error


async def test_a_model_run_step_gets_the_request_its_task_and_only_the_results_it_needs():
    steps = plan(
        call("a", "echo", value="wanted"),
        call("b", "echo", value="other"),
        Step(id="c", task="Read that file", needs=["a"]),
    )
    result, model = await run([steps, "read it", "done"], request="Open /data/q3.txt", knowledge={"rule": "be brief"})
    seen = prompt_of(model.requests[1])
    assert all(text in seen for text in ("/data/q3.txt", "Read that file", "wanted"))
    assert "other" not in seen
    assert not model.requests[1].tools
    assert all("be brief" in request.system for request in model.requests)
    assert result.steps[2].output == "read it"
    assert result.usage.by_step["c"].calls == result.usage.by_role["executor"].calls == 1


async def test_a_model_run_item_is_given_that_item_alone():
    steps = plan(call("a", "echo", value=["apple", "pear"]), Step(id="b", task="Translate it", for_each="{{a}}"))
    _, model = await run([steps, "pomme", "poire", "done"])
    assert [word in prompt_of(model.requests[1]) for word in ("apple", "pear")] == [True, False]


async def test_a_tool_only_step_makes_one_successful_call_at_most():
    sent = []

    def send(n: int):
        sent.append(n)
        return "sent"

    calls = [ToolCall("echo", {"value": 1}), ToolCall("send", {"n": "x"})], [ToolCall("send", {"n": 1})] * 2
    result, model = await run([plan(Step(id="a", task="send it", tool="send")), *calls, "done"], [send, echo])
    assert (sent, result.steps[0].output) == ([1], "sent")
    assert [spec.name for spec in model.requests[1].tools] == ["send"]


async def test_a_step_that_would_take_two_calls_fails_and_drops_neither_in_silence():
    sent, calls = [], [ToolCall("send", {"n": n}) for n in (1, 2)]
    send = tool(lambda n: sent.append(n), name="send")
    result, model = await run([plan(Step(id="a", task="send both", tool="send")), calls, "Both sent."], [send])
    assert (sent, result.ok) == ([], False)
    assert "it takes 2 calls, and a step makes one" in model.requests[-1].messages[-1].content


async def test_words_do_not_stand_in_for_an_effect():
    result, _ = await run(
        [plan(Step(id="a", task="send", tool="send")), "I sent it!", "oh"], [tool(lambda: 1, name="send")]
    )
    assert statuses(result) == {"a": "failed"}


MISFIT = plan(call("a", "echo", value="seven"), call("b", "increment", number="{{a}}"))


async def test_resolved_arguments_that_do_not_fit_go_to_the_executor():
    result, model = await run([MISFIT, ToolCall("increment", {"number": 7}), "done"])
    assert result.steps[1].output == 8
    assert "valid integer" in prompt_of(model.requests[1])


@pytest.mark.parametrize("options", [{"given": MISFIT}, {"replan": "never"}])
async def test_they_fail_the_step_where_the_plan_is_fixed(options):
    result, model = await run([MISFIT, "sorry"]["given" in options :], **options)
    assert statuses(result)["b"] == "failed"
    assert "executor" not in [request.role for request in model.requests]


async def test_a_given_plan_takes_no_planning_call_and_is_checked_first():
    result, model = await run(["two"], given={"steps": [{"id": "a", "tool": "increment", "args": {"number": 1}}]})
    assert (result.steps[0].output, [request.role for request in model.requests]) == (2, ["replanner"])
    with pytest.raises(ConfigError, match="no tool 'nope'"):
        await run([], given=plan(call("a", "nope")))


async def test_each_role_has_its_own_model_and_the_planners_share_a_conversation():
    planner, executor = ScriptedModel([plan(Step(id="a", task="think"))], name="p"), ScriptedModel(["x"], name="e")
    replanner = ScriptedModel(["done"], name="r")
    result = await PlanAndExecuteAgent(planner_model=planner, agent_model=executor, model=replanner).run("go")
    assert {name: usage.calls for name, usage in result.usage.by_model.items()} == {"p": 1, "e": 1, "r": 1}
    first, second = planner.requests[0], replanner.requests[0]
    assert (second.system, second.messages[: len(first.messages)]) == (first.system, first.messages)


async def test_prompts_can_be_replaced():
    prompts = {"planner": "PLAN {with} braces", "executor": "DO", "replanner": "SEEN {results}", "examples": []}
    _, model = await run([plan(Step(id="a", task="t")), "x", "done"], prompts=prompts)
    assert model.requests[0].system.startswith("PLAN {with} braces\nTools:\n- echo(")
    assert "increment(number: integer) -> integer" in model.requests[0].system
    assert (model.requests[1].system, len(model.requests[0].messages)) == ("DO", 1)
    assert model.requests[2].messages[-1].content.startswith("SEEN a")


def test_one_agent_serves_concurrent_runs_and_successive_loops():
    @tool(read_only=True)
    async def whose(context: ToolContext[int]) -> str:
        await asyncio.sleep(0)
        return f"{context.user_id}:{context.deps}"

    model = ScriptedModel(lambda request: plan(call("a", "whose")) if request.role == "planner" else "done")
    agent = PlanAndExecuteAgent(model=model, tools=[whose])

    async def many():
        return await asyncio.gather(*(agent.run("go", f"u{n}", deps=n) for n in range(50)))

    for _ in range(2):
        assert [(r.steps[0].output, r.usage.calls) for r in asyncio.run(many())] == [
            (f"u{n}:{n}", 2) for n in range(50)
        ]
    assert asyncio.run(agent.threads()) == []
