import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import uvicorn

from planner_core import ConfigError, InDoubtError, Plan, PlanAndExecuteAgent
from planner_core.core.errors import RefusedError
from planner_core.core.values import to_value
from planner_core.testing import ScriptedModel
from planner_core.tools import mcp_tools
from tests.helpers import assert_replays, call, plan
from tests.services import free_port, wait_for_port
from tests.tools import mcp_server
from tests.tools.running import run_step
from tests.tools.web import web_server

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]
TOKEN = "tok-0123456789"


@pytest.fixture(scope="module")
def url():
    """The same server in a thread, since a process takes half a second to start. Its tool `die` is not for here."""
    server = uvicorn.Server(uvicorn.Config(mcp_server.server.streamable_http_app(), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


@pytest.fixture(params=["stdio", pytest.param("http", marks=pytest.mark.slow)])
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


def is_open(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.slow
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
            # A command is started again. A URL's server is gone, so this surely did nothing.
            ("picture", "done", "") if "env" in server else ("picture", "failed", "could not be reached"),
        ]:
            step = await run_step(tools, name)
            assert (name, step.status) == (name, status)
            assert words in (step.error or "")
            while name == "die" and "headers" in server and is_open(server["server"]):
                await asyncio.sleep(0.01)
    await assert_replays(agent, result, "u1")


@pytest.mark.slow
async def test_leaving_the_block_stops_the_server_and_keeps_the_blocks_exception():
    with pytest.raises(KeyError, match="mine"):
        async with mcp_tools(COMMAND, only=["whoami"], prefix="shop_") as (whoami,):
            pid = (await run_step([whoami], "shop_whoami")).output["pid"]
            raise KeyError("mine")
    assert_gone(pid)
    assert "inside `async with" in (await run_step([whoami], "shop_whoami")).error


@pytest.mark.slow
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


@pytest.mark.slow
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
    ],
)
async def test_a_server_that_cannot_be_used_is_a_config_error(target, options, cause):
    with pytest.raises(ConfigError, match=cause):
        await mcp_tools(target, **options).__aenter__()


async def test_options_for_a_tool_that_is_not_there_are_a_config_error(url):
    with pytest.raises(ConfigError, match="no tool 'pay'. It has: math.add"):
        await mcp_tools(url, options={"pay": {"needs_approval": True}}).__aenter__()


async def test_a_refusal_over_http_shows_no_secret():
    with web_server(*[401] * 5) as web, pytest.raises(ConfigError, match="Check the URL and its headers") as caught:
        await mcp_tools(
            f"{web.url}/mcp?key=secret-in-url", headers={"Authorization": "Bearer secret-token"}
        ).__aenter__()
    assert "secret" not in str(caught.value)


async def test_a_tools_error_shows_no_token_of_a_header(url):
    async with mcp_tools(url, headers={"Authorization": f"Bearer {TOKEN}"}, only="echo") as (echo,):
        with pytest.raises(RuntimeError, match=r"^401 for \*\*\*$"):
            await echo(blocks=[f"401 for {TOKEN}"], fails=True)


@pytest.mark.slow
async def test_a_tools_error_shows_no_token_of_a_variable():
    async with mcp_tools(COMMAND, env={"TOKEN": f"Bearer {TOKEN}"}, only="echo") as (echo,):
        with pytest.raises(RuntimeError, match=r"^401 for \*\*\*$"):
            await echo(blocks=[f"401 for {TOKEN}"], fails=True)


async def test_several_blocks_are_a_list(url):
    async with mcp_tools(url, only="echo") as (echo,):
        for blocks, output in [
            (['{"id": 1}', '{"id": 2}'], [{"id": 1}, {"id": 2}]),
            (["1", "2"], [1, 2]),
            (['{"id": 1}'], {"id": 1}),
            (['["ann"]'], ["ann"]),
            (["ann", "007", "7"], ["ann", "007", "7"]),
            (["7"], "7"),
            (["Found:", '{"id": 1}'], 'Found:\n{"id": 1}'),
        ]:
            assert await echo(blocks=blocks, fails=False) == output


