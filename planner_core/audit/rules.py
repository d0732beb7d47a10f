"""The rules that a turn's records must obey, checked from the records alone."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from planner_core.audit.approvals import Approvals
from planner_core.audit.edits import same
from planner_core.audit.findings import Findings, call_text, demand
from planner_core.audit.keys import Position, position
from planner_core.audit.planned import AgentWork, follows, known
from planner_core.audit.undos import Undos
from planner_core.core.values import Json, Object
from planner_core.journal.records import Record


class Rules:
    """Give `check` each record of one turn, in order. `before` checked the turn before it, if that had its bodies."""

    def __init__(self, start: Record[Any], findings: Findings, before: Rules | None) -> None:
        self._start = start
        self._findings = findings
        self._approvals = Approvals(start, self._body, findings)
        self._undos: Undos = Undos(start.body, before._undos if before else None)
        self._agents = {"": AgentWork(start.body["options"])}
        self._latest: dict[tuple[str, str], Record[Any]] = {}

    def check(self, record: Record[Any]) -> None:
        at = position(record.key, self._agents)
        agent = self._agents[at.scope]
        if record.kind in ("outcome", "worker", "items"):
            demand(not self._body(record.kind, record.key), f"it is a second '{record.kind}' at the same key")
        if self._body("end", "") and record.kind != "settled":
            # A call that was left behind can be settled later. The end is then written again, so that it is last.
            is_due = self._is_later("settled", "end", "") and record.kind in ("end", "claim")
            demand(is_due, "it follows the end of its turn")
        if at.step:
            agent.begin(at.step, at.node)
        match record.kind:
            case "plan":
                agent.adopt(record.body["plan"])
                agent.plan_key = record.key
                agent.cleared = agent.options["approval"] not in ("plan", "chat") and not record.body["approval"]
                agent.has_acted = False
                agent.fixed = not self._body("model", record.key)  # no model wrote it, so it was given
            case "ask":
                self._ask(record, agent)
            case "vote" | "retry" if record.kind == "retry" or self._body("intent", record.key):
                self._approvals.hear_retry(record, self._latest.get(("intent", record.key)))
            case "vote" | "decision":
                self._decision(record, agent)
            case "intent":
                self._intent(record, at, agent)
            case "worker":
                held = self._approvals.is_withheld(record.key)
                demand(not held, f"it starts '{record.body['agent']}' without the approval that was asked for")
                self._call(record, at, agent, record.body["tool"], ...)
                self._agents[record.key] = AgentWork(record.body["options"], agent)
            case "items" if at.step:
                agent.loop(at.step, record.body["count"])
            case "outcome":
                self._outcome(record, at, agent)
            case "settled":
                self._settled(record.body)
            case "reuse" if "tool" in record.body:
                result = record.body.get("outcome") or self._body("outcome", record.body["of"])
                demand("output" in result, "it reuses a call that gave no result")
        self._latest[record.kind, record.key] = record

    def _body(self, kind: str, key: str) -> Object:
        record = self._latest.get((kind, key))
        return record.body if record else {}

    def _is_later(self, kind: str, other: str, key: str) -> bool:
        one, two = (record.seq if (record := self._latest.get((each, key))) else -1 for each in (kind, other))
        return one > two

    def _ask(self, record: Record[Any], agent: AgentWork) -> None:
        self._approvals.ask(record, agent)
        demand(not self._body("intent", record.key), "it asks for approval of a call that has begun")
        if record.body["kind"] == "plan":
            demand(
                same(record.body["shown"]["plan"], agent.plan), "the plan shown for approval is not the plan in force"
            )
            agent.cleared = False

    def _decision(self, record: Record[Any], agent: AgentWork) -> None:
        asked = self._approvals.hear(record)
        if asked.kind == "plan" and asked.decision.get("approved"):
            demand(same(asked.shown["plan"], agent.plan), "the plan that it approves has been replaced")
            if "plan" in record.body:
                agent.adopt(record.body["plan"])
            agent.cleared = agent.fixed = True
        elif "afresh" in asked.ask.body and (asked.decision.get("approved") or "expired" in asked.decision):
            demand(not agent.has_acted, "it starts a plan afresh that has made an effect")
            agent.restart()

    def _outcome(self, record: Record[Any], at: Position, agent: AgentWork) -> None:
        key, body = record.key, record.body
        if "late" in body:
            doubts = self._body("pause", "").get("result", {}).get("pending", ())
            is_due = any(item["kind"] == "in_doubt" and item["key"] == key for item in doubts)
            demand(is_due, "it is a late outcome, but the turn was not paused in doubt on that call")
        if "struck" in body:
            self._approvals.struck(body["struck"])
        if "output" in body:
            is_settled_repeat = ("by" in body or "found" in body) and "of" in self._body("doubt", key)
            demand(self._body("intent", key) or is_settled_repeat, "it is the result of a call that was never begun")
            if at.step and not at.rehearsed:
                agent.keep(at.step, at.item, body["output"])
            of = self._body("doubt", key).get("of", "")
            if not self._body("intent", key) and "error" in self._body("outcome", of):  # so that one has acted
                self._undos.ended(of, self._body("intent", of), body)
        self._undos.ended(key, self._body("intent", key), body)

    def _settled(self, body: Object) -> None:
        ending = self._body("end", "") or self._body("pause", "")
        is_lost = any((each["turn"], each["key"]) == (body["turn"], body["key"]) for each in ending.get("lost", ()))
        demand(is_lost, "it settles a call that was not left in doubt")
        if body["turn"] == self._start.seq:
            key = body["key"]
            outcome = replace(self._latest["intent", key], kind="outcome", body=body["outcome"])
            at = position(key, self._agents)
            self._outcome(outcome, at, self._agents[at.scope])
            self._latest["outcome", key] = outcome

    def _intent(self, record: Record[Any], at: Position, agent: AgentWork) -> None:
        key, tool = record.key, record.body["tool"]
        demand(not self._body("outcome", key), f"it calls '{tool}' again after the call had an outcome")
        if earlier := self._body("intent", key):
            is_safe = earlier["idempotent"] and not self._is_later("doubt", "intent", key)
            allowed = is_safe or self._is_later("retry", "intent", key)
            demand(allowed, f"it repeats '{tool}', which was in doubt, and nobody chose to retry it")
            sent = [
                [each.get(name) for name in ("tool", "args", "listed", "undoes")] for each in (earlier, record.body)
            ]
            demand(same(*sent), f"it is another attempt at '{tool}', and differs from the first")
        elif self._body("doubt", key):
            demand(self._is_later("retry", "doubt", key), f"it repeats an earlier '{tool}', and nobody chose to")
        self._undos.begun(record, agent.options)
        demand(at.rehearsed == ("rehearsal" in record.body), "it and its key differ on whether it is a rehearsal's")
        if at.rehearsed or "undoes" in record.body:
            demand(
                not at.rehearsed or "read_only" in record.body, f"a rehearsal calls '{tool}', which is not read-only"
            )
            self._findings.calls["rehearsal" if at.rehearsed else "undo"] += 1
            return
        if not earlier:
            self._approvals.check(record, agent)
        for each in () if "read_only" in record.body else agent.and_callers():
            each.has_acted = True
        # The plan is held to what it asked for, before validation and before a person's edit.
        proposed = self._body("ask", key).get("shown", record.body)
        self._call(record, at, agent, tool, proposed.get("asked", proposed["args"]))

    def _call(self, record: Record[Any], at: Position, agent: AgentWork, tool: str | None, args: Json) -> None:
        """Check a tool call, or with `...` for `args`, a worker's start."""
        if at.by_model:
            reply_key, _, number = record.key.rpartition(".")
            calls = self._body("model", reply_key).get("reply", {}).get("tool_calls", [])
            call = {str(index): call for index, call in enumerate(calls, 1)}.get(number)
            asked = call and call["name"] == tool and (args is ... or same(call["args"], args))
            demand(asked, f"no model asked for this call of '{tool}'")
        if at.step is not None:
            kind = self._planned(record, at, agent, tool, args)
        elif at.call == "search":
            context = self._body("value", record.key.removesuffix("search") + "context")
            demand(context and context["value"]["search"] and tool == "search_documents", "no such search was due")
            kind = "search"
        else:
            is_planner = "replan" in agent.options
            demand(at.call and at.by_model != is_planner, "it is a call at a key where the engine makes none")
            kind = "strategy" if is_planner else "worker" if at.scope else "agent"
        if record.kind == "intent":
            body = record.body
            is_edited = "changes" in body or "edits" in self._body("decision", record.key)
            self._findings.calls["edited" if is_edited else kind] += 1
            if not same(body.get("asked", body["args"]) | body.get("changes", {}), body["args"], or_more=True):
                self._findings.facts["converted"].add(record.seq)

    def _planned(self, record: Record[Any], at: Position, agent: AgentWork, tool: str | None, args: Json) -> str:
        step = agent.steps[at.step or ""]
        demand(agent.cleared, f"step '{step.id}' runs before its plan was approved")
        if step.code is not None:
            demand(at.call and not at.by_model, f"it is at a key where statement '{step.id}' makes no call")
            if record.kind == "intent":
                agent.program.check(step.id, record.body)
            return "program"
        used, planned = (tool, step.tool) if tool else (record.body["agent"], step.agent)
        demand(used == planned, f"step '{step.id}' uses '{used}', but the plan names {planned!r}")
        values = agent.values(step, at.item)
        if at.by_model:
            may_repair = not agent.fixed and agent.options["replan"] != "never"
            demand(step.args is None or may_repair, f"a model changed the fixed arguments of step '{step.id}'")
            return "executor"
        demand(at.call is None and (tool is None or step.args is not None), f"step '{step.id}' is not a direct call")
        if args is not ...:
            fault = (
                f"it calls {call_text(tool, args)}, which does not follow from the plan's {call_text(tool, step.args)}"
            )
            demand(follows(step.args or {}, args, values, is_old="as_asked" in record.body), fault)
        return "exact" if known(step.args, values) else "partial"
