"""Calling a tool, a worker, a model or the user, through the host."""

import contextlib
import datetime
import decimal
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from planner_core.core.marks import from_recorded
from planner_core.core.sources import NONE, join
from planner_core.core.values import Json, Object, to_value
from planner_core.program.boundary import CallFailed, Outside, ProgramError
from planner_core.program.containers import List, Set, Tuple, holding
from planner_core.program.errors import error_of
from planner_core.program.run import Execution, spelled
from planner_core.program.values import NOTHING, UNKNOWN, Builtin, NotKnown, Value

T = TypeVar("T")
EARNED = 500  # steps, by each call: the engine limits the calls, and the work around them is no runaway
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "dict": "object"}
_FORMATS = {"date": "date", "datetime": "date-time", "time": "time"}


async def call_outside(run: Execution, callee: Value, values: list[Value], named: dict[str, Value]) -> Value:
    (tool, chosen_by), allowance, shape = callee, run.allowance, None
    if run.hurried or not (run.later is None or tool.kind in ("lookup", "model") or tool.parallel):
        raise run.refuse(f"{tool.name}() cannot be called from here: call it by its name, in a for loop")
    if (takes := run.world.prepared.get(form := (Outside, tool.name, len(values), *named))) is None:
        given, shape = _completed(run, tool, values, named)
        takes = [(name, tool.parameters.get("properties", {}).get(name)) for name in given]
        values, named = list(given.values()), {}
        if tool.kind in ("lookup", "effect"):  # a call of the same form has the same parameters
            run.world.prepared[form] = takes
    args, each_from = {}, {}
    for at, value in enumerate([*values, *named.values()]):
        name, schema = takes[at]
        args[name], each_from[name] = run.export(value, schema, tool.parameters)
    if (path := spelled(run.path)) in allowance.paths:  # a generator from another statement numbers its sites afresh
        allowance.paths[path] += 1
        path = f"{path}~{allowance.paths[path]}"
    allowance.paths[path] = 1
    if allowance.left < 0:  # a budget that has run out stays so
        run.spend(0)
    allowance.left += EARNED
    allowance.rest_at += EARNED
    decimal.setcontext(allowance.host_decimals)
    try:
        plain, sources, types = await run.host.call(path, tool.name, args, each_from, run.line, run.again)
    except CallFailed as failure:
        run.spend(2 * EARNED)  # the engine may not have counted it
        run.seen = failure.sources
        error = ProgramError("ToolError", failure.message, 0, run.note(each_from.items()))
        error.caught = error_of((*failure.classes, "ToolError"), failure.message)
        raise error from failure
    finally:
        decimal.setcontext(allowance.decimals)
    sources = join(sources, chosen_by) if chosen_by else sources
    if types:
        plain = from_recorded(plain, types, Set)
    elif type(plain) is str and tool.is_untyped:
        plain = _parsed(run, plain)
    return run.adopt(_typed(plain, shape) if shape else plain), sources


def _parsed(run: Execution, text: str) -> Json:
    """What text stands for, from a tool that does not say that it gives text."""
    if text.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError, RecursionError):
            return to_value(json.loads(text))
    if len(text) > 1:
        text = f"{text} "[:-1]  # a copy, which no other text can be
        run.world.untyped[id(text)] = text
    return text


def _takes_sources(tool: Outside) -> bool:
    return tool.kind == "worker" or (tool.name == "write" and "built_in" in tool.parameters)


def match_arguments(tool: Outside, values: Sequence[T], named: Mapping[str, T]) -> tuple[dict[str, T], list[str]]:
    """A call's arguments by name, and what is wrong with them. Those for `*sources` are left out."""
    schema, names, gathers = tool.parameters, tool.spellings, _takes_sources(tool)
    arguments = dict(zip(names.values(), values[:1] if gathers else values, strict=False))
    faults = [f"is given {len(values)} arguments"] if len(values) > len(names) and not gathers else []
    is_open = schema.get("additionalProperties", "properties" not in schema) is not False
    for written, value in named.items():
        if (name := names.get(written, written)) in arguments:
            faults.append(f"is given `{written}` twice")
        elif not (name in schema.get("properties", ()) or is_open or "patternProperties" in schema):
            faults.append(f"has no parameter `{name[:60]}`")
        arguments[name] = value
    faults += [f"needs `{name}`" for name in schema.get("required", ()) if name not in arguments]
    return arguments, faults and [f"{tool.name}() {fault}: it is {usage(tool)}" for fault in faults[:5]]


def usage(tool: Outside) -> str:
    return f"{tool.name}({'task, *sources' if _takes_sources(tool) else ', '.join(tool.spellings)})"


def _completed(run: Execution, tool: Outside, values: list[Value], named: dict[str, Value]) -> Any:
    """A call's arguments by name, in the host's form, and the shape that `extract` wants."""
    (given, faults), shape, run.seen = match_arguments(tool, values, named), None, NONE
    if faults:
        raise ProgramError("TypeError", faults[0], 0, run.note(named.values()))
    if _takes_sources(tool):
        more = given.get("sources", (List(), NONE))
        given["sources"] = (
            holding(List, values[1:] + (run.items(more) if type(more[0]) in (List, Tuple) else [more])),
            NONE,
        )
    elif tool.kind == "model":
        fields = given.pop("fields")
        given["fields"] = UNKNOWN, fields[1]
        with contextlib.suppress(NotKnown):
            given["fields"] = run.made(_schema_of(run, shape := run.read(fields)))
        given.setdefault("hint", ("", NONE))
    elif tool.kind == "person":
        given.setdefault("choices", NOTHING)
    return given, shape


def _schema_of(run: Execution, shape: Any) -> Object:
    """A shape is a type, or a container of shapes. `list[str]` has become `[str]`, and `a | b` a tuple."""
    match shape:
        case Builtin(name=name) if name in _TYPES:
            return {"type": _TYPES[name]}
        case Builtin(name="Decimal"):
            return {"type": "number", "python": "Decimal"}
        case Builtin(name=name) if name in _FORMATS:
            return {"type": "string", "format": _FORMATS[name]}
        case None:
            return {"type": "null"}
        case tuple():
            return {"anyOf": [_schema_of(run, each) for each in choices(shape)]}
        case [item] if type(item) is not str:
            return {"type": "array", "items": _schema_of(run, item)}
        case [str(), *_] if all(type(each) is str for each in shape):
            return {"type": "string", "enum": shape}
        case dict() if shape and all(type(name) is str for name in shape):
            fields = {name: _schema_of(run, each) for name, each in shape.items()}
            return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    example = '{"name": str, "amount": float, "due": date | None, "tags": list[str], "kind": ["bill", "other"]}'
    raise run.fail("TypeError", "extract() cannot ask for {}: give types, as in " + example, (shape, NONE))


def _typed(value: Json, shape: Any) -> Any:
    """JSON has only text for a date, and a float for a Decimal. A program gets the type that it named."""
    for choice in choices(shape):
        match choice, value:
            case Builtin(name=name), str() if name in _FORMATS:
                with contextlib.suppress(ValueError):  # then it is another of the choices
                    return vars(datetime)[name].fromisoformat(value)
            case Builtin(name="Decimal"), _ if type(value) in (int, float):
                return decimal.Decimal(str(value))
            case [item], list():
                return [_typed(each, item) for each in value]
            case dict(), dict():
                return {name: _typed(each, choice.get(name)) for name, each in value.items()}
    return value


def choices(shape: Any) -> list[Any]:
    return [choice for each in shape for choice in choices(each)] if type(shape) is Tuple else [shape]
