"""A turn in progress: what all its branches share, and `once`, through which all its work passes."""

from __future__ import annotations

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from planner_core.core.attachments import Attachment
from planner_core.core.clock import Clock
from planner_core.core.errors import describe, scrub, secrets_of
from planner_core.core.limits import recorded_limits
from planner_core.core.messages import Message
from planner_core.core.model import Model
from planner_core.core.signatures import ToolContext
from planner_core.core.tool import Tool
from planner_core.core.usage import FIGURES, Tokens
from planner_core.core.values import Json, Object, sha256
from planner_core.events import Event, Listener, ResponseStream
from planner_core.journal import kinds
from planner_core.journal.calls import Call, is_under
from planner_core.journal.endings import blob_ids
from planner_core.journal.kinds import B, Kind
from planner_core.journal.legacy import add_meaning
from planner_core.journal.log import Journal
from planner_core.journal.waits import refused_tools
from planner_core.result import StopReason
from planner_core.runtime.halts import Halt, Interrupted, Stop, Unrecorded
from planner_core.runtime.policy import Policy
from planner_core.runtime.spending import Spending

T = TypeVar("T")
Spends: TypeAlias = Literal["model", "tool", "replan"]
EditCheck: TypeAlias = Callable[[Any], Object | Awaitable[Object]]

CALLS_PER_YIELD = 100
HEAVY_CHARS = 1_000_000


@dataclass
class Caller:
    """What the caller brings to a turn. None of it is stored."""

    cost: Callable[[Model, Tokens, str | None], float | None]
    clock: Clock
    deps: Any = None
    nodes: Any = None
    owners: Mapping[Tool, str] = field(default_factory=dict)  # of the tools that share their name with another
    listener: Listener | None = None
    wants_spans: bool = False
    response: ResponseStream | None = None

    def describe(self, error: BaseException) -> str:
        """For an error of code that was given `deps`, and may quote a key from there."""
        return describe(error, *secrets_of(self.deps))

    def scrub(self, text: str) -> str:
        return scrub(text, *secrets_of(self.deps))


