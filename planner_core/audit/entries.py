"""The parts of a story, which `show` prints and the report draws."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

from planner_core.core.messages import Request
from planner_core.core.values import Json, Object
from planner_core.plan.graph import Line, Plan, Step, lines_of

_BUILT_IN = {"model": "extract|write", "question": "ask_user"}


class Link(NamedTuple):
    """It leads to the entry `seq`, to those at or under `key`, or nowhere. A key ending in * has no iterations."""

    label: str
    text: str
    seq: int | None = None
    key: str | None = None


@dataclass
class Row:
    """A call on a list, as a person was shown it. `ran` is the entry of the call that was then made."""

    call: str
    untrusted: list[str]
    item: str | None  # the label of its item, in a batch
    is_struck: bool
    changes: list[str] = field(default_factory=list)
    ran: Entry | None = None

    @property
    def status(self) -> str:
        return self.ran.status if self.ran else "struck" if self.is_struck else "not run"


@dataclass
class Entry:
    """One thing that happened. A call with all its attempts is one entry, as are a question and its answer."""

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

    def note_each(self, **details: Sequence[object]) -> None:
        self.details |= {name.replace("_", " "): "\n".join(map(str, each)) for name, each in details.items() if each}


@dataclass
class PlannedStep:
    step: Step
    status: str = "not run"
    error: str | None = None
    entries: list[Entry] = field(default_factory=list)

    def judge(self, result: Object | None) -> None:
        """A step's end has no record. If the turn's result lacks it too, only its calls say that it ran."""
        unended = [entry.status for entry in self.entries if entry.status in ("in doubt", "no outcome", "waiting")]
        if result:
            self.status, self.error = result["status"].replace("_", " "), result["error"]
            if self.status == "in doubt" and self.entries and not unended:  # since the turn ended
                self.status = "settled"
        elif self.entries:
            self.status = unended[0] if unended else "failed" if self.entries[-1].status == "failed" else "ran"


class Revision:
    """One plan, as it was put in force by the entry `seq`. `scope` is the key of the worker that follows it, if any."""

    def __init__(self, seq: int, scope: str, plan: Plan, before: Revision | None) -> None:
        self.seq, self.scope, self._plan = seq, scope, plan
        # A statement may make no call, and a worker's has no result that says whether it ran.
        self.steps = {s.id: PlannedStep(s, "no calls" if scope and s.code else "not run") for s in plan.steps}
        self.earlier: dict[str, PlannedStep] = before.earlier | before.steps if before else {}  # it may refer to them

    def lines(self) -> list[tuple[Line, list[Entry]]]:
        """A program, and what each line did."""
        lines = {line: list[Entry]() for line in lines_of(self._plan)}
        for first in (line for line in lines if line.is_first):
            own = [line for line in lines if line.step == first.step and not line.text.lstrip().startswith("#")]
            for entry in self.steps[first.step].entries:
                # Only an intent records its line, and that may be of a function in an earlier program.
                name = _BUILT_IN.get(entry.kind) or re.sub(r"\W", "_", entry.title)
                recorded = (at for at in lines if at.number == entry.line and (at in own or name in at.text))
                naming = (at for at in own if re.search(rf"\b(?:{name})\(", at.text))
                lines[next(chain(recorded, naming), first)].append(entry)
        return list(lines.items())


def text_of(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def clock(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
