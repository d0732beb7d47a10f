"""Allowed? A call that the gate holds must be on an approved list. A guarded call is a list of one, at its key."""

from __future__ import annotations

import copy
from typing import Any, cast

from planner_core.core.awaiting import awaited
from planner_core.core.signatures import ArgumentError
from planner_core.core.sources import Unknown
from planner_core.core.values import Object
from planner_core.journal import kinds
from planner_core.journal.calls import is_same, is_under
from planner_core.journal.waits import Wait, wait_at
from planner_core.runtime.already_done import words_for
from planner_core.runtime.approvals import Approvals, Grant, covers, lists_of
from planner_core.runtime.asking import ask_body, checked_amendment, decided
from planner_core.runtime.halts import Undecided, Unlisted
from planner_core.runtime.ledger import Verdict
from planner_core.runtime.passage import Passage
from planner_core.runtime.policy import Policy
from planner_core.runtime.requirements import Exposure
from planner_core.runtime.turn import Turn

STRUCK = "A person struck this call, so it was not made. Do not ask for it again."


class Allowing:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._approvals: dict[str, Approvals] = {}  # by owner
        self._exposures: dict[int, Exposure] = {}  # by how many lists had been made

    def applies_to(self, call: Passage) -> bool:
        """Whether the call may need a person's leave. One that waits at a list that was shown goes no further."""
        if (tool := call.asked.tool) is None or (call.past and call.past.intent):
            return False
        if not call.is_held:
            return bool(tool.needs_approval or (call.past and call.past.was_asked))
        has_met_a_limit = self._turn.journal.get(kinds.REFUSAL, call.key)
        if not has_met_a_limit and (not self._turn.is_live or self._lists(call.policy).is_open):
            raise Unlisted(None)
        return True

    def take_shown_arguments(self, call: Passage) -> None:
        """Find the entry that is for this call. Its generated values, and a person's edit, are the call's own."""
        if own := call.past and wait_at(self._turn.journal, call.key):
            grant: Grant | None = Grant(own, 0, own.entries[0])
        else:
            care = _care(call, bool(call.tool.needs_approval))
            grant = self._lists(call.policy).find(call.intent, call.policy.label, care) if call.is_held else None
        if grant is None or call.arguments is None or _is_just_as_shown(grant.entry, call.arguments.sent):
            call.grant = grant
            return
        entry = grant.entry
        given = call.asked.args | entry.get("changes", {})
        try:
            shown = call.tool._arguments(given) if "unknown" in entry else call.tool._restored(call.asked.args, entry)
        except ArgumentError:
            return
        filled_in = shown.sent.keys() - given.keys() - {path[0] for path in shown.generated}
        if "as_asked" not in entry and any(shown.sent[name] != entry["args"].get(name) for name in filled_in):
            return  # a deploy has added a default, which nobody has seen
        call.grant = grant
        call.take(shown)
        call.intent |= {"changes": entry["changes"]} if "changes" in entry else {}

    def is_withdrawn(self, call: Passage) -> bool:
        """Whether it is on no list, in a plan that a failure has stopped.

        Each later pass meets such a call again. The ledger must not rule on it then, knowing what later plans did.
        """
        is_unlisted = call.is_held and call.grant is None and not call.policy.rehearsal
        return is_unlisted and any(is_under(call.key, key) for key in self._turn.stopped)

    async def allow(self, call: Passage) -> Unknown | None:
        """Return only if the call may be made. A rehearsal lists one that may not, and is given its unknown result."""
        turn, key, policy, rehearsal, grant = self._turn, call.key, call.policy, call.policy.rehearsal, call.grant
        was_asked = bool(call.past and call.past.was_asked)
        is_guarded = was_asked or (bool(call.tool.needs_approval) and await _is_guarded(call))
        if not call.is_held:
            if is_guarded and rehearsal and call.tool.read_only and call.arguments:
                raise Undecided
            if is_guarded and not rehearsal and grant is None:
                ask = ask_body(turn, key, "tool", call.shown, chat=False)
                await (
                    turn.journal.append(kinds.ASK, key, ask) if was_asked else turn.once(key, policy, kinds.ASK, ask)
                )
                await self.heed_guard(call)  # this pauses, and the call is taken up again after the decision
            return None
        care, lists = _care(call, is_guarded), self._lists(policy)
        if grant and "unknown" in grant.entry and not await self._satisfies_policy(call, grant):
            # Recorded, because on a later pass the policy is shown other calls, and might let this one through.
            await turn.journal.append(kinds.VALUE, grant.origin, kinds.Value(value="The policy wants a new approval."))
            grant = None
        if grant is None or not lists.is_free(grant, policy.lane) or not covers(grant, care):
            entry: Any = {**call.shown, "key": key, **care}
            if policy.item:
                entry["item"] = policy.item
            if rehearsal is None:
                raise Unlisted(entry)
            if (first := rehearsal.found.get(call.identity)) and not is_same(first, entry):
                await call.refuse(words_for(Verdict("refuse", None, "other arguments"), call.tool, key=first["key"]))
            return rehearsal.add(entry, call.identity)
        lists.use(grant, None if rehearsal else key, policy.lane)
        if "struck" in grant.entry:
            await call.refuse(STRUCK, struck=grant.place)
        call.intent["listed"] = grant.place
        return None

    async def _satisfies_policy(self, call: Passage, grant: Grant) -> bool:
        """The policy has not seen a call that was listed with unknown arguments, so it is asked now."""
        turn, policy = self._turn, call.policy
        if policy.rehearsal or not policy.gate.policies or "struck" in grant.entry:
            return True
        if (lists := len(turn.listed)) not in self._exposures:
            self._exposures = {lists: Exposure(turn, turn.tools_met.get)}
        return await self._exposures[lists].is_enough(policy, grant, cast(Any, {**call.shown, "key": call.key}))

    async def heed_guard(self, call: Passage) -> None:
        """Pause at a guarded call that a person was asked about, or refuse it, unless they have approved it."""

        def check_edit(given: Object) -> Object:
            entries = cast(Wait, wait_at(self._turn.journal, call.key)).entries
            return checked_amendment(entries, given, lambda _: call.asked.tool)

        wait, decision = decided(self._turn, call.key, call.policy, check_edit)
        if not decision["approved"]:
            refusal = f"A person rejected this call, so do not ask for it again unchanged. {decision['feedback'] or ''}"
            await call.refuse(refusal.strip(), **wait.shown)
        if "struck" in wait.entries[0]:
            await call.refuse(STRUCK, **wait.shown, struck={"list": wait.key, "entry": 0})

    def forget_uses(self, policy: Policy) -> None:
        """They are read again from the journal, which lacks any that came to nothing."""
        self._approvals.pop(policy.gate.owner, None)

    def _lists(self, policy: Policy) -> Approvals:
        if policy.rehearsal:
            return policy.rehearsal.approvals
        if (owner := policy.gate.owner) not in self._approvals:
            self._approvals[owner] = Approvals(self._turn.journal, lists_of(self._turn.journal, owner))
        return self._approvals[owner]


async def _is_guarded(call: Passage) -> bool:
    guard = call.tool.needs_approval
    if not callable(guard) or call.arguments is None:
        return not callable(guard)
    context = call.turn.context(call.policy, call.turn.idempotency_key(call.key))
    try:
        return bool(await awaited(guard(copy.deepcopy(call.arguments.keywords), context)))
    except Exception as error:
        await call.refuse(f"Not run, because needs_approval failed: {call.turn.caller.describe(error)}")


def _care(call: Passage, is_guarded: bool) -> Object:
    care: Object = {"needs_approval": True} if is_guarded else {}
    gate, sources = call.policy.gate, call.asked.sources
    if call.past and call.past.retry:
        care["repeats"] = True
    if gate.quarantine and (untrusted := gate.untrusted(call.tool, sources)):
        care["untrusted"] = untrusted
    if gate.policies and gate.needs_a_person(call.tool, sources):
        care["needs_a_person"] = True
    return care


def _is_just_as_shown(entry: Object, args: Object) -> bool:
    return entry["args"] == args and "unknown" not in entry and "changes" not in entry
