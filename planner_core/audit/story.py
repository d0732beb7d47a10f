"""A journal as a person reads it: for each turn, what happened, who did it and when."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

from planner_core.audit.calls import Calls
from planner_core.audit.entries import Act, Entry, Link, PlannedStep, Revision, named
from planner_core.audit.keys import position
from planner_core.audit.progress import judge_steps
from planner_core.audit.prompts import message_text, requests_of
from planner_core.core.clock import SYSTEM_CLOCK
from planner_core.core.messages import Message, Request
from planner_core.core.usage import Usage
from planner_core.core.values import Object
from planner_core.journal.log import ANYONE, Journal
from planner_core.journal.records import Record
from planner_core.journal.results import items_of, usage_of
from planner_core.journal.waits import PAUSED
from planner_core.plan.graph import Plan
from planner_core.preview import ItemResult
from planner_core.storage.memory import MemoryStore

_TITLES = {
    "claim": "Taken over",
    "faults": "Reply sent back",
    "handoff": "Handoff",
    "message": "Message that decided nothing",
    "refusal": "Refused by a limit",
    "spent": "Model call with no usable reply",
    "value": "Value remembered",
}


class Story:
    """One turn. Without the bodies, it is only the kinds, keys and times of the records."""

    def __init__(self, records: Sequence[Record[Any]], requests: dict[int, Request], earlier: Sequence[Story]) -> None:
        self.seq, self._turns = records[0].seq, [*earlier, self]
        self.number, self.start, self.end = records[0].turn, records[0].time, records[-1].time
        self.withheld = not all(record.body for record in records if record.kind != "claim")
        self.opening = {} if self.withheld else records[0].body
        self.result: Object = {"status": "withheld" if self.withheld else "running"}
        self.usage: Usage | None = None if self.withheld else usage_of(records)
        self.pauses = _pauses(records)
        self.entries: list[Entry] = []
        self.revisions: list[Revision] = []
        self.warnings = list(dict.fromkeys(text for record in records for text in record.body.get("warnings", ())))
        self.attached = {name: data for r in records for name, data in r.body.get("attached", {}).items() if data}
        undone = earlier[-1]._calls if earlier and "undo" in self.opening else None
        self._calls: Calls = Calls(self._add, self.opening.get("inputs", ()), undone)
        self.acts = self._calls.acts
        if "undo" in self.opening:
            self.acts.append(Act(self.start, named(self.opening["by"]), "asked to undo the turn before", self.seq))
        self._journal = Journal(MemoryStore(), "", ANYONE, None, SYSTEM_CLOCK)
        self._requests = requests
        self._agents = {"": self.opening.get("name", "")}
        self._plans: dict[str, Revision] = {}
        self._plan_asks: set[str] = set()
        self._open: dict[str, Entry] = {}  # without bodies: the call or question at each key that awaits its answer
        for before, record in pairwise(records):
            is_repeat = before.kind == "settled" and record.kind in ("pause", "end")
            if record.kind not in ("blob", "items", "variable") and not is_repeat:
                self._outline(record) if self.withheld else self._read(record)
        if not self.withheld:
            self._journal.select(list(records), self.number)

    def items(self) -> list[tuple[ItemResult, list[Entry]]]:
        """The items of its batches, each with the entries of its effects and failures."""
        latest = {entry.key: entry for entry in self.entries if entry.kind in ("tool", "reuse")}
        calls, is_paused = self._journal.calls, self.result["status"] in PAUSED
        return [
            (item, [latest[key] for key in item.calls if key in latest and (calls[key].is_effect or calls[key].error)])
            for item in items_of(self._journal, self.result.get("items", ()), is_paused=is_paused)
        ]

    def figures(self) -> dict[str, int]:
        """How many there were of each thing. A call that was sent again is one call, and no longer in doubt."""
        made = {entry.key for entry in self.entries if entry.kind == "tool" and entry.who != "not called"}
        figures = Counter({"plan": len(self.revisions), "tool call": len(made)})
        figures["model call"] = sum(entry.kind == "model" and entry.status != "reused" for entry in self.entries)
        figures.update(act.counts for act in self.acts if act.counts)
        figures.update("call in doubt" for entry in self.entries if (entry.kind, entry.status) == ("tool", "in doubt"))
        return figures

    def _outline(self, record: Record[Any]) -> None:
        if record.kind in ("outcome", "decision") and record.key in self._open:
            self._open.pop(record.key).end = record.time
        else:
            kind = {"intent": "tool", "ask": "approval"}.get(record.kind, record.kind)
            entry = self._add(record, kind, kind.capitalize())
            if kind != record.kind:
                self._open[record.key] = entry

    def _read(self, record: Record[Any]) -> None:
        body, key = record.body, record.key
        if record.kind not in ("message", "settled"):
            self.result = body["result"] if record.kind in ("pause", "end") else {"status": "running"}
        match record.kind:
            case "model":
                self._model(record)
            case "plan":
                last = next((entry for entry in reversed(self.entries) if entry.key == key), None)
                self._plan(record, f"{last.title} ({last.who})" if last else "the caller or a strategy")
            case "ask":
                self._calls.ask(record)
                self._plan_asks.update([key] if body["kind"] == "plan" else ())
            case "retry" | "vote" if record.kind == "retry" or self._calls.is_open(key):
                self._calls.retry(record)
            case "settled":
                self._settled(record)
            case "vote" | "decision":
                self._decision(record)
            case "intent":
                at = position(key, self._agents)
                approval = self._plans[at.scope].approval if at.step and at.scope in self._plans else None
                self._calls.intent(record, self._caller(record), approval)
            case "doubt":
                self._calls.doubt(record)
            case "outcome":
                self._calls.outcome(record)
            case "reuse":
                self._calls.reuse(record)
            case "worker":
                self._add(record, "worker", f"Given to {body['agent']}", self._caller(record))
                self._agents[key] = body["agent"]
            case "pause" | "end":
                self._calls.stop(record, self.seq)
                title = "Paused" if record.kind == "pause" else "Ended"
                entry = self._add(record, record.kind, title, status=self.result["status"].replace("_", " "))
                entry.note(reason=self.result["user_facing_status_message"])
                entry.note(checked="check_output changed or withheld the response." if "checked" in body else None)
            case "claim" if "recovered" in body:
                self._add(record, "note", "Taken over, because its lease had lapsed")
            case _:
                title = "Cancelled" if body.get("cancel") else _TITLES.get(record.kind, record.kind)
                entry = self._add(record, "note", title, body.get("by") or "")
                entry.note(**{name: value for name, value in body.items() if name not in ("by", "cancel")})
                if "cancel" in body:
                    self.acts.append(Act(record.time, named(body.get("by")), "cancelled the turn", entry.seq))

    def _settled(self, record: Record[Any]) -> None:
        """A call that this turn, or an earlier one, had left behind. It is told in its own turn."""
        for story in self._turns:
            if story.seq == record.body["turn"] and not story.withheld:
                story._calls.outcome(record._replace(key=record.body["key"], body=record.body["outcome"]))
                if story is not self:
                    story._journal.calls.settle(record.body)

    def _model(self, record: Record[Any]) -> None:
        body = record.body
        status = "cut off" if "truncated" in body else "reused" if "of" in body else "rehearsal" * ("rehearsal" in body)
        entry = self._add(record, "model", body["role"], body["model"], status)
        entry.start, entry.request = record.time - body["seconds"], self._requests.get(record.seq)
        entry.note(reply=message_text(Message.from_value(body["reply"])), usage=str(usage_of([record])))
        if "of" in body:
            entry.links.append(Link("has the reply of", "an equal request", key=body["of"]))

    def _decision(self, record: Record[Any]) -> None:
        entry, at = self._calls.decision(record), position(record.key, self._agents)
        if "plan" in record.body:
            self._plan(record, f"{entry.who}, who edited it")
        if record.key in self._plan_asks:
            self._plans[at.scope].approval = entry

    def _add(self, record: Record[Any], kind: str, title: str, who: str = "", status: str = "") -> Entry:
        entry = Entry(record.seq, kind, record.key, record.time, record.time, str(title), str(who), status)
        self.entries.append(entry)
        key = record.key
        while key:  # it belongs to its own step, and to each step that encloses its worker
            at = position(key, self._agents)
            if at.scope in self._plans and (planned := self._plans[at.scope].steps.get(at.step or "")):
                planned.entries.append(entry)
            key = at.scope
        return entry

    def _plan(self, record: Record[Any], author: str) -> None:
        scope = position(record.key, self._agents).scope
        number = 1 + sum(revision.scope == scope for revision in self.revisions)
        title = f"Plan {number}" + f" of {self._agents[scope]}" * bool(scope)
        steps = {step.id: PlannedStep(step) for step in Plan(**record.body["plan"]).steps}
        earlier = before.earlier | before.steps if (before := self._plans.get(scope)) else {}
        self._plans[scope] = Revision(self._add(record, "plan", title, author), scope, steps, earlier)
        self.revisions.append(self._plans[scope])

    def _caller(self, record: Record[Any]) -> str:
        at = position(record.key, self._agents)
        name: str = self._agents[at.scope]
        if "rehearsal" in record.body:
            return "a rehearsal"
        if "undoes" in record.body:
            return f"an undo that {named(self.opening['by'])} asked for" if "undo" in self.opening else "a rollback"
        if at.step:
            plan = "the program" if "line" in record.body else "the plan"
            return "executor model" if at.by_model else f"{plan} of {name}" if at.scope else plan
        if not at.by_model and at.call != "search":
            return f"strategy node {at.node.rpartition('.')[0]}"
        return name if at.node == "agent.1" else f"the agent that {name} handed over to"


def _pauses(records: Sequence[Record[Any]]) -> list[tuple[float, float]]:
    """When nothing was at work: the turn waited for a person, or to be taken over."""
    moves = (record for record in records if record.kind != "message" or record is records[-1])
    idle = (
        (one.time, other.time)
        for one, other in pairwise(moves)
        if one.kind == "pause" or other.kind in ("claim", "settled")
    )
    return [(start, end) for start, end in idle if end > start]


def stories_of(records: Sequence[Record[Any]]) -> list[Story]:
    complete = all(record.body for record in records if record.kind in ("blob", "model", "end"))
    requests = requests_of(records) if complete else {}
    stories: list[Story] = []
    for _, turn in groupby(records, lambda record: record.turn):
        stories.append(Story(list(turn), requests, stories))
    for story in stories:  # only now, since a later turn can settle a call
        judge_steps(story.revisions, story.result)
    return stories
