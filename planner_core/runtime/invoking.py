"""Running a tool, and telling how it ended. No other code runs one."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import inspect
from typing import Any

from planner_core.core.attachments import Attachment
from planner_core.core.awaiting import awaited
from planner_core.core.conversions import as_body, as_result_of
from planner_core.core.copies import is_small
from planner_core.core.doubt import leaves_doubt
from planner_core.core.errors import InDoubtError, RefusedError, scrub, secrets_of, without_secrets
from planner_core.core.retry import retrying
from planner_core.core.signatures import ToolContext
from planner_core.core.tool import Tool
from planner_core.core.values import MAX_RESULT_CHARS, Json, Object, dumps_quickly, loads, parsed, shorten, to_value
from planner_core.journal import kinds
from planner_core.journal.files import packed
from planner_core.runtime.turn import Turn


class ReplyLost(Exception):
    """The tool has ended, and nobody knows whether it acted."""


async def invoke(turn: Turn, tool: Tool, keywords: Object, context: ToolContext[Any]) -> kinds.Outcome:
    """The call's outcome, or `ReplyLost`."""
    errors: list[BaseException] = []  # of all its attempts
    try:
        call = _with_retries(turn, tool, keywords, context, errors) if tool.retries else tool.invoke(keywords, context)
        result = await turn.interruptibly(call, not tool.idempotent)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
            raise
        said = shorten(to_value(turn.caller.describe(error)))
        outcome = await _failure(turn, tool, said, [*errors, error])
        outcome["raised"] = _class_names(error)
        if isinstance(error, asyncio.CancelledError):
            outcome["gave_up"] = True
    else:
        try:
            outcome = _stored(turn, result) if is_small(result) else await asyncio.to_thread(_stored, turn, result)
        except Exception as error:
            if not tool.idempotent:
                raise ReplyLost(f"The result cannot be stored: {turn.caller.describe(error)}") from None
            outcome = {"error": shorten(to_value(f"The result cannot be stored: {turn.caller.describe(error)}"))}
        if "output" in outcome:
            is_refusal = bool(tool.refused_if) and await _is_refusal(tool, result)
            if is_refusal or reports_an_error(tool, outcome["output"]):
                said = without_secrets(shorten(outcome["output"]), *secrets_of(turn.caller.deps))
                outcome = await _failure(turn, tool, said, errors, may_have_acted=not is_refusal)
            elif tool.read_only and _reads_as_an_error(outcome["output"]):  # it stays data, but may quote a key
                outcome["output"] = _scrubbed(outcome["output"], secrets_of(turn.caller.deps))
    if context.warnings:
        outcome["warnings"] = to_value([turn.caller.scrub(str(warning)) for warning in context.warnings])
    return outcome


async def _failure(
    turn: Turn, tool: Tool, message: str, errors: list[BaseException], *, may_have_acted: bool = False
) -> kinds.Outcome:
    """To call a lost reply a failure would let a program say "declined", though the bank may have paid."""
    for error in errors:
        if not await _is_refusal(tool, error):
            may_have_acted = True
            if _is_lost(tool, error):
                raise ReplyLost(turn.caller.describe(error)) from None
    return {"error": message} if may_have_acted else {"error": message, "refused": True}


async def _with_retries(
    turn: Turn, tool: Tool, keywords: Object, context: ToolContext[Any], errors: list[BaseException]
) -> Any:
    def attempt() -> Any:
        return tool.invoke(copy.deepcopy(keywords), context)  # or a retry would get what the last attempt has changed

    def may_retry(error: Exception) -> bool:
        errors.append(error)
        return True

    return await retrying(attempt, tool.retries, may_retry, turn.caller.clock)


async def find(turn: Turn, tool: Tool, keywords: Object, context: ToolContext[Any]) -> kinds.Outcome | None:
    """What the tool's `find` says that a call gave. None proves nothing: the call may still be on its way."""

    async def look() -> Any:
        assert tool.find is not None
        async with asyncio.timeout(tool.timeout):
            if inspect.iscoroutinefunction(tool.find):
                return await tool.find(context, **keywords)
            return await awaited(await asyncio.to_thread(tool.find, context, **keywords))

    try:
        found = await turn.interruptibly(look())
        outcome = _stored(turn, found)
        outcome = outcome if "types" in outcome else outcome | as_result_of(tool.returns, outcome["output"])
        if _is_empty(outcome["output"]):
            return None
        if await _is_refusal(tool, found) or reports_an_error(tool, outcome["output"]):
            raise LookupError(shorten(outcome["output"], 300))
        return {**outcome, "found": True}
    except Exception as error:
        context.warnings.append(f"Its find failed: {turn.caller.describe(error)}.")
        return None


def _is_empty(output: Json) -> bool:
    """As a search that finds nothing gives: `{"results": [], "count": 0}`, say."""
    if isinstance(output := parsed(output), dict):
        findings = [output[name] for name in ("data", "results", "items", "rows", "found") if name in output]
        return all(map(_is_empty, findings or output.values()))
    if isinstance(output, list):
        return all(map(_is_empty, output))
    return not output or output in ("null", "false")


def _is_lost(tool: Tool, error: BaseException) -> bool:
    is_unsafe_to_repeat = tool._is_keyed or not tool.idempotent
    return tool.has_effects and (isinstance(error, InDoubtError) or (is_unsafe_to_repeat and leaves_doubt(error)))


async def _is_refusal(tool: Tool, ended: object) -> bool:
    try:
        return isinstance(ended, RefusedError) or bool(tool.refused_if and await awaited(tool.refused_if(ended)))
    except Exception:  # it was written for results and has met an exception, or the other way round
        return False


def reports_an_error(tool: Tool, output: Json) -> bool:
    """A look-up's result is data, whatever it says."""
    return not tool.read_only and tool._reports_errors and _reads_as_an_error(output)


def _reads_as_an_error(output: Json) -> bool:
    if isinstance(output, str):
        if not (text := output.lstrip()).startswith("{"):
            return text[:6].lower() == "error:"
        with contextlib.suppress(ValueError, RecursionError):
            output = loads(text)  # quicker than `parsed`, and every result comes through here
    if isinstance(output, dict):
        return bool(output.get("error")) or output.get("ok") is False or output.get("success") is False
    return False


def _scrubbed(value: Json, secrets: list[str], name: str = "") -> Json:
    """A list beside the error is data, which a program may pass on."""
    if isinstance(value, dict):
        return {name: _scrubbed(each, secrets, name) for name, each in value.items()}
    if isinstance(value, list) and name in ("error", "errors"):
        return [_scrubbed(each, secrets) for each in value]
    return scrub(value, *secrets) if isinstance(value, str) else value


def _class_names(error: BaseException) -> list[str]:
    return [kind.__name__ for kind in type(error).__mro__ if kind not in (object, BaseException)]


def _stored(turn: Turn, result: Any) -> kinds.Outcome:
    """The result as a resumed turn would read it, so that a live turn sees the same."""
    if type(result) is str and result.isascii() and len(result) <= MAX_RESULT_CHARS:
        return {"output": result}
    files: list[Attachment] = []
    outcome: kinds.Outcome = as_body("output", result, attach=files.append)
    if len(value if isinstance(value := outcome["output"], str) else dumps_quickly(value)) > MAX_RESULT_CHARS:
        raise ValueError(f"it is longer than {MAX_RESULT_CHARS:,} characters; return a part, or a file's path")
    if files:
        turn.files |= {file.id: file for file in files}
        outcome["attached"] = packed(turn.journal, files)
    return outcome
