"""From expressions to closures. Each is a coroutine function that takes an `Execution` and a scope."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeAlias

from planner_core.core.sources import NONE, Sources, join
from planner_core.program import library, methods, operators, text
from planner_core.program.boundary import ProgramError, Refused, Undecidable
from planner_core.program.calls import CALLABLE, CALLERS, call_other, listed
from planner_core.program.containers import Dict, Iter, List, Set, Tuple, holding
from planner_core.program.facts import Facts, Reach, facts_of, names_in
from planner_core.program.iterators import decided, up_to
from planner_core.program.lowering import Ended, Give, exits
from planner_core.program.run import MAX_BITS, Execution, in_round
from planner_core.program.values import NOTHING, NUMBERS, UNKNOWN, Builtin, NotKnown, Op, Scope, Value, gaining

Code: TypeAlias = Callable[[Execution, Scope], Awaitable[Any]]


@dataclass(frozen=True)
class Compiler:
    """Where in a program we are."""

    rules: dict[type, Callable[[Compiler, Any], Code]]
    reach: Reach
    given: dict[str, Any]  # what each name means when no variable has it
    literal: Sources
    program: object  # None for the prelude
    sites: dict[ast.AST, int]
    places: dict[str, int] = field(default_factory=dict)  # how many scopes out each name is, if it is not global
    in_function: bool = False
    in_generator: bool = False

    def __call__(self, node: ast.AST | None) -> Code:
        return constant(NOTHING) if node is None else self.rules[type(node)](self, node)

    def within(self, own: Iterable[str], outer: dict[str, bool], in_generator: bool) -> Compiler:
        places = {name: depth + 1 for name, depth in self.places.items() if not outer.get(name)}
        return replace(self, places=places | dict.fromkeys(own, 0), in_function=True, in_generator=in_generator)

    def owns(self, name: str) -> bool:
        """Whether a variable is in the present scope."""
        return not self.in_function or self.places.get(name) == 0

    def holder(self, run: Execution, scope: Scope, name: str) -> Scope:
        """The scope that has a variable."""
        if (depth := self.places.get(name)) is None:
            return run.variables
        while depth:
            scope, depth = scope[""], depth - 1
        return scope

    def changing(self, run: Execution, scope: Scope, name: str) -> Scope:
        """The scope that has a variable, ready for a change to it."""
        if not self.owns(name):
            scope = self.holder(run, scope, name)
            if run.later is None:  # otherwise the prelude has made it for this very item
                run.touch(scope)
            run.changed.append((scope, name))
        return scope

    def through(self, facts: Facts) -> Facts:
        facts.local_calls |= facts.calls & self.places.keys()
        return self.reach.through(facts)


def skipping(c: Compiler, line: int, *branches: ast.AST) -> Callable[[Execution, Scope], Value]:
    """How a rehearsal passes over code that an unknown condition may or may not run, if it only sets variables."""

    @cache
    def only_sets() -> Facts | None:
        own, jumps = facts_of(*branches), set(map(type, exits(*branches)))
        if jumps & {Give, Ended} or not c.program:  # for the loop, the generator or the built-in to deal with
            raise NotKnown
        whole, called = c.reach.through(own), c.reach.through(Facts(reads=own.reads, calls=own.calls))
        if jumps or c.reach.outside_calls(whole) or whole.opaque or "answer" in whole.calls or called.mutates:
            return None
        own.changes |= names_in(*(it.target for each in branches for it in ast.walk(each) if type(it) is ast.AugAssign))
        return own

    def forget(run: Execution, scope: Scope, own: Facts, sources: Sources) -> None:
        if run.later is not None:
            run.later.append([forget, sources, own, sources])
        for name in own.changes if run.later is None else ():
            run.forget(c.holder(run, scope, name).get(name, NOTHING))
        for name in sorted(own.assigns):
            c.holder(run, scope, name)[name] = UNKNOWN, sources

    def skip(run: Execution, scope: Scope) -> Value:
        own, sources = only_sets(), join(run.seen, run.control)
        if own is None or any(type(c.holder(run, scope, it).get(it, NOTHING)[0]) is Iter for it in own.reads):
            raise Undecidable(line)  # to read an iterator changes it
        forget(run, scope, own, sources)
        return UNKNOWN, sources

    return skip


def constant(result: Any) -> Code:
    async def go(run: Execution, scope: Scope) -> Any:
        return result

    return go


def operation(op: Op, name: str, line: int, *parts: Code, mutates: bool = False) -> Code:
    """Evaluate all the parts in order, and apply `op` to their values."""

    async def go(run: Execution, scope: Scope) -> Value:
        values = []
        for part in parts:
            values.append(await part(run, scope))
        return run.apply(op, values, name, line, mutates)

    return go


def _literal(c: Compiler, node: ast.expr) -> Value | None:
    """The value of a constant, unless it is too large to have one."""
    if not isinstance(node, ast.Constant) or (type(node.value) is int and node.value.bit_length() > MAX_BITS):
        return None
    return node.value, NONE if isinstance(node.value, Builtin) else c.literal


def _constant(c: Compiler, node: ast.Constant) -> Code:
    value = _literal(c, node)
    return constant(value) if value else operation(lambda run: run.made(node.value), "", node.lineno)


def _given(c: Compiler, name: str) -> Value | None:
    """A tool, a built-in or the clock. A word such as `true` is a literal."""
    if name not in c.given:
        return None
    return (data := c.given[name]), NONE if isinstance(data, CALLABLE) or name in library.CLOCK else c.literal


def _name(c: Compiler, node: ast.Name) -> Code:
    name, depth = node.id, c.places.get(node.id)
    given = _given(c, name) if depth is None else None
    if given and not c.program:
        return constant(given)

    async def go(run: Execution, scope: Scope) -> Any:
        if run.growing:
            run.growing.pop(name, None)
        if value := (scope if depth == 0 else c.holder(run, scope, name) if depth else run.variables).get(name):
            return value
        if given is None or (name in c.reach.variables and name in c.reach.outside):
            raise Refused(f"`{name}` has no value yet: assign it on every path", node.lineno, "NameError")
        return given

    return go


def _starred(c: Compiler, node: ast.Starred) -> Code:
    """It gives a list, which the display or the call around it spreads out."""
    part = c(node.value)

    async def go(run: Execution, scope: Scope) -> Value:
        value = await part(run, scope)
        try:
            return await listed(run, value)
        except NotKnown:
            return UNKNOWN, run.seen

    return go


def _display(kind: Any, c: Compiler, node: ast.List | ast.Tuple | ast.Set) -> Code:
    stars = [isinstance(each, ast.Starred) for each in node.elts]

    async def empty(run: Execution, scope: Scope) -> Value:
        return kind(), NONE

    def op(run: Execution, *values: Value) -> Value:
        if True in stars:
            spread = (run.items(value) if star else [value] for value, star in zip(values, stars, strict=True))
            values = tuple(itertools.chain.from_iterable(spread))
        return Set(map(run.key, values)) if kind is Set else holding(kind, values), run.seen

    return operation(op, "`*`", node.lineno, *map(c, node.elts)) if stars else empty


def _dict(c: Compiler, node: ast.Dict) -> Code:
    def as_it_is_now(run: Execution, value: Value) -> Value:  # a later part may change what `**` was given
        return operators.copied(run, value) if isinstance(value[0], Dict) else value

    def op(run: Execution, *values: Value) -> Value:
        made = Dict()
        for written, key, item in zip(node.keys, values[::2], values[1::2], strict=True):
            for entry in [(key, item)] if written else operators.pairs(run, item):
                operators.set_entry(run, made, *entry)
        return made, run.seen

    parts = []
    for key, item in zip(node.keys, node.values, strict=True):
        parts += [c(key), c(item) if key else operation(as_it_is_now, "`**`", node.lineno, c(item))]
    return operation(op, "a dict", node.lineno, *parts)


def _formatted(c: Compiler, node: ast.FormattedValue) -> Code:
    convert = node.conversion > 0 and text.CONVERSIONS[chr(node.conversion)]

    def op(run: Execution, value: Value, spec: Value | None = None) -> Value:
        return text.formatted(run, run.made(text.as_text(run, value, convert)) if convert else value, spec)

    return operation(op, "an f-string", node.lineno, *(c(part) for part in (node.value, node.format_spec) if part))


def _unary(c: Compiler, node: ast.UnaryOp) -> Code:
    operand, kind = c(node.operand), type(node.op)

    def op(run: Execution, value: Value) -> Value:
        return run.made(not decided(run, value) if kind is ast.Not else operators.NATIVE[kind](run.read(value)))

    async def go(run: Execution, scope: Scope) -> Value:
        data, sources = value = await operand(run, scope)
        if kind is ast.USub and type(data) in NUMBERS:
            return -data, sources
        return run.apply(op, (value,), f"`{operators.SIGNS[kind]}`", node.lineno)

    return go


def _binary(c: Compiler, kind: ast.AST, first: ast.expr, second: ast.expr) -> Code:
    apply, left, right = operators.binary(type(kind), first.lineno), c(first), c(second)
    literal = _literal(c, second)

    async def go(run: Execution, scope: Scope) -> Any:
        return apply(run, await left(run, scope), literal or await right(run, scope))

    return go


def _compare(c: Compiler, node: ast.Compare) -> Code:
    searches = [isinstance(kind, ast.In | ast.NotIn) for kind in node.ops]
    if searches == [False]:
        return _binary(c, node.ops[0], node.left, node.comparators[0])
    first, others = c(node.left), [c(each) for each in node.comparators]
    tests = [operators.binary(type(kind), node.lineno) for kind in node.ops]
    skip_after = cache(lambda at: skipping(c, node.lineno, *node.comparators[at + 1 :]))

    async def go(run: Execution, scope: Scope) -> Value:
        left, sources, control = await first(run, scope), NONE, run.control
        for at, other in enumerate(others):
            run.control = join(control, sources)
            right, run.control = await other(run, scope), control
            if searches[at] and type(right[0]) is Iter:
                right = await up_to(run, left, right)
            verdict, more = tests[at](run, left, right)
            left, sources = right, join(sources, more)
            if verdict is UNKNOWN:
                return skip_after(at)(run, scope)
            if not verdict:
                break
        return verdict, sources

    return go


def _choice(c: Compiler, tested: ast.expr, *ways: ast.expr | None) -> Code:
    """One way for false, and one for true. A missing way gives the tested value, as in `and` and `or`."""
    test, branches, skip = c(tested), [way and c(way) for way in ways], skipping(c, tested.lineno, *filter(None, ways))

    async def go(run: Execution, scope: Scope) -> Value:
        verdict, sources = value = await test(run, scope)
        if type(verdict) is not bool:
            if (verdict := run.truth(value)) is None:
                return skip(run, scope)
            sources = run.seen
        if branch := branches[verdict]:
            control = run.control
            run.control = sources if control <= sources else join(control, sources)
            value, run.control = await branch(run, scope), control
        return value if value[1] is sources else gaining(value, sources)

    return go


def _boolean(c: Compiler, node: ast.BoolOp) -> Code:
    halves = node.values[: len(node.values) // 2], node.values[len(node.values) // 2 :]
    left, right = (ast.copy_location(ast.BoolOp(node.op, it), node) if it[1:] else it[0] for it in halves)
    return _choice(c, left, right, None) if isinstance(node.op, ast.Or) else _choice(c, left, None, right)


def _subscript(c: Compiler, node: ast.Subscript) -> Code:
    holder = c(node.value)
    if not isinstance(node.slice, ast.Constant) or type(name := node.slice.value) is not str:
        return operation(operators.index, "`[]`", node.lineno, holder, c(node.slice))

    own = node.value.id if isinstance(node.value, ast.Name) and c.owns(node.value.id) else None
    last, with_name = NONE, c.literal  # the sources of the last row, which the next will mostly share

    async def field(run: Execution, scope: Scope) -> Value:  # `row["name"]` is most of what programs do
        nonlocal last, with_name
        data, around = value = scope.get(own) or await holder(run, scope)
        if type(data) is Dict and name in data:
            if around is not last:
                last, with_name = around, join(around, c.literal)
            if data.sources or data.own:
                return data[name], join(join(with_name, data.sources), data.own.get(name, NONE))
            return data[name], with_name
        return run.apply(operators.index, (value, (name, c.literal)), "`[]`", node.lineno)

    return field


def _callee(c: Compiler, node: ast.expr) -> Code:
    """A call finds the tool or the built-in, unless the variable of that name holds a function."""
    if not isinstance(node, ast.Name) or not c.program:
        return c(node.value if isinstance(node, ast.Attribute) else node)
    name, variable, given = node.id, c(node), _given(c, node.id)

    async def go(run: Execution, scope: Scope) -> Any:
        value = (c.holder(run, scope, name) if name in c.places else run.variables).get(name)
        if value and isinstance(value[0], CALLABLE):
            return value
        return given or await variable(run, scope)

    return go


def _spread(run: Execution, how: str, value: Value, values: list[Value], named: Scope, line: int) -> Sources:
    """Add to a call's arguments what a `*` or a `**` gives. Their number and names choose what the call does."""
    run.seen = NONE
    try:
        values += run.items(value) if how == "*" else []
        entries = operators.pairs(run, value) if how == "**" else []
    except NotKnown:
        raise Undecidable(line) from None
    for (name, _), item in entries:
        if type(name) is not str or name in named:
            raise run.fail("TypeError", "`**` takes texts as keys, and no argument twice: not {}", value)
        named[name] = gaining(item, run.seen)
    return run.seen


