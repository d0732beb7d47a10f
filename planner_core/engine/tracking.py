"""Keeping a `StepResult` true to its work, and reporting its start and end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from planner_core.errors import StepError
from planner_core.events import StepFinished, StepStarted
from planner_core.journal.effects import effects
from planner_core.journal.halts import Pause, Unrecorded
from planner_core.journal.turn import Place
from planner_core.result import StepResult
from planner_core.values import Json


async def track(place: Place, result: StepResult, work: Callable[[], Awaitable[Json]]) -> None:
    """Do a step's work. A failure is noted in `result`; a halt is noted and goes on unwinding."""
    turn, gate = place.turn, place.gate
    path = place.path.rpartition("/")[0]
    started = False

    def start(kind: str) -> None:
        nonlocal started
        if not started and gate is not None:
            gate(kind)
        if not started and kind != "ask":
            started = True
            turn.emit(None, StepStarted, path=path, step=result)

    place.gate = start
    try:
        result.output = await work()
        result.status = "done"
    except StepError as error:
        result.status, result.error = "failed", str(error)
    except Pause as pause:
        result.status = "in_doubt" if pause.in_doubt else "waiting"
        raise
    except Unrecorded:
        raise
    except BaseException:
        if started or turn.journal.touched(place.key):
            unknown = any(effect.state == "in doubt" for effect in effects(turn.journal, place.key))
            result.status = "in_doubt" if unknown else "stopped"
        raise
    finally:
        if intent := turn.journal.get("intent", place.key):
            result.args = intent.body["args"]
        if result.status != "waiting":
            turn.emit(place.key + result.status, StepFinished, path=path, step=result)
