"""Failures, faulty plans, the replan and on_error modes, and limits."""

import asyncio

import pytest

from planner_core import (
    Agent,
    ConfigError,
    Limits,
    PlanAndExecuteAgent,
    Price,
    ProviderError,
    RefusedError,
    Reply,
    Step,
    StopReason,
    ToolCall,
    ToolContext,
    tool,
)
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of, statuses


class Shop:
    def __init__(self, failing=()):
        self.failing = list(failing)
        self.log, self.keys = [], []

    async def run(self, replies, **options):
        async def work(name, context: ToolContext):
            self.log.append(name)
            self.keys.append(context.idempotency_key)
            if name in self.failing:
                self.failing.remove(name)
                raise RefusedError(f"no {name}")
            return name

        self.model = ScriptedModel(replies)
        tools = [tool(work, name="pay"), tool(work, name="look", read_only=True)]
        self.agent = PlanAndExecuteAgent(clock=InstantClock(), model=self.model, tools=tools, store="memory", **options)
        result = await self.agent.run("go")
        await assert_replays(self.agent, result)
        return result


FRAGILE = plan(call("a", "pay", name="a"), call("b", "look", name="{{a}}b"), call("c", "pay", name="c"))


async def test_a_replan_repairs_a_failure_and_keeps_the_idempotency_key():
    shop = Shop(failing=["a"])
    result = await shop.run([FRAGILE, FRAGILE, "done"])
    assert shop.log == ["a", "a", "ab", "c"]
    assert shop.keys[0] == shop.keys[1] != shop.keys[3]
    assert [step.status for step in result.steps] == ["failed", "done", "done", "done"]
    assert result.ok
    assert "FAILED: RefusedError: no a" in prompt_of(shop.model.requests[1])


async def test_an_answer_after_a_failure_is_done_but_not_ok():
    result = await Shop(failing=["a"]).run([FRAGILE, "sorry"])
    assert (result.status, result.ok) == ("done", False)
    assert statuses(result) == {"a": "failed", "b": "skipped", "c": "stopped"}


async def test_skip_goes_on_without_the_step_and_its_dependants():
    result = await Shop(failing=["a"]).run([FRAGILE, "partly"], on_error="skip")
    assert (statuses(result), result.ok) == ({"a": "failed", "b": "skipped", "c": "done"}, False)


@pytest.mark.parametrize("options", [{"on_error": "stop"}, {"replan": "never"}])
async def test_stop_and_never_only_answer(options):
    shop = Shop(failing=["a"])
    result = await shop.run([FRAGILE, plan(call("z", "pay", name="z")), "sorry"], **options)
    assert (shop.log, result.response, result.ok) == (["a"], "sorry", False)


async def test_every_step_replans_after_each_wave_and_going_on_is_not_counted():
    steps = plan(
        call("a", "look", name="a"),
        call("b", "look", name="b"),
        call("c", "look", name="{{a}}c"),
        call("d", "pay", name="d"),
    )
    shop = Shop()
    result = await shop.run([steps, plan(), plan(), "done"], replan="every_step", limits=Limits(replans=0))
    reports = [request.messages[-1].content for request in shop.model.requests[1:]]
    assert [report.count("->") for report in reports] == [2, 1, 1]
    assert result.ok


@pytest.mark.parametrize("ids", [["a"], ["a2"], ["a", "a2"]])
async def test_a_finished_effect_is_not_run_again_under_any_id(ids):
    shop, is_retraced = Shop(failing=["c"]), len(ids) == 1
    again = plan(*(call(name, "pay", name="a") for name in ids), call("c2", "pay", name="c"))
    result = await shop.run([FRAGILE, again, "done"])
    assert (result.ok, shop.log) == (is_retraced, ["a", "ab", "c"] + ["c"] * is_retraced)
    assert [(each.status, each.output) for each in result.calls[3:5]] == [
        ("reused", "a"),
        ("done", "c") if is_retraced else ("failed", None),
    ]
    assert "already done" in prompt_of(shop.model.requests[-1])


async def test_a_look_up_can_be_repeated_and_one_plan_can_ask_for_an_effect_twice():
    shop = Shop()
    first = plan(call("a", "look", name="x"), call("b", "pay", name="y"), call("c", "pay", name="y"))
    await shop.run([first, plan(call("d", "look", name="x")), "done"])
    assert shop.log == ["x", "y", "y", "x"]
    assert len(set(shop.keys)) == 4


@pytest.mark.parametrize(
    ("name", "log", "output"),
    [
        ("look", "xyzxy", ["x", "y", "z", "x"]),
        (
            "pay",
            "xyyz",
            ["x", "y", "z", None],
        ),  # it stops at "y", and a later second "x" needs `again`
    ],
)
async def test_a_failed_item_is_named_and_no_finished_item_runs_again(name, log, output):
    shop = Shop(failing=["y"])
    each = plan(Step(id="a", tool=name, for_each=["x", "y", "z", "x"], args={"name": "{{item}}"}))
    result = await shop.run([each, each, "done"])
    assert "item 1 (y)" in result.steps[0].error
    assert ("".join(shop.log), result.steps[1].output, result.ok) == (log, output, name == "look")


async def test_what_a_failed_worker_had_done_is_told_to_the_replanner_and_the_next_attempt():
    clerk = ScriptedModel([ToolCall("pay"), "", "", "", "It was paid already."])
    job = plan(Step(id="a", task="pay", agent="clerk"))
    shop = Shop()
    result = await shop.run(
        [job, job, "done"], workers=[Agent("clerk", model=clerk, tools=[tool(lambda: 1, name="pay")])]
    )
    assert result.ok
    assert all("had called pay({}): done" in prompt_of(r) for r in (shop.model.requests[1], clerk.requests[-1]))


