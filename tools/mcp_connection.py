"""A connection to an MCP server, which tells a call that never ran from one whose answer was lost."""

import asyncio
import contextlib
import contextvars
import os
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qsl

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp_types.methods import validate_server_result

from planner_core.core.errors import ConfigError, InDoubtError, RefusedError, SignInError, describe, scrub, secrets_in
from planner_core.core.validation import schema_validator
from planner_core.core.values import Object, dumps, shorten

MAX_PAGES = 200

_SIGN_IN = -32042
# No such method, bad parameters, and the protocol's own four. A tool can raise any of them half way through its work.
_DECLINED = (-32601, -32602, -32020, -32021, -32022, _SIGN_IN)
_TURNED_AWAY = (401, 403, 404, 405, 406, 407, 413, 415, 429)  # HTTP statuses that come before any tool runs
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)

# The SDK hides HTTP statuses, but sends each request in its caller's context. So a hook can collect them here.
_responses: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("responses")


class _SessionLostError(RefusedError):
    """The call was not taken, since the server has exited or no longer knows the session."""


class _Session(NamedTuple):
    client: Any
    incoming: Any  # the stream of the server's messages
    listing: list[Any]
    closing: asyncio.Event  # set to end the session, and once it has ended


class Connection:
    def __init__(self, server: Any, env: Mapping[str, str], headers: Mapping[str, str], timeout: float) -> None:
        self.url = server if isinstance(server, str) and server.startswith(("http://", "https://")) else None
        if self.url is None:
            server = shlex.split(server) if isinstance(server, str) else server
            if not isinstance(server, list | tuple) or not server:
                raise ConfigError("An MCP server is a URL, or a command such as ['python', 'server.py'].")
            self._command = [os.fspath(word) for word in server]
        if env if self.url else headers:
            raise ConfigError("env is for an MCP server that is a command, and headers for one that is a URL.")
        self._env, self._headers, self.timeout = dict(env), dict(headers), timeout
        query = (self.url or "").partition("?")[2]
        secrets = [query, *secrets_in(dict(parse_qsl(query))), *secrets_in(env), *secrets_in(headers)]
        self.scrub: Callable[[str], str] = lambda text: scrub(text, *secrets)
        self._loop = asyncio.get_running_loop()
        self._holders: dict[asyncio.Task[None], asyncio.Event] = {}  # of the open sessions, each with its `closing`
        self._current: _Session | None = None
        self._renewing = asyncio.Lock()

    async def open(self) -> list[Any]:
        """Begin a session, and list the tools."""
        ready, closing = asyncio.Future[_Session](), asyncio.Event()
        # The SDK must be left in the task that entered it, and would wrap the caller's own exceptions in groups.
        self._holders[holder := asyncio.create_task(self._hold(ready, closing))] = closing
        holder.add_done_callback(self._holders.pop)
        ready.add_done_callback(lambda _: ready.cancelled() and holder.cancel())
        session = await ready
        self._current = None if closing.is_set() else session
        return session.listing

    async def aclose(self) -> None:
        self._current = None
        for closing in self._holders.values():
            closing.set()
        await asyncio.gather(*map(asyncio.shield, self._holders), return_exceptions=True)

    async def call(self, name: str, arguments: Object) -> Any:
        """The server's result. A call that a lost session kept from running is sent once more, in a new one."""
        session = self._current
        with contextlib.suppress(_SessionLostError):
            return await self._send(name, arguments)
        async with self._renewing:
            if session and self._current is session:
                try:
                    await self.open()
                except ConfigError as error:
                    raise RefusedError(str(error)) from None
                self._loop.call_later(self.timeout, session.closing.set)  # sooner, it could leave a call in doubt
        return await self._send(name, arguments)

    async def _hold(self, ready: asyncio.Future[_Session], closing: asyncio.Event) -> None:
        _responses.set(responses := list[Any]())
        try:
            async with asyncio.timeout(self.timeout) as deadline, contextlib.AsyncExitStack() as stack:
                streams = await stack.enter_async_context(self._transport(stack))
                options: Object = {"read_timeout_seconds": self.timeout, "middleware": [_mend_listing]}
                client = await stack.enter_async_context(mcp.Client(contextlib.nullcontext(streams), **options))
                ready.set_result(_Session(client, streams[0], await _list(client), closing))
                deadline.reschedule(None)
                await closing.wait()
        except Exception as error:
            where = self.url.partition("?")[0] if self.url else self._command[0]
            cure = "Check the URL and its headers" if self.url else "Check that the command runs"
            if not ready.done():
                cause = self._explain(error, responses)
                ready.set_exception(ConfigError(f"Cannot use the MCP server '{where}' ({cause}). {cure}."))
        finally:
            closing.set()

    async def _send(self, name: str, arguments: Object) -> Any:
        if (session := self._current) is None or self._loop is not asyncio.get_running_loop():
            raise RefusedError("The MCP server is not connected. Await the run inside `async with mcp_tools(...)`.")
        if self.url is None:  # a command that has exited must be noticed now: afterwards, it might have taken the call
            await asyncio.sleep(0.001)  # for the end of its output to be read
        if session.closing.is_set() or not (self.url or session.incoming.statistics().open_send_streams):
            raise _SessionLostError("The MCP server has stopped.")
        _responses.set(responses := list[Any]())
        try:
            return await session.client.call_tool(name, arguments)
        except Exception as error:
            failure = self._failure(error, responses)
        raise failure  # outside the handler, so that a refusal does not have a broken connection as its cause

    def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        if self.url is None:
            server = mcp.StdioServerParameters(command=self._command[0], args=self._command[1:], env=self._env)
            return mcp.stdio_client(server, errlog=cast(Any, None))  # `sys.stderr` is not a file in a notebook
        http = httpx2.AsyncClient(headers=self._headers, timeout=self.timeout, event_hooks={"response": [_note]})
        stack.push_async_callback(http.aclose)
        return streamable_http_client(self.url, http_client=http, keep_open_on_network_error=True)

    def _explain(self, error: BaseException, responses: list[Any]) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        last = responses[-1] if responses and responses[-1].is_error else None
        status = f"HTTP {last.status_code} {last.reason_phrase}; " if last else ""
        details = error.data if isinstance(error, mcp.MCPError) else None  # such as a URL at which to sign in
        return self.scrub(status + describe(error) + (f" {shorten(details, 2_000)}" if details else ""))

    def _failure(self, error: Exception, responses: list[Any]) -> Exception:
        reason = self._explain(error, responses)
        asked = dumps(getattr(error, "data", None)) if getattr(error, "code", None) == _SIGN_IN else ""
        if links := tuple(map(self.scrub, re.findall(r'"url":"(https?://[^"]+)"', asked))):
            sign_in = SignInError(f"The MCP server wants a person to open {' and '.join(links)} first: {reason}")
            sign_in.links = links
            return sign_in
        if getattr(error, "code", None) in _DECLINED and not isinstance(error, mcp.SessionNotFoundError):
            return RuntimeError(f"The MCP server declined the call: {reason}")
        if responses and all(response.is_client_error for response in responses):
            last, reason = responses[-1], f"The MCP server refused the call: {reason}"
            # The protocol says 404 for a session that is gone, and many servers say 400.
            is_gone = last.status_code == 404 or (last.status_code == 400 and re.search("(?i)session|initiali", reason))
            if is_gone and "mcp-session-id" in last.request.headers:
                return _SessionLostError(reason)
            return (RefusedError if last.status_code in _TURNED_AWAY else RuntimeError)(reason)
        if not responses and (isinstance(error, _NEVER_SENT) or isinstance(error.__cause__, _NEVER_SENT)):
            return RefusedError(f"The MCP server could not be reached: {reason}")
        return InDoubtError(f"No usable answer came from the MCP server: {reason}")


