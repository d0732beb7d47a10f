"""The sections that measure programs: the invoice job, approving its payments, and computing over rows."""

import asyncio
import contextlib
import gc
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.lab import CODE_MODE, FRAMEWORKS, OUR_PROCEDURE, OUR_PROGRAM, Lab
from benchmarks.measuring import Target, check, medians, table
from benchmarks.rows import measure as time_rows
from benchmarks.tasks import Invoices
from tests.machine.invoices import Office

CALL_SECONDS, TOKEN_SECONDS = 0.2, 0.02
TOOL_SECONDS = {"instant tools": 0, "200 ms a tool": 0.2}
STAGGER_SECONDS = 1.5
PAY_ALL = """\
for invoice in open_invoices():
    pay(invoice=invoice["id"], amount=invoice["amount"])
answer("Paid.")"""


def invoices(rounds):
    tasks = [Invoices(size) for size in (20, 200, 2000)]
    with Lab() as lab:
        runs = lab.compare([OUR_PROGRAM, OUR_PROCEDURE], tasks, rounds)
    rows = [[name, task.size, run["calls"], run["bytes"], run["cpu"] * 1000] for (name, task), run in runs.items()]
    table("The invoice job, by size", ["", "Invoices", "Model calls", "Request bytes", "CPU, ms"], rows)
    programs, procedures = ([runs[subject, task] for task in tasks] for subject in (OUR_PROGRAM, OUR_PROCEDURE))
    sizes = [run["bytes"] for run in programs]
    yield Target("Model calls for a program, at any size", max(run["calls"] for run in programs), 1, unit="")
    yield Target("The largest request over the smallest", max(sizes) / min(sizes), 1)
    yield Target("Model calls for a procedure, at any size", max(run["calls"] for run in procedures), 0, unit="")


def side_by_side(cases):
    """One run of each case. A loop waits over a minute for its tokens, so the runs overlap, each with its own server.

    They start apart, so that one computes while the others wait.
    """
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(cases)) as pool:
        labs, runs = {case: stack.enter_context(Lab()) for case in cases}, {}
        for case, lab in labs.items():
            lab.warmed_up(*case)
        for case, lab in labs.items():
            runs[case] = pool.submit(lab.measure, *case)
            time.sleep(STAGGER_SECONDS)
        return {case: run.result() for case, run in runs.items()}


def loops(rounds):
    tasks = {name: Invoices(200, CALL_SECONDS, TOKEN_SECONDS, seconds) for name, seconds in TOOL_SECONDS.items()}
    runs = side_by_side(
        [(subject, task) for subject in (*FRAMEWORKS, CODE_MODE, OUR_PROGRAM) for task in tasks.values()]
    )
    rows, tokens = [], {}
    for subject in (OUR_PROGRAM, CODE_MODE, *FRAMEWORKS):
        run, _ = both = [runs[subject, task] for task in tasks.values()]
        tokens[subject] = run["input"] + run["output"]
        rows.append([subject, run["calls"], run["input"], run["output"], *(each["wall"] for each in both)])
    header = ["", "Model calls", "Input tokens", "Output tokens", *(f"Seconds, {name}" for name in tasks)]
    table("200 invoices, beside tool loops", header, rows)
    yield Target("The best loop's tokens over ours", min(map(tokens.get, FRAMEWORKS)) / tokens[OUR_PROGRAM], 10, True)
    for name, task in tasks.items():
        best = min(runs[peer, task]["wall"] for peer in FRAMEWORKS)
        yield Target(f"The best loop's time over ours, with {name}", best / runs[OUR_PROGRAM, task]["wall"], 5, True)


def rows(rounds):
    times = {count: time_rows(count, rounds) for count in (10_000, 100_000)}
    lines = [[count, ours * 1000, theirs * 1000, ours / theirs] for count, (ours, theirs) in times.items()]
    table("Filter, group and sort", ["Rows", "Ours, CPU ms", "CPython, CPU ms", "Ours over CPython"], lines)
    yield Target("100,000 rows: our time over CPython's", lines[1][3], 20)
    yield Target("Our time for 100,000 rows over 10,000", lines[1][1] / lines[0][1], 12)


async def approved_payments(count):
    office, approvals = Office(PAY_ALL, count=count, approval="effects"), 0
    gc.collect()
    began = time.process_time()
    result = await office.run()
    previewed = time.process_time()
    check("Before the approval", (office.log, len(result.pending[0].calls)), ([], count))
    while result.pending:
        result, approvals = await office.approve(result), approvals + 1
    ended = time.process_time()
    check("The payments", (result.response, office.log), ("Paid.", [f"pay i{n}" for n in range(count)]))
    size = sum(len(text.encode()) for text in await office.store.read("t"))
    return {"approvals": approvals, "preview": (previewed - began) * 1000, "time": (ended - began) * 1000, "size": size}


def approval(rounds):
    runs = medians([250, 500, 1000], lambda count: asyncio.run(approved_payments(count)), rounds * 2 - 1)
    header = ["Payments", "Approvals", "CPU to the preview, ms", "CPU in all, ms", "Journal, bytes"]
    table('Payments under `approval="effects"`', header, [[count, *run.values()] for count, run in runs.items()])
    yield Target("Approvals for 1,000 payments", runs[1000]["approvals"], 1, unit="")
    yield Target("CPU time for 1,000 payments over 250", runs[1000]["time"] / runs[250]["time"], 4.8)
    yield Target("Journal size for 1,000 payments over 250", runs[1000]["size"] / runs[250]["size"], 4.8)
