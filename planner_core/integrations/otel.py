"""OpenTelemetry spans and metrics, by the GenAI conventions: `Agent(..., on_event=otel.tracing())`."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from planner_core.core.errors import ConfigError, require
from planner_core.core.messages import Message, Reply, Request, ToolCall
from planner_core.events import Event, WorkFinished, WorkStarted, detailed
from planner_core.version import __version__

if TYPE_CHECKING:
    from opentelemetry import metrics, trace
else:
    metrics, trace = require("opentelemetry.metrics", "otel"), require("opentelemetry.trace", "otel")

__all__ = ["tracing"]

_PROVIDERS = {"openai": "openai", "azure": "azure.ai.openai", "anthropic": "anthropic", "local": "local"}
_TOKEN_COUNTS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "planner.cost",
}
# A thread's id or a key would make a time series of each call.
_DIMENSIONS = ("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.response.model")


@dataclass
class _Open:
    span: trace.Span
    attributes: dict[str, Any]
    began: float = field(default_factory=time.perf_counter)
    ending: ExitStack = field(default_factory=ExitStack)


class tracing(detailed):
    """A listener that reports to the global providers, or to the given ones.

    With `content`, spans also hold prompts, replies, arguments, results and the texts of errors.
    """

    def __init__(
        self,
        *,
        content: bool = False,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        if not isinstance(content, bool):  # "false", from the environment, would switch it on
            raise ConfigError(f"content must be True or False, got {content!r:.80}.")
        super().__init__(self._hear)
        self._content = content
        self._tracer = trace.get_tracer("planner-core", __version__, tracer_provider)
        meter = metrics.get_meter("planner-core", __version__, meter_provider)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens that a model call read or wrote",
            explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
        )
        self._seconds = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "The time of a model call, with its retries",
            explicit_bucket_boundaries_advisory=[0.01 * 2**power for power in range(14)],
        )
        # A turn's open work, by key. Thread ids cannot tell turns apart, but each turn's tasks share a context.
        self._turn: ContextVar[dict[str, list[_Open]]] = ContextVar("traced_turn")

    def _hear(self, event: Event) -> None:
        if isinstance(event, WorkStarted):
            self._start(event)
        elif isinstance(event, WorkFinished):
            at_key = self._turn.get()[event.key]
            work = at_key.pop()
            if not at_key:
                del self._turn.get()[event.key]
            with work.ending:
                self._finish(event, work)

    def _start(self, event: WorkStarted) -> None:
        name, attributes = _named(event)
        parent = None if event.work == "turn" else trace.set_span_in_context(self._enclosing(event.key))
        kind = trace.SpanKind.CLIENT if event.work == "model" else trace.SpanKind.INTERNAL
        work = _Open(self._tracer.start_span(name, parent, kind, attributes), attributes)
        work.ending.callback(work.span.end)
        if event.work == "turn":
            work.ending.callback(self._turn.reset, self._turn.set({}))
        if event.work not in ("worker", "item"):  # those two may start in one task and finish in another
            work.ending.enter_context(trace.use_span(work.span, record_exception=False, set_status_on_exception=False))
        self._turn.get().setdefault(event.key, []).append(work)
        if self._content and work.span.is_recording():
            work.span.set_attributes(_as_json(_what_went_in(event)))

    def _enclosing(self, key: str) -> trace.Span:
        open_work = self._turn.get()
        while key and key not in open_work:
            key = key.rpartition("/")[0]
        return open_work[key][-1].span

    def _finish(self, event: WorkFinished, work: _Open) -> None:
        found: dict[str, Any] = {"planner.status": event.status}
        if event.error is not None:
            found["error.type"] = _error_type(event)
            work.span.set_status(trace.StatusCode.ERROR, event.error if self._content else None)
        if event.work == "model":
            found |= _of_reply(event)
            self._measure(event, work.attributes | found, time.perf_counter() - work.began)
        work.span.set_attributes(found)
        if self._content and work.span.is_recording():
            work.span.set_attributes(_as_json(_what_came_out(event)))

    def _measure(self, event: WorkFinished, attributes: dict[str, Any], seconds: float) -> None:
        if event.status == "halted":  # the call was cut short, so its time says nothing of the model
            return
        dimensions = {name: attributes[name] for name in (*_DIMENSIONS, "error.type") if name in attributes}
        self._seconds.record(seconds, dimensions)
        for side in ("input", "output"):
            if (count := attributes.get(f"gen_ai.usage.{side}_tokens")) is not None:
                self._tokens.record(count, dimensions | {"gen_ai.token.type": side})


def _named(event: WorkStarted) -> tuple[str, dict[str, Any]]:
    operation, name = None, event.name
    match event.work:
        case "turn" | "worker":
            operation, own = "invoke_agent", {"gen_ai.agent.name": name}
        case "model":
            provider, name = _provider_and_model(name)
            operation, own = "chat", {"gen_ai.provider.name": provider, "gen_ai.request.model": name}
        case "tool":
            operation = "execute_tool"
            own = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function", "gen_ai.tool.call.id": event.key}
        case "item":
            own = {}
    common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": event.thread_id}
    common |= {"planner.key": event.key, "planner.step": event.path, "planner.role": event.role}
    return f"{operation or event.work} {name}", {name: value for name, value in (common | own).items() if value}


def _provider_and_model(name: str) -> tuple[str, str]:
    prefix, _, model = name.partition(":")
    return (_PROVIDERS[prefix], model) if prefix in _PROVIDERS and model else ("custom", name)


def _of_reply(event: WorkFinished) -> dict[str, Any]:
    """A turn's span has no counts of its own: they would cover its earlier runs too, and be added up twice."""
    if event.usage is None:
        return {}
    provider, model = _provider_and_model(event.name)
    found = {
        name: count for figure, name in _TOKEN_COUNTS.items() if (count := getattr(event.usage, figure)) is not None
    }
    found["gen_ai.response.finish_reasons"] = [_finish_reason(event.output)]
    return found | {"gen_ai.provider.name": provider, "gen_ai.response.model": event.output.served_by or model}


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.truncated else "tool_call" if reply.tool_calls else "stop"


