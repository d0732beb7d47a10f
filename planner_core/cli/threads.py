"""`planner threads` and `planner erase`. They work on a store, and need no model or tool."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import shlex
import sys
from typing import get_args

from planner_core.agents.agent import Agent
from planner_core.agents.keeping import is_erased
from planner_core.agents.turns import refuse_if_open
from planner_core.cli.options import Subparsers, add_store_option, audit_key, existing_store
from planner_core.cli.questions import read_line
from planner_core.cli.session import add_json_option, add_thread_options, owner_of
from planner_core.cli.terminal import note, one_line, show, show_json
from planner_core.core.errors import ConfigError, ThreadBusyError
from planner_core.core.store import ThreadInfo
from planner_core.journal.log import from_store
from planner_core.result import Status

_FIELDS = ("thread_id", "user_id", "status", "updated", "alive", "cursor")


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("threads", help="list the threads of a store, the latest first")
    add_store_option(parser)
    parser.add_argument("--user", help="only this user's")
    parser.add_argument("--status", choices=get_args(Status), metavar="STATUS", help="only these: %(choices)s")
    parser.add_argument("--limit", type=int, metavar="N", help="only a page of this many")
    parser.add_argument("--after", metavar="CURSOR", help="go on from where a page ended")
    add_json_option(parser)
    parser.set_defaults(handler=threads)

    parser = subparsers.add_parser("erase", help="destroy what a thread of an encrypted store says, for good")
    parser.add_argument("thread", help="the thread's id")
    add_thread_options(parser)
    parser.add_argument("--delete", action="store_true", help="remove its records too; this works in any store")
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    parser.set_defaults(handler=erase)


async def threads(args: argparse.Namespace) -> int:
    if args.limit is not None and args.limit < 1:
        raise ConfigError("--limit must be 1 or more.")
    async with Agent(store=existing_store(args)) as agent:
        limit = args.limit and args.limit + 1  # one more tells whether another page follows
        found = await agent.threads(
            user_id=... if args.user is None else args.user, status=args.status, limit=limit, after=args.after
        )
    page = found[: args.limit]
    if args.json:
        show_json([{field: getattr(info, field) for field in _FIELDS} for info in page])
    elif not page:
        note("No threads.")
    else:
        rows = [["THREAD", "USER", "STATUS", "UPDATED (UTC)", "ALIVE"], *map(_row, page)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            show("  ".join(one_line(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if len(found) > len(page):
        note(one_line(f"For the next page, add: --after {shlex.quote(page[-1].cursor)}"))
    return 0


def _row(info: ThreadInfo) -> list[str]:
    user = "(erased)" if "erased" in info.labels else info.user_id or "-"
    alive = {True: "yes", False: "no", None: "unknown"}[info.alive] if info.status == "running" else "-"
    return [info.thread_id, user, info.status or "-", f"{info.updated:%Y-%m-%d %H:%M:%S}", alive]


def erase(args: argparse.Namespace) -> int:
    agent = Agent(store=existing_store(args), audit_key=audit_key())
    if not (args.delete or hasattr(agent.store, "erase")):
        raise ConfigError("Only an encrypted store can erase a thread and keep its chain. To remove it, add --delete.")
    if not args.yes:
        if not sys.stdin.isatty():
            raise ConfigError("This cannot be undone, and there is no terminal to ask in. Add --yes.")
        with contextlib.suppress(EOFError):
            reply = read_line(one_line(f"Erase thread '{args.thread}' for good? yes or no: "))
            args.yes = reply.lower() in ("y", "yes")
    if not args.yes:
        note("Nothing was erased.")
        return 1
    asyncio.run(_erase(agent, args))
    show(one_line(f"{'Deleted' if args.delete else 'Erased'} thread '{args.thread}'."))
    return 0


async def _erase(agent: Agent, args: argparse.Namespace) -> None:
    async with agent:
        if not await from_store(agent.store.read(args.thread, -1)):
            raise ConfigError(f"There is no thread '{args.thread}'. `planner threads` lists those in the store.")
        thread = agent.thread(args.thread, user_id=owner_of(args.thread, args))
        if await is_erased(agent.store, args.thread):
            if args.delete:  # its owner's id is gone, so an operator cannot name them
                await from_store(agent.store.delete(args.thread))
            return
        try:
            journal = thread._runner().journal
            await journal.load()
            refuse_if_open(journal)  # a payment under way would lose its receipt
        except ThreadBusyError:
            raise ConfigError("The thread's last turn is open. End it first, with `planner resume --cancel`.") from None
        await (thread.delete() if args.delete else thread.erase())
