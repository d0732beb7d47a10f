"""The sections that use a real PostgreSQL server, on loopback and with its default settings.

Each subject commits each model reply and tool result before the next step: LangGraph with `durability="sync"`, and DBOS
with a step for each. Ours also commits an intent before each tool call, which is how a resume knows that a call is in
doubt. The other two run an interrupted call again. The database shares the cores with the workers.
"""

import asyncio
import contextlib
import multiprocessing
import os
import shutil
import time
import uuid
from concurrent.futures import ProcessPoolExecutor

import psycopg

from benchmarks.lab import DBOS, LANGGRAPH, ON_POSTGRES, OUR_LOOP, Lab
from benchmarks.measuring import Target, check, medians, table
from benchmarks.tasks import Task
from planner_core import Plan
from planner_core.core.clock import Clock
from tests.machine.invoices import JOB, Office
from tests.services import INSTALLED_BY_CI, Postgres

AT_ONCE = 10  # turns in each process
SECONDS = 6


@contextlib.contextmanager
def server():
    """The server, and a function that gives the one value of a query."""
    os.environ["PATH"] += os.pathsep + INSTALLED_BY_CI
    if not shutil.which("postgres"):
        raise SystemExit("postgres is not on PATH; docs/development.md says how to install it.")
    with (
        contextlib.closing(Postgres().start()) as postgres,
        psycopg.connect(f"{postgres.url}/postgres", autocommit=True) as connection,
    ):

        def ask(query):
            return connection.execute(query).fetchone()[0]

        check("fsync and synchronous_commit", [ask("SHOW fsync"), ask("SHOW synchronous_commit")], ["on", "on"])
        yield postgres, ask


def durable(rounds):
    task = Task(True, 20)
    with server() as (postgres, ask), Lab("on_postgres", postgres) as lab:

        def commits():
            return int(ask("SELECT pg_snapshot_xmax(pg_current_snapshot())::text"))  # only a write takes an id

        def measure(subject):
            lab.warmed_up(subject, task)
            before = commits()
            run = lab.measure(subject, task)
            return {"wall": run["wall"] * 1000, "cpu": run["cpu"] * 1000, "commits": commits() - before}

        runs = medians(ON_POSTGRES, measure, rounds * 7)
        title = f"A turn of 20 tool calls on PostgreSQL {ask('SHOW server_version')}"
    table(title, ["", "Time, ms", "Client CPU, ms", "Commits"], [[name, *run.values()] for name, run in runs.items()])
    for peer in (LANGGRAPH, DBOS):
        yield Target(f"{peer}: its time over ours", runs[peer]["wall"] / runs[OUR_LOOP]["wall"], 1, True)


async def serve_turns(url, everyone):
    """This process's turns, and the seconds that they took."""
    plan = Plan.from_code(JOB)
    office = Office(lambda request: plan, count=3, store=url, clock=Clock())

    async def turn():
        result = await agent.run("Pay what is due", "u", thread_id=uuid.uuid4().hex)
        check("The answer", result.response, "Paid 2 of 3 invoices, 21.00 in all.")

    async def client():
        turns = 0
        while time.perf_counter() - began < SECONDS:
            await turn()
            turns += 1
        return turns

    async with office.agent as agent:
        await asyncio.gather(*(turn() for _ in range(AT_ONCE)))  # which opens the connections
        office.log.clear()
        everyone.wait(120)
        began = time.perf_counter()
        turns = sum(await asyncio.gather(*(client() for _ in range(AT_ONCE))))
        seconds = time.perf_counter() - began
    check("The effects", sorted(office.log), sorted(["pay i0", "pay i1", "ticket i2"] * turns))
    return turns, seconds


def worker(url, everyone):
    return asyncio.run(serve_turns(url, everyone))


def throughput(rounds):
    spawn, rows = multiprocessing.get_context("spawn"), []
    with server() as (postgres, _), spawn.Manager() as manager:
        for count in (1, 2, 4):
            url, everyone = postgres.new_database(), manager.Barrier(count)
            with ProcessPoolExecutor(count, spawn) as pool:
                turns, seconds = zip(*pool.map(worker, [url] * count, [everyone] * count), strict=True)
            with psycopg.connect(url) as connection:
                threads, records = connection.execute("SELECT count(*), avg(records) FROM planner_threads").fetchone()
            check("The threads in the database", threads, sum(turns) + count * AT_ONCE)
            rows.append([count, sum(turns) / max(seconds), float(records) * sum(turns) / max(seconds)])
    table("Turns a second on PostgreSQL", ["Processes", "Turns a second", "Records a second"], rows)
    return []
