"""Running code from within code: calling a function, and taking the next item of an iterator."""

import ast
import asyncio
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.program.boundary import ACTS, Fixed, Outside, ProgramError, Refused, Struck, Undecidable
from planner_core.program.containers import (
    Container,
    Deque,
    Dict,
    Iter,
    List,
    Members,
    Record,
    Row,
    Tuple,
    holding,
    may_act,
)
from planner_core.program.outside import call_outside
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, Builtin, Class, Function, Method, NotKnown, Op, Scope, Value, gaining

Cursor: TypeAlias = Iter | Iterator[Value]
CALLABLE = (Builtin, Function, Method, Class, Outside)
MAX_CALLS = 500  # one inside the other, and as many generators
_CALLS_IN_A_TASK = 8  # a new task has a new stack, so Python's own limit is never met
PAUSE = ["yield"]  # the jump by which a generator pauses
_FAILED = "failed"
AT, ITEM_MADE = "<paused at>", "<item>"  # in the scope of a generator that has paused
# Python's own take all of an iterator before they look at any of it. The others that drain one would stop at a fault.
_TAKE_ALL = {"sorted", "join", "product", "combinations", "permutations"}


@dataclass(eq=False)
class Definition(Fixed):
    """What all the functions made by one `def` or `lambda` share."""

    name: str
    signature: inspect.Signature
    places: list[str] | None  # its parameters, if any may be given by place and none gathers
    body: Op
    steps: int
    program: object
    literal: Sources
    yields: bool
    is_comprehension: bool = False


def call(run: Execution, callee: Value, values: list[Value], named: Scope | None = None) -> Any:
    """What to await for a call that a built-in makes. Its arguments gain the control, as in a program's call."""
    named = named or {}
    if type(callee[0]) is not Function:  # a function's code will itself run under that control
        control = join(run.control, callee[1])
        values, named = [gaining(it, control) for it in values], {k: gaining(it, control) for k, it in named.items()}
    return CALLERS.get(type(callee[0]), call_other)(run, callee, values, named)


async def _call_function(run: Execution, callee: Value, values: list[Value], named: Scope) -> Value:
    (function, chosen_by), code = callee, callee[0].code
    if run.depth >= MAX_CALLS:
        raise Refused(f"calls may be nested {MAX_CALLS} deep at most: use a loop")
    if run.spend(code.steps):
        await run.rest()
    if code.places is not None and len(values) == len(code.places) and not named:
        scope: Scope = dict(zip(code.places, values))  # noqa: B905 (a keyword makes it several times slower)
    else:
        scope = function.defaults | _bound(run, code, values, named)
    scope[""] = function.scope
    if code.yields:
        return generator(run, code, scope, function.acts), chosen_by
    depth, line, control = run.depth, run.line, run.control
    run.depth, run.control = depth + 1, join(control, chosen_by) if chosen_by else control
    try:
        body = code.body(run, scope)
        returned = await (body if run.depth % _CALLS_IN_A_TASK or run.hurried else asyncio.create_task(body))
        return gaining(returned[0] if returned else NOTHING, chosen_by if run.control is control else run.control)
    except ProgramError as error:
        raise _leaving(run, code, error)  # noqa: B904 (it is the same error)
    finally:
        run.depth, run.line, run.control = depth, line, control


def _leaving(run: Execution, code: Definition, error: ProgramError) -> ProgramError:
    error.sources = join(error.sources, join(code.literal, run.control))
    error.line = error.line if code.program in (None, run.allowance.program) else 0  # another program's line
    return error


def _bound(run: Execution, code: Definition, values: list[Value], named: Scope) -> Scope:
    """The parameters that are given an argument, or that gather some."""
    run.spend(2 * ITEM)
    run.seen, takes = code.literal, code.signature
    try:
        scope = takes.bind(*values, **named).arguments
    except TypeError:
        raise run.fail("TypeError", f"{code.name} takes ({', '.join(takes.parameters)})") from None
    for key, parameter in takes.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            scope[key] = holding(Tuple, scope.get(key, ())), NONE
        elif parameter.kind is parameter.VAR_KEYWORD:
            scope[key] = by_name(run, scope.get(key, {}))
    return scope


