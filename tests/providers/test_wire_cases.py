"""What real models and servers send, through the real SDKs and the real engine."""

import json

import httpx
import httpx2
import pytest

from planner_core import ProviderError, Reply, Request, StopReason, Tokens, Tool, ToolCall, tool
from planner_core.providers.aliases import wire_name
from planner_core.providers.chat_format import chat_reply
from tests.helpers import assert_replays

PLAN = '{"steps": [{"id": "s1", "tool": "total", "args": {"numbers": [1, 2]}}]}'
DRAFT = '{"steps": [{"id": "s1", "tool": "total", "args": {"numbers": [9]}}]}'
ANSWER = '{"answer": "It is three."}'


@tool(idempotent=True)
def total(numbers: list[int], note: str = "") -> str:
    """Add numbers."""
    return f"{sum(numbers)}{note}"


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    def send(text: str = "nothing") -> str:
        """Send a text."""
        sent.append(text)
        return f"sent {text}"

    return send


def error(status, message, **fields):
    return httpx.Response(status, json={"error": {"message": message, **fields}})


@pytest.mark.parametrize(
    "text", [f"```json\n{PLAN}\n```", f"Here is my plan: {PLAN}", f"<think>Perhaps {DRAFT}? No.</think>\n{PLAN}"]
)
async def test_the_final_object_of_a_reply_is_the_plan(provider, text):
    provider.script(text, ANSWER)
    agent = provider.planner(tools=[total])
    result = await provider.run(agent, user_id="u", thread_id="t")
    assert (result.steps[0].output, result.response, result.usage.calls) == ("3", "It is three.", 2)
    await assert_replays(agent, result, "u")


async def test_json_in_a_string_is_decoded_only_where_an_array_or_object_is_wanted(provider):
    steps = [{"id": "s1", "tool": "total", "args": json.dumps({"numbers": "[1, 2]", "note": "[4]"})}]
    provider.script(json.dumps({"steps": json.dumps(steps)}), ANSWER)
    result = await provider.run(provider.planner(tools=[total]))
    assert (result.steps[0].output, result.usage.calls) == ("3[4]", 2)


