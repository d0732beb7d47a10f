"""How a turn came out."""

from __future__ import annotations

import enum
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from pydantic import Field

from planner_core.plan.graph import Plan
from planner_core.usage import Usage
from planner_core.values import Data

T = TypeVar("T")

Status: TypeAlias = Literal[
    "done", "needs_approval", "in_doubt", "rejected", "stopped", "failed", "cancelled", "running"
]


class StopReason(enum.StrEnum):
    """Why a turn has the status `stopped`. The first six are the `Limits` of the same name."""

    MODEL_CALLS = "model_calls"
    STEPS = "steps"
    REPLANS = "replans"
    TOKENS = "tokens"
    COST = "cost"
    SECONDS = "seconds"
    INVALID_PLAN = "invalid_plan"
    INVALID_OUTPUT = "invalid_output"
    NO_PROGRESS = "no_progress"


class StepResult(Data):
    """What became of a step. `args` are the resolved ones, once the call has been made."""

    id: str
    task: str = ""
    tool: str | None = None
    agent: str | None = None
    args: Any = None
    output: Any = None
    error: str | None = None
    status: Literal["done", "failed", "skipped", "waiting", "stopped", "in_doubt"] = "waiting"


class Pending(Data):
    """Something that a person must decide: by `digest` for a plan or a tool call, by `id` for a call in doubt."""

    kind: Literal["plan", "tool", "in_doubt"]
    id: str
    tool: str | None = None
    args: Any = None
    digest: str | None = None
    plan: Plan | None = None
    reason: str | None = None


class Result(Data, Generic[T]):
    """The outcome of a turn so far. `ok` means done, with no failure left unrepaired."""

    type: Literal["result"] = "result"
    status: Status
    response: str = ""
    output: T | None = None
    ok: bool = False
    stop_reason: StopReason | None = None
    user_facing_status_message: str | None = None
    plan: Plan | None = None
    steps: list[StepResult] = Field(default_factory=list)
    pending: list[Pending] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    agent: str | None = None
    thread_id: str | None = None
    head: str | None = None
