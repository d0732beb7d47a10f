"""A conversation only grows, so each request translates just the messages that it adds."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from planner_core.core.memo import Memo
from planner_core.core.messages import Message, ToolSpec
from planner_core.core.values import Object
from planner_core.providers.aliases import parameter_aliases, renamed

_GO_ON = Message("user", "Continue.")


@dataclass
class _Kept:
    # The messages, the aliases of parameters, and what was sent.
    conversation: tuple[list[weakref.ref[Message]], dict[str, str], list[Object]] | None = None


class Translation:
    """Messages in one wire format. `add` puts one more into the list; it may replace an item, but not change one.

    Providers want every reply, the next one too, to follow a user's or a tool's message. One is put in if need be.
    A conversation's translation is kept with its last message, and so goes when the conversation does.
    """

    def __init__(self, add: Callable[[list[Object], Message], None]) -> None:
        self._add = add
        self._kept_with: Memo[Message, _Kept] = Memo(lambda _: _Kept())

    def __call__(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> list[Object]:
        references, aliases = list(map(weakref.ref, messages)), parameter_aliases(tools)
        done, sent = 0, []
        for end in range(len(messages), 0, -1):
            kept = self._kept_with(messages[end - 1])
            if (earlier := kept.conversation) and earlier[:2] == (references[:end], aliases):
                done, sent, kept.conversation = end, [*earlier[2]], None
                break
        for place, message in enumerate(messages[done:], done):
            if message.role == "assistant":
                self._prompt_reply(sent, messages, place)
            if aliases and message.tool_calls:
                calls = tuple(replace(call, args=renamed(call.args, aliases)) for call in message.tool_calls)
                message = replace(message, tool_calls=calls)
            self._add(sent, message)
        if messages:
            self._kept_with(messages[-1]).conversation = references, aliases, sent
        sent = [*sent]
        self._prompt_reply(sent, messages, len(messages))
        return sent

    def _prompt_reply(self, sent: list[Object], messages: Sequence[Message], place: int) -> None:
        if not place or messages[place - 1].role == "assistant":
            self._add(sent, _GO_ON)
