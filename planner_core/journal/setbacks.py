"""What has failed, or was turned down by a person, and was not mended?"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, cast

from planner_core.journal import kinds
from planner_core.journal.calls import Call, forms, is_under
from planner_core.journal.log import Journal

REJECTED = "A person rejected it."


def unmended(calls: Sequence[Call], *, by_any_call: bool = True) -> list[Call]:
    """The calls that failed or were refused, unless the same call has succeeded since.

    A loop that tries again stops at its success. So if a batch went on after that, the equal call was another row's.
    With `by_any_call`, a tool loop also mends one by any later success of the same tool.
    """
    left: list[Call] = []
    succeeded: dict[Hashable, list[tuple[str, str] | None]] = {}  # in which batch and item, if that went on
    last_items: dict[str, str] = {}  # by batch
    later: dict[str, list[str]] = {}  # for each tool, the keys of its successes
    for call in reversed(calls):
        if call.proposal is None or "rehearsal" in call.proposal:
            continue
        batch, _, rest = call.key.partition("#")
        item = rest.partition(":")[0].partition("/")[0]
        went_on = last_items.setdefault(batch, item) != item
        if call.reuse or call.ending == "done":
            for form in forms(call.proposal):
                succeeded.setdefault(form, []).append((batch, item) if went_on else None)
            later.setdefault(call.proposal["tool"], []).append(call.key)
        elif (outcome := call.outcome) and "struck" not in outcome:
            places = (place for form in forms(call.proposal) for place in reversed(succeeded.get(form, ())))
            if any(place is None or place[0] != batch or place[1] == item for place in places):
                continue
            corrections = later.get(call.proposal["tool"], ()) if by_any_call and "loop" in outcome else ()
            if not any(is_under(key, outcome["loop"]) for key in reversed(corrections)):
                left.append(call)
    return left[::-1]


def left_undone(journal: Journal, *, by_any_call: bool = True) -> list[Call]:
    """The turn's unmended failures and rejections that no planner has answered with a new plan."""
    if not ((rejected := list(_rejected(journal))) or journal.calls.has_failures):
        return []
    left = unmended(sorted([*journal.calls.values(), *rejected], key=attrgetter("seq")), by_any_call=by_any_call)
    replans = {plan.body["scope"]: plan.seq for plan in journal.all(kinds.PLAN) if plan.body["replan"]}
    remedies = {at: _last_remedy(journal, at) for at in replans}

    def is_answered(call: Call) -> bool:
        plans = remedies if _needs_a_remedy(call) else replans
        return any(seq > call.seq and is_under(call.key, at) for at, seq in plans.items())

    return [call for call in left if not is_answered(call)]


def _needs_a_remedy(call: Call) -> bool:
    """A plan that only says "it was declined" does not make up for a payment. It does for one that nobody wants."""
    is_rejected = call.error == REJECTED or (call.was_asked and call.intent is None)
    return call.is_effect and not is_rejected and "repeat" not in (call.outcome or ())


def _last_remedy(journal: Journal, planner: str) -> int:
    """The number of the planner's last plan after which an effect was made, or 0."""
    made = [call.seq for call in journal.calls.under(planner) if call.is_done_effect]
    plans = [plan.seq for plan in journal.all(kinds.PLAN) if plan.body["scope"] == planner]
    return max((seq for seq in plans if made and seq < made[-1]), default=0)


def _rejected(journal: Journal) -> Iterator[Call]:
    """A rejected list or plan leaves no outcome. Here each effect of a list, and a worker's plan, is a refused call."""
    for said in (said for said in journal.all(kinds.DECISION) if is_rejection(said.body)):
        ask, worker = cast(kinds.Ask, journal.body(kinds.ASK, said.key)), worker_key(journal, said.key)
        entries = ask["shown"].get("calls", [])
        if ask["kind"] == "plan" and worker and not said.body.get("feedback"):
            entries = [{"tool": worker_at(journal, said.key), "args": ask["shown"]["plan"]}]
        for entry in (entry for entry in entries if "read_only" not in entry):
            yield Call(
                said.key, said.seq, said.time, entry, outcome={"error": REJECTED, "effect": True, "loop": worker}
            )


def is_rejection(said: Mapping[str, Any]) -> bool:
    return not (said["approved"] or "expired" in said)


def worker_at(journal: Journal, key: str) -> str | None:
    worker = journal.body(kinds.WORKER, worker_key(journal, key))
    return worker["agent"] if worker else None


def worker_key(journal: Journal, key: str) -> str:
    """That of the innermost worker around this key, or "" if there is none."""
    outer = key.rpartition("/")[0]
    return outer if not outer or journal.get(kinds.WORKER, outer) else worker_key(journal, outer)
