"""The parts of a `Result` that are read straight from the records: its calls, items, warnings and usage."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, cast

from planner_core.core.usage import Usage, add_up
from planner_core.core.values import Object, at_most
from planner_core.journal import kinds
from planner_core.journal.calls import Call, in_words, is_under
from planner_core.journal.log import Journal
from planner_core.journal.records import Record
from planner_core.journal.setbacks import REJECTED, is_rejection, left_undone, unmended, worker_at
from planner_core.preview import ItemResult, sources_in
from planner_core.result import CallResult

_PAID = {kinds.MODEL, kinds.SPENT}
_NAMED = 10  # calls, in one warning
_KEPT_FOR_UNDO = ("tool", "args", "owner", "asked", "generated", "changes", "claim", "as_asked")


def is_paid_for(record: Record[Any]) -> bool:
    return record.kind in _PAID and "of" not in record.body


def usage_of(records: Iterable[Record[Any]]) -> Usage:
    return add_up([record.body for record in records if is_paid_for(record)])


def warnings_of(journal: Journal, *, is_done: bool) -> list[str]:
    warnings = [text for record in journal.records if "warnings" in record.body for text in record.body["warnings"]]
    calls = journal.calls
    reused = [calls[each.key] for each in journal.all(kinds.REUSE) if "read_only" not in each.body]
    reused = [call for call in reused if not _was_abandoned(journal, call) and (call.proposal or calls.made([call]))]
    warnings += some("Already done, and so not made again", [_reused_in_words(journal, each) for each in reused])
    if is_done and calls.has_failures:
        # A later call may have been its correction, or the next payment. Only a reader can tell.
        left = [call for call in unmended(calls.under(""), by_any_call=False) if call.intent and call.is_effect]
        left += (call for call in left_undone(journal) if call.is_effect or worker_at(journal, call.key))
        warnings += (_not_made(call) for call in left if call.error != REJECTED)
    rejected = [call for call in left_undone(journal, by_any_call=False) if call.error == REJECTED] if is_done else []
    warnings += some("Rejected by a person, and not made", [in_words(call.proposal) for call in rejected])
    return list(dict.fromkeys(warnings))


def _reused_in_words(journal: Journal, call: Call) -> str:
    return cast(kinds.Reuse, call.reuse).get("call") or in_words(journal.calls.original(call).proposal)


def _was_abandoned(journal: Journal, call: Call) -> bool:
    """Whether its plan has started afresh since, and so has met it again under another key."""
    lists = (ask for ask in journal.all(kinds.ASK) if "afresh" in ask.body and is_under(call.key, ask.body["afresh"]))
    return any(has_restarted(journal, ask.key) for ask in lists)


def has_restarted(journal: Journal, key: str) -> bool:
    """Whether the list at this key, which starts its plan afresh, has been approved or has expired."""
    said = journal.body(kinds.DECISION, key)
    return said is not None and not is_rejection(said)


def _not_made(call: Call) -> str:
    if "repeat" in (call.outcome or ()):  # to call it a failure would invite somebody to pay by hand
        return f"{in_words(call.proposal)}: asked for again, and not made again."
    return f"{call.told()}, and was not made later with these arguments."


def some(title: str, calls: Sequence[str]) -> list[str]:
    return [f"{title}: {'; '.join(at_most(_NAMED, calls))}."] if calls else []


def calls_of(journal: Journal, under: str = "") -> list[CallResult]:
    """Every tool call, in the order in which they began."""
    results: list[CallResult] = []
    if not under and "undo" in journal.start.body:  # it reverses the calls of an earlier turn
        undone = undos(journal, "done")
        for effect in (effect for effect in reversed(journal.start.body["undo"]) if effect["key"] in undone):
            fields: Any = {name: effect.get(name) for name in ("key", "tool", "args", "output")}
            results.append(CallResult(**fields, status="undone"))
    for call in journal.calls.under(under):
        if call.reuse and _was_abandoned(journal, call):
            continue
        if call.reuse and "call" in call.reuse:
            results += _reused_as_a_whole(journal, call.key, call.reuse["of"])
        elif (proposal := call.proposal) and (call.intent or call.outcome or not journal.get(kinds.WORKER, call.key)):
            outcome: Any = (journal.calls.outcome_of(call) if call.reuse else call.outcome) or {}
            results.append(
                CallResult(
                    key=call.key,
                    tool=proposal["tool"],
                    args=(journal.calls.original(call).proposal if call.reuse else proposal)["args"],
                    output=outcome.get("output"),
                    error=outcome.get("error"),
                    status=_status(journal, call),
                    sources=sources_in(proposal["sources"]) if "sources" in proposal else {},
                )
            )
    return results


def _reused_as_a_whole(journal: Journal, key: str, of: str) -> Iterator[CallResult]:
    for made in calls_of(journal, of):
        if made.status in ("done", "reused"):
            yield made.model_copy(update={"key": key + made.key.removeprefix(of), "status": "reused"})


def _status(journal: Journal, call: Call) -> Any:
    if (outcome := call.outcome) is not None:
        if "error" in outcome:
            return "struck" if "struck" in outcome else "failed"
        if call.doubt and not call.intent and not journal.calls.under(call.doubt.get("of", "")):
            return "reused"  # it was asked for again, and what another turn made stands
        return "undone" if call.is_undone else "done"
    if call.reuse:
        return "reused"
    if journal.get(kinds.REFUSAL, call.key):
        return "in_doubt" if call.is_lost else "stopped"
    return "in_doubt" if call.is_in_doubt else "waiting"


def items_of(journal: Journal, items: Iterable[Sequence[Any]], *, is_paused: bool) -> list[ItemResult]:
    """From each item's key, its label, whether it got to its end, and its error."""
    results = []
    for key, label, has_ended, failure in items:
        status, error = item_status(journal, key, has_ended, failure, is_paused=is_paused)
        keys = [call.key for call in journal.calls.under(key)]
        results.append(ItemResult(label=label, status=status, calls=keys, error=error))
    return results


