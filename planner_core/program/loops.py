"""`for`, `while` and comprehensions. All are a `Loop`, whose passes run here in order, or in `batches` as items."""

import ast
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from planner_core.core.sources import NONE, join
from planner_core.program import operators
from planner_core.program.batches import Passes, Sharing
from planner_core.program.boundary import ProgramError, Struck, Undecidable
from planner_core.program.compiler import Code, Compiler, steps, strict
from planner_core.program.containers import Container, Dict, Iter, List, Set, may_act
from planner_core.program.facts import exits, facts_of, names_in, parts_of
from planner_core.program.iterators import decided
from planner_core.program.pulling import Cursor, Take, cursor, iterate, lazy, pull
from planner_core.program.run import ITEM, Execution
from planner_core.program.statements import BREAK, CONTINUE, block, target
from planner_core.program.values import NOTHING, NotKnown, Scope, Value, gaining

Node: TypeAlias = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_ENDED = "ended"  # a `while` loop's test is false


class Loop:
    """For each `for`, a site, a source, a target and filters; then a body, which gives an element or a jump."""

    sites: list[int]
    sources: list[Code]
    targets: list[Code]
    filters: list[list[Code]]
    body: Code
    cost: int
    sharing: Sharing
    leaves = False  # whether a pass happens may depend on the tests of those before it

    async def over(
        self, run: Execution, scope: Scope, source: Value, chosen: Container, take: Take | None, into: Any
    ) -> Any:
        """Run all the passes. `chosen` gathers the sources of their number, and in `order` those of the filters."""
        if id(source[0]) in run.world.untyped:  # an MCP server sends a list of one text as that text
            raise run.refuse("a tool gave {}, and no list: loop over [it], or for its letters over list(it)", source)
        path = run.path
        try:
            if self.sharing.calls_out and not run.hurried:
                passes = Passes(self.sharing, self.sites[0], partial(self.rounds, chosen=chosen), take)
                return await passes.go(run, scope, source, chosen, into)
            return await self.rounds(run, scope, cursor(run, source), take, chosen=chosen)
        except NotKnown:
            if may_act(source[0]):  # the rest of it would have made calls
                raise Undecidable(self.sharing.line) from None
            raise
        finally:
            run.path = path

    async def rounds(
        self,
        run: Execution,
        scope: Scope,
        items: Cursor,
        take: Take | None,
        count: int = 0,
        level: int = 0,
        *,
        chosen: Container,
    ) -> Any:
        """The passes of one `for`. `run.seen` has the sources of their number. With no `take`, a result ends them."""
        chosen.extent = join(chosen.extent, run.seen)
        control = run.control = join(run.control, run.seen)
        (assign, assign_waits), filters, cost = self.targets[level], self.filters[level], self.cost
        path, site, last = run.path, self.sites[level], level + 1 == len(self.sources)
        after, waits = self.body if last else self.sources[level + 1]
        while item := await pull(run, items, chosen) if type(items) is Iter else next(items, None):  # type: ignore[arg-type]
            if run.spend(cost):
                await run.rest()
            run.path, count = (path, site, count), count + 1
            if type(items) is Iter:
                control = run.control = join(control, join(items.extent, items.order))
            try:
                await assign(run, scope, item) if assign_waits else assign(run, scope, item)
                for test, test_waits in filters:
                    if not _passes(run, await test(run, scope) if test_waits else test(run, scope), chosen):
                        break
                else:
                    value = await after(run, scope) if waits else after(run, scope)
                    if take and last:
                        take(value)
                    elif take:
                        await self.rounds(run, scope, cursor(run, value), take, 0, level + 1, chosen=chosen)
                    elif value and value is not CONTINUE:
                        return value
            except Struck:
                pass
            control = run.control = join(control, run.control) if self.leaves else control
        run.path = path
        return None


def _passes(run: Execution, value: Value, chosen: Container) -> bool:
    verdict = decided(run, value)
    chosen.order, run.control = join(chosen.order, run.seen), join(run.control, run.seen)
    return verdict


