"""What the command line and AG-UI need to know before they ask an approver. The engine has the last word on each."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from planner_core.agents.thread import Thread
from planner_core.core.values import Object
from planner_core.result import Pending, Result


def amended(item: Pending, strike: Collection[str], edits: Mapping[str, Object]) -> Pending:
    """The item as it would stand after these changes."""
    calls = [call.model_copy(update={"struck": call.struck or call.key in strike}) for call in item.calls]
    for call in (call for call in calls if call.key in edits):
        call.edited = {name: call.args.get(name) for name in edits[call.key]} | call.edited
        call.args = call.args | edits[call.key]
    return item.model_copy(update={"calls": calls, "args": calls[0].args if item.kind == "tool" else item.args})


def is_barred(name: str, item: Pending, requester: str | None = None) -> bool:
    """Whether this person has approved it already, or has asked for what only others may approve."""
    barred = [*item.approved_by, *[requester or ""] * bool(item.require and item.require.not_requester)]
    return item.digest is not None and name.strip().casefold() in (each.strip().casefold() for each in barred)


async def renewed(result: Result[Any], thread: Thread) -> Result[Any]:
    """The result, with a fresh list in place of one that has expired."""
    now = thread._agent._clock.time()
    has_expired = any(item.expires_at and item.expires_at.timestamp() < now for item in result.pending)
    return await thread.resume() if has_expired else result
