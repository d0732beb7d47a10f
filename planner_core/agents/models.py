"""From a model's name to its adapter, and from its tokens to a cost."""

from __future__ import annotations

import importlib
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, cast

from planner_core import providers
from planner_core.agents.failover import Failover, billed_name
from planner_core.core.errors import ConfigError, require
from planner_core.core.model import Model
from planner_core.core.usage import Price, Tokens

_ADAPTERS = {
    "openai-responses": "OpenAIResponsesModel",
    "openai-chat": "OpenAIChatModel",
    "azure": "AzureOpenAIModel",
    "anthropic": "AnthropicModel",
}
_PROVIDERS = ("openai", *_ADAPTERS, "local")
_ID_WITH_A_COLON = re.compile(r"ft:|[^:]*[\d./][^:]*:|[^:]+:(latest|\d[^:]*)$")  # a fine-tune, or a name and a tag

Cost = Callable[[Tokens], float | None]
ModelSpec = str | Model | Sequence[str | Model]  # several are tried in turn


def model_from(
    spec: ModelSpec, *, provider: str = "openai", settings: Mapping[str, Any] | None = None, argument: str = "model"
) -> Model:
    """An adapter that has imported no SDK and read no key yet. `argument` is what an error should say to change."""
    if provider not in _PROVIDERS:
        option = argument.replace("_model", "_provider") if argument.endswith("_model") else "each *_provider argument"
        raise ConfigError(f"Unknown provider {provider!r:.80}. Set {option} to one of {', '.join(_PROVIDERS)}.")
    if isinstance(spec, list | tuple):
        if not spec:
            raise ConfigError(f"{argument} is an empty list. Give the models to try, first choice first.")
        given = [model_from(one, provider=provider, settings=settings, argument=argument) for one in spec]
        models = [model for one in given for model in _members(one)]
        return Failover(models) if len(models) > 1 else models[0]
    if not isinstance(spec, str):
        if isinstance(spec, Model) and not isinstance(spec, type):
            return spec
        raise ConfigError(f"{argument} must be a name such as 'openai:ID', a Model, or a list, not {type(spec)}.")
    provider, model_id = _split(spec.strip(), provider, argument)
    if provider == "local":
        return cast(Model, require("planner_core.providers.local", "local").LocalModel(model_id, settings=settings))
    if provider == "openai":
        speaks_responses = require("planner_core.providers.openai_model", "openai").speaks_responses
        url = os.environ.get("OPENAI_BASE_URL", "").strip()
        provider = "openai-chat" if url and not speaks_responses(url) else "openai-responses"
    adapter = getattr(providers, _ADAPTERS[provider])(model_id, settings=settings)
    adapter._argument = argument
    return cast(Model, adapter)


def _members(model: Model) -> Sequence[Model]:
    return model.models if isinstance(model, Failover) else [model]


def _split(spec: str, provider: str, argument: str) -> tuple[str, str]:
    prefix, colon, model_id = spec.partition(":")
    if prefix in _PROVIDERS:
        provider = prefix
    elif colon and provider != "local" and not _ID_WITH_A_COLON.match(spec):
        raise ConfigError(
            f"{argument}: unknown provider {prefix!r:.80}. Use one of {', '.join(_PROVIDERS)}. "
            "For a compatible server, set OPENAI_BASE_URL and write 'openai:ID'."
        )
    else:
        provider, model_id = "azure" if provider == "openai" and _only_azure_is_set() else provider, spec
    if not model_id.strip() and prefix != "local":
        raise ConfigError(f"{argument} names no model. Write '{provider}:ID'.")
    return provider, model_id.strip()


def _only_azure_is_set() -> bool:
    def any_set(*names: str) -> bool:
        return any(map(os.environ.get, names))

    return any_set("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY") and not any_set("OPENAI_API_KEY", "OPENAI_BASE_URL")


