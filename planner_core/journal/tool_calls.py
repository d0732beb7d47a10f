"""Tool calls: intent first, then the tool, then its outcome. An effect whose outcome is unknown is never repeated."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from planner_core.awaiting import awaited
from planner_core.errors import InDoubtError, StepError, describe
from planner_core.journal.approvals import decision_on
from planner_core.journal.finished import Finished, Made
from planner_core.journal.halts import Pause
from planner_core.journal.mismatch import expect
from planner_core.journal.turn import Place
from planner_core.result import Pending
from planner_core.retry import retrying
from planner_core.signatures import ArgumentError, ToolContext
from planner_core.tooling import Tool
from planner_core.values import MAX_RESULT_CHARS, Json, Object, dumps_quickly, fingerprint, sha256, shorten, to_value

_CALL_KINDS = ("ask", "intent", "outcome", "reuse")


async def call_tool(place: Place, name: str, tool: Tool | None, args: Json) -> Json:
    """A call's output, or `StepError`. `tool` is None if none of that name is on offer; a recorded call needs none."""
    call, journal = {"tool": name, "args": args}, place.turn.journal
    keywords = None
    if not place.turn.offline and not _has_begun(place):
        keywords = await checked_keywords(place, tool, call)
        if tool is not None and place.frame.finished:
            await _reuse_if_finished(place, tool, call)
    if reuse := place.recorded("reuse"):
        expect(place.key, "the tool call", {"tool": reuse.get("tool"), "args": reuse.get("args")}, call)
        return _output(place, reuse["of"], tool, call)
    if approved := await approval(place, tool, call, keywords):
        call, keywords = approved, None
    intent = place.recorded("intent")
    to_run = not (place.turn.offline or place.recorded("outcome"))
    if intent:
        expect(place.key, "the tool call", {"tool": intent["tool"], "args": intent["args"]}, call)
        _refuse_doubt(place, tool, intent)
    if to_run and keywords is None:
        keywords = await checked_keywords(place, tool, call)
    key = _idempotency_key(place, call, intent)

    async def attempt() -> Object:
        assert tool is not None and keywords is not None
        await journal.append("intent", place.key, {**call, "idempotent": tool.idempotent, "id": key})
        return await _invoke(place, tool, call, keywords, key)

    outcome = await place.once("outcome", attempt, "tool")
    if "error" in outcome:
        if place.recorded("intent"):
            place.turn.failed_calls.setdefault(fingerprint(call), []).append(key)
        raise StepError(outcome["error"])
    return _output(place, place.key, tool, call)


def _output(place: Place, key: str, tool: Tool | None, call: Object) -> Json:
    """What the call at `key` gave. An effect is noted, for the plans to come."""
    if tool is not None and tool.has_effects:
        place.turn.made[place.key] = Made(key, tool, call["args"])
    outcome = place.turn.journal.get("outcome", key)
    assert outcome is not None
    return outcome.body["output"]


def _has_begun(place: Place) -> bool:
    """Whether the call at this place has a record of its own."""
    journal = place.turn.journal
    return journal.touched(place.key) and any(journal.get(kind, place.key) for kind in _CALL_KINDS)


async def fail(place: Place, error: str, call: Object | None = None) -> StepError:
    """Record a failure that involved no call, so that a resume meets it too."""
    return StepError((await place.once("outcome", {**(call or {}), "error": error}))["error"])


async def checked_keywords(place: Place, tool: Tool | None, call: Object) -> Object:
    if tool is None:
        raise await fail(place, f"There is no tool '{call['tool']}' here.", call)
    try:
        return tool.validate(call["args"])
    except ArgumentError as error:
        raise await fail(place, f"Invalid arguments: {error}", call) from None


async def _reuse_if_finished(place: Place, tool: Tool, call: Object) -> None:
    async def take(finished: Finished, of: str) -> Object:
        finished.take(of)
        return {**call, "of": of}

    for finished in place.frame.finished:
        if of := finished.like(tool, call["args"]):
            await place.once("reuse", partial(take, finished, of))
            return


