"""Asking the planner or replanner what comes next, until its reply can be used."""

from __future__ import annotations

import enum
from functools import cache
from typing import Literal

from planner_core.core.messages import Message
from planner_core.core.prompts import fill
from planner_core.core.values import Json, as_text, shorten
from planner_core.journal import kinds
from planner_core.machine.loop import CUT_OFF, ask_until
from planner_core.machine.progress import Standing
from planner_core.machine.run import Run
from planner_core.plan.graph import Plan
from planner_core.plan.reading import UnusableReply, without_thinking
from planner_core.result import StopReason
from planner_core.runtime.conversation import Excerpt
from planner_core.runtime.halts import Stop
from planner_core.runtime.model_call import Prompt
from planner_core.runtime.scope import Scope


class May(enum.Enum):
    """What a reply may do. Each includes those above it."""

    ANSWER = "answer"
    PLAN = "plan"
    GO_ON = "go on"  # with the steps that have not run


async def decide(run: Run, role: Literal["planner", "replanner"], may: May) -> str:
    """Adopt the model's plan or take its answer, and return the edge to follow."""
    config, form, conversation = run.progress.config, run.format(), run.conversation
    with_reader = None if may is May.ANSWER else cache(lambda: form.setup(run.with_reader(), may_plan=True))
    setup, visible = form.setup(config, may_plan=may is not May.ANSWER), None if config.output else form.visible
    prompt = Prompt(role, config.model(role), setup, visible=visible, when_cut=with_reader)
    refused: list[str] = []

    async def read(scope: Scope, reply: Message, is_cut_off: bool) -> str:
        if conversation.is_cut:
            run.progress.config = run.with_reader()
        for call in reply.tool_calls:  # none was offered, but providers refuse a call that has no result
            conversation.give(call, Excerpt(call.id, "Not run: write calls as steps."), is_error=True)
        # The verdict on a reply is recorded too, so that it stands when the tools have changed.
        if adopted := scope.recall(kinds.PLAN):
            return await run.adopt(scope, Plan(**adopted["plan"]), Standing.FREE, conversation.sources)
        if (verdict := scope.recall(kinds.FAULTS)) is None:
            try:
                if is_cut_off:
                    raise UnusableReply(CUT_OFF)
                # Plain prose is an answer only once there are results.
                may_be_prose = role == "replanner" and not reply.tool_calls
                plan, answer = form.read(without_thinking(reply.content).strip(), may_be_prose=may_be_prose)
                return await _follow(run, scope, plan, answer, may)
            except UnusableReply as error:
                verdict = await scope.record(kinds.FAULTS, {"faults": str(error), "reason": error.reason.value})
        conversation.say(fill(form.repair(is_repeat=reply.content in refused), faults=verdict["faults"]))
        refused.append(reply.content)
        raise UnusableReply(verdict["faults"], StopReason(verdict["reason"]))

    try:
        return await ask_until(read, iter(run.next_scope, None), conversation, lambda: prompt)
    except UnusableReply as error:
        raise Stop(error.reason, f"the {role}'s reply could not be used: {error}") from None


async def _follow(run: Run, scope: Scope, plan: Plan | None, answer: Json, may: May) -> str:
    progress, output, form = run.progress, run.progress.config.output, run.format()
    if answer is not ... and (answer is not None or (output and output.allows_null and may is not May.GO_ON)):
        progress.conclude(answer if output else as_text(answer), run.conversation.sources)
        return "done"
    if may is May.ANSWER:
        raise UnusableReply(f"no more steps can run; {form.how_to_answer}")
    if plan is not None and plan.steps:
        plan = run.checked(plan)
        has_got_further = progress.verdict == "failed" and progress.home.past.has_finished_more_since(progress.plan_key)
        if not has_got_further and (step := progress.stuck_at(plan)):
            raise Stop(StopReason.NO_PROGRESS, f"the replanner keeps repeating a step: {shorten(str(step), 300)}")
        return await run.adopt(scope, plan, Standing.FREE, run.conversation.sources)
    if plan is not None and may is May.GO_ON:
        return "execute"
    has_run = plan is not None and progress.standing is not Standing.HELD
    raise UnusableReply(form.how_to_go_on, StopReason.NO_PROGRESS if has_run else StopReason.INVALID_PLAN)
