"""`planner resume`."""

from __future__ import annotations

import argparse
from collections.abc import Coroutine
from functools import partial
from typing import Any

from planner_core.agents.thread import Thread
from planner_core.cli.agents import add_agent_options, agent_from, drop_models
from planner_core.cli.options import Subparsers, load, require_store
from planner_core.cli.questions import Changes, json_or_text
from planner_core.cli.session import Session, add_output_options, add_thread_options, exit_status, login_name
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ApprovalError, ConfigError
from planner_core.journal.results import reversible
from planner_core.result import Result


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("resume", help="finish a thread's last turn, decide what it waits for, or undo it")
    parser.add_argument("thread", help="the thread's id")
    add_agent_options(parser)
    parser.add_argument("--deps", metavar="MODULE:NAME", help="a function from a ThreadInfo to that turn's deps")
    add_thread_options(parser)
    add_output_options(parser)
    move = parser.add_mutually_exclusive_group()
    move.add_argument("--approve", metavar="DIGEST", help="approve this plan, call or list of calls")
    move.add_argument("--reject", metavar="DIGEST", help="reject it")
    move.add_argument("--reply", metavar="TEXT", help="answer the program's question")
    move.add_argument("--settle", metavar="ID", help="say what became of this call in doubt")
    move.add_argument("--cancel", action="store_true", help="abandon the turn")
    move.add_argument("--undo", action="store_true", help="reverse the effects of a turn that has ended")
    add = partial(parser.add_argument, action="append", default=[])
    add("--strike", metavar="N", help="with --approve: leave out these calls of the list, such as 3 or 3,7-9")
    add("--edit", nargs=2, metavar=("N", "NAME=VALUE"), help="with --approve: change an argument of call N; may repeat")
    detail = parser.add_mutually_exclusive_group()
    detail.add_argument("--feedback", metavar="TEXT", help="with --reject: what to change")
    detail.add_argument("--output", metavar="JSON", help="with --settle: it took effect, with this result")
    detail.add_argument("--error", metavar="TEXT", help="with --settle: it did not take effect")
    detail.add_argument("--retry", action="store_true", help="with --settle: call again, once it cannot be running")
    parser.set_defaults(handler=resume, parallel=None)


def resume(args: argparse.Namespace) -> int:
    if (args.settle is None) == (args.output is not None or args.error is not None or args.retry):
        raise ConfigError("--settle goes with one of --output, --error and --retry.")
    if args.feedback is not None and args.reject is None:
        raise ConfigError("--feedback goes with --reject.")
    if (args.strike or args.edit) and args.approve is None:
        raise ConfigError("--strike and --edit go with --approve.")
    if args.agent is None:
        require_store(args)
    agent = agent_from(args)
    if not agent._has_store:
        require_store(args)
    with Session(agent, args) as session:
        last = session.last_turn()
        if last is None:
            raise ConfigError(f"There is no thread '{args.thread}'. `planner threads` lists those in the store.")
        journal = session.take_up()
        if args.deps:
            threads = session.wait(agent.threads(user_id=session.thread.user_id or ...))
            info = next(info for info in threads if info.thread_id == args.thread)
            session.thread._deps = session.wait(awaited(load(args.deps)(info)))
        if args.undo or "without_model" in journal.start.body:
            drop_models(agent)
        if args.undo:
            session.require_tools([effect["tool"] for effect in reversible(journal)])
        elif not args.cancel and last.status not in ("done", "stopped", "rejected"):
            session.check_tools(last, journal)
        result = session.follow(_move(session.thread, args, last), interactive=session.can_ask)
    if result.status in (("cancelled",) if args.cancel else ("rejected",) if args.reject else ()):
        return 0
    return exit_status(result)


def _move(thread: Thread, args: argparse.Namespace, last: Result[Any]) -> Coroutine[Any, Any, Result[Any]]:
    by = login_name()
    if args.strike or args.edit:
        if (item := next((item for item in last.pending if item.digest == args.approve), None)) is None:
            raise ApprovalError("Nothing pending has that digest. The list may have been decided or changed since.")
        changes = Changes(item)
        for numbers in args.strike:
            changes.strike(numbers)
        for number, change in args.edit:
            changes.edit(number, change)
        return changes.approve(thread, by)
    if args.approve is not None:
        return thread.approve(args.approve, by=by)
    if args.reject is not None:
        return thread.reject(args.reject, by=by, feedback=args.feedback)
    if args.reply is not None:
        return thread.reply(args.reply, by=by)
    if args.settle is not None:
        output = ... if args.output is None else json_or_text(args.output)
        return thread.settle(args.settle, output=output, error=args.error, retry=args.retry, by=by)
    if args.undo:
        return thread.undo(by=by)
    return thread.cancel(by=by) if args.cancel else thread.resume()
