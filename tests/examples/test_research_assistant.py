from examples import research_assistant
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of
from tests.tools.web import PAGE, web_server


async def test_it_searches_then_answers_and_marks_an_invented_source(monkeypatch):
    searches = plan(call("s1", "web_search", query="moon"), call("s2", "web_search", query="tides"))
    findings = {"answer": "They do.", "sources": [PAGE["url"], "https://example.org/tide"]}
    model = ScriptedModel([searches, {"answer": findings}])
    with web_server() as server:
        monkeypatch.setenv("TAVILY_API_KEY", "tvly-loopback")
        monkeypatch.setenv("TAVILY_BASE_URL", server.url)
        agent = research_assistant.build(model)
        result = await agent.run("Do tides follow the moon?", "u1", thread_id="t1")
    assert sorted(body["query"] for body in server.requests) == ["moon", "tides"]
    assert PAGE["content"] in prompt_of(model.requests[-1])
    assert research_assistant.report(result).splitlines() == [
        "They do.",
        f"- {PAGE['url']}",
        "- https://example.org/tide (not among the results)",
    ]
    await assert_replays(agent, result, "u1")
