"""A journal as a person reads it: for each turn, what happened, who allowed it and when, and what it came from."""

from __future__ import annotations

import base64
import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import groupby, pairwise
from typing import Any

from planner_core.audit.approvals import Asked
from planner_core.audit.edits import amendments, edits_in
from planner_core.audit.entries import Act, Entry, Link, Revision, Row, clock, named, text_of
from planner_core.audit.exports import Export
from planner_core.audit.keys import position
from planner_core.audit.prompts import message_text, requests_of
from planner_core.audit.verification import MALFORMED, Verification, check
from planner_core.core.attachments import Attachment
from planner_core.core.clock import SYSTEM_CLOCK
from planner_core.core.errors import ConfigError, StoreError, describe
from planner_core.core.messages import Message, Request
from planner_core.core.values import Json, Object, dumps
from planner_core.journal.files import files_in
from planner_core.journal.log import ANYONE, Journal
from planner_core.journal.records import Record
from planner_core.journal.results import items_of, usage_of, warnings_of
from planner_core.journal.signing import KeyMaterial
from planner_core.journal.waits import NO_OUTCOME, PAUSED
from planner_core.plan.graph import Plan
from planner_core.preview import ItemResult, listed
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
    complete = all(record.body for record in records if record.kind in ("blob", "model", "end"))
    requests = requests_of(records) if complete else {}
    stories: list[Story] = []
    for _, turn in groupby(records, lambda record: record.turn):
        stories.append(Story(list(turn), requests, stories))
    for story in stories:  # only now, since a later turn can settle a call
        story.judge_steps()
    return stories


