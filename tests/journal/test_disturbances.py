"""Seeded: teams of workers, disturbed by cancellations, provider faults and takeovers at random moments."""

import asyncio
import random
import zlib
from collections import Counter

import pytest

from planner_core import Agent, Limits, PlanAndExecuteAgent, ProviderError, Step, ThreadBusyError, ToolCall
from planner_core.storage.memory import MemoryStore
from tests.helpers import assert_replays, plan, some_quick
from tests.journal.crashing import TOOLS, World, essence

NAMES = ["look", "look", "pay", "mail", "refund"]


class SlowStore(MemoryStore):
    """Lets other tasks run inside each append, as a real store does."""

    async def append(self, *args, **options):
        await asyncio.sleep(0)
        await super().append(*args, **options)
        await asyncio.sleep(0)


def team_world(seed, faults):
    """Replies depend only on the request, so every way through the turn must come to the same end."""

    async def script(request):
        await asyncio.sleep(0)
        if faults and faults.random() < 0.1:
            return ProviderError("down")
        asked = next(m.content for m in reversed(request.messages) if m.content == "go" or "Your task" in m.content)
        tag = f"n{zlib.crc32(asked.encode())}"
        rng = random.Random(f"{seed}{tag}")
        names = ["look"] if len(request.tools) == 1 else NAMES
        calls = [(rng.choice(names), {"name": f"{tag}-{n}"}) for n in range(rng.randint(1, 3))]
        if request.role == "agent" and request.messages[-1].role == "user":
            return [ToolCall(*found) for found in calls]
        if request.role != "planner":
            return f"{tag} done"
        steps = [Step(id=f"t{n}", tool=name, args=args) for n, (name, args) in enumerate(calls)]
        workers = ["clerk", "reader", "lead"] if asked == "go" else ["reader"]
        steps += [Step(id=name, agent=name, task=f"{name} {tag}") for name in rng.sample(workers, len(workers))]
        rng.shuffle(steps)
        return plan(*steps)

    reader = Agent("reader", tools=TOOLS[:1])
    lead = PlanAndExecuteAgent(name="lead", tools=TOOLS, workers=[reader], approval="plan")
    workers = [Agent("clerk", tools=TOOLS), reader, lead]
    return World(
        script, lambda name: zlib.crc32(name.encode()) % 4, workers=workers, limits=Limits(parallel=1 + seed % 3)
    )


@pytest.mark.parametrize("seed", some_quick(range(40), 6))
async def test_a_disturbed_team_ends_as_a_calm_one_does(seed):
    rng, store = random.Random(seed), SlowStore()
    calm, world = team_world(seed, None), team_world(seed, rng)
    expected = await calm.finish(store)
    result = None
    while result is None:
        task = asyncio.create_task(world.finish(store))
        for _ in range(rng.randrange(20, 120)):
            await asyncio.sleep(0)
        rivals = []
        if rng.random() < 0.5:
            task.cancel()
        else:
            rivals.append(world.agent(store).thread(world.thread_id, user_id="u", deps=world).resume())
        outcomes = await asyncio.gather(task, *rivals, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, ProviderError | ThreadBusyError):
                raise outcome
        result = None if isinstance(outcomes[0], BaseException) else outcomes[0]
    assert expected.ok
    assert essence(result) == essence(expected)
    assert dict(world.calls).keys() == dict(calm.calls).keys()
    records = await world.records(store)
    intents = [record["body"]["data"] for record in records if record["header"]["kind"] == "intent"]
    made = Counter(name for name, _ in world.calls)
    assert {made[intent["args"]["name"]] for intent in intents if not intent["idempotent"]} <= {1}
    await assert_replays(world.agent(store), result, "u")
