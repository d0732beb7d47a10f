"""The agent that the options describe: one made of --model, --data and --tools, or the user's own."""

from __future__ import annotations

import argparse
import os
from typing import Any

from planner_core.agents.base import BaseAgent
from planner_core.agents.planner import PlanAndExecuteAgent
from planner_core.cli.inputs import TABLE_OPTIONS, add_table_options, table_options
from planner_core.cli.options import audit_key, load, named_store
from planner_core.cli.terminal import note
from planner_core.core.errors import ConfigError

# What a later command must be given again, since a journal holds no code.
_CODE_OPTIONS = ("model", "data", "kb", "tools", "quarantine")
AGENT_OPTIONS = (*_CODE_OPTIONS, *TABLE_OPTIONS)
# So that a repeat of a turn id waits for a run that is still going, and `planner threads` can tell that it is.
_LEASE_SECONDS = 10


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", help="openai:ID, anthropic:ID, azure:DEPLOYMENT or local[:NAME] (default: $PLANNER_MODEL, or local)"
    )


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("--data", action="append", default=[], metavar="FILE", help="CSV, Excel, JSON or SQLite to query; may repeat")
    add_table_options(parser)
    add("--kb", metavar="FILE", help="a knowledge base: JSON, Markdown or text")
    add("--tools", action="append", default=[], metavar="MODULE:NAME", help="a tool, or a list of tools; may repeat")
    add("--quarantine", action="store_true", help="keep data from the planner, and ask before a call uses it")
    add("--agent", metavar="MODULE:NAME", help="your own agent, with its own models, tools, policy and store")


def add_approval_option(parser: argparse.ArgumentParser, default: str = "unplanned") -> None:
    parser.add_argument(
        "--approval",
        choices=("unplanned", "effects", "plan", "never"),
        help=f"ask before side effects chosen after reading outside text, all of them, or a plan (default: {default})",
    )
    parser.set_defaults(default_approval=default)


def add_format_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plan-format",
        choices=("steps", "code"),
        help="whether the model plans in JSON steps or writes a program (default: steps; code with --quarantine)",
    )


def agent_from(args: argparse.Namespace, *, default_model: str | None = "local") -> BaseAgent:
    if args.agent is not None:
        return _own_agent(args)
    from planner_core.tools import calculator, tables

    plan_format: Any = getattr(args, "plan_format", None) or ("code" if args.quarantine else "steps")
    if args.quarantine and plan_format != "code":
        raise ConfigError("--quarantine works on programs. Leave out --plan-format steps.")
    approval: Any = getattr(args, "approval", None) or getattr(args, "default_approval", "unplanned")
    # Under quarantine, sample cells in the tool's description must not reach the planner.
    data = args.data and tables(*args.data, **table_options(args), samples=not args.quarantine)
    return PlanAndExecuteAgent(
        name="planner",
        lease=_LEASE_SECONDS if args.store else None,
        model=args.model or os.environ.get("PLANNER_MODEL") or default_model,
        tools=[data, calculator, *map(load, args.tools)],
        kb_path=args.kb,
        store=named_store(args) if args.store else None,
        audit_key=audit_key(),
        approval=approval,
        plan_format=plan_format,
        quarantine=args.quarantine,
    )


def load_agent(spec: str) -> BaseAgent:
    agent = load(spec)
    if not isinstance(agent, BaseAgent):
        raise ConfigError(f"'{spec}' is not an agent. Name an Agent or a PlanAndExecuteAgent.")
    return agent


def drop_models(agent: BaseAgent) -> None:
    """For a turn that asks no model, and so must not need a key or an extra for one."""
    agent._models, agent._default_model = {}, None


def _own_agent(args: argparse.Namespace) -> BaseAgent:
    if given := [name for name in (*_CODE_OPTIONS, "approval", "plan_format") if getattr(args, name, None)]:
        raise ConfigError(f"--agent brings its own models, tools and settings. Leave out {flag(given[0])}.")
    agent = load_agent(args.agent)
    if args.store and not agent._has_store:
        agent.store, agent._has_store = named_store(args), True
    elif args.store and args.store != os.environ.get("MONGODB_URI"):
        note(f"'{args.agent}' has a store of its own, so --store is not used.")
        args.store = None
    return agent


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
