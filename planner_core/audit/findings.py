"""What checking the rules finds: a breach, or else facts that an auditor should weigh."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from planner_core.audit.edits import same
from planner_core.core.values import Json, dumps, shorten
from planner_core.core.visible import visible
from planner_core.journal.records import Record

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
        self.read_only: set[str] = set()  # the tools that needed no list under approval="effects"
        self.accepted: set[str] = set()  # the parameters that took untrusted data under quarantine, with no list
        self._edits: list[str] = []
        self._converted: list[str] = []
        self._by_policy: list[str] = []
        self._by_owner: list[str] = []
        self._by_nobody: list[str] = []

    def called(self, intent: Record[Any], kind: str, *, is_edited: bool) -> None:
        body = intent.body
        self.calls["edited" if is_edited else kind] += 1
        if not _extends(body["args"], body.get("asked", body["args"]) | body.get("changes", {})):
            self._converted.append(str(intent.seq))

    def decided(self, decision: Record[Any], edits: list[str], owner: str | None) -> None:
        """An approval, by a person or by the policy."""
        by, seq = decision.body["by"], str(decision.seq)
        is_named = by is not None and str(by).strip()
        if "policy" in decision.body:
            self._by_policy.append(seq)
        elif not is_named or by == owner:
            (self._by_owner if is_named else self._by_nobody).append(seq)
        if edits:
            who = dumps(by) if is_named else "someone unnamed"
            self._edits.append(f"In record {seq}, {who} {shorten('; '.join(edits), 500)}")

    def notes(self) -> list[str]:
        return [visible(note).replace("\n", "\\n") for note in self._notes()]

    def _notes(self) -> Iterator[str]:
        yield f"The rules hold. Tool calls checked: {self.calls.total():,}."
        yield from (f"{self.calls[kind]:,} {text}." for kind, text in _CALLS.items() if self.calls[kind])
        if self.listed:
            yield f"Calls that were on an approved list, with the arguments that it showed: {self.listed:,}."
        if self.read_only:
            yield f"These tools are recorded as read-only, and so needed no list: {_some(sorted(self.read_only))}."
        if self.accepted:
            yield (
                "These took untrusted data with no approval, which is right only if the tool accepts it there: "
                f"{_some(sorted(self.accepted))}."
            )
        if self._converted:
            yield (
                "The tool's validation changed a value that was asked for, which only its code can justify, in record "
                f"{_some(self._converted)}."
            )
        yield from self._edits
        if self._by_policy:
            yield f"The policy approved a list, and no person, in record {_some(self._by_policy)}."
        if self._by_owner:
            yield f"The thread's owner approved their own request, in record {_some(self._by_owner)}."
        if self._by_nobody:
            yield f"The approver has no name, in record {_some(self._by_nobody)}."


def _extends(sent: Json, asked: Json) -> bool:
    """Whether they differ only by defaults."""
    if isinstance(sent, dict) and isinstance(asked, dict):
        return all(name in sent and _extends(sent[name], asked[name]) for name in asked)
    if isinstance(sent, list) and isinstance(asked, list) and len(sent) == len(asked):
        return all(map(_extends, sent, asked))
    return same(sent, asked)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
