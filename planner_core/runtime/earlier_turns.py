"""The effects of earlier turns that a new turn must not make again unasked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from planner_core.core.tool import Tool
from planner_core.journal.calls import Call
from planner_core.journal.endings import turn_at
from planner_core.journal.results import undos
from planner_core.journal.setbacks import worker_at
from planner_core.runtime.ledger import Ledger
from planner_core.runtime.turn import Turn


async def earlier_effects(now: Turn, tool_of: Callable[[Any], Tool | None]) -> list[Ledger]:
    """Those that stand of the `unfinished` turns, and any call that is still lost, however old."""
    journal = now.journal
    if journal.before is None:
        return []
    unfinished = journal.before.body.get("unfinished", [])
    turns: list[list[Call]] = [[]]
    for seq in sorted({*unfinished, *(lost["turn"] for lost in journal.before.body.get("lost", ()))}):
        if (turn := await turn_at(journal.afresh(), seq)) is None:
            continue
        if "undo" in turn.start.body:
            undone = undos(turn, "done")
            turns[-1] = [call for call in turns[-1] if call.key not in undone or call.is_lost]
            continue
        turns.append([call for call in turn.calls.values() if call.stands and (seq in unfinished or call.is_lost)])
        for call in turns[-1]:
            if tool := tool_of({**call.proposal, "agent": worker_at(turn, call.key)}):
                now.restate(call, tool)
    effects = [call for calls in turns for call in calls if "undoes" not in call.proposal]
    return [Ledger(effects, of_earlier_turns=True)] if effects else []
