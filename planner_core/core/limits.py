"""What one turn may spend, and why it may stop."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from planner_core.core.errors import ConfigError


class StopReason(enum.StrEnum):
    """Why a turn has the status `stopped`. Most are the `Limits` of the same name."""

    MODEL_CALLS = "model_calls"
    STEPS = "steps"
    REPLANS = "replans"
    TOKENS = "tokens"
    COST = "cost"
    SECONDS = "seconds"
    INVALID_PLAN = "invalid_plan"
    INVALID_OUTPUT = "invalid_output"
    NO_PROGRESS = "no_progress"
    VISITS = "visits"
    PROMPT_CHARS = "prompt_chars"
    MODEL_FAULT = "model_fault"  # only a worker stops so, and its step then fails


@dataclass(frozen=True)
class Limits:
    """Limits for one turn, workers included. `seconds` leaves out pauses, and `cost` needs a price for each model.

    As `run(limits=...)` or a worker's, only the fields that were given count.
    """

    model_calls: int = 100
    steps: int = 50_000
    replans: int = 10
    parallel: int = 8
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    visits: int = 100_000
    prompt_chars: int | None = None

    def __new__(cls, *by_position: object, **by_name: object) -> Limits:
        limits = super().__new__(cls)
        names = [*list(cls.__dataclass_fields__)[: len(by_position)], *by_name]
        object.__setattr__(limits, "_given", names)
        return limits

    def _as_given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in vars(self)["_given"]}

    def _as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __post_init__(self) -> None:
        for name, value in self._as_given().items():
            if value is None and name in ("tokens", "cost", "seconds", "prompt_chars"):
                continue
            kind = int | float if name in ("cost", "seconds") else int
            least = 1 if name in ("parallel", "prompt_chars") else 0
            if isinstance(value, bool) or not isinstance(value, kind) or not least <= value < math.inf:
                whole = "whole " if kind is int else ""
                raise ConfigError(f"Limits.{name} must be a {whole}number of at least {least}, got {value!r}.")

    def replace(self, **changes: float | None) -> Limits:
        """The same limits but for these: `run(..., limits=agent.limits.replace(seconds=100))`."""
        if unknown := changes.keys() - (known := self.__dataclass_fields__).keys():
            raise ConfigError(f"There is no limit '{min(unknown)}'. The limits are: {', '.join(known)}.")
        given: dict[str, Any] = self._as_given() | changes
        return Limits(**given)


recorded_limits = lru_cache(64, typed=True)(Limits)  # most turns have the same, which are then checked once
