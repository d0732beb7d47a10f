"""`Agent`: a specialist with a tool loop."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from planner_core.agents import arguments
from planner_core.agents.base import BaseAgent
from planner_core.agents.member import Member
from planner_core.agents.planner import distinct_agents
from planner_core.engine.loop import Handoff, ToolLoop
from planner_core.engine.summary import condense
from planner_core.engine.tracking import track
from planner_core.engine.workers import Assignment, available, prompt_for, use_tool
from planner_core.errors import ConfigError, ReplayError, require
from planner_core.journal.model_calls import Conversation
from planner_core.journal.turn import Place
from planner_core.limits import Limits
from planner_core.messages import ToolSpec
from planner_core.model import Model
from planner_core.nodes import ContextSettings, NodeView, outline, read_node
from planner_core.prompts import fill
from planner_core.rag import RAGSettings
from planner_core.result import StepResult
from planner_core.tooling import Tool
from planner_core.values import Object, as_text, shorten

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_READ, _SEARCH = "read_node", "search_documents"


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
        context_node_ids: Sequence[str] = (),
        context_settings: ContextSettings | None = None,
        rag_settings: RAGSettings | None = None,
        **shared: Any,
    ) -> None:
        arguments.refuse_unknown(shared, Agent.__init__, BaseAgent.__init__)
        entries = [e if isinstance(e, AgentAsTool) else AgentAsTool(e) for e in arguments.listed(agents_as_tool)]
        consulted = [distinct_agents([e.agent])[0].as_tool(e.name, e.description) for e in entries]
        if not isinstance(context_settings, ContextSettings | None):
            raise ConfigError(f"context_settings must be a ContextSettings, got {context_settings!r:.80}.")
        self.context_node_ids = [
            arguments.checked_id("A node's id", each) for each in arguments.listed(context_node_ids)
        ]
        self.context_settings = context_settings or ContextSettings()
        self.rag_settings = rag_settings
        tools = [shared.get("tools"), consulted]
        if self.context_node_ids and self.context_settings.on_demand:
            tools.append(Tool(_READ, function=read_node, idempotent=True))
        if rag_settings is not None:
            self._documents = require("planner_core.tools.retrieval", "retrieval").DocumentIndex(rag_settings)
            tools.append(self._documents.as_tool(_SEARCH))
        super().__init__(name, description, **{**shared, "tools": tools})
        self.handoff_description = handoff_description or self.description
        self.handoffs = arguments.listed(handoffs)
        self._handoff_targets()
        self._use_models(agent=(model, "openai", "model"))

    async def _perform(self, place: Place, assignment: Assignment) -> None:
        agent = await self._speaker(place, assignment.agent)
        fallback = self._models.get("agent", place.frame.model)
        await condense(place.at("summarize.1"), assignment, fallback, self._prompts)
        note = None
        for number in itertools.count(1):
            assignment.agent = agent.code
            # The host's nodes are those of the agent that was run, unless the run replaced them.
            own_nodes = agent._nodes if place.frame.depth or agent is not self else None
            nodes = NodeView(agent.context_node_ids, place.turn.host.nodes, own_nodes)
            frame = replace(place.frame, model=agent._models.get("agent", fallback), nodes=nodes)
            here = replace(place.at(f"agent.{number}"), frame=frame)
            loop = agent._loop(here, assignment)
            briefing = await agent._briefing(here, assignment)
            request = assignment.request if agent is self else prompt_for(place, agent, assignment.request)
            loop.conversation.say("\n\n".join([*briefing, request]))
            if note:
                loop.conversation.say(note)
            answer = await loop.answer(here, stream=True)
            if not isinstance(answer, Handoff):
                assignment.response = as_text(answer)
                assignment.output, assignment.output_type = answer if agent._output else None, agent._output
                # A worker's own words say what went wrong, and its planner judges them.
                assignment.ok = bool(place.frame.depth) or not loop.last_calls_failed
                return
            note = fill(agent._prompts.handoff, name=agent.name, results=_work_so_far(assignment.steps))
            if answer.tool not in (targets := agent._handoff_targets()):
                raise ReplayError(
                    f"At '{here.key}', the recorded handoff '{answer.tool}' is gone. Restore it, or cancel()."
                )
            agent = targets[answer.tool]

    async def _speaker(self, place: Place, last: str | None) -> Agent:
        """Who begins the turn: the agent that ended the last one, if it can still be handed to."""
        if last in (None, self.code):
            return self
        circle = {agent.code: agent for agent in self._circle()}
        code = last if last in circle and available(place, circle[last]) else self.code
        code = (await place.at("speaker").once("value", {"value": code}))["value"]
        if code not in circle:
            raise ReplayError(f"The agent '{code}' began this turn and is gone. Restore it, or cancel().")
        return circle[code]

    async def _briefing(self, place: Place, assignment: Assignment) -> list[str]:
        """What precedes the request. It is recorded, so that a replay needs neither nodes nor documents."""

        def look() -> Object:
            if self.rag_settings:
                self._documents.refresh()  # a wrong path is a fault, and no model can mend it
            nodes = outline(place.frame.nodes, self.context_settings)
            return {"value": {"nodes": nodes, "search": bool(self.rag_settings and self.rag_settings.search_first)}}

        record = place.at("context")
        journal = place.turn.journal
        # Work that has begun goes on as it began, whatever the settings say today.
        if not (journal.touched(record.key) if journal.touched(place.key) else place.frame.nodes or self.rag_settings):
            return []
        seen = (await record.once("value", lambda: place.turn.outside(asyncio.to_thread(look))))["value"]
        parts = [fill(self._prompts.nodes, nodes=seen["nodes"])] if seen["nodes"] else []
        if seen["search"]:
            query = {"query": assignment.request}
            step = StepResult(id=f"c{len(assignment.steps) + 1}", tool=_SEARCH, agent=self.name, args=query)
            assignment.steps.append(step)
            here = place.step("search", step.id)
            await track(here, step, partial(use_tool, here, _SEARCH, self._tools.get(_SEARCH), query))
            parts.append(fill(self._prompts.passages, passages=step.error or as_text(step.output)))
        return parts

    def _loop(self, place: Place, assignment: Assignment) -> ToolLoop:
        prompts = self._prompts
        identity = fill(prompts.agent, name=self.name, description=self.description).strip()
        background = self._background(assignment)
        citing = self.rag_settings.instructions if self.rag_settings else ""
        system = "\n\n".join(filter(None, [identity, citing * (citing not in background), background]))
        handoffs = [
            ToolSpec(tool, fill(prompts.handoff_tool, name=to.name, description=to.handoff_description), _NO_ARGUMENTS)
            for tool, to in self._handoff_targets().items()
            if available(place, to)
        ]
        return ToolLoop(
            "agent",
            place.frame.model,
            system,
            prompts,
            Conversation(place, assignment.history),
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

    def _circle(self) -> list[Agent]:
        """This agent, and every one that the conversation can be handed on to."""
        circle = [self]
        for agent in circle:
            circle += [other for other in agent._handoff_targets().values() if other not in circle]
        return circle

    def _check(self, limits: Limits, section: str | None) -> None:
        super()._check(limits, section)
        codes = [agent.code for agent in self._team()]
        for agent in self._circle()[1:]:
            if codes.count(agent.code) > 1:  # the journal knows who has the conversation only by its code
                raise ConfigError(f"Two agents have the code '{agent.code}'. Give each its own.")

    def _colleagues(self) -> Sequence[Member]:
        return [*self._handoff_targets().values(), *super()._colleagues()]


def _work_so_far(steps: Sequence[StepResult]) -> str:
    """The calls of the turn, for the agent that takes over. It may not be allowed the nodes that were read."""
    shown = (step for step in steps if step.tool != _READ)
    return "\n".join(f"{s.tool}({shorten(s.args, 300)}) -> {s.error or shorten(s.output)}" for s in shown)
