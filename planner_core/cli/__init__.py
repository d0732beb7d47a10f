"""The `planner` command.

Each command's module has `register(subparsers)`, which sets `handler`: a function, sync or async, that takes the parsed
arguments and returns the exit status.
"""

from __future__ import annotations

import argparse
import asyncio
import importlib
import importlib.util
import inspect
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from planner_core.cli.terminal import note, one_line, with_flags
from planner_core.core.errors import ApprovalError, PlannerError, ThreadAccessError, describe, scrub
from planner_core.version import __version__

__all__ = ["main"]

_COMMANDS = ("ask", "chat", "run", "resume", "threads", "recover", "review", "audit", "replay", "vendor")
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_CURES: dict[type, str] = {
    ThreadAccessError: " Pass --user OWNER; `planner threads` lists the owners.",
    ApprovalError: " With no decision, `planner resume` shows where the turn stands.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        args = _parser().parse_args(argv)
        outcome = args.handler(args)
        status: int = asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("PLANNER_TRACEBACK"):
            raise
        cause = one_line(with_flags(str(error)) if isinstance(error, PlannerError) else describe(error))
        note(f"planner: {cause}{_CURES.get(type(error), '')}")
        return 1
    finally:
        if argv is None:  # the process now waits for any tool's thread, and Ctrl-C should end that without a traceback
            signal.signal(signal.SIGINT, signal.SIG_DFL)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(scrub(message))}. See '{self.prog} --help'.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="planner", description="Plan, run and inspect the work of an agent.")
    parser.add_argument("--version", action="version", version=f"planner-core {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        if importlib.util.find_spec(f"{__name__}.{command}"):  # a vendored copy may hold only some
            importlib.import_module(f"{__name__}.{command}").register(subparsers)
    return parser
