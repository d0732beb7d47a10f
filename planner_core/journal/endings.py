"""The records that pause or end a turn. They hold its `Result`, so reading one needs none of the agent's code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, cast

from planner_core.core.values import Json, Object, dumps_quickly
from planner_core.journal import kinds
from planner_core.journal.calls import forms, in_words
from planner_core.journal.files import CARRIED_FILES, places_of_files
from planner_core.journal.log import Journal, from_store
from planner_core.journal.memory import Summary, memory_after, store_variables
from planner_core.journal.records import Line
from planner_core.journal.results import calls_of, items_of, some, usage_of, warnings_of
from planner_core.journal.setbacks import unmended
from planner_core.journal.waits import OPEN, PAUSED, attempt_id, entries_used, open_wait, pending_of, reason_of, wait_at
from planner_core.result import Pending, Result, StepResult

CARRIED_BLOBS = 64
UNFINISHED_TURNS = 20  # in a row; each new turn reads them all
_SHORT = 80  # characters: such a value takes no more room than a pointer to it


def blob_ids(journal: Journal) -> list[str]:
    """The blobs that the thread is known to hold."""
    carried = journal.before.body["blobs"] if journal.before else []
    return [*carried, *(record.body["id"] for record in journal.all(kinds.BLOB))]


def unfinished_before(journal: Journal) -> list[int]:
    """Where the earlier turns begin whose work was left unfinished. An undo brings its own list."""
    carried = journal.before.body.get("unfinished", []) if journal.before else []
    return list(journal.start.body.get("unfinished", carried))


async def write_pause(journal: Journal, fields: Object, checked: kinds.Checked | None = None) -> None:
    await _write(journal, kinds.PAUSE, {"result": _packed(journal, fields), "checked": checked})


async def write_end(
    journal: Journal,
    fields: Object,
    summary: Summary | None = None,
    checked: kinds.Checked | None = None,
    variables: Mapping[str, kinds.Variable] | None = None,
    has_broken_off: bool = False,
) -> None:
    """End the turn with all that the next one needs. `variables` are those of its last program, if it had one."""
    said, trusted = fields["response"], fields.get("trusted", False)
    if checked == "withheld":  # the answer is forgotten, but a model that forgot the payment would make it again
        said, trusted = "\n".join([said, *effects_in_words(journal)]), False
    unfinished = unfinished_before(journal)
    if effects := [call for call in journal.calls.values() if call.is_effect]:
        # A turn can be ok and have given up on a row, which "try again" then asks for with all the others.
        has_gaps = has_broken_off or "undo" in journal.start.body or (journal.calls.has_failures and unmended(effects))
        unfinished = [*unfinished, journal.start.seq][-UNFINISHED_TURNS:] if has_gaps or not fields.get("ok") else []
    body = {
        "result": _packed(journal, fields),
        "user_id": journal.user_id,
        "memory": memory_after(journal, summary, said, trusted=trusted, failed=fields["status"] == "failed"),
        "blobs": blob_ids(journal)[-CARRIED_BLOBS:],
        "checked": checked,
        "files": dict(list(places_of_files(journal).items())[-CARRIED_FILES:]) or None,
        "unfinished": unfinished or None,
        "variables": await store_variables(journal, variables) or None,
    }
    await _write(journal, kinds.END, body)


async def write_settled(journal: Journal, lost: kinds.Lost, outcome: kinds.Outcome) -> None:
    """Settle a call that was left behind. The turn's last record is then written again, so that it is still last."""
    ending = next(record for record in reversed(journal.records) if record.kind in (kinds.PAUSE, kinds.END))
    settled = kinds.Settled(turn=lost["turn"], key=lost["key"], outcome=outcome)
    await journal.append(kinds.SETTLED, "", settled, tag=settled_tag(lost["turn"], lost["key"]))
    await _write(journal, cast(Any, ending.kind), ending.body)


def settled_tag(turn: int, key: str) -> str:
    return f"settled:{turn}:{key}"


async def turn_at(journal: Journal, seq: int) -> Journal | None:
    """The turn that holds this record, with what was settled of it later. None if it was deleted or erased."""
    last = await from_store(journal.store.read(journal.thread_id, -1))
    if not last or (line := Line(last[0])).withheld or line.record.seq < seq:
        return None
    await journal.load(whole=True, seq=seq)
    for call in [call for call in journal.calls.values() if call.is_lost]:
        tag = settled_tag(journal.start.seq, call.key)
        if (later := await from_store(journal.store.find(journal.thread_id, tag))) is not None:
            journal.calls.settle((await journal.at(later)).body)
    return journal


async def _write(journal: Journal, kind: kinds.Kind[Any], body: Object) -> None:
    status = body["result"]["status"]
    body = body | {"lost": lost_calls(journal, status) or None}
    body = {name: value for name, value in body.items() if value is not None or name == "user_id"}
    await journal.append(kind, "", body, status=status)


def lost_calls(journal: Journal, status: str) -> list[kinds.Lost]:
    """Those that earlier turns have left behind, and this one's unless it is waiting for them."""
    settled = {(record.body["turn"], record.body["key"]) for record in journal.all(kinds.SETTLED)}
    earlier = journal.before.body.get("lost", ()) if journal.before else ()
    lost = [each for each in earlier if (each["turn"], each["key"]) not in settled]
    for call in journal.calls.values():
        if call.outcome is None and call.is_lost and status not in OPEN:
            left = {"turn": journal.start.seq, "key": call.key, "id": attempt_id(journal, call), "time": call.time}
            left |= {name: call.proposal[name] for name in ("tool", "args", "claim") if name in call.proposal}
            lost.append(cast(kinds.Lost, left | {"reason": reason_of(call)}))
    return lost


