"""One call to a hosted model: sending, falling back and errors. A subclass is a wire format."""

from __future__ import annotations

import asyncio
import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol
from urllib.parse import urlsplit

from planner_core.core.errors import ProviderError, describe
from planner_core.core.messages import Reply, Request
from planner_core.core.retry import retry_after
from planner_core.core.usage import Tokens
from planner_core.core.values import Json, Object, fingerprint
from planner_core.providers import media, wire
from planner_core.providers.faults import OPTIONAL_PARTS, Rejection, UnknownModelError
from planner_core.providers.sdk_client import SdkClient

OnText = Callable[[str], None]

_WAS_CUT = (
    "'{name}' counted far fewer tokens than it was sent: the server cut the prompt to fit its context, so the reply "
    "is not used. For Ollama, raise OLLAMA_CONTEXT_LENGTH on the server, or num_ctx in the Modelfile."
)
_SEE_SETTINGS = (
    " If the model cannot see, give it the setting vision=False, or vision='images' if it takes no PDF. "
    "Large images are shrunk if the 'images' extra is installed."
)


class Stream(Protocol):
    """Puts a stream's events together into the response that an unstreamed request would have had."""

    @property
    def usage(self) -> Object | None:
        """What has been reported so far."""

    def add(self, event: Object, /) -> str | None:
        """Take an event, and return the text that it adds, or None if it only keeps the connection alive."""

    def response(self) -> Object: ...


class _Draft(NamedTuple):
    """A request that is ready to send."""

    request: Request
    body: Object
    stream: Stream | None
    warnings: list[str]


