"""`Run`: one planner's work, as its nodes see it."""

from __future__ import annotations

from collections.abc import Coroutine, Sequence
from functools import cached_property
from typing import Any

from planner_core.core.errors import ConfigError
from planner_core.core.messages import Message, ToolCall
from planner_core.core.sources import NONE, Source, Sources, join
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, as_text, to_value
from planner_core.events import PlanMade
from planner_core.journal import kinds
from planner_core.journal.memory import Summary
from planner_core.machine import scheduler
from planner_core.machine.brief import Brief, Report
from planner_core.machine.config import Config
from planner_core.machine.formats import Format
from planner_core.machine.loop import ToolLoop
from planner_core.machine.moves import Move
from planner_core.machine.node_calls import NodeCalls
from planner_core.machine.progress import Progress, Standing, StepState
from planner_core.machine.steps import Steps
from planner_core.machine.summary import ATTACHMENTS, conversation_of
from planner_core.machine.workers import samples_in, tools_of
from planner_core.plan.graph import Plan, Step
from planner_core.plan.reading import UnusableReply, read_plan
from planner_core.result import StepResult
from planner_core.runtime.conversation import READ_MORE, Conversation
from planner_core.runtime.mismatch import expect
from planner_core.runtime.scope import Scope


def format_class(name: str) -> type[Format]:
    if name == "steps":
        return Steps
    from planner_core.machine.program import Program  # only those who use programs load the interpreter

    return Program


def format_name(plan: Plan) -> str:
    return "steps" if plan.code is None else "code"