def by_name(run: Execution, named: dict[str, Value]) -> Value:
    """Named arguments as a dict. Their names may be data."""
    return Dict({name: data for name, (data, _) in named.items()}), run.note(named.values())


async def _call_builtin(run: Execution, callee: Value, values: list[Value], named: Scope) -> Value:
    """Its result gains the sources of all its arguments."""
    builtin, sources = callee
    if not builtin.op:
        raise run.refuse(f"{builtin.name}() is not available")
    given, control = [*values, *named.values()] if named else values, run.control
    run.control = join(control, sources) if sources else control
    try:  # while it waits, the host may raise anything, and that is not ours to translate
        for data, more in given:
            if not more <= sources:
                sources = join(sources, more) if sources else more
            if type(data) is Iter and builtin.drains:
                values = await _drained(run, builtin.name, data, values)
        run.seen = NONE
        try:
            result: Any = builtin.op(run, *values, **named)
        except Exception as error:
            if type(error) is TypeError:
                _refuse_unknown_arguments(run, builtin, values, named)
            return run.recover(error, [*values, *named.values()], f"{builtin.name}()", 0, builtin.mutates)
        return gaining(result if type(result) is tuple else await result, sources)
    except NotKnown as error:
        return run.recover(error, given, "", 0, builtin.mutates)
    finally:
        run.control = control


async def _drained(run: Execution, name: str, source: Iter, values: list[Value]) -> list[Value]:
    """The arguments of a built-in, with a list in the place of an iterator."""
    if source.acts == ACTS and name not in _TAKE_ALL:
        raise run.refuse(f"{name}() cannot take a generator that has effects: make a list first")
    values = [await drain(run, it) if it[0] is source else it for it in values]
    source.step = source.step if name in _TAKE_ALL else _overdrawn
    return values


def _overdrawn(run: Execution, state: Iter) -> None:
    raise run.refuse("a built-in has taken all of this iterator, where Python's might not: make a list of it first")


def _refuse_unknown_arguments(run: Execution, builtin: Any, values: list[Value], named: Scope) -> None:
    """Python's function may take more than ours does."""
    run.spend(200)
    try:
        inspect.signature(builtin.op).bind(run, *values, **named)
    except TypeError as misfit:
        run.note(named.values())
        raise run.refuse(f"{builtin.name}() cannot be called in that way here: {misfit}", kind="TypeError") from None


async def call_other(run: Execution, callee: Value, values: list[Value], named: Scope) -> Any:
    target, chosen_by = callee
    if type(target) is Method:
        return await call(run, gaining(target.function, chosen_by), [target.receiver, *values], named)
    if type(target) is Unknown:
        return Unknown(None), chosen_by
    raise run.fail("TypeError", "{} is not a function", callee)


async def _call_class(run: Execution, callee: Value, values: list[Value], named: Scope) -> Value:
    kind, chosen_by = callee
    run.spend(10 * ITEM + 20 * len(kind.fields))
    given = dict(zip(kind.fields, values, strict=False)) | named
    needed = {name for name, role in kind.roles.items() if role == "needed"}
    if len(given) < len(values) + len(named) or not needed <= given.keys() <= set(kind.fields):
        raise ProgramError("TypeError", f"{kind.name} takes ({', '.join(kind.fields)})", 0, chosen_by)
    for name in (it for it in kind.fields if it not in given):
        default = kind.members[name]
        given[name] = await call(run, default, []) if kind.roles[name] == "default_factory" else default
    return instance(run, kind, [given[name] for name in kind.fields]), chosen_by


def instance(run: Execution, kind: Class, values: list[Value]) -> Record | Row:
    if kind.base == "NamedTuple":
        made = holding(Row, values)
    else:
        made = Record(table := Dict())
        table.owner = run.number
        for name, (data, sources) in zip(kind.fields, values, strict=True):
            table[name] = data
            table.tag(name, sources)
    made.kind = kind
    return made  # type: ignore[no-any-return]


