"""From how the work unwound to the fields of a `Result`, as a pause or an end stores them."""

from __future__ import annotations

from planner_core.core.checks import Check, checked, output_after, refused_by
from planner_core.core.errors import PlannerError, describe, secrets_of
from planner_core.core.sources import is_trusted
from planner_core.core.values import Object, as_text, at_most, dumps, shorten
from planner_core.core.visible import visible
from planner_core.journal.endings import effects_in_words
from planner_core.journal.log import Journal
from planner_core.journal.setbacks import left_undone
from planner_core.journal.waits import CURES, OPEN, PAUSED, PAUSING, Wait, open_wait, pending_of
from planner_core.machine.brief import Report
from planner_core.preview import ROWS
from planner_core.result import Pending, Status
from planner_core.runtime.halts import Forbidden, Interrupted, Pause, Stop, Unrecorded

_LISTED_STEPS = 50
_HOW_TO_REPLY = '\nReply "yes" to run it, "no" to drop it, or say what to change.'
_YES_OR_NO = '\nReply "yes" to run it, or "no" to drop it.'


def conclude(journal: Journal, work: Report, deps: object = None) -> Object:
    halt, (status, message) = work.halt, _status(work, deps)
    waits = {key: open_wait(journal, kind, key) for key, kind in halt.waits.items()} if isinstance(halt, Pause) else {}
    pending = {key: pending_of(journal, wait) for key, wait in waits.items()}
    if status not in OPEN:
        for step in work.steps:
            if step.status == "waiting":
                step.status = "stopped"
    answer: str | None = ""
    if pending:
        response = "\n".join(_question(journal, waits[key], item) for key, item in pending.items())
    elif status == "done" and work.answer.response:
        response, answer = work.answer.response, work.answer.without_account
    else:
        response = "\n".join([message or "Done.", *_what_was_done(journal, work)])
    # A program or a worker may have passed over a payment that was declined.
    is_whole = work.verdict == "ok" and not any(call.is_effect for call in left_undone(journal))
    ok = status == "done" and (is_whole or work.verdict == "vouched for")
    return {
        "status": status,
        "response": response,
        "answer": response if answer is None and not ok else answer,  # None stands for the whole response
        "output": work.answer.output if status == "done" else None,
        "ok": ok,
        "stop_reason": halt.reason if isinstance(halt, Stop) else None,
        "agent": work.agent,
        "way": work.way or journal.start.body.get("way", []),
        "trusted": status == "done" and bool(work.answer.response) and is_trusted(work.answer.sources),
        "user_facing_status_message": message,
        "plan": work.plan and work.plan.to_value(),
        "pending": pending,
        "steps": work.steps,
        "items": work.items,
    }


async def screened(fields: Object, check: Check | None, *, is_typed: bool = False) -> tuple[Object, Exception | None]:
    """The result as `check_output` lets it be shown, and what the check raised if it refused."""
    if check is None:
        return fields, None
    pending = {key: item.model_copy() for key, item in fields["pending"].items()}
    questions = [item for item in pending.values() if item.kind == "question"]
    try:
        text = await checked(check, fields["response"])
        if text == fields["response"]:
            return fields, None
        for item in questions:
            item.question = await checked(check, item.question)
            choices = [(choice, await checked(check, as_text(choice))) for choice in item.choices or ()]
            item.choices = [choice if said == as_text(choice) else said for choice, said in choices] or None
        output = None if fields["output"] is None else output_after(text, is_typed=is_typed)
        if fields["status"] not in PAUSED and (message := fields["user_facing_status_message"]):
            fields = fields | {"user_facing_status_message": await checked(check, message)}
        answer = fields["answer"]
        if answer:
            answer = text if answer == fields["response"] else await checked(check, answer)
        return fields | {"response": text, "answer": answer, "output": output, "pending": pending}, None
    except Exception as refusal:
        why = refused_by("check_output", refusal)
        for item in questions:
            item.question, item.choices = why, None
        withheld: Object = {"response": why, "answer": "", "output": None, "ok": False, "pending": pending}
        return fields | withheld | ({} if pending else {"status": "failed", "user_facing_status_message": why}), refusal


def _status(work: Report, deps: object) -> tuple[Status, str | None]:
    match halt := work.halt:
        case None:
            return ("rejected", "The plan was rejected.") if work.verdict == "rejected" else ("done", None)
        case Pause():
            return next((each.status, each.message) for kind, each in PAUSING.items() if kind in halt.waits.values())
        case Forbidden():
            return "rejected", f"The policy rejected the calls: {halt}"
        case Stop():
            return "stopped", f"Stopped: {halt.message.removesuffix('.')}."
        case Interrupted():
            return "cancelled", "Cancelled."
        case Unrecorded():
            return "running", "Still running, or interrupted."
    return "failed", f"Failed: {halt if isinstance(halt, PlannerError) else describe(halt, *secrets_of(deps))}"


def _question(journal: Journal, wait: Wait, item: Pending) -> str:
    how = ""
    if wait.takes_a_message and not (item.require and item.require.not_requester):
        how = _YES_OR_NO if "without_model" in journal.start.body else _HOW_TO_REPLY
    if item.kind == "plan":
        return f"This plan needs approval:\n{item.plan}{how}"
    if item.kind == "effects":
        return item._preview(ROWS) + (how and f"\n{how}")
    if item.kind == "question":
        return f"{item.question} ({' / '.join(map(as_text, item.choices))})" if item.choices else str(item.question)
    if item.kind == "tool":
        return visible(f"This call needs approval: {item.tool}({shorten(dumps(item.args))})")
    call = f"{item.tool}({shorten(dumps(item.args), 300)})"
    said = item._doubt()
    if journal.calls[wait.key].intent is None:
        return f"It is not known whether {call} should be made again. {said}"
    return f"It is not known whether {call} took effect. {said}\n{CURES} {item._requirement()}".rstrip()


def _what_was_done(journal: Journal, work: Report) -> list[str]:
    """This is also what the next turn's planner is told, so no effect is left out."""
    is_program = work.plan is not None and work.plan.code is not None
    lines = []
    for step in work.steps:
        if step.status == "failed" or (step.status == "done" and (step.output is not None or not is_program)):
            line = f"- {step.task or step.tool or step.id}: {shorten(step.error or step.output, 1000)}"
            lines.append(f"{line} (failed)" if step.status == "failed" else line)
    finished = ["Finished so far:", *at_most(_LISTED_STEPS, lines, "- and {:,} more steps")] if lines else []
    return finished + effects_in_words(journal)
