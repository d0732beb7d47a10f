"""States, actions and goals, and what an action makes of a state."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError, InDoubtError, PlannerError
from planner_core.core.values import Object, dumps

Scalar: TypeAlias = bool | int | float | str | None
Facts: TypeAlias = Mapping[str, Scalar]


@dataclass(frozen=True)
class GOAPState(Mapping[str, Any]):
    """Facts, and any other data. A fact that is missing counts as false.

    It is a mapping of its data, so that it is journaled as that data wherever it is returned.
    """

    data: Object = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.data, Mapping):
            raise ConfigError(f"A state is a GOAPState or a dict of facts, got {self.data!r:.80}.")
        object.__setattr__(self, "data", dict(self.data))

    def __getitem__(self, name: str) -> Any:
        return self.data[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def copy(self, data: Mapping[str, Any] | None = None) -> GOAPState:
        """A shallow copy, with `data` in place of all of this state's if it is given."""
        return as_state(self.data if data is None else data)

    def satisfies(self, conditions: Facts) -> bool:
        return all(fact(self, name) == value for name, value in conditions.items())


@dataclass(frozen=True)
class GOAPGoal:
    name: str
    conditions: Facts

    def __post_init__(self) -> None:
        object.__setattr__(self, "conditions", _checked(f"Goal '{self.name}': conditions", self.conditions))


@dataclass(frozen=True, eq=False)
class GOAPAction:
    """`run` is a function of the state and the caller's `args`; under an agent, it may also be a `Tool` or an agent.

    An `idempotent` function may run again after a crash or a time-out, where any other is in doubt.
    """

    name: str
    preconditions: Facts
    effects: Facts
    cost: float = 1.0
    run: Any = field(default=None, repr=False)
    _: KW_ONLY
    description: str = field(default="", repr=False)
    idempotent: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError(f"An action's name must be text that is not blank, got {self.name!r:.80}.")
        if not isinstance(self.cost, int | float) or not 0 <= self.cost < math.inf:
            raise ConfigError(f"Action '{self.name}': cost must be a finite number, 0 or more, got {self.cost!r:.80}.")
        if not (self.run is None or callable(self.run) or is_agent(self.run)):
            raise ConfigError(
                f"Action '{self.name}': run must be a function, a Tool or an agent, got {self.run!r:.80}."
            )
        for part in ("preconditions", "effects"):
            object.__setattr__(self, part, _checked(f"Action '{self.name}': {part}", getattr(self, part)))


class GOAPError(PlannerError):
    """The goal was not reached. `state` is the last one observed."""

    def __init__(self, message: str = "", state: GOAPState | None = None) -> None:
        super().__init__(message)
        self.state = state


class NoPlanError(GOAPError):
    """It is proved that no plan exists. `unreachable` are the goal's conditions that nothing can reach, if any."""

    def __init__(self, message: str = "", state: GOAPState | None = None, unreachable: Facts | None = None) -> None:
        super().__init__(message, state)
        self.unreachable = dict(unreachable or {})


class SearchLimitError(GOAPError):
    """The search budget ran out. A plan may exist."""


class ReplanLimitError(GOAPError):
    """Actions kept failing, or the world kept differing from their declared effects."""


def as_state(state: Any) -> GOAPState:
    """A state from any mapping. `GOAPState` takes one too, but its field is typed as the dict that it keeps."""
    return GOAPState(state)


def is_agent(run: object) -> bool:
    return hasattr(run, "_perform")


def fact(state: GOAPState, name: str) -> object:
    """A value that is safe to compare. Other data under a fact's name, such as an array, meets no condition."""
    value = state.data.get(name, False)
    return value if isinstance(value, Hashable) else ...


def spelled(facts: Facts) -> str:
    return ", ".join(f"{name}={dumps(value)}" for name, value in facts.items())


def observed(action: GOAPAction, before: GOAPState, report: Mapping[str, Any]) -> GOAPState:
    """The state after an action that reported a whole state, or a dict of changes. Its effects fill in the rest."""
    if isinstance(report, GOAPState):
        return GOAPState({**action.effects, **report.data})
    return GOAPState({**before.data, **action.effects, **report})


async def perform(action: GOAPAction, state: GOAPState, args: Any) -> GOAPState:
    """Call an action's function, a sync one off the event loop, and return the state that it leaves."""
    given, report = state.copy(), None
    if inspect.iscoroutinefunction(action.run):
        report = action.run(given, args)
    elif action.run is not None:
        report = await asyncio.to_thread(action.run, given, args)
    report = await awaited(report)
    if report is None:  # it may have written to the state that it was given
        report = {name: value for name, value in given.data.items() if value is not state.data.get(name, ...)}
    if not isinstance(report, Mapping):
        raise InDoubtError(
            f"Action '{action.name}' returned {report!r:.80}, which does not say what happened. "
            "Return a GOAPState, a dict of changes or None, and raise to fail."
        )
    return observed(action, state, report)


def _checked(what: str, facts: Facts) -> Facts:
    if not isinstance(facts, Mapping):
        raise ConfigError(f"{what} must be a dict such as {{'door_open': True}}, got {facts!r:.80}.")
    for name, value in facts.items():
        finite = not isinstance(value, float) or math.isfinite(value)
        if not (isinstance(name, str) and isinstance(value, Scalar) and finite):
            raise ConfigError(
                f"{what} must map names to booleans, finite numbers, text or None, got {name!r}: {value!r:.80}."
            )
    return dict(facts)
