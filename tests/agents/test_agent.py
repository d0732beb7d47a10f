from typing import Literal

import pytest
from pydantic import BaseModel

from planner_core import (
    Agent,
    AgentAsTool,
    AgentTool,
    ConfigError,
    PlanAndExecuteAgent,
    Tool,
    ToolCall,
    agent_tool,
    catalog,
    tool,
)
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of


class Verdict(BaseModel):
    label: Literal["good", "bad"]


@agent_tool(idempotent=True)
def double(number: int) -> int:
    return 2 * number


def test_other_names_for_tools():
    assert (agent_tool, AgentTool) == (tool, Tool)


async def test_calls_tools_until_it_can_answer():
    model = ScriptedModel([ToolCall("double", {"number": "x"}), ToolCall("double", {"number": 21}), "42"])
    agent = Agent("Doubler", "Doubles.", model=model, instructions="Be brief.", tools=[double])
    result = await agent.run("Twice 21?", "u", thread_id="t")
    assert (result.response, result.ok, result.agent) == ("42", True, "doubler")
    assert [(step.status, step.output) for step in result.steps] == [("failed", None), ("done", 42)]
    assert model.requests[0].system == "You are Doubler. Doubles.\n\nBe brief."
    await assert_replays(agent, result, "u")


@pytest.mark.parametrize("kind", [Agent, PlanAndExecuteAgent])
async def test_output_is_repaired_and_typed(kind):
    model = ScriptedModel([{"answer": {"label": "fine"}}, {"answer": {"label": "good"}}])
    agent = kind(model=model, output_type=Verdict)
    result = await agent.run("Judge.", "u", thread_id="t")
    assert result.output == Verdict(label="good")
    assert "label" in model.requests[1].messages[-1].content
    await assert_replays(agent, result, "u")


async def test_repair_is_bounded():
    model = ScriptedModel(lambda _: "no JSON")
    result = await Agent(model=model, output_type=Verdict).run("Judge.")
    assert (result.status, result.stop_reason, result.output) == ("stopped", "invalid_output", None)
    assert len(model.requests) == 3


async def test_an_agent_as_a_tool_answers_and_the_caller_goes_on():
    judge = Agent("Judge", "Judges.", model=ScriptedModel([{"label": "bad"}]), output_type=Verdict)
    poet = Agent("Poet", model=ScriptedModel(["A rhyme."]))
    model = ScriptedModel([ToolCall("verse", {"task": "Rhyme"}), ToolCall("judge", {"task": "A rhyme."}), "It is bad."])
    agent = Agent(model=model, agents_as_tool=[judge, AgentAsTool(poet, "verse", "Writes verse.")])
    result = await agent.run("Write and judge.", "u", thread_id="t")
    assert [(spec.name, spec.description) for spec in model.requests[0].tools] == [
        ("judge", "Judges."),
        ("verse", "Writes verse."),
    ]
    assert [step.output for step in result.steps] == ["A rhyme.", {"label": "bad"}]
    assert (result.response, result.agent, result.usage.calls) == ("It is bad.", "agent", 5)
    await assert_replays(agent, result, "u")


async def test_a_planner_is_a_tool_too():
    model = ScriptedModel([plan(call("s1", "double", number=4)), "Eight."])
    planner = PlanAndExecuteAgent(model=model, tools=[double])
    caller = ScriptedModel([ToolCall("maths", {"task": "Twice 4"}), "8"])
    result = await Agent(model=caller, tools=[planner.as_tool("maths", "Does sums.")]).run("Go.")
    assert (result.steps[0].output, result.usage.calls) == ("Eight.", 4)
    assert "Twice 4" in prompt_of(model.requests[0])


async def test_an_agents_tool_works_outside_a_turn():
    assert await Agent(model=ScriptedModel(["Hello."])).as_tool()("Greet.") == "Hello."


def test_the_catalog_lists_the_visible_agents_of_a_section():
    agents = [
        Agent("Everywhere"),
        Agent("Hidden", visible=False),
        Agent("Off", disabled=True),
        PlanAndExecuteAgent(name="Editor", enable_on_sections=["code", "model"]),
        Agent("Nowhere", enable_on_sections=[]),
    ]
    assert [agent.code for agent in catalog(agents, "code")] == ["everywhere", "editor"]
    assert catalog(iter(agents)) == catalog(agents, "co") == agents[:1]
    with pytest.raises(ConfigError, match="the code 'x'"):
        catalog([Agent("A", code="x"), Agent("B", code="x")])


@pytest.mark.parametrize(
    ("options", "message"), [({"disabled": True}, "is disabled"), ({"enable_on_sections": ["code"]}, "section=")]
)
async def test_an_unavailable_agent_neither_runs_nor_is_consulted(options, message):
    unused = ScriptedModel([])
    other = Agent("Other", model=unused, **options)
    with pytest.raises(ConfigError, match=message):
        await other.run("Go.", section="charts")
    model = ScriptedModel([ToolCall("other", {"task": "Go."}), "I cannot."])
    result = await Agent(model=model, agents_as_tool=[other]).run("Go.", section="charts")
    assert (list(model.requests[0].tools), unused.requests) == ([], [])
    assert "not available" in result.steps[0].error


async def test_a_hidden_agent_runs_in_its_section():
    agent = Agent(model=ScriptedModel(["Here."]), visible=False, enable_on_sections=["code"])
    assert (await agent.run("Go.", section="code")).response == "Here."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"handofs": []}, "Did you mean 'handoffs'"),
        ({"handoffs": ["billing"]}, "not an agent"),
        ({"handoffs": [PlanAndExecuteAgent(name="P")]}, "must be an Agent"),
        ({"agents_as_tool": [double]}, "not an agent"),
        ({"context_settings": {"max_rows": 1}}, "must be a ContextSettings"),
        ({"context_node_ids": [1]}, "node's id"),
        ({"rag_settings": "docs"}, "RAGSettings"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Agent(**options)
