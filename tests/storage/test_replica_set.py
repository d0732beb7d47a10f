import asyncio
import signal
from contextlib import ExitStack

import pymongo
import pytest

from planner_core.storage import MongoStore
from planner_core.testing import check_store
from tests.storage.replica_set import ReplicaSet


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    with ExitStack() as stack:
        yield ReplicaSet(tmp_path_factory.mktemp("replicas"), stack)


async def test_the_contract_holds(replicas):
    await check_store(MongoStore(replicas.url))


@pytest.mark.parametrize("is_direct", [False, True])
async def test_writes_are_majority_and_journaled_whatever_the_url_says(replicas, is_direct):
    url = f"{replicas.primary().url}/?directConnection=true" if is_direct else replicas.url
    store = MongoStore(f"{url}&w=0&readPreference=secondary&wTimeoutMS=9000", name := f"concern_{is_direct}")
    with replicas.client() as client:
        db = client[name]
        db.command("profile", 2)
        await store.append("t", 0, "a")
        await store.read("t")
        await store.aclose()
        insert = db.system.profile.find_one({"command.insert": "planner_records"})["command"]
        read = db.system.profile.find_one({"command.find": "planner_records", "command.filter._id": {"$exists": True}})
    assert insert["writeConcern"] == {"w": "majority", "j": True, "wtimeout": 9000}
    assert read["command"]["readConcern"]["level"] == "majority"


async def test_a_record_that_only_the_primary_has_is_neither_acknowledged_nor_read(replicas):
    store, primary = MongoStore(replicas.url, "minority"), replicas.primary()
    await store.append("t", 0, "a", labels={"status": "running"})
    with ExitStack() as stack:
        direct = stack.enter_context(pymongo.MongoClient(primary.url, directConnection=True))
        for member in set(replicas.members.values()) - {primary}:
            member.process.send_signal(signal.SIGSTOP)
            stack.callback(member.process.send_signal, signal.SIGCONT)
        append = asyncio.create_task(store.append("t", 1, "b", labels={"status": "done"}, tag="x"))
        while not direct.minority.planner_records.find_one({"seq": 1}):
            await asyncio.sleep(0.01)
        reads = [asyncio.create_task(read) for read in (store.read("t"), store.find("t", "x"), store.threads({}))]
        finished, _ = await asyncio.wait([append, *reads], timeout=0.5)
        assert not finished
    await asyncio.gather(append, *reads)
    assert await store.read("t") == ["a", "b"]
    await store.aclose()


async def test_writers_and_a_new_client_ride_out_the_death_of_the_primary(replicas):
    """Last in the file, as it leaves two members."""
    store, latecomer, primary = MongoStore(replicas.url), MongoStore(replicas.url), replicas.primary()
    texts, under_way = [str(seq) for seq in range(12)], asyncio.Event()

    async def write(thread_id):
        for seq, text in enumerate(texts):
            await store.append(thread_id, seq, text, labels={"status": text})
            if seq == 4:
                under_way.set()

    async with asyncio.TaskGroup() as tasks:
        for n in range(10):
            tasks.create_task(write(f"t{n}"))
        await under_way.wait()
        primary.kill()
        assert len(await latecomer.threads({})) > 0
    assert [await latecomer.read(f"t{n}") for n in range(10)] == [texts] * 10
    assert [info.status for info in await latecomer.threads({})] == ["11"] * 10
    await asyncio.gather(store.aclose(), latecomer.aclose())
