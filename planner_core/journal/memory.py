"""What a turn remembers of those before it, and which of that outsiders could have written."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from planner_core.core.messages import Message
from planner_core.core.values import Object, dumps, sha256
from planner_core.journal import kinds
from planner_core.journal.log import Journal
from planner_core.journal.records import Record
from planner_core.journal.waits import was_overruled

_SPEAKING = {kinds.TURN, kinds.MESSAGE, kinds.DECISION, kinds.VOTE, kinds.PAUSE, kinds.END}


class Summary(NamedTuple):
    """A message that stands for the start of the history: as many messages as it `replaces`."""

    text: str
    replaces: int
    trusted: bool


def messages_of(records: Iterable[Record[Any]]) -> list[Message]:
    """What the user and the agent said to each other."""
    return [Message.from_value(value) for value in _said(records)]


def _said(records: Iterable[Record[Any]]) -> Iterator[Object]:
    last_kind = None
    for record in records:
        if record.kind in _SPEAKING and last_kind != kinds.SETTLED:  # an ending is repeated after a settlement
            yield from _said_in(record)
        last_kind = record.kind


def _said_in(record: Record[Any]) -> Iterator[Object]:
    body = record.body
    if record.kind == kinds.TURN:
        yield from body["history"]
    if body.get("input") is not None:
        # The answer to a question can be one of its choices, which came from data.
        yield {"role": "user", "content": body["input"], **({"trusted": False} if "value" in body else {})}
    asks = record.kind == kinds.PAUSE and body["result"]["status"] in ("needs_approval", "needs_input")
    if record.kind == kinds.END or asks:
        yield {"role": "assistant", "content": body["result"]["response"]}


def history_of(journal: Journal) -> list[Object]:
    """The messages before this turn's request. A user's is trusted, and any other is not, unless it says otherwise."""
    return [*(journal.before.body["memory"] if journal.before else ()), *journal.start.body["history"]]


def untrusted_in(history: list[Object]) -> frozenset[int]:
    return frozenset(at for at, each in enumerate(history) if not each.get("trusted", each["role"] == "user"))


def memory_after(
    journal: Journal, summary: Summary | None, response: str, *, trusted: bool, failed: bool
) -> list[Object]:
    history = history_of(journal)
    if summary:
        history[: summary.replaces] = [{"role": "user", "content": summary.text, "trusted": summary.trusted}]
    said = list(_said(journal.records))[len(journal.start.body["history"]) :]
    for value in journal.all(kinds.VALUE):  # or the agent that was handed it would read it unchecked in the next turn
        if re.fullmatch(r"agent\.\d+/check_input", value.key):
            said[0]["content"] = value.body["value"].get("text", "(A message that was refused.)")
    if failed and any(spent.body["refused"] for spent in journal.all(kinds.SPENT)):
        said[0]["content"] = "(A request that the model refused.)"  # sent again, it would have every turn refused
    return [*history, *said, {"role": "assistant", "content": response, **({"trusted": True} if trusted else {})}]


async def store_variables(journal: Journal, variables: Mapping[str, kinds.Variable] | None) -> dict[str, list[Any]]:
    """Where each variable is recorded. One that has not changed is not written again; without a program, none has.

    A total or a list of what is done is false once calls were refused by a person, changed or undone.
    """
    places = journal.before.body.get("variables", {}) if journal.before and "undo" not in journal.start.body else {}
    if variables is None:
        return places
    kept, is_false = {}, was_overruled(journal) or any(call.is_undone for call in journal.calls.values())
    for name, variable in variables.items():
        if (digest := sha256(dumps(variable))[:32]) == places.get(name, [0, ""])[1]:
            kept[name] = places[name]
        elif not is_false:
            kept[name] = [(await journal.append(kinds.VARIABLE, "", variable)).seq, digest]
    return kept


async def remembered_variables(journal: Journal) -> dict[str, Record[kinds.Variable]]:
    places = journal.before.body.get("variables", {}) if journal.before else {}
    return {name: await journal.at(seq) for name, (seq, _) in places.items()}
