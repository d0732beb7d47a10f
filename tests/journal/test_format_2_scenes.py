"""Threads that the format-2 release left, killed or paused at any record, finish with each effect made once."""

import shutil

import psycopg
import pytest
from bson import json_util
from pymongo import MongoClient

from planner_core import ApprovalError, StoreError
from planner_core.audit import export_thread, verify
from planner_core.storage import EncryptedStore, MemoryStore
from tests.helpers import some_quick
from tests.journal.format_2.samples import IN_STORES, SCENES_FOLDER, STORES_FOLDER, Sample, finish
from tests.journal.format_2.shop import ENCRYPTION_KEY, SCENES, Shop, code

KINDS = """turn claim pause end blob model spent faults plan intent outcome doubt retry reuse ask message decision items
worker handoff value refusal"""


def pending_in(pause):
    return pause["result"]["pending"]


async def assert_finishes(sample, count, made, shop, store, folder, *, resume=True, repeats=0):
    """From `count` records and the effects `made`. Without `resume`, a person decides on what the release showed.

    `repeats` is how many of its calls have an identity that another thread has taken since.
    """
    scene, name = SCENES[sample.name], sample.name
    place = f"{name}, after {count} records (the last is `{sample.kinds[count - 1]}`) and {len(made)} effects"
    shop.effects[:] = made
    agent = scene.agent(shop, store)
    thread = agent.thread(name, user_id="u")
    if resume:
        result = await thread.resume()
        pending = [item.model_dump() for item in result.pending]
    else:
        result, pending = None, pending_in(sample.bodies[count - 1])

    result, decided = await finish(name, shop, agent, pending, result)

    assert [effect for effect, _ in shop.effects] == scene.effects, place
    assert (result.status, result.ok) == (scene.status, scene.ok), place
    assert scene.response in (None, result.response), place
    assert result.usage.calls <= sum(kind in ("model", "spent") for kind in sample.kinds), place

    # A key that was recorded may have reached the service.
    recorded = {body["id"] for kind, body in zip(sample.kinds[:count], sample.bodies, strict=False) if kind == "intent"}
    for (_, key), (_, released) in zip(shop.effects, sample.effects, strict=True):
        assert key == released or released not in recorded, place

    # No approval is lost or skipped, and the only new doubt is of a call that was under way.
    doubts = decided.count("in_doubt")
    assert len(decided) - doubts == sample.kinds[count:].count("decision"), place
    unsettled = sample.kinds[max(count - 2, 0) :].count("doubt")  # a doubt is followed by its pause
    assert repeats <= doubts <= repeats + unsettled + (sample.kinds[count - 1] == "intent"), place

    (export := folder / "thread.jsonl").write_text(await export_thread(store, name))
    assert export.read_text().splitlines()[:count] == sample.lines[:count], place
    verification = verify(export, audit_key=scene.audit_key)
    assert verification.ok, f"{place}: {verification}"
    return thread, result


def test_the_samples_are_those_of_the_scenes_and_hold_every_kind_of_record():
    assert {path.stem for path in SCENES_FOLDER.glob("*.jsonl")} == SCENES.keys()
    assert {kind for name in SCENES for kind in Sample(name).kinds} == set(KINDS.split())


@pytest.mark.parametrize("name", some_quick(SCENES, 4))
async def test_a_thread_that_was_killed_at_any_record_finishes(name, tmp_path):
    sample, shop = Sample(name), Shop()
    for count in range(sample.kinds.index(SCENES[name].since) + 1, len(sample.lines) + 1):
        if sample.kinds[count - 1] == "blob":  # nothing has happened since the record before
            continue
        for made in sample.worlds(count):
            await sample.put(store := MemoryStore(), count)
            await assert_finishes(sample, count, made, shop, store, tmp_path)


@pytest.mark.parametrize("name", [name for name in SCENES if "pause" in Sample(name).kinds])
async def test_a_paused_thread_takes_a_decision_on_what_the_release_showed_and_takes_it_once(name, tmp_path):
    sample, shop = Sample(name), Shop()
    for count in [seq + 1 for seq, kind in enumerate(sample.kinds) if kind == "pause"]:
        await sample.put(store := MemoryStore(), count)
        shown = pending_in(sample.bodies[count - 1])
        paused = await SCENES[name].agent(shop, store).thread(name, user_id="u").result()
        assert [(item.kind, item.digest) for item in paused.pending] == [(x["kind"], x.get("digest")) for x in shown]

        (made,) = sample.worlds(count)
        thread, result = await assert_finishes(sample, count, made, shop, store, tmp_path, resume=False)

        assert await thread.replay(strict=False) == result
        with pytest.raises(ApprovalError):
            await shop.decide(thread, shown[0], SCENES[name])
        assert len(shop.effects) == len(sample.effects)


