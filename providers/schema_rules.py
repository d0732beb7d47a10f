"""What hosted providers accept as the schema of a reply. The engine checks each reply against the full schema."""

from __future__ import annotations

from planner_core.values import Json, Object

_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "description"}


def json_format(schema: Object) -> Object:
    """OpenAI's wrapper. Strict decoding would make a model fill every optional field, so it is for schemas with none."""
    return {"name": "reply", "schema": schema, "strict": "properties" in schema and _is_strict(schema)}


def _is_strict(schema: Json) -> bool:
    if not isinstance(schema, dict) or "type" not in schema or schema.keys() - _STRICT_KEYWORDS:
        return False
    if schema["type"] == "object":
        fields = schema.get("properties", {})
        closed = schema.get("additionalProperties") is False and fields.keys() == set(schema.get("required", ()))
        return closed and all(map(_is_strict, fields.values()))
    return schema["type"] != "array" or _is_strict(schema.get("items"))
