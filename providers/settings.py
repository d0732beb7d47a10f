"""`model_settings`: one flat dict that may be shared by models of several providers."""

import json
from collections.abc import Mapping
from typing import Any

from planner_core.core.errors import ConfigError
from planner_core.core.values import Object, dumps

_SYNONYMS = {"max_output_tokens": "max_tokens", "max_completion_tokens": "max_tokens", "reasoning_effort": "effort"}
_OF_THE_ENGINE = {"model", "messages", "input", "system", "instructions", "tools", "tool_choice", "response_format"}
_KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "max_tokens": ("a positive whole number", (int,)),
    "timeout": ("a positive number of seconds", (int, float)),
    "effort": ("text, such as 'low'", (str,)),
    "cache_control": ("a dict, such as {'type': 'ephemeral', 'ttl': '1h'}", (dict,)),
} | dict.fromkeys(("extra_headers", "extra_body", "reasoning", "text", "output_config"), ("a dict", (dict,)))


class Settings:
    """`fields` go into each request's body as they are; `options` are for the SDK."""

    def __init__(self, settings: Mapping[str, Any] | None) -> None:
        if not isinstance(settings, Mapping | None):
            raise ConfigError(f"model_settings must be a dict, such as {{'max_tokens': 4000}}, not {type(settings)}.")
        given = {_SYNONYMS.get(name, name): value for name, value in (settings or {}).items() if value is not None}
        fields = {name: _checked(name, value) for name, value in given.items()}
        self.max_tokens: int | None = fields.pop("max_tokens", None)
        self.effort: str | None = fields.pop("effort", None)
        self.cache_control: Object | None = fields.pop("cache_control", None)
        self.vision: bool | str = fields.pop("vision", True)
        self.options = {"timeout": fields.pop("timeout")} if "timeout" in fields else {}
        self.options["headers"] = fields.pop("extra_headers", {})
        extra_body = fields.pop("extra_body", {})
        self.fields: Object = fields | extra_body


def _checked(name: str, value: Any) -> Any:
    if name in ("api_key", "base_url", "client"):
        raise ConfigError(f"model_settings: '{name}' is an argument of an adapter in planner_core.providers.")
    if name in _OF_THE_ENGINE or name in ("stream", "max_retries"):
        raise ConfigError(f"model_settings: the engine sets '{name}' itself. Remove it.")
    if name == "vision" and value not in (True, False, "images"):
        raise ConfigError("model_settings: 'vision' must be True, False, or 'images' for a server that takes no PDF.")
    try:
        value = json.loads(dumps(value))
    except (TypeError, ValueError, RecursionError):
        raise ConfigError(f"model_settings: '{name}' must be a JSON value, not {type(value)}.") from None
    if name in _KINDS and (type(value) not in _KINDS[name][1] or (isinstance(value, int | float) and value <= 0)):
        raise ConfigError(f"model_settings: '{name}' must be {_KINDS[name][0]}.")
    return value


def put(body: Object, section: str, name: str, value: object) -> None:
    """Set a nested field, beside those that the settings have in that section."""
    if value is not None:
        body[section] = {**body.get(section, {}), name: value}