CALLERS: dict[type, Op] = {Function: _call_function, Builtin: _call_builtin, Class: _call_class, Outside: call_outside}


def call_at_once(run: Execution, callee: Value, *values: Value) -> Value:
    """Call a function from code that cannot wait, such as a defaultdict's. What was seen has led to the call."""
    hurried, seen, run.hurried = run.hurried, run.seen, True
    under_way = call(run, callee if type(callee[0]) is Builtin else gaining(callee, seen), list(values))
    try:
        while True:
            under_way.send(None)
    except StopIteration as finished:
        result: Value = finished.value
        return result
    finally:
        run.hurried, run.seen = hurried, seen


def for_python(run: Execution, value: Value) -> Any:
    """An argument for one of Python's own functions, which may call it if it is a function of the program."""

    def callback(*given: Any) -> Any:
        result = call_at_once(run, value, *map(run.made, given))
        run.spend(5 * ITEM + run.weigh(result))
        return result[0]

    run.weigh(value)
    return callback if isinstance(value[0], CALLABLE) else value[0]


def pure(native: Callable[..., Any], steps: int = ITEM, calls_back: bool = False) -> Op:
    """One of Python's own functions, for one whose work and result are small beside its arguments."""
    prepare = for_python if calls_back else Execution.read

    def op(run: Execution, /, *values: Value, **named: Value) -> Value:
        run.spend(steps)
        result = native(*[prepare(run, it) for it in values], **{name: prepare(run, it) for name, it in named.items()})
        return over(run, result) if hasattr(type(result), "__next__") else run.made(result)

    return op


def written(function: Callable[..., Any]) -> Op:
    """One of the prelude's functions. What it gives depends on the length of all that it is given."""

    async def op(run: Execution, /, *values: Value, **named: Value) -> Value:
        given = (*values, *named.values())
        data, run.seen = await call(run, await _compiled(function)(run, {}), list(values), named)
        if isinstance(data, Iter | Function):
            data.acts = max([data.acts, *(may_act(it) for it, _ in given)])
        return data, run.note((it, it.sources) for it, _ in given if isinstance(it, Container))

    return op


@cache
def _compiled(function: Callable[..., Any]) -> Op:
    from planner_core.program import expressions, facts, library, lowering, statements  # they need this module

    program: Any = lowering.Program(textwrap.dedent(inspect.getsource(function)))
    for node in ast.walk(made := program.body[0].value):
        vars(node)["lineno"] = 0  # a failure belongs to the program's line
    given = library.BUILT_INS | library.PRELUDE
    return expressions.Compiler(statements.RULES, facts.Reach({}), given, NONE, None, program.sites)(made)


# Iterators. One runs no further than its user has got.


def lazy(run: Execution, step: Op, *state: Any, acts: int = 0) -> Iter:
    run.spend(8 * ITEM)
    made = Iter(state)
    made.step, made.path, made.owner = step, run.path, run.number
    made.acts = max([acts, *(it.acts for it in state if type(it) is Iter)])
    return made


def generator(run: Execution, code: Definition, scope: Scope, acts: int) -> Iter:
    return lazy(run, _resume, code, scope, acts=max([acts, *(may_act(it[0]) for name, it in scope.items() if name)]))


async def _resume(run: Execution, state: Iter) -> Value | None:
    """Run a generator's code up to a `yield`. Its scope then says where that was, and how far its loops have got."""
    (code, scope), making = state, run.making
    if scope is _FAILED:
        raise run.refuse("a built-in iterator cannot go on after an error: use a for loop with `try` in it")
    state[1] = None if code.program else _FAILED  # a generator that fails is spent, but Python's `map` is not
    if scope is None:
        return None
    if state.owner != run.number:
        run.touch(scope)
    run.making, run.path = state, state.path
    try:
        jump = await code.body(run, scope)
    except Struck:
        if code.program:
            raise
        raise run.refuse("map() and its like cannot go on after a struck call: use a for loop") from None
    except ProgramError as error:
        if error.kind == "StopIteration" and not code.is_comprehension:
            error = Refused("next() found nothing, inside a generator: give it a default", error.line, "RuntimeError")
        raise _leaving(run, code, error)  # noqa: B904 (it is the same error)
    finally:
        run.making = making
    state[1] = scope if jump is PAUSE else None
    return scope.pop(ITEM_MADE, None)  # type: ignore[no-any-return]


