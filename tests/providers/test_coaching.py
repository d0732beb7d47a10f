"""What the embedded model is shown before it writes a program."""

import re

import pytest

from planner_core import Message, Plan, PlanAndExecuteAgent
from planner_core.plan.programs import program_in
from planner_core.program import Outside, check
from planner_core.providers.local.coaching import with_coaching
from planner_core.providers.local.examples import EXAMPLES
from planner_core.testing import ScriptedModel


def tide(port: str) -> dict:
    """The time of high water."""


def ferry(port: str) -> dict:
    """The next departure."""


async def sent(*tools, history=None, **options):
    model = ScriptedModel(['{"answer": "Soon."}'])
    agent = PlanAndExecuteAgent(model=model, tools=tools, instructions="Be kind.", **{"plan_format": "code", **options})
    await agent.run("When?", history=history)
    return model.requests[0]


async def test_agents_with_other_tools_share_all_of_the_prompt_but_its_last_message():
    one, other = with_coaching(await sent(tide)), with_coaching(await sent(ferry))
    assert (one.system, one.messages[:-1]) == (other.system, other.messages[:-1])
    assert len(one.messages) == 2 * len(EXAMPLES) + 1
    assert re.search(r"def tide\(.*Be kind\..*Today is .*When\?$", one.messages[-1].content, re.DOTALL)


async def test_a_history_that_begins_with_a_reply_is_kept():
    request = await sent(tide, history=[Message("assistant", "Welcome.")])
    functions, *rest = with_coaching(request).messages[2 * len(EXAMPLES) :]
    assert "def tide(" in functions.content
    assert rest[-1] == request.messages[-1] and "Welcome." in str(rest)


@pytest.mark.parametrize("options", [{"plan_format": "steps"}, {"prompts": {"programmer": "My own way.\n{tools}"}}])
async def test_other_prompts_are_left_alone(options):
    request = await sent(tide, **options)
    assert with_coaching(request) is request


def closed(port: str) -> dict:
    raise LookupError("No such port.")


@pytest.mark.parametrize(
    ("code", "options", "root"),
    [
        ("secret = 1\nanswer({}['height'])", {}, "program"),
        ("secret = 1\nanswer(closed('Ayr'))", {}, "program | words"),
        ("secret = 1\nanswer({}['height'])", {"replan": "never"}, "program | words"),
    ],
)
async def test_a_failed_program_is_hidden_and_its_own_fault_must_be_repaired(code, options, root):
    model = ScriptedModel([Plan.from_code(code), "I cannot tell."])
    await PlanAndExecuteAgent(model=model, tools=[closed], plan_format="code", **options).run("When?")
    first, second = map(with_coaching, model.requests)
    assert first.grammar["gbnf"].startswith("root ::= program | words\n")
    assert second.grammar["gbnf"].startswith(f"root ::= {root}\n")
    assert "secret = 1" in str(model.requests[1].messages) and "secret = 1" not in str(second.messages)
    assert second.messages[-1] == model.requests[1].messages[-1]


@pytest.mark.parametrize(
    ("code", "root"),
    [("closed_info('Ayr')", "program"), ("closed = 'Ayr'\nclosed['at']", "program"), ("moon()", "program | words")],
)
async def test_a_fault_that_shows_the_call_must_be_repaired_and_a_missing_tool_may_be_admitted(code, root):
    model = ScriptedModel([f"<program>\n{code}\n</program>", "I cannot tell."])
    await PlanAndExecuteAgent(model=model, tools=[closed], plan_format="code").run("When?")
    assert with_coaching(model.requests[1]).grammar["gbnf"].startswith(f"root ::= {root}\n")


async def test_a_program_that_ran_stays_in_view():
    model = ScriptedModel([Plan.from_code("print('secret' * 2)"), "Soon."])
    await PlanAndExecuteAgent(model=model, tools=[tide], plan_format="code").run("When?")
    assert "'secret' * 2" in with_coaching(model.requests[1]).messages[-2].content


def test_each_example_passes_the_check():
    tools, programs = {}, 0
    for asked, said in EXAMPLES:
        listed = re.findall(r"^def (\w+)\((.*?)\)", asked, re.MULTILINE)
        fields = {name: {"properties": {each: {} for each in re.findall(r"(\w+):", takes)}} for name, takes in listed}
        tools = {name: Outside(name, parameters) for name, parameters in fields.items()} or tools
        if code := program_in(said, tools):
            programs += 1
            assert check(code, tools) == []
    assert programs >= 3
