"""Model calls. A conversation only grows, so each request is recorded as what it adds."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from planner_core.errors import ConfigError, PlannerError, ProviderError, describe
from planner_core.events import ModelCalled
from planner_core.journal.mismatch import expect
from planner_core.journal.turn import Place
from planner_core.messages import Message, Reply, Request, ToolCall, ToolSpec
from planner_core.model import Model
from planner_core.retry import retrying
from planner_core.usage import FIGURES, Usage
from planner_core.values import Json, Object, dumps, sha256, to_value

MODEL_RETRIES = 4
LONGEST_RETRY_AFTER = 120
MEMORY = "memory"


@dataclass(frozen=True)
class Setup:
    """The part of a request that is not the conversation. Each piece is stored once a thread, as a blob."""

    system: str
    examples: Sequence[Message] = ()
    tools: Sequence[ToolSpec] = ()
    schema: Object | None = None
    grammar: Object | None = None

    @cached_property
    def pieces(self) -> Object:
        tools = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in self.tools]
        pieces = {
            "system": self.system,
            "examples": [message.to_value() for message in self.examples],
            "tools": tools,
            "schema": self.schema,
            "grammar": self.grammar,
        }
        return {name: piece for name, piece in pieces.items() if piece}

    @cached_property
    def ids(self) -> dict[str, str]:
        return {name: sha256(dumps(piece))[:32] for name, piece in self.pieces.items()}


class Conversation:
    def __init__(self, place: Place, history: Sequence[Message] = ()) -> None:
        self.messages = list(history)
        from_memory = bool(history) and history is place.turn.memory
        self._after = MEMORY if from_memory else None
        self._stored = len(history) if from_memory else 0
        self._setup: dict[str, str] | None = None
        self._call_ids: set[str] = set()

    def say(self, text: str) -> None:
        self.messages.append(Message("user", text))

    def give(self, call: ToolCall, result: str, *, is_error: bool) -> None:
        self.messages.append(Message("tool", result, call_id=call.id, is_error=is_error))

    async def ask(
        self,
        place: Place,
        role: str,
        model: Model | None,
        setup: Setup,
        *,
        tool_choice: Literal["auto", "required", "none"] = "auto",
        visible: Callable[[str], str] | None = None,
    ) -> tuple[Message, bool]:
        """The next reply, and whether it was cut off. `visible` picks the response out of a draft, to stream it."""
        added = [message.to_value() for message in self.messages[self._stored :]]

        async def call() -> Object:
            if model is None:
                raise ConfigError(f"The {role} needs a model. Pass model=..., or set PLANNER_MODEL.")
            messages = [*setup.examples, *self.messages]
            request = Request(role, setup.system, messages, setup.tools, tool_choice, setup.schema, setup.grammar)
            started = time.monotonic()
            reply = await place.turn.outside(_complete(place, model, request, visible))
            body: Object = {"role": role, "model": model.name, "step": place.path or None, "after": self._after}
            if setup.ids != self._setup:
                body["setup"] = setup.ids
                await _store_blobs(place, setup)
            if tool_choice != "auto":
                body["tool_choice"] = tool_choice
            if reply.truncated:
                body["truncated"] = True
            usage = _account(place, role, model, reply)
            seconds = round(time.monotonic() - started, 6)
            body.update(add=added, reply=self._reply_value(reply), usage=usage, seconds=seconds)
            return body

        body = await place.once("model", call, "model")
        self._setup = body.get("setup", self._setup)
        if place.turn.strict:
            _compare(place, body, added, self._setup or {}, setup)
        if body["add"] is not added:  # what the model was really sent stands, whatever the prompts say today
            self.messages[self._stored :] = map(Message.from_value, body["add"])
        reply = Message.from_value(body["reply"])
        self.messages.append(reply)
        self._after, self._stored = place.key, len(self.messages)
        for tool_call in reply.tool_calls:
            self._call_ids.add(tool_call.id)
        return reply, "truncated" in body

    def _reply_value(self, reply: Reply) -> Object:
        """A reply whose calls have distinct ids, and whose arguments are an object wherever they can be read as one."""
        value: Object = {"role": "assistant", "content": to_value(reply.text)}
        calls: Object = {}
        for call in reply.tool_calls:
            call_id = call.id
            while not call_id or call_id in calls or call_id in self._call_ids:
                call_id = f"call_{len(self._call_ids) + len(calls)}{call_id}"
            calls[call_id] = {"name": call.name, "args": _read_arguments(call.args), "id": call_id}
        if calls:
            value["tool_calls"] = list(calls.values())
        if reply.raw:
            value["raw"] = to_value(reply.raw)
        return value


def _read_arguments(args: Json) -> Json:
    try:
        value = to_value(json.loads(args.strip() or "null", strict=False) if isinstance(args, str) else args)
    except (ValueError, RecursionError):
        return args if isinstance(args, str) else "(nested too deeply)"
    return {} if value is None else value


async def _complete(place: Place, model: Model, request: Request, visible: Callable[[str], str] | None) -> Reply:
    stream = place.turn.host.response

    async def attempt() -> Reply:
        if stream is None or visible is None or place.frame.depth:
            return await model.complete(request)
        draft = ""

        def on_text(text: str) -> None:
            nonlocal draft
            draft += text
            stream.update(visible(draft))

        return await model.complete(request, on_text)

    try:
        return await retrying(attempt, MODEL_RETRIES, _passing)
    except PlannerError:
        raise
    except Exception as error:
        raise ProviderError(f"Model '{model.name}' failed: {describe(error)}") from error


def _passing(error: Exception) -> bool:
    return isinstance(error, ProviderError) and error.retryable and (error.retry_after or 0) <= LONGEST_RETRY_AFTER


async def _store_blobs(place: Place, setup: Setup) -> None:
    for name, blob_id in setup.ids.items():
        if blob_id not in place.turn.blobs:
            place.turn.blobs[blob_id] = None
            await place.turn.journal.append("blob", "", {"id": blob_id, "value": setup.pieces[name]})


def _account(place: Place, role: str, model: Model, reply: Reply) -> Object:
    turn = place.turn
    figures = (*reply.tokens, turn.host.cost(model, reply.tokens))
    known = {name: figure for name, figure in zip(FIGURES, figures, strict=True) if figure is not None}
    turn.meter.add_usage(known)
    if turn.host.listener is not None:
        usage = Usage.model_validate({"calls": 1, **dict.fromkeys(FIGURES), **known})
        turn.emit(place.key, ModelCalled, path=place.path, role=role, model=model.name, usage=usage)
    return known


def _compare(place: Place, body: Object, added: list[Object], recorded_ids: dict[str, str], setup: Setup) -> None:
    for name in {**recorded_ids, **setup.ids}:
        if recorded_ids.get(name) != setup.ids.get(name):
            recorded = place.turn.blobs.get(recorded_ids.get(name, ""))
            expect(place.key, f"the request's {name}", recorded, setup.pieces.get(name))
    expect(place.key, "the request's messages", body["add"], added)
