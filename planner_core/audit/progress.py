"""How far each plan got: the status of its steps, and the calls beside a program's lines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from planner_core.audit.entries import Entry, PlannedStep, Revision
from planner_core.core.values import Object
from planner_core.core.visible import visible


class Line(NamedTuple):
    """A line of a program, with what it did. `first` marks the line on which its statement's code begins."""

    number: int
    text: str
    step: PlannedStep
    first: bool
    entries: list[Entry]


def lines_of(revision: Revision) -> list[Line]:
    """Empty for a plan of JSON steps."""
    lines: list[Line] = []
    for planned in revision.steps.values():
        texts = [] if planned.step.code is None else visible(planned.step.code).split("\n")
        first = next((at for at, text in enumerate(texts) if text.strip()[:1] not in ("", "#")), 0)
        lines += [Line(len(lines) + at + 1, text, planned, at == first, []) for at, text in enumerate(texts)]
    for planned in revision.steps.values() if lines else ():
        own = [line for line in lines if line.step is planned and not line.text.lstrip().startswith("#")]
        for entry in planned.entries:
            _line_of(entry, own, lines).entries.append(entry)
    return lines


def _line_of(entry: Entry, own: list[Line], lines: list[Line]) -> Line:
    """Only an intent records its line, and that may be of a function in an earlier program."""
    name = {"model": "extract|write", "question": "ask_user"}.get(entry.kind) or re.sub(r"\W", "_", entry.title)
    if entry.line and 0 < entry.line <= len(lines):
        line = lines[entry.line - 1]
        if line.step is own[0].step or name in line.text:
            return line
    naming = (line for line in own if re.search(rf"\b(?:{name})\(", line.text))
    return next(naming, None) or next(line for line in own if line.first)


def judge_steps(revisions: Sequence[Revision], result: Object) -> None:
    """The result has the last word on the agent's own steps. A worker's steps are judged by their calls."""
    results: dict[str, list[Object]] = {}
    for step in result.get("steps", ()):
        results.setdefault(step["id"], []).append(step)
    latest = {revision.scope: revision for revision in revisions}
    for revision in reversed(revisions):
        in_force = revision is latest[revision.scope]
        for name, planned in revision.steps.items():
            known = [] if revision.scope else results.get(name, [])
            while known and not in_force and known[-1]["status"] == "skipped":
                known.pop()
            if known and (planned.entries or in_force or planned.step.code is not None):  # a statement may make no call
                own = known.pop()
                planned.status, planned.error = own["status"].replace("_", " "), own["error"]
                calls = {entry.status for entry in planned.entries}
                if planned.status == "in doubt" and calls and "in doubt" not in calls:  # since the turn ended
                    planned.status = "settled"
            elif planned.entries:
                planned.status = _status(planned, over=result["status"] == "done" or not in_force)
            elif planned.step.code is not None and revision.scope:
                planned.status = "no calls"


def _status(planned: PlannedStep, *, over: bool) -> str:
    """Only a single direct call records that its step has finished. The others have once their plan is `over`."""
    step = planned.step
    latest = {entry.key: entry.status for entry in planned.entries}
    if step.args is None and step.for_each is None:  # a model can get over a failed call
        latest = {"": planned.entries[-1].status}
    otherwise = (
        "done" if over or (step.args is not None and step.for_each is None and "done" in latest.values()) else "begun"
    )
    return next((s for s in ("in doubt", "no outcome", "waiting", "failed") if s in latest.values()), otherwise)
