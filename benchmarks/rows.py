"""How much slower than CPython a program filters, groups and sorts rows: `python -m benchmarks.rows`."""

import asyncio
import random
import time

from planner_core.program import Source, Sourced
from tests.program.harness import Host

JOB = """
late = [row for row in rows if row["status"] == "open" and row["amount"] > 100]
groups = {}
for row in late:
    groups.setdefault(row["vendor"], []).append(row)
totals = {vendor: sum(row["amount"] for row in group) for vendor, group in groups.items()}
ranked = sorted(late, key=lambda row: (row["vendor"], -row["amount"]))
answer([sorted(totals.items(), key=lambda pair: -pair[1])[:3], ranked[0]["id"], ranked[-1]["id"]])
"""


def measure(count, repeats=3):
    """The best CPU seconds of the interpreter and of CPython, on rows that each already holds."""
    pick = random.Random(1)
    rows = [
        {
            "id": n,
            "vendor": f"v{pick.randrange(500)}",
            "amount": pick.randrange(1000),
            "status": pick.choice(["open", "open", "paid"]),
        }
        for n in range(count)
    ]
    ours, theirs = [], []
    for _ in range(repeats):
        host, expected = Host(), []
        host.interpreter.bind("rows", Sourced(rows, frozenset({Source("rows", "1", "1", False)})))
        start = time.process_time()
        answer = asyncio.run(host.run(JOB, frozenset({Source("planner", "0", "0", True)})))
        ours.append(time.process_time() - start)
        start = time.process_time()
        exec(JOB, {"rows": rows, "answer": expected.extend})
        theirs.append(time.process_time() - start)
        assert answer.value == [[list(pair) for pair in expected[0]], *expected[1:]]
    return min(ours), min(theirs)


def ratios():
    """The interpreter's time as a multiple of CPython's, by the number of rows."""
    times = {count: measure(count) for count in (10_000, 100_000)}
    return {count: ours / theirs for count, (ours, theirs) in times.items()}


if __name__ == "__main__":
    for count in (10_000, 100_000):
        ours, theirs = measure(count)
        print(f"{count:,} rows: {ours:.3f} s, {ours / theirs:.1f} times CPython")
