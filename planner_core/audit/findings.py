"""What checking the rules finds: a breach, or else facts that an auditor should weigh."""

from __future__ import annotations

from collections import Counter
from typing import Any

from planner_core.core.values import Json, at_most, dumps, shorten
from planner_core.core.visible import visible

_NAMED = 20
_CALLS = {
    "exact": "in the plan in force, with exactly its arguments",
    "edited": "with the arguments that an approver gave instead of those proposed",
    "partial": "in the plan in force; arguments taken from a worker's, a model's or a reused answer were not compared",
    "executor": "in the plan in force, with arguments that the executor model chose",
    "program": "made by the program in force; `planner replay` recomputes their arguments",
    "worker": "chosen by a worker's model, within the worker's task",
    "agent": "in no plan: chosen by an Agent's model",
    "search": "in no plan: an Agent's opening search of its documents",
    "strategy": "in no plan: made by a strategy's own code",
    "rehearsal": "made by a rehearsal, and read-only",
    "undo": "made to undo a finished call, each once",
}
_FACTS = {
    "read-only": "These tools are recorded as read-only, and so needed no list:",
    "accepted": "These took untrusted data with no approval, which is right only if the tool accepts it there:",
    "converted": "The tool's validation changed a value that was asked for, which only its code can justify, in record",
    "by policy": "The policy approved a list, and no person, in record",
    "by owner": "The thread's owner approved their own request, in record",
    "by nobody": "The approver has no name, in record",
}


class Breach(Exception):
    """A record breaks a rule."""


def demand(holds: object, otherwise: str) -> None:
    if not holds:
        raise Breach(otherwise)


def call_text(tool: str | None, args: Json) -> str:
    return f"{tool}({shorten(dumps(args), 200)})"


class Findings:
    """Gathered over all the turns of a thread."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()  # by how far each could be checked
        self.listed = 0
        self.facts: dict[str, set[Any]] = {fact: set() for fact in _FACTS}  # the records or names that each is true of
        self.edits: list[str] = []

    def notes(self) -> list[str]:
        notes = [f"The rules hold. Tool calls checked: {self.calls.total():,}."]
        notes += (f"{self.calls[kind]:,} {text}." for kind, text in _CALLS.items() if self.calls[kind])
        if self.listed:
            notes.append(f"Calls that were on an approved list, with the arguments that it showed: {self.listed:,}.")
        named = {fact: at_most(_NAMED, [*map(str, sorted(found))]) for fact, found in self.facts.items() if found}
        notes += (f"{_FACTS[fact]} {', '.join(names)}." for fact, names in named.items())
        return [visible(note).replace("\n", "\\n") for note in (*notes, *self.edits)]
