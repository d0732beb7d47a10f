"""Rate limits and time-outs."""

import asyncio
import itertools
import json
import time

import httpx
import pytest

from planner_core import Message, ProviderError, Request
from planner_core.agents.models import model_from
from planner_core.core.clock import Clock
from planner_core.testing import InstantClock
from tests.model_server import sse
from tests.providers.conftest import URL

HELLO = Request("agent", "", [Message("user", "Hello")])
SLOW_DOWN = httpx.Response(429, headers={"retry-after": "0.1"})


@pytest.mark.slow
async def test_a_crowd_of_runs_shares_a_rate_limit_and_all_finish(provider_of):
    provider, window_ends, taken = provider_of("chat"), 0, 0

    async def ten_at_a_time(request):
        nonlocal window_ends, taken
        if time.monotonic() >= window_ends:
            window_ends, taken = time.monotonic() + 0.1, 0
        taken += 1
        if taken > 10:
            return SLOW_DOWN
        await asyncio.sleep(0.3)  # a reply outlasts several waits
        return httpx.Response(200, json=provider.response("Hi."))

    route = provider.router.post(URL + provider.path).mock(side_effect=ten_at_a_time)
    agent = provider.agent(clock=Clock())
    results = await asyncio.gather(*(agent.run("Go") for _ in range(200)))
    assert [result.response for result in results] == ["Hi."] * 200
    assert route.call_count < 800  # if all came back after each wait, there would be 2,100


@pytest.mark.slow
async def test_a_server_that_takes_nothing_still_fails_every_run(provider_of):
    provider = provider_of("chat")
    route = provider.router.post(URL + provider.path).mock(return_value=SLOW_DOWN)
    agent = provider.agent(clock=Clock())
    errors = await asyncio.gather(*(agent.run("Go") for _ in range(10)), return_exceptions=True)
    assert [error.status for error in errors] == [429] * 10
    assert route.call_count < 70


@pytest.mark.timeout(60)
async def test_a_lone_call_waits_only_by_the_engines_clock(provider_of):
    provider, clock = provider_of("chat"), InstantClock()
    provider.script(*[httpx.Response(429, headers={"retry-after": "100"})] * 2, "Hi.", "Again.")
    agent = provider.agent(clock=clock)
    assert ([(await agent.run("Go")).response for _ in range(2)], clock.waits) == (["Hi.", "Again."], [100, 100])


def dripping(pieces, content_type="text/event-stream", pause=0.02):
    async def content():
        for piece in pieces:
            await asyncio.sleep(pause)
            yield piece.encode()

    return httpx.Response(200, content=content(), headers={"content-type": content_type})


KEEP_ALIVES = {
    "chat": [{"choices": [{"delta": {"role": "assistant", "content": ""}}]}, {"choices": []}],
    "responses": [{"type": "keepalive"}, {"type": "response.in_progress"}],
    "anthropic": [{"type": "ping"}],
}


async def test_keep_alives_do_not_hold_off_the_timeout(provider):
    if provider.streamed:
        provider.script(dripping(itertools.cycle([": still here\n\n", sse(KEEP_ALIVES[provider.kind])])))
    else:
        provider.script(dripping(itertools.repeat("\n"), "application/json"))
    with pytest.raises(ProviderError, match="timed out.*0.2 s") as raised:
        await model_from(provider.model, settings={"timeout": 0.2}).complete(
            HELLO, print if provider.streamed else None
        )
    assert raised.value.retryable


@pytest.mark.slow
async def test_a_stream_that_moves_may_outlast_the_timeout(provider_of):
    provider, text = provider_of("chat"), "word " * 50
    provider.script(dripping((sse([event]) for event in provider.stream_of(text)), pause=0.05))
    assert (await model_from(provider.model, settings={"timeout": 2}).complete(HELLO, len)).text == text


@pytest.mark.parametrize(("max_tokens", "is_streamed"), [(21_333, False), (64_000, True)])
async def test_a_long_reply_from_anthropic_is_streamed_unasked(provider_of, max_tokens, is_streamed):
    provider = provider_of("anthropic")
    provider.script("One two.")
    assert (await provider.agent(model_settings={"max_tokens": max_tokens}).run("Go")).response == "One two."
    assert ('"stream": true' in json.dumps(provider.bodies[0])) == is_streamed