@pytest.mark.parametrize("name", SCENES)
async def test_a_thread_that_has_ended_verifies_replays_and_does_nothing_when_its_request_comes_again(name):
    scene, sample, shop, store = SCENES[name], Sample(name), Shop(), MemoryStore()
    assert verify(sample.path, audit_key=scene.audit_key).ok
    await sample.put(store)
    agent = scene.agent(shop, store)
    thread = agent.thread(name, user_id="u")

    result = await thread.result()

    assert (result.status, result.ok) == (scene.status, scene.ok)
    assert result.response == sample.bodies[-1]["result"]["response"]
    assert await thread.replay(strict=False) == result
    again = await agent.run("Go", "u", thread_id=name, turn_id="job", **scene.run)
    assert again.status == scene.status
    assert shop.effects == []


async def test_a_turn_that_the_release_ended_can_be_undone_and_followed_by_another():
    sample, shop, store = Sample("undo_on_request"), Shop(), MemoryStore()
    await sample.put(store, sample.kinds.index("end") + 1)
    agent = SCENES[sample.name].agent(shop, store)
    assert (await agent.thread(sample.name, user_id="u").undo()).ok
    assert (await agent.run("Again", "u", thread_id=sample.name, **SCENES[sample.name].run)).ok
    assert [effect for effect, _ in shop.effects] == ["undo book 14 2", "undo book 12 1", "book 12 1", "book 14 2"]


async def test_a_payment_in_a_turn_that_the_release_stopped_is_known_in_other_words():
    shop, store = Shop(), MemoryStore()
    await Sample("limit").put(store)
    again = code("pay('1001', amount=100)")
    result = await SCENES["limit"].agent(shop, store).run("Again", "u", thread_id="limit", plan=again)
    assert (result.status, shop.effects) == ("in_doubt", [])


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{shutil.copy(STORES_FOLDER / 'threads.sqlite', tmp_path)}"


@pytest.fixture
def encrypted(tmp_path):
    sealed, keys = (shutil.copy(STORES_FOLDER / name, tmp_path) for name in ("encrypted.sqlite", "keys.sqlite"))
    return EncryptedStore(f"sqlite:///{sealed}", ENCRYPTION_KEY, keys=f"sqlite:///{keys}")


@pytest.fixture
def in_postgres(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute((STORES_FOLDER / "postgres.sql").read_text())
    return postgres_url


@pytest.fixture
def in_mongo(mongo_url):
    with MongoClient(mongo_url) as client:
        database = client.get_default_database()
        for name, collection in json_util.loads((STORES_FOLDER / "mongodb.json").read_text()).items():
            database.command("createIndexes", name, indexes=collection["indexes"])
            for document in collection["documents"]:
                database[name].insert_one(document)
    return mongo_url


@pytest.mark.parametrize("layout", ["sqlite", "encrypted", "in_postgres", "in_mongo"])
async def test_a_store_that_the_release_wrote_lists_recovers_and_finishes_its_threads(layout, request, tmp_path):
    shop = Shop()
    async with SCENES["program"].agent(shop, request.getfixturevalue(layout)) as agent:
        assert {info.thread_id: info.status for info in await agent.threads(user_id="u") if info.user_id} == {
            "program": "running",
            "preview_loop": "needs_approval",
            "guarded": "needs_approval",
            "identity": "done",
        }
        killed = Sample("program")
        shop.effects[:] = killed.worlds(IN_STORES["program"])[0]
        assert [result.status for result in await agent.recover()] == ["done"]
        assert [effect for effect, _ in shop.effects] == SCENES["program"].effects

        for name, repeats in (("preview_loop", 1), ("guarded", 0)):  # "program" has just billed the loop's invoice
            sample, count = Sample(name), IN_STORES[name]
            (made,) = sample.worlds(count)
            await assert_finishes(sample, count, made, shop, agent.store, tmp_path, resume=False, repeats=repeats)

        shop.effects.clear()
        ended = SCENES["identity"]
        assert (
            await ended.agent(shop, agent.store).run("Go", "u", thread_id="identity", turn_id="job", **ended.run)
        ).ok
        assert shop.effects == []


async def test_a_thread_that_the_release_erased_stays_erased_and_verifies(encrypted, tmp_path):
    async with SCENES["handoff"].agent(Shop(), encrypted) as agent:
        (export := tmp_path / "thread.jsonl").write_text(await export_thread(encrypted, "handoff"))
        assert verify(export).ok and '"body"' not in export.read_text()
        with pytest.raises(StoreError, match="erased"):
            await agent.thread("handoff", user_id="u").resume()
