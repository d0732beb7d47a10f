"""From statements to closures. One that jumps gives a list: the value to return, or a marker such as `BREAK`.

A generator pauses by a jump. To go on, its code is entered from the top, and each statement goes straight to the part
that holds the `yield` at which its scope says it paused. So all its state is data, to be rolled back and copied.
"""

import ast
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from planner_core.core.sources import NONE, join
from planner_core.program import calls, classes, expressions, iterators, methods, operators
from planner_core.program.batches import Passes, Sharing
from planner_core.program.boundary import TELLS, ProgramError, Refused, Struck, Undecidable
from planner_core.program.calls import AT, Cursor, Definition, cursor, drain, feed, generator, iterate, pull
from planner_core.program.containers import Iter, List, holding
from planner_core.program.errors import ERRORS
from planner_core.program.expressions import Code, Compiler, constant, operation, skipping
from planner_core.program.facts import facts_of, names_in
from planner_core.program.lowering import FIRST, Def, Ended, Forever, Generate, Give, exits, yields
from planner_core.program.run import MAX_TEXT, Execution
from planner_core.program.values import NOTHING, UNKNOWN, Answered, Function, NotKnown, Op, Scope, Value, gaining

_WEIGHTS = {ast.Call: 8, ast.Load: 0, ast.Store: 0, ast.Name: 1, ast.Constant: 1, ast.Try: 20, Def: 8, Give: 6}
BREAK, CONTINUE, ENDED = ["break"], ["continue"], ["the test of `while` is false"]
Target: TypeAlias = Callable[[Execution, Scope, Value], Awaitable[None]]  # code that assigns a value
_RESUMED = "the item at which the loop paused"


def _steps(*nodes: ast.AST) -> int:
    """What to charge for running this code once."""
    return 3 + sum(_WEIGHTS.get(type(each), 2) for node in nodes for each in ast.walk(node))


def block(c: Compiler, nodes: Sequence[ast.stmt]) -> Code:
    if len(nodes) == 1 and isinstance(nodes[0], ast.If | ast.Return):  # their errors have lines already
        return c(nodes[0])
    parts = [(c(node), node.lineno) for node in nodes]
    starts = {id(it): at for at, node in enumerate(nodes) for it in yields(node)}

    async def go(run: Execution, scope: Scope) -> Any:
        for part, line in parts[starts[scope[AT]] :] if starts and AT in scope else parts:
            try:
                if type(jump := await part(run, scope)) is list:
                    return jump
            except ProgramError as error:
                error.line = error.line or line
                raise
        return None

    return go


def _target(c: Compiler, node: Any) -> Target:
    if isinstance(node, ast.Name):
        name, is_own = node.id, c.owns(node.id)

        async def assign(run: Execution, scope: Scope, value: Value) -> None:
            holder = scope if is_own else c.changing(run, scope, name)
            holder[name] = value if value[1] is run.control else gaining(value, run.control)

        return assign
    if isinstance(node, ast.List | ast.Tuple):
        return _unpack(c, node)
    holder, key, _, put = _place(c, node)

    async def store(run: Execution, scope: Scope, value: Value) -> None:
        at = await holder(run, scope), await key(run, scope)
        value = await drain(run, value) if type(at[1][0]) is slice else value
        run.apply(put, (*at, value), "`=`", node.lineno, mutates=True)

    return store


def _place(c: Compiler, node: ast.Subscript | ast.Attribute) -> tuple[Code, Code, Op, Op]:
    """Code for the holder and for the key of an item or an attribute, and how to get and to set it."""
    if isinstance(node, ast.Subscript):
        return c(node.value), c(node.slice), operators.index, operators.store
    return c(node.value), constant((node.attr, c.literal)), methods.attribute, methods.store


