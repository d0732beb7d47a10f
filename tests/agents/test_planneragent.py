"""Programs written for the PlannerAgent package, with only the import changed, on loopback servers."""

import asyncio
import enum
import json

import pydantic
import pytest
from langchain_core.tools import tool
from langchain_tavily import TavilySearch
from PIL import Image

from planner_core import ConfigError, PlanAndExecuteAgent, ProviderError, Step, ThreadAccessError, ToolCall
from tests.helpers import call, plan, prompt_of
from tests.model_server import ModelServer
from tests.tools.web import PAGE, web_server

GPT, CLAUDE = "gpt-6-sol", "claude-sonnet-5-6"
THINKING = plan(Step(id="s1", task="List the options"), Step(id="s2", task="Pick one", needs=["s1"]))


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "kb.json").write_text(json.dumps({"returns": {"window": "45 days"}}))
    models = {f"{role}_model": GPT for role in ("planner", "replanner", "agent")}
    providers = {f"{role}_provider": "openai" for role in ("planner", "replanner", "agent")}
    return {"kb_path": str(tmp_path / "kb.json"), **models, **providers}


@pytest.fixture
def serve(monkeypatch, request):
    """As there, "openai" is reached through the Azure variables."""

    def start(*replies):
        server = ModelServer(replies).__enter__()
        request.addfinalizer(server.__exit__)
        for name, value in {**server.env, **server.azure_env}.items():
            if not name.startswith("OPENAI_"):
                monkeypatch.setenv(name, value)
        return server

    return start


def stream(agent, **options):
    async def collect():
        return [event async for event in agent.stream(user_input="Choose", user_id="u1", **options)]

    return asyncio.run(collect())


def test_a_basic_run_on_azure_gives_the_knowledge_base_to_every_role(serve, arguments):
    server = serve(THINKING, "A or B", "B", "Take B.")
    result = asyncio.run(PlanAndExecuteAgent(**arguments).run(user_input="Choose", user_id="u1"))
    assert isinstance(result, pydantic.BaseModel)
    assert (result.response, result.user_facing_status_message) == ("Take B.", None)
    assert ["45 days" in request.system for request in server.requests] == [True] * 4
    assert all(path.startswith("/openai/") for path in server.paths)


def test_with_an_openai_key_the_same_arguments_mean_openai(serve, arguments, monkeypatch):
    server = serve("Hello.")
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    assert asyncio.run(PlanAndExecuteAgent(**arguments).run("Hi", "u1")).response == "Hello."
    assert server.paths == ["/v1/chat/completions"]


def test_claude_plans_and_gpt_executes(serve, arguments):
    server = serve(THINKING, "A or B", "B", "Take B.")
    arguments |= {"planner_model": CLAUDE, "planner_provider": "anthropic"}
    arguments |= {"replanner_model": CLAUDE, "replanner_provider": "anthropic", "agent_model": "gpt-6-luna"}
    assert asyncio.run(PlanAndExecuteAgent(**arguments).run(user_input="Choose", user_id="u1")).response == "Take B."
    assert [body["model"] for body in server.bodies] == [CLAUDE, "gpt-6-luna", "gpt-6-luna", CLAUDE]
    assert [path == "/v1/messages" for path in server.paths] == [True, False, False, True]


def test_a_retired_model_names_its_argument(serve, arguments):
    serve(ProviderError("model: claude-sonnet-4-5-20250929 was not found", status=404))
    arguments |= {"planner_model": "claude-sonnet-4-5-20250929", "planner_provider": "anthropic"}
    with pytest.raises(ConfigError, match="retired.*planner_model"):
        asyncio.run(PlanAndExecuteAgent(**arguments).run(user_input="Hi", user_id="u1"))


def test_langchain_tools_and_tavily_search_work_as_they_are(serve, arguments, monkeypatch):
    @tool
    def multiply(a: int, b: int) -> int:
        """The product of two numbers."""
        return a * b

    @tool
    async def headline(number: int) -> str:
        """A query about a number."""
        return f"number {number}"

    steps = [call("s1", "multiply", a=6, b=7), call("s2", "headline", number="{{s1}}")]
    steps.append(Step(id="s3", tool="tavily_search", task="Search for {{s2}}"))
    server = serve(plan(*steps), ToolCall("tavily_search", {"query": "number 42"}), "It is famous.")
    monkeypatch.setenv("TAVILY_API_KEY", "tvly-loopback")
    with web_server() as tavily:
        search = TavilySearch(max_results=3, include_raw_content=True, api_base_url=tavily.url)
        agent = PlanAndExecuteAgent(**arguments, tools=[search, multiply, headline])
        result = asyncio.run(agent.run(user_input="What is 6 times 7 known for?", user_id="u1"))
    assert (result.response, result.ok) == ("It is famous.", True)
    assert "Search for number 42" in prompt_of(server.requests[1])
    assert [(b["query"], b["max_results"], b["include_raw_content"]) for b in tavily.requests] == [
        ("number 42", 3, True)
    ]
    assert PAGE["content"] in prompt_of(server.requests[-1])


