import asyncio
import itertools
import traceback
from datetime import UTC, datetime

import pymongo
import pytest
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import AutoReconnect

from planner_core import ConfigError, PlanAndExecuteAgent, StoreError, ThreadBusyError, tool
from planner_core.storage import Entry, MongoStore, mongo
from planner_core.storage.mongo_session import Session
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan
from tests.services import Mongod, free_port

WRITES = ["insert_many", "replace_one", "find_one_and_update", "update_one", "update_many", "delete_one", "delete_many"]


class Crash(BaseException):
    pass


@pytest.fixture
def db(mongo_url):
    with pymongo.MongoClient(mongo_url) as client:
        yield client.get_default_database()


@pytest.fixture
async def store(mongo_url):
    store = MongoStore(mongo_url, chunk_chars=4)
    yield store
    await store.aclose()


@pytest.fixture
def after_write(monkeypatch):
    """`after_write(n, error)` lets the next writes reach the server, and raises in place of the reply to number n."""
    script = []

    def patched(write):
        async def method(*args, **options):
            reply = await write(*args, **options)
            if script and (error := script.pop(0)):
                raise error
            return reply

        return method

    def arm(n, error):
        script[:] = [*[None] * n, error]
        return script

    for name in WRITES:
        monkeypatch.setattr(AsyncCollection, name, patched(getattr(AsyncCollection, name)))
    return arm


def documents(db):
    return sum(db[name].count_documents({}) for name in db.list_collection_names())


async def listing(store, **labels):
    return [(info.thread_id, info.status) for info in await store.threads(labels)]


@pytest.mark.parametrize(
    ("path", "db_name", "chosen"),
    [("/from_url", "named", "named"), ("/from_url?appName=a", None, "from_url"), ("", None, "planner_core")],
)
async def test_the_choice_of_database(mongod, db, path, db_name, chosen):
    store = MongoStore(mongod.url + path, db_name)
    await store.append(db.name, 0, "a")
    await store.aclose()
    assert db.client[chosen].planner_records.count_documents({"thread_id": db.name}) == 1


async def test_reading_creates_nothing(store, db):
    assert (await store.read("t"), await store.find("t", "x"), await store.threads({})) == ([], None, [])
    assert db.list_collection_names() == []


async def test_layout_1_opens_and_a_later_one_is_refused(store, db):
    db.planner_threads.insert_one({"_id": "t", "layout": 1, "journal": "j"})
    common = {"journal": "j", "thread_id": "t", "writer": "w"}
    labelled = {"labels": [{"name": "status", "value": "done"}], "updated": datetime.now(UTC)}
    db.planner_records.insert_one({"_id": "j:000000000000", "seq": 0, "text": "a", **common, **labelled})
    db.planner_records.insert_one(
        {"_id": "j:000000000001", "seq": 1, "chunks": ["j:w:0", "j:w:1"], "tag": "x", **common}
    )
    db.planner_chunks.insert_many([{"_id": "j:w:0", "text": "b"}, {"_id": "j:w:1", "text": "c"}])
    await store.append("t", 2, "d")
    assert (await store.read("t"), await store.find("t", "x")) == (["a", "bc", "d"], 1)
    assert await listing(store, status="done") == [("t", "done")]
    db.planner_threads.update_one({}, {"$set": {"layout": 2}})
    with pytest.raises(StoreError, match="layout 2. Upgrade"):
        await store.read("t")


async def test_writes_to_a_standalone_server_are_journaled_whatever_the_url_says(mongo_url, db):
    store = MongoStore(f"{mongo_url}?w=0&readPreference=secondary&wTimeoutMS=9000")
    db.command("profile", 2)
    await store.append("t", 0, "a")
    await store.read("t")
    await store.aclose()
    insert = db.system.profile.find_one({"command.insert": "planner_records"})["command"]
    assert insert["writeConcern"] == {"w": 1, "j": True, "wtimeout": 9000}
    read = db.system.profile.find_one({"command.find": "planner_records", "command.filter._id": {"$exists": True}})
    assert read["command"]["readConcern"] == {"level": "majority"}


