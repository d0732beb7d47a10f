"""`Format`: all that differs between a plan of JSON steps (`steps.py`) and a program (`program.py`)."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from planner_core.core.sources import NONE, Sources
from planner_core.core.values import Json
from planner_core.machine.config import Config
from planner_core.machine.progress import Progress, StepState
from planner_core.plan.graph import Plan, Step
from planner_core.runtime.conversation import Part
from planner_core.runtime.model_call import Setup
from planner_core.runtime.scope import Scope


class Told(NamedTuple):
    """Text for the planner, with the values in it, which may hold attachments, and their sources."""

    parts: Sequence[Part] = ()
    values: Sequence[object] = ()
    sources: Sources = NONE


class Format(Protocol):
    """It lasts through all the plans of one planner."""

    how_to_answer: str  # for the faults that a reply is sent back with
    how_to_go_on: str

    def __init__(self, progress: Progress) -> None: ...

    # Having one written.

    def setup(self, config: Config, *, may_plan: bool) -> Setup: ...

    def opening(self) -> Told:
        """What follows the request in the first message."""

    def template(self, *, may_plan: bool, has_steps_left: bool) -> str | None:
        """The prompt that asks what comes after the results. None if the steps that are left just go on."""

    def repair(self, *, is_repeat: bool) -> str: ...

    def visible(self, draft: str) -> str:
        """What can be streamed of a reply so far."""

    def read(self, text: str, *, may_be_prose: bool) -> tuple[Plan | None, Json]:
        """The plan in a reply, or else its answer or `...`; or `UnusableReply`."""

    # Checking one.

    def without_finished(self, plan: Plan) -> Plan: ...

    def faults(self, plan: Plan) -> list[str]: ...

    def names(self, plan: Plan) -> Collection[str]:
        """The tools and workers that it calls or announces."""

    # Running one.

    def waves(self, states: Sequence[StepState]) -> Iterator[list[StepState]]:
        """The steps that may be under way together, one group after another."""

    def runs_alone(self, step: Step) -> bool: ...

    async def run_step(self, state: StepState, scope: Scope) -> Json:
        """The step's output, or `StepError`."""

    def restart(self) -> None:
        """Go back to where the plan in force began."""

    def fork(self, progress: Progress) -> Format:
        """A copy on which to rehearse."""

    def results(self, ended: Sequence[StepState]) -> Told: ...
