"""What an agent is asked, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from planner_core.core.attachments import Attachment
from planner_core.core.errors import ConfigError
from planner_core.core.messages import Message
from planner_core.core.sources import NONE, Sources
from planner_core.core.tool import Tool
from planner_core.core.values import Json
from planner_core.journal.kinds import Variable
from planner_core.journal.memory import Summary
from planner_core.plan.graph import Plan
from planner_core.plan.output import OutputType
from planner_core.result import StepResult


def zone(name: Any) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise ConfigError(
            f"timezone={name!r:.80} is not known. Use a name such as 'Europe/Lisbon'. Windows needs tzdata."
        ) from None


class Options(NamedTuple):
    """The settings that steer the work. They are recorded, so that a resume takes the same path.

    An option that a record lacks has the default below, which is therefore never changed.
    """

    summarize_after: int = 4_000
    approval: Literal["never", "plan", "chat", "effects", "unplanned"] = "never"
    replan: Literal["when_needed", "every_step", "never"] = "when_needed"
    on_error: Literal["replan", "skip", "stop", "undo"] = "replan"
    on_worker_fault: Literal["raise", "fail"] = "raise"
    timezone: str | None = None
    plan_format: Literal["steps", "code"] = "steps"
    quarantine: bool = False
    tools_in_full: int | None = None
    policy: bool = False  # whether the agent had one

    def local(self, moment: datetime) -> datetime:
        return moment if self.timezone in (None, "UTC") else moment.astimezone(zone(self.timezone))


class Remembered(NamedTuple):
    variable: Variable
    age: float  # in seconds


class Brief(NamedTuple):
    """`agent` is the code of the agent that had the conversation last, and `plan` one that the caller gave."""

    request: str
    options: Options
    history: tuple[Message, ...] = ()
    instructions: str | None = None
    agent: str | None = None
    plan: Plan | None = None
    untrusted: frozenset[int] = frozenset()  # the positions in the history of what outsiders could have written
    sources: Sources = NONE  # of the request
    files: tuple[Attachment, ...] = ()
    inputs: Mapping[str, Json] = MappingProxyType({})
    input_types: Mapping[str, Json] = MappingProxyType({})
    tools: list[str] | None = None  # the only ones on offer
    without_model: bool = False
    remembered: Mapping[str, Remembered] = MappingProxyType({})  # the data that the thread's last program ended with


class Answer(NamedTuple):
    response: str = ""
    output: Json = None
    output_type: OutputType | None = None
    sources: Sources = NONE
    without_account: str | None = None  # what is left of the response without the engine's account of errors and calls


@dataclass
class Report:
    """How far an agent got. With a `halt` it did not get to the end, and the verdict means nothing yet.

    A strategy can vouch for its work, whatever has failed in it.
    """

    verdict: Literal["ok", "vouched for", "failed", "rejected"] = "ok"
    answer: Answer = field(default_factory=Answer)
    halt: BaseException | None = None
    steps: list[StepResult] = field(default_factory=list)
    plan: Plan | None = None
    agent: str | None = None
    summary: Summary | None = None
    items: list[Any] = field(default_factory=list)
    variables: Callable[[], dict[str, Variable]] | None = None  # those of its program, if one ran
    turned_down: Collection[Tool] = ()  # those of its plans that a person has rejected
    way: list[str] | None = None  # the codes of the agents through which the conversation has come to `agent`
