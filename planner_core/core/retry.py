"""Trying again after a passing fault."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from planner_core.core.clock import SYSTEM_CLOCK, Clock

T = TypeVar("T")

FIRST_WAIT = 0.5
LONGEST_WAIT = 8.0
LONGEST_RETRY_AFTER = 120  # a server that asks for more is not waited for


async def retrying(
    call: Callable[[], Awaitable[T]], retries: int, passing: Callable[[Exception], bool], clock: Clock = SYSTEM_CLOCK
) -> T:
    """Call, and after a passing fault call again: when it says to (`retry_after`), or after a jittered back-off."""
    backoff = FIRST_WAIT
    for _ in range(retries):
        try:
            return await call()
        except Exception as error:
            asked = getattr(error, "retry_after", None)
            if not passing(error) or (isinstance(asked, int | float) and asked > LONGEST_RETRY_AFTER):
                raise
        await clock.sleep(asked if isinstance(asked, int | float) else random.uniform(0, backoff))
        backoff = min(2 * backoff, LONGEST_WAIT)
    return await call()


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that an HTTP response asks its client to wait."""
    from email.utils import mktime_tz, parsedate_tz  # slow to import, and seldom needed

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        text = headers.get(name, "")
        try:
            seconds = float(text) * unit
        except ValueError:
            date = parsedate_tz(text)
            seconds = mktime_tz(date) - time.time() if date else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
