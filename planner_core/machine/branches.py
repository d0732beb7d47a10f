"""Running work side by side: the steps of a plan, or the tool calls of one reply."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from planner_core.core.copies import copied
from planner_core.core.errors import StepError
from planner_core.core.values import Json
from planner_core.events import StepFinished, StepStarted
from planner_core.journal import kinds
from planner_core.result import StepResult
from planner_core.runtime.halts import Allowed, NotStarted, Pause, StruckOut, Unlisted, Unrecorded, strongest
from planner_core.runtime.scope import Scope

NOT_HALTS = (asyncio.CancelledError, KeyboardInterrupt)
_STARTED_AT_ONCE = 64


class Branch(NamedTuple):
    """`needs` are the positions of earlier branches. One that runs `alone` is a barrier for all the others.

    One that may make effects beside others has a `lane`.
    """

    scope: Scope
    work: Callable[[Scope], Awaitable[object]]
    alone: bool = False
    needs: Sequence[int] = ()
    lane: str | None = None


async def run_branches(branches: Sequence[Branch]) -> list[BaseException | None]:
    """Run every branch that can run to its end, and return what halted each, if anything.

    A branch is never cancelled because another has failed: a payment that is cut short would be in doubt.
    """
    if len(branches) <= 1:
        return [await attempt(branch.work, branch.scope) for branch in branches]
    tasks: list[asyncio.Task[BaseException | None]] = []

    async def run(branch: Branch, after: Sequence[int], needs: Sequence[int]) -> BaseException | None:
        for index in after:
            await tasks[index]
        for index in needs:
            if await tasks[index] is not None:
                return NotStarted()
        return await attempt(branch.work, branch.scope.in_lane(branch.lane) if branch.lane else branch.scope)

    async with branches[0].scope.side_by_side() as group:
        last_alone: list[int] = []
        for index, branch in enumerate(branches):
            # The trail is retraced in order, so until its end, effects that could overlap take turns.
            alone = branch.alone or bool(branch.lane and any(each.may_retrace for each in branch.scope.policy.ledgers))
            after = range(last_alone[0] if last_alone else 0, index) if alone else last_alone
            # While an effect waits for a person, or is in doubt, nothing that is listed after it starts.
            held_by = [] if branch.scope.has_begun else last_alone
            tasks.append(group.create_task(run(branch, after, [*branch.needs, *held_by])))
            if alone:
                last_alone = [index]
            if index % _STARTED_AT_ONCE == _STARTED_AT_ONCE - 1:
                await asyncio.sleep(0)  # or thousands of instant calls would all run before anything else could
    return [task.result() for task in tasks]


async def run_all(branches: Sequence[Branch]) -> None:
    """Run the branches, then raise the halt that stands for them all."""
    if len(branches) == 1:
        await branches[0].work(branches[0].scope)
    elif halt := strongest(await run_branches(branches)):
        raise halt


async def attempt(work: Callable[..., Awaitable[object]], *args: object) -> BaseException | None:
    try:
        await work(*args)
    except NOT_HALTS:
        raise
    except BaseException as halt:
        return halt
    return None


def unless_never_started(halt: BaseException) -> BaseException:
    """Work with no record may have been kept from starting, so a recorded failure outranks the journal's end there."""
    if not isinstance(halt, Unrecorded):
        return halt
    never = NotStarted()
    never.__cause__ = halt
    return never


async def tracked(
    result: StepResult, work: Callable[[Scope], Awaitable[Json]], scope: Scope, *, at_once: bool = False
) -> StepError | None:
    """Do a step's work, and report its start and end. A failure is noted in `result`, and returned.

    It starts with its first live work, or else `at_once`: a statement may need none.
    """
    listener, has_started = scope.caller.listener, at_once
    path = scope.policy.path.rpartition("/")[0] if listener else ""

    def announce(kind: str) -> None:
        nonlocal has_started
        if not has_started and kind != kinds.ASK:
            has_started = True
            scope.emit(StepStarted, None, path=path, step=result)

    if at_once:
        scope.emit(StepStarted, path=path, step=result)
    try:
        result.output = await work(scope.watched(announce) if listener else scope)
        result.status = "done"
    except StepError as error:
        result.status, result.error = "skipped" if isinstance(error, StruckOut) else "failed", str(error)
        return error
    except Pause as pause:
        result.status = "in_doubt" if pause.in_doubt and scope.has_begun else "waiting"  # or on another's doubt
        raise
    except (Unrecorded, Unlisted, Allowed):
        raise
    except BaseException:
        if (has_started and not at_once) or scope.has_begun:
            result.status = "in_doubt" if any(call.is_lost for call in scope.past.calls) else "stopped"
        raise
    finally:
        if (call := scope.past.call) and call.intent and call.intent["args"] != result.args:
            result.args = copied(call.intent["args"])
        if listener and str(result.status) != "waiting":
            scope.emit(StepFinished, result.status, path=path, step=result)
    return None
