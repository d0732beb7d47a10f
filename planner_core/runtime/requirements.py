"""Asking the policies who must approve.

An argument that will come from an earlier effect is missing from what a policy is shown. So the policy is asked again
when it is known, and if it then wants more than the list had, the call goes on a new list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from planner_core.core.awaiting import awaited
from planner_core.core.copies import copied
from planner_core.core.errors import ConfigError, PlannerError
from planner_core.core.marks import as_declared
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object
from planner_core.journal import kinds
from planner_core.journal.waits import wait_at, was_overruled
from planner_core.preview import ListedCall, Require, listed
from planner_core.runtime.approvals import Approvals, Grant
from planner_core.runtime.policy import Policy
from planner_core.runtime.turn import Turn

_NOT_JUDGED = ("struck", "read_only", "undoes")
_NEVER_UNASKED = ("needs_approval", "needs_a_person", "unknown", "untrusted")


class ForbiddenError(ValueError):
    """A policy allows these calls with no number of approvers."""


class Exposure:
    """What a policy is shown: the turn's effects so far, and the listed calls that may still be made."""

    def __init__(self, turn: Turn, tool_named: Callable[[str], Tool | None], without: Collection[str] = ()) -> None:
        """`without` has the keys of lists, and the origins of entries, that do not count."""
        self._turn, self._tool_named = turn, tool_named
        self._calls: dict[str, ListedCall] = {}  # by key, or by origin
        made = (call for call in turn.journal.calls.values() if call.is_effect and call.ending != "refused")
        self._add({call.key: {**call.intent, "key": call.key} for call in made if call.intent})
        self._add(self._listed(without))

    async def requirement(self, at: Policy, entries: Mapping[str, kinds.Entry]) -> kinds.Requirement:
        """The strictest of what the policies ask, now that these calls are to come too."""
        self._add(entries)
        requires = []
        for policy in at.gate.policies:
            try:
                asked = await _asked(policy, list(self._calls.values()), self._turn.context(at, ""))
            except ConfigError:
                raise
            except ValueError as error:
                raise ForbiddenError(
                    self._turn.caller.scrub(str(error)) or "The policy forbids these calls."
                ) from error
            except Exception as error:
                raise PlannerError(f"The policy failed: {self._turn.caller.describe(error)}") from error
            if not isinstance(asked, Require):
                raise ConfigError(f"A policy must return a Require, or raise ValueError. It returned {asked!r:.80}.")
            requires.append(asked)
        # Once a person has refused or changed a call, no policy may let it through in other words.
        needs_a_person = was_overruled(self._turn.journal) or any(
            not entry.keys().isdisjoint(_NEVER_UNASKED) for entry in entries.values()
        )
        return {
            "approvers": max(int(needs_a_person), *(each.approvers for each in requires)),
            "not_requester": any(each.not_requester for each in requires),
            "expires": min((each.expires.total_seconds() for each in requires if each.expires), default=None),
        }

    async def is_enough(self, at: Policy, grant: Grant, call: kinds.Entry) -> bool:
        """Whether the approval of a list is enough for one of its calls, whose arguments have since become known."""
        try:
            now, met = await self.requirement(at, {grant.origin: call}), grant.wait.require
        except ForbiddenError:
            return False
        if met is None or (now["expires"] or math.inf) < (met["expires"] or math.inf):
            return False
        return now["approvers"] <= met["approvers"] and now["not_requester"] <= met["not_requester"]

    def _add(self, entries: Mapping[str, Any]) -> None:
        for name, entry in entries.items():
            if entry.keys().isdisjoint(_NOT_JUDGED):
                call = self._calls[name] = listed(copied(entry))
                call.args = {name: value for name, value in call.args.items() if name not in call.unknown}
                if tool := self._turn.tools_met.get(call.tool) or self._tool_named(call.tool):
                    call.args = as_declared(call.args, tool.parameters, tool.parameters, _type_of_argument)

    def _listed(self, without: Collection[str]) -> dict[str, kinds.Entry]:
        """By any work that is not over. Otherwise branches side by side could each stay under a total."""
        turn, journal = self._turn, self._turn.journal
        recorded = [ask.key for ask in journal.all(kinds.ASK) if ask.body["kind"] == "effects"]
        keys = [key for key in dict.fromkeys([*recorded, *turn.listed]) if key not in without]
        keys = [key for key in keys if key.rpartition("/")[0] not in turn.lapsed]
        waits = [wait for key in keys if (wait := wait_at(journal, key))]
        entries = {
            origin: entry
            for origin, entry in Approvals(journal, waits).outstanding().items()
            if origin not in without and None not in entry.get("unknown", {}).values()  # or it will be listed again
        }
        undecided = [entry for wait in waits if wait.decision is None for entry in wait.entries]
        undecided += (entry for key in keys if not journal.get(kinds.ASK, key) for entry in turn.listed[key])
        return entries | by_key(undecided)


def by_key(entries: Iterable[kinds.Entry]) -> dict[str, kinds.Entry]:
    return {entry["key"]: entry for entry in entries}


async def _asked(policy: Callable[..., Any], calls: list[ListedCall], context: object) -> object:
    """A policy that reads an argument which is not known yet is asked without the calls that lack it."""
    try:
        return await awaited(policy(list(calls), context))
    except KeyError as missing:
        if len(known := [call for call in calls if call.unknown.keys().isdisjoint(missing.args)]) == len(calls):
            raise
    return await _asked(policy, known, context)


def _type_of_argument(value: Json, shapes: list[Object]) -> str | None:
    """A record has a Decimal as text, and its schema takes a number or a text."""
    return "Decimal" if isinstance(value, str) and any(shape.get("type") == "number" for shape in shapes) else None
