"""`Wait`: an approval, a question or a doubt, as its records tell it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, cast

from planner_core.core.values import Object, fingerprint
from planner_core.journal import kinds
from planner_core.journal.calls import Call
from planner_core.journal.log import Journal
from planner_core.journal.results import item_status
from planner_core.journal.setbacks import is_rejection
from planner_core.plan.graph import Plan
from planner_core.preview import ItemResult, Require, listed
from planner_core.result import Pending, Status


class Pausing(NamedTuple):
    status: Status
    message: str
    moves: str


_APPROVAL = Pausing("needs_approval", "Waiting for approval.", "approve(), reject()")
# What each kind of wait does to a turn. Of several, the first here gives the status.
PAUSING: Mapping[str, Pausing] = {
    "in_doubt": Pausing("in_doubt", "Waiting to hear whether a call took effect.", "settle()"),
    "plan": _APPROVAL,
    "tool": _APPROVAL,
    "effects": _APPROVAL,
    "question": Pausing("needs_input", "Waiting for your answer.", "reply()"),
}
PAUSED = frozenset(each.status for each in PAUSING.values())
OPEN = PAUSED | {"running"}
NEXT_MOVES: Mapping[str, str] = {"running": "resume()"} | {each.status: each.moves for each in PAUSING.values()}

NO_OUTCOME = "No outcome was recorded."
CURES = (
    "Find out, and settle it: with the output, with an error if nothing happened, or with retry=True. To be asked "
    "less, give the tool read_only, idempotent or find, or have it raise RefusedError when nothing happened."
)


@dataclass
class Wait:
    """A decision must give the `name`: the digest of what is shown, or for a doubt the id of one attempt."""

    kind: str
    key: str
    name: str
    time: float
    shown: Object
    entries: list[kinds.Entry] = field(default_factory=list)  # with the strikes and edits so far
    require: kinds.Requirement | None = None
    takes_a_message: bool = False  # whether the user's next one may decide it
    approved_by: list[str] = field(default_factory=list)
    decision: kinds.Decision | None = None

    @property
    def deadline(self) -> float | None:
        return self.time + self.require["expires"] if self.require and self.require["expires"] else None

    def has_expired(self, now: float) -> bool:
        return self.deadline is not None and now > self.deadline

    def hear(self, said: kinds.Decision) -> None:
        """A strike or an edit makes another list of it, with another name, that nobody else has approved."""
        if "strike" in said or "edits" in said:
            self.entries = amended(self.entries, said)
            self.name = fingerprint(self.name, said.get("strike"), said.get("edits"))
            self.require, self.approved_by = said.get("require", self.require), []
            self.takes_a_message = False  # the user was shown it as it was before
        if said["approved"] and said["by"] is not None:
            self.approved_by.append(said["by"])

    def as_changed(self, said: Any) -> Wait:
        """A copy with an approval's changes, and without its vote."""
        changed = replace(self, shown=self.shown | ({"plan": said["plan"]} if "plan" in said else {}))
        changed.hear(said | {"approved": False})
        return changed


def amended(entries: list[kinds.Entry], said: Mapping[str, Any]) -> list[kinds.Entry]:
    changed = list(entries)
    for index in said.get("strike", ()):
        changed[index] = cast(kinds.Entry, {**changed[index], "struck": True})
    for position, edit in said.get("edits", {}).items():
        entry = changed[int(position)]
        changed[int(position)] = cast(kinds.Entry, {**entry, "before": entry.get("before", entry["args"]), **edit})
    return changed


def is_amended(entry: kinds.Entry) -> bool:
    """Whether a person has struck it, or edited its arguments."""
    return "struck" in entry or "before" in entry


def wait_at(journal: Journal, key: str) -> Wait | None:
    """The latest approval or question at this key."""
    if (ask := journal.get(kinds.ASK, key)) is None:
        return None
    kind, shown = ask.body["kind"], ask.body["shown"]
    entries: Any = [{**shown, "key": key, "needs_approval": True}] if kind == "tool" else shown.get("calls", [])
    if "as_asked" in ask.body:
        entries = [{**entry, "as_asked": True} for entry in entries]
    wait = Wait(kind, key, ask.body["digest"], ask.time, shown, entries, ask.body.get("require"), ask.body["chat"])
    _hear_votes(journal, wait, ask.seq)
    if (decision := journal.get(kinds.DECISION, key)) and decision.seq > ask.seq:
        wait.hear(decision.body)
        wait.decision = decision.body
    return wait


def was_overruled(journal: Journal) -> bool:
    """Whether a person has rejected, struck or edited anything in this turn."""
    said = (record.body for kind in (kinds.VOTE, kinds.DECISION) for record in journal.all(kind))
    return any("strike" in each or "edits" in each or is_rejection(each) for each in said)


