"""Traces and metrics, as the real SDK exports them."""

import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from planner_core import Agent, ConfigError, Plan, PlanAndExecuteAgent, ProviderError, Step, ToolCall, tool
from planner_core.core.messages import Reply
from planner_core.core.usage import Tokens
from planner_core.integrations import otel
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan


@tool
async def pay(n: int) -> str:
    await asyncio.sleep(0)
    return f"paid {n}"


@tool(needs_approval=True)
def refund(n: int) -> str:
    return f"refunded {n}"


@tool(read_only=True)
def numbers() -> list[int]:
    return [1, 2]


class Telemetry:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.traces.get_tracer("test")

    def listener(self, **options):
        return otel.tracing(tracer_provider=self.traces, meter_provider=self.meters, **options)

    def spans(self, beginning=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(beginning)]

    def paths(self):
        """Each span's name, after those of its ancestors."""
        by_id = {span.context.span_id: span for span in self.spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, by_id.values()))

    def points(self, name):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric.data.data_points for metric in scope.metrics if metric.name == name)


@pytest.fixture
def seen(caplog):
    yield Telemetry()
    # Both a listener's errors and the SDK's complaints are only logged.
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelname != "INFO"] == []


def planner(seen, *replies, tools=(), content=False, **options):
    tools, listener = [pay, refund, numbers, *tools], seen.listener(content=content)
    return PlanAndExecuteAgent(name="boss", model=ScriptedModel(replies), tools=tools, on_event=listener, **options)


def paying(request):
    return "paid" if request.messages[-1].role == "tool" else ToolCall("pay", {"n": 9})


async def test_spans_nest_through_items_and_workers_under_the_callers_span(seen):
    clerk = Agent("clerk", model=ScriptedModel(paying), tools=[pay])
    steps = plan(call("s1", "numbers"), Step(id="s2", agent="clerk", task="Pay {{item}}", for_each="{{s1}}"))
    with seen.tracer.start_as_current_span("request") as request:
        assert (await planner(seen, steps, "Done.", workers=[clerk]).run("Go", "u", thread_id="t")).ok
        assert trace.get_current_span() is request
    boss = "request > invoke_agent boss"
    worker = f"{boss} > item s2 > invoke_agent clerk"
    each_item = [f"{boss} > item s2", worker, f"{worker} > execute_tool pay", *[f"{worker} > chat scripted"] * 2]
    own = [f"{boss} > execute_tool numbers", *[f"{boss} > chat scripted"] * 2]
    assert seen.paths() == sorted(["request", boss, *own, *each_item * 2])
    assert len({span.parent.span_id for span in seen.spans("execute_tool pay")}) == 2
    assert {span.attributes["gen_ai.conversation.id"] for span in seen.spans() if span.parent} == {"t"}
    assert {span.name for span in seen.spans() if span.kind is trace.SpanKind.CLIENT} == {"chat scripted"}


async def test_tools_see_their_own_span_and_an_agent_that_they_run_nests_in_it(seen):
    inner = Agent("inner", model=ScriptedModel(["Hi"]), on_event=(listener := seen.listener()))

    def blocking() -> str:
        with seen.tracer.start_as_current_span("query"):
            return "ok"

    async def delegate() -> str:
        return (await inner.run("Hi", "u", thread_id="t")).response

    replies = [[ToolCall("blocking"), ToolCall("delegate")], "Done."]
    await Agent("outer", model=ScriptedModel(replies), tools=[blocking, delegate], on_event=listener).run(
        "Go", "u", thread_id="t"
    )
    assert "invoke_agent outer > execute_tool blocking > query" in seen.paths()
    assert "invoke_agent outer > execute_tool delegate > invoke_agent inner > chat scripted" in seen.paths()
    assert seen.paths().count("invoke_agent outer > chat scripted") == 2


