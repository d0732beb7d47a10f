"""From statements to closures. One that jumps gives a list: the value to return, or a marker such as `BREAK`.

A generator pauses by a jump. To go on, its code is entered from the top, and each statement goes straight to the part
that holds the `yield` at which its scope says it paused. So all its state is data, to be rolled back and copied.
"""

import ast
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, join
from planner_core.program import calls, expressions, iterators, objects, operators
from planner_core.program.batches import Passes, Sharing
from planner_core.program.boundary import TELLS, ProgramError, Refused, Struck, Undecidable
from planner_core.program.calls import AT, Cursor, Definition, cursor, drain, feed, generator, iterate, pull
from planner_core.program.containers import Iter, List
from planner_core.program.expressions import Code, Compiler, constant, settle, strict
from planner_core.program.facts import facts_of, names_in
from planner_core.program.lowering import FIRST, Def, Ended, Forever, Generate, Give, exits, yields
from planner_core.program.run import MAX_TEXT, Execution
from planner_core.program.values import NOTHING, UNKNOWN, Answered, Function, NotKnown, Op, Scope, Value, gaining

_WEIGHTS = {ast.Call: 8, ast.Load: 0, ast.Store: 0, ast.Name: 1, ast.Constant: 1, ast.Try: 20, Def: 8, Give: 6}
BREAK, CONTINUE, ENDED = ["break"], ["continue"], ["the test of `while` is false"]
_RESUMED: Value = ("the item at which the loop paused", NONE)


def _steps(*nodes: ast.AST) -> int:
    """What to charge for running this code once."""
    return 3 + sum(_WEIGHTS.get(type(each), 2) for node in nodes for each in ast.walk(node))


def block(c: Compiler, nodes: Sequence[ast.stmt]) -> Code:
    if len(nodes) == 1 and isinstance(nodes[0], ast.Expr | ast.If | Give):  # their errors have lines already
        return c(nodes[0])
    parts = [(*c(node), node.lineno) for node in nodes]
    starts = {it: at for at, node in enumerate(nodes) for it in yields(node)}

    async def go(run: Execution, scope: Scope) -> Any:
        for part, waits, line in parts[starts[scope[AT]] :] if starts and AT in scope else parts:
            try:
                if type(jump := await part(run, scope) if waits else part(run, scope)) is list:
                    return jump
            except ProgramError as error:
                error.line = error.line or line
                raise
        return None

    return Code(go)


def _changeable(c: Compiler, name: str) -> Op | None:
    """How to get the scope that has a variable ready for a change, unless it is the present one."""
    holder = c.holder(name)

    def outer(run: Execution, scope: Scope) -> Scope:
        if run.later is None:  # otherwise the prelude has made it for this very item
            run.touch(holder(run, scope))
        run.changed.append((holder(run, scope), name))
        return holder(run, scope)

    return outer if c.in_function and c.places.get(name) != 0 else None


def _target(c: Compiler, node: ast.expr) -> Code:
    """Code that takes a value as well, and assigns it."""
    if isinstance(node, ast.Name):
        name, outer = node.id, _changeable(c, node.id)

        def assign(run: Execution, scope: Scope, value: Value) -> None:
            scope = outer(run, scope) if outer else scope
            scope[name] = value if value[1] is run.control else gaining(value, run.control)

        return Code(assign, False)
    if isinstance(node, ast.List | ast.Tuple):
        return _unpack(c, node)
    (place, waits), _, put = _place(c, node)

    async def store(run: Execution, scope: Scope, value: Value) -> None:
        holder, key = await place(run, scope) if waits else place(run, scope)
        value = await drain(run, value) if type(key[0]) is slice else value
        run.apply(put, (holder, key, value), "`=`", node.lineno, mutates=True)

    return Code(store)


def _place(c: Compiler, node: ast.expr) -> tuple[Code, Op, Op]:
    """Code for the holder and the key of an item or an attribute, and how to get and to set it."""
    if isinstance(node, ast.Subscript):
        return strict([c(node.value), c(node.slice)], lambda run, *pair: pair), operators.index, operators.store
    assert isinstance(node, ast.Attribute)
    return strict([c(node.value)], lambda run, it: (it, (node.attr, c.literal))), objects.attribute, objects.store


