"""What the records at one key say of a call.

An effect ends in one of four ways:

    done      it returned
    refused   nothing happened: the engine never invoked it, or the tool or a person says so
    failed    it raised or reported an error, and may have acted
    lost      it has an intent and no outcome
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from planner_core.core.arguments import without_generated
from planner_core.core.values import Json, shorten
from planner_core.journal import kinds
from planner_core.journal.records import Record

_OF_A_CALL = {kinds.INTENT, kinds.OUTCOME, kinds.REUSE, kinds.DOUBT, kinds.RETRY, kinds.ASK}
_EQUAL_AS_THEY_ARE = frozenset([str, int, float, type(None)])


@dataclass(slots=True, eq=False)
class Call:
    """The latest records of one call. `seq` and `time` are those of its first."""

    key: str
    seq: int
    time: float
    proposal: Any = None  # the tool and its arguments: as they were sent, or else as they were asked for
    intent: kinds.Intent | None = None
    outcome: kinds.Outcome | None = None
    reuse: kinds.Reuse | None = None
    doubt: kinds.Doubt | None = None  # only about the latest attempt
    retry: kinds.Retry | None = None  # only while it is unused
    attempt: int = 0  # the number of the record with which the latest attempt began
    was_retried: bool = False
    was_asked: bool = False  # whether a person was asked to approve it
    was_edited: bool = False  # as a guarded call
    undone_by: str = ""  # the key of its undo, once that is done

    @property
    def ending(self) -> Literal["done", "refused", "failed", "lost"] | None:
        if self.outcome is None:
            return "lost" if self.intent else None
        if "error" not in self.outcome:
            return "done"
        return "failed" if self.intent and self.outcome.keys().isdisjoint(("refused", "by")) else "refused"

    @property
    def error(self) -> str | None:
        return self.outcome.get("error") if self.outcome else None

    @property
    def is_effect(self) -> bool:
        if self.proposal is None or "read_only" in self.proposal:
            return False
        return bool(self.intent or self.reuse or self.doubt) or "effect" in (self.outcome or ())

    @property
    def is_done_effect(self) -> bool:
        return self.is_effect and self.ending == "done"

    @property
    def is_in_doubt(self) -> bool:
        """Whether only a person can say what became of it, or may let it be sent."""
        if self.outcome is not None or self.retry is not None:
            return False
        return self.doubt is not None or (self.intent is not None and not self.intent["idempotent"])

    @property
    def is_lost(self) -> bool:
        """Whether it may have acted, and cannot be made again as if it had not."""
        if self.intent is None or self.outcome is not None:
            return False
        return self.doubt is not None or "keyed" in self.intent or not self.intent["idempotent"]

    @property
    def stands(self) -> bool:
        """Whether it is an effect that has acted, or may have, and was not undone."""
        return self.is_effect and self.ending in ("done", "failed", "lost") and not self.is_undone

    @property
    def is_struck(self) -> bool:
        return "struck" in (self.outcome or ())

    @property
    def is_edited(self) -> bool:
        return "changes" in (self.intent or self.reuse or ()) or (self.intent is not None and self.was_edited)

    @property
    def is_undone(self) -> bool:
        return bool(self.undone_by)

    def became(self, within: str = "") -> str:
        """As the work at one key left it. A replay has the records of a later undo too."""
        if self.outcome is None:
            return "done" if self.reuse else "in doubt"
        if self.error is None:
            return "undone" if self.undone_by and is_under(self.undone_by, within) else "done"
        return "struck by a person, and not made" if self.is_struck else "failed"

    def told(self, within: str = "") -> str:
        return f"{in_words(self.proposal)}: {self.became(within)}"


def in_words(call: Mapping[str, Any]) -> str:
    return f"{call['tool']}({shorten(call['args'], 300)})"


class Calls(dict[str, Call]):
    """A turn's calls by key, in the order in which they began."""

    def __init__(self) -> None:
        self.ended: list[Call] = []  # in the order of their outcomes
        self.has_failures = False
        # For each key that holds other work: the calls at or under it, and then those of each key around it.
        self._places: dict[str, tuple[list[Call], ...]] = {"": ([],)}

    def under(self, key: str) -> Sequence[Call]:
        return self._places[key][0] if key in self._places else [self[key]] if key in self else ()

    def has_begun(self, key: str) -> bool:
        """Whether anything is recorded at or under this key."""
        return key in self._places or key in self

    def note(self, record: Record[Any]) -> None:
        seq, kind, key, body = record.seq, record.kind, record.key, record.body
        if (call := self.get(key)) is None:
            if kind not in _OF_A_CALL or (kind == kinds.ASK and body["kind"] != "tool"):
                self._place(key)
                return
            call = self[key] = Call(key, seq, record.time)
            for calls in self._places.get(key) or self._place(_parent(key)):
                calls.append(call)
        if kind == kinds.INTENT:
            # A retry is good for one attempt. If that one is lost too, the person is asked again.
            call.proposal, call.intent, call.attempt, call.retry, call.doubt = body, body, seq, None, None
        elif kind == kinds.OUTCOME:
            self._end(call, body)
        elif kind == kinds.REUSE:
            call.reuse = body
        elif kind == kinds.DOUBT:
            call.doubt, call.retry, call.attempt = body, None, call.attempt if call.intent else seq
        elif kind == kinds.RETRY:
            call.retry, call.was_retried = body, True
        elif kind == kinds.ASK:
            call.was_asked, body = True, body["shown"]
        elif kind == kinds.DECISION:
            call.was_edited = "edits" in body
        if call.intent is None and "tool" in body and kind in _OF_A_CALL:
            call.proposal = body

    def _place(self, key: str) -> tuple[list[Call], ...]:
        if key not in self._places:
            self._places[key] = [self[key]] if key in self else [], *self._place(_parent(key))
        return self._places[key]

    def settle(self, settled: kinds.Settled) -> None:
        self._end(self[settled["key"]], settled["outcome"])

    def _end(self, call: Call, outcome: kinds.Outcome) -> None:
        call.outcome = outcome
        self.ended.append(call)
        if "error" in outcome:
            self.has_failures = True
        elif call.intent and "undoes" in call.intent and (first := self.get(call.intent["undoes"])):
            first.undone_by = call.key

    def original(self, call: Call) -> Call:
        """The call of this turn that stands in for it, or else itself."""
        return self.get(call.reuse["of"], call) if call.reuse and "tool" in call.reuse else call

    def outcome_of(self, call: Call) -> kinds.Outcome | None:
        """Its own, or that of the call that stands in for it."""
        if call.reuse and "tool" in call.reuse:
            return call.reuse.get("outcome") or self[call.reuse["of"]].outcome
        return call.outcome

    def made(self, calls: Iterable[Call]) -> list[Call]:
        """Those that are done and stand, each once. For a reuse, that is what it has the result of."""
        found: dict[Call, None] = {}
        for call in calls:
            if call.reuse and "outcome" not in call.reuse:
                found |= dict.fromkeys(self.made(self.under(call.reuse["of"])))
            elif call.ending == "done" and not call.is_undone and _is_of_the_work(call.proposal):
                found[call] = None
        return list(found)


