"""`planner recover`: finishing the turns whose processes have died, once or for as long as it is left running."""

from __future__ import annotations

import argparse
import asyncio
import signal
from collections.abc import Callable
from typing import Any

from planner_core.agents.base import BaseAgent
from planner_core.cli.agents import load_agent
from planner_core.cli.options import Subparsers, load
from planner_core.cli.session import exit_status
from planner_core.cli.terminal import note, one_line, show
from planner_core.core.errors import ConfigError, StoreError
from planner_core.result import Result

_STOPS = (signal.SIGTERM, signal.SIGINT)


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("recover", help="finish the turns of your agent whose processes have died")
    parser.add_argument("--agent", metavar="MODULE:NAME", required=True, help="an agent with a name, store and lease")
    parser.add_argument("--deps", metavar="MODULE:NAME", help="a function from a ThreadInfo to that turn's deps")
    parser.add_argument("--watch", action="store_true", help="keep looking, until SIGTERM or Ctrl-C")
    parser.set_defaults(handler=recover)


async def recover(args: argparse.Namespace) -> int:
    agent, deps = load_agent(args.agent), args.deps and load(args.deps)
    if agent.lease is None or not agent._has_store:
        raise ConfigError(f"'{args.agent}' cannot be recovered. Give the agent a name, a store and lease=30.")
    agent._check(agent.limits, next(iter(agent.enable_on_sections), None), needs_model=False)  # a missing key, now
    loop = asyncio.get_running_loop()
    work = loop.create_task(_watch(agent, deps, agent.lease / 3) if args.watch else _once(agent, deps))

    def stop(*_: object) -> None:
        for each in _STOPS:
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(work.cancel)

    earlier = {each: signal.signal(each, stop) for each in _STOPS}
    try:
        async with agent:  # leaving it waits for the turns that were taken up
            await asyncio.wait([work])
            if work.cancelled():
                note("Stopping, once the turns under way have ended. Another signal stops at once.")
                return 0 if args.watch else 1
            return work.result()
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)


async def _once(agent: BaseAgent[Any], deps: Callable[..., Any] | None) -> int:
    results = await agent.recover(deps)
    for result in results:
        show(_line(result))
    if not results:
        note("No turn needed recovery.")
    return min(filter(None, map(exit_status, results)), default=0)


async def _watch(agent: BaseAgent[Any], deps: Callable[..., Any] | None, seconds: float) -> int:
    note(one_line(f"Watching the turns of '{agent.name}', every {seconds:.3g} s."))
    is_down, told = False, []
    while True:
        try:
            lines = [_line(result) for result in await agent.recover(deps)]
        except StoreError as error:
            if not is_down:
                note(one_line(f"The store is down, and will be tried again: {error}"))
            is_down = True
        else:
            if is_down:
                note("The store is back.")
            for line in lines:
                if line not in told:  # a turn that cannot be taken up fails in the same way at every look
                    show(line)
            is_down, told = False, lines
        await asyncio.sleep(seconds)


def _line(result: Result[Any]) -> str:
    """Without the response, which is the user's and does not belong in a log."""
    return one_line(f"{result.thread_id}  {result.status}  {result.user_facing_status_message or ''}", 500).rstrip()
