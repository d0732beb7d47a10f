from planner_core import Agent, PlanAndExecuteAgent, ToolCall, tool
from planner_core.audit.prompts import requests_of
from planner_core.journal.records import read_records
from planner_core.testing import ScriptedModel
from tests.audit.journals import approve_all, billing, start
from tests.helpers import call, plan


async def rebuilt(agent):
    return list(requests_of(read_records("t1", await agent.store.read("t1"))).values())


def assert_equal(found, sent):
    def comparable(request):
        return {name: getattr(request, name) or None for name in request.__slots__}

    assert [comparable(request) for request in found] == [comparable(request) for request in sent]


async def test_prompts_are_exact_across_turns_workers_replans_and_summaries():
    agent = billing(summarize_after=60)
    await approve_all(agent, await start(agent))
    for number in range(4):
        history = [{"role": "user", "content": "Said elsewhere."}] * (number == 2)
        await agent.run(f"Thanks, {number}.", "support", thread_id="t1", history=history, instructions=f"No. {number}")
    sent = agent._models["planner"].requests
    assert {request.role for request in sent} == {"planner", "replanner", "executor", "agent", "summarizer"}
    assert_equal(await rebuilt(agent), sent)


async def test_prompts_are_exact_after_a_resume_with_changed_prompts():
    @tool(needs_approval=True)
    def pay() -> str:
        return "paid"

    model = ScriptedModel(["Hello.", plan(call("s1", "pay")), "Paid."])
    before = PlanAndExecuteAgent(model=model, tools=[pay], instructions="Be brief.")
    await before.run("Hello.", "support", thread_id="t1")
    paused = await before.run("Pay.", "support", thread_id="t1")
    prompts = {"replanner": "Now: {results}"}
    after = PlanAndExecuteAgent(model=model, tools=[pay], instructions="Be kind.", prompts=prompts, store=before.store)
    await approve_all(after, paused)
    assert ["Be kind." in request.system for request in model.requests] == [False, False, True]
    assert_equal(await rebuilt(after), model.requests)


async def test_prompts_are_exact_across_a_handoff():
    model = ScriptedModel(["Hello.", ToolCall("transfer_to_sales"), "Sold."])
    agent = Agent("desk", model=model, handoffs=[Agent("sales")])
    for text in ("Hello.", "I want to buy."):
        await agent.run(text, "support", thread_id="t1")
    assert len(model.requests) == 3
    assert_equal(await rebuilt(agent), model.requests)
