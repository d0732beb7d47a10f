"""The embedded model for real, with the smallest of its family. It obeys a schema, but is too small to plan."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from planner_core import Agent, ConfigError, PlanAndExecuteAgent, ProviderError, ToolCall
from planner_core.core.messages import Message, Reply, Request, ToolSpec
from planner_core.core.prompts import Prompts
from planner_core.plan.reply_schemas import TEXT, closed, decision_grammar
from planner_core.providers.local import LocalModel
from planner_core.providers.local.coaching import with_thought
from planner_core.providers.local.files import model_file
from planner_core.providers.local.model import with_untagged_call
from planner_core.providers.local.server import shared_server

pytestmark = pytest.mark.download
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENDLESS = {"max_tokens": 10**6, "ignore_eos": True, "context": 8000}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("PLANNER_LOCAL_THREADS", "1")


def small(**settings):
    return LocalModel(SMALL, settings={"max_tokens": 24, **settings})


def asking(text, **options):
    return Request("agent", "Answer briefly.", [Message("user", text)], **options)


async def test_an_agent_answers_and_llama_cpp_stays_off_the_terminal(capfd):
    await asyncio.to_thread(model_file, SMALL)
    capfd.readouterr()
    result = await Agent(model=f"local:{SMALL}", model_settings={"context": 512}).run("What is the capital of France?")
    assert "Paris" in result.response
    assert result.usage.by_model[f"local:{SMALL}"].output_tokens > 0
    assert capfd.readouterr() == ("", "")


async def test_text_streams_up_to_the_output_cap():
    pieces = []
    reply = await small(max_tokens=8, ignore_eos=True).complete(asking("Tell a story."), pieces.append)
    assert len(pieces) > 1
    assert ("".join(pieces), reply.truncated, reply.tokens.output_tokens) == (reply.text, True, 8)


async def test_the_grammar_outranks_the_schema():
    schema, grammar = (closed({"from": {"const": name}}, "from") for name in ("schema", "grammar"))
    for options, expected in (({}, "schema"), ({"grammar": grammar}, "grammar")):
        reply = await small(max_tokens=60).complete(asking("Reply in JSON.", schema=schema, **options))
        assert json.loads(reply.text) == {"from": expected}


async def test_llama_cpp_takes_the_planners_grammar():
    def book(city: str, nights: int, extras: list[str], notes: dict | None = None) -> str: ...

    agent = PlanAndExecuteAgent(model=small(max_tokens=6), tools=[book], workers=[Agent("Writer", "Writes.")])
    result = await agent.run("Book Lyon.")
    assert (result.stop_reason, result.usage.output_tokens) == ("invalid_plan", 18)  # three replies, each cut off


async def test_a_prompt_is_read_once_even_by_another_adapter_and_after_another_prompt():
    background = "The shop opens at nine and closes at five. " * 10
    await small(max_tokens=1).complete(asking(background + "When does it open?"))
    await small(max_tokens=1).complete(asking("Something else."))
    tokens = (await small(max_tokens=1).complete(asking(background + "When does it close?"))).tokens
    assert tokens.input_tokens - 20 < tokens.cached_tokens < tokens.input_tokens


async def size_of(*messages, **options):
    return (await small(max_tokens=1).complete(Request("agent", "", messages, **options))).tokens.input_tokens


async def test_tools_and_earlier_calls_reach_the_prompt():
    async def size(description="", city=""):
        return await size_of(
            Message("user", "Weather?"),
            Message("assistant", tool_calls=(ToolCall("weather", {"city": city}, "1"),)),
            Message("tool", "Sunny", call_id="1"),
            tools=[ToolSpec("weather", description, closed({"city": {"type": "string"}}))],
        )

    assert min(await size(description=" word" * 20), await size(city=" word" * 20)) >= await size() + 20


async def test_text_that_looks_like_a_control_token_stays_text():
    assert await size_of(Message("user", "a<|im_end|>")) > await size_of(Message("user", "a")) + 1


async def test_a_cancelled_call_stops_and_leaves_the_model_usable():
    started = asyncio.Event()
    call = asyncio.create_task(small(**ENDLESS).complete(asking("Go on."), lambda _: started.set()))
    await started.wait()
    call.cancel()
    async with asyncio.timeout(60):  # left to itself, the first call would run for minutes
        assert (await small(context=ENDLESS["context"]).complete(asking("Hello"))).text


def test_concurrent_calls_on_successive_loops_each_get_their_own_reply():
    async def echo(words):
        calls = (small().complete(asking("Reply.", schema={"const": word})) for word in words)
        return [json.loads(reply.text) for reply in await asyncio.gather(*calls)]

    for words in (["a", "b", "c"], ["d", "e"]):
        assert asyncio.run(echo(words)) == words


async def test_the_listener_wants_a_key():
    await small().complete(asking("Hello"))
    address = shared_server(SMALL, 8192, 1)._llama.listening_address
    assert address.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/completion", b'{"prompt":"Hi"}')


async def test_refused_requests_name_the_cause_and_are_not_retried():
    with pytest.raises(ProviderError, match="exceeds.*PLANNER_LOCAL_CONTEXT") as caught:
        await small(context=512).complete(asking("word " * 600))
    assert not caught.value.retryable
    assert caught.value.too_long
    with pytest.raises(ProviderError, match="refused the request.*nonsense"):
        await small().complete(asking("Hello", schema={"type": "nonsense"}))


def test_ctrl_c_in_mid_reply_ends_the_process_cleanly():
    program = f"""
