"""`planner draft` writes a program, and `planner run` runs it with no model to plan it or to mend it."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from planner_core.agents.planner import PlanAndExecuteAgent
from planner_core.cli.agents import add_agent_options, add_approval_option, agent_from, drop_models
from planner_core.cli.inputs import add_input_options, inputs_from
from planner_core.cli.options import Subparsers
from planner_core.cli.session import Session, add_single_turn_options, exit_status, login_name
from planner_core.cli.terminal import note, show
from planner_core.context.files import read_exact
from planner_core.core.errors import ConfigError
from planner_core.plan.graph import Plan

_ASKS_A_MODEL = re.compile(r"\b(?:extract|write)\b")
_FOR_LATER = (
    "This program is saved, and runs later without you, with other values in its variables. "
    "It must do the whole job, and end with answer(...)."
)


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("draft", help="have the model write a program, and run nothing")
    parser.add_argument("request", help="what the program is to do, in quotes")
    add_input_options(parser)
    add_agent_options(parser)
    parser.set_defaults(handler=draft, store=None)

    parser = subparsers.add_parser("run", help="run a saved program, with no model")
    parser.add_argument("file", metavar="FILE", help="the program")
    add_input_options(parser)
    add_agent_options(parser)
    add_approval_option(parser)
    parser.add_argument(
        "--on-error", choices=("stop", "skip", "undo"), help="stop (the default), skip the item, or undo the effects"
    )
    add_single_turn_options(parser)
    parser.set_defaults(handler=run)


async def draft(args: argparse.Namespace) -> int:
    inputs = inputs_from(args)
    async with _planner(args, default_model="local") as agent:
        agent.plan_format = "code"
        plan = await agent.draft(args.request, login_name(), inputs=inputs, instructions=_FOR_LATER)
    show(plan.code or "")
    note("Nothing was run. Read the program, and then give it to `planner run`.")
    return 0


def run(args: argparse.Namespace) -> int:
    plan, inputs, agent = _read_program(args.file), inputs_from(args), _planner(args, default_model=None)
    agent.on_error = args.on_error or agent.on_error
    calls_a_worker = any(not colleague._has_model for colleague in agent._team()[1:])
    if calls_a_worker or _ASKS_A_MODEL.search(re.sub(r"(?m)^\s*#.*", "", plan.code or "")):
        # Nobody may be watching, so the model does not get to improvise.
        agent.replan, agent.on_error = "never", "stop" if agent.on_error == "replan" else agent.on_error
    else:
        drop_models(agent)
    with Session(agent, args) as session:
        try:
            return exit_status(session.one_turn(f"Run {Path(args.file).name}", plan, inputs))
        except ConfigError as error:
            if "is not defined" not in str(error):
                raise
            raise ConfigError(f"{error} Variables come from --input, and tools from --tools and --data.") from None


def _planner(args: argparse.Namespace, default_model: str | None) -> PlanAndExecuteAgent:
    agent = agent_from(args, default_model=default_model)
    if not isinstance(agent, PlanAndExecuteAgent):
        raise ConfigError(f"'{args.agent}' cannot work with programs. Name a PlanAndExecuteAgent, or give --tools.")
    return agent


def _read_program(path: str) -> Plan:
    text = read_exact(path)
    try:
        plan = Plan.from_code(text)
    except ConfigError as error:
        raise ConfigError(f"'{path}' is not a program: {error}") from None
    if not plan.steps:
        raise ConfigError(f"'{path}' holds no statement. Write the program in it.")
    return plan
