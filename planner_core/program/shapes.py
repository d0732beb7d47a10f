"""What `extract` is asked for: as a JSON Schema on the way out, and as the program's own types on the way back.

A shape is a type, or a container of shapes. `list[str]` has become `[str]`, and `a | b` a tuple.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
from typing import Any

from planner_core.core.sources import NONE
from planner_core.core.values import Json, Object
from planner_core.program.run import Execution
from planner_core.program.values import Builtin

_TYPES = {"str": "string", "int": "integer", "float": "number", "Decimal": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "dict": "object"}
_FORMATS = {"date": "date", "datetime": "date-time", "time": "time"}
_MOMENTS: dict[str, Any] = {"date": datetime.date, "datetime": datetime.datetime, "time": datetime.time}


def schema_of(run: Execution, shape: Any) -> Object:
    match shape:
        case Builtin(name=name) if name in _TYPES:
            return {"type": _TYPES[name]}
        case Builtin(name=name) if name in _FORMATS:
            return {"type": "string", "format": _FORMATS[name]}
        case None:
            return {"type": "null"}
        case tuple():
            return {"anyOf": [schema_of(run, each) for each in _choices(shape)]}
        case [item] if type(item) is not str:
            return {"type": "array", "items": schema_of(run, item)}
        case [str(), *_] if all(type(each) is str for each in shape):
            return {"type": "string", "enum": shape}
        case dict() if shape and all(type(name) is str for name in shape):
            fields = {name: schema_of(run, each) for name, each in shape.items()}
            return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    example = '{"name": str, "amount": float, "due": date | None, "tags": list[str], "kind": ["bill", "other"]}'
    raise run.fail("TypeError", "extract() cannot ask for {}: give types, as in " + example, (run.wrap(shape), NONE))


def typed(value: Json, shape: Any) -> Any:
    """JSON has only text for a date, and a float for a Decimal. A program gets the type that it named."""
    for choice in _choices(shape):
        match choice, value:
            case Builtin(name=name), str() if name in _MOMENTS:
                with contextlib.suppress(ValueError):  # then it is another of the choices
                    return _MOMENTS[name].fromisoformat(value)
            case Builtin(name="Decimal"), _ if type(value) in (int, float):
                return decimal.Decimal(str(value))
            case [item], list():
                return [typed(each, item) for each in value]
            case dict(), dict():
                return {name: typed(each, choice.get(name)) for name, each in value.items()}
    return value


def _choices(shape: Any) -> list[Any]:
    return [choice for each in shape for choice in _choices(each)] if type(shape) is tuple else [shape]
