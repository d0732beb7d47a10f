"""Requests have the form that the strictest servers take, and only a clean end is an answer."""

import json
import re
from itertools import pairwise

import httpx
import pytest

from planner_core import Message, ProviderError, Reply, Request, Tokens, Tool, ToolCall, tool
from planner_core.agents.models import model_from
from planner_core.providers.aliases import wire_name
from tests.providers.test_faults_and_usage import complete, failure
from tests.providers.test_wire_cases import error

GO, SAID = Message("user", "Go"), Message("assistant", "Hi.")
LONG_ID = "functions.pay:0" + "x" * 70
CALLED = [Message("assistant", tool_calls=(ToolCall("pay", {}, LONG_ID),)), Message("tool", "Paid", call_id=LONG_ID)]
CONVERSATIONS = {
    "ends with a reply": [GO, SAID],
    "two replies": [GO, SAID, SAID, GO],
    "begins with a reply": [SAID, GO],
    "empty": [],
    "an edit": [GO, *CALLED, Message("user", "A person changed that call.")],
    "two messages": [GO, GO, *CALLED],
    "blank": [GO, Message("assistant", ""), Message("user", "")],
}


def assert_strictly_plain(body):
    messages = [message for message in body["messages"] if message["role"] != "system"]
    roles = ["assistant", *(message["role"] for message in messages), "assistant"]
    allowed = {"user": {"assistant"}, "assistant": {"user", "tool"}, "tool": {"tool", "assistant"}}
    assert all(after in allowed[before] for before, after in pairwise(roles)), roles
    assert all(message["content"] or message.get("tool_calls") for message in messages)
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", m["tool_call_id"]) for m in messages if m["role"] == "tool")


@pytest.mark.parametrize("case", CONVERSATIONS)
async def test_any_conversation_is_sent_in_turns(provider_of, kind, case):
    provider = provider_of(kind)
    await complete(provider, "Done.", Request("agent", "", CONVERSATIONS[case]))
    sent = provider.requests[0].messages
    assert (sent[0].role, sent[-1].role != "assistant") == ("user", True)
    assert ("assistant", "assistant") not in pairwise(message.role for message in sent)
    assert all(re.fullmatch(r"[\w-]{1,64}", call.id) for message in sent for call in message.tool_calls)
    assert all(given.content in " ".join(each.content for each in sent) for given in CONVERSATIONS[case])
    if kind == "chat":
        assert_strictly_plain(provider.bodies[0])


async def test_a_request_after_two_moves_in_a_row_only_adds_to_the_last(provider_of, kind):
    provider = provider_of(kind)
    for messages in ([GO, SAID], [GO, SAID, SAID]):
        await complete(provider, "Done.", Request("agent", "", messages))
    first, second = (request.messages for request in provider.requests)
    assert second[: len(first)] == first


async def test_a_conversation_crosses_a_failover_to_a_strict_server(provider_of):
    first, second = provider_of("anthropic"), provider_of("chat")
    first.script(ToolCall("pay", {}, "toolu_01A09q90qw90lq917835lq9"), httpx.Response(503))
    second.script("Paid.")
    agent = first.agent(model=[first.model, second.model], tools=[tool(name="pay")(lambda: "paid")])
    assert (await agent.run("Pay")).response == "Paid."
    assert_strictly_plain(second.bodies[0])
    assert "strict" not in json.dumps(second.bodies[0])