class Story:
    """One turn. Without the bodies, it is only the kinds, keys and times of the records."""

    def __init__(self, records: Sequence[Record[Any]], requests: dict[int, Request], earlier: Sequence[Story]) -> None:
        self.seq, self.number, self.start, self.end = records[0].seq, records[0].turn, records[0].time, records[-1].time
        withheld = not all(record.body for record in records if record.kind != "claim")
        self.opening = {} if withheld else records[0].body
        self.result: Object = {"status": "withheld" if withheld else "running"}
        self.usage = None if withheld else usage_of(records)
        self.pauses = _pauses(records)
        self.files: dict[str, Attachment] = earlier[-1].files if earlier else {}  # of the whole thread, by hash
        self.entries: list[Entry] = []
        self.revisions: list[Revision] = []
        self.acts: list[Act] = []
        self._turns, self._requests = [*earlier, self], requests
        self._agents = {"": self.opening.get("name", "")}  # these two are by the worker's key
        self._plans: dict[str, Revision] = {}
        self._calls: dict[str, Entry] = {}
        self._asked: dict[str, tuple[Entry, Asked]] = {}
        self._approvers: dict[str, list[Json]] = {}  # of each call
        self._undoes: dict[str, Entry] = {}
        self._journal = Journal(MemoryStore(), "", ANYONE, None, SYSTEM_CLOCK)
        if not withheld:
            self._journal.select(list(records), self.number)
        # Their bytes say what they are, so no record can have a page taken for an image.
        for data in (data for record in records for data in record.body.get("attached", {}).values() if data):
            with contextlib.suppress(ValueError, TypeError, ConfigError):
                file = Attachment(base64.b64decode(data))
                self.files[file.id] = file
        if "undo" in self.opening:
            self.acts.append(Act(self.start, named(self.opening["by"]), "asked to undo the turn before", self.seq))
        for before, record in pairwise(records):
            is_repeat = before.kind == "settled" and record.kind in ("pause", "end")
            if record.kind not in ("blob", "items", "variable") and not is_repeat:
                self._outline(record) if withheld else self._read(record)
        self.warnings = warnings_of(self._journal, is_done=self.result["status"] == "done")

    def items(self) -> list[tuple[ItemResult, list[Entry]]]:
        """The items of its batches, each with the entries of its effects and failures."""
        calls, is_paused = self._journal.calls, self.result["status"] in PAUSED
        told = {key: self._calls[key] for key in calls.keys() & self._calls if calls[key].is_effect or calls[key].error}
        items = items_of(self._journal, self.result.get("items", ()), is_paused=is_paused)
        return [(item, [told[key] for key in item.calls if key in told]) for item in items]

    def figures(self) -> dict[str, int]:
        """How many there were of each thing."""
        figures = Counter({"plan": len(self.revisions)})
        figures["tool call"] = sum(entry.kind == "tool" and entry.who != "not called" for entry in self.entries)
        figures["model call"] = sum(entry.kind == "model" and entry.status != "reused" for entry in self.entries)
        figures.update(act.counts for act in self.acts if act.counts)
        figures.update("call in doubt" for entry in self._calls.values() if entry.status == "in doubt")
        return figures

    def judge_steps(self) -> None:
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
                is_over = self.result["status"] == "done" or not in_force
                planned.judge(known.pop() if is_its_own else None, is_over=is_over)

    def _outline(self, record: Record[Any]) -> None:
        if record.kind in ("outcome", "decision") and record.key in self._calls:
            self._calls.pop(record.key).end = record.time
        elif kind := {"intent": "tool", "ask": "approval"}.get(record.kind):
            self._calls[record.key] = self._add(record, kind, kind.capitalize())
        else:
            self._add(record, record.kind, record.kind.capitalize())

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
                self._ask(record)
            case "retry" | "vote" if key in self._calls:
                self._settle(record, "send it again")
            case "vote" | "decision":
                self._decision(record)
            case "intent":
                self._intent(record)
            case "outcome":
                self._outcome(record)
            case "settled":  # a call that this turn, or an earlier one, had left behind is told in its own turn
                for story in (story for story in self._turns if story.seq == body["turn"] and story.opening):
                    story._outcome(replace(record, key=body["key"], body=body["outcome"]))
                    if story is not self:
                        story._journal.calls.settle(body)
            case "doubt":
                entry = self._call(record, "in doubt")
                entry.note(doubt=body["reason"])
                entry.links += [Link("would repeat", body["of"], key=body["of"])] if "of" in body else []
            case "reuse":
                entry, first = self._call(record, "reused", "reuse"), self._calls.get(body["of"])
                entry.note(call=body.get("call"), result=first and first.details.get("result"))
                entry.links.append(Link("has the result of", body["of"], key=body["of"]))
            case "worker":
                self._add(record, "worker", f"Given to {body['agent']}", self._caller(record))
                self._agents[key] = body["agent"]
            case "pause" | "end":
                self._stop(record)
            case _:
                title = "Cancelled" if "cancel" in body else _TITLES.get(record.kind, record.kind)
                entry = self._add(record, "note", title, body.get("by") or "")
                entry.note(**{name: value for name, value in body.items() if name not in ("by", "cancel")})
                if "cancel" in body:
                    self.acts.append(Act(record.time, named(body.get("by")), "cancelled the turn", entry.seq))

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

    def _model(self, record: Record[Any]) -> None:
        body = record.body
        status = "cut off" if "truncated" in body else "reused" if "of" in body else "rehearsal" * ("rehearsal" in body)
        entry = self._add(record, "model", body["role"], body["model"], status)
        entry.start, entry.request = record.time - body["seconds"], self._requests.get(record.seq)
        entry.note(reply=message_text(Message.from_value(body["reply"])), usage=str(usage_of([record])))
        entry.links += [Link("has the reply of", "an equal request", key=body["of"])] if "of" in body else []

    def _plan(self, record: Record[Any], author: str) -> None:
        scope = position(record.key, self._agents).scope
        number = 1 + sum(revision.scope == scope for revision in self.revisions)
        entry = self._add(record, "plan", f"Plan {number}" + f" of {self._agents[scope]}" * bool(scope), author)
        self._plans[scope] = Revision(entry, scope, Plan(**record.body["plan"]), self._plans.get(scope))
        self.revisions.append(self._plans[scope])

    def _stop(self, record: Record[Any]) -> None:
        title = "Paused" if record.kind == "pause" else "Ended"
        entry = self._add(record, record.kind, title, status=self.result["status"].replace("_", " "))
        entry.note(reason=self.result["user_facing_status_message"])
        entry.note(checked="check_output changed or withheld the response." if "checked" in record.body else None)
        # A call that a crash cut short has no `doubt` record. The pause or end names it.
        doubts = [item["key"] for item in self.result["pending"] if item["kind"] == "in_doubt"]
        for key in (*doubts, *(lost["key"] for lost in record.body.get("lost", ()) if lost["turn"] == self.seq)):
            if (call := self._calls.get(key)) and call.status == "no outcome":
                call.status, call.details["doubt"] = "in doubt", NO_OUTCOME

    # What people were asked.

    def _ask(self, record: Record[Any]) -> None:
        asked = Asked(record)
        shown, calls = asked.shown, asked.shown.get("calls", ())
        if asked.kind == "question":
            entry = self._add(record, "question", "Question", status="waiting")
            entry.note(question=shown["question"], choices=shown["choices"])
        else:
            entry = self._add(record, "approval", f"Approve {_subject(asked)}?", status="waiting")
            labels, acting = {item[0]: item[1] for item in shown.get("items", ())}, {c.get("item") for c in calls}
            entry.rows = [_row(call, labels.get(call.get("item"))) for call in calls]
            entry.passed_over = [(label, error) for key, label, _, error in shown.get("items", ()) if key not in acting]
            entry.note(arguments=shown.get("args"), why=shown.get("why"), requires=_requirement(asked))
            entry.note(digest=asked.digest)
        if not shown.get("complete", True):
            failure = shown.get("reason") and f"After these calls, the rehearsal failed: {shown['reason']}"
            entry.note(incomplete=failure or "What would come after these calls was not known.")
        entry.note(asked=clock(record.time))
        self._asked[record.key] = entry, asked

    def _decision(self, record: Record[Any]) -> None:
        """Or a vote, which is not enough yet."""
        body, (entry, asked) = record.body, self._asked[record.key]
        who = "the policy" if "policy" in body or "expired" in body else named(body["by"])

        def act(what: str, counts: str) -> None:
            self.acts.append(Act(record.time, who, what, entry.seq, counts))

        if (edits := edits_in(body, asked.shown, asked.entries)) and asked.approvers:
            act(f"made the approval by {_names(asked)} void, by changing the list", "approval made void")
        for text in edits:
            act(text, "strike" if text.startswith("struck") else "edit")
            entry.add_line("edited", f"{who} {text}")
        for at, edit in amendments(body, asked.entries) if entry.rows else ():
            entry.rows[at].struck = entry.rows[at].struck if edit else who
            entry.rows[at].edits += [f"{who}: {edit}"] if edit else []
        asked.hear(body)
        status = "answered" if "value" in body else "approved" if body["approved"] else "rejected"
        said = text_of(body["value"]) if "value" in body else body.get("input") or body.get("feedback")
        counts = {"approved": "list allowed by the policy" if "policy" in body else "approval", "rejected": "rejection"}
        if "expired" in body:
            status = "expired"
            act(f"let the list of {_subject(asked)} expire", "")
        else:
            act(f"{status} {_subject(asked)}" + f": {said}" * bool(said), counts.get(status, ""))
        entry.note(requires=_requirement(asked), votes=_names(asked))
        if record.kind == "decision":
            entry.end, entry.status, names = record.time, status, entry.details.pop("votes")
            entry.who = names if status == "approved" and asked.approvers[1:] else who
            entry.note(**{status: f"{clock(entry.end)}, by {entry.who}"})
            entry.note(**{"answer" if "value" in body else "message": said})
        if "plan" in body:
            self._plan(record, f"{who}, who edited it")
        if asked.kind == "plan":
            self._plans[position(record.key, self._agents).scope].approval = entry

    # Calls.

    def _call(self, record: Record[Any], status: str, kind: str = "tool") -> Entry:
        """The entry of the call at this key, as the record leaves it."""
        if record.key not in self._calls:
            self._calls[record.key] = self._add(record, kind, record.body.get("tool", "Step"), "not called")
        entry = self._calls[record.key]
        entry.status, entry.end = status, entry.end if "by" in record.body else record.time
        entry.note(arguments=record.body.get("args"))
        return entry

    def _intent(self, record: Record[Any]) -> None:
        body, entry = record.body, self._call(record, "no outcome")
        if entry.who != "not called":
            entry.add_line("sent again", f"{clock(record.time)}, in record {record.seq}")
            return
        entry.who, entry.line = self._caller(record), body.get("line")
        self._link_approvals(record, entry)
        for argument, sources in body.get("sources", {}).items():
            for name, key, trusted in sources:
                what = f"the input {name}" if name == key and name in self.opening.get("inputs", ()) else name
                what += " (many calls)" * key.endswith("*") + ", untrusted" * (not trusted)
                entry.links.append(Link(f"{argument} came from", what, key=None if name == key else key))
        if "undoes" in body:  # an effect of the latest turn that did more than undo
            origin = next((story for story in reversed(self._turns) if "undo" not in story.opening), self)
            if first := origin._calls.get(body["undoes"]):
                self._undoes[record.key] = first
                entry.links.append(Link("undoes", first.title, first.seq))

    def _link_approvals(self, record: Record[Any], call: Entry) -> None:
        def link(approval: Entry | None, how: str, edited: str | None, *, is_own: bool = True) -> None:
            if approval and approval.status == "approved":
                when = f"{approval.who}, at {clock(approval.end)} (asked at {clock(approval.start)})"
                call.links.append(Link("approved by", when + how, approval.seq))
                self._approvers.setdefault(call.key, []).extend(self._asked[approval.key][1].approvers)
                call.links += [Link("edited", edited, approval.seq)] if edited else []
                call.who += ", edited" * bool(edited and is_own)

        at = position(call.key, self._agents)
        if place := record.body.get("listed"):
            approval, number = self._asked[place["list"]][0], place["entry"]
            approval.rows[number].ran = call
            link(approval, f", as call {number + 1} of {len(approval.rows):,}", "\n".join(approval.rows[number].edits))
        if call.key in self._asked:
            link(own := self._asked[call.key][0], "", own.details.get("edited"))
        if at.step and at.scope in self._plans and (of_plan := self._plans[at.scope].approval):
            link(of_plan, ", as part of the plan", of_plan.details.get("edited"), is_own=False)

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

    def _outcome(self, record: Record[Any]) -> None:
        body = record.body
        entry = self._call(record, "struck" if "struck" in body else "failed" if "error" in body else "done")
        entry.note(error=body.get("error"))
        if "output" in body:
            entry.note(result=text_of(body["output"]))
            entry.files = (
                [file.reference() for file in files_in(body["output"], self.files)] if "attached" in body else []
            )
            if first := self._undoes.get(record.key):
                first.status = "undone"
                first.links.append(Link("undone by", f"{entry.title}, at {clock(record.time)}", entry.seq))
        if "by" in body:
            entry.status = "settled as not made" if "error" in body else "settled as done"
            self._settle(record, "it did not happen" if "error" in body else "it happened")
        elif "late" in body or "found" in body:
            how = "the tool's own `find`" if "found" in body else "the runner that had been taken over"
            entry.add_line("settled", f"by {how}, at {clock(record.time)}")

    def _settle(self, record: Record[Any], verdict: str) -> None:
        """Or a vote to send it again, which is not enough yet."""
        who, call, is_vote = named(record.body["by"]), self._calls[record.key], record.kind == "vote"
        also = any(each and named(each).casefold() == who.casefold() for each in self._approvers.get(record.key, ()))
        call.add_line("settled", f"by {who}{', who also approved it' * also}, at {clock(record.time)}: {verdict}")
        did = f"{'voted on' if is_vote else 'settled'} the doubt about {call.title}"
        did += f"{', a call that they also approved' * also}: {verdict}"
        self.acts.append(Act(record.time, who, did, call.seq, "" if is_vote else "doubt settled"))


