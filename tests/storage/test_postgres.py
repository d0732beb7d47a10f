import asyncio
import contextlib
import shutil
import subprocess
import tempfile
import traceback
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from planner_core import ConfigError, PlanAndExecuteAgent, StoreError, ThreadBusyError, tool
from planner_core.storage import Entry, PostgresStore
from planner_core.testing import ScriptedModel, check_store
from tests.helpers import assert_replays, call, plan
from tests.services import AS_NOBODY, Postgres, free_port, program, wait_for_port

READY_FOR_QUERY = b"Z\0\0\0\x05"


def sql(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
async def store(postgres_url):
    store = PostgresStore(postgres_url)
    yield store
    await store.aclose()


class Relay:
    """Stands between a store and the server. It counts replies, and can hang up in place of the next one."""

    def __init__(self, port):
        self.port, self.replies, self.instead_of_reply = port, 0, None

    async def serve(self, client_reader, client):
        server_reader, server = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(self._requests(client_reader, server), self._replies(server_reader, client))

    async def _requests(self, reader, server):
        with contextlib.closing(server):
            while data := await reader.read(65536):
                server.write(data)

    async def _replies(self, reader, client):
        with contextlib.closing(client):
            while data := await reader.read(65536):
                if READY_FOR_QUERY in data and (action := self.instead_of_reply):
                    self.instead_of_reply = None
                    return await action()
                self.replies += data.count(READY_FOR_QUERY)
                client.write(data)
        return None


@pytest.fixture
async def relay(postgres, postgres_url):
    relay = Relay(postgres.port)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        url = postgres_url.replace(f":{postgres.port}/", f":{server.sockets[0].getsockname()[1]}/")
        relay.store = PostgresStore(f"{url}?sslmode=disable&gssencmode=disable")
        await relay.store.append("other", 0, "creates the tables")
        await relay.store.append("another", 0, "shows that the store is not encrypted")
        yield relay
        await relay.store.aclose()


async def test_reading_creates_nothing(store, postgres_url):
    assert (await store.read("t"), await store.find("t", "x"), await store.threads({})) == ([], None, [])
    await store.delete("t")
    assert sql(postgres_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


async def test_layout_1_is_plain_sql_and_a_later_one_is_refused(store, postgres_url):
    texts = ['{"a":"雪"}', "a\0b", '"\\u0000\\ud800"', "\\x41"]
    for seq, text in enumerate(texts):
        await store.append("t", seq, text, labels={"status": "done"}, tag="x")
    assert await store.read("t") == texts
    query = "SELECT thread_id, labels ->> 'status', tag, convert_from(text, 'UTF8')::json ->> 'a'"
    query += " FROM planner_threads JOIN planner_records ON thread = id WHERE seq = 0"
    assert sql(postgres_url, query) == [("t", "done", "x", "雪")]
    sql(postgres_url, "UPDATE planner_layout SET version = 2")
    with pytest.raises(StoreError, match="layout 2. Upgrade"):
        await PostgresStore(postgres_url).read("t")


async def test_another_programs_table_is_refused(store, postgres_url):
    sql(postgres_url, "CREATE TABLE planner_records (id int)")
    with pytest.raises(StoreError, match="schema of its own"):
        await store.append("t", 0, "a")


def searching(url, path):
    return PostgresStore(f"{url}?options={quote(f'-csearch_path={path}')}")


@pytest.mark.parametrize("schema", ["staging", "STAGING", '"50%,""Odd"'])
async def test_a_store_keeps_to_the_first_schema_of_its_search_path(store, postgres_url, schema):
    await store.append("t", 0, "live")
    staging = searching(postgres_url, f"{schema},public")
    with pytest.raises(StoreError, match="does not exist, or the user lacks USAGE"):
        await staging.threads({})
    sql(postgres_url, f"CREATE SCHEMA {schema}")
    await staging.delete("t")
    assert await staging.threads({}) == []
    await staging.append("t", 0, "staged")
    assert await staging.read("t") == ["staged"]
    sql(postgres_url, f"DROP SCHEMA {schema} CASCADE")
    with pytest.raises(StoreError):
        await staging.delete("t")
    assert await store.read("t") == ["live"]


async def test_a_users_own_schema_neither_hides_nor_shares_the_tables_of_another(store, postgres_url):
    await store.append("t", 0, "live")
    sql(postgres_url, "CREATE SCHEMA planner")
    with pytest.raises(StoreError, match="own schema 'planner' has no planner_.* name the schema in the URL"):
        await PostgresStore(postgres_url).read("t")
    assert await searching(postgres_url, "public").read("t") == ["live"]
    await searching(postgres_url, "planner").append("t", 0, "own")
    assert await PostgresStore(postgres_url).read("t") == ["own"]


async def test_a_write_waits_for_a_read_only_server_to_become_writable(postgres, postgres_url):
    def set_read_only(value):
        database = postgres_url.rpartition("/")[2]
        sql(f"{postgres.url}/postgres", f"ALTER DATABASE {database} SET default_transaction_read_only = {value}")

    await PostgresStore(postgres_url).append("t", 0, "a")
    set_read_only("on")
    hasty, patient = PostgresStore(postgres_url, retry_seconds=0.2), PostgresStore(postgres_url)
    await asyncio.gather(*(patient.read("t") for _ in range(3)))
    waiting = asyncio.create_task(patient.append("t", 1, "b"))
    with pytest.raises(StoreError, match="read-only"):
        await hasty.hold("t", "me", 1)
    assert (await hasty.read("t"), waiting.done()) == (["a"], False)
    set_read_only("off")
    await waiting
    await hasty.append("t", 2, "c")


async def test_of_several_hosts_a_write_finds_the_one_that_takes_writes(postgres, store, postgres_url):
    await store.append("t", 0, "a")
    standby = Postgres().start()
    try:
        database = postgres_url.rpartition("/")[2]
        sql(f"{standby.url}/postgres", f"CREATE DATABASE {database}")
        await PostgresStore(f"{standby.url}/{database}").append("t", 0, "a")
        sql(f"{standby.url}/postgres", f"ALTER DATABASE {database} SET default_transaction_read_only = on")
        await PostgresStore(f"{standby.url},127.0.0.1:{postgres.port}/{database}", retry_seconds=5).append("t", 1, "b")
    finally:
        standby.close()
    assert await store.read("t") == ["a", "b"]


async def test_stores_that_start_together_create_the_tables_once(postgres_url):
    stores = [PostgresStore(postgres_url) for _ in range(6)]
    await asyncio.gather(*(store.append(f"t{n}", 0, "a") for n, store in enumerate(stores)))
    assert len(await stores[0].threads({})) == 6


async def test_an_append_is_one_round_trip_and_so_is_a_batch(relay):
    before = relay.replies
    await relay.store.append("t", 0, "a", labels={"status": "running"}, tag="x")
    await relay.store.append("t", 1, "b")
    await relay.store.append_many("t", 2, [Entry("c", {"status": "done"})] * 16)
    assert relay.replies - before == 3


async def test_a_lost_reply_is_not_a_lost_race(relay, store):
    for seq in range(2):

        async def another_runner_goes_on(seq=seq):
            assert len(await store.read("t")) == 2 * seq + 1
            await store.append("t", 2 * seq + 1, "theirs")

        relay.instead_of_reply = another_runner_goes_on
        await relay.store.append("t", 2 * seq, "ours")
    assert await store.read("t") == ["ours", "theirs"] * 2


async def test_a_lost_refusal_is_still_a_lost_race_even_with_the_same_text(relay, store):
    await store.append("t", 0, "same")
    relay.instead_of_reply = lambda: asyncio.sleep(0)
    with pytest.raises(ThreadBusyError):
        await relay.store.append("t", 0, "same")


async def test_a_turn_goes_on_through_a_crash_of_the_server(postgres, postgres_url):
    paid, starting = [], []

    @tool
    async def pay(n: int) -> str:
        """Pay an invoice."""
        paid.append(n)
        if n == 1:
            await asyncio.to_thread(postgres.kill)
            starting.append(asyncio.create_task(asyncio.to_thread(postgres.start)))
        return "paid"

    model = ScriptedModel([plan(*(call(f"s{n}", "pay", n=n) for n in range(3))), "Paid."])
    async with PlanAndExecuteAgent(model=model, tools=[pay], store=postgres_url) as agent:
        result = await agent.run("Pay.", "u1", thread_id="t")
        await asyncio.gather(*starting)
        assert (result.ok, sorted(paid)) == (True, [0, 1, 2])
        await assert_replays(agent, result, "u1")


async def test_a_record_survives_a_crash_even_if_the_database_commits_lazily(postgres, postgres_url):
    store = PostgresStore(f"{postgres_url}?options=-csynchronous_commit%3Doff", retry_seconds=0.2)
    for seq in range(20):
        await store.append("t", seq, "a")
    postgres.kill()
    try:
        with pytest.raises(StoreError, match="Cannot reach PostgreSQL"):
            await store.read("t")
    finally:
        postgres.start()
    assert await store.read("t") == ["a"] * 20


async def test_the_contract_holds_where_transactions_are_serializable_by_default(postgres_url):
    await check_store(PostgresStore(f"{postgres_url}?options=-cdefault_transaction_isolation%3Dserializable"))


@pytest.fixture
def pooled_url(postgres, postgres_url):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        # Any session state would be lost: the pooler resets the session after each transaction.
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=planner\n[pgbouncer]\nauth_type = any\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_reset_query_always = 1\n"
        )
        command = [shutil.which("pgbouncer", path="/usr/sbin") or program("pgbouncer"), "-q", "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=folder, **AS_NOBODY) as process:
            wait_for_port(port, process)
            yield postgres_url.replace(f":{postgres.port}/", f":{port}/")
            process.kill()


async def test_the_contract_holds_behind_a_transaction_pooler(pooled_url):
    await check_store(PostgresStore(pooled_url))


async def test_the_pool_has_a_size_and_closing_it_does_not_break_work_in_flight(postgres_url):
    store = PostgresStore(postgres_url, connections=2)
    await asyncio.gather(*(store.append(f"t{n}", 0, "a") for n in range(20)))
    assert sql(postgres_url, "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()") == [(2,)]
    await asyncio.gather(*(store.append(f"t{n}", 1, "b") for n in range(20)), store.aclose())
    assert await store.read("t19") == ["a", "b"]


async def test_a_cancelled_statement_leaves_the_store_usable(postgres_url):
    store = PostgresStore(postgres_url, connections=1)
    await store.append("t", 0, "a")
    with psycopg.connect(postgres_url) as other:
        other.execute("SELECT FROM planner_threads FOR UPDATE")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(store.append("t", 1, "b"), 0.1)
    assert (await store.read("t"))[0] == "a"


async def test_an_auditor_needs_only_select(store, postgres_url):
    await store.append("t", 0, "a")
    sql(postgres_url, "CREATE ROLE auditor LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor")
    auditor = PostgresStore(postgres_url.replace("planner@", "auditor@"))
    assert (await auditor.read("t"), len(await auditor.threads({}))) == (["a"], 1)
    with pytest.raises(StoreError, match="permission denied.*needs SELECT, INSERT"):
        await auditor.append("t", 1, "b")


async def test_a_wrong_server_user_or_database_is_named_without_the_password(postgres):
    port = free_port()
    for place, said in [
        (f"planner:hunter2@127.0.0.1:{port}/db", f"{port}.*the server is running"),
        (f"typo:hunter2@127.0.0.1:{postgres.port}/postgres", 'role "typo" does not exist'),
        (f"planner:hunter2@127.0.0.1:{postgres.port}/typo", 'database "typo" does not exist'),
    ]:
        with pytest.raises(StoreError, match=said) as caught:
            await PostgresStore(f"postgresql://{place}", retry_seconds=3600).read("t")
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "host=127.0.0.1 password=hunter2",
        "postgresql://app:x@hunter2@127.0.0.1:1",
        "postgresql://app:1/hunter2@127.0.0.1:1",
        "postgresql://app:hunter2%@127.0.0.1:1",
        "postgresql://127.0.0.1:hunter2",
        "postgresql://127.0.0.1:1?hunter2=1",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(ConfigError, match="URL is not valid") as caught:
        PostgresStore(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
