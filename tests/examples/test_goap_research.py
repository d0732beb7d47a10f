import os
import signal
import subprocess
import sys
import threading

import pytest

from examples import goap_research
from planner_core.audit import export_thread, verify
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, prompt_of
from tests.model_server import ModelServer


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "a.md").write_text("A heat pump moves heat.\n\nA heat pump needs power.")
    (tmp_path / "b.md").write_text("Winter lowers its output.\n\nTiles are red.")
    return str(tmp_path)


@pytest.mark.parametrize(
    ("topic", "actions", "sources"),
    [
        ("heat pump", ["search", "analyze", "summarize"], "a.md"),
        ("pump in winter", ["search", "refine", "analyze", "summarize"], "a.md, b.md"),
    ],
)
async def test_it_refines_only_when_the_results_are_poor(notes, topic, actions, sources):
    model = ScriptedModel(["It moves heat."])
    agent = goap_research.build(model, store=None)
    result = await agent.run(topic, "u1", thread_id="t1", deps=notes)
    assert [step.tool for step in result.steps if step.tool] == actions
    assert result.response == f"It moves heat.\nSources: {sources}"
    assert "A heat pump moves heat." in prompt_of(model.requests[0])
    await assert_replays(agent, result, "u1")


async def test_with_nothing_to_find_it_stops_and_asks_no_model(notes):
    result = await goap_research.build(ScriptedModel([]), store=None).run("glaciers", deps=notes)
    assert (result.status, [step.tool for step in result.steps if step.status == "done"]) == (
        "stopped",
        ["search", "refine"],
    )


@pytest.mark.slow
async def test_it_survives_a_kill(notes, tmp_path):
    asked, killed = threading.Event(), threading.Event()

    def write(request):
        asked.set()
        killed.wait()
        return "It moves heat."

    with ModelServer(write) as server:
        command = [sys.executable, goap_research.__file__, "pump in winter", notes]
        env = {**os.environ, **server.env, "PLANNER_MODEL": "openai:writer"}
        options = {"cwd": tmp_path, "env": env, "text": True}
        with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as first:
            while not asked.wait(0.1):
                assert first.poll() is None
            first.kill()
            before = first.stdout.read()
        killed.set()
        after = subprocess.check_output(command, **options)

    assert (first.returncode, before.split()) == (-signal.SIGKILL, ["search", "refine", "analyze"])
    assert after == "It moves heat.\nSources: a.md, b.md\n"
    async with goap_research.build("openai:writer", f"sqlite:///{tmp_path}/research.db") as agent:
        (info,) = await agent.threads()
        await assert_replays(agent, await agent.thread(info.thread_id, user_id="researcher").result(), "researcher")
        (tmp_path / "export.jsonl").write_text(await export_thread(agent.store, info.thread_id))
    verdict = verify(tmp_path / "export.jsonl")
    assert verdict.ok and "in no plan" not in str(verdict), verdict
