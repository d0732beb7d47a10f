"""What the rules for expressions and statements share: scopes, costs, and the joining of closures."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from planner_core.core.sources import Sources, join
from planner_core.program.boundary import Undecidable
from planner_core.program.facts import Facts, Reach, exits, facts_of, names_in
from planner_core.program.pulling import drain
from planner_core.program.run import Execution
from planner_core.program.values import NOTHING, UNKNOWN, NotKnown, Op, Scope, Value


class Code(NamedTuple):
    go: Op
    waits: bool = True  # `go` is a coroutine function


@dataclass(frozen=True)
class Compiler:
    """Where in a program we are."""

    rules: dict[type, Callable[[Compiler, Any], Code]]
    reach: Reach
    literal: Sources
    program: object
    sites: Iterator[int]
    skippable: dict[tuple[ast.AST, int], Facts | None] = field(default_factory=dict)
    scopes: tuple[set[str], ...] = ()  # the names of each, innermost first

    def __call__(self, node: ast.AST | None) -> Code:
        return constant(NOTHING) if node is None else self.rules[type(node)](self, node)

    def within(self, names: set[str]) -> Compiler:
        return replace(self, scopes=(names, *self.scopes))

    def holder(self, name: str) -> Callable[[Execution, Scope], Scope]:
        """How to find the scope that has a variable."""
        depth = next((depth for depth, names in enumerate(self.scopes) if name in names), None)

        def outer(run: Execution, scope: Scope) -> Scope:
            for _ in range(depth or 0):
                scope = scope[""]
            return scope

        return (lambda run, scope: run.variables) if depth is None else outer

    def skip(self, run: Execution, scope: Scope, at: ast.expr | ast.stmt, *branches: ast.AST) -> Value:
        """Pass over code that an unknown condition may or may not run, if all that it does is set variables."""
        if (key := (at, len(branches))) not in self.skippable:
            self.skippable[key] = self._only_sets(branches)
        if (own := self.skippable[key]) is None:
            raise Undecidable(at.lineno)
        sources = join(run.seen, run.control)

        def forget(run: Execution, scope: Scope) -> None:
            if run.later is not None:
                run.later.append((forget, sources))
            for name in own.changes if run.later is None else ():
                run.forget(self.holder(name)(run, scope).get(name, NOTHING))
            for name in sorted(own.assigns):
                self.holder(name)(run, scope)[name] = UNKNOWN, sources

        forget(run, scope)
        return UNKNOWN, sources

    def _only_sets(self, branches: Sequence[ast.AST]) -> Facts | None:
        own = facts_of(*branches)
        whole, called = self.reach.through(own), self.reach.through(Facts(reads=own.reads, calls=own.calls))
        if self.reach.outside_calls(whole) or whole.opaque or "answer" in whole.calls or called.mutates:
            return None
        grown = [each.target for branch in branches for each in ast.walk(branch) if isinstance(each, ast.AugAssign)]
        own.changes |= names_in(*grown)
        return None if exits(*branches) else own


def steps(*nodes: ast.AST) -> int:
    """What to charge for running this code once."""
    weights = {ast.Call: 8, ast.Load: 0, ast.Store: 0, ast.Name: 1, ast.Constant: 1, ast.Try: 20, ast.Lambda: 8}
    return 3 + sum(weights.get(type(each), 2) for node in nodes for each in ast.walk(node))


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


def drained(code: Code) -> Code:
    async def go(run: Execution, scope: Scope) -> Value:
        value = await code.go(run, scope) if code.waits else code.go(run, scope)
        try:
            return await drain(run, value)
        except NotKnown:
            return UNKNOWN, run.seen

    return Code(go)
