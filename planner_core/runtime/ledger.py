"""Already done? Calls in, a verdict out.

Two calls are *the same* if they have one tool and the same arguments. One plan may ask for a call twice, and gets two.
The ledger is about later work. The *trail* is the effects that this turn has finished since its last plan that did not
fail.

1. A new plan may begin by retracing the trail, from its earliest match to its end, in order, through workers too.
   Those calls are reused, and look-ups between them get their recorded results. A call that is also the same as an
   unmended failure is never reused: after a Failed one it is put to a person, and after a Refused one rule 3 holds.
2. If a plan that has begun to retrace makes another effect, or ends, too early, it fails there. Nothing new has run.
3. Any other repeat of a finished effect, letter case and spacing aside, is not made, unless the tool is `idempotent`.
   The plan fails there.
4. No `except` catches these failures. The planner is told the earlier result, and may use it, or say `again`.
5. A worker cannot say so, and nobody can for an earlier turn's effect. Those repeats are put to a person. So is the
   same task again for a worker that has finished it with effects (`Past.as_a_whole`).
"""

from __future__ import annotations

import contextlib
import copy
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from planner_core.core.values import Json
from planner_core.journal.calls import Call, Calls, forms, is_same

Asked: TypeAlias = Mapping[str, Any]  # a `kinds.Proposal`
# Whether the caller says that it means a second call. A search means every step, even one that has just failed.
Again: TypeAlias = Literal["cannot say", "may say", "says", "searches"]

KEY_SECONDS = 24 * 3600  # for so long, a service is taken to remember an idempotency key


class Verdict(NamedTuple):
    """To `make` a call that has an `earlier` one is to send it under that one's idempotency key."""

    action: Literal["make", "reuse", "refuse", "ask"]
    earlier: Call | None = None
    why: str = ""
    elsewhere: str = ""  # for a call that is not of this turn: the line that claims its identity, or a few words

    @property
    def place(self) -> str:
        return self.elsewhere or (self.earlier.key if self.earlier else "")

    def attempt_at(self, call: Asked) -> Call | None:
        """The earlier call, if it was this very one and did not succeed."""
        earlier = self.earlier
        return earlier if earlier and earlier.ending != "done" and is_same(call, earlier.proposal) else None


MAKE = Verdict("make")


def judge(call: Asked, ledgers: Sequence[Ledger], failure: Call | None, again: Again, now: float) -> Verdict:
    """`ledgers` are those of the plans that enclose the call, the innermost first. `failure` is the same call's."""
    if "read_only" in call:
        recorded = next(filter(None, (ledger.look_up(call) for ledger in ledgers)), None)
        return Verdict("reuse", recorded, "retraces") if recorded else MAKE
    for ledger in ledgers:
        step = None if again == "says" else ledger.step_for(call)
        if step and failure is None:
            return Verdict("reuse", step, "retraces")  # rule 1
        if not step and (expected := ledger.expected) and not ledger.may_pass(call, failure):
            return Verdict("refuse", expected, "too early")  # rule 2
    if failure and failure.ending == "failed":
        is_safe = again == "searches" or _is_safe_to_repeat(call, failure, now)
        return Verdict("make" if is_safe else "ask", failure, "failed")
    for ledger in ledgers:
        if (earlier := ledger.finished_like(call)) is None or (again == "says" and not ledger.is_of_earlier_turns):
            continue
        if _is_safe_to_repeat(call, earlier, now):
            return Verdict("make", ledger.with_unused_key(call))
        if ledger.is_of_earlier_turns:
            return Verdict("ask", earlier, "earlier turn", "an earlier turn")  # rule 5
        return Verdict("refuse" if again == "may say" else "ask", earlier, "repeat")  # rules 3 and 5
    return Verdict("make", None if again == "says" else failure)


def _is_safe_to_repeat(call: Asked, earlier: Call, now: float) -> bool:
    return bool(call["idempotent"]) and ("keyed" not in call or now - earlier.time < KEY_SECONDS)


