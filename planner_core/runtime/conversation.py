"""A conversation with a model, and how it is kept within a budget.

A message is made of fixed text and of excerpts: results, which may be shortened. A shortened excerpt says so, says how
to read on, and becomes a warning. Nothing else is ever cut.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeAlias

from planner_core.core.attachments import Attachment
from planner_core.core.messages import Message, ToolCall
from planner_core.core.prompts import fill
from planner_core.core.sources import NONE, Sources, join
from planner_core.core.tool import Tool
from planner_core.core.values import dumps_quickly

READ_MORE = "read_more"
NOTICE_CHARS = 160


class Excerpt(NamedTuple):
    name: str
    text: str

    def within(self, chars: int, start: int = 0) -> str:
        if len(self.text) - start <= max(chars, NOTICE_CHARS):
            return self.text[start:]
        end = start + max(0, chars - NOTICE_CHARS)
        return (
            f"{self.text[start:end]}... [shortened: {end:,} of {len(self.text):,} characters shown; "
            f'for the rest, call {READ_MORE}(id="{self.name}", start={end})]'
        )


Part: TypeAlias = str | Excerpt


class Fitted(NamedTuple):
    """Messages as they are to be sent. `shortened` are the positions of those that the model has seen longer."""

    messages: list[Message]
    size: int
    cuts: list[str]
    shortened: Sequence[int] = ()


class Conversation:
    """The journal has the first `stored` messages, which end with the reply that is recorded at `last_key`."""

    def __init__(self, history: Iterable[Message] = (), sources: Sources = NONE) -> None:
        self.sources = sources  # of all that the model has read, and so of all that it says
        self.messages: list[Message] = []
        self.stored = 0
        self.last_key: str | None = None
        self.setup_ids: dict[str, str] | None = None
        self.call_ids: set[str] = set()
        self.budget: int | None = None  # what the provider has shown that it takes
        self.is_cut = False
        self.page_chars = 8_000
        self._parts: list[Sequence[Part]] = []  # of each message
        self._size = 0
        for number, message in enumerate(history, 1):
            self.add(message, [Excerpt(f"message {number}", message.content)])

    def add(self, message: Message, parts: Sequence[Part] = (), at: int | None = None) -> None:
        at = len(self.messages) if at is None else at
        self.messages.insert(at, message)
        self._parts.insert(at, parts)
        self._size += _size(message)

    def say(self, *parts: Part, files: Iterable[Attachment] = ()) -> None:
        text = "".join(part if isinstance(part, str) else part.text for part in parts)
        self.add(Message("user", text, attachments=tuple(dict.fromkeys(files))), parts)

    def has_read(self, sources: Sources) -> None:
        self.sources = join(self.sources, sources)

    def give(self, call: ToolCall, result: Excerpt, *, is_error: bool, files: Iterable[Attachment] = ()) -> None:
        at = len(self.messages)
        while at > self.stored and self.messages[at - 1].role == "user":  # providers want it right after the call
            at -= 1
        self.add(
            Message("tool", result.text, call_id=call.id, is_error=is_error, attachments=tuple(files)), [result], at
        )

    def unanswered(self) -> list[ToolCall]:
        """The calls of the last reply that have no result yet."""
        answered = {message.call_id for message in self.messages[self.stored :]}
        calls = self.messages[self.stored - 1].tool_calls if self.stored else ()
        return [call for call in calls if call.id not in answered]

    def were_sent(self, start: int, messages: Sequence[Message]) -> None:
        """What the model was really sent from this position on stands, whatever the prompts say today."""
        if len(messages) != len(self.messages) - start:
            self._parts[start:] = [()] * len(messages)
        self._size += sum(map(_size, messages)) - sum(map(_size, self.messages[start:]))
        self.messages[start:] = messages

    def shorten(self, contents: Mapping[str, str]) -> None:
        for position, content in contents.items():
            at = int(position)
            self._size += len(content) - len(self.messages[at].content)
            self.messages[at] = replace(self.messages[at], content=content)

    def fitted(self, room: int) -> Fitted:
        """New excerpts share half of the room. If the whole is then still too long, the oldest ones give way."""
        if self._size <= room // 2 or (
            self._size <= room and sum(map(_size, self.messages[self.stored :])) <= room // 2
        ):
            return Fitted(self.messages, self._size, [])
        messages, cuts, shortened = list(self.messages), list[str](), []
        fixed = sum(_size(m) - len(m.content) + _fixed_chars(m, p) for m, p in zip(messages, self._parts, strict=True))
        cuts += self._share(range(self.stored, len(messages)), min(room // 2, room - fixed), messages)
        size = sum(map(_size, messages))
        # With room to spare, or every later request would change the conversation again, and miss the prompt cache.
        target = size if size <= room else room * 3 // 4
        for at, old in enumerate(self.messages[: self.stored]):
            if size <= target:
                break
            cut = self._share([at], len(old.content) - _fixed_chars(old, self._parts[at]) - (size - target), messages)
            if len(messages[at].content) < len(old.content):
                size -= len(old.content) - len(messages[at].content)
                cuts += cut
                shortened.append(at)
            else:
                messages[at] = old
        return Fitted(messages, size, cuts, shortened)

    def _share(self, positions: Sequence[int], room: int, messages: list[Message]) -> list[str]:
        """Fit the excerpts of these messages into the room, and name those that are cut."""
        excerpts = [part for at in positions for part in self._parts[at] if isinstance(part, Excerpt)]
        share = _fair_share([len(excerpt.text) for excerpt in excerpts], room)
        for at in positions:
            if parts := self._parts[at]:
                text = "".join(part if isinstance(part, str) else part.within(share) for part in parts)
                messages[at] = replace(messages[at], content=text)
        shown = max(0, share - NOTICE_CHARS)
        longer = (excerpt for excerpt in excerpts if len(excerpt.text) > max(share, NOTICE_CHARS))
        return [f"{excerpt.name} ({shown:,} of {len(excerpt.text):,} characters)" for excerpt in longer]

    def reader(self) -> Tool:
        """The tool with which the model reads what was left out."""

        async def read(id: str, start: int) -> str:
            for parts in reversed(self._parts):
                for part in parts:
                    if isinstance(part, Excerpt) and part.name == id:
                        return part.within(self.page_chars, max(0, start))
            raise ValueError(f"Nothing has the id {id!r}. Take it from the note at the end of a shortened text.")

        tool = copy.copy(blank_reader())
        tool.function = read
        return tool


@cache
def blank_reader() -> Tool:
    async def read(id: str, start: int) -> str:
        raise NotImplementedError  # each conversation has a copy, with its own function

    about = "Read on in a shortened text, from a position."
    return Tool(READ_MORE, about, function=read, read_only=True, trusted=True, accepts_untrusted=True)


def _fair_share(lengths: list[int], room: int) -> int:
    """The most that each may have, if those that need less leave their rest to the others."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return max(0, room // (len(lengths) - done))
        room -= length
    return max(lengths, default=0)


def _fixed_chars(message: Message, parts: Sequence[Part]) -> int:
    return sum(len(part) for part in parts if isinstance(part, str)) if parts else len(message.content)


def _size(message: Message) -> int:
    size = len(message.content)
    for call in message.tool_calls:
        size += len(call.name) + len(call.args if isinstance(call.args, str) else dumps_quickly(call.args))
    return size


def filled(template: str, results: Sequence[Part], **values: object) -> list[Part]:
    """A prompt with these parts in place of `{results}`."""
    before, found, after = template.partition("{results}")
    return [fill(before, **values), *(results if found else ()), fill(after, **values)]
