"""From expressions to closures. Each takes a `Execution` and a scope, and gives a value."""

import ast
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, Sources, join
from planner_core.program import library, methods, operators, text
from planner_core.program.boundary import ProgramError, Refused, Undecidable
from planner_core.program.calls import call, call_builtin
from planner_core.program.compiler import Code, Compiler, constant, drained, operation, strict
from planner_core.program.containers import Dict, Iter, List, Tuple
from planner_core.program.iterators import up_to
from planner_core.program.operators import NATIVE, SIGNS, binary
from planner_core.program.run import MAX_BITS, Execution
from planner_core.program.values import (
    CALLABLE,
    NOTHING,
    NUMBERS,
    UNKNOWN,
    Builtin,
    Function,
    NotKnown,
    Op,
    Scope,
    Value,
    gaining,
)

_UNARY: dict[type, tuple[str, Op]] = {ast.USub: ("-", operator.neg), ast.UAdd: ("+", operator.pos)}
_UNARY[ast.Invert] = "~", operator.invert


def _constant(c: Compiler, node: ast.Constant) -> Code:
    if type(node.value) is int and node.value.bit_length() > MAX_BITS:
        return operation(lambda run: run.made(node.value), "", node.lineno)
    return constant((node.value, c.literal))


def _given(run: Execution, name: str, literal: Sources) -> Value | None:
    """What a name means when no variable has it."""
    if name in run.world.outside:
        return run.world.outside[name], NONE
    if name in library.CLOCK:
        return run.world.now if name == "now" else run.world.now.date(), NONE
    if name in library.BUILT_INS:
        return library.BUILT_INS[name], NONE if type(library.BUILT_INS[name]) is Builtin else literal
    return None


def _name(c: Compiler, node: ast.Name) -> Code:
    name, holder = node.id, c.holder(node.id)
    local = bool(c.scopes) and name in c.scopes[0]
    is_global = not any(name in names for names in c.scopes)

    def go(run: Execution, scope: Scope) -> Any:
        if run.growing:
            run.growing.pop(name, None)
        try:
            return (scope if local else run.variables if is_global else holder(run, scope))[name]
        except KeyError:
            given = _given(run, name, c.literal) if is_global else None
        if given is None or (name in c.reach.variables and name in run.world.outside):
            raise Refused(f"`{name}` has no value yet: assign it on every path", node.lineno, "NameError")
        return given

    return Code(go, False)


def _spread(
    c: Compiler, nodes: Sequence[ast.expr], finish: Callable[[Execution, list[Value]], Value], line: int
) -> Code:
    """The items of a display or of a call, of which some may have a `*`."""
    stars = [isinstance(node, ast.Starred) for node in nodes]

    def op(run: Execution, *values: Value) -> Value:
        parts = (run.items(value) if star else [value] for value, star in zip(values, stars, strict=True))
        return finish(run, list(itertools.chain.from_iterable(parts)) if any(stars) else list(values))

    parts = [drained(c(node.value)) if isinstance(node, ast.Starred) else c(node) for node in nodes]
    return operation(op, "`*`", line, *parts)


def _sequence(c: Compiler, node: ast.List | ast.Tuple) -> Code:
    kind = List if isinstance(node, ast.List) else Tuple
    if not any(isinstance(each, ast.Starred) for each in node.elts):
        return strict([c(each) for each in node.elts], lambda run, *items: (kind(items), NONE))
    return _spread(c, node.elts, lambda run, items: run.collected(kind(items)), node.lineno)


def _dict(c: Compiler, node: ast.Dict) -> Code:
    def op(run: Execution, *values: Value) -> Value:
        entries = []
        for written, key, item in zip(node.keys, values[::2], values[1::2], strict=True):
            if written is None and not isinstance(run.open(item), Dict):
                raise run.fail("TypeError", "`**` takes a dict, not {}", item)
            entries += [(key, item)] if written else operators.pairs(run, item)
        return operators.fill(run, Dict(), entries)

    return operation(
        op, "a dict", node.lineno, *(c(it) for pair in zip(node.keys, node.values, strict=True) for it in pair)
    )


def _formatted(c: Compiler, node: ast.FormattedValue) -> Code:
    convert = node.conversion > 0 and text.CONVERSIONS[chr(node.conversion)]

    def op(run: Execution, value: Value, spec: Value | None = None) -> Value:
        return text.formatted(run, run.made(text.as_text(run, value, convert)) if convert else value, spec)

    return operation(op, "an f-string", node.lineno, *(c(part) for part in (node.value, node.format_spec) if part))


def _unary(c: Compiler, node: ast.UnaryOp) -> Code:
    if isinstance(node.op, ast.Not):
        return strict([c(node.operand)], lambda run, it: (UNKNOWN if (b := run.truth(it)) is None else not b, run.seen))
    sign, native = _UNARY[type(node.op)]

    def op(run: Execution, value: Value) -> Value:
        return run.made(native(run.open(value)))

    def finish(run: Execution, value: Value) -> Value:
        if type(value[0]) in NUMBERS and sign != "~":
            return native(value[0]), value[1]
        return run.apply(op, (value,), f"`{sign}`", node.lineno)

    return strict([c(node.operand)], finish)


