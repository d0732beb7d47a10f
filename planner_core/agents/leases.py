"""Leases tell a live runner's turn from a dead one's. They guard no write: an append's number does that."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, cast

from planner_core.core.errors import ConfigError, StoreError, ThreadBusyError, describe
from planner_core.core.store import Leases, Store
from planner_core.journal import kinds
from planner_core.journal.log import Journal, from_store
from planner_core.journal.records import Line

_AN_INSTANT = 1e-6
_IDLE_SECONDS = 5


def checked_lease(seconds: Any, name: str | None, store: Store) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise ConfigError(f"lease must be a number of seconds, such as 30, got {seconds!r:.80}.")
    if name is None:
        raise ConfigError("lease needs a name, by which recover() knows this agent's turns. Pass name='...'.")
    if not isinstance(store, Leases):
        raise ConfigError(
            f"lease needs a store with the methods hold and release, and {type(store).__name__} lacks them."
        )
    return seconds


def grace(seconds: float) -> float:
    """Once the store answers again after an outage, a live runner renews a lease of this term within so long."""
    return min(seconds / 3, 5)


class LeaseRenewer:
    """An event loop in an OS thread of its own, so that leases are renewed even while a tool blocks the turn's loop.

    The thread exists only while there is something to renew, and for a moment after.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._closing = asyncio.Event()
        self._work: set[Future[None]] = set()

    def keep(self, renewals: Coroutine[Any, Any, None]) -> Future[None]:
        with self._lock:
            if self._loop is None or not (self._thread and self._thread.is_alive()):  # a fork has no threads
                self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
                self._thread = threading.Thread(None, self._serve, "leases", [self._loop, self._closing], daemon=True)
                self._thread.start()
            future = asyncio.run_coroutine_threadsafe(renewals, self._loop)
            self._work.add(future)
        future.add_done_callback(self._work.discard)
        return future

    async def aclose(self) -> None:
        with self._lock:
            if self._loop is None or self._thread is None or self._work:
                return
            self._loop.call_soon_threadsafe(self._closing.set)
            self._loop, thread = None, self._thread
        await asyncio.to_thread(thread.join)

    def _serve(self, loop: asyncio.AbstractEventLoop, closing: asyncio.Event) -> None:
        async def until_idle() -> None:
            closed = asyncio.create_task(closing.wait())
            while True:
                await asyncio.wait([closed], timeout=_IDLE_SECONDS)
                with self._lock:
                    if self._loop is not loop:
                        return
                    if not self._work:
                        self._loop = None
                        return

        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # closing it closes the store's connections on it
            runner.run(until_idle())


class Lease:
    """One runner's lease on one thread. Without a term, from the turn or from the agent, it does nothing."""

    def __init__(self, renewer: LeaseRenewer, journal: Journal, seconds: float | None) -> None:
        self._renewer, self._journal, self._seconds = renewer, journal, seconds
        self._store, self._thread_id = cast(Leases, journal.store), journal.thread_id
        self._holder = ""
        self._free_since: float | None = None
        self._renewals: Future[None] | None = None
        self._renewing = threading.Lock()

    async def take(self, start: kinds.Start, *, force: bool = False) -> bool:
        """Hold the lease until `give_up`. False if another runner's is alive."""
        if (seconds := self._term(start)) is None:
            return True
        if not await self._hold(seconds, force=force):
            return False
        if self._renewals is None or self._renewals.done():
            self._renewals = self._renewer.keep(self._keep_renewing(seconds))
        return True

    async def take_if_abandoned(self, start: kinds.Start) -> bool:
        """For one who asks again and again. A lease that is found lapsed is left for its runner to renew, at first."""
        if (seconds := self._term(start)) is None:
            return True
        if self._free_since is None:
            if await self._hold(_AN_INSTANT):
                await from_store(self._store.release(self._thread_id, self._holder))
                self._free_since = time.monotonic()
        elif time.monotonic() - self._free_since > grace(seconds):
            self._free_since = None
            return await self.take(start)
        return False

    async def give_up(self) -> None:
        """A turn that this runner leaves running gets a lapsed lease, which is what `recover` looks for."""
        if self._renewals is None:
            return
        try:
            while not self._renewing.acquire(blocking=False):  # one that landed later would bring the lease back
                await asyncio.sleep(0.01)
        finally:
            self._renewals.cancel()
        try:
            if self._journal.status == "running" and not isinstance(self._journal.broken, ThreadBusyError):
                await self._hold(_AN_INSTANT)
            else:
                await from_store(self._store.release(self._thread_id, self._holder))
        except StoreError as error:
            self._complain("given up, and will lapse", error)

    def _term(self, start: kinds.Start) -> float | None:
        seconds = start.get("lease", self._seconds)
        return seconds if seconds and isinstance(self._journal.store, Leases) else None

    async def _hold(self, seconds: float, *, force: bool = False) -> bool:
        self._holder = self._holder or os.urandom(16).hex()
        return await from_store(self._store.hold(self._thread_id, self._holder, seconds, force=force))

    async def _keep_renewing(self, seconds: float) -> None:
        is_held = True
        while True:
            await asyncio.sleep(seconds / 3 if is_held else grace(seconds) / 4)
            if not self._renewing.acquire(blocking=False):
                return
            try:
                # A recoverer may get the lease and then not the turn, which is still this runner's to keep alive.
                if not (is_held := await self._hold(seconds)) and await self._is_taken_over():
                    return  # the runner learns of it at its next append
            except StoreError as error:
                if is_held:
                    self._complain("renewed, and is being tried again", error)
                is_held = False
            finally:
                self._renewing.release()

    async def _is_taken_over(self) -> bool:
        last = self._journal.last
        texts = await from_store(self._journal.store.read(self._thread_id, last.seq + 1 if last else 0))
        return any(Line(text).record.kind == kinds.CLAIM for text in texts)

    def _complain(self, what: str, error: Exception) -> None:
        message = "The lease on thread '%s' could not be %s: %s"
        logging.getLogger("planner_core").warning(message, self._thread_id, what, describe(error))
