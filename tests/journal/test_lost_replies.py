"""Real clients against a loopback bank. A payment whose reply is lost is in doubt, and is made once."""

import asyncio
import contextlib
import socket
import sqlite3
import struct
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import pytest
import requests

from planner_core import InDoubtError, PlanAndExecuteAgent, StoreError, tool
from planner_core.core.doubt import leaves_doubt
from planner_core.storage import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays, call, plan


@pytest.fixture
def bank():
    """The path says what happens after the money has moved. A 402 moves none."""
    payments, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            fault = self.path.split("/")[1]
            payments.extend([fault] * (fault != "402"))
            if fault == "slow":
                over.wait(30)
            elif fault == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()
            elif fault != "closed":
                self.send_response(200 if fault == "cut" else int(fault))
                self.send_header("content-length", "99" if fault == "cut" else "2")
                self.end_headers()
                self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}", payments
    over.set()
    server.shutdown()
    server.server_close()


async def with_httpx(url, seconds):
    async with httpx.AsyncClient(timeout=httpx.Timeout(30, read=seconds), verify=False) as client:
        (await client.post(url)).raise_for_status()


async def with_aiohttp(url, seconds):
    timeout = aiohttp.ClientTimeout(sock_read=seconds)
    async with aiohttp.ClientSession(timeout=timeout) as client, client.post(url, raise_for_status=True) as reply:
        await reply.read()


async def with_requests(url, seconds):
    (await asyncio.to_thread(requests.post, url, timeout=(30, seconds))).raise_for_status()


async def with_urllib(url, seconds):
    await asyncio.to_thread(lambda: urllib.request.urlopen(url, b"", timeout=seconds).read())


async def with_openai(url, seconds):
    import openai

    async with openai.AsyncOpenAI(base_url=url, api_key="k", max_retries=0, timeout=seconds) as client:
        await client.responses.create(model="m", input="pay")


CLIENTS = [with_httpx, with_aiohttp, with_requests, with_urllib, with_openai]


async def attempt(send):
    """A planner that tries a failed payment once more."""

    async def pay() -> None:
        await send()

    model = ScriptedModel([plan(call("s1", "pay")), plan(call("s2", "pay")), "done"])
    return await PlanAndExecuteAgent(model=model, tools=[pay]).run("Pay")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("fault", ["slow", "reset", "closed", "cut", "502"])
async def test_a_lost_reply_is_in_doubt(bank, client, fault):
    url, payments = bank
    result = await attempt(lambda: client(f"{url}/{fault}", 0.5 if fault == "slow" else 30))
    while not payments:
        await asyncio.sleep(0.01)
    assert (result.status, payments, [each.status for each in result.calls]) == ("in_doubt", [fault], ["in_doubt"])


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("fault", ["402", "refused"])
async def test_a_request_that_was_turned_away_fails_and_its_repeat_is_put_to_a_person(bank, client, fault):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = bank[0] if fault == "402" else f"http://127.0.0.1:{closed.getsockname()[1]}"
        result = await attempt(lambda: client(f"{url}/{fault}", 30))
    assert (result.status, bank[1], [each.status for each in result.calls]) == ("in_doubt", [], ["failed", "in_doubt"])


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_tools_own_retry_does_not_hide_the_first_attempt(bank, client):
    async def twice():
        try:
            await client(f"{bank[0]}/reset", 30)
        except Exception:
            second = client(f"http://127.0.0.1:{closed.getsockname()[1]}/refused", 30)
            [refusal] = await asyncio.gather(second, return_exceptions=True)
            raise refusal from refusal.__cause__  # across an await, Python does not always link it to the first

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert (await attempt(twice)).status == "in_doubt"


def chained(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "doubt"),
    [
        (ExceptionGroup("", [ValueError(), ExceptionGroup("", [InDoubtError()])]), True),
        (chained(RuntimeError(), TimeoutError()), True),
        (chained(TimeoutError(), ConnectionRefusedError()), True),
        (chained(InDoubtError(), ConnectionRefusedError()), True),
        (chained(httpx.ConnectTimeout(""), TimeoutError()), False),
        (chained(httpx.ConnectError(""), socket.gaierror()), False),
        (sqlite3.OperationalError("no such table"), False),
        (ValueError("timed out"), False),
    ],
)
def test_causes_and_groups_are_searched(error, doubt):
    assert leaves_doubt(error) == doubt


class Outage(MemoryStore):
    """Fails its next `failures` appends. With `stores`, only the reply of the first is lost."""

    failures, stores = 0, False

    async def append(self, *args, **options):
        self.failures -= 1
        if self.failures < 0 or self.stores:
            await super().append(*args, **options)
        if self.failures >= 0:
            self.failures *= not self.stores
            raise StoreError("down")


@pytest.mark.parametrize(("failures", "stores"), [(5, False), (1, True), (1000, False)])
async def test_a_known_outcome_outlasts_a_short_outage_and_is_on_the_error_after_a_long_one(failures, stores):
    store = Outage()

    @tool
    def pay() -> str:
        store.failures, store.stores = failures, stores
        return "receipt"

    model = ScriptedModel([plan(call("s1", "pay")), "done"])
    agent = PlanAndExecuteAgent(model=model, tools=[pay], store=store, clock=InstantClock())
    with pytest.raises(StoreError) if failures > 100 else contextlib.nullcontext() as fault:
        result = await agent.run("Pay", "u", thread_id="t")
    if fault:
        (lost,), store.failures, thread = fault.value.unsaved, 0, agent.thread("t", user_id="u")
        assert (await thread.resume()).status == "in_doubt"
        result = await thread.settle(lost.key, output=lost.output)
    assert (result.ok, [each.output for each in result.calls]) == (True, ["receipt"])
    await assert_replays(agent, result, "u")
