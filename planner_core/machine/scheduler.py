"""Running the steps of a plan, each as soon as its inputs are ready, until they are through or something stops them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from planner_core.core.errors import ConfigError, StepError
from planner_core.machine.branches import Branch, run_branches, tracked, unless_never_started
from planner_core.machine.formats import Format
from planner_core.machine.progress import Progress, Standing, StepState
from planner_core.runtime.halts import NotStarted, Pause, RepeatRefused, StruckOut, Unlisted, Unrecorded, strongest
from planner_core.runtime.scope import Scope

_UNAPPROVED = "It awaited approval when a failure stopped the plan."


async def execute(progress: Progress, form: Format, scope: Scope, *, one_wave: bool) -> list[StepState]:
    """Run the plan in force, or only the steps that could start now, and return those that ended."""
    if progress.todo and progress.standing is Standing.HELD:
        raise ConfigError("This strategy reaches 'execute' with a plan that is not approved. Go through 'approve'.")
    wave = _as_recorded(_next_wave(progress, form), progress, scope) if one_wave else []
    wanted = {state.step.id for state in wave or progress.todo}
    scope = scope.chosen_after(progress.plan_sources).listing_for(progress.plan_key)
    if (key := scope.past.latest_start(progress.plan_key)) != scope.key:
        wanted |= {state.step.id for state in progress.ended if state.revision == progress.revision}
        scope = scope.with_key(key)
        progress.restart()
        form.restart()
    ledger, scope = progress.ledger, _under_its_ledger(progress, scope)
    states = [state for state in progress.todo if state.step.id in wanted]
    try:
        scheduler = Scheduler(progress, form, scope)
        await scheduler.run(states)
        # No replanner comes between the steps of a retrace: it might answer for a world that is not the plan's.
        while ledger and ledger.expected and not scheduler.is_over and (wave := _next_wave(progress, form)):
            states += wave
            await scheduler.run(wave)
        if ledger and not progress.has_plan_failed(states):
            await scope.at("@end").past.check_retrace(ledger)
    except Unlisted as unlisted:
        await _preview(progress, form, scope, unlisted)
    except RepeatRefused as refusal:
        last = [state for state in states if state.result.status != "waiting"][-1].result
        last.status, last.error = "failed", str(refusal)
        progress.outputs.pop(last.id, None)
        progress.withdraw_answer()
    return progress.record_results(states)


def _under_its_ledger(progress: Progress, scope: Scope) -> Scope:
    outer, ledger = scope.policy, progress.ledger
    again = "searches" if progress.is_searched else "cannot say" if outer.depth else "may say"
    return scope.with_policy(ledgers=(ledger, *outer.ledgers) if ledger else outer.ledgers, again=again)


def _next_wave(progress: Progress, form: Format) -> list[StepState]:
    together = next(form.waves([state for state in progress.todo if state.result.status == "waiting"]), [])
    waiting, wave = {state.step.id for state in together}, list[StepState]()
    for state in together:
        if form.runs_alone(state.step):
            return wave or [state]
        if waiting.isdisjoint(state.inputs):
            wave.append(state)
    return wave


def _as_recorded(wave: list[StepState], progress: Progress, scope: Scope) -> list[StepState]:
    """The replanner may have dropped a step that today's rule would add to the wave. A skipped one has no record."""
    had_other_waves = progress.has_earlier_rules and progress.plan and progress.plan.code is None
    begun = [state for state in progress.todo if had_other_waves and scope.at(state.step.id).has_begun]
    return [*begun, *(state for state in wave if set(state.inputs) - progress.outputs.keys())] if begun else wave