def _comparison(kind: ast.cmpop, line: int) -> Op:
    if type(kind) not in SIGNS:
        test = operators.same if isinstance(kind, ast.Is | ast.IsNot) else operators.contains
        wanted = isinstance(kind, ast.Is | ast.In)
        return lambda run, *pair: run.apply(lambda run, a, b: (test(run, a, b) is wanted, run.seen), pair, "`in`", line)
    native = NATIVE[sign := SIGNS[type(kind)]]

    def op(run: Execution, left: Value, right: Value) -> Value:
        if sign in ("==", "!=") and (left[0] is None or right[0] is None):  # no need to look inside the other
            return native(run.open(left) is None, run.open(right) is None), run.seen
        return native(run.plain(left), run.plain(right)), run.seen

    def finish(run: Execution, left: Value, right: Value) -> Value:
        (a, first), (b, second) = left, right
        if (type(a) in NUMBERS and type(b) in NUMBERS) or (type(a) is type(b) is str and len(a) < 1_000):
            return native(a, b), first if first is second else join(first, second)
        return run.apply(op, (left, right), f"`{sign}`", line)

    return finish


def _compare(c: Compiler, node: ast.Compare) -> Code:
    first, others = c(node.left), [c(each) for each in node.comparators]
    tests = [_comparison(kind, node.lineno) for kind in node.ops]
    searches = [isinstance(kind, ast.In | ast.NotIn) for kind in node.ops]
    if searches == [False]:
        return strict([first, *others], tests[0])

    async def go(run: Execution, scope: Scope) -> Value:
        left, sources = await first.go(run, scope) if first.waits else first.go(run, scope), NONE
        for at, (other, waits) in enumerate(others):
            right = await other(run, scope) if waits else other(run, scope)
            if searches[at] and type(right[0]) is Iter:
                right = await up_to(run, left, right)
            verdict, more = tests[at](run, left, right)
            left, sources = right, join(sources, more)
            if verdict is UNKNOWN:
                return c.skip(run, scope, node, *node.comparators[at + 1 :])
            if not verdict:
                break
        return verdict, sources

    return Code(go)


def _boolean(c: Compiler, node: ast.BoolOp) -> Code:
    parts, stop_at, last = [c(each) for each in node.values], isinstance(node.op, ast.Or), len(node.values) - 1

    async def go(run: Execution, scope: Scope) -> Value:
        sources, control = NONE, run.control
        for at, (part, waits) in enumerate(parts):
            if waits:  # only then can it make a call
                run.control = join(control, sources)
            value = await part(run, scope) if waits else part(run, scope)
            run.control = control
            if at == last:
                break
            verdict = run.truth(value)
            if verdict is None:
                return c.skip(run, scope, node, *node.values[at + 1 :])
            sources = join(sources, run.seen)
            if verdict is stop_at:
                break
        return gaining(value, sources)

    return Code(go)


def _conditional(c: Compiler, node: ast.IfExp) -> Code:
    test, body, otherwise = c(node.test), c(node.body), c(node.orelse)

    async def go(run: Execution, scope: Scope) -> Value:
        verdict = run.truth(await test.go(run, scope) if test.waits else test.go(run, scope))
        if verdict is None:
            return c.skip(run, scope, node, node.body, node.orelse)
        sources, control, (branch, waits) = run.seen, run.control, body if verdict else otherwise
        run.control = join(control, sources)
        value, run.control = await branch(run, scope) if waits else branch(run, scope), control
        return gaining(value, sources)

    return Code(go)


def indexer(line: int) -> Op:
    def finish(run: Execution, holder: Value, key: Value) -> Value:
        data = holder[0]
        if data is library.BUILT_INS["list"]:  # `list[str]`, for extract
            return List([key]), NONE
        if data is library.BUILT_INS["dict"]:
            return holder
        return run.apply(operators.index, (holder, key), "`[]`", line)

    return finish


def _subscript(c: Compiler, node: ast.Subscript) -> Code:
    holder, key, index = c(node.value), c(node.slice), indexer(node.lineno)
    if holder.waits or not isinstance(node.slice, ast.Constant) or type(name := node.slice.value) is not str:
        return strict([holder, key], index)
    read, literal = holder.go, c.literal

    def field(run: Execution, scope: Scope) -> Any:  # `row["name"]` is most of what programs do
        data, around = value = read(run, scope)
        if type(data) is not Dict or data.order or not (item := data.get(name)):
            return index(run, value, (name, literal))
        return item[0], join(join(around, literal), item[1]) if item[1] else join(around, literal)

    return Code(field, False)


def _slice(c: Compiler, node: ast.Slice) -> Code:
    def op(run: Execution, *bounds: Value) -> Value:
        made = slice(*map(run.plain, bounds))
        made.indices(0)  # refuses what is not a whole number
        return made, run.seen

    return operation(op, "a slice", node.lineno, c(node.lower), c(node.upper), c(node.step))


