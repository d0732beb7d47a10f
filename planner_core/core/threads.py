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

_IDLE_SECONDS = 0.2  # a process that exits waits so long for its idle threads


class Threads:
    """Every call gets a thread at once: a fixed pool would cap `parallel`, and hung calls would use it up."""

    def __init__(self, *, daemon: bool) -> None:
        self._daemon = daemon
        self._process = 0

    def run(self, work: Callable[[], Any]) -> asyncio.Future[Ended]:
        if self._process != os.getpid():  # a fork has none of its parent's threads
            self._idle: list[None] = []  # an item for each thread that waits for a job
            self._jobs: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
            self._process = os.getpid()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((future, contextvars.copy_context(), work))
        if not self._take_an_idle_one():
            threading.Thread(target=self._serve, daemon=self._daemon).start()
        return future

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

    def _do(self, future: asyncio.Future[Ended], context: contextvars.Context, work: Callable[[], Any]) -> None:
        ended: Ended
        try:
            ended = context.run(work), None
        except BaseException as error:
            ended = None, error
        self._idle.append(None)
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            future.get_loop().call_soon_threadsafe(lambda: None if future.done() else future.set_result(ended))
