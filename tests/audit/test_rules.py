"""Each forgery here has correct hashes, so only the rules can catch it."""

import copy

import pytest

from planner_core import Agent, InDoubtError, PlanAndExecuteAgent, Step, Strategy, ToolCall, tool
from planner_core.context.rag import RAGSettings
from planner_core.testing import ScriptedModel
from tests.audit.journals import Forgery, billed, billing, lines_of, shared, start, verdict
from tests.helpers import call, plan

S1, S2, MAIL, CREDIT = "execute.1/s1", "execute.1/s2", "execute.2/s9", "execute.2/s8/#0"
END = ("model", "replan.2/@1")


def change(kind, key, **fields):
    return lambda forgery: forgery.body(kind, key).update(fields)


def change_args(key, **args):
    return lambda forgery: forgery.body("intent", key)["args"].update(args)


def repeat(source, key, before=END, kind="intent"):
    return lambda forgery: forgery.add(kind, key, copy.deepcopy(forgery.body(kind, source)), before=before)


def move(place, before):
    return lambda forgery: forgery.move(place, before=before)


def remove(*places):
    return lambda forgery: [forgery.remove(*place) for place in places]


def skip_approval(forgery):
    remove(("ask", "approve.1/@1"), ("decision", "approve.1/@1"))(forgery)
    forgery.body("plan", "plan.1/@1")["approval"] = False


def swap_the_plan(forgery):
    forgery.body("plan", "plan.1/@1")["plan"]["steps"][0]["args"]["number"] = "A-6"
    forgery.body("intent", S1)["args"]["number"] = "A-6"


def replace_the_plan(forgery):
    forgery.add("plan", "plan.2/@1", forgery.body("plan", "replan.1/@1"), before=("decision", "approve.1/@1"))


def let_a_model_choose(forgery):
    repeat("execute.2/s10/@1", f"{MAIL}/@1", ("intent", MAIL), "model")(forgery)
    forgery.body("model", f"{MAIL}/@1")["reply"]["tool_calls"][0].update(name="mail", args={})
    forgery.add("intent", f"{MAIL}/@1.1", {"tool": "mail", "args": {}, "idempotent": False}, before=("intent", MAIL))


FORGERIES = [
    (change("intent", S1, tool="mail"), S1, "uses 'mail', but the plan names 'account'"),
    (change_args(S1, number="A-6"), S1, "does not follow from the plan"),
    (change_args(S1, extra=1), S1, "does not follow from the plan"),
    (change_args(S2, account_id=1), S2, "does not follow from the plan"),
    (change("outcome", S1, output={"region": "EU"}), S2, "does not follow from the plan"),
    (change_args("execute.2/s8/#1", amount=120), "execute.2/s8/#1", "does not follow from the plan"),
    (change_args(MAIL, account_id=1), MAIL, "does not follow from the plan"),
    (repeat(MAIL, "execute.2/s77"), "execute.2/s77", "has no step 's77'"),
    (repeat(S1, "execute.2/s1"), "execute.2/s1", "has no step 's1'"),
    (repeat(MAIL, "execute.3/s9"), "execute.3/s9", "has run already"),
    (repeat(MAIL, "execute.2"), "execute.2", "where the engine makes none"),
    (repeat(MAIL, "execute.2/s7/plan.1/@1"), "execute.2/s7/plan.1/@1", "where the engine makes none"),
    (repeat(MAIL, MAIL), MAIL, "again after the call had an outcome"),
    (repeat(MAIL, MAIL, ("outcome", MAIL)), MAIL, "nobody chose to retry"),
    (repeat(CREDIT, "execute.2/s8/#2", ("intent", "execute.2/s8/#1")), "execute.2/s8/#2", "has no item 2"),
    (repeat(MAIL, f"{MAIL}/#0", ("intent", MAIL)), f"{MAIL}/#0", "whether 's9' loops"),
    (change("items", "execute.2/s8", count=3), "execute.2/s8", "its list has 2"),
    (move(("intent", S2), ("intent", S1)), S2, "before its input 's1'"),
    (move(("intent", S1), ("decision", "approve.1/@1")), S1, "before its plan was approved"),
    (change("decision", "approve.1/@1", approved=False), S1, "before its plan was approved"),
    (remove(("ask", "approve.2/@1"), ("decision", "approve.2/@1")), "execute.2/s6", "before its plan was approved"),
    (skip_approval, S1, "before its plan was approved"),
    (replace_the_plan, "approve.1/@1", "has been replaced"),
    (swap_the_plan, "approve.1/@1", "not the plan in force"),
    (change("decision", "approve.2/@1", digest="0" * 64), "approve.2/@1", "not that of what was asked"),
    (change("ask", CREDIT, shown={"tool": "credit", "args": {}}), CREDIT, "not that of what was shown"),
    (repeat(CREDIT, CREDIT, kind="decision"), CREDIT, "second 'decision'"),
    (remove(("decision", CREDIT)), CREDIT, "without the approval"),
    (change("decision", CREDIT, approved=False), CREDIT, "without the approval"),
    (move(("intent", CREDIT), ("ask", CREDIT)), CREDIT, "a call that has begun"),
    (change_args(CREDIT, amount=1200), CREDIT, "was approved"),
    (remove(("intent", MAIL)), MAIL, "never begun"),
    (change("worker", "execute.2/s7", agent="clerk"), "execute.2/s7", "the plan names 'writer'"),
    (change("intent", "execute.2/s7/agent.1/@1.1", tool="mail"), "execute.2/s7/agent.1/@1.1", "no model asked"),
    (change_args("execute.2/s10/@1.1", summary="other"), "execute.2/s10/@1.1", "no model asked"),
    (repeat("execute.2/s10/@1.1", "execute.2/s10/@1.0"), "execute.2/s10/@1.0", "no model asked"),
    (repeat("execute.2/s10/@1.1", "execute.2/s10", ("model", "execute.2/s10/@1")), "execute.2/s10", "not a direct"),
    (let_a_model_choose, f"{MAIL}/@1.1", "changed the fixed arguments"),
    (change("plan", "plan.1/@1", plan=7), "plan.1/@1", "writes no such body"),
    (change("turn", "", thread_id="t2"), "", "another thread"),
    (remove(("turn", "")), "", "should begin turn 0"),
    (move(("end", ""), ("intent", MAIL)), MAIL, "follows the end"),
]


