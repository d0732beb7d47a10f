"""A turn's variables, and running one top-level statement at a time."""

from __future__ import annotations

import contextlib
import copy
import datetime
import decimal
import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from planner_core.core.marks import from_recorded, marked
from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.core.values import Json, dumps
from planner_core.program.boundary import Host, Outside, ProgramError, Refused, Sourced, Undecidable, with_built_ins
from planner_core.program.calls import MAX_CALLS
from planner_core.program.containers import DefaultDict, Set, inside
from planner_core.program.describing import brief, type_name
from planner_core.program.expressions import Code, Compiler
from planner_core.program.facts import Reach, defined_by, facts_of
from planner_core.program.library import BUILT_INS, CLOCK
from planner_core.program.lowering import Program, Step
from planner_core.program.run import STEPS, Allowance, Execution, World
from planner_core.program.statements import RULES, block
from planner_core.program.values import FORKING, UNKNOWN, Answered, NotKnown, Scope, Value

_SMALL = 2_000  # steps to copy a value that is worth reporting


@dataclass(frozen=True)
class Statement:
    """A top-level statement, with the comments and blank lines above it."""

    code: str
    task: str
    line: int
    reads: frozenset[str]
    writes: frozenset[str]


def split(text: str) -> list[Statement]:
    steps, lines = Program(text).steps, text.rstrip().split("\n")
    facts = [facts_of(*step.body) for step in steps]
    assigned = {name for each in facts for name in each.assigns}
    made, start = [], 0
    for step, own in zip(steps, facts, strict=True):
        end = len(lines) if step is steps[-1] else step.end
        above = itertools.takewhile(str.strip, reversed("\n".join(lines[start : step.line - 1]).rstrip().split("\n")))
        task = " ".join(line.strip().lstrip("#").strip() for line in reversed(list(above))).strip()
        reads = {name for name in own.reads if name not in BUILT_INS and name not in CLOCK}
        reads |= (own.reads | (own.calls - own.assigns)) & assigned
        used, written = (frozenset(filter(str.isidentifier, it)) for it in (reads, own.assigns | own.changes))
        made.append(Statement("\n".join(lines[start:end]), task, start + 1, used, written))
        start = end
    return made


@dataclass(frozen=True)
class Compiled:
    """A statement that is ready to run, in the interpreter that loaded it or in a fork of that."""

    reaches: frozenset[str]
    may_overlap: bool
    reads: frozenset[str]
    writes: frozenset[str]
    line: int
    assigns: str | None = field(repr=False)
    code: Code = field(repr=False)
    compiler: Compiler = field(repr=False)


@dataclass(frozen=True)
class Ran:
    answer: Sourced | None
    value: Json
    commit: Callable[[], None]


def _has_defaultdict(data: Any) -> bool:
    """One prints as a plain dict, and is none."""
    return type(data) is DefaultDict or any(map(_has_defaultdict, inside(data)))


