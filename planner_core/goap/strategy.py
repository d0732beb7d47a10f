"""GOAP on the engine. A plan is a chain of ordinary steps, each of which takes a state and returns the next.

The built-in nodes approve it and run it, one step at a time; between steps, `check` holds the world against the plan.
"""

from __future__ import annotations

import asyncio
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from planner_core.engine import phases
from planner_core.engine.machine import DONE, Strategy
from planner_core.engine.run import Run
from planner_core.engine.workers import WorkerTool, available
from planner_core.errors import InDoubtError
from planner_core.goap.attempt import Attempt
from planner_core.goap.world import (
    GOAPAction,
    GOAPError,
    GOAPGoal,
    GOAPState,
    as_state,
    is_agent,
    observed,
    perform,
    spelled,
)
from planner_core.journal.halts import Stop
from planner_core.journal.turn import Place
from planner_core.plan.graph import Plan, Step
from planner_core.result import StopReason
from planner_core.signatures import ToolContext
from planner_core.tooling import Tool
from planner_core.values import Json, Object, dumps, to_value

EDGES: Mapping[str, Mapping[str, str]] = {
    "plan": {"approve": "approve", "execute": "check"},
    "approve": {"execute": "check", "plan": "replan", DONE: DONE},
    "check": {"execute": "execute", "replan": "replan", DONE: DONE},
    "execute": {"check": "check"},
    "replan": {"approve": "approve", "execute": "check"},
}

_BRACES = re.compile(r"\{\{([^{}]*)\}\}")


@dataclass
class Nodes:
    actions: Sequence[GOAPAction]
    goal: GOAPGoal
    max_states: int
    first: GOAPState | Callable[[Run], Any]
    answer: Callable[[GOAPState], Any] | None

    def strategy(self) -> Strategy:
        own = {"check": self.check, "execute": self.execute, "replan": self.replan}
        workers = dict.fromkeys(filter(None, map(_worker, self.actions)))
        return Strategy(
            {"plan": self.plan, "approve": phases.approve, **own},
            EDGES,
            tools=[_tool(action) for action in self.actions],
            workers=list(workers),
        )

    async def plan(self, run: Run) -> str:
        data = await run.remember(partial(self._first_state, run))
        attempt = Attempt(self.actions, self.goal, GOAPState({"request": run.request, **data}), self.max_states)
        for action in self.actions:
            if (worker := _worker(action)) and not available(run.place, worker):
                attempt.rule_out(action, f"needs the agent '{worker.name}', which is not available")
        run.state.update(attempt=attempt, action=None, source=None)
        run.options = {**run.options, "replan": "every_step"}  # a wave of a chain is one step
        if attempt.reached:
            return "execute"
        return await (self.replan(run) if run.plan is None else run.propose(run.plan))

    async def check(self, run: Run) -> str:
        attempt: Attempt = run.state["attempt"]
        if attempt.reached:
            run.progress.drop_todo()
            response = await run.remember(partial(self.answer, attempt.state)) if self.answer else attempt.state
            run.answer(response, ok=True)
            return DONE
        # An agent's step comes just before the step of its action, which takes in its report.
        upcoming = (self._named[step.tool] for step in run.remaining if step.tool and step.tool in self._named)
        run.state["action"] = next(upcoming, None)
        if attempt.allows(run.state["action"]):
            return "execute"
        options = run.assignment.options
        if options["replan"] == "never" or (options["on_error"] == "stop" and not run.assignment.ok):
            raise Stop(StopReason.NO_PROGRESS, str(attempt.setback).rstrip("."))
        return "replan"

    async def execute(self, run: Run) -> None:
        """The built-in node, and then a look at what its step has made of the world."""
        await phases.execute(run)
        attempt: Attempt = run.state["attempt"]
        action = run.state["action"]
        for step in run.last_steps:
            place = run.place.at(step.id)
            if step.status != "done":
                attempt.failed(action, str(step.error))
                if _rejected_within(place):
                    attempt.rule_out(action, "was rejected")
            elif step.tool == action.name:
                settled = "by" in (place.recorded("outcome") or ())  # a person need not have given a whole state
                attempt.saw(action, _after(action, attempt.state, step.output) if settled else GOAPState(step.output))
                run.state["source"] = step.id
                if attempt.state.data != step.output:
                    run.state["source"], attempt.setback = None, f"a person has settled '{action.name}'"

    async def replan(self, run: Run) -> str:
        attempt: Attempt = run.state["attempt"]

        async def search() -> Object:
            try:
                actions = await asyncio.to_thread(attempt.plan)
            except GOAPError as error:
                return {"value": f"{attempt.setback.rstrip('.')}. {error}" if attempt.setback else str(error)}
            return {"value": Plan(steps=list(self._steps(run, actions, attempt.state))).to_value()}

        # Recorded, so that a resume does not search again, and a change of costs strands no paused turn.
        found = (await run.next_place().once("value", search))["value"]
        if isinstance(found, str):
            raise Stop(StopReason.NO_PROGRESS, found.rstrip("."))
        attempt.setback = None
        edge = await run.propose(found)
        run.progress.done_before.clear()  # an action that is planned again is meant to run again
        return edge

    async def _first_state(self, run: Run) -> GOAPState:
        state = self.first(run) if callable(self.first) else self.first
        return as_state(await state if inspect.isawaitable(state) else state)

    @cached_property
    def _named(self) -> dict[str, GOAPAction]:
        return {action.name: action for action in self.actions}

    def _steps(self, run: Run, actions: Sequence[GOAPAction], state: GOAPState) -> Iterator[Step]:
        ids = (f"s{number}" for number in itertools.count(1) if f"s{number}" not in run.progress.tasks)
        source: str | None = run.state["source"]
        for action in actions:
            args = {"state": "{{" + source + "}}" if source else _literal(to_value(state.data))}
            if worker := _worker(action):
                task = self._task(action, f"the result of {source}" if source else dumps(state.data))
                step = Step(id=next(ids), agent=worker.name, task=_literal(task), needs=[source] if source else [])
                yield step
                args["report"] = "{{" + step.id + "}}"
            source = next(ids)
            yield Step(id=source, task=_literal(action.description), tool=action.name, args=args)

    def _task(self, action: GOAPAction, state: str) -> str:
        return (
            f"{action.name}: {action.description}".removesuffix(": ")
            + f"\nThis step should bring about: {spelled(action.effects)}"
            + f"\nThe goal is '{self.goal.name}': {spelled(self.goal.conditions)}"
            + f"\nThe state is {state}"
        )


