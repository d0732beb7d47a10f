import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from planner_core import Agent, ConfigError, StoreError, ThreadBusyError
from planner_core.audit import export_thread, load_thread
from planner_core.core.store import CLAIM_PREFIX, ConditionalDelete, Leases, Pages, Ranges
from planner_core.journal.records import Line, chain_start
from planner_core.storage import EncryptedStore, MemoryStore
from planner_core.testing import ScriptedModel, check_store
from tests.helpers import assert_replays

KEY = bytes(range(32))
USER = "private-user"


@pytest.fixture
def urls(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db", f"sqlite:///{tmp_path}/keys.db"


@pytest.fixture
async def store(urls):
    store = EncryptedStore(urls[0], KEY, keys=urls[1])
    async with Agent(model=ScriptedModel(["A private answer."] * 2), store=store, audit_key="secret") as agent:
        for thread_id in ("t", "other"):
            await agent.run("A private question.", USER, thread_id=thread_id, turn_id="private-turn")
    yield store
    await store.aclose()


def sql(path, query):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(query).fetchall()


async def test_an_agent_works_as_usual_and_the_files_show_no_content_user_or_turn_id(store, tmp_path):
    agent = Agent(model=ScriptedModel(["More."]), store=store, audit_key="secret")
    again = await agent.run("A private question.", USER, thread_id="t", turn_id="private-turn")
    assert again.response == "A private answer."
    await assert_replays(agent, await agent.run("Go on.", USER, thread_id="t"), USER)
    listed = await agent.threads(user_id=USER, status="done")
    assert [(info.thread_id, info.user_id) for info in listed] == [("t", USER), ("other", USER)]
    assert await agent.threads(user_id="someone else") == []
    assert not any(b"private" in file.read_bytes() for file in tmp_path.iterdir())


async def test_stored_labels_do_not_show_how_long_an_id_is():
    inner = MemoryStore()
    store = EncryptedStore(inner, KEY, keys="memory")
    for user_id in ("u", "u" * 60):
        await store.append(str(len(user_id)), 0, "a", labels={"user_id": user_id, "status": "done"})
    assert len({len(str(info.labels)) for info in await inner.threads({})}) == 1


async def test_erasing_takes_the_bodies_from_every_copy_and_leaves_the_chain(store, urls, tmp_path):
    sql(tmp_path / "runs.db", f"VACUUM INTO '{tmp_path}/backup.db'")
    backup = EncryptedStore(f"sqlite:///{tmp_path}/backup.db", KEY, keys=urls[1])
    before, other = await backup.read("t"), await store.read("other")
    sealed_keys = [text.encode() for (text,) in sql(tmp_path / "keys.db", "SELECT text FROM records")]
    for _ in range(2):
        await store.erase("t")
    assert await store.read("t") == await backup.read("t") == [Line(text).without_body() for text in before]
    previous = chain_start("t")
    for line in map(Line, await store.read("t")):
        assert (line.withheld, line.damage(previous)) == (True, None)
        previous = line.record.hash
    assert await store.read("other") == other
    on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("keys.db*"))
    assert sum(key not in on_disk for key in sealed_keys) == 1


async def test_an_erased_thread_is_listed_without_its_user_refuses_records_and_can_be_deleted(store, tmp_path):
    await store.erase("t")
    assert (await store.threads({}))[1].labels == {"status": "done", "erased": "true"}
    with pytest.raises(StoreError, match="'t' was erased"):
        await store.append("t", len(await store.read("t")), "more")
    await store.delete("t")
    assert await store.delete_if("other", len(await store.read("other")))
    assert sql(tmp_path / "keys.db", "SELECT thread_id FROM threads") == [("keyring:check",)]


async def test_a_wrong_key_is_refused_by_every_operation(store, urls):
    wrong, before = EncryptedStore(urls[0], bytes(32), keys=urls[1]), await store.read("t")
    uses = [wrong.read("t"), wrong.find("t", "x"), wrong.threads({"user_id": USER}), wrong.page({}, 1)]
    uses += [wrong.append("new", 0, "a"), wrong.append("t", len(before), "a"), wrong.erase("t"), wrong.delete("t")]
    for use in uses:
        with pytest.raises(ConfigError, match="not the key"):
            await use
    assert await store.read("t") == before


async def test_the_wrong_store_of_keys_does_not_look_like_an_erasure(store, urls):
    wrong = EncryptedStore(urls[0], KEY, keys="memory")
    for use in (wrong.read("t"), wrong.erase("t"), wrong.append("new", 0, "a"), wrong.threads({}), wrong.delete("t")):
        with pytest.raises(StoreError, match="`keys` is empty"):
            await use
    in_use = MemoryStore()
    await EncryptedStore("memory", KEY, keys=in_use).append("t", 0, "a")
    wrong = EncryptedStore(urls[0], KEY, keys=in_use)
    for use in (wrong.read("t"), wrong.erase("t"), wrong.append("t", 1, "a")):
        with pytest.raises(StoreError, match="has no data key"):
            await use