async def test_no_operation_scans_a_long_thread_or_other_threads(store, db):
    await asyncio.gather(*(store.append(f"t{n}", 0, "a", labels={"user_id": f"u{n}"}) for n in range(40)))
    for seq in range(1, 60):
        await store.append("t0", seq, "a", labels={"user_id": "u0"} if seq % 2 else None, tag=str(seq))
    db.command("profile", 2)
    await store.append("t0", 60, "last", labels={"user_id": "u0", "status": "done"})
    assert (await store.read("t0", -1), await store.find("t0", "58")) == (["last"], 58)
    assert await listing(store, user_id="u0") == [("t0", "done")]
    await store.delete("t1")
    assert 0 < max(max(op.get("keysExamined", 0), op.get("docsExamined", 0)) for op in db.system.profile.find()) <= 4


async def test_the_losers_of_a_race_leave_the_winners_chunks_and_none_of_their_own(store, db):
    await store.append("t", 0, "a")
    texts = [letter * 10 for letter in "wxyz"]
    results = await asyncio.gather(*(store.append("t", 1, text) for text in texts), return_exceptions=True)
    assert sum(isinstance(result, ThreadBusyError) for result in results) == 3
    assert await store.read("t") == ["a", texts[results.index(None)]]
    assert db.planner_chunks.count_documents({}) == 3


@pytest.mark.parametrize("seq", [0, 1])
async def test_a_lost_reply_to_any_write_is_not_a_lost_race(store, after_write, seq):
    for n in itertools.count():
        if seq:
            await store.append("t", 0, "a", labels={"status": "running"})
        script = after_write(n, AutoReconnect("the primary went away"))
        await store.append("t", seq, "chunked", labels={"status": "done"})
        if script:
            break
        assert await store.read("t") == ["a", "chunked"][1 - seq :]
        assert await listing(store) == [("t", "done")]
        await store.delete("t")
    assert n == 4


async def test_a_batch_is_one_insert_and_one_that_was_cut_short_is_finished(store, db, monkeypatch):
    await store.append("t", 0, "a")
    insert, sizes = AsyncCollection.insert_many, []

    async def cut_short_once(collection, records, **options):
        sizes.append(len(records))
        if len(sizes) > 1:
            return await insert(collection, records, **options)
        await insert(collection, records[:2], **options)
        raise AutoReconnect("the primary went away")

    monkeypatch.setattr(AsyncCollection, "insert_many", cut_short_once)
    await store.append_many("t", 1, [Entry("chunked"), Entry("b"), Entry("chunked too")])
    await store.append_many("t", 4, [Entry("c")] * 16)
    assert (await store.read("t"), sizes) == (["a", "chunked", "b", "chunked too", *"c" * 16], [3, 3, 2, 1, 16])


@pytest.mark.slow
async def test_each_error_that_the_driver_would_retry_once_is_waited_out(tmp_path):
    server = Mongod(tmp_path, "--setParameter", "enableTestCommands=1").start()
    store = MongoStore(f"{server.url}/db?heartbeatFrequencyMS=500")
    try:
        with pymongo.MongoClient(server.url) as client:

            def fail(command, times, **how):
                data = {"failCommands": [command], **how}
                client.admin.command("configureFailPoint", "failCommand", mode={"times": times}, data=data)

            await store.append("t", 0, "a")
            faults = [("find", 3, {"errorCode": 134}), ("insert", 2, {"errorCode": 262})]
            faults += [("insert", 2, {"writeConcernError": {"code": 9001, "errmsg": "a socket failed"}})]
            for seq, (command, times, how) in enumerate(faults):
                fail(command, times, **how)
                await store.append_many("t", 1 + 2 * seq, [Entry("b"), Entry("c")])
            assert await store.read("t") == ["a", *"bc" * 3]
            fail("find", 1, errorCode=2)
            with pytest.raises(StoreError, match="MongoDB failed"):
                await store.read("t")
            await store.aclose()
    finally:
        server.kill()
    assert pymongo.helpers_shared._RETRYABLE_ERROR_CODES <= mongo._PASSING


