"""What a node can do to the outside world. Each call gets the same key every time that the node runs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError
from planner_core.core.sources import NONE, Source, Sources
from planner_core.core.tool import Tool
from planner_core.core.values import Json, as_text, to_value
from planner_core.machine.branches import Branch, run_all
from planner_core.machine.loop import ToolLoop
from planner_core.machine.progress import Progress
from planner_core.machine.workers import Task, delegate, previewed, tools_of, use_tool
from planner_core.plan.output import OutputType
from planner_core.runtime.conversation import Conversation
from planner_core.runtime.halts import StruckOut
from planner_core.runtime.passage import Proposal
from planner_core.runtime.scope import Scope


class NodeCalls:
    """The half of `Run` that acts. `scope` is that of the node that is running."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.scope = progress.home
        self.announced: set[Tool] = set()  # those of the plans that were written before any outside text was read
        self.called: set[Source] = set()  # by the nodes themselves
        # The node's task and each branch of a `gather` count their own calls, so no key depends on which is quicker.
        self._scopes: dict[object, Iterator[Scope] | None] = {}

    def ask(
        self, prompt: str, *, output_type: Any = None, system: str = "", role: str = "replanner"
    ) -> Coroutine[Any, Any, Any]:
        """Ask a model for text, or for a value of `output_type`. Usage is reported under `role`.

        The role "planner" uses the planner model, "executor" the agent model, and any other the replanner model.
        """
        scope, config = self.next_scope(), self.progress.config
        text = as_text(to_value(prompt))
        output = None if output_type is None else OutputType(output_type)
        loop = ToolLoop(
            role,
            config.model(role),
            config.system(system),
            config.prompts,
            Conversation(),
            output=output,
            own=(*config.own, system, text),
        )
        loop.conversation.say(text)

        async def answer() -> Any:
            value = await loop.answer(scope)
            return output.parse(value) if output else value

        return self._awaited_here(answer)

    def call(self, tool: str | Tool, /, **args: Any) -> Coroutine[Any, Any, Json]:
        """Call a tool, or one of the agent's by name. A failure raises `StepError`."""
        if not isinstance(tool, str | Tool):
            raise ConfigError(f"run.call takes a Tool or a tool's name, got {tool!r:.80}. Put @tool above a function.")
        name, found = (tool.name, tool) if isinstance(tool, Tool) else (tool, self.progress.config.tools.get(tool))
        sources = dict.fromkeys(args, self.node_sources) if self.node_sources else {}
        work = partial(use_tool, proposal=Proposal(name, found, to_value(args), sources))
        return self._awaited_here(partial(previewed, work, self._chosen_here(found), found))

    def delegate(self, worker: str, task: str) -> Coroutine[Any, Any, Json]:
        """Give a task to one of the agent's workers, by name. A failure raises `StepError`."""
        if not isinstance(worker, str):
            raise ConfigError(f"run.delegate takes a worker's name, got {worker!r:.80}.")
        found, given = self.progress.config.workers.get(worker), Task(as_text(to_value(task)), self.node_sources)
        return self._awaited_here(partial(delegate, self._chosen_here(found), worker, found, given))

    async def gather(self, *calls: Awaitable[Any]) -> list[Any]:
        """Await calls, or chains of calls, side by side. Each finishes before a pause or a failure unwinds."""
        outputs: list[Any] = [None] * len(calls)
        _, key, policy = self.next_scope()
        name, scope = key.rpartition("/")[2], self.scope._replace(policy=policy)

        async def collect(index: int, scope: Scope) -> None:
            with self.calls_under(scope.numbered(f"{name}:{index + 1}:")):
                outputs[index] = await calls[index]

        await run_all([Branch(scope, partial(collect, n), lane=f"{key}:{n + 1}") for n in range(len(calls))])
        return outputs

    async def remember(self, compute: Callable[[], Any]) -> Json:
        """Compute a value once, such as the time or a costly search; a resume or replay gets the recorded one."""

        async def value() -> Json:
            with self.calls_under(None):  # a rerun skips this, and would not meet a call made here
                return to_value(await awaited(compute()))

        return await self.next_scope().remember(value)

    # The rest is not public.

    @property
    def node_sources(self) -> Sources:
        """No value can be followed through a node's Python. So under quarantine, all that it passes on is untrusted."""
        is_untrusted = self.scope.policy.gate.quarantine
        return frozenset([Source("node", "node", self.scope.key, trusted=False)]) if is_untrusted else NONE

    def announcing(self, scope: Scope) -> Scope:
        gate = scope.policy.gate
        return scope.with_gate(announced=gate.announced | self.announced) if gate.unplanned else scope

    def _chosen_here(self, target: Any) -> Scope:
        """No model chooses a node's own call, so it is as good as a plan that names its tool or worker."""
        if target is not None:
            self.called.add(Source(target.name, target.name, None, trusted=False))
            self.announced.update(() if self.scope.policy.gate.exposed else tools_of(target))
        return self.announcing(self.next_scope().counted().chosen_after(self.node_sources))

    def next_scope(self) -> Scope:
        """Taken when a call is made and not when it is awaited, so that gathered calls keep their keys."""
        return next(self._own_scopes())

    @contextmanager
    def calls_under(self, scopes: Iterator[Scope] | None) -> Iterator[None]:
        """Give the current task's calls these scopes; with None, refuse them."""
        task = asyncio.current_task()
        outer, self._scopes[task] = self._scopes.get(task), scopes
        try:
            yield
        finally:
            self._scopes[task] = outer

    def _own_scopes(self) -> Iterator[Scope]:
        if (scopes := self._scopes.get(asyncio.current_task())) is None:
            raise ConfigError(
                "A node used its Run inside remember(), or in a task of its own, and could not be resumed. "
                "Make the call in the node itself, or under run.gather(...)."
            )
        return scopes

    async def _awaited_here(self, work: Callable[[], Awaitable[Any]]) -> Any:
        self._own_scopes()  # any other task could outlive a pause
        try:
            return await work()
        except StruckOut:
            self.progress.verdict = "failed"  # if the node catches it, and does not vouch for its work
            raise
