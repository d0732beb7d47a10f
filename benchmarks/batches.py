"""The sections that measure a batch: beside a bare loop and code mode, and against the last release."""

from benchmarks.lab import (
    BARE_BATCH,
    CODE_MODE,
    NOW,
    ON_POSTGRESQL,
    ON_SQLITE,
    OUR_PROGRAM,
    RELEASED,
    RELEASED_PROGRAM,
    Lab,
)
from benchmarks.measuring import Target, table
from benchmarks.postgres import server
from benchmarks.tasks import AT_ONCE, Invoices, Payments


def batch(rounds, size=200):
    task = Invoices(size, tool_delay=0.2)
    with server() as (postgres, _), Lab(postgres=postgres) as lab:
        runs = lab.compare([BARE_BATCH, OUR_PROGRAM, ON_SQLITE, ON_POSTGRESQL, CODE_MODE], [task], rounds)
        runs |= lab.compare([RELEASED_PROGRAM], [task], 1)  # it is nearly all waiting
    seconds, sent = ({subject: run[figure] for (subject, _), run in runs.items()} for figure in ("wall", "bytes"))
    rows = [[subject, seconds[subject], seconds[subject] / seconds[BARE_BATCH], sent[subject]] for subject in seconds]
    title = f"{size} invoices, 200 ms tools, {AT_ONCE} calls at a time"
    table(title, ["", "Seconds", "Over the bare loop's", "Request bytes"], rows)
    for subject, store in ((ON_SQLITE, "SQLite"), (ON_POSTGRESQL, "PostgreSQL")):
        yield Target(f"A batch on {store}: our time over a bare loop's", seconds[subject] / seconds[BARE_BATCH], 1.1)
        yield Target(f"A batch on {store}: our time over code mode's", seconds[subject] / seconds[CODE_MODE], 1)
    yield Target("A batch: our request bytes over code mode's", sent[OUR_PROGRAM] / sent[CODE_MODE], 0.5)


def cpu_seconds(subjects, tasks, rounds):
    with Lab("in_process") as lab:
        return {case: run["cpu"] for case, run in lab.compare(subjects, tasks, rounds).items()}


def calls(rounds, size=1000):
    cost = {}
    for kind in ("async", "sync"):
        task = Payments(size, sync=kind == "sync")
        seconds = cpu_seconds([RELEASED, NOW], [task], rounds * 3)
        cost[kind] = [seconds[subject, task] / size * 1e6 for subject in (RELEASED, NOW)]
    table("CPU for a tool call in a program", ["Tool", f"{RELEASED}, µs", f"{NOW}, µs"], [[k, *cost[k]] for k in cost])
    for (kind, (released, now)), bound in zip(cost.items(), (0.5, 0.35), strict=True):
        yield Target(f"CPU for a call of a tool that is {kind}: now over the last release's", now / released, bound)


def preview(rounds, size=20_000):
    small, large = tasks = [Payments(count, previewed=True) for count in (size // 10, size)]
    seconds = cpu_seconds([RELEASED, NOW], tasks, rounds)
    rows = [[task.size, seconds[RELEASED, task], seconds[NOW, task]] for task in tasks]
    table("Previewing, approving and making payments", ["Calls", f"{RELEASED}, CPU s", f"{NOW}, CPU s"], rows)
    ours = seconds[NOW, large]
    yield Target(f"CPU for a preview of {size:,}: now over the last release's", ours / seconds[RELEASED, large], 0.333)
    yield Target(f"CPU for a preview of {size:,} over one of {small.size:,}", ours / seconds[NOW, small], 12)