def _unpack(c: Compiler, node: ast.List | ast.Tuple) -> Code:
    parts = [_target(c, each.value if isinstance(each, ast.Starred) else each) for each in node.elts]
    star = next((at for at, each in enumerate(node.elts) if isinstance(each, ast.Starred)), None)

    async def go(run: Execution, scope: Scope, value: Value) -> None:
        try:
            if type(value[0]) is Iter:  # with no `*`, Python takes one item too many at most
                source, taken = iterate(run, value), List()
                while (star is not None or len(taken) <= len(parts)) and (item := await pull(run, source, taken)):
                    taken.append(item)
                value = taken, NONE
            run.seen = NONE
            items = run.items(value)
        except NotKnown:
            items = [(UNKNOWN, value[1])] * len(parts)
        else:
            if star is not None and (end := len(items) - len(parts) + star + 1) >= star:
                items[star:end] = [run.collected(List(items[star:end]))]
            elif star is not None or len(items) != len(parts):
                many, got = ("too many", "") if len(items) > len(parts) else ("not enough", f", got {len(items)}")
                theirs = f"{many} values to unpack (expected {len(parts)}{got})", NONE
                raise run.fail("ValueError", f"{{}} cannot be unpacked into {len(parts)} names", value, argument=theirs)
        for (part, waits), item in zip(parts, items, strict=True):
            await part(run, scope, item) if waits else part(run, scope, item)

    return Code(go)


def _assign(c: Compiler, node: ast.Assign | ast.NamedExpr) -> Code:
    value, waits = c(node.value)
    targets = [_target(c, each) for each in (node.targets if isinstance(node, ast.Assign) else [node.target])]

    async def go(run: Execution, scope: Scope) -> Any:
        result = await value(run, scope) if waits else value(run, scope)
        for assign, assign_waits in targets:
            await assign(run, scope, result) if assign_waits else assign(run, scope, result)
        return result

    return Code(go)


def _augment(c: Compiler, node: ast.AugAssign) -> Code:
    name, line, adds = getattr(node.target, "id", ""), node.lineno, isinstance(node.op, ast.Add)
    (value, waits), combine = c(node.value), operators.binary(type(node.op), line, operators.in_place)

    async def operand(run: Execution, scope: Scope, old: Value) -> Value:
        more: Value = await value(run, scope) if waits else value(run, scope)
        try:
            if type(more[0]) is Iter and type(old[0]) is List and adds and run.later is None:
                await iterators.update(run, old, more)
                return List(), NONE
            return await drain(run, more) if type(more[0]) is Iter else more
        except NotKnown:
            return UNKNOWN, more[1]

    if not name:
        (place, place_waits), get, put = _place(c, node.target)

        async def on_item(run: Execution, scope: Scope) -> None:
            holder, key = await place(run, scope) if place_waits else place(run, scope)
            new = combine(run, old := run.apply(get, (holder, key), "`[]`", line), await operand(run, scope, old))
            run.apply(put, (holder, key, new), "`=`", line, mutates=True)

        return Code(on_item)
    read, outer = c(node.target).go, _changeable(c, name)

    def assign(run: Execution, scope: Scope, before: Any, more: Value) -> None:
        old: Value = before or scope[name]
        texts = adds and type(old[0]) is type(more[0]) is str and len(old[0]) + len(more[0]) <= MAX_TEXT
        if run.later is not None and c.program:
            if not texts:  # what would fail must fail now, before the rest of the item
                run.walk(more) if type(old[0]) is List and more[0] is not UNKNOWN else combine(run, old, more)
            run.defer(assign, None, more)
            return
        if texts and run.growing.get(name) is old:
            run.spend((len(more[0]) >> 3) + (len(old[0]) >> 10))  # the new text takes the old one's room
            new = old[0] + more[0], join(old[1], more[1])
        else:
            new = combine(run, old, more)
        (outer(run, scope) if outer else scope)[name] = new = gaining(new, run.control)
        if texts:
            run.growing[name] = new

    async def on_name(run: Execution, scope: Scope) -> None:
        old = scope.get(name) or read(run, scope)
        assign(run, scope, old, await operand(run, scope, old))

    return Code(on_name)


