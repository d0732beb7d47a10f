"""The official JavaScript client against a real server."""

import asyncio
import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import uvicorn
from fastapi import FastAPI

from planner_core import ProviderError
from planner_core.core.messages import Reply
from planner_core.testing import InstantClock
from tests.integrations.web import Shop
from tests.services import program

pytestmark = pytest.mark.download
VERSION = "1.0.5"


@pytest.fixture
def node_modules():
    """Installed once, outside the checkout."""
    npm, cache = program("npm"), Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "planner-core-tests"
    folder = cache / f"ag-ui-client-{VERSION}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        fresh = tempfile.mkdtemp(dir=cache)  # so that an install that was cut off is not taken for a whole one
        options = ["--prefix", fresh, "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([npm, "install", *options, f"@ag-ui/client@{VERSION}"], check=True, cwd=fresh)
        os.rename(fresh, folder)
    return folder / "node_modules"


async def test_the_official_client_pauses_resumes_leaves_and_comes_back(node_modules):
    programs = ["refund(ask_user('How much?'))\nanswer('Refunded.')", "pay(1)\npay(2)\nanswer('Paid.')"]
    shop = Shop(*programs, Reply("Final."), Reply("Which?"), app_options={"show_calls": True}, clock=InstantClock())
    shop.bank_is_open.clear()
    seen, complete = asyncio.Event(), shop.model.complete

    async def with_a_false_start(request, on_text=None):
        if len(shop.model.requests) == 2 and not seen.is_set():
            on_text("A false start")
            await seen.wait()
            raise ProviderError("Lost", retryable=True)
        return await complete(request, on_text)

    shop.model.complete = with_a_false_start
    api = FastAPI()
    api.add_route("/agent", shop.app, methods=["POST"])

    @api.post("/{signal}")
    async def hear(signal: str):
        {"open-the-bank": shop.bank_is_open, "seen": seen}[signal].set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(api, log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/agent"
        command = [program("node"), Path(__file__).with_name("client.cjs"), url]
        env = {**os.environ, "NODE_PATH": str(node_modules)}
        try:
            done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True, timeout=60)
        finally:
            server.should_exit = True
            await serving

    assert (done.returncode, done.stderr) == (0, "")  # the client warns of whatever it does not recognise
    got = json.loads(done.stdout)
    assert (got["reasons"], got["open"]) == (["input_required", "tool_call"], [])
    said = [each.get("content") or each["toolCalls"][0]["function"] for each in got["messages"]]
    assert said == [
        *["Refund", "Waiting for your answer."],
        *[{"name": "refund", "arguments": '{"n": 7}'}, '{"status": "done", "output": "RECEIPT 7"}'],
        *["Waiting for approval.", "Refunded.", "Refunded.", "Pay"],
        *[{"name": "pay", "arguments": '{"n": 1}'}, '{"status": "done", "output": "RECEIPT 1"}'],
        *[{"name": "pay", "arguments": '{"n": 2}'}, '{"status": "done", "output": "RECEIPT 2"}'],
        *["Paid.", "Draft", "Final."],
    ]
    *before, _, note, last = got["restored"]
    assert (before, last) == (["Refund", "Refunded.", "Pay", "Paid.", "Draft", "Final."], "Which?")
    assert note.startswith("Attachment 1 was skipped")
    assert shop.made == [("refund", 7), ("pay", 1), ("pay", 2)]
