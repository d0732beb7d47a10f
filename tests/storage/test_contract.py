import asyncio
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest

from planner_core import Agent, ConfigError, StoreError, ThreadBusyError
from planner_core.agents.stores import store_from
from planner_core.core.store import (
    CLAIM_PREFIX,
    Batches,
    ConditionalDelete,
    Entry,
    Leases,
    Pages,
    Ranges,
    append_all,
    is_claim,
)
from planner_core.storage import EncryptedStore, MemoryStore
from planner_core.testing import ScriptedModel, check_store
from tests.helpers import some_quick
from tests.services import STORES, store_url


@pytest.mark.parametrize("encrypted", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["plain", "encrypted"])
@pytest.mark.parametrize("kind", some_quick(STORES, 1))
async def test_each_store_keeps_the_contract_and_other_threads_are_left_alone(kind, encrypted, tmp_path, request):
    url = store_url(kind, request, tmp_path)
    store = EncryptedStore(url, bytes(32), keys="memory") if encrypted else store_from(url)
    assert all(isinstance(store, protocol) for protocol in (Batches, Leases, Pages, Ranges, ConditionalDelete))
    await store.append("real", 0, "kept", labels={"user_id": "u1"})
    await check_store(store)
    assert [info.thread_id for info in await store.threads({})] == ["real"]
    assert await store.read("real") == ["kept"]


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
@pytest.mark.parametrize("kind", STORES)
async def test_a_claim_is_never_listed_and_outlives_every_thread(kind, encrypted, tmp_path, request):
    url = store_url(kind, request, tmp_path)
    store = EncryptedStore(url, bytes(32), keys="memory") if encrypted else store_from(url)
    claim, lookalikes = CLAIM_PREFIX + "a0" * 32, ["once:" + "a" * 63, "once:" + "a" * 65, "once:" + "g" * 64]
    assert [is_claim(name) for name in (claim, *lookalikes, claim + "\n")] == [True, False, False, False, False]
    async with Agent(model=ScriptedModel(["Hello."] * 3), store=store) as agent:
        for thread_id in lookalikes:
            await agent.run("Hi.", "u1", thread_id=thread_id)
        await store.append(claim, 0, "taken", labels={})
        assert sorted(info.thread_id for info in await store.threads({})) == lookalikes
        assert await store.page({}, 2) == (await store.threads({}))[:2]
        if encrypted:
            await agent.thread(lookalikes[0], user_id="u1").erase()
            await store.erase(claim)
        await agent.thread(lookalikes[1], user_id="u1").delete()
        assert await agent.prune(timedelta(0)) == 2
        await store.append(claim, 1, "freed", labels={})
        assert (await store.threads({}), await store.read(claim)) == ([], ["taken", "freed"])


@pytest.mark.parametrize("kind", STORES)
async def test_an_encrypted_store_is_refused_without_its_key(kind, tmp_path, request):
    plain = store_from(store_url(kind, request, tmp_path))
    assert await plain.threads({"user_id": "u1"}) == []
    await EncryptedStore(plain, bytes(32), keys="memory").append("t", 0, "a", labels={"user_id": "u1"})
    async with Agent(model=ScriptedModel(["Hello."]), store=plain) as agent:
        for use in (agent.run("Private.", "u1"), agent.threads(user_id="u1"), agent.threads(user_id="u1", limit=1)):
            with pytest.raises(ConfigError, match="is encrypted. Open it as EncryptedStore"):
                await use
        assert [info.thread_id for info in await plain.threads({})] == ["t"]


async def test_a_batch_does_not_bypass_a_subclasss_own_append():
    class Shouts(MemoryStore):
        async def append(self, thread_id, seq, text, **options):
            await super().append(thread_id, seq, text.upper(), **options)

    store = Shouts()
    await append_all(store, "t", 0, [Entry("a", {"status": "done"}), Entry("b", tag="x")])
    assert (await store.read("t"), await store.find("t", "x")) == (["A", "B"], 1)
    assert [info.status for info in await store.threads({})] == ["done"]


class LastWriterWins(MemoryStore):
    async def append(self, thread_id, seq, text, **options):
        await super().append(thread_id, len(await self.read(thread_id)), text, **options)


class ChecksThenWrites(LastWriterWins):
    async def append(self, thread_id, seq, text, **options):
        if seq != len(await self.read(thread_id)):
            raise ThreadBusyError
        await asyncio.sleep(0)
        await super().append(thread_id, seq, text, **options)


class WrongError(MemoryStore):
    async def append(self, *args, **options):
        try:
            await super().append(*args, **options)
        except ThreadBusyError:
            raise StoreError("duplicate key") from None


class Trims(MemoryStore):
    async def read(self, thread_id, start=0):
        return [text.strip() for text in await super().read(thread_id, start)]


class Truncates(MemoryStore):
    async def read(self, thread_id, start=0):
        return [text.encode()[: 2**24].decode(errors="ignore") for text in await super().read(thread_id, start)]


