"""Each repeat of an effect is reused, made anew or put to a person."""

import asyncio

import pytest

from planner_core import (
    Agent,
    ConfigError,
    InDoubtError,
    Plan,
    PlanAndExecuteAgent,
    ProviderError,
    RefusedError,
    Step,
    ToolCall,
    tool,
)
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of, statuses


@tool(read_only=True)
def broken() -> str:
    raise ValueError("down")


@tool(read_only=True)
def weather() -> str:
    return "fine"


class Hotel:
    def __init__(self, *replies, cancel_is_idempotent=False, clerk=(), **options):
        self.log = []

        def book(room: int) -> str:
            self.log.append("book")
            return f"ref-{len(self.log)}"

        def cancel(ref: str) -> None:
            self.log.append("cancel")

        self.model = ScriptedModel([*replies, "done"])
        tools = [book, tool(cancel, idempotent=cancel_is_idempotent), broken, weather]
        workers = [Agent("clerk", model=ScriptedModel(clerk), tools=tools)]
        self.agent = PlanAndExecuteAgent(model=self.model, tools=tools, workers=workers, **options)
        self.thread = self.agent.thread("t", user_id="u")

    def run(self):
        return self.agent.run("go", "u", thread_id="t")


BOOK, CANCEL, FAIL = call("a", "book", room=1), call("c", "cancel", ref="ref-1"), call("x", "broken")
AGAIN = call("b", "book", room=1)
FAILS = Plan(steps=[BOOK, FAIL], will_use=["cancel"])
BY_CLERK = Step(id="a", agent="clerk", task="Book room 1")


@pytest.mark.parametrize("again", [True, False])
@pytest.mark.parametrize(
    ("plans", "options", "told"),
    [
        ([FAILS, plan(CANCEL, AGAIN)], {}, 'was done already, and gave "ref-1"'),
        ([FAILS, plan(CANCEL, AGAIN)], {"cancel_is_idempotent": True}, 'was done already, and gave "ref-1"'),
        ([plan(BOOK, CANCEL, FAIL), plan(AGAIN)], {}, 'but not cancel({"ref":"ref-1"})'),
    ],
)
async def test_a_repeat_after_a_different_effect_fails_the_plan_until_it_says_again(plans, options, told, again):
    hotel = Hotel(*plans, *[plan(Step(id="z", tool="book", args={"room": 1}, again=True))] * again, **options)
    result = await hotel.run()
    assert (result.ok, hotel.log) == (again, ["book", "cancel"] + ["book"] * again)
    assert (statuses(result)["b"], result.steps[-1].output == "ref-3") == ("failed", again)
    assert told in hotel.model.requests[2].messages[-1].content
    await assert_replays(hotel.agent, result, "u")


async def test_an_effect_that_was_not_announced_waits_once_a_look_ups_error_has_been_read():
    hotel = Hotel(plan(BOOK, FAIL), plan(CANCEL))
    (item,) = (await hotel.run()).pending
    assert ([each.tool for each in item.calls], hotel.log) == (["cancel"], ["book"])


@pytest.mark.parametrize("again", [True, False])
async def test_a_workers_repeat_after_a_different_effect_is_put_to_a_person(again):
    book, later = ToolCall("book", {"room": 1}), BY_CLERK.model_copy(update={"id": "b"})
    hotel = Hotel(plan(BY_CLERK, FAIL), plan(CANCEL, later), clerk=[book, "ref-1", book, "Booked."])
    paused = await hotel.run()
    assert (paused.status, hotel.log) == ("in_doubt", ["book", "cancel"])
    assert 'done earlier in this turn, and gave "ref-1"' in paused.response
    await assert_replays(hotel.agent, paused, "u")
    assert paused.pending[0].args == {"task": "Book room 1"}
    if again:  # leave for the task is not yet leave for each of its calls
        paused = await hotel.thread.settle(paused.pending[0].id, retry=True)
        assert (paused.pending[0].args, hotel.log) == ({"room": 1}, ["book", "cancel"])
    result = await hotel.thread.settle(paused.pending[0].id, **{"retry": True} if again else {"output": "ref-1"})
    assert (result.ok, hotel.log[2:], result.calls[-1].output) == (
        True,
        ["book"] * again,
        "ref-3" if again else "ref-1",
    )
    await assert_replays(hotel.agent, result, "u")


async def test_a_plan_that_restates_what_was_done_is_not_unclear_and_the_caller_sees_the_reuse():
    hotel = Hotel(plan(BOOK, CANCEL, FAIL), plan(call("w", "weather"), AGAIN, call("d", "cancel", ref="ref-1")))
    result = await hotel.run()
    assert hotel.log == ["book", "cancel"]
    assert [(each.tool, each.status, each.output) for each in result.calls[-2:]] == [
        ("book", "reused", "ref-1"),
        ("cancel", "reused", None),
    ]


