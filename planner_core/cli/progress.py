"""Showing a turn as it runs: progress on stderr, and the answer on stdout."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter, defaultdict
from typing import Any

from planner_core.cli.items import Bar, counted, items_in, write_sheet
from planner_core.cli.questions import is_shortened, plan_lines, question
from planner_core.cli.terminal import note, one_line, show, show_json, warn
from planner_core.core.values import as_text
from planner_core.events import (
    BatchStarted,
    Event,
    ItemFinished,
    PhaseFinished,
    PlanMade,
    StepFinished,
    StepStarted,
    TextDelta,
    TextReset,
)
from planner_core.plan.graph import Plan, lines_of
from planner_core.preview import ROWS
from planner_core.result import Result

_WIDTH = 200


class Progress:
    """A listener. Only a terminal gets the answer as it arrives, since a pipe cannot be told to discard a draft."""

    def __init__(self, args: Namespace) -> None:
        self._args, self.rows = args, None if args.all_rows else ROWS
        self._live = sys.stdout.isatty() and not args.json
        self._plans: dict[str, PlanMade] = {}
        self._statements: dict[str, dict[str, str]] = defaultdict(dict)  # by path and step
        self._warned: set[str] = set()
        self._shown = self._held = ""
        self._bars: dict[str, Bar] = {}
        self._has_begun = False

    def __call__(self, event: Event) -> None:
        if not self._has_begun:  # however the work ends, an earlier run's rows must not pass for its own
            self._has_begun = True
            write_sheet(self._args.items, None)
        match event:
            case PlanMade():
                self._plans[event.path] = event
                self.knows(event.plan, event.path)
            case PhaseFinished() if made := self._plans.pop(event.path, None):
                if event.next != "approve":  # there, the question shows it
                    kind = "program" if made.plan.code else "plan"
                    title = kind.capitalize() if made.revision == 1 else f"New {kind}"
                    self._note(f"{title} of {made.path}:" if made.path else f"{title}:")
                    note("\n".join(plan_lines(made.plan)))
            case StepStarted(step=step):
                what = self._statements[event.path].get(step.id) or step.task or step.tool or step.agent
                self._note(f"[{_name(event)}] started{f': {what}' if what else ''}", _WIDTH)
            case StepFinished(step=step):
                detail = as_text(step.output) if step.status == "done" else step.error
                if step.status == "done" and step.output is None and step.id in self._statements[event.path]:
                    detail = None
                self._note(f"[{_name(event)}] {step.status}{f': {detail}' if detail else ''}", _WIDTH)
            case BatchStarted():
                if event.in_order and self._args.parallel is not None:
                    self._note(f"[{event.path}] runs in order: {event.in_order}")
                if sys.stderr.isatty():
                    self.discard_text()
                    self._bars[event.path] = Bar(event.size)
            case ItemFinished(item=item):
                if item.error:
                    self._note(f"[{event.path}] {one_line(item.label, 80)} {item.status}: {item.error}", 2 * _WIDTH)
                if event.path in self._bars:
                    self._bars[event.path].add(item.status)
            case TextDelta() if self._live:
                # One piece behind: the text of a pause comes in one piece, and a question takes its place.
                show(self._held, end="")
                self._shown, self._held = self._shown + self._held, event.text
            case TextReset():
                if self._shown:
                    self._note("(That was a draft.)")
                self._held = ""

    def knows(self, plan: Plan | None, path: str = "") -> None:
        """Note where each statement of a program begins. A resumed turn does not announce its plan again."""
        self._statements[path] = {
            line.step: f"line {line.number}: {line.text}" for line in (lines_of(plan) if plan else ()) if line.is_first
        }

    def warn(self, result: Result[Any]) -> None:
        self.discard_text()
        for warning in result.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                warn(warning)

    def finish(self, result: Result[Any]) -> None:
        """Show what has not been shown of the result, and the usage."""
        self._erase_bars()
        if self._args.json:
            show_json(result)
        elif result.status in ("needs_approval", "needs_input"):  # its response is worded for a chat
            self.discard_text()
            show("\n".join(question(item, self.rows) for item in result.pending))
            if any(is_shortened(item, self.rows) for item in result.pending):
                note("To see every call, add --all-rows.")
        else:
            show(result.response.removeprefix(self._shown))
        self._shown = self._held = ""
        self.warn(result)
        self._warned.clear()
        if items := items_in(result):
            note(f"Items: {counted(Counter(item.status for item in items))}")
        note(f"Usage: {result.usage}")
        write_sheet(self._args.items, result)

    def fail(self, result: Result[Any]) -> None:
        """What was done before an error still goes to those who read files."""
        self.finish(result) if self._args.json else write_sheet(self._args.items, result)

    def _erase_bars(self) -> None:
        for bar in self._bars.values():
            bar.erase()

    def discard_text(self) -> None:
        self._erase_bars()
        if self._shown:
            show()
        self._shown = self._held = ""

    def _note(self, text: str, width: int | None = None) -> None:
        self.discard_text()
        note(one_line(text, width))


def _name(event: StepStarted | StepFinished) -> str:
    return f"{event.path}/{event.step.id}".lstrip("/")
