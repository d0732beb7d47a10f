"""Giving a task to an agent. It works under a key of the same journal, so nothing about it needs a second mechanism."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from planner_core.errors import ReplayError, StepError
from planner_core.journal.halts import Stop
from planner_core.journal.mismatch import expect
from planner_core.journal.tool_calls import approval, call_tool, checked_keywords, fail
from planner_core.journal.turn import Place
from planner_core.messages import Message
from planner_core.output import OutputType
from planner_core.plan.graph import Plan
from planner_core.prompts import fill
from planner_core.result import StepResult, StopReason
from planner_core.tooling import Tool
from planner_core.values import Json, Object, to_value

MAX_DEPTH = 8

_OWN_STOPS = (StopReason.INVALID_PLAN, StopReason.INVALID_OUTPUT, StopReason.NO_PROGRESS)


@dataclass
class Assignment:
    """What an agent is asked, and what it has made of it so far."""

    request: str
    options: Object
    history: list[Message] = field(default_factory=list)
    instructions: str | None = None
    agent: str | None = None
    plan: Plan | None = None
    steps: list[StepResult] = field(default_factory=list)
    response: str = ""
    output: Json = None
    output_type: OutputType | None = None
    ok: bool = True
    rejected: bool = False


class Worker(Protocol):
    name: str
    code: str
    description: str
    user_prompt: str

    def _options(self) -> Object:
        """The settings that steer its work. They are recorded, so that a resume takes the same path."""

    def _available(self, section: str | None) -> bool: ...

    def _tools_in_reach(self) -> Iterator[Tool]:
        """Its own tools, and those of every agent that it can get to."""

    async def _perform(self, place: Place, assignment: Assignment) -> None: ...


class WorkerTool(Tool):
    """An agent as a tool. Inside a turn it is given the task directly; `function` serves calls from elsewhere."""

    def __init__(self, worker: Worker, name: str, description: str, **options: Any) -> None:
        super().__init__(name, description, **options)
        self.worker = worker

    @property
    def has_effects(self) -> bool:
        return any(tool.has_effects for tool in self.worker._tools_in_reach())

    @property
    def runs_alone(self) -> bool:
        return any(tool.runs_alone for tool in self.worker._tools_in_reach())


def available_in(section: str | None, offer: Worker | Tool) -> bool:
    if isinstance(offer, Tool):
        return not isinstance(offer, WorkerTool) or offer.worker._available(section)
    return offer._available(section)


def available(place: Place, offer: Worker | Tool) -> bool:
    return available_in(place.turn.journal.start.body["section"], offer)


async def use_tool(place: Place, name: str, tool: Tool | None, args: Json) -> Json:
    """Call a tool, which may be an agent."""
    if not isinstance(tool, WorkerTool) or any(map(place.recorded, ("intent", "outcome", "reuse"))):
        return await call_tool(place, name, tool, args)
    call = {"tool": name, "args": args}
    keywords = await checked_keywords(place, tool, call)
    is_new = not (place.turn.offline or place.recorded("worker"))
    if approved := await approval(place, tool, call, keywords if is_new else None):
        keywords = tool.validate(approved["args"])
    return await delegate(place, tool.worker.name, tool.worker, keywords["task"], tool=name)


def prompt_for(place: Place, worker: Worker, request: str) -> str:
    """A request in the template of the agent that it is passed to."""
    return fill(worker.user_prompt, **{**place.turn.journal.start.body.get("variables", {}), "input": request})


async def delegate(place: Place, name: str, worker: Worker | None, request: str, tool: str | None = None) -> Json:
    """A worker's answer, or `StepError`."""
    if not place.recorded("worker"):
        if place.recorded("outcome") or worker is None or not available(place, worker):
            raise await fail(place, f"The agent '{name}' is not available.")
        if place.frame.depth >= MAX_DEPTH:
            raise await fail(place, f"Agents may be nested {MAX_DEPTH} deep, and '{name}' would be deeper.")
    elif worker is None:
        raise ReplayError(f"At '{place.key}', the agent '{name}' was at work and is gone. Restore it, or cancel().")
    began = await place.once("worker", {"agent": name, "tool": tool, "options": worker._options()})
    expect(place.key, "the agent", began["agent"], name)
    if place.turn.strict:
        expect(place.key, "the options", began["options"], worker._options())
    assignment = Assignment(prompt_for(place, worker, request), began["options"])
    try:
        await worker._perform(
            replace(place, frame=replace(place.frame, depth=place.frame.depth + 1, nodes={})), assignment
        )
    except Stop as stop:
        if stop.reason not in _OWN_STOPS:
            raise
        raise StepError(f"'{name}' stopped: {stop.message}") from None
    if assignment.rejected:
        raise StepError(f"A person rejected the plan of '{name}', so do not ask for it again unchanged.")
    if not assignment.ok:
        raise StepError(f"'{name}' could not finish: {assignment.response}")
    if (output_type := assignment.output_type) is None:
        return assignment.response if assignment.output is None else assignment.output

    async def validated() -> Object:  # recorded, because a default can be the time or a new id
        return {"value": to_value(output_type.parse(assignment.output))}

    return (await place.at("output").once("value", validated))["value"]
