"""Defaults that must neither leak nor mislead."""

from dataclasses import dataclass

import httpx
import pytest

from planner_core import Agent, ConfigError, Limits, PlanAndExecuteAgent, Reply, StoreError, ToolCall, tool
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.machine.office import Office


async def test_an_http_error_has_its_reason_and_no_value_of_its_query():
    def archive() -> None:
        request = httpx.Request("POST", "https://api.example/repos?api_key=hunter2&page=3")
        httpx.Response(409, text="repo is archived", request=request).raise_for_status()

    office = Office().having(archive)
    error = (await office.run("archive()", "No.")).calls[0].error
    assert "repo is archived" in error and "?api_key=***&page=***" in error
    assert "hunter2" not in "".join(await office.agent.store.read("t"))


async def test_the_checks_of_a_handoffs_target_apply():
    model = ScriptedModel([ToolCall("transfer_to_billing"), "Write to ann@example.com"])
    checks = {"check_input": str.upper, "check_output": lambda text: text.replace("ann@", "***@")}
    desk, events = Agent("desk", model=model, handoffs=[Agent("billing", **checks)]), []
    result = await desk.run("my bill", on_event=events.append)
    assert (result.response, model.requests[1].messages[0].content) == ("Write to ***@example.com", "MY BILL")
    assert not any("ann@" in getattr(event, "text", "") for event in events)


async def test_a_question_is_checked_like_a_response():
    office = Office().hire(check_output=lambda text: text.replace("ann@", "***@"))
    await office.ask(code="ask_user('Write to ann@example.com?', ['ann@example.com', 'no'])")
    (item,) = (await office.thread.result()).pending
    assert (item.question, item.choices) == ("Write to ***@example.com?", ["***@example.com", "no"])


@pytest.mark.parametrize("method", ["threads", "usage"])
async def test_no_user_is_not_every_user(method):
    office = Office().hire()
    await office.ask(code="answer(1)")
    with pytest.raises(ConfigError, match="leave it out"):
        await getattr(office.agent, method)(user_id=None)
    assert len(await office.agent.threads()) == 1


async def test_limits_that_a_run_does_not_give_are_the_agents():
    office = Office().hire(limits=Limits(steps=5))
    await office.ask(code="for n in range(50):\n    pay(n)", limits=Limits(seconds=30))
    assert len(office.log) == 5


async def test_an_unsigned_turn_opens_but_does_not_run_under_an_audit_key():
    office, store = Office(), MemoryStore()
    paused = await office.hire(approval="effects", store=store).ask(code="pay('7')")
    office.hire(store=store, audit_key="secret")
    with pytest.raises(StoreError, match="require_signatures=False"):
        await office.thread.approve((await office.thread.result()).pending[0].digest)
    assert office.log == []
    office.hire(store=store, audit_key="secret", require_signatures=False)
    assert (await office.thread.approve(paused.pending[0].digest)).ok


async def test_a_caller_with_no_user_gets_nobody_elses_answer():
    agent = Agent(model=ScriptedModel(["Your balance is 12."]))
    await agent.run("Balance?", turn_id="1")
    with pytest.raises(ConfigError, match="give a user_id"):
        await agent.run("Balance?", turn_id="1")


async def test_a_fenced_array_of_steps_is_a_plan():
    office, reply = Office(), '```json\n[{"id": "s1", "tool": "pay", "args": {"what": "7"}}]\n```'
    model = ScriptedModel([Reply(reply), "Paid."])
    assert (await PlanAndExecuteAgent(model=model, tools=office.tools).run("go")).ok
    assert office.log == ["pay 7"]


def test_an_agents_parts_can_be_read():
    model, office, helper = ScriptedModel([]), Office(), Agent("helper")
    agent = Agent(model=model, tools=office.tools, agents_as_tool=[helper], output_type=int)
    assert (agent.model, agent.tools, agent.agents_as_tool, agent.output_type) == (model, office.tools, [helper], int)


@dataclass(slots=True)
class Keys:
    bot_token: str


def _echoed(key):
    request = httpx.Request("GET", "http://localhost/", headers={"Authorization": f"Bearer {key}"})
    httpx.Response(401, text=f"bad key {key}", request=request).raise_for_status()


def _in_the_path(key):
    raise ExceptionGroup("tasks", [ValueError(f"bad key in /bot{key}/send")])


@pytest.mark.parametrize(
    ("fail", "deps"),
    [
        (_echoed, None),
        (_in_the_path, Keys("s3cret-s3cret-s3cret")),
        (lambda key: {"error": f"bad key {key}"}, {"api_key": "s3cret-s3cret-s3cret"}),
        (lambda key: f"Error: bad key {key}", "s3cret-s3cret-s3cret"),
    ],
)
async def test_a_key_that_an_error_quotes_is_hidden_and_its_reason_is_kept(fail, deps):
    look = tool(lambda: fail("s3cret-s3cret-s3cret"), name="look", read_only=True)
    agent = Agent(model=ScriptedModel([ToolCall("look"), "Sorry."]), tools=[look])
    await agent.run("Go", "u", thread_id="t", deps=deps)
    stored = "".join(await agent.store.read("t"))
    assert "bad key" in stored and "s3cret" not in stored