def _error_type(event: WorkFinished) -> str:
    """A call's error begins with its class. A worker's or an item's can begin with anyone's words."""
    name = (event.error or "").partition(":")[0]
    return name if event.work not in ("worker", "item") and name.isidentifier() else "_OTHER"


# Content.


def _what_went_in(event: WorkStarted) -> dict[str, Any]:
    given = event.input
    if isinstance(given, Request):
        messages = [_message(message) for message in given.messages]
        return {"gen_ai.system_instructions": _parts(given.system), "gen_ai.input.messages": messages}
    if event.work in ("turn", "worker"):
        return {"gen_ai.input.messages": [{"role": "user", "parts": _parts(given)}]}
    return {"gen_ai.tool.call.arguments" if event.work == "tool" else "planner.item": given}


def _what_came_out(event: WorkFinished) -> dict[str, Any]:
    output = event.output
    if event.status != "done" or event.work == "item":
        return {}
    if event.work == "tool":
        return {"gen_ai.tool.call.result": output}
    reply = output if isinstance(output, Reply) else Reply(output if isinstance(output, str) else json.dumps(output))
    parts = _parts(reply.text, reply.tool_calls)
    return {"gen_ai.output.messages": [{"role": "assistant", "parts": parts, "finish_reason": _finish_reason(reply)}]}


def _message(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.content}]
    else:
        parts = _parts(message.content, message.tool_calls)
    parts += ({"type": "attachment", "name": file.name} for file in message.attachments)
    return {"role": message.role, "parts": parts}


def _parts(text: str, calls: Sequence[ToolCall] = ()) -> list[dict[str, Any]]:
    said = [{"type": "text", "content": text}] if text else []
    return [*said, *({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.args} for call in calls)]


def _as_json(values: dict[str, Any]) -> dict[str, str]:
    """An exporter cannot encode half of a surrogate pair, and would drop the attribute."""
    return {
        name: json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
        for name, value in values.items()
    }
