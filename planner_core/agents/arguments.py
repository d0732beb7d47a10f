"""Checking what a caller passes, before any token is spent."""

from __future__ import annotations

import inspect
import keyword
import os
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from planner_core.core.attachments import Attachment
from planner_core.core.conversions import to_recorded
from planner_core.core.errors import ConfigError, require
from planner_core.core.limits import Limits
from planner_core.core.messages import Message
from planner_core.core.prompts import placeholders
from planner_core.core.store import is_claim
from planner_core.core.tool import Tool
from planner_core.core.values import Object, as_text, to_value

F = TypeVar("F", bound=Callable[..., Any])
Attachable: TypeAlias = str | os.PathLike[str] | bytes | tuple[bytes, str] | Attachment

MAX_ATTACHMENTS = 20
OWNERLESS = "anon-"
MAX_ID_CHARS = 512

# What LangGraph's `config` may hold. Its tracing keys mean nothing here, and are accepted so that programs run.
_CONFIG_KEYS = (
    "configurable",
    "recursion_limit",
    "max_concurrency",
    "callbacks",
    "metadata",
    "run_id",
    "run_name",
    "tags",
)


def one_of(argument: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in tuple(choices):
        raise ConfigError(f"{argument}={value!r} is not an option. Use one of: {', '.join(map(repr, choices))}.")
    return value


def refuse_unknown(options: Iterable[str], *takers: Callable[..., Any]) -> None:
    parameters = [parameter for taker in takers for parameter in inspect.signature(taker).parameters.values()]
    known = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.name != "self"]
    for name in options:
        if name not in known:
            import difflib

            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"The options are: {', '.join(known)}."
            raise ConfigError(f"Unknown option '{name}'. {hint}")


def checked_id(argument: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > MAX_ID_CHARS or not value.isprintable():
        raise ConfigError(
            f"{argument} must be a non-empty string of up to {MAX_ID_CHARS} printable characters, got {value!r:.80}."
        )
    return value


def checked_text(argument: str, value: Any) -> str | None:
    if not isinstance(value, str | None):
        raise ConfigError(f"{argument} must be text, got {value!r:.80}.")
    return value


def checked_function(argument: str, value: F | None) -> F | None:
    if value is not None and not callable(value):
        raise ConfigError(f"{argument} must be a function, got {value!r:.80}.")
    return value


def listed(given: Any) -> list[Any]:
    """An argument that takes a list, given one thing or None in its place."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def checked_owner(thread_id: Any, user_id: Any) -> None:
    """Only a thread that was begun with no ids at all, and so has a generated one, can do without a user."""
    if is_claim(checked_id("thread_id", thread_id)):
        raise ConfigError("A thread_id of 'once:' and 64 hexadecimal digits is reserved. Choose another.")
    if not thread_id.startswith(OWNERLESS) or user_id is not None:
        checked_id("A thread needs a user_id, which", user_id)


def checked_limits(limits: Any) -> Limits:
    if not isinstance(limits, Limits):
        raise ConfigError(f"limits must be a Limits, got {limits!r}.")
    return limits


def read_config(config: Mapping[str, Any] | None, thread_id: str | None, limits: Limits) -> tuple[str | None, Limits]:
    checked_limits(limits)
    if config is None:
        return thread_id, limits
    if not isinstance(config, Mapping) or not isinstance(config.get("configurable", {}), Mapping):
        raise ConfigError("config must be a dict such as {'configurable': {'thread_id': ...}}.")
    for key in config:
        one_of("A key of config", key, _CONFIG_KEYS)
    configured = config.get("configurable", {}).get("thread_id")
    if type(configured) in (int, uuid.UUID):
        configured = str(configured)
    if None not in (thread_id, configured) and thread_id != configured:
        raise ConfigError("thread_id and config name different threads. Give only one of them.")
    caps = {"steps": config.get("recursion_limit"), "parallel": config.get("max_concurrency")}
    limits = limits.replace(**{name: cap for name, cap in caps.items() if cap is not None})
    return configured if thread_id is None else thread_id, limits


def read_variables(variables: Mapping[str, Any] | None, templates: Iterable[str]) -> dict[str, str]:
    """The text of each variable that the templates use."""
    if not isinstance(variables, Mapping | None):
        raise ConfigError(f"variables must be a dict, got {variables!r:.80}.")
    texts = {}
    for name in (name for template in templates for name in placeholders(template) if name != "input"):
        if variables is None or name not in variables:
            raise ConfigError(f"user_prompt uses {{{name}}}. Pass variables={{'{name}': ...}}.")
        texts[name] = as_text(to_value(variables[name]))
    return texts


def read_inputs(inputs: Mapping[str, Any] | None) -> tuple[Object, Object]:
    """Their values as JSON, and the marks of those that hold what JSON lacks."""
    if not isinstance(inputs, Mapping | None):
        raise ConfigError(f"inputs must be a dict, got {inputs!r:.80}.")
    for name in inputs or ():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise ConfigError(f"An input is a program's variable, so {name!r:.80} cannot be its name.")
    try:
        recorded = {name: to_recorded(value) for name, value in (inputs or {}).items()}
    except ValueError as error:
        raise ConfigError(f"inputs must be JSON values: {error}.") from None
    values = {name: value for name, (value, _) in recorded.items()}
    return values, {name: types for name, (_, types) in recorded.items() if types}


def read_attachments(given: Any) -> list[Attachment]:
    """Paths, bytes, or pairs of bytes and a media type."""
    is_one = isinstance(given, bytes) or (isinstance(given, tuple) and [*map(type, given)] == [bytes, str])
    items = [given] if is_one else listed(given)
    if len(items) > MAX_ATTACHMENTS:
        raise ConfigError(f"A turn may have {MAX_ATTACHMENTS} attachments, and this has {len(items):,}. Send fewer.")
    return [_attachment(item) for item in items]


def _attachment(item: Any) -> Attachment:
    if isinstance(item, Attachment):
        return item
    if isinstance(item, bytes | tuple):
        return Attachment(*item[:3]) if isinstance(item, tuple) and item else Attachment(bytes(item))
    return Attachment.read(item)


def read_history(history: Iterable[Message | Mapping[str, str]] | None) -> list[Object]:
    messages = []
    for item in history or ():
        value = item.to_value() if isinstance(item, Message) else item if isinstance(item, Mapping) else {}
        if value.get("role") not in ("user", "assistant") or not isinstance(value.get("content"), str):
            raise ConfigError(f"history takes {{'role': 'user' or 'assistant', 'content': text}}, got {item!r:.80}.")
        messages.append({"role": value["role"], "content": to_value(value["content"])})
    return messages


def tools_by_name(tools: Any) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    for tool in _each_tool(tools):
        if tool.name in found:
            raise ConfigError(f"Two tools are named '{tool.name}'. Rename one with @tool(name=...), or name its agent.")
        found[tool.name] = tool
    return found


def _each_tool(given: Any) -> Iterator[Tool]:
    if isinstance(given, Tool):
        yield given
    elif isinstance(given, list | tuple):
        for item in given:
            yield from _each_tool(item)
    elif hasattr(given, "args_schema") and hasattr(given, "ainvoke"):
        yield require("planner_core.tools.langchain", "langchain").from_langchain(given)
    elif callable(given):
        yield Tool(function=given)
    elif given is not None:
        raise ConfigError(f"{given!r:.80} is not a tool. Pass functions, Tool objects, or an agent's as_tool().")