def test_mongodb_keeps_a_thread_for_its_user(serve, arguments, mongo_url, monkeypatch):
    server = serve("Noted.", "Green.", "No thread.")
    url, _, db_name = mongo_url.rpartition("/")
    config = {"configurable": {"thread_id": "conversation-1"}}
    first = PlanAndExecuteAgent(mongo_db_connection_string=url, db_name=db_name, **arguments)
    asyncio.run(first.run(user_input="I like green.", user_id="u1", config=config))
    monkeypatch.setenv("MONGODB_URI", url)
    second = PlanAndExecuteAgent(db_name=db_name, **arguments)
    assert asyncio.run(second.run(user_input="What do I like?", user_id="u1", config=config)).response == "Green."
    assert "I like green." in prompt_of(server.requests[-1])
    with pytest.raises(ThreadAccessError):
        asyncio.run(second.run(user_input="What do I like?", user_id="u2", config=config))
    assert asyncio.run(second.run(user_input="Hi", user_id="u2")).response == "No thread."


@pytest.mark.parametrize(("limit", "status"), [(1, "stopped"), (2, "done")])
def test_recursion_limit_caps_the_steps_and_gives_a_partial_answer(serve, arguments, limit, status):
    server = serve(THINKING, "A or B", "B", "Take B.")
    result = asyncio.run(PlanAndExecuteAgent(**arguments).run("Choose", "u1", {"recursion_limit": limit}))
    assert (result.status, len(server.requests)) == (status, 2 * limit)
    assert ("List the options: A or B" if status == "stopped" else "Take B.") in result.response


def test_updates_have_its_shapes_and_every_step_restores_its_order(serve, arguments):
    serve(THINKING, "A or B", plan(), "B", "Take B.")
    updates = stream(PlanAndExecuteAgent(**arguments, replan="every_step"), stream_mode="updates")
    assert [{node: fields and sorted(fields) for node, fields in update.items()} for update in updates] == [
        {"summarize_conversation": None},
        {"planner": ["past_steps", "plan", "response", "user_facing_status_message"]},
        {"agent": ["past_steps"]},
        {"replan": ["plan", "user_facing_status_message"]},
        {"agent": ["past_steps"]},
        {"replan": ["messages", "response", "user_facing_status_message"]},
    ]
    step = updates[1]["planner"]["plan"][0]
    assert isinstance(step.tool_type, enum.StrEnum) and step.tool_type.value == "llm"
    assert json.loads(step.model_dump_json()) == {"plan_step": "List the options", "tool_type": "llm"}
    assert updates[4]["agent"]["past_steps"] == [("List the options", "A or B"), ("Pick one", "B")]


def test_values_end_with_the_response_and_the_final_step(serve, arguments):
    serve(THINKING, "A or B", plan(), "B", "Take B.")
    first, *middle, last = stream(PlanAndExecuteAgent(**arguments, replan="every_step"), stream_mode="values")
    assert (list(first), [state["response"] for state in middle]) == (["messages", "user_id"], [None] * 4)
    assert [(message.type, message.content) for message in last["messages"]] == [("human", "Choose"), ("ai", "Take B.")]
    assert (last["response"], last["user_facing_status_message"]) == ("Take B.", None)
    assert [step.plan_step for step in last["plan"]] == ["Pick one"]


@pytest.mark.parametrize(("verbose", "shown"), [(0, [False, False]), (1, [True, False]), (2, [True, True])])
def test_verbose_levels(serve, arguments, capsys, verbose, shown):
    serve("Hello.")
    asyncio.run(PlanAndExecuteAgent(**arguments, verbose=verbose).run(user_input="Hi", user_id="u1"))
    log = capsys.readouterr().err
    assert ["phase='plan'" in log, "input_tokens=" in log] == shown


def test_the_diagram_needs_no_key(arguments, tmp_path):
    PlanAndExecuteAgent(**arguments).save_graph_diagram(save_path=str(tmp_path / "diagrams" / "flow.png"))
    with Image.open(tmp_path / "diagrams" / "flow.png") as image:
        assert image.format == "PNG"


def test_an_empty_kb_path_is_none(arguments):
    assert PlanAndExecuteAgent(**arguments | {"kb_path": ""})._knowledge == ""


@pytest.mark.parametrize(("url", "db_name"), [("", ""), ("", "app"), ("mongodb://127.0.0.1", "")])
def test_an_empty_mongodb_argument_is_refused(url, db_name, monkeypatch):
    monkeypatch.setenv("MONGODB_URI", "mongodb://127.0.0.1")
    with pytest.raises(ConfigError, match="is empty.*pass None"):
        PlanAndExecuteAgent(mongo_db_connection_string=url, db_name=db_name)
