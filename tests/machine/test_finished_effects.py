"""A replan does not repeat a finished effect, however it comes to ask for it."""

import functools
import itertools

import pytest

from planner_core import Agent, PlanAndExecuteAgent, RefusedError, Step, ToolCall, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan

GIVES_UP = ["", "", ""]
RETRY = {"retry": True}
JOB = plan(Step(id="a", task="pay", agent="clerk"))


def pay(to):
    return ToolCall("pay", {"to": to})


class Office:
    """A planner and a clerk, who share a tool that numbers its receipts."""

    def __init__(self, clerk, **options):
        self.paid, receipts = [], itertools.count(1)

        async def pay(to: str) -> int:
            self.paid.append(to)
            return next(receipts)

        self.pay = tool(pay, **options)
        self.model = ScriptedModel(clerk)
        self.clerk = Agent("clerk", model=self.model, tools=[self.pay])

    async def run(self, *replies, workers=None, verdict=None, ok=True):
        """With a `verdict`, one repeat must be put to a person. `paid_by_then` is what had been paid at that pause."""
        model = ScriptedModel([*replies, "done"])
        agent = PlanAndExecuteAgent(model=model, tools=[self.pay], workers=workers or [self.clerk], store="memory")
        result = await agent.run("go", "u", thread_id="t")
        if verdict:
            assert (result.status, "should be made again" in result.response) == ("in_doubt", True)
            self.paid_by_then = list(self.paid)
            result = await agent.thread("t", user_id="u").settle(result.pending[0].id, **verdict)
        assert (result.status, result.ok) == ("done", ok)
        await assert_replays(agent, result, "u")
        return result

    @property
    def receipts(self):
        """Those that the clerk was given in its last attempt."""
        return [int(message.content) for message in self.model.requests[-1].messages if message.role == "tool"]


async def test_a_retried_worker_does_not_repeat_its_effects():
    office = Office([pay("x"), *GIVES_UP, pay("x"), pay("y"), *GIVES_UP, pay("y"), pay("z"), pay("x"), "paid"])
    await office.run(JOB, JOB, plan(Step(id="b", task="try harder", agent="clerk")), verdict={"output": 1})
    assert (office.paid, office.receipts) == (["x", "y", "z"], [2, 3, 1])


async def test_each_finished_effect_stands_in_for_one_call_also_side_by_side():
    office = Office([[pay("x")] * 2, *GIVES_UP, [pay("x")] * 3, "paid"], sequential=False)
    await office.run(JOB, JOB, verdict=RETRY)
    assert office.paid_by_then == ["x"] * 2
    assert (office.paid, office.receipts) == (["x"] * 3, [1, 2, 3])


async def test_a_direct_call_in_the_new_plan_does_not_repeat_it_either():
    office = Office([pay("x"), *GIVES_UP])
    result = await office.run(JOB, plan(call("b", "pay", to="x")))
    assert (office.paid, result.steps[-1].output) == (["x"], 1)


@pytest.mark.parametrize(("option", "calls"), [("read_only", 2), ("idempotent", 1)])
async def test_a_look_up_is_made_again_and_an_idempotent_effect_is_retraced(option, calls):
    office = Office([pay("x"), *GIVES_UP, pay("x"), "seen"], **{option: True})
    await office.run(JOB, JOB)
    assert office.paid == ["x"] * calls


async def test_the_effect_of_an_item_that_succeeded_is_not_taken_for_that_of_another():
    office = Office([pay("x"), "paid", *GIVES_UP, pay("x"), "paid"])
    each = plan(Step(id="a", task="pay", agent="clerk", for_each=["May", "June"]))
    await office.run(each, each, verdict=RETRY)
    assert (office.paid_by_then, office.paid) == (["x"], ["x", "x"])


async def test_only_the_planner_that_sent_the_worker_takes_over_its_effects():
    office = Office([pay("x"), *GIVES_UP])
    script = ScriptedModel([JOB, plan(call("b", "pay", to="y")), "paid"])
    manager = PlanAndExecuteAgent(name="manager", model=script, tools=[office.pay], workers=[office.clerk])
    await office.run(plan(Step(id="m", task="pay", agent="manager"), call("n", "pay", to="x")), workers=[manager])
    assert office.paid == ["x", "y", "x"]


async def test_a_worker_that_succeeded_needs_leave_to_act_the_same_way_for_a_new_task():
    office = Office([pay("x"), "paid", pay("x"), "paid"])
    await office.run(JOB, plan(Step(id="b", task="pay for June", agent="clerk")), verdict=RETRY)
    assert (office.paid_by_then, office.paid) == (["x"], ["x", "x"])


@pytest.mark.parametrize(
    ("first", "edit", "again"),
    [
        ({"amount": 500}, {"amount": 80}, {"amount": 80}),
        ({"amount": 500}, {"amount": 80}, {"amount": 500}),
        ({"amount": 80}, None, {"amount": 80.0}),
        ({"amount": "80"}, None, {"amount": 80, "currency": "EUR"}),
    ],
)
async def test_an_effect_is_known_again_after_an_edit_or_in_another_spelling(first, edit, again):
    paid = []

    @tool(needs_approval=lambda args, _: args["amount"] > 100)
    def refund(amount: float, currency: str = "EUR") -> None:
        paid.append(amount)

    model = ScriptedModel([plan(call("a", "refund", **first)), plan(call("b", "refund", **again)), "done"])
    agent = PlanAndExecuteAgent(model=model, tools=[refund])
    result = await agent.run("go", "u", thread_id="t")
    if edit:
        result = await agent.thread("t", user_id="u").approve(result.pending[0].digest, args=edit)
    assert (paid, [each.status for each in result.calls], result.ok) == ([80], ["done", "failed"], False)
    assert [warning.partition("): ")[2] for warning in result.warnings] == ["asked for again, and not made again."]
    assert "was done already" in model.requests[-1].messages[-1].content
    await assert_replays(agent, result, "u")


