import os
import signal
import subprocess
import sys
import threading

import pytest

from examples import competitor_report
from planner_core import Step, ToolCall
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, plan, prompt_of, statuses
from tests.model_server import ModelServer
from tests.tools.web import web_server

PLAN = plan(
    Step(id="s1", agent="researcher", task="Research Alpha"),
    Step(id="s2", agent="writer", task="Write it up", needs=["s1"]),
)


@pytest.mark.slow
async def test_it_is_killed_inside_a_worker_and_resumed(tmp_path, monkeypatch):
    searched, killed = threading.Event(), threading.Event()

    def reply(request):
        if "You are writer" in request.system:
            return "# Report" if "Alpha is cheap." in prompt_of(request) else "Nothing reached me."
        if "You are researcher" not in request.system:
            return "The report is ready." if "# Report" in prompt_of(request) else PLAN
        if request.messages[-1].role != "tool":
            return ToolCall("web_search", {"query": "Alpha"})
        searched.set()
        killed.wait()
        return "Alpha is cheap."

    with ModelServer(reply) as server, web_server() as web:
        monkeypatch.setenv("TAVILY_API_KEY", "stand-in")
        env = {**os.environ, **server.env, "PLANNER_MODEL": "openai:any", "TAVILY_BASE_URL": web.url}
        command, options = [sys.executable, competitor_report.__file__], {"cwd": tmp_path, "env": env, "text": True}
        assert "Research Alpha" in subprocess.check_output([*command, "Report on Alpha"], **options)
        assert (len(server.requests), web.requests) == (1, [])
        with subprocess.Popen([*command, "yes"], **options) as approved:
            while not searched.wait(0.1):
                assert approved.poll() is None
            approved.kill()
        killed.set()
        assert approved.returncode == -signal.SIGKILL
        assert "The report is ready.\ndone: researcher" in subprocess.check_output(command, **options)

    assert (len(web.requests), len(server.requests)) == (1, 6)  # five calls, and the one that was cut short
    async with competitor_report.build(store=f"sqlite:///{tmp_path}/competitors.db") as agent:
        result = await agent.thread("report", user_id="me").result()
        assert (result.ok, result.usage.calls) == (True, 5)
        await assert_replays(agent, result, "me")


async def test_a_researcher_that_gives_no_answer_skips_what_needs_it(monkeypatch):
    with web_server(401) as web:
        monkeypatch.setenv("TAVILY_API_KEY", "stand-in")
        monkeypatch.setenv("TAVILY_BASE_URL", web.url)
        model = ScriptedModel([PLAN, ToolCall("web_search", {"query": "Alpha"}), "", "", "", "Nothing was found."])
        agent = competitor_report.build(model, store=None)
        await agent.run("Report on Alpha", "me", thread_id="t")
        result = await agent.run("yes", "me", thread_id="t")
    assert (result.status, result.ok, statuses(result)) == ("done", False, {"s1": "failed", "s2": "skipped"})
    await assert_replays(agent, result, "me")
