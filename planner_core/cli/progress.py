"""Showing a turn as it runs: progress on stderr, and the answer on stdout."""

from __future__ import annotations

import sys
from typing import Any

from planner_core.cli.terminal import note, one_line, show, show_json
from planner_core.events import Event, PlanMade, StepFinished, StepStarted, TextDelta, TextReset
from planner_core.result import Result
from planner_core.values import as_text

_WIDTH = 200


class Progress:
    """A listener. Only a terminal gets the answer as it arrives, since a pipe cannot be told to discard a draft."""

    def __init__(self, *, as_json: bool = False) -> None:
        self._as_json = as_json
        self._live = sys.stdout.isatty() and not as_json
        self._draft = ""

    def __call__(self, event: Event) -> None:
        match event:
            case PlanMade():
                self._note(f"{'Plan' if event.revision == 1 else 'New plan'}{event.path and ' of '}{event.path}:")
                for step in event.plan.steps:
                    self._note(f"  {step}")
            case StepStarted(step=step):
                self._note(f"[{_name(event)}] started: {step.task or step.tool or step.agent}", _WIDTH)
            case StepFinished(step=step):
                detail = as_text(step.output) if step.status == "done" else step.error
                self._note(f"[{_name(event)}] {step.status}{f': {detail}' if detail else ''}", _WIDTH)
            case TextDelta() if self._live:
                self._draft += event.text
                show(event.text, end="")
            case TextReset() if self._draft:
                self._note("(That was a draft.)")

    def finish(self, result: Result[Any]) -> None:
        """Show what has not been shown of the result, and the usage."""
        shown = self._draft == result.response
        self.end_line()
        if self._as_json:
            show_json(result)
        elif not shown:
            show(result.response)
        note(f"Usage: {result.usage}")

    def end_line(self) -> None:
        if self._draft:
            self._draft = ""
            show()

    def _note(self, text: str, width: int | None = None) -> None:
        self.end_line()
        note(one_line(text, width))


def _name(event: StepStarted | StepFinished) -> str:
    return f"{event.path}/{event.step.id}".lstrip("/")
