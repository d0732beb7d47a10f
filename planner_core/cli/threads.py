"""The commands that look after a store: `threads`, `erase` and `recover`."""

from __future__ import annotations

import asyncio
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from planner_core.agents.agent import Agent
from planner_core.agents.base import BaseAgent
from planner_core.agents.keeping import is_erased
from planner_core.agents.turns import refuse_if_open
from planner_core.cli.options import audit_key, deps_from, named_store, own_agent, owner_of
from planner_core.cli.session import exit_status
from planner_core.cli.terminal import note, one_line, read_line, show, show_json, with_flags
from planner_core.core.errors import ConfigError, StoreError
from planner_core.core.store import ThreadInfo
from planner_core.journal.log import from_store
from planner_core.preview import aligned
from planner_core.result import Result

_FIELDS = ("thread_id", "user_id", "status", "updated", "alive", "cursor")
_STOPS = (signal.SIGTERM, signal.SIGINT)


async def threads(args: Namespace) -> int:
    if args.limit is not None and args.limit < 1:
        raise ConfigError("--limit must be 1 or more.")
    async with Agent(store=named_store(args)) as agent:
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
        show(
            "\n".join(
                map(one_line, aligned([["THREAD", "USER", "STATUS", "UPDATED (UTC)", "ALIVE"], *map(_row, page)]))
            )
        )
    if len(found) > len(page):
        note(one_line(f"For the next page, add: --after {shlex.quote(page[-1].cursor)}"))
    return 0


def _row(info: ThreadInfo) -> list[str]:
    user = "(erased)" if "erased" in info.labels else info.user_id or "-"
    alive = {True: "yes", False: "no", None: "unknown"}[info.alive] if info.status == "running" else "-"
    return [info.thread_id, user, info.status or "-", f"{info.updated:%Y-%m-%d %H:%M:%S}", alive]


def erase(args: Namespace) -> int:
    agent = Agent(store=named_store(args), audit_key=audit_key())
    if not (args.delete or hasattr(agent.store, "erase")):
        raise ConfigError("Only an encrypted store can erase a thread and keep its chain. To remove it, add --delete.")
    if not (args.yes or sys.stdin.isatty()):
        raise ConfigError("This cannot be undone, and there is no terminal to ask in. Add --yes.")
    reply = "yes" if args.yes else read_line(one_line(f"Erase thread '{args.thread}' for good? yes or no: "))
    if (reply or "").lower() not in ("y", "yes"):
        note("Nothing was erased.")
        return 1
    asyncio.run(_erase(agent, args))
    show(one_line(f"{'Deleted' if args.delete else 'Erased'} thread '{args.thread}'."))
    return 0


async def _erase(agent: Agent, args: Namespace) -> None:
    async with agent:
        if not await from_store(agent.store.read(args.thread, -1)):
            raise ConfigError(f"There is no thread '{args.thread}'. `planner threads` lists those in the store.")
        thread = agent.thread(args.thread, user_id=owner_of(args))
        if await is_erased(agent.store, args.thread):
            if args.delete:  # its owner's id is gone, so an operator cannot name them
                await from_store(agent.store.delete(args.thread))
            return
        journal = thread._runner().journal
        await journal.load()
        refuse_if_open(journal)  # a payment under way would lose its receipt
        await (thread.delete() if args.delete else thread.erase())


async def recover(args: Namespace) -> int:
    agent, deps = own_agent(args), deps_from(args)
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
    why = with_flags(result.user_facing_status_message or "")
    return one_line(f"{result.thread_id}  {result.status}  {why}", 500).rstrip()
