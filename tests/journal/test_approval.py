import asyncio

import pytest

from planner_core import Agent, ApprovalError, PlanAndExecuteAgent, Require, Step, ThreadBusyError, ToolCall, tool
from planner_core.storage.memory import MemoryStore
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of, statuses


class Desk:
    """Each use of `agent` makes a new one, as a restart would."""

    def __init__(self, replies, kind=PlanAndExecuteAgent, sequential=None, **options):
        self.done = []
        self.model = ScriptedModel(replies)
        self.store = MemoryStore()

        @tool(idempotent=True, sequential=sequential)
        def look(what: str):
            self.done.append(what)
            return 1 / len(what) and what

        def mail(to: str):
            self.done.append(f"mail {to}")

        @tool(needs_approval=lambda args, context: args["amount"] > (context.deps or 100), sequential=sequential)
        def refund(amount: int):
            self.done.append(f"refund {amount}")

        self._make = lambda: kind(model=self.model, tools=[look, mail, refund], store=self.store, **options)

    async def say(self, text, **options):
        return await self._make().run(text, "u", thread_id="t", **options)

    @property
    def thread(self):
        return self._make().thread("t", user_id="u")

    async def check_replay(self, result):
        await assert_replays(self._make(), result, "u")


MAIL = plan(call("s1", "look", what="ops"), call("s2", "mail", to="{{s1}}"))
OTHER = plan(call("s3", "mail", to="sales"))


async def test_a_plan_waits_and_only_approve_runs_it_once():
    desk = Desk([MAIL, "sent"], approval="plan")
    proposal = await desk.say("mail ops")
    assert (proposal.status, proposal.ok, desk.done) == ("needs_approval", False, [])
    assert 's1. look(what="ops")\ns2. mail(to="{{s1}}" (known at run time))' in proposal.response
    await desk.check_replay(proposal)
    assert (await desk.say("yes")).pending == proposal.pending == (await desk.thread.resume()).pending
    assert desk.done == []

    result = await desk.thread.approve(proposal.pending[0].digest, by="manager-1")
    assert (result.ok, desk.done, result.usage.calls) == (True, ["ops", "mail ops"], 2)
    assert '"by":"manager-1"' in "".join(await desk.store.read("t"))
    assert [m.content for m in await desk.thread.history()] == ["mail ops", proposal.response, "yes", "sent"]
    with pytest.raises(ApprovalError, match="decided already"):
        await desk.thread.approve(proposal.pending[0].digest)
    await desk.check_replay(result)


@pytest.mark.parametrize(
    ("message", "status"),
    [(text, "done") for text in ("yes", " OK. ", "Approve!", "YES !\n")]
    + [(text, "rejected") for text in ("no", "Cancel.", " REJECT! ")],
)
async def test_in_chat_the_next_message_decides(message, status):
    desk = Desk([MAIL, "sent"], approval="chat")
    await desk.say("mail ops")
    assert ((await desk.say(message)).status, bool(desk.done)) == (status, status == "done")


@pytest.mark.parametrize("message", ["yes, but skip step 2", "ok?", "yes no", "not ok"])
async def test_any_other_message_is_feedback(message):
    desk = Desk([MAIL, OTHER], approval="chat")
    first = await desk.say("mail ops")
    second = await desk.say(message)
    assert (second.status, second.plan, desk.done) == ("needs_approval", OTHER, [])
    assert statuses(second) == {"s3": "waiting"}
    assert message in desk.model.requests[1].messages[-1].content
    with pytest.raises(ApprovalError):
        await desk.thread.approve(first.pending[0].digest)


async def test_a_retried_yes_does_not_approve_the_next_plan():
    desk = Desk([MAIL, OTHER], approval="chat")
    await desk.say("mail ops")
    second = await desk.say("yes", turn_id="m2")
    assert await desk.say("yes", turn_id="m2") == second
    assert "mail sales" not in desk.done


async def test_small_talk_needs_no_approval():
    assert (await Desk(["Hello."], approval="chat").say("hi")).ok


async def test_a_replan_asks_again_and_the_old_digest_is_refused():
    desk = Desk([MAIL, plan(*MAIL.steps, *OTHER.steps)], approval="plan")
    first = (await desk.say("go")).pending[0].digest
    second = await desk.thread.approve(first)
    assert (second.status, second.pending[0].plan) == ("needs_approval", OTHER)
    with pytest.raises(ApprovalError):
        await desk.thread.approve(first)
    result = await desk.thread.reject(second.pending[0].digest)
    assert (result.status, desk.done) == ("rejected", ["ops", "mail ops"])
    assert 'mail({"to":"ops"}): done' in result.response


async def test_a_digest_is_good_for_one_thread_and_turn():
    desk, other = Desk([MAIL, MAIL], approval="plan"), Desk([MAIL], approval="plan")
    first = (await desk.say("go")).pending[0].digest
    await desk.thread.reject(first)
    await desk.say("go")
    for digest in (first, (await other.say("go")).pending[0].digest, None):
        with pytest.raises(ApprovalError):
            await desk.thread.approve(digest)


async def test_an_edited_plan_is_checked_and_then_runs():
    desk = Desk([MAIL, "sent"], approval="plan")
    digest = (await desk.say("go")).pending[0].digest
    for edit, message in [({"plan": plan(call("s1", "nope"))}, "no tool 'nope'"), ({"args": {}}, "plan=")]:
        with pytest.raises(ApprovalError, match=message):
            await desk.thread.approve(digest, **edit)
    result = await desk.thread.approve(digest, plan=OTHER)
    assert (result.plan, statuses(result), desk.done) == (OTHER, {"s3": "done"}, ["mail sales"])
    await desk.check_replay(result)