class Ledger:
    """What one plan must not do again: the `finished` effects before it, and the `trail` with its look-ups.

    `holes` are the lanes of the items that did not succeed. Where items overlapped, the trail goes on past them.
    """

    def __init__(
        self,
        finished: Iterable[Call],
        trail: Sequence[Call] = (),
        holes: Collection[str] = (),
        *,
        of_earlier_turns: bool = False,
    ) -> None:
        self._holes = holes
        self.is_of_earlier_turns = of_earlier_turns
        self._finished: dict[Hashable, deque[Call]] = defaultdict(deque)
        self._trail: list[Call] = []
        self._earliest: dict[Hashable, int] = {}
        self._look_ups: dict[tuple[int, Hashable], Call] = {}  # by the position of the effect that follows
        self._next: int | None = None  # None until the plan's first effect
        self._keys_used: set[str] = set()
        self._passed: dict[str, None] = {}  # the lanes that have made a new effect in mid-retrace
        self.add(finished)
        for call in _in_order(trail):
            for form in forms(call.proposal):
                if call.is_effect:
                    self._earliest.setdefault(form, len(self._trail))
                else:
                    self._look_ups.setdefault((len(self._trail), form), call)
            if call.is_effect:
                self._trail.append(call)
        self._positions = {call.key: position for position, call in enumerate(self._trail)}

    def add(self, finished: Iterable[Call]) -> None:
        for call in (call for call in finished if call.is_effect):
            for form in forms(call.proposal, _loosely):
                self._finished[form].append(call)

    @property
    def may_retrace(self) -> bool:
        return (self._next or 0) < len(self._trail)

    @property
    def expected(self) -> Call | None:
        """The effect that must come next, if the plan has begun to retrace and has not got to the end."""
        return self._trail[self._next] if self._next is not None and self.may_retrace else None

    def step_for(self, call: Asked) -> Call | None:
        lane = call.get("lane", "")
        if self._passed and (lane in self._passed or _batch(lane) != _batch(next(iter(self._passed)))):
            return None  # it comes after a new effect, which may have changed what it does
        if self._next is None:
            matches = [self._earliest[form] for form in forms(call) if form in self._earliest]
            return self._trail[min(matches)] if matches else None
        step = self.expected
        return step if step and is_same(call, step.proposal) else None

    def has(self, key: str) -> bool:
        return key in self._positions

    def can_retrace_from(self, key: str) -> bool:
        return key in self._positions and self._next in (None, self._positions[key])

    def look_up(self, call: Asked) -> Call | None:
        found = (self._look_ups.get((self._next, form)) for form in forms(call)) if self._next and self.expected else ()
        return next(filter(None, found), None)

    def may_pass(self, call: Asked, failure: Call | None) -> bool:
        """Lanes have no order. So between two of them, work that did not succeed there before is not too early."""
        at = self._next or 0
        before, lane = (each.proposal.get("lane") for each in self._trail[at - 1 : at + 1])
        return "lane" in call and lane not in (None, before) and (bool(failure) or self._fills_a_hole(call))

    def _fills_a_hole(self, call: Asked) -> bool:
        """Whether its item has the number of a hole, in the batch at which the retrace stands."""
        batch = _batch(self._trail[self._next or 0].proposal.get("lane", "")) if self.may_retrace else None
        return bool(batch) and f"{batch}#{call.get('lane', '').rpartition('#')[2]}" in self._holes

    def finished_like(self, call: Asked) -> Call | None:
        return next((self._finished[form][-1] for form in forms(call, _loosely) if form in self._finished), None)

    def with_unused_key(self, call: Asked) -> Call | None:
        """Each earlier key serves one repeat: a second call in one plan is a second call."""
        alike = (each for form in forms(call, _loosely) for each in self._finished.get(form, ()))
        return next((each for each in alike if each.intent and each.intent["id"] not in self._keys_used), None)

    def note(self, effect: Asked, reused: Call | None) -> None:
        """The plan has asked for an effect, and the ledger has not refused it.

        All of the trail before `_next` is behind the plan, so `_next` only grows.
        """
        self._keys_used.add(((reused and reused.intent) or effect).get("id", ""))
        if reused and "retraces" in effect and reused.key in self._positions:
            self._next = self._positions[reused.key] + 1
        elif self._next is not None and self.step_for(effect):  # reused by its identity, or by a person's word
            self._next += 1
        elif self._next is None and "of" not in effect and not self._fills_a_hole(effect):
            self._next = len(self._trail)  # it has begun with something new, so it retraces nothing
        elif "lane" in effect and (self.expected or self._fills_a_hole(effect)):
            self._passed[effect["lane"]] = None

    def fork(self, *, from_the_start: bool = False) -> Ledger:
        twin = copy.copy(self)
        twin._next, twin._keys_used = (None, set()) if from_the_start else (self._next, set(self._keys_used))
        twin._passed = {} if from_the_start else dict(self._passed)
        return twin


class Failures:
    """For rule 1: each failed effect stands against the same call, until one success or a person has answered it."""

    def __init__(self, calls: Calls) -> None:
        self._calls, self._read = calls, 0
        self._open: dict[Hashable, list[Call]] = {}

    def like(self, call: Mapping[str, Any]) -> Call | None:
        for ended in self._calls.ended[self._read :]:
            if ended.is_effect and "repeat" not in (ended.outcome or ()) and (self._open or ended.error):
                self._take_in(ended)
        self._read = len(self._calls.ended)
        alike = [failure for form in forms(call) for failure in self._open.get(form, ())]
        return next((failure for failure in alike if failure.ending == "failed"), alike[0] if alike else None)

    def _take_in(self, ended: Call) -> None:
        is_ruled_on, own = ended.was_retried or "by" in (ended.outcome or ()), forms(ended.proposal)
        alike = [each for form in own for each in self._open.get(form, ())]
        attempts = [each for each in alike if each.intent and ended.intent and each.intent["id"] == ended.intent["id"]]
        if alike and (attempts or is_ruled_on or not ended.error):
            mended = (attempts or alike)[0]
            for form in forms(mended.proposal):  # however the two were spelled
                self._open[form].remove(mended)
        if ended.error:
            for form in own:
                self._open.setdefault(form, []).append(ended)


def _in_order(trail: Sequence[Call]) -> list[Call]:
    """Work that overlapped is taken lane by lane, and a batch item by item, as it would have run in order."""
    began: dict[str, int] = {}  # each lane, or each batch

    def place(call: Call) -> tuple[int, int]:
        if (lane := call.proposal.get("lane")) is None:
            return call.seq, 0
        batch, _, number = lane.rpartition("#")
        is_item = bool(batch) and number.isdecimal()
        return began.setdefault(batch if is_item else lane, call.seq), int(number) if is_item else 0

    return sorted(trail, key=place)


def _batch(lane: str) -> str | None:
    return lane.rpartition("#")[0] if lane else None


def _loosely(value: Json) -> Hashable:
    text = "".join(str(value).split()).casefold()
    with contextlib.suppress(ArithmeticError):
        return number if (number := Decimal(text)).is_finite() else text  # 10, 10.0 and "10.00" are one amount
    return text
