"""The example on a real Temporal server and a three-member replica set, losing a worker and the primary in mid-run."""

import asyncio
import importlib
import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import pytest
from temporalio.client import Client, WorkflowFailureError

from planner_core import Agent, ProviderError
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of
from tests.model_server import ModelServer
from tests.services import free_port, program, wait_for_port
from tests.storage.replica_set import ReplicaSet

EXAMPLE = Path(__file__).parents[2] / "examples" / "temporal"
RUNS = 120

# The example's worker, but from its 10th refund on it hangs after paying, so as to be killed at the worst time.
DOOMED_WORKER = """
import argparse, asyncio, itertools, pathlib, threading
import refunds

pay, count = refunds.refund.function, itertools.count(1)

def pay_and_hang(order, cents):
    receipt = pay(order, cents)
    if next(count) >= 10:
        pathlib.Path(f"hung-{order}").touch()
        threading.Event().wait()
    return receipt

refunds.refund.function = pay_and_hang
asyncio.run(refunds.main(argparse.Namespace(command="work")))
"""


def reply(request):
    prompt = prompt_of(request)
    order = int(re.search(r"Refund order (\d+)", prompt)[1])
    if "Refunded" in prompt or "rejected this call" in prompt:
        return f"Order {order} is closed."
    return plan(call("s1", "order_total", order=order), call("s2", "refund", order=order, cents="{{s1}}"))


async def until(check):
    while not (found := await check()):
        await asyncio.sleep(0.5)
    return found


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.address = f"127.0.0.1:{(port := free_port())}"
        server = [program("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        wait_for_port(port, self.start(*server, stderr=subprocess.DEVNULL))

    @cached_property
    def replicas(self):
        return ReplicaSet(self.folder, self.stack)

    def start(self, *command, **options):
        env = {**os.environ, "PYTHONPATH": str(EXAMPLE), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True, **options)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def refunds(self, *arguments):
        return self.start(sys.executable, EXAMPLE / "refunds.py", *arguments)

    def payments(self):
        return Counter(int(line.split()[0]) for line in (self.folder / "refunds.log").read_text().splitlines())


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        settings = {
            "MONGODB_URI": cluster.replicas.url,
            "TEMPORAL_ADDRESS": cluster.address,
            "PLANNER_MODEL": "openai:gpt-6-sol",
        }
        for name, value in {**stack.enter_context(ModelServer(reply)).env, **settings}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.syspath_prepend(EXAMPLE)
        yield cluster


async def output_of(process):
    output, _ = await asyncio.to_thread(process.communicate)
    assert process.returncode == 0
    return output


async def use_the_command_line(cluster, verdict, order):
    asking = cluster.refunds("ask", "case", f"Refund order {order}.", "--user", "u1")
    thread_id, digest, shown = (await until(lambda: output_of(cluster.refunds("inbox")))).split(maxsplit=2)
    assert shown.startswith(f"refund {{'order': {order}, ")
    await output_of(cluster.refunds("approve", thread_id, "not the digest", "--by", "manager"))
    await output_of(cluster.refunds(verdict, thread_id, digest, "--by", "manager"))
    assert (await output_of(asking)).startswith("done: ")


@pytest.mark.timeout(1500)  # six servers and workers, perhaps on a busy machine
async def test_every_run_ends_and_none_pays_twice_when_a_worker_and_the_primary_die(cluster):
    turns, refunds = importlib.import_module("turns"), importlib.import_module("refunds")
    client, agent = await Client.connect(cluster.address), refunds.make_agent()
    cluster.refunds("work")
    await use_the_command_line(cluster, "reject", 9000)
    assert not (cluster.folder / "refunds.log").exists()
    doomed = cluster.start(sys.executable, "-c", DOOMED_WORKER)

    async def run(order):
        message = turns.Message(f"Refund order {order}.", "u1", f"t{order}", "first")
        return await client.execute_workflow(turns.Turn.run, message, id=message.thread_id, task_queue=turns.QUEUE)

    async def manage():
        signalled = set()
        while True:
            for info in await agent.threads(status="needs_approval"):
                for item in (await agent.thread(info.thread_id, user_id="u1").result()).pending:
                    if item.digest and item.digest not in signalled:
                        signalled.add(item.digest)
                        decision = turns.Decision(item.digest, True, "manager")
                        await client.get_workflow_handle(info.thread_id).signal(turns.Turn.decide, decision)
            await asyncio.sleep(0.5)

    def hung():
        return [int(path.name.removeprefix("hung-")) for path in cluster.folder.glob("hung-*")]

    runs, old_primary = [], cluster.replicas.primary()
    async with agent, asyncio.TaskGroup() as tasks:
        manager = tasks.create_task(manage())
        while not hung():  # keep 40 runs open, however the two workers happen to share them
            runs += [tasks.create_task(run(len(runs) + n)) for n in range(40 - sum(not r.done() for r in runs))]
            await asyncio.sleep(0.1)
        doomed.kill()
        old_primary.kill()
        open_at_the_kill = sum(not task.done() for task in runs)
        runs += [tasks.create_task(run(order)) for order in range(len(runs), max(RUNS, len(runs) + 20))]
        states = await asyncio.gather(*runs)
        manager.cancel()

        payments, statuses = cluster.payments(), Counter(state.status for state in states)
        print(f"{dict(statuses)}, {payments.total()} payments, {open_at_the_kill} runs open at the kill")
        assert cluster.replicas.primary() != old_primary
        assert statuses.keys() == {"done", "in_doubt"}
        assert set(payments.values()) == {1}
        assert {states[order].status for order in hung()} == {"in_doubt"}
        for order, state in enumerate(states):
            thread = agent.thread(f"t{order}", user_id="u1")
            result = await thread.result()
            assert result.status == state.status
            await assert_replays(agent, result, "u1")
            if state.status == "in_doubt" and payments[order]:
                result = await thread.settle(result.pending[0].id, output="Refunded, says the bank.")
            assert result.ok == bool(payments[order])
        assert cluster.payments() == payments


async def test_a_refusal_is_not_retried_but_another_fault_is(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    turns = importlib.import_module("turns")
    model = ScriptedModel([ProviderError("Down."), ProviderError("Not that.", refused=True), "Asked again."])
    with ExitStack() as stack:
        client = await Client.connect(Cluster(tmp_path, stack).address)
        async with turns.worker_for(Agent(model=model), client):
            message = turns.Message("Go", "u1", "t1", "first")
            with pytest.raises(WorkflowFailureError) as raised:
                await client.execute_workflow(turns.Turn.run, message, id="t1", task_queue=turns.QUEUE)
    assert (raised.value.cause.cause.message, len(model.requests)) == ("Not that.", 2)
