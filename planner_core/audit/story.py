"""A journal as a person reads it: for each turn, what happened, who allowed it and when, and what it came from."""

from __future__ import annotations

import base64
import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from typing import Any

from planner_core.audit.acts import Acts, approvers_of, named, status_of, subject_of
from planner_core.audit.approvals import Asked
from planner_core.audit.entries import Entry, Link, Revision, Row, clock, text_of
from planner_core.audit.exports import Export
from planner_core.audit.keys import position
from planner_core.audit.prompts import message_text, requests_of
from planner_core.audit.verification import MALFORMED, Verification, check
from planner_core.core.attachments import Attachment
from planner_core.core.clock import SYSTEM_CLOCK
from planner_core.core.errors import ConfigError, StoreError, describe
from planner_core.core.messages import Message, Request
from planner_core.core.values import Object, plural
from planner_core.journal import kinds
from planner_core.journal.calls import Call
from planner_core.journal.files import files_in
from planner_core.journal.log import ANYONE, Journal
from planner_core.journal.records import Record
from planner_core.journal.results import items_of, usage_of, warnings_of
from planner_core.journal.signing import KeyMaterial
from planner_core.journal.waits import NO_OUTCOME, PAUSED
from planner_core.plan.graph import Plan
from planner_core.preview import call_text, listed
from planner_core.storage.memory import MemoryStore

_OF_A_CALL = ("intent", "outcome", "doubt", "reuse")
_UNTOLD = ("turn", "blob", "items", "variable", "vote", "retry", *_OF_A_CALL)
_SETTLED = {"found": "by the tool's own `find`", "late": "by the runner that had been taken over"}
_TITLES = {
    "claim": "Taken over",
    "faults": "Reply sent back",
    "handoff": "Handoff",
    "message": "Message that decided nothing",
    "refusal": "Refused by a limit",
    "spent": "Model call with no usable reply",
    "value": "Value remembered",
}


def examine(export: Export, head: str | None, audit_key: KeyMaterial | None) -> tuple[Verification, list[Story]]:
    """The verdict, and the story of each turn, as far as the records are intact."""
    verification, records = check(export, head, audit_key)
    with contextlib.suppress(*MALFORMED):
        return verification, _stories(records)
    try:  # the record that broke a rule may not even be readable
        return verification, _stories(records[: verification.seq])
    except MALFORMED as error:
        raise StoreError(f"The records are not ones that the engine writes ({describe(error)}).") from error


def _stories(records: Sequence[Record[Any]]) -> list[Story]:
    if not all(record.body or record.kind == "claim" for record in records):  # the bodies are withheld
        return []
    turns: dict[int, list[Record[Any]]] = defaultdict(list)
    files: dict[str, Attachment] = {}
    for before, record in pairwise([*records[:1], *records]):
        if record.kind == "settled":  # a call that was left behind is told in its own turn
            turn, outcome = records[record.body["turn"]].turn, record.body["outcome"] | {"left_behind": True}
            turns[turn].append(replace(record, turn=turn, kind="outcome", key=record.body["key"], body=outcome))
        elif not (before.kind == "settled" and record.kind in ("pause", "end")):  # which only repeats the last one
            turns[record.turn].append(record)
        for data in filter(None, record.body.get("attached", {}).values()):
            # Their bytes say what they are, so no record can have a page taken for an image.
            with contextlib.suppress(ValueError, TypeError, ConfigError):
                file = Attachment(base64.b64decode(data))
                files[file.id] = file
    requests, stories = requests_of(records), list[Story]()
    for own in turns.values():
        stories.append(Story(own, requests, files, stories[-1] if stories else None))
    return stories


