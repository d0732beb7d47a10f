"""A plan of JSON steps: having it written, checking it and telling its results. `step_calls.py` carries a step out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import pydantic_core

from planner_core.core.prompts import fill
from planner_core.core.sources import joined
from planner_core.core.values import Json, as_text, dumps, shorten
from planner_core.machine import setups
from planner_core.machine.config import Config
from planner_core.machine.formats import Told
from planner_core.machine.progress import Progress, StepState, substance
from planner_core.machine.step_calls import run_step
from planner_core.plan.check import Checker
from planner_core.plan.graph import Plan, Step
from planner_core.plan.reading import UnusableReply, final_array, final_object, read_plan, without_thinking
from planner_core.runtime.conversation import Excerpt, Part
from planner_core.runtime.model_call import Setup
from planner_core.runtime.scope import Scope

MOST_EXCERPTS = 100  # beyond that, neighbours share one, since each cut needs a note


class Steps:
    how_to_answer = 'reply {"answer": ...}'
    how_to_go_on = 'it has no new step and no answer; reply {"steps": [...]} or {"answer": ...}'

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def setup(self, config: Config, *, may_plan: bool) -> Setup:
        return setups.for_steps(config, may_plan=may_plan)

    def opening(self) -> Told:
        if not (files := self._progress.brief.files):
            return Told()
        return Told(
            [fill(self._progress.config.prompts.attachments, attachments=dumps([f.reference() for f in files]))]
        )

    def template(self, *, may_plan: bool, has_steps_left: bool) -> str:
        prompts = self._progress.config.prompts
        if not may_plan:
            return prompts.answer
        return f"{prompts.replanner}\n{prompts.go_on}" if has_steps_left else prompts.replanner

    def repair(self, *, is_repeat: bool) -> str:
        return self._progress.config.prompts.repair

    def visible(self, draft: str) -> str:
        text = without_thinking(draft)
        try:
            partial = pydantic_core.from_json(text[text.index("{") :], allow_partial="trailing-strings")
        except (ValueError, TypeError):
            return ""
        answer = partial.get("answer")
        return answer if isinstance(answer, str) and not partial.get("steps") else ""

    def read(self, text: str, *, may_be_prose: bool) -> tuple[Plan | None, Json]:
        decision, output = final_object(text, ("steps", "answer")), self._progress.config.output
        if decision is None and _are_steps(steps := final_array(text)):
            decision = {"steps": steps}
        if decision is None:
            if output and (bare := final_object(text)):
                return None, bare
            return None, text if may_be_prose and text and not text.startswith(("{", "[")) else ...
        tools = self._progress.config.tools
        plan = None if decision.get("steps") is None else self.without_finished(read_plan(decision, tools=tools))
        if plan and plan.code is not None:
            raise UnusableReply("a step has no field `code`; call a tool")
        answer = decision.get("answer", ...)
        is_filler = (plan and plan.steps) or answer == "" or (answer is None and decision.get("steps"))
        return plan, ... if is_filler else answer

    def without_finished(self, plan: Plan) -> Plan:
        """Models often restate finished steps, with their ids. Those are left out, unless that could skip an effect.

        So steps with effects are left out only if they come first, and are all of the last that ran, in their order.
        """
        restated = self._restated(plan)
        acted = [
            s.step.id for s in self._progress.ended if restated and self._progress.home.with_key(s.key).past.has_acted
        ]
        again = [step.id for step in plan.steps if step.id in restated and step.id in acted]
        first = [
            step.id for step in plan.steps if step.id in again or (step.id not in restated and self._may_act(step))
        ]
        kept = () if again == first[: len(again)] == acted[len(acted) - len(again) :] else again
        return plan.model_copy(update={"steps": [s for s in plan.steps if s.id not in restated or s.id in kept]})

    def _restated(self, plan: Plan) -> set[str]:
        progress = self._progress
        finished = (step for step in plan.steps if step.id in progress.outputs)
        return {step.id for step in finished if substance(progress.by_id[step.id].step) == substance(step)}

    def _may_act(self, step: Step) -> bool:
        return any(tool.has_effects for tool in self._progress.config.reach(step))

    def faults(self, plan: Plan) -> list[str]:
        config = self._progress.config
        if config.options.quarantine:
            return ["quarantine needs a program, from Plan.from_code"]
        return Checker(*config.on_offer, self._progress.outputs, self.runs_alone, self._restated(plan)).faults(plan)

    def names(self, plan: Plan) -> Collection[str]:
        return [*plan.will_use, *(name for step in plan.steps if (name := step.tool or step.agent))]

    def waves(self, states: Sequence[StepState]) -> Iterator[list[StepState]]:
        return iter([list(states)])

    def runs_alone(self, step: Step) -> bool:
        return any(tool.runs_alone for tool in self._progress.config.reach(step))

    async def run_step(self, state: StepState, scope: Scope) -> Json:
        return await run_step(self._progress, state, scope)

    def restart(self) -> None:
        """Its steps' outputs are all that it holds, and each is replaced when its step runs again."""

    def fork(self, progress: Progress) -> Steps:
        return Steps(progress)

    def results(self, ended: Sequence[StepState]) -> Told:
        """Each step is one excerpt, so a long list cannot crowd out the others."""
        parts: list[Part] = []
        size = -(-len(ended) // MOST_EXCERPTS) or 1
        for start in range(0, len(ended), size):
            group = sorted(ended[start : start + size], key=lambda state: state.result.status == "done")
            parts += "\n", Excerpt(ended[start].step.id, "\n".join(line for state in group for line in _lines(state)))
        if waiting := self._progress.todo:
            parts += "\n", f"Not run: {shorten(', '.join(state.step.id for state in waiting), 1000)}"
        return Told(parts[1:], [state.result.output for state in ended], joined(state.sources for state in ended))


def _are_steps(values: list[Json] | None) -> bool:
    return bool(values) and all(
        isinstance(each, dict) and "id" in each and not each.keys().isdisjoint(("tool", "agent"))
        for each in values or ()
    )


def _lines(state: StepState) -> Iterator[str]:
    """What went wrong and what was done to the world come first, since the end may be cut off."""
    name, result, items = state.step.id, state.result, state.items
    if result.status == "done" and not items:
        yield f"{name} -> [] (the list was empty)"
    elif result.status != "done" and not (
        items and all(item.has_ended for item in items) and any(i.error for i in items)
    ):
        yield f"{name} {result.status.upper()}: {result.error}"
    yield from (f"{name} {item.call} FAILED: {item.error}" for item in items if item.error is not None)
    yield from (f"{name} {note}" for note in state.notes)
    yield from (f"{name} {item.call} -> {as_text(item.output)}" for item in items if item.has_ended and not item.error)
