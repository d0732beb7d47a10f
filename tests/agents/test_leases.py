"""Leases, `recover` and late outcomes, on every store."""

import asyncio
import time
import uuid

import pytest

from planner_core import Agent, ConfigError, PlanAndExecuteAgent, ThreadBusyError, ToolContext, tool
from planner_core.storage import MemoryStore
from planner_core.storage.urls import as_store
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan
from tests.services import STORES, store_url

LEASE = 1.5


class Bank:
    def __init__(self):
        self.paid, self.looks, self.entered, self.go = [], 0, asyncio.Event(), asyncio.Event()
        self.name = f"payer-{uuid.uuid4().hex}"
        self.thread_id = uuid.uuid4().hex

    def agent(self, store, **options):
        @tool
        async def pay(context: ToolContext) -> str:
            self.paid.append(context.deps)
            self.entered.set()
            await self.go.wait()
            return "receipt"

        @tool(read_only=True)
        async def look() -> str:
            self.looks += 1
            self.entered.set()
            await self.go.wait()
            return "seen"

        options = {"name": self.name, "lease": LEASE, **options}
        return PlanAndExecuteAgent(model=ScriptedModel(lambda _: "Done."), tools=[pay, look], store=store, **options)

    async def begin(self, agent, *names, **options):
        steps = plan(*(call(f"s{n}", name) for n, name in enumerate(names, 1)))
        task = asyncio.create_task(agent.run("Go", "u", thread_id=self.thread_id, plan=steps, **options))
        await self.inside()
        return task

    @property
    def sent_again(self):
        return {"thread_id": self.thread_id, "turn_id": "once", "plan": plan(call("s1", "pay"))}

    async def inside(self):
        await self.entered.wait()
        self.entered.clear()

    async def info(self, agent):
        return next(info for info in await agent.threads(user_id="u") if info.thread_id == self.thread_id)


class Pod:
    """A store as one process sees it. Once that is frozen it renews nothing, and its lease has lapsed."""

    def __init__(self, store):
        self.store, self.holder, self.frozen = store, None, False
        for name in ("append", "read", "find", "threads", "delete", "aclose", "release"):
            setattr(self, name, getattr(store, name))

    async def hold(self, thread_id, holder, seconds, *, force=False):
        self.holder = thread_id, holder
        return await self.store.hold(thread_id, holder, 1e-6 if self.frozen else seconds, force=force)

    async def freeze(self):
        self.frozen = True
        await self.store.hold(*self.holder, 1e-6)
        await asyncio.sleep(0.02)


@pytest.fixture(params=STORES)
async def store(request, tmp_path):
    store = as_store(store_url(request.param, request, tmp_path))
    yield store
    await store.aclose()


@pytest.mark.slow
async def test_a_live_turn_is_left_alone_past_the_term_of_its_lease(store):
    bank = Bank()
    agent, other = bank.agent(store), bank.agent(store)
    running = await bank.begin(agent, "pay")
    time.sleep(LEASE * 1.3)  # the turn's own event loop is blocked
    assert (await bank.info(other)).alive is True
    assert await other.recover() == []
    bank.go.set()
    assert (await running).ok
    assert (await bank.info(other)).alive is None
    await agent.aclose()


async def test_one_of_many_recoverers_finishes_a_dead_runners_turn_with_its_deps(store):
    bank, pod = Bank(), Pod(store)
    zombie = await bank.begin(bank.agent(pod), "look", "pay")
    await pod.freeze()
    assert (await bank.info(bank.agent(store))).alive is False
    recovering = asyncio.gather(*(bank.agent(store).recover(lambda info: info.user_id) for _ in range(4)))
    await bank.inside()
    bank.go.set()
    assert [result.status for results in await recovering for result in results] == ["done"]
    with pytest.raises(ThreadBusyError):
        await zombie
    assert (bank.looks, bank.paid) == (2, ["u"])


async def test_a_late_receipt_settles_the_doubt_and_leaves_the_turn_to_recover(store):
    bank, pod = Bank(), Pod(store)
    agent = bank.agent(store)
    zombie = await bank.begin(bank.agent(pod), "pay")
    await pod.freeze()
    assert [result.status for result in await agent.recover()] == ["in_doubt"]
    assert await agent.recover() == []
    bank.go.set()
    with pytest.raises(ThreadBusyError) as caught:
        await zombie
    assert caught.value.unsaved == []
    await asyncio.sleep(0.02)
    (result,) = await agent.recover()
    assert (result.ok, result.steps[0].output, len(bank.paid)) == (True, "receipt", 1)
    assert await agent.thread(bank.thread_id, user_id="u").replay() == result