def _callee(c: Compiler, node: ast.Name) -> Code:
    """A call finds the tool or the built-in, unless the variable of that name holds a function."""
    name, holder, variable = node.id, c.holder(node.id), c(node).go

    def go(run: Execution, scope: Scope) -> Any:
        value = holder(run, scope).get(name)
        if value and isinstance(value[0], CALLABLE):
            return value
        return _given(run, name, c.literal) or variable(run, scope)

    return Code(go, False)


async def _call_again(again: Code, scope: Scope, run: Execution, *arguments: Any) -> Value:
    """Only this call is meant twice, and not those that gave its arguments. Only the built-in `again` says so."""
    outer, run.again = run.again, run.again or again.go(run, scope)[0] is library.BUILT_INS["again"]
    try:
        return await call(run, *arguments)
    finally:
        run.again = outer


def _call(c: Compiler, node: ast.Call, again: Code | None = None) -> Code:
    func, line, site = node.func, node.lineno, next(c.sites)
    if isinstance(func, ast.Name) and func.id == "will_use":
        return constant(NOTHING)
    method = func.attr if isinstance(func, ast.Attribute) else None
    head = (
        _callee(c, func) if isinstance(func, ast.Name) else c(func.value if isinstance(func, ast.Attribute) else func)
    )
    by_type = {kind: table[method] for kind, table in methods.METHODS.items() if method in table}
    starred = any(isinstance(each, ast.Starred) for each in node.args)
    match node:
        case ast.Call(ast.Name("again"), [ast.Call() as repeated]):
            parts = [_call(c, repeated, head)]
        case _ if starred:
            parts = [_spread(c, node.args, lambda run, items: (items, NONE), line)]
        case _:
            parts = [c(it) for it in node.args]
    words = [(word.arg, c(word.value)) for word in node.keywords]
    given = [*enumerate([] if starred else node.args), *((word.arg, word.value) for word in node.keywords)]
    literals = {at for at, it in given if not any(isinstance(part, ast.Name) for part in ast.walk(it))}

    async def go(run: Execution, scope: Scope) -> Value:
        callee = await head.go(run, scope) if head.waits else head.go(run, scope)
        builtin = by_type.get(type(callee[0]))
        if method and not builtin:
            callee = run.apply(partial(_method, method), (callee,), "", line)
        named: dict[str, Value] = {}
        values, path = [], run.path
        for part, waits in parts:
            values.append(await part(run, scope) if waits else part(run, scope))
        try:
            for name, (part, waits) in words:
                _name_argument(run, named, name, await part(run, scope) if waits else part(run, scope), c.literal)
            if starred and (values := values[0][0]) is UNKNOWN:
                raise NotKnown
        except NotKnown:
            raise Undecidable(line) from None
        run.path = (path, site, None)
        if c.program is run.allowance.program:
            run.line = line
        try:
            if builtin:
                return await call_builtin(run, builtin, [callee, *values], named)
            if again:
                return await _call_again(again, scope, run, callee, values, named, literals)
            return await call(run, callee, values, named, literals)
        except ProgramError as error:
            error.line = error.line or line
            raise
        finally:
            run.path = path

    return Code(go)


def _method(name: str, run: Execution, holder: Value) -> Value:
    """What is called by `holder.name(...)`, where the tables have no such method."""
    if type(run.open(holder)) in (Builtin, Function):
        return library.attribute(run, holder, (name, NONE))
    raise methods.missing(run, holder, (name, NONE))


def _name_argument(run: Execution, named: dict[str, Value], name: str | None, value: Value, literal: Sources) -> None:
    """Each named argument takes the sources of its name too."""
    if name is None:
        run.seen = NONE
        if not isinstance(run.open(value), Dict) or not all(type(key) is str for key in value[0]):
            raise run.fail("TypeError", "`**` takes a dict with texts as keys, not {}", value)
        run.room_for_items(len(value[0]))
        for key, item in value[0].items():
            _name_argument(run, named, key, item, run.seen)
    elif name in named:
        raise run.fail("TypeError", "an argument is given twice")
    else:
        named[name] = gaining(value, literal)


RULES: dict[type, Callable[[Compiler, Any], Code]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.List: _sequence,
    ast.Tuple: _sequence,
    ast.Set: lambda c, node: _spread(c, node.elts, operators.make_set, node.lineno),
    ast.Dict: _dict,
    ast.JoinedStr: lambda c, node: operation(text.spliced, "an f-string", node.lineno, *map(c, node.values)),
    ast.FormattedValue: _formatted,
    ast.BinOp: lambda c, node: strict([c(node.left), c(node.right)], binary(SIGNS[type(node.op)], node.lineno)),
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Attribute: lambda c, node: operation(
        library.attribute, "`.`", node.lineno, c(node.value), constant((node.attr, c.literal))
    ),
    ast.Call: _call,
}