async def test_two_agents_with_one_listener_and_one_thread_id_keep_their_own_spans(seen):
    listener, together = seen.listener(), asyncio.Barrier(2)

    async def meet() -> int:
        return await together.wait()

    agents = [Agent(n, model=ScriptedModel([ToolCall("meet"), "Ok"]), tools=[meet], on_event=listener) for n in "ab"]
    await asyncio.gather(*(agent.run("Go", "u", thread_id="t") for agent in agents))
    within = ["", " > chat scripted", " > chat scripted", " > execute_tool meet"]
    assert seen.paths() == [f"invoke_agent {name}{each}" for name in "ab" for each in within]


async def test_a_resume_repeats_no_span_and_a_replay_makes_none(seen):
    agent = planner(
        seen, Plan.from_code("for n in numbers():\n    pay(n)\nrefund(1)\nanswer('ok')"), plan_format="code"
    )
    paused = await agent.run("Go", "u", thread_id="t")
    assert len(seen.spans("execute_tool")) == 3
    [turn] = seen.spans("invoke_agent")
    assert (turn.attributes["planner.status"], turn.status.is_ok) == ("halted", True)
    seen.exporter.clear()
    thread = agent.thread("t", user_id="u")
    result = await thread.approve(paused.pending[0].digest)
    await thread.replay()
    await thread.resume()
    assert seen.paths() == ["invoke_agent boss", "invoke_agent boss > execute_tool refund"]
    assert seen.spans()[0].attributes["gen_ai.tool.call.id"] == result.calls[-1].key


async def test_a_preview_shows_the_look_ups_that_it_makes_and_not_the_calls_that_it_lists(seen):
    program = Plan.from_code("pay(0)\nfor n in numbers():\n    pay(n)\nanswer('ok')")
    await planner(seen, program, plan_format="code", approval="effects").run("Go")
    assert [span.name for span in seen.spans("execute_tool")] == ["execute_tool numbers"]


@pytest.mark.parametrize("content", [False, True])
async def test_content_is_left_out_unless_it_is_asked_for(seen, content):
    def look(name: str) -> str:
        if name == "SECRET_ITEM":
            raise LookupError("SECRET_ERROR")
        return "SECRET_RESULT"

    clerk = Agent("clerk", model=ScriptedModel([ToolCall("look", {"name": "x"}), "SECRET_REPLY"]), tools=[look])
    each = Step(id="s2", tool="look", args={"name": "{{item}}"}, for_each=["SECRET_ITEM"])
    steps = plan(Step(id="s1", agent="clerk", task="SECRET_TASK"), each)
    agent = planner(seen, steps, "SECRET_ANSWER", tools=[look], workers=[clerk], content=content)
    await agent.run("SECRET_INPUT", "PRIVATE_USER", instructions="SECRET_INSTRUCTIONS")
    exported = "".join(span.to_json() for span in seen.spans())
    for part in ("INPUT", "INSTRUCTIONS", "TASK", "ITEM", "RESULT", "ERROR", "REPLY", "ANSWER"):
        assert (f"SECRET_{part}" in exported) == content
    assert "PRIVATE_USER" not in exported
    failed = {span.name: span.attributes["error.type"] for span in seen.spans() if not span.status.is_ok}
    assert failed == {"execute_tool look": "LookupError", "item s2": "_OTHER"}


async def test_content_has_the_conventions_form(seen):
    replies = [ToolCall("pay", {"n": 1}, "c"), "Payé \ud800"]
    await Agent(model=ScriptedModel(replies), tools=[pay], on_event=seen.listener(content=True)).run("Go")
    last, paid = seen.spans("chat")[-1].attributes, seen.spans("execute_tool")[0].attributes
    assert json.loads(last["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Go"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "pay", "arguments": {"n": 1}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "paid 1"}]},
    ]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Payé ?"}], "finish_reason": "stop"}
    ]
    assert (paid["gen_ai.tool.call.arguments"], paid["gen_ai.tool.call.result"]) == ('{"n": 1}', '"paid 1"')


class Named:
    def __init__(self, name, reply):
        self.name, self.reply = name, reply

    async def complete(self, request, on_text=None):
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply


