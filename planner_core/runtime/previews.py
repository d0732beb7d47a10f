"""Making a list of calls that people approve at once.

A call that needs a list and is on none unwinds as `Unlisted`. Whoever owns the list (a plan, a model's reply, a node's
call) then rehearses what is left of its work, and the turn pauses with the calls that this found. After the approval
the turn runs again, and each intent names the entry that it used up.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from planner_core.core.limits import StopReason
from planner_core.core.tool import Tool
from planner_core.core.values import Object, shorten
from planner_core.core.visible import visible
from planner_core.journal import kinds
from planner_core.journal.calls import in_words
from planner_core.journal.results import some
from planner_core.journal.waits import Wait, amended, is_amended, wait_at
from planner_core.preview import listed, table
from planner_core.runtime.approvals import Approvals, Rehearsal, is_open, list_key, lists_of
from planner_core.runtime.asking import ask_body, checked_amendment, decided
from planner_core.runtime.halts import Allowed, Forbidden, NotStarted, Pause, Stop, Undecided, Unlisted
from planner_core.runtime.policy import UNCOUNTED, Policy
from planner_core.runtime.requirements import Exposure, ForbiddenError, by_key
from planner_core.runtime.turn import Turn


@dataclass
class Preview:
    """`rehearse` runs what is left of the work, and says whether it got to the end.

    `afresh` is the key of that work, if it has made no effect and may start again once the list is approved.
    """

    turn: Turn
    policy: Policy
    rehearse: Callable[[Policy], Awaitable[bool]]
    tool_named: Callable[[str], Tool | None]
    afresh: str | None = None

    async def rejection(self, unlisted: Unlisted) -> tuple[str, bool]:
        """Pause with the calls that are to come. Once they are rejected, say so, and whether there was feedback."""
        turn, policy = self.turn, self.policy._replace(unit=UNCOUNTED)
        lists = lists_of(turn.journal, policy.gate.owner)
        key = list_key(policy.gate.owner, len(lists) + (not is_open(lists)))
        ask = await turn.once(key, policy, kinds.ASK, lambda: self._ask(key, lists, unlisted))
        if "forbidden" in ask or ask.get("require", {}).get("approvers") == 0:
            said: Any = {"approved": "forbidden" not in ask, "by": None, "digest": ask["digest"], "policy": True}
            await turn.once(key, policy, kinds.DECISION, said | {"feedback": ask.get("forbidden")})
            raise Forbidden(ask["forbidden"]) if "forbidden" in ask else Allowed
        wait, decision = decided(turn, key, policy, lambda edit: self._amendment(key, edit))
        said = "A person rejected these calls, so do not ask for them again unchanged."
        if not decision["feedback"]:
            return said, False
        calls = [listed({**entry, "args": self._readable(entry), "sources": {}}) for entry in wait.entries]
        return f"{said} {decision['feedback']}\nThey were shown:\n{shorten(table(calls))}", True

    def _readable(self, entry: kinds.Entry) -> Object:
        """Under quarantine, the planner sees no argument that outsiders could have written."""
        sources = entry.get("sources", {}) if self.policy.gate.quarantine else {}
        return {name: value for name, value in entry["args"].items() if all(of[2] for of in sources.get(name, ()))}

    async def _ask(self, key: str, lists: Sequence[Wait], unlisted: Unlisted) -> kinds.Ask:
        policy, gate = self.policy, self.policy.gate
        rehearsal = Rehearsal(key, Approvals(self.turn.journal, lists))
        forks: Any = {name: tuple(each.fork() for each in getattr(policy, name)) for name in ("spending", "ledgers")}
        try:
            complete = await self.rehearse(policy._replace(rehearsal=rehearsal, **forks))
        except (Undecided, NotStarted, Pause, Stop) as halt:
            if isinstance(halt, Stop) and halt.reason is StopReason.STEPS:
                raise Stop(
                    halt.reason, f"{halt.message} in the rehearsal, so none of its calls was made", halt.worker
                ) from None
            complete = False
        entries, complete = rehearsal.entries(), complete and not rehearsal.awaits_look_up
        if unlisted.entry and all(entry["key"] != unlisted.entry["key"] for entry in entries):
            entries, complete = [unlisted.entry], False  # or the same call would be unlisted for ever
        is_further = any(wait.decision and wait.decision["approved"] for wait in lists)
        acting = {entry.get("item") for entry in entries}
        shown: Object = {
            "items": [item for item in rehearsal.items if item[0] in acting or not is_further],
            "reason": rehearsal.failure and shorten(rehearsal.failure, 500),
            "why": self._why(lists, is_further=is_further),
            "lapsed": gate.policies and is_further and self._passed_over(lists, rehearsal, complete=complete),
        }
        shown = {"calls": entries, "complete": complete} | {name: value for name, value in shown.items() if value}
        # A chat message does not release a tool that has `needs_approval`.
        chat = gate.chat and not any("needs_approval" in entry for entry in entries)
        ask = ask_body(self.turn, key, "effects", shown, chat=chat)
        self.turn.listed[key] = entries
        try:
            if require := await self._requirement(key, shown, entries):
                ask["require"] = require
        except ForbiddenError as error:
            ask["forbidden"] = str(error)
        if self.afresh and not is_further and "forbidden" not in ask and ask.get("require", {}).get("approvers") != 0:
            ask["afresh"] = self.afresh
        return ask

    def _passed_over(self, earlier: Sequence[Wait], rehearsal: Rehearsal, *, complete: bool) -> list[str]:
        """The approved entries that the work no longer asks for. A policy does not count them, so they lapse."""
        ahead = {} if complete else rehearsal.approvals.outstanding()
        return [
            origin
            for origin, entry in Approvals(self.turn.journal, earlier).outstanding().items()
            if not (rehearsal.approvals.has_used(origin) or origin in ahead or "struck" in entry)
        ]

    def _why(self, earlier: Sequence[Wait], *, is_further: bool) -> str:
        gate = self.policy.gate
        reasons = [_FURTHER] if is_further else []
        if not (is_further or gate.effects or gate.quarantine):
            reasons.append(_UNPLANNED if gate.is_shut else _TURNED_DOWN)
        shown = (entry for wait in earlier for entry in wait.entries)
        if changed := [_as_amended(entry) for entry in shown if is_amended(entry)]:
            reasons += some("Struck or edited in an earlier list, which does not hold for this one", changed)
        return visible(" ".join(reasons))

    async def _amendment(self, key: str, given: Object) -> Object:
        wait = cast(Wait, wait_at(self.turn.journal, key))
        said = checked_amendment(wait.entries, given, self.tool_named)
        require = said and await self._requirement(key, wait.shown, amended(wait.entries, said))
        return said | {"require": require} if require else said

    async def _requirement(self, key: str, shown: Object, entries: Sequence[kinds.Entry]) -> kinds.Requirement | None:
        if not self.policy.gate.policies:
            return None
        exposure = Exposure(self.turn, self.tool_named, without={key, *shown.get("lapsed", ())})
        return await exposure.requirement(self.policy, by_key(entries))


def _as_amended(entry: kinds.Entry) -> str:
    return f"{in_words(entry)} ({'struck' if 'struck' in entry else 'as edited'})"


_FURTHER = "The run has come to calls that the approved list does not cover. The rest of that approval stands."
_TURNED_DOWN = "A person has refused such a call earlier in this turn."
_UNPLANNED = "The model had read outside text when it chose a tool that no earlier plan had named or announced."
