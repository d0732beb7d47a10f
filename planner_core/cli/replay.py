"""`planner replay`. It reads a store or an export file, and needs no agent for a turn that has its manifests."""

from __future__ import annotations

import argparse
import os

from planner_core.audit.exports import read_thread
from planner_core.audit.replaying import replay_thread
from planner_core.audit.verification import check
from planner_core.cli.agents import load_agent
from planner_core.cli.audit import read_source
from planner_core.cli.options import Subparsers, add_store_option, audit_key
from planner_core.cli.terminal import one_line, show

_HEADINGS = {"same": "follows from its records", "different": "DIFFERS", "unknown": "cannot be recomputed"}
_DIFFERS, _UNKNOWN = 1, 3  # 2 is a mistake in the arguments


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("replay", help="recompute a thread's turns from its records, calling nothing")
    parser.add_argument("source", metavar="THREAD|FILE", help="a thread's id, or a file from `planner export`")
    add_store_option(parser)
    parser.add_argument("--agent", metavar="MODULE:NAME", help="use your own agent, in place of its recorded manifest")
    parser.add_argument("--turn", metavar="N", type=int, help="only this turn: 0 is the first, and -1 the last")
    parser.add_argument("--head", metavar="HASH", help="the hash that the thread must end with")
    parser.set_defaults(handler=replay)


async def replay(args: argparse.Namespace) -> int:
    agent = load_agent(args.agent) if args.agent else None
    if agent and agent._has_store and not os.path.exists(args.source):  # as in the other commands, its store wins
        async with agent:
            source = await read_thread(agent.store, args.source)
    else:
        source = await read_source(args)
    verification, records = check(source, args.head, audit_key())
    if not verification.ok:
        show(one_line(str(verification)))
        return _DIFFERS
    verdicts = set()
    async for turn, verdict, reason in replay_thread(source, records, args.turn, agent):
        verdicts.add(verdict)
        show(f"Turn {turn} {_HEADINGS[verdict]}. " + reason.replace("\n", "\n  | "))
    return _DIFFERS if "different" in verdicts else _UNKNOWN if "unknown" in verdicts else 0