async def test_a_replanner_that_repeats_a_failing_step_stops_early():
    shop = Shop(failing=["b"] * 20)
    ids = iter(range(20))
    first = plan(call("a", "look", name="found"), call("b", "pay", name="b"))
    result = await shop.run(lambda r: first if r.role == "planner" else plan(call(f"n{next(ids)}", "pay", name="b")))
    assert (result.status, result.stop_reason, shop.log.count("b")) == ("stopped", StopReason.NO_PROGRESS, 2)
    assert "found" in result.response


async def test_a_faulty_plan_goes_back_with_its_faults_twice_at_most():
    bad = plan(call("a", "pay", name="a"), call("b", "nope"))
    shop = Shop()
    result = await shop.run([bad] * 3)
    assert (result.stop_reason, result.usage.calls, shop.log) == (StopReason.INVALID_PLAN, 3, [])
    assert "there is no tool 'nope'; the tools are: pay, look" in shop.model.requests[1].messages[-1].content
    assert (await Shop().run([bad, Reply("I will look that up."), FRAGILE, "done"])).ok


LONG = plan(*(call(f"s{n}", "pay", name=f"p{n}") for n in range(5)))


@pytest.mark.parametrize(
    ("limits", "paid"),
    [({"steps": 3}, 3), ({"model_calls": 1}, 5), ({"tokens": 10}, 5), ({"cost": 1e-9}, 5), ({"seconds": 0}, 0)],
)
async def test_a_spent_limit_is_an_ending_made_from_what_was_finished(limits, paid):
    shop = Shop()
    result = await shop.run([LONG, "done"], limits=Limits(**limits), prices={"scripted": Price(1, 2)})
    assert (result.status, result.stop_reason, len(shop.log)) == ("stopped", *limits, paid)
    assert all(name in result.response for name in [*shop.log, *limits])


async def test_the_replan_limit():
    numbers = iter(range(20))
    shop = Shop()
    result = await shop.run(lambda _: plan(call(f"s{(n := next(numbers))}", "pay", name=n)), limits=Limits(replans=2))
    assert (result.stop_reason, shop.log) == (StopReason.REPLANS, [0, 1, 2])


async def test_a_list_past_the_limit_is_refused_before_the_first_call():
    shop = Shop()
    each = Step(id="a", tool="pay", for_each=list(range(6)), args={"name": "{{item}}"})
    result = await shop.run([plan(each)], limits=Limits(steps=5))
    assert (result.stop_reason, shop.log) == (StopReason.STEPS, [])


async def test_the_time_limit_cuts_a_model_call_short():
    result = await Shop().run(lambda _: asyncio.Event().wait(), limits=Limits(seconds=0.05))
    assert result.stop_reason == StopReason.SECONDS


async def test_cost_needs_a_price_and_unreported_usage_is_unknown():
    with pytest.raises(ConfigError, match="price for 'scripted'"):
        await Shop().run([], limits=Limits(cost=1))
    usage = (await Shop().run([LONG, Reply('{"answer": "done"}')], prices={"scripted": Price(1, 2)})).usage
    assert (usage.calls, usage.input_tokens, usage.cost) == (2, None, None)
    planner = usage.by_role["planner"]
    assert planner.cost == pytest.approx((planner.input_tokens + 2 * planner.output_tokens) / 1e6)


async def test_a_fault_carries_the_finished_steps_and_the_turn_resumes():
    shop = Shop()
    with pytest.raises(ProviderError, match="down") as caught:
        await shop.run([LONG, plan(call("z", "pay", name="z")), ProviderError("down"), "done"])
    partial = caught.value.result
    assert (partial.status, partial.usage.calls, list(statuses(partial).values())) == ("failed", 2, ["done"] * 6)
    result = await shop.agent.thread(partial.thread_id, user_id=None).resume()
    assert (result.response, result.usage.calls, len(shop.log)) == ("done", 3, 6)


async def test_only_passing_faults_are_retried_and_not_for_ever():
    busy = ProviderError("busy", retryable=True)
    assert (await Shop().run([busy, busy, "hello"])).usage.calls == 1
    for fault, attempts in [(busy, 5), (ProviderError("later", retryable=True, retry_after=3600), 1), (KeyError(), 1)]:
        shop = Shop()
        with pytest.raises(ProviderError):
            await shop.run(lambda _, fault=fault: fault)
        assert len(shop.model.requests) == attempts


@pytest.mark.parametrize(
    ("second", "ok"),
    [(plan(call("c", "pay", name="a")), True), (plan(call("c", "look", name="other")), False)],
)
async def test_under_skip_only_a_replan_that_makes_up_for_the_failure_is_ok(second, ok):
    first = plan(call("a", "pay", name="a"), call("b", "pay", name="b"))
    assert (await Shop(failing=["a"]).run([first, second, "done"], on_error="skip")).ok is ok


async def test_words_that_come_with_a_stray_tool_call_are_not_the_answer():
    stray = Reply("Let me check that again.", [ToolCall("look", {"name": "a"})])
    result = await Shop().run([plan(call("a", "look", name="a")), stray, "It is a."])
    assert result.response == "It is a."


async def test_a_null_beside_restated_steps_is_not_the_answer():
    first = plan(call("a", "look", name="a"))
    replies = [first, {**first.to_value(), "answer": None}, {"answer": 42}]
    assert (await Shop().run(replies, output_type=int | None)).output == 42


async def test_a_reference_in_needs_stands_for_its_step():
    steps = [
        {"id": "b", "tool": "look", "args": {"name": "b"}, "needs": ["{{a.price}}"]},
        call("a", "look", name="a").model_dump(),
    ]
    shop = Shop()
    result = await shop.run([{"steps": steps}, "done"])
    assert (result.ok, shop.log) == (True, ["a", "b"])