class Pricing:
    """The caller's prices, by a model's name or bare id, and after them those of the genai-prices extra."""

    def __init__(self, prices: Mapping[str, Price | Mapping[str, float]] | None) -> None:
        if not isinstance(prices, Mapping | None):
            raise ConfigError("prices must be a dict, such as {'openai:ID': Price(input=2, output=8)}.")
        self._found: dict[tuple[str, bool], Cost | None] = {}
        self._prices = {
            re.sub("^openai-(chat|responses):", "openai:", str(name)): _checked_price(name, price)
            for name, price in (prices or {}).items()
        }

    def unpriced(self, model: Model) -> list[str]:
        return [billed_name(member) for member in _members(model) if self._own(member) is None]

    def cost(self, model: Model, tokens: Tokens, replied: str | None = None) -> float | None:
        """The cost of a call to `model`, at the price of the model that `replied`."""
        if isinstance(model, Failover):
            name = replied and _without_tier(replied)[0]
            model = next((member for member in model.models if member.name == name), model.models[0])
        price = self._own(model, replied)
        return price(tokens) if price else None

    def _own(self, model: Model, billed: str | None = None) -> Cost | None:
        asked = billed or billed_name(model), getattr(model, "_cache_mark", {}).get("ttl") == "1h"
        if asked not in self._found:
            self._found[asked] = self._find(*asked)
        return self._found[asked]

    def _find(self, billed: str, caches_for_an_hour: bool) -> Cost | None:
        name, tier = _without_tier(billed)
        provider, _, model_id = name.partition(":")
        given = next(filter(None, map(self._prices.get, (billed, billed.partition(":")[2], name, model_id))), None)
        if given or provider not in ("openai", "azure", "anthropic"):
            return given
        return _list_price(provider, model_id, caches_for_an_hour, tier)


def _without_tier(billed: str) -> tuple[str, str]:
    name, _, tier = billed.partition(" (")
    return name, tier.removesuffix(")")


def _checked_price(name: str, given: Price | Mapping[str, float]) -> Price:
    try:
        price = given if isinstance(given, Price) else Price(**given)
        rates = [price.input, price.output, price.cached or 0, price.cache_write or 0]
        if all(isinstance(rate, int | float) and 0 <= rate < math.inf for rate in rates):
            return price
    except TypeError:
        pass
    raise ConfigError(
        f"prices[{name!r}] is {given!r:.120}. Give the price of a million tokens, as a Price or a dict: "
        "input and output, and if you wish cached and cache_write, each a number that is not negative."
    )


@cache
def _list_price(provider: str, model_id: str, caches_for_an_hour: bool = False, tier: str = "") -> Cost | None:
    """Looked up once and kept as plain rates, as the library's own sums take longer than the rest of the engine."""
    try:
        library = importlib.import_module("genai_prices")
        find = partial(library.calc_price, library.Usage(input_tokens=0), model_id, provider_id=provider)
        standard = find().model_price
    except (ImportError, LookupError):
        return None
    listed = find(price_context={"service_tier": tier, "speed": tier}).model_price if tier else standard
    if tier and vars(listed) == vars(standard):  # the library's answer for a tier that it does not know
        return None
    cache_write = getattr(listed, "cache_write_1h_mtok", None) if caches_for_an_hour else listed.cache_write_mtok
    if listed.input_mtok is None or listed.output_mtok is None or (caches_for_an_hour and cache_write is None):
        return None
    rates = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, cache_write]
    # Past a band's start, counted in input tokens, the whole call costs that band's rates.
    starts = sorted({-1, *(band.start for rate in rates for band in getattr(rate, "tiers", ()))}, reverse=True)
    bands = [(start, Price(*(_rate_after(start, rate) for rate in rates))) for start in starts]
    return lambda tokens: next(price for start, price in bands if (tokens.input_tokens or 0) > start)(tokens)


def _rate_after(start: int, rate: Any) -> Any:
    if hasattr(rate, "tiers"):
        rate = next((band.price for band in reversed(rate.tiers) if band.start <= start), rate.base)
    return None if rate is None else float(rate)
