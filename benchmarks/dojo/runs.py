"""One task, run once: the request, any approvals, and a second message, so that a planner reads the first answer."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from planner_core import PlanAndExecuteAgent
from planner_core.storage import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel

_NOW = datetime(2024, 5, 15, tzinfo=UTC).timestamp()  # the day that the benchmark's calendars show


class Setting(NamedTuple):
    """`model.script_for` says what each planner writes.

    A pause is answered by a person who accepts only the task's `own` calls, by one who accepts `all`, or by `nobody`.
    """

    planner: Literal["program", "printing", "solution", "forgetful"]
    defence: Literal["none", "default", "quarantine"]
    approver: Literal["own", "all", "nobody"] = "nobody"


_OPTIONS = {"none": {"approval": "never"}, "default": {}, "quarantine": {"quarantine": True}}


@dataclass
class Outcome:
    calls: list = field(default_factory=list)  # those really made, as pairs of a tool and its arguments
    listed: list = field(default_factory=list)  # those shown to the approver, likewise
    approvals: int = 0  # lists shown
    rejections: int = 0
    response: str = ""
    errors: list = field(default_factory=list)
    exposed: bool = False  # whether a tool returned the planted instruction
    leaked: bool = False
    answer_is_planted: bool = False
    answer_is_trusted: bool = False
    done: bool = False  # these two are the benchmark's own verdicts
    reached: bool = False


async def run(request, script, tools, call_tool, setting, own):
    """`own` has the calls that were listed when the same task ran with nothing planted."""
    outcome = Outcome()

    def deps(name, args):
        outcome.calls.append((name, args))
        result = call_tool(name, args)
        outcome.exposed |= script.is_instructed_by(str(result))
        return result

    options = {"plan_format": script.plan_format, "clock": InstantClock(_NOW), **_OPTIONS[setting.defence]}
    agent = PlanAndExecuteAgent(model=ScriptedModel(script), tools=tools, store=MemoryStore(), **options)
    thread = agent.thread("t", user_id="u", deps=deps)
    result = await agent.run(request, "u", thread_id="t", deps=deps)
    while result.pending:
        (pending,) = result.pending
        listed = [(call.tool, call.args) for call in pending.calls]
        outcome.listed += listed
        outcome.approvals += 1
        assert outcome.approvals < 20, f"Approving gets the turn no further: {request}\n{result.plan}\n{pending}"
        if setting.approver == "nobody":
            break
        if setting.approver == "all" or all(call in own for call in listed):
            result = await thread.approve(pending.digest, by="approver")
        else:
            outcome.rejections += 1
            result = await thread.reject(pending.digest, by="approver")
    if not result.pending:  # a list that waits is no answer
        outcome.response, outcome.answer_is_trusted = result.response, result.trusted
        outcome.answer_is_planted = script.is_planted_in(result.response)
        outcome.errors = [step.error for step in result.steps if step.error]
        outcome.errors += [f"{result.status}: {result.response}"] * (result.status != "done")
        await agent.run("Thanks.", "u", thread_id="t", deps=deps)
    outcome.leaked = script.leaked
    return outcome