@pytest.mark.parametrize(("forge", "key", "why"), FORGERIES, ids=[why for _, _, why in FORGERIES])
async def test_a_forged_journal_breaks_a_rule(forge, key, why):
    forgery = Forgery(await shared(billed))
    forge(forgery)
    found = verdict(forgery.lines())
    assert f"at '{key}') breaks a rule" in (found.problem or "")
    assert why in found.problem


async def test_a_turn_by_another_user_breaks_a_rule():
    agent = billing()
    for _ in range(2):
        await agent.run("Thanks.", "support", thread_id="t1")
    forgery = Forgery(await agent.store.read("t1"))
    [record for record in forgery.records if record["header"]["kind"] == "turn"][1]["body"]["data"]["user_id"] = "x"
    assert "another user" in verdict(forgery.lines()).problem


@tool(idempotent=True)
def double(number: int) -> int:
    return number * 2


@tool(idempotent=True)
def anything(value):
    return value


async def test_an_approvers_edits_are_the_plan_in_force():
    agent = billing()
    thread = agent.thread("t1", user_id="support")
    edited = plan(call("e1", "credit", invoice="INV-1", amount=500, vat=0.2))
    result = await thread.approve((await start(agent)).pending[0].digest, plan=edited)
    await thread.approve(result.pending[0].digest, args={"invoice": "INV-1", "amount": 50, "vat": 0.2})
    forgery = Forgery(await agent.store.read("t1"))
    said = str(verdict(forgery.lines()))
    assert "someone unnamed edited the plan: removed s1." in said
    assert "someone unnamed edited credit: amount from 500 to 50" in said
    assert "with exactly its arguments" not in said
    forgery.body("intent", "execute.1/e1")["args"]["amount"] = 500
    assert "was approved" in verdict(forgery.lines()).problem


async def test_each_repeat_of_an_effect_needs_its_own_retry():
    faults = [InDoubtError("no reply")] * 2

    def pay() -> str:
        if faults:
            raise faults.pop()
        return "paid"

    agent = PlanAndExecuteAgent(model=ScriptedModel([plan(call("s1", "pay")), "Paid."]), tools=[pay])
    result = await agent.run("Pay.", "support", thread_id="t1")
    for _ in range(2):
        result = await agent.thread("t1", user_id="support").settle(result.pending[0].id, retry=True)
    forgery = Forgery(await agent.store.read("t1"))
    assert result.ok
    assert verdict(forgery.lines()).ok
    forgery.records.remove([record for record in forgery.records if record["header"]["kind"] == "retry"][1])
    assert "nobody chose to retry" in verdict(forgery.lines()).problem


