"""`GOAPPlanner`."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from planner_core.core.doubt import leaves_doubt
from planner_core.core.errors import ConfigError, InDoubtError, describe
from planner_core.core.tool import Tool
from planner_core.core.values import Object, dumps
from planner_core.goap.attempt import Attempt
from planner_core.goap.quick import QuickSearch
from planner_core.goap.search import Search
from planner_core.goap.strategy import Nodes
from planner_core.goap.world import (
    GOAPAction,
    GOAPError,
    GOAPGoal,
    GOAPState,
    ReplanLimitError,
    Scalar,
    as_state,
    is_agent,
    perform,
    spelled,
)
from planner_core.machine.run import Run
from planner_core.machine.table import Strategy

State: TypeAlias = Mapping[str, Any]


class GOAPPlanner:
    """Finds the cheapest way to a goal. `max_states` bounds each search, and with it time and memory.

    With `optimal=False` it takes the first way that it finds, which solves far larger problems but may cost more.
    """

    def __init__(
        self, actions: Iterable[GOAPAction], goal: GOAPGoal, *, max_states: int = 500_000, optimal: bool = True
    ) -> None:
        self.actions = _checked("actions", actions)
        self.goal = goal
        self.max_states = max_states
        self.optimal = optimal
        if not isinstance(goal, GOAPGoal):
            raise ConfigError(f"goal must be a GOAPGoal, got {goal!r:.80}.")
        if not isinstance(max_states, int) or max_states < 1:
            raise ConfigError(f"max_states must be a positive whole number, got {max_states!r:.80}.")
        if not isinstance(optimal, bool):
            raise ConfigError(f"optimal must be True or False, got {optimal!r:.80}.")
        names = [action.name for action in self.actions]
        if len(set(names)) < len(names):
            raise ConfigError(f"Two actions are named '{Counter(names).most_common(1)[0][0]}'. Give each its own name.")

    def plan(self, state: State) -> list[GOAPAction]:
        """Actions that lead to the goal; none if it holds. If `optimal`, the cheapest, and the fewest among those."""
        return self._find_plan(self.actions, as_state(state))

    def _find_plan(self, actions: Sequence[GOAPAction], state: GOAPState) -> list[GOAPAction]:
        search = Search if self.optimal else QuickSearch
        return search(actions, self.goal, state, self.max_states).plan()

    async def execute(
        self, plan: Iterable[GOAPAction], state: State, args: Any = None, *, max_replans: int = 10
    ) -> GOAPState:
        """Run a plan, replacing it when an action fails or the world differs. Returns a state that meets the goal."""
        todo = deque(_checked("plan", plan))
        if not isinstance(max_replans, int) or max_replans < 0:
            raise ConfigError(f"max_replans must be a whole number, 0 or more, got {max_replans!r:.80}.")
        for action in (*todo, *self.actions):
            if isinstance(action.run, Tool) or is_agent(action.run):
                raise ConfigError(
                    f"Action '{action.name}' is run by a tool or an agent, which needs the engine. "
                    "Use PlanAndExecuteAgent(strategy=planner.as_strategy())."
                )
        attempt = Attempt(self.actions, self.goal, as_state(state), self._find_plan)
        replans, cause = 0, None
        while not attempt.reached:
            if not attempt.allows(todo[0] if todo else None):
                if replans == max_replans:
                    setback = str(attempt.setback).rstrip(".")
                    message = f"{setback}. '{self.goal.name}' was not reached in max_replans={replans}."
                    raise ReplanLimitError(message, attempt.state) from cause
                try:
                    todo = deque(await asyncio.to_thread(attempt.plan))
                except GOAPError as error:
                    raise error from cause
                replans, cause, attempt.setback = replans + 1, None, None
            action = todo.popleft()
            try:
                attempt.saw(action, await perform(action, attempt.state, args))
            except Exception as error:
                if not action.idempotent and leaves_doubt(error):
                    raise InDoubtError(
                        f"Action '{action.name}' may have had its effects, and is not idempotent, so it is not run "
                        f"again. Find out what happened, and plan from there. {describe(error)}"
                    ) from error
                attempt.failed(action, describe(error))
                cause = error
        return attempt.state

    def execute_sync(
        self, plan: Iterable[GOAPAction], state: State, args: Any = None, *, max_replans: int = 10
    ) -> GOAPState:
        """`execute`, for code that has no event loop."""
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise ConfigError("execute_sync was called inside an event loop. Use `await planner.execute(...)`.")
        return asyncio.run(self.execute(plan, state, args, max_replans=max_replans))

    def as_strategy(
        self,
        state: State | Callable[[Run], State | Awaitable[State]] | None = None,
        *,
        answer: Callable[[GOAPState], Any] | None = None,
    ) -> Strategy:
        """This planner in place of an agent's plan and replan phases.

        `state` is where each turn starts, or a function that tells it; the user's message is added as "request".
        `answer` makes the response from the last state, which is otherwise the response itself. Either may be async.
        """
        first = state if callable(state) else as_state({} if state is None else state)
        return Nodes(self.actions, self.goal, self._find_plan, first, answer).strategy()

    def as_tool(self, name: str = "find_plan", description: str | None = None) -> Tool:
        """A tool with which a model can ask for a plan. It runs no action."""
        parts = [self.goal.conditions, *(part for a in self.actions for part in (a.preconditions, a.effects))]
        values: dict[str, dict[str, None]] = {}
        for fact, value in (atom for part in parts for atom in part.items()):
            values.setdefault(fact, {})["true | false" if isinstance(value, bool) else dumps(value)] = None
        known = "; ".join(f"{fact}: {' | '.join(options)}" for fact, options in values.items())

        def find_plan(facts: dict[str, Scalar]) -> Object:
            if unknown := facts.keys() - values.keys():
                raise ConfigError(f"There is no fact '{min(unknown)}'. The facts are: {known}.")
            plan = self.plan(facts)
            return {"actions": [action.name for action in plan], "cost": sum(action.cost for action in plan)}

        which = "The cheapest actions" if self.optimal else "Actions, not always the cheapest,"
        purpose = description or f"{which} that reach '{self.goal.name}' ({spelled(self.goal.conditions)})."
        usage = f"Give the facts as they are now; one left out is false. The facts are: {known}."
        about = f"{purpose} {usage}"
        return Tool(name, about, function=find_plan, read_only=True, trusted=True, accepts_untrusted=True)


def _checked(argument: str, actions: Iterable[GOAPAction]) -> tuple[GOAPAction, ...]:
    if isinstance(actions, Iterable):
        actions = tuple(actions)
        if all(isinstance(action, GOAPAction) for action in actions):
            return actions
    raise ConfigError(f"{argument} must be a list of GOAPAction, got {actions!r:.80}.")
