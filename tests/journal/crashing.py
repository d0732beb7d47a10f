"""Kills a run at one append, finishes it with a fresh agent, and counts what was done twice."""

import asyncio
import json
import uuid
from collections import Counter

from planner_core import PlanAndExecuteAgent, StoreError, ToolContext, tool
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays


class DyingStore:
    """From append number `at` on, nothing is stored: as after a kill, just before or just after that append."""

    def __init__(self, store, at, after):
        self.store, self.at, self.after = store, at, after
        for name in ("read", "find", "threads", "delete", "aclose"):
            setattr(self, name, getattr(store, name))

    async def append(self, thread_id, seq, text, **options):
        if seq < self.at or (seq == self.at and self.after):
            await self.store.append(thread_id, seq, text, **options)
        if seq >= self.at:
            raise StoreError("killed")


class Connection:
    """One process's way to the store. It has passing faults, and in the end it may die, before or after a write."""

    def __init__(self, store, world, rate):
        self.store, self.world, self.rate, self.dead = store, world, rate, False
        for name in ("read", "find", "threads", "delete", "aclose"):
            setattr(self, name, getattr(store, name))

    async def append(self, *args, **options):
        roll = self.world.random.random() / self.rate
        is_fault = self.dead or roll < 1
        if not self.dead and not 0.5 < roll < 1:
            await self.store.append(*args, **options)
        if is_fault:
            self.world.seen["store faults"] += not self.dead
            self.dead = self.dead or self.world.random.random() < 0.6
            raise StoreError("down")


async def through_faults(world, **options):
    """Do as an operator would: retry the request in a new process, and have the world answer what it waits for."""
    agent = result = None
    for _ in range(1000):
        try:
            if result is None:
                agent = world.agent()
                result = await agent.run("go", "u", thread_id="t", turn_id="once", **options)
            if not result.pending:
                return agent, result
            item = min(result.pending, key=lambda item: item.kind != "in_doubt")
            result = await world.answer(agent.thread("t", user_id="u"), item)
        except StoreError:
            result = None
    raise AssertionError("The turn did not end.")


@tool(idempotent=True)
async def look(name: str, context: ToolContext, after: list = (), fail: bool = False) -> str:
    context.deps.calls.append((name, context.idempotency_key))
    for _ in range(context.deps.delays(name)):
        await asyncio.sleep(0)
    if fail:
        raise ValueError(f"{name} failed")
    return f"{name}!"


TOOLS = [
    look,
    tool(look.function, name="pay"),
    tool(look.function, name="refund", needs_approval=True),
    tool(look.function, name="mail", sequential=False),
]


class World:
    """Tools that keep a ledger. `delays` reorder parallel work without a clock."""

    def __init__(self, script, delays=lambda name: 0, **options):
        self.script, self.delays, self.options = script, delays, options
        self.thread_id = uuid.uuid4().hex
        self.calls = []
        self.model_calls = 0

    def agent(self, store):
        def reply(request):
            self.model_calls += 1
            return self.script(request)

        return PlanAndExecuteAgent(
            model=ScriptedModel(reply), tools=TOOLS, store=store, clock=InstantClock(), **self.options
        )

    async def finish(self, store):
        """Do as an operator would: retry the request, approve everything, and settle doubts from the ledger."""
        agent = self.agent(store)
        thread = agent.thread(self.thread_id, user_id="u", deps=self)
        result = await agent.run("go", "u", thread_id=self.thread_id, turn_id="once", deps=self)
        while result.pending:
            item = min(result.pending, key=lambda item: item.kind != "in_doubt")
            if item.kind != "in_doubt":
                result = await thread.approve(item.digest)
            elif item.args["name"] not in dict(self.calls):
                result = await thread.settle(item.id, retry=True)
            elif item.args.get("fail"):
                result = await thread.settle(item.id, error=f"ValueError: {item.args['name']} failed")
            else:
                result = await thread.settle(item.id, output=f"{item.args['name']}!")
        return result

    async def records(self, store):
        return [json.loads(text) for text in await store.read(self.thread_id)]


def of_kind(records, kind):
    return {record["header"]["key"]: record["body"]["data"] for record in records if record["header"]["kind"] == kind}


def essence(result):
    return result.status, result.ok, result.response, result.steps, result.usage.calls


async def crash_and_finish(world, store, at, after):
    """The result after a crash, having checked that nothing finished was repeated."""
    try:
        await world.finish(DyingStore(store, at, after))
    except StoreError as error:
        assert str(error) == "killed"
    before = await world.records(store)
    intents = of_kind(before, "intent")
    finished = {intents[key]["args"]["name"] for key in of_kind(before, "outcome") if key in intents}
    made, asked = len(world.calls), world.model_calls

    result = await world.finish(store)

    records = await world.records(store)
    assert finished.isdisjoint(name for name, _ in world.calls[made:])
    assert world.model_calls - asked == result.usage.calls - len(of_kind(before, "model"))
    effects = {body["args"]["name"] for body in of_kind(records, "intent").values() if not body["idempotent"]}
    assert all(count == 1 for name, count in Counter(name for name, _ in world.calls).items() if name in effects)
    assert len(set(world.calls)) == len(dict(world.calls)), "a call's idempotency key changed"
    await assert_replays(world.agent(store), result, "u")
    return result
