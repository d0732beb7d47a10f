"""From a name to an adapter and a price. `check()` sends nothing."""

import re
import sys
from pathlib import Path

import genai_prices
import httpx
import pytest

from planner_core import ConfigError, Limits, PlanAndExecuteAgent, Price, ProviderError, Reply, Tokens
from planner_core.agents import models
from planner_core.agents.models import Pricing, model_from
from planner_core.testing import ScriptedModel
from tests.model_server import KEY
from tests.providers.conftest import URL

AZURE = {"AZURE_OPENAI_ENDPOINT": URL, "AZURE_OPENAI_API_KEY": KEY}
COMPATIBLE = {"OPENAI_BASE_URL": URL}
KEYS = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}


@pytest.fixture
def env(request, monkeypatch):
    for name, value in request.param.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("spec", "env", "adapter", "name"),
    [
        ("m", {}, "OpenAIResponsesModel", "openai:m"),
        (" openai:m\n", {"OPENAI_BASE_URL": ""}, "OpenAIResponsesModel", "openai:m"),
        ("m", {"OPENAI_BASE_URL": "https://api.openai.com/v1/"}, "OpenAIResponsesModel", "openai:m"),
        ("m", COMPATIBLE, "OpenAIChatModel", "openai:m"),
        ("openai-responses:m", COMPATIBLE, "OpenAIResponsesModel", "openai:m"),
        ("openai-chat:m", {}, "OpenAIChatModel", "openai:m"),
        ("mistral:7b", COMPATIBLE, "OpenAIChatModel", "openai:mistral:7b"),
        ("openai:mistral:instruct", COMPATIBLE, "OpenAIChatModel", "openai:mistral:instruct"),
        ("ft:gpt-5.5:shop::a1", {}, "OpenAIResponsesModel", "openai:ft:gpt-5.5:shop::a1"),
        ("m", AZURE, "AzureOpenAIModel", "azure:m"),
        ("m", AZURE | KEYS, "OpenAIResponsesModel", "openai:m"),
        ("openai:m", AZURE, "OpenAIResponsesModel", "openai:m"),
        ("anthropic:m", AZURE, "AnthropicModel", "anthropic:m"),
    ],
    indirect=["env"],
)
def test_names(spec, env, adapter, name):
    model = model_from(spec)
    assert (type(model).__name__, model.name) == (adapter, name)


@pytest.mark.parametrize("spec", ["local", "local:owner/name"])
def test_the_embedded_model_has_a_name_too(spec):
    assert type(model_from(spec)).__name__ == "LocalModel"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"planner_model": "antropic:m"}, "planner_model: unknown provider 'antropic'.*anthropic"),
        ({"agent_model": "m", "agent_provider": "gemini"}, "Unknown provider 'gemini'. Set agent_provider"),
        ({"model": "anthropic:"}, "model names no model"),
        ({"model": "anthropic"}, "Write 'anthropic:ID'"),
        ({"model": " "}, "names no model"),
        ({"model": 4}, "model must be a name"),
        ({"model": ScriptedModel}, "model must be a name"),
        ({"prices": [1, 2]}, "prices must be a dict"),
        *(
            ({"prices": {"m": price}}, r"prices\['m'\].*input and output")
            for price in (3, {"input": 1}, {"input": "1", "output": 2}, Price(-1, 2), Price(1, float("nan")))
        ),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ConfigError, match=cause):
        PlanAndExecuteAgent(**options)


@pytest.mark.parametrize(
    ("spec", "env", "cause"),
    [
        ("gpt-6-sol", {}, "Set OPENAI_API_KEY, or change agent_model"),
        ("anthropic:m", {"ANTHROPIC_API_KEY": " "}, "Set ANTHROPIC_API_KEY"),
        ("anthropic:m", {"ANTHROPIC_API_KEY": "“quoted-key”"}, "character that no key has"),
        ("m", {"AZURE_OPENAI_API_KEY": KEY}, "Set AZURE_OPENAI_ENDPOINT"),
        ("m", {"AZURE_OPENAI_ENDPOINT": URL}, "Set AZURE_OPENAI_API_KEY"),
        ("m", {"OPENAI_BASE_URL": "models.test:11434"}, "Set OPENAI_BASE_URL.*http://"),
        ("claude-sonnet-5-6", KEYS, "Change agent_model to 'anthropic:claude-sonnet-5-6'"),
    ],
    indirect=["env"],
)
async def test_what_is_missing_is_said_before_any_call(spec, env, cause):
    planner = ScriptedModel([])
    with pytest.raises(ConfigError, match=cause):
        await PlanAndExecuteAgent(model=planner, agent_model=spec).run("Go")
    assert planner.requests == []


@pytest.mark.parametrize("env", [KEYS], indirect=True)
@pytest.mark.parametrize("package", ["openai", "anthropic"])
def test_a_missing_extra(env, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigError, match=rf"pip install 'planner-core\[{package}\]'"):
        model_from(f"{package}:m").check()


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("responses", {"error": {"code": "model_not_found", "message": "No access."}}),
        ("azure", {"error": {"code": "DeploymentNotFound", "message": "It is not there."}}),
        ("anthropic", {"type": "error", "error": {"type": "not_found_error", "message": "model: m"}}),
        ("chat", {"error": "model 'm' not found, try pulling it first"}),
    ],
)
async def test_a_model_that_the_server_does_not_know(provider, body):
    provider.script(httpx.Response(404, json=body))
    with pytest.raises(ConfigError, match="was not found.*retired.*Change planner_model") as raised:
        await provider.run(provider.planner(planner_model=provider.model))
    assert isinstance(raised.value, ProviderError)
    assert len(provider.bodies) == 1