def _is_of_the_work(call: Mapping[str, Any] | None) -> bool:
    return call is not None and "undoes" not in call and "rehearsal" not in call


def forms(call: Mapping[str, Any], leaf: Callable[[Json], Hashable] | None = None) -> list[Hashable]:
    """Two calls are the same if they share a form: their arguments as sent, as asked for, or plainly spelt.

    So if a person has cut 50 to 20, a plan that asks again for 50, or for 20, is asking for that payment.
    """
    tool, owner = call["tool"], call.get("owner")
    found: list[Hashable] = [(tool, owner, _frozen(without_generated(call), leaf))]
    for spelling in ("asked", "means"):
        if spelling in call and (form := (tool, owner, _frozen(call[spelling], leaf))) not in found:
            found.append(form)
    return found


def is_same(call: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return not set(forms(call)).isdisjoint(forms(other))


def _frozen(value: Json, leaf: Callable[[Json], Hashable] | None) -> Hashable:
    if isinstance(value, dict):
        names = sorted(value)
        parts = [value[name] for name in names]
        is_flat = leaf is None and _EQUAL_AS_THEY_ARE.issuperset(map(type, parts))
        return (dict, *names, *(parts if is_flat else [_frozen(part, leaf) for part in parts]))
    if isinstance(value, list):
        return (list, *[_frozen(item, leaf) for item in value])
    return leaf(value) if leaf else (bool, value) if isinstance(value, bool) else value  # or true would be 1


def _parent(key: str) -> str:
    before, _, name = key.rpartition("/")
    return key.rpartition(":")[0] if ":" in name else before


def is_under(key: str, other: str) -> bool:
    return not other or (key.startswith(other) and key[len(other) : len(other) + 1] in ("", "/", ":"))
