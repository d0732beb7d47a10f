"""The parts of a story, which `show` prints and the report draws."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from planner_core.core.messages import Request
from planner_core.core.values import Json, Object
from planner_core.plan.graph import Step


class Link(NamedTuple):
    """It leads to the entry `seq`, to those at or under `key`, or nowhere. A key ending in * has no iterations."""

    label: str
    text: str
    seq: int | None = None
    key: str | None = None


@dataclass
class Row:
    """A call on a list that a person was shown, and the entry of the call that was then made."""

    call: str
    untrusted: list[str]
    item: str | None = None  # the label of its item, in a batch
    struck: str = ""  # by whom
    edits: list[str] = field(default_factory=list)
    ran: Entry | None = None

    @property
    def status(self) -> str:
        return self.ran.status if self.ran else "struck" if self.struck else "not run"


class Act(NamedTuple):
    """Something that a person, or the policy, did. It is told in the entry `seq`, and counted under `counts`."""

    time: float
    who: str
    what: str
    seq: int
    counts: str = ""


@dataclass
class Entry:
    """One thing that happened. A call and its outcome are one entry, as are a question and its answer."""

    seq: int
    kind: str
    key: str
    start: float
    end: float
    title: str = ""
    who: str = ""
    status: str = ""
    details: dict[str, str] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    passed_over: list[tuple[str, str | None]] = field(default_factory=list)  # the items with no row: label and error
    files: list[Object] = field(default_factory=list)  # references to attachments
    line: int | None = None
    request: Request | None = None

    def note(self, **details: Json) -> None:
        self.details |= {name: text_of(value) for name, value in details.items() if value is not None}


@dataclass
class PlannedStep:
    step: Step
    status: str = "not run"
    error: str | None = None
    entries: list[Entry] = field(default_factory=list)


@dataclass
class Revision:
    """One plan, as it was put in force by `entry`. `scope` is the key of the worker that follows it, if any.

    `earlier` are the steps of the plans before it, to whose results it may refer.
    """

    entry: Entry
    scope: str
    steps: dict[str, PlannedStep]
    earlier: dict[str, PlannedStep]
    approval: Entry | None = None


def text_of(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def named(by: Json) -> str:
    return text_of(by or "").strip() or "someone unnamed"


def clock(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
