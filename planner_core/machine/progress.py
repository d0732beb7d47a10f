"""`Progress`: what has become of one planner's steps, over all revisions of its plan."""

from __future__ import annotations

import copy
import enum
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from planner_core.core.sources import NONE, Sources
from planner_core.core.values import Json, as_text, dumps, fingerprint
from planner_core.journal.kinds import Variable
from planner_core.machine.batches import Item
from planner_core.machine.brief import Answer, Brief
from planner_core.machine.carried import Carried
from planner_core.machine.config import Config
from planner_core.plan.graph import Plan, Step, in_order
from planner_core.result import StepResult
from planner_core.runtime.ledger import Ledger
from planner_core.runtime.scope import Scope

if TYPE_CHECKING:  # only those who use programs load the interpreter
    from planner_core.program import Sourced

_REFERENCED_ID = re.compile(r"\{\{ *[\w-]+")
_OVERTAKEN = "Its plan ended before it. A later plan may have this row under another label."


class Standing(enum.Enum):
    """What may be done with the plan in force."""

    HELD = "held"  # there is none yet, or it awaits approval
    FREE = "free"  # it may run, and a model may mend arguments that do not fit
    FIXED = "fixed"  # it may run, but a person approved or gave it, so no model may change its calls


@dataclass(slots=True)
class StepState:
    """A step of the plan with this `revision`, and the `result` that the caller sees."""

    step: Step
    result: StepResult
    revision: int
    inputs: list[str]
    key: str = ""  # once it has been tried
    items: list[Item] = field(default_factory=list)  # of a JSON step: the only one, or one for each value of its list
    sources: Sources = NONE  # of its result
    notes: list[str] = field(default_factory=list)  # the effects and failures within its worker
    was_rejected: bool = False  # it has failed only because a person rejected its list


