"""Recomputing a past turn from its records, and holding it against what was recorded."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from planner_core.agents.outcome import conclude
from planner_core.agents.runner import Runner, as_fault
from planner_core.core.errors import ConfigError, ReplayError
from planner_core.journal import kinds
from planner_core.journal.endings import last_ending, result_of
from planner_core.journal.records import Record
from planner_core.result import Result
from planner_core.runtime.halts import Unrecorded
from planner_core.runtime.mismatch import expect, expect_options
from planner_core.version import __version__


async def replay(runner: Runner, records: list[Record[Any]], turn: int, *, strict: bool) -> Result[Any]:
    journal, count = runner.journal, records[-1].turn + 1
    if not isinstance(turn, int) or not -count <= turn < count:
        raise ConfigError(f"There is no turn {turn!r}: the thread's turns are 0 to {count - 1}.")
    journal.select(records, turn % count)
    if strict and "undo" not in journal.start.body:  # the run itself goes by the recorded ones
        expect("turn", "user_prompt", journal.start.body["user_prompt"], runner.agent.user_prompt)
        expect_options(journal.start.body["version"], "turn", journal.start.body["options"], runner.agent._options())
    runner.turn.is_strict = strict
    report = await runner.retrace(must_reach=(kinds.INTENT, kinds.MODEL))
    halt = report.halt
    if isinstance(halt, Exception):
        raise as_fault(halt)
    if journal.status == "running":
        return result_of(journal, conclude(journal, replace(report, halt=Unrecorded(kinds.END, ""))))
    recorded = runner.last_result()
    was_forbidden = isinstance(halt, Unrecorded) and any("forbidden" in ask.body for ask in journal.all(kinds.ASK))
    if recorded.status in ("failed", "cancelled") or was_forbidden:  # by a policy, in another branch
        return recorded  # every record has matched, and what cut the turn short cannot be recomputed
    if isinstance(halt, Unrecorded):
        raise ReplayError(f"At '{halt.key}', the code now asks for a '{halt.kind}' record that the journal lacks.")
    stored = last_ending(journal)["result"]  # an earlier release stored fewer fields
    result = result_of(journal, {name: each for name, each in conclude(journal, report).items() if name in stored})
    # By the rules of the release that ran it.
    result.trusted, result.ok, result.answer = recorded.trusted, recorded.ok, recorded.answer
    if "checked" in last_ending(journal):  # the check may call a service, so it is not run again
        result.response, result.output, result.pending = recorded.response, recorded.output, recorded.pending
        result.user_facing_status_message = recorded.user_facing_status_message
    is_older = journal.start.body["version"] != __version__
    result.response = recorded.response if is_older and not recorded.ok else result.response  # the engine may word it
    expect("end", "the result", _essence(recorded), _essence(result))
    if is_older:  # in the words of the release that ran it
        result.response, result.user_facing_status_message = recorded.response, recorded.user_facing_status_message
    return result


def _essence(result: Result[Any]) -> object:
    steps = [[step.id, step.status, step.args, step.output] for step in result.steps]
    return [result.status, result.output, result.response if result.status == "done" else None, steps]