def _arguments(c: Compiler, node: ast.Call) -> list[tuple[str, Code, bool]]:
    """How each is passed, its code, and whether it gains the control. One that is written out depends on nothing."""

    def reads(part: ast.expr) -> bool:
        return any(isinstance(it, ast.Name) for it in ast.walk(part))

    stars = [isinstance(it, ast.Starred) for it in node.args]  # with one, data chooses the places of all
    placed = [("*" * star, c(it), any(stars) or reads(it)) for it, star in zip(node.args, stars, strict=True)]
    return placed + [(it.arg or "**", c(it.value), not it.arg or reads(it.value)) for it in node.keywords]


def _call(c: Compiler, node: ast.Call, again: Code | None = None) -> Code:
    func, line, site, program = node.func, node.lineno, c.sites[node], c.program
    head, method = _callee(c, func), func.attr if isinstance(func, ast.Attribute) else ""
    by_type: dict[type, Value] = {kind: (it[method], NONE) for kind, it in methods.METHODS.items() if method in it}
    match node:
        case ast.Call(ast.Name("will_use")):
            return constant(NOTHING)
        case ast.Call(ast.Name("again"), [ast.Call() as repeated], []):
            parts = [("", _call(c, repeated, head), True)]
        case _:
            parts = _arguments(c, node)
    is_simple = method in methods.SIMPLE and not any(how for how, _, _ in parts)
    spreads = any(how in ("*", "**") for how, _, _ in parts)
    calls_back = not program and isinstance(func, ast.Name) and func.id in c.places

    async def go(run: Execution, scope: Scope) -> Any:
        callee = await head(run, scope)
        values: list[Value] = []
        if method and (builtin := by_type.get(type(callee[0]))):
            values, callee = [callee], builtin
            if is_simple:
                for _, part, _ in parts:
                    values.append(await part(run, scope))
                return run.apply(builtin[0].op, values, f"{method}()", line, builtin[0].mutates)
        elif method:
            callee = run.apply(methods.method, (callee, (method, NONE)), "`.`", line)
        named: Scope = {}
        for how, part, gains in parts:
            value = await part(run, scope)
            if gains and (callee[1] or not run.control <= value[1]):
                value = gaining(value, join(run.control, callee[1]))
            if not how:
                values.append(value)
            elif how in ("*", "**"):
                callee = gaining(callee, _spread(run, how, value, values, named, line))
            elif how in named:
                raise ProgramError("TypeError", "an argument is given twice", line, callee[1])
            else:
                named[how] = gaining(value, c.literal) if c.literal else value
        if spreads and (chosen_by := callee[1]):  # data has chosen which arguments there are, and their places
            values = [gaining(it, chosen_by) for it in values]
            named = {name: gaining(it, chosen_by) for name, it in named.items()}
        path, outer = run.path, run.again
        if program:
            run.path, run.line = (path, site, None), line if program is run.allowance.program else run.line
        elif calls_back:
            scope["<calls>"] = count = scope.get("<calls>", -1) + 1
            run.path = in_round(path, count)
        if again:  # only this call is meant twice, and not those that gave its arguments
            run.again = outer or (await again(run, scope))[0] is library.BUILT_INS["again"]
        try:
            return await CALLERS.get(type(callee[0]), call_other)(run, callee, values, named)
        except ProgramError as error:
            error.line = error.line or line
            raise
        finally:
            run.path, run.again = path, outer

    return go


RULES: dict[type, Callable[[Compiler, Any], Code]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.Starred: _starred,
    ast.List: partial(_display, List),
    ast.Tuple: partial(_display, Tuple),
    ast.Set: partial(_display, Set),
    ast.Dict: _dict,
    ast.JoinedStr: lambda c, node: operation(text.spliced, "an f-string", node.lineno, *map(c, node.values)),
    ast.FormattedValue: _formatted,
    ast.BinOp: lambda c, node: _binary(c, node.op, node.left, node.right),
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: lambda c, node: _choice(c, node.test, node.orelse, node.body),
    ast.Subscript: _subscript,
    ast.Attribute: lambda c, it: operation(
        methods.attribute, "`.`", it.lineno, c(it.value), constant((it.attr, c.literal))
    ),
    ast.Slice: lambda c, it: operation(operators.slice_of, "a slice", it.lineno, c(it.lower), c(it.upper), c(it.step)),
    ast.Call: _call,
}
