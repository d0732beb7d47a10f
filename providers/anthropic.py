"""Anthropic's Messages format, with prompt caching."""

from __future__ import annotations

import json
import os
from typing import Any

from planner_core.core.attachments import PDF, Attachment
from planner_core.core.messages import Message, Reply, Request, ToolCall, ToolSpec
from planner_core.core.usage import Tokens
from planner_core.core.values import Json, Object, dumps, fingerprint
from planner_core.providers import aliases, media, wire
from planner_core.providers.schema_rules import as_closed, closed_schema, text_fields
from planner_core.providers.sdk_model import SdkModel
from planner_core.providers.settings import put

DEFAULT_MAX_TOKENS = 16_000  # the API demands a cap, and thinking counts against it

_FORMAT = "anthropic"
_THINKING = ("thinking", "redacted_thinking")
_OF_A_CALL = ("id", "name", "input")


class AnthropicModel(SdkModel):
    """A Claude model, on Anthropic's own API or, given a ready client, on a cloud platform."""

    _provider = "anthropic"
    _package = "anthropic"
    _path = "/v1/messages"
    _key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    _url_variable = "ANTHROPIC_BASE_URL"
    _default_url = "https://api.anthropic.com"
    _longest_unstreamed = 21_333  # the SDK reckons that more could take over ten minutes, and refuses

    def _new_client(self) -> Any:
        kind = "api_key" if self._api_key or os.environ.get("ANTHROPIC_API_KEY") else "auth_token"
        return self._sdk.AsyncAnthropic(**{kind: self._key()}, base_url=self._url(), max_retries=0)

    def _refused_settings(self) -> set[str]:
        return {"temperature", "top_p", "top_k", "cache_control"}  # the last in `extra_body`, beside our own marks

    @property
    def _cache_mark(self) -> Object:
        """Every mark of a request is this one, so its `ttl` tells the rate of every cache write."""
        return self._settings.cache_control or {"type": "ephemeral"}

    def _body(self, request: Request, loose: bool) -> Object:
        schema = closed_schema(request.schema) if request.schema and not loose else None
        note = _note_on(schema)
        system = request.system + note
        turns = _turns(request, self.model_id, schema if note else None)
        body = {
            **self._settings.fields,
            "model": self.model_id,
            "max_tokens": self._settings.max_tokens or DEFAULT_MAX_TOKENS,
            "messages": turns,
        }
        # One mark ends the prefix that every call shares (tools come before it), and one the conversation so far.
        mark = self._cache_mark
        if system.strip():
            body["system"] = [{"type": "text", "text": system, "cache_control": mark}]
        turns[-1]["content"][-1]["cache_control"] = mark
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
            if request.tool_choice == "none" and not loose:  # current models refuse to be forced to call
                body["tool_choice"] = {"type": "none"}
        if schema:
            put(body, "output_config", "format", {"type": "json_schema", "schema": schema})
        put(body, "output_config", "effort", self._settings.effort)
        return body

    def _tokens(self, usage: Json) -> Tokens:
        fresh, output = wire.count(usage, "input_tokens"), wire.count(usage, "output_tokens")
        read, written = wire.count(usage, "cache_read_input_tokens"), wire.count(usage, "cache_creation_input_tokens")
        thinking = wire.count(usage, "output_tokens_details", "thinking_tokens")
        return Tokens(None if fresh is None else fresh + (read or 0) + (written or 0), output, read, written, thinking)

    def _add_event(self, response: Object, event: Object) -> str | None:
        blocks, usage = response.setdefault("by_index", {}), response.setdefault("usage", {})
        response["content"] = blocks.values()  # a view, which grows with them
        match event.get("type"):
            case "message_start":
                response |= {"model": event["message"].get("model"), "usage": event["message"].get("usage") or {}}
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
                return str(event["content_block"].get("text", ""))
            case "content_block_delta":
                wire.merge(blocks[event["index"]], wire.without(event["delta"], "type", "citation"))
                return str(event["delta"].get("text", ""))
            case "message_delta":
                if "stop_reason" not in response:
                    usage.pop("output_tokens", None)  # the count at the start is no total
                response |= wire.unknown_fields(event["delta"])
                usage |= wire.unknown_fields(event.get("usage") or {})  # running totals
            case "ping" | None:
                return None
        return ""

    def _reply(self, response: Object, request: Request) -> Reply:
        content, stop, tokens = response["content"], response.get("stop_reason"), self._tokens(response.get("usage"))
        if stop == "refusal" and (details := response.get("stop_details")):
            raise wire.refusal(details.get("explanation") or details.get("category") or "no reason given")
        if stop == "schema_enforcement_failed":
            return Reply(tokens=tokens)  # paid for but not to be used, so the engine counts it and asks again
        calls = [block for block in content if block["type"] == "tool_use"]
        truncated = wire.is_truncated(stop, bool(calls))
        for block in content:
            if text := block.pop("partial_json", ""):  # as it was streamed
                block["input"] = text if block["type"] == "tool_use" else json.loads(text)
        kept = _worth_keeping(content)
        return Reply(
            "".join(block["text"] for block in content if block["type"] == "text"),
            [wire.read_call(request, call["name"], call.get("input"), call.get("id")) for call in calls],
            tokens,
            truncated=truncated,
            raw={"format": _FORMAT, "model": self.model_id, "binding": _binding(request), "content": kept}
            if kept
            else None,
        )


