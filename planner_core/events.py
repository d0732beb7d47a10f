"""What a turn reports while it runs. `path` is the step within which it happens, and empty at the top."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, Union

from planner_core.core.usage import Usage
from planner_core.core.values import Data
from planner_core.plan.graph import Plan, Step
from planner_core.preview import ItemResult
from planner_core.result import Result, Status, StepResult

__all__ = [
    "BatchStarted",
    "Event",
    "ItemFinished",
    "ModelCalled",
    "PhaseFinished",
    "PlanMade",
    "Resumed",
    "StepFinished",
    "StepStarted",
    "TextDelta",
    "TextReset",
    "WorkFinished",
    "WorkStarted",
    "detailed",
]

Work: TypeAlias = Literal["turn", "worker", "item", "model", "tool"]


class Stamped(Data):
    """Every event says when it happened, in Unix seconds, and on which thread. Neither counts when two are compared."""

    time: float = 0
    thread_id: str | None = None

    def __eq__(self, other: object) -> bool:
        unstamped = {"time": 0, "thread_id": None}
        return type(other) is type(self) and vars(self) | unstamped == vars(other) | unstamped


class PhaseFinished(Stamped):
    """A node of the machine has run. `remaining` are the steps of the plan that have not."""

    type: Literal["phase_finished"] = "phase_finished"
    path: str
    phase: str
    next: str
    remaining: list[Step]


class PlanMade(Stamped):
    type: Literal["plan_made"] = "plan_made"
    path: str
    revision: int
    plan: Plan


class StepStarted(Stamped):
    type: Literal["step_started"] = "step_started"
    path: str
    step: StepResult


class StepFinished(Stamped):
    type: Literal["step_finished"] = "step_finished"
    path: str
    step: StepResult


class BatchStarted(Stamped):
    """`size` is the number of its items, if that is known. `in_order` says why they cannot overlap, if they cannot."""

    type: Literal["batch_started"] = "batch_started"
    path: str
    size: int | None
    in_order: str | None


class ItemFinished(Stamped):
    type: Literal["item_finished"] = "item_finished"
    path: str
    item: ItemResult


class ModelCalled(Stamped):
    type: Literal["model_called"] = "model_called"
    path: str
    role: str
    model: str
    usage: Usage


class TextDelta(Stamped):
    """The next piece of the response."""

    type: Literal["text_delta"] = "text_delta"
    text: str


class TextReset(Stamped):
    """The text so far was not the response after all: discard it."""

    type: Literal["text_reset"] = "text_reset"


class WorkStarted(Stamped):
    """Live work begins at a `key` of the journal. It is part of any open work whose key its own begins with.

    `name` is that of the agent, step, model or tool, and `input` is its request, item, `Request` or arguments.
    """

    type: Literal["work_started"] = "work_started"
    work: Work
    key: str
    path: str
    name: str
    role: str | None = None
    input: Any = None


class WorkFinished(Stamped):
    """Work is `halted` by a pause, a limit or a cancel. A model's `name` is now that of the one that replied."""

    type: Literal["work_finished"] = "work_finished"
    work: Work
    key: str
    path: str
    name: str
    status: Literal["done", "failed", "halted"]
    output: Any = None
    error: str | None = None
    usage: Usage | None = None


class Resumed(Stamped):
    """For one who follows a turn: it paused here, with this status, and has gone on since."""

    type: Literal["resumed"] = "resumed"
    after: Status


Event: TypeAlias = Union[
    PhaseFinished,
    PlanMade,
    StepStarted,
    StepFinished,
    BatchStarted,
    ItemFinished,
    ModelCalled,
    TextDelta,
    TextReset,
    WorkStarted,
    WorkFinished,
    Resumed,
    "Result[Any]",
]
Listener: TypeAlias = Callable[[Event], object]


class detailed:
    """Wraps a listener that also wants `WorkStarted` and `WorkFinished`.

    It is called in the task that does a model or tool call, so a context variable that it sets reaches the tool.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __call__(self, event: Event) -> object:
        return self._listener(event)


class ResponseStream:
    """Turns drafts of the response into deltas, so that a retried call never doubles text."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._sent = ""

    def update(self, draft: str, *, final: bool = False) -> None:
        if not draft.startswith(self._sent):
            if self._sent.startswith(draft) and not final:
                return
            self._sent = ""
            self._listener(TextReset())
        if len(draft) > len(self._sent):
            self._listener(TextDelta(text=draft[len(self._sent) :]))
            self._sent = draft