@pytest.mark.parametrize(
    "refusal",
    [
        httpx.Response(422, json={"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}),
        error(400, "Extra inputs are not permitted"),
    ],
)
async def test_a_server_that_refuses_to_count_a_stream_is_asked_only_once(provider_of, refusal):
    provider = provider_of("chat", streamed=True)
    provider.script(refusal, "One.", "Two.")
    agent = provider.agent()
    assert [(await provider.run(agent)).response for _ in range(2)] == ["One.", "Two."]
    assert ["stream_options" in body for body in provider.bodies] == [True, False, False]


async def test_streams_are_still_counted_if_the_fault_was_another(provider_of):
    provider = provider_of("chat", streamed=True)
    provider.script(*[error(400, "Unknown parameter: 'seed'")] * 2, "One.")
    agent = provider.agent()
    with pytest.raises(ProviderError, match="seed"):
        await provider.run(agent)
    await provider.run(agent)
    assert ["stream_options" in body for body in provider.bodies] == [True, False, True]


async def test_forbidden_parameter_names_travel_under_aliases_at_any_depth(provider):
    long = "x" * 65
    row = {"type": "object", "properties": {long: {"type": "integer"}}}
    fields = {"año": {"type": "integer"}, "$filter": {"type": "array", "items": row}, "page.size": {"type": "object"}}
    find = Tool("find", "Find.", {"properties": fields, "required": ["año"]}, lambda **args: args)
    meant = {"año": 2026, "$filter": [{long: 1}], "page.size": {"São Paulo": 2}}
    written = {wire_name("año"): 2026, wire_name("$filter"): [{wire_name(long): 1}], "page.size": {"São Paulo": 2}}
    provider.script(ToolCall("find", written, "c"), "Done.")
    result = await provider.run(provider.agent(tools=[find]))
    assert result.steps[0].output == meant
    offered = provider.requests[0].tools[0].parameters
    assert (list(offered["properties"]), offered["required"]) == (list(written), [wire_name("año")])
    assert list(offered["properties"][wire_name("$filter")]["items"]["properties"]) == [wire_name(long)]
    assert offered["properties"][wire_name("año")]["title"] == "año"
    assert provider.requests[1].messages[1].tool_calls[0].args == written


@pytest.mark.parametrize("reason", ["network_error", "something_new", "tool_calls", None])
async def test_only_a_known_clean_end_is_an_answer(provider, reason):
    half = provider.response(Reply("The total is 4", tokens=Tokens(100, 3)))
    if provider.kind == "chat":
        half["choices"][0]["finish_reason"] = reason
    elif provider.kind == "responses":
        half |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    else:
        half["stop_reason"] = reason
    provider.script(half, Reply("The total is 4,250.", tokens=Tokens(100, 5)))
    result = await provider.run(provider.agent())
    assert (result.response, result.usage.output_tokens) == ("The total is 4,250.", 8)


@pytest.mark.parametrize("reasons", [("network_error", "stop"), ("stop", "network_error")])
async def test_a_fault_in_a_stream_stands_beside_a_clean_end(provider_of, reasons):
    chunks = [{"choices": [{"delta": {"content": "Half"}, "finish_reason": reason}]} for reason in reasons]
    assert "'network_error'" in str(await failure(provider_of("chat", streamed=True), chunks))


async def test_a_completed_response_with_an_incomplete_message_is_no_answer(provider_of):
    provider = provider_of("responses")
    half = provider.response("The total is 4")
    half["output"][0]["status"] = "incomplete"
    assert (await failure(provider, half)).retryable


@pytest.mark.parametrize(
    "code", ["misalignment_policy_violation", "image_content_policy_violation", "bio_policy", "invalid_prompt"]
)
async def test_a_policy_violation_is_a_refusal_that_no_other_model_is_asked_to_overrule(provider_of, streamed, code):
    first, second = provider_of("responses", streamed), provider_of("anthropic", streamed)
    first.script(first.response("") | {"status": "failed", "error": {"code": code, "message": "Blocked."}})
    with pytest.raises(ProviderError) as raised:
        await first.run(first.agent(model=[first.model, second.model]))
    assert (raised.value.refused, second.bodies) == (True, [])


@pytest.mark.parametrize(
    "fault",
    [
        {"type": "rate_limit_error", "message": "Reduce the length of your prompts, or try later."},
        {"type": "invalid_request_error", "code": "rate_limit_exceeded", "message": "Too many tokens."},
        {"message": "Too many tokens, please wait before trying again."},
        {"code": "429", "message": "Too many input tokens"},
    ],
)
async def test_a_throttle_inside_a_stream_is_retried(streaming, fault):
    raised = await failure(streaming, [{"type": "error", "error": fault}])
    assert (raised.retryable, raised.too_long) == (True, False)


async def test_a_reply_names_the_model_that_the_server_gave(provider):
    provider.script(provider.response("Hi.") | {"model": "m-2026-10-01"})
    reply = await model_from(provider.model).complete(Request("agent", "", [GO]), len if provider.streamed else None)
    assert reply.served_by == "m-2026-10-01"