async def _preview(progress: Progress, form: Format, scope: Scope, unlisted: Unlisted) -> None:
    """It returns only if a person has rejected the calls."""
    left = [state for state in progress.todo if state.result.status == "waiting"]

    async def rehearse(scope: Scope) -> bool:
        """The same scheduler, on a copy of the state, behind a door that only lists effects."""
        twin, rehearsal = progress.fork([state.step for state in left]), scope.policy.rehearsal
        assert rehearsal is not None
        try:
            await Scheduler(twin, form.fork(twin), scope).run(twin.todo)
        finally:
            rehearsal.items = [item.as_stored() for item in twin.items]
        rehearsal.failure = next((each.result.error for each in twin.todo if each.result.status == "failed"), None)
        return rehearsal.failure is None

    has_history = progress.home.past.has_acted_since(progress.plan_key) or scope.past.was_rejected
    afresh = scope.key if scope.policy.again == "may say" and not has_history else None
    said, progress.has_feedback = await scope.preview(unlisted, rehearse, progress.config.tools.get, afresh)
    for state in [state for state in left if state.key][:1] or left[:1]:
        state.result.status, state.result.error, state.was_rejected = "failed", said, True
    if not progress.has_feedback or progress.brief.without_model:
        progress.verdict = "rejected"


class Scheduler:
    """After a failure or a halt, a step that has any record runs to its end, and one with none does not start.

    That holds on a resume too. Say s1 fails while s2 is paying, and the process dies. The next one must finish s2, and
    must not start s3, which the first would never have started. The offline pass has met s1's failure by then.
    """

    def __init__(self, progress: Progress, form: Format, scope: Scope) -> None:
        self._progress, self._form, self._scope = progress, form, scope
        self._is_halted = self._has_stopped = False

    @property
    def is_over(self) -> bool:
        return self._has_stopped or self._progress.has_answered

    async def run(self, states: Sequence[StepState]) -> None:
        for wave in self._form.waves(states):
            await self._run_wave(wave)
            if self.is_over:
                break

    async def _run_wave(self, states: Sequence[StepState]) -> None:
        position, branches = {state.step.id: index for index, state in enumerate(states)}, []
        for state in states:
            step, alone = state.step, self._form.runs_alone(state.step)
            scope = self._scope.step(f"{self._scope.key}/{step.id}", step.id)
            acts_beside_others = not alone and any(tool.has_effects for tool in self._progress.config.reach(step))
            lane = scope.key if acts_beside_others else None
            needs = [position[name] for name in state.inputs if name in position]
            branches.append(Branch(scope, partial(self._step, state), alone, needs, lane))
        halts = await run_branches(branches)
        if halt := strongest(halts, after_failure=self._is_stopped):
            raise (halt.__cause__ or halt) if isinstance(halt, NotStarted) else halt
        for state, branch, halt in zip(states, branches, halts, strict=True):
            # A failure has outranked it, so the question is withdrawn.
            if isinstance(halt, Pause) or (isinstance(halt, Unlisted) and branch.scope.has_begun):
                state.result.status, state.result.error = "stopped", _UNAPPROVED

    @property
    def _is_stopped(self) -> bool:
        return self._has_stopped or (self._scope.past.stopped_at is not None and not self._scope.policy.rehearsal)

    async def _step(self, state: StepState, scope: Scope) -> None:
        progress, result = self._progress, state.result
        if missing := [name for name in state.inputs if name not in progress.outputs]:
            result.status, result.error = "skipped", f"It needs {missing[0]}, which has no result."
            return

        def may_start(_kind: str) -> None:
            if (self._is_halted or self._is_stopped) and not scope.has_begun:
                raise NotStarted

        is_statement, state.key = state.step.code is not None, scope.key
        try:
            here = scope if is_statement else scope.watched(may_start)
            failure = await tracked(result, partial(self._form.run_step, state), here, at_once=is_statement)
        except Unrecorded as end:
            raise end if scope.has_begun else unless_never_started(end)  # noqa: B904
        except BaseException as halt:
            self._is_halted |= not isinstance(halt, Pause) or halt.in_doubt
            raise
        if failure is None:
            progress.outputs[state.step.id] = result.output
        elif is_statement or _stops_the_plan(failure, progress):
            self._has_stopped = True
            self._scope.past.stop()


def _stops_the_plan(failure: StepError, progress: Progress) -> bool:
    return progress.config.options.on_error != "skip" or isinstance(failure, RepeatRefused | StruckOut)
