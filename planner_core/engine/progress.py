"""How far a planner has got, over all revisions of its plan."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from planner_core.engine.earlier import Call, Earlier
from planner_core.plan.graph import Plan, Step, in_order
from planner_core.result import StepResult
from planner_core.values import PROMPT_RESULT_CHARS, Json, dumps, fingerprint, shorten

REPORT_CHARS = 200_000
SHORTEST_RESULT_CHARS = 200

_REFERENCED_ID = re.compile(r"\{\{ *[\w-]+")


@dataclass(slots=True)
class Task:
    """A step of a plan, with what has become of it."""

    step: Step
    result: StepResult
    inputs: list[str]
    has_effects: bool
    revision: int
    calls: list[Call] = field(default_factory=list)
    items: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def shortfall(self) -> str:
        """Which items have failed, and which have not run."""
        named = [(f"item {n} ({shorten(self.items[n], 80)})", c) for n, c in enumerate(self.calls) if not c.succeeded]
        failed = [f"{name}: {call.error}" for name, call in named if call.ended]
        unrun = [name for name, call in named if not call.ended]
        return " ".join(
            f"{len(some)} of {len(self.items)} items {what}: {shorten('; '.join(some), 2000)}"
            for what, some in (("failed", failed), ("did not run", unrun))
            if some
        )


class Progress:
    def __init__(self, results: list[StepResult]) -> None:
        self.results = results
        self.revision = 0
        self.executed_revision = 0
        self.todo: list[Task] = []
        self.outputs: dict[str, Json] = {}
        self.tasks: dict[str, Task] = {}
        self.earlier = Earlier()
        self._ended: list[Task] = []
        self._reported = self._filed = 0
        self._proposed: list[Step] = []

    def adopt(self, plan: Plan, has_effects: Sequence[bool]) -> None:
        """Let a plan replace the steps that have not started."""
        self.drop_todo()
        for task in self._ended[self._filed :]:
            for call in task.calls:
                # A look-up may be repeated to see what has changed, but not as the price of retrying a list.
                self.earlier.file(call, binding=task.has_effects or task.result.status != "done")
        self._filed = len(self._ended)
        self._proposed += plan.steps
        tasks = {}
        for step, effects in zip(plan.steps, has_effects, strict=True):
            result = StepResult(id=step.id, task=step.task, tool=step.tool, agent=step.agent, args=step.args)
            tasks[step.id] = Task(step, result, step.inputs(), effects, self.revision)
            self.results.append(result)
        self.tasks.update(tasks)
        self.todo = [tasks[name] for name in in_order(list(tasks), {name: t.inputs for name, t in tasks.items()})]

    def drop_todo(self) -> None:
        dropped = {id(task.result) for task in self.todo}
        self.results[:] = [result for result in self.results if id(result) not in dropped]
        self.todo = []

    def end(self, tasks: Sequence[Task]) -> None:
        """Take the steps that have run off the list."""
        self.executed_revision = self.revision
        self._ended += [task for task in tasks if task.result.status != "waiting"]
        self.todo = [task for task in self.todo if task.result.status == "waiting"]

    def without_finished(self, plan: Plan) -> Plan:
        """Models often restate the steps that are done. Those never run again."""
        return Plan(
            steps=[s for s in plan.steps if s.id not in self.outputs or _work(s) != _work(self.tasks[s.id].step)]
        )

    def stuck(self, plan: Plan) -> Step | None:
        """A step that has come out the same way twice, if the plan holds one and nothing new."""
        if not self._ended:
            return None
        outcomes = Counter(
            (_shape(task.step), task.result.status == "failed" or fingerprint(task.result.output))
            for task in self._ended
            if task.result.status in ("done", "failed")
        )
        repeated = {shape for (shape, _), count in outcomes.items() if count > 1}
        known = set(map(_shape, self._proposed))
        if any(_shape(step) not in known for step in plan.steps):
            return None
        return next((step for step in plan.steps if _shape(step) in repeated), None)

    def repaired(self) -> bool:
        """Whether, for each step that failed or was skipped, its tool or worker has succeeded in a later plan."""
        latest = {(t.step.tool, t.step.agent): t.revision for t in self._ended if t.result.status == "done"}
        return all(
            task.result.status == "done" or latest.get((task.step.tool, task.step.agent), 0) > task.revision
            for task in self._ended
        )

    def earlier_effects(self) -> list[str]:
        """What workers had already done when their steps failed."""
        return [note for task in self._ended for note in task.notes]

    def report(self) -> str:
        """What has happened since the last report, for the replanner."""
        tasks, self._reported = self._ended[self._reported :], len(self._ended)
        count = sum(len(task.calls) for task in tasks) or 1
        limit = max(SHORTEST_RESULT_CHARS, min(PROMPT_RESULT_CHARS, REPORT_CHARS // count))
        lines = []
        for task in tasks:
            for call in task.calls:
                if call.ended:
                    outcome = f"-> {shorten(call.output, limit)}" if call.error is None else f"FAILED: {call.error}"
                    lines.append(f"{task.step.id} {call.label} {outcome}")
            if task.result.status == "done" and not task.calls:
                lines.append(f"{task.step.id} -> [] (the list was empty)")
            elif task.result.status != "done" and not (task.calls and all(call.ended for call in task.calls)):
                lines.append(f"{task.step.id} {task.result.status.upper()}: {task.result.error}")
            lines += (f"{task.step.id} {note}" for note in task.notes)
        if self.todo:
            lines.append(f"Not run: {shorten(', '.join(task.step.id for task in self.todo), 1000)}")
        return "\n".join(lines)


def _work(step: Step) -> Json:
    return [step.tool, step.agent, step.args, step.for_each, "" if step.tool and step.args is not None else step.task]


def _shape(step: Step) -> str:
    """Equal for steps that differ only in their ids and those that they refer to."""
    return fingerprint(_REFERENCED_ID.sub("{{", dumps(_work(step))))
