"""The events of calls. They derive from records, so a listener and one who follows from afar are told the same."""

from __future__ import annotations

from planner_core.core.copies import copied
from planner_core.core.usage import add_up
from planner_core.events import ModelCalled, WorkFinished, WorkStarted
from planner_core.journal import kinds


def model_called(body: kinds.ModelCall) -> ModelCalled:
    usage = add_up([body]).model_copy(update={"by_role": {}, "by_model": {}, "by_step": {}})
    return ModelCalled(path=body["step"] or "", role=body["role"], model=body["model"], usage=usage)


def tool_started(key: str, path: str, intent: kinds.Intent) -> WorkStarted:
    return WorkStarted(work="tool", key=key, path=path, name=intent["tool"], input=copied(intent["args"]))


def tool_finished(key: str, path: str, intent: kinds.Intent, outcome: kinds.Outcome | None) -> WorkFinished:
    event = WorkFinished(work="tool", key=key, path=path, name=intent["tool"], status="halted")
    if outcome is not None:
        event.output, event.error = copied(outcome.get("output")), outcome.get("error")
        event.status = "done" if event.error is None else "failed"
    return event
