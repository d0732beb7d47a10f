"""Carrying out a JSON step: as a direct call, through the executor model or by a worker, once or for each item."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial

from planner_core.core.errors import StepError
from planner_core.core.prompts import fill
from planner_core.core.signatures import ArgumentError
from planner_core.core.sources import Source, Sources, Unknown, joined
from planner_core.core.values import Json, Object, as_text, dumps, fingerprint, parsed, shorten
from planner_core.journal import kinds
from planner_core.machine.batches import Batch, Item
from planner_core.machine.executor import ask_executor, refuse_if_too_long
from planner_core.machine.progress import Progress, Standing, StepState
from planner_core.machine.workers import Task, WorkerTool, delegate, use_tool
from planner_core.plan.references import (
    ITEM,
    find_references,
    resolve,
    resolve_arguments,
    resolve_text,
    whole_reference,
)
from planner_core.runtime.allowed import STRUCK
from planner_core.runtime.halts import RepeatRefused, StruckOut, Undecided
from planner_core.runtime.passage import Proposal
from planner_core.runtime.past import Whole
from planner_core.runtime.scope import Scope

_LABEL_CHARS = 300
_NOT_AGAIN = " (already done, so not run again)"


async def run_step(progress: Progress, state: StepState, scope: Scope) -> Json:
    step = state.step
    if step.again and scope.policy.again == "may say":
        scope = scope.with_policy(again="says")
    calls = _StepCalls(progress, state, scope.key)
    try:
        if step.for_each is not None:
            return await calls.for_each(scope)
        state.items = [only := Item(scope.key, "", progress.revision)]
        if failure := await calls.run_item(only, progress.outputs, scope):
            raise failure
        if progress.is_searched and any(call.is_struck for call in scope.past.calls):
            raise StruckOut(STRUCK)  # or the search would take a worker's apology for the action's effects
        return only.output
    finally:
        if step.agent or isinstance(progress.config.tools.get(step.tool or ""), WorkerTool):
            # A worker's own words may leave out a payment, or a failure.
            noted = (call for call in scope.past.calls if call.error or (call.intent and call.is_effect))
            state.notes = [f"had called {c.told(scope.key)}" + (f" ({c.error})" if c.error else "") for c in noted]


class _StepCalls:
    def __init__(self, progress: Progress, state: StepState, key: str) -> None:
        self._progress, self._config, self._state, self._step = progress, progress.config, state, state.step
        self._tool = self._config.tools.get(self._step.tool or "")
        self._name = self._step.tool or self._step.agent or "model"
        self._has_effects = any(tool.has_effects for tool in self._config.reach(self._step))
        self._sources = self._sources_of_arguments()
        self._same: dict[str, str] = {}  # what each item that has succeeded was asked, by its key
        own = Source(self._name, self._name, key, self._tool.trusted if self._tool else self._step.agent is None)
        state.sources = joined([frozenset([own]), *self._sources.values()])

    async def for_each(self, scope: Scope) -> Json:
        progress, state = self._progress, self._state
        values = await self._values(scope)
        scope = scope.counted(len(values))  # a list that is over the limit is refused before its first call
        await scope.record(kinds.ITEMS, {"count": len(values)})
        state.items = [
            Item(f"{scope.key}/#{n}", shorten(value, 80), progress.revision) for n, value in enumerate(values)
        ]
        if self._has_effects:
            progress.items += state.items
        goes_on = self._config.options.on_error == "skip" or not self._has_effects

        struck: set[str] = set()  # as after `continue`, they have no place among the results

        async def run(item: Item, number: int, scope: Scope) -> Exception | None:
            failure = await self.run_item(item, ChainMap({ITEM: values[number]}, progress.outputs), scope)
            struck.update([item.key] if isinstance(failure, StruckOut) else ())
            is_passed_over = item.key in struck or (goes_on and not isinstance(failure, RepeatRefused))
            return None if is_passed_over else failure

        tools = self._config.reach(self._step)
        in_turn = None if all(tool.parallel for tool in tools) else next((t for t in tools if t.runs_alone), None)
        in_order = f"{in_turn.name} does not declare parallel" if in_turn else None
        try:
            batch = Batch[int](scope.with_key(f"{scope.key}/#"), in_order, len(values), has_effects=self._has_effects)
            failure = await batch.run_listed(state.items, run)
        finally:
            state.result.output = [item.output for item in state.items if item.key not in struck]
        if shortfall := _shortfall(state.items):
            if not self._has_effects:  # a look-up may be repeated, but not as the price of retrying a list
                for key, same in self._same.items():
                    progress.carried.keep(key, same, for_good=False)
            raise (RepeatRefused if isinstance(failure, RepeatRefused) else StepError)(shortfall)
        is_unknown = scope.policy.rehearsal and any(isinstance(item.output, Unknown) for item in state.items)
        return Unknown(None) if is_unknown else state.result.output

    async def _values(self, scope: Scope) -> list[Json]:
        given, outputs = self._step.for_each, self._progress.outputs
        if any(isinstance(outputs[reference.step], Unknown) for reference in find_references(given)):
            raise Undecided
        if (call := scope.past.call) and call.error:  # a recorded refusal stands
            await scope.refuse(call.error)
        try:
            values = parsed(resolve(given, outputs))
        except StepError as error:
            await scope.refuse(str(error))
        if not isinstance(values, list):
            await scope.refuse(f"for_each needs a list, and {given} is {shorten(dumps(values), 200)}")
        return values

    async def run_item(self, item: Item, values: Mapping[str, Json], scope: Scope) -> StepError | None:
        failure: StepError | None = None
        work, item.call = partial(self._output, item, values), self._name
        try:
            item.output = await (
                scope.spanned("item", self._step.id, values[ITEM], work) if ITEM in values else work(scope)
            )
            self._progress.carried.outputs[item.key] = item.output
        except StruckOut as struck:
            failure, item.call = struck, f"{item.call} (struck by a person, so not run)"
        except StepError as error:
            failure, item.error = error, str(error)
        item.has_ended = True
        return failure

    async def _output(self, item: Item, values: Mapping[str, Json], scope: Scope) -> Json:
        step, carried = self._step, self._progress.carried
        if scope.policy.rehearsal and any(isinstance(values[name], Unknown) for name in self._state.inputs):
            return await self._call(self._rehearsed_arguments(values), item, scope)
        try:
            args, text = self._arguments(values, scope), resolve_text(step.task, values)
        except StepError as error:
            await scope.refuse(str(error))
        is_direct = step.tool is not None and args is not None
        item.call += f"({shorten(args if is_direct else text, _LABEL_CHARS)})"
        item.call += f" for {item.label}" if ITEM in values and not is_direct else ""
        same = fingerprint(step.tool, step.agent, args if is_direct else [text, self._state.inputs, values.get(ITEM)])
        whole = Whole(self._name, item.call, text if step.agent else None, is_direct)
        if self._progress.revision > 1 and (earlier := await carried.stand_in(scope, same, whole)):
            item.call += _NOT_AGAIN
            return earlier[0]
        faults = self._to_mend(args, scope) if is_direct else None
        if is_direct and faults is None:
            output = await self._call(args, item, scope)
        else:
            mend = fill(self._config.prompts.bad_arguments, args=as_text(args), faults=faults) if is_direct else ""
            output = await self._ask(f"{text}\n{mend}".strip() if mend else text, values, scope)
        self._same[item.key] = same
        if self._has_effects and scope.past.is_by_a_model and not any(call.is_effect for call in scope.past.unmended):
            carried.keep(item.key, same, for_good=scope.past.has_acted)
        return output

    async def _call(self, args: Json, item: Item, scope: Scope) -> Json:
        try:
            return await use_tool(
                scope, Proposal(self._name, self._tool, args, self._sources), self._progress.brief.files
            )
        finally:
            if (call := scope.past.call) and call.reuse:
                item.call += _NOT_AGAIN
            elif call and call.is_edited:
                item.call = f"{self._name}({shorten(call.proposal['args'], _LABEL_CHARS)}) (edited by a person)"

    async def _ask(self, task: str, values: Mapping[str, Json], scope: Scope) -> Json:
        progress, config, step = self._progress, self._config, self._step
        wanted = step.model_copy(update={"for_each": None}).inputs()  # an item need not come with its whole list
        texts = {name: as_text(values[name]) for name in wanted}
        lines = [
            f"Result of {n}{_about(progress.by_id[n])}: {t}" for n, t in texts.items() if len(t) < 1000 or t not in task
        ]
        went_wrong = (state for state in progress.ended if state.notes and _went_wrong(progress, state))
        lines += (f"An earlier attempt {note}" for state in went_wrong for note in state.notes)
        lines += [f"The item to work on: {as_text(values[ITEM])}"] if ITEM in values else []
        request = fill(config.prompts.step, request=progress.brief.request, results="\n".join(lines), task=task)
        files = scope.files_in([values[name] for name in (*self._state.inputs, ITEM) if name in values])
        given = Task(request, joined(self._sources.values()), tuple(dict.fromkeys([*progress.brief.files, *files])))
        if step.agent is None:
            return await ask_executor(config, scope, config.prompts.executor, given, tool=step.tool)
        await refuse_if_too_long(scope, request)
        return await delegate(scope, step.agent, config.workers.get(step.agent), given)

    def _to_mend(self, args: Json, scope: Scope) -> str | None:
        """The faults that the executor model is to mend, or None for a direct call.

        Once the step has begun, it goes on as it began. If a deploy made the arguments fit, or no longer fit, the
        payment would otherwise move to another key, and be made again there.
        """
        may_mend = self._progress.standing is not Standing.FIXED and self._config.options.replan != "never"
        if not (scope.past.began_deeper if scope.has_begun else may_mend):
            return None
        try:
            if self._tool:
                self._tool._arguments(args)
        except ArgumentError as error:
            return str(error)
        return "" if scope.has_begun else None

    def _sources_of_arguments(self) -> dict[str, Sources]:
        """The planner's own, and those of the results that each refers to."""
        progress, step, inputs = self._progress, self._step, self._state.inputs

        def of(value: Json) -> Sources:
            names = {reference.step for reference in find_references(value)}
            found = (of(step.for_each) if name == ITEM else progress.by_id[name].sources for name in names)
            return joined([progress.plan_sources, *found])

        if step.args is None or not (inputs or progress.plan_sources):
            whole = joined([progress.plan_sources, *(progress.by_id[name].sources for name in inputs)])
            return {"task": whole} if whole else {}
        return {name: of(value) for name, value in step.args.items()}

    def _arguments(self, values: Mapping[str, Json], scope: Scope) -> Json:
        if self._tool is None or self._step.args is None:
            return resolve(self._step.args, values)
        recorded = scope.past.args_as_asked if scope.has_begun and self._state.inputs else None
        return recorded or resolve_arguments(self._step.args, values, self._tool.parameters)

    def _rehearsed_arguments(self, values: Mapping[str, Json]) -> Object:
        """Some results are those of effects that were only listed."""
        if self._step.args is None or self._tool is None:
            raise Undecided
        args: Object = {}
        for name, value in self._step.args.items():
            if not any(isinstance(values[reference.step], Unknown) for reference in find_references(value)):
                args |= resolve_arguments({name: value}, values, self._tool.parameters)
            else:
                args[name] = _unknown(value, values) if isinstance(value, str) else Unknown(None)
        return args


