"""Holding a call against the plan in force."""

from __future__ import annotations

import re
import unicodedata
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from planner_core.audit.edits import same
from planner_core.audit.findings import demand
from planner_core.core.errors import StepError
from planner_core.core.values import Json, Object
from planner_core.plan.graph import Plan, Step
from planner_core.plan.programs import identifiers
from planner_core.plan.references import (
    ARITHMETIC,
    ITEM,
    SQL,
    find_references,
    resolve,
    resolve_arguments,
    resolve_text,
)

_SCHEMAS: list[Object] = [{}, {"contentMediaType": SQL}, {"contentMediaType": ARITHMETIC}]
_ESCAPES = re.compile(r"""(['"`])\1+|\s""")
_COMMENT = re.compile(r"^\s*#[^{\n]*$", re.MULTILINE)  # with a brace, it could be a line of an f-string


class ProgramCalls:
    """What can be said of a program's calls without running it. A replay checks their arguments."""

    def __init__(self) -> None:
        self._names: set[str] = set()  # of all the turn's programs: a function outlives the one that defined it
        self._lines: dict[str, range] = {}
        self._deferred: set[int] = set()  # the lines of code that another statement can run
        self._reached = 0

    def adopt(self, steps: Iterable[Step]) -> None:
        self._lines, self._reached, line = {}, 0, 1
        for step in steps:
            if step.code is not None:
                code = _COMMENT.sub("", unicodedata.normalize("NFKC", step.code))
                self._lines[step.id] = lines = range(line, line := line + step.code.count("\n") + 1)
                self._names |= {name.rstrip("_") for name in re.findall(r"\w+", code)}
                self._deferred.update(lines if re.search(r"\b(?:def|lambda|for)\b", code) else ())

    def check(self, step: str, intent: Object) -> None:
        tool, line, own = intent["tool"], intent["line"], self._lines[step]
        words = re.findall(r"\w+", identifiers([tool])[0])
        demand(all(word.rstrip("_") in self._names for word in words), f"the program never names '{tool}'")
        demand(line in own or line in self._deferred, f"line {line} is not one that statement '{step}' runs")
        is_late = own.start < self._reached and "read_only" not in intent
        demand(not is_late, f"statement '{step}' has an effect after a later statement has begun")
        self._reached = max(self._reached, own.start)


@dataclass
class _Loop:
    """A `for_each` that has begun. `items` is None if the records do not show its list."""

    count: int
    items: list[Json] | None
    outputs: dict[int, Json] = field(default_factory=dict)


@dataclass
class AgentWork:
    """One agent's part in the turn: the plan in force, and the results that its tools have given."""

    options: Object
    caller: AgentWork | None = None
    plan: Object | None = None
    plan_key: str = ""
    steps: dict[str, Step] = field(default_factory=dict)
    cleared: bool = False
    fixed: bool = False
    has_acted: bool = False  # since the plan was put in force
    begun: dict[str, str] = field(default_factory=dict)  # the node under which each step runs
    outputs: dict[str, Json] = field(default_factory=dict)
    loops: dict[str, _Loop] = field(default_factory=dict)
    program: ProgramCalls = field(default_factory=ProgramCalls)

    def and_callers(self) -> list[AgentWork]:
        return [self, *self.caller.and_callers()] if self.caller else [self]

    def adopt(self, plan: Object) -> None:
        self.plan, self.steps = plan, {step.id: step for step in Plan(**plan).steps}
        self.restart()

    def restart(self) -> None:
        self.program.adopt(self.steps.values())
        for name in self.steps:
            for known_of_steps in (self.begun, self.loops, self.outputs):
                known_of_steps.pop(name, None)

    def begin(self, name: str, node: str) -> None:
        """Note a step's record. No step has one before its inputs do, or under two nodes."""
        demand(name in self.steps, f"the plan in force has no step '{name}'")
        if name not in self.begun and self.steps[name].code is None:  # a statement that makes no call has no record
            for needed in self.steps[name].inputs():
                demand(needed in self.begun, f"step '{name}' runs before its input '{needed}'")
        demand(self.begun.setdefault(name, node) == node, f"step '{name}' has run already")

    def loop(self, name: str, count: int) -> None:
        for_each = self.steps[name].for_each
        items = resolve(for_each, self.outputs) if known(for_each, self.outputs) else None
        if items is not None:
            demand(len(items) == count, f"step '{name}' runs for {count} items, but its list has {len(items)}")
        self.loops[name] = _Loop(count, items)

    def keep(self, name: str, item: int | None, output: Json) -> None:
        if self.steps[name].code is not None:
            return
        if item is not None:
            loop = self.loops[name]
            loop.outputs[item] = output
            if len(loop.outputs) < loop.count:
                return
            output = [loop.outputs[index] for index in range(loop.count)]
        self.outputs[name] = output

    def values(self, step: Step, item: int | None) -> Mapping[str, Json]:
        """What the references of a step's next call stand for, as far as the records show."""
        demand((step.for_each is None) == (item is None), f"the plan and the key differ on whether '{step.id}' loops")
        demand(step.id not in self.outputs, f"step '{step.id}' has run already")
        if item is None:
            return self.outputs
        loop = self.loops.get(step.id, _Loop(0, None))
        demand(item < loop.count and item not in loop.outputs, f"step '{step.id}' has no item {item} left to run")
        return self.outputs if loop.items is None else ChainMap({ITEM: loop.items[item]}, self.outputs)


def follows(planned: Object, actual: Json, values: Mapping[str, Json], *, is_old: bool) -> bool:
    """Whether a step's arguments resolve to these. The records do not say which parameters take code, so any may."""

    def fits(given: Json, sent: Json) -> bool:
        if any(_follows(given, sent, values, schema) for schema in _SCHEMAS):
            return True
        # Before format 3, a reference in SQL was escaped between quotes, and was put in as it is elsewhere.
        is_text = is_old and isinstance(given, str) and isinstance(sent, str) and any(find_references(given))
        return is_text and _ESCAPES.sub(r"\1", resolve_text(given, values)) == _ESCAPES.sub(r"\1", sent)

    has_its_names = isinstance(actual, dict) and planned.keys() == actual.keys()
    return has_its_names and all(fits(planned[name], actual[name]) for name in planned)


def _follows(planned: Json, actual: Json, values: Mapping[str, Json], schema: Object) -> bool:
    """A model's or worker's answer has no record of its own, so anything fits it."""
    if known(planned, values):
        try:
            return same(resolve_arguments({"it": planned}, values, {"properties": {"it": schema}})["it"], actual)
        except StepError:
            return False
    if isinstance(planned, dict):
        fits = isinstance(actual, dict) and planned.keys() == actual.keys()
        return fits and all(_follows(planned[name], actual[name], values, {}) for name in planned)
    if isinstance(planned, list):
        fits = isinstance(actual, list) and len(planned) == len(actual)
        return fits and all(_follows(part, actual[index], values, schema) for index, part in enumerate(planned))
    return True


def known(planned: Json, values: Mapping[str, Json]) -> bool:
    return all(reference.step in values for reference in find_references(planned))