async def _note(response: Any) -> None:
    if response.request.method == "POST" and not response.is_redirect:
        _responses.get([]).append(response)


async def _list(client: Any) -> list[Any]:
    """Any text is a cursor, even "". The list also ends at a cursor that has come before."""
    specs: dict[str, Any] = {}
    cursors: list[str | None] = [None]
    while len(cursors) <= MAX_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        specs |= {spec.name: spec for spec in page.tools}
        if page.next_cursor in cursors:
            return list(specs.values())
        cursors.append(page.next_cursor)
    raise ValueError(f"its list of tools has more than {MAX_PAGES} pages")


async def _mend_listing(message: Any, send: Any) -> Any:
    """One tool's faulty entry must not cost the others, and the SDK refuses a whole page for it."""
    page = await send(message)
    if message.method != "tools/list" or not isinstance(page.get("tools"), list):
        return page

    def usable(entry: Object) -> Object:
        """The entry, or as much of it as is valid."""
        schema = entry["inputSchema"] if isinstance(entry.get("inputSchema"), dict) else {}
        typed: Object = entry | {"inputSchema": schema | {"type": "object"}}
        for mended in (typed, typed | {"outputSchema": None}):
            with contextlib.suppress(ValueError):
                validate_server_result(message.method, message.context.protocol_version, page | {"tools": [mended]})
                schema_validator(entry["name"], typed["inputSchema"])
                schema_validator(entry["name"], mended.get("outputSchema") or {})
                return mended
        about = str(entry.get("description") or "")
        return {"name": entry["name"], "description": about, "inputSchema": _unchecked(schema)}

    named = [entry for entry in page["tools"] if isinstance(entry, dict) and isinstance(entry.get("name"), str)]
    return page | {"tools": [usable(entry) for entry in named if entry["name"].strip()]}


def _unchecked(schema: Object) -> Object:
    """A faulty schema's fields are only shown, with their defaults, and the server checks them."""
    fields = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    properties = {name: {"description": dumps(field)} for name, field in fields.items()}
    for name in (name for name, field in fields.items() if isinstance(field, dict) and "default" in field):
        properties[name]["default"] = fields[name]["default"]
    return {"type": "object", "properties": properties, "required": [name for name in fields if name in required]}
