import asyncio

import pytest

from planner_core import ConfigError
from planner_core.core.clock import SYSTEM_CLOCK
from planner_core.tools import web_search
from tests.tools.running import run_step
from tests.tools.web import PAGE, web_server

KEY = "tvly-not-a-real-key"


def search(server, query="tides", **options):
    tool = web_search(api_key=KEY, base_url=server.url, **options)
    return run_step([tool], "web_search", {"query": query})


@pytest.mark.parametrize("key", [None, "", "  "])
def test_no_key_no_tool(key):
    with pytest.raises(ConfigError, match="TAVILY_API_KEY"):
        web_search(api_key=key)


def test_a_search_changes_nothing_but_is_no_place_for_untrusted_text():
    made = web_search(api_key=KEY)
    assert (made.read_only, made.trusted, made.accepts_untrusted) == (True, False, ())


async def test_options_are_sent_and_sources_kept():
    options = {"max_results": 2, "include_raw_content": True, "exclude_domains": ["example.com"], "topic": "news"}
    with web_server() as server:
        step = await search(server, include_domains="example.org", **options)
    expected = {"path": "/search", "key": f"Bearer {KEY}", "query": "tides", "include_domains": ["example.org"]}
    assert server.requests[0].items() >= (expected | options).items()
    assert step.output == [
        {**{name: PAGE[name] for name in ("title", "url", "content")}, "raw_content": "The whole page."}
    ]


async def test_an_empty_query_is_not_sent():
    with web_server() as server:
        step = await run_step([web_search(api_key=KEY, base_url=server.url)], "web_search", {"query": " "})
    assert "The query is empty" in step.error and not server.requests


def test_one_tool_serves_successive_loops(monkeypatch):
    with web_server() as server:
        monkeypatch.setenv("TAVILY_API_KEY", KEY)
        monkeypatch.setenv("TAVILY_BASE_URL", server.url)
        tool = web_search()
        steps = [asyncio.run(run_step([tool], "web_search", {"query": query})) for query in ("tides", "nothing")]
    assert [[page["url"] for page in step.output] for step in steps] == [[PAGE["url"]], []]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("statuses", "requests", "status"),
    [((500, 429), 3, "done"), ((503,) * 3, 3, "failed"), ((401,) * 3, 3, "failed")],
)
async def test_faults_are_retried_and_the_key_stays_hidden(statuses, requests, status, monkeypatch):
    monkeypatch.setattr("planner_core.core.retry.FIRST_WAIT", 0)
    with web_server(*statuses) as server:
        step = await search(server)
    assert (len(server.requests), step.status) == (requests, status)
    assert KEY not in (step.error or "")
    assert ("Check TAVILY_API_KEY" in (step.error or "")) == (401 in statuses)


@pytest.mark.parametrize(("status", "asked", "waits"), [(429, 3, [3]), (503, 3, [3]), (429, 3600, [])])
async def test_it_waits_as_long_as_it_is_asked_to_within_reason(monkeypatch, status, asked, waits):
    slept = []

    async def sleep(self, seconds):
        slept.append(seconds)

    monkeypatch.setattr(type(SYSTEM_CLOCK), "sleep", sleep)
    with web_server((status, asked)) as server:
        step = await search(server)
    assert slept == waits
    assert step.output[0]["url"] == PAGE["url"] if waits else "Try again in 3600 s" in step.error
