"""`Past`: what has happened at and under one key, for the floors above, which read no record."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, dumps, shorten
from planner_core.journal import kinds
from planner_core.journal.calls import Call
from planner_core.journal.results import has_restarted, items_of, reversible
from planner_core.journal.setbacks import is_rejection, unmended
from planner_core.journal.waits import restarted_at
from planner_core.preview import ItemResult
from planner_core.runtime.already_done import CURES_FOR, words_for
from planner_core.runtime.approvals import is_open, lists_of
from planner_core.runtime.door import Door
from planner_core.runtime.halts import Pause
from planner_core.runtime.identity import announce_undo, free
from planner_core.runtime.ledger import Ledger, Verdict
from planner_core.runtime.mismatch import expect_options
from planner_core.runtime.passage import failure_of, refuse
from planner_core.runtime.policy import Policy


class Whole(NamedTuple):
    """A step, or a program's call of a model. `task` is a worker's. One that `is_direct` names its arguments."""

    name: str
    label: str
    task: str | None = None
    is_direct: bool = False


class Past(NamedTuple):
    door: Door
    key: str
    policy: Policy

    # Calls.

    @property
    def call(self) -> Call | None:
        return self.door.turn.journal.calls.get(self.key)

    @property
    def calls(self) -> Sequence[Call]:
        return [call for call in self.door.turn.journal.calls.under(self.key) if call.proposal]

    @property
    def unmended(self) -> list[Call]:
        return unmended(self.calls) if self.door.turn.journal.calls.has_failures else []

    @property
    def was_rejected(self) -> bool:
        """Or struck."""
        decisions = self.door.turn.journal.all(kinds.DECISION, self.key)
        return any(is_rejection(said.body) for said in decisions) or any(call.is_struck for call in self.calls)

    @property
    def has_an_open_list(self) -> bool:
        return is_open(lists_of(self.door.turn.journal, self.key))

    @property
    def has_acted(self) -> bool:
        return bool(self.key) and any(call.is_effect and (call.intent or call.reuse) for call in self.calls)

    def has_acted_since(self, plan: str) -> bool:
        """Or has a person been asked about a call, whose answer would be lost if the plan started afresh?"""
        return any(call.was_asked or call.doubt or (call.intent and call.is_effect) for call in self._since(plan))

    def has_effects_since(self, plan: str) -> bool:
        return any(call.is_done_effect for call in self._since(plan))

    def has_finished_more_since(self, plan: str) -> bool:
        """Whether it has made a new effect, having retraced any that there were before."""
        calls = [call for call in self._since(plan) if call.is_effect]
        new = next((call for call in calls if call.ending == "done"), None)
        if new is None or "as_asked" in new.proposal:
            return False
        is_first = not any(call.seq < calls[0].seq for call in self._effects_at(self.key))
        return is_first or any(call.reuse for call in calls)

    def amended_since(self, plan: str) -> list[Call]:
        """The calls that a person has struck or edited, and the edited ones that it has reused."""
        journal = self.door.turn.journal
        calls = self._since(plan) if journal.all(kinds.DECISION) else []
        calls = [call if call.is_edited else journal.calls.original(call) for call in calls]
        return [call for call in calls if call.is_struck or (call.is_edited and "as_asked" not in call.proposal)]

    def _since(self, plan: str) -> list[Call]:
        adopted = self.door.turn.journal.get(kinds.PLAN, plan)
        return [call for call in self.calls if adopted and call.seq > adopted.seq]

    @property
    def began_deeper(self) -> bool:
        """Whether a model was asked for the call, which then has its records further down."""
        journal = self.door.turn.journal
        return not any([self.call, journal.get(kinds.WORKER, self.key), journal.get(kinds.REFUSAL, self.key)])

    @property
    def is_by_a_model(self) -> bool:
        return self.call is None or self.door.turn.journal.get(kinds.WORKER, self.key) is not None

    def expect_options(self, recorded: Object, now: Object) -> None:
        if self.door.turn.is_strict:
            expect_options(self.door.turn.journal.start.body["version"], self.key, recorded, now)

    @property
    def args_as_asked(self) -> Json:
        """Those of a call that an earlier release recorded, which put results into SQL by other rules."""
        ask, call = self.door.turn.journal.body(kinds.ASK, self.key), self.call
        first: Any = {**ask["shown"], **ask} if ask else call and call.intent
        return first["args"] if first and "as_asked" in first else None

    @property
    def output_types(self) -> Json:
        """The marks of a worker's typed answer: given here, or by the work that stands in for this."""
        key = self.call.reuse["of"] if self.call and self.call.reuse else self.key
        answer = self.door.turn.journal.body(kinds.VALUE, f"{key}/output")
        return answer and answer.get("types")

    def item(self, item: Sequence[Any]) -> ItemResult:
        return items_of(self.door.turn.journal, [item], is_paused=False)[0]

    def reversible(self) -> list[kinds.Reversible]:
        """The effects that still stand, the last first."""
        return reversible(self.door.turn.journal, self.key)

    async def announce_undo(self, effect: kinds.Reversible) -> None:
        if self.door.turn.is_live and not (self.call and self.call.ending):
            await announce_undo(self.door.turn.journal, effect, self.key)

    async def free_identity(self, effect: kinds.Reversible) -> None:
        if self.door.turn.is_live:
            await free(self.door.turn.journal, effect.get("claim"))

    def note_outside_text(self, *names: str, read: bool = False) -> None:
        """What a worker says is outside text, if it has read any."""
        outside = self.door.turn.outside
        if read or any(call.proposal["tool"] in outside for call in self.calls):
            outside.update(names)

    def turn_down(self, tools: Iterable[Tool]) -> None:
        """A person has rejected a plan that has these, so nobody may use them unasked."""
        self.door.turn.turned_down.update(tool.name for tool in tools)

    def is_outside(self, name: str) -> bool:
        return name in self.door.turn.outside

    # Failures, which the live pass knows of before it starts anything.

    def stop(self, at_item: int = 0) -> None:
        if not self.policy.rehearsal:
            self.door.turn.stopped[self.key] = max(at_item, self.stopped_at or 0)

    def break_off(self) -> None:
        """A plan with effects has failed. A later one may leave out some of its work, which "try again" asks for."""
        self.door.turn.has_broken_off = True

    @property
    def stopped_at(self) -> int | None:
        return self.door.turn.stopped.get(self.key)

    # The ledger.

    def ledger(
        self, plan: str, *, trail_after: str | None, holes: Collection[str] = (), only: Iterable[str] | None = None
    ) -> Ledger | None:
        """For the plan that is recorded at one key. The trail begins with the plan at another, or with the turn."""
        journal = self.door.turn.journal
        first, last = (
            record.seq if (record := journal.get(kinds.PLAN, key or "")) else 0 for key in (trail_after, plan)
        )
        calls = [call for key in ([self.key] if only is None else only) for call in journal.calls.under(key)]
        finished = journal.calls.made(call for call in calls if call.seq < last)
        if not any(call.is_effect for call in finished):
            return None
        return Ledger(finished, journal.calls.made(call for call in calls if first < call.seq < last), holes)

    def close(self) -> None:
        """A worker may be asked for this work again with no new plan. Its effects are earlier work from now on."""
        if effects := [call for call in self.door.turn.journal.calls.made(self.calls) if call.is_effect]:
            self.door.history.close(effects)

    def reopen(self) -> None:
        self.door.history.reopen(self.key)

    async def check_retrace(self, ledger: Ledger) -> None:
        """At the end of a plan: fail it if it has retraced only a part of the trail."""
        if ledger.expected:
            said = words_for(Verdict("refuse", ledger.expected, "too early"), None)
            await refuse(self.door.turn, self.key, self.policy, said, repeat=True)

    # Work that a model does, which is reused as a whole: done again, its calls might be worded differently.

    async def as_a_whole(self, work: Whole, earlier: str | None, output: Json) -> tuple[str | None, Json]:
        """The key of the work that stands in for this one, or else what a person says that it gave; or neither.

        The same work at `earlier` gave `output`. It stands in if it has no effects, or they are the next of the trail.
        """
        door, key, policy = self
        if earlier and not door.turn.journal.calls.has_begun(key):
            effects = self._effects_at(earlier)
            if not effects or (policy.ledgers and policy.ledgers[0].can_retrace_from(effects[0].key)):
                await door.turn.once(key, policy, kinds.REUSE, {"call": work.label, "of": earlier, "retraces": True})
                self._retrace(effects)
                return earlier, None
            said = Verdict("ask" if work.task or policy.again != "may say" else "refuse", effects[0], "repeat")
            reason = words_for(said, None, earlier=work.label, output=shorten(dumps(output), 300))
            if said.action == "refuse":
                await refuse(door.turn, key, policy, reason, repeat=True)
            doubt = kinds.Doubt(tool=work.name, args={"task": work.task or work.label}, of=earlier, reason=reason)
            doubt["cures"] = CURES_FOR[said.why]
            await door.turn.once(key, policy, kinds.DOUBT, doubt)
            raise Pause({key: "in_doubt"})
        if (call := self.call) and call.reuse and "call" in call.reuse:
            door.turn.reach(key, policy)
            self._retrace(self._effects_at(call.reuse["of"]) if "retraces" in call.reuse else ())
            return call.reuse["of"], None
        if call is None or call.was_asked or call.intent or (work.is_direct and call.proposal):
            return None, None  # what is recorded here is a call, which the door takes up
        if call.is_in_doubt:
            raise Pause({key: "in_doubt"})
        if call.outcome and call.error:
            raise failure_of(call.outcome)
        return None, call.outcome

    def _effects_at(self, key: str) -> list[Call]:
        calls = self.door.turn.journal.calls
        return [call for call in calls.made(calls.under(key)) if call.is_effect]

    def _retrace(self, effects: Iterable[Call]) -> None:
        for effect in effects:
            self.door.history.note(self.policy, {**effect.proposal, "of": effect.key, "retraces": True}, effect)

    # Starting afresh.

    def latest_start(self, plan: str) -> str:
        """The key under which the plan runs: a new one for each preview here that was approved or has expired."""
        key, turn = self.key, self.door.turn
        for number, wait in enumerate(lists_of(turn.journal, plan), 1):
            ask = turn.journal.body(kinds.ASK, wait.key)
            if ask and ask.get("afresh") == key and has_restarted(turn.journal, wait.key):
                turn.abandon(key)
                key = f"{self.key}-{number}"
        return key

    def earlier_answer(self, question: Object) -> kinds.Value | None:
        """A person's answer to the same question before the plan started afresh. Each serves once."""
        journal = self.door.turn.journal
        restarted = restarted_at(journal)
        used = {record.body.get("of") for record in journal.all(kinds.VALUE) if record.seq > restarted}
        for ask in journal.all(kinds.ASK):
            said = journal.body(kinds.DECISION, ask.key)
            if said and ask.seq < restarted and ask.body["shown"] == question and ask.key not in used:
                return {"value": said["value"], "of": ask.key}
        return None
