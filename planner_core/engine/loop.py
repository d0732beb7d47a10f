"""The tool loop: ask the model, run the calls that it asks for, and ask again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from planner_core.engine.jobs import Job, run_all
from planner_core.engine.tracking import track
from planner_core.engine.workers import available, use_tool
from planner_core.errors import StepError
from planner_core.journal.halts import Stop
from planner_core.journal.model_calls import Conversation, Setup
from planner_core.journal.tool_calls import fail
from planner_core.journal.turn import Place
from planner_core.messages import ToolCall, ToolSpec
from planner_core.model import Model
from planner_core.output import OutputType
from planner_core.plan.reading import UnusableReply, without_thinking
from planner_core.plan.reply_schemas import answer_schema
from planner_core.prompts import Prompts, fill
from planner_core.result import StepResult, StopReason
from planner_core.tooling import Tool
from planner_core.values import Json, shorten

REPAIRS = 2
CUT_OFF = "the reply was cut off at the output limit; make it shorter"


@dataclass(frozen=True)
class Handoff:
    """The model has chosen to let another agent take over."""

    tool: str


@dataclass
class ToolLoop:
    """One model at work on one conversation. `steps` collects its tool calls, as made by `agent`."""

    role: str
    model: Model | None
    system: str
    prompts: Prompts
    conversation: Conversation
    tools: Mapping[str, Tool] = field(default_factory=dict)
    output: OutputType | None = None
    handoffs: Sequence[ToolSpec] = ()
    agent: str | None = None
    steps: list[StepResult] = field(default_factory=list)
    last_calls_failed: bool = False
    _chosen: set[str] = field(default_factory=set)

    async def answer(self, place: Place, *, stream: bool = False) -> Json | Handoff:
        """Go on until the model answers, with text or with a value of the output type."""
        setup = self._setup(place)
        visible = without_thinking if stream and self.output is None else None
        number = faults = 0
        while True:
            number += 1
            reply, cut_off = await self.conversation.ask(
                place.at(f"@{number}"), self.role, self.model, setup, visible=visible
            )
            try:
                if not reply.tool_calls:
                    return self._read(reply.content, cut_off)
                await self._run_calls(place, number, reply.tool_calls, cut_off)
                if self._chosen:
                    return Handoff(next(call.name for call in reply.tool_calls if call.name in self._chosen))
                unreadable = cut_off or any(not isinstance(call.args, dict) for call in reply.tool_calls)
                faults, fault = faults + 1 if unreadable else 0, "the tool arguments were cut off, or are not JSON"
            except UnusableReply as error:
                faults, fault = faults + 1, str(error)
                self.conversation.say(fill(self.prompts.repair, faults=fault))
            if faults > REPAIRS:
                raise Stop(StopReason.INVALID_OUTPUT, fault)

    async def call_once(self, place: Place, name: str) -> Json:
        """Have the model call the one tool on offer. The first successful call's output is the result."""
        setup = self._setup(place)
        error = None
        for number in range(1, REPAIRS + 2):
            reply, cut_off = await self.conversation.ask(
                place.at(f"@{number}"), self.role, self.model, setup, tool_choice="auto" if error else "required"
            )
            if not reply.tool_calls:
                text = without_thinking(reply.content)
                # Words can stand in for a look-up, but never for an effect.
                if error or cut_off or name not in self.tools or self.tools[name].has_effects:
                    raise StepError(error or f"The model did not call '{name}'. It said: {shorten(text, 500)}")
                return text
            for index, call in enumerate(reply.tool_calls, 1):
                here = place.at(f"@{number}.{index}")
                try:
                    return await self._call(here, call, cut_off)
                except StepError as failure:
                    if here.recorded("worker"):
                        raise  # it may have done a part, which only a replan keeps from being repeated
                    error = str(failure)
                    self.conversation.give(call, error, is_error=True)
        raise StepError(error or "")

    def _setup(self, place: Place) -> Setup:
        specs = [*(tool.spec for tool in self.tools.values() if available(place, tool)), *self.handoffs]
        if self.output is None:
            return Setup(self.system, tools=specs)
        system = f"{self.system}\n\n{fill(self.prompts.output, schema=self.output.notation)}"
        schema = self.output.schema if "properties" in self.output.schema else answer_schema(self.output.schema)
        # Some servers cannot call a tool while a schema binds their output.
        return Setup(system, tools=specs, schema=None if specs else schema)

    def _read(self, text: str, cut_off: bool) -> Json:
        text = without_thinking(text)
        if cut_off or not text.strip():
            raise UnusableReply(CUT_OFF if cut_off else "the reply was empty")
        return self.output.read(text) if self.output else text

    async def _run_calls(self, place: Place, number: int, calls: Sequence[ToolCall], cut_off: bool) -> None:
        jobs, results = [], []
        for index, call in enumerate(calls, 1):
            result = StepResult(id=f"c{len(self.steps) + 1}", tool=call.name, agent=self.agent, args=call.args)
            self.steps.append(result)
            results.append(result)
            here = place.step(f"@{number}.{index}", result.id)
            alone = len(calls) > 1 and call.name in self.tools and self.tools[call.name].runs_alone
            work = partial(track, here, result, partial(self._call, here, call, cut_off))
            jobs.append(Job(work, alone, has_records=place.turn.journal.touched(here.key)))
        await run_all(jobs)
        self.last_calls_failed = any(result.error is not None for result in results)
        for call, result in zip(calls, results, strict=True):
            if place.frame.depth and (result.error or "").startswith("CancelledError"):
                raise StepError(f"{call.name}: {result.error}")  # it gave up on the work, and no model can mend that
            text = shorten(result.output) if result.error is None else result.error
            self.conversation.give(call, text, is_error=result.error is not None)

    async def _call(self, place: Place, call: ToolCall, cut_off: bool) -> Json:
        if cut_off:
            raise await fail(place, f"Not run: {CUT_OFF}.", {"tool": call.name, "args": call.args})
        offered = self.handoffs and any(spec.name == call.name for spec in self.handoffs)
        if place.recorded("handoff") or (offered and not place.turn.journal.touched(place.key)):
            await place.once("handoff", {"tool": call.name})
            self._chosen.add(call.name)
            return "handed over"
        return await use_tool(place, call.name, self.tools.get(call.name), call.args)
