"""Forgiving what is meant but misspelt: JSON inside a string, a number for an id, null for "not given".

In a tool's arguments, a field that the schema does not know is refused: it would be shown, and then dropped.
"""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Callable

from planner_core.core.schemas import child, options, tuple_items
from planner_core.core.validation import ArgumentError
from planner_core.core.values import BASE64, Json, Object, parsed

_TAKE_NUMBERS = ("date", "date-time", "time", "duration")  # pydantic reads a number as seconds for these
_KEPT_PLACES = 200  # the keys of a dict can be data, and never repeat
_CONDITIONS = ("if", "dependencies", "dependentSchemas", "unevaluatedProperties")  # each may add fields
_INSIDE = ("properties", "additionalProperties", "items", "prefixItems")


def fitted(value: Json, schema: Json, root: Object) -> Json:
    """A copy of a value, changed only where it would not fit and can mean one thing alone."""
    return _Place(schema, root).fit(value)


def fitter(schema: Object, *, is_typed: bool) -> Callable[[Json], Json]:
    """The same, for the arguments of a tool. For a typed one, base64 is decoded where the schema asks for bytes."""
    return _Place(schema, schema, is_typed, path=()).fit


def filler(schema: Object) -> Callable[[Json], Json]:
    return _Place(schema, schema).fill


class _Place:
    """What a schema says of one place in a value. It is worked out once, however many rows have that place."""

    def __init__(self, schema: Json, root: Object, with_bytes: bool = False, path: tuple[str, ...] | None = None):
        self._root, self._with_bytes, self._path = root, with_bytes, path
        self._shapes = options(schema, root)
        self._inner: dict[str | int, _Place] = {}
        kinds = {shape.get("type") for shape in self._shapes if shape.get("format") not in _TAKE_NUMBERS}
        self._wants_text = "string" in kinds and not kinds & {"integer", "number", None}
        self._wants_structure = bool(kinds & {"array", "object"}) and not kinds & {"string", None}
        formats = {shape.get("format") for shape in self._shapes if shape.get("type") == "string"}
        self._wants_bytes = with_bytes and formats == {"binary"}
        self._null_is_unset = _null_is_unset(schema, root)
        may_change = {str: self._wants_bytes or self._wants_structure, int: self._wants_text}
        self._taken_as_they_are = {kind for kind in (str, int, float, bool) if not may_change.get(kind)}
        self._is_bare = not any(shape.get(word) not in (None, True, {}) for shape in self._shapes for word in _INSIDE)
        self._positions = max(len(tuple_items(shape)[0]) for shape in self._shapes)
        objects = [shape for shape in self._shapes if shape.get("type", "object") == "object"]
        is_closed = bool(path and objects) or (path is not None and not with_bytes)  # pydantic checks the top itself
        is_closed = is_closed and all(map(_names_every_field, objects))
        self._fields = [name for shape in objects for name in shape["properties"]] if is_closed else None
        only = objects[0].get("properties", {}) if len(objects) == 1 else {}
        self._defaults = {
            name: field["default"]
            for name, field in only.items()
            if isinstance(field, dict) and field.get("default") is not None
        }

    def fill(self, value: Json) -> Json:
        if isinstance(value, dict) and not self._is_bare:
            value = value | {name: _copy(item) for name, item in self._defaults.items() if name not in value}
            return {name: self._at(name).fill(item) for name, item in value.items()}
        if isinstance(value, list) and not self._is_bare:
            return [self._at(min(index, self._positions)).fill(item) for index, item in enumerate(value)]
        return value

    def fit(self, value: Json) -> Json:
        if not isinstance(value, (list, dict)):
            if self._wants_bytes and isinstance(value, str) and value.startswith(BASE64):
                with contextlib.suppress(ValueError):
                    return base64.b64decode(value.removeprefix(BASE64), validate=True)
            if not (self._wants_structure and isinstance(value := parsed(value), list | dict)):
                return str(value) if self._wants_text and type(value) is int else value
        if self._fields and isinstance(value, dict) and (unknown := [n for n in value if n not in self._fields]):
            where, fields = [*(self._path or ()), unknown[0]], ", ".join(self._fields)
            fault = f"{'.'.join(where)}: no such field (there are {fields})"
            raise ArgumentError([(where[0] if self._path else "", fault)])
        if self._is_bare:
            return _copy(value)
        if isinstance(value, list):
            first = [self._at(index).fit(item) for index, item in enumerate(value[: self._positions])]
            return first + list(map(self._at(self._positions).fit, value[self._positions :]))
        fit = {}
        for name, item in value.items():
            place = self._inner.get(name) or self._at(name)
            if type(item) in place._taken_as_they_are:
                fit[name] = item
            elif item is not None or not place._null_is_unset:
                fit[name] = place.fit(item)
        return fit

    def _at(self, key: str | int) -> _Place:
        if (place := self._inner.get(key)) is None:
            kind = "array" if isinstance(key, int) else "object"
            shapes = [shape for shape in self._shapes if shape.get("type", kind) == kind]
            path = None if self._path is None else self._path if isinstance(key, int) else (*self._path, key)
            place = _Place(_child(shapes, key), self._root, self._with_bytes, path)
            if len(self._inner) < _KEPT_PLACES:
                self._inner[key] = place
        return place


def _child(shapes: list[Object], key: str | int) -> Json:
    """What any of the shapes allows there. One that names other fields only is not the one meant."""
    if len(shapes) == 1:
        return child(shapes[0], key)
    found = [inner for shape in shapes if (inner := child(shape, key)) or not shape.get("properties")]
    return found[0] if len(found) == 1 else {"anyOf": found} if found else None


def _names_every_field(shape: Object) -> bool:
    others = shape.get("additionalProperties", False) is not False or "patternProperties" in shape
    return bool(shape.get("properties")) and not others and shape.keys().isdisjoint(_CONDITIONS)


def _null_is_unset(field: Json, root: Object) -> bool:
    """Many schemas give null as a field's default, and do not allow it."""
    if not isinstance(field, dict) or field.get("default", ...) is not None:
        return False
    return not any(
        shape.get("type", "null") == "null" and None in shape.get("enum", [None]) for shape in options(field, root)
    )


def _copy(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _copy(item) if isinstance(item, (list, dict)) else item for name, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
