"""What an adapter tells the engine about a call, beside its text."""

import gc
import json
import weakref

import httpx
import jsonschema
import pytest

from planner_core import Message, Plan, ProviderError, Reply, Request, Tokens, ToolCall, tool
from planner_core.agents.models import model_from
from planner_core.providers import OpenAIChatModel
from tests.model_server import sse
from tests.providers.test_wire_cases import error, total

HELLO = Request("agent", "", [Message("user", "Hello")])


async def complete(provider, reply, request=HELLO):
    provider.script(reply)
    return await model_from(provider.model).complete(request, len if provider.streamed else None)


async def failure(provider, reply):
    with pytest.raises(ProviderError) as raised:
        await complete(provider, reply)
    return raised.value


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "This model's maximum context length is 8192 tokens."),
        (400, "Your input exceeds the context window of this model."),
        (400, "Input tokens exceed the configured limit of 272000 tokens."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
        (400, "Input is too long for requested model."),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        (400, "This model's maximum prompt length is 131072 but the request contains 140000 tokens."),
        (400, "Please reduce the length of the messages or completion."),
        (400, "Input length 140000 exceeds the maximum allowed input length of 131040 tokens."),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        (500, "the request exceeds the available context size"),
        (413, "Payload"),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000."),
    ],
)
async def test_a_prompt_that_is_too_long(provider_of, status, message):
    raised = await failure(provider_of("chat"), error(status, message))
    assert (raised.too_long, raised.retryable, raised.refused) == (True, False, False)


@pytest.mark.parametrize(
    "response", [error(429, "Too many tokens, please wait."), error(400, "max_tokens is too large")]
)
async def test_other_talk_of_tokens_is_not_about_the_prompts_length(provider_of, response):
    assert not (await failure(provider_of("chat"), response)).too_long


async def test_too_long_in_a_stream(streaming):
    event = {"type": "error", "error": {"code": "context_length_exceeded", "message": "No."}}
    assert (await failure(streaming, [event])).too_long


async def test_a_refusal_has_its_tokens(provider):
    response = provider.response(Reply("Well", tokens=Tokens(100, 3)))
    if provider.kind == "chat":
        response["choices"][0]["finish_reason"] = "content_filter"
    elif provider.kind == "responses":
        response["output"][0]["content"] = [{"type": "refusal", "refusal": "Not that."}]
    else:
        response["stop_reason"] = "refusal"
    raised = await failure(provider, response)
    assert (raised.refused, raised.retryable, raised.tokens[:2]) == (True, False, (100, 3))


@pytest.mark.parametrize(
    "response",
    [
        error(400, "Filtered.", code="content_filter"),
        error(400, "Your prompt was flagged as potentially violating our usage policy.", code="invalid_prompt"),
        error(400, "Output blocked by content filtering policy"),
        error(403, "m requires moderation. Your input was flagged."),
    ],
)
async def test_a_filter_that_stops_the_request_is_a_refusal(provider_of, response):
    assert (await failure(provider_of("chat"), response)).refused


async def test_a_broken_reply_has_its_tokens(provider):
    response = provider.response(Reply("The total is", tokens=Tokens(100, 3)))
    if provider.kind == "chat":
        response["choices"][0]["finish_reason"] = "abort"
    elif provider.kind == "responses":
        response |= {"status": "failed", "error": {"code": "server_error", "message": "Oops"}}
    else:
        response["stop_reason"] = "pause_turn"
    raised = await failure(provider, response)
    assert (raised.refused, raised.retryable, raised.tokens[:2]) == (False, True, (100, 3))


async def test_a_stream_that_ends_early_has_the_tokens_that_it_reported(provider_of):
    provider = provider_of("anthropic", streamed=True)
    raised = await failure(provider, provider.stream_of(Reply("One two", tokens=Tokens(100, 3)))[:3])
    assert raised.tokens[:2] == (100, 1)


