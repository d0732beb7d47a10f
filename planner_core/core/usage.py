"""Token counts and cost. What a provider did not report, or has no price, is None and never zero."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import Field

from planner_core.core.values import Data, Object


class Tokens(NamedTuple):
    """One call's counts. Input includes what was read from and written to the cache; output includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


FIGURES = (*Tokens._fields, "cost")


class Charge(NamedTuple):
    """A call that was paid for, and gave no reply. `model` names it, if it is not the one that was asked."""

    tokens: Tokens
    model: str | None = None
    refused: bool = False


@dataclass(frozen=True, slots=True)
class Price:
    """The price of a million tokens. Cache reads and writes cost as much as other input unless they are given."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __call__(self, tokens: Tokens) -> float | None:
        if tokens.input_tokens is None or tokens.output_tokens is None:
            return None
        total = tokens.input_tokens * self.input + tokens.output_tokens * self.output
        for count, price in ((tokens.cached_tokens, self.cached), (tokens.cache_write_tokens, self.cache_write)):
            if count and price is not None:
                total += count * (price - self.input)
        return total / 1_000_000


class Usage(Data):
    """The model calls of one turn, workers included. A sum is None if any of its parts is unknown."""

    calls: int = 0
    input_tokens: int | None = 0
    cached_tokens: int | None = 0
    cache_write_tokens: int | None = 0
    output_tokens: int | None = 0
    reasoning_tokens: int | None = 0
    cost: float | None = 0.0
    by_role: dict[str, Usage] = Field(default_factory=dict)
    by_model: dict[str, Usage] = Field(default_factory=dict)
    by_step: dict[str, Usage] = Field(default_factory=dict)

    def __str__(self) -> str:
        read, written = ("unknown" if n is None else f"{n:,}" for n in (self.input_tokens, self.output_tokens))
        cost = "unknown" if self.cost is None else f"{self.cost:.4f}"
        return f"{self.calls} model call{'s' * (self.calls != 1)}, {read} tokens in, {written} out, cost {cost}"


def add_up(calls: Sequence[Mapping[str, Any]]) -> Usage:
    """The usage of some model records, given their bodies."""
    total = _sums(calls)
    parts: Object = {}
    for aspect in ("role", "model", "step"):
        groups = defaultdict(list)
        for call in calls:
            if call[aspect] is not None:
                groups[call[aspect]].append(call)
        parts[f"by_{aspect}"] = {
            name: total if len(some) == len(calls) else _sums(some) for name, some in groups.items()
        }
    return Usage(**total, **parts)


def _sums(calls: Sequence[Mapping[str, Any]]) -> Object:
    sums: Object = {"calls": len(calls)}
    usages = [call["usage"] for call in calls]
    for name in FIGURES:
        try:
            sums[name] = sum(map(itemgetter(name), usages))
        except (KeyError, TypeError):  # it was not reported
            sums[name] = None
    return sums