def _unpack(c: Compiler, node: ast.List | ast.Tuple) -> Target:
    parts = [_target(c, each.value if isinstance(each, ast.Starred) else each) for each in node.elts]
    star = next((at for at, each in enumerate(node.elts) if isinstance(each, ast.Starred)), None)

    async def go(run: Execution, scope: Scope, value: Value) -> None:
        try:
            if type(value[0]) is Iter:  # with no `*`, Python takes one item too many at most
                source, taken = iterate(run, value), List()
                while (star is not None or len(taken) <= len(parts)) and (item := await pull(run, source, taken)):
                    taken.add(item)
                value = taken, NONE
            run.seen = NONE
            items = run.items(value)
        except NotKnown:
            items = [(UNKNOWN, value[1])] * len(parts)
        else:
            if star is not None and (end := len(items) - len(parts) + star + 1) >= star:
                items[star:end] = [(holding(List, items[star:end]), run.seen)]
            elif star is not None or len(items) != len(parts):
                many, got = ("too many", "") if len(items) > len(parts) else ("not enough", f", got {len(items)}")
                theirs = f"{many} values to unpack (expected {len(parts)}{got})"
                raise run.fail("ValueError", f"{{}} cannot be unpacked into {len(parts)} names", value, argument=theirs)
        for assign, item in zip(parts, items, strict=True):
            await assign(run, scope, item)

    return go


def _assign(c: Compiler, node: ast.Assign | ast.NamedExpr) -> Code:
    value = c(node.value)
    targets = [_target(c, each) for each in (node.targets if isinstance(node, ast.Assign) else [node.target])]

    async def go(run: Execution, scope: Scope) -> Any:
        result = await value(run, scope)
        for assign in targets:
            await assign(run, scope, result)
        return result

    return go


def _augment(c: Compiler, node: ast.AugAssign) -> Code:
    value, line, adds = c(node.value), node.lineno, isinstance(node.op, ast.Add)
    combine = operators.binary(type(node.op), line, is_in_place=True)

    async def operand(run: Execution, scope: Scope, old: Value) -> Value:
        more: Value = await value(run, scope)
        try:
            if type(more[0]) is Iter and type(old[0]) is List and adds and run.later is None:
                await iterators.update(run, old, more)
                return List(), NONE
            return await drain(run, more)
        except NotKnown:
            return UNKNOWN, more[1]

    if not isinstance(node.target, ast.Name):
        holder, key, get, put = _place(c, node.target)

        async def on_item(run: Execution, scope: Scope) -> None:
            at = await holder(run, scope), await key(run, scope)
            new = combine(run, old := run.apply(get, at, "`[]`", line), await operand(run, scope, old))
            run.apply(put, (*at, new), "`=`", line, mutates=True)

        return on_item
    name, read = node.target.id, c(node.target)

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
        c.changing(run, scope, name)[name] = new = gaining(new, run.control)
        if texts:
            run.growing[name] = new

    async def on_name(run: Execution, scope: Scope) -> None:
        old = scope.get(name) or await read(run, scope)
        assign(run, scope, old, await operand(run, scope, old))

    return on_name


def _delete(c: Compiler, node: ast.Delete) -> Code:
    target: Any = node.targets[0]
    if not isinstance(target, ast.Name):
        holder, key, _, put = _place(c, target)
        return operation(put, "`del`", node.lineno, holder, key, mutates=True)
    read = c(target)

    async def go(run: Execution, scope: Scope) -> Any:
        return c.changing(run, scope, target.id).pop(target.id, None) or await read(run, scope)

    return go


def _if(c: Compiler, node: ast.If) -> Code:
    test, ways = c(node.test), [block(c, it) if it else None for it in (node.orelse, node.body)]
    skip = skipping(c, node.lineno, *node.body, *node.orelse)
    jumps = any(type(it) is not Give for it in exits(node))  # then whether the code after it runs depends on the test
    chooses = c.in_generator and any(exits(node))  # which items there are
    in_body = set(map(id, yields(*node.body)))

    async def go(run: Execution, scope: Scope) -> Any:
        control = run.control
        if chooses and AT in scope:
            verdict: Any = scope[AT] in in_body
        else:
            verdict, sources = value = await test(run, scope)
            if type(verdict) is not bool:
                if (verdict := run.truth(value)) is None:
                    skip(run, scope)
                    return None
                sources = run.seen
            run.control = sources if control <= sources else join(control, sources)
            if chooses and sources is not run.making.sources:
                run.making.sources = join(run.making.sources, sources)
        jump = (way := ways[verdict]) and await way(run, scope)
        if not jumps:
            run.control = control
        return jump

    return go


