"""Measures planner-core and its peers in one run, and prints Markdown. Use a quiet machine.

The first run installs each peer from PyPI under ~/.cache/planner-core-bench; delete that folder to get newer versions.
A wrong answer or call count fails its section, and the exit status. A missed target is only reported.
"""

import argparse
import contextlib
import io
import os
import platform
import re
import sys
import time
import traceback
from pathlib import Path

from benchmarks import batches, catalogue, environments, goap, peers, postgres, programs, scale
from benchmarks.measuring import table
from planner_core import __version__

PAGE = environments.ROOT / "docs" / "benchmarks.md"
SECTIONS = {
    "invoices": programs.invoices,
    "loops": programs.loops,
    "batch": batches.batch,
    "calls": batches.calls,
    "preview": batches.preview,
    "tasks": peers.tasks,
    "rows": programs.rows,
    "approval": programs.approval,
    "durable": postgres.durable,
    "throughput": postgres.throughput,
    "catalogue": lambda rounds: catalogue.catalogue(),
    "engine": peers.engine,
    "http": peers.over_http,
    "import": peers.imports,
    "storage": scale.storage,
    "plans": scale.plans,
    "concurrency": scale.concurrency,
    "threads": scale.threads,
    "goap": goap.goap,
    "quick": goap.quick,
}


def machine():
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{processor}, {cores} cores, {platform.system()}, Python {platform.python_version()}"


def versions():
    found = set()
    for environment in environments.used:
        named = {re.match(r"[\w-]+", line)[0].lower() for line in environments.REQUIREMENTS[environment]}
        installed = environments.distributions(environment).items()
        found |= {f"{name} {number}" for name, number in installed if name.lower() in named}
    return ", ".join(sorted(found, key=str.lower))


def replaced(page, name, text):
    """The page, with this text between the two comments that mark a section's place."""
    before, start, rest = page.partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    if not end:
        return page  # it does not show this section
    return f"{before}{start}{text.strip()}\n{end}{after}"


def run_section(name, rounds):
    """Its Markdown, and its targets."""
    with contextlib.redirect_stdout(io.StringIO()) as text:
        targets = list(SECTIONS[name](rounds))
    return text.getvalue(), targets


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="rounds for a median; quick measures take more")
    parser.add_argument("--write", action="store_true", help="also replace the tables in docs/benchmarks.md")
    options = parser.parse_args(argv)
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"there is no section '{min(unknown)}'; the sections are: {', '.join(SECTIONS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    def report(name, text, *, write):
        print(text, end="", flush=True)
        if write:
            PAGE.write_text(replaced(PAGE.read_text(), name, text))

    began, load, targets, failed = time.monotonic(), os.getloadavg()[0], [], []
    for name in options.sections or SECTIONS:
        started = time.monotonic()
        try:
            text, own = run_section(name, options.rounds)
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
            continue
        report(name, text, write=options.write)
        if own:
            table("", ["Measure", "Figure", "Target", ""], [target.row for target in own])
        targets += own
        print(f"[{name} took {time.monotonic() - started:.0f} s]", file=sys.stderr)

    summary = f"\nplanner-core {__version__} on {machine()}, with a load of {load:.1f} at the start.\n"
    summary += f"Versions: {versions()}.\n" if environments.used else ""
    report("summary", summary, write=options.write and not failed)
    print(f"\nThe run took {time.monotonic() - began:.0f} s.", end=" ")
    print(f"It met {sum(target.is_met for target in targets)} of {len(targets)} targets.\n")
    print(*(missing(target) for target in targets if not target.is_met), sep="")
    if failed:
        sys.exit(f"These sections failed, and have no figures: {', '.join(failed)}.")


def missing(target):
    measure, figure, bound, _ = target.row
    return f"- **Missed.** {measure}: {figure}, where the target is {bound}.\n"


if __name__ == "__main__":
    main()
