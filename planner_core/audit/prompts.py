"""Rebuilding each exact request from the records, which store only what a request adds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from planner_core.core.messages import Message, Request, ToolSpec
from planner_core.core.values import Object, as_text, dumps
from planner_core.journal.kinds import MEMORY
from planner_core.journal.records import Record


def requests_of(records: Sequence[Record[Any]]) -> dict[int, Request]:
    """What the model was sent, for each model record of a whole thread, by the record's number."""
    blobs = {record.body["id"]: record.body["value"] for record in records if record.kind == "blob"}
    requests = {}
    conversations: dict[str | None, tuple[Object, list[Message]]] = {None: ({}, [])}
    for record in records:
        body = record.body
        if record.kind == "end":
            conversations = {None: ({}, []), MEMORY: ({}, [*map(Message.from_value, body["memory"])])}
        elif record.kind == "model":
            ids, earlier = conversations[body["after"]]
            ids, messages = body.get("setup", ids), [*earlier, *map(Message.from_value, body["add"])]
            for position, content in body.get("shortened", {}).items():
                messages[int(position)] = replace(messages[int(position)], content=content)
            conversations[record.key] = ids, [*messages, Message.from_value(body["reply"])]
            setup = {name: blobs[blob_id] for name, blob_id in ids.items()}
            requests[record.seq] = Request(
                role=body["role"],
                system=setup.get("system", ""),
                messages=[*map(Message.from_value, setup.get("examples", ())), *messages],
                tools=[ToolSpec(**spec) for spec in setup.get("tools", ())],
                tool_choice=body.get("tool_choice", "auto"),
                schema=setup.get("schema"),
                grammar=setup.get("grammar"),
            )
    return requests


def prompt_parts(request: Request) -> Iterator[tuple[str, str]]:
    """A request as labelled pieces of text."""
    yield "system", request.system
    for message in request.messages:
        yield f"{message.role} (error)" if message.is_error else message.role, message_text(message)
    for spec in request.tools:
        yield "tool on offer", f"{spec.name}: {spec.description}\n{dumps(spec.parameters)}"
    if request.tool_choice != "auto":
        yield "tool choice", request.tool_choice
    for label, schema in (("reply schema", request.schema), ("reply grammar", request.grammar)):
        if schema:
            yield label, dumps(schema)


def message_text(message: Message) -> str:
    calls = (f"[calls {call.name}({as_text(call.args)})]" for call in message.tool_calls)
    return "\n".join(filter(None, [message.content, *calls]))
