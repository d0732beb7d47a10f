"""The calls of a planner's earlier plans, and which of them a new plan must not make again."""

from __future__ import annotations

from dataclasses import dataclass

from planner_core.journal.finished import Finished
from planner_core.journal.turn import Place
from planner_core.values import Json


@dataclass(slots=True)
class Call:
    """One run of a step: the step itself, or one of its items. `signature` is equal for the same work.

    `key` is where the work was done, which for a result that is reused is in an earlier plan.
    """

    key: str
    label: str = ""
    signature: str = ""
    output: Json = None
    error: str | None = None
    ended: bool = False
    by_worker: bool = False

    @property
    def succeeded(self) -> bool:
        return self.ended and self.error is None


class Earlier:
    def __init__(self) -> None:
        self.succeeded: dict[str, Call] = {}  # by key
        self.binding: dict[str, dict[str, Call]] = {}  # those that must not run again, by signature and key
        self.failed: set[str] = set()
        self._since = 0
        self._finished: Finished | None = None

    def file(self, call: Call, *, binding: bool) -> None:
        if not call.succeeded:
            self.failed.add(call.key)
            return
        self.succeeded[call.key] = call
        alike = self.binding.setdefault(call.signature, {})
        if binding:
            alike[call.key] = call
        else:
            alike.pop(call.key, None)

    def new_plan(self, seq: int) -> None:
        """From this record on, all that was finished can stand in once more."""
        self._since, self._finished = seq, None

    def finished(self, home: Place) -> Finished | None:
        """What the planner's own steps and failed workers have done. A worker that succeeded may act so again."""
        if self._finished is None and (self.succeeded or self.failed):
            calls = {key: not call.by_worker for alike in self.binding.values() for key, call in alike.items()}
            taken = [r.body["of"] for r in home.turn.journal.within("reuse", home.key) if r.seq > self._since]
            self._finished = Finished(home.turn.made, calls | dict.fromkeys(self.failed, True), taken)
        return self._finished
