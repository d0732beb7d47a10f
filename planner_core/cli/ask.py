"""`planner ask` and `planner demo`."""

from __future__ import annotations

import argparse
import sys
import uuid
from pathlib import Path

from planner_core.cli.options import Subparsers
from planner_core.cli.session import (
    Session,
    add_agent_options,
    add_json_option,
    add_model_options,
    agent_from,
    exit_status,
)
from planner_core.cli.terminal import note

DEMO_DATA = Path(__file__).with_name("sales.csv")
DEMO_QUESTION = "Find the total revenue of the North region, then calculate a 7.5% commission on it."


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("ask", help="answer one question")
    parser.add_argument("question", help="the question, in quotes")
    add_agent_options(parser)
    add_json_option(parser)
    parser.add_argument("--thread", metavar="ID", help="continue this thread, or begin it")
    parser.add_argument("--approval", choices=("never", "plan"), default="never", help="ask before a plan runs")
    parser.set_defaults(handler=ask)

    parser = subparsers.add_parser("demo", help="answer a question about sample data; needs no key")
    add_model_options(parser)
    add_json_option(parser)
    parser.set_defaults(handler=demo, question=DEMO_QUESTION, data=[DEMO_DATA], tools=[], approval="never")
    parser.set_defaults(decimal=None, dates=None, kb=None, store=None, thread=None, user=None)


def ask(args: argparse.Namespace) -> int:
    agent = agent_from(args, approval=args.approval)
    with Session(agent, args, args.thread or uuid.uuid4().hex[:12]) as session:
        if args.store:
            note(f"Thread: {session.thread.thread_id}")
        interactive = sys.stdin.isatty() and not args.json
        paused = session.catch_up(interactive=interactive) if args.thread else None
        return exit_status(paused or session.send(args.question, interactive=interactive))


def demo(args: argparse.Namespace) -> int:
    note(f"Data: {DEMO_DATA.name}\nQuestion: {DEMO_QUESTION}")
    return ask(args)
