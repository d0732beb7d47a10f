"""Giving a task to an agent. It works under a key of the same journal, so nothing about it needs a second mechanism."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from planner_core.core.attachments import Attachment
from planner_core.core.checks import Check, checked, output_after, refused_by
from planner_core.core.conversions import as_body
from planner_core.core.copies import copied
from planner_core.core.errors import ReplayError, StepError
from planner_core.core.limits import Limits
from planner_core.core.prompts import fill
from planner_core.core.sources import NONE, Source, Sources, joined
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object
from planner_core.journal import kinds
from planner_core.machine.brief import Answer, Brief, Options, Report
from planner_core.result import StopReason
from planner_core.runtime.halts import Rejected, Stop, Undecided, Unlisted
from planner_core.runtime.mismatch import expect
from planner_core.runtime.passage import Proposal
from planner_core.runtime.scope import Scope

MAX_DEPTH = 8

_OWN_STOPS = (
    StopReason.INVALID_PLAN,
    StopReason.INVALID_OUTPUT,
    StopReason.NO_PROGRESS,
    StopReason.PROMPT_CHARS,
    StopReason.MODEL_FAULT,
)


class Task(NamedTuple):
    """What a worker or the executor is asked, where that came from, and the attachments that go with it."""

    request: str
    sources: Sources = NONE
    files: tuple[Attachment, ...] = ()


class Worker(Protocol):
    name: str
    code: str
    description: str
    user_prompt: str
    limits: Limits
    _check_input: Check | None

    def _options(self) -> Object:
        """Those of `Options` that it has, as they are recorded."""

    def _output_check(self, speaker: str | None) -> Check | None: ...

    def _available(self, section: str | None) -> bool: ...

    def _tools_in_reach(self) -> Iterator[Tool]:
        """Its own tools, and those of every agent that it can get to."""

    async def _perform(self, scope: Scope, brief: Brief) -> Report: ...


class WorkerTool(Tool):
    """An agent as a tool. Inside a turn it is given the task directly; `function` serves calls from elsewhere."""

    def __init__(self, worker: Worker, name: str, description: str, **options: Any) -> None:
        super().__init__(name, description, **options)
        self.worker = worker

    @property
    def has_effects(self) -> bool:
        return any(tool.has_effects for tool in self.worker._tools_in_reach())

    @property
    def runs_alone(self) -> bool:
        return any(tool.runs_alone for tool in self.worker._tools_in_reach())


def tools_of(target: Worker | Tool) -> list[Tool]:
    """The tools that calling it can get to."""
    if isinstance(target, Tool) and not isinstance(target, WorkerTool):
        return [target]
    return list((target.worker if isinstance(target, WorkerTool) else target)._tools_in_reach())


def available_in(section: str | None, offer: Worker | Tool) -> bool:
    if isinstance(offer, Tool):
        return not isinstance(offer, WorkerTool) or offer.worker._available(section)
    return offer._available(section)


def available(scope: Scope, offer: Worker | Tool) -> bool:
    return available_in(scope.start["section"], offer)


def samples_in(scope: Scope, tools: Iterable[Tool]) -> Sources:
    """Under quarantine, a worker has read untrusted text as soon as a tool's description quotes a table's cells."""
    quoting = (tool.name for tool in tools if tool._quotes_untrusted and scope.policy.gate.quarantine)
    return frozenset(Source(name, name, None, trusted=False) for name in quoting)


async def use_tool(scope: Scope, proposal: Proposal, files: tuple[Attachment, ...] = ()) -> Json:
    """Call a tool, which may be an agent. It is then shown the `files`."""
    tool = proposal.tool
    if not isinstance(tool, WorkerTool) or ((call := scope.past.call) and (call.ending or call.reuse)):
        return copied((await scope.call(proposal))["output"])
    if scope.policy.rehearsal and not scope.has_begun:
        raise Undecided
    task = Task((await scope.clear(proposal))["task"], joined(proposal.sources.values()), files)
    return await delegate(scope, tool.worker.name, tool.worker, task, tool=proposal.name)


async def previewed(work: Callable[[Scope], Awaitable[Json]], scope: Scope, tool: Tool | None) -> Json:
    """A call that no plan lists, such as a node's own. If a person must see it first, it is a list of one."""
    scope = scope.listing_for(scope.key)

    async def rehearse(scope: Scope) -> bool:
        await work(scope)
        return True

    try:
        output = await work(scope)
    except Unlisted as unlisted:
        raise Rejected((await scope.preview(unlisted, rehearse, lambda _: tool))[0]) from None
    scope.let_lists_lapse(scope.key)
    return output