class Turn:
    """It lives through the offline pass and the live one, so the second knows from its start what the first found."""

    def __init__(self, journal: Journal, caller: Caller) -> None:
        self.journal = journal
        self.caller = caller
        self.is_live = False  # or else only the records may be used
        self.is_strict = False  # in a replay: each prompt must be as it was recorded
        self.has_branched = False  # until then, no two calls can be in flight
        self.has_broken_off = False  # whether a plan with effects has failed, a worker's too
        self.spending = Spending(journal, recorded_limits(**journal.start.body["limits"]))
        self.memory = [Message.from_value(each) for each in journal.before.body["memory"]] if journal.before else []
        self.files: dict[str, Attachment] = {}  # by id
        self.edit_checks: dict[str, EditCheck | None] = {}  # for each wait that is open, by key
        self.outside: set[str] = set()  # the tools and workers whose results outsiders may have written
        self.turned_down: set[str] = set()  # the tools that a person has refused, which then wait whoever asks
        self.tools_met: dict[str, Tool] = {}  # by name, at the door
        self.stopped: dict[str, int] = {}  # the plans and batches in which a failure was met, and at which item
        self.listed: dict[str, list[kinds.Entry]] = {}  # by key, each list from before its policy is asked
        self.lapsed: set[str] = set()  # the owners of lists whose work is over
        self.declared: dict[Tool, Object] = {}  # what every intent of each of them says of it
        self._calls = 0
        self._next_yield = 0.0
        self._blobs = set(blob_ids(journal))
        self._reached: set[str] = set()
        self._abandoned: list[str] = []
        self._reported: set[object] = set()
        self._is_first_pass = True
        self._halt: Halt | None = None
        self._waiting: dict[asyncio.Task[Any], bool] = {}  # the tasks that are outside, and whether in an effect
        self._cut: set[asyncio.Task[Any]] = set()

    @contextmanager
    def one_pass(self, *, live: bool) -> Iterator[None]:
        self.is_live, deadline = live, None
        self.turned_down |= refused_tools(self.journal)
        if self.is_live and (seconds := self.spending.limits.seconds) is not None:
            left, stop = seconds - self.spending.seconds(), self.spending.spent(StopReason.SECONDS)
            deadline = asyncio.get_running_loop().call_later(left, self.interrupt, stop)
            if left <= 0:
                self.interrupt(stop)
        try:
            yield
        finally:
            self._is_first_pass = False
            if deadline:
                deadline.cancel()

    async def once(
        self,
        key: str,
        policy: Policy,
        kind: Kind[B],
        work: B | Callable[[], Awaitable[B]],
        spends: Spends | None = None,
    ) -> B:
        """Return what is recorded at this key, or else do the work and record it. A rehearsal records nothing."""
        if (body := self.journal.body(kind, key)) is not None:
            self.reach(key, policy)
            return body
        if policy.rehearsal:
            return await work() if callable(work) else work
        self.insist_on_live(key, kind)
        return await self.do(key, policy, kind, work, spends)

    async def do(
        self, key: str, policy: Policy, kind: Kind[B], work: B | Callable[[], Awaitable[B]], spends: Spends | None
    ) -> B:
        """Do live work within the limits, and record it."""
        journal, held = self.journal, []
        try:
            if spends in ("tool", "model"):
                for spending in policy.spending if self.has_branched else ():
                    await spending.slots.acquire()
                    held.append(spending.slots)
                self._calls += 1
                if self._calls >= CALLS_PER_YIELD or journal.longest > HEAVY_CHARS:
                    await self.yield_to_loop()
            self.admit(key, policy, kind, spends)
            body = await work() if callable(work) else work
            if journal.longest > HEAVY_CHARS:
                await self.yield_to_loop()
            await journal.append(kind, key, body)
            if journal.longest > HEAVY_CHARS:
                await self.yield_to_loop()
            return body
        except Stop as stop:
            # Recorded, because which branch meets a limit depends on timing, and a replay must stop at the same one.
            refusal = kinds.Refusal(reason=stop.reason.value, message=stop.message)
            if stop.worker:
                refusal["worker"] = stop.worker
            await self.journal.append(kinds.REFUSAL, key, refusal)
            raise
        finally:
            for slots in held:
                slots.release()

    async def yield_to_loop(self) -> None:
        """Let other tasks run. With instant tools and a store in memory, nothing else would."""
        self._calls += 1
        if self._calls >= CALLS_PER_YIELD:
            self._calls = 0
            await asyncio.sleep(0)
        # Each pass over megabytes of rows takes a while, so in a turn that has them, others get in between.
        if self.journal.longest > HEAVY_CHARS and time.monotonic() > self._next_yield:
            await asyncio.sleep(0.001)
            self._next_yield = time.monotonic() + 0.05

    def insist_on_live(self, key: str, kind: str) -> None:
        """The journal lacks this record. Halt, unless the work may be done now."""
        if refusal := self.journal.body(kinds.REFUSAL, key):
            raise Stop(StopReason(refusal["reason"]), refusal["message"], refusal.get("worker"))
        if not self.is_live:
            raise Unrecorded(kind, key)

    def admit(self, key: str, policy: Policy, kind: str, spends: Spends | None) -> None:
        # After a failed append, another process may own the turn, and may be making this very call.
        if self.journal.broken is not None:
            raise self.journal.broken
        if isinstance(self._halt, Interrupted):
            raise Interrupted
        for hook in policy.hooks:
            hook(kind)
        if self._halt is not None and spends is not None and policy.spending:  # an undo has no limits
            raise self._halt
        unit = policy.unit or ((key, 1) if spends == "tool" else None)
        for spending in policy.spending:
            if unit:
                spending.count_steps(unit, True)
            if spends and spends in spending.caps:
                spending.admit(spends)

    # What the offline pass learns.

    def reach(self, key: str, policy: Policy, *, is_call: bool = False) -> None:
        """Note that the code has come to recorded work."""
        self._reached.add(key)
        if unit := policy.unit or ((key, 1) if is_call else None):
            for spending in policy.spending:
                spending.count_steps(unit, False)

    def abandon(self, key: str) -> None:
        """The work at this key, which made no effect, starts afresh under another."""
        self._abandoned.append(key)
        self.spending.forget_steps(key)

    def unreached(self, kind: Kind[Any]) -> str | None:
        """The key of a record that the code has passed by. It may be about to make that call under another key."""
        keys = (record.key for record in self.journal.all(kind) if "rehearsal" not in record.body)
        passed = (key for key in keys if key not in self._reached)
        return next((key for key in passed if not any(is_under(key, each) for each in self._abandoned)), None)

    # For tool calls.

    def meet(self, name: str, tool: Tool) -> None:
        self.tools_met[name] = tool
        if tool._gives_outside_text:
            self.outside.add(tool.name)
        facts = {"owner": self.caller.owners.get(tool), "read_only": tool.read_only, "keyed": tool._is_keyed}
        self.declared[tool] = {"idempotent": tool.idempotent} | {name: fact for name, fact in facts.items() if fact}

    def restate(self, call: Call, tool: Tool) -> None:
        """Put a recorded call as it would be put today, or a repeat of it would look new.

        A deploy can add or remove a tool of the same name, and so change whether calls name their `owner`.
        """
        add_meaning(call.intent, tool)
        if call.proposal and call.proposal.get("owner") != self.caller.owners.get(tool):
            call.proposal = {**call.proposal, "owner": self.caller.owners.get(tool)}

    def idempotency_key(self, key: str) -> str:
        return sha256(self.journal.start.hash + key)[:32]

    def context(self, policy: Policy, idempotency_key: str) -> ToolContext[Any]:
        start, deps = self.journal.start.body, self.caller.deps
        return ToolContext(start["user_id"], start["thread_id"], deps, idempotency_key, policy.nodes, [], self.files)

    # For model calls.

    async def store_blob(self, blob_id: str, value: Json) -> None:
        if blob_id not in self._blobs:
            self._blobs.add(blob_id)
            await self.journal.append(kinds.BLOB, "", kinds.Blob(id=blob_id, value=value))

    def charge(self, policy: Policy, model: Model, tokens: Tokens, replied: str | None = None) -> Object:
        """Count a reply against the limits, and return those of its figures that are known."""
        figures = (*tokens, self.caller.cost(model, tokens, replied))
        known = {name: figure for name, figure in zip(FIGURES, figures, strict=True) if figure is not None}
        for spending in policy.spending:
            spending.add_usage(known)
        return known

    # Cancellation.

    def interrupt(self, halt: Halt, *, effects: bool = False) -> None:
        """Start nothing more, and cut short the calls in flight: those with side effects only if told to."""
        self._halt = self._halt or halt
        for task, has_effects in self._waiting.items():
            if (effects or not has_effects) and task not in self._cut:
                self._cut.add(task)
                task.cancel()

    async def interruptibly(self, call: Coroutine[Any, Any, T], has_effects: bool = False) -> T:
        """Await a model or a tool. Only these waits are ever cancelled, so an append is never left half known."""
        # An effect's intent is stored by now. Dropping the call here would leave a doubt where there need be none.
        if self._halt is not None and not has_effects:
            call.close()
            raise self._halt
        task = asyncio.current_task()
        assert task is not None
        self._waiting[task] = has_effects
        try:
            return await call
        except asyncio.CancelledError:
            if task in self._cut and self._halt is not None:
                raise (Interrupted() if has_effects else self._halt) from None
            raise
        finally:
            del self._waiting[task]
            if task in self._cut:
                self._cut.remove(task)
                task.uncancel()

    # Events.

    def emit(self, kind: Callable[..., Event], key: str | None, fields: Object) -> None:
        """Tell the listener, unless this event was met at this key before, as in the first offline pass."""
        if self.caller.listener is None:
            return
        is_news = key is None or (kind, key) not in self._reported
        if self.is_live or self._is_first_pass:  # a later offline pass meets what a person has just settled
            self._reported.add((kind, key))
        if is_news and self.is_live:
            self.caller.listener(kind(**copy.deepcopy(fields)))  # a listener must not change what steps see
