"""The phases. Each does its work and names the edge to follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from planner_core.core.awaiting import awaited
from planner_core.core.limits import StopReason
from planner_core.core.messages import Message
from planner_core.core.prompts import fill
from planner_core.core.sources import NONE, Source, join, joined
from planner_core.core.values import as_text, dumps, shorten
from planner_core.journal import kinds
from planner_core.journal.calls import Call, in_words
from planner_core.journal.results import some
from planner_core.machine.deciding import May, decide
from planner_core.machine.progress import Progress, Standing
from planner_core.machine.run import Run
from planner_core.machine.summary import condense
from planner_core.machine.undo import undo
from planner_core.plan.graph import Plan
from planner_core.plan.programs import tagged
from planner_core.runtime.conversation import filled
from planner_core.runtime.halts import Stop
from planner_core.runtime.scope import Scope

_QUOTED = frozenset([Source("calls", "calls", "calls", trusted=False)])


async def summarize(run: Run) -> None:
    scope, config = run.next_scope(), run.progress.config
    if run.summary is None:
        run.summary = await condense(scope, run.progress.brief, config.model("executor"), config.prompts)


async def plan(run: Run) -> str:
    run.close_move()
    given = run.plan if run.progress.revision == 0 else None
    if given is None:
        return await decide(run, "planner", May.PLAN)
    run.conversation.add(Message("assistant", tagged(given.code) if given.code else dumps(given.to_value())))
    return await run.adopt_given(given, NONE)


async def approve(run: Run) -> str:
    assert run.plan is not None
    scope, progress, prompts = run.next_scope(), run.progress, run.progress.config.prompts
    known = run.plan.known_values(progress.outputs)
    decision = await scope.ask_person(
        "plan",
        {"plan": run.plan.to_value()} | ({"known": known} if known else {}),
        check_edit=lambda edited: {"plan": run.checked(edited).to_value()},
        chat=progress.config.options.approval == "chat",
    )
    if decision["approved"]:
        if "plan" in decision:
            run.replace_plan(Plan(**decision["plan"]), scope)
            run.conversation.say(fill(prompts.edited, plan=run.plan))
        progress.standing = Standing.FIXED
        return "execute"
    run.turned_down |= run.tools_in(run.plan)
    if decision["feedback"] and not progress.brief.without_model:
        run.conversation.say(fill(prompts.feedback, feedback=decision["feedback"]))
        return "plan"
    progress.verdict = "rejected"
    return "done"


async def execute(run: Run) -> None:
    await run.execute(one_wave=run.progress.config.options.replan == "every_step")


async def replan(run: Run) -> str:
    progress, options = run.progress, run.progress.config.options
    has_failure, is_struck = progress.verdict == "failed", any(step.status == "skipped" for step in run.last_steps)
    run.close_move()
    amended = progress.home.past.amended_since(progress.plan_key)
    if not all(_gave(call, progress.answer.response) for call in amended):
        progress.withdraw_answer()  # it speaks of calls as they were planned, unless it is the edited one's result
    if progress.verdict == "rejected" or progress.has_answered:
        progress.drop_todo()
        _mention_failed_items(progress)
        return "done"
    is_rolling_back = run.scope.at("@1").recall(kinds.VALUE)  # what has begun goes on as it began
    if options.on_error == "undo" and has_failure and (is_rolling_back or not progress.has_feedback):
        return await roll_back(run)
    has_steps_left = options.replan == "every_step" and bool(progress.todo) and not (amended and is_struck)
    if progress.brief.without_model:
        return "execute" if has_steps_left and not has_failure else _without_replanner(run, amended)
    may_plan = not (options.replan == "never" or (options.on_error == "stop" and has_failure))
    if (template := run.format().template(may_plan=may_plan, has_steps_left=has_steps_left)) is None:
        return "execute"
    told = run.format(run.plan).results(run.take_unreported())
    parts = filled(template, told.parts, request=shorten(run.request, 500))
    run.conversation.say(*parts, files=run.scope.files_in(list(told.values)))
    run.conversation.has_read(told.sources)
    return await decide(run, "replanner", May.ANSWER if not may_plan else May.GO_ON if has_steps_left else May.PLAN)


def _gave(call: Call, text: str) -> bool:
    return call.outcome is not None and "output" in call.outcome and as_text(call.outcome["output"]) == text


def _without_replanner(run: Run, amended: Sequence[Call]) -> str:
    progress = run.progress
    if any(step.status == "failed" for step in run.last_steps):
        raise Stop(StopReason.NO_PROGRESS, _failure(progress))
    text = "\n".join(" ".join(as_text(each.value) for each in line) for line in progress.printed) or "Done."
    sources = joined(each.sources for line in progress.printed for each in line)
    if amended:
        made = Counter(call.proposal["tool"] for call in progress.home.past.calls if call.is_done_effect)
        lines = some("Calls made", [f"{count:,} of {name}" for name, count in made.items()]) or ["No call was made."]
        lines += some("Edited by a person", [in_words(call.proposal) for call in amended if call.is_edited])
        lines += some(
            "Struck by a person, and not made", [in_words(call.proposal) for call in amended if call.is_struck]
        )
        text, sources = "\n".join(lines), _QUOTED
    progress.drop_todo()
    progress.conclude(text, sources, ok=None if progress.config.output is None else False)
    _mention_failed_items(progress)
    return "done"


def _mention_failed_items(progress: Progress) -> None:
    """A program's own answer knows nothing of the items that were skipped."""
    items = [item for item in progress.items if item.revision == progress.revision]
    if (
        (failed := [item for item in items if item.error])
        and progress.answer.output is None
        and progress.answer.response
    ):
        (said,) = some(f"{len(failed):,} of {len(items):,} items failed", [f"{i.label} ({i.error})" for i in failed])
        own, sources = progress.answer.response, join(progress.answer.sources, _QUOTED)
        progress.answer = progress.answer._replace(response=f"{own}\n{said}", sources=sources, without_account=own)


async def roll_back(run: Run) -> str:
    progress = run.progress
    said = await undo_all(run, run.next_scope(), run.scope.at("@undo"))
    if progress.brief.without_model:
        raise Stop(StopReason.NO_PROGRESS, f"{_failure(progress)}.\n{said}")
    run.answer(f"Failed, and rolled back: {_failure(progress)}.\n{said}", ok=False)
    progress.answer = progress.answer._replace(without_account="")
    return "done"


async def undo_all(run: Run, listing: Scope, undoing: Scope) -> str:
    run.is_rolled_back = True
    effects = await listing.remember(lambda: awaited(run.progress.home.past.reversible()))  # they shrink as it goes
    return (await undo(undoing, effects, run.progress.config.tool_of))[0]


def _failure(progress: Progress) -> str:
    errors = (state.result.error for state in reversed(progress.ended) if state.result.status == "failed")
    return shorten(next(errors, None) or "a step failed", 1000).rstrip(".")
