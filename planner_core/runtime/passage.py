"""`Passage`: one call on its way through the door, and what each stage has found out about it."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

from planner_core.core.arguments import Arguments
from planner_core.core.copies import is_small
from planner_core.core.errors import StepError
from planner_core.core.signatures import ArgumentError
from planner_core.core.sources import Sources, Unknown, recorded
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, to_value
from planner_core.journal import kinds
from planner_core.runtime.approvals import Grant
from planner_core.runtime.halts import RepeatRefused, StruckOut, ToolFailed
from planner_core.runtime.policy import Policy
from planner_core.runtime.turn import Turn

_OF_THE_INTENT_ALONE = ("idempotent", "keyed", "id", "line", "rehearsal")


class Proposal(NamedTuple):
    """A call that a plan, a model or a node asks for. `tool` is None if none has that name."""

    name: str
    tool: Tool | None
    args: Json
    sources: Mapping[str, Sources] = MappingProxyType({})  # of each argument
    line: int | None = None  # of the program
    loop: str | None = None  # the key of the tool loop that asks for it
    undoes: str | None = None  # the key of the call that it reverses


class Passage:
    """`is_held` says that the gate lets it pass only on an approved list."""

    tool: Tool  # these two are set once the call is known to be valid
    intent: Any  # the `kinds.Intent` that it will have
    arguments: Arguments | None = None  # None in a rehearsal, if one of them is not known yet
    grant: Grant | None = None  # the approved entry that is for it
    identity: str | None = None  # the name of its claim

    def __init__(self, turn: Turn, key: str, policy: Policy, asked: Proposal) -> None:
        self.turn, self.key, self.policy, self.asked = turn, key, policy, asked
        self.past = past = turn.journal.calls.get(key)
        if (tool := asked.tool) and turn.tools_met.get(asked.name) is not tool:
            turn.meet(asked.name, tool)
        gate = policy.gate
        is_turned_down = tool and tool.name in turn.turned_down and gate.owner and not tool.read_only
        is_held = is_turned_down or (tool and gate.is_shut and gate.holds(tool, asked.sources))
        self.is_held = bool(is_held and not (past and past.was_asked))

    async def validate(self) -> None:
        """Settle the one set of arguments, which for a call that was sent before are the recorded ones."""
        name, tool, args, sources, line, _, undoes = self.asked
        if tool is None:
            await self.refuse(f"There is no tool '{name}' here.")
        self.tool, policy, arguments = tool, self.policy, None
        try:
            if self.past and (sent := self.past.intent):
                self.arguments, self.intent = tool._restored(args, sent), dict(sent)
                return
            if not (policy.rehearsal and isinstance(args, dict) and Unknown in map(type, args.values())):
                arguments = tool._arguments(args) if is_small(args) else await asyncio.to_thread(tool._arguments, args)
        except ArgumentError as error:
            await self.refuse(f"Invalid arguments: {error}")
        self.intent = intent = {"tool": name, **self.turn.declared[tool]}
        self.take(arguments)
        if any(sources.values()):
            intent["sources"] = recorded(sources)
        if line:
            intent["line"] = line
        if undoes:
            intent["undoes"] = undoes
        if policy.lane:
            intent["lane"] = policy.lane
        if policy.is_for_rehearsal:
            intent["rehearsal"] = True

    def take(self, arguments: Arguments | None) -> None:
        args, intent, self.arguments = self.asked.args, self.intent, arguments
        intent["args"] = sent = arguments.sent if arguments else self.tool._fill(args)
        if sent != args:
            intent["asked"] = to_value(args) if arguments else args
        intent.pop("means", None)
        if arguments and arguments.respelt and (means := arguments.meaning()) != sent:
            intent["means"] = means
        if arguments and arguments.generated:
            intent["generated"] = [list(path) for path in arguments.generated]

    @property
    def shown(self) -> Object:
        """The call, for a record other than its intent."""
        if not hasattr(self, "intent"):
            return {"tool": self.asked.name, "args": self.asked.args}
        shown = dict(self.intent)
        for name in _OF_THE_INTENT_ALONE:
            shown.pop(name, None)
        return shown

    async def refuse(self, error: str, **facts: Any) -> NoReturn:
        if self.asked.tool and self.asked.tool.has_effects:
            facts["effect"] = True
        if self.asked.loop is not None:
            facts["loop"] = self.asked.loop
        await refuse(self.turn, self.key, self.policy, error, **self.shown | facts)


async def refuse(turn: Turn, key: str, policy: Policy, error: str, /, **facts: Any) -> NoReturn:
    """Record a failure for which no tool ran, so that a resume meets it too."""
    outcome: Any = {**facts, "error": to_value(error)}
    raise failure_of(await turn.once(key, policy, kinds.OUTCOME, outcome))


def failure_of(outcome: kinds.Outcome) -> StepError:
    if "struck" in outcome or "repeat" in outcome:
        return (StruckOut if "struck" in outcome else RepeatRefused)(outcome["error"])
    failure = ToolFailed(outcome["error"])
    failure.raised = outcome.get("raised", ())
    return failure
