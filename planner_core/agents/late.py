"""The receipts that a runner could not store, as when it was taken over inside a payment."""

from __future__ import annotations

import contextlib
import logging
from typing import Any

from planner_core.core.errors import PlannerError, ThreadBusyError, scrub
from planner_core.core.values import shorten
from planner_core.journal import kinds
from planner_core.journal.endings import last_ending
from planner_core.journal.log import Journal
from planner_core.result import CallResult


async def hand_in(ours: Journal) -> list[CallResult]:
    """Append each outcome that the turn is now waiting for. The others are logged and returned."""
    left = {key: outcome for key, outcome in ours.effects_in_flight.items() if outcome is not None}
    if left and "lease" in ours.start.body and isinstance(ours.broken, ThreadBusyError):
        with contextlib.suppress(PlannerError):
            theirs = ours.afresh()
            await theirs.load(whole=True)
            for key in _awaited(theirs, ours, list(left)):
                await theirs.append(kinds.OUTCOME, key, kinds.Outcome(**left[key], late=True), status="running")
                del left[key]
    results = [_result(key, ours.calls[key].proposal, outcome) for key, outcome in left.items()]
    for call in results:
        said = scrub(shorten(call.error or call.output, 1000))
        message = "On thread '%s', the outcome of %s at %s could not be stored. It was: %s"
        logging.getLogger("planner_core").warning(message, ours.thread_id, call.tool, call.key, said)
    return results


def _awaited(theirs: Journal, ours: Journal, keys: list[str]) -> list[str]:
    """The calls on which the turn is paused in doubt. After a retry, the doubt is about another attempt than ours."""
    if theirs.status != "in_doubt" or theirs.start.hash != ours.start.hash:
        return []
    doubts = {item["key"] for item in last_ending(theirs)["result"]["pending"]}
    return [key for key in keys if key in doubts and theirs.calls[key].attempt == ours.calls[key].attempt]


def _result(key: str, call: kinds.Proposal, outcome: kinds.Outcome) -> CallResult:
    output, error = outcome.get("output"), outcome.get("error")
    status: Any = "done" if error is None else "failed"
    return CallResult(key=key, tool=call["tool"], args=call["args"], output=output, error=error, status=status)
