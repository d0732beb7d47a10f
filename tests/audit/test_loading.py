import pytest

from planner_core import ConfigError, InDoubtError, PlanAndExecuteAgent, StoreError
from planner_core.audit import export_thread, load_thread, verify
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.audit.journals import (
    Accounts,
    approve_all,
    billed,
    billing,
    forgetful,
    left_behind,
    lines_of,
    save,
    start,
    two_people,
)
from tests.helpers import assert_replays, call, plan


class Spy(MemoryStore):
    def __init__(self):
        super().__init__()
        self.appended = []

    async def append(self, *args, **options):
        await super().append(*args, **options)
        self.appended.append((args, options))


async def exported(store, folder, **options):
    path = folder / "run.jsonl"
    path.write_bytes((await export_thread(store, "t1", **options)).encode())
    return path


async def test_a_journal_moved_from_sqlite_to_mongodb_verifies_and_resumes(tmp_path, mongo_url):
    sqlite_url = f"sqlite:///{tmp_path}/runs.db"
    async with billing(store=sqlite_url, audit_key="secret") as before:
        first = await start(before)
        paused = await before.thread("t1", user_id="support").approve(first.pending[0].digest)
    assert await load_thread(await exported(sqlite_url, tmp_path), mongo_url) == "t1"
    assert verify(await exported(mongo_url, tmp_path), head=paused.head, audit_key="secret").ok

    async with billing(store=mongo_url, audit_key="secret") as after:
        assert [info.thread_id for info in await after.threads(user_id="support", status="needs_approval")] == ["t1"]
        assert await start(after) == paused  # the same turn_id
        result = await approve_all(after, paused)
        assert result.ok
        await assert_replays(after, result, "support")
    found = verify(await exported(mongo_url, tmp_path), head=result.head, audit_key="secret")
    assert "Tool calls checked: 10." in str(found)


async def test_labels_and_tags_are_restored_as_the_engine_wrote_them(tmp_path):
    def pay() -> str:
        raise InDoubtError("no reply")

    paying = plan(call("s1", "pay"))
    model = ScriptedModel([paying, OSError("down"), "Paid.", paying])
    agent = PlanAndExecuteAgent(model=model, tools=[pay], approval="chat", store=Spy())
    thread = agent.thread("t1", user_id="support")
    await agent.run("Pay.", "support", thread_id="t1", turn_id="a")
    await agent.run("yes", "support", thread_id="t1", turn_id="b")
    (doubt,) = (await thread.settle("s1", retry=True)).pending
    with pytest.raises(Exception, match="down"):
        await thread.settle(doubt.id, output="paid")
    await thread.resume()
    agent.approval = "plan"
    await agent.run("Again.", "support", thread_id="t1")
    await agent.run("Well?", "support", thread_id="t1", turn_id="c")
    await thread.cancel()

    await load_thread(await exported(agent.store, tmp_path), target := Spy())
    assert target.appended == agent.store.appended
    assert {options["tag"] for _, options in target.appended} == {None, "turn:a", "turn:b", "turn:c"}


async def test_the_labels_and_tags_of_votes_and_of_calls_left_behind_are_restored(tmp_path):
    await left_behind(forgetful(store=(lost := Spy())))
    office = Accounts('pay("i0")\nanswer("ok")', policy=two_people, store=(voted := Spy()))
    await office.approve(await office.run())
    for store in (lost, voted):
        await load_thread(await exported(store, tmp_path), target := Spy())
        assert target.appended == store.appended
    assert any("lost" in (options["labels"] or ()) for _, options in lost.appended)
    assert any((options["tag"] or "").startswith("settled:") for _, options in lost.appended)


async def test_a_thread_cannot_be_loaded_in_place_of_a_claim(tmp_path):
    lines, store = await lines_of([], ["Hello."]), MemoryStore()
    claim = "once:" + "a" * 64
    with pytest.raises(ConfigError, match="kept for a tool's identity"):
        await load_thread(save(tmp_path / "run.jsonl", [line.replace('"t1"', f'"{claim}"') for line in lines]), store)
    assert await store.read(claim) == []


async def test_a_load_completes_a_beginning_and_never_overwrites(tmp_path):
    lines, store = await billed(), MemoryStore()
    for count in (10, len(lines), len(lines), 5):
        await load_thread(save(tmp_path / "run.jsonl", lines[:count]), store)
    assert await store.read("t1") == lines
    with pytest.raises(ConfigError, match="different thread 't1'"):
        await load_thread(save(tmp_path / "run.jsonl", await billed()), store)
    assert await store.read("t1") == lines


async def test_a_damaged_or_redacted_export_is_refused_whole(tmp_path):
    agent, store = billing(), MemoryStore()
    await approve_all(agent, await start(agent))
    with pytest.raises(ConfigError, match="redacted"):
        await load_thread(await exported(agent.store, tmp_path, redact=True), store)
    lines = await agent.store.read("t1")
    with pytest.raises(StoreError, match=f"Record {len(lines) - 1} cannot be read"):
        await load_thread(save(tmp_path / "run.jsonl", [*lines[:-1], lines[-1][:-9]]), store)
    assert await store.threads({}) == []


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n")])
async def test_an_export_survives_odd_text_and_a_windows_shell(tmp_path, encoding, newline):
    def odd():
        return {"a\x00": "\u2028\u2029\x85\x0b\x0c\x1c\r\n\ud800 é😀", "big": 2**70}

    lines = await lines_of([odd], [plan(call("s1", "odd")), "Done."])
    (tmp_path / "run.jsonl").write_bytes((newline.join(lines) + newline).encode(encoding))
    await load_thread(tmp_path / "run.jsonl", store := MemoryStore())
    assert await store.read("t1") == lines


@pytest.mark.parametrize("content", ["", "[]", '{\n  "header": {}\n}'])
def test_a_file_that_is_no_export_is_named(tmp_path, content):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(ConfigError, match="holds no journal records"):
        verify(tmp_path / "other.json")


async def test_an_unknown_thread_is_an_error():
    with pytest.raises(ConfigError, match="no thread 'nope'"):
        await export_thread(MemoryStore(), "nope")