async def test_the_read_only_hint_is_believed_as_far_as_the_caller_says(url):
    chosen = {"only": ["math.add", "whoami", "echo"], "options": {"whoami": {"idempotent": False}}}
    for trust_hints in (False, True):
        async with mcp_tools(url, trust_hints=trust_hints, **chosen) as tools:
            assert [tool.read_only for tool in tools] == [trust_hints, False, False]
            assert [tool.idempotent for tool in tools] == [True, False, False]
            assert not any(tool.trusted or tool.accepts_untrusted for tool in tools)


async def test_an_error_that_tells_of_a_lost_reply_is_a_doubt(url):
    async with mcp_tools(url, only="echo") as (echo,):
        for words in (
            "Error executing tool pay: The read operation timed out",
            "ReadTimeout",
            "timeout of 5000ms exceeded",
            "read ECONNRESET",
            "fetch failed",
            "MCP error -32602: Output validation error: Invalid structured content for tool pay",
            "Request failed with status code 502",
            "In doubt: the bank did not answer",
        ):
            with pytest.raises(InDoubtError):
                await echo(blocks=[words], fails=True)
        for words in ("No invoice 502", "Connection refused", "ConnectTimeout", "timeout must be positive", "HTTP 404"):
            with pytest.raises(RuntimeError):
                await echo(blocks=[words], fails=True)


class SessionHandler(BaseHTTPRequestHandler):
    """A server from when the protocol had sessions. A call's `status` argument is the status that it gets."""

    def do_POST(self):
        server, message = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        params = message.get("params") or {}
        if message["method"] == "initialize":
            server.session = f"session-{len(server.sessions)}"
            server.sessions.append(server.session)
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "old", "version": "1"}}
            self.answer(200, message, {"protocolVersion": "2025-06-18", **about})
        elif self.headers.get("Mcp-Session-Id", "") != server.session:
            self.answer(404 if "Mcp-Session-Id" in self.headers else 400)
        elif message["method"] == "tools/list":
            self.answer(200, message, server.pages[params.get("cursor")])
        elif message["method"] == "tools/call":
            status = params["arguments"].get("status", 200)
            server.calls += [server.session] * (status == 200)
            self.answer(status, message, {"content": server.content, **server.result}, params["arguments"].get("error"))
        else:
            self.answer(202)

    def answer(self, status, message=None, result=None, error=None):
        reply = {"error": error} if error else {"result": result}
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}) if status == 200 or error else ""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", str(self.server.session))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


def page(*names, cursor=None, **fields):
    tools = [{"name": name, "inputSchema": {"type": "object", "properties": fields}} for name in names]
    return {"tools": tools, **({} if cursor is None else {"nextCursor": cursor})}


@pytest.fixture
def old_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), SessionHandler) as server:
        server.session, server.sessions, server.calls, server.pages = None, [], [], {None: page("pay")}
        server.url, server.content = f"http://127.0.0.1:{server.server_port}", [{"type": "text", "text": "Paid."}]
        server.result = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def test_each_call_hears_of_its_own_http_status(old_server):
    statuses = [401, 200, 403, 502, 429, 400]
    async with mcp_tools(old_server.url) as (pay,):
        endings = await asyncio.gather(*(pay(status=status) for status in statuses), return_exceptions=True)
    assert list(map(type, endings)) == [RefusedError, str, RefusedError, InDoubtError, RefusedError, RuntimeError]
    for status, ending in zip(statuses, endings, strict=True):
        assert status == 200 or (f"HTTP {status}" in str(ending) and ending.__context__ is None)


async def test_an_expired_session_is_renewed_once_for_all_calls(old_server):
    async with mcp_tools(old_server.url) as (pay,):
        for _ in range(2):
            old_server.session = None
            assert await asyncio.gather(pay(), pay(), pay()) == ["Paid."] * 3
    assert old_server.calls == ["session-1"] * 3 + ["session-2"] * 3


@pytest.mark.slow
async def test_a_session_that_was_replaced_is_closed_once_its_calls_must_have_ended(old_server):
    async with mcp_tools(old_server.url, timeout=1) as (pay,):
        (first,) = (task for task in asyncio.all_tasks() if task.get_coro().__name__ == "_hold")
        old_server.session = None
        assert (await pay(), first.done()) == ("Paid.", False)
        await first
        assert await pay() == "Paid."


