"""OpenAI's Responses format, used without any state on the server."""

from __future__ import annotations

from planner_core.core.attachments import PDF, Attachment
from planner_core.core.messages import Message, Reply, Request, ToolCall, ToolSpec
from planner_core.core.values import Object
from planner_core.providers import aliases, media, wire
from planner_core.providers.faults import Rejection
from planner_core.providers.openai_model import OpenAIModel
from planner_core.providers.schema_rules import json_format
from planner_core.providers.settings import put

_FORMAT = "responses"
_OF_A_CALL = ("call_id", "name", "arguments")
_ORDINARY = ("type", "id", "status", "role", "content", *_OF_A_CALL)
_KEEP_ALIVES = (None, "keepalive", "ping", "response.in_progress", "response.queued")


class OpenAIResponsesModel(OpenAIModel):
    """A model on OpenAI's Responses API, which its current models need for calling tools."""

    _path = "/responses"

    def _body(self, request: Request, loose: bool) -> Object:
        items = [item for message in wire.in_turns(request) for item in _items(message, self.name)]
        body = {"store": False, **self._settings.fields, "model": self.model_id, "input": items}
        if request.system:
            body["instructions"] = request.system
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
            if request.tool_choice != "auto" and not loose:
                body["tool_choice"] = request.tool_choice
        if request.schema and not loose:
            put(body, "text", "format", {"type": "json_schema", **json_format(request.schema)})
        if self._settings.max_tokens:
            body["max_output_tokens"] = self._settings.max_tokens
        put(body, "reasoning", "effort", self._settings.effort)
        return body

    def _add_event(self, response: Object, event: Object) -> str | None:
        items = response.setdefault("output", [])
        match event.get("type"):
            case "response.output_text.delta" if response.get("phase") != "commentary":
                return str(event["delta"])
            case "response.output_item.added":
                response["phase"] = event["item"].get("phase")
            case "response.output_item.done":
                items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                response |= event["response"] | {"output": max(items, event["response"].get("output") or [], key=len)}
            case "error":
                raise Rejection(event)
        return None if event.get("type") in _KEEP_ALIVES else ""

    def _reply(self, response: Object, request: Request) -> Reply:
        output = response["output"]
        messages = [item for item in output if item["type"] == "message"]
        for part in (part for message in messages for part in message["content"] if part["type"] == "refusal"):
            raise wire.refusal(part["refusal"])
        statuses = [response.get("status"), *(item.get("status") for item in output)]
        ending = (response.get("incomplete_details") or {}).get("reason") or (
            "incomplete" if "incomplete" in statuses else statuses[0]
        )
        final = [message for message in messages if message.get("phase") != "commentary"] or messages
        calls = [item for item in output if item["type"] == "function_call"]
        kept = _worth_keeping(output)
        return Reply(
            "".join(part.get("text", "") for message in final for part in message["content"]),
            [wire.read_call(request, call["name"], call.get("arguments"), call.get("call_id")) for call in calls],
            self._tokens(response.get("usage")),
            truncated=wire.is_truncated(ending, bool(calls)),
            raw={"format": _FORMAT, "model": self.name, "output": kept} if kept else None,
        )


def _items(message: Message, model: str) -> list[Object]:
    if message.role == "assistant":
        calls = map(_call, message.tool_calls)
        if raw := wire.own_raw(message, _FORMAT, model):
            return [item | next(calls) if item["type"] == "function_call" else item for item in raw["output"]]
        return [{"role": "assistant", "content": message.content}, *calls] if message.content else [*calls]
    content: str | list[Object] = message.content
    if message.attachments:
        text = [{"type": "input_text", "text": message.content}] if message.content else []
        content = [*text, *map(_file, message.attachments)]
    if message.role == "tool":
        return [
            {"type": "function_call_output", "call_id": aliases.wire_name(message.call_id or ""), "output": content}
        ]
    return [{"role": "user", "content": content}]


def _file(attachment: Attachment) -> Object:
    url = media.as_data_url(attachment)
    if attachment.media_type == PDF:
        return {"type": "input_file", "filename": media.pdf_name(attachment), "file_data": url}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _tool(tool: ToolSpec) -> Object:
    # With no `strict` the server may make the schema strict, and the model then fills every optional argument.
    return {"type": "function", **aliases.function(tool), "strict": False}


def _worth_keeping(output: list[Object]) -> list[Object]:
    """The output without what the engine keeps of each call, or nothing if the engine's copy says it all."""
    kept = [wire.without(item, *_OF_A_CALL) if item["type"] == "function_call" else item for item in output]
    while kept and kept[-1]["type"] == "reasoning":  # refused without the item that it led to
        kept.pop()
    if any(item["type"] == "reasoning" and not (item.get("encrypted_content") or item.get("content")) for item in kept):
        return []  # a mere id, which the server cannot look up as it stored nothing
    special = any(item["type"] == "reasoning" or wire.unknown_fields(item, *_ORDINARY) for item in kept)
    return kept if special else []


def _call(call: ToolCall) -> Object:
    name, arguments = aliases.wire_name(call.name), wire.arguments_text(call)
    return {"type": "function_call", "call_id": aliases.wire_name(call.id), "name": name, "arguments": arguments}
