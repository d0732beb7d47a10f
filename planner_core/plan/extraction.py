"""The types of what `extract` asks a model for."""

from __future__ import annotations

import contextlib
import datetime
import functools
import json
import operator
from decimal import Decimal
from typing import Any, Literal

import typing_extensions

from planner_core.core.schemas import child, options
from planner_core.core.values import Json, Object, dumps
from planner_core.plan.output import OutputType

_PLAIN = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
_FORMATS = {"date": datetime.date, "date-time": datetime.datetime, "time": datetime.time}


class _Found(OutputType):
    def _with_digits(self, value: Json) -> Json:
        return value  # `with_decimals` sees to that, and a number that became text would fit `str | Decimal` as such


def lenient_type(schema: Object) -> OutputType:
    """The type with null allowed everywhere: a model that must give an IBAN will make one up."""
    return _lenient_type(dumps(schema))


@functools.lru_cache(maxsize=64)
def _lenient_type(schema: str) -> OutputType:
    annotation = _annotation(json.loads(schema))
    return _Found(annotation if typing_extensions.is_typeddict(annotation) else annotation | None)


def _annotation(schema: Object) -> Any:
    kind = schema.get("type")
    if choices := schema.get("anyOf"):
        return functools.reduce(operator.or_, map(_annotation, choices))
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    if kind == "array":
        return list[_annotation(schema.get("items", {}))]  # type: ignore[misc]
    if "properties" in schema:
        fields = {name: _annotation(field) | None for name, field in schema["properties"].items()}
        return typing_extensions.TypedDict("Found", fields)  # type: ignore[operator]
    return dict if kind == "object" else _FORMATS.get(schema.get("format", "")) or _PLAIN.get(str(kind), Any)


def with_decimals(valid: Json, written: Json, schema: Json) -> Any:
    """The validated value, with each Decimal made from what the model wrote, and not from the float."""
    shapes = options(schema, {})

    def part(key: Any) -> Any:
        return with_decimals(valid[key], written[key], {"anyOf": [child(shape, key) for shape in shapes]})

    if isinstance(valid, dict):
        return {name: part(name) for name in valid}
    if isinstance(valid, list):
        return [part(at) for at in range(len(valid))]
    if type(valid) is float and any(shape.get("python") == "Decimal" for shape in shapes):
        with contextlib.suppress(ArithmeticError):  # pydantic reads `true` as a number
            return Decimal(str(written))
    return valid


def lacking(value: Json, schema: Object, name: str = "value") -> str | None:
    """The first field that is null, and may not be."""
    choices = schema.get("anyOf", [schema])
    if value is None:
        return None if any("null" in each.get("type", "null") for each in choices) else name
    inner: list[tuple[Json, Object, str]] = []
    for shape in choices:
        if isinstance(value, list) and "items" in shape:
            inner += ((item, shape["items"], name) for item in value)
        elif isinstance(value, dict):
            inner += ((value.get(field), part, field) for field, part in shape.get("properties", {}).items())
    return next(filter(None, (lacking(*each) for each in inner)), None)
