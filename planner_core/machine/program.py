"""A plan that is a program: its variables, which outlive a replan and a turn, and running a statement as a step."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from planner_core.core.errors import StepError
from planner_core.core.prompts import fill
from planner_core.core.signatures import ArgumentError
from planner_core.core.sources import Source, Unknown
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object
from planner_core.journal import kinds
from planner_core.machine import setups
from planner_core.machine.config import Config
from planner_core.machine.formats import Told
from planner_core.machine.program_calls import StatementCalls
from planner_core.machine.program_results import ProgramReport, remembered_in_words
from planner_core.machine.progress import Progress, StepState
from planner_core.machine.summary import withheld
from planner_core.machine.workers import Worker, WorkerTool
from planner_core.plan.graph import Plan, Step
from planner_core.plan.programs import program_in, words_so_far
from planner_core.plan.reading import UnusableReply, read_program, without_thinking
from planner_core.program import (
    Compiled,
    Interpreter,
    Outside,
    ProgramError,
    Sourced,
    Struck,
    Undecidable,
    check,
    named_in,
)
from planner_core.runtime.allowed import STRUCK
from planner_core.runtime.conversation import blank_reader
from planner_core.runtime.halts import NotStarted, StruckOut, Undecided
from planner_core.runtime.model_call import Setup
from planner_core.runtime.scope import Scope

REMEMBERED_BYTES = 1_000_000
REMEMBERED_NAMES = 40


class Program:
    how_to_answer = "answer in words"
    how_to_go_on = "the program is empty; write one, or answer in words"

    def __init__(self, progress: Progress) -> None:
        config, brief = progress.config, progress.brief
        self._progress = progress
        self._outside = outside_of(config.with_tool(blank_reader()))
        self._interpreter = self._at_start = Interpreter(self._outside, config.now)
        self._failure: ProgramError | None = None
        self._compiled: dict[str, Compiled] = {}
        self._loaded = 0  # the revision
        self._committed: dict[str, asyncio.Future[bool]] = {}
        self._follows: dict[str, str] = {}
        files = [file.reference() for file in brief.files]
        self._of_this_turn = withheld(brief) | ({"attachments": files} if files else {})
        self._given = {**self._of_this_turn, **brief.inputs}
        # Those that no program of this turn has changed. The planner is shown no value of them unless it prints one.
        self._remembered = {
            n: v for n, v in brief.remembered.items() if n not in self._given and n not in self._outside
        }
        for name, (variable, _) in self._remembered.items():
            sources = frozenset(
                Source(str(of), str(of), str(of), bool(trusted)) for of, trusted, _ in variable["sources"]
            )
            progress.home.past.note_outside_text(
                *(str(of) for of, _, outside in variable["sources"] if outside), read=True
            )
            self._interpreter.bind(name, Sourced(variable["value"], sources, variable["types"]))
        for name, value in self._given.items():
            sources = frozenset([Source(name, name, name, trusted=False)])
            self._interpreter.bind(name, Sourced(value, sources, brief.input_types.get(name)))

    def setup(self, config: Config, *, may_plan: bool) -> Setup:
        return setups.for_programs(config)

    def opening(self) -> Told:
        config, report = self._progress.config, ProgramReport(self._progress, self._interpreter)
        parts = [fill(config.prompts.variables, variables=report.variables(self._given))] if self._given else []
        if self._remembered:
            variables = remembered_in_words(self._remembered, quarantine=config.options.quarantine)
            parts.append(fill(config.prompts.remembered, variables=variables))
        return Told(parts, (), report.sources)

    def template(self, *, may_plan: bool, has_steps_left: bool) -> str | None:
        if may_plan and has_steps_left and not (self._progress.verdict == "failed" or self._progress.printed):
            return None  # there is nothing to show it
        return self._progress.config.prompts.reprogrammer if may_plan else self._progress.config.prompts.last_words

    def repair(self, *, is_repeat: bool) -> str:
        """A small model that is asked in the same words sends the same program again."""
        return self._progress.config.prompts.same_again if is_repeat else self._progress.config.prompts.repair

    def visible(self, draft: str) -> str:
        return words_so_far(without_thinking(draft))

    def read(self, text: str, *, may_be_prose: bool) -> tuple[Plan | None, Json]:
        progress, config, failure = self._progress, self._progress.config, self._failure
        if (code := program_in(text, config.callables)) is None:
            if not text:
                raise UnusableReply("the reply was empty; send a program, or answer in words")
            return None, config.output.read(text) if config.output else text
        plan = read_program(code)
        if failure and failure.kind != "ToolError" and progress.plan:
            failed = [
                (state.step.code or "").strip() for state in progress.ended[-1:] if state.result.status == "failed"
            ]
            if failed and code.strip() in (*failed, progress.plan.code):
                raise UnusableReply(f"that code has just failed with a {failure.kind}, and would again; change it")
        return plan, ...

    def without_finished(self, plan: Plan) -> Plan:
        return plan

    def faults(self, plan: Plan) -> list[str]:
        config, interpreter = self._progress.config, self._interpreter
        offered = {name: each for name, each in outside_of(config).items() if config.offers(config.callables[name])}
        return check(plan.code or "", offered, interpreter.names(), interpreter.observed)

    def names(self, plan: Plan) -> Collection[str]:
        callables = self._progress.config.callables
        return [callables[name].name for name in named_in(plan.code or "", self._outside) if name in callables]

    def reaches(self, plan: Plan) -> set[str]:
        """The names of all that it can call outside itself, the built-in ones too."""
        return {name for statement in self._interpreter.fork().load(plan.code or "") for name in statement.reaches}

    def waves(self, states: Sequence[StepState]) -> Iterator[list[StepState]]:
        """Statements run one by one, but neighbours that only look things up, and share no variable, run together."""
        self._load()
        wave: list[StepState] = []
        for state in states:
            own, others = self._compiled[state.step.id], [self._compiled[each.step.id] for each in wave]
            if wave and not all(_are_independent(own, other) for other in others):
                yield self._in_order(wave)
                wave = []
            wave.append(state)
        if wave:
            yield self._in_order(wave)

    def _load(self) -> None:
        """Only once the plan is about to run: until then, a person may still edit it."""
        progress, plan = self._progress, self._progress.plan
        if plan and progress.revision != self._loaded:
            if progress.config.options.replan == "every_step":  # otherwise nothing has run when it starts afresh
                self._at_start = self._interpreter.fork()
            compiled = self._interpreter.load(plan.code or "", progress.plan_sources)
            self._compiled = {step.id: each for step, each in zip(plan.steps, compiled, strict=True)}
            progress.variables = self._variables
            self._loaded, self._failure, progress.has_answered = progress.revision, None, False

    def restart(self) -> None:
        if self._loaded == self._progress.revision and self._at_start is not self._interpreter:
            self._interpreter, self._loaded = self._at_start, 0

    def fork(self, progress: Progress) -> Program:
        twin = copy.copy(self)
        twin._progress, twin._interpreter, twin._remembered = progress, self._interpreter.fork(), {}
        return twin

    def _in_order(self, wave: list[StepState]) -> list[StepState]:
        names = [state.step.id for state in wave]
        self._committed = {name: asyncio.get_running_loop().create_future() for name in names}
        self._follows = dict(zip(names[1:], names, strict=False))
        return wave

    def runs_alone(self, step: Step) -> bool:
        return False  # its wave holds nothing that it could disturb

    async def run_step(self, state: StepState, scope: Scope) -> Json:
        """What the statement assigns, if that is small. It takes effect after those above it."""
        name, committed, compiled = state.step.id, False, self._compiled[state.step.id]
        calls = StatementCalls(self._progress, scope)
        try:
            try:
                ran = await self._interpreter.run(compiled, calls)
            except ProgramError as error:
                await self._after_those_above(name)
                self._failure = error
                raise StepError(str(error)) from None
            except Struck:
                raise StruckOut(STRUCK) from None
            except Undecidable:
                raise Undecided from None
            await self._after_those_above(name)
            ran.commit()
            for item in calls.stoppers:  # the statement went on, so the program has caught these
                item.error = None
            self._remembered = {each: it for each, it in self._remembered.items() if each not in compiled.writes}
            if ran.answer is not None:
                self._answer(ran.answer, compiled.line)
            committed = True
            return ran.value
        finally:
            self._committed[name].set_result(committed)

    async def _after_those_above(self, name: str) -> None:
        if name in self._follows and not await self._committed[self._follows[name]]:
            raise NotStarted

    def _answer(self, answer: Sourced, line: int) -> None:
        try:
            if not isinstance(answer.value, Unknown):
                self._progress.conclude(answer.value, answer.sources)
        except UnusableReply as error:
            self._failure = ProgramError("ValueError", str(error), line, answer.sources)
            raise StepError(str(self._failure)) from None
        self._progress.has_answered = True

    def results(self, ended: Sequence[StepState]) -> Told:
        printed, self._progress.printed = self._progress.printed, []
        names = [name for name in self._interpreter.names() if name not in self._remembered]
        return ProgramReport(self._progress, self._interpreter).told(ended, self._failure, printed, names)

    def _variables(self) -> dict[str, kinds.Variable]:
        """The data that the next turn's program starts with. Of too many names, the earliest turns' go first."""
        kept, is_outside = self._interpreter.remembered(REMEMBERED_BYTES), self._progress.home.past.is_outside
        names = sorted(
            (name for name in kept if name not in (*self._of_this_turn, "today", "now")),
            key=lambda n: n not in self._remembered,
        )
        variables: dict[str, Any] = {}
        for name in names[-REMEMBERED_NAMES:]:
            value, sources, types = kept[name]
            origins = sorted({(source.name, source.trusted, is_outside(source.name)) for source in sources})
            variables[name] = {"value": value, "types": types, "sources": [list(origin) for origin in origins]}
        return variables


def _are_independent(one: Compiled, other: Compiled) -> bool:
    shared = one.writes & (other.reads | other.writes) or other.writes & one.reads
    return one.may_overlap and other.may_overlap and not shared


def outside_of(config: Config) -> dict[str, Outside]:
    return {name: _outside(name, target) for name, target in config.callables.items()}


def _outside(name: str, target: Tool | Worker) -> Outside:
    if isinstance(target, WorkerTool) or not isinstance(target, Tool):
        return Outside(name, {}, None, "worker")
    kind: Any = "lookup" if target.read_only and not target.sequential else "effect"
    return Outside(name, target.parameters, target.returns, kind, partial(_faults_of, target), bool(target.parallel))


def _faults_of(tool: Tool, args: Object) -> list[tuple[str | None, str]]:
    try:
        tool._arguments(args)
    except ArgumentError as error:
        return error.faults
    return []
