"""The sections that measure how our own costs grow."""

import asyncio
import gc
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from benchmarks.measuring import Target, check, medians, table
from benchmarks.tasks import FIRST_KEY, MOST_CALLS, Task, value_of
from planner_core import Agent, Limits, Plan, PlanAndExecuteAgent, Reply, Step, Tokens, ToolCall, ToolContext, tool
from planner_core.testing import ScriptedModel

LIMITS = Limits(model_calls=MOST_CALLS)
TOKENS = Tokens(10, 5)


class PlanningModel:
    """Gives one plan, and then an answer. Unlike `ScriptedModel`, it keeps no request."""

    name = "bench"

    def __init__(self, plan):
        self.replies = {"planner": plan.to_json(), "replanner": '{"answer": "Done."}', "summarizer": "Look-ups."}

    async def complete(self, request, on_text=None):
        return Reply(self.replies[request.role], tokens=TOKENS)


@tool(idempotent=True)
async def lookup(key: str) -> str:
    return value_of(key)


def plan_of(task, name="lookup"):
    keys = [FIRST_KEY, *(f"{{{{s{n}}}}}" for n in range(task.size - 1))] if task.chain else task.keys
    return Plan(steps=[Step(id=f"s{n}", tool=name, args={"key": key}) for n, key in enumerate(keys)])


def check_run(result, outputs, calls):
    check("The outputs", [step.output for step in result.steps], outputs)
    check("The ending", (result.ok, result.response, result.usage.calls), (True, "Done.", calls))


def plans(rounds):
    def measure(task):
        agent = PlanAndExecuteAgent(model=PlanningModel(plan_of(task)), tools=[lookup])
        agent.run_sync(task.request)
        gc.collect()
        began = time.process_time()
        result = agent.run_sync(task.request)
        seconds = time.process_time() - began
        check_run(result, [value_of(key) for key in task.keys], 2)
        tracemalloc.start()  # in a run of its own, since tracing is slow
        agent.run_sync(task.request)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"time": seconds * 1000, "memory": peak / 1e6}

    shapes = {"Chain": True, "Independent steps": False}
    runs = medians([Task(chain, size) for chain in shapes.values() for size in (100, 1000)], measure, rounds * 2 - 1)
    rows = [[name, n, *runs[Task(chain, n)].values()] for name, chain in shapes.items() for n in (100, 1000)]
    table("Large plans", ["", "Steps", "CPU, ms", "Peak memory, MB"], rows)
    for name, chain in shapes.items():
        for cost in ("time", "memory"):
            ratio = runs[Task(chain, 1000)][cost] / runs[Task(chain, 100)][cost]
            yield Target(f"{name}: {cost} for 1,000 steps over 100", ratio, 12)


async def crowds():
    """For each of ten rounds: its seconds, the process's peak memory in MB, and the blocks that Python still holds."""
    runs = 1000
    everyone = asyncio.Barrier(runs)

    @tool(idempotent=True)
    async def meet(key: str, context: ToolContext) -> str:
        await everyone.wait()  # so all are in flight at once
        return value_of(key + context.user_id)

    agent = PlanAndExecuteAgent(model=PlanningModel(plan_of(Task(True, 2), "meet")), tools=[meet])

    async def one(user):
        first = value_of(FIRST_KEY + user)
        check_run(await agent.run("Look it up.", user), [first, value_of(first + user)], 2)

    rows = []
    for number in range(10):
        began = time.perf_counter()
        await asyncio.gather(*(one(f"u{number}-{n}") for n in range(runs)))
        seconds = time.perf_counter() - began
        await asyncio.sleep(0)
        gc.collect()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        rows.append([number + 1, seconds, peak / 1e6, sys.getallocatedblocks()])
    return rows


def run_crowds():
    return asyncio.run(crowds())


def concurrency(rounds):
    # A forked server is small, and peak memory is inherited: in this process, earlier sections would hide any growth.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        rows = pool.submit(run_crowds).result()
    header = ["Round", "Seconds", "Peak RSS, MB", "Blocks held after"]
    table("1,000 concurrent runs, each checked", header, [rows[1], rows[9]])
    yield Target("1,000 concurrent runs: peak memory in round 10 over round 2", rows[9][2] / rows[1][2], 1.05)
    yield Target("1,000 concurrent runs: blocks held after round 10 over round 2", rows[9][3] / rows[1][3], 1.01)


