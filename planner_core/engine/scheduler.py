"""Running the steps of a plan, each as soon as its inputs are ready, until they are through or something stops them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from planner_core.engine.jobs import Job, run_jobs
from planner_core.engine.progress import Task
from planner_core.engine.run import Run
from planner_core.engine.steps import StepRunner
from planner_core.engine.tracking import track
from planner_core.journal.effects import effects
from planner_core.journal.halts import NotStarted, Pause, Unrecorded, strongest
from planner_core.journal.turn import Place

_UNAPPROVED = "It awaited approval when a failure stopped the plan."


def ready(run: Run) -> list[Task]:
    """The next wave: the steps that could start now."""
    waiting = {task.step.id for task in run.progress.todo}
    wave: list[Task] = []
    for task in run.progress.todo:
        if run.crew.runs_alone(task.step):
            return wave or [task]
        if waiting.isdisjoint(task.inputs):
            wave.append(task)
    return wave


class Scheduler:
    """After a failure or a halt, a step that has any record runs to its end, and one with none does not start."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._place = run.place
        self._turn = run.place.turn
        if finished := run.progress.earlier.finished(run.home):
            frame = run.place.frame
            self._place = replace(run.place, frame=replace(frame, finished=(finished, *frame.finished)))
        self._halted = False
        may_repair = not run.fixed and run.options["replan"] != "never"
        self._runner = StepRunner(run.crew, run.progress, run.request, may_repair, self._failed, finished)

    async def execute(self, tasks: Sequence[Task]) -> None:
        journal = self._turn.journal
        position = {task.step.id: index for index, task in enumerate(tasks)}
        places = [self._place.step(task.step.id, task.step.id) for task in tasks]
        jobs = [
            Job(
                partial(self._step, place, task),
                alone=self._run.crew.runs_alone(task.step),
                needs=[position[name] for name in task.inputs if name in position],
                has_records=journal.touched(place.key),
            )
            for task, place in zip(tasks, places, strict=True)
        ]
        halts = await run_jobs(jobs)
        if halt := strongest(halts, after_failure=self._place.key in self._turn.stopped):
            raise (halt.__cause__ or halt) if isinstance(halt, NotStarted) else halt
        for task, place, halt in zip(tasks, places, halts, strict=True):
            if isinstance(halt, Pause):
                task.result.status = "failed" if any(call.error for call in task.calls) else "stopped"
                task.result.error = task.shortfall() if task.items else _UNAPPROVED
            if any(call.by_worker and not call.succeeded for call in task.calls):
                task.notes += (f"had called {effect}" for effect in effects(journal, place.key))
        self._run.progress.end(tasks)

    async def _step(self, place: Place, task: Task) -> None:
        progress = self._run.progress
        if missing := [name for name in task.inputs if name not in progress.outputs]:
            task.result.status, task.result.error = "skipped", f"It needs {missing[0]}, which has no result."
            return
        place.gate = partial(self._gate, place)
        try:
            await track(place, task.result, partial(self._runner.run, place, task))
        except Unrecorded as end:
            if self._turn.journal.touched(place.key):
                raise
            raise NotStarted from end
        except BaseException as halt:
            self._halted |= not isinstance(halt, Pause) or halt.in_doubt
            raise
        if task.result.status == "done":
            progress.outputs[task.step.id] = task.result.output
        else:
            self._failed()

    def _gate(self, place: Place, _kind: str) -> None:
        if (self._halted or self._place.key in self._turn.stopped) and not self._turn.journal.touched(place.key):
            raise NotStarted

    def _failed(self) -> None:
        self._run.assignment.ok = False
        if self._run.options["on_error"] != "skip":
            self._turn.stopped.add(self._place.key)
