"""Asking the planner or replanner what comes next, until its reply can be used."""

from __future__ import annotations

from typing import Literal

import pydantic_core

from planner_core.engine.loop import CUT_OFF, REPAIRS
from planner_core.engine.run import Run
from planner_core.journal.halts import Stop
from planner_core.journal.turn import Place
from planner_core.plan.graph import Plan
from planner_core.plan.reading import UnusableReply, final_object, read_plan, without_thinking
from planner_core.prompts import fill
from planner_core.result import StopReason
from planner_core.values import Json, as_text, shorten


async def decide(
    run: Run, role: Literal["planner", "replanner"], *, may_plan: bool = True, may_go_on: bool = False
) -> str:
    """Adopt the model's plan or take its answer, and return the edge to follow."""
    crew = run.crew
    setup = crew.planning if may_plan else crew.answering
    visible = None if crew.output else _answer_so_far
    for _ in range(REPAIRS + 1):
        place = run.next_place()
        reply, cut_off = await run.conversation.ask(place, role, crew.models[role], setup, visible=visible)
        for call in reply.tool_calls:  # none was offered, but providers refuse a call that has no result
            run.conversation.give(call, "Not run: write calls as steps.", is_error=True)
        # The verdict on a reply is recorded too, so that it stands when the tools have changed.
        if place.recorded("plan"):
            return await run.adopt(place, None)
        if (verdict := place.recorded("faults")) is None:
            try:
                if cut_off:
                    raise UnusableReply(CUT_OFF)
                plan, answer = _read(run, reply.content, prose=role == "replanner" and not reply.tool_calls)
                return await _follow(run, place, plan, answer, may_plan=may_plan, may_go_on=may_go_on)
            except UnusableReply as error:
                verdict = await place.once("faults", {"faults": str(error), "reason": error.reason.value})
        run.tell(fill(crew.prompts.repair, faults=verdict["faults"]))
        stop = Stop(StopReason(verdict["reason"]), f"the {role}'s reply could not be used: {verdict['faults']}")
    raise stop


def _read(run: Run, text: str, *, prose: bool) -> tuple[Plan | None, Json]:
    """The new steps in a reply, or else its answer or `...`. Plain prose is an answer only once there are results."""
    text = without_thinking(text).strip()
    decision = final_object(text, ("steps", "answer"))
    if decision is None:
        if run.crew.output and (bare := final_object(text)):
            return None, bare
        return None, text if prose and text and not text.startswith(("{", "[")) else ...
    plan = None if decision.get("steps") is None else run.progress.without_finished(read_plan(decision))
    answer = decision.get("answer", ...)
    is_filler = (plan and plan.steps) or answer == "" or (answer is None and decision.get("steps"))
    return plan, ... if is_filler else answer


async def _follow(run: Run, place: Place, plan: Plan | None, answer: Json, *, may_plan: bool, may_go_on: bool) -> str:
    output = run.crew.output
    if answer is not ... and (answer is not None or (output and output.allows_null and not may_go_on)):
        run.answer(answer if output else as_text(answer))
        return "done"
    if not may_plan:
        raise UnusableReply('no more steps can run; reply {"answer": ...}')
    if plan is not None and plan.steps:
        plan = run.checked(plan)
        if step := run.progress.stuck(plan):
            raise Stop(StopReason.NO_PROGRESS, f"the replanner keeps repeating a step: {shorten(str(step), 300)}")
        return await run.adopt(place, plan)
    if plan is not None and may_go_on:
        return "execute"
    reason = StopReason.NO_PROGRESS if plan is not None and run.cleared else StopReason.INVALID_PLAN
    raise UnusableReply('it has no new step and no answer; reply {"steps": [...]} or {"answer": ...}', reason)


def _answer_so_far(draft: str) -> str:
    text = without_thinking(draft)
    try:
        partial = pydantic_core.from_json(text[text.index("{") :], allow_partial="trailing-strings")
    except (ValueError, TypeError):
        return ""
    answer = partial.get("answer")
    return answer if isinstance(answer, str) and not partial.get("steps") else ""