def _pauses(records: Sequence[Record[Any]]) -> list[tuple[float, float]]:
    """When nothing was at work: the turn waited for a person, or to be taken over."""
    moves = pairwise(record for record in records if record.kind != "message" or record is records[-1])
    idle = ((one, other) for one, other in moves if one.kind == "pause" or other.kind in ("claim", "settled"))
    return [(one.time, other.time) for one, other in idle if other.time > one.time]


def _subject(asked: Asked) -> str:
    count, struck = len(asked.entries), sum("struck" in each for each in asked.entries)
    words = {"effects": f"{count:,} call{'s' * (count != 1)}", "plan": "the plan", "question": "a question"}
    return str(words.get(asked.kind) or asked.shown["tool"]) + f", less {struck:,} struck" * bool(struck)


def _names(asked: Asked) -> str:
    return " and ".join(map(named, asked.approvers))


def _requirement(asked: Asked) -> str | None:
    if not (require := asked.require):
        return None
    count, within = require["approvers"], require["expires"] and f", within {timedelta(seconds=require['expires'])}"
    text = f"{count} approver{'s' * (count != 1)}{', not the requester' * require['not_requester']}{within or ''}"
    return text.removesuffix(", 0:00:00")


def _row(entry: Object, item: str | None) -> Row:
    call = listed(entry)
    args = {name: dumps(value) for name, value in call.args.items()} | {n: f"<{w}>" for n, w in call.unknown.items()}
    return Row(f"{call.tool}({', '.join(f'{name}={text}' for name, text in args.items())})", call.untrusted, item)
