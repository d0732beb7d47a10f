import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from planner_core import ConfigError, PlanAndExecuteAgent
from planner_core.testing import ScriptedModel
from planner_core.tools import mcp_tools
from tests.helpers import assert_replays, call, plan
from tests.services import free_port, wait_for_port
from tests.tools.running import run_step
from tests.tools.web import web_server

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]
TOKEN = "tok-0123456789"


@pytest.fixture(params=["stdio", "http"])
def server(request):
    """The arguments of `mcp_tools` for a server that knows the caller by a token."""
    if request.param == "stdio":
        yield {"server": COMMAND, "env": {"TOKEN": f"Bearer {TOKEN}"}}
        return
    port = free_port()
    with subprocess.Popen([*COMMAND, str(port)]) as process:
        try:
            wait_for_port(port, process)
            yield {"server": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
        finally:
            process.kill()


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_servers_tools_and_their_endings(server):
    async with mcp_tools(**server, options={"hang": {"timeout": 0.1}}) as tools:
        assert [tool.idempotent for tool in tools] == [True] * 2 + [False] * 7
        steps = plan(
            call("s1", "math.add", a=1, b=2), call("s2", "math.add", a="{{s1.sum}}", b=4), call("s3", "whoami")
        )
        model = ScriptedModel([steps, "7"])
        agent = PlanAndExecuteAgent(model=model, tools=tools)
        result = await agent.run("Add", user_id="u1", thread_id="t1")
        assert (result.steps[1].output, result.steps[2].output["token"]) == ({"sum": 7}, f"Bearer {TOKEN}")
        assert "math.add(a: integer, b: integer) -> {sum?: integer}: Add." in model.requests[0].system
        assert (await run_step(tools, "picture")).output == [
            {"type": "image", "data": "AAAA", "mime_type": "image/png"}
        ]
        for name, status, words in [
            ("decline", "failed", "The card was declined."),
            ("refuse", "failed", "Not like that."),
            ("hang", "in_doubt", ""),
            ("die", "in_doubt", ""),
            ("picture", "failed", "MCP server"),  # the server is gone, so this surely did nothing
        ]:
            step = await run_step(tools, name)
            assert (name, step.status) == (name, status)
            assert words in (step.error or "")
    await assert_replays(agent, result, "u1")


async def test_leaving_the_block_stops_the_server_and_keeps_the_blocks_exception():
    with pytest.raises(KeyError, match="mine"):
        async with mcp_tools(COMMAND, only=["whoami"], prefix="shop_") as (whoami,):
            pid = (await run_step([whoami], "shop_whoami")).output["pid"]
            raise KeyError("mine")
    assert_gone(pid)
    assert "inside `async with" in (await run_step([whoami], "shop_whoami")).error


async def test_cancelling_stops_the_server():
    started = asyncio.get_running_loop().create_future()

    async def work():
        async with mcp_tools(COMMAND, only=["whoami", "hang"]) as (whoami, hang):
            started.set_result((await whoami())["pid"])
            await hang()

    task = asyncio.create_task(work())
    pid = await started
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert_gone(pid)


async def test_a_reference_in_a_schema_is_never_fetched():
    with web_server() as listener:
        async with mcp_tools(COMMAND, env={"REFERENCE": f"{listener.url}/schema.json"}, only="remote") as (remote,):
            with pytest.raises(ValueError, match="never fetched"):
                remote.validate({"a": 1})
            assert (await run_step([remote], "remote")).status == "in_doubt"  # it ran, but its result is unchecked
    assert listener.requests == []


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        (["no-such-program"], {}, "'no-such-program'.*Check that the command runs"),
        ([sys.executable, "-c", "pass"], {}, "Check that the command runs"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], {"timeout": 0.2}, "Timeout"),
        ([], {}, "a URL, or a command"),
        (COMMAND, {"headers": {"a": "b"}}, "headers for one that is a URL"),
        (COMMAND, {"options": {"pay": {"needs_approval": True}}}, "no tool 'pay'. It has: math.add"),
    ],
)
async def test_a_server_that_cannot_be_used_is_a_config_error(target, options, cause):
    with pytest.raises(ConfigError, match=cause):
        await mcp_tools(target, **options).__aenter__()


async def test_a_refusal_over_http_shows_no_secret():
    with web_server(*[401] * 5) as web, pytest.raises(ConfigError, match="Check the URL and its headers") as caught:
        await mcp_tools(
            f"{web.url}/mcp?key=secret-in-url", headers={"Authorization": "Bearer secret-token"}
        ).__aenter__()
    assert "secret" not in str(caught.value)


async def test_a_tools_error_shows_no_token(server):
    async with mcp_tools(**server, only="echo") as (echo,):
        with pytest.raises(RuntimeError, match=r"^401 for \*\*\*$"):
            await echo(blocks=[f"401 for {TOKEN}"], fails=True)


async def test_several_blocks_of_json_are_a_list():
    async with mcp_tools(COMMAND, only="echo") as (echo,):
        for blocks, output in [
            (['{"id": 1}', '{"id": 2}'], [{"id": 1}, {"id": 2}]),
            (["1", "2"], [1, 2]),
            (['{"id": 1}'], {"id": 1}),
            (["Found:", '{"id": 1}'], 'Found:\n{"id": 1}'),
        ]:
            assert await echo(blocks=blocks, fails=False) == output
