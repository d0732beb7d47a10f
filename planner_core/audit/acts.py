"""What each person did in a turn, and what the policy did, in words. No other part of a story words these."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from planner_core.audit.approvals import Asked
from planner_core.audit.edits import changes_in
from planner_core.audit.entries import clock, text_of
from planner_core.core.values import Json, plural
from planner_core.journal.calls import Calls
from planner_core.journal.records import Record


@dataclass
class Act:
    """It is about the list, question or call at `key`, or only one `row` of a list, and is counted under `counts`."""

    time: float
    key: str
    who: str
    what: str
    counts: str = ""
    row: int | None = None

    @property
    def is_about_a_doubt(self) -> bool:
        return self.counts in ("doubt settled", "vote to send again")

    def __str__(self) -> str:
        return f"{self.who} {self.what}, at {clock(self.time)}"


class Acts(list[Act]):
    """`asked` has each approval and question as it was left, by the number of its record."""

    def __init__(self, records: Sequence[Record[Any]], calls: Calls) -> None:
        self.asked: dict[int, Asked] = {}
        self._latest: dict[str, Asked] = {}
        self._calls = calls
        self.about: dict[str, list[Act]] = defaultdict(list)  # by key
        for record in records:
            if record.kind == "ask":
                self.asked[record.seq] = self._latest[record.key] = Asked(record)
            elif "by" in record.body:
                by = "the policy" if record.body.keys() & {"policy", "expired"} else named(record.body["by"])
                self.extend(Act(record.time, record.key, by, *what) for what in self._read(record))
        for act in self:
            self.about[act.key].append(act)

    def lists_of(self, key: str) -> dict[Asked, int]:
        """Where a call was listed. A guarded call is a list of one, at its own key."""
        intent = self._calls[key].intent
        places = {key: 0} | (
            {intent["listed"]["list"]: intent["listed"]["entry"]} if intent and "listed" in intent else {}
        )
        return {self._latest[at]: row for at, row in places.items() if at in self._latest}

    def _read(self, record: Record[Any]) -> Iterator[tuple[Any, ...]]:
        said, asked = record.body, self._latest.get(record.key)
        if record.kind in ("turn", "claim"):
            yield ("asked to undo the turn before" if "undo" in said else "cancelled the turn",)
        elif asked and not asked.decision:
            changes = list(changes_in(said, asked.shown, asked.entries))
            if changes and asked.approvers:
                yield f"made the approval by {approvers_of(asked)} void, by changing the list", "approval made void"
            yield from ((words, "strike" if words.startswith("struck") else "edit", row) for row, words in changes)
            asked.hear(said)
            asked.decision = said if record.kind == "decision" else {}
            yield _decision(said, subject_of(asked))
        else:
            name, tool = named(said["by"]).casefold(), self._calls[record.key].proposal["tool"]
            approvers = (named(each).casefold() for listed in self.lists_of(record.key) for each in listed.approvers)
            call = f"{tool}, a call that they also approved" if said["by"] and name in approvers else tool
            verdict = "it happened" if "output" in said else "it did not happen" if "error" in said else "send it again"
            if record.kind == "vote":  # it is not enough yet
                yield f"voted on the doubt about {call}: {verdict}", "vote to send again"
            else:
                yield f"settled the doubt about {call}: {verdict}", "doubt settled"


def _decision(said: Any, subject: str) -> tuple[str, str]:
    status = status_of(said)
    if status == "expired":
        return f"let the list of {subject} expire", ""
    words = text_of(said["value"]) if "value" in said else said.get("input") or said.get("feedback")
    counts = {"approved": "list allowed by the policy" if "policy" in said else "approval", "rejected": "rejection"}
    return f"{status} {subject}: {words}" if words else f"{status} {subject}", counts.get(status, "")


def status_of(decision: Any) -> str:
    marks = {"value": "answered", "expired": "expired"}
    otherwise = "waiting" if not decision else "approved" if decision["approved"] else "rejected"
    return next((word for mark, word in marks.items() if mark in decision), otherwise)


def subject_of(asked: Asked) -> str:
    words = {"effects": plural(len(asked.entries), "call"), "plan": "the plan", "question": "a question"}
    subject, struck = str(words.get(asked.kind) or asked.shown["tool"]), sum("struck" in each for each in asked.entries)
    return f"{subject}, less {struck:,} struck" if struck else subject


def approvers_of(asked: Asked) -> str:
    return " and ".join(map(named, asked.approvers))


def named(by: Json) -> str:
    return text_of(by or "").strip() or "someone unnamed"
