import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from planner_core import Agent, ConfigError, Limits, PlanAndExecuteAgent, StoreError, ToolCall, tool
from planner_core.storage import EncryptedStore, Entry, SQLiteStore, sqlite_file
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs ?#% 雪.db"


def sql(path, query):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(query).fetchall()


async def test_only_a_write_creates_the_file(path):
    store = SQLiteStore(path)
    assert (await store.read("t"), await store.find("t", "x"), await store.threads({})) == ([], None, [])
    await store.delete("t")
    await store.aclose()
    assert list(path.parent.iterdir()) == []
    await SQLiteStore(path).append("t", 0, "a")
    assert await store.read("t") == ["a"]


async def test_a_missing_folder_is_named(tmp_path):
    store = SQLiteStore(tmp_path / "typo" / "runs.db")
    for operation in (store.read("t"), store.append("t", 0, "a")):
        with pytest.raises(StoreError, match="typo' does not exist. Create it"):
            await operation
    (tmp_path / "typo").mkdir()
    await store.append("t", 0, "a")


async def test_a_folder_is_not_a_file(tmp_path):
    with pytest.raises(StoreError, match="names a file"):
        await SQLiteStore(tmp_path).read("t")


@pytest.mark.parametrize("given", ["", ":memory:", None])
def test_a_path_that_names_no_file_is_refused(given):
    with pytest.raises(ConfigError, match="needs a file"):
        SQLiteStore(given)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("id,total\n" * 100), "not a database. Check the path"),
        (lambda path: sql(path, "CREATE TABLE records (id)"), "another program's database"),
    ],
)
async def test_someone_elses_file_is_refused_and_unchanged(path, make, message):
    make(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        await SQLiteStore(path).append("t", 0, "a")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


async def test_a_later_layout_is_refused(path):
    await SQLiteStore(path).append("t", 0, "a")
    sql(path, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="layout 2. Upgrade"):
        await SQLiteStore(path).read("t")


async def test_layout_1_is_plain_sql_and_durable(path):
    store = SQLiteStore(path)
    await store.append("t", 0, '{"a":"雪"}', labels={"status": "done"}, tag="x")
    joined = "threads JOIN records ON records.thread = id JOIN labels ON labels.thread = id"
    assert sql(path, f"SELECT thread_id, seq, tag, text ->> 'a', name, value FROM {joined}") == [
        ("t", 0, "x", "雪", "status", "done")
    ]
    settings = [await store._rows(f"PRAGMA {name}") for name in ("journal_mode", "synchronous", "user_version")]
    assert settings == [[("wal",)], [(2,)], [(1,)]]


async def test_deleted_text_leaves_the_file(path):
    store = SQLiteStore(path)
    await store.append("t", 0, "private words", labels={"user_id": "private user"})
    await store.delete("t")
    await store.aclose()
    assert [b"private" in file.read_bytes() for file in path.parent.iterdir()] == [False]


async def test_deleted_text_leaves_the_log_while_the_file_is_open(path):
    store, other = SQLiteStore(path), SQLiteStore(path)
    await other.append("kept", 0, "a")
    for delete in (store.delete, lambda thread_id: store.delete_if(thread_id, 1)):
        await store.append("t", 0, "private words" * 5000, labels={"user_id": "private user"})
        await delete("t")
        assert [b"private" in file.read_bytes() for file in path.parent.iterdir()] == [False] * 3


async def test_a_reader_that_keeps_deleted_text_in_the_log_is_reported(path):
    store = SQLiteStore(path, lock_seconds=0.05)
    await store.append("t", 0, "private words")
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM records").fetchall()
        with pytest.raises(StoreError, match="is deleted, but its text stays in .*-wal"):
            await store.delete("t")
    await store.delete("t")
    assert not any(b"private" in file.read_bytes() for file in path.parent.iterdir())


async def test_a_backup_is_read_unchanged_and_is_back_in_wal_mode_before_its_first_write(path):
    backup = path.with_name("backup.db")
    await SQLiteStore(path).append("t", 0, "a")
    sql(path, f"VACUUM INTO '{backup}'")
    store, before = SQLiteStore(backup), backup.read_bytes()
    assert (await store.read("t"), len(await store.threads({})), backup.read_bytes()) == (["a"], 1, before)
    assert sql(backup, "PRAGMA journal_mode") == [("delete",)]
    await store.append("t", 1, "b")
    assert sql(backup, "PRAGMA journal_mode") == [("wal",)]


async def test_a_released_file_gains_leases_and_stays_layout_1(path):
    path.write_bytes((Path(__file__).parents[1] / "journal/format_1/threads.sqlite").read_bytes())
    store = SQLiteStore(path)
    (first,) = await store.page({}, 1)
    assert first.alive is None
    assert await store.hold(first.thread_id, "a", 60)
    assert [info.alive for info in await store.page({}, 1)] == [True]
    assert sql(path, "PRAGMA user_version") == [(1,)]


async def test_a_relative_path_is_fixed_when_the_store_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = SQLiteStore("runs.db")
    monkeypatch.chdir(tmp_path.parent)
    await store.append("t", 0, "a")
    assert (tmp_path / "runs.db").exists()


async def test_the_event_loop_runs_while_a_write_waits_for_a_lock(path):
    store = SQLiteStore(path)
    await store.append("t", 0, "a")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        waiting = asyncio.create_task(store.append("t", 1, "b"))
        assert not (await asyncio.wait([waiting], timeout=0.1))[0]
    await waiting
    assert await store.read("t") == ["a", "b"]


async def test_a_batch_is_one_commit_and_so_are_appends_that_wait_together(path):
    store, statements, busy = SQLiteStore(path), [], threading.Event()
    await store.append("t", 0, "a")
    await store.append("u", 0, "a")
    store._db.set_trace_callback(statements.append)
    await store.append_many("t", 1, [Entry("b")] * 16)
    store._worker.submit(busy.wait)
    appends = [asyncio.create_task(store.append(f"t{n}", 0, "a")) for n in range(16)]
    await asyncio.sleep(0)
    appends[0].cancel()
    await asyncio.wait(appends[:1])
    busy.set()
    await asyncio.gather(*appends[1:])
    assert (statements.count("COMMIT"), await store.read("t0"), await store.read("t15")) == (2, [], ["a"])


async def test_an_append_that_fails_does_not_fail_those_that_waited_with_it(path):
    store, busy = SQLiteStore(path), threading.Event()
    await store.append("t", 0, "a")
    await store.append("u", 0, "a")
    await store._rows("PRAGMA max_page_count = 20")
    store._worker.submit(busy.wait)
    both = asyncio.gather(store.append("t", 1, "b"), store.append("u", 1, "b" * 1_000_000), return_exceptions=True)
    await asyncio.sleep(0)
    busy.set()
    assert [type(result) for result in await both] == [type(None), StoreError]
    assert (await store.read("t"), await store.read("u")) == (["a", "b"], ["a"])


async def test_the_log_stays_short_and_no_one_can_write_during_a_checkpoint(path, monkeypatch):
    connect, locked = sqlite3.connect, []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(path, timeout=0)) as other:
                locked.append(True)
                with suppress(sqlite3.OperationalError):
                    other.execute("BEGIN IMMEDIATE")
                    locked[-1] = False

    def watched(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(try_to_write)
        return db

    monkeypatch.setattr(sqlite3, "connect", watched)
    monkeypatch.setattr(sqlite_file, "LOG_BYTES", 500_000)
    store = SQLiteStore(path)
    for seq in range(20):
        await store.append("t", seq, "a" * 100_000)
        assert Path(f"{path}-wal").stat().st_size < 800_000
    await store.delete("t")
    assert (len(locked) > 3, all(locked), await store._rows("PRAGMA wal_autocheckpoint")) == (True, True, [(0,)])


async def test_new_files_are_private_and_an_existing_one_keeps_its_mode(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "keys.db")
    store = EncryptedStore(f"sqlite:///{tmp_path}/runs.db", bytes(32), keys=f"sqlite:///{tmp_path}/link.db")
    await store.append("t", 0, "a")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 7
    await store.aclose()
    (tmp_path / "runs.db").chmod(0o660)
    await store.append("t", 1, "b")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("runs.db*")] == [0o660] * 3


