"""Journals of format 1, as a release wrote them, open and finish in every later one. Never regenerate the samples."""

import shutil
from pathlib import Path

import pytest
from bson import json_util
from pymongo import MongoClient

from planner_core import Agent, PlanAndExecuteAgent, Step, ToolCall, tool
from planner_core.audit import load_thread, verify
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan, prompt_of

SAMPLES = Path(__file__).with_name("format_1")
AUDIT_KEY = "the samples' key"
PLAN = plan(
    call("s1", "invoices", customer="c-1"),
    Step(id="s2", tool="pay", for_each="{{s1}}", args={"invoice": "{{item.id}}"}),
    Step(id="s3", task="File the receipts", agent="clerk", needs=["s2"]),
)


class Office:
    def __init__(self, store):
        self.done = []

        @tool(idempotent=True)
        def invoices(customer: str) -> list[dict]:
            self.done.append("invoices")
            return [{"id": "é-1"}, {"id": "é-2"}]

        def pay(invoice: str) -> str:
            self.done.append(invoice)
            return f"paid {invoice}"

        def file() -> str:
            self.done.append("file")
            return "filed"

        def reply(request):
            said = request.messages[-1]
            if request.role == "planner":
                return PLAN if said.content == "Pay c-1" else "Hello."
            return ToolCall("file") if request.role == "agent" and said.role == "user" else "All paid."

        self.model = ScriptedModel(reply)
        workers = [Agent("clerk", "Files things", tools=[file])]
        self.agent = PlanAndExecuteAgent(
            model=self.model, tools=[invoices, pay], workers=workers, approval="plan", store=store, audit_key=AUDIT_KEY
        )

    async def finish(self, thread_id):
        thread = self.agent.thread(thread_id, user_id="u1")
        result = await thread.resume()
        for item in result.pending:
            result = await (thread.approve(item.digest) if item.digest else thread.settle(item.id, output="paid é-2"))
        assert (result.ok, result.response, result.usage.calls) == (True, "All paid.", 4)
        assert [step.output for step in result.steps[1:]] == [["paid é-1", "paid é-2"], "All paid."]
        assert await thread.replay(strict=False) == result
        assert await self.agent.run("Pay c-1", "u1", thread_id=thread_id, turn_id="job") == result
        await self.agent.run("Thanks", "u1", thread_id=thread_id)
        assert "Good morning" in prompt_of(self.model.requests[-1])


LEFT_TO_DO = {"ended": [], "awaiting_approval": ["invoices", "é-1", "é-2", "file"], "killed_in_mid_step": ["file"]}


@pytest.mark.parametrize("name", LEFT_TO_DO)
async def test_an_exported_sample_verifies_and_finishes(name, store):
    assert verify(SAMPLES / f"{name}.jsonl", audit_key=AUDIT_KEY).ok
    await load_thread(SAMPLES / f"{name}.jsonl", store)
    office = Office(store)
    await office.finish(name)
    assert office.done == LEFT_TO_DO[name]


@pytest.mark.parametrize("name", LEFT_TO_DO)
async def test_a_sqlite_file_opens_and_finishes(name, tmp_path):
    office = Office(f"sqlite:///{shutil.copy(SAMPLES / 'threads.sqlite', tmp_path)}")
    async with office.agent:
        assert {info.status for info in await office.agent.threads(user_id="u1")} == {
            "done",
            "needs_approval",
            "running",
        }
        await office.finish(name)
    assert office.done == LEFT_TO_DO[name]


@pytest.mark.parametrize("name", LEFT_TO_DO)
async def test_mongodb_documents_open_and_finish(name, mongo_url):
    with MongoClient(mongo_url) as client:
        for collection, documents in json_util.loads((SAMPLES / "mongodb.json").read_text()).items():
            client.get_default_database()[collection].insert_many(documents)
    office = Office(mongo_url)
    async with office.agent:
        await office.finish(name)
    assert office.done == LEFT_TO_DO[name]