@pytest.mark.parametrize(("arguments", "meant"), [({"text": "hi"}, {"text": "hi"}), ("", {}), (None, {}), ("null", {})])
async def test_arguments_as_an_object_blank_or_null(provider, send, sent, arguments, meant):
    response = provider.response(ToolCall("send", {}, "c1"))
    if provider.kind == "chat":
        response["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = arguments
    elif provider.kind == "responses":
        response["output"][0]["arguments"] = arguments
    else:
        response["content"][0]["input"] = arguments
    provider.script(response, "Done.")
    await provider.run(provider.agent(tools=[send]))
    assert sent == [meant.get("text", "nothing")]
    assert provider.requests[1].messages[1].tool_calls[0].args == meant


@pytest.mark.parametrize("call_id", ["", "same"])
async def test_calls_with_empty_or_equal_ids_all_run_and_are_paired(provider, send, call_id):
    provider.script(Reply(tool_calls=[ToolCall("send", {"text": text}, call_id) for text in "abc"]), "Done.")
    await provider.run(provider.agent(tools=[send]))
    _, asked, *results = provider.requests[1].messages
    output_of = {result.call_id: result.content for result in results}
    assert [(c.args["text"], output_of[c.id]) for c in asked.tool_calls] == [(text, f"sent {text}") for text in "abc"]


@pytest.mark.parametrize("truncated", [False, True])
async def test_cut_off_arguments_never_run_and_the_retries_are_bounded(provider, send, sent, truncated):
    provider.script(*[Reply(tool_calls=[ToolCall("send", '{"text": "pay 10', "c")], truncated=truncated)] * 3)
    result = await provider.run(provider.agent(tools=[send]))
    assert (sent, result.stop_reason, len(provider.bodies)) == ([], StopReason.INVALID_OUTPUT, 3)
    assert "cut off" in provider.requests[1].messages[-1].content


async def test_whole_arguments_in_a_cut_off_reply_do_not_run(provider, send, sent):
    provider.script(Reply(tool_calls=[ToolCall("send", {"text": "pay"}, "c")], truncated=True), "Sorry.")
    await provider.run(provider.agent(tools=[send]))
    assert sent == []


async def test_a_tool_that_was_not_offered_does_not_run(provider, send, sent):
    step = '{"steps": [{"id": "s1", "tool": "total", "task": "Add them"}]}'
    provider.script(step, ToolCall("send", {}, "c1"), ToolCall("total", {"numbers": [3]}, "c2"), ANSWER)
    result = await provider.run(provider.planner(tools=[total, send]))
    assert [spec.name for spec in provider.requests[1].tools] == ["total"]
    assert (sent, result.steps[0].output) == ([], "3")


async def test_words_in_place_of_a_required_call_are_not_an_effect(provider, send, sent):
    provider.script('{"steps": [{"id": "s1", "tool": "send", "task": "Send it"}]}', "I sent it!", ANSWER)
    result = await provider.run(provider.planner(tools=[send]))
    assert (sent, result.steps[0].status) == ([], "failed")


@pytest.mark.parametrize("ignoring", [Reply("Let me think."), Reply(), ToolCall("send", {}, "c1")])
async def test_a_planner_that_ignores_the_schema_is_asked_again(provider, send, sent, ignoring):
    provider.script(ignoring, ANSWER)
    result = await provider.run(provider.planner(tools=[send]))
    assert (sent, result.response) == ([], "It is three.")


async def test_a_refused_schema_is_dropped_once_and_remembered(provider):
    def configure(options: dict[str, int], mode: str = "fast") -> list:
        """Set options."""
        return [options, mode]

    plan = '{"steps": [{"id": "s1", "tool": "configure", "args": {"options": {"a": 1, "b": 2}}}]}'
    provider.script(error(400, "Invalid schema: 'additionalProperties' must be false"), plan, ANSWER)
    result = await provider.run(provider.planner(tools=[configure]))
    assert result.steps[0].output == [{"a": 1, "b": 2}, "fast"]
    assert ["json_schema" in json.dumps(body) for body in provider.bodies] == [True, False, False]


async def test_a_called_tool_gets_its_dict_whole_and_its_default(provider):
    def configure(options: dict[str, int], mode: str = "fast") -> list:
        """Set options."""
        return [options, mode]

    provider.script(ToolCall("configure", {"options": {"a": 1}}, "c"), "Done.")
    result = await provider.run(provider.agent(tools=[configure]))
    assert result.steps[0].output == [{"a": 1}, "fast"]
    assert provider.requests[0].tools[0].parameters["required"] == ["options"]
    assert '"strict": true' not in json.dumps(provider.bodies[0])


async def test_a_looser_request_that_fails_too_is_the_end_and_is_not_remembered(provider):
    provider.script(error(400, "Bad schema"), error(400, "Still a bad schema"), ANSWER)
    agent = provider.planner()
    with pytest.raises(ProviderError, match="Still a bad schema"):
        await provider.run(agent)
    await provider.run(agent)
    assert ["json_schema" in json.dumps(body) for body in provider.bodies] == [True, False, True]


@pytest.mark.parametrize("kind", ["chat", "responses"])
async def test_a_refused_tool_choice_is_dropped(provider):
    step = '{"steps": [{"id": "s1", "tool": "total", "task": "Add them"}]}'
    provider.script(step, error(400, "tool_choice is not supported"), ToolCall("total", {"numbers": [3]}, "c"), ANSWER)
    assert (await provider.run(provider.planner(tools=[total]))).ok
    assert [body.get("tool_choice") for body in provider.bodies[1:3]] == ["required", None]
    assert "json_schema" in json.dumps(provider.bodies[3])


async def test_forbidden_tool_names_work_under_their_own_names(provider):
    names = ["files.read", "files_read", "files/read", wire_name("files.read"), "x" * 79 + "a", "x" * 79 + "b", "読む"]
    tools = [
        Tool(name=name, description="Read.", parameters={"type": "object"}, function=lambda name=name: name)
        for name in names
    ]
    provider.script(Reply(tool_calls=[ToolCall(wire_name(name), {}, f"c{n}") for n, name in enumerate(names)]), "Done.")
    result = await provider.run(provider.agent(tools=tools))
    assert [(step.tool, step.output) for step in result.steps] == [(name, name) for name in names]
    offered = [spec.name for spec in provider.requests[1].tools]
    assert offered == [call.name for call in provider.requests[1].messages[1].tool_calls]
    assert len(set(offered)) == len(names)


async def test_lone_surrogates_can_be_sent_and_received(provider):
    provider.script("Half of \ud83d")
    result = await provider.run(provider.agent(), "File caf\udce9.txt \N{GRINNING FACE}")
    assert provider.requests[0].messages[0].content == "File caf\ufffd.txt \N{GRINNING FACE}"
    assert result.response == "Half of \ud83d"


async def test_usage_is_the_same_on_every_provider(provider):
    provider.script(Reply("Hello there.", tokens=Tokens(100, 20, 60, 30, 5)))
    usage = (await provider.run(provider.agent(prices={"m": {"input": 2, "output": 10, "cached": 1}}))).usage
    assert Tokens(*(getattr(usage, name) for name in Tokens._fields)) == Tokens(100, 20, 60, 30, 5)
    assert usage.cost == pytest.approx((40 * 2 + 60 + 20 * 10) / 1e6)
    assert bool(provider.bodies[0].get("stream")) == provider.streamed


async def test_usage_that_never_comes_is_unknown(provider):
    provider.script("Hello.")
    usage = (await provider.run(provider.agent(prices={"m": {"input": 2, "output": 10}}))).usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost) == (1, None, None, None)


