"""`verbose`: a turn's events as log lines on stderr."""

from __future__ import annotations

import sys

from planner_core.core.errors import scrub
from planner_core.core.values import Json, as_text
from planner_core.events import BatchStarted, Event, ItemFinished, Listener, ModelCalled, PhaseFinished, StepFinished
from planner_core.result import Result

_LOGGED_CHARS = 500
_SCRUBBED_CHARS = 10_000


def log_listener(verbose: int, thread_id: str) -> Listener:
    """It has a logger of its own, so the host's structlog and logging set-up are neither read nor changed."""
    import structlog

    renderer = structlog.processors.KeyValueRenderer(key_order=["timestamp", "event"])
    processors = [structlog.processors.TimeStamper(fmt="iso"), renderer]
    logger = structlog.BoundLogger(structlog.PrintLogger(sys.stderr), processors, {"thread_id": thread_id})  # type: ignore[arg-type]

    def log(name: str, **fields: Json) -> None:
        logger.info(name, **{key: _loggable(value) for key, value in fields.items() if value != ""})

    def listen(event: Event) -> None:
        match event:
            case PhaseFinished():
                remaining = "; ".join(map(str, event.remaining))
                log("phase", path=event.path, phase=event.phase, next=event.next, remaining=remaining)
            case StepFinished(step=step):
                outcome = {"error": step.error} if step.error else {"output": step.output}
                log("step", path=event.path, id=step.id, status=step.status, **outcome)
            case BatchStarted():
                log("batch", path=event.path, size=event.size, in_order=event.in_order or "")
            case ItemFinished(item=item) if item.error or verbose > 1:
                log("item", path=event.path, label=item.label, status=item.status, error=item.error or "")
            case ModelCalled(usage=usage) if verbose > 1:
                counts = usage.model_dump(exclude={"calls", "by_role", "by_model", "by_step"})
                log("usage", path=event.path, role=event.role, model=event.model, **counts)
            case Result():
                total = str(event.usage) if verbose > 1 else ""
                log("result", status=event.status, response=event.response, usage=total)

    return listen


def _loggable(value: Json) -> Json:
    if value is None or isinstance(value, int | float):
        return value
    text = scrub(as_text(value)[:_SCRUBBED_CHARS])  # before the cut, which could leave half of a secret
    return text if len(text) <= _LOGGED_CHARS else f"{text[:_LOGGED_CHARS]}..."
