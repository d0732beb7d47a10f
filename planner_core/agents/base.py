"""The methods that callers use, on either agent class."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Any, Generic, Literal, Self, Unpack, overload

from planner_core.agents import arguments, keeping
from planner_core.agents.arguments import Attachable
from planner_core.agents.batch import run_batch
from planner_core.agents.member import Member
from planner_core.agents.opening import Opening
from planner_core.agents.options import RunOptions
from planner_core.agents.recovery import recover
from planner_core.agents.streaming import detach, events_of, observed
from planner_core.agents.thread import Thread
from planner_core.agents.updates import Updates
from planner_core.core.errors import ConfigError, StepError
from planner_core.core.limits import Limits
from planner_core.core.messages import Message
from planner_core.core.signatures import ToolContext
from planner_core.core.store import ThreadInfo
from planner_core.core.tool import Tool
from planner_core.core.usage import Usage
from planner_core.core.values import Object
from planner_core.events import Event, Listener
from planner_core.machine.workers import WorkerTool
from planner_core.plan.graph import Plan
from planner_core.result import Output, Result, Status


class BaseAgent(Member, Generic[Output]):
    async def run(
        self,
        user_input: str,
        user_id: str | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        thread_id: str | None = None,
        turn_id: str | None = None,
        plan: Plan | Object | None = None,
        deps: Any = None,
        variables: Mapping[str, Any] | None = None,
        instructions: str | None = None,
        history: Iterable[Message | Mapping[str, str]] | None = None,
        limits: Limits | None = None,
        on_event: Listener | None = None,
        section: str | None = None,
        nodes: Any = None,
        inputs: Mapping[str, Any] | None = None,
        attachments: Iterable[Attachable] | None = None,
        tools: Iterable[str] | None = None,
        may_reply: bool = True,
    ) -> Result[Output]:
        """Run one turn. A repeated `turn_id` returns that turn's result, or resumes it."""
        opening = Opening(
            user_input,
            user_id,
            config,
            thread_id,
            turn_id,
            plan,
            variables,
            instructions,
            history,
            limits,
            section,
            inputs,
            attachments,
            tools,
            may_reply,
        )
        runner, move = await opening.prepare(self, deps, nodes)
        return await runner.supervise(observed(runner, move, on_event))

    async def start(
        self,
        user_input: str,
        user_id: str | None = None,
        config: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Thread[Output]:
        """Begin a turn, with `run`'s options, and return once it is in the store. It goes on without its caller."""
        arguments.refuse_unknown(options, self.run)
        rest: dict[str, Any] = dict(options)
        deps, on_event, nodes = (rest.pop(name, None) for name in ("deps", "on_event", "nodes"))
        runner, move = await Opening(user_input, user_id, config, **rest).prepare(self, deps, nodes, kept=True)
        await detach(runner, observed(runner, move, on_event))
        journal, earlier = runner.journal, None
        if journal.ended and rest.get("turn_id") is not None:
            await (latest := journal.afresh()).load()
            earlier = journal.start.seq if latest.last and latest.last.turn > journal.start.turn else None
        return Thread(self, journal.thread_id, user_id, deps, nodes, on_event, earlier)

    async def recover(self, deps: Callable[[ThreadInfo], Any] | None = None) -> list[Result[Output]]:
        """Resume this agent's turns whose runners have died, and return their results. Live turns are left alone."""
        return await recover(self, arguments.checked_function("deps", deps))

    def run_sync(
        self,
        user_input: str,
        user_id: str | None = None,
        config: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[Output]:
        """`run`, for code that has no event loop."""
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise ConfigError("run_sync was called inside an event loop. Use `await agent.run(...)`.")
        results: list[Result[Output]] = []

        async def run() -> None:  # asyncio.run takes the repr of what this returns, which is slow for a large result
            results.append(await self.run(user_input, user_id, config, **options))

        asyncio.run(run())
        return results[0]

    @overload
    def stream(
        self,
        user_input: str,
        user_id: str | None = None,
        config: Mapping[str, Any] | None = None,
        stream_mode: Literal["updates", "values"] = "updates",
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[dict[str, Any], None]: ...

    @overload
    def stream(
        self,
        user_input: str,
        user_id: str | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        stream_mode: Literal["events"],
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Event, None]: ...

    @overload
    def stream(
        self,
        user_input: str,
        user_id: str | None,
        config: Mapping[str, Any] | None,
        stream_mode: Literal["events"],
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Event, None]: ...

    async def stream(
        self,
        user_input: str,
        user_id: str | None = None,
        config: Mapping[str, Any] | None = None,
        stream_mode: Literal["updates", "values", "events"] = "updates",
        *,
        deps: Any = None,
        on_event: Listener | None = None,
        nodes: Any = None,
        **options: Any,
    ) -> AsyncGenerator[Any, None]:
        """Run one turn, with `run`'s options, and yield what happens. Leaving early cancels the turn."""
        arguments.one_of("stream_mode", stream_mode, ("updates", "values", "events"))
        arguments.refuse_unknown(options, self.run)
        runner, move = await Opening(user_input, user_id, config, **options).prepare(self, deps, nodes)
        text = stream_mode == "events"
        events = events_of(runner, lambda listener: observed(runner, move, on_event, listener, text=text))
        updates = Updates(user_input, user_id, by_wave=self._options().get("replan") == "every_step")
        if stream_mode == "values":
            yield dict(updates.state)
        async with contextlib.aclosing(events):
            async for event in events:
                if stream_mode == "events":
                    yield event
                    continue
                for update in updates.after(event):
                    if stream_mode == "updates":
                        yield update
                    elif None not in update.values():
                        yield dict(updates.state)

    async def batch(
        self,
        inputs: Iterable[str | Mapping[str, Any]],
        user_id: str | None = None,
        *,
        parallel: int = 5,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> list[Result[Output]]:
        """Run each input, text or a dict of `run` arguments, and return the results in the same order.

        An item that fails gets a `failed` result. `on_progress(finished, total)` is called after each.
        """
        return await run_batch(self.run, inputs, user_id, parallel, on_progress)

    def thread(
        self,
        thread_id: str,
        *,
        user_id: str | None,
        deps: Any = None,
        on_event: Listener | None = None,
        nodes: Any = None,
    ) -> Thread[Output]:
        arguments.checked_owner(thread_id, user_id)
        return Thread(self, thread_id, user_id, deps, nodes, on_event)

    async def threads(
        self,
        *,
        user_id: str | EllipsisType = ...,
        status: Status | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[ThreadInfo]:
        """The threads of one user, or of all, the latest first. A page starts `after` a thread's `cursor`."""
        return await keeping.listing(self.store, user_id, status, limit, after)

    async def usage(
        self,
        *,
        user_id: str | EllipsisType = ...,
        since: datetime | timedelta | None = None,
        until: datetime | None = None,
    ) -> Usage:
        """The model calls of one user, or of all, in a period. They are read from the threads that the store has."""
        return await keeping.usage(self.store, user_id, since, until, self._clock.time())

    async def prune(self, older_than: timedelta, *, unfinished: bool = False) -> int:
        """Delete the threads that have been idle this long, and count them. Open turns stay, unless `unfinished`."""
        return await keeping.prune(self.store, older_than, unfinished=unfinished)

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        needs_approval: bool | Callable[[Object, ToolContext[Any]], Any] = False,
    ) -> Tool:
        """This agent as a tool of another, on that agent's journal."""

        async def ask(task: str, context: ToolContext[Any] | None = None) -> Any:
            result = await self.run(task, context.user_id if context else None, deps=context and context.deps)
            if not result.ok:
                raise StepError(result.response)
            return result.response if result.output is None else result.output

        returns = self._output.schema if self._output else {"type": "string"}
        name, description = name or self.code, description or self.description
        return WorkerTool(self, name, description, function=ask, returns=returns, needs_approval=needs_approval)

    async def aclose(self) -> None:
        """Wait for the turns still running on this loop, then release connections. The agent stays usable."""
        here = [tasks for (loop, _), tasks in list(self._running.items()) if loop is asyncio.get_running_loop()]
        if running := [task for tasks in here for task in tasks]:
            await asyncio.wait(running)
        for model in self._all_models():
            if hasattr(model, "aclose"):
                await model.aclose()
        await self._renewer.aclose()
        await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