@pytest.mark.parametrize("then", [[], [ToolCall("weather")]])
async def test_a_worker_that_pays_and_then_apologises_does_not_pay_again(then):
    book = ToolCall("book", {"room": 1})
    retry = plan(Step(id="b", agent="clerk", task="Please try once more"))
    hotel = Hotel(plan(BY_CLERK), retry, clerk=[book, ToolCall("broken"), *then, "Sorry.", book, "Booked."])
    result = await hotel.run()
    if then:  # its step did not fail, so there is nothing to retrace
        assert (result.status, hotel.log) == ("in_doubt", ["book"])
        result = await hotel.thread.settle(result.pending[0].id, output="ref-1")
    else:
        assert result.calls[-1].status == "reused"
        assert "was already done" in hotel.agent._workers["clerk"]._models["agent"].requests[-1].messages[-1].content
    assert (hotel.log, result.ok, result.calls[-1].output) == (["book"], True, "ref-1")
    told = prompt_of(hotel.model.requests[1])
    assert 'had called book({"room":1}): done' in told and "had called broken({}): failed (ValueError: down)" in told
    await assert_replays(hotel.agent, result, "u")


@pytest.mark.parametrize("on_error", ["replan", "skip", "stop"])
async def test_a_workers_apology_is_not_a_result(on_error):
    steps = plan(BY_CLERK, call("b", "cancel", ref="{{a}}"))
    hotel = Hotel(steps, clerk=[ToolCall("broken"), "I could not search"], on_error=on_error)
    result = await hotel.run()
    assert (result.ok, statuses(result)["a"], hotel.log) == (False, "failed", [])


async def test_a_workers_model_fault_can_be_resumed_or_if_the_caller_chooses_fails_the_step():
    steps, clerk = plan(BY_CLERK, call("b", "weather")), [ProviderError("Forbidden", status=403), "Booked."]
    hotel = Hotel(steps, clerk=clerk, on_error="skip")
    with pytest.raises(ProviderError):
        await hotel.run()
    assert (await hotel.thread.resume()).ok
    hotel = Hotel(steps, clerk=clerk, on_error="skip", on_worker_fault="fail")
    result = await hotel.run()
    assert (result.ok, statuses(result), "Forbidden" in result.steps[0].error) == (
        False,
        {"a": "failed", "b": "done"},
        True,
    )
    await assert_replays(hotel.agent, result, "u")


def payer(*plans, faults=(), **options):
    paid, faults = [], list(faults)

    @tool(identity=("invoice",), **options)
    async def pay(invoice: int, memo: str = "") -> int:
        await asyncio.sleep(0)
        if faults:
            raise faults.pop()
        paid.append(invoice)
        return len(paid)

    return PlanAndExecuteAgent(model=ScriptedModel([*plans, "done"]), tools=[pay, broken], store="memory"), paid


@pytest.mark.parametrize("sequential", [True, False])
@pytest.mark.parametrize(("memo", "status"), [("Rent", "reused"), ("RENT", "failed")])
@pytest.mark.parametrize("replanned", [True, False])
async def test_calls_that_share_an_identity_are_one_effect(memo, status, replanned, sequential):
    first, second = call("a", "pay", invoice=7, memo="Rent"), call("b", "pay", invoice="7", memo=memo)
    agent, paid = payer(*([plan(first), plan(second)] if replanned else [plan(first, second)]), sequential=sequential)
    result = await agent.run("go")
    assert (paid, result.calls[-1].status) == ([7], status)
    assert status == "reused" or "execute.1/a" in result.calls[-1].error
    await assert_replays(agent, result)


async def test_a_refused_call_frees_its_identity_and_one_that_may_have_acted_holds_it():
    first, second = call("a", "pay", invoice=7), call("b", "pay", invoice=7, memo="again")
    agent, paid = payer(plan(first), plan(second), faults=[RefusedError()])
    assert ((await agent.run("go")).ok, paid) == (True, [7])
    agent, paid = payer(plan(first), plan(second), faults=[ValueError()])
    assert ([item.id for item in (await agent.run("go")).pending], paid) == (["execute.2/b"], [])
    agent, paid = payer(plan(first, second), faults=[InDoubtError()], sequential=False)
    assert ([item.id for item in (await agent.run("go")).pending], paid) == (["execute.1/a"], [])


def test_identity_names_parameters():
    with pytest.raises(ConfigError, match="identity names 'bill'.*invoice"):
        tool(lambda invoice: 1, name="pay", identity=("bill",))


async def test_an_approver_sees_the_values_that_are_known():
    hotel = Hotel(plan(BOOK), plan(call("c", "cancel", ref="{{a}}")), approval="chat")
    assert 'Reply "yes"' in (await hotel.run()).response
    second = await hotel.agent.run("yes", "u", thread_id="t")
    assert 'cancel(ref="ref-1")' in second.response and second.pending[0].plan.steps[0].args == {"ref": "ref-1"}
    await assert_replays(hotel.agent, await hotel.thread.approve(second.pending[0].digest), "u")
