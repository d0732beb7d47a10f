"""`Scope`: a place in the work, and the only way from there to the outside world."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

from planner_core.core.attachments import Attachment
from planner_core.core.copies import copied
from planner_core.core.limits import Limits
from planner_core.core.messages import Message
from planner_core.core.sources import Sources, is_trusted
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object
from planner_core.events import Event
from planner_core.journal import kinds
from planner_core.journal.files import files_in
from planner_core.journal.kinds import B, Kind
from planner_core.runtime.asking import ask_body, decided
from planner_core.runtime.conversation import Conversation
from planner_core.runtime.door import Door, place_in_rehearsal
from planner_core.runtime.halts import Undecided, Unlisted
from planner_core.runtime.mismatch import expect
from planner_core.runtime.model_call import ModelCall, Prompt
from planner_core.runtime.passage import Passage, Proposal, refuse
from planner_core.runtime.past import Past
from planner_core.runtime.policy import Policy
from planner_core.runtime.previews import Preview
from planner_core.runtime.spans import Span
from planner_core.runtime.spending import Spending
from planner_core.runtime.turn import Caller, EditCheck, Spends

T = TypeVar("T")


class Scope(NamedTuple):
    """A scope never changes. Going deeper makes a new one, so parallel branches cannot disturb each other."""

    door: Door  # for `runtime/` alone
    key: str  # where the records of this work go
    policy: Policy

    # Going deeper.

    def at(self, name: str) -> Scope:
        return Scope(self.door, f"{self.key}/{name}" if self.key else name, self.policy)

    def with_key(self, key: str) -> Scope:
        return Scope(self.door, key, self.policy)

    def numbered(self, prefix: str) -> Iterator[Scope]:
        door, stem, policy = self.at(prefix)
        return (Scope(door, f"{stem}{number}", policy) for number in itertools.count(1))

    def with_policy(self, **changes: Any) -> Scope:
        return Scope(self.door, self.key, self.policy._replace(**changes))

    def with_gate(self, **changes: Any) -> Scope:
        return self.with_policy(gate=self.policy.gate._replace(**changes))

    def step(self, key: str, step_id: str) -> Scope:
        spending, model, path, _, *rest = self.policy  # quicker than `_replace`, and every step comes through here
        return Scope(self.door, key, Policy(spending, model, f"{path}/{step_id}" if path else step_id, (key, 1), *rest))  # type: ignore[arg-type]

    def counted(self, steps: int = 1) -> Scope:
        return self.with_policy(unit=(self.key, steps))

    def watched(self, hook: Callable[[str], None]) -> Scope:
        return self.with_policy(hooks=(*self.policy.hooks, hook))

    def in_lane(self, lane: str) -> Scope:
        """For work that may overlap its neighbours."""
        if self.policy.rehearsal:
            self.policy.rehearsal.open_lane(lane)
        return self.with_policy(lane=lane)

    def within(self, limits: Object) -> Scope:
        """An agent's own limits hold as well as those around it."""
        if not limits:
            return self
        around = self.limits
        lower = {name: min(filter(_is_set, (it, getattr(around, name))), default=None) for name, it in limits.items()}
        own = Spending(self.door.turn.journal, around.replace(**lower), self.key)
        return self.with_policy(spending=(own, *self.policy.spending))

    def for_worker(self, limits: Object) -> Scope:
        return self.within(limits).with_policy(depth=self.policy.depth + 1, unit=None, again="cannot say", nodes={})

    def gated(self, approval: str, policy: Callable[..., Any] | None, *, quarantine: bool = False) -> Scope:
        """A worker can add to its caller's gate, but cannot open it."""
        outer, approval = self.policy.gate, "never" if quarantine and approval == "unplanned" else approval
        return self.with_gate(
            effects=outer.effects or approval == "effects",
            reviewed=outer.reviewed or (approval == "effects" and policy is None),
            quarantine=outer.quarantine or quarantine,
            unplanned=outer.unplanned or approval == "unplanned",
            chat=outer.chat if outer.is_shut or outer.unplanned else approval not in ("never", "plan"),
            policies=(*outer.policies, policy) if policy and policy not in outer.policies else outer.policies,
        )

    def chosen_after(self, read: Sources) -> Scope:
        """For the calls that a model chose, having read from these sources."""
        gate, outside = self.policy.gate, self.door.turn.outside
        steered = gate.steered or (gate.quarantine and not is_trusted(read))
        exposed = gate.exposed or (bool(outside) and any(source.name in outside for source in read))
        is_same = steered == gate.steered and exposed == gate.exposed
        return self if is_same else self.with_gate(steered=steered, exposed=exposed)

    def listing_for(self, owner: str) -> Scope:
        return self.with_gate(owner=owner)

    def let_lists_lapse(self, owner: str) -> None:
        """Its work is over, so a policy no longer counts the calls that it has listed and not made."""
        self.door.turn.lapsed.add(owner)

    # The door. Each of these returns what is recorded at this key, or else does the work and records it.

    def call(self, proposal: Proposal) -> Awaitable[kinds.Outcome]:
        """The outcome of a tool call that is done, or `StepError`. It is the record itself, and must not be changed."""
        return self.door.call(self.key, self.policy, proposal)

    def clear(self, proposal: Proposal) -> Awaitable[Object]:
        return self.door.clear(self.key, self.policy, proposal)

    def refuse(self, error: str, proposal: Proposal | None = None) -> Awaitable[NoReturn]:
        place = self.door.turn, self.key, self.policy
        return Passage(*place, proposal).refuse(error) if proposal else refuse(*place, error)

    def ask_model(self, conversation: Conversation, prompt: Prompt) -> Awaitable[tuple[Message, bool]]:
        """The next reply, which also joins the conversation, and whether it was cut off."""
        door, key, policy = self
        if policy.rehearsal and not self.recall(kinds.MODEL):
            key, policy = place_in_rehearsal(key, policy)
        earlier = door.earlier_replies if self.may_hold_calls else None
        return ModelCall(door.turn, key, policy, conversation, prompt, earlier).reply()

    async def ask_person(
        self, kind: kinds.Asked, shown: Object, check_edit: EditCheck | None, *, chat: bool
    ) -> kinds.Decision:
        """A person's decision on what is shown. Until there is one, the turn pauses."""
        turn = self.door.turn
        is_new_question = kind == "question" and not self.recall(kinds.ASK)
        if carried := self.recall(kinds.VALUE) or (is_new_question and self.past.earlier_answer(shown)):
            said: Any = {"approved": True, "value": (await self.record(kinds.VALUE, carried))["value"]}
            return said  # type: ignore[no-any-return]
        if self.policy.rehearsal and not self.recall(kinds.DECISION):
            raise Undecided
        then = (await self.record(kinds.ASK, ask_body(turn, self.key, kind, shown, chat=chat)))["shown"]
        expect(self.key, "what was shown for approval", then, {name: shown.get(name) for name in then})
        return decided(turn, self.key, self.policy, check_edit)[1]

    async def preview(
        self,
        unlisted: Unlisted,
        rehearse: Callable[[Scope], Awaitable[bool]],
        tool_named: Callable[[str], Tool | None],
        afresh: str | None = None,
    ) -> tuple[str, bool]:
        """Pause with a list of the calls that `rehearse` finds. It returns only once they are rejected."""

        def on(policy: Policy) -> Awaitable[bool]:
            return rehearse(Scope(self.door, self.key, policy))

        return await Preview(self.door.turn, self.policy, on, tool_named, afresh).rejection(unlisted)

    async def remember(self, compute: Callable[[], Awaitable[Json]]) -> Json:
        """A value that could come out differently a second time, such as the time or a new id."""

        async def value() -> kinds.Value:
            return {"value": await compute()}

        return copied((await self.record(kinds.VALUE, value))["value"])

    def record(self, kind: Kind[B], body: B | Callable[[], Awaitable[B]], spends: Spends | None = None) -> Awaitable[B]:
        """Fix a choice of the engine's own, such as a plan. If one is recorded already, that one is returned."""
        return self.door.turn.once(self.key, self.policy, kind, body, spends)

    def recall(self, kind: Kind[B]) -> B | None:
        """A choice that was fixed here."""
        return self.door.turn.journal.body(kind, self.key)

    def interruptibly(self, wait: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Wait for something slow and harmless, which a cancel or a time limit may cut short."""
        return self.door.turn.interruptibly(wait)

    def side_by_side(self) -> asyncio.TaskGroup:
        """All work that overlaps is started in one of these. Until then no call need wait for a slot."""
        self.door.turn.has_branched = True
        return asyncio.TaskGroup()

    def yield_to_loop(self) -> Awaitable[None]:
        return self.door.turn.yield_to_loop()

    # Reporting.

    def emit(self, kind: Callable[..., Event], news: str | None = "", **fields: Any) -> None:
        """`news` tells apart the events of one kind at this key. With None, the event is news on every live pass."""
        if not self.policy.rehearsal:
            self.door.turn.emit(kind, None if news is None else self.key + news, fields)

    async def spanned(
        self, work: Literal["worker", "item"], name: str, given: Json, do: Callable[[Scope], Awaitable[T]]
    ) -> T:
        """Do work that holds other work. Its start is reported with the first of that which is live."""
        if not self.caller.wants_spans or self.policy.rehearsal:
            return await do(self)
        span, raised = Span(self.door.turn, self.key, self.policy, work, name, given), None

        def start(_kind: str) -> None:
            span.__enter__()

        try:
            span.output = output = await do(self.watched(start))
            return output
        except BaseException as error:
            raised = error
            raise
        finally:
            span.__exit__(None, raised, None)

    # Looking, which changes nothing.

    @property
    def past(self) -> Past:
        return Past(*self)

    @property
    def may_hold_calls(self) -> bool:
        return self.policy.gate.is_shut or bool(self.door.turn.turned_down)

    @property
    def has_begun(self) -> bool:
        """Whether anything is recorded here or deeper."""
        return self.door.turn.journal.calls.has_begun(self.key)

    def files_in(self, value: Json) -> list[Attachment]:
        files = self.door.turn.files
        return list(files_in(value, files)) if files else []

    @property
    def start(self) -> kinds.Start:
        return self.door.turn.journal.start.body

    @property
    def limits(self) -> Limits:
        return self.policy.spending[0].limits

    @property
    def now(self) -> datetime:
        """When the turn began. The clock is not read again, so every pass sees the same date."""
        return datetime.fromtimestamp(self.door.turn.journal.start.time, UTC)

    @property
    def caller(self) -> Caller:
        return self.door.turn.caller


def _is_set(limit: float | None) -> bool:
    return limit is not None