class NoTail(MemoryStore):
    async def read(self, thread_id, start=0):
        return await super().read(thread_id, max(start, 0))


class IgnoresCase(MemoryStore):
    async def append(self, thread_id, *args, **options):
        await super().append(thread_id.lower(), *args, **options)


class ForgetsTags(MemoryStore):
    async def find(self, thread_id, tag):
        return None


class KeepsFirstLabels(MemoryStore):
    async def append(self, thread_id, seq, text, *, labels=None, tag=None):
        await super().append(thread_id, seq, text, labels=None if seq else labels, tag=tag)


class OldestFirst(MemoryStore):
    async def threads(self, labels):
        return (await super().threads(labels))[::-1]


class NaiveTimes(MemoryStore):
    async def threads(self, labels):
        return [replace(info, updated=info.updated.replace(tzinfo=None)) for info in await super().threads(labels)]


class NeverDeletes(MemoryStore):
    async def delete(self, thread_id):
        pass


class FailsOnUnknown(MemoryStore):
    async def delete(self, thread_id):
        del self._threads[thread_id]


class ClosesForGood(MemoryStore):
    async def aclose(self):
        self._threads.clear()


class OneLoop(MemoryStore):
    async def append(self, *args, **options):
        if vars(self).setdefault("loop", asyncio.get_running_loop()) is not asyncio.get_running_loop():
            raise RuntimeError("attached to a different loop")
        await super().append(*args, **options)


class NeverLapses(MemoryStore):
    async def hold(self, thread_id, holder, seconds, *, force=False):
        return await super().hold(thread_id, holder, 3600, force=force)


class LooksThenHolds(MemoryStore):
    async def hold(self, thread_id, holder, seconds, *, force=False):
        if not force and self._alive(thread_id) and self._leases[thread_id][0] != holder:
            return False
        await asyncio.sleep(0)
        return await super().hold(thread_id, holder, seconds, force=True)


class AnyoneReleases(MemoryStore):
    async def release(self, thread_id, holder):
        self._leases.pop(thread_id, None)


class PagesByOffset(MemoryStore):
    async def page(self, labels, limit, after=None):
        self.offset = self.offset + limit if after else 0
        return (await self.threads(labels))[self.offset :][:limit]


class IncludesTheStop(MemoryStore):
    async def read_range(self, thread_id, start, stop):
        return await super().read_range(thread_id, start, stop + 1)


class DeletesTheUnlabelled(MemoryStore):
    async def delete(self, thread_id):
        for name in [thread_id, *(name for name, thread in self._threads.items() if not thread.labels)]:
            await super().delete(name)


class TagsOnlyTheFirst(MemoryStore):
    async def append_many(self, thread_id, seq, entries):
        await super().append_many(thread_id, seq, [entries[0], *(entry._replace(tag=None) for entry in entries[1:])])


class CountsThenDeletes(MemoryStore):
    async def delete_if(self, thread_id, count):
        if len(await self.read(thread_id)) not in (0, count):
            return False
        await asyncio.sleep(0)
        await self.delete(thread_id)
        return True


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (LastWriterWins, "only the next number is accepted"),
        (ChecksThenWrites, "a race has one winner"),
        (ChecksThenWrites, "a race for a claim has one winner"),
        (DeletesTheUnlabelled, "a claim outlives the deletion of other threads"),
        (TagsOnlyTheFirst, "a batch is its appends in turn"),
        (WrongError, "only the next number is accepted"),
        (Trims, "text is kept exactly"),
        (Truncates, "a record can pass 16 megabytes"),
        (NoTail, "read is a slice"),
        (IgnoresCase, "threads do not mix"),
        (ForgetsTags, "find gives the first record with a tag"),
        (KeepsFirstLabels, "labels stay until they are replaced"),
        (OldestFirst, "a listing matches every label and has the latest first"),
        (NaiveTimes, "updated is now in utc"),
        (NeverDeletes, "a deleted thread leaves nothing"),
        (FailsOnUnknown, "an unknown thread is empty"),
        (ClosesForGood, "it opens again after closing"),
        (OneLoop, "it works on other event loops"),
        (NeverLapses, "a lease lapses unless it is renewed"),
        (LooksThenHolds, "a race for a lease has one winner"),
        (AnyoneReleases, "a lease has one holder"),
        (PagesByOffset, "a cursor keeps its place while threads change"),
        (IncludesTheStop, "a range is a slice"),
        (CountsThenDeletes, "an append and a conditional deletion never both succeed"),
    ],
)
@pytest.mark.slow
async def test_a_broken_store_is_told_which_rule_it_breaks(broken, rule):
    with pytest.raises(AssertionError, match=f"- {rule}: "):
        await check_store(broken())


@pytest.mark.slow
def test_importing_the_suite_loads_no_test_runner_and_no_driver():
    code = "import sys, planner_core.testing\n"
    code += "print({'pytest', 'pymongo', 'sqlite3', 'psycopg', 'cryptography'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
