"""A turn in progress, and the one function through which all its work passes."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from planner_core.events import Event, Listener, ResponseStream
from planner_core.journal.finished import Finished, Made
from planner_core.journal.halts import Halt, Interrupted, Stop, Unrecorded
from planner_core.journal.log import Journal
from planner_core.journal.meter import Meter
from planner_core.limits import Limits
from planner_core.messages import Message
from planner_core.model import Model
from planner_core.result import StopReason
from planner_core.usage import Tokens
from planner_core.values import Object

T = TypeVar("T")


@dataclass
class Host:
    """What the caller brings to a turn. None of it is stored."""

    cost: Callable[[Model, Tokens], float | None]
    deps: Any = None
    nodes: Any = None
    listener: Listener | None = None
    response: ResponseStream | None = None


class Turn:
    """The state that all branches of a turn share.

    An unfinished turn is first run `offline`, from its records alone. That finds any mismatch before live work, and
    leaves here what the live run must know from its start: which steps count, and which plans a failure has stopped.
    """

    def __init__(self, journal: Journal, host: Host) -> None:
        self.journal = journal
        self.host = host
        self.offline = True
        self.strict = False
        self.meter = Meter(Limits(**journal.start.body["limits"]), journal.records)
        self.slots = asyncio.Semaphore(self.meter.limits.parallel)
        carried = journal.before.body if journal.before else {}
        self.memory = [Message(**message) for message in carried.get("memory", ())]
        self.blobs: Object = dict.fromkeys(carried.get("blobs", ()))
        self.blobs.update((record.body["id"], None) for record in journal.records if record.kind == "blob")
        self.stopped: set[str] = set()
        self.visited: set[int] = set()
        self.failed_calls: dict[str, list[str]] = {}
        self.made: dict[str, Made] = {}
        self.edit_checks: dict[str, Callable[[Any], Object]] = {}
        self.halt: Halt | None = None
        self._reported: set[object] = set()
        self._waiting: dict[asyncio.Task[Any], bool] = {}
        self._cut: set[asyncio.Task[Any]] = set()

    def go_live(self) -> None:
        self.offline = False
        self.failed_calls.clear()  # the live run meets these failures again, in their order

    def interrupt(self, halt: Halt, *, effects: bool = False) -> None:
        """Start nothing more, and cut short the calls in flight: those with side effects only if told to."""
        self.halt = self.halt or halt
        for task, has_effects in self._waiting.items():
            if (effects or not has_effects) and task not in self._cut:
                self._cut.add(task)
                task.cancel()

    async def outside(self, call: Coroutine[Any, Any, T], *, has_effects: bool = False) -> T:
        """Await a model or a tool. Only these waits are ever cancelled, so an append is never left half known."""
        if self.halt is not None and not has_effects:
            call.close()
            raise self.halt
        task = asyncio.current_task()
        assert task is not None
        self._waiting[task] = has_effects
        try:
            return await call
        except asyncio.CancelledError:
            if task in self._cut and self.halt is not None:
                raise (Interrupted() if has_effects else self.halt) from None
            raise
        finally:
            del self._waiting[task]
            if task in self._cut:
                self._cut.remove(task)
                task.uncancel()

    def emit(self, key: str | None, kind: Callable[..., Event], **fields: Any) -> None:
        """Tell the listener, unless the offline run met the same event at this key: then it is old news."""
        if self.host.listener is None:
            return
        if self.offline:
            self._reported.add((kind, key))
        elif (kind, key) not in self._reported:
            self.host.listener(kind(**copy.deepcopy(fields)))  # a listener must not change what steps see


@dataclass(frozen=True, slots=True)
class Frame:
    """The agent at work: how deep it is, the model that its workers fall back on, and the nodes that it may read.

    `finished` holds, for each planner that encloses it and has replanned, the effects that must not be repeated.
    """

    depth: int = 0
    model: Model | None = None
    nodes: Mapping[str, Any] = field(default_factory=dict)
    finished: tuple[Finished, ...] = ()


@dataclass(slots=True)
class Place:
    """A place in the work. Its `key` is the same however branches interleave, and so finds the same records.

    `path` names the enclosing steps. `unit` is the key and size of what counts against `Limits.steps`. `gate` is
    called before live work with the kind of its record, and raises if the enclosing step may not start.
    """

    turn: Turn
    key: str = ""
    frame: Frame = Frame()
    path: str = ""
    unit: tuple[str, int] | None = None
    gate: Callable[[str], None] | None = None

    def at(self, name: str) -> Place:
        key = f"{self.key}/{name}" if self.key else name
        return Place(self.turn, key, self.frame, self.path, self.unit, self.gate)

    def step(self, name: str, step_id: str) -> Place:
        place = self.at(name)
        place.path = f"{self.path}/{step_id}" if self.path else step_id
        place.unit = (place.key, 1)
        return place

    def recorded(self, kind: str) -> Object | None:
        record = self.turn.journal.get(kind, self.key)
        if record is None:
            return None
        self.turn.visited.add(record.seq)
        if self.unit:
            self.turn.meter.count_steps(self.unit, live=False)
        return record.body

    async def once(
        self,
        kind: str,
        work: Object | Callable[[], Awaitable[Object]],
        spends: Literal["model", "tool", "replan"] | None = None,
    ) -> Object:
        """Return the recorded outcome if there is one; otherwise do the work and record its outcome."""
        turn = self.turn
        if (body := self.recorded(kind)) is not None:
            return body
        if refusal := turn.journal.get("refusal", self.key):
            raise Stop(StopReason(refusal.body["reason"]), refusal.body["message"])
        if turn.offline:
            raise Unrecorded(kind, self.key)
        is_call = spends in ("model", "tool")
        if is_call:
            await turn.slots.acquire()
        try:
            self._admit(kind, spends)
            body = work if isinstance(work, dict) else await work()
            await turn.journal.append(kind, self.key, body)
            return body
        except Stop as stop:
            await turn.journal.append("refusal", self.key, {"reason": stop.reason.value, "message": stop.message})
            raise
        finally:
            if is_call:
                turn.slots.release()

    def _admit(self, kind: str, spends: str | None) -> None:
        turn = self.turn
        if turn.journal.broken is not None:
            raise turn.journal.broken
        if isinstance(turn.halt, Interrupted):
            raise Interrupted
        if self.gate is not None:
            self.gate(kind)
        if turn.halt is not None and spends is not None:
            raise turn.halt
        if self.unit:
            turn.meter.count_steps(self.unit, live=True)
        if spends is not None:
            turn.meter.admit(spends)
