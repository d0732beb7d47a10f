"""A person's word on a paused turn: whether they may give it, and what is recorded."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any, cast

from planner_core.agents.runner import Runner
from planner_core.core.awaiting import awaited
from planner_core.core.checks import checked
from planner_core.core.conversions import as_result_of, to_recorded
from planner_core.core.errors import ApprovalError, ThreadBusyError
from planner_core.core.values import Json, Object, as_text, dumps, shorten, to_value
from planner_core.journal import kinds
from planner_core.journal.endings import last_ending, lost_calls, write_settled
from planner_core.journal.kinds import Kind
from planner_core.journal.log import Journal
from planner_core.journal.waits import OPEN, PAUSED, Wait, open_wait, pending_of
from planner_core.preview import objection
from planner_core.result import Pending, Result
from planner_core.runtime.asking import UnfitEdit
from planner_core.runtime.identity import free
from planner_core.runtime.turn import EditCheck

_VERDICT = re.compile(r"\s*(?:(?P<yes>yes|ok|approve)|no|cancel|reject)\s*[.!]*\s*", re.IGNORECASE | re.ASCII)


class InvalidEditError(ApprovalError):
    """An edit, or a reply to a question, that does not fit."""


def open_waits(journal: Journal) -> list[Wait]:
    if journal.status not in PAUSED:
        return []
    waits = []
    for item in last_ending(journal)["result"]["pending"]:
        waits.append(wait := open_wait(journal, item["kind"], item["key"]))
        wait.name = item["id"] if wait.kind == "in_doubt" else wait.name
    return waits


def awaiting(journal: Journal, digest: str) -> Wait:
    for wait in open_waits(journal):
        if wait.name == digest and wait.kind != "in_doubt":
            if wait.kind == "question":
                raise ApprovalError("That is a question. Answer it with reply(), or cancel() the turn.")
            return wait
    said = [record for kind in (kinds.VOTE, kinds.DECISION) for record in journal.all(kind)]
    if heard := [record for record in said if record.body["digest"] == digest]:
        if heard[-1].kind == kinds.DECISION:
            raise ApprovalError("That item has been decided already. See thread.result() for what came of it.")
        if not heard[-1].body.keys().isdisjoint(("strike", "edits")):
            raise ApprovalError("That list has been changed since. Take the new one from thread.result().pending.")
    was_shown = heard or any(ask.body["digest"] == digest for ask in journal.all(kinds.ASK))
    if (was_shown or said) and journal.status in ("running", "failed") and not journal.ended:
        raise ThreadBusyError("The turn is not paused. Try again when it is, or resume() it if nothing is running it.")
    raise ApprovalError(f"Nothing pending has the digest {digest!r:.80}. Take it from thread.result().pending.")


async def decide(
    runner: Runner,
    wait: Wait,
    said: Object,
    edit: Any = None,
    tag: str | None = None,
    check: Callable[[Pending], object] | None = None,
) -> Result[Any]:
    if said["approved"] and wait.has_expired(runner.caller.clock.time()):
        raise ApprovalError("That list has expired. Call resume() for a fresh one.")
    speaker = runner.agent._speakers().get(last_ending(runner.journal)["result"]["agent"], runner.agent)
    if said.get("feedback") and speaker is not runner.agent:
        feedback = await checked(speaker._check_input, said["feedback"])
        said = said | {name: feedback for name in ("feedback", "input") if name in said}
    await runner.prepare()
    # A list may begin with a call that has since become a look-up. It is still a list of calls to approve.
    names = {tool.name for tool in runner.agent._tools_in_reach()}
    is_good = wait.kind == "effects" and edit is None and names.issuperset(entry["tool"] for entry in wait.entries)
    if wait.key not in runner.turn.edit_checks and not is_good:
        raise ApprovalError(
            f"The code no longer asks for a decision at '{wait.key}'. Restore it, or cancel() the turn."
        )
    if wait.kind == "question" and said["approved"]:
        said = said | {"value": _chosen(runner.journal, wait, edit)}
    elif edit is not None:
        said = said | await _checked_edit(runner, wait, edit)
    body = to_value({**said, "digest": wait.name})
    if check:
        await awaited(check(pending_of(runner.journal, wait.as_changed(body))))
    is_decided = not said["approved"] or _is_enough(runner.journal, wait, body)
    await runner.take_over(kinds.DECISION if is_decided else kinds.VOTE, wait.key, body, tag)
    return await runner.finish()


async def _checked_edit(runner: Runner, wait: Wait, edit: Any) -> Object:
    """What a decision records of an edit."""
    try:
        return cast(Object, await awaited(cast(EditCheck, runner.turn.edit_checks[wait.key])(edit)))
    except ValueError as error:
        refusal = InvalidEditError(f"The edit is not valid, so the item is still pending: {error}")
        refusal.faults = error.faults if isinstance(error, UnfitEdit) else {}
        raise refusal from None


def _chosen(journal: Journal, wait: Wait, reply: Any) -> Json:
    """The answer to a question. The user has seen its choices as `check_output` left them, and picks among those."""
    choices = wait.shown.get("choices")
    (item,) = (item for item in last_ending(journal)["result"]["pending"] if item["key"] == wait.key)
    shown = item.get("choices") or []
    try:
        reply, types = to_recorded(reply)
        if types:
            raise ValueError("a Decimal, a timedelta or a key that is not text would become text. Give plain JSON")
        pairs = list(zip(shown or choices or (), choices or (), strict=True))
        text = as_text(reply).strip().casefold()
        alike = [choice for said, choice in pairs if as_text(said).casefold() == text]
        picked = alike if len(alike) == 1 else [choice for choice in choices or () if choice == reply]
        if choices and not picked:
            raise ValueError(f"the choices are {shorten(dumps(shown), 500)}")
    except ValueError as error:
        raise InvalidEditError(f"The reply is not valid, so the item is still pending: {error}") from None
    return picked[0] if picked else reply


def _is_enough(journal: Journal, wait: Wait, approval: Any) -> bool:
    """Whether this approval meets the requirement, with those before it; or `ApprovalError` if it breaches it."""
    before, by = wait.require, approval["by"]
    wait.hear(approval)
    if (require := wait.require) is None:
        return True
    if not isinstance(by, str) or not by.strip():
        raise ApprovalError("The policy asks who approves. Pass by='...'.")
    requester = journal.user_id if any(each and each["not_requester"] for each in (before, require)) else None
    if why := objection(by, wait.approved_by[:-1], requester):
        raise ApprovalError(why)
    return len(wait.approved_by) >= require["approvers"]


async def expire(runner: Runner) -> Result[Any] | None:
    """Replace a list that has expired with a fresh one."""
    for wait in open_waits(runner.journal):
        if wait.has_expired(runner.caller.clock.time()):
            return await decide(runner, wait, {"approved": False, "by": None, "expired": True, "feedback": None})
    return None


async def hear(runner: Runner, message: kinds.Said, tag: str | None) -> Result[Any]:
    """A message can answer a question, or decide what was proposed in chat, and nothing else."""
    journal, said = runner.journal, {**message, "by": runner.journal.user_id}
    waits = [wait for wait in open_waits(journal) if wait.takes_a_message]
    # If the response was withheld, the user has not seen it, and an "ok" is about something else.
    wait = waits[0] if len(waits) == 1 and last_ending(journal).get("checked") != "withheld" else None
    verdict = _VERDICT.fullmatch(message["input"].strip())
    if wait and wait.kind == "question":
        with contextlib.suppress(InvalidEditError):  # it is none of the choices, so the question is asked again
            return await decide(runner, wait, {"approved": True, **said}, message["input"], tag)
    elif wait and (verdict or "without_model" not in journal.start.body):  # with no model, nobody can take feedback
        decision = {"approved": bool(verdict and verdict["yes"]), "feedback": None if verdict else message["input"]}
        return await decide(runner, wait, decision | said, tag=tag)
    await journal.append(kinds.MESSAGE, "", message, tag=tag)
    return runner.last_result()


async def settle(runner: Runner, call_id: str, said: Object) -> Result[Any]:
    """`said` is an outcome, or else leave to try again."""
    journal, is_retry = runner.journal, said.keys() == {"by"}
    waits = {wait.name: wait for wait in open_waits(journal) if wait.kind == "in_doubt"}
    is_idle = journal.status not in (None, *OPEN)
    left = {lost["id"]: lost for lost in (lost_calls(journal, str(journal.status)) if is_idle else ())}
    found = [name for name in (*waits, *left) if call_id in (name, name.rpartition("/")[2])]
    if len(found) != 1:
        known = ", ".join([*waits, *left]) or "none (after a crash, resume() finds them)"
        raise ApprovalError(f"{call_id!r} does not name one call in doubt. The calls in doubt are: {known}.")
    if lost := left.get(found[0]):
        if is_retry:
            raise ApprovalError(
                "Its turn is not waiting for it. Settle it with output= or error=, or resume() the turn."
            )
        runner.check(ApprovalError, runs=False)
        await write_settled(journal, lost, cast(kinds.Outcome, said))
        await free(journal, lost.get("claim") if "error" in said else None)
        return runner.last_result()
    wait, kind = waits[found[0]], cast(Kind[Any], kinds.RETRY if is_retry else kinds.OUTCOME)
    await runner.prepare()
    tool = runner.turn.tools_met.get(wait.shown["tool"])
    if "output" in said and "types" not in said and tool:
        said = said | as_result_of(tool.returns, said["output"])
    if is_retry and not _is_enough(journal, wait, vote := {**said, "approved": True, "digest": wait.name}):
        kind, said = kinds.VOTE, vote
    await runner.take_over(kind, wait.key, said)
    if "error" in said:
        await free(journal, journal.calls[wait.key].proposal.get("claim"))
        await runner.retrace()  # this failure is a stop, and must be known before anything is scheduled
    return await runner.finish()
