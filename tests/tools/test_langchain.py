import datetime
import threading
from typing import Annotated

import pytest
from langchain_core.messages.content import create_image_block
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool, ToolException, tool
from langchain_core.tools import Tool as SingleInputTool
from langchain_tavily import TavilySearch
from pydantic import AfterValidator, BaseModel, Field, field_validator, v1

from planner_core import ConfigError, Limits, Plan, PlanAndExecuteAgent, ToolContext
from planner_core.core.signatures import ArgumentError
from planner_core.core.values import to_value
from planner_core.testing import ScriptedModel
from planner_core.tools import from_langchain
from tests.helpers import assert_replays, call, plan
from tests.tools.running import run_step
from tests.tools.web import PAGE, web_server


class Trip(BaseModel):
    city: str = Field(description="Where to")
    day: datetime.date


@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@tool
async def book(trip: Trip, config: RunnableConfig) -> dict:
    """Book a trip."""
    return {"weekday": trip.day.isoweekday(), "for": config["configurable"]["user_id"]}


@tool(args_schema=Trip, response_format="content_and_artifact")
def ticket(city, day):
    """Print a ticket."""
    return f"{city} {day.year}", b"the printout"


@tool
def stamped(text: str, call_id: Annotated[str, InjectedToolCallId]) -> str:
    """Stamp a text."""
    return f"{text} {len(call_id)}"


@tool
def ping() -> str:
    """Take no arguments."""
    return "pong"


class Shout(BaseTool):
    name: str = "shout"
    description: str = "Shout a text."

    def _run(self, text: str) -> str:
        return text.upper()


ANY_OBJECT = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": True,
}
echo = StructuredTool(name="echo", description="Echo.", args_schema=ANY_OBJECT, func=lambda **args: args)
reverse = SingleInputTool("reverse", lambda text: text[::-1], "Reverse a text.")
LIKE_A_CALL = {"n": 1, "type": "tool_call", "id": "x", "args": {"n": "unchecked"}}


