"""Where a hosted adapter connects, and as whom."""

from __future__ import annotations

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from planner_core.core.clients import Clients
from planner_core.core.errors import ConfigError, require, scrub, secrets_in
from planner_core.core.values import Json, Object, shorten
from planner_core.providers import wire
from planner_core.providers.pace import Pace
from planner_core.providers.settings import Settings

# Fields of a request, a response or its usage that can change the price, and their values that do not.
_TIERS = ("service_tier", "speed", "inference_geo")
_STANDARD = {"auto", "default", "standard", "standard_only", "on_demand", "global", "not_available"}


class SdkClient(ABC):
    """Building one imports no SDK and reads no key, so a replay needs neither."""

    _provider: ClassVar[str]
    _package: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _url_variable: ClassVar[str]
    _default_url: ClassVar[str]

    def __init__(
        self,
        model_id: str,
        *,
        settings: Mapping[str, Any] | None = None,
        client: Any = None,
        api_key: str | None = None,
        base_url: str | None = None,
    ) -> None:
        if not isinstance(model_id, str) or not model_id.strip():
            raise ConfigError(f"{type(self).__name__} needs a model id, got {model_id!r:.80}.")
        if not isinstance(api_key, str | None) or not isinstance(base_url, str | None):
            raise ConfigError("api_key and base_url must be text. For other credentials, pass a ready client=.")
        if client is not None:
            self._check_client(client, alone=api_key is None and base_url is None)
        self.model_id = model_id
        self.name = f"{self._provider}:{model_id}"
        self._argument = f"the id given to {type(self).__name__}"
        self._settings = Settings.read(settings)
        self._client, self._api_key, self._base_url = client, api_key, base_url
        self._clients: Clients[Any] = Clients(lambda client: client.close())
        self._refused_parts: dict[str, set[str]] = {}  # by the kind of request
        self._pace = Pace()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_id!r})"

    def billed_as(self, response: Object | None = None) -> str:
        """Such as "openai:ID (priority)", with the tier that served a call, or else the one that was asked for."""
        places = [place for place in (response, (response or {}).get("usage"), self._settings.fields) if place]
        tiers = [next((str(place[field]) for place in places if place.get(field)), "default") for field in _TIERS]
        special = ", ".join(tier for tier in tiers if tier not in _STANDARD)
        return f"{self.name} ({special})" if special else self.name

    def check(self) -> None:
        """Raise `ConfigError` for what would make every call fail."""
        self._check_model()
        if self._client is None:
            self._url()
            self._key()
        self._sdk  # noqa: B018

    async def aclose(self) -> None:
        """Close this loop's connections. A client that was passed in is left to its owner."""
        await self._clients.aclose()

    @abstractmethod
    def _new_client(self) -> Any: ...

    @abstractmethod
    def _check_model(self) -> None:
        """Refuse an id or a setting that the provider is known to refuse."""

    @cached_property
    def _sdk(self) -> Any:
        return require(self._package, self._package)

    def _check_client(self, client: Any, alone: bool) -> None:
        packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
        if self._package not in packages or not inspect.iscoroutinefunction(getattr(client, "post", None)):
            raise ConfigError(f"client must be an async client of the {self._package} package, not {type(client)}.")
        if not alone:
            raise ConfigError("A ready client has its own key and URL. Leave out api_key and base_url.")

    def _url(self) -> str:
        if self._client is not None:
            return str(self._client.base_url)
        url = (self._base_url or os.environ.get(self._url_variable, "")).strip() or self._default_url
        if not url.startswith(("http://", "https://")) or not wire.host_of(url):
            source = "base_url" if self._base_url else self._url_variable
            raise ConfigError(f"Set {source} to the server's URL, beginning with https:// or http://.")
        return url

    def _given_key(self) -> str:
        keys = (self._api_key, getattr(self._client, "api_key", None), *map(os.environ.get, self._key_variables))
        return next((key.strip() for key in keys if isinstance(key, str) and key.strip()), "")

    def _key(self) -> str:
        key, variable = self._given_key(), self._key_variables[0]
        if not key:
            raise ConfigError(f"'{self.name}' needs a key. Set {variable}, or change {self._argument}.")
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"The key for '{self.name}' holds a character that no key has. Check {variable}.")
        return key

    def _checked_client(self) -> Any:
        self.check()
        return self._new_client()

    def _quote(self, text: Json) -> str:
        token = getattr(self._client, "auth_token", None)
        in_headers = secrets_in(self._settings.options.get("headers", {}))
        return shorten(scrub(" ".join(str(text).split()), self._given_key(), token, *in_headers), 500)
