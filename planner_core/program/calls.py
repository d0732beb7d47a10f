"""Calling a function of the program, a built-in, or the outside."""

import asyncio
import contextlib
import decimal
import inspect
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from planner_core.core.marks import from_recorded
from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.core.values import Json, Object, to_value
from planner_core.program.boundary import CallFailed, Outside, ProgramError, Refused, Sourced, declares_text
from planner_core.program.containers import Dict, Iter, List, Members, Tuple
from planner_core.program.describing import length, to_json
from planner_core.program.pulling import drain
from planner_core.program.run import ITEM, Execution
from planner_core.program.shapes import schema_of, typed
from planner_core.program.values import (
    NOTHING,
    UNKNOWN,
    Builtin,
    Caught,
    Function,
    NotKnown,
    Op,
    Scope,
    Value,
    gaining,
    spelled,
)

T = TypeVar("T")
MAX_CALLS = 500  # one inside the other
EARNED = 500  # steps, by each call outside: the engine limits those calls, and the work around them is no runaway
_CALLS_IN_A_TASK = 12  # a new task has a new stack, so Python's own limit is never met
_PIECE = 2_000
_NO_NAMES: dict[str, Value] = {}
# Python's own take all of an iterator before they look at any of it. The others that drain one would stop at a fault.
_TAKE_ALL = {"list", "tuple", "sorted", "join", "product", "combinations", "permutations"}


@dataclass(eq=False)
class Definition:
    """What all the functions made by one `def` or `lambda` share."""

    name: str
    positional: list[str]
    keyword_only: list[str]
    rest: str | None
    rest_named: str | None
    body: Op
    waits: bool
    steps: int
    reaches: bool  # the outside
    program: object
    literal: Sources


async def call(
    run: Execution,
    callee: Value,
    values: list[Value],
    named: dict[str, Value] = _NO_NAMES,
    literals: Collection[Any] = (),
) -> Value:
    """`literals` are the places and names of the arguments that are written out, and so depend on no condition."""
    target, chosen_by = callee
    control = run.control
    if type(target) is Function and type(code := target.code) is Definition:
        depth, line = run.depth, run.line
        if depth >= MAX_CALLS:
            raise Refused(f"calls may be nested {MAX_CALLS} deep at most: use a loop")
        if run.spend(code.steps):
            await run.rest()
        scope = _arguments(run, target, values, named)
        run.depth, run.control = depth + 1, join(control, chosen_by)
        try:
            result = code.body(run, scope)
            if code.waits:
                result = await (result if run.depth % _CALLS_IN_A_TASK or run.hurried else asyncio.create_task(result))
            return gaining(result or NOTHING, chosen_by if run.control is control else run.control)
        except ProgramError as error:
            error.sources = join(error.sources, join(code.literal, run.control))
            error.line = error.line if code.program is run.allowance.program else 0  # an earlier program's line
            raise
        finally:
            run.depth, run.line, run.control = depth, line, control
    if type(target) is Outside or (type(target) is Builtin and target.name in ("print", "answer")):
        control = join(control, chosen_by)
        values = values and [it if at in literals else gaining(it, control) for at, it in enumerate(values)]
        named = named and {name: it if name in literals else gaining(it, control) for name, it in named.items()}
        if type(target) is Outside:
            return gaining(await _call_outside(run, target, values, named), chosen_by)
    if type(target) is Function:
        target, values = target.code, [target.bound[""], *values]
    if type(target) is Builtin and target.op:
        return gaining(await call_builtin(run, target, values, named), chosen_by)
    if type(target) is Unknown:
        return UNKNOWN, chosen_by
    raise run.fail("TypeError", "{} is not a function", callee)


def call_at_once(run: Execution, callee: Value, *values: Value) -> Value:
    """Call a function from code that cannot wait, such as a defaultdict's."""
    hurried, run.hurried = run.hurried, True
    under_way = call(run, callee, list(values))
    try:
        while True:
            under_way.send(None)
    except StopIteration as finished:
        result: Value = finished.value
        return result
    finally:
        run.hurried = hurried


