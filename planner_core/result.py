"""How a turn came out."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from pydantic import Field

from planner_core.core import markup
from planner_core.core.limits import StopReason as StopReason
from planner_core.core.usage import Usage
from planner_core.core.values import Data, dumps, plural
from planner_core.core.visible import visible
from planner_core.plan.graph import Plan
from planner_core.preview import ItemResult, ListedCall, Require, Source, objection, table

if TYPE_CHECKING:  # before Python 3.13, only type checkers know of a default
    import typing_extensions

    Output = typing_extensions.TypeVar("Output", default=Any)
else:
    Output = TypeVar("Output")

Status: TypeAlias = Literal[
    "done", "needs_approval", "in_doubt", "rejected", "stopped", "failed", "cancelled", "running", "needs_input"
]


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


class CallResult(Data):
    """One tool call. `key` is its place in the journal, and `args` are those that were really sent."""

    key: str
    tool: str
    args: Any = None
    output: Any = None
    error: str | None = None
    status: Literal["done", "failed", "reused", "undone", "waiting", "stopped", "in_doubt", "struck"]
    sources: dict[str, list[Source]] = Field(default_factory=dict)


class Pending(Data):
    """Something that a person must decide: by `digest` for a plan, a call or a list of `effects`, by `id` for a call in
    doubt, and by `reply` for a question. A list is `complete` if the rehearsal got to the end of the plan. If
    it failed on the way, `reason` has the error. `why` says why it is asked, if that is not plain.
    """

    kind: Literal["plan", "tool", "in_doubt", "effects", "question"]
    id: str
    tool: str | None = None
    args: Any = None
    digest: str | None = None
    plan: Plan | None = None
    reason: str | None = None
    calls: list[ListedCall] = Field(default_factory=list)
    complete: bool = True
    question: str | None = None
    choices: list[Any] | None = None
    why: str | None = None
    items: list[ItemResult] = Field(default_factory=list)
    require: Require | None = None
    approved_by: list[str] = Field(default_factory=list)
    asked_at: datetime | None = None
    expires_at: datetime | None = None
    status: Literal["waiting", "approved", "rejected", "expired"] = "waiting"
    decided_by: str | None = None
    cures: str | None = None  # of a repeat in doubt, for a developer: how to settle it, and to be asked less

    def table(self, rows: int | None = None) -> str:
        """The `calls` for a person to read: all of them, or at most `rows` for each tool."""
        return table(self.calls, self.items, rows)

    def bars(self, by: str, requester: str | None = None) -> bool:
        """Whether this person has approved it already, or has asked for what only others may approve."""
        is_excluded = self.require is not None and self.require.not_requester
        return self.digest is not None and bool(objection(by, self.approved_by, requester if is_excluded else None))

    def _preview(self, rows: int | None = None) -> str:
        """The table, between a heading and a word on what follows."""
        count = sum(not call.struck for call in self.calls)
        heading = "This call needs approval:" if count == 1 else f"These {count:,} calls need approval:"
        parts = [f"{self.why} {heading}" if self.why else heading, self.table(rows)]
        if self.reason:
            error = visible(dumps(self.reason))
            parts.append(f"After these calls, the rehearsal FAILED: {error}\nThe real run may fail there too.")
        elif not self.complete:
            parts.append("What comes after them is not known yet. You may be asked again.")
        return "\n\n".join(filter(None, [*parts, self._requirement()]))

    def _doubt(self) -> str:
        return " ".join(filter(None, [self.reason, self.cures]))

    def _requirement(self) -> str:
        if self.require is None:
            return ""
        other = " other than the requester" if self.require.not_requester else ""
        until = f", by {self.expires_at:%Y-%m-%d %H:%M} UTC" if self.expires_at else ""
        so_far = f" So far: {visible(', '.join(map(dumps, self.approved_by)))}." if self.approved_by else ""
        return f"It takes {plural(self.require.approvers, 'approver')}{other}{until}.{so_far}"


class Result(Data, Generic[Output]):
    """The outcome of a turn so far. `ok` means done, with no failure left unrepaired.

    `trusted` says that outsiders could have written no part of the response. `answer` is the response without what the
    engine has written of errors and calls, and so is fit for an end user. It is empty unless the turn is done.
    """

    type: Literal["result"] = "result"
    status: Status
    response: str = ""
    output: Output | None = None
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
    calls: list[CallResult] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    trusted: bool = False
    items: list[ItemResult] = Field(default_factory=list)
    answer: str = ""

    def _repr_html_(self) -> str:
        status = self.status + " (with failures)" * (self.status == "done" and not self.ok)
        steps = [[s.id, s.task or s.tool or s.agent, s.status, s.error or s.output] for s in self.steps]
        calls = [[call.tool, call.args, call.status, call.error or call.output] for call in self.calls]
        return markup.page(
            markup.line(f"{status}; {self.usage}"),
            markup.block(self.response),
            *(markup.line(f"Warning: {warning}") for warning in self.warnings),
            markup.table(["Step", "Task", "Status", "Result"], steps),
            markup.table(["Call", "Arguments", "Status", "Result"], calls),
        )
