"""`planner show`, `export`, `verify`, `report` and `replay`. They read a store or an export file, and need no agent."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace
from pathlib import Path

from planner_core.audit.exports import Export, read_export, read_thread
from planner_core.audit.listing import listing
from planner_core.audit.replaying import replay_thread
from planner_core.audit.report import report_page
from planner_core.audit.story import examine
from planner_core.audit.verification import Verification, check
from planner_core.cli import terminal
from planner_core.cli.options import audit_key, named_store, own_agent, store_url
from planner_core.cli.terminal import note, one_line
from planner_core.core.errors import ConfigError

_HEADINGS = {"same": "follows from its records", "different": "DIFFERS", "unknown": "cannot be recomputed"}
_FAILED, _UNKNOWN = 1, 3  # 2 is a mistake in the arguments


async def show(args: Namespace) -> int:
    source = await _read(args)
    verification, stories = examine(source, args.head, audit_key())
    terminal.show(one_line(f"Thread {source.thread_id or '(unknown)'}"), end="\n\n")
    for story in stories:
        terminal.show("\n".join(listing(story, prompts=args.prompts, full=args.full)), end="\n\n")
    return _conclude(verification)


async def export(args: Namespace) -> int:
    source = await _read(args)
    text = (source.redact() if args.redact else source).text()
    if args.output:
        _write(Path(args.output), text, args)
    elif sys.stdout.isatty():
        terminal.show(text, end="")
    else:  # the hashes are of these exact bytes, whatever the locale
        sys.stdout.buffer.writelines(line.encode() + b"\n" for line in text.split("\n")[:-1])
    return 0


async def verify(args: Namespace) -> int:
    return _conclude(check(await _read(args), args.head, audit_key())[0])


async def report(args: Namespace) -> int:
    source, path = await _read(args), Path(args.output or "run.html")
    verification, stories = examine(source, args.head, audit_key())
    _write(path, report_page(source.thread_id, verification, stories), args)
    note(one_line(f"Wrote {path}"))
    return _conclude(verification)


async def replay(args: Namespace) -> int:
    agent = own_agent(args) if args.agent else None
    if agent and agent._has_store and not os.path.exists(args.source):
        async with agent:
            source = await read_thread(agent.store, args.source)
    else:
        source = await _read(args)
    verification, records = check(source, args.head, audit_key())
    if not verification.ok:
        return _conclude(verification)
    verdicts = set()
    async for turn, verdict, reason in replay_thread(source, records, args.turn, agent):
        verdicts.add(verdict)
        terminal.show(f"Turn {turn} {_HEADINGS[verdict]}. " + reason.replace("\n", "\n  | "))
    return _FAILED if "different" in verdicts else _UNKNOWN if "unknown" in verdicts else 0


async def _read(args: Namespace) -> Export:
    if not args.store and os.path.exists(args.source):
        return read_export(args.source)
    if not store_url(args):
        raise ConfigError(f"There is no file '{args.source}'. For a thread of that id, pass --store URL.")
    async with contextlib.aclosing(named_store(args)) as store:
        return await read_thread(store, args.source)


def _conclude(verification: Verification) -> int:
    terminal.show(str(verification) if verification.ok else one_line(str(verification)))
    return 0 if verification.ok else _FAILED


def _write(path: Path, text: str, args: Namespace) -> None:
    for read in (args.source, os.path.expanduser((store_url(args) or "").removeprefix("sqlite:///"))):
        if path.exists() and os.path.exists(read) and path.samefile(read):
            raise ConfigError(f"'{path}' is the journal being read. Choose another name for -o.")
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:  # it holds all the data
            file.write(text.encode())
    except OSError as error:
        raise ConfigError(f"Cannot write '{path}': {error.strerror}. Check the folder.") from None