class Progress:
    """None of this is stored. Each pass over the turn builds it afresh."""

    def __init__(self, config: Config, brief: Brief, home: Scope) -> None:
        self.config, self.brief, self.home = config, brief, home
        self.plan = brief.plan
        self.plan_key = ""  # where it is recorded
        self.plan_sources = NONE  # of all that its planner had read
        self.revision = 0
        self.standing = Standing.HELD
        self.ledger: Ledger | None = None
        self.is_searched = False  # a search found it, and no model: it means each of its steps
        self.has_earlier_rules = False  # it goes on as the release that adopted it would have (`legacy.py`)
        self.planned: list[StepState] = []  # every step of every revision
        self.shown: list[StepState] = []  # those that the caller is told of
        self.by_id: dict[str, StepState] = {}  # the latest with each id
        self.todo: list[StepState] = []  # each after its inputs
        self.ended: list[StepState] = []
        self.outputs: dict[str, Json] = {}
        self.items: list[Item] = []  # of its batches
        self.printed: list[list[Sourced]] = []  # by its programs, since the planner was last told
        self.variables: Callable[[], dict[str, Variable]] | None = None  # for the next turn, once a program has run
        self.carried = Carried()
        self.verdict: Literal["ok", "vouched for", "failed", "rejected"] = "ok"
        self.answer = Answer()
        self.has_feedback = False  # a person has stopped the plan in force, and said what to change
        self.has_answered = False  # the plan itself has, so no model is asked
        self._has_rows_left = False  # a batch broke off, and no effect has come since
        self._executed = 0  # the revision that ran last

    def conclude(self, value: Json, sources: Sources, *, ok: bool | None = None) -> None:
        output_type = None if ok is False and isinstance(value, str) else self.config.output
        value = output_type.check(value) if output_type else value
        output = value if output_type or not isinstance(value, str) else None
        self.answer = Answer(as_text(value), output, output_type, sources)
        if ok is not None and self.verdict != "rejected":
            self.verdict = "vouched for" if ok else "failed"

    def withdraw_answer(self) -> None:
        if self.has_answered:
            self.answer, self.has_answered = Answer(), False

    def put_in_force(self, plan: Plan) -> None:
        self.drop_todo()
        self.plan, self.has_feedback, states = plan, False, self._states_of(plan.steps)
        self.planned += states.values()
        self.shown += states.values()
        self.by_id |= states
        self.todo = [states[name] for name in in_order(list(states), {n: s.inputs for n, s in states.items()})]

    def restart(self) -> None:
        """Forget the steps of the plan in force that have run, which made no effect."""
        assert self.plan is not None
        for states in (self.planned, self.shown, self.ended):
            states[:] = [state for state in states if state.revision != self.revision]
        self.carried.offer()
        self.ledger = self.ledger and self.ledger.fork(from_the_start=True)
        self.put_in_force(self.plan)

    def drop_todo(self) -> None:
        self.shown = [state for state in self.shown if state.result.status != "waiting"]
        self.todo = []

    def fork(self, steps: Sequence[Step]) -> Progress:
        """A copy on which these steps can be rehearsed."""
        twin, states = copy.copy(self), self._states_of(steps)
        twin.outputs, twin.items, twin.carried = dict(self.outputs), [], self.carried.fork()
        twin.todo, twin.printed, twin.by_id = list(states.values()), [], self.by_id | states
        return twin

    def _states_of(self, steps: Sequence[Step]) -> dict[str, StepState]:
        results = (StepResult(id=s.id, task=s.task, tool=s.tool, agent=s.agent, args=s.args) for s in steps)
        return {s.id: StepState(s, result, self.revision, s.inputs()) for s, result in zip(steps, results, strict=True)}

    @property
    def holes(self) -> set[str]:
        """The keys of the items that did not succeed."""
        return {item.key for item in self.items if (item.error or not item.has_ended) and not self._is_overtaken(item)}

    def shown_items(self) -> list[Item]:
        """An item that one plan never began is told of once, if a later plan has it too."""
        latest = {item.label: item.revision for item in self.items}
        shown = [item for item in self.items if item.has_begun or item.revision == latest[item.label]]
        return [replace(item, error=_OVERTAKEN) if self._is_overtaken(item) else item for item in shown]

    def _is_overtaken(self, item: Item) -> bool:
        """Whether it was never begun, and a later plan has run a batch since."""
        return not item.has_begun and item.revision != self.items[-1].revision

    def record_results(self, wave: Sequence[StepState]) -> list[StepState]:
        """Take the steps that have run off the list, and judge the work so far."""
        ended = [state for state in wave if state.result.status != "waiting"]
        self.ended += ended
        self.todo = [state for state in self.todo if state.result.status == "waiting"]
        replans, is_new_plan = self.config.options.on_error == "replan", self.revision > self._executed
        may_mend = (is_new_plan or self._has_rows_left) if replans else self.verdict == "failed"
        if self.verdict != "rejected":
            if self.has_plan_failed(ended):
                self.verdict = "failed"
                self._has_rows_left |= self._has_failed_item()
            elif may_mend:
                # The replanner saw the failures, and its plan is the remedy. For a batch, only if it goes on.
                if self._has_rows_left and (self.has_earlier_rules or self.home.past.has_effects_since(self.plan_key)):
                    self._has_rows_left = False
                is_mended = not self._has_rows_left and (replans or self._is_repaired())
                self.verdict = "ok" if is_mended else "failed"
            self._executed = self.revision
        return ended

    def has_plan_failed(self, ended: Sequence[StepState]) -> bool:
        """Whether any of these steps, or any item, has failed in the plan in force."""
        has_failed_step = any(s.result.status == "failed" and s.revision == self.revision for s in ended)
        return has_failed_step or self._has_failed_item()

    def _has_failed_item(self) -> bool:
        return any(item.error and item.revision == self.revision for item in self.items)

    def _is_repaired(self) -> bool:
        """A step that a person rejected needs no repair. Under "skip", a later success of its tool or worker is one."""
        left = [s for s in self.ended if s.result.status != "done" and not s.was_rejected]
        if self.config.options.on_error != "skip":
            return not left and any(s.was_rejected for s in self.ended)
        done = {(s.step.tool, s.step.agent): s.revision for s in self.ended if s.result.status == "done"}
        return all(done.get((s.step.tool, s.step.agent), 0) > s.revision for s in left)

    def stuck_at(self, plan: Plan) -> Step | None:
        """A step that has come out the same way twice, if a new plan holds one and nothing new."""
        outcomes = Counter(
            (_shape(state.step), state.result.status == "failed" or fingerprint(state.result.output))
            for state in self.ended
            if state.result.status in ("done", "failed") and not state.was_rejected
        )
        repeated = {shape for (shape, _), count in outcomes.items() if count > 1}
        if not repeated or not set(map(_shape, plan.steps)) <= {_shape(state.step) for state in self.planned}:
            return None
        return next((step for step in plan.steps if _shape(step) in repeated), None)


def substance(step: Step) -> Json:
    """What a step does, without its id or its description."""
    if step.code is not None:
        return step.code.strip()
    task = "" if step.tool and step.args is not None else step.task
    return [step.tool, step.agent, step.args, step.for_each, task, step.again]


def _shape(step: Step) -> str:
    """Equal for steps that differ only in their ids and those that they refer to."""
    return fingerprint(_REFERENCED_ID.sub("{{", dumps(substance(step))))