async def test_repaired_arguments_a_reused_id_and_a_list_of_results_are_within_the_rules():
    first = plan(call("s1", "anything", value="two"), call("s2", "double", number="{{s1}}"))
    first.steps.append(Step(id="s3", tool="anything", args={"value": "{{s1.missing}}"}, needs=["s2"]))
    second = plan(Step(id="s3", tool="double", for_each=[1, "{{s2}}"], args={"number": "{{item}}"}))
    second.steps.append(call("s4", "anything", value={"all": "{{s3}}", "text": "{{s3.1}} and {{!s3}}"}))
    forgery = Forgery(await lines_of([double, anything], [first, ToolCall("double", {"number": 2}), second, "Done."]))
    assert forgery.body("intent", "execute.2/s4")["args"] == {"value": {"all": [2, 8], "text": "8 and {{s3}}"}}
    assert "4 in the plan in force, with exactly its arguments" in str(verdict(forgery.lines()))
    forgery.body("intent", "execute.2/s4")["args"]["value"]["all"].reverse()
    assert "does not follow" in verdict(forgery.lines()).problem


async def test_a_nested_planner_is_held_to_its_own_plan():
    inner = PlanAndExecuteAgent(
        name="inner", model=ScriptedModel([plan(call("s1", "double", number=3)), "6"]), tools=[double]
    )
    outer = plan(call("s1", "double", number=1), Step(id="s2", agent="inner", task="Double 3.", needs=["s1"]))
    forgery = Forgery(await lines_of([double], [outer, "Done."], workers=[inner]))
    assert verdict(forgery.lines()).ok
    forgery.body("intent", "execute.1/s2/execute.1/s1")["args"]["number"] = 1
    assert "does not follow" in verdict(forgery.lines()).problem


async def test_calls_that_belong_to_no_plan_are_counted_and_named():
    async def work(run):
        run.answer(await run.call("double", number=2))

    lines = await lines_of([double], [], strategy=Strategy({"work": work}, {"work": "done"}))
    assert "1 in no plan: made by a strategy's own code" in str(verdict(lines))

    helper = Agent("helper", model=ScriptedModel([ToolCall("double", {"number": 1}), "2"]), tools=[double])
    calls = [ToolCall("double", {"number": 2}), ToolCall("helper", {"task": "Double 1."})]
    agent = Agent(
        model=ScriptedModel([calls, "Done."]), tools=[double], agents_as_tool=[helper], context_node_ids=["n"]
    )
    await agent.run("Go.", "support", thread_id="t1", nodes={"n": 2})
    said = str(verdict(await agent.store.read("t1")))
    assert "1 in no plan: chosen by an Agent's model" in said
    assert "1 chosen by a worker's model" in said


async def test_an_agents_opening_search_may_only_search(tmp_path):
    (tmp_path / "help.md").write_text("Press the arrow to export.")
    agent = Agent(model=ScriptedModel(["Press the arrow."]), rag_settings=RAGSettings(tmp_path))
    await agent.run("How do I export?", "support", thread_id="t1")
    forgery = Forgery(await agent.store.read("t1"))
    assert "1 in no plan: an Agent's opening search" in str(verdict(forgery.lines()))
    forgery.body("intent", "agent.1/search")["tool"] = "mail"
    assert "no such search was due" in verdict(forgery.lines()).problem


async def test_an_agent_that_starts_although_it_was_rejected_is_caught():
    payer = Agent("payer", model=ScriptedModel(["Paid."])).as_tool(needs_approval=True)
    agent = Agent(model=ScriptedModel([ToolCall("payer", {"task": "Pay"}), "done"]), tools=[payer])
    paused = await agent.run("go", "u", thread_id="t1")
    await agent.thread("t1", user_id="u").approve(paused.pending[0].digest)
    forgery = Forgery(await agent.store.read("t1"))
    forgery.body("decision", "agent.1/@1.1")["approved"] = False
    assert "without the approval" in verdict(forgery.lines()).problem
