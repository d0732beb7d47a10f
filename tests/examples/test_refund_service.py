import asyncio
import contextlib
import json
import socket
import sqlite3

import httpx
import pytest
import uvicorn

from examples.refund_service import create_app
from planner_core import ProviderError
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan


async def reply(request):
    """Refunds the order that a message ends with, and reports that step's result."""
    text = request.messages[-1].content
    if text == "Hang":
        await asyncio.Event().wait()
    if text == "Fail":
        raise ProviderError("the model is down")
    if request.role == "planner":
        return plan(call("s1", "orders"), call("s2", "refund", order_id=text.split()[-1]))
    return next(line for line in text.splitlines() if line.startswith("s2"))


@contextlib.asynccontextmanager
async def serving(folder):
    app = create_app(ScriptedModel(reply), folder)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx.AsyncClient(base_url=url, timeout=None, trust_env=False) as client:
                client.agent = app.state.agent
                yield client
        finally:
            server.should_exit = True
            await task


@pytest.fixture
async def client(tmp_path):
    async with serving(tmp_path) as client:
        yield client


def refunded(folder):
    with contextlib.closing(sqlite3.connect(folder / "orders.db")) as db:
        return [order for (order,) in db.execute("SELECT id FROM orders WHERE refunded ORDER BY id")]


def post(client, path, user, headers=(), **body):
    return client.post(path, json=body, headers={"X-User": user, **dict(headers)})


async def say(client, user, text, thread="t1", headers=()):
    response = await post(client, f"/threads/{thread}/messages", user, headers, text=text)
    assert response.headers["Content-Type"].startswith("text/event-stream"), response.text
    frames = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in response.text.split("\n\n")[:-1]]
    return [{**json.loads(frame["data"]), "type": frame["event"]} for frame in frames]


async def test_a_small_refund_streams_to_its_end_and_a_retried_request_acts_once(client, tmp_path):
    events = await say(client, "c1", "Refund o1", headers={"Idempotency-Key": "k1"})
    assert [event["step"]["id"] for event in events if event["type"] == "step_finished"] == ["s1", "s2"]
    text = "".join(event["text"] for event in events if event["type"] == "text_delta")
    assert text == events[-1]["response"] and "refunded 35.00" in text
    assert (await say(client, "c1", "Refund o1", headers={"Idempotency-Key": "k1"}))[-1] == events[-1]
    assert refunded(tmp_path) == ["o1"]


async def test_requests_at_once_each_see_only_their_customers_orders(client, tmp_path):
    first, second = await asyncio.gather(say(client, "c1", "Refund o3"), say(client, "c2", "Refund o1", "t2"))
    listed = [[order["id"] for order in events[-1]["steps"][0]["output"]] for events in (first, second)]
    assert (listed, refunded(tmp_path)) == ([["o1", "o2"], ["o3"]], [])
    assert (await post(client, "/threads/t1/messages", "c2", text="Hello")).status_code == 404
    assert (await client.get("/threads/t1", headers={"X-User": "c2"})).status_code == 404
    assert (await post(client, "/threads/t1/messages", "c1", text=" ")).status_code == 400


async def test_a_large_refund_waits_for_a_manager_across_a_restart(tmp_path):
    async with serving(tmp_path) as client:
        for text in ("Refund o2", "ok"):
            assert (await say(client, "c1", text))[-1]["status"] == "needs_approval"
    async with serving(tmp_path) as client:
        assert (await client.get("/inbox", headers={"X-User": "c1"})).status_code == 403
        (item,) = (await client.get("/inbox", headers={"X-User": "m1"})).json()
        assert (item["thread_id"], item["customer"], item["args"]) == ("t1", "c1", {"order_id": "o2"})
        assert (await post(client, "/inbox/t1", "c1", approve=True, **item)).status_code == 403
        assert refunded(tmp_path) == []
        both = await asyncio.gather(*(post(client, "/inbox/t1", by, approve=True, **item) for by in ("m1", "m2")))
        assert (sorted(response.status_code for response in both), refunded(tmp_path)) == ([200, 409], ["o2"])
        assert (await client.get("/inbox", headers={"X-User": "m1"})).json() == []
        assert "refunded 260.00" in (await client.get("/threads/t1", headers={"X-User": "c1"})).json()["response"]
        await assert_replays(client.agent, await client.agent.thread("t1", user_id="c1").result(), "c1")


async def test_a_manager_can_refuse_with_a_reason(client, tmp_path):
    (item,) = (await say(client, "c1", "Refund o2"))[-1]["pending"]
    decision = {"customer": "c1", "digest": item["digest"], "approve": False, "feedback": "Too late"}
    assert "Too late" in (await post(client, "/inbox/t1", "m1", **decision)).json()["response"]
    assert refunded(tmp_path) == []


async def test_a_fault_in_mid_stream_is_an_event(client):
    assert (await say(client, "c1", "Fail"))[-1] == {"type": "error", "detail": "the model is down"}


async def test_a_client_that_leaves_cancels_its_turn(tmp_path):
    message = {"url": "/threads/t1/messages", "json": {"text": "Hang"}, "headers": {"X-User": "c1"}}
    async with serving(tmp_path) as client, client.stream("POST", **message) as response:
        assert await anext(response.aiter_lines()) == "event: phase_finished"
    async with client.agent as agent:
        assert (await agent.thread("t1", user_id="c1").result()).status == "cancelled"