@pytest.mark.parametrize("word", [{"output": "by hand"}, {"retry": True}])
@pytest.mark.slow
async def test_a_late_receipt_never_overrules_a_person(word, caplog):
    bank, store = Bank(), MemoryStore()
    pod, agent = Pod(store), bank.agent(store)
    zombie = await bank.begin(bank.agent(pod), "pay")
    await pod.freeze()
    (paused,) = await agent.recover()
    thread = agent.thread(bank.thread_id, user_id="u")
    settling = asyncio.create_task(thread.settle(paused.pending[0].id, **word))
    if "retry" in word:  # the second attempt is lost too, and the first one's receipt says nothing of it
        await bank.inside()
        await bank.agent(store).thread(bank.thread_id, user_id="u").resume()
        settling.cancel()
    await asyncio.wait([settling])
    before = await store.read(bank.thread_id)
    bank.go.set()
    with pytest.raises(ThreadBusyError) as caught:
        await zombie
    assert [each.output for each in caught.value.unsaved] == ["receipt"]
    assert "It was: receipt" in caplog.text
    assert await store.read(bank.thread_id) == before


@pytest.mark.slow
async def test_three_takeovers_with_no_progress_fail_the_turn():
    bank, store = Bank(), MemoryStore()
    pod = Pod(store)
    zombies = [await bank.begin(bank.agent(pod), "look")]
    for _ in range(3):
        await pod.freeze()
        pod = Pod(store)
        zombies.append(asyncio.create_task(bank.agent(pod).recover()))
        await bank.inside()
    await pod.freeze()
    (result,) = await bank.agent(store).recover()
    assert (result.status, bank.looks) == ("failed", 4)
    assert "taken over 3 times" in result.response
    assert await bank.agent(store).recover() == []
    bank.go.set()
    await asyncio.gather(*zombies, return_exceptions=True)
    assert (await bank.agent(store).thread(bank.thread_id, user_id="u").resume()).ok


async def test_recover_takes_only_turns_with_its_name_and_a_lease():
    bank, store = Bank(), MemoryStore()
    pod = Pod(store)
    runs = [await bank.begin(bank.agent(pod, name="another"), "look")]
    await pod.freeze()
    bank.thread_id = "without a lease"
    runs.append(await bank.begin(bank.agent(store, lease=None), "look"))
    assert await bank.agent(store).recover() == []
    bank.go.set()
    assert all(result.ok for result in await asyncio.gather(*runs))


async def test_a_request_sent_twice_waits_for_its_live_runner(store):
    bank = Bank()
    first = await bank.begin(bank.agent(store), "pay", turn_id="once")
    second = asyncio.create_task(bank.agent(store).run("Go", "u", **bank.sent_again))
    attached = await bank.agent(store).start("Go", "u", **bank.sent_again)
    assert (await attached.result()).status == "running"
    bank.go.set()
    assert await first == await second
    assert len(bank.paid) == 1
    await attached._agent.aclose()


async def test_resume_is_still_a_forced_takeover():
    bank, store = Bank(), MemoryStore()
    running = await bank.begin(bank.agent(store), "pay")
    assert (await bank.agent(store).thread(bank.thread_id, user_id="u").resume()).status == "in_doubt"
    bank.go.set()
    with pytest.raises(ThreadBusyError):
        await running


async def test_a_turn_that_cannot_be_recovered_does_not_hold_up_the_others():
    bank, store = Bank(), MemoryStore()
    zombies = []
    for bank.thread_id in ("bad", "good"):
        pod = Pod(store)
        zombies.append(await bank.begin(bank.agent(pod), "pay"))
        await pod.freeze()
    results = await bank.agent(store).recover(lambda info: {"good": 1}[info.thread_id])
    assert {result.thread_id: result.status for result in results} == {"bad": "failed", "good": "in_doubt"}
    bank.go.set()
    await asyncio.gather(*zombies, return_exceptions=True)


async def test_what_a_lease_needs_is_named():
    class Plain:
        append = read = find = threads = delete = aclose = print

    for options, cure in [({}, "Pass name="), ({"name": "a", "store": Plain()}, "hold and release")]:
        with pytest.raises(ConfigError, match=cure):
            Agent(lease=30, **options)
    for term in (0, -1, True, "30", float("nan")):
        with pytest.raises(ConfigError, match="number of seconds"):
            Agent("a", lease=term)
    with pytest.raises(ConfigError, match="lease=30"):
        await Agent("a").recover()
