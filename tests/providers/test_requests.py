"""What each provider is sent."""

import json
from typing import Any, Literal

import httpx
import jsonschema
import pydantic
import pytest

from planner_core import ConfigError, Message, ProviderError, Reply, Request, Tokens, ToolCall
from planner_core.agents.models import model_from
from planner_core.providers import AnthropicModel, OpenAIChatModel, OpenAIResponsesModel
from planner_core.providers.schema_rules import closed_schema, json_format
from tests.model_server import KEY
from tests.providers.conftest import WIRES
from tests.providers.sdk_types import misfit

ANSWER = '{"answer": "Yes."}'
HELLO = Request("agent", "", [Message("user", "Hello")])


def look(city: str) -> int:
    """Look a city up."""
    return 5


class Line(pydantic.BaseModel):
    amount: int = pydantic.Field(ge=0)
    unit: Literal["kg", "l"] | None = None


class Order(pydantic.BaseModel):
    lines: list[Line] = pydantic.Field(min_length=2)
    tags: dict[str, int]


class Tree(pydantic.BaseModel):
    left: "Tree | None"
    right: "Tree | None"


def test_the_type_check_can_fail(kind):
    body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "a"}]}
    body = {"model": "m", "input": body["messages"]} if kind == "responses" else body
    assert misfit(body, WIRES[kind][2]) is None
    assert misfit(body | {"effort": "low"}, WIRES[kind][2])
    body["input" if kind == "responses" else "messages"][0]["colour"] = "red"
    assert misfit(body, WIRES[kind][2])


async def test_each_role_can_use_another_provider(provider_of):
    planner, replanner, executor = map(provider_of, ["anthropic", "azure", "chat"])
    planner.script('{"steps": [{"id": "s1", "tool": "look", "task": "Look it up"}]}')
    executor.script(ToolCall("look", {"city": "Lyon"}, "c"))
    replanner.script(ANSWER)
    models = {"replanner_model": "m", "replanner_provider": "azure", "agent_model": "m"}
    settings = {"max_tokens": 900, "effort": "low"}
    result = await planner.planner(**models, tools=[look], model_settings=settings).run("Go")
    assert (result.response, set(result.usage.by_model)) == ("Yes.", {"anthropic:m", "azure:m", "openai:m"})
    assert (planner.bodies[0]["max_tokens"], planner.bodies[0]["output_config"]["effort"]) == (900, "low")
    assert (replanner.bodies[0]["max_output_tokens"], replanner.bodies[0]["reasoning"]) == (900, {"effort": "low"})
    assert (executor.bodies[0]["max_tokens"], executor.bodies[0]["reasoning_effort"]) == (900, "low")
    assert {p.headers[0]["authorization"] for p in (planner, replanner, executor)} == {f"Bearer {KEY}"}


async def test_responses_stores_nothing_and_always_says_whether_strict(provider_of):
    provider = provider_of("responses")
    provider.script("Hi.", ANSWER)
    await provider.agent(tools=[look]).run("Go")
    await provider.planner(model_settings={"text": {"verbosity": "low"}, "temperature": 0}).run("Go")
    with_tools, with_schema = provider.bodies
    assert (with_tools["store"], with_tools["tools"][0]["strict"]) == (False, False)
    assert (with_schema["text"]["format"]["strict"], with_schema["text"]["verbosity"]) == (False, "low")
    assert with_schema["temperature"] == 0


async def test_commentary_is_not_part_of_the_answer(provider_of, streamed):
    provider = provider_of("responses", streamed)
    aside, response = provider.response("Let me see."), provider.response("Five.")
    response["output"] = [
        aside["output"][0] | {"phase": "commentary"},
        response["output"][0] | {"phase": "final_answer"},
    ]
    provider.script(response)
    assert (await provider.run(provider.agent())).response == "Five."
    assert "text_reset" not in [event.type for event in provider.events]


def test_only_a_compatible_server_gets_the_grammar():
    request = Request("planner", "", [], schema={"title": "portable"}, grammar={"title": "tight"})

    def sent_to(url):
        body = OpenAIChatModel("m", base_url=url, settings={"max_tokens": 9})._body(request, loose=False)
        return body["response_format"]["json_schema"]["schema"]["title"], "max_completion_tokens" in body

    assert sent_to("http://models.test/v1") == ("tight", False)
    assert sent_to("https://eu.api.openai.com/v1") == sent_to("https://a.openai.azure.com/v1") == ("portable", True)


def test_only_a_schema_that_meets_the_strict_rules_is_strict():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": False}
    assert json_format(schema | {"required": ["a"]})["strict"]
    assert not json_format(schema)["strict"]
    assert not json_format(schema | {"required": ["a"], "properties": {"a": {"type": "object"}}})["strict"]


async def test_anthropic_caches_the_prefix_and_the_conversation(provider_of):
    provider = provider_of("anthropic")
    provider.script(Reply(tool_calls=[ToolCall("look", {"city": city}, city) for city in "ab"]), "Done.")
    await provider.agent(tools=[look], knowledge="Lyon is in France.").run("Go")
    first, second = provider.bodies
    assert first["system"] == second["system"]
    assert "Lyon is in France." in first["system"][0]["text"]
    assert [message["role"] for message in second["messages"]] == ["user", "assistant", "user"]
    for body in provider.bodies:
        marks = [body["system"][-1]["cache_control"], body["messages"][-1]["content"][-1]["cache_control"]]
        assert marks == [{"type": "ephemeral"}] * json.dumps(body).count("cache_control")


