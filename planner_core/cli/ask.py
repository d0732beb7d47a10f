"""`planner ask` and `planner demo`."""

from __future__ import annotations

import argparse
from pathlib import Path

from planner_core.cli.agents import (
    AGENT_OPTIONS,
    add_agent_options,
    add_approval_option,
    add_format_option,
    add_model_options,
    agent_from,
)
from planner_core.cli.options import Subparsers
from planner_core.cli.session import Session, add_json_option, add_single_turn_options, exit_status
from planner_core.cli.terminal import note

DEMO_DATA = Path(__file__).with_name("sales.csv")
DEMO_QUESTION = "Find the total revenue of the North region, then calculate a 7.5% commission on it."


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("ask", help="answer one question")
    parser.add_argument("question", help="the question, in quotes")
    add_agent_options(parser)
    add_format_option(parser)
    add_approval_option(parser)
    add_single_turn_options(parser)
    parser.set_defaults(handler=ask)

    parser = subparsers.add_parser("demo", help="answer a question about sample data; needs no key")
    add_model_options(parser)
    add_json_option(parser)
    add_format_option(parser)
    parser.set_defaults(**dict.fromkeys([*AGENT_OPTIONS, "agent", "store", "thread", "user", "attach", "parallel"]))
    parser.set_defaults(handler=demo, question=DEMO_QUESTION, data=[DEMO_DATA], tools=[], quarantine=False)


def ask(args: argparse.Namespace) -> int:
    with Session(agent_from(args), args) as session:
        return exit_status(session.one_turn(args.question))


def demo(args: argparse.Namespace) -> int:
    note(f"Data: {DEMO_DATA.name}\nQuestion: {DEMO_QUESTION}")
    return ask(args)