@pytest.mark.parametrize(
    ("source", "args", "output"),
    [
        (add, {"a": 2}, 3),
        (book, {"trip": {"city": "Lyon", "day": "2026-01-05"}}, {"weekday": 1, "for": "u1"}),
        (ticket, {"city": "Lyon", "day": "2026-01-05"}, "Lyon 2026"),
        (stamped, {"text": "paid"}, "paid 32"),
        (ping, {}, "pong"),
        (Shout(), {"text": "hi"}, "HI"),
        (echo, {"n": 1}, {"n": 1}),
        (echo, LIKE_A_CALL, LIKE_A_CALL),
        (reverse, {"tool_input": "abc"}, "cba"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
async def test_tools_work_as_they_are(source, args, output):
    step = await run_step([source], source.name, args)
    assert (step.error, step.output) == (None, output)


async def test_the_planner_sees_types_and_the_run_replays():
    model = ScriptedModel([plan(call("s1", "add", a=1), call("s2", "add", a="{{s1}}", b=5)), "7"])
    agent = PlanAndExecuteAgent(model=model, tools=[add, ticket])
    result = await agent.run("Add", user_id="u1", thread_id="t1")
    assert result.steps[1].output == 7
    assert "add(a: integer, b?: integer = 1) -> integer: Add two numbers." in model.requests[0].system
    assert "city: string (Where to)" in model.requests[0].system
    await assert_replays(agent, result, "u1")


@pytest.mark.parametrize(("source", "args"), [(add, {"a": "x"}), (add, {"a": 1, "c": 2}), (echo, {}), (reverse, {})])
def test_arguments_are_checked_here(source, args):
    with pytest.raises(ArgumentError):
        from_langchain(source).validate(args)


def test_a_field_that_a_schema_does_not_know_is_refused():
    schema = {name: value for name, value in ANY_OBJECT.items() if name != "additionalProperties"}
    with pytest.raises(ValueError, match="type: no such field"):
        from_langchain(echo.model_copy(update={"args_schema": schema})).validate(LIKE_A_CALL)


async def test_marked_tools_run_side_by_side():
    everyone = threading.Barrier(40)

    @tool
    def meet() -> int:
        """Wait for the others."""
        return everyone.wait(60)

    assert not from_langchain(meet).idempotent
    tools = [from_langchain(meet, read_only=True, name="join")]
    agent = PlanAndExecuteAgent(model=ScriptedModel(["Done."]), tools=tools, limits=Limits(parallel=40))
    result = await agent.run("Meet", plan=plan(*(call(f"s{n}", "join") for n in range(40))))
    assert sorted(step.output for step in result.steps) == list(range(40))


async def test_a_handled_error_still_fails_the_step():
    def pay() -> str:
        """Pay."""
        raise ToolException("The card was declined.")

    source = StructuredTool.from_function(pay, handle_tool_error=True)
    assert "declined" in (await run_step([source], "pay")).error
    assert source.handle_tool_error


def test_what_cannot_work_is_refused_at_once():
    @tool
    def balance(account: Annotated[str, InjectedToolArg]) -> int:
        """Look up a balance."""

    @tool
    def deploy(config: str = "live") -> None:
        """Deploy."""

    for source, options, cause in [
        (deploy, {}, "never passes on the argument 'config'"),
        (balance, {}, "needs 'account' to be injected"),
        (add, {"idempotnt": True}, "Unknown tool option"),
        (len, {}, "not a LangChain tool"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            from_langchain(source, **options)


async def test_tavily_search():
    with web_server(200, 401) as server:
        search = TavilySearch(max_results=2, tavily_api_key="tvly-not-a-real-key", api_base_url=server.url)
        found, refused, empty = [
            await run_step([search], "tavily_search", {"query": query}) for query in ("tides", "tides", "nothing")
        ]
    assert found.output["results"][0]["url"] == PAGE["url"]
    assert server.requests[0].items() >= {"query": "tides", "max_results": 2}.items()
    assert "401" in refused.error
    assert "No search results" in empty.error


async def test_an_image_block_is_attached():
    @tool
    def draw() -> list:
        """Draw."""
        return [create_image_block(base64="iVBORw0KGgo=", mime_type="image/png")]

    found = []
    drawn = await from_langchain(draw).invoke({}, ToolContext(None, "t", None, "k"))
    assert to_value(drawn, attach=found.append) == [found[0].reference()]


async def test_validators_run_once_and_before_the_approver_looks():
    class Payment(BaseModel):
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]
        fee: int
        sender: str = Field(alias="from")
        account: Annotated[str, InjectedToolArg] = "main"

        @field_validator("fee")
        @classmethod
        def in_cents(cls, euros):
            return euros * 100

    sent = []
    source = StructuredTool(name="pay", description="Pay.", args_schema=Payment, func=lambda **args: sent.append(args))
    made = from_langchain(source, needs_approval=True)
    agent = PlanAndExecuteAgent(model=ScriptedModel(["Paid."]), tools=[made])
    paused = await agent.run("Pay", "u", thread_id="t", plan=plan(call("s1", "pay", cents=5, fee=1, **{"from": "Al"})))
    assert paused.pending[0].args == {"cents": 500, "fee": 100, "from": "Al"}
    await agent.thread("t", user_id="u").approve(paused.pending[0].digest)
    assert sent == [{"cents": 500, "fee": 100, "sender": "Al", "account": "main"}]
    with pytest.raises(ArgumentError, match="account: no such field"):
        made.validate({"cents": 5, "fee": 1, "from": "Al", "account": "theirs"})


async def test_a_pydantic_1_schema_converts_once():
    doubled = v1.validator("n", allow_reuse=True)(lambda value: value * 2)
    schema = v1.create_model("Old", n=(int, ...), __validators__={"doubled": doubled})
    old = from_langchain(StructuredTool(name="old", description="Old.", func=lambda n: n, args_schema=schema))
    assert (await PlanAndExecuteAgent(tools=[old]).run("Go", plan=Plan.from_code("answer(old(4))"))).output == 8
