"""One attempt at a goal: what has been observed, and what to plan next. The same with or without an agent."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from planner_core.goap.search import Search
from planner_core.goap.world import GOAPAction, GOAPError, GOAPGoal, GOAPState, fact, observed, spelled


class Attempt:
    """`setback` says why the plan in hand must be replaced, if it must."""

    def __init__(self, actions: Sequence[GOAPAction], goal: GOAPGoal, state: GOAPState, max_states: int) -> None:
        self.state = state
        self.setback: str | None = None
        self._actions, self._goal, self._max_states = list(actions), goal, max_states
        self._watched = dict.fromkeys([*goal.conditions, *(name for each in actions for name in each.preconditions)])
        self._unreliable: list[GOAPAction] = []

    @property
    def reached(self) -> bool:
        return self.state.satisfies(self._goal.conditions)

    def allows(self, action: GOAPAction | None) -> bool:
        """Whether the plan may go on with this action. None is the end of the plan."""
        if self.setback is None and action is None:
            self.setback = "the plan ended short of the goal"
        elif self.setback is None and action and not self.state.satisfies(action.preconditions):
            self.setback = f"'{action.name}' needs {spelled(action.preconditions)}"
        return self.setback is None

    def saw(self, action: GOAPAction, state: GOAPState) -> None:
        expected, self.state = observed(action, self.state, {}), state
        if changed := [name for name in self._watched if fact(state, name) != fact(expected, name)]:
            self.setback = f"'{action.name}' left {changed[0]}={fact(state, changed[0])!r:.80}"
            if not action.effects.keys().isdisjoint(changed):
                self._distrust(action)

    def failed(self, action: GOAPAction, error: str, *, for_good: bool = False) -> None:
        self.setback = f"'{action.name}' failed: {error}"
        self._distrust(action)
        if for_good:
            self._actions = [other for other in self._actions if other is not action]

    def plan(self) -> list[GOAPAction]:
        """The cheapest plan without the actions that let us down. If there is none, they return, the earliest first."""
        for forgiven in range(len(self._unreliable)):
            with contextlib.suppress(GOAPError):
                return self._search([action for action in self._actions if action not in self._unreliable[forgiven:]])
        return self._search(self._actions)

    def _search(self, actions: Sequence[GOAPAction]) -> list[GOAPAction]:
        return Search(actions, self._goal, self.state, self._max_states).plan()

    def _distrust(self, action: GOAPAction) -> None:
        self._unreliable = [*(other for other in self._unreliable if other is not action), action]