def _unknown(text: str, values: Mapping[str, Json]) -> Unknown:
    """A text that refers to the result of a listed effect: as a whole, or among other text."""
    parts: list[str | Unknown] = []
    for reference in [whole] if (whole := whole_reference(text)) else list(find_references(text)):
        if isinstance(result := values[reference.step], Unknown):
            before, _, text = text.partition(reference.text)
            parts += resolve_text(before, values), Unknown(result.origin, tuple(reference.path))
    unknowns = [part for part in parts if isinstance(part, Unknown)]
    if whole or not all(part.origin for part in unknowns):
        return unknowns[0] if whole else Unknown(None)
    return Unknown(None, (), tuple(part for part in (*parts, resolve_text(text, values)) if part))


def _shortfall(items: Sequence[Item]) -> str:
    """Which items have failed, and which have not run."""
    failed = [f"item {n} ({item.label}): {item.error}" for n, item in enumerate(items) if item.error is not None]
    unrun = [f"item {n} ({item.label})" for n, item in enumerate(items) if not item.has_ended]
    kinds = (("failed", failed), ("did not run", unrun))
    return " ".join(
        f"{len(some)} of {len(items)} items {what}: {shorten('; '.join(some), 2000)}" for what, some in kinds if some
    )


def _went_wrong(progress: Progress, state: StepState) -> bool:
    return state.result.status != "done" or any(
        call.is_effect for call in progress.home.with_key(state.key).past.unmended
    )


def _about(state: StepState) -> str:
    return f", {state.items[0].call}" if state.step.for_each is None else f", for each of {state.step.for_each}"