async def test_a_crash_after_any_write_leaves_the_labels_true(store, after_write):
    seen = []
    for n in range(4):
        await store.append("t", 0, "a", labels={"status": "running"})
        after_write(n, Crash())
        with pytest.raises(Crash):
            await store.append("t", 1, "chunked", labels={"status": "done"})
        by_status = [await listing(store, status=status) for status in ("running", "done")]
        seen.append((await store.read("t"), *by_status))
        await store.delete("t")
    assert seen == [(["a"], [("t", "running")], [])] * 2 + [(["a", "chunked"], [], [("t", "done")])] * 2


@pytest.mark.parametrize("then", ["another deletion", "the same id again"])
async def test_a_deletion_cut_short_is_complete_to_readers_and_is_finished_later(store, db, after_write, then):
    for n in range(4):
        await store.append("t", 0, "a", labels={"status": "done"})
        await store.append("t", 1, "chunked", tag="x")
        after_write(n, Crash())
        with pytest.raises(Crash):
            await store.delete("t")
        assert (await store.read("t"), await store.find("t", "x"), await listing(store)) == ([], None, [])
        with pytest.raises(ThreadBusyError):
            await store.append("t", 2, "late")
        if then == "the same id again":
            await store.append("t", 0, "new")
            assert (await store.read("t"), documents(db)) == (["new"], 2)
        await store.delete("other" if then == "another deletion" else "t")
        assert documents(db) == 0


async def test_an_append_overtaken_by_a_deletion_loses_and_leaves_nothing(store, db, monkeypatch):
    await store.append("t", 0, "a")
    insert = AsyncCollection.insert_many

    async def delete_first(*args, **options):
        await store.delete("t")
        return await insert(*args, **options)

    monkeypatch.setattr(AsyncCollection, "insert_many", delete_first)
    with pytest.raises(ThreadBusyError):
        await store.append("t", 1, "b")
    assert documents(db) == 0


async def test_a_read_overtaken_by_a_deletion_gives_no_part_of_the_thread(store, monkeypatch):
    await store.append("t", 0, "chunked")
    text = Session._text

    async def delete_first(*args):
        await store.delete("t")
        return await text(*args)

    monkeypatch.setattr(Session, "_text", delete_first)
    assert await store.read("t") == []


async def test_an_append_calls_off_a_conditional_deletion_that_has_already_counted(store, monkeypatch):
    await store.append("t", 0, "a")
    update = AsyncCollection.update_one

    async def append_first(*args, **options):
        await store.append("t", 1, "b")
        return await update(*args, **options)

    monkeypatch.setattr(AsyncCollection, "update_one", append_first)
    assert (await store.delete_if("t", 1), await store.read("t")) == (False, ["a", "b"])


async def test_a_conditional_deletion_cut_short_before_it_decides_changes_nothing(store, after_write):
    await store.append("t", 0, "a")
    after_write(0, Crash())
    with pytest.raises(Crash):
        await store.delete_if("t", 1)
    await store.append("t", 1, "b")
    assert await store.read("t") == ["a", "b"]


@pytest.mark.parametrize("labels", [{}, {"status": "done"}])
async def test_a_page_does_not_scan_the_other_pages(store, db, labels):
    await asyncio.gather(*(store.append(f"t{n}", 0, "a", labels={"status": "done"}) for n in range(60)))
    whole = await store.threads(labels)
    db.command("profile", 2)
    assert await store.page(labels, 3, whole[29].cursor) == whole[30:33]
    assert 0 < max(op.get("docsExamined", 0) for op in db.system.profile.find()) <= 20


