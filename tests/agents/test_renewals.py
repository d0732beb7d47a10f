"""Keeping a lease alive and giving it up: through outages, races, and the end of an event loop."""

import asyncio
import threading
import time

import pytest

from planner_core import StoreError, ThreadBusyError
from planner_core.storage import MemoryStore
from tests.agents.test_leases import LEASE, Bank, Pod
from tests.helpers import call, plan


class Flaky(MemoryStore):
    """`holds` is awaited before each `hold`."""

    async def holds(self):
        pass

    async def hold(self, thread_id, holder, seconds, *, force=False):
        await self.holds()
        return await super().hold(thread_id, holder, seconds, force=force)


async def down():
    raise OSError("down")


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


async def shows(bank, agent, alive):
    async def check():
        return (await bank.info(agent)).alive is alive

    await until(check)


async def test_an_outage_that_the_recoverer_did_not_see_costs_no_live_runner_its_turn():
    bank, store = Bank(), Flaky()
    agent = bank.agent(store, lease=0.3)
    running = await bank.begin(agent, "pay")
    store.holds = down
    await shows(bank, agent, False)
    del store.holds
    assert await bank.agent(store, lease=3).recover() == []
    bank.go.set()
    assert (await running).ok


@pytest.mark.slow
async def test_a_request_sent_again_after_an_outage_waits_for_its_live_runner():
    bank, store = Bank(), Flaky()
    agent = bank.agent(store, lease=3)
    running = await bank.begin(agent, "pay", turn_id="once")
    store.holds = down
    await shows(bank, agent, False)
    del store.holds
    again = asyncio.create_task(bank.agent(store).run("Go", "u", **bank.sent_again))
    await asyncio.sleep(1.5)
    bank.go.set()
    assert await running == await again


async def test_a_request_sent_again_takes_over_from_a_dead_runner():
    bank, store = Bank(), MemoryStore()
    pod = Pod(store)
    zombie = await bank.begin(bank.agent(pod), "pay", turn_id="once")
    await pod.freeze()
    assert (await bank.agent(store).run("Go", "u", **bank.sent_again)).status == "in_doubt"
    bank.go.set()
    with pytest.raises(ThreadBusyError):
        await zombie


async def test_a_runner_gets_its_lease_back_from_a_recoverer_that_did_not_take_the_turn():
    bank, store = Bank(), MemoryStore()
    agent = bank.agent(store, lease=0.3)
    running = await bank.begin(agent, "pay")
    await store.hold(bank.thread_id, "a recoverer", 0.3, force=True)
    await asyncio.sleep(0.6)
    await shows(bank, agent, True)
    bank.go.set()
    assert (await running).ok


async def test_a_runner_that_was_taken_over_stops_asking_for_the_lease():
    bank, store = Bank(), MemoryStore()
    agent = bank.agent(store, lease=0.3)
    hung = await bank.begin(agent, "look")
    resumed = asyncio.create_task(bank.agent(store).thread(bank.thread_id, user_id="u").resume())
    await bank.inside()
    await until(lambda: asyncio.sleep(0, not agent._renewer._work))
    bank.go.set()
    assert (await resumed).ok
    with pytest.raises(ThreadBusyError):
        await hung


async def test_a_renewal_on_its_way_does_not_outlive_the_turn():
    bank, sent, landed = Bank(), threading.Event(), threading.Event()

    class Distant(MemoryStore):
        async def hold(self, *args, **options):
            def travel():
                sent.set()
                time.sleep(0.3)
                asyncio.run(MemoryStore.hold(self, *args, **options))
                landed.set()
                return True

            return await (asyncio.to_thread(travel) if bank.paid else super().hold(*args, **options))

    agent = bank.agent(Distant())
    running = await bank.begin(agent, "pay")
    await asyncio.to_thread(sent.wait)
    bank.go.set()
    await running
    await asyncio.to_thread(landed.wait)
    assert (await bank.info(agent)).alive is None


async def test_a_runner_that_wakes_after_the_end_leaves_no_lease_behind():
    bank, store = Bank(), MemoryStore()
    pod, agent = Pod(store), bank.agent(store)
    zombie = await bank.begin(bank.agent(pod), "pay")
    await pod.freeze()
    await agent.thread(bank.thread_id, user_id="u").cancel()
    bank.go.set()
    with pytest.raises(ThreadBusyError):
        await zombie
    assert (await bank.info(agent)).alive is None


async def test_nothing_begins_if_the_lease_cannot_be_taken():
    bank, store = Bank(), Flaky()
    store.holds, agent = down, bank.agent(store)
    with pytest.raises(StoreError, match="down"):
        await agent.start("Go", "u", plan=plan(call("s1", "pay")))
    assert (bank.paid, await agent.threads(), agent._renewer._thread) == ([], [], None)


def test_a_started_turn_whose_loop_ends_is_left_for_recover(tmp_path):
    bank, store = Bank(), f"sqlite:///{tmp_path}/runs.db"
    agent = bank.agent(store, lease=600)

    async def start_and_leave():
        await agent.start("Go", "u", thread_id=bank.thread_id, plan=plan(call("s1", "look"), call("s2", "pay")))
        await bank.inside()

    asyncio.run(start_and_leave())
    bank.go.set()
    (result,) = asyncio.run(bank.agent(store).recover())
    assert (result.ok, bank.looks, len(bank.paid), agent._renewer._work) == (True, 2, 1, set())


def test_run_sync_renews_from_one_thread_which_aclose_ends(postgres_url):
    import psycopg

    def others():
        with psycopg.connect(postgres_url) as db:
            query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND usename = user"
            return db.execute(query).fetchone()[0]

    bank, before = Bank(), set(threading.enumerate())
    bank.go.wait = lambda: asyncio.sleep(LEASE / 2)
    agent = bank.agent(postgres_url)
    for _ in range(2):
        assert agent.run_sync("Go", plan=plan(call("s1", "pay"))).ok
    assert [thread.name for thread in set(threading.enumerate()) - before] == ["leases"]
    asyncio.run(agent.aclose())
    assert set(threading.enumerate()) <= before
    asyncio.run(until(lambda: asyncio.sleep(0, others() == 0)))