async def test_a_lock_that_is_never_released_is_an_error(path):
    await SQLiteStore(path).append("t", 0, "a")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="kept it locked"):
            await SQLiteStore(path, lock_seconds=0.05).append("t", 1, "b")


async def test_a_full_disk_loses_nothing(path):
    store = SQLiteStore(path)
    await store.append("t", 0, "a", labels={"status": "running"})
    await store._rows("PRAGMA max_page_count = 20")
    with pytest.raises(StoreError, match="Free some disk space"):
        await store.append("t", 1, "b" * 1_000_000, labels={"status": "done"})
    assert [info.status for info in await store.threads({})] == ["running"]
    await store.append("t", 1, "b")


RACER = """
import asyncio, sys
from planner_core import ThreadBusyError
from planner_core.storage import SQLiteStore

async def race(store):
    won = 0
    for seq in range(5):
        try:
            await store.append("t", seq, sys.argv[1])
            won += 1
        except ThreadBusyError:
            pass
    await store.aclose()
    return won

for path in sys.stdin:
    print(asyncio.run(race(SQLiteStore(path.strip()))), flush=True)
"""


@pytest.mark.slow
async def test_processes_race_to_create_and_write_one_file(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = {name: subprocess.Popen([sys.executable, "-c", RACER, name], **pipes) for name in "abc"}
    try:
        for n in range(15):
            for racer in racers.values():
                print(tmp_path / f"{n}.db", file=racer.stdin, flush=True)
            won = "".join(name * int(racer.stdout.readline()) for name, racer in racers.items())
            assert len(won) == 5
            assert sorted(await SQLiteStore(tmp_path / f"{n}.db").read("t")) == list(won)
    finally:
        for racer in racers.values():
            racer.communicate()


FORKER = """
import asyncio, os, sys
from planner_core.storage import SQLiteStore

store = SQLiteStore(sys.argv[1])
asyncio.run(store.append("t", 0, "parent"))
if os.fork() == 0:
    asyncio.run(asyncio.wait_for(store.append("t", 1, "child"), 120))
    os._exit(0)
os.wait()
asyncio.run(store.append("t", 2, "parent"))
"""


@pytest.mark.slow
async def test_a_store_that_was_used_survives_a_fork(path):
    subprocess.run([sys.executable, "-c", FORKER, path], check=True)
    assert list(path.parent.iterdir()) == [path]  # closed at exit, with no `aclose`
    assert await SQLiteStore(path).read("t") == ["parent", "child", "parent"]


async def test_the_tail_and_a_tag_cost_the_same_on_a_long_thread(path):
    store = SQLiteStore(path)

    async def instructions(length):
        name = str(length)
        await store.append(name, 0, "first")
        rows = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < {length})"
        sql(path, f"{rows} INSERT INTO records SELECT id, i, i, 'more' FROM n, threads WHERE thread_id = '{name}'")
        ticks = []
        store._db.set_progress_handler(lambda: ticks.append(1), 1)
        await store.append(name, length + 1, "last")
        assert (await store.read(name, -1), await store.find(name, name)) == (["last"], length)
        return len(ticks)

    assert await instructions(5_000) <= 1.2 * await instructions(10)