@pytest.mark.parametrize(
    "change",
    [
        "replace(text, '\"turn\":0', '\"turn\":1')",
        'replace(text, \'"sealed":"\', \'"sealed":"AAAA\')',
        "(SELECT text FROM records WHERE thread = 2 AND seq = 0)",
    ],
)
async def test_a_changed_or_moved_record_is_refused(store, tmp_path, change):
    sql(tmp_path / "runs.db", f"UPDATE records SET text = {change} WHERE thread = 1 AND seq = 0")
    with pytest.raises(StoreError, match="changed after it was written"):
        await store.read("t")


async def test_a_plain_thread_is_refused_until_it_is_loaded_from_an_export(tmp_path):
    plain = MemoryStore()
    await Agent(model=ScriptedModel(["Hello."]), store=plain).run("Hi.", USER, thread_id="t")
    with pytest.raises(StoreError, match="not encrypted"):
        await EncryptedStore(plain, KEY, keys="memory").read("t")
    (tmp_path / "t.jsonl").write_text(await export_thread(plain, "t"))
    store = EncryptedStore("memory", KEY, keys="memory")
    await load_thread(tmp_path / "t.jsonl", store)
    assert await store.read("t") == await plain.read("t")


async def test_the_losers_of_a_race_to_begin_leave_no_keys():
    keys = MemoryStore()
    store = EncryptedStore("memory", KEY, keys=keys)
    results = await asyncio.gather(*(store.append("t", 0, "a") for _ in range(4)), return_exceptions=True)
    assert sum(isinstance(result, ThreadBusyError) for result in results) == 3
    assert len(await keys.threads({})) == 2


async def test_a_thread_that_is_begun_again_during_a_deletion_keeps_its_key():
    class Slow(MemoryStore):
        async def delete_if(self, thread_id, count):
            gone = await super().delete_if(thread_id, count)
            await store.append(thread_id, 0, "new")
            return gone

    store = EncryptedStore(Slow(), KEY, keys="memory")
    await store.append("t", 0, "old")
    assert (await store.delete_if("t", 1), await store.read("t")) == (True, ["new"])


@pytest.mark.slow
async def test_around_stores_of_six_methods_it_has_no_optional_protocol():
    def plain():
        store = MemoryStore()
        names = ("append", "read", "find", "threads", "delete", "aclose")
        return SimpleNamespace(**{name: getattr(store, name) for name in names})

    store = EncryptedStore(plain(), KEY, keys=plain())
    assert not any(isinstance(store, protocol) for protocol in (Leases, Pages, Ranges, ConditionalDelete))
    await check_store(store)


async def test_a_claim_shows_neither_its_id_nor_its_text_and_needs_no_data_key(store, tmp_path):
    claim, keys = CLAIM_PREFIX + "ab" * 32, sql(tmp_path / "keys.db", "SELECT * FROM records")
    await store.append(claim, 0, '{"header":"private"}', labels={})
    assert await store.read(claim) == ['{"header":"private"}']
    assert not any(b"private" in file.read_bytes() or b"ab" * 32 in file.read_bytes() for file in tmp_path.iterdir())
    assert sql(tmp_path / "keys.db", "SELECT * FROM records") == keys


async def test_claims_that_the_wrapped_store_lists_are_left_out(monkeypatch):
    monkeypatch.setattr("planner_core.storage.memory.is_claim", lambda thread_id: False)
    store = EncryptedStore("memory", KEY, keys="memory")
    for n in range(5):
        await store.append(f"t{n}", 0, "a")
        await store.append(CLAIM_PREFIX + str(n) * 64, 0, "taken", labels={})
    assert [info.thread_id for info in await store.threads({})] == ["t4", "t3", "t2", "t1", "t0"]
    assert await store.page({}, 3) == (await store.threads({}))[:3]


async def test_mistakes_are_named(urls):
    for key in ("a" * 32, bytes(16), None):
        with pytest.raises(ConfigError, match="32 random bytes"):
            EncryptedStore(urls[0], key, keys=urls[1])
    with pytest.raises(ConfigError, match="keys='keys.db' is not understood"):
        EncryptedStore(urls[0], KEY, keys="keys.db")
    with pytest.raises(ConfigError, match="must be another store"):
        await EncryptedStore(urls[0], KEY, keys=urls[0]).append("t", 0, "a")
    store = EncryptedStore(urls[0], KEY, keys=urls[1])
    await store.append("t", 0, "a")
    assert [info.thread_id for info in await store.threads({})] == ["t"]
