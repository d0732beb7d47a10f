"""`Policy`: what holds for the work at one place. Going deeper makes a new one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from planner_core.core.model import Model
from planner_core.core.sources import Sources, is_trusted
from planner_core.core.tool import Tool
from planner_core.runtime.approvals import Rehearsal
from planner_core.runtime.ledger import Again, Ledger
from planner_core.runtime.spending import Spending

UNCOUNTED = ("", 0)


class Gate(NamedTuple):
    """Which calls must be on an approved list. A worker has its caller's gate, so none can get round it."""

    effects: bool = False  # every effect
    quarantine: bool = False  # every call with an untrusted argument
    unplanned: bool = False  # every effect that an exposed model chose, unless its tool is announced
    reviewed: bool = False  # an agent wants every effect listed, and has no policy that could release one
    chat: bool = False  # whether the user's next message may approve
    policies: tuple[Callable[..., Any], ...] = ()
    owner: str = ""  # the key of the plan or reply whose lists they are
    steered: bool = False  # under quarantine, the model that chose the call had read untrusted text
    exposed: bool = False  # it had been shown outside text
    announced: frozenset[Tool] = frozenset()  # the tools of the plans that were written before that

    @property
    def is_shut(self) -> bool:
        return self.effects or self.quarantine or (self.unplanned and self.exposed)

    def untrusted(self, tool: Tool, sources: Mapping[str, Sources]) -> list[str]:
        """The arguments for which a call must wait."""
        if not self.quarantine or tool.accepts_untrusted is True:
            return []
        accepted = tool.accepts_untrusted or ()
        return [name for name, of in sources.items() if name not in accepted and (self.steered or not is_trusted(of))]

    def holds(self, tool: Tool, sources: Mapping[str, Sources]) -> bool:
        if not tool.read_only and (self.effects or self._may_be_planted(tool, sources)):
            return True
        return self.quarantine and bool(self.untrusted(tool, sources))

    def needs_a_person(self, tool: Tool, sources: Mapping[str, Sources]) -> bool:
        """One agent's policy cannot release a call that another's gate holds."""
        return self.reviewed or self._may_be_planted(tool, sources)

    def _may_be_planted(self, tool: Tool, sources: Mapping[str, Sources]) -> bool:
        # Planted text needs no argument to have a worker call `empty_inbox()`.
        is_bare = self.steered and not sources and tool.accepts_untrusted is not True
        return is_bare or (self.unplanned and self.exposed and tool not in self.announced)


class Policy(NamedTuple):
    spending: tuple[Spending, ...]  # of the workers that have limits of their own, the innermost first, then the turn's
    model: Model | None = None  # for a worker that has none of its own
    path: str = ""  # the ids of the steps that enclose it, as events and usage name them
    unit: tuple[str, int] | None = None  # the key and size of what counts as steps; without one, each tool call does
    hooks: tuple[Callable[[str], None], ...] = ()  # each is told the kind of any live work first, and may refuse it
    gate: Gate = Gate()
    ledgers: tuple[Ledger, ...] = ()  # of the enclosing plans, the innermost first
    again: Again = "cannot say"
    lane: str | None = None  # the key of the enclosing work that may overlap its neighbours
    item: str | None = None  # in a rehearsal, the key of the enclosing item of a batch
    label: str | None = None  # that item's, wherever a call may need a list
    depth: int = 0  # how many workers enclose it
    faults_below: float = math.inf  # in a worker deeper than this, a model's fault only stops that worker
    nodes: Mapping[str, Any] = MappingProxyType({})  # the application's data that a tool may read here
    rehearsal: Rehearsal | None = None
    is_for_rehearsal: bool = False  # it is really done, but only so that a rehearsal can go on