async def test_anthropic_is_never_forced_to_call_nor_sent_blank_text(provider_of):
    provider = provider_of("anthropic")
    step = '{"steps": [{"id": "s1", "tool": "look", "task": "Look it up"}]}'
    provider.script(" ", step, ToolCall("look", {"city": "Lyon"}, "c"), ANSWER)
    assert (await provider.planner(tools=[look]).run("Go")).ok
    assert not any("tool_choice" in body for body in provider.bodies)
    assert all(message.content.strip() for message in provider.requests[1].messages)


async def test_what_anthropics_closed_schema_allows_is_understood(provider_of):
    provider = provider_of("anthropic")
    plan = {"steps": [{"id": "s1", "tool": "look", "args": '{"city": "Lyon"}'}]}
    answer = {"answer": {"lines": [{"amount": 1, "unit": None}, {"amount": 2, "unit": "kg"}], "tags": '{"a": 1}'}}
    provider.script(json.dumps(plan), json.dumps(answer))
    result = await provider.planner(tools=[look], output_type=Order).run("Go")
    assert (result.steps[0].output, result.output.tags) == (5, {"a": 1})
    schema = provider.bodies[0]["output_config"]["format"]["schema"]
    for reply in (plan, answer):
        jsonschema.validate(reply, schema)
    text = json.dumps(schema)
    assert text.count('"type": "object"') == text.count('"additionalProperties": false')
    assert not any(keyword in text for keyword in ("minimum", "minItems", "$ref", "default"))


@pytest.mark.parametrize("kind", [Tree, pydantic.create_model("Anything", value=(Any, ...))])
def test_a_schema_that_anthropic_cannot_express_is_left_out(kind):
    assert closed_schema(kind.model_json_schema()) is None


async def test_a_reply_that_failed_schema_enforcement_is_counted_and_dropped(provider_of, streamed):
    provider = provider_of("anthropic", streamed)
    failed = provider.response(Reply('{"answer": "No."}', tokens=Tokens(10, 5)))
    provider.script(failed | {"stop_reason": "schema_enforcement_failed"}, Reply(ANSWER, tokens=Tokens(10, 5)))
    result = await provider.run(provider.planner())
    assert (result.response, result.usage.output_tokens) == ("Yes.", 10)


async def test_timeout_and_headers_are_for_the_sdk(provider):
    provider.script("Hi.")
    await provider.run(provider.agent(model_settings={"timeout": 7, "extra_headers": {"X-Team": "billing"}}))
    assert provider.headers[0]["x-team"] == "billing"
    assert provider.router.calls.last.request.extensions["timeout"]["read"] == 7


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "3"}, 3),
        ({"retry-after": "3", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
    ],
)
async def test_retry_after(provider_of, kind, headers, wait):
    provider = provider_of(kind)
    provider.script(httpx.Response(429, headers=headers))
    with pytest.raises(ProviderError) as raised:
        await model_from(provider.model).complete(HELLO)
    assert (raised.value.retryable, raised.value.retry_after, raised.value.status) == (True, wait, 429)


async def test_a_setting_that_the_server_refuses_is_named(provider_of):
    provider = provider_of("chat")
    provider.script(httpx.Response(400, json={"error": {"message": "Unsupported parameter: 'seed'"}}))
    with pytest.raises(ProviderError, match="Check 'seed' in model_settings"):
        await provider.agent(model_settings={"seed": 1}).run("Go")


@pytest.mark.parametrize(
    ("adapter", "model_id"), [(AnthropicModel, "claude-sonnet-5-6"), (OpenAIResponsesModel, "gpt-6-sol")]
)
def test_a_setting_that_is_known_to_be_refused(adapter, model_id):
    with pytest.raises(ConfigError, match="refuses 'temperature'. Remove it"):
        adapter(model_id, api_key=KEY, settings={"temperature": 0}).check()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("fast", "must be a dict"),
        ({"max_tokens": "many"}, "'max_tokens' must be a positive"),
        ({"max_output_tokens": 0}, "'max_tokens' must be a positive"),
        ({"timeout": True}, "'timeout' must be"),
        ({"reasoning": "low"}, "'reasoning' must be a dict"),
        ({"tools": []}, "engine sets 'tools'"),
        ({"api_key": KEY}, "argument of an adapter"),
        ({"stop": {"a"}}, "'stop' must be a JSON value"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        model_from("openai:m", settings=settings)


async def test_only_anthropic_is_sent_the_cache_mark(provider):
    mark = {"type": "ephemeral", "ttl": "1h"}
    provider.script("Hi.")
    await provider.run(provider.agent(model_settings={"cache_control": mark}))
    assert "cache_control" not in provider.bodies[0]
    assert (json.dumps(mark) in json.dumps(provider.bodies[0])) == (provider.kind == "anthropic")


def test_anthropic_takes_no_second_cache_mark():
    with pytest.raises(ConfigError, match="refuses 'cache_control'"):
        AnthropicModel("m", settings={"extra_body": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}).check()
