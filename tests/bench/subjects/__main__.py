"""Runs one subject on each task that arrives on standard input, and writes back what it cost."""

import asyncio
import gc
import importlib
import json
import sys
import time

from tests.bench.tasks import Script, Task, value_of


async def serve(subject, replies):
    script, keys = Script(), []

    async def lookup(key: str) -> str:
        """Look up the value of a key."""
        keys.append(key)
        if task.delay:
            await asyncio.sleep(task.delay)
        return value_of(key)

    agents = {}
    for line in sys.stdin:
        order = json.loads(line)
        task, http = Task(*order["task"]), order["http"]
        if http not in agents:
            agents[http] = subject.over_http(lookup) if http else subject.in_process(lookup, script)
        script.begin(task)
        keys.clear()
        gc.collect()
        cpu, wall = time.process_time(), time.perf_counter()
        answer = await agents[http](task.request)
        cost = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
        print(json.dumps({**cost, "answer": answer, "keys": keys, "calls": script.calls}), file=replies, flush=True)


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr  # a library may print
    asyncio.run(serve(importlib.import_module(f"{__package__}.{sys.argv[1]}"), replies))
