"""`check_input` and `check_output`: the caller's functions from text to text, which raise to refuse."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError, StepError
from planner_core.core.values import Json

Check: TypeAlias = Callable[[str], str | Awaitable[str]]


async def checked(check: Check | None, text: str) -> str:
    passed = text if check is None else await awaited(check(text))
    if not isinstance(passed, str):
        raise ConfigError(f"A check must return the text to use, or raise. This one returned {type(passed).__name__}.")
    return passed


def output_after(text: str, *, is_typed: bool) -> Json:
    """A response that is a value is checked as JSON. The value follows any change, or it would leak what was hidden."""
    try:
        return json.loads(text)
    except ValueError:
        if not is_typed:
            return None  # the text alone is left
        raise StepError("check_output was given a value as JSON, and must return JSON.") from None


def refused_by(option: str, refusal: Exception) -> str:
    """Without the error's message, which may quote what was refused."""
    return f"The text was refused by {option} ({type(refusal).__name__})."
