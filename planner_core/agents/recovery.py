"""Finding the turns whose runners have died, and finishing them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from planner_core.agents import turns
from planner_core.agents.leases import grace
from planner_core.agents.member import Member
from planner_core.agents.runner import Runner, failed_result
from planner_core.agents.streaming import observed
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError, PlannerError, ThreadBusyError
from planner_core.core.store import ThreadInfo
from planner_core.journal import kinds
from planner_core.journal.log import Journal, from_store
from planner_core.result import Result

AT_ONCE = 32
FUTILE_TAKEOVERS = 3

_NO_PROGRESS = (kinds.CLAIM, kinds.INTENT, kinds.BLOB, kinds.SPENT)


async def recover(agent: Member, deps: Callable[[ThreadInfo], Any] | None) -> list[Result[Any]]:
    if agent.lease is None:
        raise ConfigError("recover() knows a dead runner by its lease. Give the agent lease=30 and a name.")
    running = await from_store(agent.store.threads({"status": "running", "agent": agent.name}))
    if not (lapsed := [info for info in reversed(running) if not info.alive]):
        return []
    # The store may be just back from an outage, unseen from here, in which live runners could not renew either.
    await agent._clock.sleep(grace(agent.lease))
    slots = asyncio.Semaphore(AT_ONCE)

    async def finish(info: ThreadInfo) -> Result[Any] | None:
        runner = Runner(agent, info.thread_id, info.user_id or None, None, None)
        async with slots:
            try:  # shielded, so that a caller who leaves does not cancel somebody's turn
                return await asyncio.shield(runner.spawn(_take_up(runner, info, deps)))
            except ThreadBusyError:
                return None
            except Exception as error:
                return failed_result(error, info.thread_id)

    results = await asyncio.gather(*(finish(info) for info in lapsed))
    return [result for result in results if result is not None]


async def _take_up(runner: Runner, info: ThreadInfo, deps: Callable[[ThreadInfo], Any] | None) -> Result[Any] | None:
    journal = runner.journal
    await journal.load(whole=True)
    if not _may_be_abandoned(journal, info, runner.caller.clock.time()):
        return None
    # Only one of several recoverers gets the lease, and none does while the runner lives.
    if not await runner.lease.take(journal.start.body):
        return None
    runner.caller.deps = deps and await awaited(deps(info))
    runner.check(ConfigError)
    futile = _futile_takeovers(journal)
    # Tried once, unlike a resume's: if anything was appended since the load, then somebody is at work.
    await runner.take_over(kinds.CLAIM, "", kinds.Claim(recovered=True))
    if futile < FUTILE_TAKEOVERS:
        return await observed(runner, lambda: turns.go_on(runner), None)
    fault = PlannerError(
        f"The turn was taken over {futile} times and made no progress. Find out why, then resume() it."
    )
    return await runner.record(replace(await runner.retrace(), halt=fault))


def _may_be_abandoned(journal: Journal, info: ThreadInfo, now: float) -> bool:
    if (
        journal.status != "running"
        or "lease" not in journal.start.body
        or journal.start.body["name"] != info.labels["agent"]
    ):
        return False
    # A turn with no lease at all has come from a backup, or is changing hands at this moment.
    last = journal.records[-1]
    return info.alive is False or "late" in last.body or now - last.time > journal.start.body["lease"]


def _futile_takeovers(journal: Journal) -> int:
    """How many there have been since the turn last got anything done. A tool that kills its process causes them."""
    count = 0
    for record in reversed(journal.records):
        if record.kind not in _NO_PROGRESS:
            break
        count += "recovered" in record.body
    return count
