"""From a model's name to its adapter, and from its tokens to a cost."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from planner_core.errors import ConfigError, require
from planner_core.model import Model
from planner_core.usage import Price, Tokens

_ADAPTERS = {
    "openai-responses": ("openai_responses", "OpenAIResponsesModel"),
    "openai-chat": ("openai_chat", "OpenAIChatModel"),
    "azure": ("azure", "AzureOpenAIModel"),
    "anthropic": ("anthropic", "AnthropicModel"),
    "local": ("local", "LocalModel"),
}


def model_from(
    spec: str | Model, *, provider: str = "openai", settings: Mapping[str, Any] | None = None, argument: str = "model"
) -> Model:
    """An adapter that has imported no SDK and read no key yet. `argument` is what an error should say to change."""
    if isinstance(spec, Model):
        return spec
    prefix, _, name = spec.partition(":") if ":" in spec or spec == "local" else (provider, "", spec)
    if prefix == "openai":
        prefix = "openai-chat" if os.environ.get("OPENAI_BASE_URL") else "openai-responses"
    if prefix not in _ADAPTERS:
        raise ConfigError(f"{argument}: unknown provider '{prefix}'. Use openai, {', '.join(_ADAPTERS)}.")
    module, adapter = _ADAPTERS[prefix]
    model: Model = getattr(require(f"planner_core.providers.{module}", prefix), adapter)(name, settings=settings)
    return model


class Pricing:
    def __init__(self, prices: Mapping[str, Price | Mapping[str, float]] | None) -> None:
        self._prices = {name: p if isinstance(p, Price) else Price(**p) for name, p in (prices or {}).items()}

    def of(self, model: Model) -> Callable[[Tokens], float | None] | None:
        return self._prices.get(model.name) or self._prices.get(model.name.partition(":")[2])

    def cost(self, model: Model, tokens: Tokens) -> float | None:
        price = self.of(model)
        return price(tokens) if price else None
