"""A model that says what it is told to."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Any

from planner_core.core.awaiting import awaited
from planner_core.core.errors import ProviderError
from planner_core.core.messages import Reply, Request, ToolCall
from planner_core.core.usage import Tokens
from planner_core.core.values import dumps, shorten, to_value
from planner_core.plan.graph import Plan
from planner_core.plan.programs import tagged

_DECISION = re.compile(r'"(steps|answer)"\s*:')


class ScriptedModel:
    """Replies from a list, in the order that requests arrive, or from a function (sync or async) of the request.

    A reply is a `str` (an answer, in any role), a `Plan`, a `ToolCall` or a list of them, a dict or pydantic model
    (sent as JSON), a `Reply` (sent as it is), or an exception to raise. Token counts are a quarter of the characters.
    """

    def __init__(self, replies: Iterable[Any] | Callable[[Request], Any], *, name: str = "scripted") -> None:
        self.name = name
        self.requests: list[Request] = []
        self._script = replies if callable(replies) else deque(replies)

    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        self.requests.append(request)
        if callable(self._script):
            given = await awaited(self._script(request))
        elif self._script:
            given = self._script.popleft()
        else:
            # Most often its last reply was refused, and this request says why.
            told = f" It was told: {shorten(request.messages[-1].content, 400)}" if request.messages else ""
            raise ProviderError(
                f"The script has no reply left for request {len(self.requests)} ({request.role}).{told}"
            )
        if isinstance(given, BaseException) or (isinstance(given, type) and issubclass(given, BaseException)):
            raise given
        reply = given if isinstance(given, Reply) else _counted(request, _reply(request, given))
        if on_text is not None:
            for piece in re.findall(r"\s*\S+|\s+", reply.text):
                on_text(piece)
        return reply


def _reply(request: Request, given: Any) -> Reply:
    if isinstance(given, ToolCall):
        given = [given]
    if isinstance(given, list) and given and all(isinstance(call, ToolCall) for call in given):
        return Reply(tool_calls=given)
    if isinstance(given, Plan) and given.code is not None:
        return Reply(tagged(given.code))
    if not isinstance(given, str):
        return Reply(dumps(given.to_value() if isinstance(given, Plan) else to_value(given)))
    deciding = request.role in ("planner", "replanner") and "answer" in (request.schema or {}).get("properties", ())
    return Reply(dumps({"answer": given}) if deciding and not _DECISION.search(given) else given)


def _counted(request: Request, reply: Reply) -> Reply:
    read = len(request.system) + sum(map(len, map(attrgetter("content"), request.messages)))
    written = len(reply.text) + sum(len(call.name) + len(str(call.args)) for call in reply.tool_calls)
    return replace(reply, tokens=Tokens(read // 4 + 1, written // 4 + 1, 0, 0, 0))
