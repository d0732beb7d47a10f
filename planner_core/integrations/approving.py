"""What the command line and AG-UI need to know before they ask an approver. The engine has the last word on each."""

from __future__ import annotations

from typing import Any

from planner_core.agents import decisions
from planner_core.agents.thread import Thread
from planner_core.core.errors import ApprovalError
from planner_core.core.values import Object
from planner_core.journal.waits import pending_of
from planner_core.result import Pending, Result


async def amended(thread: Thread, digest: str, changes: Object) -> Pending:
    """The item as the engine would record it after a `strike` and `edits`: with 7 for "7", if the tool takes an int."""
    runner = thread._runner()
    await runner.journal.load(whole=True)
    wait = decisions.awaiting(runner.journal, digest)
    await runner.prepare()
    if wait.key not in runner.turn.edit_checks:
        raise ApprovalError("The code no longer asks for this decision. Restore it, or give up the turn.")
    said: Any = {"approved": False, **await decisions.checked_edit(runner, wait, changes)}
    wait.hear(said)
    return pending_of(runner.journal, wait)


def is_barred(name: str, item: Pending, requester: str | None = None) -> bool:
    """Whether this person has approved it already, or has asked for what only others may approve."""
    barred = [*item.approved_by, *[requester or ""] * bool(item.require and item.require.not_requester)]
    return item.digest is not None and name.strip().casefold() in (each.strip().casefold() for each in barred)


async def renewed(result: Result[Any], thread: Thread) -> Result[Any]:
    """The result, with a fresh list in place of one that has expired."""
    now = thread._agent._clock.time()
    has_expired = any(item.expires_at and item.expires_at.timestamp() < now for item in result.pending)
    return await thread.resume() if has_expired else result
