"""From expressions to closures. Each takes an `Execution` and a scope, and gives a value."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from planner_core.core.sources import NONE, Sources, join
from planner_core.program import library, methods, objects, operators, text
from planner_core.program.boundary import ProgramError, Refused, Undecidable
from planner_core.program.calls import CALLABLE, CALLERS, call_other, drain
from planner_core.program.containers import Dict, Iter, List, Set, Tuple
from planner_core.program.facts import Facts, Reach, facts_of, names_in
from planner_core.program.iterators import up_to
from planner_core.program.lowering import Ended, Give, exits
from planner_core.program.objects import attribute
from planner_core.program.operators import NATIVE, SIGNS, binary
from planner_core.program.run import MAX_BITS, Execution
from planner_core.program.values import NOTHING, NUMBERS, UNKNOWN, Builtin, Class, NotKnown, Op, Scope, Value, gaining


class Code(NamedTuple):
    go: Op
    waits: bool = True  # `go` is a coroutine function


@dataclass(frozen=True)
class Compiler:
    """Where in a program we are."""

    rules: dict[type, Callable[[Compiler, Any], Code]]
    reach: Reach
    literal: Sources
    program: object  # None for the prelude
    sites: dict[ast.AST, int]
    places: dict[str, int] = field(default_factory=dict)  # how many scopes out each name is, if it is not global
    in_function: bool = False
    in_generator: bool = False
    skippable: dict[tuple[ast.AST, int], Any] = field(default_factory=dict)

    def __call__(self, node: ast.AST | None) -> Code:
        return constant(NOTHING) if node is None else self.rules[type(node)](self, node)

    def within(self, own: Iterable[str], outer: dict[str, bool], in_generator: bool) -> Compiler:
        places = {name: depth + 1 for name, depth in self.places.items() if not outer.get(name)}
        return replace(self, places=places | dict.fromkeys(own, 0), in_function=True, in_generator=in_generator)

    def holder(self, name: str) -> Callable[[Execution, Scope], Scope]:
        """How to find the scope that has a variable."""
        depth = self.places.get(name)

        def outer(run: Execution, scope: Scope) -> Scope:
            for _ in range(depth or 0):
                scope = scope[""]
            return scope

        return (lambda run, scope: run.variables) if depth is None else outer

    def through(self, facts: Facts) -> Facts:
        facts.local_calls |= facts.calls & self.places.keys()
        return self.reach.through(facts)

    def skip(self, run: Execution, scope: Scope, at: ast.expr | ast.stmt, *branches: ast.AST) -> Value:
        """Pass over code that an unknown condition may or may not run, if all that it does is set variables."""
        if (key := (at, len(branches))) not in self.skippable:
            self.skippable[key] = self._only_sets(branches)
        if (own := self.skippable[key]) is NotKnown:  # for the loop, the generator or the built-in to deal with
            raise NotKnown
        if own is None:
            raise Undecidable(at.lineno)
        if any(type(self.holder(name)(run, scope).get(name, NOTHING)[0]) is Iter for name in own.reads):
            raise Undecidable(at.lineno)  # to read an iterator changes it
        sources = join(run.seen, run.control)

        def forget(run: Execution, scope: Scope) -> None:
            if run.later is not None:
                run.later.append([forget, sources])
            for name in own.changes if run.later is None else ():
                run.forget(self.holder(name)(run, scope).get(name, NOTHING))
            for name in sorted(own.assigns):
                self.holder(name)(run, scope)[name] = UNKNOWN, sources

        forget(run, scope)
        return UNKNOWN, sources

    def _only_sets(self, branches: Sequence[ast.AST]) -> Any:
        own, jumps = facts_of(*branches), set(map(type, exits(*branches)))
        if jumps & {Give, Ended} or not self.program:
            return NotKnown
        whole, called = self.reach.through(own), self.reach.through(Facts(reads=own.reads, calls=own.calls))
        if jumps or self.reach.outside_calls(whole) or whole.opaque or "answer" in whole.calls or called.mutates:
            return None
        own.changes |= names_in(*(it.target for each in branches for it in ast.walk(each) if type(it) is ast.AugAssign))
        return own


def settle(run: Execution, scope: Scope, names: set[str], start: int) -> None:
    """Code that sets these names has stopped where the present control chose."""
    run.changed += [(scope, name) for name in names]
    run.stopped(start, run.control)


def constant(value: Value) -> Code:
    return Code(lambda run, scope: value, False)


def strict(parts: Sequence[Code], finish: Op) -> Code:
    """Evaluate all the parts in order, then `finish(run, *values)`. It waits only if a part does."""
    if any(part.waits for part in parts):

        async def slowly(run: Execution, scope: Scope) -> Any:
            return finish(run, *[await go(run, scope) if waits else go(run, scope) for go, waits in parts])

        return Code(slowly)
    if len(parts) == 1:
        only = parts[0].go
        return Code(lambda run, scope: finish(run, only(run, scope)), False)
    if len(parts) == 2:
        first, second = parts[0].go, parts[1].go
        return Code(lambda run, scope: finish(run, first(run, scope), second(run, scope)), False)
    return Code(lambda run, scope: finish(run, *[go(run, scope) for go, _ in parts]), False)


def operation(op: Op, name: str, line: int, *parts: Code) -> Code:
    return strict(parts, lambda run, *values: run.apply(op, values, name, line))


def _constant(c: Compiler, node: ast.Constant) -> Code:
    if type(node.value) is int and node.value.bit_length() > MAX_BITS:
        return operation(lambda run: run.made(node.value), "", node.lineno)
    return constant((node.value, NONE if isinstance(node.value, Builtin | Class) else c.literal))


def _given(run: Execution, name: str, literal: Sources) -> Value | None:
    """What a name means when no variable has it."""
    if name in run.world.outside:
        return run.world.outside[name], NONE
    if name in library.CLOCK:
        return run.world.now if name == "now" else run.world.now.date(), NONE
    if name in library.BUILT_INS:
        return (data := library.BUILT_INS[name]), NONE if isinstance(data, Builtin | Class) else literal
    return None


def _name(c: Compiler, node: ast.Name) -> Code:
    name, holder, depth = node.id, c.holder(node.id), c.places.get(node.id)
    if depth is None and not c.program:
        return constant((library.PRELUDE.get(name) or library.BUILT_INS[name], NONE))

    def go(run: Execution, scope: Scope) -> Any:
        if run.growing:
            run.growing.pop(name, None)
        try:
            return (scope if depth == 0 else run.variables if depth is None else holder(run, scope))[name]
        except KeyError:
            given = _given(run, name, c.literal) if depth is None else None
        if given is None or (name in c.reach.variables and name in run.world.outside):
            raise Refused(f"`{name}` has no value yet: assign it on every path", node.lineno, "NameError")
        return given

    return Code(go, False)


def _starred(c: Compiler, node: ast.Starred) -> Code:
    code, waits = c(node.value)

    async def go(run: Execution, scope: Scope) -> Value:
        value = await code(run, scope) if waits else code(run, scope)
        try:
            return await drain(run, value)
        except NotKnown:
            return UNKNOWN, run.seen

    return Code(go)


def _display(c: Compiler, nodes: Sequence[ast.expr], kind: Any, line: int) -> Code:
    """The items of a list, a tuple, a set or a call, of which some may have a `*`."""
    stars, parts = [isinstance(node, ast.Starred) for node in nodes], [c(node) for node in nodes]
    if kind is not Set and not any(stars):
        return strict(parts, lambda run, *items: (kind(items), NONE))

    def op(run: Execution, *values: Value) -> Value:
        spread = (run.items(value) if star else [value] for value, star in zip(values, stars, strict=True))
        items = list(itertools.chain.from_iterable(spread))
        return operators.make_set(run, items) if kind is Set else run.collected(kind(items))

    return operation(op, "`*`", line, *parts)


def _dict(c: Compiler, node: ast.Dict) -> Code:
    def op(run: Execution, *values: Value) -> Value:
        entries = []
        for written, key, item in zip(node.keys, values[::2], values[1::2], strict=True):
            if written is None and not isinstance(run.open(item), Dict):
                raise run.fail("TypeError", "`**` takes a dict, not {}", item)
            entries += [(key, item)] if written else operators.pairs(run, item)
        return operators.fill(run, Dict(), entries)

    return operation(op, "a dict", node.lineno, *map(c, itertools.chain(*zip(node.keys, node.values, strict=True))))


def _formatted(c: Compiler, node: ast.FormattedValue) -> Code:
    convert = node.conversion > 0 and text.CONVERSIONS[chr(node.conversion)]

    def op(run: Execution, value: Value, spec: Value | None = None) -> Value:
        return text.formatted(run, run.made(text.as_text(run, value, convert)) if convert else value, spec)

    return operation(op, "an f-string", node.lineno, *(c(part) for part in (node.value, node.format_spec) if part))


def _unary(c: Compiler, node: ast.UnaryOp) -> Code:
    if isinstance(node.op, ast.Not):
        return strict([c(node.operand)], lambda run, it: (UNKNOWN if (b := run.truth(it)) is None else not b, run.seen))
    sign, native = SIGNS[type(node.op)], NATIVE[type(node.op)]

    def finish(run: Execution, value: Value) -> Value:
        if type(value[0]) in NUMBERS and sign != "~":
            return native(value[0]), value[1]
        return run.apply(lambda run, value: run.made(native(run.plain(value))), (value,), f"`{sign}`", node.lineno)

    return strict([c(node.operand)], finish)


def _compare(c: Compiler, node: ast.Compare) -> Code:
    first, others = c(node.left), [c(each) for each in node.comparators]
    tests = [operators.comparison(type(kind), node.lineno) for kind in node.ops]
    searches = [isinstance(kind, ast.In | ast.NotIn) for kind in node.ops]
    if searches == [False]:
        return strict([first, *others], tests[0])

    async def go(run: Execution, scope: Scope) -> Value:
        left, sources = await first.go(run, scope) if first.waits else first.go(run, scope), NONE
        for at, (other, waits) in enumerate(others):
            control, run.control = run.control, join(run.control, sources)
            right, run.control = await other(run, scope) if waits else other(run, scope), control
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


def _choice(c: Compiler, node: ast.expr, tested: ast.expr, *ways: ast.expr | None) -> Code:
    """One way for false, and one for true. A missing way gives the tested value, as in `and` and `or`."""
    (test, waits), branches = c(tested), [way and c(way) for way in ways]

    async def go(run: Execution, scope: Scope) -> Value:
        value = await test(run, scope) if waits else test(run, scope)
        if (verdict := run.truth(value)) is None:
            return c.skip(run, scope, node, *filter(None, ways))
        sources, control = run.seen, run.control
        if branch := branches[verdict]:
            run.control = join(control, sources)
            value, run.control = await branch.go(run, scope) if branch.waits else branch.go(run, scope), control
        return gaining(value, sources)

    return Code(go)


def _boolean(c: Compiler, node: ast.BoolOp) -> Code:
    halves = node.values[: len(node.values) // 2], node.values[len(node.values) // 2 :]
    left, right = (ast.copy_location(ast.BoolOp(node.op, it), node) if it[1:] else it[0] for it in halves)
    return _choice(c, node, left, *((right, None) if isinstance(node.op, ast.Or) else (None, right)))


def _subscript(c: Compiler, node: ast.Subscript) -> Code:
    whole = operation(operators.index, "`[]`", node.lineno, holder := c(node.value), c(node.slice))
    if holder.waits or not isinstance(node.slice, ast.Constant) or type(name := node.slice.value) is not str:
        return whole
    read, literal = holder.go, c.literal

    def field(run: Execution, scope: Scope) -> Any:  # `row["name"]` is most of what programs do
        data, around = value = read(run, scope)
        if type(data) is not Dict or data.order or not (item := data.get(name)):
            return run.apply(operators.index, (value, (name, literal)), "`[]`", node.lineno)
        return item[0], join(join(around, literal), item[1]) if item[1] else join(around, literal)

    return Code(field, False)


def _callee(c: Compiler, node: ast.expr) -> Code:
    """A call finds the tool or the built-in, unless the variable of that name holds a function."""
    if not isinstance(node, ast.Name) or not c.program:
        return c(node.value if isinstance(node, ast.Attribute) else node)
    name, holder, variable = node.id, c.holder(node.id), c(node).go

    def go(run: Execution, scope: Scope) -> Any:
        value = holder(run, scope).get(name)
        if value and isinstance(value[0], CALLABLE):
            return value
        return _given(run, name, c.literal) or variable(run, scope)

    return Code(go, False)


def _spread(c: Compiler, node: ast.Call) -> Op:
    """The arguments of a call with a `*` or a `**`. Each named one takes the sources of its name too.

    With them come the sources of their number and names, which choose what the call does.
    """
    spread, waits = _display(c, node.args, List, node.lineno)
    words = [(word.arg, *c(word.value)) for word in node.keywords]

    async def go(run: Execution, scope: Scope) -> Any:
        values, named = await spread(run, scope) if waits else spread(run, scope), {}
        try:
            run.seen = NONE
            values, chosen_by = list(run.open(values)), run.seen
            for name, part, part_waits in words:
                value, run.seen = await part(run, scope) if part_waits else part(run, scope), NONE
                if not name and not (isinstance(run.open(value), Dict) and all(type(it) is str for it in value[0])):
                    raise run.fail("TypeError", "`**` takes a dict with texts as keys, not {}", value)
                for (key, _), item in [((name, NONE), value)] if name else operators.pairs(run, value):
                    if key in named:
                        raise run.fail("TypeError", "an argument is given twice")
                    named[key] = gaining(item, c.literal if name else run.seen)
                chosen_by = join(chosen_by, run.seen)
            return values, named, chosen_by
        except NotKnown:
            raise Undecidable(node.lineno) from None

    return go


def _call(c: Compiler, node: ast.Call, again: Op | None = None) -> Code:
    func, line, site, program = node.func, node.lineno, c.sites[node], c.program
    if isinstance(func, ast.Name) and func.id == "will_use":
        return constant(NOTHING)
    head, head_waits = _callee(c, func)
    method = (func.attr, NONE) if isinstance(func, ast.Attribute) else None
    by_type = {kind: (it[method[0]], NONE) for kind, it in methods.METHODS.items() if method and method[0] in it}
    starred = any(isinstance(each, ast.Starred) for each in node.args)
    arguments = _spread(c, node) if starred or not all(word.arg for word in node.keywords) else None
    words = [] if arguments else [(word.arg, *c(word.value)) for word in node.keywords]
    match node:
        case ast.Call(ast.Name("again"), [ast.Call() as repeated], []):
            parts = [_call(c, repeated, head)]
        case _:
            parts = [] if arguments else [c(it) for it in node.args]
    given = [*enumerate([] if starred else node.args), *((word.arg, word.value) for word in node.keywords)]
    literals = {at for at, it in given if not any(isinstance(part, ast.Name) for part in ast.walk(it))}
    calls_back = not program and isinstance(func, ast.Name) and func.id in c.places

    async def go(run: Execution, scope: Scope) -> Any:
        callee = await head(run, scope) if head_waits else head(run, scope)
        values, named, path = [], {}, run.path
        if method and (builtin := by_type.get(type(callee[0]))):
            values, callee = [callee], builtin
        elif method:
            callee = run.apply(objects.method, (callee, method), "", line)
        for part, waits in parts:
            values.append(await part(run, scope) if waits else part(run, scope))
        for name, part, waits in words:
            named[name] = gaining(await part(run, scope) if waits else part(run, scope), c.literal)
        if arguments:
            more, named, chosen_by = await arguments(run, scope)
            values, callee = values + more, gaining(callee, chosen_by)
        if program:
            run.path, run.line = (path, site, None), line if program is run.allowance.program else run.line
        elif calls_back and path:  # each call that a built-in makes is a round of the built-in's site
            scope["<calls>"] = count = scope.get("<calls>", -1) + 1
            run.path = path[0], path[1], count
        if again:  # only this call is meant twice, and not those that gave its arguments
            outer, run.again = run.again, run.again or again(run, scope)[0] is library.BUILT_INS["again"]
        try:
            return await CALLERS.get(type(callee[0]), call_other)(run, callee, values, named, literals)
        except ProgramError as error:
            error.line = error.line or line
            raise
        finally:
            run.path = path
            if again:
                run.again = outer

    return Code(go)


RULES: dict[type, Callable[[Compiler, Any], Code]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.Starred: _starred,
    ast.List: lambda c, node: _display(c, node.elts, List, node.lineno),
    ast.Tuple: lambda c, node: _display(c, node.elts, Tuple, node.lineno),
    ast.Set: lambda c, node: _display(c, node.elts, Set, node.lineno),
    ast.Dict: _dict,
    ast.JoinedStr: lambda c, node: operation(text.spliced, "an f-string", node.lineno, *map(c, node.values)),
    ast.FormattedValue: _formatted,
    ast.BinOp: lambda c, node: strict([c(node.left), c(node.right)], binary(type(node.op), node.lineno)),
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: lambda c, node: _choice(c, node, node.test, node.orelse, node.body),
    ast.Subscript: _subscript,
    ast.Slice: lambda c, it: operation(operators.slice_of, "a slice", it.lineno, c(it.lower), c(it.upper), c(it.step)),
    ast.Attribute: lambda c, it: operation(attribute, "`.`", it.lineno, c(it.value), constant((it.attr, c.literal))),
    ast.Call: _call,
}