@pytest.mark.parametrize("key", ["gpt-6.3-astra", "openai:gpt-6.3-astra", "openai-chat:gpt-6.3-astra"])
def test_given_prices_come_first(key):
    assert Pricing({key: Price(1, 2)}).cost(model_from("gpt-6.3-astra"), Tokens(10**6, 10**6)) == 3


@pytest.mark.parametrize("provider_id", ["openai", "anthropic"])
def test_list_prices_agree_with_the_library(provider_id):
    (listed,) = [p for p in genai_prices.data_snapshot.get_snapshot().providers if p.id == provider_id]
    ids = [model.id for model in listed.models if model.id.startswith(("gpt-5", "gpt-6", "claude"))]
    assert len(ids) > 10
    for model_id, read in ((model_id, read) for model_id in ids for read in (5_000, 200_000, 272_000, 900_000)):
        usage = {"input_tokens": read, "output_tokens": 700, "cache_read_tokens": 2000, "cache_write_tokens": 1000}
        cost = Pricing(None).cost(model_from(f"{provider_id}:{model_id}"), Tokens(*usage.values()))
        try:
            expected = genai_prices.calc_price(genai_prices.Usage(**usage), model_id, provider_id=provider_id)
        except LookupError:
            assert cost is None
        else:
            assert cost == pytest.approx(float(expected.total_price)), model_id


def test_the_model_that_the_manual_begins_with_has_a_price():
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    assert Pricing(None).cost(model_from(re.search('model="(.+?)"', manual)[1]), Tokens(1000, 1000)) > 0


async def test_no_price_is_unknown_and_cannot_be_limited(provider_of, monkeypatch):
    assert Pricing(None).cost(model_from("anthropic:m"), Tokens(1, 1)) is None
    with pytest.raises(ConfigError, match="needs a price for 'anthropic:m'"):
        await provider_of("anthropic").agent(limits=Limits(cost=1)).run("Go")
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert models._list_price.__wrapped__("openai", "gpt-6.3-astra") is None


@pytest.mark.parametrize(("ttl", "per_million"), [("5m", 6.25), ("1h", 10)])
def test_a_cache_write_is_priced_by_how_long_it_is_kept(ttl, per_million):
    model = model_from("anthropic:claude-opus-4-6", settings={"cache_control": {"type": "ephemeral", "ttl": ttl}})
    assert Pricing(None).cost(model, Tokens(100_000, 0, 0, 100_000)) == pytest.approx(per_million / 10)


def test_an_hours_cache_with_no_listed_rate_has_no_price():
    assert models._list_price("openai", "gpt-5", False) and models._list_price("openai", "gpt-5", True) is None


@pytest.mark.parametrize(
    ("kind", "model_id", "asked", "served", "context"),
    [
        ("responses", "gpt-5.5", {"service_tier": "priority"}, {}, {"service_tier": "priority"}),
        ("responses", "gpt-5.5", {"service_tier": "priority"}, {"service_tier": "default"}, {}),
        ("chat", "gpt-5.5", {}, {"service_tier": "flex"}, {"service_tier": "flex"}),
        ("responses", "gpt-5.5", {}, {"service_tier": "scale"}, None),
        ("anthropic", "claude-opus-4-8", {"speed": "fast"}, {"speed": "fast"}, {"speed": "fast"}),
        ("anthropic", "claude-opus-4-8", {}, {"service_tier": "priority"}, None),
        ("anthropic", "claude-opus-4-8", {}, {"inference_geo": "us"}, None),
        ("anthropic", "claude-opus-4-8", {}, {"service_tier": "standard", "inference_geo": "global"}, {}),
    ],
)
async def test_a_call_has_the_price_of_the_tier_that_served_it_or_none(provider, model_id, asked, served, context):
    response = provider.response(Reply("Hi.", tokens=Tokens(1000, 100)))
    (response["usage"] if provider.kind == "anthropic" else response).update(served)
    provider.script(response)
    result = await provider.run(provider.agent(model=provider.model[:-1] + model_id, model_settings=asked))
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=100)
    listed = float(genai_prices.calc_price(usage, model_id, price_context=context).total_price)
    assert result.usage.cost == (None if context is None else pytest.approx(listed))


def test_a_tier_can_be_given_a_price_and_needs_one():
    model = model_from("anthropic:claude-haiku-4-5", settings={"speed": "fast"})
    assert Pricing(None).unpriced(model) == ["anthropic:claude-haiku-4-5 (fast)"]
    prices = {"claude-haiku-4-5": Price(1, 0), "claude-haiku-4-5 (fast)": Price(6, 0)}
    assert [Pricing(prices).cost(model, Tokens(10**6, 0), name) for name in (None, model.name)] == [6, 1]
