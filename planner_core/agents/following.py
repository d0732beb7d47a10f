"""A turn's events, read from its records. So every follower, in any process, gets the same ones in the same order."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import Any

from planner_core.core.copies import copied
from planner_core.events import Event, ItemFinished, PlanMade, Resumed, StepFinished, StepStarted
from planner_core.journal import kinds
from planner_core.journal.endings import stored_steps
from planner_core.journal.events import model_called, tool_finished, tool_started
from planner_core.journal.log import Journal
from planner_core.journal.records import Record
from planner_core.journal.results import items_of
from planner_core.plan.graph import Plan, Step
from planner_core.result import StepResult

POLL_SECONDS = 0.1


async def follow(journal: Journal, after: int) -> AsyncIterator[Event]:
    """The events that come before the turn's `Result`. It returns when the turn has paused or ended."""
    reader, read, position = _Reader(journal), 0, 0
    while True:
        for record in journal.records[read:]:
            read += 1
            for event in reader.events_of(record):
                position += 1
                if position > after:
                    yield event.model_copy(update={"time": record.time, "thread_id": journal.thread_id})
        if journal.status != "running":
            return
        await asyncio.sleep(POLL_SECONDS)
        await journal.catch_up()


class _Reader:
    """It reports every model and tool call, and the plans and steps of the agent that was called."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal.afresh()  # it has the records so far, and none that came later
        self._revision = 0
        self._steps: dict[str, Step] = {}
        self._started: set[str] = set()  # the keys of steps
        self._finished: Counter[tuple[str, str]] = Counter()  # by id and status
        self._items: set[str] = set()  # the keys of those that have ended
        self._pause: Record[kinds.Paused] | None = None

    def events_of(self, record: Record[Any]) -> Iterator[Event]:
        """They depend on no later record, or a follower who came late would count them differently."""
        self._journal._note(record)
        body = record.body
        if self._pause and record.kind not in (
            kinds.MESSAGE,
            kinds.SETTLED,
            kinds.END if self._pause.kind == kinds.END else "",
        ):
            # It has the position at which an earlier follower got that pause's `Result`.
            yield Resumed(after=self._pause.body["result"]["status"])
            self._pause = None
        step, step_key = self._step_at(record.key)
        if (
            step
            and step_key not in self._started
            and record.kind not in (kinds.ASK, kinds.VOTE, kinds.DECISION, kinds.REFUSAL)
        ):
            self._started.add(step_key)
            yield StepStarted(path="", step=_result_of(step))
        match record.kind:
            case kinds.PLAN if body["scope"] == "":
                self._revision += 1
                yield self._plan_made(body)
            case kinds.DECISION if "plan" in body and record.key.count("/") == 1:
                yield self._plan_made(body)
            case kinds.MODEL if "of" not in body:
                yield model_called(body)
            case kinds.INTENT:
                yield tool_started(record.key, step.id if step else "", body)
            case kinds.OUTCOME:
                yield from self._call_ended(record, step, is_whole_step=record.key == step_key)
            case kinds.PAUSE | kinds.END:
                ended = [item for item in body["result"].get("items", ()) if item[2] and item[0] not in self._items]
                self._items.update(item[0] for item in ended)
                yield from (
                    ItemFinished(path="", item=item) for item in items_of(self._journal, ended, is_paused=False)
                )
                yield from self._other_steps_ended(body)
                self._pause = record

    def _step_at(self, key: str) -> tuple[Step | None, str]:
        """A step's records are under `node.visit/id`."""
        parts = key.split("/")[:2]
        return self._steps.get(parts[-1]) if len(parts) == 2 else None, "/".join(parts)

    def _plan_made(self, body: Any) -> PlanMade:
        plan = Plan(**body["plan"])
        self._steps = {step.id: step for step in plan.steps}
        return PlanMade(path="", revision=self._revision, plan=plan)

    def _call_ended(self, record: Record[Any], step: Step | None, *, is_whole_step: bool) -> Iterator[Event]:
        intent = self._journal.body(kinds.INTENT, record.key)
        ending: Any = {"output": copied(record.body.get("output")), "error": record.body.get("error")}
        ending["status"] = "done" if ending["error"] is None else "failed"
        if intent:
            yield tool_finished(record.key, step.id if step else "", intent, record.body)
        if step and is_whole_step:
            self._finished[step.id, ending["status"]] += 1
            yield StepFinished(path="", step=_result_of(step, args=copied(intent and intent["args"]), **ending))

    def _other_steps_ended(self, ending: kinds.Paused) -> Iterator[Event]:
        """A step that is more than one call has no record of its own end, so only a pause or an end tells of it."""
        seen: Counter[tuple[str, str]] = Counter()
        for step in stored_steps(self._journal, ending):
            which = step.id, step.status
            seen[which] += 1
            if step.status != "waiting" and seen[which] > self._finished[which]:
                self._finished[which] += 1
                yield StepFinished(path="", step=step.model_copy(deep=True))


def _result_of(step: Step, **fields: Any) -> StepResult:
    return StepResult(
        **{"id": step.id, "task": step.task, "tool": step.tool, "agent": step.agent, "args": step.args, **fields}
    )