class SdkModel(SdkClient):
    """A model behind an official SDK."""

    _path: ClassVar[str]

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        return await self._pace.send(request, partial(self._attempt, request, on_text))

    @property
    def is_waiting(self) -> bool:
        """Whether a call would now have to wait, because the server asked for that."""
        return self._pace.is_waiting

    # What a wire format fills in.

    @abstractmethod
    def _body(self, request: Request, loose: bool) -> Object: ...

    @abstractmethod
    def _reply(self, response: Object, request: Request) -> Reply: ...

    @abstractmethod
    def _stream(self, body: Object) -> Stream:
        """Make the body ask for a stream, and return what will read it."""

    @abstractmethod
    def _tokens(self, usage: Json) -> Tokens: ...

    @property
    def _must_stream(self) -> bool:
        return False

    def _cure(self, rejection: Rejection) -> str | None:
        """What to do about a fault that no retry mends."""
        return rejection.lasting_cause(self._key_variables[0])

    # One call.

    async def _attempt(self, request: Request, on_text: OnText | None) -> Reply:
        """Send the request, and again without each optional part that the server objects to."""
        omitted = {*self._refused_parts.get(_demands(request), ())} if self._refused_parts else set()
        # Such a client renews its token after a 401, but leaves sending it to its own retries, which are off.
        may_renew, notes = getattr(self._client, "custom_auth", None) is not None, list[str]()
        while True:
            draft = await self._draft(request, omitted, on_text)
            try:
                reply = await self._ask(draft, on_text)
                break
            except Rejection as error:
                rejection = error  # dealt with outside the handler, so that no failure has a link to a quoted key
            if rejection.status == 401 and may_renew:
                may_renew = False
                continue
            for part in filter(rejection.is_about, OPTIONAL_PARTS):
                if (await self._draft(request, omitted | {part}, on_text)).body != draft.body:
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
        return replace(reply, warnings=[*notes, *draft.warnings]) if draft.warnings else reply

    async def _draft(self, request: Request, omitted: set[str], on_text: OnText | None) -> _Draft:
        vision = self._settings.vision
        request, warnings = await media.as_seen(request, self.name, vision, sees_results="files" not in omitted)
        if "signatures" in omitted:
            request = replace(request, messages=[replace(message, raw=None) for message in request.messages])
        body = self._body(request, "format" in omitted)
        stream = self._stream(body) if on_text or self._must_stream else None
        if "stream_options" in omitted:
            body.pop("stream_options", None)
        return _Draft(request, body, stream, warnings)

    async def _ask(self, draft: _Draft, on_text: OnText | None) -> Reply:
        (request, body, stream, _), response = draft, None
        try:
            response = await self._exchange(body, stream, on_text)
            reply = self._read(response, request)
            if wire.seems_cut(request, reply.tokens.input_tokens):
                raise ProviderError(_WAS_CUT.format(name=self.name), too_long=True)
            return reply
        except (ProviderError, Rejection) as error:  # a reply that is of no use is charged for all the same
            usage = response.get("usage") if isinstance(response, dict) else stream and stream.usage
            error.tokens = self._tokens(usage) if usage else None
            raise

    def _read(self, response: Json, request: Request) -> Reply:
        if isinstance(response, dict) and response.get("error"):
            raise Rejection(response)
        try:
            reply = self._reply(response, request)
            return replace(reply, model=self.billed_as(response), served_by=str(response.get("model") or "") or None)
        except (LookupError, TypeError, AttributeError):
            raise ProviderError(
                f"'{self.name}' sent {'an HTML page' if _is_html(response) else 'something else'} in place of a "
                f"model's reply. Check {self._url_variable} and any proxy. It was: {self._quote(response)}"
            ) from None

    async def _exchange(self, body: Object, stream: Stream | None, on_text: OnText | None) -> Json:
        client = self._client or await self._clients.get(self._checked_client)
        # The SDK's own time-out starts again at every byte, and a stuck server may send keep-alives for ever.
        seconds = self._settings.options.get("timeout") or getattr(client.timeout, "read", client.timeout)
        try:
            async with asyncio.timeout(seconds) as timer:
                if stream is None:
                    return await self._post(client, body)

                def take(event: Object) -> None:
                    if (text := stream.add(event)) is not None and seconds and not timer.expired():
                        timer.reschedule(asyncio.get_running_loop().time() + seconds)
                    if text and on_text:
                        on_text(text)

                unstreamed = await self._read_stream(client, body, take)
            return stream.response() if unstreamed is None else unstreamed
        except TimeoutError:
            fault = f"timed out: it sent nothing of a reply for {seconds} s (the 'timeout' setting)"
        except self._sdk.APIConnectionError as error:
            where = urlsplit(self._url()).netloc.rpartition("@")[2]
            fault = f"got no reply from {where} ({self._quote(describe(error.__cause__ or error))})"
        except self._sdk.APIStatusError as error:
            raise Rejection(error.body, error.status_code, error.response.headers) from None
        except self._sdk.APIError as error:
            raise Rejection(error.body or error.message) from None
        except json.JSONDecodeError as error:
            if _is_html(error.doc):
                return error.doc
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
        try:
            return await post(body=body)  # a cloud platform's client moves the model from the body into the URL
        except UnicodeEncodeError:  # nothing was sent
            return await post(body=json.loads(wire.encode(body)))

    async def _read_stream(self, client: Any, body: Object, take: Callable[[Object], None]) -> Json:
        """Hand over each event. If the server sent a whole response instead, return that."""
        async with await self._post(client, body, stream=True, stream_cls=self._sdk.AsyncStream[object]) as events:
            content_type = events.response.headers.get("content-type", "")
            if content_type.startswith(("text/html", "application/json")):  # not a stream after all
                await events.response.aread()
                return events.response.json() if "json" in content_type else events.response.text
            async for event in events:
                take(event)
        return None

    def _explain(self, rejection: Rejection, request: Request) -> ProviderError:
        status = rejection.status
        said = f"The server said{f' (HTTP {status})' if status else ''}: {self._quote(rejection.message)}"
        if rejection.about_model and not rejection.too_long:
            cure = f"It may be retired or misspelt. Change {self._argument} to a current model id."
            return UnknownModelError(f"The model '{self.name}' was not found. {cure} {said}", status=status)
        if rejection.is_about("files") and any(sent.attachments for sent in request.messages):
            said += _SEE_SETTINGS
        if cause := self._cure(rejection):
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
