"""`Plan` and `Step`."""

from __future__ import annotations

import contextlib
import graphlib
import heapq
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from planner_core.core import markup
from planner_core.core.errors import ConfigError
from planner_core.core.values import Data, Json, Object, as_text, dumps, to_value
from planner_core.core.visible import visible
from planner_core.plan.references import ITEM, find_references, resolve, whole_reference

_BRACES = re.compile(r"\{\{([^{}]*)\}\}")


class Step(Data):
    """One piece of work: a direct call (`tool` and `args`), a worker's task (`agent`), a task for the executor, or
    a statement of a program (`code`).
    """

    id: str
    task: str = ""
    tool: str | None = None
    args: dict[str, Any] | None = None
    agent: str | None = None
    for_each: str | list[Any] | None = None
    needs: list[str] = Field(default_factory=list)
    code: str | None = None
    again: bool = False  # the call repeats an earlier plan's on purpose

    def inputs(self) -> list[str]:
        """The ids of the steps whose results this one needs, whether listed or referred to."""
        if self.code is not None:
            return self.needs
        referred = [reference.step for reference in find_references([self.for_each, self.args, self.task])]
        return [name for name in dict.fromkeys(self.needs + referred) if name != ITEM]

    def __str__(self) -> str:
        if self.code is not None:
            return visible(self.code)
        if self.agent:
            how = f"agent {self.agent}"
        elif self.tool and self.args is not None:
            shown = (
                f"{name}={dumps(value)}{' (known at run time)' if any(find_references(value)) else ''}"
                for name, value in self.args.items()
            )
            how = f"{self.tool}({', '.join(shown)})"
        else:
            how = f"{self.tool}(arguments chosen at run time)" if self.tool else "model"
        if self.for_each is not None:
            how += f" for each of {as_text(self.for_each)}"
        if self.again:
            how += " again"
        if self.needs:
            how += f" after {', '.join(self.needs)}"
        # On one line, so that a task cannot pass for another step in what a person approves.
        return f"{self.id}. {' '.join(self.task.split())} -> {how}" if self.task else f"{self.id}. {how}"


class Plan(Data):
    """Steps, each of which starts when its inputs are ready. `str(plan)` is the form shown for approval."""

    steps: list[Step]
    will_use: list[str] = Field(default_factory=list)  # the tools that a later plan of this turn may need

    @classmethod
    def from_code(cls, text: str, *, first: int = 1) -> Plan:
        """A program, with a step for each top-level statement. Their ids count from `first`."""
        from planner_core.program import ProgramError, split  # only those who use programs load the interpreter

        if not isinstance(text, str):
            raise ConfigError(f"Plan.from_code takes a program's text, got {text!r:.80}.")
        try:
            statements = split(text.removeprefix("\ufeff").replace("\r\n", "\n"))
        except ProgramError as error:
            raise ConfigError(str(error)) from None
        steps: list[Step] = []
        writers: dict[str, int] = {}
        for number, statement in enumerate(statements, first):
            needs = [f"s{each}" for each in sorted({writers[name] for name in statement.reads if name in writers})]
            steps.append(Step(id=f"s{number}", task=statement.task, needs=needs, code=statement.code))
            writers |= dict.fromkeys(statement.writes, number)
        return cls(steps=steps)

    @property
    def code(self) -> str | None:
        """The text of a program. None for a plan of JSON steps."""
        lines = [step.code for step in self.steps if step.code is not None]
        return "\n".join(lines) if lines else None

    def __str__(self) -> str:
        return visible("\n".join(map(str, self.steps)))

    def _repr_html_(self) -> str:
        if self.code is not None:
            return markup.page(markup.block(self.code))
        rows = [
            [s.id, s.task, s.tool or s.agent or "model", s.args, s.for_each, ", ".join(s.inputs())] for s in self.steps
        ]
        return markup.page(markup.table(["Step", "Task", "By", "Arguments", "For each", "After"], rows))

    def to_value(self) -> Object:
        return dict(to_value(self.model_dump(exclude_defaults=True)))

    def known_values(self, results: Mapping[str, Json]) -> Object:
        """What each reference to one of these results stands for."""
        found = find_references([[step.for_each, step.args, step.task] for step in self.steps if step.code is None])
        return {reference.text: resolve(reference.text, results) for reference in found if reference.step in results}

    def with_values(self, known: Object) -> Plan:
        """The same plan with values in place of these references, for a person to read."""
        pattern = re.compile("|".join(map(re.escape, known)))

        def filled(text: str) -> Json:
            if whole_reference(text) and text in known:
                return literal(known[text])
            return pattern.sub(lambda match: literal(as_text(known[match[0]])), text)

        def step_with_values(step: Step) -> Step:
            args, for_each, task = _with_texts([step.args, step.for_each, step.task], filled)
            return step.model_copy(update={"args": args, "for_each": for_each, "task": as_text(task)})

        return Plan(steps=[*map(step_with_values, self.steps)], will_use=self.will_use)


class Line(NamedTuple):
    """A line of a program. Its statement's code begins at the one that `is_first`, after any comments."""

    number: int
    text: str
    step: str
    is_first: bool


def lines_of(plan: Plan) -> list[Line]:
    """Empty for a plan of JSON steps."""
    lines: list[Line] = []
    for step in plan.steps:
        texts = [] if step.code is None else visible(step.code).split("\n")
        first = next((at for at, text in enumerate(texts) if text.strip()[:1] not in ("", "#")), 0)
        lines += [Line(len(lines) + at + 1, text, step.id, at == first) for at, text in enumerate(texts)]
    return lines


def literal(value: Json) -> Json:
    """A value in which nothing can be taken for a reference."""
    return _with_texts(value, lambda text: _BRACES.sub(r"{{!\1}}", text))


def _with_texts(value: Json, change: Callable[[str], Json]) -> Json:
    if isinstance(value, dict):
        return {name: _with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def in_order(ids: Sequence[str], inputs: Mapping[str, Sequence[str]]) -> list[str]:
    """The ids with each after its inputs, and otherwise as given. Those in or behind a cycle are left out."""
    position = {name: index for index, name in enumerate(ids)}
    graph = graphlib.TopologicalSorter({position[n]: [position[i] for i in inputs[n] if i in position] for n in ids})
    with contextlib.suppress(graphlib.CycleError):  # the rest can still be put in order
        graph.prepare()
    ready, ordered = sorted(graph.get_ready()), []
    while ready:
        ordered.append(ids[index := heapq.heappop(ready)])
        graph.done(index)
        for freed in graph.get_ready():
            heapq.heappush(ready, freed)
    return ordered
