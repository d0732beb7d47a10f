"""A tool call passes one door, in one sequence. `Door.call` is that sequence:

    recorded? -> valid? -> already done? -> allowed? -> intent -> invoke -> outcome

A rehearsal takes the same way, with the real run's keys, so it gets the outcomes of whatever has really been done.
Its last stages list an effect instead of making it.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from planner_core.core.errors import ThreadBusyError
from planner_core.core.signatures import NO_CONTEXT, ArgumentError
from planner_core.core.sources import Unknown
from planner_core.core.tool import Tool
from planner_core.core.values import Object, to_value
from planner_core.journal import kinds
from planner_core.journal.calls import Call
from planner_core.journal.events import tool_finished, tool_started
from planner_core.journal.legacy import with_numbers
from planner_core.journal.waits import NO_OUTCOME
from planner_core.runtime import invoking
from planner_core.runtime.allowed import Allowing
from planner_core.runtime.already_done import CURES_FOR, History, words_for
from planner_core.runtime.halts import Pause, Undecided
from planner_core.runtime.identity import free
from planner_core.runtime.ledger import KEY_SECONDS, Ledger, Verdict
from planner_core.runtime.mismatch import expect
from planner_core.runtime.model_call import EarlierReplies
from planner_core.runtime.passage import Passage, Proposal, failure_of
from planner_core.runtime.policy import Gate, Policy
from planner_core.runtime.turn import Turn

_KEY_LAPSED = f"{NO_OUTCOME} The service may have forgotten its idempotency key by now."


class Door:
    """It lasts for one pass over a turn. `unfinished` has the effects of earlier turns that were not `ok`."""

    def __init__(self, turn: Turn, unfinished: Sequence[Ledger]) -> None:
        self.turn = turn
        self.history = History(turn.journal, unfinished)
        self._allowing = Allowing(turn)
        self._slots: dict[Tool, asyncio.Semaphore] = {}

    @cached_property
    def earlier_replies(self) -> EarlierReplies:
        return EarlierReplies(self.turn.journal)

    async def call(self, key: str, policy: Policy, asked: Proposal) -> kinds.Outcome:
        """The outcome of a call that is done, or `StepError`. In a rehearsal, the output may be an `Unknown`."""
        call, history, allowing = Passage(self.turn, key, policy, asked), self.history, self._allowing

        # Recorded?
        if call.past and (outcome := await self._recorded(call, call.past)):
            return outcome
        needs_leave = allowing.applies_to(call)
        self.turn.insist_on_live(key, kinds.OUTCOME)

        # Valid?
        await call.validate()
        if call.past and call.past.intent:
            return await self._send(call)  # it was allowed once, and is sent again as it was
        if needs_leave:
            allowing.take_shown_arguments(call)  # a person's edit is part of the one set of arguments

        lock = await history.lock_identity(call) if call.tool.identity else None
        try:
            # Already done?
            is_judged = history.applies_to(call) and not (needs_leave and allowing.is_withdrawn(call))
            verdict = await history.verdict(call) if is_judged else None
            if verdict and verdict.action != "make":
                return await self._instead(call, verdict)

            # Allowed?
            listed = await allowing.allow(call) if needs_leave else None

            # Intent, invoke, outcome.
            if policy.rehearsal:
                return await self._rehearse(call, listed)
            earlier = verdict and verdict.earlier and verdict.earlier.intent
            call.intent["id"] = earlier["id"] if earlier else self.turn.idempotency_key(key)
            return await self._send(call)
        except _Overtaken:
            allowing.forget_uses(policy)
        finally:
            if lock:
                lock.release()
        return await self.call(key, policy, asked)  # which now finds the call that was quicker

    async def clear(self, key: str, policy: Policy, asked: Proposal) -> Object:
        """The first stages alone, for an agent that is called as a tool. Each of its own calls will pass them all."""
        call = Passage(self.turn, key, policy._replace(gate=Gate()), asked)
        if call.past:
            await self._recorded(call, call.past)
        await call.validate()
        self._allowing.take_shown_arguments(call)
        is_new = self.turn.is_live and not self.turn.journal.get(kinds.WORKER, key)
        if is_new:
            await self._allowing.allow(call)
        if call.arguments is None:
            raise Undecided
        return call.arguments.keywords

    async def _recorded(self, call: Passage, past: Call) -> kinds.Outcome | None:
        """Records decide what happens, whatever the tool's options say today. None if the call is still to be sent."""
        turn, key, asked, tool = self.turn, call.key, call.asked, call.asked.tool
        turn.reach(key, call.policy, is_call=past.intent is not None)
        ask = turn.journal.body(kinds.ASK, key)
        first: Any = ask["shown"] if ask else past.intent or past.reuse
        # If new code asks for another call at this key, the recorded receipt is not that call's.
        if first and (then := (first.get("tool"), first.get("asked", first.get("args")))) != (asked.name, asked.args):
            now = {"tool": asked.name, "args": with_numbers(asked.args, then[1])}
            expect(key, "the tool call", {"tool": then[0], "args": then[1]}, now)
        if tool:
            turn.restate(past, tool)
        if tool and tool.identity and past.intent:
            self.history.note_identity(call, tool, past.intent)
        if past.outcome or past.reuse:
            return self._ended(call, past)
        if call.policy.rehearsal:
            if past.intent or past.was_asked or past.is_in_doubt:
                raise Undecided
        elif past.intent and tool and not (past.doubt or past.retry):
            # The process died inside the payment. Sending it again could pay twice.
            has_lapsed = tool._is_keyed and turn.caller.clock.time() - past.time >= KEY_SECONDS
            can_find_out = past.is_in_doubt and tool.find
            is_no_longer_safe = not past.is_in_doubt and (has_lapsed or not tool.idempotent)
            if can_find_out or is_no_longer_safe:
                return await self._in_doubt(call, past.intent, {"reason": _KEY_LAPSED if has_lapsed else NO_OUTCOME})
        if past.is_in_doubt:
            raise Pause({key: "in_doubt"})
        if past.was_asked and past.intent is None:
            await self._allowing.heed_guard(call)
        return None

    def _ended(self, call: Passage, past: Call) -> kinds.Outcome:
        calls = self.turn.journal.calls
        if (call.policy.ledgers or self.history.ledgers) and past.is_effect and (past.intent or not past.error):
            self.history.note(call.policy, past.proposal, calls.get(past.reuse["of"]) if past.reuse else None)
        if "error" in (outcome := (calls.outcome_of(past) if past.reuse else past.outcome) or {}):
            raise failure_of(outcome)
        return outcome

    async def _instead(self, call: Passage, verdict: Verdict) -> kinds.Outcome:
        """Refuse the call, put it to a person, or reuse the earlier one."""
        earlier, is_of_the_ledger = verdict.earlier, verdict.why in ("repeat", "too early")
        if verdict.action == "refuse":
            await call.refuse(words_for(verdict, call.tool), **{"repeat": True} if is_of_the_ledger else {})
        body: Any = call.shown | {"of": verdict.place}
        if verdict.why == "lost":  # in this turn, where it waits for a person already
            raise Pause({body["of"]: "in_doubt"})
        if verdict.action == "ask":
            sent = attempt.intent if (attempt := verdict.attempt_at(call.intent)) else None
            said = {"reason": to_value(words_for(verdict, call.tool)), "cures": CURES_FOR[verdict.why]}
            return await self._in_doubt(call, sent, body | said)
        assert earlier is not None and earlier.outcome is not None
        outcome: Any = {name: value for name, value in earlier.outcome.items() if name in ("output", "types")}
        if verdict.why == "retraces":
            body["retraces"] = True
        if verdict.elsewhere:
            body |= {"outcome": outcome, "asked": call.asked.args, "args": earlier.proposal["args"]}  # as really sent
        await self.turn.once(call.key, call.policy, kinds.REUSE, body)
        if not call.tool.read_only:
            self.history.note(call.policy, body, earlier)
        return outcome  # type: ignore[no-any-return]

    async def _rehearse(self, call: Passage, listed: Unknown | None) -> kinds.Outcome:
        if call.tool.read_only and call.arguments and not listed:
            return await self.call(*place_in_rehearsal(call.key, call.policy), call.asked)
        self.turn.admit(call.key, call.policy, kinds.INTENT, "tool")
        if not call.tool.read_only:
            self.history.note(call.policy, call.intent, None)
        return {"output": listed or Unknown(call.grant.origin if call.grant and "listed" in call.intent else None)}

    async def _send(self, call: Passage) -> kinds.Outcome:
        turn, key, tool, slots = self.turn, call.key, call.tool, None
        if tool.parallel:
            slots = self._slots.get(tool) or self._slots.setdefault(tool, asyncio.Semaphore(tool.parallel))
            await slots.acquire()
        try:
            outcome = await turn.do(key, call.policy, kinds.OUTCOME, partial(self._attempt, call), "tool")
        except invoking.ReplyLost as lost:
            return await self._in_doubt(call, call.intent, {"reason": to_value(str(lost))})
        finally:
            if slots:
                slots.release()
        turn.journal.effects_in_flight.pop(key, None)
        if "refused" in outcome:
            await free(turn.journal, call.intent.get("claim"))
        return self._ended(call, turn.journal.calls[key])

    async def _attempt(self, call: Passage) -> kinds.Outcome:
        turn, key, tool, intent, outcome = self.turn, call.key, call.tool, call.intent, None
        assert call.arguments is not None
        was_sent = bool(call.past and call.past.intent)
        try:
            if call.identity and (claim := await self.history.identities.claim(call.identity, key, tool)):
                intent["claim"] = claim
        except ThreadBusyError:
            raise _Overtaken from None
        # The intent is durable before the tool starts. Otherwise a kill just after the bank acted would leave no
        # trace, and the resume would pay again. A runner that has been taken over fails here, before it pays.
        await turn.journal.append(kinds.INTENT, key, intent)
        in_flight = {} if tool.idempotent else turn.journal.effects_in_flight
        in_flight[key], listener = None, turn.caller.wants_spans and turn.caller.listener
        if listener:
            listener(tool_started(key, call.policy.path, intent))
        try:
            context = turn.context(call.policy, intent["id"]) if tool._uses_context else NO_CONTEXT
            outcome = in_flight[key] = await invoking.invoke(turn, tool, call.arguments.keywords, context)
        finally:
            if listener:
                listener(tool_finished(key, call.policy.path, intent, outcome))
        if was_sent:
            outcome.pop("refused", None)  # that says nothing of the earlier attempt
        if "error" in outcome and call.asked.loop is not None:
            outcome["loop"] = call.asked.loop
        return outcome

    async def _in_doubt(self, call: Passage, sent: kinds.Intent | None, doubt: Any) -> kinds.Outcome:
        """Pause, unless the tool can find out what became of the call that was `sent`: this one, or one like it."""
        turn, journal, key, tool, found = self.turn, self.turn.journal, call.key, call.asked.tool, None
        if call.policy.rehearsal:
            raise Undecided
        turn.insist_on_live(key, kinds.DOUBT)
        if is_repeat := "of" in doubt:
            turn.admit(key, call.policy._replace(unit=None), kinds.DOUBT, None)  # no limit refuses a question
        if tool and tool.find and sent:
            context = turn.context(call.policy, sent["id"])
            with contextlib.suppress(ArgumentError):
                found = await invoking.find(turn, tool, tool._restored(call.asked.args, sent).keywords, context)
            doubt["reason"] = " ".join([doubt["reason"], *context.warnings])
        if found is None or is_repeat:
            await journal.append(kinds.DOUBT, key, doubt)
        if found is not None:
            await journal.append(kinds.OUTCOME, key, found)
        journal.effects_in_flight.pop(key, None)
        if found is None:
            raise Pause({key: "in_doubt"})
        return self._ended(call, journal.calls[key])


class _Overtaken(Exception):
    """Another process has claimed the call's identity since it was looked up."""


def place_in_rehearsal(key: str, policy: Policy) -> tuple[str, Policy]:
    """Where a rehearsal records what it really does. The real run does not find it there, so it looks again."""
    assert policy.rehearsal is not None
    real = policy._replace(rehearsal=None, is_for_rehearsal=True, hooks=(), ledgers=(), unit=policy.unit or (key, 1))
    return f"{policy.rehearsal.key}/{key}", real