async def test_a_page_passes_over_labels_that_a_crash_left_behind(store, after_write):
    for name in "abc":
        await store.append(name, 0, "a", labels={"status": "running"})
    after_write(0, Crash())
    with pytest.raises(Crash):
        await store.append("c", 1, "b", labels={"status": "done"})
    assert [info.thread_id for info in await store.page({"status": "running"}, 2)] == ["b", "a"]
    assert [info.thread_id for info in await store.page({}, 5)] == ["c", "b", "a"]


async def test_one_writer_holds_after_the_database_is_dropped(store, db):
    await store.append("t", 0, "a")
    db.client.drop_database(db)
    await store.append("t", 0, "b")
    with pytest.raises(ThreadBusyError):
        await store.append("t", 0, "c")


async def test_closing_a_shared_store_does_not_break_work_in_flight(store):
    async def write():
        for seq in range(20):
            await store.append("t", seq, "a")

    writing = asyncio.create_task(write())
    for _ in range(5):
        await store.read("t")
        await store.aclose()
    await writing
    assert await store.read("t") == ["a"] * 20


def test_each_event_loop_closes_its_own_client(mongo_url):
    store = MongoStore(mongo_url)

    async def use(seq):
        await store.append("t", seq, "a")
        return (await store._clients.get(store._connect)).client

    clients = [asyncio.run(use(seq)) for seq in range(3)]
    assert [client._closed for client in clients] == [True] * 3


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "?serverSelectionTimeoutMS=50", "?timeoutMS=50"])
async def test_an_unreachable_server_is_a_clear_error_at_the_first_time_out(options, monkeypatch):
    port, attempts, first_request = free_port(), [], mongo._durable_writes
    monkeypatch.setattr(mongo, "_durable_writes", lambda db: attempts.append(1) or first_request(db))
    store = MongoStore(f"mongodb://app:hunter2@127.0.0.1:{port}/db{options}")
    with pytest.raises(StoreError, match=f"Cannot reach MongoDB: .*{port}.*the server is running") as caught:
        await store.read("t")
    client = (await store._clients.get(store._connect)).client
    assert (client.options.timeout or client.options.server_selection_timeout) == (0.05 if options else 5)
    await store.aclose()
    assert len(attempts) == 1
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_a_wrong_password_is_named_and_not_shown(mongo_url):
    store = MongoStore(mongo_url.replace("//", "//app:hunter2@"))
    with pytest.raises(StoreError, match="Authentication failed.*authSource") as caught:
        await store.append("t", 0, "a")
    await store.aclose()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "mongodb://",
        "mongodb://127.0.0.1:hunter2",
        "mongodb://app:hunter2@x@127.0.0.1:1",
        "mongodb://127.0.0.1:1/hunter2@127.0.0.1:1",
        "mongodb://app:hunter2%@127.0.0.1:1",
        "mongodb://app:hunter2@127.0.0.1:1/a b",
    ],
)
async def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(ConfigError, match="quote_plus") as caught:
        await MongoStore(url).read("t")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_a_pause_survives_a_17_mb_result(mongo_url):
    @tool(idempotent=True)
    def export() -> str:
        """Export the ledger."""
        return "0123456789" * 1_700_000

    @tool(needs_approval=True)
    def archive() -> str:
        """Archive the ledger."""
        return "archived"

    def agent(*replies):
        return PlanAndExecuteAgent(model=ScriptedModel(replies), tools=[export, archive], store=mongo_url)

    async with agent(plan(call("s1", "export"), call("s2", "archive"))) as first:
        paused = await first.run("Export, then archive.", "u1", thread_id="t")
    async with agent("Archived.") as second:
        assert await second.thread("t", user_id="u1").result() == paused
        result = await second.thread("t", user_id="u1").approve(paused.pending[0].digest)
        assert (result.ok, len(result.steps[0].output)) == (True, 17_000_000)
        await assert_replays(second, result, "u1")
