"""`model=[first, second]`."""

import json

import httpx
import pytest

from planner_core import Agent, ConfigError, Message, Price, ProviderError, Reply, Request, Tokens, tool
from planner_core.agents.models import Pricing, model_from
from planner_core.core.model import charges_of
from planner_core.core.usage import Charge
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays
from tests.providers.test_signatures import signed

HELLO = Request("agent", "", [Message("user", "Hello")])
DOWN = httpx.Response(503)
refund = tool(name="refund")(lambda order: "refunded")


class Stub:
    def __init__(self, name, outcome=None):
        self.name, self.outcome, self.seen = name, outcome or Reply("Hi."), []

    async def complete(self, request, on_text=None):
        self.seen.append(request)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    def check(self):
        self.seen.append("check")

    async def aclose(self):
        self.seen.append("close")


@pytest.mark.parametrize("status", [503, 429, 401, 404])
async def test_the_second_replies_at_once_when_the_first_fails(provider_of, status):
    first, second = provider_of("anthropic"), provider_of("responses")
    first.script(httpx.Response(status))
    second.script("Hi.")
    reply = await model_from([first.model, second.model]).complete(HELLO)
    assert (reply.text, reply.model) == ("Hi.", "openai:m")
    assert reply.warnings == (f"'anthropic:m' failed (HTTP {status}), so 'openai:m' replied.",)


async def test_any_exception_of_a_users_model_is_a_fault():
    assert (await model_from([Stub("a", OSError("down")), Stub("b")]).complete(HELLO)).model == "b"


@pytest.mark.parametrize("error", [ProviderError(too_long=True), ProviderError(refused=True), ConfigError()])
async def test_a_fault_of_the_request_goes_no_further(error):
    second = Stub("b")
    with pytest.raises(type(error)) as raised:
        await model_from([Stub("a", error), second]).complete(HELLO)
    assert (raised.value, second.seen) == (error, [])


async def test_when_all_fail_each_cause_is_named_and_the_shortest_wait_counts():
    errors = [ProviderError("No key."), *(ProviderError("Busy.", retryable=True, retry_after=s) for s in (500, 2))]
    with pytest.raises(ProviderError, match=r"Every model failed. \(1\) No key. \(2\) Busy") as raised:
        await model_from([Stub("m", error) for error in errors]).complete(HELLO)
    assert (raised.value.retryable, raised.value.retry_after) == (True, 2)


async def test_a_turns_usage_counts_the_model_that_failed():
    models = [Stub("a", ProviderError(tokens=Tokens(100, 3))), Stub("b", Reply("Hi.", tokens=Tokens(7, 1)))]
    agent = Agent(model=models, store="memory")
    result = await agent.run("Go")
    assert (result.usage.input_tokens, result.usage.output_tokens, set(result.usage.by_model)) == (107, 4, {"a", "b"})
    await assert_replays(agent, result)


async def test_the_tokens_of_a_model_that_failed_are_charged_under_its_name():
    paid = Stub("a", ProviderError(tokens=Tokens(100, 3)))
    reply = await model_from([paid, Stub("free", ProviderError()), Stub("b")]).complete(HELLO)
    assert list(charges_of(reply)) == [Charge(Tokens(100, 3), "a")]


@pytest.mark.parametrize("fault", [{}, {"refused": True}, {"too_long": True}])
async def test_every_model_is_charged_when_none_replies(fault):
    first, second = ProviderError(tokens=Tokens(100, 3)), ProviderError(tokens=Tokens(7, 1), **fault)
    with pytest.raises(ProviderError) as raised:
        await model_from([Stub("a", first), Stub("b", second)]).complete(HELLO)
    assert list(charges_of(raised.value)) == [Charge(first.tokens, "a"), Charge(second.tokens, "b", second.refused)]
    assert (raised.value.refused, raised.value.too_long) == (second.refused, second.too_long)


async def test_a_model_that_was_told_to_wait_is_passed_over(provider_of):
    first = provider_of("chat")
    first.script(httpx.Response(429, headers={"retry-after": "100"}))
    model = model_from([first.model, Stub("b")])
    assert [(await model.complete(HELLO)).model for _ in range(3)] == ["b"] * 3
    assert len(first.bodies) == 1


async def test_opaque_fields_go_back_only_to_their_author_though_another_has_its_name(provider):
    response, repeated_in = signed(provider)
    provider.script(response, DOWN, DOWN, "Done.")
    agent = provider.agent(model=[provider.model, provider.model], tools=[refund])
    result = await provider.run(agent, user_id="u", thread_id="t")
    assert ["SEALED" in json.dumps(body) for body in provider.bodies] == [False, True, False, True]
    assert repeated_in(provider.bodies[3])
    await assert_replays(agent, result, "u")


async def test_a_users_model_gets_its_own_raw_as_it_wrote_it():
    first, second = Stub("a", Reply("Hi.", raw={"secret": 1})), Stub("b")
    model = model_from([first, second])
    said = Message("assistant", "Hi.", raw=(await model.complete(HELLO)).raw)
    first.outcome = ProviderError()
    await model.complete(Request("agent", "", [said]))
    assert [stub.seen[-1].messages[0].raw for stub in (first, second)] == [{"secret": 1}, None]


@pytest.mark.parametrize("text", ["One two three four", "Something else"])
async def test_a_stream_that_had_begun_is_not_doubled(streaming, text):
    streaming.script(streaming.stream_of("One two three four")[:4])
    result = await streaming.run(streaming.agent(model=[streaming.model, ScriptedModel([text])]))
    assert next(event.text for event in streaming.events if event.type == "text_delta") == "One"
    assert (result.response, streaming.shown(), len(streaming.bodies)) == (text, text, 1)


async def test_checking_and_closing_reach_every_model():
    first, second = Stub("a"), Stub("b")
    async with Agent(model=[first, second], clock=InstantClock()) as agent:
        await agent.run("Go")
    assert second.seen == ["check", "close"]


def test_the_model_that_replied_sets_the_price_and_each_needs_one():
    model, tokens = model_from(["openai:a", ["anthropic:b", Stub("c")]]), Tokens(10**6, 0)
    assert [member.name for member in model.models] == ["openai:a", "anthropic:b", "c"]
    pricing = Pricing({"a": Price(1, 0), "b": Price(2, 0)})
    assert [pricing.cost(model, tokens, name) for name in (None, "anthropic:b", "c")] == [1, 2, None]
    assert pricing.unpriced(model) == ["c"]


@pytest.mark.parametrize(("spec", "cause"), [([], "empty list"), (["openai:a", 4], "must be a name")])
def test_bad_lists(spec, cause):
    with pytest.raises(ConfigError, match=cause):
        model_from(spec)