@pytest.mark.parametrize("cursor", ["", "next"])
@pytest.mark.parametrize(("after", "is_last"), [(["b"], True), (["a"], False), (["b"], False), ([], False)])
async def test_any_text_is_a_cursor_and_one_that_does_not_advance_ends_the_list(old_server, cursor, after, is_last):
    old_server.pages = {None: page("a", cursor=cursor), cursor: page(*after, cursor=None if is_last else cursor)}
    async with mcp_tools(old_server.url) as tools:
        assert [tool.name for tool in tools] == sorted({"a", *after})


@pytest.mark.parametrize("tools_a_page", [0, 1])
@pytest.mark.slow
async def test_a_list_of_tools_with_no_end_is_refused(old_server, tools_a_page):
    old_server.pages = {str(n) if n else None: page(*[f"t{n}"] * tools_a_page, cursor=str(n + 1)) for n in range(200)}
    with pytest.raises(ConfigError, match="more than 200 pages"):
        async with mcp_tools(old_server.url):
            pass
    old_server.pages["199"] = page("last")
    async with mcp_tools(old_server.url) as tools:
        assert tools[-1].name == "last"


async def test_every_tool_loads_whatever_its_schema(old_server):
    old_server.pages = {
        None: page("letters", cursor="1", x={"type": "string", "pattern": r"^[\p{L} ]+$"}),
        "1": page("pair", cursor="2", x={"type": "array", "items": [{"type": "integer"}, {"type": "string"}]}),
        "2": page("faulty", x={"type": "text"}),
    }
    async with mcp_tools(old_server.url) as (letters, pair, faulty):
        for made, good, bad in [(letters, "Žofie N", "R2"), (pair, [1, "a"], ["a", "a"])]:
            assert made.validate({"x": good}) == {"x": good}
            with pytest.raises(ValueError, match="x"):
                made.validate({"x": bad})
        assert (await run_step([faulty], "faulty", {"x": "any"})).output == "Paid."


async def test_an_image_is_attached(old_server):
    old_server.content.append({"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"})
    found = []
    async with mcp_tools(old_server.url) as (pay,):
        assert to_value(await pay(), attach=found.append) == [old_server.content[0], found[0].reference()]


async def test_a_tool_that_is_declared_to_return_a_list_always_does(url):
    async with mcp_tools(url, only="echo", options={"echo": {"returns": {"type": "array"}}}) as (echo,):
        for blocks, output in [(["ann"], ["ann"]), ([], []), (['{"id": 1}'], [{"id": 1}]), (["[1]"], [1])]:
            assert await echo(blocks=blocks, fails=False) == output


