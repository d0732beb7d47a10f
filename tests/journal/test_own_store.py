"""A tool's `identity` holds on a store that has only the required methods, and knows nothing of claims."""

import asyncio
import contextlib
import random
from datetime import UTC, datetime, timedelta

import pytest

from planner_core import Plan, PlanAndExecuteAgent, RefusedError, StoreError, ThreadBusyError, tool
from planner_core.core.store import ThreadInfo
from planner_core.testing import InstantClock
from tests.helpers import assert_replays, some_quick

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


class OwnStore:
    """Its replies take their time, so that callers interleave."""

    def __init__(self, seed=0):
        self.rows, self.labels, self.luck = {}, {}, random.Random(seed)

    async def _delay(self):
        for _ in range(self.luck.randrange(6)):
            await asyncio.sleep(0)

    async def append(self, thread_id, seq, text, *, labels=None, tag=None):
        await self._delay()
        if len(self.rows.get(thread_id, ())) != seq:
            raise ThreadBusyError("Someone else has written.")
        self.rows.setdefault(thread_id, []).append((text, tag))
        if labels is not None:
            self.labels[thread_id] = dict(labels)
        await self._delay()

    async def read(self, thread_id, start=0):
        texts = [text for text, _ in self.rows.get(thread_id, [])[start:]]
        await self._delay()
        return texts

    async def find(self, thread_id, tag):
        return next((seq for seq, row in enumerate(self.rows.get(thread_id, ())) if row[1] == tag), None)

    async def threads(self, labels):
        return [ThreadInfo(name, own, LONG_AGO) for name, own in self.labels.items() if labels.items() <= own.items()]

    async def delete(self, thread_id):
        self.rows.pop(thread_id, None)
        self.labels.pop(thread_id, None)

    async def aclose(self):
        pass


class Mortal:
    """A process's way to a store. It dies just before write number `step // 2`, or just after if `step` is odd."""

    def __init__(self, store, step):
        self.store, self.step = store, step
        for name in ("read", "find", "threads", "delete", "aclose"):
            setattr(self, name, getattr(store, name))

    async def append(self, *args, **options):
        if self.step > 0:
            await self.store.append(*args, **options)
        self.step -= 2
        if self.step < 0:
            raise StoreError("killed")


class Payer:
    def __init__(self, seed=0, refusals=0):
        self.store, self.paid, self.refusals = OwnStore(seed), [], refusals

    def agent(self, store=None):
        async def pay(invoice: str) -> str:
            await asyncio.sleep(0)
            if self.refusals:
                self.refusals -= 1
                raise RefusedError("Not now.")
            self.paid.append(invoice)
            return "receipt"

        tools = [tool(pay, identity=("invoice",), once="user")]
        return PlanAndExecuteAgent(tools=tools, store=store or self.store, clock=InstantClock(LONG_AGO.timestamp()))

    def run(self, thread_id, store=None):
        plan = Plan.from_code("pay('secret-1')")
        return self.agent(store).run("Pay", "u", thread_id=thread_id, turn_id="job", plan=plan)

    async def finish(self, thread_id):
        result, thread = await self.run(thread_id), self.agent().thread(thread_id, user_id="u")
        while result.pending:
            said = {"output": "receipt"} if self.paid else {"retry": True}
            result = await thread.settle(result.pending[0].id, **said)
        await assert_replays(self.agent(), result, "u")
        return result


@pytest.mark.parametrize("seed", some_quick(range(12), 4))
async def test_eight_threads_that_race_and_die_pay_once(seed):
    payer, luck, names = Payer(seed, refusals=seed % 2), random.Random(seed), list("abcdefgh")

    async def attempt(name):
        with contextlib.suppress(StoreError):
            await payer.run(name, Mortal(payer.store, luck.randrange(20)))

    await asyncio.gather(*map(attempt, names))
    assert len(payer.paid) <= 1
    results = [await payer.finish(name) for name in luck.sample(names, len(names))]
    assert (payer.paid, sum(result.ok for result in results)) == (["secret-1"], 8 - seed % 2)


@pytest.mark.parametrize("seed", range(12))
async def test_people_who_all_say_retry_at_once_pay_once(seed):
    """The first thread has claimed the invoice and died, and so each of the others is in doubt."""
    payer = Payer(seed)
    with pytest.raises(StoreError):
        await payer.run("first", Mortal(payer.store, 7))
    doubts = {name: (await payer.run(name)).pending[0].id for name in "abc"}
    retries = (payer.agent().thread(name, user_id="u").settle(id, retry=True) for name, id in doubts.items())
    await asyncio.gather(*retries, payer.run("first"))
    assert payer.paid == ["secret-1"]


async def test_the_claim_is_not_listed_holds_no_argument_and_outlives_its_thread():
    payer = Payer()
    await payer.run("first")
    assert [info.thread_id for info in await payer.agent().threads()] == ["first"]
    await payer.agent().prune(older_than=timedelta(days=1))
    (claim,) = map(str, payer.store.rows.items())
    assert "secret" not in claim and "receipt" not in claim
    result = await payer.run("second")
    assert (result.ok, payer.paid) == (False, ["secret-1"])
    assert "made already" in result.calls[0].error
