"""A tool call passes one door, in one sequence. `Door.call` is that sequence:

    recorded? -> valid? -> already done? -> allowed? -> intent -> invoke -> outcome

A rehearsal takes the same way, with the real run's keys, so it gets the outcomes of whatever has really been done.
Its last stages list an effect instead of making it.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn, cast

from planner_core.core.arguments import Arguments
from planner_core.core.awaiting import awaited
from planner_core.core.copies import is_small
from planner_core.core.errors import StepError, ThreadBusyError, describe
from planner_core.core.signatures import ArgumentError
from planner_core.core.sources import Sources, Unknown, recorded
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, to_value
from planner_core.journal import kinds
from planner_core.journal.calls import Call, Failures, is_under
from planner_core.journal.events import tool_finished, tool_started
from planner_core.journal.waits import NO_OUTCOME, wait_at
from planner_core.runtime import invoking
from planner_core.runtime.approvals import Approvals, Grant, lists_of
from planner_core.runtime.asking import ask_body, checked_amendment, decided
from planner_core.runtime.halts import Pause, RepeatRefused, StruckOut, ToolFailed, Undecided, Unlisted
from planner_core.runtime.identity import Identities, free
from planner_core.runtime.ledger import KEY_SECONDS, MAKE, Ledger, Verdict, judge
from planner_core.runtime.mismatch import expect
from planner_core.runtime.model_call import EarlierReplies
from planner_core.runtime.policy import Gate, Policy
from planner_core.runtime.turn import Mode, Turn
from planner_core.runtime.verdicts import words_for

_OF_THE_INTENT_ALONE = ("idempotent", "keyed", "id", "line", "rehearsal")
_UNLOCKED = contextlib.nullcontext()


class Proposal(NamedTuple):
    """A call that a plan, a model or a node asks for. `tool` is None if none has that name."""

    name: str
    tool: Tool | None
    args: Json
    sources: Mapping[str, Sources] = MappingProxyType({})  # of each argument
    line: int | None = None  # of the program
    loop: str | None = None  # the key of the tool loop that asks for it
    undoes: str | None = None  # the key of the call that it reverses


class Door:
    """It lasts for one pass over a turn. `ledgers` hold what no later work of the turn may repeat."""

    def __init__(self, turn: Turn, ledgers: Sequence[Ledger]) -> None:
        self.turn = turn
        self.ledgers = list(ledgers)
        self.identities = Identities(turn.journal)
        self._failures = Failures(turn.journal.calls)
        self._approvals: dict[str, Approvals] = {}  # by owner
        self._slots: dict[Tool, asyncio.Semaphore] = {}
        self._closed: dict[Call, None] = {}

    @cached_property
    def earlier_replies(self) -> EarlierReplies:
        return EarlierReplies(self.turn.journal)

    def close(self, effects: Sequence[Call]) -> None:
        if not self._closed:
            self.ledgers.insert(0, Ledger(()))
        self.ledgers[0].add(effect for effect in effects if effect not in self._closed)
        self._closed |= dict.fromkeys(effects)

    def reopen(self, key: str) -> None:
        if self._closed:
            self._closed = {effect: None for effect in self._closed if not is_under(effect.key, key)}
            self.ledgers[:1] = [Ledger(self._closed)] if self._closed else []

    async def call(self, key: str, policy: Policy, asked: Proposal) -> kinds.Outcome:
        """The outcome of a call that is done, or `StepError`. In a rehearsal, the output may be an `Unknown`."""
        turn, tool, past = self.turn, asked.tool, self.turn.journal.calls.get(key)
        if tool is not None and tool._gives_outside_text:
            turn.outside.add(tool.name)

        # Recorded?
        if past is not None and (outcome := await self._recorded(key, policy, asked, past)):
            return outcome
        is_new = past is None or not (past.intent or past.was_asked)
        is_held = is_new and tool is not None and policy.gate.holds(tool, asked.sources)
        if is_held and (turn.mode is not Mode.LIVE or self._lists(policy).is_open):
            raise Unlisted(None)  # if a list was shown, this is the call that it waits at
        turn.insist_on_live(key, kinds.OUTCOME)

        # Valid?
        if tool is None:
            await self.refuse(key, policy, asked, f"There is no tool '{asked.name}' here.")
        try:
            arguments, call = await self._valid(policy, asked, tool, past.intent if past else None)
        except ArgumentError as error:
            await self.refuse(key, policy, asked, f"Invalid arguments: {error}")
        if past and past.intent and arguments:  # it was allowed once, and is sent again as it was
            return await self._send(key, policy, asked, tool, arguments.keywords, dict(past.intent))
        grant = None
        if is_held or not is_new:  # an approved entry has the values that were shown, and a person's edit
            grant, arguments = self._as_approved(key, policy, asked, tool, call, arguments)

        identity = self.identities.name(tool, call) if tool.identity and arguments else None
        async with self.identities.locks[identity] if identity else _UNLOCKED:
            # Already done?
            verdict = MAKE
            if arguments and (identity or policy.ledgers or self.ledgers or turn.journal.calls.has_failures):
                verdict = await self._already_done(key, policy, tool, call, identity, past)
                if verdict.action != "make":
                    return await self._instead(verdict, key, policy, asked, call, arguments.keywords, identity)

            # Allowed?
            needs_leave = is_held or tool.needs_approval or not is_new
            if needs_leave and (
                listed := await self._allowed(key, policy, asked, tool, call, arguments, grant, identity)
            ):
                return listed

            if policy.rehearsal and (arguments is None or not tool.read_only):
                return self._rehearsed(key, policy, call, grant)
            if policy.rehearsal:  # recorded aside, since a look-up that follows an effect must be made again after it
                return await self.call(*aside(key, policy), asked)

            # Intent, invoke, outcome.
            assert arguments is not None
            earlier = verdict.earlier and verdict.earlier.intent
            call["id"] = earlier["id"] if earlier else turn.idempotency_key(key)
            with contextlib.suppress(_Overtaken):
                return await self._send(key, policy, asked, tool, arguments.keywords, call, identity)
        self._approvals.pop(policy.gate.owner, None)  # its entry was not used after all
        return await self.call(key, policy, asked)

    async def clear(self, key: str, policy: Policy, asked: Proposal, tool: Tool) -> Object:
        """The keywords of a call that is valid and allowed. An agent will do the work."""
        if past := self.turn.journal.calls.get(key):
            await self._recorded(key, policy, asked, past)
        try:
            arguments, call = await self._valid(policy, asked, tool, None)
        except ArgumentError as error:
            await self.refuse(key, policy, asked, f"Invalid arguments: {error}")
        if past and past.was_asked:
            _, arguments = self._as_approved(key, policy, asked, tool, call, arguments)
        elif self.turn.mode is Mode.LIVE and not self.turn.journal.get(kinds.WORKER, key):
            await self._allowed(key, policy._replace(gate=Gate()), asked, tool, call, arguments, None, None)
        if arguments is None:
            raise Undecided
        return arguments.keywords

    # Recorded?

    async def _recorded(self, key: str, policy: Policy, asked: Proposal, past: Call) -> kinds.Outcome | None:
        """Records decide what happens, whatever the tool's options say today. None if the call is still to be sent."""
        turn, tool = self.turn, asked.tool
        turn.reach(key, policy, is_call=past.intent is not None)
        ask = turn.journal.body(kinds.ASK, key)
        first: Any = ask["shown"] if ask else past.intent or past.reuse
        if first:
            # If new code asks for another call at this key, the recorded receipt is not that call's.
            then, now = (first.get("tool"), first.get("asked", first.get("args"))), (asked.name, asked.args)
            if then != now:
                expect(key, "the tool call", *({"tool": name, "args": args} for name, args in (then, now)))
        if tool and tool.identity and past.intent:
            with contextlib.suppress(ArgumentError):
                _, call = await self._valid(policy, asked, tool, past.intent)
                self.identities.note(self.identities.name(tool, call), key)
        if past.outcome or past.reuse:
            return self._ended(policy, past)
        if policy.rehearsal and (past.intent or past.was_asked or past.is_in_doubt):
            raise Undecided
        if past.intent and tool and not (past.doubt or past.retry):
            has_lapsed = tool._is_keyed and turn.caller.clock.time() - past.time >= KEY_SECONDS
            if has_lapsed or not tool.idempotent or past.is_in_doubt:
                # The process died inside the payment. Sending it again could pay twice.
                why = NO_OUTCOME + " The service may have forgotten its idempotency key by now." * has_lapsed
                if tool.find or not past.is_in_doubt:
                    keywords = tool._restored(asked.args, past.intent).keywords if tool.find else None
                    return await self._in_doubt(key, policy, tool, keywords, past.intent, {"reason": why})
        if past.is_in_doubt:
            raise Pause({key: "in_doubt"})
        if past.was_asked and past.intent is None:
            await self._guard(key, policy, asked)
        return None

    def _ended(self, policy: Policy, call: Call) -> kinds.Outcome:
        calls = self.turn.journal.calls
        outcome = calls.outcome_of(call) or {}
        if (policy.ledgers or self.ledgers) and call.is_effect and (call.ending != "refused" or call.intent):
            self.note(policy, call.proposal, calls.get(call.reuse["of"]) if call.reuse else None)
        if "error" in outcome:
            raise failure_of(outcome)
        return outcome

    def note(self, policy: Policy, effect: Mapping[str, Any], reused: Call | None) -> None:
        for ledger in (*policy.ledgers, *(() if policy.rehearsal else self.ledgers)):
            ledger.note(effect, reused)
            if reused and "retraces" in effect and ledger.has(reused.key):
                break  # to the plans around this one, that call was made long ago

    # Valid?

    async def _valid(
        self, policy: Policy, asked: Proposal, tool: Tool, sent: kinds.Intent | None
    ) -> tuple[Arguments | None, Object]:
        """The one set of arguments, unless a rehearsal lacks some; and the call as it will be recorded."""
        args, arguments = asked.args, None
        if sent:
            arguments = tool._restored(args, sent)
        elif not (policy.rehearsal and isinstance(args, dict) and any(isinstance(a, Unknown) for a in args.values())):
            arguments = tool._arguments(args) if is_small(args) else await asyncio.to_thread(tool._arguments, args)
        call = {"tool": asked.name, "args": arguments.sent if arguments else tool._fill(args)}
        if call["args"] != args:
            call["asked"] = to_value(args) if arguments else args
        call["idempotent"] = tool.idempotent
        facts = (
            ("generated", arguments and [list(path) for path in arguments.generated]),
            ("owner", self.turn.caller.owners.get(tool)),
            ("read_only", tool.read_only),
            ("keyed", tool._is_keyed),
            ("sources", asked.sources and recorded(asked.sources)),
            ("lane", policy.lane),
            ("rehearsal", policy.is_for_rehearsal),
            ("line", asked.line),
            ("undoes", asked.undoes),
        )
        return arguments, call | {name: fact for name, fact in facts if fact}

    def _as_approved(
        self, key: str, policy: Policy, asked: Proposal, tool: Tool, call: Object, arguments: Arguments | None
    ) -> tuple[Grant | None, Arguments | None]:
        """The entry that is for this call, if the tool would get just what was shown. `call` then has its values."""
        own = wait_at(self.turn.journal, key)
        grant = Grant(own, 0) if own else self._lists(policy).find(call)
        if grant is None or arguments is None:
            return grant, arguments
        entry: Any = grant.entry
        given, shown = asked.args | entry.get("changes", {}), arguments
        try:
            if "unknown" in entry:
                shown = tool._arguments(given)
            elif entry["args"] != arguments.sent:
                shown = tool._restored(asked.args, entry)
        except ArgumentError:
            return None, arguments
        unseen = shown.sent.keys() - given.keys() - {path[0] for path in shown.generated}
        if "as_asked" not in entry and any(shown.sent[name] != entry["args"].get(name) for name in unseen):
            return None, arguments  # a deploy has added a default
        call |= {"args": shown.sent} | ({"changes": entry["changes"]} if "changes" in entry else {})
        call |= {"asked": to_value(asked.args)} if shown.sent != asked.args else {}
        return grant, shown

    # Already done?

    async def _already_done(
        self, key: str, policy: Policy, tool: Tool, call: Object, identity: str | None, past: Call | None
    ) -> Verdict:
        # A person's leave is about one earlier call. If another has taken the identity since, they are asked again.
        waived = past.doubt.get("of") if past and past.retry and past.doubt else None
        verdict = await self.identities.verdict(identity, key, tool, call) if identity else None
        if verdict and waived != self._of(verdict, identity):
            return verdict
        if "undoes" in call:
            return MAKE
        failure = self._failures.like(call) if self.turn.journal.calls.has_failures else None
        if past and (past.retry or past.was_asked):  # the ledger has had its say
            return Verdict("make", failure)
        return judge(call, (*policy.ledgers, *self.ledgers), failure, policy.again, self.turn.caller.clock.time())

    def _of(self, verdict: Verdict, identity: str | None) -> str:
        """What a verdict is about: a call of this turn, the holder of an identity, or a call of an earlier turn."""
        if (earlier := verdict.earlier) and self.turn.journal.calls.get(earlier.key) is earlier:
            return earlier.key
        return self.identities.holder(identity) if identity and verdict.why != "earlier turn" else "an earlier turn"

    async def _instead(
        self,
        verdict: Verdict,
        key: str,
        policy: Policy,
        asked: Proposal,
        call: Object,
        keywords: Object,
        identity: str | None,
    ) -> kinds.Outcome:
        """Reuse the earlier call, refuse this one, or put it to a person."""
        turn, earlier = self.turn, verdict.earlier
        if verdict.action == "refuse":
            is_repeat = verdict.why in ("repeat", "too early")
            await self.refuse(key, policy, asked, words_for(verdict, asked.tool), call, {"repeat": is_repeat})
        body: Any = _shown(call) | {"of": self._of(verdict, identity)}
        if verdict.action == "ask":
            if verdict.why == "lost":  # in this turn, where it waits for a person already
                raise Pause({body["of"]: "in_doubt"})
            body["reason"] = to_value(words_for(verdict, asked.tool))
            sent = earlier.intent if earlier and earlier.ending != "done" else None
            return await self._in_doubt(key, policy, cast(Tool, asked.tool), keywords, sent, body)
        assert earlier is not None and earlier.outcome is not None
        outcome: Any = {name: value for name, value in earlier.outcome.items() if name in ("output", "types")}
        body |= {"retraces": True} if verdict.why == "retraces" else {}
        await turn.once(key, policy, kinds.REUSE, body if body["of"] == earlier.key else body | {"outcome": outcome})
        if "read_only" not in call:
            self.note(policy, body, earlier)
        return cast(kinds.Outcome, outcome)

    # Allowed?

    async def _allowed(
        self,
        key: str,
        policy: Policy,
        asked: Proposal,
        tool: Tool,
        call: Object,
        arguments: Arguments | None,
        grant: Grant | None,
        identity: str | None,
    ) -> kinds.Outcome | None:
        """Return only if the call may be made. In a rehearsal, one that may not is listed, and has an outcome."""
        turn, rehearsal = self.turn, policy.rehearsal
        was_asked = turn.journal.get(kinds.ASK, key) is not None
        is_guarded = was_asked or await self._is_guarded(key, policy, asked, tool, arguments)
        entry: Any = _shown(call)
        if was_asked or not policy.gate.holds(tool, asked.sources):
            if is_guarded and rehearsal and tool.read_only and arguments:
                raise Undecided
            if is_guarded and not rehearsal and grant is None:
                ask = ask_body(turn, key, "tool", entry, chat=False)
                await (
                    turn.journal.append(kinds.ASK, key, ask) if was_asked else turn.once(key, policy, kinds.ASK, ask)
                )
                await self._guard(key, policy, asked)  # this pauses, and the call is taken up again after the decision
            return None
        care = {"needs_approval": is_guarded, "untrusted": policy.gate.untrusted(tool, asked.sources)}
        care = {name: fact for name, fact in care.items() if fact}
        lists = self._lists(policy)
        if grant is None or not lists.is_free(grant, policy.lane) or not _covers(grant, care):
            entry |= {"key": key, **care} | ({"item": policy.item} if policy.item else {})
            if rehearsal is None:
                raise Unlisted(entry)
            self._rehearsed(key, policy, call, None)
            if identity not in rehearsal.identities:
                rehearsal.identities[identity or key] = rehearsal.add(entry)
            return {"output": rehearsal.identities[identity or key]}
        lists.use(grant, None if rehearsal else key, policy.lane)
        if "struck" in grant.entry:
            await self.refuse(key, policy, asked, STRUCK, call, {"struck": grant.place})
        call["listed"] = grant.place
        return None

    async def _is_guarded(
        self, key: str, policy: Policy, asked: Proposal, tool: Tool, arguments: Arguments | None
    ) -> bool:
        if not callable(tool.needs_approval) or arguments is None:
            return bool(tool.needs_approval) and not callable(tool.needs_approval)
        context = self.turn.context(policy, self.turn.idempotency_key(key))
        try:
            return bool(await awaited(tool.needs_approval(copy.deepcopy(arguments.keywords), context)))
        except Exception as error:
            await self.refuse(key, policy, asked, f"Not run, because needs_approval failed: {describe(error)}")

    async def _guard(self, key: str, policy: Policy, asked: Proposal) -> None:
        """One guarded call is a list of one, at the call's own key."""

        def check_edit(given: Object) -> Object:
            return (
                checked_amendment(wait.entries, given, lambda _: asked.tool) if (wait := wait_at(journal, key)) else {}
            )

        journal = self.turn.journal
        wait, decision = decided(self.turn, key, policy, check_edit)
        if not decision["approved"]:
            refusal = f"A person rejected this call, so do not ask for it again unchanged. {decision['feedback'] or ''}"
            await self.refuse(key, policy, asked, refusal.strip(), wait.shown)
        if "struck" in wait.entries[0]:
            await self.refuse(key, policy, asked, STRUCK, wait.shown, {"struck": Grant(wait, 0).place})

    def _lists(self, policy: Policy) -> Approvals:
        if policy.rehearsal:
            return policy.rehearsal.approvals
        if (owner := policy.gate.owner) not in self._approvals:
            self._approvals[owner] = Approvals(self.turn.journal, lists_of(self.turn.journal, owner))
        return self._approvals[owner]

    def _rehearsed(self, key: str, policy: Policy, call: Object, grant: Grant | None) -> kinds.Outcome:
        self.turn.admit(key, policy, kinds.INTENT, "tool")
        if "read_only" not in call:
            self.note(policy, call, None)
        return {"output": Unknown(grant.origin if grant and "listed" in call else None)}

    # Intent, invoke, outcome.

    async def _send(
        self,
        key: str,
        policy: Policy,
        asked: Proposal,
        tool: Tool,
        keywords: Object,
        intent: Any,
        identity: str | None = None,
    ) -> kinds.Outcome:
        turn, journal = self.turn, self.turn.journal
        listener = turn.caller.listener if turn.caller.wants_spans else None

        async def attempt() -> kinds.Outcome:
            try:
                if identity and (claim := await self.identities.claim(identity, key, tool)):
                    intent["claim"] = claim
            except ThreadBusyError:
                raise _Overtaken from None
            # The intent is durable before the tool starts. Otherwise a kill just after the bank acted would leave no
            # trace, and the resume would pay again. A runner that has been taken over fails here, before it pays.
            await journal.append(kinds.INTENT, key, intent)
            outcome = None
            if not tool.idempotent:
                journal.effects_in_flight[key] = None
            if listener:
                listener(tool_started(key, policy.path, intent))
            try:
                outcome = await invoking.invoke(turn, tool, keywords, turn.context(policy, intent["id"]))
            finally:
                if listener:
                    listener(tool_finished(key, policy.path, intent, outcome))
            if "error" in outcome and asked.loop is not None:
                outcome["loop"] = asked.loop
            if not tool.idempotent:
                journal.effects_in_flight[key] = outcome
            return outcome

        slots = self._slots.setdefault(tool, asyncio.Semaphore(tool.parallel)) if tool.parallel else None
        try:
            async with slots or _UNLOCKED:
                outcome = await turn.once(key, policy, kinds.OUTCOME, attempt, "tool")
        except invoking.ReplyLost as lost:
            keywords = tool._restored(asked.args, intent).keywords if tool.find else keywords
            return await self._in_doubt(key, policy, tool, keywords, intent, {"reason": to_value(str(lost))})
        journal.effects_in_flight.pop(key, None)
        if "refused" in outcome:
            await free(journal, intent.get("claim"))
        return self._ended(policy, journal.calls[key])

    async def _in_doubt(
        self, key: str, policy: Policy, tool: Tool, keywords: Object | None, sent: kinds.Intent | None, doubt: Any
    ) -> kinds.Outcome:
        """Pause, unless the tool can find out what became of the call that was `sent`."""
        turn, journal, found = self.turn, self.turn.journal, None
        if policy.rehearsal:
            raise Undecided
        turn.insist_on_live(key, kinds.DOUBT)
        if "of" in doubt:  # nothing was sent from here, so this is the step's first live work
            turn.admit(key, policy, kinds.DOUBT, None)
        if tool.find and sent and keywords is not None:
            context = turn.context(policy, sent["id"])
            found = await invoking.find(turn, tool, keywords, context)
            doubt["reason"] = " ".join([doubt["reason"], *context.warnings])
        if found is None or "of" in doubt:
            await journal.append(kinds.DOUBT, key, doubt)
        if found is not None:
            await journal.append(kinds.OUTCOME, key, found)
        journal.effects_in_flight.pop(key, None)
        if found is None:
            raise Pause({key: "in_doubt"})
        return self._ended(policy, journal.calls[key])

    async def refuse(
        self,
        key: str,
        policy: Policy,
        asked: Proposal | None,
        error: str,
        call: Object | None = None,
        facts: Object | None = None,
    ) -> NoReturn:
        """Record a failure for which no tool ran, so that a resume meets it too."""
        outcome: Any = {"error": to_value(error)}
        if asked:
            is_effect = asked.tool is not None and asked.tool.has_effects
            outcome |= _shown(call or {"tool": asked.name, "args": asked.args})
            outcome |= ({"effect": True} if is_effect else {}) | ({} if asked.loop is None else {"loop": asked.loop})
        outcome |= {name: fact for name, fact in (facts or {}).items() if fact}
        raise failure_of(await self.turn.once(key, policy, kinds.OUTCOME, outcome))