async def approval(place: Place, tool: Tool | None, call: Object, keywords: Object | None) -> Object | None:
    """The call as a person has approved it, or None if it needs nobody.

    Only a new call comes with `keywords`: for any other, the journal says whether to ask.
    """
    asked = place.recorded("ask")
    if asked or (tool is not None and keywords is not None and await _needs_approval(place, tool, call, keywords)):
        return await _approved(place, tool, call)
    return None


async def _needs_approval(place: Place, tool: Tool, call: Object, keywords: Object) -> bool:
    if not callable(tool.needs_approval):
        return bool(tool.needs_approval)
    try:
        return bool(await awaited(tool.needs_approval(dict(keywords), _context(place, _new_key(place)))))
    except Exception as error:
        raise await fail(place, f"Not run, because needs_approval failed: {describe(error)}", call) from error


async def _approved(place: Place, tool: Tool | None, call: Object) -> Object:
    def check_edit(args: Any) -> Object:
        value = to_value(args)
        if tool is not None:
            tool.validate(value)
        return {"args": value}

    decision = await decision_on(place, "tool", call, check_edit)
    if not decision["approved"]:
        refusal = f"A person rejected this call, so do not ask for it again unchanged. {decision['feedback'] or ''}"
        raise await fail(place, refusal.strip(), call)
    return {**call, "args": decision.get("args", call["args"])}


def _refuse_doubt(place: Place, tool: Tool | None, intent: Object) -> None:
    """An intent with no outcome may run again only if that is harmless, or a person has said so since."""
    journal = place.turn.journal
    if journal.get("outcome", place.key) or journal.get("refusal", place.key):
        return
    if intent["idempotent"] and (tool is None or tool.idempotent):
        return
    began, doubt, retry = (journal.get(kind, place.key) for kind in ("intent", "doubt", "retry"))
    assert began is not None
    if retry is None or retry.seq < began.seq:
        known = doubt is not None and doubt.seq > began.seq
        raise _in_doubt(place, intent, doubt.body["reason"] if doubt and known else "No outcome was recorded.")


def _in_doubt(place: Place, call: Object, reason: str) -> Pause:
    return Pause(Pending(kind="in_doubt", id=place.key, tool=call["tool"], args=call["args"], reason=reason))


def _idempotency_key(place: Place, call: Object, intent: Object | None) -> str:
    """A new key, unless this call is being resumed or repeats one that failed."""
    failed = place.turn.failed_calls.get(fingerprint(call), []) if place.turn.failed_calls else []
    key: str = intent["id"] if intent else failed[0] if failed else _new_key(place)
    if key in failed:
        failed.remove(key)
    return key


def _new_key(place: Place) -> str:
    return sha256(place.turn.journal.start.hash + place.key)[:32]


def _context(place: Place, key: str) -> ToolContext[Any]:
    journal = place.turn.journal
    return ToolContext(journal.user_id, journal.thread_id, place.turn.host.deps, key, place.frame.nodes)


async def _invoke(place: Place, tool: Tool, call: Object, keywords: Object, key: str) -> Object:
    context = _context(place, key)
    returned = False
    try:
        attempts = retrying(lambda: tool.invoke(keywords, context), tool.retries, lambda _: True)
        result = await place.turn.outside(attempts, has_effects=tool.has_effects)
        returned = True
        return {"output": _storable(result)}
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
            raise
        reason = f"The result cannot be stored: {describe(error)}" if returned else describe(error)
        if tool.has_effects and (returned or isinstance(error, TimeoutError | InDoubtError)):
            await place.turn.journal.append("doubt", place.key, {"reason": reason})
            raise _in_doubt(place, call, reason) from None
        return {"error": shorten(to_value(reason))}


def _storable(result: Any) -> Json:
    value = to_value(result)
    if len(value if isinstance(value, str) else dumps_quickly(value)) > MAX_RESULT_CHARS:
        raise ValueError(f"it is longer than {MAX_RESULT_CHARS:,} characters; return a part, or a file's path")
    return value
