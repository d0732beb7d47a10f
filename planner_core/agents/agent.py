"""`Agent`: a specialist with a tool loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from planner_core.agents import arguments
from planner_core.agents.base import BaseAgent
from planner_core.agents.planner import distinct_agents
from planner_core.engine.loop import Handoff, ToolLoop
from planner_core.engine.summary import condense
from planner_core.engine.workers import Assignment, available
from planner_core.errors import ConfigError, ReplayError
from planner_core.journal.model_calls import Conversation
from planner_core.journal.turn import Place
from planner_core.messages import ToolSpec
from planner_core.model import Model
from planner_core.prompts import fill
from planner_core.values import as_text, shorten

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class AgentAsTool:
    """An entry of `agents_as_tool` with a name or description of its own."""

    agent: BaseAgent
    name: str | None = None
    description: str | None = None


class Agent(BaseAgent):
    """Calls tools until it can answer. `shared` are the options of both agent classes.

    `handoffs` is a plain list, so that agents which hand over to each other can be linked after they are made.
    """

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        model: str | Model | None = None,
        handoff_description: str | None = None,
        handoffs: Sequence[Agent] = (),
        agents_as_tool: Sequence[BaseAgent | AgentAsTool] = (),
        **shared: Any,
    ) -> None:
        arguments.refuse_unknown(shared, Agent.__init__, BaseAgent.__init__)
        entries = [entry if isinstance(entry, AgentAsTool) else AgentAsTool(entry) for entry in agents_as_tool]
        consulted = [distinct_agents([e.agent])[0].as_tool(e.name, e.description) for e in entries]
        super().__init__(name, description, **{**shared, "tools": [shared.get("tools"), consulted]})
        self.handoff_description = handoff_description or self.description
        self.handoffs = list(handoffs)
        self._handoff_targets()
        self._use_models(agent=(model, "openai", "model"))

    async def _perform(self, place: Place, assignment: Assignment) -> None:
        reachable = (other for other in self._team() if isinstance(other, Agent) and available(place, other))
        agent = next((other for other in reachable if other.code == assignment.agent), self)
        model = self._models.get("agent", place.frame.model)
        await condense(place.at("summarize.1"), assignment, model, self._prompts)
        note = None
        for number in itertools.count(1):
            assignment.agent = agent.code
            model = agent._models.get("agent", model)
            here = replace(place.at(f"agent.{number}"), frame=replace(place.frame, model=model))
            loop = agent._loop(here, assignment)
            if note:
                loop.conversation.say(note)
            answer = await loop.answer(here, stream=True)
            if not isinstance(answer, Handoff):
                assignment.response = as_text(answer)
                assignment.output = answer if agent._output else None
                # A worker's own words say what went wrong, and its planner judges them.
                assignment.ok = bool(place.frame.depth) or not loop.last_calls_failed
                return
            done = (f"{s.tool}({shorten(s.args, 300)}) -> {s.error or shorten(s.output)}" for s in assignment.steps)
            note = fill(agent._prompts.handoff, name=agent.name, results="\n".join(done))
            if answer.tool not in (targets := agent._handoff_targets()):
                raise ReplayError(
                    f"At '{here.key}', the recorded handoff '{answer.tool}' is gone. Restore it, or cancel()."
                )
            agent = targets[answer.tool]

    def _loop(self, place: Place, assignment: Assignment) -> ToolLoop:
        prompts = self._prompts
        identity = fill(prompts.agent, name=self.name, description=self.description).strip()
        system = f"{identity}\n\n{self._background(assignment)}".strip()
        handoffs = [
            ToolSpec(tool, fill(prompts.handoff_tool, name=to.name, description=to.handoff_description), _NO_ARGUMENTS)
            for tool, to in self._handoff_targets().items()
            if available(place, to)
        ]
        conversation = Conversation(place, assignment.history)
        conversation.say(assignment.request)
        return ToolLoop(
            "agent",
            place.frame.model,
            system,
            prompts,
            conversation,
            self._tools,
            self._output,
            handoffs,
            self.name,
            assignment.steps,
        )

    def _handoff_targets(self) -> dict[str, Agent]:
        targets = {f"transfer_to_{agent.code}": agent for agent in distinct_agents(self.handoffs)}
        for tool, agent in targets.items():
            if not isinstance(agent, Agent) or tool in self._tools:
                raise ConfigError(
                    f"Cannot hand off to '{agent.name}': it must be an Agent, and no tool may be named '{tool}'."
                )
        return targets  # type: ignore[return-value]

    def _colleagues(self) -> list[BaseAgent]:
        return [*self._handoff_targets().values(), *super()._colleagues()]
