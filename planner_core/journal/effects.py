"""What a turn has done to the world."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Literal, NamedTuple, TypeAlias

from planner_core.journal.log import Journal
from planner_core.signatures import ArgumentError
from planner_core.tooling import Tool
from planner_core.values import Json, Object, shorten

State: TypeAlias = Literal["done", "failed", "in doubt"]


class Effect(NamedTuple):
    key: str
    tool: str
    args: Json
    state: State

    def __str__(self) -> str:
        return f"{self.tool}({shorten(self.args, 300)}): {self.state}"


def effects(journal: Journal, within: str = "") -> Iterator[Effect]:
    """Each call with side effects that was begun at or under a key, and what became of it."""
    for record in journal.records:
        if record.kind != "intent" or record.body["idempotent"] or journal.get("intent", record.key) is not record:
            continue
        if not within or f"{record.key}/".startswith(f"{within}/"):
            outcome = journal.get("outcome", record.key)
            state: State = "in doubt" if outcome is None else "failed" if "error" in outcome.body else "done"
            yield Effect(record.key, record.body["tool"], record.body["args"], state)


class Finished:
    """The effects that the plans before this one have finished. Each stands in for one like call of this plan.

    `calls` are the keys of the steps and items whose effects count. `taken` holds those, or effects, that are used up.
    """

    def __init__(self, journal: Journal, calls: Container[str]) -> None:
        def enclosing(key: str) -> str:
            while key and key not in calls:
                key = key.rpartition("/")[0]
            return key

        reuses = (record for record in journal.records if record.kind == "reuse" and "of" in record.body)
        self.taken = {record.body["of"] for record in reuses if not enclosing(record.key)}
        self._effects = [(call, e) for e in effects(journal) if e.state == "done" and (call := enclosing(e.key))]
        self._keywords: dict[str, Object | None] = {}

    def like(self, tool: Tool, args: Json, keywords: Object) -> str | None:
        """The key of an effect that this call would repeat, however its arguments are spelt."""
        for call, effect in self._effects:
            free = effect.tool == tool.name and call not in self.taken and effect.key not in self.taken
            if free and (effect.args == args or self._validated(tool, effect) == _comparable(keywords)):
                return effect.key
        return None

    def _validated(self, tool: Tool, effect: Effect) -> Object | None:
        if effect.key not in self._keywords:
            try:
                self._keywords[effect.key] = _comparable(tool.validate(effect.args))
            except ArgumentError:
                self._keywords[effect.key] = None
        return self._keywords[effect.key]


def _comparable(keywords: Object) -> Object:
    """Defaults are not validated, and that of a list is often a tuple."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in keywords.items()}
