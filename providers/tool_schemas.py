"""A tool's schema as providers accept it. One that they refuse fails every request that offers the tool.

The copy may allow more than the original, against which the engine checks each call.
"""

from __future__ import annotations

import json
import re

from planner_core.core.schemas import fields_notation, forms, rewritten
from planner_core.core.values import Json, Object, dumps

_PARTS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = ("$ref", *_PARTS, "not", "enum", "const", "if", "then", "else")
_INTO_A_PART = re.compile(r'"\$ref":"#/(allOf|anyOf|oneOf)/')
_NEVER_FLAGS = ("required", "exclusiveMinimum", "exclusiveMaximum", "properties")  # as they were in early drafts


def tool_schema(schema: Object) -> Object:
    """One object with the fields of all the ways to call the tool. It requires what they all require."""
    root = rewritten(schema, _in_todays_draft)
    ways = [form for form in forms(root, root) if form.get("type", "object") == "object"] or [{}]
    flat = {keyword: value for keyword, value in root.items() if keyword not in _NOT_AT_THE_ROOT}
    fields = [way.get("properties", {}) for way in ways]
    names = dict.fromkeys(name for own in fields for name in own)
    flat["type"] = "object"
    flat["properties"] = {name: _any_of([own[name] for own in fields if name in own]) for name in names}
    if required := [name for name in _required(ways[0]) if all(name in _required(way) for way in ways)]:
        flat["required"] = required
    if len(ways) > 1:
        choice = f"Give one of these sets of arguments: ({fields_notation(root, root)})."
        flat["description"] = f"{flat.get('description', '')} {choice}".strip()
    if _INTO_A_PART.search(dumps(flat)):  # what those references point at has left the root
        flat["$defs"] = {**flat.get("$defs", {}), "_root": {part: root[part] for part in _PARTS if part in root}}
        return dict(json.loads(_INTO_A_PART.sub(r'"$ref":"#/$defs/_root/\1/', dumps(flat))))
    return flat


def _in_todays_draft(schema: Object) -> Object:
    """Anthropic holds a schema to draft 2020-12, and OpenAI wants `items` in every array."""
    for keyword in _NEVER_FLAGS:
        if isinstance(schema.get(keyword), bool | None):
            schema.pop(keyword, None)
    if isinstance(schema.get("items"), list):  # a tuple, as draft 7 wrote it
        schema["prefixItems"] = schema.pop("items")
        schema.pop("additionalItems", None)
    if ("prefixItems" in schema or "array" in schema.get("type", ())) and not isinstance(schema.get("items"), dict):
        schema["items"] = _any_of(schema.get("prefixItems") or [{}])
    return schema


def _required(way: Object) -> list[str]:
    return list(dict.fromkeys(way.get("required", ())))


def _any_of(schemas: list[Json]) -> Json:
    distinct = list({dumps(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