@tool(idempotent=True)
async def fetch(key: str) -> str:
    return Random(key).randbytes(512).hex()


class FetchingModel:
    name = "bench"

    def __init__(self, keys):
        self.keys = iter(keys)

    async def complete(self, request, on_text=None):
        key = next(self.keys, None)
        return Reply("" if key else "Done.", [ToolCall("fetch", {"key": key}, f"call_{key}")] if key else [], TOKENS)


async def stored_bytes(agent_class, model, task, calls):
    with tempfile.TemporaryDirectory() as folder:
        async with agent_class(model=model, tools=[fetch], store=f"sqlite:///{folder}/runs.db", limits=LIMITS) as agent:
            check_run(await agent.run(task.request), [await fetch(key) for key in task.keys], calls)
        return sum(path.stat().st_size for path in Path(folder).iterdir())


async def program_bytes(task):
    @tool(read_only=True)
    async def keys() -> list[str]:
        return task.keys

    model = ScriptedModel([Plan.from_code("answer(len([fetch(key=key) for key in keys()]))")])
    with tempfile.TemporaryDirectory() as folder:
        store = f"sqlite:///{folder}/runs.db"
        async with PlanAndExecuteAgent(model=model, tools=[keys, fetch], store=store, plan_format="code") as agent:
            calls = (await agent.run(task.request)).calls[1:]
        check("The outputs", [call.output for call in calls], [await fetch(key) for key in task.keys])
        check("Calls whose sources are recorded", sum("keys" in str(call.sources["key"]) for call in calls), task.size)
        return sum(path.stat().st_size for path in Path(folder).iterdir())


def storage(rounds):
    task = Task(False, 1000)
    sizes = {
        "a plan": asyncio.run(stored_bytes(PlanAndExecuteAgent, PlanningModel(plan_of(task, "fetch")), task, 2)),
        "a tool loop": asyncio.run(stored_bytes(Agent, FetchingModel(task.keys), task, task.size + 1)),
    }
    sizes["a program, with sources"] = asyncio.run(program_bytes(task))
    table("SQLite after closing: 1,000 tool calls with 1 KiB results", ["As", "Bytes"], sizes.items())
    for name, size in sizes.items():
        yield Target(f"1,000 tool calls in SQLite, as {name}", size / 1e6, 5, unit=" MB")


async def turn_times(store):
    """Median wall time of turns 6 to 15, and of turns 951 to 1,050, which span a whole cycle of summarizing."""
    task = Task(True, 1)

    async def turn(thread_id):
        began = time.perf_counter()
        result = await agent.run(task.request, "u1", thread_id=thread_id)
        seconds = time.perf_counter() - began
        check_run(result, [task.answer], 2 + ("summarizer" in result.usage.by_role))
        return seconds * 1000

    async with PlanAndExecuteAgent(model=PlanningModel(plan_of(task)), tools=[lookup], store=store) as agent:
        for _ in range(950):
            await turn("old")
        early, late = [], []
        for number in range(10):  # young threads take turns with the old one, so that they share any noise
            for _ in range(5):
                await turn(f"young{number}")
            for _ in range(10):
                early.append(await turn(f"young{number}"))
                late.append(await turn("old"))
    return statistics.median(early), statistics.median(late)


def threads(rounds):
    with tempfile.TemporaryDirectory() as folder:
        stores = {"memory": None, "SQLite": f"sqlite:///{folder}/runs.db"}
        times = {name: asyncio.run(turn_times(store)) for name, store in stores.items()}
    rows = [[name, *pair] for name, pair in times.items()]
    table(
        "A long thread: one turn with a one-step plan", ["Store", "Turns 6 to 15, ms", "Turns 951 to 1,050, ms"], rows
    )
    for name, (early, late) in times.items():
        yield Target(f"Turn 1,000 over turn 10, in {name}", late / early, 1.5)