STRUCK = "A person struck this call, so it was not made. Do not ask for it again."


class _Overtaken(Exception):
    """Another process has claimed the call's identity first."""


def aside(key: str, policy: Policy) -> tuple[str, Policy]:
    """Where a rehearsal records what it really does: under its list's key, where the real run does not find it."""
    assert policy.rehearsal is not None
    real = policy._replace(rehearsal=None, is_for_rehearsal=True, hooks=(), ledgers=())
    return f"{policy.rehearsal.key}/{key}", real._replace(unit=policy.unit or (key, 1))


def failure_of(outcome: kinds.Outcome) -> StepError:
    if "struck" in outcome or "repeat" in outcome:
        return (StruckOut if "struck" in outcome else RepeatRefused)(outcome["error"])
    failure = ToolFailed(outcome["error"])
    failure.raised = outcome.get("raised", ())
    return failure


def _shown(call: Object) -> Object:
    return {name: value for name, value in call.items() if name not in _OF_THE_INTENT_ALONE}


def _covers(grant: Grant, care: Object) -> bool:
    """Whether an approval reaches a call that needs care: a person has seen it marked so, with its real values."""
    entry, said = grant.entry, cast(Object, grant.wait.decision)
    if "struck" in entry or not care:
        return True
    unseen = entry.get("unknown", {})
    if (unseen and "needs_approval" in care) or not unseen.keys().isdisjoint(care.get("untrusted", ())):
        return False
    return care.keys() <= entry.keys() or said.keys().isdisjoint(("policy", "input"))