async def test_a_model_call_has_its_counts_and_feeds_both_histograms(seen):
    down, up = Named("azure:big", ProviderError("SECRET")), Named("anthropic:small", Reply("Hi", (), Tokens(70, 5, 20)))
    await Agent(model=[down, up], on_event=seen.listener()).run("Hi")
    with pytest.raises(ProviderError):
        await Agent(model=down, on_event=seen.listener()).run("Hi")
    asked = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "big"}
    replied = asked | {"gen_ai.provider.name": "anthropic", "gen_ai.response.model": "small"}
    failed = asked | {"gen_ai.provider.name": "azure.ai.openai", "error.type": "ProviderError"}
    span = seen.spans("chat big")[0].attributes
    assert replied.items() <= span.items()
    assert {name.removeprefix("gen_ai.usage."): n for name, n in span.items() if ".usage." in name} == {
        "input_tokens": 70,
        "output_tokens": 5,
        "cache_read.input_tokens": 20,
    }
    assert [(point.attributes, point.sum) for point in seen.points("gen_ai.client.token.usage")] == [
        (replied | {"gen_ai.token.type": "input"}, 70),
        (replied | {"gen_ai.token.type": "output"}, 5),
    ]
    durations = seen.points("gen_ai.client.operation.duration")
    assert [(point.attributes, point.count) for point in durations] == [(replied, 1), (failed, 1)]
    assert durations[0].explicit_bounds[-1] == 81.92
    assert seen.spans("invoke_agent")[-1].attributes["error.type"] == "ProviderError"
    assert "SECRET" not in "".join(span.to_json() for span in seen.spans())


async def test_a_cancelled_turn_ends_its_spans(seen):
    begun = asyncio.Event()

    @tool(read_only=True)
    async def wait() -> None:
        begun.set()
        await asyncio.Event().wait()

    turn = asyncio.create_task(planner(seen, plan(call("s1", "wait")), tools=[wait]).run("Go"))
    await begun.wait()
    turn.cancel()
    await asyncio.wait([turn])
    assert [span.attributes["planner.status"] for span in seen.spans()] == ["done", "halted", "halted"]


async def test_it_does_nothing_without_an_sdk_and_refuses_a_text_for_content(seen):
    assert (await Agent(model=ScriptedModel(paying), tools=[pay], on_event=otel.tracing(content=True)).run("Go")).ok
    with pytest.raises(ConfigError, match="True or False"):
        otel.tracing(content="false")


async def test_the_responses_model_is_the_one_that_the_server_gave():
    class Dated:
        name = "openai:gpt-6-sol"

        async def complete(self, request, on_text=None):
            return Reply("Hi.", served_by="gpt-6-sol-2026-09-01")

    telemetry = Telemetry()
    await Agent(model=Dated(), on_event=telemetry.listener()).run("Hi")
    (span,) = telemetry.spans("chat")
    models = [span.attributes[f"gen_ai.{side}.model"] for side in ("request", "response")]
    assert models == ["gpt-6-sol", "gpt-6-sol-2026-09-01"]


async def test_a_reviewed_batch_of_overlapping_calls_has_one_span_for_each_call_that_was_made(seen):
    @tool(parallel=4)
    async def send(n: int) -> str:
        await asyncio.sleep(0)
        return "sent"

    program = Plan.from_code("for n in numbers() + [3]:\n    send(n)\nanswer('Sent.')")
    agent = planner(seen, program, "Two sent.", tools=[send], content=True, approval="effects", plan_format="code")
    [item] = (await agent.run("Go", "ann", thread_id="t")).pending
    await agent.thread("t", user_id="ann").approve(item.digest, strike=[item.calls[1].key])
    sent = seen.spans("execute_tool send")
    assert [json.loads(span.attributes["gen_ai.tool.call.arguments"]) for span in sent] == [{"n": 1}, {"n": 3}]
    assert seen.paths().count("invoke_agent boss > execute_tool send") == 2
