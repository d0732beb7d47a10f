"""What the two formats of the OpenAI SDK share."""

from __future__ import annotations

import re
from typing import Any, ClassVar

from planner_core.core.errors import ConfigError
from planner_core.core.usage import Tokens
from planner_core.core.values import Json
from planner_core.providers import wire
from planner_core.providers.sdk_model import SdkModel

_REASONS_BY_DEFAULT = re.compile(r"gpt-6|o\d")
_AZURE = re.compile(r"\.((openai|cognitiveservices|ai)\.azure|api\.cognitive\.microsoft)\.(com|us|cn)$")


def is_openai(url: str) -> bool:
    return f".{wire.host_of(url)}".endswith(".api.openai.com")


def is_azure(url: str) -> bool:
    return bool(_AZURE.search(wire.host_of(url)))


def speaks_responses(url: str) -> bool:
    return is_openai(url) or (is_azure(url) and "/openai/v1" in url)


class OpenAIModel(SdkModel):
    _provider = "openai"
    _package = "openai"
    _key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    _url_variable = "OPENAI_BASE_URL"
    _default_url = "https://api.openai.com/v1"

    def _tokens(self, usage: Json) -> Tokens:
        return wire.openai_tokens(usage)

    def _new_client(self) -> Any:
        return self._sdk.AsyncOpenAI(api_key=self._key(), base_url=self._url(), max_retries=0)

    def _key(self) -> str:
        if self.model_id.startswith("claude-") and is_openai(self._url()):
            raise ConfigError(f"OpenAI has no such model. Change {self._argument} to 'anthropic:{self.model_id}'.")
        keyless = self._provider == "openai" and not self._given_key() and not is_openai(self._url())
        return "none" if keyless else super()._key()  # the SDK insists on one

    def _refused_settings(self) -> set[str]:
        """On another host, an id is any name that the server's owner chose."""
        effort = self._settings.effort or self._settings.fields.get("reasoning", {}).get("effort")
        reasons = is_openai(self._url()) and effort != "none" and _REASONS_BY_DEFAULT.match(self.model_id)
        return {"temperature", "top_p"} if reasons else set()
