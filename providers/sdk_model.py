"""A hosted model: where it connects, as whom, and what a call does about a fault. A subclass is a wire format."""

from __future__ import annotations

import asyncio
import inspect
import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

from planner_core.core.clients import Clients
from planner_core.core.errors import ConfigError, ProviderError, describe, require, scrub, secrets_in, without_secrets
from planner_core.core.messages import Reply, Request
from planner_core.core.retry import retry_after
from planner_core.core.usage import Tokens
from planner_core.core.values import Json, Object, fingerprint, loads, shorten
from planner_core.providers import media, wire
from planner_core.providers.faults import OPTIONAL_PARTS, Rejection, UnknownModelError
from planner_core.providers.pace import Pace
from planner_core.providers.settings import Settings
from planner_core.providers.wire import OnText

# Fields of a request, a response or its usage that can change the price, and their values that do not.
_TIERS = ("service_tier", "speed", "inference_geo")
_STANDARD = {"auto", "default", "standard", "standard_only", "on_demand", "global", "not_available"}
_WAS_CUT = (
    "'{name}' counted far fewer tokens than it was sent: the server cut the prompt to fit its context, so the reply "
    "is not used. For Ollama, raise OLLAMA_CONTEXT_LENGTH on the server, or num_ctx in the Modelfile."
)
_OWN_SETTINGS = "or give each model its own: an adapter from planner_core.providers takes settings=."
_SEE_SETTINGS = (
    " If the model cannot see, give it the setting vision=False, or vision='images' if it takes no PDF. "
    "Large images are shrunk if the 'images' extra is installed."
)


