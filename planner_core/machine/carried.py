"""Work by a model that a later plan gets as a whole. Done again, a reworded memo would make a payment look new."""

from __future__ import annotations

import copy

from planner_core.core.values import Json
from planner_core.runtime.past import Whole
from planner_core.runtime.scope import Scope


class Carried:
    """Work is the `same` if its input is. Each piece stands in once for a plan."""

    def __init__(self) -> None:
        self.outputs: dict[str, Json] = {}  # of all work that has succeeded, by key
        self._kept: dict[str, str] = {}  # by key, what it is the same as
        self._perishable: set[str] = set()  # the keys of those that are kept only for as long as plans fail
        self._at_start: dict[str, str] = {}
        self._offered: dict[str, dict[str, None]] = {}  # to the plan in force

    def keep(self, key: str, same: str, *, for_good: bool) -> None:
        self._kept[key] = same
        self._perishable |= set() if for_good else {key}

    def begin_plan(self, *, after_failure: bool) -> None:
        self._kept = {key: same for key, same in self._kept.items() if after_failure or key not in self._perishable}
        self._at_start = dict(self._kept)
        self.offer()

    def offer(self) -> None:
        self._offered = {}
        for key, same in self._at_start.items():
            self._offered.setdefault(same, {})[key] = None

    async def stand_in(self, scope: Scope, same: str, work: Whole) -> tuple[Json] | None:
        """The output that this work gets without being done: an earlier one's, or a person's word."""
        offered = self._offered.get(same, {})
        earlier = next(iter(offered), None) if scope.policy.again not in ("says", "searches") else None
        of, outcome = await scope.past.as_a_whole(work, earlier, self.outputs.get(earlier or ""))
        offered.pop(of or "", None)
        return (outcome["output"],) if outcome else (self.outputs[of],) if of else None

    def fork(self) -> Carried:
        twin = copy.copy(self)
        twin.outputs, twin._kept, twin._perishable = dict(self.outputs), dict(self._kept), set(self._perishable)
        twin.offer()
        return twin