def as_native(run: Execution, function: Value) -> Callable[..., Any]:
    """A function of the program for one of Python's own to call, with plain values."""

    def native(*plain: Any) -> Any:
        seen, result = run.seen, call_at_once(run, function, *map(run.made, plain))
        run.seen = seen
        run.spend(5 * ITEM + length(given := run.plain(result)))
        return given

    return native


async def call_builtin(run: Execution, builtin: Builtin, values: list[Value], named: dict[str, Value]) -> Value:
    """Its result gains the sources of all its arguments."""
    assert builtin.op
    sources = NONE
    try:  # while it waits, the host may raise anything, and that is not ours to translate
        for data, more in [*values, *named.values()] if named else values:
            if more and more is not sources:
                sources = join(sources, more)
            if type(data) is Iter and builtin.drains:
                if data.acts and builtin.name not in _TAKE_ALL:
                    raise run.refuse(f"{builtin.name}() cannot take a generator that has effects: make a list first")
                values = [await drain(run, it) if it[0] is data else it for it in values]
        run.seen = NONE
        try:
            result: Any = builtin.op(run, *values, **named)
        except Exception as error:
            _refuse_unknown_arguments(run, builtin, error, values, named)
            return run.recover(error, [*values, *named.values()], f"{builtin.name}()", 0, builtin.mutates)
        return gaining(result if type(result) is tuple else await result, sources)
    except NotKnown as error:
        return run.recover(error, [*values, *named.values()], "", 0, builtin.mutates)


def _refuse_unknown_arguments(
    run: Execution, builtin: Any, error: Exception, values: list[Value], named: Scope
) -> None:
    """Python's function may take more than ours does."""
    if type(error) is TypeError:
        run.spend(200)
        try:
            inspect.signature(builtin.op).bind(run, *values, **named)
        except TypeError as misfit:
            run.note(named.values())
            raise run.refuse(
                f"{builtin.name}() cannot be called in that way here: {misfit}", kind="TypeError"
            ) from None


def _arguments(run: Execution, function: Function, values: list[Value], named: dict[str, Value]) -> Scope:
    code: Definition = function.code
    scope: Scope = {"": function.scope}
    scope.update(zip(code.positional, values))  # noqa: B905 (a keyword makes it several times slower)
    if len(values) == len(code.positional) and not (named or code.keyword_only or code.rest or code.rest_named):
        return scope
    names, extra = code.positional + code.keyword_only, values[len(code.positional) :]
    others = {name: value for name, value in named.items() if name not in names}
    given_twice = scope.keys() & named.keys()
    scope = function.bound | {name: value for name, value in named.items() if name in names} | scope
    if given_twice or (extra and not code.rest) or (others and not code.rest_named) or set(names) - scope.keys():
        raise ProgramError("TypeError", f"{code.name} takes ({', '.join(names)})", 0, code.literal)
    if code.rest:
        scope[code.rest] = Tuple(extra), NONE
    if code.rest_named:
        run.seen = NONE
        run.note(others.values())
        scope[code.rest_named] = run.collected(Dict(others))
    return scope


def takes_sources(tool: Outside) -> bool:
    return tool.kind == "worker" or (tool.name == "write" and "built_in" in tool.parameters)


def match_arguments(tool: Outside, values: Sequence[T], named: Mapping[str, T]) -> tuple[dict[str, T], list[str]]:
    """A call's arguments by name, and what is wrong with them. Those for `*sources` are left out."""
    schema, names, gathers = tool.parameters, tool.spellings, takes_sources(tool)
    arguments = dict(zip(names.values(), values[:1] if gathers else values)) if values else {}  # noqa: B905
    faults = [f"is given {len(values)} arguments"] if len(values) > len(names) and not gathers else []
    for written, value in named.items():
        if (name := names.get(written, written)) in arguments:
            faults.append(f"is given `{written}` twice")
        elif name not in schema.get("properties", ()) and not _takes_others(schema):
            faults.append(f"has no parameter `{name[:60]}`")
        arguments[name] = value
    for name in schema.get("required", ()):
        if name not in arguments:
            faults.append(f"needs `{name}`")
    return arguments, faults and [f"{tool.name}() {fault}: it is {usage(tool)}" for fault in faults[:5]]


def _takes_others(schema: Object) -> bool:
    return schema.get("additionalProperties", "properties" not in schema) is not False or "patternProperties" in schema


