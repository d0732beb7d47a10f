"""Work by a model that a later plan gets as a whole. Done again, a reworded memo would make a payment look new."""

from __future__ import annotations

import copy

from planner_core.core.values import Json
from planner_core.runtime.scope import Scope


class Carried:
    """Work is the `same` if its input is. Each piece stands in once for a plan."""

    def __init__(self) -> None:
        self.outputs: dict[str, Json] = {}  # of all work that has succeeded, by key
        self._kept: dict[str, tuple[str, bool]] = {}  # by key: what it is the same as, and whether it is pure
        self._offered: dict[str, dict[str, None]] = {}  # to the plan in force

    def keep(self, key: str, same: str, *, is_pure: bool = False) -> None:
        """What `is_pure` depends on its input alone. Other work is kept only for as long as plans fail."""
        self._kept[key] = same, is_pure

    def begin_plan(self, *, after_failure: bool) -> None:
        self._kept = {key: kept for key, kept in self._kept.items() if after_failure or kept[1]}
        self._at_start = dict(self._kept)
        self.offer()

    def offer(self) -> None:
        self._offered = {}
        for key, (same, _) in self._at_start.items():
            self._offered.setdefault(same, {})[key] = None

    async def stand_in(self, scope: Scope, same: str, label: str) -> str | None:
        """The key of the earlier work whose output this work gets."""
        offered, key = self._offered.get(same, {}), None
        if scope.has_begun:
            key = scope.past.reused_whole()
        elif offered and scope.policy.again != "says" and await scope.past.reuse_whole(next(iter(offered)), label):
            key = next(iter(offered))
        offered.pop(key or "", None)
        return key

    def fork(self) -> Carried:
        twin = copy.copy(self)
        twin.outputs, twin._kept = dict(self.outputs), dict(self._kept)
        twin.offer()
        return twin