class Statement(Loop):
    def __init__(self, c: Compiler, node: ast.For | ast.While) -> None:
        self.c, self.node, self.sites, self.filters = c, node, [next(c.sites)], [[]]
        self.sources = [c(node.iter if isinstance(node, ast.For) else node.test)]
        self.targets = [target(c, node.target) if isinstance(node, ast.For) else Code(lambda *_: None, False)]
        self.body, self.otherwise = block(c, node.body), block(c, node.orelse).go
        head = node.target if isinstance(node, ast.For) else node.test
        self.cost, self.exits = steps(head, *node.body), exits(*node.body) - {ast.Continue}
        self.leaves, self.assigns = bool(self.exits) or isinstance(node, ast.While), facts_of(head, *node.body).assigns
        if isinstance(node, ast.For):
            facts = facts_of(head, *node.body, bound=names_in(head), adds=set())
            self.sharing = Sharing(c, facts, self.leaves, node.lineno)
        else:
            self.body = Code(partial(self.round_of_while, self.body.go))

    async def round_of_while(self, body: Callable[..., Any], run: Execution, scope: Scope) -> Any:
        test, waits = self.sources[0]
        is_true = _passes(run, await test(run, scope) if waits else test(run, scope), Container())
        return await body(run, scope) if is_true else _ENDED

    async def go(self, run: Execution, scope: Scope) -> Any:
        node, (head, waits), path, control = self.node, self.sources[0], run.path, run.control
        try:
            if isinstance(node, ast.For):
                source = await head(run, scope) if waits else head(run, scope)
                jump = await self.over(run, scope, source, Container(), None, None)
            else:
                run.seen = NONE
                jump = await self.rounds(run, scope, itertools.repeat(NOTHING), None, chosen=Container())
        except NotKnown:
            rest = ast.For(node.target, ast.Constant(None), node.body, []) if isinstance(node, ast.For) else node
            run.control = control
            self.c.skip(run, scope, node, rest, *node.orelse)
            return None
        finally:
            run.path = path
        if ast.Break in self.exits:  # where it stopped has chosen the value of each of its variables
            scope.update({name: gaining(scope[name], run.control) for name in self.assigns & scope.keys()})
        jump = await self.otherwise(run, scope) if jump is None or jump is _ENDED else jump is not BREAK and jump
        run.control = run.control if exits(node) else control
        return jump


class Comprehension(Loop):
    def __init__(self, c: Compiler, node: Node) -> None:
        own, self.parts = parts_of(node)
        self.outer, self.node, self.sites = c, node, [next(c.sites) for _ in node.generators]
        inner = c.within(own)
        self.sources = [(inner if at else c)(clause.iter) for at, clause in enumerate(node.generators)]
        self.targets = [target(inner, clause.target) for clause in node.generators]
        self.filters = [[inner(test) for test in clause.ifs] for clause in node.generators]
        if isinstance(node, ast.DictComp):
            self.body = strict([inner(node.key), inner(node.value)], lambda run, key, item: (key, item))
        else:
            self.body = inner(node.elt)
        self.cost = steps(*self.parts) + ITEM
        self.sharing = Sharing(inner, facts_of(*self.parts, bound=own), False, node.lineno)

    async def go(self, run: Execution, scope: Scope) -> Value:
        (first, waits), node, control = self.sources[0], self.node, run.control
        source = await first(run, scope) if waits else first(run, scope)
        out: Any = List() if isinstance(node, ast.ListComp) else Set() if isinstance(node, ast.SetComp) else Dict()
        run.spend(6 * ITEM)
        try:
            if isinstance(node, ast.GeneratorExp):
                cursor(run, source)  # what has no items fails here, and not when it is first used
                acts = self.sharing.acts or self.sharing.whole.mutates or may_act(source[0])
                made = lazy(run, self.step, {"": scope}, source, calm=False, acts=acts)
                made.whole = self.whole
                return made, NONE
            add = partial(operators.set_entry, run, out)
            take: Any = out.append if type(out) is List else lambda it: add(*(it if type(out) is Dict else (it, it)))
            await self.over(run, {"": scope}, source, out, take, None)
        except NotKnown:
            return self.skip(run, scope)
        finally:
            run.control = control
        return out, out.order

    def skip(self, run: Execution, scope: Scope) -> Value:
        own = ast.Tuple([clause.target for clause in self.node.generators], ast.Store())
        rest = ast.ListComp(ast.Tuple(self.parts, ast.Load()), [ast.comprehension(own, ast.Constant(0), [], 0)])
        return self.outer.skip(run, scope, self.node, rest)

    # A generator's state is its scope, its first iterable until that is begun, and where each `for` has got to.

    async def whole(self, run: Execution, state: Iter, take: Take, into: Container) -> None:
        (scope, source), path, control = state, run.path, run.control
        state[:], run.path, state.whole, state.running = [scope, None], state.path, None, True
        try:
            await self.over(run, dict(scope), source, state, take, into)
        except NotKnown:
            state.known = False
            self.skip(run, scope[""])
            raise
        finally:
            run.path, run.control, state.running = path, control, False

    async def step(self, run: Execution, state: Iter) -> Value | None:
        scope = state[0]
        if run.later is None:  # otherwise the generator was made by this very item
            run.touch(scope)
        try:
            if state[1]:
                state[1:] = [None, (iterate(run, state[1]), 0, state.path)]
            while (level := len(state) - 3) >= 0:
                items, count, path = state.pop()
                if item := await pull(run, items, state):
                    state.append((items, count + 1, path))
                    run.path, run.seen = path, state.extent
                    value: Value = await self.rounds(run, scope, iter([item]), None, count, level, chosen=state)
                    if value and level + 1 == len(self.sources):
                        return value
                    state += [(iterate(run, value), 0, (path, self.sites[level], count))] if value else []
        except NotKnown:
            self.skip(run, scope[""])
            raise
        except ProgramError:
            del state[2:]  # a generator that has failed is spent
            raise
        return None


RULES: dict[type, Callable[[Compiler, Any], Code]] = {
    **dict.fromkeys((ast.For, ast.While), lambda c, node: Code(Statement(c, node).go)),
    **dict.fromkeys(Node.__args__, lambda c, node: Code(Comprehension(c, node).go)),
}
