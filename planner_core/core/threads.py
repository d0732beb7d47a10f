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


class _Job:
    ended: Ended
    sleeper: asyncio.Future[None] | None = None

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work, self.context = work, contextvars.copy_context()
        self.running = threading.Lock()  # not a queue, whose time-out a signal can make endless
        self.running.acquire()


class Threads:
    """Every call gets a thread at once: a fixed pool would cap `parallel`, and hung calls would use it up."""

    def __init__(self, *, daemon: bool) -> None:
        self._daemon = daemon
        self._process = 0

    async def run(self, work: Callable[[], Any]) -> Ended:
        if self._process != os.getpid():  # a fork has none of its parent's threads
            self._idle: list[None] = []  # an item for each thread that waits for a job
            self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
            self._process = os.getpid()
        self._jobs.put(job := _Job(work))
        if not self._take_an_idle_one():
            threading.Thread(target=self._serve, daemon=self._daemon).start()
        if not job.running.acquire(timeout=_BRIEF_SECONDS):
            job.sleeper = asyncio.get_running_loop().create_future()
            if job.running.locked():  # otherwise the thread may have looked for a sleeper already
                await job.sleeper
        return job.ended

    def _take_an_idle_one(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _serve(self) -> None:
        while True:
            try:
                self._do(self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                if self._take_an_idle_one():  # otherwise a job counts on this thread
                    return

    def _do(self, job: _Job) -> None:
        try:
            job.ended = job.context.run(job.work), None
        except BaseException as error:
            job.ended = None, error
        self._idle.append(None)
        job.running.release()
        if job.sleeper is not None:
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                job.sleeper.get_loop().call_soon_threadsafe(_wake, job.sleeper)


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)
