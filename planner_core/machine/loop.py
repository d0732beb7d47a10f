"""The tool loop: ask the model, run the calls that it asks for, and ask again."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar

from planner_core.core.attachments import Attachment
from planner_core.core.copies import copied
from planner_core.core.errors import StepError
from planner_core.core.messages import Message, ToolCall, ToolSpec
from planner_core.core.model import Model
from planner_core.core.prompts import Prompts, fill
from planner_core.core.sources import Source
from planner_core.core.tool import Tool
from planner_core.core.values import Json, as_text, fingerprint, shorten
from planner_core.journal import kinds
from planner_core.journal.calls import in_words
from planner_core.machine.branches import Branch, run_all, tracked
from planner_core.machine.workers import WorkerTool, available, previewed, samples_in, use_tool
from planner_core.plan.output import OutputType
from planner_core.plan.reading import UnusableReply, without_thinking
from planner_core.plan.reply_schemas import answer_schema
from planner_core.result import StepResult, StopReason
from planner_core.runtime.conversation import READ_MORE, Conversation, Excerpt
from planner_core.runtime.halts import RepeatRefused, Stop, StruckOut, Unlisted
from planner_core.runtime.model_call import Prompt, Setup
from planner_core.runtime.passage import Proposal
from planner_core.runtime.scope import Scope

T = TypeVar("T")

REPAIRS = 2
_HANDED_OVER = "handed over"
_ONE_CALL = "Not run: it takes {} calls, and a step makes one. Give each call a step, or use for_each."
CUT_OFF = "the reply was cut off at the output limit; make it shorter"


async def ask_until(
    read: Callable[[Scope, Message, bool], Awaitable[T]],
    scopes: Iterator[Scope],
    conversation: Conversation,
    prompt: Callable[[], Prompt],
) -> T:
    """Ask until `read` can use the reply. When it cannot, it tells the model why, and raises `UnusableReply`."""
    repairs = 0
    while True:
        scope = next(scopes)
        try:
            return await read(scope, *await scope.ask_model(conversation, prompt()))
        except UnusableReply:
            if (repairs := repairs + 1) > REPAIRS:
                raise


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
    own: Sequence[str] = ()  # the texts that the user wrote
    files: tuple[Attachment, ...] = ()  # what a worker that it calls is shown
    last_calls_failed: bool = False

    async def answer(self, scope: Scope, *, stream: bool = False) -> Json | Handoff:
        """Go on until the model answers, with text or with a value of the output type."""
        visible = without_thinking if stream and self.output is None else None
        prompt, scopes = self.prompt(scope, visible), scope.numbered("@")

        async def read(here: Scope, reply: Message, is_cut_off: bool) -> Json:
            nonlocal scope
            if not reply.tool_calls:
                text = self._text(reply, is_cut_off)
                try:
                    return self.output.read(text) if self.output else text
                except UnusableReply as error:
                    raise self._repair(str(error)) from None
            scope = scope.chosen_after(self.conversation.sources)
            if handoff := await self._run_calls(scope.with_key(here.key), reply.tool_calls, is_cut_off, scope.key):
                return handoff
            for call in reply.tool_calls:
                if is_cut_off or not isinstance(call.args, dict):
                    raise UnusableReply("the tool arguments were cut off, or are not JSON")
            return ...

        try:
            while (answer := await ask_until(read, scopes, self.conversation, lambda: prompt)) is ...:
                pass
        except UnusableReply as error:
            raise Stop(StopReason.INVALID_OUTPUT, str(error)) from None
        return answer

    async def call_once(self, scope: Scope, name: str) -> Json:
        """Have the model call the one tool on offer. The first successful call's output is the result."""
        setup, errors = self._setup(scope), list[str]()
        scope = scope.chosen_after(self.conversation.sources) if scope.policy.gate.is_shut else scope

        async def read(here: Scope, reply: Message, is_cut_off: bool) -> Json:
            if not reply.tool_calls:
                text = without_thinking(reply.content)
                # Words can stand in for a look-up, but never for an effect.
                if errors or is_cut_off or name not in self.tools or not self.tools[name].idempotent:
                    raise StepError(
                        errors[-1] if errors else f"The model did not call '{name}'. It said: {shorten(text, 500)}"
                    )
                return text
            different = {fingerprint(call.args) for call in reply.tool_calls if call.name == name}
            if len(different) > 1 and not here.with_key(f"{here.key}.1").has_begun:  # all but one would be dropped
                await here.at("calls").refuse(_ONE_CALL.format(len(different)))
            for index, call in enumerate(reply.tool_calls, 1):
                there = here.with_key(f"{here.key}.{index}")
                try:
                    return await self._call(call, is_cut_off, scope.key, there)
                except StepError as failure:
                    # A worker may have done a part, which only a replan keeps from being repeated.
                    if there.recall(kinds.WORKER) or isinstance(failure, RepeatRefused | StruckOut):
                        raise
                    errors.append(str(failure))
                    self.conversation.give(call, Excerpt(call.id, errors[-1]), is_error=True)
            raise UnusableReply(errors[-1])

        def prompt() -> Prompt:
            return Prompt(self.role, self.model, setup, "auto" if errors else "required")

        try:
            return await ask_until(read, scope.numbered("@"), self.conversation, prompt)
        except UnusableReply as error:
            raise StepError(str(error)) from None

    async def next_move(self, scope: Scope) -> Message:
        """One reply that can be used: whole, and not empty."""
        prompt = self.prompt(scope)

        def after_every_call() -> Prompt:
            for call in self.conversation.unanswered():  # providers refuse a call that has no result
                self.conversation.give(call, Excerpt(call.id, "Not run."), is_error=True)
            return prompt

        async def read(_: Scope, reply: Message, is_cut_off: bool) -> Message:
            calls = tuple(replace(call, args=copied(call.args)) for call in reply.tool_calls)
            return Message("assistant", self._text(reply, is_cut_off), calls)

        try:
            return await ask_until(read, scope.numbered("@"), self.conversation, after_every_call)
        except UnusableReply as error:
            raise Stop(StopReason.INVALID_OUTPUT, str(error)) from None

    async def carry_out(self, call: ToolCall, step_id: str, scope: Scope, loop: str) -> StepResult:
        result = StepResult(id=step_id, tool=call.name, args=copied(call.args))
        work = partial(previewed, partial(self._call, call, False, loop), tool=self.tool_named(call.name))
        await tracked(result, work, scope.step(scope.key, step_id).chosen_after(self.conversation.sources))
        return result

    def prompt(self, scope: Scope, visible: Callable[[str], str] | None = None) -> Prompt:
        with_reader = cache(lambda: self._setup(scope, self.conversation.reader().spec))
        may_read = bool(self.tools or self.handoffs) and READ_MORE not in self.tools
        return Prompt(self.role, self.model, self._setup(scope), "auto", visible, with_reader if may_read else None)

    def _setup(self, scope: Scope, *more: ToolSpec) -> Setup:
        self.conversation.has_read(samples_in(scope, self.tools.values()))
        specs = [*(tool.spec for tool in self.tools.values() if available(scope, tool)), *self.handoffs, *more]
        if self.output is None:
            return Setup(self.system, tools=specs, own=self.own)
        system = f"{self.system}\n\n{fill(self.prompts.output, schema=self.output.notation)}"
        schema = self.output.schema if "properties" in self.output.schema else answer_schema(self.output.schema)
        # Some servers cannot call a tool while a schema binds their output.
        return Setup(system, tools=specs, schema=None if specs else schema, own=self.own)

    def _text(self, reply: Message, is_cut_off: bool) -> str:
        text = without_thinking(reply.content)
        if is_cut_off or not (reply.tool_calls or text.strip()):
            raise self._repair(CUT_OFF if is_cut_off else "the reply was empty")
        return text

    def _repair(self, fault: str) -> UnusableReply:
        self.conversation.say(fill(self.prompts.repair, faults=fault))
        return UnusableReply(fault)

    async def _run_calls(self, scope: Scope, calls: Sequence[ToolCall], is_cut_off: bool, loop: str) -> Handoff | None:
        """`scope` is that of the reply that asks for them."""
        branches, results, is_waiting = [], [], False
        if len(calls) > 1 or scope.may_hold_calls:  # the first of several may be a worker, whom a person refuses
            scope, is_waiting = scope.listing_for(scope.key), scope.past.has_an_open_list

        async def run(result: StepResult, call: ToolCall, scope: Scope) -> None:
            if is_waiting and not scope.has_begun:
                raise Unlisted(None)
            failure = await tracked(result, partial(self._call, call, is_cut_off, loop), scope)
            if isinstance(failure, RepeatRefused):
                raise failure  # it fails the plan that this loop is part of

        for index, call in enumerate(calls, 1):
            result = StepResult(id=f"c{len(self.steps) + 1}", tool=call.name, agent=self.agent, args=call.args)
            self.steps.append(result)
            results.append(result)
            here, tool = scope.step(f"{scope.key}.{index}", result.id), len(calls) > 1 and self.tools.get(call.name)
            alone, lane = bool(tool and tool.runs_alone), tool and tool.has_effects and not tool.runs_alone
            branches.append(Branch(here, partial(run, result, call), alone, (), here.key if lane else None))
        try:
            await run_all(branches)
        except Unlisted as unlisted:
            said, _ = await scope.preview(unlisted, partial(self._rehearse, calls, branches, loop), self.tool_named)
            for result in results:
                if result.status == "waiting":
                    result.status, result.error = "failed", said
        scope.let_lists_lapse(scope.key)
        self.last_calls_failed, handoff = False, None
        for call, result, branch in zip(calls, results, branches, strict=True):
            if result.status == "failed":
                self.last_calls_failed = True
                if scope.policy.depth and (made := branch.scope.past.call) and "gave_up" in (made.outcome or ()):
                    raise StepError(f"{call.name}: {result.error}")  # no model can mend that
            if handoff is None and result.output == _HANDED_OVER and branch.scope.recall(kinds.HANDOFF) is not None:
                handoff = Handoff(call.name)
            self.tell_result(call, result, branch.scope)
        return handoff

    async def _rehearse(self, calls: Sequence[ToolCall], branches: Sequence[Branch], loop: str, scope: Scope) -> bool:
        for call, branch in zip(calls, branches, strict=True):
            here = scope.with_key(branch.scope.key)
            with contextlib.suppress(StepError):  # the calls of one reply do not depend on each other
                await self._call(call, False, loop, here.in_lane(branch.lane) if branch.lane else here)
        return True

    def tell_result(self, call: ToolCall, result: StepResult, scope: Scope) -> None:
        text, tool = as_text(result.output) if result.error is None else result.error, self.tool_named(call.name)
        self.conversation.give(
            call, Excerpt(result.id, text), is_error=result.error is not None, files=scope.files_in(result.output)
        )
        source = Source(call.name, call.name, None, bool(tool and tool.trusted))  # stands for many calls of the tool
        if source not in self.conversation.sources:
            self.conversation.has_read(frozenset([source._replace(key=scope.key)]))
        if isinstance(tool, WorkerTool):
            scope.past.close()  # the model has read its answer, so another task for it may be a retry
        if (made := scope.past.call) and made.reuse:
            self.conversation.say(fill(self.prompts.reused, call=f"{call.name}({shorten(call.args, 300)})"))
        elif made and made.is_edited:
            self.conversation.say(fill(self.prompts.edited_call, call=in_words(made.proposal)))

    def tool_named(self, name: str) -> Tool | None:
        may_read = name == READ_MORE and self.conversation.is_cut
        return self.tools.get(name) or (self.conversation.reader() if may_read else None)

    async def _call(self, call: ToolCall, is_cut_off: bool, loop: str, scope: Scope) -> Json:
        read = self.conversation.sources
        sources = dict.fromkeys(call.args, read) if read and isinstance(call.args, dict) else {}
        proposal = Proposal(call.name, self.tool_named(call.name), call.args, sources, loop=loop)
        if is_cut_off:
            await scope.refuse(f"Not run: {CUT_OFF}.", proposal)
        if scope.recall(kinds.HANDOFF) or (
            self.handoffs and not scope.has_begun and any(spec.name == call.name for spec in self.handoffs)
        ):
            await scope.record(kinds.HANDOFF, {"tool": call.name})
            return _HANDED_OVER
        return await use_tool(scope, proposal, self.files)