def _text(text: str) -> Object:
    return {"type": "text", "text": text if text.strip() else "(empty)"}  # a blank block is refused


def _note_on(schema: Object | None) -> str:
    """Where the schema has a string for an object, the prompt must say so, and its examples must show one."""
    names = ", ".join(map(dumps, text_fields(schema or {})))
    return names and f"\n\nIn your reply, write each object in {names} as a string that holds its JSON."


def _tool(tool: ToolSpec) -> Object:
    function = aliases.function(tool)
    return {"name": function["name"], "description": tool.description, "input_schema": function["parameters"]}


def _turns(request: Request, model: str, schema: Object | None) -> list[Object]:
    binding = _binding(request) if any(message.raw for message in request.messages) else ""
    turns: list[Object] = []
    for message in wire.in_turns(request):
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _said(message, model, schema, binding) if role == "assistant" else _told(message)
    return turns


def _said(message: Message, model: str, schema: Object | None, binding: str) -> list[Object]:
    calls = map(_tool_use, message.tool_calls)
    if raw := wire.own_raw(message, _FORMAT, model):
        blocks = (block for block in raw["content"] if block["type"] not in _THINKING or raw.get("binding") == binding)
        return [block | next(calls) if block["type"] == "tool_use" else block for block in blocks]
    text = as_closed(message.content, schema) if schema else message.content
    return [*calls] if message.tool_calls and not text.strip() else [_text(text), *calls]


def _told(message: Message) -> list[Object]:
    files = [_file(attachment) for attachment in message.attachments]
    content = files if files and not message.content.strip() else [*files, _text(message.content)]
    if message.role == "user":
        return content
    call_id = aliases.wire_name(message.call_id or "")
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content if files else message.content}
    return [{**block, "is_error": True} if message.is_error else block]


def _file(attachment: Attachment) -> Object:
    source = {"type": "base64", "media_type": attachment.media_type, "data": media.as_base64(attachment)}
    return {"type": "document" if attachment.media_type == PDF else "image", "source": source}


def _tool_use(call: ToolCall) -> Object:
    call_id, name = aliases.wire_name(call.id), aliases.wire_name(call.name)
    return {"type": "tool_use", "id": call_id, "name": name, "input": wire.arguments(call)}


def _binding(request: Request) -> str:
    """A thinking block is good only under the system prompt and tools that it was written under."""
    system = request.system + _note_on(request.schema and closed_schema(request.schema))
    return fingerprint(system, [aliases.function(tool) for tool in request.tools])[:16]


def _worth_keeping(content: list[Object]) -> list[Object]:
    """The blocks without what the engine keeps of each call, or nothing if the engine's copy says it all."""
    kept = [
        wire.without(block, *_OF_A_CALL) if block["type"] == "tool_use" else block
        for block in content
        if not (block["type"] == "text" and not block["text"].strip())
        and not (block["type"] == "thinking" and not block.get("signature"))  # cut off, and so refused
    ]
    special = any(wire.unknown_fields(block, "type", "text") for block in kept)
    return kept if special and any(block["type"] not in _THINKING for block in kept) else []