def _delete(c: Compiler, node: ast.expr) -> Code:
    if isinstance(node, ast.Name):
        read, outer = c(node).go, _changeable(c, node.id) or (lambda run, scope: scope)
        return Code(lambda run, scope: outer(run, scope).pop(node.id, None) or read(run, scope), False)
    if isinstance(node, ast.List | ast.Tuple):
        return strict([_delete(c, each) for each in node.elts], lambda run, *_: None)
    place, _, put = _place(c, node)
    return strict([place], lambda run, at: run.apply(put, at, "`del`", node.lineno, True))


def _if(c: Compiler, node: ast.If) -> Code:
    (test, waits), ways = c(node.test), [block(c, it) if it else None for it in (node.orelse, node.body)]
    jumps = any(type(it) is not Give for it in exits(node))  # then whether the code after it runs depends on the test
    chooses = c.in_generator and any(exits(node))  # which items there are
    in_body = yields(*node.body)

    async def go(run: Execution, scope: Scope) -> Any:
        control = run.control
        if chooses and AT in scope:
            verdict: Any = scope[AT] in in_body
        elif (verdict := run.truth(await test(run, scope) if waits else test(run, scope))) is None:
            c.skip(run, scope, node, *node.body, *node.orelse)
            return None
        else:
            run.control = join(control, run.seen)
            if chooses and run.seen is not run.making.order:
                run.making.order = join(run.making.order, run.seen)
        jump = (way := ways[verdict]) and (await way.go(run, scope) if way.waits else way.go(run, scope))
        if not jumps:
            run.control = control
        return jump

    return Code(go)


def _waiting(c: Compiler, nodes: Sequence[ast.stmt]) -> Op:
    """A block that is always awaited."""
    return block(c, nodes if len(nodes) != 1 else [*nodes, ast.copy_location(ast.Pass(), nodes[0])]).go


def _try(c: Compiler, node: ast.Try) -> Code:
    body, otherwise, finally_ = (_waiting(c, it) for it in (node.body, node.orelse, node.finalbody))
    handlers = [(each.type and c(each.type), each.name, _waiting(c, each.body)) for each in node.handlers]
    in_handlers, in_otherwise, jumps = yields(*node.handlers), yields(*node.orelse), any(exits(node))
    assigns = facts_of(*node.body).assigns

    async def handle(run: Execution, scope: Scope, error: ProgramError, start: int) -> Any:
        run.spend(60 + (len(error.message) >> 3))
        caught, outer, run.control = objects.caught(run, error), run.handling, join(run.control, error.sources)
        settle(run, scope, assigns, start)
        if jumps and c.in_generator:
            run.making.order = join(run.making.order, error.sources)
        for kinds, name, handler in handlers:
            wanted = kinds and (await kinds.go(run, scope) if kinds.waits else kinds.go(run, scope))
            if not wanted or wanted[0] is UNKNOWN or objects.is_a(run, caught, wanted):
                scope.update({name: (caught, join(run.control, c.literal))} if name else {})
                scope.update({node: error} if in_handlers else {})
                run.handling = error
                try:
                    return await handler(run, scope)
                finally:
                    run.handling = outer
                    scope.pop(name, None)
        raise error

    async def go(run: Execution, scope: Scope) -> Any:
        control, tries, ending, paused_at, start = run.control, run.tries, None, scope.get(AT), len(run.changed)
        try:
            try:
                run.tries += bool(handlers)
                if paused_at in in_handlers:
                    raise scope[node]
                jump = None if paused_at in in_otherwise else await body(run, scope)
            except ProgramError as error:
                run.tries = tries
                if isinstance(error, Refused):
                    raise
                jump = await handle(run, scope, error, start)
            else:
                run.tries = tries
                jump = jump or await otherwise(run, scope)
        except (ProgramError, Answered, Struck) as error:
            if isinstance(error, Refused):
                raise
            run.tries, jump, ending = tries, None, error
        if (last := await finally_(run, scope)) or ending is None:
            run.control = run.control if jumps else control
            return last or jump
        raise ending

    return Code(go)


