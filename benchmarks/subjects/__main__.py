"""Runs one subject on each task that arrives on standard input, and writes back what it cost."""

import asyncio
import gc
import importlib
import json
import os
import sys
import time

from benchmarks.tasks import Script, from_order


async def serve(subject, way, replies):
    script, agent = Script(), None

    async def build(tools):
        if way == "on_postgres":
            return await subject.on_postgres(tools, script, os.environ["DATABASE"])
        return subject.over_http(tools) if way == "over_http" else subject.in_process(tools, script)

    for line in sys.stdin:
        task = from_order(json.loads(line))
        script.begin(task)
        agent = agent or await build(task.tools(script))  # all of a process's tasks are of one kind
        gc.collect()
        cpu, wall = time.process_time(), time.perf_counter()
        answer = await agent(task.request)
        cost = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
        done = {"answer": answer, "log": script.log, "calls": script.calls}
        print(json.dumps(cost | done), file=replies, flush=True)


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr  # a library may print
    asyncio.run(serve(importlib.import_module(f"{__package__}.{sys.argv[1]}"), sys.argv[2], replies))
