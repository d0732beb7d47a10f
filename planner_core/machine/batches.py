"""Running the items of a list: a program's loop, or a step's `for_each`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from planner_core.core.sources import NONE, Sources
from planner_core.core.values import Json
from planner_core.events import BatchStarted, ItemFinished
from planner_core.machine.branches import NOT_HALTS, unless_never_started
from planner_core.runtime.halts import Halt, NotStarted, strongest
from planner_core.runtime.scope import Scope

T = TypeVar("T")


@dataclass(slots=True)
class Item:
    """One pass, under the plan with this `revision`. `sources` are those of its label and its error."""

    key: str
    label: str
    revision: int
    sources: Sources = NONE
    has_begun: bool = False
    has_ended: bool = False
    error: str | None = None
    output: Json = None
    call: str = ""  # what a JSON step did for it, in words

    def as_stored(self) -> tuple[str, str, bool, str | None]:
        return self.key, self.label, self.has_ended, self.error


class Batch(Generic[T]):
    """After a failure or a halt, an item that has any record runs to its end, and one with none does not start.

    An item's key is that of the `scope` and its number. `in_order` says why items cannot overlap, if they cannot.
    """

    def __init__(self, scope: Scope, in_order: str | None, size: int | None, *, has_effects: bool = True) -> None:
        self._scope, self._in_order, self._size, self._has_effects = scope, in_order, size, has_effects
        self._is_watched = has_effects and scope.caller.listener
        self._halts: dict[int, BaseException] = {}  # by item
        self._failures: dict[int, Exception] = {}
        self._stopped_at = None if scope.policy.rehearsal else scope.past.stopped_at
        self._has_stopped = self._stopped_at is not None
        self._last: int | None = None  # the last item that may run, once the list has stopped

    async def run(
        self,
        values: AsyncIterator[T],
        item_of: Callable[[T], Item],
        work: Callable[[Item, T, Scope], Awaitable[Exception | None]],
    ) -> Exception | None:
        """The earliest failure that stopped it, which `work` returns. A list of known size is taken to its end."""
        self._work = work
        scope, taken = self._scope, list[Item]()
        if self._has_effects:
            scope.emit(BatchStarted, path=scope.policy.path, size=self._size, in_order=self._in_order)
        slots = asyncio.Semaphore(scope.limits.parallel)
        async with asyncio.TaskGroup() if self._in_order else scope.side_by_side() as group:
            try:
                async for value in values:
                    number = len(taken)
                    taken.append(item := item_of(value))
                    if self._has_stopped and not self._may_finish(number):
                        if self._size is None:
                            break
                    elif self._in_order or (
                        self._has_effects and any(each.may_retrace for each in scope.policy.ledgers)
                    ):
                        await self._run_item(number, item, value)
                    else:
                        await slots.acquire()
                        task = group.create_task(self._run_item(number, item, value))
                        task.add_done_callback(lambda _: slots.release())
            except Exception as error:  # from the list itself; the group would cut the running items short
                self._failures[len(taken)], self._has_stopped = error, True
            except Halt as halt:  # a generator can make calls of its own
                self._halts[len(taken)], self._has_stopped = halt, True
        if self._halts or self._failures:
            # Whether an item with no record got its turn before the stop is chance, so none counts as run.
            if not self._in_order:
                for item in taken[max(self._last_begun(), *self._failures, -1) + 1 :]:
                    item.has_begun = item.has_ended = False
            worst = strongest(
                (self._halts[number] for number in sorted(self._halts)), after_failure=bool(self._failures)
            )
            if worst:
                raise (worst.__cause__ or worst) if isinstance(worst, NotStarted) else worst
        return self._failures[min(self._failures)] if self._failures else None

    async def run_listed(
        self: Batch[int], items: Sequence[Item], work: Callable[[Item, int, Scope], Awaitable[Exception | None]]
    ) -> Exception | None:
        """For items that are all known. `work` is given each one's number."""

        async def numbers() -> AsyncIterator[int]:
            for number in range(len(items)):
                yield number

        return await self.run(numbers(), items.__getitem__, work)

    def _may_finish(self, number: int) -> bool:
        if self._last is None:
            self._last = max(self._last_begun(), self._stopped_at or 0)
        return number <= self._last

    def _last_begun(self) -> int:
        scope, numbers = self._scope, reversed(range(self._size or 0))
        return next((number for number in numbers if scope.with_key(f"{scope.key}{number}").has_begun), -1)

    async def _run_item(self, number: int, item: Item, value: T) -> None:
        door, _, policy = self._scope
        if self._has_effects and self._scope.may_hold_calls:
            policy = policy._replace(item=item.key if policy.rehearsal else None, label=item.label)
        scope = Scope(door, item.key, policy)
        if self._in_order is None:
            if self._has_stopped and not (scope.has_begun or self._may_finish(number)):
                return
            scope = (scope.in_lane(item.key) if self._has_effects else scope).watched(partial(self._may_start, scope))
        try:
            if failure := await self._work(item, value, scope):
                self._failures[number], self._has_stopped = failure, True
                if self._in_order is None:
                    self._scope.past.stop(number)
            item.has_ended = True
        except NOT_HALTS:
            raise
        except BaseException as halt:
            self._halts[number], self._has_stopped = halt if scope.has_begun else unless_never_started(halt), True
        item.has_begun = item.has_ended or scope.has_begun
        if self._is_watched and item.has_ended:
            scope.emit(ItemFinished, path=policy.path, item=scope.past.item(item.as_stored()))

    def _may_start(self, item: Scope, _kind: str) -> None:
        if self._has_stopped and not item.has_begun:
            raise NotStarted
