"""What a planner works with: its options, models, tools, workers and prompts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from planner_core.core.model import Model
from planner_core.core.prompts import Prompts
from planner_core.core.tool import Tool
from planner_core.journal.kinds import Reversible
from planner_core.machine.brief import Options
from planner_core.machine.workers import Worker, tools_of
from planner_core.plan.graph import Step
from planner_core.plan.output import OutputType
from planner_core.plan.programs import identifiers


@dataclass(frozen=True)
class Config:
    """`tools` and `workers` are all that a recorded plan may name; a new plan may use those `on_offer`.

    `background` is the knowledge and the instructions, which follow every system prompt.
    """

    options: Options
    models: Mapping[str, Model | None]
    tools: Mapping[str, Tool]
    workers: Mapping[str, Worker]
    on_offer: tuple[Mapping[str, Tool], Mapping[str, Worker]]
    prompts: Prompts
    background: str
    output: OutputType | None
    own: tuple[str, ...]  # the texts that the user wrote
    now: datetime
    tool_of: Callable[[Reversible], Tool | None]  # the tool that made an effect, among the workers' too
    only_named: frozenset[str] = frozenset()  # the tools that the planner is not shown in full

    def model(self, role: str) -> Model | None:
        return self.models.get(role, self.models["replanner"])

    def system(self, prompt: str) -> str:
        return f"{prompt}\n\n{self.background}".strip()

    def dated_system(self, prompt: str) -> str:
        return self.prompts.dated(self.system(prompt), self.now, self.options.timezone or "UTC")

    def with_tool(self, tool: Tool) -> Config:
        tools, workers = self.on_offer
        return replace(
            self, tools={tool.name: tool, **self.tools}, on_offer=({**tools, tool.name: tool} | dict(tools), workers)
        )

    def reach(self, step: Step) -> list[Tool]:
        """The tools that a JSON step can get to."""
        target = self.workers.get(step.agent or "") or self.tools.get(step.tool or "")
        return tools_of(target) if target else []

    # As a program sees them.

    @cached_property
    def callables(self) -> dict[str, Tool | Worker]:
        tools = [tool._in_programs or tool for tool in self.tools.values()]
        names = identifiers([*self.tools, *(worker.code for worker in self.workers.values())])
        return dict(zip(names, [*tools, *self.workers.values()], strict=True))

    def offers(self, target: Tool | Worker) -> bool:
        return target.name in self.on_offer[0 if isinstance(target, Tool) else 1]
