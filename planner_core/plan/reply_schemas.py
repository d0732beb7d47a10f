"""The JSON Schemas of a planner's reply. They only guide the model: the reply is checked whatever was sent."""

from __future__ import annotations

from collections.abc import Collection

from planner_core.core.schemas import options
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object

TEXT = {"type": "string"}

_REFERENCE = {"type": "string", "pattern": r"^\{\{[a-zA-Z0-9_.-]+\}\}$"}
_IDS = {"type": "array", "items": TEXT}
_GRAMMAR_DEPTH = 4


def closed(fields: Object, *required: str) -> Object:
    return {"type": "object", "properties": fields, "required": list(required), "additionalProperties": False}


def with_definitions(schema: Object, inner: Object) -> Object:
    """Definitions must stand at the root, so those of an embedded schema are repeated there."""
    return {**schema, "$defs": inner["$defs"]} if "$defs" in inner else schema


def embedded(schema: Object) -> Object:
    return {keyword: value for keyword, value in schema.items() if keyword != "$defs"}


def answer_schema(answer: Object) -> Object:
    return with_definitions(closed({"answer": embedded(answer)}, "answer"), answer)


def decision_schema(answer: Object) -> Object:
    """Steps or an answer, in a form small enough for every hosted provider.

    Anthropic writes fields in this order, so it is that of the prompt. None asks for reasoning: Claude may refuse.
    """
    step = {"id": TEXT, "tool": TEXT, "agent": TEXT, "task": TEXT, "for_each": TEXT, "args": {"type": "object"}}
    steps = {"type": "array", "items": closed({**step, "needs": _IDS, "again": {"type": "boolean"}}, "id")}
    return with_definitions(closed({"steps": steps, "will_use": _IDS, "answer": embedded(answer)}), answer)


def decision_grammar(answer: Object, tools: Collection[Tool], workers: Collection[str]) -> Object:
    """The same with each tool's own arguments, which a small model needs."""
    kinds: list[Object] = []
    effects: Object = {
        "type": "array",
        "items": {"enum": [*(tool.name for tool in tools if tool.has_effects), *workers]},
    }
    for tool in tools:
        kinds += _once_or_for_each("tool", {"const": tool.name}, args=_shape(tool.parameters, tool.parameters, 0))
    if workers:
        kinds += _once_or_for_each("agent", {"enum": list(workers)}, task=TEXT, needs=_IDS)
    kinds.append(closed({"id": TEXT, "task": TEXT, "needs": _IDS}, "id", "task", "needs"))
    steps = {"type": "array", "items": {"anyOf": kinds}}
    replies = [
        closed({"steps": steps, **({"will_use": effects} if effects["items"]["enum"] else {})}, "steps"),
        closed({"answer": embedded(answer)}, "answer"),
    ]
    return with_definitions({"anyOf": replies}, answer)


def _once_or_for_each(kind: str, names: Object, **rest: Object) -> list[Object]:
    """Two forms with every field required, as llama.cpp would move an optional `for_each` behind its `{{item}}`."""
    forms = ({"id": TEXT, kind: names, **each, **rest} for each in ({}, {"for_each": _REFERENCE}))
    return [closed(fields, *fields) for fields in forms]


def _shape(schema: Object, root: Object, depth: int) -> Object:
    shape: Object = {keyword: schema[keyword] for keyword in ("type", "enum", "const") if keyword in schema}
    if depth < _GRAMMAR_DEPTH and "properties" in schema and schema.get("additionalProperties") is not True:
        fields = {name: _or_reference(field, root, depth + 1) for name, field in schema["properties"].items()}
        return closed(fields, *schema.get("required", ()))
    if depth < _GRAMMAR_DEPTH and schema.get("items"):
        shape["items"] = _or_reference(schema["items"], root, depth + 1)
    return shape


def _or_reference(schema: Json, root: Object, depth: int) -> Object:
    shapes = [_shape(option, root, depth) for option in options(schema, root)]
    if {} in shapes:
        return {}
    return TEXT if shapes == [TEXT] else {"anyOf": [*shapes, _REFERENCE]}