async def test_approved_arguments_that_do_not_fit_fail_and_no_model_invents_others():
    desk = Desk(
        [plan(call("s1", "look", what="lots"), call("s2", "refund", amount="{{s1}}")), "sorry"], approval="plan"
    )
    result = await desk.thread.approve((await desk.say("go")).pending[0].digest)
    assert (statuses(result)["s2"], result.usage.calls) == ("failed", 2)


REFUND = plan(
    call("s1", "look", what="500"),
    call("s2", "refund", amount="{{s1}}"),
    call("s3", "look", what="free"),
    call("s4", "mail", to="ops"),
)


async def test_a_tool_pauses_with_its_resolved_arguments_and_the_steps_after_it_wait():
    desk = Desk([REFUND, "done"])
    paused = await desk.say("refund")
    (item,) = paused.pending
    assert (item.kind, item.tool, item.args) == ("tool", "refund", {"amount": 500})
    assert statuses(paused) == {"s1": "done", "s2": "waiting", "s3": "waiting", "s4": "waiting"}
    with pytest.raises(ApprovalError, match="valid integer"):
        await desk.thread.approve(item.digest, args={"amount": "many"})
    result = await desk.thread.approve(item.digest, args={"amount": 250})
    assert (desk.done, result.steps[1].args) == (["500", "refund 250", "free", "mail ops"], {"amount": 250})
    assert '{"amount":250}' in prompt_of(desk.model.requests[-1])
    await desk.check_replay(result)


async def test_the_approval_function_sees_the_context():
    assert (await Desk([REFUND, "done"]).say("refund", deps=1000)).ok
    desk = Desk([REFUND, "sorry"])
    result = await desk.say("refund", deps="not a number")
    assert "needs_approval failed" in result.steps[1].error
    assert "refund 500" not in desk.done


async def test_a_chat_message_never_releases_a_tool():
    desk = Desk([REFUND], approval="chat")
    await desk.say("refund")
    paused = await desk.say("ok")
    assert (await desk.say("ok")).pending == paused.pending
    assert "refund 500" not in desk.done
    with pytest.raises(ThreadBusyError, match="approve"):
        await desk.say("other", plan=OTHER)


async def test_a_rejected_call_fails_its_step_and_the_replanner_hears_why():
    desk = Desk([REFUND, "declined"])
    result = await desk.thread.reject((await desk.say("refund")).pending[0].digest, feedback="Too much.")
    assert (result.ok, desk.done) == (False, ["500"])
    assert "Too much." in prompt_of(desk.model.requests[-1])


async def test_a_batch_with_a_mail_and_an_approval_sends_one_mail():
    desk = Desk([[ToolCall("mail", {"to": "ops"}), ToolCall("refund", {"amount": 500})], "done"], kind=Agent)
    result = await desk.thread.approve((await desk.say("go")).pending[0].digest)
    assert (result.ok, desk.done) == (True, ["mail ops", "refund 500"])


async def test_a_failure_outranks_an_approval_and_only_the_fallback_runs():
    doomed = plan(call("s1", "refund", amount=500), call("s2", "look", what=""), call("s3", "mail", to="{{s2}}"))
    desk = Desk([doomed, plan(call("s4", "refund", amount=200)), "done"], sequential=False)
    paused = await desk.say("go")
    assert [item.args for item in paused.pending] == [{"amount": 200}]
    await desk.thread.approve(paused.pending[0].digest)
    assert desk.done == ["", "refund 200"]


@pytest.mark.parametrize("how", ["strike", "reject"])
async def test_a_policy_does_not_let_through_what_a_person_has_turned_down(how):
    both = plan(call("s1", "mail", to="ops"), call("s2", "mail", to="sales"))
    desk = Desk([both, plan(call("s3", "mail", to="ops"))], policy=lambda calls, context: Require(int(len(calls) > 1)))
    (item,) = (await desk.say("go")).pending
    if how == "strike":
        result = await desk.thread.approve(item.digest, by="ann", strike=[each.key for each in item.calls])
    else:
        result = await desk.thread.reject(item.digest, by="ann", feedback="Not to ops.")
    assert ([each.args for each in result.pending[0].calls], desk.done) == ([{"to": "ops"}], [])
    await desk.check_replay(result)


async def test_a_call_that_a_failure_withdrew_stays_withdrawn_whatever_later_plans_do():
    def pay(to: str):
        raise ValueError("Declined.")

    async def check():
        for _ in range(10):
            await asyncio.sleep(0)
        raise ValueError("Down.")

    each = Step(id="s1", tool="pay", for_each=["ann"], args={"to": "{{item}}"})
    plans = [plan(each, call("s2", "check")), plan(call("s3", "pay", to="ann")), plan(call("s4", "pay", to="bob"))]
    tools = [tool(pay, sequential=False), tool(check, read_only=True)]
    agent = PlanAndExecuteAgent(model=ScriptedModel([*plans, "Sorry."]), tools=tools, approval="effects")
    result = await agent.run("Pay", "u", thread_id="t")
    for payee in ("ann", "bob"):
        assert [each.args for each in result.pending[0].calls] == [{"to": payee}]
        result = await agent.thread("t", user_id="u").approve(result.pending[0].digest)
    assert (result.status, result.response) == ("done", "Sorry.")
    await assert_replays(agent, result, "u")
