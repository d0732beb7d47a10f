"""GOAP on the engine. A plan is a chain of ordinary steps, which hand the state on from action to action.

The built-in nodes approve it and run it, one step at a time; between steps, `check` holds the world against the plan.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from planner_core.core.awaiting import awaited
from planner_core.core.values import Json
from planner_core.goap.attempt import Attempt, FindPlan
from planner_core.goap.steps import after, last_tool, steps_of, tools_of, worker_of
from planner_core.goap.world import GOAPAction, GOAPError, GOAPGoal, GOAPState, as_state
from planner_core.machine import phases
from planner_core.machine.run import Run
from planner_core.machine.table import DONE, Strategy
from planner_core.machine.workers import available
from planner_core.plan.graph import Plan, Step
from planner_core.result import StepResult, StopReason
from planner_core.runtime.halts import Stop

EDGES: Mapping[str, Mapping[str, str]] = {
    "plan": {"approve": "approve", "execute": "check"},
    "approve": {"execute": "check", "plan": "replan", DONE: DONE},
    "check": {"execute": "execute", "replan": "replan", DONE: DONE},
    "execute": {"check": "check"},
    "replan": {"approve": "approve", "execute": "check"},
}


@dataclass
class Nodes:
    actions: Sequence[GOAPAction]
    goal: GOAPGoal
    find_plan: FindPlan
    first: GOAPState | Callable[[Run], Any]
    answer: Callable[[GOAPState], Any] | None

    def __post_init__(self) -> None:
        self._tools = [(tool, action) for action in self.actions for tool in tools_of(action)]
        self._named = {tool.name: action for tool, action in self._tools}

    def strategy(self) -> Strategy:
        own = {"check": self.check, "execute": self.execute, "replan": self.replan}
        workers = dict.fromkeys(filter(None, map(worker_of, self.actions)))
        return Strategy(
            {"plan": self.plan, "approve": phases.approve, **own},
            EDGES,
            tools=[tool for tool, _ in self._tools],
            workers=list(workers),
        )

    async def plan(self, run: Run) -> str:
        data = await run.remember(partial(self._first_state, run))
        attempt = Attempt(self.actions, self.goal, GOAPState({"request": run.request, **data}), self.find_plan)
        for action in self.actions:
            if (worker := worker_of(action)) and not available(run.scope, worker):
                attempt.rule_out(action, f"needs the agent '{worker.name}', which is not available")
        run.progress.is_searched = True
        run.state.update(attempt=attempt, action=None, source=None)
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
        run.state["action"] = self._upcoming(run.remaining)
        if attempt.allows(run.state["action"]):
            return "execute"
        options, has_failure = run.progress.config.options, run.progress.verdict == "failed"
        if run.progress.verdict == "rejected":
            return DONE
        if options.on_error == "undo" and has_failure:
            return await phases.roll_back(run)
        if options.replan == "never" or (options.on_error == "stop" and has_failure):
            raise Stop(StopReason.NO_PROGRESS, str(attempt.setback).rstrip("."))
        return "replan"

    async def execute(self, run: Run) -> None:
        """Run one step, which is a wave of a chain, and look at what it has made of the world."""
        await run.execute(one_wave=True)
        attempt: Attempt = run.state["attempt"]
        action = run.state["action"]
        for step in run.last_steps:
            if step.status == "done":
                self._take_in(run, action, step)
            elif step.tool == last_tool(action) and "report" in (step.args or ()):
                raise Stop(StopReason.NO_PROGRESS, f"'{action.name}' has run, but its report is unusable: {step.error}")
            else:
                attempt.failed(action, str(step.error))
                if run.scope.at(step.id).past.was_rejected:
                    attempt.rule_out(action, "was rejected")

    async def replan(self, run: Run) -> str:
        attempt: Attempt = run.state["attempt"]

        async def search() -> Json:
            try:
                actions = await asyncio.to_thread(attempt.plan)
            except GOAPError as error:
                return str(error)
            return Plan(steps=self._steps(run, actions, attempt.state)).to_value()

        # Recorded, so that a resume does not search again, and a change of costs strands no paused turn.
        found = await run.next_scope().remember(search)
        if isinstance(found, str):
            raise Stop(StopReason.NO_PROGRESS, found.rstrip("."))
        attempt.setback = None
        # An action that is planned again is meant to run again. Only one that is retried at once takes up its work.
        plan = Plan(**found)
        is_retry = self._upcoming(plan.steps) == run.state["action"]
        failed = [state.key for state in run.progress.ended if is_retry and state.result.status == "failed"]
        edge = await run.adopt_given(plan, run.node_sources)
        retried = run.state["retried"] = [*run.state.get("retried", ()), *failed[-1:]] if is_retry else []
        run.progress.ledger = run.progress.home.past.ledger(run.progress.plan_key, trail_after=None, only=retried)
        return edge

    def _upcoming(self, steps: Sequence[Step]) -> GOAPAction | None:
        """An agent's step names no tool, but comes just before the step of its action, which takes in its report."""
        return next((self._named[step.tool] for step in steps if step.tool and step.tool in self._named), None)

    async def _first_state(self, run: Run) -> GOAPState:
        return as_state(await awaited(self.first(run)) if callable(self.first) else self.first)

    def _take_in(self, run: Run, action: GOAPAction, step: StepResult) -> None:
        """Learn from a finished step. What a person has settled or edited may add facts, and never drops any."""
        attempt: Attempt = run.state["attempt"]
        if step.tool == last_tool(action):
            if (call := run.scope.at(step.id).past.call) and "by" in (call.outcome or ()):
                state = after(action, attempt.state, step.output)
            else:
                given = (step.args or {}).get("state", ())
                state = GOAPState({k: v for k, v in attempt.state.items() if k not in given} | step.output)
        elif step.tool == action.name and not any(step.id in later.inputs() for later in run.remaining):
            state = after(action, attempt.state, step.output)  # a person's plan has no step for the tool's report
        else:
            return
        attempt.saw(action, state)
        run.state["source"] = step.id
        if state.data != step.output:
            run.state["source"], attempt.setback = None, f"a person has settled or edited '{action.name}'"

    def _steps(self, run: Run, actions: Sequence[GOAPAction], state: GOAPState) -> list[Step]:
        ids = (f"s{number}" for number in itertools.count(1) if f"s{number}" not in run.progress.by_id)
        steps: list[Step] = []
        for action in actions:
            steps += steps_of(action, self.goal, steps[-1].id if steps else run.state["source"] or state, ids)
        return steps