@pytest.mark.slow
async def test_a_command_that_exited_while_idle_is_started_again_once():
    async with mcp_tools(COMMAND, only="whoami") as (whoami,):
        first = (await whoami())["pid"]
        os.kill(first, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            while True:
                os.kill(first, 0)
                await asyncio.sleep(0.01)
        (second,) = {answer["pid"] for answer in await asyncio.gather(whoami(), whoami())}
    assert second != first
    assert_gone(second)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("code", [-32601, -32602, -32021, -32042])
async def test_a_protocol_error_is_a_failure_that_may_have_acted_and_keeps_its_details(old_server, status, code):
    details = {"elicitations": [{"mode": "url", "url": "https://bank.test/sign-in"}]}
    async with mcp_tools(old_server.url) as (pay,):
        with pytest.raises(RuntimeError, match="No session with the bank.*https://bank.test/sign-in"):
            await pay(status=status, error={"code": code, "message": "No session with the bank", "data": details})
    assert len(old_server.sessions) == 1  # it was not sent again


@pytest.mark.parametrize("job", [plan(call("s1", "pay")), Plan.from_code("pay()")], ids=["steps", "program"])
@pytest.mark.parametrize("code", [-32042, -32602])
async def test_a_sign_in_link_stays_whole_and_no_other_query_does(old_server, job, code):
    link = "https://bank.test/sign-in?state=s1&next=%2Fpay"
    others = f"See https://bank.test/log?key=hush1, {link}&key=hush2 and https://else.test/sign-in?state=hush3"
    details = {"elicitations": [{"mode": "url", "url": link, "message": others}, "odd", {"url": 7}]}
    error = {"code": code, "message": others, "data": details}
    async with mcp_tools(old_server.url) as (remote,):

        async def pay():
            return await remote(status=200, error=error)

        model = ScriptedModel(["Please sign in."])
        result = await PlanAndExecuteAgent(model=model, tools=[pay]).run("Pay", plan=job)
    for said in (result.calls[0].error, model.requests[0].messages[-1].content):
        assert (f"{link} " in said, "hush" in said) == (code == -32042, False)


async def test_faulty_entries_cost_no_other_tool(old_server):
    faulty = [
        {"inputSchema": {}},
        {},
        {"inputSchema": {"type": "object", "required": True, "properties": {"all": {"type": "bool", "default": True}}}},
        {"inputSchema": {"properties": {"a": {"type": "integer"}}}, "outputSchema": {"type": "table"}},
        {"inputSchema": None, "annotations": "read-only", "description": 7},
    ]
    entries = [{"name": f"t{number}", **entry} for number, entry in enumerate(faulty)]
    old_server.pages = {None: {"tools": [*entries, {"description": "No name."}, *page("pay")["tools"]]}}
    async with mcp_tools(old_server.url) as tools:
        assert [await tool() for tool in tools] == ["Paid."] * 6
    assert tools[2].parameters["properties"]["all"]["default"] is True
    assert tools[3].parameters["properties"] == {"a": {"type": "integer"}}


@pytest.mark.parametrize(
    ("structured", "texts", "others"),
    [
        ({"paid": 3}, ['{ "paid": 3 }'], []),
        ({"paid": [3], "note": None}, ['{"paid": [3]}'], []),
        ({"paid": 3}, ['{"declined": 3}'], ['{"declined": 3}']),
        ({"result": "7"}, ["7"], []),
        ({"result": ["ann", [{"id": 1}], None]}, ["ann", '{"id": 1}'], []),
        ({"paid": 3}, ['{"paid": 3}', "Two were declined."], ["Two were declined."]),
    ],
)
async def test_text_beside_structured_content_is_kept_unless_it_repeats_it(old_server, structured, texts, others):
    old_server.content = [{"type": "text", "text": text} for text in texts]
    old_server.result = {"structuredContent": structured}
    async with mcp_tools(old_server.url) as (pay,):
        assert await pay() == structured | ({"_content": others} if others else {})


async def test_an_image_beside_structured_content_is_attached(old_server):
    old_server.content = [{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}]
    old_server.result, found = {"structuredContent": {"paid": 3}}, []
    async with mcp_tools(old_server.url) as (pay,):
        assert to_value(await pay(), attach=found.append) == {"paid": 3, "_content": [found[0].reference()]}


@pytest.mark.parametrize(
    ("structured", "texts", "fails"),
    [
        ({"result": "Error: too late"}, ["Error: too late"], True),
        ({"result": '{"error": "too late"}'}, ['{"error": "too late"}'], True),
        ({"result": {"ok": False, "why": "too late"}}, [], True),
        ({"paid": 0}, ["Error: too late"], True),
        (None, ["Error: too late", "Try tomorrow."], True),
        ({"result": "No error: paid"}, ["No error: paid"], False),
        ({"result": ["Error: a line of a log"]}, ["Error: a line of a log"], False),
    ],
)
async def test_an_effect_that_returns_an_error_fails_however_that_is_wrapped(old_server, structured, texts, fails):
    old_server.content = [{"type": "text", "text": text} for text in texts]
    old_server.result = {"structuredContent": structured} if structured else {}
    async with mcp_tools(old_server.url) as tools:
        step = await run_step(tools, "pay")
    assert (step.status, "too late" in (step.error or "")) == ("failed" if fails else "done", fails)
    async with mcp_tools(old_server.url, options={"pay": {"read_only": True}}) as tools:
        assert "error" not in (await run_step(tools, "pay")).output
