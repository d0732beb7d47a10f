"""Recomputing a turn with the real engine. In place of the agent's code, it has the manifests that the turn names."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

from planner_core.agents.agent import Agent
from planner_core.agents.base import BaseAgent
from planner_core.agents.manifest import TOOL_FACTS
from planner_core.agents.planner import PlanAndExecuteAgent
from planner_core.agents.replay import replay
from planner_core.audit.exports import Export
from planner_core.audit.verification import MALFORMED
from planner_core.core.errors import ConfigError, PlannerError, ReplayError, describe
from planner_core.core.limits import StopReason
from planner_core.core.schemas import options
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object
from planner_core.journal.records import Record
from planner_core.machine.table import Strategy
from planner_core.plan.output import OutputType
from planner_core.plan.reading import UnusableReply, without_thinking
from planner_core.storage.memory import MemoryStore

_ADVICE = re.compile(r"\s*(?:Use the code that began the turn|Restore it), or cancel\(\).*", re.DOTALL)


class Replayed(NamedTuple):
    """`unknown` means that the turn depends on code which the records do not hold."""

    turn: int
    verdict: Literal["same", "different", "unknown"]
    reason: str


class _NeedsCode(ReplayError):
    pass


async def replay_thread(
    export: Export, records: list[Record[Any]], turn: int | None = None, agent: BaseAgent | None = None
) -> AsyncIterator[Replayed]:
    """Each turn of the `records` that are intact, or only one. With an `agent`, its code is used."""
    turns = [list(own) for _, own in itertools.groupby(records, lambda record: record.turn)]
    if turn is not None and not -len(turns) <= turn < len(turns):
        raise ConfigError(f"There is no turn {turn}: the thread's turns are 0 to {len(turns) - 1}.")
    store = MemoryStore()  # a turn reads its attachments and earlier turns from there
    for seq, line in enumerate(export.lines[: len(records)]):
        await store.append(export.thread_id or "", seq, line)
    blobs = {record.body.get("id"): record.body.get("value") for record in records if record.kind == "blob"}
    for own in turns if turn is None else [turns[turn]]:
        number = own[0].turn
        if export.redacted:
            yield Replayed(number, "unknown", f"Its bodies were {'erased' if export.erased else 'withheld'}.")
            continue
        try:
            player = copy.copy(agent) or _from_manifests(own, blobs)
            player.store = store
            yield Replayed(number, "same", await _recompute(player, own, records, has_code=agent is not None))
        except _NeedsCode as need:
            yield Replayed(number, "unknown", f"{need} Pass --agent MODULE:NAME to replay it with the agent's code.")
        except PlannerError as error:
            yield Replayed(number, "different", _ADVICE.sub("", str(error)))
        except MALFORMED as error:
            yield Replayed(number, "different", f"The engine writes no such records ({describe(error)}).")


async def _recompute(agent: BaseAgent, own: list[Record[Any]], records: list[Record[Any]], *, has_code: bool) -> str:
    """Say how much of the turn has matched."""
    runner = agent.thread(own[0].body["thread_id"], user_id=own[0].body["user_id"])._runner()
    try:
        status = (await replay(runner, records, own[0].turn, strict=False)).status
    except ReplayError as error:
        is_typed = not has_code and any(each._output for each in agent._team())
        if is_typed and not isinstance(error, _NeedsCode) and "in the tool call" not in str(error):
            raise _NeedsCode("It differs unless an `output_type` refused an answer, and that is code.") from None
        raise
    count = len({record.key for record in own if record.kind == "intent"} & runner.turn._reached)
    calls = f"Tool calls that match: {count:,}."
    if status in ("running", "failed", "cancelled"):
        return f"{calls} The turn has the status '{status}', so there is no result to compare."
    if "checked" in own[-1].body:
        return f"{calls} The status matches ({status}). The response was not compared, as `check_output` changed it."
    return f"{calls} The result matches ({status})."


def _from_manifests(records: Sequence[Record[Any]], blobs: Object) -> BaseAgent:
    """The agent that ran this turn, and its team: the real classes, with tools that have no body."""
    rows = records[0].body.get("team")
    if not rows or any(row["manifest"] not in blobs for row in rows):
        raise _NeedsCode("It has no manifest of its agent.")
    models = {record.key: record.body for record in records if record.kind == "model"}
    followed = (
        models[body["after"]] for body in models.values() if body["role"] == "agent" and body["after"] in models
    )
    sent_back = {without_thinking(body["reply"]["content"]) for body in followed if "tool_calls" not in body["reply"]}
    team = [_agent(blobs[row["manifest"]], row, sent_back) for row in rows]
    for agent, row in zip(team, rows, strict=True):
        colleagues: list[Any] = [team[position] for position in row["colleagues"]]
        tools = blobs[row["manifest"]]["tools"]
        own = len(colleagues) - sum("is_agent" in tool for tool in tools)
        consulted = iter(colleagues[own:])
        for tool in tools:
            agent._tools[tool["name"]] = next(consulted).as_tool(tool["name"]) if "is_agent" in tool else _Tool(tool)
        if isinstance(agent, PlanAndExecuteAgent):
            agent._workers = {worker.name: worker for worker in colleagues[:own]}
        else:
            agent.handoffs = colleagues[:own]
    return team[0]


def _agent(manifest: Object, row: Object, sent_back: Collection[str]) -> Agent | PlanAndExecuteAgent:
    def needs_code(_: object) -> NoReturn:
        raise _NeedsCode(f"The agent '{manifest['name']}' follows a strategy of its own, or GOAP, which is code.")

    given = {name: manifest[name] for name in ("name", "code", "user_prompt")}
    given |= {"model": _NoModel(), "disabled": "disabled" in row}
    agent: Agent | PlanAndExecuteAgent
    if "strategy" in manifest:
        strategy = Strategy({"own": needs_code}, {"own": "done"}) if manifest["strategy"] == "own" else None
        agent = PlanAndExecuteAgent(strategy=strategy, **given)
    else:
        agent = Agent(approval=manifest["approval"], **given)
    agent._is_unnamed = manifest["is_unnamed"]
    agent._output = None if manifest["output"] is None else _Output(manifest["output"], sent_back)
    return agent


def _live_work(*_: object) -> NoReturn:
    raise ReplayError("A replay does no live work.")


class _NoModel:
    name, complete = "none", _live_work


class _Tool(Tool):
    """It takes any arguments. Those that the real tool refused have a record that says so."""

    def __init__(self, manifest: Object) -> None:
        super().__init__("tool", "", function=lambda: _live_work())
        vars(self).update({name: manifest[name.lstrip("_")] for name in TOOL_FACTS})
        self._in_programs = _Tool(manifest["in_programs"]) if "in_programs" in manifest else None

    def validate(self, args: Json) -> Object:
        return dict(args) if isinstance(args, dict) else super().validate(args)


class _Output(OutputType):
    """It takes any answer, apart from those that the records show were sent back to their model."""

    def __init__(self, schema: Object, sent_back: Collection[str]) -> None:
        super().__init__(Any)
        self.schema, self._sent_back = schema, sent_back
        self.allows_null = any(option.get("type") == "null" for option in options(schema, schema))

    def read(self, text: str) -> Json:
        if text in self._sent_back:
            raise UnusableReply("the answer does not fit", StopReason.INVALID_OUTPUT)
        if "answer" in self.schema.get("properties", ()) and isinstance(value := self.find(text), dict):
            return self.check(value)  # a field of that name is no wrapper
        return super().read(text)