def refused_tools(journal: Journal) -> set[str]:
    """Those of the calls that have been struck from a list, or rejected with it."""
    names = set[str]()
    for said in journal.all(kinds.DECISION):
        if (wait := wait_at(journal, said.key)) and wait.kind == "effects":
            names.update(entry["tool"] for entry in wait.entries if is_rejection(said.body) or "struck" in entry)
    return names


def restarted_at(journal: Journal) -> int:
    """The number of the latest list whose approval starts its plan afresh, or 0."""
    return max((ask.seq for ask in journal.all(kinds.ASK) if "afresh" in ask.body), default=0)


def doubt_at(journal: Journal, key: str) -> Wait:
    """To send a call again takes as many people as it took to approve it."""
    call = journal.calls[key]
    shown = {"tool": call.proposal["tool"], "args": call.proposal["args"], "reason": reason_of(call)}
    shown["cures"] = call.doubt.get("cures") if call.doubt else None
    approval = wait_at(journal, call.intent["listed"]["list"]) if call.intent and "listed" in call.intent else None
    wait = Wait(
        "in_doubt",
        key,
        attempt_id(journal, call),
        journal.records[max(0, call.attempt - journal.start.seq)].time,
        shown,
    )
    if approval and approval.require and approval.require["approvers"]:
        wait.require = {**approval.require, "expires": None}
    _hear_votes(journal, wait, call.attempt)
    return wait


def attempt_id(journal: Journal, call: Call) -> str:
    """Keys come up again in each attempt and each turn, so only the first of both is named by its key alone."""
    return f"{call.key}+{call.attempt}" if call.was_retried or journal.start.turn else call.key


def reason_of(call: Call) -> str:
    return call.doubt["reason"] if call.doubt else NO_OUTCOME


def _hear_votes(journal: Journal, wait: Wait, since: int) -> None:
    for vote in journal.all(kinds.VOTE):
        if vote.key == wait.key and vote.seq > since:
            wait.hear(vote.body)


def open_wait(journal: Journal, kind: str, key: str) -> Wait:
    wait = doubt_at(journal, key) if kind == "in_doubt" else wait_at(journal, key)
    assert wait is not None
    return wait


def pending_of(journal: Journal, wait: Wait) -> Pending:
    """A wait as a caller sees it."""
    shown = {name: value for name, value in wait.shown.items() if name in Pending.model_fields}
    if known := wait.shown.get("known"):
        shown["plan"] = Plan(**shown["plan"]).with_values(known)
    if wait.entries:
        used = entries_used(journal) if wait.decision else {}
        shown["calls"] = [
            listed(entry, used.get((wait.key, index)) if used else None) for index, entry in enumerate(wait.entries)
        ]
        shown["items"] = _listed_items(journal, wait)
        shown |= {"args": wait.entries[0]["args"]} if wait.kind == "tool" else {}
    if require := wait.require:
        expires = timedelta(seconds=require["expires"]) if require["expires"] else None
        shown["require"] = Require(require["approvers"], require["not_requester"], expires)
        shown["expires_at"] = wait.deadline and datetime.fromtimestamp(wait.deadline, UTC)
    if said := wait.decision:
        shown["status"] = "approved" if said["approved"] else "expired" if "expired" in said else "rejected"
        shown["decided_by"] = said["by"]
    shown |= {"id": wait.name} if wait.kind == "in_doubt" else {"id": wait.key, "digest": wait.name}
    when = datetime.fromtimestamp(wait.time, UTC)
    return Pending(kind=cast(Any, wait.kind), approved_by=wait.approved_by, asked_at=when, **shown)


def entries_used(journal: Journal) -> dict[tuple[str, int], str]:
    """For each entry of a list that a call has used up, that call's key."""
    used = {}
    for call in journal.calls.values():
        if place := (call.intent and call.intent.get("listed")) or (call.outcome and call.outcome.get("struck")):
            used[place["list"], place["entry"]] = call.key
        elif call.was_asked and call.intent:  # a list of one, at its own key
            used[call.key, 0] = call.key
    return used


def _listed_items(journal: Journal, wait: Wait) -> list[ItemResult]:
    keys: dict[str | None, list[str]] = {}
    for entry in wait.entries:
        keys.setdefault(entry.get("item"), []).append(entry["key"])
    struck = {entry.get("item") for entry in wait.entries if "struck" in entry}
    items = []
    for key, label, has_ended, error in wait.shown.get("items", ()):
        status, error = item_status(journal, key, has_ended, error, is_paused=True)
        if key in keys:
            status = "struck" if key in struck else "waiting"
        items.append(ItemResult(label=label, status=status, calls=keys.get(key, []), error=error))
    return items