def _try(c: Compiler, node: ast.Try) -> Code:
    body, otherwise, finally_ = (block(c, it) for it in (node.body, node.orelse, node.finalbody))
    handlers = [(each.type and c(each.type), each.name, block(c, each.body)) for each in node.handlers]
    assigns, jumps = facts_of(*node.body).assigns, any(exits(node))

    async def handle(run: Execution, scope: Scope, error: ProgramError, start: int) -> Any:
        run.spend(60 + (len(error.message) >> 3))
        caught = error.caught or ERRORS.get(error.kind, Exception)(error.message)
        outer, run.control = run.handling, join(run.control, error.sources)
        run.settle(scope, assigns, start)
        if jumps and c.in_generator:
            run.making.sources = join(run.making.sources, error.sources)
        for kinds, name, handler in handlers:
            wanted = kinds and await kinds(run, scope)
            if not wanted or wanted[0] is UNKNOWN or classes.is_a(run, caught, wanted):
                scope.update({name: (caught, join(run.control, c.literal))} if name else {})
                run.handling = error
                try:
                    return await handler(run, scope)
                finally:
                    run.handling = outer
                    scope.pop(name, None)
        raise error

    async def go(run: Execution, scope: Scope) -> Any:
        control, tries, ending, start = run.control, run.tries, None, len(run.changed)
        try:
            try:
                run.tries += bool(handlers)
                jump = await body(run, scope)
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

    return go


def _return(c: Compiler, node: ast.Return) -> Code:
    value = c(node.value)

    async def go(run: Execution, scope: Scope) -> list[Value]:
        return [await value(run, scope)]

    return go


def _raise(c: Compiler, node: ast.Raise) -> Code:
    def again(run: Execution) -> None:
        raise run.handling or run.fail("RuntimeError", "a bare `raise` belongs under `except`")

    return operation(classes.throw, "`raise`", node.lineno, c(node.exc)) if node.exc else operation(again, "", 0)


class Loop:
    """The passes of a `for` run here in order, or in `batches` as items. The prelude's are no loops of the program."""

    def __init__(self, c: Compiler, node: ast.For) -> None:
        self.node, self.site = node, c.sites[node] if c.program else 0
        self.source, self.body, self.otherwise = c(node.iter), block(c, node.body), block(c, node.orelse)
        self.target = None if type(node) is Forever else _target(c, node.target)
        self.name = node.target.id if isinstance(node.target, ast.Name) and c.owns(node.target.id) else None
        self.skip = skipping(c, node.lineno, ast.For(node.target, ast.Constant(None), node.body, []), *node.orelse)
        jumps = set(map(type, exits(*node.body)))
        self.cost = _steps(node.target, *node.body)
        self.leaves = bool(jumps - {ast.Continue, Give})  # whether a pass happens may depend on those before it
        self.yields, self.in_otherwise, self.jumps = Give in jumps, set(map(id, yields(*node.orelse))), any(exits(node))
        self.assigns = facts_of(node.target, *node.body).assigns
        facts = facts_of(node.target, *node.body, bound=names_in(node.target), adds=set())
        self.sharing = Sharing(c, facts, self.leaves, node.lineno)

    async def go(self, run: Execution, scope: Scope) -> Any:
        node, path, control, source, jump, start = self.node, run.path, run.control, NOTHING, None, len(run.changed)
        try:
            if AT not in scope:
                source = await self.source(run, scope)
                jump = await self.begin(run, scope, source)
            elif scope[AT] not in self.in_otherwise:
                jump = await self.rounds(run, scope, *scope[id(node)])
        except NotKnown:
            if type(source[0]) is Iter and source[0].acts:  # the rest of it would have made calls
                raise Undecidable(node.lineno) from None
            run.control = control
            self.skip(run, scope)
            return None
        finally:
            run.path = path
        if self.leaves:
            run.settle(scope, self.assigns, start)
        if jump is None or jump is ENDED:
            jump = await self.otherwise(run, scope)
        elif jump is BREAK:
            jump = None
        run.control = run.control if self.jumps else control
        return jump

    def begin(self, run: Execution, scope: Scope, source: Value) -> Any:
        if type(self.node) is Forever:
            return self.rounds(run, scope, iter(range(1, 2**62)))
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
            run.making.sources = join(run.making.sources, run.seen)
        return items

    async def pull(self, run: Execution, items: Iter) -> Value | None:
        if item := await pull(run, items, run.making if self.yields else None):
            run.control = join(run.control, items.sources)
        return item

    async def rounds(self, run: Execution, scope: Scope, items: Any, count: int = 0, item: Any = None) -> Any:
        """Run a pass for `item`, if it is given, and for each of the `items`, until one jumps out."""
        path, site, is_lazy, allowance = run.path, self.site, type(items) is Iter, run.allowance
        while item := item or (await self.pull(run, items) if is_lazy else next(items, None)):
            allowance.left -= self.cost
            if allowance.left < allowance.rest_at:
                await run.rest()
            control, run.path = run.control, (path, site, count) if site else path
            try:
                if item is _RESUMED:
                    pass
                elif self.name:
                    scope[self.name] = item if item[1] is control else gaining(item, control)
                elif self.target:
                    await self.target(run, scope, item)
                if (jump := await self.body(run, scope)) and jump is not CONTINUE:
                    if jump is calls.PAUSE:
                        scope[id(self.node)] = items, count, _RESUMED
                    return jump
            except Struck:
                if not self.site:
                    raise
            run.control = join(control, run.control) if self.leaves else control
            item, count = None, count + 1
        return None


