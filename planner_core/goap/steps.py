"""How an action becomes steps of a plan, and the tools that those steps call.

An action's last step takes a state and returns the next. An agent or a `Tool` works in a step of its own before that
one, so that the engine approves and records it like any other, and nobody who edits its call touches the state.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from typing import Any

from planner_core.core.arguments import Arguments
from planner_core.core.errors import ConfigError
from planner_core.core.signatures import ToolContext
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, dumps, fingerprint, to_value
from planner_core.goap.world import GOAPAction, GOAPGoal, GOAPState, is_agent, observed, perform, spelled
from planner_core.machine.workers import WorkerTool
from planner_core.plan.graph import Step, literal


class _StateTool(Tool):
    _reports_errors = False  # a state may well have a fact named "error"

    def _arguments(self, asked: Json) -> Arguments:
        """A worker that is tried again is asked in other words, and must not repeat its actions for that."""
        return super()._arguments(asked)._replace(generated=[("state", "request")])


def worker_of(action: GOAPAction) -> Any:
    return action.run.worker if isinstance(action.run, WorkerTool) else action.run if is_agent(action.run) else None


def calls_a_tool(action: GOAPAction) -> bool:
    return isinstance(action.run, Tool) and not worker_of(action)


def last_tool(action: GOAPAction) -> str:
    """The name of the tool that returns the next state."""
    return f"{action.name}.report" if calls_a_tool(action) else action.name


def after(action: GOAPAction, state: GOAPState, output: Json) -> GOAPState:
    """A dict from a tool, an agent or a person holds changes. Any other output is kept under the action's name."""
    changes = output if isinstance(output, dict) else {} if output is None else {f"{action.name}_result": output}
    return observed(action, state, changes)


def steps_of(action: GOAPAction, goal: GOAPGoal, start: GOAPState | str, ids: Iterator[str]) -> Iterator[Step]:
    """`start` is the state before the action, or the id of the step that returns it."""
    if isinstance(start, str):
        state, told, needs = _reference(start), f"the result of {start}", [start]
    else:
        state, told, needs = literal(to_value(start)), dumps(start.data), []
    task, report = literal(action.description), {}
    if worker := worker_of(action):
        work = Step(id=next(ids), agent=worker.name, task=literal(_brief(action, goal, told)), needs=needs)
        yield work
        report = {"report": _reference(work.id)}
    elif calls_a_tool(action):
        args = {}
        if names := action.run.parameters.get("properties"):
            picking = Step(id=next(ids), tool=f"{action.name}.arguments", args={"state": state})
            yield picking
            args, needs = {name: _reference(f"{picking.id}.{_field(name)}") for name in names}, []
        work = Step(id=next(ids), task=task, tool=action.name, args=args, needs=needs)
        yield work
        task, report = "", {"report": _reference(work.id)}
    yield Step(id=next(ids), task=task, tool=last_tool(action), args={"state": state, **report})


def tools_of(action: GOAPAction) -> Iterator[Tool]:
    async def take_report(state: Object, report: Any) -> Object:
        return after(action, GOAPState(state), report).data

    async def call_function(state: Object, context: ToolContext[Any]) -> Object:
        return (await perform(action, GOAPState(state), context.deps)).data

    if isinstance(action.run, WorkerTool) and action.run.needs_approval is not False:
        raise ConfigError(f"The agent of '{action.name}' cannot need approval. Ask for it on its tools or the plan.")
    if calls_a_tool(action):
        yield from _arguments_and_call(action, action.run)
    if calls_a_tool(action) or worker_of(action):
        yield Tool(last_tool(action), action.description, function=take_report, read_only=True, trusted=True)
    else:
        yield _StateTool(
            action.name, action.description, function=call_function, idempotent=action.idempotent or action.run is None
        )


def _arguments_and_call(action: GOAPAction, tool: Tool) -> tuple[Tool, Tool]:
    """A tool that picks the arguments from a state, and the action's own tool under the action's name.

    A plan names every argument before the state is known. So an optional one that the state lacks is filled with its
    default, or with null if the schema shows none, and is taken out again for the call.
    """
    properties = tool.parameters.get("properties", {})
    fillers = {
        name: to_value(schema.get("default")) if isinstance(schema, dict) else None
        for name, schema in properties.items()
        if name not in tool.parameters.get("required", ())
    }

    def validate(args: Json) -> Object:
        if isinstance(args, dict):
            unset = {name for name in args.keys() & fillers if fingerprint(args[name]) == fingerprint(fillers[name])}
            args = {name: value for name, value in args.items() if name not in unset}
        return tool.validate(args)

    async def pick(state: Object) -> Object:
        args = fillers | {name: state[name] for name in properties if name in state}
        validate(args)
        return {_field(name): value for name, value in args.items()}

    call = copy.copy(tool)
    vars(call).update(name=action.name, validate=validate)
    return Tool(f"{action.name}.arguments", "", function=pick, read_only=True, trusted=True), call


def _brief(action: GOAPAction, goal: GOAPGoal, state: str) -> str:
    return (
        f"{action.name}: {action.description}".removesuffix(": ")
        + f"\nThis step should bring about: {spelled(action.effects)}"
        + f"\nThe goal is '{goal.name}': {spelled(goal.conditions)}"
        + f"\nThe state is {state}"
    )


def _reference(path: str) -> str:
    return "{{" + path + "}}"


def _field(name: str) -> str:
    """A parameter's name in a form that a reference can hold: a dot, for one, would split it."""
    return re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):02X}", name)