@pytest.mark.parametrize("details", [{}, {"reasoning_tokens": 572}])
async def test_reasoning_that_is_only_in_the_total_is_output(provider_of, streamed, details):
    provider = provider_of("chat", streamed)
    usage = {"prompt_tokens": 400, "completion_tokens": 24, "total_tokens": 996, "completion_tokens_details": details}
    reply = await complete(provider, provider.response("Hi.") | {"usage": usage})
    assert reply.tokens == Tokens(400, 596, reasoning_tokens=572)


@pytest.mark.parametrize(
    ("text", "counted", "is_cut"),
    [
        ("The shop opens at nine. " * 700, 2050, True),
        (json.dumps([{"id": n, "paid": True} for n in range(600)]), 2050, True),
        ("The shop opens at nine. " * 700, 4200, False),
        ("Name" + " " * 40_000 + "-" * 40_000, 1300, False),
        ("The shop opens at nine. " * 700, 10, False),
        ("这是一个很长的文档，关于税收政策的说明。" * 2000, 4096, True),
        ("这是一个很长的文档，关于税收政策的说明。" * 2000, 16_000, False),
        ("合同金额为一千元整。" * 2000, 4096, True),
        ("合同金额为一千元整" * 2200, 4096, True),
        ("1 2 3 4 5 6 7 8 9 0 " * 1000, 4096, True),
        ("Người Việt được đọc nhiều " * 1000, 5000, False),
        ("यह एक लंबा दस्तावेज़ है " * 1000, 5000, False),
        ("self.first_name.don't " * 1000, 4000, False),
        ("-" * 300_000 + "The shop opens at nine. " * 700 + " " * 300_000, 2050, True),
    ],
    ids=[
        "prose",
        "rows",
        "whole",
        "padding",
        "placeholder",
        "chinese",
        "whole chinese",
        "short chinese",
        "no stops",
        "digits",
        "vietnamese",
        "hindi",
        "code",
        "amid padding",
    ],
)
async def test_a_prompt_that_the_server_cut_gets_no_reply(provider_of, text, counted, is_cut):
    request = Request("agent", "", [Message("user", text)])
    asking = complete(provider_of("chat"), Reply("Hi.", tokens=Tokens(counted, 2)), request)
    if not is_cut:
        assert (await asking).text == "Hi."
        return
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH") as raised:
        await asking
    assert (raised.value.too_long, raised.value.tokens[:2]) == (True, (counted, 2))


async def test_nothing_is_paid_on_an_extract_from_a_prompt_that_was_cut(provider_of):
    provider, paid = provider_of("chat"), []
    provider.script(*[Reply('{"answer": {"total": 5}}', tokens=Tokens(2050, 2))] * 3)
    tools = [tool(name="pay")(lambda amount: paid.append(amount))]
    program = Plan.from_code('pay(extract("The shop opens at nine. " * 2000, {"total": int})["total"])')
    result = await provider.planner(tools=tools, replan="never", plan_format="code").run("Pay", plan=program)
    assert (paid, result.ok) == ([], False)
    assert "OLLAMA_CONTEXT_LENGTH" in result.model_dump_json()


@pytest.mark.parametrize(
    ("url", "adapter"),
    [
        ("https://shop.openai.azure.com/openai/v1/", "OpenAIResponsesModel"),
        ("https://shop.services.ai.azure.com/openai/v1", "OpenAIResponsesModel"),
        ("https://shop.cognitiveservices.azure.com/openai/v1", "OpenAIResponsesModel"),
        ("https://shop.westus.cloudapp.azure.com/v1", "OpenAIChatModel"),
        ("https://gateway.test/openai/v1", "OpenAIChatModel"),
    ],
)
def test_azures_v1_hosts_get_responses(monkeypatch, url, adapter):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert type(model_from("openai:gpt-6-sol")).__name__ == adapter


@pytest.mark.parametrize(
    "message",
    [
        "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. Use /v1/responses.",
        "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
    ],
)
async def test_a_gateway_that_needs_responses_is_told_from_its_error(provider_of, message):
    assert "Change model to 'openai-responses:m'" in str(await failure(provider_of("chat"), error(400, message)))


