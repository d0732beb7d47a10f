"""Running the turn that a journal holds: from its records alone, or live to its next pause or end."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from itertools import takewhile
from typing import Any, TypeAlias

from planner_core.agents.member import Member
from planner_core.agents.outcome import conclude
from planner_core.engine.workers import Assignment
from planner_core.errors import PlannerError, ReplayError, describe
from planner_core.journal.endings import write_end, write_pause
from planner_core.journal.halts import Halt, Interrupted
from planner_core.journal.log import Journal
from planner_core.journal.turn import Frame, Host, Place, Turn
from planner_core.messages import Message
from planner_core.plan.graph import Plan
from planner_core.result import Result, StopReason

Move: TypeAlias = "Callable[[], Awaitable[Result[Any]]]"  # quoted, or importing would build a validator

GRACE_SECONDS = 2.0


class Runner:
    def __init__(self, agent: Member, thread_id: str, user_id: str | None, deps: Any, nodes: Any) -> None:
        self.agent = agent
        self.journal = Journal(agent.store, thread_id, user_id, agent._audit_key)
        self.host = Host(agent._pricing.cost, deps, agent._nodes if nodes is None else nodes)
        self._turn: Turn | None = None
        self._turn_id: str | None = None
        self._interrupted = False

    @property
    def turn(self) -> Turn:
        if self._turn is None:
            self._turn = Turn(self.journal, self.host)
        return self._turn

    async def rehearse(self, *, must_reach: tuple[str, ...] = ("intent",)) -> tuple[Assignment, BaseException | None]:
        """Run the turn offline, and say how that ended. Missing a recorded call is a mismatch like any other."""
        work, halt = await self._play()
        if not isinstance(halt, Exception):
            for record in self.journal.records:
                latest = self.journal.get(record.kind, record.key) is record
                if record.kind in must_reach and latest and record.seq not in self.turn.visited:
                    return work, ReplayError(
                        f"The journal has a call at '{record.key}' that the code no longer makes. "
                        "Use the code that began the turn, or cancel() the turn if it is unfinished."
                    )
        return work, halt

    async def finish(self) -> Result[Any]:
        """Run the turn live, and record how it paused or ended."""
        turn = self.turn
        turn.go_live()
        if self._interrupted:
            turn.interrupt(Interrupted())
        deadline = None
        if turn.meter.limits.seconds is not None:
            left, stop = turn.meter.limits.seconds - turn.meter.seconds, turn.meter.spent(StopReason.SECONDS)
            deadline = asyncio.get_running_loop().call_later(left, turn.interrupt, stop)
            if left <= 0:
                turn.interrupt(stop)
        try:
            work, halt = await self._play()
        finally:
            if deadline:
                deadline.cancel()
        return await self.record(work, halt)

    async def record(self, work: Assignment, halt: BaseException | None, *, final: bool = False) -> Result[Any]:
        """Write the turn's pause or end. A fault is then raised, carrying the result."""
        result = conclude(self.journal, work, halt)
        try:
            if final or result.status in ("done", "stopped", "rejected"):
                await write_end(self.journal, result, None if work.history is self.turn.memory else work.history)
            else:
                await write_pause(self.journal, result)
        except PlannerError as error:
            halt, result = error, conclude(self.journal, work, error)
        if self.journal.start.body["temporary"] and (self.journal.ended or result.status == "cancelled"):
            await self.journal.store.delete(self.journal.thread_id)
        if isinstance(halt, Exception):
            fault = as_fault(halt)
            fault.result = result
            raise fault
        return result

    def interrupt(self, *, effects: bool = False) -> None:
        self._interrupted = True
        if self._turn is not None and not self._turn.offline:
            self._turn.interrupt(Interrupted(), effects=effects)

    async def give_way(self, turn_id: str | None = None) -> None:
        """Wait for this agent's earlier moves on the thread, if they are stopping or are the same request."""
        self._turn_id = turn_id
        earlier = dict(takewhile(lambda move: move[1] is not self, self.agent._running[self._where()].items()))
        if earlier:
            await asyncio.sleep(0)  # Python closes a stream that was left with `break` only now
        for task, other in earlier.items():
            if other._interrupted or (turn_id is not None and turn_id == other._turn_id):
                await asyncio.wait([task])

    def rivals(self) -> list[asyncio.Task[Any]]:
        """The tasks in which this same agent, on this loop, is running this thread's turn."""
        return [task for task, other in self.agent._running[self._where()].items() if other._turn is not None]

    def _where(self) -> tuple[asyncio.AbstractEventLoop, str]:
        return asyncio.get_running_loop(), self.journal.thread_id

    def spawn(self, operation: Coroutine[Any, Any, Result[Any]]) -> asyncio.Task[Result[Any]]:
        """Run an operation in a task of its own, where the caller's cancellation cannot land inside an append."""
        task, running, where = asyncio.create_task(operation), self.agent._running, self._where()
        running.setdefault(where, {})[task] = self

        def forget(_: object) -> None:
            del running[where][task]
            if not running[where]:
                del running[where]

        task.add_done_callback(forget)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # a caller that left will not ask
        return task

    async def supervise(self, operation: Coroutine[Any, Any, Result[Any]]) -> Result[Any]:
        """On cancellation, stop the turn and let it record that. A call with side effects gets a moment to finish."""
        task = self.spawn(operation)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            self.interrupt()
            timer = asyncio.get_running_loop().call_later(GRACE_SECONDS, lambda: self.interrupt(effects=True))
            task.add_done_callback(lambda _: timer.cancel())
            await asyncio.wait([task])
            raise
        return task.result()

    async def _play(self) -> tuple[Assignment, BaseException | None]:
        start, turn = self.journal.start.body, self.turn
        work = Assignment(
            request=start["prompt"],
            options=start["options"],
            history=[*turn.memory, *map(Message.from_value, start["history"])] if start["history"] else turn.memory,
            instructions=start["instructions"],
            agent=start["agent"],
            plan=start["plan"] and Plan(**start["plan"]),
        )
        try:
            await self.agent._perform(Place(turn, frame=Frame(model=self.agent._default_model)), work)
        except (Halt, Exception) as halt:
            return work, halt
        return work, None


def as_fault(error: Exception) -> PlannerError:
    if isinstance(error, PlannerError):
        return error
    fault = PlannerError(f"The turn failed: {describe(error)}")
    fault.__cause__ = error
    return fault
