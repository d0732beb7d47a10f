"""What passes between the engine and a model, in no provider's format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal

from planner_core.core.attachments import Attachment
from planner_core.core.usage import Charge, Tokens
from planner_core.core.values import Json, Object


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's wish to call a tool. An adapter may leave `args` as the text that arrived; the engine reads it."""

    name: str
    args: Json = field(default_factory=dict)
    id: str = ""


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Message:
    """One message. `raw` is the adapter's own copy of a reply, with the fields that its provider wants back."""

    role: Literal["user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    raw: Object | None = None
    attachments: tuple[Attachment, ...] = ()  # of a user's message or a tool's

    def to_value(self) -> Object:
        value: Object = {"role": self.role, "content": self.content}
        if self.tool_calls:
            value["tool_calls"] = [{"name": call.name, "args": call.args, "id": call.id} for call in self.tool_calls]
        if self.call_id is not None:
            value["call_id"] = self.call_id
        if self.is_error:
            value["is_error"] = True
        if self.raw is not None:
            value["raw"] = self.raw
        if self.attachments:
            value["attachments"] = [attachment.reference() for attachment in self.attachments]
        return value

    @classmethod
    def from_value(cls, value: Object, attachments: Mapping[str, Attachment] = MappingProxyType({})) -> Message:
        """A value holds only references to its attachments. Those that are given, by id, are restored."""
        calls, files = [], []
        for call in value.get("tool_calls", ()):
            calls.append(ToolCall(call["name"], call["args"], call["id"]))
        for reference in value.get("attachments", ()):
            if reference["attachment"] in attachments:  # the same bytes may have come under two names
                files.append(attachments[reference["attachment"]].named(reference["name"]))
        call_id, is_error, raw = value.get("call_id"), "is_error" in value, value.get("raw")
        return cls(value["role"], value["content"], tuple(calls), call_id, is_error, raw, tuple(files))


@dataclass(frozen=True, slots=True, weakref_slot=True)
class ToolSpec:
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: Object


@dataclass(slots=True, weakref_slot=True)
class Request:
    """One model call.

    `role` is who asks: planner, replanner, executor, summarizer, agent, or a strategy's node.
    `schema` is the JSON Schema that the reply's text should fit. `grammar` is a tighter and larger one, for servers
    that decode under any schema, or `{"gbnf": text}`, which only the embedded model takes. The engine checks every
    reply itself, so both are hints, as is `tool_choice`.
    """

    role: str
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: Literal["auto", "required", "none"] = "auto"
    schema: Object | None = None
    grammar: Object | None = None


@dataclass(slots=True)
class Reply:
    """A model's reply. `truncated` says that it hit the output cap, so none of its calls may run."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tokens: Tokens = field(default_factory=Tokens)
    truncated: bool = False
    raw: Object | None = None
    warnings: Sequence[str] = ()  # for `Result.warnings`
    model: str | None = None  # the name of the model that replied, if it is not the one that was asked
    served_by: str | None = None  # the server's own name for that model, such as a dated snapshot
    charges: Sequence[Charge] = ()  # of the models that failed before this one replied
