"""What a turn has done to the world."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from planner_core.journal.log import Journal
from planner_core.values import Json, Object, fingerprint, shorten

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


class Leftovers:
    """The finished effects of workers that then failed. Each stands in for one like call of a later attempt."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.attempts: dict[str, str] = {}  # the key of each failed worker, and that of the planner that sent it
        self.taken = {r.key: r.body["of"] for r in journal.records if r.kind == "reuse" and "of" in r.body}

    def find(self, key: str, call: Object) -> str | None:
        """The key of the effect that a new call at this key would repeat, if any."""
        failed = tuple(f"{at}/" for at, scope in self.attempts.items() if not scope or key.startswith(f"{scope}/"))
        taken = {of for by, of in self.taken.items() if not by.startswith(failed)}
        for effect in effects(self._journal):
            free = effect.state == "done" and effect.key.startswith(failed) and effect.key not in taken
            if free and fingerprint(effect.tool, effect.args) == fingerprint(call["tool"], call["args"]):
                return effect.key
        return None
