"""The machine: a table of nodes and edges, and a driver that follows it and refuses any other move."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError
from planner_core.core.limits import StopReason
from planner_core.core.tool import Tool
from planner_core.events import PhaseFinished
from planner_core.machine import phases
from planner_core.machine.brief import Report
from planner_core.machine.run import Run
from planner_core.machine.workers import Worker
from planner_core.runtime.halts import Halt, Rejected, Stop, StruckOut, Unrecorded

Node: TypeAlias = Callable[[Run], Any]
Edges: TypeAlias = str | Sequence[str] | Mapping[str, str]

DONE = "done"

TABLE: Mapping[str, tuple[Node, Edges]] = {
    "summarize": (phases.summarize, ["plan"]),
    "plan": (phases.plan, ["approve", "execute", DONE]),
    "approve": (phases.approve, ["execute", "plan", DONE]),
    "execute": (phases.execute, ["replan"]),
    "replan": (phases.replan, ["approve", "execute", DONE]),
}


class Strategy:
    """Named nodes and the edges between them. Work starts at the first node, or at `start`, and ends at "done".

    A node is a function of a `Run` that returns the edge to follow, or None if it has only one. A node's edges are
    the names of their targets, or a mapping from what it returns to a target. `tools` and `workers` join the agent's.
    """

    def __init__(
        self,
        nodes: Mapping[str, Node],
        edges: Mapping[str, Edges],
        *,
        start: str | None = None,
        tools: Sequence[Tool] = (),
        workers: Sequence[Worker] = (),
    ) -> None:
        self.nodes = MappingProxyType(dict(nodes))
        self.edges = MappingProxyType({name: MappingProxyType(_labelled(out)) for name, out in edges.items()})
        self.start = start or next(iter(nodes), "")
        self.tools = tuple(tools)
        self.workers = tuple(workers)
        self._check()

    @classmethod
    def default(cls) -> Strategy:
        """The built-in table."""
        return cls({name: row[0] for name, row in TABLE.items()}, {name: row[1] for name, row in TABLE.items()})

    def insert(self, name: str, node: Node, *, after: str, before: str, also: Sequence[str] = ()) -> Strategy:
        """A copy with a node on the edge from `after` to `before`. The node may `also` go to other nodes."""
        if name in self.nodes or before not in self.edges.get(after, {}).values():
            raise ConfigError(f"Cannot insert '{name}': it needs a new name, and an edge from '{after}' to '{before}'.")
        diverted = {label: name if target == before else target for label, target in self.edges[after].items()}
        edges: dict[str, Edges] = {**self.edges, after: diverted, name: [before, *also]}
        return Strategy({**self.nodes, name: node}, edges, start=self.start, tools=self.tools, workers=self.workers)

    def _check(self) -> None:
        for name, node in self.nodes.items():
            if name == DONE or not re.fullmatch(r"[\w -]+", name) or not callable(node):
                raise ConfigError(f"Node {name!r} must be a function, named with letters or digits, and not '{DONE}'.")
        if odd := [label for out in self.edges.values() for label in out if not isinstance(label, str)]:
            raise ConfigError(f"An edge is labelled {odd[0]!r}. Label it with text, and have its node return that.")
        targets = {target for out in self.edges.values() for target in out.values()}
        if unknown := ({self.start, *self.edges} | (targets - {DONE})) - self.nodes.keys():
            raise ConfigError(f"The strategy names '{min(unknown)}', which is not a node. Add it, or fix the edge.")
        pairs = [(name, target) for name, out in self.edges.items() for target in out.values()]
        if dead := self.nodes.keys() - _reachable(DONE, [(target, name) for name, target in pairs]):
            raise ConfigError(f"Dead end: no edges lead from {', '.join(sorted(dead))} to '{DONE}'. Add one.")
        if unused := self.nodes.keys() - _reachable(self.start, pairs):
            raise ConfigError(f"No edges lead from '{self.start}' to {', '.join(sorted(unused))}. Add one.")


async def drive(strategy: Strategy, run: Run) -> Report:
    try:
        try:
            await _follow(strategy, run)
        except (Rejected, StruckOut):  # a node's own call
            run.progress.verdict = "rejected"
        except Stop as stop:
            if run.progress.config.options.on_error == "undo" and not run.is_rolled_back:
                undoing = run.progress.home.at("@undo")
                with contextlib.suppress(Unrecorded):  # the live pass will come here too
                    stop.message += f".\n{await phases.undo_all(run, undoing, undoing)}".rstrip(".")
            raise
    except (Halt, Exception) as halt:
        return run.report(halt)
    run.scope.let_lists_lapse(run.progress.plan_key)
    return run.report(None)


async def _follow(strategy: Strategy, run: Run) -> None:
    name, home, visits = strategy.start, run.progress.home, Counter[str]()
    while name != DONE:
        visits[name] += 1
        if visits[name] > (most := home.limits.visits):
            raise Stop(StopReason.VISITS, f"the limit visits={most} was reached at the node '{name}'")
        await home.yield_to_loop()
        scope = run.scope = home.at(f"{name}.{visits[name]}")
        with run.calls_under(scope.numbered("@")):
            choice = await awaited(strategy.nodes[name](run))
        target = _target(name, strategy.edges[name], choice)
        if scope.caller.listener is not None:
            scope.emit(PhaseFinished, path=scope.policy.path, phase=name, next=target, remaining=run.remaining)
        name = target


def _target(name: str, edges: Mapping[str, str], choice: object) -> str:
    if choice is None and len(edges) == 1:
        (choice,) = edges
    if not isinstance(choice, str) or choice not in edges:
        raise ConfigError(f"Node '{name}' returned {choice!r}. Its edges are: {', '.join(edges)}.")
    return edges[choice]


def _labelled(edges: Edges) -> dict[str, str]:
    if isinstance(edges, Mapping):
        return dict(edges)
    return {target: target for target in ([edges] if isinstance(edges, str) else edges)}


def _reachable(start: str, pairs: Sequence[tuple[str, str]]) -> set[str]:
    found = {start}
    while new := {target for source, target in pairs if source in found} - found:
        found |= new
    return found
