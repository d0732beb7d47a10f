"""Running a plain function off the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

Ended: TypeAlias = tuple[Any, BaseException | None]

_BRIEF_SECONDS = 0.0001  # the loop waits so long for a result: going to sleep and being woken would cost it as much
_IDLE_SECONDS = 0.2  # a process that exits waits so long for its idle threads


class Threads:
    """Every call gets a thread at once: a fixed pool would cap `parallel`, and hung calls would use it up."""

    def __init__(self, *, daemon: bool) -> None:
        self._daemon = daemon
        self._process = 0

    async def run(self, work: Callable[[], Any]) -> Ended:
        if self._process != os.getpid():  # a fork has none of its parent's threads
            self._idle: list[None] = []  # an item for each thread that waits for a job
            self._jobs: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
            self._process = os.getpid()
        ended: queue.SimpleQueue[Ended] = queue.SimpleQueue()
        sleepers: list[asyncio.Future[None]] = []
        self._jobs.put((contextvars.copy_context(), work, ended, sleepers))
        if not self._take_an_idle_one():
            threading.Thread(target=self._serve, daemon=self._daemon).start()
        try:
            return ended.get(timeout=_BRIEF_SECONDS)
        except queue.Empty:
            sleepers.append(asyncio.get_running_loop().create_future())
        if ended.empty():  # otherwise the thread may have looked for a sleeper already
            await sleepers[0]
        return ended.get()

    def _take_an_idle_one(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _serve(self) -> None:
        while True:
            try:
                self._do(*self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                if self._take_an_idle_one():  # otherwise a job counts on this thread
                    return

    def _do(self, context: contextvars.Context, work: Callable[[], Any], ended: Any, sleepers: list[Any]) -> None:
        try:
            result = context.run(work), None
        except BaseException as error:
            result = None, error  # type: ignore[assignment]
        self._idle.append(None)
        ended.put(result)
        for sleeper in sleepers:
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                sleeper.get_loop().call_soon_threadsafe(_wake, sleeper)


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)
