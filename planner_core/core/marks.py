"""Marks say what JSON cannot: that "25" was a Decimal, or that the key "7" was a number.

The marks of `[{"id": 1, "due": Decimal(25)}, ...]` are `{"each": {"but": {"due": "Decimal"}}}`, however long it is.
A container has the marks of most of its items under `each`, and those of the others, by place or name, under `but`.
A dict has those of its keys, in the same form, under `keys`. `as` names a tuple or a set. Plain JSON has no marks.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import json
from collections.abc import Callable, Set
from decimal import Decimal
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from planner_core.core.schemas import child, options
from planner_core.core.values import SAME_KEYS, Json, Object, as_text, to_value

_durations = functools.cache(lambda: pydantic.TypeAdapter(datetime.timedelta))
_READERS: dict[type, Callable[[str], Any]] = {
    Decimal: Decimal,
    datetime.timedelta: lambda text: _durations().validate_python(text),
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
}
_BY_NAME = {kind.__name__: read for kind, read in _READERS.items()} | {"str": str}


def marked(plain: Any) -> tuple[Json, Json | None]:
    """JSON and its marks, for data that is made of containers, JSON's scalars, Decimals and times; or `ValueError`."""
    if plain is None or isinstance(plain, str | int | float):
        return plain, None
    if isinstance(plain, dict):
        keys = [_marked_key(key) for key in plain]
        items = {name: marked(item) for (name, _), item in zip(keys, plain.values(), strict=True)}
        if len(items) < len(plain):
            raise ValueError(SAME_KEYS)
        marks = _gathered({name: marks for name, (_, marks) in items.items()})
        marks |= {"keys": of_keys} if (of_keys := _gathered(dict(keys))) else {}
        return {name: item for name, (item, _) in items.items()}, marks or None
    if isinstance(plain, list | tuple | Set):
        listed = [marked(item) for item in plain]
        marks = _gathered({str(at): marks for at, (_, marks) in enumerate(listed)})
        marks |= {} if isinstance(plain, list) else {"as": "tuple" if isinstance(plain, tuple) else "set"}
        return [item for item, _ in listed], marks or None
    for kind in _READERS:
        if isinstance(plain, kind):
            return to_value(plain), kind.__name__
    raise ValueError("it is not data")


def _marked_key(key: Any) -> tuple[str, Json | None]:
    value, marks = marked(key)
    return (value, marks) if isinstance(value, str) else (as_text(value), {"json": marks})


def _gathered(marks: Object) -> Object:
    each = next(filter(None, marks.values()), None)
    if each is None:
        return {}
    if 2 * list(marks.values()).count(each) <= len(marks):
        each = None
    but = {name: own for name, own in marks.items() if own != each}
    return {name: part for name, part in (("each", each), ("but", but)) if part}


def from_recorded(value: Json, marks: Json | None, make_set: Callable[[list[Any]], Any] = set) -> Any:
    """The data that `value` stands for. What has no marks is not copied."""
    if not marks:
        return value
    if isinstance(marks, str):
        return _BY_NAME[marks](value)
    if "json" in marks:
        return from_recorded(json.loads(value), marks["json"], make_set)

    def part(name: str, item: Json, among: Object = marks) -> Any:
        return from_recorded(item, among.get("but", {}).get(name, among.get("each")), make_set)

    if isinstance(value, dict):
        return {part(name, name, marks.get("keys", {})): part(name, item) for name, item in value.items()}
    items = [part(str(at), item) for at, item in enumerate(value)]
    return items if "as" not in marks else tuple(items) if marks["as"] == "tuple" else make_set(items)


def as_declared(value: Json, schema: Json, root: Object, type_of: Callable[[Json, list[Object]], str | None]) -> Any:
    """For JSON that has no marks. `type_of` names the type of a value, given the shapes that the schema allows it."""
    shapes = options(schema, root)
    if isinstance(value, dict | list):
        kind = "object" if isinstance(value, dict) else "array"
        shape = next((shape for shape in shapes if shape.get("type") == kind), {})
        if isinstance(value, list):
            return [as_declared(part, child(shape, at), root, type_of) for at, part in enumerate(value)]
        is_numbered = shape.get("propertyNames", {}).get("python") == "int"
        parts = {name: as_declared(part, child(shape, name), root, type_of) for name, part in value.items()}
        return {
            int(name) if is_numbered and name.removeprefix("-").isdecimal() else name: part
            for name, part in parts.items()
        }
    with contextlib.suppress(KeyError, ArithmeticError, ValueError):
        return _BY_NAME[type_of(value, shapes) or ""](str(value))
    return value


class ResultSchema(GenerateJsonSchema):
    """Makes the schema of a tool's result. Under "python" it names each type that marks will restore."""

    def decimal_schema(self, schema: Any) -> Object:
        return {"type": "string", "python": "Decimal"}

    def timedelta_schema(self, schema: Any) -> Object:
        written = super().timedelta_schema(schema)
        return written | ({"python": "timedelta"} if written.get("type") == "string" else {})

    def dict_schema(self, schema: Any) -> Object:
        kind = {"int": "int", "float": "float", "bool": "bool", "decimal": "Decimal", "tuple": "tuple"}
        keys = kind.get(schema.get("keys_schema", {}).get("type"))
        return super().dict_schema(schema) | ({"propertyNames": {"python": keys}} if keys else {})

    def model_schema(self, schema: Any) -> Object:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> Object:
        return _closed(super().dataclass_schema(schema))


def _closed(written: Object) -> Object:
    """A class has the fields that it declares and no others, unless it says so."""
    return {"additionalProperties": False} | written if "properties" in written else written