def _raise(c: Compiler, node: ast.Raise) -> Code:
    def finish(run: Execution, value: Value) -> None:
        if node.exc is None:
            raise run.handling or run.fail("RuntimeError", "a bare `raise` belongs under `except`")
        run.apply(objects.throw, (value,), "`raise`", node.lineno)

    return strict([c(node.exc)], finish)


class Loop:
    """The passes of a `for` run here in order, or in `batches` as items. The prelude's are no loops of the program."""

    def __init__(self, c: Compiler, node: ast.For) -> None:
        self.c, self.node, self.site = c, node, c.sites[node] if c.program else 0
        self.source, self.body, self.otherwise = c(node.iter), block(c, node.body), _waiting(c, node.orelse)
        self.target = Code(lambda *_: None, False) if type(node) is Forever else _target(c, node.target)
        jumps = set(map(type, exits(*node.body)))
        self.cost = _steps(node.target, *node.body)
        self.leaves = bool(jumps - {ast.Continue, Give})  # whether a pass happens may depend on those before it
        self.yields, self.in_otherwise, self.jumps = Give in jumps, yields(*node.orelse), any(exits(node))
        self.assigns = facts_of(node.target, *node.body).assigns
        facts = facts_of(node.target, *node.body, bound=names_in(node.target), adds=set())
        self.sharing = Sharing(c, facts, self.leaves, node.lineno)

    async def go(self, run: Execution, scope: Scope) -> Any:
        node, path, control, source, jump, start = self.node, run.path, run.control, NOTHING, None, len(run.changed)
        try:
            if AT not in scope:
                source = await self.source.go(run, scope) if self.source.waits else self.source.go(run, scope)
                jump = await self.begin(run, scope, source)
            elif scope[AT] not in self.in_otherwise:
                jump = await self.rounds(run, scope, *scope[node])
        except NotKnown:
            if type(source[0]) is Iter and source[0].acts:  # the rest of it would have made calls
                raise Undecidable(node.lineno) from None
            run.control = control
            self.c.skip(run, scope, node, ast.For(node.target, ast.Constant(None), node.body, []), *node.orelse)
            return None
        finally:
            run.path = path
        if self.leaves:
            settle(run, scope, self.assigns, start)
        if jump is None or jump is ENDED:
            jump = await self.otherwise(run, scope) if node.orelse else None
        elif jump is BREAK:
            jump = None
        run.control = run.control if self.jumps else control
        return jump

    def begin(self, run: Execution, scope: Scope, source: Value) -> Any:
        if type(self.node) is Forever:
            return self.rounds(run, scope, itertools.repeat(NOTHING))
        if self.site and id(source[0]) in run.world.untyped:  # an MCP server sends a list of one text as that text
            raise run.refuse("a tool gave {}, and no list: loop over [it], or for its letters over list(it)", source)
        pauses = self.yields and not run.making.take
        if self.sharing.calls_out and not (run.hurried or pauses):
            return Passes(self, run, scope).go(source)
        return self.rounds(run, scope, self.items(run, source, pauses))

    def items(self, run: Execution, source: Value, pauses: bool = False) -> Cursor:
        items = iterate(run, source) if pauses else cursor(run, source)
        run.control = join(run.control, run.seen)
        if self.yields:
            run.making.extent = join(run.making.extent, run.seen)
        return items

    async def rounds(self, run: Execution, scope: Scope, items: Any, count: int = 0, item: Any = None) -> Any:
        """Run a pass for `item`, if it is given, and for each of any `items`, until one jumps out."""
        path, control, is_lazy = run.path, run.control, type(items) is Iter
        (assign, assign_waits), (body, waits) = self.target, self.body
        making = run.making if self.yields else None
        while item := item or (await pull(run, items, making) if is_lazy else next(items, None)):
            if run.spend(self.cost):
                await run.rest()
            if self.site:
                run.path = path, self.site, count
            if is_lazy:
                control = run.control = join(control, join(items.extent, items.order))
            try:
                if item is not _RESUMED:
                    await assign(run, scope, item) if assign_waits else assign(run, scope, item)
                if type(jump := await body(run, scope) if waits else body(run, scope)) is list and jump is not CONTINUE:
                    if jump is calls.PAUSE:
                        scope[self.node] = items, count, _RESUMED
                    return jump
            except Struck:
                if not self.site:
                    raise
            control = run.control = join(control, run.control) if self.leaves else control
            if items is None:
                break
            item, count = None, count + 1
        return None


