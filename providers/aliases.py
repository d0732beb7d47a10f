"""Names that a provider would refuse travel under aliases: those of tools, of their parameters and of calls.

An alias depends on nothing but its name, so it stays the same as tools come and go, and on a resume.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from planner_core.core.memo import Memo
from planner_core.core.messages import ToolSpec
from planner_core.core.schemas import rewritten
from planner_core.core.values import Json, Object, fingerprint
from planner_core.providers.tool_schemas import tool_schema

_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_-]")
_ALIASED = re.compile(r"--[0-9a-f]{8}$")
_LONGEST_NAME = 64
_GOOD_PARAMETER = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_GOOD_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")  # Mistral takes no other form


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    if 0 < len(name) <= _LONGEST_NAME and not _FORBIDDEN.search(name) and not _ALIASED.search(name):
        return name
    suffix = f"--{fingerprint(name)[:8]}"
    return _FORBIDDEN.sub("_", name)[: _LONGEST_NAME - len(suffix)] + suffix


@lru_cache(maxsize=4096)
def plain_id(call_id: str) -> str:
    return call_id if _GOOD_CALL_ID.fullmatch(call_id) else fingerprint(call_id)[:9]


@Memo
def _aliased(tool: ToolSpec) -> tuple[Object, dict[str, str]]:
    aliases: dict[str, str] = {}

    def alias(name: str) -> str:
        return name if _GOOD_PARAMETER.fullmatch(name) else aliases.setdefault(name, wire_name(name))

    def with_aliases(schema: Object) -> Object:
        if fields := schema.get("properties"):
            # An alias may have lost all the meaning of its name, so the title keeps it.
            schema["properties"] = {
                alias(name): {**field, "title": name} if alias(name) != name and isinstance(field, dict) else field
                for name, field in fields.items()
            }
        if "required" in schema:
            schema["required"] = list(map(alias, schema["required"]))
        return schema

    parameters = rewritten(tool_schema(tool.parameters), with_aliases)
    return {"name": wire_name(tool.name), "description": tool.description, "parameters": parameters}, aliases


def function(tool: ToolSpec) -> Object:
    """A tool as every provider accepts it."""
    return _aliased(tool)[0]


def parameter_aliases(tools: Sequence[ToolSpec]) -> dict[str, str]:
    return {name: alias for tool in tools for name, alias in _aliased(tool)[1].items()}


def renamed(value: Json, names: Mapping[str, str]) -> Json:
    """A value with these keys replaced, at any depth."""
    if isinstance(value, dict):
        return {names.get(key, key): renamed(item, names) for key, item in value.items()}
    return [renamed(item, names) for item in value] if isinstance(value, list) else value
