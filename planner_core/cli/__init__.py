"""The `planner` command. `commands` has the table of them all."""

from __future__ import annotations

import asyncio
import gc
import inspect
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from planner_core.cli.commands import parse
from planner_core.cli.terminal import complain

__all__ = ["main"]

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if argv is None:  # the process is ours. A batch makes many objects that live on, and collecting would revisit them
        gc.set_threshold(100_000)
    args = parse(argv)
    try:
        outcome = pkgutil.resolve_name(args.handler)(args)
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
        complain(error, args.thread)
        return 1
    finally:
        if argv is None:  # the process now waits for any tool's thread, and Ctrl-C should end that without a traceback
            signal.signal(signal.SIGINT, signal.SIG_DFL)