def prompt_for(scope: Scope, worker: Worker, request: str) -> str:
    """A request in the template of the agent that it is passed to."""
    return fill(worker.user_prompt, **{**scope.start.get("variables", {}), "input": request})


async def delegate(scope: Scope, name: str, worker: Worker | None, task: Task, tool: str | None = None) -> Json:
    """A worker's answer, or `StepError`."""
    if scope.policy.rehearsal:
        if not scope.has_begun:
            raise Undecided  # what a worker will do is not known until it is asked
        scope = scope.with_policy(rehearsal=None)  # it has finished, so this only reads its records
    if scope.recall(kinds.WORKER) is None:
        if ((call := scope.past.call) and call.outcome) or worker is None or not available(scope, worker):
            await scope.refuse(f"The agent '{name}' is not available.")
        if scope.policy.depth >= MAX_DEPTH:
            await scope.refuse(f"Agents may be nested {MAX_DEPTH} deep, and '{name}' would be deeper.")
    elif worker is None:
        raise ReplayError(f"At '{scope.key}', the agent '{name}' was at work and is gone. Restore it, or cancel().")
    body: kinds.Delegation = {"agent": name, "tool": tool, "options": worker._options()}
    limits = worker.limits._as_given()
    began = await scope.record(kinds.WORKER, {**body, "limits": limits} if limits else body)
    expect(scope.key, "the agent", began["agent"], name)
    scope.past.expect_options(began["options"], worker._options())
    try:
        output = await scope.spanned("worker", name, task.request, partial(_work, worker, task, began))
    except StepError:
        scope.past.close()
        raise
    finally:
        scope.past.note_outside_text(name, tool or name, read=scope.chosen_after(task.sources).policy.gate.exposed)
    if scope.past.unmended:
        scope.past.close()
    return output


async def _work(worker: Worker, task: Task, began: kinds.Delegation, scope: Scope) -> Json:
    request = await passed(scope.at("check_input"), worker._check_input, task.request)
    brief = Brief(
        prompt_for(scope, worker, request), Options(**began["options"]), sources=task.sources, files=task.files
    )
    report = await worker._perform(scope.for_worker(began.get("limits", {})), brief)
    if isinstance(report.halt, Stop | None):  # until then, the person who rejected a plan is shown the next one
        scope.past.turn_down(report.turned_down)
    if "lenient" in began and report.agent:
        report = replace(report, verdict="ok")
    said, output, output_type, *_ = _answer_in(report, worker.name, scope.key)
    response = await passed(scope.at("check_output"), worker._output_check(report.agent), said)
    if output is not None and response != said:
        output = output_after(response, is_typed=output_type is not None)
    if output_type is None:
        return response if output is None else output

    async def validated() -> Any:  # recorded, because a default can be the time or a new id
        return as_body("value", output_type.parse(output))

    return copied((await scope.at("output").record(kinds.VALUE, validated))["value"])


async def passed(scope: Scope, check: Check | None, text: str) -> str:
    """A worker's own check on its task or its answer. A refusal fails the step."""

    async def verdict() -> Json:
        try:
            return {"text": await checked(check, text)}
        except Exception as refusal:
            return {"error": refused_by(scope.key.rpartition("/")[2], refusal)}

    if check is None and not scope.has_begun:
        return text
    said = await scope.remember(verdict)
    if "error" in said:
        raise StepError(said["error"])
    return str(said["text"])


def _answer_in(report: Report, name: str, key: str) -> Answer:
    """A worker's own trouble fails its step. A pause, a spent limit or a fault is the whole turn's."""
    if isinstance(stop := report.halt, Stop) and (stop.reason in _OWN_STOPS or f"{stop.worker}/".startswith(f"{key}/")):
        raise StepError(f"'{name}' stopped: {stop.message}")
    if report.halt is not None:
        raise report.halt
    if report.verdict == "rejected":
        raise StepError(f"A person rejected the plan of '{name}', so do not ask for it again unchanged.")
    if report.verdict == "failed":
        raise StepError(f"'{name}' could not finish: {report.answer.response}")
    return report.answer
