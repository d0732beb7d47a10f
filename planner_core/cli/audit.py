"""`planner show`, `export`, `verify` and `report`. They read a store or an export file, and need no agent."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from pathlib import Path

from planner_core.audit.exports import Export, read_export, read_thread
from planner_core.audit.listing import listing
from planner_core.audit.report import report_page
from planner_core.audit.story import Story, stories_of
from planner_core.audit.verification import MALFORMED, Verification, check
from planner_core.cli.options import Subparsers, add_store_option, audit_key, existing_store
from planner_core.cli.terminal import note, one_line, show
from planner_core.core.errors import ConfigError, StoreError, describe


def register(subparsers: Subparsers) -> None:
    commands = {
        "show": (show_thread, "print a thread's plans, calls, approvals and usage"),
        "export": (export, "print a thread's records as JSON Lines"),
        "verify": (verify, "check that a thread's records are intact and obey the rules"),
        "report": (report, "write a thread as one HTML page"),
    }
    parsers = {name: subparsers.add_parser(name, help=summary) for name, (_, summary) in commands.items()}
    for name, parser in parsers.items():
        parser.add_argument("source", metavar="THREAD|FILE", help="a thread's id, or a file from `planner export`")
        add_store_option(parser)
        parser.set_defaults(handler=commands[name][0])
        if name != "export":
            parser.add_argument("--head", metavar="HASH", help="the hash that the thread must end with")
    parsers["show"].add_argument("--prompts", action="store_true", help="add every exact prompt")
    parsers["show"].add_argument("--full", action="store_true", help="do not shorten long arguments and results")
    parsers["export"].add_argument("--redact", action="store_true", help="withhold the records' bodies")
    parsers["export"].add_argument("-o", "--output", metavar="FILE", help="write to this file")
    parsers["report"].add_argument("-o", "--output", metavar="FILE", default="run.html", help="default: %(default)s")


async def show_thread(args: argparse.Namespace) -> int:
    source = await read_source(args)
    verification, stories = _examined(source, args.head)
    show(one_line(f"Thread {source.thread_id or '(unknown)'}"))
    for story in stories:
        show("\n".join(["", *listing(story, prompts=args.prompts, full=args.full), ""]), end="")
    show()
    return _conclude(verification)


async def export(args: argparse.Namespace) -> int:
    source = await read_source(args)
    text = (source.redact() if args.redact else source).text()
    if args.output:
        _write(args, text)
    elif sys.stdout.isatty():
        show(text, end="")
    else:  # the hashes are of these exact bytes, whatever the locale
        sys.stdout.buffer.writelines(line.encode() + b"\n" for line in text.split("\n")[:-1])
    return 0


async def verify(args: argparse.Namespace) -> int:
    return _conclude(check(await read_source(args), args.head, audit_key())[0])


async def report(args: argparse.Namespace) -> int:
    source = await read_source(args)
    verification, stories = _examined(source, args.head)
    _write(args, report_page(source.thread_id, stories, verification))
    note(f"Wrote {one_line(args.output)}")
    return _conclude(verification)


async def read_source(args: argparse.Namespace) -> Export:
    store_was_named = args.store and args.store != os.environ.get("MONGODB_URI")
    if not store_was_named and os.path.exists(args.source):
        return read_export(args.source)
    if not args.store:
        raise ConfigError(f"There is no file '{args.source}'. For a thread of that id, pass --store URL.")
    async with contextlib.aclosing(existing_store(args)) as store:
        return await read_thread(store, args.source)


def _examined(source: Export, head: str | None) -> tuple[Verification, list[Story]]:
    verification, records = check(source, head, audit_key())
    with contextlib.suppress(*MALFORMED):
        return verification, stories_of(records)
    try:  # the record that broke a rule may not even be readable
        return verification, stories_of(records[: verification.seq])
    except MALFORMED as error:
        raise StoreError(f"The records are not ones that the engine writes ({describe(error)}).") from error


def _conclude(verification: Verification) -> int:
    show(str(verification) if verification.ok else one_line(str(verification)))
    return 0 if verification.ok else 1


def _write(args: argparse.Namespace, text: str) -> None:
    path = Path(args.output)
    for read in (args.source, os.path.expanduser((args.store or "").removeprefix("sqlite:///"))):
        if path.exists() and os.path.exists(read) and path.samefile(read):
            raise ConfigError(f"'{path}' is the journal being read. Choose another name for -o.")
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:  # it holds all the data
            file.write(text.encode())
    except OSError as error:
        raise ConfigError(f"Cannot write '{path}': {error.strerror}. Check the folder.") from None