def _give(c: Compiler, node: Give) -> Code:
    value = c(node.value)

    async def go(run: Execution, scope: Scope) -> Any:
        if scope.pop(AT, None):  # this is where it paused
            return None
        item, making = await value(run, scope), run.making
        if making.take is None:
            scope[AT], scope[calls.ITEM_MADE] = id(node), item
            return calls.PAUSE
        return making.take(item) if run.later is None else run.add(making, making.take, item)

    return go


def _definition(c: Compiler, node: Def) -> tuple[Definition, int]:
    """A function's code, and what running it may do."""
    inner = c.within(node.owned(facts_of(*node.body).assigns), node.outer, bool(yields(*node.body)))
    takes, body = node.signature.parameters, block(inner, node.body)
    places = list(takes) if all(it.kind <= it.POSITIONAL_OR_KEYWORD for it in takes.values()) else None
    code = Definition(node.name, node.signature, places, body, _steps(node), c.program, c.literal, inner.in_generator)
    whole = c.through(facts_of(node))
    acts = [c.reach.outside[name].acts for name in c.reach.outside_calls(whole)]
    return code, max([*acts, TELLS * (whole.mutates or whole.opaque or "answer" in whole.calls)]) if c.program else 0


def _function(c: Compiler, node: Def) -> Code:
    (code, acts), defaults = _definition(c, node), dict(zip(node.defaulted, map(c, node.defaults), strict=True))

    async def go(run: Execution, scope: Scope) -> Value:
        return Function(code, scope, {name: await it(run, scope) for name, it in defaults.items()}, acts), NONE

    return go


def _generate(c: Compiler, node: Generate) -> Code:
    first, (code, acts), kind = c(node.iter), _definition(c, node.function), node.into
    code.is_comprehension = kind is not None

    async def go(run: Execution, scope: Scope) -> Value:
        source = await first(run, scope)
        made = generator(run, code, {"": scope, FIRST: source}, acts), NONE
        try:
            if kind is None:
                cursor(run, source)  # what has no items fails here, and not when it is first used
                return made
            out = kind()
            await feed(run, made, out.add if kind is List else partial(operators.put, run, out), out)
        except NotKnown:
            if made[0].acts or not c.program:  # for the prelude, what it was given decides
                raise Undecidable(node.lineno) if c.program else NotKnown from None
            return UNKNOWN, join(run.seen, run.control)
        return out, NONE

    return go


RULES: dict[type, Callable[[Compiler, Any], Code]] = {
    **expressions.RULES,
    ast.Assign: _assign,
    ast.NamedExpr: _assign,
    ast.AugAssign: _augment,
    ast.Expr: lambda c, node: c(node.value),
    ast.If: _if,
    ast.Delete: _delete,
    ast.Try: _try,
    ast.Raise: _raise,
    ast.Return: _return,
    ast.Pass: lambda c, node: constant(NOTHING),
    ast.Break: lambda c, node: constant(BREAK),
    ast.Continue: lambda c, node: constant(CONTINUE),
    Ended: lambda c, node: constant(ENDED),
    **dict.fromkeys((ast.For, Forever), lambda c, node: Loop(c, node).go),
    Give: _give,
    Def: _function,
    Generate: _generate,
}