def _give(c: Compiler, node: Give) -> Code:
    value, waits = c(node.value)

    def give(run: Execution, scope: Scope, item: Value, making: Iter) -> Any:
        if making.take is None:
            scope[AT], scope[calls.ITEM_MADE] = node, item
            return calls.PAUSE
        if run.later is None or making.owner is run.undo:
            making.take(item)
        else:
            run.defer(give, item, making)
        return None

    def quickly(run: Execution, scope: Scope) -> Any:
        return None if scope.pop(AT, None) else give(run, scope, value(run, scope), run.making)

    async def slowly(run: Execution, scope: Scope) -> Any:
        return None if scope.pop(AT, None) else give(run, scope, await value(run, scope), run.making)

    return Code(slowly if waits else quickly, waits)


def _definition(c: Compiler, node: Def) -> tuple[Definition, int]:
    """A function's code, and what running it may do."""
    inner = c.within(node.owned(facts_of(*node.body).assigns), node.outer, bool(yields(*node.body)))
    only: Any = node.body[0] if [type(it) for it in node.body] == [ast.Return] else None
    body = inner(only.value) if only else block(inner, node.body)
    guards = any(yields(it) for it in ast.walk(node) if isinstance(it, ast.Try))
    code = Definition(node.signature, *body, _steps(node), c.program, c.literal, bool(only), inner.in_generator, guards)
    whole = c.through(facts_of(node))
    acts = [c.reach.outside[name].acts for name in c.reach.outside_calls(whole)]
    return code, max([*acts, TELLS * (whole.mutates or whole.opaque or "answer" in whole.calls)]) if c.program else 0


def _function(c: Compiler, node: Def) -> Code:
    code, acts = _definition(c, node)
    here = Code(lambda run, scope: scope, False)

    def make(run: Execution, scope: Scope, *defaults: Value) -> Value:
        return Function(code, scope, dict(zip(node.defaulted, defaults, strict=True)), acts), NONE

    return strict([here, *map(c, node.defaults)], make)


def _generate(c: Compiler, node: Generate) -> Code:
    (first, waits), (code, acts), kind = c(node.iter), _definition(c, node.function), node.into
    code.is_comprehension = kind is not None

    async def go(run: Execution, scope: Scope) -> Value:
        source = await first(run, scope) if waits else first(run, scope)
        made = generator(run, code, {"": scope, FIRST: source}, acts), NONE
        try:
            if kind is None:
                cursor(run, source)  # what has no items fails here, and not when it is first used
                return made
            out = kind()
            await feed(run, made, out.append if kind is List else partial(operators.put, run, out), out)
        except NotKnown:
            if made[0].acts or not c.program:  # for the prelude, what it was given decides
                raise Undecidable(node.lineno) if c.program else NotKnown from None
            return UNKNOWN, join(run.seen, run.control)
        return out, out.order

    return Code(go)


RULES: dict[type, Callable[[Compiler, Any], Code]] = {
    **expressions.RULES,
    ast.Assign: _assign,
    ast.NamedExpr: _assign,
    ast.AugAssign: _augment,
    ast.Expr: lambda c, node: c(node.value),
    ast.If: _if,
    ast.Delete: lambda c, node: _delete(c, ast.Tuple(node.targets)),
    ast.Try: _try,
    ast.Raise: _raise,
    ast.Return: lambda c, node: strict([c(node.value)], lambda run, value: [value]),
    ast.Pass: lambda c, node: constant(NOTHING),
    ast.Break: lambda c, node: Code(lambda run, scope: BREAK, False),
    ast.Continue: lambda c, node: Code(lambda run, scope: CONTINUE, False),
    Ended: lambda c, node: Code(lambda run, scope: ENDED, False),
    **dict.fromkeys((ast.For, Forever), lambda c, node: Code(Loop(c, node).go)),
    Give: _give,
    Def: _function,
    Generate: _generate,
}