async def test_a_chunk_without_choices_and_cumulative_usage(provider_of):
    provider = provider_of("chat", streamed=True)
    chunks = provider.stream_of("One two three")[:-2]
    for number, chunk in enumerate(chunks, 1):
        chunk["usage"] = {"prompt_tokens": 7, "completion_tokens": number}
    provider.script([{"choices": [], "prompt_filter_results": []}, {"choices": [{"index": 0}]}, *chunks])
    result = await provider.run(provider.agent())
    assert (result.response, result.usage.input_tokens, result.usage.output_tokens) == ("One two three", 7, len(chunks))
    assert result.usage.cached_tokens is None


@pytest.mark.parametrize("numbering", [{}, {"index": 0}])
async def test_streamed_calls_that_are_not_numbered_apart(provider_of, send, sent, numbering):
    provider = provider_of("chat", streamed=True)
    calls = [{**numbering, "id": t, "function": {"name": "send", "arguments": f'{{"text": "{t}"}}'}} for t in "abc"]
    chunks = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    provider.script([*chunks, {"choices": [{"finish_reason": "stop"}]}], "Done.")
    await provider.run(provider.agent(tools=[send]))
    assert sent == ["a", "b", "c"]


async def test_text_arrives_in_pieces(streaming):
    streaming.script(ANSWER)
    await streaming.run(streaming.planner())
    assert [event.text for event in streaming.events if event.type == "text_delta"] == ["It", " is", " three."]


OVERLOADS = {
    "chat": [{"error": {"type": "server_error", "message": "Busy"}}, {"error": {"code": 503, "message": "Busy"}}],
    "responses": [
        {"type": "error", "code": "server_is_overloaded", "message": "Busy"},
        {"type": "response.failed", "response": {"status": "failed", "error": {"code": "server_error"}}},
    ],
    "anthropic": [{"type": "error", "error": {"type": kind}} for kind in ("overloaded_error", "api_error")],
}


@pytest.mark.parametrize("second_try", ["One two three four", "Something else"])
async def test_a_broken_stream_is_retried_without_doubling_text(streaming, second_try):
    begun = streaming.stream_of("One two three four")[:4]
    broken = [begun, [*begun, '{"cut'], *([*begun, event] for event in OVERLOADS[streaming.kind])]
    streaming.script(*broken, second_try)
    result = await streaming.run(streaming.agent())
    assert (result.response, streaming.shown(), len(streaming.bodies)) == (second_try, second_try, 5)
    assert next(event.text for event in streaming.events if event.type == "text_delta") == "One"


async def test_an_invalid_request_reported_in_a_stream_is_not_retried(streaming):
    streaming.script([{"type": "error", "error": {"type": "invalid_request_error", "message": "Bad image"}}])
    with pytest.raises(ProviderError, match="Bad image"):
        await streaming.run(streaming.agent())
    assert len(streaming.bodies) == 1


