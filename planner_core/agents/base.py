"""What the two agent classes share: the methods that callers use."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self, get_args

from planner_core.agents import arguments, turns
from planner_core.agents.batch import run_batch
from planner_core.agents.logs import log_listener
from planner_core.agents.models import Pricing, model_from
from planner_core.agents.runner import Runner
from planner_core.agents.stores import store_from
from planner_core.agents.streaming import Audience, events_of
from planner_core.agents.thread import Thread
from planner_core.agents.updates import Updates
from planner_core.engine.workers import Assignment, WorkerTool
from planner_core.errors import ConfigError, StepError
from planner_core.events import Listener, ResponseStream
from planner_core.journal.log import Journal, from_store
from planner_core.journal.records import AuditKey
from planner_core.journal.turn import Host, Place
from planner_core.knowledge import knowledge_text
from planner_core.limits import Limits
from planner_core.messages import Message
from planner_core.model import Model
from planner_core.output import OutputType
from planner_core.plan.graph import Plan
from planner_core.plan.reading import UnusableReply
from planner_core.prompts import Prompts, fill
from planner_core.result import Result, Status
from planner_core.signatures import ToolContext
from planner_core.store import Store, ThreadInfo
from planner_core.tooling import Tool
from planner_core.usage import Price
from planner_core.values import Object, fingerprint, to_value
from planner_core.version import __version__


class BaseAgent(ABC):
    """An agent holds only settings, so one object serves any number of runs at once."""

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        code: str | None = None,
        instructions: str | None = None,
        tools: Sequence[Any] | None = None,
        model_settings: Mapping[str, Any] | None = None,
        kb_path: str | os.PathLike[str] | None = None,
        knowledge: object = None,
        user_prompt: str = "{input}",
        prompts: Mapping[str, Any] | None = None,
        output_type: Any = None,
        store: str | Store | None = None,
        mongo_db_connection_string: str | None = None,
        db_name: str | None = None,
        audit_key: str | bytes | None = None,
        limits: Limits = Limits(),
        prices: Mapping[str, Price | Mapping[str, float]] | None = None,
        summarize_after: int = 4_000,
        nodes: Any = None,
        visible: bool = True,
        disabled: bool = False,
        enable_on_sections: Sequence[str] = ("*",),
        verbose: int = 0,
    ) -> None:
        self.name = arguments.checked_id("name", "Agent" if name is None else name)
        self.code = arguments.checked_id("code", re.sub(r"\W+", "_", self.name.lower()) if code is None else code)
        self.description = description or ""
        self.instructions = instructions
        self.user_prompt = user_prompt
        self.limits = arguments.read_config(None, None, limits)[1]
        self.store = store_from(store, mongo_db_connection_string, db_name)
        self.visible = visible
        self.disabled = disabled
        self.enable_on_sections = [enable_on_sections] if isinstance(enable_on_sections, str) else [*enable_on_sections]
        self.verbose = arguments.one_of("verbose", verbose, (0, 1, 2))
        if not isinstance(summarize_after, int) or summarize_after < 0:
            raise ConfigError(f"summarize_after must be a number of tokens, got {summarize_after!r}.")
        self._summarize_after = summarize_after
        self._has_store = (store, mongo_db_connection_string, db_name) != (None, None, None)
        self._tools = arguments.tools_by_name(tools)
        self._nodes = nodes
        self._prompts = Prompts.replacing(prompts)
        self._knowledge = knowledge_text(kb_path, knowledge)
        self._output = None if output_type in (None, str) else OutputType(output_type)
        self._audit_key = None if audit_key is None else AuditKey(audit_key)
        self._pricing = Pricing(prices)
        self._model_settings = model_settings
        self._models: dict[str, Model] = {}
        self._default_model: Model | None = None
        self._running: dict[asyncio.Task[Any], Runner] = {}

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
    ) -> Result[Any]:
        """Run one turn. A repeated `turn_id` returns that turn's result, or resumes it."""
        runner, move = self._opening(
            user_input,
            user_id,
            config,
            thread_id,
            turn_id,
            plan,
            deps,
            variables,
            instructions,
            history,
            limits,
            section,
            nodes,
        )
        return await runner.supervise(self._observed(runner, move, on_event))

    def run_sync(self, *args: Any, **options: Any) -> Result[Any]:
        """`run`, for code that has no event loop."""
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise ConfigError("run_sync was called inside an event loop. Use `await agent.run(...)`.")
        return asyncio.run(self.run(*args, **options))

    async def stream(
        self,
        user_input: str,
        user_id: str | None = None,
        config: Mapping[str, Any] | None = None,
        stream_mode: Literal["updates", "values", "events"] = "updates",
        *,
        on_event: Listener | None = None,
        **options: Any,
    ) -> AsyncGenerator[Any, None]:
        """Run one turn, with `run`'s options, and yield what happens. Leaving early cancels the turn."""
        arguments.one_of("stream_mode", stream_mode, ("updates", "values", "events"))
        arguments.refuse_unknown(options, self.run)
        runner, move = self._opening(user_input, user_id, config, **options)
        text = stream_mode == "events"
        events = events_of(runner, lambda listener: self._observed(runner, move, on_event, listener, text=text))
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
    ) -> list[Result[Any]]:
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
    ) -> Thread:
        arguments.checked_owner(thread_id, user_id)
        return Thread(self, thread_id, user_id, deps, nodes, on_event)

    async def threads(self, *, user_id: str | None = None, status: Status | None = None) -> list[ThreadInfo]:
        """The threads of one user, or of all, the latest first."""
        labels = {} if user_id is None else {"user_id": arguments.checked_id("user_id", user_id)}
        if status is not None:
            labels["status"] = arguments.one_of("status", status, get_args(Status))
        return await from_store(self.store.threads(labels))

    async def prune(self, older_than: timedelta, *, unfinished: bool = False) -> int:
        """Delete the threads that have been idle this long, and count them. Open turns stay, unless `unfinished`."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigError(f"older_than must be a timedelta of zero or more, got {older_than!r}.")
        cutoff = datetime.now(UTC) - older_than
        kept = () if unfinished else ("running", "needs_approval", "in_doubt")
        old = [info for info in await self.threads() if info.updated <= cutoff and info.status not in kept]
        for info in old:
            await from_store(self.store.delete(info.thread_id))
        return len(old)

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool:
        """This agent as a tool of another, on that agent's journal."""

        async def ask(task: str, context: ToolContext[Any] | None = None) -> Any:
            result = await self.run(task, context.user_id if context else None, deps=context and context.deps)
            if not result.ok:
                raise StepError(result.response)
            return result.response if result.output is None else result.output

        tool = WorkerTool(self, name or self.code, description or self.description, ask)
        tool.returns = self._output.schema if self._output else {"type": "string"}
        return tool

    async def aclose(self) -> None:
        """Wait for the turns still running on this loop, then release connections. The agent stays usable."""
        if running := [task for task in list(self._running) if task.get_loop() is asyncio.get_running_loop()]:
            await asyncio.wait(running)
        for model in self._all_models():
            if hasattr(model, "aclose"):
                await model.aclose()
        await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    # What the engine needs of a worker.

    @abstractmethod
    async def _perform(self, place: Place, assignment: Assignment) -> None: ...

    def _options(self) -> Object:
        return {"summarize_after": self._summarize_after}

    def _available(self, section: str | None) -> bool:
        return not self.disabled and ("*" in self.enable_on_sections or section in self.enable_on_sections)

    def _tools_in_reach(self) -> Iterator[Tool]:
        return (tool for agent in self._team() for tool in agent._tools.values() if not isinstance(tool, WorkerTool))

    # What a subclass fills in or uses.

    def _colleagues(self) -> list[BaseAgent]:
        """The agents that this one can give work to."""
        workers = (tool.worker for tool in self._tools.values() if isinstance(tool, WorkerTool))
        return [worker for worker in workers if isinstance(worker, BaseAgent)]

    def _given_plan(self, plan: Any, section: str | None) -> Object:
        raise ConfigError("Only a PlanAndExecuteAgent can run a plan.")

    def _needs_model(self) -> bool:
        return True

    def _use_models(self, **roles: tuple[str | Model | None, str, str]) -> None:
        """Set each role's model from (what was given, its provider, the argument's name)."""
        made: dict[tuple[str, str], Model] = {}
        for role, (spec, provider, argument) in roles.items():
            if spec is not None:
                model = model_from(spec, provider=provider, settings=self._model_settings, argument=argument)
                self._models[role] = made.setdefault((spec, provider), model) if isinstance(spec, str) else model
        if not self._models and (name := os.environ.get("PLANNER_MODEL")):
            self._default_model = model_from(name, settings=self._model_settings, argument="PLANNER_MODEL")

    def _background(self, assignment: Assignment) -> str:
        """What follows every system prompt, the most stable part first so that providers can cache it."""
        knowledge = self._knowledge and fill(self._prompts.knowledge, knowledge=self._knowledge)
        return "\n\n".join(filter(None, [knowledge, self.instructions, assignment.instructions]))

    # Starting work.

    def _team(self) -> list[BaseAgent]:
        team: list[BaseAgent] = [self]
        for agent in team:
            team += [other for other in dict.fromkeys(agent._colleagues()) if other not in team]
        return team

    def _all_models(self) -> list[Model]:
        models = [self._default_model, *(model for agent in self._team() for model in agent._models.values())]
        return list({id(model): model for model in models if model is not None}.values())

    def _check(self, limits: Limits, section: str | None) -> None:
        """Refuse to start live work that is bound to fail."""
        if not self._available(section):
            why = "is disabled" if self.disabled else f"runs only with section= one of {self.enable_on_sections}"
            raise ConfigError(f"The agent '{self.name}' {why}.")
        if self._needs_model() and not self._models and self._default_model is None:
            raise ConfigError(
                "No model was given. Pass model='openai:ID', 'anthropic:ID' or 'local', or set PLANNER_MODEL."
            )
        for model in self._all_models():
            if hasattr(model, "check"):
                model.check()
            if limits.cost is not None and self._pricing.of(model) is None:
                raise ConfigError(
                    f"Limits.cost needs a price for '{model.name}'. Pass prices={{'{model.name}': Price(...)}}."
                )

    def _opening(
        self,
        user_input: str,
        user_id: str | None,
        config: Mapping[str, Any] | None,
        thread_id: str | None = None,
        turn_id: str | None = None,
        plan: Any = None,
        deps: Any = None,
        variables: Mapping[str, Any] | None = None,
        instructions: str | None = None,
        history: Iterable[Message | Mapping[str, str]] | None = None,
        limits: Limits | None = None,
        section: str | None = None,
        nodes: Any = None,
    ) -> tuple[Runner, Callable[[], Awaitable[Result[Any]]]]:
        if not isinstance(user_input, str) or not user_input.strip():
            raise ConfigError(f"user_input must be text that is not blank, got {user_input!r:.80}.")
        thread_id, limits = arguments.read_config(config, thread_id, limits or self.limits)
        is_new = thread_id is None and turn_id is None
        if turn_id is not None:
            arguments.checked_id("turn_id", turn_id)
        if thread_id is None:
            unique = uuid.uuid4().hex if is_new else fingerprint(str(user_id), turn_id)[:32]
            thread_id = arguments.OWNERLESS * (user_id is None) + unique
        arguments.checked_owner(thread_id, user_id)
        start = {
            "version": __version__,
            "thread_id": thread_id,
            "user_id": user_id,
            "turn_id": turn_id,
            "temporary": is_new and not self._has_store,
            "name": self.name,
            "input": user_input,
            "prompt": arguments.render_prompt(self.user_prompt, user_input, variables),
            "instructions": instructions,
            "history": arguments.read_history(history),
            "plan": None if plan is None else self._given_plan(plan, section),
            "section": section,
            "options": self._options(),
            "limits": vars(limits),
        }
        runner = self._runner(thread_id, user_id, deps, nodes)
        return runner, lambda: turns.begin(runner, to_value(start), is_new=is_new)

    def _runner(self, thread_id: str, user_id: str | None, deps: Any, nodes: Any) -> Runner:
        journal = Journal(self.store, thread_id, user_id, self._audit_key)
        return Runner(self, journal, Host(self._pricing.cost, deps, self._nodes if nodes is None else nodes))

    async def _observed(
        self,
        runner: Runner,
        move: Callable[[], Awaitable[Result[Any]]],
        on_event: Listener | None,
        stream: Listener | None = None,
        *,
        text: bool = False,
    ) -> Result[Any]:
        """Make a move with its events going to the listeners, the last of them being the result."""
        log = log_listener(self.verbose, runner.journal.thread_id) if self.verbose else None
        watching = [listener for listener in (on_event, stream, log) if listener is not None]
        if not watching:
            return self._typed(await move())
        audience = runner.host.listener = Audience(watching)
        response = ResponseStream(audience)
        if text or on_event is not None:  # models stream only for someone who is shown the text
            runner.host.response = response
        try:
            result = self._typed(await move())
            response.update(result.response, final=True)
            audience(result)
            return result
        finally:
            await audience.drain()

    def _typed(self, result: Result[Any]) -> Result[Any]:
        """Turn the stored output into a value of the output type of whichever agent answered."""
        if result.output is not None:
            output = next((agent for agent in self._team() if agent.code == result.agent), self)._output
            with contextlib.suppress(UnusableReply):  # the type has changed since, and the JSON is still the answer
                result.output = output.parse(result.output) if output else result.output
        return result
