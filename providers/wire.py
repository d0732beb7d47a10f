"""What the wire formats have in common. Nothing here needs an SDK."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from urllib.parse import urlsplit

import pydantic_core

from planner_core.core.errors import ProviderError
from planner_core.core.messages import Message, Request, ToolCall
from planner_core.core.usage import Tokens
from planner_core.core.values import Json, Object, shorten
from planner_core.providers.aliases import parameter_aliases, renamed, wire_name

OnText = Callable[[str], None]

_GO_ON = Message("user", "Continue.")
# How a reply ends, in the words of all three formats and of compatible servers.
_WHOLE = {"stop", "end_turn", "completed", "stop_sequence", "eos", "eos_token"}
_CALLING = {"tool_calls", "tool_use", "function_call"}
CLEAN_ENDS = _WHOLE | _CALLING
_TRUNCATED = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "refusal", "safety", "sensitive", "recitation", "prohibited_content"}

_HAN, _UNSPACED = "\u3400-\u9fff", "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"  # Thai to Khmer, and kana
_SIGNS = re.escape(string.punctuation)
_WORD = rf"[^\s\d{_SIGNS}{_HAN}{_UNSPACED}]+"
# Tokenizers split at least this finely. Some join a word to the sign before it, as in ".name" and "don't".
_TOKEN_OR_MORE = re.compile(
    rf"[{_SIGNS}]?{_WORD}(?:'{_WORD})?|\d{{1,3}}|[{_HAN}]{{1,3}}|[{_UNSPACED}]{{1,4}}|[{_SIGNS}]+"
)
_FEWEST_TO_CUT = 1500  # tokens; no server's context is smaller
_FEWEST_KEPT = 128  # no server cuts a prompt to less, so a smaller count is a placeholder
_SAMPLES, _SAMPLE_CHARS = 64, 128


def in_turns(request: Request) -> Iterator[Message]:
    """The messages to send. Providers want every reply, the next one too, to follow a user's or a tool's message."""
    aliases, has_replied = parameter_aliases(request.tools), True
    for message in request.messages:
        if has_replied and message.role == "assistant":
            yield _GO_ON
        if aliases and message.tool_calls:
            calls = tuple(replace(call, args=renamed(call.args, aliases)) for call in message.tool_calls)
            message = replace(message, tool_calls=calls)
        yield message
        has_replied = message.role == "assistant"
    if has_replied:
        yield _GO_ON


def is_truncated(ending: Json, has_calls: bool) -> bool:
    """Whether a reply hit its cap. Only that or a known, clean end is a reply at all: any other ending raises."""
    word = str(ending).lower()
    if word in _FILTERED:
        raise refusal("the provider's content filter stopped the reply")
    if word not in _WHOLE and word not in _TRUNCATED and not (word in _CALLING and has_calls):
        raise ended_early(ending)
    return word in _TRUNCATED


def read_call(request: Request, name: str | None, args: Json, call_id: Json) -> ToolCall:
    """A call under its tool's own names. The engine reads the arguments, and judges names that were not offered."""
    tool = next((tool for tool in request.tools if wire_name(tool.name) == name), None)
    if tool and (aliases := parameter_aliases([tool])):
        with suppress(ValueError, RecursionError):
            value = json.loads(args, strict=False) if isinstance(args, str) else args
            args = renamed(value, {alias: own for own, alias in aliases.items()})
    return ToolCall(tool.name if tool else name or "", args, str(call_id or ""))


def arguments(call: ToolCall) -> Object:
    """What to send back as a call's arguments. Servers refuse a history with unreadable ones."""
    return call.args if isinstance(call.args, dict) else {}


def arguments_text(call: ToolCall) -> str:
    return encode(arguments(call)).decode()


def encode(value: Json) -> bytes:
    """JSON, several times faster than an SDK writes it. Lone surrogates are replaced, as servers refuse them."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)).encode()


def own_raw(message: Message, wire_format: str, model: str) -> Object:
    """What was kept of a reply, if this model wrote it in this format: signatures mean nothing to any other."""
    raw = message.raw
    return raw if raw and raw.get("format") == wire_format and raw.get("model") == model else {}


def unknown_fields(value: Object, *known: str) -> Object:
    return {name: field for name, field in value.items() if name not in known and field not in (None, "", [], {})}


def without(value: Object, *names: str) -> Object:
    return {name: field for name, field in value.items() if name not in names}


def merge(whole: Object, piece: Object) -> None:
    """Add a stream's piece to what has come so far."""
    for name, value in piece.items():
        so_far = whole.get(name)
        if isinstance(value, dict) and isinstance(so_far, dict):
            merge(so_far, value)
        elif isinstance(value, str | list) and type(so_far) is type(value):
            whole[name] += value
        elif value is not None:
            whole[name] = value


def count(value: Json, *path: str) -> int | None:
    """A token count, or None if it was not reported."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int) else None


def openai_tokens(usage: Json) -> Tokens:
    """OpenAI's two formats differ only in the names of the totals."""
    read = "input_tokens" if count(usage, "prompt_tokens") is None else "prompt_tokens"
    written = "output_tokens" if count(usage, "completion_tokens") is None else "completion_tokens"
    input_tokens, output_tokens = count(usage, read), count(usage, written)
    reasoning = count(usage, f"{written}_details", "reasoning_tokens")
    if input_tokens is not None and output_tokens is not None:
        # Gemini and xAI charge for reasoning as output, but count it only in the total.
        apart = (count(usage, "total_tokens") or 0) - input_tokens - output_tokens
        if apart > 0:
            output_tokens, reasoning = output_tokens + apart, reasoning or apart
    cached, kept = (count(usage, f"{read}_details", name) for name in ("cached_tokens", "cache_write_tokens"))
    return Tokens(input_tokens, output_tokens, cached, kept, reasoning)


def seems_cut(request: Request, reported: int | None) -> bool:
    """Whether a server counted far fewer tokens than the text must have. Ollama drops what does not fit, silently."""
    if not reported or reported < _FEWEST_KEPT:
        return False
    text = "\n".join([request.system, *[message.content for message in request.messages]])
    most = max(_FEWEST_TO_CUT, reported * 3 // 2)
    # Counting a long text is slow, so a sample from all over it first shows whether it comes near.
    step = max(len(text) // _SAMPLES, _SAMPLE_CHARS)
    sample = " ".join(text[start : start + _SAMPLE_CHARS] for start in range(0, len(text), step))
    if len(_TOKEN_OR_MORE.findall(sample)) * step / _SAMPLE_CHARS < most * 0.8:
        return False
    return any(islice(_TOKEN_OR_MORE.finditer(text), most, None))


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def refusal(reason: Json) -> ProviderError:
    return ProviderError(f"The model refused: {shorten(reason, 500)}", refused=True)


def ended_early(ending: Json = None) -> ProviderError:
    reason = "no reason" if ending is None else f"the reason {ending!r:.80}"
    return ProviderError(f"The model's reply ended before it was complete, with {reason}.", retryable=True)
