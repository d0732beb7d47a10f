"""Calls through one adapter share a server's `Retry-After`, and then go at the rate that it was seen to take."""

from __future__ import annotations

import asyncio
import math
import time
import weakref
from collections.abc import Awaitable, Callable

from planner_core.core.errors import ProviderError
from planner_core.core.messages import Reply, Request
from planner_core.core.retry import LONGEST_RETRY_AFTER

_LONGEST_ROUND = 1.0
_PATIENCE = 3  # waits in a row after which the server took no call at all


class Pace:
    """After a wait, calls are let through in rounds: one more than the server took before, then ever more.

    A call that is refused in a queue that moves goes back into it, at no cost to the engine's few retries. Any other
    refusal is raised, so a server that takes nothing still fails every call.
    """

    def __init__(self) -> None:
        self._round = 0.0  # its length in seconds; none while calls go freely
        self._round_ends = 0.0
        self._room = math.inf  # for calls in this round
        self._taken = 0  # calls that were sent and not refused, since the last wait
        self._refused: list[weakref.ref[Request]] = []  # in this round
        self._idle_waits = 0
        self._queued = 0

    @property
    def is_waiting(self) -> bool:
        return self._room < 1 and time.monotonic() < self._round_ends

    async def send(self, request: Request, call: Callable[[], Awaitable[Reply]]) -> Reply:
        if not self._queued and [refused() is request for refused in self._refused] == [True]:
            self._go_freely()  # the only call that was refused is back: the engine has waited, by its own clock
        while True:
            has_queued = await self._enter()
            try:
                return await call()
            except ProviderError as error:
                if not error.retryable or not error.retry_after or error.retry_after > LONGEST_RETRY_AFTER:
                    raise
                self._hold(request, error.retry_after)
                if self._idle_waits >= _PATIENCE or not (has_queued or self._queued):
                    raise

    async def _enter(self) -> bool:
        """Wait for room, and say whether there was any wait."""
        has_queued = False
        while True:
            now = time.monotonic()
            if self._round and now >= self._round_ends:
                self._next_round(now)
            if self._room >= 1:
                self._room -= 1
                self._taken += 1
                return has_queued
            has_queued = True
            self._queued += 1
            try:
                await asyncio.sleep(self._round_ends - now)
            finally:
                self._queued -= 1

    def _hold(self, request: Request, seconds: float) -> None:
        self._round = min(seconds, _LONGEST_ROUND)
        self._round_ends = max(self._round_ends, time.monotonic() + seconds)
        self._room = 0
        self._taken = max(self._taken - 1, 0)
        self._refused.append(weakref.ref(request))

    def _next_round(self, now: float) -> None:
        if self._room >= 1 or now > self._round_ends + LONGEST_RETRY_AFTER:  # the rush is over
            self._go_freely()
        elif self._refused:
            self._idle_waits = 0 if self._taken else self._idle_waits + 1
            self._room = self._taken + 1 if self._idle_waits < _PATIENCE else math.inf
            self._taken, self._refused = 0, []
        else:
            self._room = max(self._taken, 1)
        self._round_ends = now + self._round

    def _go_freely(self) -> None:
        self._round, self._round_ends, self._room = 0.0, 0.0, math.inf
        self._taken, self._refused, self._idle_waits = 0, [], 0
