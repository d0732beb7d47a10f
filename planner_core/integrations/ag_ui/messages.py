"""The client's messages: what the last one says, which ones it lacks, and how many it can send back."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ag_ui import core as ui

from planner_core.core.attachments import Attachment
from planner_core.core.errors import ConfigError
from planner_core.core.values import fingerprint
from planner_core.journal.endings import answer_in
from planner_core.journal.records import Record
from planner_core.result import Result

_RESTORED = "planner:turn:"  # how the id of a message from the store begins


class Said(NamedTuple):
    turn_id: str
    text: str
    files: list[Attachment]
    skipped: list[str]


def said_in(message: ui.Message) -> Said | None:
    """A message that we restored has been carried out already, though under another id."""
    if not isinstance(message, ui.UserMessage) or message.id.startswith(_RESTORED):
        return None
    parts = [ui.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    words = [part.text for part in parts if isinstance(part, ui.TextPart)]
    files, skipped = [], []
    for n, source in enumerate((part.source for part in parts if not isinstance(part, ui.TextPart)), 1):
        try:
            if not isinstance(source, ui.DataSource):
                raise ConfigError("Nothing is fetched for a message. Send the file itself.")
            files.append(Attachment(base64.b64decode("".join(source.value.split()), validate=True)))
        except (ConfigError, ValueError) as error:
            why = error if isinstance(error, ConfigError) else "Its value is not base64."
            skipped.append(f"Attachment {n} was skipped. {why}")
    # The model is told too, or it would answer as if it had seen the file.
    text = "\n".join([*words, *(f"({note})" for note in skipped)])
    if not text.strip() and not files:
        raise ConfigError("The user's message has no text.")
    text = text if text.strip() else "(See the attachment.)"
    # Not the runId: a client that tries again makes a new one, and its message would be carried out twice.
    return Said(fingerprint(message.id, text, [file.reference() for file in files])[:32], text, files, skipped)


def text_of(result: Result[object]) -> str:
    """Only an answer is for the user. What the engine writes is for the developer, and quotes errors and results."""
    if result.status in ("stopped", "failed"):
        return "The agent stopped before it had finished. Some of the work may have been done."
    if result.status != "done":
        return result.user_facing_status_message or ""
    if result.ok:
        return result.answer or "Done."
    return f"{result.answer.rstrip()}\nNot all of the work was done.".lstrip()


def conversation(records: Iterable[Record[Any]], said: Said | None) -> list[ui.Message]:
    """Each request and its answer, up to what this run will send. `Thread.history` has the developer's responses."""
    messages: list[ui.Message] = []
    for record in records:
        kind, body, id = record.kind, record.body, f"{_RESTORED}{len(messages)}"
        if kind == "turn":
            if said and body["turn_id"] == said.turn_id:
                break
            messages.append(ui.UserMessage(id=id, content=body["input"]))
        elif kind == "end":
            told = {name: body["result"][name] for name in ("status", "ok", "user_facing_status_message")}
            messages.append(
                ui.AssistantMessage(id=id, content=text_of(Result(**told, answer=answer_in(body["result"]))))
            )
    return messages[:-1] if not said and messages and messages[-1].role == "assistant" else messages


def requests_in(messages: Iterable[ui.Message]) -> list[str]:
    return [message.id for message in messages if message.role == "user"]


def lightened(messages: Sequence[ui.Message], max_bytes: int) -> list[ui.Message] | None:
    """What a client should keep, if its next request might not fit: no calls, and the latest of the rest."""
    sizes = [len(json.dumps(message.model_dump(exclude_none=True))) for message in messages]
    if sum(sizes) <= max_bytes // 2:
        return None
    kept: list[ui.Message] = []
    room = max_bytes // 4
    for message, size in zip(reversed(messages), reversed(sizes), strict=True):
        if size <= room and message.role != "tool" and not getattr(message, "tool_calls", None):
            kept.append(message)
            room -= size
    return kept[::-1]