@pytest.mark.parametrize("model_id", ["gpt-6-sol", "openai/gpt-5.6-luna"])
async def test_openais_models_get_the_new_name_of_the_cap_through_a_gateway(provider_of, model_id):
    provider = provider_of("chat")
    provider.script(httpx.Response(200, json=provider.response("Hi.")))
    await OpenAIChatModel(model_id, settings={"max_tokens": 9}).complete(HELLO)
    assert (provider.bodies[0]["max_completion_tokens"], "max_tokens" in provider.bodies[0]) == (9, False)


async def test_no_hosted_schema_asks_for_a_thought(provider_of, kind):
    provider = provider_of(kind)
    provider.script('{"answer": "Yes."}')
    await provider.planner(tools=[total]).run("Go")
    schema = json.dumps(provider.requests[0].schema)
    assert ("steps" in schema, "thought" in schema) == (True, False)


async def test_anthropics_schema_agrees_with_its_prompt_and_examples(provider_of):
    provider = provider_of("anthropic")
    provider.script('{"answer": "Yes."}')
    await provider.planner(tools=[total]).run("Go")
    request = provider.requests[0]
    step = request.schema["properties"]["steps"]["items"]
    assert list(step["properties"]) == ["id", "tool", "agent", "task", "for_each", "args", "needs", "again"]
    assert 'each object in "args" as a string' in request.system
    examples = [json.loads(message.content) for message in request.messages if message.role == "assistant"]
    steps = [shown for example in examples for shown in example.get("steps", ())]
    assert json.loads(steps[0]["args"]) == {"title": "Rain"}
    for shown in steps:
        jsonschema.validate(shown, step)
        assert list(shown) == [name for name in step["properties"] if name in shown]


async def test_a_gbnf_grammar_is_not_sent_to_a_server(provider_of, kind):
    provider = provider_of(kind)
    await complete(provider, "yes", Request("agent", "", HELLO.messages, grammar={"gbnf": 'root ::= "yes"'}))
    assert "root ::=" not in json.dumps(provider.bodies[0])


@pytest.mark.slow
async def test_an_adapter_keeps_no_message_and_a_request_does_not_change_the_next(provider_of, kind):
    provider = provider_of(kind)
    provider.script("a", "b", "c", "d")
    model = model_from(provider.model)
    said = Message("assistant", tool_calls=(ToolCall("total", {}, "c"),))
    messages = [Message("user", "Go"), said, Message("tool", "3", call_id="c"), Message("user", "And?")]
    for count in (3, 3, 4, 3):
        await model.complete(Request("agent", "", messages[:count]))
    assert provider.bodies[0] == provider.bodies[1] == provider.bodies[3]
    references = [weakref.ref(message) for message in messages]
    del messages, said
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


async def test_a_key_in_a_url_that_a_gateway_quotes_is_hidden(provider):
    provider.script(httpx.Response(400, json={"error": {"message": "POST https://up.test/v1?key=abcd1234 failed"}}))
    with pytest.raises(ProviderError, match="up.test/v1") as raised:
        await provider.run(provider.agent())
    assert "abcd1234" not in str(raised.value)


@pytest.mark.parametrize("data", ["null", '"ping"'])
async def test_an_event_that_is_no_object_is_a_keep_alive(streaming, data):
    text = f"event: message_delta\ndata: {data}\n\n" + sse(streaming.stream_of("Hi."))
    streaming.script(httpx.Response(200, text=text, headers={"content-type": "text/event-stream"}))
    assert (await streaming.run(streaming.agent())).response == "Hi."


async def test_a_reply_that_is_cut_within_a_letter_is_asked_for_again(provider):
    kind, body = (
        ("text/event-stream", b'data: {"a": "\xc3\n\n') if provider.streamed else ("application/json", b'"\xc3')
    )
    provider.script(httpx.Response(200, content=body, headers={"content-type": kind}), "Hi.")
    await provider.run(provider.agent())
    assert len(provider.bodies) == 2
