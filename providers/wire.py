"""What the wire formats have in common. Nothing here needs an SDK."""

from __future__ import annotations

import re
from functools import lru_cache

from planner_core.errors import ProviderError
from planner_core.messages import Message, Request, ToolCall
from planner_core.values import Json, Object, dumps, fingerprint, shorten

_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_-]")
_MAPPED = re.compile(r"--[0-9a-f]{8}$")
_LONGEST_NAME = 64


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """A name that every provider accepts. It depends on no other name, so it stays the same as tools come and go."""
    if 0 < len(name) <= _LONGEST_NAME and not _FORBIDDEN.search(name) and not _MAPPED.search(name):
        return name
    suffix = f"--{fingerprint(name)[:8]}"
    return _FORBIDDEN.sub("_", name)[: _LONGEST_NAME - len(suffix)] + suffix


def read_call(request: Request, name: str | None, args: Json, call_id: Json) -> ToolCall:
    """A call under its tool's own name. The engine reads the arguments, and judges names that were not offered."""
    own_name = next((tool.name for tool in request.tools if wire_name(tool.name) == name), name or "")
    return ToolCall(own_name, args, str(call_id or ""))


def arguments(call: ToolCall) -> Object:
    """What to send back as a call's arguments. Servers refuse a history with unreadable ones."""
    return call.args if isinstance(call.args, dict) else {}


def arguments_text(call: ToolCall) -> str:
    return dumps(arguments(call))


def own_raw(message: Message, wire_format: str, model: str) -> Object:
    """What was kept of a reply, if this model wrote it in this format: signatures mean nothing to any other."""
    raw = message.raw
    return raw if raw and raw.get("format") == wire_format and raw.get("model") == model else {}


def unknown_fields(value: Object, *known: str) -> Object:
    return {name: field for name, field in value.items() if name not in known and field not in (None, "", [], {})}


def count(value: Json, *path: str) -> int | None:
    """A token count, or None if it was not reported."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int) else None


def refusal(reason: Json) -> ProviderError:
    return ProviderError(f"The model refused: {shorten(reason, 500)}")


def ended_early() -> ProviderError:
    return ProviderError("The stream ended before the reply was complete.", retryable=True)
