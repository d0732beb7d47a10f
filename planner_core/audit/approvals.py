"""The rules of approval. They share no code with `runtime/` or `journal/waits.py`, whose work they check."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from planner_core.audit.edits import changes_in, same
from planner_core.audit.findings import Breach, Findings, call_text, demand
from planner_core.audit.planned import AgentWork
from planner_core.core.values import Json, Object, as_text, dumps, fingerprint, shorten
from planner_core.journal.records import Record

GRACE_SECONDS = 60  # the engine reads the clock before it checks a decision, and stamps the record after

_ANY_LANE = "*"
_NEEDS_A_PERSON = {"needs_approval", "needs_a_person", "unknown", "untrusted"}
_MAY_CHANGE = {
    "plan": {"plan"},
    "tool": {"args", "strike", "edits"},
    "effects": {"strike", "edits", "require"},
    "question": {"value"},
}


class Asked:
    """What people were asked, with their amendments so far. One guarded call is a list of one."""

    def __init__(self, ask: Record[Any]) -> None:
        self.ask, self.kind, self.shown = ask, ask.body["kind"], ask.body["shown"]
        self.digest, self.require = ask.body["digest"], ask.body.get("require")
        self.entries: list[Object] = [self.shown] if self.kind == "tool" else list(self.shown.get("calls", ()))
        self.approvers: list[Json] = []  # since the last amendment
        self.decision: Object = {}
        self.used: dict[int, str] = {}  # the key of the call that used each entry
        self.reached: dict[str | None, int] = {}  # the last entry used, in each lane
        self.struck_items: set[str] = set()

    def hear(self, said: Object) -> None:
        if "strike" in said or "edits" in said:
            self.digest = fingerprint(self.digest, said.get("strike"), said.get("edits"))
            self.require, self.approvers = said.get("require", self.require), []
        for number in said.get("strike", ()):
            self.entries[number] = self.entries[number] | {"struck": True}
        for position, edit in said.get("edits", {}).items():
            entry = self.entries[int(position)]
            self.entries[int(position)] = entry | {"asked": entry.get("asked", entry["args"])} | edit
        if said["approved"]:
            self.approvers.append(said["by"])


class Approvals:
    """`body` looks up the latest record of a kind at a key."""

    def __init__(self, start: Record[Any], body: Callable[[str, str], Object], findings: Findings) -> None:
        self._start, self._body, self._findings = start, body, findings
        self.asked: dict[str, Asked] = {}
        self._latest: dict[str, Asked] = {}  # for each plan, reply or call that has had a list
        self._guarded: set[tuple[int, str, str]] = set()  # an agent, a tool and a parameter that quarantine has held
        self._retriers: dict[tuple[str, int], list[Json]] = defaultdict(list)  # for each attempt

    def ask(self, record: Record[Any], agent: AgentWork) -> None:
        key, asked = record.key, Asked(record)
        demand(
            asked.digest == fingerprint(self._start.hash, key, asked.shown), "its digest is not that of what was shown"
        )
        demand(key not in self.asked or self.asked[key].kind == asked.kind == "tool", "it is a second 'ask' at its key")
        self.asked[key] = asked
        if asked.kind == "effects":
            has_policy = any(each.options.get("policy") for each in agent.and_callers())
            demand(not has_policy or asked.require or "forbidden" in record.body, "it lacks what the policy requires")
            self._latest[key.rpartition("/")[0]] = asked
            self._guarded |= {(id(agent), e["tool"], name) for e in asked.entries for name in e.get("untrusted", ())}

    def hear(self, record: Record[Any]) -> Asked:
        """A vote or a decision."""
        said, asked = record.body, self.asked.get(record.key)
        demand(not (asked and asked.decision), f"it is a second '{record.kind}' on what has been decided")
        if asked is None or said["digest"] != asked.digest:
            raise Breach("its digest is not that of what was asked")
        changed = said.keys() & set().union(*_MAY_CHANGE.values())
        demand(changed <= _MAY_CHANGE[asked.kind], "it edits what cannot be edited")
        before, edits = asked.require, [words for _, words in changes_in(said, asked.shown, asked.entries)]
        asked.hear(said)
        if said["approved"] and asked.kind != "question":
            self._note(record, edits)
            demand("forbidden" not in asked.ask.body, "it approves what the policy forbids")
        if said["approved"] and "policy" in said:
            demand(before and before["approvers"] == 0 and not changed, "the policy asked for a person")
            is_plain = not any(_NEEDS_A_PERSON & entry.keys() for entry in asked.entries)
            demand(is_plain, "the policy alone approves a call that is guarded, unknown or untrusted")
        elif said["approved"] and before:
            waited = record.time - asked.ask.time - GRACE_SECONDS
            demand(before["expires"] is None or waited <= before["expires"], "it approves a list that had expired")
            count = asked.require["approvers"] if record.kind == "decision" else 0
            self._weigh(asked.approvers, count, before["not_requester"] or asked.require["not_requester"])
        asked.decision = said if record.kind == "decision" else {}
        return asked

    def _note(self, approval: Record[Any], edits: list[str]) -> None:
        by = approval.body["by"] if str(approval.body["by"] or "").strip() else None
        if "policy" in approval.body or by in (None, self._start.body["user_id"]):
            fact = "by policy" if "policy" in approval.body else "by owner" if by else "by nobody"
            self._findings.facts[fact].add(approval.seq)
        if edits:
            who = dumps(by) if by else "someone unnamed"
            self._findings.edits.append(f"In record {approval.seq}, {who} {shorten('; '.join(edits), 500)}")

    def hear_retry(self, record: Record[Any], attempt: Record[Any] | None) -> None:
        """To send a call again takes as many people as it took to approve it."""
        require = attempt and "listed" in attempt.body and self.asked[attempt.body["listed"]["list"]].require
        if attempt and require and require["approvers"]:
            (names := self._retriers[record.key, attempt.seq]).append(record.body["by"])
            self._weigh(names, require["approvers"] if record.kind == "retry" else 0, require["not_requester"])

    def _weigh(self, approvers: Sequence[Json], count: int, not_requester: bool) -> None:
        names = {(by or "").strip().casefold() for by in approvers}
        demand("" not in names, "the policy asks who approves, and it has no name")
        requester = (self._start.body["user_id"] or "").strip().casefold()
        demand(not (not_requester and requester in names), "the requester approves, which the policy forbids")
        demand(len(names) >= count, f"the policy asks for {count} different approvers, and there were {len(names)}")

    def is_withheld(self, key: str) -> bool:
        """Whether the call at this key was put to a person, who has not allowed it."""
        asked = self.asked.get(key)
        return asked is not None and (not asked.decision.get("approved") or "struck" in asked.entries[0])

    def check(self, intent: Record[Any], agent: AgentWork) -> None:
        """The first attempt at a call."""
        body, tool = intent.body, intent.body["tool"]
        if own := self.asked.get(intent.key):
            demand(not self.is_withheld(intent.key), f"it calls '{tool}' without the approval that was asked for")
            return self._compare(body, own, own.entries[0])
        if "listed" in body:
            self._findings.listed += 1
            return self._use(intent, agent)
        demand("changes" not in body, "it has a person's edit, but no person was asked")
        options = [each.options for each in agent.and_callers()]
        if any(each.get("approval") == "effects" for each in options):
            demand("read_only" in body, f"it calls '{tool}', which is not read-only and is on no approved list")
            self._findings.facts["read-only"].add(tool)
        for name, sources in body.get("sources", {}).items() if any(o.get("quarantine") for o in options) else ():
            if not all(trusted for _, _, trusted in sources):
                # The records do not hold `accepts_untrusted`, but a list shows a parameter that lacks it.
                is_guarded = (id(agent), tool, name) in self._guarded
                demand(not is_guarded, f"it gives '{tool}' untrusted data as '{name}', and is on no approved list")
                self._findings.facts["accepted"].add(f"{tool}({name})")
        return None

    def struck(self, place: Object) -> None:
        listed = self.asked[place["list"]]
        entry = listed.entries[place["entry"]]
        demand("struck" in entry, "it says that a person struck a call, and nobody did")
        if "item" in entry:
            listed.struck_items.add(entry["item"])

    def _use(self, intent: Record[Any], agent: AgentWork) -> None:
        body, key, number = intent.body, intent.body["listed"]["list"], intent.body["listed"]["entry"]
        demand(key in self.asked and self.asked[key].decision.get("approved"), "its list was not approved")
        listed, owner, lane = self.asked[key], key.rpartition("/")[0], body.get("lane")
        in_force = any(each.plan_key == owner for each in agent.and_callers())
        is_its_own = f"{intent.key}/".startswith((f"{owner}/", f"{owner}."))  # the list of a reply, or of one call
        last = self._latest[owner].decision
        demand((in_force or is_its_own) and (last.get("approved") or "expired" in last), "its list has lapsed")
        demand(type(number) is int and 0 <= number < len(listed.entries), f"its list has no entry {number}")
        entry = listed.entries[number]
        demand("struck" not in entry, f"entry {number} of its list was struck")
        demand(entry.get("item") not in listed.struck_items, "an earlier call of its item was struck")
        if "read_only" not in entry or "read_only" not in body:  # look-ups have no order, and may be repeated
            demand(number not in listed.used, f"entry {number} of its list has been used already")
            demand(lane is None or intent.key.startswith(lane), "it is not in the lane that it names")
            ahead = [listed.reached.get(each, -1) for each in ([_ANY_LANE] if lane is None else [None, lane])]
            demand(max(ahead) < number, "it is out of its list's order")
            listed.used[number] = intent.key
            listed.reached |= {each: max(number, listed.reached.get(each, -1)) for each in (lane, _ANY_LANE)}
        self._compare(body, listed, entry)

    def _compare(self, call: Object, listed: Asked, entry: Object) -> None:
        """A person saw the validated arguments; or, if some were unknown or the list is old, those asked for."""
        is_old, args = "as_asked" in listed.ask.body, call["args"]
        is_its_tool = call["tool"] == entry["tool"] and (is_old or call.get("owner") == entry.get("owner"))
        for spell in (str, as_text):  # as a program, and as a JSON step, puts a value in a text
            known = {name: self._value(listed, each, spell) for name, each in entry.get("unknown", {}).items()}
            shown, fits = entry["args"] | known, False
            if known or is_old:
                wanted, given = (each.get("asked", each["args"]) | each.get("changes", {}) for each in (entry, call))
                unasked = args.keys() - given.keys() - {path[0] for path in call.get("generated", ())}
                has_its_defaults = is_old or all(name in shown and same(args[name], shown[name]) for name in unasked)
                fits = same(wanted | known, given) and has_its_defaults and "as_asked" not in call
            if is_its_tool and (fits or same(args, shown)):
                return
        raise Breach(f"it calls {call_text(call['tool'], args)}, but {call_text(entry['tool'], shown)} was approved")

    def _value(self, listed: Asked, origin: Json, spell: Callable[[Json], str]) -> Json:
        """The approver saw this argument as a field of an earlier entry's result, or as a text that joins some."""
        demand(origin is not None, "its list did not know one of its arguments")
        if isinstance(origin, str):
            return origin
        if "parts" in origin:
            return "".join(spell(self._value(listed, part, spell)) for part in origin["parts"])
        try:
            value = self._body("outcome", self.asked[origin.get("list", listed.ask.key)].used[origin["of"]])["output"]
            for name in origin["fields"]:
                value = json.loads(value) if isinstance(value, str) else value
                value = value[int(name) if isinstance(value, list) else name]
        except (LookupError, TypeError, ValueError):
            raise Breach("its list takes an argument from a result that does not have it") from None
        return value