@pytest.mark.parametrize("shape", ["plan", "loop"])
@pytest.mark.slow
async def test_a_thousand_calls_with_1_kib_results_fit_in_5_mb(path, shape):
    @tool(idempotent=True)
    async def look(n: int) -> str:
        """Look something up."""
        return os.urandom(512).hex()

    if shape == "plan":
        kind, replies = PlanAndExecuteAgent, [plan(*(call(f"s{n}", "look", n=n) for n in range(1000)))]
    else:
        kind, replies = Agent, [ToolCall(name="look", args={"n": n}) for n in range(1000)]
    store = SQLiteStore(path)
    await store.append("t", 0, "opens the file")
    await store._rows("PRAGMA synchronous = OFF")  # the size is the same, and the test is quicker
    model = ScriptedModel([*replies, "Done."])
    async with kind(model=model, tools=[look], store=store, limits=Limits(model_calls=2000)) as agent:
        assert (await agent.run("Look them all up.")).ok
    assert 1000 * 1024 < sum(file.stat().st_size for file in path.parent.iterdir()) <= 5_000_000


@pytest.mark.slow
async def test_a_turn_and_a_search_for_running_threads_cost_the_same_in_a_larger_store(path):
    store, ticks, costs = SQLiteStore(path), [], []
    running, done = {"agent": "a", "status": "running"}, {"agent": "a", "status": "done"}
    for run in ("first", "second"):
        await asyncio.gather(*(store.append(f"{run}{n}", 0, "text", labels=done) for n in range(1500)))
        await store.append_many(run, 0, [Entry("text", running, None)] * (1 + 1500 * len(costs)))
        store._db.set_progress_handler(lambda: ticks.append(1), 1)
        assert [info.thread_id for info in await store.threads(running)] == [run]
        await store.append(run, 1 + 1500 * len(costs), "last", labels=done)
        assert await store.read(run, -1) == ["last"]
        store._db.set_progress_handler(None, 1)
        costs.append(len(ticks) - sum(costs))
    await store.aclose()
    assert costs[1] < costs[0] * 1.1
