"""What hosted providers accept as the schema of a reply. The engine checks each reply against the full schema."""

from __future__ import annotations

import json

from planner_core.core.schemas import options
from planner_core.core.values import Json, Object

OBJECT_AS_TEXT = {"type": "string", "description": "A JSON object, written as a string."}

_DEEPEST = 10
_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "description"}


def json_format(schema: Object) -> Object:
    """OpenAI's wrapper. Strict decoding makes a model fill every optional field, so it is for schemas with none."""
    return {"name": "reply", "schema": schema, "strict": "properties" in schema and _is_strict(schema)}


def _is_strict(schema: Json) -> bool:
    if not isinstance(schema, dict) or "type" not in schema or schema.keys() - _STRICT_KEYWORDS:
        return False
    if schema["type"] == "object":
        fields = schema.get("properties", {})
        closed = schema.get("additionalProperties") is False and fields.keys() == set(schema.get("required", ()))
        return closed and all(map(_is_strict, fields.values()))
    return schema["type"] != "array" or _is_strict(schema.get("items"))


def closed_schema(schema: Object) -> Object | None:
    """The schema within Anthropic's rules, or None if they cannot express it and the prompt must do alone."""
    try:
        closed = _closed(schema, schema, 0)
    except ValueError:
        return None
    return closed if closed.get("type") == "object" else None


def _closed(schema: Json, root: Object, depth: int) -> Object:
    choices = [_closed_option(option, root, depth) for option in options(schema, root)]
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def _closed_option(schema: Object, root: Object, depth: int) -> Object:
    kept = {keyword: value for keyword, value in schema.items() if keyword in ("type", "enum", "const", "description")}
    if depth > _DEEPEST or not kept.keys() - {"description"}:
        raise ValueError("It is recursive, or allows any value somewhere.")
    if kept.get("type") == "array":
        return {**kept, "items": _closed(schema.get("items"), root, depth + 1)}
    if kept.get("type") != "object":
        return kept
    if not schema.get("properties"):  # closed, it could only be {}; the engine decodes the string
        return OBJECT_AS_TEXT
    fields = {name: _closed(field, root, depth + 1) for name, field in schema["properties"].items()}
    return {**kept, "properties": fields, "required": schema.get("required", []), "additionalProperties": False}


def text_fields(closed: Object, name: str = "") -> list[str]:
    """The names of the fields that `closed_schema` made strings of."""
    own = [*closed.get("anyOf", ()), *filter(None, [closed.get("items")])]
    inner = [*((name, schema) for schema in own), *closed.get("properties", {}).items()]
    found = (each for name, schema in inner for each in text_fields(schema, name))
    return [name] if closed == OBJECT_AS_TEXT else list(dict.fromkeys(found))


def as_closed(text: str, closed: Object) -> str:
    """An earlier reply, such as a worked example, as the closed schema would have had it written."""
    try:
        value = json.loads(text)
        rewritten = _as_closed(value, closed)
    except (ValueError, RecursionError):
        return text
    return text if rewritten == value else json.dumps(rewritten, ensure_ascii=False)


def _as_closed(value: Json, closed: Object) -> Json:
    for option in closed.get("anyOf", [closed]):
        if isinstance(value, dict) and option == OBJECT_AS_TEXT:
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict) and "properties" in option:
            return {name: _as_closed(item, option["properties"].get(name, {})) for name, item in value.items()}
        if isinstance(value, list) and "items" in option:
            return [_as_closed(item, option["items"]) for item in value]
    return value