async def test_a_server_that_does_not_stream(streaming):
    streaming.script(httpx.Response(200, json=streaming.response("All at once.")))
    await streaming.run(streaming.agent())
    assert streaming.shown() == "All at once."


LASTING = {
    "quota": (error(429, "You exceeded it", type="insufficient_quota"), "quota or credit is spent"),
    "spend limit": (error(429, "No", details={"error_code": "enforced_spend_limit_reached"}), "quota or credit"),
    "payment": (error(402, "Pay"), "quota or credit"),
    "key": (error(401, "Incorrect key"), r"key was refused.*Check \w+_API_KEY"),
    "html": (httpx.Response(200, html="<html>Sign in to the Wi-Fi</html>"), "HTML page.*_BASE_URL.*Sign in"),
    "html as json": (httpx.Response(200, text="<html>", headers={"content-type": "application/json"}), "HTML page"),
    "other json": (httpx.Response(200, json={"hello": "world"}), "in place of a model's reply.*hello"),
    "error as a 200": (error(200, "No such plan", code=403), "No such plan"),
    "context": (error(400, "Too much, with the schema", code="context_length_exceeded"), "too long"),
    "prompt": (error(400, "prompt is too long: 210000 tokens"), "too long.*210000"),
    "context as a 500": (error(500, "the request exceeds the available context size"), "too long"),
    "path": (httpx.Response(404, text="404 page not found"), "base URL"),
}


@pytest.mark.parametrize("case", LASTING)
async def test_lasting_faults_are_named_and_not_retried(provider, case):
    response, cause = LASTING[case]
    provider.script(response)
    with pytest.raises(ProviderError, match=cause) as raised:
        await provider.run(provider.planner())
    assert (len(provider.bodies), raised.value.result.status) == (1, "failed")


async def test_a_refusal_is_named_and_not_retried(provider):
    response = provider.response("Well")
    if provider.kind == "chat":
        response["choices"][0]["message"]["refusal"] = "Not that."
    elif provider.kind == "responses":
        response["output"][0]["content"] = [{"type": "refusal", "refusal": "Not that."}]
    else:
        response |= {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "Not that."}}
    provider.script(response)
    with pytest.raises(ProviderError, match="refused: Not that"):
        await provider.run(provider.agent())
    assert len(provider.bodies) == 1


async def test_passing_faults_are_retried(provider):
    slow_down = error(429, "Rate limit reached for model m", code="rate_limit_exceeded")
    provider.script(slow_down, error(529, "Overloaded"), httpx2.ReadTimeout("slow"), httpx.Response(502), "Hello.")
    result = await provider.run(provider.agent())
    assert (result.response, result.usage.calls, len(provider.bodies)) == ("Hello.", 1, 5)


async def test_only_the_engine_retries(provider):
    provider.script(*[httpx2.ConnectError("refused")] * 6)
    with pytest.raises(ProviderError, match="no reply from models.test.*refused"):
        await provider.run(provider.agent())
    assert len(provider.bodies) == 5


@pytest.mark.parametrize("reason", ["abort", "error", "insufficient_system_resource"])
async def test_a_reply_that_the_server_broke_off_is_asked_for_again(provider_of, streamed, reason):
    provider = provider_of("chat", streamed)
    broken = provider.response("The total is 4")
    broken["choices"][0]["finish_reason"] = reason
    provider.script(broken, "The total is 4,250.")
    result = await provider.run(provider.agent())
    assert (result.response, provider.bodies[1]) == ("The total is 4,250.", provider.bodies[0])


def test_a_reply_that_filled_the_context_is_truncated():
    response = {"choices": [{"message": {"content": "The total is 4"}, "finish_reason": "model_length"}]}
    assert chat_reply(response, Request("agent", "", []), "m").truncated


async def test_a_key_from_extra_headers_is_not_quoted(provider):
    provider.script(error(401, "Incorrect key: gw-0123456789"))
    agent = provider.agent(model_settings={"extra_headers": {"X-Gateway": "Bearer gw-0123456789"}})
    with pytest.raises(ProviderError, match=r"Incorrect key: \*\*\*"):
        await provider.run(agent)