@pytest.mark.parametrize("change", [{}, {"task": "Try again"}, {"args": {"to": "{{item}}"}}])
async def test_finished_items_of_a_model_run_list_are_not_sent_again_by_another_step(change):
    sent, busy = [], ["b"]
    each = {"id": "s1", "tool": "mail", "for_each": ["a", "b", "c", "a"], "task": "Mail it"}

    def mail(to: str) -> None:
        if to in busy:
            raise RefusedError("busy")
        sent.append(to)

    def script(request):
        if request.role == "executor":
            return ToolCall("mail", {"to": request.messages[0].content.partition("work on: ")[2][0]})
        if request.role == "planner":
            return {"steps": [each]}
        if busy and busy.pop():
            return {"steps": [{**each, "id": "s2", **change}]}
        told = request.messages[-1].content
        return plan(Step(id="s3", tool="mail", args={"to": "a"}, again=True)) if "was done already" in told else "done"

    agent = PlanAndExecuteAgent(model=ScriptedModel(script), tools=[mail], store="memory")
    result = await agent.run("go")
    assert (sent, result.ok) == (["a", "b", "c", "a"], True)
    assert [step.status for step in result.steps] == ["failed", "failed", "done"]  # the second "a" needed `again`
    await assert_replays(agent, result)


@pytest.mark.parametrize("fault", [RefusedError("busy"), ValueError("busy")])
async def test_a_repeated_item_that_had_failed_is_not_taken_for_the_one_that_succeeded(fault):
    office = Office([])
    outcomes = iter([1, fault, 2])

    def pay(to: str) -> int:
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    office.pay = tool(pay)
    each = plan(Step(id="a", tool="pay", for_each=["x", "x"], args={"to": "{{item}}"}))
    again = plan(Step(id="b", tool="pay", args={"to": "x"}, again=True))
    if isinstance(fault, RefusedError):
        result = await office.run(each, each, again)
    else:
        result = await office.run(each, again, verdict=RETRY)
    assert [each.output for each in result.calls if each.status != "failed"] == [1, 2]


async def test_a_rejected_item_is_named_with_those_that_it_kept_from_running():
    office = Office([], needs_approval=lambda args, _: args["to"] != "small")
    model = ScriptedModel(["Partly."])
    agent = PlanAndExecuteAgent(model=model, tools=[office.pay])
    each = plan(Step(id="a", tool="pay", for_each=["big", "small", "huge"], args={"to": "{{item}}"}))
    paused = await agent.run("go", "u", thread_id="t", plan=each)
    (step,) = (await agent.thread("t", user_id="u").reject(paused.pending[0].digest)).steps
    assert (office.paid, step.status) == ([], "failed")
    for text in (step.error, model.requests[0].messages[-1].content):
        assert (
            "failed: item 0 (big): A person rejected" in text and "did not run: item 1 (small); item 2 (huge)" in text
        )


@pytest.mark.parametrize(("finished", "asked"), [(1, 2), (2, 2), (2, 1)])
@pytest.mark.parametrize("by", ["planner", "planner that says again", "clerk"])
async def test_like_calls_of_one_plan_are_all_made_and_those_of_a_later_one_only_if_meant(finished, asked, by):
    office = Office([[pay("x")] * asked, "paid"])
    first = plan(*(call(f"s{n}", "pay", to="x") for n in range(finished)))
    later = plan(*(Step(id=f"t{n}", tool="pay", args={"to": "x"}, again="again" in by) for n in range(asked)))
    if by == "clerk":
        agent = PlanAndExecuteAgent(model=ScriptedModel([first, JOB]), tools=[office.pay], workers=[office.clerk])
        assert (await agent.run("go")).status == "in_doubt"
    else:
        await office.run(first, later, ok="again" in by)
    assert len(office.paid) == finished + asked * ("again" in by)


async def test_another_agent_s_tool_of_the_same_name_is_another_effect():
    sent = []

    def send(to: str, channel: str) -> None:
        sent.append(channel)

    office = Office([pay("x"), "sent"])
    office.pay, mail = (tool(functools.partial(send, channel=channel), name="pay") for channel in ("sms", "mail"))
    await office.run(plan(call("s", "pay", to="x")), JOB, workers=[Agent("clerk", model=office.model, tools=[mail])])
    assert sent == ["sms", "mail"]


async def test_what_was_reused_is_not_repeated_by_a_replan_further_down():
    office = Office([pay("x"), *GIVES_UP, pay("x"), *GIVES_UP, pay("x"), "paid"])
    lead = PlanAndExecuteAgent(name="lead", model=ScriptedModel([JOB, "No.", JOB, JOB, "Yes."]), workers=[office.clerk])
    job = plan(Step(id="a", task="pay", agent="lead"))
    await office.run(job, job, workers=[lead])
    assert office.paid == ["x"]


async def test_an_agent_as_a_tool_is_retried_only_by_a_replan_and_may_then_act_for_a_new_task():
    office = Office([pay("x"), *GIVES_UP, pay("x"), "paid", pay("x"), "paid"])
    office.pay = office.clerk.as_tool("ask")
    may, june = (plan(Step(id=month, tool="ask", task=f"Pay for {month}")) for month in ("May", "June"))
    ask = ToolCall("ask", {"task": "pay"})
    result = await office.run(may, ask, may, ask, june, ask, verdict=RETRY)
    assert office.paid_by_then == ["x"]
    assert (office.paid, [step.status for step in result.steps]) == (["x", "x"], ["failed", "done", "done"])
