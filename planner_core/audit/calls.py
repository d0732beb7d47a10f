"""The entries of calls and approvals, and the links between them: who allowed a call, and what it came from."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from datetime import timedelta
from typing import Any

from planner_core.audit.approvals import Asked
from planner_core.audit.edits import amendments, edits_in
from planner_core.audit.entries import Act, Entry, Link, Row, clock, named, text_of
from planner_core.core.values import Json, Object, dumps
from planner_core.journal.records import Record
from planner_core.journal.waits import NO_OUTCOME
from planner_core.preview import listed


class Calls:
    """`add` makes an entry. `before` holds the calls of the turn before, which this one may undo."""

    def __init__(self, add: Callable[..., Entry], inputs: Container[str], before: Calls | None) -> None:
        self._add = add
        self._inputs = inputs
        self.acts: list[Act] = []
        self._made: dict[str, Entry] = dict(before._made) if before else {}  # the latest call at each key
        self._open: dict[str, Entry] = {}
        self._asked: dict[str, tuple[Entry, Asked]] = {}
        self._approvers: dict[str, list[Json]] = {}  # of each call
        self._undoes: dict[str, Entry] = {}

    def ask(self, record: Record[Any]) -> None:
        kind, shown, require = record.body["kind"], record.body["shown"], record.body.get("require")
        if kind == "question":
            entry = self._add(record, "question", "Question", status="waiting")
            entry.note(question=shown["question"], choices=shown["choices"])
        else:
            calls, labels = shown.get("calls", ()), {item[0]: item[1] for item in shown.get("items", ())}
            what = _counted(len(calls), "call") if kind == "effects" else shown.get("tool", "the plan")
            entry = self._add(record, "approval", f"Approve {what}?", status="waiting")
            entry.rows = [_row(call, labels.get(call.get("item"))) for call in calls]
            acting = {call.get("item") for call in calls}
            entry.passed_over = [(label, error) for key, label, _, error in shown.get("items", ()) if key not in acting]
            entry.note(arguments=shown.get("args"), why=shown.get("why"), requires=require and _requirement(require))
            entry.note(digest=record.body["digest"])
            if not shown.get("complete", True):
                failure = shown.get("reason") and f"After these calls, the rehearsal failed: {shown['reason']}"
                entry.note(incomplete=failure or "What would come after these calls was not known.")
        entry.note(asked=clock(record.time))
        self._asked[record.key] = entry, Asked(record)

    def decision(self, record: Record[Any]) -> Entry:
        """Or a vote, which is not enough yet."""
        body, (entry, asked) = record.body, self._asked[record.key]
        who = "the policy" if "policy" in body or "expired" in body else named(body["by"])
        self._amend(record, entry, asked, who)
        asked.hear(body)
        status = "answered" if "value" in body else "approved" if body["approved"] else "rejected"
        status, what = "expired" if "expired" in body else status, entry.title.removeprefix("Approve ").rstrip("?")
        struck = sum("struck" in each for each in asked.entries)
        what = "a question" if "value" in body else what + f", less {struck:,} struck" * bool(struck)
        said = text_of(body["value"]) if "value" in body else body.get("input") or body.get("feedback")
        did = f"let the list of {what} expire" if status == "expired" else f"{status} {what}" + f": {said}" * bool(said)
        counts = {"approved": "list allowed by the policy" if "policy" in body else "approval", "rejected": "rejection"}
        self.acts.append(Act(record.time, who, did, entry.seq, counts.get(status, "")))
        entry.note(requires=asked.require and _requirement(asked.require))
        if record.kind == "vote":
            entry.note(votes=", ".join(map(named, asked.approvers)))
            return entry
        entry.details.pop("votes", None)
        entry.end, entry.status = record.time, status
        entry.who = " and ".join(map(named, asked.approvers)) if status == "approved" and asked.approvers[1:] else who
        entry.note(
            **{status: f"{clock(record.time)}, by {entry.who}", "answer" if "value" in body else "message": said}
        )
        return entry

    def _amend(self, record: Record[Any], entry: Entry, asked: Asked, who: str) -> None:
        edits = edits_in(record.body, asked.shown, asked.entries)
        for at, edit in amendments(record.body, asked.entries) if entry.rows else ():
            entry.rows[at].struck = entry.rows[at].struck if edit else who
            entry.rows[at].edits += [f"{who}: {edit}"] if edit else []
        if edits and asked.approvers:
            voided = f"made the approval by {' and '.join(map(named, asked.approvers))} void, by changing the list"
            self.acts.append(Act(record.time, who, voided, entry.seq, "approval made void"))
        for text in edits:
            self.acts.append(Act(record.time, who, text, entry.seq, "strike" if text.startswith("struck") else "edit"))
        if edits:
            entry.note(
                edited="\n".join([*entry.details.get("edited", "").splitlines(), *(f"{who} {e}" for e in edits)])
            )

    def intent(self, record: Record[Any], caller: str, plan_approval: Entry | None) -> None:
        body, key = record.body, record.key
        earlier, own = self._open.get(key), self._asked[key][0] if key in self._asked else None
        entry = self._open[key] = self._made[key] = self._add(record, "tool", body["tool"], caller, "no outcome")
        entry.line = body.get("line")
        entry.note(arguments=body["args"])
        if earlier:  # the doubt is over, but it belongs to the call's story
            earlier.status = "asked about" if earlier.who == "not called" else "sent again"
            entry.note(doubt=earlier.details.get("doubt"), settled=earlier.details.get("settled"))
            entry.links.append(Link("follows", f"the doubt at {clock(earlier.end)}", earlier.seq))
        approvals, edits = [(own, ""), (plan_approval, ", as part of the plan")], None
        if place := body.get("listed"):
            approval = self._asked[place["list"]][0]
            approval.rows[place["entry"]].ran, edits = entry, approval.rows[place["entry"]].edits
            approvals.insert(0, (approval, f", as call {place['entry'] + 1} of {len(approval.rows):,}"))
        for each, how in approvals:
            if each and each.status == "approved":
                when = f"{each.who}, at {clock(each.end)} (asked at {clock(each.start)})"
                entry.links.append(Link("approved by", when + how, each.seq))
                self._approvers[key] = self._approvers.get(key, []) + self._asked[each.key][1].approvers
                if edited := "\n".join(edits or ()) if each.rows else each.details.get("edited"):
                    entry.links.append(Link("edited", edited, each.seq))
                    entry.who += ", edited" * (each is not plan_approval)
        entry.links += (
            self._source(argument, *source)
            for argument, sources in body.get("sources", {}).items()
            for source in sources
        )
        if "undoes" in body and (first := self._made.get(body["undoes"])):
            self._undoes[key] = first
            entry.links.append(Link("undoes", first.title, first.seq))

    def _source(self, argument: str, name: str, key: str, trusted: bool) -> Link:
        label, trust = f"{argument} came from", "" if trusted else ", untrusted"
        if name == key:  # not a call, so there is nothing to link to
            return Link(label, f"the input {name}{trust}" if name in self._inputs else name + trust)
        return Link(label, name + " (many calls)" * key.endswith("*") + trust, key=key)

    def outcome(self, record: Record[Any]) -> None:
        body, key = record.body, record.key
        entry = self._open.pop(key, None) or self._add(record, "tool", body.get("tool", "Step"), "not called")
        entry.status, self._made[key] = "struck" if "struck" in body else "failed" if "error" in body else "done", entry
        entry.note(arguments=body.get("args"), error=body.get("error"))
        if "output" in body:
            entry.note(result=text_of(body["output"]))
            entry.files = list(_references(body["output"], body["attached"])) if "attached" in body else []
            if first := self._undoes.get(key):
                first.status = "undone"
                first.links.append(Link("undone by", f"{entry.title}, at {clock(record.time)}", entry.seq))
        if "by" in body:
            entry.status = "settled as not made" if "error" in body else "settled as done"
            self._settle(record, entry, "it did not happen" if "error" in body else "it happened", "doubt settled")
        else:
            entry.end = record.time
        if "late" in body or "found" in body:
            how = "the tool's own `find`" if "found" in body else "the runner that had been taken over"
            entry.note(settled=f"by {how}, at {clock(record.time)}")

    def retry(self, record: Record[Any]) -> None:
        """Or a vote for one, which is not enough yet."""
        self._settle(record, self._open[record.key], "send it again", "doubt settled" * (record.kind == "retry"))

    def _settle(self, record: Record[Any], call: Entry, verdict: str, counts: str) -> None:
        by = record.body["by"]
        approvers = {named(each).casefold() for each in self._approvers.get(record.key, ()) if each}
        also = ", who also approved it" * (named(by).casefold() in approvers)
        said = f"by {named(by)}{also}, at {clock(record.time)}: {verdict}"
        call.note(settled="\n".join([*call.details.get("settled", "").splitlines(), said]))
        did = f"{'settled' if counts else 'voted on'} the doubt about {call.title}"
        did += f"{', a call that they also approved' * bool(also)}: {verdict}"
        self.acts.append(Act(record.time, named(by), did, call.seq, counts))

    def is_open(self, key: str) -> bool:
        return key in self._open

    def doubt(self, record: Record[Any]) -> None:
        body = record.body
        if record.key not in self._open:
            self._open[record.key] = self._add(record, "tool", body.get("tool", "Step"), "not called")
        entry = self._open[record.key]
        entry.end, entry.status = record.time, "in doubt"
        entry.note(arguments=body.get("args"), doubt=body["reason"])
        if "of" in body:
            entry.links.append(Link("would repeat", body["of"], key=body["of"]))

    def stop(self, ending: Record[Any], turn: int) -> None:
        """A call that a crash cut short has no `doubt` record. The pause or end names it."""
        doubts = [item["key"] for item in ending.body["result"]["pending"] if item["kind"] == "in_doubt"]
        for key in (*doubts, *(lost["key"] for lost in ending.body.get("lost", ()) if lost["turn"] == turn)):
            if (entry := self._open.get(key)) and entry.status == "no outcome":
                entry.status = "in doubt"
                entry.note(doubt=NO_OUTCOME)

    def reuse(self, record: Record[Any]) -> None:
        body = record.body
        entry = self._add(record, "reuse", body.get("tool", "Step"), "not called", "reused")
        entry.note(call=body.get("call"), arguments=body.get("args"))
        if "tool" in body and (first := self._made.get(body["of"])):
            entry.note(result=first.details.get("result"))
        entry.links.append(Link("has the result of", body["of"], key=body["of"]))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _requirement(require: Object) -> str:
    parts = [_counted(require["approvers"], "approver"), *["not the requester"] * require["not_requester"]]
    parts += [f"within {timedelta(seconds=require['expires'])}".removesuffix(", 0:00:00")] if require["expires"] else []
    return ", ".join(parts)


def _row(entry: Object, item: str | None) -> Row:
    call = listed(entry)
    args = (
        f"{name}=" + (f"<{call.unknown[name]}>" if name in call.unknown else dumps(value))
        for name, value in call.args.items()
    )
    return Row(f"{call.tool}({', '.join(args)})", call.untrusted, item)


def _references(value: Json, attached: Object) -> Iterator[Object]:
    if isinstance(value, dict) and isinstance(value.get("attachment"), str) and value["attachment"] in attached:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item, attached)
