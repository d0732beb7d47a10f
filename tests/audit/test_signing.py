import pytest

from planner_core import ConfigError, PlanAndExecuteAgent, tool
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan


@pytest.mark.parametrize("key", [None, "another key"])
async def test_only_its_key_adds_to_a_signed_thread(key):
    store, paid = MemoryStore(), []
    pay = tool(name="pay", needs_approval=True)(lambda: paid.append(1))
    model = ScriptedModel([plan(call("s1", "pay")), "Paid."])
    signer, other = (PlanAndExecuteAgent(model=model, tools=[pay], store=store, audit_key=k) for k in ("key", key))
    paused = await signer.run("Pay", "u1", thread_id="t1")
    thread, digest = other.thread("t1", user_id="u1"), paused.pending[0].digest
    for move in (thread.approve(digest), thread.reject(digest), thread.cancel()):
        with pytest.raises(ConfigError, match="is signed.*audit_key"):
            await move
    assert (await thread.result(), paid) == (paused, [])

    done = await signer.thread("t1", user_id="u1").approve(digest)
    with pytest.raises(ConfigError, match="is signed"):
        await other.run("Again", "u1", thread_id="t1")
    assert (await thread.replay(), await thread.resume(), len(model.requests)) == (done, done, 2)
    await thread.delete()