class Story:
    """One turn. `requests` and `files` are those of the whole thread."""

    def __init__(
        self,
        records: list[Record[Any]],
        requests: dict[int, Request],
        files: dict[str, Attachment],
        before: Story | None,
    ) -> None:
        self.number, self.start, self.end = records[0].turn, records[0].time, records[-1].time
        self.opening, self.usage, self.files, self._requests = records[0].body, usage_of(records), files, requests
        moves = [record for record in records if record.kind != "message"]
        last = next(record for record in reversed(moves) if "left_behind" not in record.body)
        self.result: Object = last.body["result"] if last.kind in ("pause", "end") else {"status": "running"}
        # When nothing was at work: the turn waited for a person, or to be taken over.
        idle = (pair for pair in pairwise([*moves, records[-1]]) if "result" in pair[0].body or pair[1].kind == "claim")
        self.pauses = [(one.time, other.time) for one, other in idle if other.time > one.time]
        self.entries: list[Entry] = []
        self.revisions: list[Revision] = []
        self._agents = {"": self.opening["name"]}  # these two are by the worker's key
        self._plans: dict[str, Revision] = {}
        self._calls: dict[str, Entry] = {}
        self._undoable: dict[str, Entry] = before._undoable if before and "undo" in self.opening else self._calls
        self._lists: dict[str, Entry] = {}
        self._plan_approvals: dict[str, Asked] = {}  # by the worker's key
        self._journal = journal = Journal(MemoryStore(), "", ANYONE, None, SYSTEM_CLOCK)
        journal.select(records, self.number)
        self.acts = Acts(records, journal.calls)
        of_calls: dict[str, list[Record[Any]]] = defaultdict(list)
        for record in records:
            if record.kind in _OF_A_CALL:
                of_calls[record.key].append(record)
        # A call is told where it was first sent, which for a repeat that was in doubt is after the list that has it.
        told_at = {next((each for each in own if each.kind == "intent"), own[0]).seq for own in of_calls.values()}
        for record in records:
            if record.seq in told_at:
                self._call(journal.calls[record.key], of_calls[record.key])
            elif record.kind not in _UNTOLD:
                self._read(record)
        self._judge_steps()
        self.warnings = warnings_of(journal, is_done=self.result["status"] == "done")
        self.items = items_of(journal, self.result.get("items", ()), is_paused=self.result["status"] in PAUSED)

    def effects_among(self, keys: list[str]) -> list[Entry]:
        """The entries of those calls that are effects or failures."""
        calls = (self._journal.calls[key] for key in keys if key in self._calls)
        return [self._calls[call.key] for call in calls if call.is_effect or call.error]

    def figures(self) -> dict[str, int]:
        """How many there were of each thing."""
        figures = Counter({"plan": len(self.revisions)})
        figures["tool call"] = sum(entry.kind == "tool" and entry.who != "not called" for entry in self.entries)
        figures["model call"] = sum(entry.kind == "model" and entry.status != "reused" for entry in self.entries)
        figures.update(act.counts for act in self.acts if act.counts)
        figures.update("call in doubt" for entry in self._calls.values() if entry.status == "in doubt")
        return figures

    def _judge_steps(self) -> None:
        """The result lists the steps of all the agent's own plans, and a later plan may use an id again."""
        results: dict[str, list[Object]] = {}
        for step in self.result.get("steps", ()):
            results.setdefault(step["id"], []).append(step)
        for revision in reversed(self.revisions):
            in_force = revision is self._plans[revision.scope]
            for name, planned in revision.steps.items():
                known = [] if revision.scope else results.get(name, [])
                while known and not in_force and known[-1]["status"] == "skipped":
                    known.pop()
                is_its_own = known and (planned.entries or in_force or planned.step.code is not None)
                planned.judge(known.pop() if is_its_own else None)

    def _read(self, record: Record[Any]) -> None:
        body = record.body
        match record.kind:
            case "model":
                marks = {"truncated": "cut off", "of": "reused", "rehearsal": "rehearsal"}
                status = next((word for mark, word in marks.items() if mark in body), "")
                entry = self._add(record, "model", body["role"], body["model"], status)
                entry.start, entry.request = record.time - body["seconds"], self._requests[record.seq]
                entry.note(reply=message_text(Message.from_value(body["reply"])), usage=str(usage_of([record])))
            case "plan":
                model = self._journal.get(kinds.MODEL, record.key)
                self._plan(record, "{role} ({model})".format(**model.body) if model else "the caller or a strategy")
            case "decision":
                if "plan" in body:
                    self._plan(record, f"{named(body['by'])}, who edited it")
            case "ask":
                self._ask(record, self.acts.asked[record.seq])
            case "worker":
                self._add(record, "worker", f"Given to {body['agent']}", self._caller(record.key, body))
                self._agents[record.key] = body["agent"]
            case "pause" | "end":
                title, status = "Paused" if record.kind == "pause" else "Ended", body["result"]["status"]
                entry = self._add(record, record.kind, title, status=status.replace("_", " "))
                entry.note(reason=body["result"]["user_facing_status_message"], check_output=body.get("checked"))
            case _:
                title = "Cancelled" if "cancel" in body else _TITLES.get(record.kind, record.kind)
                entry = self._add(record, "note", title, body.get("by") or "")
                entry.note(**{name: value for name, value in body.items() if name not in ("by", "cancel")})

    def _add(self, record: Record[Any], kind: str, title: str, who: str = "", status: str = "") -> Entry:
        entry = Entry(record.seq, kind, record.key, record.time, record.time, str(title), str(who), status)
        self.entries.append(entry)
        if "of" in record.body:
            label = "would repeat" if record.kind == "doubt" else "has the result of"
            entry.links.append(Link(label, record.body["of"], key=record.body["of"]))
        key = record.key
        while key:  # it belongs to its own step, and to each step that encloses its worker
            at = position(key, self._agents)
            if at.scope in self._plans and (planned := self._plans[at.scope].steps.get(at.step or "")):
                planned.entries.append(entry)
            key = at.scope
        return entry

    def _plan(self, record: Record[Any], author: str) -> None:
        scope = position(record.key, self._agents).scope
        title = f"Plan {1 + sum(revision.scope == scope for revision in self.revisions)}"
        self._add(record, "plan", f"{title} of {self._agents[scope]}" if scope else title, author)
        self._plans[scope] = Revision(record.seq, scope, Plan(**record.body["plan"]), self._plans.get(scope))
        self.revisions.append(self._plans[scope])
        if record.kind == "plan":  # an approver's edit keeps its approval
            self._plan_approvals.pop(scope, None)

    def _ask(self, record: Record[Any], asked: Asked) -> None:
        shown, said = asked.shown, asked.decision
        acts = [act for act in self.acts.about[record.key] if not act.is_about_a_doubt]
        kind = "question" if asked.kind == "question" else "approval"
        title = "Question" if kind == "question" else f"Approve {subject_of(asked)}?"
        who = approvers_of(asked) if said.get("approved") and "policy" not in said else acts[-1].who if said else ""
        self._lists[record.key] = entry = self._add(record, kind, title, who, status_of(said))
        entry.end = acts[-1].time if said else entry.end
        items, acting = shown.get("items", ()), {each.get("item") for each in asked.entries}
        labels = {key: label for key, label, *_ in items}
        for each, now in zip(Asked(record).entries, asked.entries, strict=True):
            call = listed({"key": record.key} | each)
            label = labels.get(each.get("item"))
            entry.rows.append(Row(call_text(call, whole=True), call.untrusted, label, is_struck="struck" in now))
        for act in acts:
            if act.row is not None:
                entry.rows[act.row].changes.append(f"{act.who} {act.what}")
        entry.passed_over = [(label, error) for key, label, _, error in items if key not in acting]
        entry.note(**{name: shown.get(name) for name in ("question", "choices", "why")}, answer=said.get("value"))
        if not shown.get("complete", True):
            failure = shown.get("reason") and f"After these calls, the rehearsal failed: {shown['reason']}"
            entry.note(incomplete=failure or "What would come after these calls was not known.")
        entry.note(requires=_requirement(asked), digest=record.body["digest"], asked=clock(record.time))
        entry.note_each(decisions=acts)
        if asked.kind == "plan":
            self._plan_approvals[position(record.key, self._agents).scope] = asked

    def _call(self, call: Call, own: list[Record[Any]]) -> None:
        """`own` are its records."""
        sent, outcome = call.proposal or {"tool": "Step"}, self._journal.calls.outcome_of(call) or {}
        settlements = [act for act in self.acts.about[call.key] if act.is_about_a_doubt]
        doubts = [record.body["reason"] for record in own if record.kind == "doubt"]
        if not doubts and (settlements or (call.is_in_doubt and self.result["status"] != "running")):
            doubts = [NO_OUTCOME]  # a crash cut it short
        who = self._caller(call.key, sent) if call.intent else "not called"
        kind, status = "reuse" if call.reuse else "tool", _status(call, has_doubt=bool(doubts))
        self._calls[call.key] = entry = self._add(own[0], kind, sent["tool"], who, status)
        entry.end = max((record.time for record in own if "by" not in record.body), default=entry.start)
        entry.line = sent.get("line")
        entry.note(arguments=sent.get("args"), call=own[0].body.get("call"))
        settled = [*map(str, settlements), *(words for mark, words in _SETTLED.items() if mark in outcome)]
        again = [f"{clock(record.time)}, in record {record.seq}" for record in own if record.kind == "intent"][1:]
        entry.note_each(doubt=doubts, settled=settled, sent_again=again)
        entry.note(error=outcome.get("error"), result=text_of(outcome["output"]) if "output" in outcome else None)
        if "attached" in outcome:
            entry.files = [file.reference() for file in files_in(outcome.get("output"), self.files)]
        if call.intent:
            self._link_approvals(entry)
            for argument, sources in sent.get("sources", {}).items():
                entry.links += (self._source(argument, *source) for source in sources)
        if first := self._undoable.get(sent.get("undoes", "")):
            entry.links.append(Link("undoes", first.title, first.seq))
            if "output" in outcome:
                first.status = "undone"
                first.links.append(Link("undone by", f"{entry.title}, at {clock(entry.end)}", entry.seq))

    def _source(self, argument: str, name: str, key: str, is_trusted: bool) -> Link:
        what = f"the input {name}" if name == key and name in self.opening.get("inputs", ()) else name
        what = f"{what} (many calls)" if key.endswith("*") else what
        what = what if is_trusted else f"{what}, untrusted"
        return Link(f"{argument} came from", what, key=None if name == key else key)

    def _link_approvals(self, call: Entry) -> None:
        def link(approval: Entry, how: str, changes: Sequence[str]) -> None:
            when = f"{approval.who}, at {clock(approval.end)} (asked at {clock(approval.start)})"
            call.links.append(Link("approved by", when + how, approval.seq))
            call.links += (Link("edited", words, approval.seq) for words in changes)

        for asked, number in self.acts.lists_of(call.key).items():
            approval = self._lists[asked.ask.key]
            row, count = approval.rows[number], len(approval.rows)
            link(approval, f", as call {number + 1} of {count:,}" if count > 1 else "", row.changes)
            row.ran, call.who = call, f"{call.who}, edited" if row.changes else call.who
        at = position(call.key, self._agents)
        if at.step and (plan := self._plan_approvals.get(at.scope)) and plan.decision.get("approved"):
            edits = [f"{act.who} {act.what}" for act in self.acts.about[plan.ask.key] if act.counts == "edit"]
            link(self._lists[plan.ask.key], ", as part of the plan", edits)

    def _caller(self, key: str, body: Object) -> str:
        at = position(key, self._agents)
        name: str = self._agents[at.scope]
        if "rehearsal" in body:
            return "a rehearsal"
        if "undoes" in body:
            return f"an undo that {named(self.opening['by'])} asked for" if "undo" in self.opening else "a rollback"
        if at.step:
            plan = "the program" if "line" in body else "the plan"
            return "executor model" if at.by_model else f"{plan} of {name}" if at.scope else plan
        if not at.by_model and at.call != "search":
            return f"strategy node {at.node.rpartition('.')[0]}"
        return name if at.node == "agent.1" else f"the agent that {name} handed over to"


def _status(call: Call, *, has_doubt: bool) -> str:
    if call.outcome is None:
        return "reused" if call.reuse else "in doubt" if has_doubt and call.is_in_doubt else "no outcome"
    if "by" in call.outcome:
        return "settled as not made" if call.error else "settled as done"
    return "struck" if call.is_struck else "failed" if call.error else "done"


def _requirement(asked: Asked) -> str | None:
    if not (require := asked.require):
        return None
    other = ", not the requester" if require["not_requester"] else ""
    within = f", within {timedelta(seconds=require['expires'])}" if require["expires"] else ""
    return f"{plural(require['approvers'], 'approver')}{other}{within}".removesuffix(", 0:00:00")
