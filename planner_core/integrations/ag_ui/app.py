"""The ASGI app: one POST in, one stream of events out."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeAlias

from ag_ui.core import RunAgentInput
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError

from planner_core.agents.base import BaseAgent
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError
from planner_core.integrations.ag_ui.interrupts import User, faults_in
from planner_core.integrations.ag_ui.runs import ClientRun
from planner_core.integrations.ag_ui.stream import Stream

Packet: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Packet]]
Send: TypeAlias = Callable[[Packet], Awaitable[None]]

HEARTBEAT_SECONDS = 15  # proxies close a stream that has been silent for long
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


@dataclass(frozen=True, repr=False)  # it holds credentials
class Request:
    """What `authenticate` gets. `scope` is the ASGI scope, where middleware leaves a session or a user."""

    scope: Packet

    @cached_property
    def headers(self) -> Mapping[str, str]:
        """By their names in lower case. The values of a repeated header are joined, so that neither wins."""
        values: dict[str, list[str]] = {}
        for name, value in self.scope["headers"]:
            values.setdefault(name.decode("latin-1").lower(), []).append(value.decode("latin-1"))
        return {name: ("; " if name == "cookie" else ", ").join(each) for name, each in values.items()}


class _BadRequest(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class App:
    """Serves an agent to AG-UI clients. `authenticate` gives a request's `User`, or None to refuse it.

    With `show_calls`, users see each tool call's arguments and output, and not only the calls that they may decide.
    """

    def __init__(
        self,
        agent: BaseAgent[Any],
        *,
        authenticate: Callable[[Request], User | Awaitable[User | None] | None],
        show_calls: bool = False,
        max_body_bytes: int = 32_000_000,
    ) -> None:
        if not isinstance(agent, BaseAgent):
            raise ConfigError(f"agent must be an Agent or a PlanAndExecuteAgent, not {type(agent).__name__}.")
        if not callable(authenticate):
            raise ConfigError("authenticate must be a function that gives a request's User, or None to refuse it.")
        if not isinstance(show_calls, bool):
            raise ConfigError(f"show_calls must be True or False, got {show_calls!r:.80}.")
        if type(max_body_bytes) is not int or max_body_bytes < 1:
            raise ConfigError(f"max_body_bytes must be a whole number above 0, got {max_body_bytes!r:.80}.")
        self._agent, self._authenticate = agent, authenticate
        self._show_calls, self._max_body_bytes = show_calls, max_body_bytes
        self._runs: set[asyncio.Task[None]] = set()

    async def __call__(self, scope: Packet, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await self._serve(Request(scope), receive, send)

    async def aclose(self) -> None:
        """Wait for the runs that are under way, then close the agent."""
        while self._runs:
            await asyncio.wait(self._runs)
        await self._agent.aclose()

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})

    async def _serve(self, request: Request, receive: Receive, send: Send) -> None:
        try:
            run = await self._admit(request, receive)
        except _BadRequest as error:
            headers = [(b"content-type", b"application/json"), (b"allow", b"POST")]
            await send({"type": "http.response.start", "status": error.status.value, "headers": headers})
            await send({"type": "http.response.body", "body": json.dumps({"error": str(error)}).encode()})
            return
        # A task of its own, which outlives this request: a closed tab must not stop a turn between two payments.
        work = asyncio.create_task(run.carry_out())
        self._runs.add(work)
        work.add_done_callback(self._runs.discard)
        watch = asyncio.create_task(_notice_leaving(run, receive))
        try:
            with contextlib.suppress(OSError):  # how some servers say that the client has left
                await _relay(run, send)
        finally:
            watch.cancel()
            run.leave()

    async def _admit(self, request: Request, receive: Receive) -> ClientRun:
        if request.scope["method"] != "POST":
            raise _BadRequest(HTTPStatus.METHOD_NOT_ALLOWED, "Send an AG-UI run with POST.")
        if (user := await awaited(self._authenticate(request))) is None:
            raise _BadRequest(HTTPStatus.UNAUTHORIZED, "The request is not authenticated.")
        if not isinstance(user, User):
            raise ConfigError(f"authenticate must return an ag_ui.User or None, not {type(user).__name__}.")
        # Another site's page can post a form with the user's cookies, but not with this type.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise _BadRequest(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "The Content-Type must be application/json.")
        try:
            given = RunAgentInput.model_validate_json(await self._body(receive))
            return ClientRun(self._agent, user, given, Stream(given, self._show_calls, self._max_body_bytes))
        except ValidationError as error:
            raise _BadRequest(HTTPStatus.BAD_REQUEST, f"The body is not a RunAgentInput: {faults_in(error)}") from None
        except ConfigError as error:
            raise _BadRequest(HTTPStatus.BAD_REQUEST, str(error)) from None

    async def _body(self, receive: Receive) -> bytearray:
        body = bytearray()
        while (packet := await receive())["type"] == "http.request":
            body += packet.get("body", b"")
            if len(body) > self._max_body_bytes:
                why = f"The body is over {self._max_body_bytes:,} bytes. Send less: only the last message is needed."
                raise _BadRequest(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, why)
            if not packet.get("more_body"):
                return body
        raise _BadRequest(HTTPStatus.BAD_REQUEST, "The body was cut off.")


async def _notice_leaving(run: ClientRun, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    run.leave()


async def _relay(run: ClientRun, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
    encode, is_over = EventEncoder().encode, False
    while not (is_over or run.client_has_left):
        try:
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                await run.stream.has_news.wait()
            text, is_over = "".join(map(encode, run.stream.take())), run.stream.is_over
        except TimeoutError:
            text = ":\n\n"
        if text:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": not is_over})
