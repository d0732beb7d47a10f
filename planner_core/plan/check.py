"""Everything that can be known to be wrong with a plan before any of it runs."""

from __future__ import annotations

import contextlib
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, pairwise

from planner_core.core.errors import StepError
from planner_core.core.schemas import options
from planner_core.core.signatures import ArgumentError
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, shorten
from planner_core.plan.graph import Plan, Step, in_order
from planner_core.plan.references import (
    ITEM,
    Reference,
    find_references,
    follow_schema,
    reference_faults,
    resolve,
    whole_reference,
)

MAX_STEPS = 10_000
MAX_FAULTS = 20

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_JSON_TYPES = {str: "string", int: "integer", float: "number", dict: "object"}
_MODEL_TEXT = {
    "type": "string",
    "$comment": "a model's step gives text, with no fields. Use it whole; or give the later step a tool, a task and "
    "needs, but no args, so that a model fills them in",
}


@dataclass
class Checker:
    """What a plan may use: tools, workers, and the results of the steps that have finished."""

    tools: Mapping[str, Tool]
    workers: Collection[str]
    finished: Mapping[str, Json]
    runs_alone: Callable[[Step], bool]
    restated: Collection[str] = ()  # the finished steps that the plan repeats word for word
    _steps: dict[str, Step] = field(default_factory=dict)
    _known: Object = field(default_factory=dict)

    def faults(self, plan: Plan) -> list[str]:
        if not 0 < len(plan.steps) <= MAX_STEPS:
            return [f"a plan needs from 1 to {MAX_STEPS:,} steps, and this has {len(plan.steps):,}"]
        self._steps = {step.id: step for step in plan.steps}
        self._known = dict.fromkeys([*self.finished, *self._steps])
        counts = Counter(step.id for step in plan.steps)
        faults = [f"{name}: {count} steps have this id" for name, count in counts.items() if count > 1]
        for step in plan.steps:
            for check in (self._names, self._inputs, self._for_each, self._arguments, self._lists):
                faults += [f"{shorten(step.id, 64)}: {fault}" for fault in islice(check(step), MAX_FAULTS)]
            if len(faults) >= MAX_FAULTS:
                break
        return faults[:MAX_FAULTS] or self._cycles(plan)

    def _names(self, step: Step) -> Iterator[str]:
        if not _ID.fullmatch(step.id) or step.id == ITEM:
            yield f"an id is up to 64 letters, digits, _ or -, and not '{ITEM}'"
        if step.id in self.finished and step.id not in self.restated:
            yield "a finished step has this id; give the new step a new id"
        if step.tool is not None and step.agent is not None:
            yield "give a tool or an agent, not both"
        if step.tool is not None and step.tool not in self.tools:
            yield f"there is no tool '{step.tool}'; the tools are: {', '.join(self.tools) or 'none'}"
        if step.agent is not None and step.agent not in self.workers:
            yield f"there is no agent '{step.agent}'; the agents are: {', '.join(self.workers) or 'none'}"
        if step.tool is None and step.args:
            yield "args need a tool"
        if not step.task.strip() and (step.tool is None or step.args is None):
            yield "a step without tool and args needs a task"

    def _inputs(self, step: Step) -> Iterator[str]:
        for name in step.inputs():
            if name == step.id:
                yield "it cannot use its own result"
            elif name not in self._steps and name not in self.finished:
                cure = "needs takes step ids" if name in step.needs else f"for literal braces, write {{{{!{name}}}}}"
                yield f"there is no step '{name}' with a result ({cure})"
        texts = [step.for_each, step.args, step.task]
        items: Object = {} if step.for_each is None else {ITEM: None}
        yield from reference_faults(texts, ChainMap(items, self._known))
        for reference in find_references(texts):
            try:
                self._schema(reference, step)
            except StepError as error:
                yield str(error)

    def _for_each(self, step: Step) -> Iterator[str]:
        if any(reference.step == ITEM for reference in find_references(step.for_each)):
            yield "for_each cannot refer to its own item"
        elif step.for_each is None:
            if any(reference.step == ITEM for reference in find_references([step.args, step.task])):
                yield "{{item}} needs for_each"
        elif isinstance(step.for_each, str):
            reference = whole_reference(step.for_each)
            if reference is None:
                yield "for_each must be a list, or one reference such as {{s1}}"
                return
            with contextlib.suppress(StepError):  # reported with the other references
                if not _types(*self._schema(reference, step)) & {"array", None}:
                    yield f"for_each needs a list, and {reference.text} is not one"

    def _arguments(self, step: Step) -> Iterator[str]:
        if step.args is None or step.tool is None or step.tool not in self.tools:
            return
        late = {name for name, value in step.args.items() if any(find_references(value))}
        try:
            self.tools[step.tool].validate(step.args)
        except ArgumentError as error:
            for name, message in error.faults:
                if name not in late and not (name is None and late):
                    yield f"argument of {step.tool}: {message}"

    def _lists(self, step: Step) -> Iterator[str]:
        """A list given where one of its items belongs. An executor would mend that by dropping all but the first."""
        if step.for_each is not None or step.tool is None or step.tool not in self.tools:
            return
        parameters = self.tools[step.tool].parameters
        for name, value in (step.args or {}).items():
            wanted = _types(parameters.get("properties", {}).get(name), parameters)
            if (reference := whole_reference(value)) and not wanted & {"array", None}:
                with contextlib.suppress(StepError):  # reported with the other references
                    if wanted & self._item_types(reference, step):
                        cure = f'"for_each": "{reference.text}", "args": {{"{name}": "{{{{item}}}}"}}'
                        yield f"{reference.text} is a list, and '{name}' takes one item; write {cure}"

    def _item_types(self, reference: Reference, step: Step) -> set[str | None]:
        if reference.step in self.finished:
            items = resolve(reference.text, self.finished)
            return {_JSON_TYPES.get(type(item)) for item in items} if isinstance(items, list) else set()
        schema, root = self._schema(reference, step)
        return {kind for shape in options(schema, root) for kind in _types(shape.get("items"), root)}

    def _schema(self, reference: Reference, step: Step) -> tuple[Object, Object]:
        """The schema of a reference's value, and the schema that holds its definitions."""
        schema: Object = {}
        root: Object = {}
        if reference.step in self.finished:
            resolve(reference.text, self.finished)
        elif reference.step == ITEM:
            source = whole_reference(step.for_each)
            if source and source.step != ITEM:
                lists, root = self._schema(source, step)
                schema = {
                    "anyOf": [shape.get("items", {}) for shape in options(lists, root) if shape.get("type") != "null"]
                }
        elif (origin := self._steps.get(reference.step)) and origin.agent is None:
            tool = self.tools.get(origin.tool or "")
            schema = root = (tool.returns or {}) if tool else _MODEL_TEXT if origin.tool is None else {}
            if origin.for_each is not None:
                schema = {"type": "array", "items": schema}
        return follow_schema(reference, schema, root), root

    def _cycles(self, plan: Plan) -> list[str]:
        inputs = {step.id: step.inputs() for step in plan.steps}
        alone = [step.id for step in plan.steps if self.runs_alone(step)]
        for earlier, later in pairwise(alone):
            inputs[later].append(earlier)
        ordered = set(in_order(list(inputs), inputs))
        stuck = shorten(", ".join(name for name in inputs if name not in ordered), 200)
        why = " (steps with side effects run in the order listed)" if len(alone) > 1 else ""
        return [f"these steps wait for each other in a cycle: {stuck}{why}"] if stuck else []


def _types(schema: Json, root: Object) -> set[str | None]:
    return {shape.get("type") for shape in options(schema, root)}