def _worker(action: GOAPAction) -> Any:
    return action.run.worker if isinstance(action.run, WorkerTool) else action.run if is_agent(action.run) else None


def _rejected_within(place: Place) -> bool:
    """Whether a person has rejected anything at or under this place: a call, or a worker's plan or call."""
    return any(
        record.kind == "decision" and not record.body["approved"] and f"{record.key}/".startswith(f"{place.key}/")
        for record in place.turn.journal.records
    )


def _after(action: GOAPAction, state: GOAPState, output: Json) -> GOAPState:
    """A dict from a tool, an agent or a person holds changes. Any other output is kept under the action's name."""
    changes = output if isinstance(output, dict) else {} if output is None else {f"{action.name}_result": output}
    return observed(action, state, changes)


def _tool(action: GOAPAction) -> Tool:
    """The tool of an action's step: from a state to the next."""
    inner = action.run

    async def take_report(state: Object, report: Any) -> Object:
        return _after(action, GOAPState(state), report).data

    async def call_function(state: Object, context: ToolContext[Any]) -> Object:
        return (await perform(action, GOAPState(state), context.deps)).data

    def keywords(state: Object) -> Object:
        names = inner.parameters.get("properties", ())
        return dict(inner.validate({name: state[name] for name in names if name in state}))

    async def call_tool(state: Object, context: ToolContext[Any]) -> Object:
        report = await inner.invoke(keywords(state), context)
        try:
            return _after(action, GOAPState(state), to_value(report)).data
        except ValueError as error:
            raise InDoubtError(f"The result cannot be stored: {error}") from error

    def needs_approval(args: Object, context: ToolContext[Any]) -> Any:
        return inner.needs_approval(keywords(args["state"]), context)

    if _worker(action):
        return Tool(action.name, action.description, function=take_report, idempotent=True)
    if not isinstance(inner, Tool):
        idempotent = action.idempotent or inner is None
        return Tool(action.name, action.description, function=call_function, idempotent=idempotent)
    return Tool(
        action.name,
        action.description or inner.description,
        function=call_tool,
        idempotent=inner.idempotent,
        sequential=inner.sequential,
        needs_approval=needs_approval if callable(inner.needs_approval) else inner.needs_approval,
        retries=inner.retries,
    )


def _literal(value: Json) -> Json:
    """A value in which nothing can be taken for a reference."""
    if isinstance(value, dict):
        return {name: _literal(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return _BRACES.sub(r"{{!\1}}", value) if isinstance(value, str) else value
