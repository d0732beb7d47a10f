"""Naming a node's calls, so that each gets the same key on every rerun."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from planner_core.errors import ConfigError


class CallNames:
    """The node's task and each branch of a `gather` count their own calls, so no name depends on which is quicker."""

    def __init__(self) -> None:
        self._by_task: dict[object, Iterator[str] | None] = {}

    def own(self) -> Iterator[str]:
        """The names of the current task's next calls, if it may make any."""
        if (names := self._by_task.get(asyncio.current_task())) is None:
            raise ConfigError(
                "A node used its Run inside remember(), or in a task of its own, and could not be resumed. "
                "Make the call in the node itself, or under run.gather(...)."
            )
        return names

    @contextmanager
    def under(self, prefix: str | None) -> Iterator[None]:
        """Number the current task's calls after this prefix; with None, refuse them."""
        task = asyncio.current_task()
        outer = self._by_task.get(task)
        self._by_task[task] = None if prefix is None else (f"{prefix}{number}" for number in itertools.count(1))
        try:
            yield
        finally:
            self._by_task[task] = outer