def item_status(
    journal: Journal, key: str, has_ended: bool, error: str | None, *, is_paused: bool
) -> tuple[Any, str | None]:
    """Its calls say the rest."""
    calls, became = journal.calls.under(key), []
    if error is None and journal.calls.has_failures:
        error = next((call.error for call in unmended(calls) if call.is_effect), None)
    for call in calls:
        if call.is_effect or call.reuse:
            became.append(_status(journal, call))
    if "in_doubt" in became:
        return "in_doubt", error
    if error is not None:
        return "failed" if has_ended or calls else "stopped", error
    if "struck" in became:
        return "struck", None
    if not has_ended:
        return "waiting" if is_paused else "stopped", None
    return ("stopped", "It was undone.") if "undone" in became else ("done" if became else "no_effect", None)


def reversible(journal: Journal, under: str = "") -> list[kinds.Reversible]:
    """The effects that stand, or may stand, the last first. Only those that are known to stand have an `output`."""
    made: list[Any] = [dict(effect) for effect in journal.start.body.get("undo", ())]
    outcomes: dict[Call, kinds.Outcome | None] = {}
    for call in reversed(journal.calls.under(under)):
        if call.ending in ("done", "lost"):
            # To settle a repeat with an output is to say that the failed call before it has acted.
            first = journal.calls.get(call.doubt.get("of", "")) if call.doubt and not call.intent else None
            outcomes.setdefault(first if first and first.ending == "failed" else call, call.outcome)
    for call, outcome in outcomes.items():
        if call.is_effect and call.intent and "undoes" not in call.intent:
            effect = {name: value for name, value in call.intent.items() if name in _KEPT_FOR_UNDO}
            effect |= {"key": call.key, "agent": worker_at(journal, call.key)}
            made.append(effect | {name: part for name, part in (outcome or {}).items() if name in ("output", "types")})
    made += _beyond_undo(journal, under, outcomes)
    undone, unsure, failed = (undos(journal, ending) for ending in ("done", "lost", "failed"))
    for effect in made:
        if effect["key"] in unsure:  # its undo may have refunded, and a second could refund twice
            effect.pop("output", None)
        elif effect["key"] in failed:
            effect["undo_error"] = failed[effect["key"]].error
    return cast(list[kinds.Reversible], [effect for effect in made if effect["key"] not in undone])


def _beyond_undo(journal: Journal, under: str, known: Collection[Call]) -> Iterator[Object]:
    calls = [call for call in journal.calls.under(under) if call.is_effect and "undoes" not in call.proposal]
    failed = [call for call in unmended(calls, by_any_call=False) if call.ending == "failed" and call not in known]
    repeats = [(call, call.reuse or (call.ending == "done" and call.doubt)) for call in calls if not call.intent]
    earlier = [call for call, repeat in repeats if repeat and not journal.calls.under(repeat["of"])]
    for why, some in (("it failed, and may have acted", failed), ("an earlier turn made it", earlier)):
        for call in some:
            named = {"key": call.key, "tool": call.proposal["tool"], "args": call.proposal["args"]}
            yield named | {"agent": None, "left": why}


def undos(journal: Journal, ending: str) -> dict[str, Call]:
    """Those that have ended so, by the key of the call that each reverses."""
    ended = (call for call in journal.calls.values() if call.ending == ending and call.proposal)
    return {call.proposal["undoes"]: call for call in ended if "undoes" in call.proposal}