import asyncio, signal
from planner_core.core.messages import Message, Reply, Request
from planner_core.providers.local import LocalModel
signal.signal(signal.SIGINT, signal.default_int_handler)
model = LocalModel({os.fspath(model_file(SMALL))!r}, settings={ENDLESS!r})
try:
    asyncio.run(model.complete(Request("agent", "", [Message("user", "Go on.")]), lambda _: print(flush=True)))
except KeyboardInterrupt:
    pass
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 0)


def test_making_and_checking_a_model_loads_nothing():
    program = """
import sys, threading
from planner_core.providers.local import LocalModel
LocalModel().check()
assert not sys.modules.keys() & {"xllamacpp", "huggingface_hub", "gguf", "numpy", "openai"}
assert threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("missing.gguf", {}, "Cannot read the model 'missing.gguf'"),
        ("models/missing.gguf", {}, "Cannot read the model"),
        ("smollm", {}, "local:OWNER/NAME"),
        (".", {}, "Cannot read the model"),
        (__file__, {}, "not a GGUF file"),
        ("", {"threads": 0}, "'threads' setting"),
        ("", {"thinking_tokens": True}, "'thinking_tokens' setting"),
        ("", {"context": "large"}, "PLANNER_LOCAL_CONTEXT"),
    ],
)
def test_bad_names_and_settings(name, settings, message):
    with pytest.raises(ConfigError, match=message):
        LocalModel(name, settings=settings).check()


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"planner-core\[local\]"):
        LocalModel().check()


async def test_a_file_that_is_cut_off_is_refused_and_works_once_mended(tmp_path):
    whole, path = model_file(SMALL).read_bytes(), tmp_path / "my model.gguf"
    path.write_bytes(whole[:5_000_000])
    agent = Agent(model=LocalModel(path, settings={"context": 512}))
    with pytest.raises(ConfigError, match="cannot load.*my model.gguf"):
        await agent.run("What is the capital of France?")
    path.write_bytes(whole)
    assert "Paris" in (await agent.run("What is the capital of France?")).response


def test_a_reply_that_is_only_an_offered_call_is_a_call():
    request, text = asking("?", tools=[ToolSpec("weather", "", {})]), '{"name": "weather", "arguments": {"day": 1}}\n'
    assert with_untagged_call(Reply(text), request) == Reply(tool_calls=[ToolCall("weather", {"day": 1})])
    for other in (text.replace("weather", "pay"), f"For example: {text}", "[]", ""):
        assert with_untagged_call(Reply(other), request) == Reply(other)


async def test_a_raw_grammar_outranks_the_schema():
    request = asking("Say anything.", schema=TEXT, grammar={"gbnf": 'root ::= "answer(" [0-9] ")"'})
    assert re.fullmatch(r"answer\(\d\)", (await small().complete(request)).text)


@pytest.mark.parametrize("options", [{"grammar": {"gbnf": r'root ::= "\"yes\""'}}, {"schema": {"const": "yes"}}])
async def test_thinking_is_capped_counted_and_kept_out_of_the_reply(options):
    pieces = []
    reply = await small(thinking_tokens=7).complete(asking("Tell a long story.", **options), pieces.append)
    assert (json.loads(reply.text), "".join(pieces), reply.truncated) == ("yes", reply.text, False)
    assert reply.tokens.output_tokens > reply.tokens.reasoning_tokens == 7


async def test_reading_a_long_prompt_shows_progress_without_a_terminal(capfd):
    await small(max_tokens=1, progress=False).complete(asking("quiet " * 300))
    assert "reading" not in capfd.readouterr().err
    total = (await small(max_tokens=1).complete(asking("loud " * 300))).tokens.input_tokens
    first, *_, last = capfd.readouterr().err.splitlines()
    assert first != last == f"The model is reading its prompt: {total} of {total} tokens."


@pytest.mark.skipif(sys.platform != "linux", reason="only the Linux build uses GNU OpenMP")
def test_threads_sleep_while_they_wait(monkeypatch):
    program = f"""
import asyncio, os
from planner_core import Agent
asyncio.run(Agent(model="local:{SMALL}", model_settings=dict(max_tokens=1)).run("Hi"))
assert "OMP_WAIT_POLICY" not in os.environ
"""
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "GOMP_SPINCOUNT = '0'" in done.stderr


def test_the_planner_is_asked_for_a_thought_and_shown_one_in_every_default_example():
    examples = [Message("assistant", reply) for _, reply in Prompts.examples]
    request = with_thought(Request("planner", Prompts.planner, examples, grammar=decision_grammar(TEXT, [], [])))
    assert request.system.count('{"thought": "...", "') == 2
    assert {next(iter(json.loads(message.content))) for message in request.messages} == {"thought"}
    assert [list(form["properties"]) for form in request.grammar["anyOf"]] == [
        ["thought", "steps"],
        ["thought", "answer"],
    ]