class Run(NodeCalls):
    """A planner's work on one request.

    A node runs again on every resume and replay, so it must reach the outside world only through these methods, and
    make its calls in the same order each time. `state` is for nodes to share; it is rebuilt that way, not stored.
    """

    def __init__(self, config: Config, brief: Brief, scope: Scope) -> None:
        super().__init__(Progress(config, brief, scope))
        self.state: dict[str, Any] = {}
        self.last_steps: list[StepResult] = []
        self.summary: Summary | None = None
        self.is_rolled_back = False
        self.turned_down: set[Tool] = set()  # those of the plans that a person has rejected
        self._formats: dict[str, Format] = {}
        self._unreported: list[StepState] = []
        self._trail_after: str | None = None  # the key of the first plan since the last that did not fail
        self._move: Move | None = None

    @property
    def request(self) -> str:
        return self.progress.brief.request

    @property
    def deps(self) -> Any:
        return self.scope.caller.deps

    @property
    def plan(self) -> Plan | None:
        return self.progress.plan

    @property
    def steps(self) -> list[StepResult]:
        return [state.result for state in self.progress.shown]

    @property
    def remaining(self) -> list[Step]:
        return [state.step for state in self.progress.todo]

    async def propose(self, plan: Plan | Object | list[Any]) -> str:
        """Let a plan replace the steps that have not started. Returns the edge to take: "approve" or "execute"."""
        return await self.adopt_given(plan, self.node_sources)

    def tell(self, text: str) -> None:
        """Add a message to the planner's and replanner's conversation."""
        self.conversation.say(as_text(to_value(text)))
        if self.scope.policy.gate.unplanned:  # the node may be quoting any result that it has had
            self.conversation.has_read(frozenset(of for of in self.called if self.scope.past.is_outside(of.name)))

    def next_move(
        self, *, tools: Sequence[str | Tool] | None = None, system: str = "", role: str = "executor"
    ) -> Coroutine[Any, Any, Message]:
        """Show a model the conversation so far and the tools, by default the agent's, and return what it says.

        The reply has `tool_calls` for `carry_out`, or else its `content` is a message for the user.
        """
        config = self.progress.config
        if config.options.quarantine:
            raise ConfigError(
                "run.next_move cannot be used under quarantine: the model that chooses calls would read their results. "
                "Use the built-in 'plan' node, or put this strategy in a worker."
            )
        on_offer = config.on_offer[0]
        chosen = on_offer.values() if tools is None else map(self._tool, tools)
        offered = {tool.name: tool for tool in chosen if tool.name in on_offer or tool.name not in config.tools}
        scope, prompt = self.next_scope(), config.dated_system(system)
        loop = ToolLoop(
            role, config.model(role), prompt, config.prompts, self.conversation, offered, own=(*config.own, system)
        )

        async def ask() -> Message:
            self.close_move()
            reply = await loop.next_move(scope)
            self._move = Move(loop, self._move.next_number if self._move else 1)
            return reply

        return self._awaited_here(ask)

    def carry_out(self, call: ToolCall) -> Coroutine[Any, Any, StepResult]:
        """Run a call of the last move, and add its result to the conversation. A failure is in `error`, not raised."""
        if self._move is None or not self._move.offers(call):
            raise ConfigError("run.carry_out takes one of the tool_calls of the last run.next_move(), once.")
        scope = self.announcing(self.next_scope().counted())
        return self._awaited_here(self._move.take(call, scope, self.progress.home.key))

    def _tool(self, tool: str | Tool) -> Tool:
        tools = self.progress.config.tools
        if isinstance(tool, Tool) or tool in tools:
            return tool if isinstance(tool, Tool) else tools[tool]
        raise ConfigError(f"There is no tool {tool!r:.80}. Pass a Tool, or one of: {', '.join(tools)}.")

    def answer(self, response: Any, *, ok: bool | None = None) -> None:
        """Set the response: text, or a value that also becomes the output. `ok` overrides what the steps say."""
        sources = frozenset([Source("node", "node", self.scope.key, trusted=False)])
        self.progress.conclude(to_value(response), sources, ok=ok)

    # The rest is for the built-in phases, and is not public.

    def format(self, of: Plan | None = None) -> Format:
        """That of a plan, or else the one in which the planner writes. A node may propose a plan in the other."""
        name = self.progress.config.options.plan_format if of is None else format_name(of)
        if name not in self._formats:
            self._formats[name] = format_class(name)(self.progress)
        return self._formats[name]

    def close_move(self) -> None:
        """Comes before any model reads the conversation."""
        if self._move:
            self._move.close()

    @cached_property
    def conversation(self) -> Conversation:
        """The planner and the replanner share it."""
        config, brief, opening = self.progress.config, self.progress.brief, self.format().opening()
        files = () if config.options.quarantine else brief.files
        conversation = conversation_of(brief, self.summary, config.prompts)
        conversation.say("\n\n".join([self.request, *map(str, opening.parts)]), files=files)
        conversation.has_read(join(opening.sources, ATTACHMENTS if files else NONE))
        conversation.has_read(samples_in(self.scope, config.tools.values()))
        return conversation

    def with_reader(self) -> Config:
        """The config with a tool for reading what was left out of the results."""
        config = self.progress.config
        return config if READ_MORE in config.tools else config.with_tool(self.conversation.reader())

    def report(self, halt: BaseException | None) -> Report:
        progress = self.progress
        return Report(
            verdict=progress.verdict,
            answer=progress.answer,
            halt=halt,
            steps=self.steps,
            plan=progress.plan,
            agent=progress.brief.agent,
            summary=self.summary,
            items=[item.as_stored() for item in progress.shown_items()],
            variables=progress.variables if any(state.step.code for state in progress.ended) else None,
            turned_down=self.turned_down,
        )

    # A new plan.

    def checked(self, value: Json) -> Plan:
        plan = self._read(value)
        form = self.format(plan)
        if faults := form.faults(plan := form.without_finished(plan)):
            raise UnusableReply("\n".join(faults))
        return plan

    def _read(self, value: Json) -> Plan:
        """A later program's steps are numbered on from those that have run."""
        ids = [int(state.step.id[1:]) for state in self.progress.ended if state.step.code is not None]
        return read_plan(value, first=max(ids, default=0) + 1)

    async def adopt_given(self, plan: Plan | Object | list[Any], sources: Sources) -> str:
        scope = self.next_scope()
        try:
            plan = self._read(plan) if scope.recall(kinds.PLAN) else self.checked(plan)
        except UnusableReply as error:
            raise ConfigError(f"The plan is not valid: {error}") from None
        edge = await self.adopt(scope, plan, Standing.FIXED, sources)
        expect(scope.key, "the plan", self.plan and self.plan.to_value(), plan.to_value())
        return edge

    async def adopt(self, scope: Scope, plan: Plan, standing: Standing, sources: Sources) -> str:
        """Put a plan in force, or the one that is recorded here, and return the edge to take."""
        progress, options, past = self.progress, self.progress.config.options, self.progress.home.past
        replan, held = progress.standing is not Standing.HELD, options.approval in ("plan", "chat")
        body: kinds.Adopted = {"plan": plan.to_value(), "scope": past.key, "replan": replan, "approval": held}
        body = await scope.record(kinds.PLAN, body, "replan" if replan else None)
        plan = Plan(**body["plan"])
        progress.has_earlier_rules = "earlier_rules" in body
        has_run = any(state.revision == progress.revision for state in progress.ended)
        has_succeeded = has_run and not progress.has_plan_failed(progress.ended)
        if has_succeeded:
            self._trail_after = scope.key
        progress.carried.begin_plan(after_failure=not has_succeeded and not progress.is_searched)
        progress.ledger = past.ledger(scope.key, trail_after=self._trail_after, holes=progress.holes)
        past.reopen()  # the plan's own ledger has them now
        progress.revision += 1
        scope.let_lists_lapse(progress.plan_key)
        progress.plan_key, progress.plan_sources = scope.key, sources
        self.replace_plan(plan, scope)
        if options.on_error == "replan":
            progress.shown = [state for state in progress.shown if state.result.status != "skipped"]
        progress.standing = Standing.HELD if held else standing
        return "approve" if held else "execute"

    def replace_plan(self, plan: Plan, scope: Scope) -> None:
        self.progress.put_in_force(plan)
        gate = scope.chosen_after(self.progress.plan_sources).policy.gate
        if gate.unplanned and not gate.exposed:
            self.announced |= self.tools_in(plan)
        scope.emit(PlanMade, path=scope.policy.path, revision=self.progress.revision, plan=plan)

    def tools_in(self, plan: Plan) -> set[Tool]:
        """Those that it calls or announces. Naming a worker names its tools."""
        config = self.progress.config
        named = (config.tools.get(name) or config.workers.get(name) for name in self.format(plan).names(plan))
        return {tool for each in named if each for tool in tools_of(each)}

    # Running it.

    async def execute(self, *, one_wave: bool) -> None:
        form, scope = self.format(self.plan), self.announcing(self.scope)
        ended = await scheduler.execute(self.progress, form, scope, one_wave=one_wave)
        self.last_steps = [state.result for state in ended]
        self._unreported += ended
        if self.plan and self.progress.has_plan_failed(ended) and self._leaves_a_gap(self.plan):
            scope.past.break_off()

    def _leaves_a_gap(self, failed: Plan) -> bool:
        """Not if it only looked things up, or a person asked for another plan before it had acted."""
        progress = self.progress
        meant_to_act = not progress.has_feedback and any(tool.has_effects for tool in self.tools_in(failed))
        return meant_to_act or progress.home.past.has_effects_since(progress.plan_key)

    def take_unreported(self) -> list[StepState]:
        """The steps that have ended since the replanner was last told."""
        unreported, self._unreported = self._unreported, []
        return unreported
