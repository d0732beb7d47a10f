"""Getting a turn's events to those who watch it."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from typing import Any

from planner_core.agents.logs import log_listener
from planner_core.agents.runner import Move, Runner
from planner_core.core.clock import Clock
from planner_core.core.errors import describe
from planner_core.events import Event, Listener, ResponseStream, Stamped, WorkFinished, WorkStarted, detailed
from planner_core.result import Result

_log = logging.getLogger("planner_core")


class Audience:
    """Listeners, sync or async, each of which gets the events in order. A listener's error never fails the turn."""

    def __init__(self, listeners: Sequence[Listener], thread_id: str, clock: Clock) -> None:
        self.wanting_spans = [listener for listener in listeners if isinstance(listener, detailed)]
        self._listeners = listeners
        self._thread_id = thread_id
        self._clock = clock
        self._delivery: asyncio.Task[None] | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Stamped):
            event.time, event.thread_id = self._clock.time(), self._thread_id
        for listener in self.wanting_spans if isinstance(event, WorkStarted | WorkFinished) else self._listeners:
            try:
                if inspect.isawaitable(outcome := listener(event)):
                    self._delivery = asyncio.create_task(_deliver(self._delivery, outcome))
            except Exception as error:
                _complain(error)

    async def drain(self) -> None:
        if self._delivery is not None:
            await self._delivery


async def _deliver(earlier: asyncio.Task[None] | None, delivery: Awaitable[object]) -> None:
    if earlier is not None:
        await earlier
    try:
        await delivery
    except Exception as error:
        _complain(error)


def _complain(error: Exception) -> None:
    _log.warning("A listener failed, and the turn goes on: %s", describe(error))


async def observed(
    runner: Runner, move: Move, on_event: Listener | None, stream: Listener | None = None, *, text: bool = False
) -> Result[Any]:
    """Make a move with its events going to the listeners, the last of them being the result."""
    agent = runner.agent
    log = log_listener(agent.verbose, runner.journal.thread_id) if agent.verbose else None
    listeners = [listener for listener in (agent._on_event, on_event, stream, log) if listener is not None]
    if not listeners:
        return agent._typed(await move())
    audience = runner.caller.listener = Audience(listeners, runner.journal.thread_id, agent._clock)
    runner.caller.wants_spans = bool(audience.wanting_spans)
    response = ResponseStream(audience)
    # Models stream only for someone who is shown the text, and only if no check must see all of it first.
    if (text or on_event is not None) and not any(each._check_output for each in (agent, *agent._speakers().values())):
        runner.caller.response = response
    try:
        result = agent._typed(await move())
        response.update(result.response, final=True)
        audience(result)
        return result
    finally:
        await audience.drain()


async def events_of(
    runner: Runner, operation: Callable[[Listener], Coroutine[Any, Any, Result[Any]]]
) -> AsyncGenerator[Event, None]:
    """An operation's events. Leaving early cancels the turn, but a call with side effects finishes and is recorded."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    task = runner.spawn(operation(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (event := await queue.get()) is not None:
            yield event
        task.result()
    finally:
        if not task.done():
            runner.interrupt()
            await asyncio.wait([task])


async def detach(runner: Runner, operation: Coroutine[Any, Any, Result[Any]]) -> None:
    """Leave an operation running. An error is raised until the turn is under way, and logged after that."""
    task, under_way = runner.spawn(operation), asyncio.create_task(runner.under_way.wait())
    task.add_done_callback(lambda _: under_way.cancel())

    def log_fault(_: object) -> None:
        if runner.under_way.is_set() and not task.cancelled() and (error := task.exception()):
            _log.warning("The turn on thread '%s' has failed: %s", runner.journal.thread_id, describe(error))

    task.add_done_callback(log_fault)
    await asyncio.wait([under_way])
    if not runner.under_way.is_set():
        task.result()
