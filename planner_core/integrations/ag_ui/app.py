"""The ASGI app: one POST in, one stream of events out."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ag_ui.core import RunAgentInput
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError
from starlette import requests
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Router
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocketClose

from planner_core.agents.base import BaseAgent
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError
from planner_core.integrations.ag_ui.interrupts import User, faults_in
from planner_core.integrations.ag_ui.runs import ClientRun
from planner_core.integrations.ag_ui.stream import Stream

HEARTBEAT_SECONDS = 15  # proxies close a stream that has been silent for long
_STREAM_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


@dataclass(frozen=True, repr=False)  # it holds credentials
class Request:
    """What `authenticate` gets. `scope` is the ASGI scope, where middleware leaves a session or a user."""

    scope: Scope

    @cached_property
    def headers(self) -> Mapping[str, str]:
        """By their names in lower case. The values of a repeated header are joined, so that neither wins."""
        values: dict[str, list[str]] = {}
        for name, value in self.scope["headers"]:
            values.setdefault(name.decode("latin-1").lower(), []).append(value.decode("latin-1"))
        return {name: ("; " if name == "cookie" else ", ").join(each) for name, each in values.items()}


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
        self._router = Router(default=self._serve, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    async def aclose(self) -> None:
        """Wait for the runs that are under way, then close the agent."""
        while self._runs:
            await asyncio.wait(self._runs)
        await self._agent.aclose()

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await self.aclose()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(ClientDisconnect):
            run = await self._admit(scope, receive) if scope["type"] == "http" else WebSocketClose()
            if not isinstance(run, ClientRun):
                return await run(scope, receive, send)
            # A task of its own, which outlives this request: a closed tab must not stop a turn between two payments.
            self._runs.add(work := asyncio.create_task(run.carry_out()))
            work.add_done_callback(self._runs.discard)
            try:
                await StreamingResponse(_events(run), 200, _STREAM_HEADERS, "text/event-stream")(scope, receive, send)
            finally:
                run.leave()

    async def _admit(self, scope: Scope, receive: Receive) -> ClientRun | JSONResponse:
        if scope["method"] != "POST":
            return _refusal(405, "Send an AG-UI run with POST.")
        if (user := await awaited(self._authenticate(request := Request(scope)))) is None:
            return _refusal(401, "The request is not authenticated.")
        if not isinstance(user, User):
            raise ConfigError(f"authenticate must return an ag_ui.User or None, not {type(user).__name__}.")
        # Another site's page can post a form with the user's cookies, but not with this type.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _refusal(415, "The Content-Type must be application/json.")
        body, most = bytearray(), self._max_body_bytes
        async for chunk in requests.Request(scope, receive).stream():
            body += chunk
            if len(body) > most:
                return _refusal(413, f"The body is over {most:,} bytes. Send less: only the last message is needed.")
        try:
            given = RunAgentInput.model_validate_json(body)
            return ClientRun(self._agent, user, given, Stream(given, self._show_calls, most))
        except ValidationError as error:
            return _refusal(400, f"The body is not a RunAgentInput: {faults_in(error)}")
        except ConfigError as error:
            return _refusal(400, str(error))


def _refusal(status: int, why: str) -> JSONResponse:
    return JSONResponse({"error": why}, status, {"allow": "POST"})


async def _events(run: ClientRun) -> AsyncIterator[str]:
    encode, is_over = EventEncoder().encode, False
    while not is_over:
        try:
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                await run.stream.has_news.wait()
            text, is_over = "".join(map(encode, run.stream.take())), run.stream.is_over
        except TimeoutError:
            text = ":\n\n"
        yield text
