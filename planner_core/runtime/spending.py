"""What a turn, or one worker, has spent, and whether it may spend more."""

from __future__ import annotations

import asyncio
import copy
from itertools import pairwise
from typing import Any

from planner_core.core.limits import Limits
from planner_core.core.values import Object
from planner_core.journal import kinds
from planner_core.journal.calls import is_under
from planner_core.journal.log import Journal
from planner_core.journal.results import is_paid_for
from planner_core.result import StopReason
from planner_core.runtime.halts import Stop

_CHECKED = {"tool": ("seconds",), "replan": ("replans",), "model": ("model_calls", "tokens", "cost", "seconds")}


class Spending:
    """Limits refuse only live work. What is recorded has happened, and is counted whatever the limit says."""

    def __init__(self, journal: Journal, limits: Limits, worker: str = "") -> None:
        self.limits, self._worker = limits, worker
        self.slots = asyncio.Semaphore(limits.parallel)
        self.steps = 0
        replans = sum(record.body["replan"] for record in journal.all(kinds.PLAN, worker))
        self.caps: dict[str, list[str]] = {}  # for each kind of work, the limits on it that are set
        for spends, names in _CHECKED.items():
            if limited := [name for name in names if getattr(limits, name) is not None]:
                self.caps[spends] = limited
        self.used: dict[str, Any] = {"replans": replans, "model_calls": 0, "tokens": 0, "cost": 0}  # None if unknown
        self._counted: dict[str, int] = {}
        self._journal = journal
        records: list[Any] = [*journal.all(kinds.MODEL, worker), *journal.all(kinds.SPENT, worker)]
        for record in records:
            if is_paid_for(record):
                self.used["model_calls"] += record.kind == kinds.MODEL
                self.add_usage(record.body["usage"])

    def seconds(self) -> float:
        """Up to the last record. Time spent waiting for a person, or dead before a takeover, does not count."""
        first = self._journal.get(kinds.WORKER, self._worker) or self._journal.start
        return sum(
            max(0, later.time - earlier.time)
            for earlier, later in pairwise(self._journal.since(first.seq))
            if earlier.kind not in (kinds.PAUSE, kinds.MESSAGE) and later.kind != kinds.CLAIM
        )

    def add_usage(self, usage: Object) -> None:
        """A figure that no limit is set on is not needed."""
        used, limits = self.used, self.limits
        if limits.tokens is not None:
            used["tokens"] = _sum(used["tokens"], usage.get("input_tokens"), usage.get("output_tokens"))
        if limits.cost is not None:
            used["cost"] = _sum(used["cost"], usage.get("cost"))

    def count_steps(self, unit: tuple[str, int], live: bool) -> None:
        """Count a step once, or all the items of one."""
        key, count = unit
        if key not in self._counted:
            if live and self.steps + count > self.limits.steps:
                raise self.spent(StopReason.STEPS, f"; a list of {count:,} items does not fit" if count > 1 else "")
            self._counted[key] = count
            self.steps += count

    def forget_steps(self, under: str) -> None:
        self._counted = {key: count for key, count in self._counted.items() if not is_under(key, under)}
        self.steps = sum(self._counted.values())

    def admit(self, spends: str) -> None:
        """Count a live model call or replan, or refuse it."""
        if self._worker and self.limits.seconds is not None:  # the turn's own limit is a timer, which cuts calls short
            self.used["seconds"] = self.seconds()
        for name in self.caps[spends]:
            used, limit = self.used.get(name, 0), getattr(self.limits, name)
            if used is None or used >= limit:
                unknown = ", as far as can be told: a provider reported no usage" if used is None else ""
                raise self.spent(StopReason(name), unknown)
        if spends != "tool":
            self.used[_CHECKED[spends][0]] += 1

    def spent(self, reason: StopReason, detail: str = "") -> Stop:
        message = f"the limit {reason}={getattr(self.limits, reason)} was reached{detail}"
        return Stop(reason, message, self._worker or None)

    def fork(self) -> Spending:
        """For a rehearsal. Its steps are only a forecast, but what its models spend is real."""
        twin = copy.copy(self)
        twin._counted = dict(self._counted)
        return twin


def _sum(*figures: Any) -> float | None:
    return None if None in figures else sum(figures)
