"""Fields that a provider wants back: thinking blocks, encrypted reasoning, signatures."""

import json

import httpx
import pytest

from planner_core import Reply, ToolCall, tool

THINKING = [
    {"type": "thinking", "thinking": "", "signature": "SEALED-1"},
    {"type": "redacted_thinking", "data": "SEALED-2"},
]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED-1"}


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "refunded"


def signed(provider, call_ids=("c1",)):
    """A response that calls a tool, and the part of a later request that must repeat it."""
    calls = [
        ToolCall("refund", '{"order":"A1"}' if provider.kind != "anthropic" else {"order": "A1"}, i) for i in call_ids
    ]
    response = provider.response(Reply("One moment.", calls))
    if provider.kind == "chat":
        message = response["choices"][0]["message"]
        message["reasoning_content"] = "SEALED-1"
        message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "SEALED-2"}}
        del message["refusal"]
        return response, lambda body: body["messages"][2] == message
    if provider.kind == "responses":
        response["output"][0]["phase"] = "commentary"
        response["output"].insert(0, REASONING)
        return response, lambda body: body["input"][1:-1] == response["output"]
    response["content"][:0] = THINKING
    return response, lambda body: body["messages"][1]["content"] == response["content"]


async def pause_and_resume(provider, tmp_path, **changes):
    options = {"tools": [refund], "store": f"sqlite:///{tmp_path}/runs.db"}
    async with provider.agent(**options) as agent:
        paused = await provider.run(agent, user_id="u", thread_id="t")
    async with provider.agent(**options | changes) as agent:
        return await agent.thread("t", user_id="u").approve(paused.pending[0].digest)


async def test_they_go_back_unchanged_after_a_resume(provider, tmp_path):
    response, repeated_in = signed(provider)
    provider.script(response, "Done.")
    assert (await pause_and_resume(provider, tmp_path)).ok
    assert repeated_in(provider.bodies[1])


async def test_they_go_back_with_the_engines_call_ids(provider):
    provider.script(signed(provider, ["", "", ""])[0], "Done.")
    await provider.run(provider.agent(tools=[tool(name="refund")(lambda order: "refunded")]))
    assert len({call.id for call in provider.requests[1].messages[-4].tool_calls}) == 3
    assert "SEALED-1" in json.dumps(provider.bodies[1])


async def test_they_are_kept_from_another_model(provider, tmp_path):
    provider.script(signed(provider)[0], "Done.")
    assert (await pause_and_resume(provider, tmp_path, model=f"{provider.model}2")).ok
    assert "SEALED" not in json.dumps(provider.bodies[1])


async def test_they_are_kept_from_another_format(provider, provider_of, tmp_path):
    other = provider_of("chat" if provider.kind == "anthropic" else "anthropic")
    provider.script(signed(provider, ["functions.refund:0"])[0])
    other.script("Done.")
    assert (await pause_and_resume(provider, tmp_path, model=other.model)).ok
    assert "SEALED" not in json.dumps(other.bodies[0])
    assert other.kind != "anthropic" or "functions.refund:0" not in json.dumps(other.bodies[0])


async def test_they_are_dropped_if_the_server_refuses_them(provider, tmp_path):
    refused = httpx.Response(400, json={"error": {"message": "Invalid `signature` in `thinking` block"}})
    provider.script(signed(provider)[0], refused, "Done.")
    assert (await pause_and_resume(provider, tmp_path)).ok
    assert ["SEALED" in json.dumps(body) for body in provider.bodies] == [False, True, False]


@pytest.mark.parametrize("deploy", [{"instructions": "Be brief."}, {"tools": [refund, tool(name="new")(lambda: 1)]}])
async def test_thinking_is_dropped_when_a_deploy_has_made_it_stale(provider_of, tmp_path, deploy):
    provider = provider_of("anthropic")
    provider.script(signed(provider)[0], "Done.")
    assert (await pause_and_resume(provider, tmp_path, **deploy)).ok
    assert [block["type"] for block in provider.bodies[1]["messages"][1]["content"]] == ["text", "tool_use"]


@pytest.mark.parametrize("kind", ["responses", "anthropic"])
async def test_reasoning_that_led_to_nothing_is_not_sent_back(provider):
    response = provider.response(Reply(truncated=True))
    response |= {"output": [REASONING]} if provider.kind == "responses" else {"content": THINKING}
    provider.script(response, "Done.")
    assert (await provider.run(provider.agent())).response == "Done."
    assert "SEALED" not in json.dumps(provider.bodies[1])


async def test_an_ordinary_reply_is_stored_once(provider):
    provider.script(Reply("Plain.", [ToolCall("refund", {"order": "A1"}, "c1")]))
    agent = provider.agent(tools=[refund])
    await provider.run(agent, user_id="u", thread_id="t")
    stored = "".join(await agent.store.read("t"))
    assert "Plain." in stored
    assert '"raw"' not in stored