class SdkModel(ABC):
    """Building one imports no SDK and reads no key, so a replay needs neither."""

    _provider: ClassVar[str]
    _package: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _url_variable: ClassVar[str]
    _default_url: ClassVar[str]
    _path: ClassVar[str]
    _for_a_stream: ClassVar[Object] = {}  # fields of the body
    _longest_unstreamed: ClassVar[float] = math.inf  # in tokens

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
            packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
            if self._package not in packages or not inspect.iscoroutinefunction(getattr(client, "post", None)):
                raise ConfigError(f"client must be an async client of the {self._package} package, not {type(client)}.")
            if (api_key, base_url) != (None, None):
                raise ConfigError("A ready client has its own key and URL. Leave out api_key and base_url.")
        self.model_id = model_id
        self.name = f"{self._provider}:{model_id}"
        self._argument = f"the id given to {type(self).__name__}"
        self._settings = Settings(settings)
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
        if refused := self._refused_settings() & self._settings.fields.keys():
            raise ConfigError(f"'{self.name}' refuses '{min(refused)}'. Remove it from model_settings, {_OWN_SETTINGS}")
        if self._client is None:
            self._url()
            self._key()
        self._sdk  # noqa: B018

    async def aclose(self) -> None:
        """Close this loop's connections. A client that was passed in is left to its owner."""
        await self._clients.aclose()

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        return await self._pace.send(request, partial(self._attempt, request, on_text))

    @property
    def is_waiting(self) -> bool:
        """Whether a call would now have to wait, because the server asked for that."""
        return self._pace.is_waiting

    # What a wire format fills in.

    @abstractmethod
    def _new_client(self) -> Any: ...

    @abstractmethod
    def _refused_settings(self) -> set[str]: ...

    @abstractmethod
    def _body(self, request: Request, loose: bool) -> Object: ...

    @abstractmethod
    def _add_event(self, response: Object, event: Object) -> str | None:
        """Build up the response that an unstreamed request gets. Gives the new text, or None for a keep-alive."""

    @abstractmethod
    def _reply(self, response: Object, request: Request) -> Reply: ...

    @abstractmethod
    def _tokens(self, usage: Json) -> Tokens: ...

    # Where it connects.

    @cached_property
    def _sdk(self) -> Any:
        return require(self._package, self._package)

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
        in_headers = secrets_in(self._settings.options["headers"])
        return shorten(without_secrets(scrub(" ".join(str(text).split()), self._given_key(), token, *in_headers)), 500)

    # One call.

    async def _attempt(self, request: Request, on_text: OnText | None) -> Reply:
        """Send the request, and again without each optional part that the server objects to."""
        omitted = {*self._refused_parts.get(_demands(request), ())} if self._refused_parts else set()
        # Such a client renews its token after a 401, but leaves sending it to its own retries, which are off.
        may_renew, notes = getattr(self._client, "custom_auth", None) is not None, list[str]()
        while True:
            seen, body, warnings = await self._draft(request, omitted, on_text)
            try:
                reply = await self._ask(seen, body, on_text)
                break
            except Rejection as error:
                rejection = error  # dealt with outside the handler, so that no failure has a link to a quoted key
            if rejection.status == 401 and may_renew:
                may_renew = False
                continue
            for part in filter(rejection.is_about, OPTIONAL_PARTS):
                if (await self._draft(request, omitted | {part}, on_text))[1] != body:
                    omitted.add(part)
                    break
            else:
                failure = self._explain(rejection, request)
                failure.tokens = rejection.tokens
                raise failure
            if part == "files":
                notes.append(f"'{self.name}' refused a file ({self._quote(rejection.message)}).{_SEE_SETTINGS}")
        if lasting := omitted & {"format", "stream_options"}:  # the others are about one conversation
            self._refused_parts[_demands(request)] = lasting
        return replace(reply, warnings=[*notes, *warnings]) if warnings else reply

    async def _draft(
        self, request: Request, omitted: set[str], on_text: OnText | None
    ) -> tuple[Request, Object, list[str]]:
        """The request as this model sees it, its body, and a warning for each file that it does not get."""
        vision = self._settings.vision
        request, warnings = await media.as_seen(request, self.name, vision, sees_results="files" not in omitted)
        if "signatures" in omitted:
            request = replace(request, messages=[replace(message, raw=None) for message in request.messages])
        body = self._body(request, "format" in omitted)
        if on_text or (self._settings.max_tokens or 0) > self._longest_unstreamed:
            body = {**self._for_a_stream, **body, "stream": True}
        return request, wire.without(body, *omitted & {"stream_options"}), warnings

    async def _ask(self, request: Request, body: Object, on_text: OnText | None) -> Reply:
        response: Json = {}
        try:
            response = await self._exchange(body, response, on_text)
            reply = self._read(response, request)
            if wire.seems_cut(request, reply.tokens.input_tokens):
                raise ProviderError(_WAS_CUT.format(name=self.name), too_long=True)
            return reply
        except (ProviderError, Rejection) as error:  # a reply that is of no use is charged for all the same
            usage = response.get("usage") if isinstance(response, dict) else None
            error.tokens = self._tokens(usage) if usage else None
            raise

    def _read(self, response: Json, request: Request) -> Reply:
        if isinstance(response, dict) and response.get("error"):
            raise Rejection(response)
        try:
            reply = self._reply(response, request)
            return replace(reply, model=self.billed_as(response), served_by=str(response.get("model") or "") or None)
        except (LookupError, TypeError, AttributeError, json.JSONDecodeError):
            raise ProviderError(
                f"'{self.name}' sent {'an HTML page' if _is_html(response) else 'something else'} in place of a "
                f"model's reply. Check {self._url_variable} and any proxy. It was: {self._quote(response)}"
            ) from None

    async def _exchange(self, body: Object, streamed: Object, on_text: OnText | None) -> Json:
        """The response. That of a stream is built up in `streamed`, where it is also found after a fault."""
        client = self._client or await self._clients.get(self._checked_client)
        # The SDK's own time-out starts again at every byte, and a stuck server may send keep-alives for ever.
        seconds = self._settings.options.get("timeout") or getattr(client.timeout, "read", client.timeout)
        try:
            async with asyncio.timeout(seconds) as timer:
                if not body.get("stream"):
                    return await self._post(client, body)
                events = await self._post(client, body, stream=True, stream_cls=self._sdk.AsyncStream[object])
                async with events:
                    content_type = events.response.headers.get("content-type", "")
                    if content_type.startswith(("text/html", "application/json")):  # not a stream after all
                        await events.response.aread()
                        return events.response.json() if "json" in content_type else events.response.text
                    async for event in events:
                        text = self._add_event(streamed, event) if isinstance(event, dict) else None
                        if text is not None and seconds and not timer.expired():
                            timer.reschedule(asyncio.get_running_loop().time() + seconds)
                        if text and on_text:
                            on_text(text)
            if streamed:
                return streamed
            raise wire.ended_early()
        except TimeoutError:
            fault = f"timed out: it sent nothing of a reply for {seconds} s (the 'timeout' setting)"
        except self._sdk.APIConnectionError as error:
            where = urlsplit(self._url()).netloc.rpartition("@")[2]
            fault = f"got no reply from {where} ({self._quote(describe(error.__cause__ or error))})"
        except self._sdk.APIStatusError as error:
            raise Rejection(error.body, error.status_code, error.response.headers) from None
        except self._sdk.APIError as error:
            raise Rejection(error.body or error.message) from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            if _is_html(page := getattr(error, "doc", None)):
                return page
            fault = "sent JSON that is cut off or not valid"
        raise ProviderError(f"'{self.name}' {fault}.", retryable=True)

    async def _post(self, client: Any, body: Object, **streaming: Any) -> Any:
        """`post` skips the SDK's typed conversions, which cost more CPU than all the rest of a call."""
        options = {**self._settings.options, "max_retries": 0}
        if self._package == "openai":
            options["security"] = {"bearer_auth": True}  # never the admin key
        post = partial(client.post, self._path, cast_to=object, options=options, **streaming)
        if self._client is None:
            return await post(content=wire.encode(body))
        # A cloud platform's client moves the model from the body into the URL, and so needs it as a dict.
        return await post(body=loads(wire.encode(body).decode()))

    def _explain(self, rejection: Rejection, request: Request) -> ProviderError:
        status = rejection.status
        said = f"The server said{f' (HTTP {status})' if status else ''}: {self._quote(rejection.message)}"
        if rejection.about_model:
            cure = f"It may be retired or misspelt. Change {self._argument} to a current model id."
            return UnknownModelError(f"The model '{self.name}' was not found. {cure} {said}", status=status)
        if rejection.is_about("files") and any(sent.attachments for sent in request.messages):
            said += _SEE_SETTINGS
        if rejection.needs_responses and self._path == "/chat/completions":
            said = f"It needs the Responses API. Change {self._argument} to 'openai-responses:{self.model_id}'. {said}"
        if cause := rejection.lasting_cause(self._key_variables[0]):
            message = f"'{self.name}' failed. {cause} {said}"
            return ProviderError(message, status=status, too_long=rejection.too_long, refused=rejection.refused)
        wait, advice = retry_after(rejection.headers), ""
        if wait:
            advice = f" Try again in {wait:.0f} s."
        elif status == 400 and (named := [name for name in self._settings.fields if name in rejection.message]):
            advice = f" Check '{named[0]}' in model_settings."
        message = f"'{self.name}' failed.{advice} {said}"
        return ProviderError(message, retryable=rejection.passing, retry_after=wait, status=status)


def _is_html(response: Json) -> bool:
    return isinstance(response, str) and response.lstrip().startswith("<")


def _demands(request: Request) -> str:
    """What a server may refuse about a request. One odd schema must not cost the others theirs."""
    return fingerprint(request.schema, request.tool_choice)
