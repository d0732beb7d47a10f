"""A reply that a node asked for with `Run.next_move`, and what becomes of its tool calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from planner_core.core.errors import ConfigError
from planner_core.core.messages import ToolCall
from planner_core.machine.loop import ToolLoop
from planner_core.result import StepResult
from planner_core.runtime.conversation import Excerpt
from planner_core.runtime.scope import Scope


class Move:
    """Results join the conversation together, in the order of the calls, so no prompt depends on which was quicker."""

    def __init__(self, loop: ToolLoop, first: int) -> None:
        self._loop = loop
        self._calls = loop.conversation.unanswered()
        self._first = first  # the number of its first call
        self.next_number = first + len(self._calls)
        self._taken: dict[str, tuple[StepResult, Scope] | None] = {}

    def offers(self, call: ToolCall) -> bool:
        return call in self._calls and call.id not in self._taken

    def take(self, call: ToolCall, scope: Scope, home: str) -> Callable[[], Awaitable[StepResult]]:
        self._taken[call.id] = None
        return partial(self._carry_out, call, scope, home)

    async def _carry_out(self, call: ToolCall, scope: Scope, home: str) -> StepResult:
        result = await self._loop.carry_out(call, f"c{self._first + self._calls.index(call)}", scope, home)
        self._taken[call.id] = result, scope
        return result

    def close(self) -> None:
        """Give every call a result: providers refuse a conversation in which one has none."""
        if None in self._taken.values():
            raise ConfigError("A model was asked before a run.carry_out had finished. Await each one first.")
        calls, self._calls = self._calls, []
        for call in calls:
            if taken := self._taken.get(call.id):
                self._loop.tell_result(call, *taken)
            else:
                self._loop.conversation.give(call, Excerpt(call.id, "Not run."), is_error=True)
