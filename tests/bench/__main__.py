"""Measures planner-core and its peers in one run, and prints Markdown. Use a quiet machine.

The first run installs each peer from PyPI under .bench/; delete that folder to get newer versions. A wrong answer or
call count ends the run with an error. A missed target is only reported.
"""

import argparse
import contextlib
import os
import platform
import re
import time
from pathlib import Path

from planner_core import __version__
from tests.bench import environments, goap, peers, scale
from tests.bench.measuring import table

SECTIONS = {
    "import": peers.imports,
    "engine": peers.engine,
    "http": peers.over_http,
    "tasks": peers.tasks,
    "plans": scale.plans,
    "concurrency": scale.concurrency,
    "storage": scale.storage,
    "threads": scale.threads,
    "goap": goap.goap,
}


def machine():
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{processor}, {cores} cores, {platform.system()}, Python {platform.python_version()}"


def versions(environment):
    named = {re.match(r"[\w-]+", line)[0].lower() for line in environments.REQUIREMENTS[environment]}
    installed = environments.distributions(environment).items()
    return ", ".join(f"{name} {number}" for name, number in sorted(installed) if name.lower() in {*named, "openai"})


def main():
    parser = argparse.ArgumentParser("python -m tests.bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="rounds for a median; quick measures take more")
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"there is no section '{min(unknown)}'; the sections are: {', '.join(SECTIONS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    began = time.monotonic()
    print(f"# planner-core {__version__}\n\n{machine()}. Load at the start: {os.getloadavg()[0]:.1f}.")
    targets = [target for name in options.sections or SECTIONS for target in SECTIONS[name](options.rounds)]
    table("Targets", ["Measure", "Figure", "Target", ""], [target.row for target in targets])
    if environments.used:
        table("Versions", ["Environment", "Holds"], [[name, versions(name)] for name in environments.used])
    print(f"\nMedians of {options.rounds} or more interleaved rounds. The run took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