class Interpreter:
    def __init__(self, outside: Mapping[str, Outside], now: datetime.datetime, *, steps: int = STEPS) -> None:
        """`steps` is the budget of all the turn's programs. A statement that is rolled back gets its share back."""
        self._steps = steps
        self._world = World(with_built_ins(outside), now, steps)
        self._reach = Reach(self._world.outside)

    def bind(self, name: str, value: Sourced) -> None:
        run = self._aside(2**62)
        data = from_recorded(value.value, value.types, lambda members: Set(map(run.adopt, members)))
        self._world.variables[name] = run.adopt(data), value.sources
        self._reach.variables.add(name)

    def remembered(self, max_bytes: int) -> dict[str, Sourced]:
        """The variables that `bind` would bring back as they are. The smallest are kept, while they fit."""
        found, sizes = {}, {}
        for name in self.names():
            with contextlib.suppress(ProgramError, NotKnown, ValueError):
                plain = (run := self._aside(100 + 8 * max_bytes)).read(value := self._world.variables[name])
                sizes[name] = len(text := dumps([name, *marked(plain)]).encode())
                _, data, types = json.loads(text)
                if repr(from_recorded(data, types, Set)) == repr(plain) and not _has_defaultdict(value[0]):
                    found[name] = Sourced(data, run.seen, types)
        order = sorted(found, key=sizes.__getitem__)
        kept = order[: sum(total <= max_bytes for total in itertools.accumulate(sizes[name] for name in order))]
        return {name: value for name, value in found.items() if name in kept}

    @property
    def observed(self) -> set[Any]:
        """The fields that results have had, for `check`."""
        return self._world.observed

    def names(self) -> list[str]:
        return list(filter(str.isidentifier, self._world.variables))

    def describe(self, name: str, *, hide: Callable[[Sources], bool]) -> str:
        value = self._world.variables[name]
        words, sources = brief(value)
        return type_name(value[0]) if hide(sources) else words

    def fork(self) -> Interpreter:
        twin = Interpreter({}, self._world.now, steps=self._steps)
        twin._world.outside, twin._world.untyped = self._world.outside, self._world.untyped
        twin._reach = copy.deepcopy(self._reach, {id(self._reach.outside): self._reach.outside})
        try:
            memo = {id(NONE): NONE, id(UNKNOWN): UNKNOWN, FORKING: True}
            twin._world.variables = copy.deepcopy(self._world.variables, memo)
        except RecursionError:
            raise Refused("a value is nested too deeply") from None
        return twin

    def load(self, text: str, literal_sources: Sources = NONE) -> list[Compiled]:
        try:
            program = Program(text)
            for fault in program.faults:
                raise fault
            self._reach.learn(program.body)
            given = BUILT_INS | {"now": self._world.now, "today": self._world.now.date()} | dict(self._world.outside)
            compiler = Compiler(RULES, self._reach, given, literal_sources, object(), program.sites)
            return [self._compile(compiler, step) for step in program.steps]
        except ProgramError as error:
            error.sources = literal_sources
            raise

    def _compile(self, compiler: Compiler, step: Step) -> Compiled:
        reach, assignment = self._reach, step.is_assignment
        runs = whole = reach.through(facts_of(*step.body))
        if len(step.body) == 1 and (function := defined_by(step.body[0])):  # its body does not run yet
            runs = reach.through(facts_of(*function.defaults))
        return Compiled(
            reaches=reach.outside_calls(runs),
            may_overlap=assignment and reach.only_looks(whole) and not whole.leaves_code,
            reads=frozenset((whole.reads | (whole.calls & reach.code.keys())) & reach.variables),
            writes=frozenset(whole.assigns | runs.changes),
            line=step.line,
            assigns=next(iter(whole.assigns)) if assignment and len(whole.assigns) == 1 else None,
            code=block(compiler, step.body),
            compiler=compiler,
        )

    async def run(self, compiled: Compiled, host: Host) -> Ran:
        world, answer = self._world, None
        allowance = Allowance(world, compiled.compiler.program)
        run = Execution(world, host, allowance)
        scope: Scope = {} if compiled.may_overlap else world.variables
        world.running.append(allowance)
        try:
            run.touch(scope)
            await run.rest()
            with decimal.localcontext(allowance.decimals):
                await compiled.code(run, scope)
        except Answered as reached:
            answer = reached.args[0]
        except BaseException as error:
            run.roll_back()
            world.running.remove(allowance)
            if isinstance(error, NotKnown):
                raise Undecidable(compiled.line) from None
            if isinstance(error, RecursionError):
                raise Refused("the program or its data is nested too deeply", compiled.line) from None
            if isinstance(error, ProgramError):
                error.line, error.sources = error.line or compiled.line, join(error.sources, compiled.compiler.literal)
            raise
        run.undo.clear()

        def commit() -> None:
            if allowance in world.running:
                world.running.remove(allowance)
                world.left -= allowance.allowed - allowance.left
                world.variables.update(scope)

        if not compiled.may_overlap:
            commit()
        return Ran(answer, self._small(scope.get(compiled.assigns)), commit)

    def _small(self, value: Value | None) -> Json:
        try:
            data = value and self._aside(_SMALL).export(value)[0]
        except ProgramError:
            return None
        return None if isinstance(data, Unknown) or len(str(data)) > 4 * _SMALL else data

    def _aside(self, steps: int) -> Execution:
        """A run that only copies a value, on a budget of its own. It is too deep to call any of the program's code."""
        world: Any = World({}, self._world.now, steps)
        run = Execution(world, world, Allowance(world, None))
        run.depth = MAX_CALLS
        return run