def effects_in_words(journal: Journal) -> list[str]:
    calls = [f"- {call.told()}" for call in journal.calls.values() if call.intent and call.is_effect]
    return ["Calls with side effects:", *calls] if calls else []


def last_ending(journal: Journal) -> kinds.Paused:
    return next(record for record in reversed(journal.records) if record.kind in (kinds.PAUSE, kinds.END)).body  # type: ignore[no-any-return]


def stored_fields(journal: Journal) -> Object:
    """What the turn's last pause or end says of its result. As in all such fields, `pending` is by key."""
    ending = last_ending(journal)
    pending = {}
    for item in ending["result"]["pending"]:
        shown = pending_of(journal, open_wait(journal, item["kind"], item["key"]))
        pending[item["key"]] = shown.model_copy(update={n: item[n] for n in ("id", "question", "choices") if n in item})
    return {**ending["result"], "steps": stored_steps(journal, ending), "pending": pending}


def stored_steps(journal: Journal, ending: kinds.Paused) -> list[StepResult]:
    def unpack(packed: Object) -> Json:
        if "items" in packed:
            return [unpack(item) for item in packed["items"]]
        if "seq" in packed:
            return journal.records[packed["seq"] - journal.start.seq].body[packed["field"]]
        return packed["value"]

    steps = ending["result"]["steps"]
    return [StepResult(**step | {"args": unpack(step["args"]), "output": unpack(step["output"])}) for step in steps]


def result_of(journal: Journal, fields: Object) -> Result[Any]:
    """A `Result` with these fields, and those that the records give."""
    status, pending, calls = fields["status"], list(fields["pending"].values()), calls_of(journal)
    warnings = warnings_of(journal, is_done=status == "done")
    if status not in OPEN:
        pending += map(_left_in_doubt, lost_calls(journal, status))
        warnings += _approved_and_not_made(journal)
        for call in calls:
            if call.status == "waiting":
                call.status = "stopped"
    items = items_of(journal, fields.get("items", ()), is_paused=status in PAUSED)
    fields = fields | {"pending": pending, "items": items, "answer": answer_in(fields)}
    fields.pop("way", None)  # it is for the next turn
    return Result(
        **fields,
        calls=calls,
        warnings=warnings,
        usage=usage_of([*journal.all(kinds.MODEL), *journal.all(kinds.SPENT)]),
        thread_id=journal.thread_id,
        head=journal.records[-1].hash,
    )


def answer_in(fields: Object) -> str:
    """The response of a turn that is `ok` is all answer, unless it says otherwise. That is not stored twice."""
    if fields.get("answer") is not None:
        return str(fields["answer"])
    return str(fields["response"]) if fields.get("ok") else ""


def _left_in_doubt(lost: kinds.Lost) -> Pending:
    shown: Any = {name: lost.get(name) for name in ("id", "tool", "args", "reason")}
    return Pending(kind="in_doubt", asked_at=datetime.fromtimestamp(lost["time"], UTC), **shown)


def _approved_and_not_made(journal: Journal) -> list[str]:
    waits = [wait_at(journal, record.key) for record in journal.all(kinds.DECISION) if record.body["approved"]]
    used = entries_used(journal) if waits else {}
    left = [
        entry
        for wait in filter(None, waits)
        for index, entry in enumerate(wait.entries)
        if (wait.key, index) not in used and wait.kind == "effects" and entry.keys().isdisjoint(("struck", "read_only"))
    ]
    made = (call.proposal for call in journal.calls.values() if call.proposal and (call.intent or call.reuse))
    sent = {form for call in made for form in forms(call)} if left else set()
    left = [entry for entry in left if sent.isdisjoint(forms(entry)) and "unknown" not in entry]  # or listed again
    return some("Approved, but no longer asked for, and so not made", list(dict.fromkeys(map(in_words, left))))


def _packed(journal: Journal, fields: Object) -> Object:
    """A result whose steps point to the records that hold their arguments and outputs, rather than repeat them."""

    sources: dict[str, Object] = {}

    def pack(value: Json) -> Object:
        if value is None or (type(value) is str and len(value) < _SHORT) or len(text := dumps_quickly(value)) <= _SHORT:
            return {"value": value}
        if not sources:
            sources.update(_places_of_values(journal))
        if source := sources.get(text):
            return source
        return {"items": [pack(item) for item in value]} if isinstance(value, list) else {"value": value}

    steps = [{**vars(step), "args": pack(step.args), "output": pack(step.output)} for step in fields["steps"]]
    return fields | {"steps": steps, "pending": [_stored(key, item) for key, item in fields["pending"].items()]}


def _places_of_values(journal: Journal) -> Iterator[tuple[str, Object]]:
    for record in journal.records:
        if (field := "output" if record.kind == kinds.OUTCOME else "args") in record.body:
            yield dumps_quickly(record.body[field]), {"seq": record.seq, "field": field}


def _stored(key: str, item: Pending) -> Object:
    """The records say the rest, but not what `check_output` has made of a question."""
    question = {"question": item.question, "choices": item.choices} if item.kind == "question" else {}
    return {"kind": item.kind, "id": item.id, "key": key, **question}
