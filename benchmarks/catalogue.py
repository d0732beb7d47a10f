"""How often the tools that a request needs are shown in full, with BFCL's tools pooled into catalogues of 500.

A request counts only if every tool in its answer is shown. The halves are split by the first tool that a request needs.
"""

import argparse
import functools
import json
import random
import statistics
import time

from benchmarks import bfcl_cases
from benchmarks.measuring import Target, table
from planner_core.machine.setups import tool_line
from planner_core.plan.catalogue import likely_tools, one_line

SIZE = 500
SHOWN = 10
COUNTS = (5, SHOWN, 20, 30)


def needed(case):
    return {name for call in case.answers for name in call}


def half_of(case):
    return random.Random(f"halves {min(needed(case))}").choice(["tune", "report"])


def catalogues(cases, pool):
    """Each catalogue's tools, and its cases. It has every tool that those came with, and is filled up from the pool."""
    rng, packed = random.Random(0), []
    for case in rng.sample(cases, len(cases)):
        own = {function["name"]: function for function in case.functions}
        for functions, members in packed:  # BFCL has different tools of one name, which cannot share a catalogue
            if len(functions.keys() | own) <= SIZE and all(functions.get(name, own[name]) == own[name] for name in own):
                functions.update(own)
                members.append(case)
                break
        else:
            packed.append((own, [case]))
    as_tool = functools.cache(lambda text: bfcl_cases.as_tool(json.loads(text), []))
    for functions, members in packed:
        for function in rng.sample(pool, len(pool)):
            if len(functions) < SIZE:
                functions.setdefault(function["name"], function)
        yield [as_tool(json.dumps(function)) for function in rng.sample(list(functions.values()), SIZE)], members


def catalogue(half="report"):
    cases = bfcl_cases.load(bfcl_cases.installed(), bfcl_cases.WITH_ANSWERS)
    pool = list({function["name"]: function for case in cases for function in case.functions}.values())
    found, sizes, seconds = ({count: [] for count in COUNTS}, {count: [] for count in COUNTS}, [])
    for tools, members in catalogues([case for case in cases if half_of(case) == half], pool):
        full = {tool.name: len(tool_line(tool.name, tool)) + 1 for tool in tools}
        lines = sum(len(one_line(tool)) + 1 for tool in tools)
        for case in members:
            began = time.process_time()
            likely = likely_tools(case.request, tools, max(COUNTS))
            seconds.append(time.process_time() - began)
            for count in COUNTS:
                found[count].append(100 * (needed(case) <= set(likely[:count])))
                sizes[count].append(100 * (lines + sum(map(full.get, likely[:count]))) / sum(full.values()))
    rows = {count: [count, statistics.fmean(found[count]), statistics.fmean(sizes[count])] for count in COUNTS}
    title = f"Catalogues of {SIZE}: {len(seconds):,} requests of the {half} half"
    table(title, ["Tools in full", "Requests with all their tools in full, %", "Listing, % of full"], rows.values())
    print(f"\nChoosing takes {statistics.median(seconds) * 1000:.0f} ms of CPU (median).")
    yield Target(f"Catalogue: requests whose tools are among the {SHOWN} in full", rows[SHOWN][1], 90, True, "%")
    yield Target("Catalogue: the listing's share of its full size", rows[SHOWN][2], 20, unit="%")


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.catalogue", description=__doc__)
    parser.add_argument("--half", choices=["tune", "report"], default="report")
    targets = [target.row for target in catalogue(parser.parse_args(argv).half)]
    table("Targets", ["Measure", "Figure", "Target", ""], targets)


if __name__ == "__main__":
    main()
