"""The "updates" and "values" streams: a turn's events in the shapes that PlannerAgent's programs expect."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from typing import Any

from planner_core.events import Event, PhaseFinished, StepFinished
from planner_core.plan.graph import Step
from planner_core.result import Result
from planner_core.values import Data, Object, as_text


class PlanStep(Data):
    """`tool_type` is a member of a `StrEnum` of the tools' and workers' names, plus "llm"."""

    plan_step: str
    tool_type: Any


class ChatMessage(Data):
    """A message, with both LangChain's `type` and our `role`."""

    type: str
    role: str
    content: str


class Updates:
    """Follows one turn's events. With `by_wave`, steps are reported together when their wave has run."""

    def __init__(self, user_input: str, user_id: str | None, *, by_wave: bool) -> None:
        self.state: Object = {"messages": [ChatMessage(type="human", role="user", content=user_input)]}
        self.state["user_id"] = user_id
        self._by_wave = by_wave
        self._past: list[tuple[str, str]] = []
        self._last_node = "agent"

    def after(self, event: Event) -> Iterator[Object]:
        """The updates that an event causes. `state` includes each by the time it is yielded."""
        for node, update in self._translate(event):
            for name, value in (update or {}).items():
                self.state[name] = [*self.state[name], *value] if name == "messages" else value
            yield {node: update}

    def _translate(self, event: Event) -> Iterator[tuple[str, Object | None]]:
        match event:
            case StepFinished(path="", step=step):
                self._past.append((step.task or step.tool or step.id, step.error or as_text(step.output)))
                if not self._by_wave:
                    yield "agent", {"past_steps": list(self._past)}
            case PhaseFinished(path="", phase="summarize"):
                self._last_node = "planner"
                yield "summarize_conversation", None
            case PhaseFinished(path="", phase="execute"):
                self._last_node = "replan"
                if self._by_wave:
                    yield "agent", {"past_steps": list(self._past)}
            case PhaseFinished(path="", phase="plan" | "replan", remaining=steps) if steps and event.next != "done":
                status = f"Working on: {steps[0].task or steps[0].tool}"
                update = {"plan": _plan_steps(steps), "user_facing_status_message": status}
                self._last_node = "replan"
                yield ("replan", update) if event.phase == "replan" else ("planner", self._opening() | update)
            case Result():
                update = {
                    "response": event.response,
                    "user_facing_status_message": event.user_facing_status_message,
                    "messages": [ChatMessage(type="ai", role="assistant", content=event.response)],
                }
                yield self._last_node, self._opening() | update if self._last_node == "planner" else update

    def _opening(self) -> Object:
        return {"plan": [], "response": None, "past_steps": list(self._past)}


def _plan_steps(steps: Iterable[Step]) -> list[PlanStep]:
    named = [(step.task or str(step), step.tool or step.agent or "llm") for step in steps]
    names = dict.fromkeys(["llm", *(name for _, name in named)])
    # An enum's member names are restricted, and a tool's name is not.
    members = {
        name if name.isidentifier() and name[0] != "_" and name != "mro" else f"tool {name}": name for name in names
    }
    tool_type: Any = enum.StrEnum("ToolType", members)  # type: ignore[misc]
    return [PlanStep(plan_step=text, tool_type=tool_type(name)) for text, name in named]
