"""What a turn has done to the world."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from planner_core.journal.log import Journal
from planner_core.values import Json, shorten


class Effect(NamedTuple):
    tool: str
    args: Json
    state: Literal["done", "failed", "in doubt"]

    def __str__(self) -> str:
        return f"{self.tool}({shorten(self.args, 300)}): {self.state}"


def effects(journal: Journal, within: str = "") -> Iterator[Effect]:
    """Each call with side effects that was begun at or under a key, and what became of it."""
    for record in journal.within("intent", within):
        if not record.body["idempotent"] and journal.get("intent", record.key) is record:
            outcome = journal.get("outcome", record.key)
            tool, args = record.body["tool"], record.body["args"]
            yield Effect(tool, args, "in doubt" if outcome is None else "failed" if "error" in outcome.body else "done")