def usage(tool: Outside) -> str:
    return f"{tool.name}({'task, *sources' if takes_sources(tool) else ', '.join(tool.spellings)})"


def _complete(run: Execution, tool: Outside, given: dict[str, Value], values: list[Value]) -> Any:
    """Put the arguments of a worker or a built-in call in the host's form. It gives the shape that `extract` wants."""
    shape = None
    if takes_sources(tool):
        more = given.get("sources", (List(), NONE))
        given["sources"] = List(values[1:] + (run.items(more) if type(more[0]) in (List, Tuple) else [more])), NONE
    elif tool.name == "extract":
        fields, run.seen = given.pop("fields"), NONE
        given["fields"] = UNKNOWN, fields[1]
        with contextlib.suppress(NotKnown):
            given["fields"] = run.made(schema_of(run, shape := run.plain(fields)))
        given.setdefault("hint", ("", NONE))
    else:
        given.setdefault("choices", NOTHING)
    return shape


async def _call_outside(run: Execution, tool: Outside, values: list[Value], named: dict[str, Value]) -> Value:
    if run.hurried or not (run.later is None or tool.kind in ("lookup", "model") or tool.parallel):
        raise run.refuse(f"{tool.name}() cannot be called from here: call it by its name, in a for loop")
    given, faults = match_arguments(tool, values, named)
    if faults:
        run.seen = NONE
        raise ProgramError("TypeError", faults[0], 0, run.note(named.values()))
    shape = None if tool.kind in ("lookup", "effect") else _complete(run, tool, given, values)
    arguments = {name: run.export(value) for name, value in given.items()}
    path, paths = spelled(run.path), run.allowance.paths
    paths[path] = count = paths.get(path, 0) + 1  # a generator from another statement numbers its sites afresh
    run.spend(0)  # a budget that has run out stays so
    run.allowance.left += EARNED
    run.allowance.rest_at += EARNED
    ours = decimal.getcontext()
    decimal.setcontext(run.allowance.host_decimals)
    try:
        result = await run.host.call(
            f"{path}~{count}" if count > 1 else path, tool.name, arguments, run.line, run.again
        )
    except CallFailed as failure:
        run.spend(2 * EARNED)  # the engine may not have counted it
        run.seen = failure.sources
        error = ProgramError("ToolError", failure.message, 0, run.note(each[:2] for each in arguments.values()))
        error.caught = Caught((*failure.classes, "ToolError", "Exception"), failure.message, (failure.message,))
        raise error from failure
    finally:
        decimal.setcontext(ours)
    plain = _received(result, tool.is_untyped)
    if type(plain) is str and len(plain) > 1 and tool.is_untyped:
        plain = f"{plain} "[:-1]  # a copy, which no other text can be
        run.world.untyped[id(plain)] = plain
    if shape or type(plain) is not list or len(plain) <= _PIECE:
        return run.wrap(typed(plain, shape) if shape else plain), result.sources
    items = List()  # a long list comes in pieces, between which the event loop gets a turn
    for start in range(0, len(plain), _PIECE):
        items += run.wrap(plain[start : start + _PIECE])
        await run.rest()
    return items, result.sources


def _received(result: Sourced, is_untyped: bool) -> Any:
    """A tool's result as a program gets it: with its true types, and parsed if it is JSON in text."""
    if type(text := result.value) is str and is_untyped and text.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError, RecursionError):
            return to_value(json.loads(text))
    return from_recorded(text, result.types, Members) if result.types else text


def resolve(unknown: Unknown, result_of: Callable[[str], tuple[Sourced, Object | None]]) -> Json:
    """The argument that an `Unknown` turns into, or `LookupError`. `result_of` gives a result, and its schema."""

    def value_of(part: Unknown) -> Any:
        if part.origin is None:
            raise LookupError
        result, returns = result_of(part.origin)
        value = _received(result, not declares_text(returns))
        for field in part.fields:
            value = value[field]
        return value

    try:
        texts = [part if isinstance(part, str) else str(value_of(part)) for part in unknown.parts]
        return "".join(texts) if texts else to_json(value_of(unknown))
    except (TypeError, ValueError):
        raise LookupError from None
