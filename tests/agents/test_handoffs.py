import pytest

from planner_core import Agent, ConfigError, Limits, PlanAndExecuteAgent, ReplayError, Step, ToolCall, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, plan, prompt_of

TO_BILLING = ToolCall("transfer_to_billing")


@tool(idempotent=True)
def order(number: int) -> str:
    return f"order {number} cost 30"


def desk(triage_says, billing_says, **options):
    models = ScriptedModel(triage_says), ScriptedModel(billing_says)
    billing = Agent("Billing", model=models[1], handoff_description="For refunds.", **options)
    return Agent("Triage", model=models[0], tools=[order], handoffs=[billing]), *models


async def test_the_other_agent_takes_over_with_the_conversation_and_keeps_it():
    script = ["Hello.", [ToolCall("order", {"number": 7}), TO_BILLING]]
    agent, triage, billing = desk(script, ["Refunded.", "Tomorrow.", "Bye."])
    await agent.run("I am customer 12.", "u", thread_id="t")
    result = await agent.run("Refund order 7.", "u", thread_id="t")
    assert (result.response, result.agent, result.ok) == ("Refunded.", "billing", True)
    assert "For refunds." in triage.requests[0].tools[-1].description
    for text in ("You are Billing", "customer 12", "Refund order 7.", "order 7 cost 30"):
        assert text in prompt_of(billing.requests[0])
    await assert_replays(agent, result, "u")

    for question, answer in (("When?", "Tomorrow."), ("Thanks.", "Bye.")):
        result = await agent.run(question, "u", thread_id="t")
        assert (result.response, result.usage.calls) == (answer, 1)
        await assert_replays(agent, result, "u")


async def test_a_cycle_ends_at_the_limit():
    model = ScriptedModel(lambda request: ToolCall(request.tools[0].name))
    ping, pong = Agent("Ping", model=model, limits=Limits(model_calls=7)), Agent("Pong")
    ping.handoffs.append(pong)
    pong.handoffs.append(ping)
    result = await ping.run("Go.", "u", thread_id="t")
    assert (result.status, result.stop_reason, len(model.requests)) == ("stopped", "model_calls", 7)
    assert [step.agent for step in result.steps[:3]] == ["Ping", "Pong", "Ping"]
    await assert_replays(ping, result, "u")


async def test_the_output_has_the_type_of_the_agent_that_answered():
    agent, _, _ = desk([TO_BILLING], [{"answer": [1, 2]}], output_type=tuple[int, int])
    assert (await agent.run("Go.")).output == (1, 2)


@pytest.mark.parametrize("options", [{"disabled": True}, {"enable_on_sections": ["shop"]}])
async def test_an_unavailable_agent_is_not_handed_to(options):
    agent, triage, billing = desk([TO_BILLING, "I cannot."], [], **options)
    result = await agent.run("Refund.", section="blog")
    assert [spec.name for spec in triage.requests[0].tools] == ["order"]
    assert (result.agent, result.steps[0].status, billing.requests) == ("triage", "failed", [])


async def test_the_first_agent_gets_the_turn_back_outside_the_others_section():
    agent, _, _ = desk([TO_BILLING, "Triage here."], ["Billing here."], enable_on_sections=["shop"])
    await agent.run("Refund.", "u", thread_id="t", section="shop")
    result = await agent.run("And now?", "u", thread_id="t", section="blog")
    assert (result.response, result.agent) == ("Triage here.", "triage")


async def test_a_pause_after_a_handoff_resumes_with_the_same_agent():
    refunds = []
    refund = tool(lambda: refunds.append(1), name="refund", needs_approval=True)
    agent, _, _ = desk([TO_BILLING], ["Which order?", ToolCall("refund"), "Done."], tools=[refund])
    await agent.run("Refund.", "u", thread_id="t")
    paused = await agent.run("Order 7.", "u", thread_id="t")
    assert (paused.status, refunds) == ("needs_approval", [])
    billing = agent.handoffs.pop()
    with pytest.raises(ReplayError, match="'billing' began this turn and is gone"):
        await agent.thread("t", user_id="u").approve(paused.pending[0].digest)
    agent.handoffs.append(billing)
    result = await agent.thread("t", user_id="u").approve(paused.pending[0].digest)
    assert (result.response, result.agent, refunds) == ("Done.", "billing", [1])


async def test_a_workers_handoff_stays_within_its_step():
    worker, _, _ = desk([TO_BILLING], ["Refunded."])
    model = ScriptedModel([plan(Step(id="s1", agent="Triage", task="Refund")), "All done.", "Planner again."])
    agent = PlanAndExecuteAgent(model=model, workers=[worker])
    assert (await agent.run("Refund.", "u", thread_id="t")).steps[0].output == "Refunded."
    assert (await agent.run("Next.", "u", thread_id="t")).response == "Planner again."


async def test_codes_are_unique_however_far_apart():
    far = Agent("Far", code="desk")
    agent = Agent("Desk", model=ScriptedModel([]), handoffs=[Agent("Middle", handoffs=[far])])
    with pytest.raises(ConfigError, match="the code 'desk'"):
        await agent.run("Go.")
