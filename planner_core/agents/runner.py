"""Running the turn that a journal holds: from its records alone, or live to its next pause or end."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar, cast

from planner_core.agents.late import hand_in
from planner_core.agents.leases import Lease
from planner_core.agents.member import Member
from planner_core.agents.outcome import conclude, screened
from planner_core.core.errors import ApprovalError, PlannerError, ReplayError, describe
from planner_core.core.limits import recorded_limits
from planner_core.core.messages import Message
from planner_core.core.sources import Source
from planner_core.journal import kinds
from planner_core.journal.endings import result_of, stored_fields, write_end, write_pause
from planner_core.journal.files import files_in, read_files
from planner_core.journal.kinds import B, Kind
from planner_core.journal.log import Journal
from planner_core.journal.memory import history_of, remembered_variables, untrusted_in
from planner_core.machine.brief import Answer, Brief, Options, Remembered, Report
from planner_core.machine.undo import undo
from planner_core.plan.graph import Plan
from planner_core.result import Result
from planner_core.runtime.door import Door
from planner_core.runtime.earlier_turns import earlier_effects
from planner_core.runtime.halts import Allowed, Halt, Interrupted
from planner_core.runtime.policy import Policy
from planner_core.runtime.scope import Scope
from planner_core.runtime.spans import Span
from planner_core.runtime.turn import Caller, Turn

T = TypeVar("T")
Move: TypeAlias = "Callable[[], Awaitable[Result[Any]]]"  # quoted, or importing would build a validator

GRACE_SECONDS = 2.0
_DECISIVE = (kinds.INTENT, kinds.PLAN)  # code that passes by one of these could repeat a call, or make a dropped one


class Runner:
    def __init__(self, agent: Member, thread_id: str, user_id: str | None, deps: Any, nodes: Any) -> None:
        self.agent = agent
        self.journal = Journal(
            agent.store,
            thread_id,
            user_id,
            agent._audit_key,
            agent._clock,
            require_signatures=agent._require_signatures,
        )
        self.caller = Caller(agent._pricing.cost, agent._clock, deps, agent._nodes if nodes is None else nodes)
        self.caller.owners = agent._owners()
        self.lease = Lease(agent._renewer, self.journal, agent.lease)
        self.under_way = asyncio.Event()  # set once the turn is in the store, and someone is running it
        self._turn: Turn | None = None
        self._turn_id: str | None = None
        self._interrupted = False

    @property
    def turn(self) -> Turn:
        if self._turn is None:
            self._turn = Turn(self.journal, self.caller)
        return self._turn

    def last_result(self) -> Result[Any]:
        return result_of(self.journal, stored_fields(self.journal))

    def check(self, error: type[PlannerError], *, runs: bool = True) -> None:
        """Refuse to go on with a recorded turn that is not this agent's, or as this caller cannot."""
        start, agent = self.journal.start.body, self.agent
        self.journal.refuse_if_unsigned()
        if start["name"] != agent.name:
            raise error(
                f"The agent '{start['name']}' began this turn, and this is '{agent.name}'. Use one of that name."
            )
        if runs:
            self.require_deps(error)
            agent._check(recorded_limits(**start["limits"]), start["section"], needs_model="without_model" not in start)

    def require_deps(self, error: type[PlannerError]) -> None:
        if "has_deps" in self.journal.start.body and self.caller.deps is None:
            raise error("This turn began with deps, so its tools need them. Pass deps=, or --deps to a command.")

    async def prepare(self) -> None:
        """Make sure that the turn can go on, before a person's word is spent on it."""
        self.check(ApprovalError)
        report = await self.retrace()
        if isinstance(report.halt, Exception):
            fault = as_fault(report.halt)
            fault.result = result_of(self.journal, conclude(self.journal, report))
            raise fault

    async def retrace(self, must_reach: tuple[Kind[Any], ...] = _DECISIVE) -> Report:
        """Run the turn from its records alone. Passing by a recorded call is a mismatch like any other."""
        report = await self._play(live=False)
        if isinstance(report.halt, Exception):
            return report
        for kind in must_reach:
            if key := self.turn.unreached(kind):
                mismatch = ReplayError(
                    f"The journal has a call at '{key}' that the code no longer makes. "
                    "Use the code that began the turn, or cancel() the turn if it is unfinished."
                )
                return replace(report, halt=mismatch)
        return report

    async def take_over(self, kind: Kind[B], key: str, body: B, tag: str | None = None) -> None:
        """Append the record that sets the turn running, with this runner as its only writer."""
        start = cast(kinds.Start, body) if kind == kinds.TURN else self.journal.start.body
        # The lease comes first, so that a running turn is never seen without one. It is forced only by the winner.
        is_held = await self.lease.take(start)
        await self.journal.append(kind, key, body, status="running", tag=tag)
        self.under_way.set()
        if not is_held:
            await self.lease.take(start, force=True)

    async def finish(self) -> Result[Any]:
        """Run the turn live, and record how it paused or ended."""
        if self._interrupted:
            self.turn.interrupt(Interrupted())
        with Span(self.turn, "", None, "turn", self.agent.name, self.journal.start.body["input"]) as span:
            result = await self.record(await self._play(live=True))
            span.output, span.usage, span.is_halted = result.response, result.usage, result.status != "done"
            return result

    async def record(self, report: Report, *, final: bool = False) -> Result[Any]:
        """Write the turn's pause or end. A fault, or a refusal by `check_output`, is then raised."""
        journal, halt, said = self.journal, report.halt, conclude(self.journal, report, self.caller.deps)
        check, is_kept = self.agent._output_check(report.agent), not journal.start.body["temporary"]
        fields, refusal = await screened(said, check, is_typed=report.answer.output_type is not None)
        checked: kinds.Checked | None = "withheld" if refusal else None if fields is said else "changed"
        try:
            if final or said["status"] in ("done", "stopped", "rejected"):
                variables = report.variables() if report.variables and is_kept else None
                await write_end(journal, fields, report.summary, checked, variables, self.turn.has_broken_off)
            else:
                await write_pause(journal, fields, checked)
        except PlannerError as error:
            halt = error
            fields, _ = await screened(conclude(journal, replace(report, halt=error)), check)
        result = result_of(journal, fields)
        if not is_kept and (journal.ended or result.status == "cancelled") and not result.pending:
            await journal.store.delete(journal.thread_id)
        if isinstance(halt, Exception):
            fault = as_fault(halt)
            fault.result, fault.unsaved = result, await hand_in(journal)
            raise fault
        if refusal is not None:
            vars(refusal)["result"] = result  # as on our own errors; its message may quote what it refused
            raise refusal
        return result

    def interrupt(self, *, effects: bool = False) -> None:
        self._interrupted = True
        if self._turn is not None and self._turn.is_live:
            self._turn.interrupt(Interrupted(), effects=effects)

    async def give_way(self, turn_id: str | None = None) -> None:
        """Wait for this agent's earlier moves on the thread, if they are stopping or are the same request."""
        self._turn_id = turn_id
        earlier = dict(takewhile(lambda move: move[1] is not self, self.agent._running[self._where()].items()))
        if earlier:
            await asyncio.sleep(0)  # Python closes a stream that was left with `break` only now
        for task, other in earlier.items():
            if other._interrupted or (turn_id is not None and turn_id == other._turn_id):
                await asyncio.wait([task])

    def rivals(self) -> list[asyncio.Task[Any]]:
        """The tasks in which this same agent, on this loop, is running this thread's turn."""
        return [task for task, other in self.agent._running[self._where()].items() if other._turn is not None]

    def _where(self) -> tuple[asyncio.AbstractEventLoop, str]:
        return asyncio.get_running_loop(), self.journal.thread_id

    def spawn(self, operation: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run an operation in a task of its own, where the caller's cancellation cannot land inside an append."""
        task, running, where = asyncio.create_task(self._leased(operation)), self.agent._running, self._where()
        running.setdefault(where, {})[task] = self

        def forget(_: object) -> None:
            del running[where][task]
            if not running[where]:
                del running[where]

        task.add_done_callback(forget)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # a caller that left will not ask
        return task

    async def _leased(self, operation: Coroutine[Any, Any, T]) -> T:
        try:
            return await operation
        finally:
            await self.lease.give_up()

    async def supervise(self, operation: Coroutine[Any, Any, Result[Any]]) -> Result[Any]:
        """On cancellation, stop the turn and let it record that. A call with side effects gets a moment to finish."""
        task = self.spawn(operation)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            self.interrupt()
            grace = asyncio.create_task(self._cut_effects_later())
            task.add_done_callback(lambda _: grace.cancel())
            await asyncio.wait([task, grace])
            raise
        return task.result()

    async def _cut_effects_later(self) -> None:
        await self.caller.clock.sleep(GRACE_SECONDS)
        self.interrupt(effects=True)

    async def _play(self, *, live: bool) -> Report:
        journal, start, turn = self.journal, self.journal.start.body, self.turn
        turn.files, history = await read_files(journal), history_of(journal)
        policy = Policy((turn.spending,), self.agent._default_model)
        unfinished = await earlier_effects(turn, self.agent._tool_of)
        is_planned = start["plan"] is None and start["options"].get("plan_format") == "code"  # or it starts clean
        variables = await remembered_variables(journal) if is_planned else {}
        brief = Brief(
            request=start["prompt"],
            options=Options(**start["options"]),
            history=tuple(map(Message.from_value, history)),
            instructions=start["instructions"],
            agent=start["agent"],
            plan=Plan(**start["plan"]) if start["plan"] else None,
            untrusted=untrusted_in(history),
            files=tuple(files_in(start.get("attachments"), turn.files)),
            inputs=start.get("inputs", {}),
            input_types=start.get("input_types", {}),
            tools=start.get("tools"),
            without_model="without_model" in start,
            remembered={
                name: Remembered(it.body, max(0, journal.start.time - it.time)) for name, it in variables.items()
            },
        )
        with turn.one_pass(live=live):
            while True:
                scope = Scope(Door(turn, [each.fork(from_the_start=True) for each in unfinished]), "", policy)
                report = await (self._undo(scope, brief) if "undo" in start else self.agent._perform(scope, brief))
                if not isinstance(report.halt, Allowed):
                    return report

    async def _undo(self, scope: Scope, brief: Brief) -> Report:
        try:
            said, is_whole = await undo(scope.at("undo.1"), scope.start["undo"], self.agent._tool_of)
        except (Halt, Exception) as halt:
            return Report(halt=halt, agent=brief.agent)
        quoted = frozenset([Source("undo", "undo", "undo.1", trusted=False)])  # it quotes the calls' arguments
        answer = Answer(said, sources=quoted, without_account="")
        return Report("ok" if is_whole else "failed", answer, agent=brief.agent)


def as_fault(error: Exception) -> PlannerError:
    if isinstance(error, PlannerError):
        return error
    fault = PlannerError(f"The turn failed: {describe(error)}")
    fault.__cause__ = error
    return fault


def failed_result(raised: Exception, thread_id: str | None = None) -> Result[Any]:
    """For callers that run many turns, and go on when one fails."""
    if isinstance(result := getattr(raised, "result", None), Result):
        return result
    message = f"Failed: {as_fault(raised)}"
    return Result(status="failed", response=message, user_facing_status_message=message, thread_id=thread_id)
