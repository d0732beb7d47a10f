"""Carrying out one step: as a direct call, through the executor model or by a worker, once or for each item."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from planner_core.engine.crew import Crew
from planner_core.engine.earlier import Call
from planner_core.engine.jobs import Job, run_all
from planner_core.engine.loop import ToolLoop
from planner_core.engine.progress import Progress, Task
from planner_core.engine.workers import WorkerTool, delegate, use_tool
from planner_core.errors import StepError
from planner_core.journal.finished import Finished
from planner_core.journal.halts import Stop
from planner_core.journal.model_calls import Conversation
from planner_core.journal.tool_calls import fail
from planner_core.journal.turn import Place
from planner_core.plan.references import ITEM, resolve, resolve_text
from planner_core.prompts import fill
from planner_core.result import StopReason
from planner_core.signatures import ArgumentError
from planner_core.values import Json, Object, dumps, fingerprint, shorten

_LABEL_CHARS = 300
_NOT_AGAIN = " (already done, so not run again)"


@dataclass
class StepRunner:
    """`may_repair` lets the executor mend resolved arguments that do not fit. `failed` is told of a failure at once."""

    crew: Crew
    progress: Progress
    request: str
    may_repair: bool
    failed: Callable[[], None]
    finished: Finished | None

    async def run(self, place: Place, task: Task) -> Json:
        if task.step.for_each is not None:
            return await self._for_each(place, task)
        call = Call(place.key)
        task.calls.append(call)
        await self._call(place, task, call, self.progress.outputs)
        if call.error is not None:
            raise StepError(call.error)
        return call.output

    async def _for_each(self, place: Place, task: Task) -> Json:
        try:
            items = resolve(task.step.for_each, self.progress.outputs)
            if not isinstance(items, list):
                raise StepError(f"for_each needs a list, and {task.step.for_each} is {shorten(dumps(items), 200)}")
        except StepError as error:
            raise await fail(place, str(error)) from None
        task.items, place.unit = items, (place.key, len(items))
        await place.once("items", {"count": len(items)})
        alone = self.crew.runs_alone(task.step)
        jobs = []
        for index, item in enumerate(items):
            here, values = place.at(f"#{index}"), ChainMap({ITEM: item}, self.progress.outputs)
            task.calls.append(Call(here.key))
            work = partial(self._call, here, task, task.calls[-1], values)
            jobs.append(Job(work, alone, has_records=place.turn.journal.touched(here.key)))
        try:
            await run_all(jobs)
        finally:
            task.result.output = [call.output for call in task.calls]
        if shortfall := task.shortfall():
            raise StepError(shortfall)
        return task.result.output

    async def _call(self, place: Place, task: Task, call: Call, values: Mapping[str, Json]) -> None:
        try:
            call.output = await self._output(place, task, call, values)
        except StepError as error:
            call.error = str(error)
            self.failed()
        call.ended = True

    async def _output(self, place: Place, task: Task, call: Call, values: Mapping[str, Json]) -> Json:
        step = task.step
        call.label = step.tool or step.agent or "model"
        try:
            args, text = resolve(step.args, values), resolve_text(step.task, values, shorten)
        except StepError as error:
            raise await fail(place, str(error)) from None
        direct = step.tool is not None and args is not None
        work = args if direct else [text, task.inputs, values.get(ITEM)]
        call.signature = fingerprint(step.tool, step.agent, work)
        call.by_worker = step.agent is not None or isinstance(self.crew.tools.get(step.tool or ""), WorkerTool)
        item = f" for {shorten(values[ITEM], 80)}" if ITEM in values and not direct else ""
        call.label += f"({shorten(args if direct else text, _LABEL_CHARS)}){item}"

        if self.finished and (earlier := await self._done_before(place, call, self.finished)):
            call.key, call.label = earlier.key, call.label + _NOT_AGAIN
            return earlier.output

        if step.tool is not None and direct:
            faults = self._repairable(place, step.tool, args)
            if faults is None:
                try:
                    return await use_tool(place, step.tool, self.crew.tools.get(step.tool), args)
                finally:
                    if (decision := place.recorded("decision")) and "args" in decision:
                        call.label = f"{step.tool}({shorten(decision['args'], _LABEL_CHARS)}) (edited by a person)"
                    call.label += _NOT_AGAIN if place.recorded("reuse") else ""
            text = f"{text}\n{fill(self.crew.prompts.bad_arguments, args=shorten(args), faults=faults)}".strip()
        brief = self._brief(task, text, values)
        if step.agent is not None:
            return await delegate(place, step.agent, self.crew.workers.get(step.agent), brief)
        return await self._execute(place, step.tool, brief)

    async def _done_before(self, place: Place, call: Call, finished: Finished) -> Call | None:
        """The same work in an earlier plan, if it must not be done again. No model is then asked to do it."""
        if place.turn.journal.touched(place.key):
            reuse = place.recorded("reuse") or {}
            earlier = self.progress.earlier.succeeded.get(reuse["of"]) if "call" in reuse else None
            return earlier if earlier and earlier.signature == call.signature else None

        async def take(key: str) -> Object:
            finished.take(key)
            return {"call": call.label, "of": key}

        for key, earlier in self.progress.earlier.binding.get(call.signature, {}).items():
            if finished.is_free(key):
                await place.once("reuse", partial(take, key))
                return earlier
        return None

    def _repairable(self, place: Place, name: str, args: Json) -> str | None:
        """What the executor is to mend, or None for a direct call. Whichever the journal shows, it stays."""
        journal = place.turn.journal
        by_model = journal.touched(f"{place.key}/@1")
        if not by_model and (not self.may_repair or journal.touched(place.key)):
            return None
        try:
            if name in self.crew.tools:
                self.crew.tools[name].validate(args)
        except ArgumentError as error:
            return str(error)
        return "" if by_model else None

    def _brief(self, task: Task, text: str, values: Mapping[str, Json]) -> str:
        wanted = task.step.model_copy(update={"for_each": None}).inputs()  # an item need not come with its whole list
        lines = [f"Result of {name}{self._about(name)}: {shorten(values[name])}" for name in wanted]
        lines += (f"An earlier attempt {note}" for note in self.progress.earlier_effects())
        if ITEM in values:
            lines.append(f"The item to work on: {shorten(values[ITEM])}")
        return fill(self.crew.prompts.step, request=self.request, results="\n".join(lines), task=text)

    def _about(self, name: str) -> str:
        task = self.progress.tasks[name]
        return f", {task.calls[0].label}" if task.step.for_each is None else f", for each of {task.step.for_each}"

    async def _execute(self, place: Place, tool: str | None, brief: str) -> Json:
        crew = self.crew
        offered = {tool: crew.tools[tool]} if tool and tool in crew.tools else {}
        system = crew.system(crew.prompts.executor)
        loop = ToolLoop("executor", crew.models["executor"], system, crew.prompts, Conversation(place), offered)
        loop.conversation.say(brief)
        try:
            return await (loop.answer(place) if tool is None else loop.call_once(place, tool))
        except Stop as stop:
            if stop.reason is not StopReason.INVALID_OUTPUT:
                raise
            raise StepError(stop.message) from None