def iterate(run: Execution, value: Value, backwards: bool = False) -> Iter:
    run.seen = NONE
    table = run.holder(value)[0]
    if type(table) is Iter:
        return run.change(value)  # type: ignore[no-any-return]
    keys = list(table) if isinstance(table, Dict | Members | Deque) else None
    run.weigh((keys, NONE)) if isinstance(table, Dict) else run.spend(len(keys or ()))
    start, stride = (len(table) - 1, -1) if backwards else (0, 1)
    made = lazy(run, _next_in, value, keys, getattr(table, "version", 0), start, stride)
    made.sources, made.reads = run.seen, (value,)
    return made


async def _next_in(run: Execution, state: Iter) -> Value | None:
    value, keys, version, at, stride = state
    run.seen = state.sources
    data, state.sources = run.holder(value)[0], run.seen
    if keys is not None and (len(data), data.version) != (len(keys), version):
        raise run.changed_in_a_loop()
    if not 0 <= at < len(data):
        state[:2] = ("", NONE), None  # it stays spent, even if the list grows
        return None
    state[3] += stride
    item = (keys or data)[at]
    entry = (item, data[item]) if isinstance(data, dict) else (at, item)
    return next(run.walk(value, [entry])) if isinstance(data, Container) else (item, run.seen)


def over(run: Execution, items: Iterable[Any]) -> Value:
    """An iterator over all that one of Python's own gives, which is taken now."""
    listed = List()
    for item in items:
        run.spend(2 * ITEM)
        listed.append(run.made(item)[0])
    return iterate(run, (listed, run.seen)), NONE


def cursor(run: Execution, value: Value) -> Cursor:
    """What a loop takes its items from: one of Python's own iterators, unless getting an item may mean waiting."""
    run.seen = NONE
    return iterate(run, value) if type(value[0]) is Iter else run.walk(value)


async def pull(run: Execution, source: Iter, taker: Any = None, take: Op | None = None) -> Value | None:
    """The next item, if there is one. `taker` is what has a length that depends on this one's.

    A generator need not pause for each item if all are wanted: it may give them to `take`, which adds them to `taker`.
    """
    path, control = run.path, run.control
    if run.pulls >= MAX_CALLS or source.running:
        raise Refused("generators are nested too deeply, or one uses itself: make a list")
    if run.spend(2 * ITEM):
        await run.rest()
    run.change((source, NONE))
    start, before = len(run.changed), source.sources
    run.pulls, run.control = run.pulls + 1, before
    source.running, source.take, source.into = True, take, taker
    try:
        if not source.known:
            raise NotKnown
        step = source.step(run, source)
        item = await (step if run.pulls % _CALLS_IN_A_TASK or run.hurried else asyncio.create_task(step))
    except NotKnown:
        if source.acts:  # what else it would have done cannot be known
            raise Undecidable(run.line) from None
        source.known = False
        raise
    finally:
        run.pulls, run.path, run.control = run.pulls - 1, path, control
        source.running, source.take, source.into = False, None, None
    if source.sources != before:
        run.stopped(start, source.sources)
    if taker is not None:
        taker.sources = join(taker.sources, source.sources)
    return item and gaining(item, source.sources)


async def feed(run: Execution, value: Value, take: Op, into: Container) -> None:
    """Give each item to `take` as soon as it is made. `into` is what they are added to: it gains what chose them."""
    if isinstance(source := cursor(run, value), Iter):
        while item := await pull(run, source, into, take):
            take(item)
    else:
        into.sources = join(into.sources, run.seen)
        for each in run.items(value):
            take(each)


async def listed(run: Execution, value: Value) -> Value:
    await feed(run, value, (items := List()).add, items)
    return items, NONE


async def drain(run: Execution, value: Value) -> Value:
    """A list in the place of an iterator. Anything else stays as it is."""
    return await listed(run, value) if type(value[0]) is Iter else value
