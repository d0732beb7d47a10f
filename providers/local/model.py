"""The adapter of the embedded model."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from planner_core.core.errors import ConfigError, ProviderError, require
from planner_core.core.messages import Reply, Request, ToolCall
from planner_core.core.usage import Tokens
from planner_core.core.values import Object
from planner_core.providers import wire
from planner_core.providers.chat_format import add_chunk, chat_body, chat_reply
from planner_core.providers.local.coaching import with_coaching, with_thought
from planner_core.providers.local.files import DEFAULT, check_name
from planner_core.providers.local.server import shared_server
from planner_core.providers.media import as_seen
from planner_core.providers.wire import OnText

_DEFAULTS = {"temperature": 0, "max_tokens": 1024, "parallel_tool_calls": True}
_CONTEXT_TOKENS = 8192
_LONG_PROMPT = 256  # new tokens; the default model reads that many in ten seconds or more
_SECONDS_BETWEEN_LINES = 5
_OPENING = "<think>\nOkay,"  # without a first word, the model may close its thinking at once
_PACKAGES = ("xllamacpp", "huggingface_hub", "gguf")


class LocalModel:
    """A GGUF file or a Hugging Face repository, fetched and loaded at the first call. No name means SmolLM3-3B.

    `settings` may hold `threads`, `context`, `thinking_tokens` and `progress`; the rest, such as `max_tokens`, goes to
    llama.cpp with each request.
    """

    def __init__(self, name: str | os.PathLike[str] = "", *, settings: Mapping[str, Any] | None = None) -> None:
        self._source = os.fspath(name)
        self._settings = {**_DEFAULTS, **(settings or {})}
        self._context = self._settings.pop("context", None)
        self._threads = self._settings.pop("threads", None)
        self.name = f"local:{self._source or DEFAULT}"
        self._thinking_tokens = self._settings.pop("thinking_tokens", None)
        self._shows_progress = self._settings.pop("progress", True)
        self._settings.pop("vision", None)  # one dict of settings may serve other models too

    def check(self) -> None:
        for package in _PACKAGES:
            if find_spec(package) is None:  # looking is much quicker than importing
                require(package, "local")
        check_name(self._source)
        self._sizes()
        _count("thinking_tokens", self._thinking_tokens)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        self.check()
        request, warnings = await as_seen(with_coaching(with_thought(request)), self.name, vision=False)
        body = {**self._settings, **chat_body(request, self.name, grammar=True, joins=False)}
        if gbnf := (request.grammar or {}).get("gbnf"):
            body = {**wire.without(body, "response_format"), "grammar": gbnf}
        if cap := _count("thinking_tokens", self._thinking_tokens):
            reply = await self._think_then_reply(body, cap, request, on_text)
        else:
            reply = await self._generate(body, request, on_text)
        return replace(with_untagged_call(reply, request), warnings=tuple(warnings))

    async def _think_then_reply(self, body: Object, cap: int, request: Request, on_text: OnText | None) -> Reply:
        """Two passes, so that the thinking is free of the reply's grammar and the reply is free of the cap."""
        free = wire.without(body, "response_format", "grammar", "tool_choice")
        free |= {"max_tokens": cap, "stop": ["</think>"], "chat_template_kwargs": {"own_thinking": _OPENING}}
        thinking = await self._generate(free, request, None)
        begun = f"{_OPENING}{thinking.text.rstrip()}\n</think>\n"
        reply = await self._generate({**body, "chat_template_kwargs": {"own_thinking": begun}}, request, on_text)
        read, thought, cached, *_ = thinking.tokens
        written = (thought or 0) + (reply.tokens.output_tokens or 0)
        return replace(reply, tokens=Tokens(read, written, cached, reasoning_tokens=thought))

    async def _generate(self, body: Object, request: Request, on_text: OnText | None) -> Reply:
        response: Object = {}
        progress = _Progress()
        server = shared_server(self._source, *self._sizes())
        async with aclosing(server.stream({**body, "stream_options": {"include_usage": True}})) as chunks:
            async for chunk in chunks:
                if error := chunk.get("error"):
                    full = error.get("type") == "exceed_context_size_error"
                    cure = " (the 'context' setting, or PLANNER_LOCAL_CONTEXT)" if full else ""
                    raise ProviderError(f"{self.name}: {error.get('message')}{cure}.", too_long=full)
                if self._shows_progress and "prompt_progress" in chunk:
                    progress.show(chunk["prompt_progress"])
                if (text := add_chunk(response, chunk)) and on_text:
                    on_text(text)
        if not response:
            raise wire.ended_early()
        return chat_reply(response, request, self.name)

    def _sizes(self) -> tuple[int, int]:
        return _count("context", self._context) or _CONTEXT_TOKENS, _count("threads", self._threads) or _cores()


class _Progress:
    """Whole lines on stderr, which a log or a pipe shows as well as a terminal does."""

    def __init__(self) -> None:
        self._next_line = 0.0

    def show(self, progress: Object) -> None:
        done, total = progress["processed"], progress["total"]
        if total - progress["cache"] >= _LONG_PROMPT and (done == total or time.monotonic() >= self._next_line):
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(f"The model is reading its prompt: {done:,} of {total:,} tokens.", file=sys.stderr, flush=True)


def with_untagged_call(reply: Reply, request: Request) -> Reply:
    """A small model often leaves out the tags around a call. A reply that is nothing but an offered call is one."""
    with suppress(ValueError, RecursionError):
        match json.loads(reply.text):
            case {"name": str(name), "arguments": dict(args)} if any(tool.name == name for tool in request.tools):
                return replace(reply, text="", tool_calls=[*reply.tool_calls, ToolCall(name, args)], raw=None)
    return reply


def _count(name: str, setting: object) -> int | None:
    variable = f"PLANNER_LOCAL_{name.upper()}"
    text = os.environ.get(variable, "") if setting is None else str(setting)
    if text and not (text.isdecimal() and 0 < int(text) < 2**31):
        raise ConfigError(f"The '{name}' setting, or {variable}, must be a whole number above 0, not '{text}'.")
    return int(text) if text else None


def _cores() -> int:
    """Threads wait for each other after every layer, so more than there are real cores is far slower."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return usable if usable <= 4 else max(4, usable // 2)
