"""`Agent`: a specialist with a tool loop."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, Unpack

from planner_core.agents import arguments
from planner_core.agents.base import BaseAgent
from planner_core.agents.member import Member
from planner_core.agents.models import ModelSpec
from planner_core.agents.options import SharedOptions
from planner_core.agents.planner import distinct_agents
from planner_core.context.nodes import ContextSettings, NodeView, outline, read_node
from planner_core.context.rag import RAGSettings
from planner_core.core.errors import ConfigError, ReplayError, require
from planner_core.core.limits import Limits
from planner_core.core.messages import ToolSpec
from planner_core.core.prompts import Prompts, fill
from planner_core.core.sources import Source
from planner_core.core.tool import Tool
from planner_core.core.values import Object, as_text, dumps, shorten
from planner_core.journal import kinds
from planner_core.journal.legacy import with_format_1_codes
from planner_core.machine.branches import tracked
from planner_core.machine.brief import Answer, Brief, Report
from planner_core.machine.loop import Handoff, ToolLoop
from planner_core.machine.summary import ATTACHMENTS, condense, conversation_of
from planner_core.machine.workers import available, passed, prompt_for, use_tool
from planner_core.result import Output, StepResult
from planner_core.runtime.conversation import Excerpt, Part, filled
from planner_core.runtime.halts import Halt
from planner_core.runtime.passage import Proposal
from planner_core.runtime.scope import Scope

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_CONTEXT = frozenset([Source("context", "context", "context", trusted=False)])  # nodes and documents
_READ, _SEARCH = "read_node", "search_documents"


@dataclass(frozen=True)
class AgentAsTool:
    """An entry of `agents_as_tool` with a name or description of its own."""

    agent: BaseAgent
    name: str | None = None
    description: str | None = None


class Agent(BaseAgent[Output]):
    """Calls tools until it can answer. `shared` are the options of both agent classes.

    `handoffs` is a plain list, so that agents which hand over to each other can be linked after they are made.
    """

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        model: ModelSpec | None = None,
        handoff_description: str | None = None,
        handoffs: Sequence[Agent] = (),
        agents_as_tool: Sequence[BaseAgent | AgentAsTool] = (),
        context_node_ids: Sequence[str] = (),
        context_settings: ContextSettings | None = None,
        rag_settings: RAGSettings | None = None,
        approval: Literal["never", "effects"] = "never",
        output_type: TypeForm[Output] | None = None,
        **shared: Unpack[SharedOptions],
    ) -> None:
        arguments.refuse_unknown(shared, Agent.__init__, BaseAgent.__init__)
        entries = [e if isinstance(e, AgentAsTool) else AgentAsTool(e) for e in arguments.listed(agents_as_tool)]
        self.agents_as_tool = [entry.agent for entry in entries]
        consulted = [distinct_agents([e.agent])[0].as_tool(e.name, e.description) for e in entries]
        if not isinstance(context_settings, ContextSettings | None):
            raise ConfigError(f"context_settings must be a ContextSettings, got {context_settings!r:.80}.")
        self.context_node_ids = [
            arguments.checked_id("A node's id", each) for each in arguments.listed(context_node_ids)
        ]
        self.context_settings = context_settings or ContextSettings()
        self.rag_settings = rag_settings
        tools: list[Any] = [shared.get("tools"), consulted]
        if self.context_node_ids and self.context_settings.on_demand:
            tools.append(Tool(_READ, function=read_node, read_only=True, accepts_untrusted=True))
        if rag_settings is not None:
            self._documents = require("planner_core.tools.retrieval", "retrieval").DocumentIndex(rag_settings)
            tools.append(self._documents.as_tool(_SEARCH))
        shared["tools"] = tools
        super().__init__(name, description, output_type=output_type, **shared)
        self.handoff_description = handoff_description or self.description
        self.approval = self._approval(approval, ("never", "effects"))
        self.handoffs = arguments.listed(handoffs)
        self._handoff_targets()
        self._use_models(agent=(model, "openai", "model"))

    async def _perform(self, scope: Scope, brief: Brief) -> Report:
        report = Report(agent=brief.agent)
        scope = scope.gated(brief.options.approval, self._policy_for(brief))
        try:
            agent, note = await self._speaker(scope, brief.agent), list[Part]()
            fallback = self._models.get("agent", scope.policy.model)
            report.summary = await condense(scope.at("summarize.1"), brief, fallback, self._prompts)
            for here in scope.with_policy(model=fallback).numbered("agent."):
                here, request = await self._give_the_floor(here, agent, brief.request, report)
                loop = agent._loop(here, brief, report)
                await agent._open_conversation(loop, here, brief, request, self._prompts)
                if note:
                    loop.conversation.say(*note)
                answer = await loop.answer(here, stream=True)
                if not isinstance(answer, Handoff):
                    break
                here.past.close()  # to the agent that takes over, these calls are earlier work
                note = filled(agent._prompts.handoff, list(_work_so_far(report.steps)), name=agent.name)
                agent, brief = agent._successor(here, answer), brief._replace(sources=loop.conversation.sources)
        except (Halt, Exception) as halt:
            return replace(report, halt=halt)
        # "Sorry, I could not search" is no result.
        may_have_acted = any(call.intent and not call.intent["idempotent"] for call in scope.past.unmended)
        report.verdict = "failed" if loop.last_calls_failed or may_have_acted else "ok"
        output = answer if agent._output else None
        report.answer = Answer(as_text(answer), output, agent._output, loop.conversation.sources)
        return report

    async def _give_the_floor(self, scope: Scope, agent: Agent, request: str, report: Report) -> tuple[Scope, str]:
        """The scope and the request of the agent that speaks next. It has the gates of all that were on its way."""
        speakers, way = self._speakers(), report.way or scope.start.get("way", [])
        report.agent = next(code for code, each in speakers.items() if each is agent)
        earlier = [] if agent is self else takewhile(lambda code: code != report.agent, way)
        report.way = [*(code for code in earlier if code in speakers), report.agent]
        # The caller's nodes are those of the agent that was run, unless the run replaced them.
        own_nodes = agent._nodes if scope.policy.depth or agent is not self else None
        nodes = NodeView(agent.context_node_ids, scope.caller.nodes, own_nodes)
        scope = scope.with_policy(model=agent._models.get("agent", scope.policy.model), nodes=nodes)
        if agent is self:
            return scope, request
        for each in (speakers[code] for code in report.way if speakers[code] is not self):
            scope = scope.gated(each.approval, each.policy)
        if (checking := scope.at("check_input")).has_begun or not scope.has_begun:
            request = await passed(checking, agent._check_input, request)
        return scope.within(agent.limits._as_given()), prompt_for(scope, agent, request)

    async def _open_conversation(
        self, loop: ToolLoop, scope: Scope, brief: Brief, request: str, prompts: Prompts
    ) -> None:
        conversation, briefing = loop.conversation, await self._briefing(scope, brief, loop.steps)
        if any(step.tool == _SEARCH for step in loop.steps):
            conversation.has_read(frozenset([Source(_SEARCH, _SEARCH, None, trusted=False)]))
        if briefing:
            conversation.has_read(_CONTEXT)
        if brief.files:
            conversation.has_read(ATTACHMENTS)
            if any(tool._takes_attachments for tool in self._tools.values()):
                briefing.append(fill(prompts.attachments, attachments=dumps([f.reference() for f in brief.files])))
        conversation.say("\n\n".join([*briefing, request]), files=brief.files)

    def _options(self) -> Object:
        return super()._options() | ({} if self.approval == "never" else {"approval": self.approval})

    def _own_manifest(self) -> Object:
        return {"approval": self.approval}

    def _successor(self, scope: Scope, handoff: Handoff) -> Agent:
        if handoff.tool not in (targets := with_format_1_codes(self._handoff_targets())):
            raise ReplayError(
                f"At '{scope.key}', the recorded handoff '{handoff.tool}' is gone. Restore it, or cancel()."
            )
        return targets[handoff.tool]

    async def _speaker(self, scope: Scope, last: str | None) -> Agent:
        """Who begins the turn: the agent that ended the last one, if it can still be handed to."""
        if last in (None, self.code):
            return self
        circle = with_format_1_codes(self._speakers())
        code = last if last in circle and available(scope, circle[last]) else self.code
        code = (await scope.at("speaker").record(kinds.VALUE, {"value": code}))["value"]
        if code not in circle:
            raise ReplayError(f"The agent '{code}' began this turn and is gone. Restore it, or cancel().")
        return circle[code]

    async def _briefing(self, scope: Scope, brief: Brief, steps: list[StepResult]) -> list[str]:
        """What precedes the request. It is recorded, so that a replay needs neither nodes nor documents."""

        def look() -> Object:
            if self.rag_settings:
                self._documents.refresh()  # a wrong path is a fault, and no model can mend it
            nodes = outline(scope.policy.nodes, self.context_settings)
            return {"nodes": nodes, "search": bool(self.rag_settings and self.rag_settings.search_first)}

        context = scope.at("context")
        # Work that has begun goes on as it began, whatever the settings say today.
        if not (context.has_begun if scope.has_begun else scope.policy.nodes or self.rag_settings):
            return []
        seen = await context.remember(lambda: scope.interruptibly(asyncio.to_thread(look)))
        parts = [fill(self._prompts.nodes, nodes=seen["nodes"])] if seen["nodes"] else []
        if seen["search"]:
            query = {"query": brief.request}
            step = StepResult(id=f"c{len(steps) + 1}", tool=_SEARCH, agent=self.name, args=query)
            steps.append(step)
            search = partial(use_tool, proposal=Proposal(_SEARCH, self._tools.get(_SEARCH), query))
            await tracked(step, search, scope.step(f"{scope.key}/search", step.id))
            parts.append(fill(self._prompts.passages, passages=step.error or as_text(step.output)))
        return parts

    def _loop(self, scope: Scope, brief: Brief, report: Report) -> ToolLoop:
        prompts = self._prompts
        identity = fill(prompts.agent, name=self.name, description=self.description).strip()
        background = self._background(brief)
        citing = self.rag_settings.instructions if self.rag_settings else ""
        system = "\n\n".join(filter(None, [identity, "" if citing in background else citing, background]))
        if zone := brief.options.timezone:
            system = prompts.dated(system, brief.options.local(scope.now), zone)
        handoffs = [
            ToolSpec(tool, fill(prompts.handoff_tool, name=to.name, description=to.handoff_description), _NO_ARGUMENTS)
            for tool, to in self._handoff_targets().items()
            if available(scope, to)
        ]
        return ToolLoop(
            "agent",
            scope.policy.model,
            system,
            prompts,
            conversation_of(brief, report.summary, prompts),
            self._tools if brief.tools is None else {n: t for n, t in self._tools.items() if n in brief.tools},
            self._output,
            handoffs,
            self.name,
            report.steps,
            (*self._own_texts(brief), self.description),
            brief.files,
        )

    def _handoff_targets(self) -> dict[str, Agent]:
        if not self.handoffs:
            return {}
        distinct_agents([agent for agent in self.handoffs if not getattr(agent, "_is_unnamed", False)])
        targets = {f"transfer_to_{code}": agent for code, agent in _by_code(self.handoffs).items()}
        for tool, agent in targets.items():
            if not isinstance(agent, Agent) or tool in self._tools:
                raise ConfigError(
                    f"Cannot hand off to '{agent.name}': it must be an Agent, and no tool may be named '{tool}'."
                )
        return targets

    def _speakers(self) -> dict[str, Agent]:
        return _by_code(self._circle()) if self.handoffs else {self.code: self}

    def _circle(self) -> list[Agent]:
        """This agent, and every one that the conversation can be handed on to."""
        circle = [self]
        for agent in circle:
            circle += [other for other in agent._handoff_targets().values() if other not in circle]
        return circle

    def _check(self, limits: Limits, section: str | None, *, needs_model: bool = True) -> None:
        super()._check(limits, section, needs_model=needs_model)
        codes = [agent.code for agent in self._team()]
        for agent in self._circle()[1:]:  # the journal knows who has the conversation only by its code
            if codes.count(agent.code) > 1 and not agent._is_unnamed:
                raise ConfigError(f"Two agents have the code '{agent.code}'. Give each its own.")

    def _colleagues(self) -> Sequence[Member]:
        return [*self._handoff_targets().values(), *super()._colleagues()]


def _by_code(agents: Iterable[Agent]) -> dict[str, Agent]:
    """Agents that were given no name are told apart by their positions."""
    found: dict[str, Agent] = {}
    for number, agent in enumerate(agents, 1):
        found[f"{agent.code}_{number}" if agent.code in found else agent.code] = agent
    return found


def _work_so_far(steps: Sequence[StepResult]) -> Iterator[Part]:
    """The calls of the turn, for the agent that takes over. It may not be allowed the nodes that were read."""
    for step in steps:
        if step.tool != _READ:
            yield from (
                f"{step.tool}({shorten(step.args, 300)}) -> ",
                Excerpt(step.id, step.error or as_text(step.output)),
                "\n",
            )
