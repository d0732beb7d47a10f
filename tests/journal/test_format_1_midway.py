"""Each beginning of a format-1 sample is a thread that was killed or paused there. Every one can be finished."""

import json
from pathlib import Path

import pytest

from planner_core.audit import verify
from planner_core.audit.exports import read_thread
from planner_core.audit.verification import check
from planner_core.storage import MemoryStore
from tests.helpers import some_quick
from tests.journal.released import PROGRAMS, Bank

SAMPLES = Path(__file__).with_name("format_1")


def lines_of(name):
    return (SAMPLES / f"{name}.jsonl").read_text().splitlines()


def records_of(lines):
    return [(record["header"]["kind"], record["body"]["data"]) for record in map(json.loads, lines)]


def payees(lines):
    """Who has been paid. The first payment to "lost" never arrived."""
    sent = [body["args"]["to"] for kind, body in records_of(lines) if kind == "intent" and "to" in body["args"]]
    if "lost" in sent:
        sent.remove("lost")
    return sent


def test_the_samples_hold_every_kind_of_record():
    records = [record for sample in SAMPLES.glob("*.jsonl") for record in records_of(lines_of(sample.stem))]
    assert len({kind for kind, _ in records}) == 21
    assert {"call" in body for kind, body in records if kind == "reuse"} == {True, False}


@pytest.mark.parametrize("name", some_quick(PROGRAMS, 2))
async def test_a_thread_that_was_left_at_any_record_finishes_and_pays_each_payee_once(name):
    assert verify(SAMPLES / f"{name}.jsonl").ok
    lines = lines_of(name)
    kinds = [kind for kind, _ in records_of(lines)]
    ending = records_of(lines)[-1][1]["result"]
    for count in range(kinds.index("worker") + 1 if name == "apologised" else 1, len(lines) + 1):
        bank, store = Bank(), MemoryStore()
        for seq, line in enumerate(lines[:count]):
            await store.append(name, seq, line, labels={"user_id": "u1"})
        thread = PROGRAMS[name](bank, store).thread(name, user_id="u1")
        earlier = payees(lines[:count])

        result = await thread.resume()
        while result.pending:
            item = result.pending[0]
            if item.digest:
                result = await thread.approve(item.digest)
            elif (payee := item.args.get("to")) is None:
                result = await thread.settle(item.id, error="ValueError: closed")
            elif payee in earlier + bank.paid:
                result = await thread.settle(item.id, output=f"paid {payee}")
            else:
                result = await thread.settle(item.id, retry=True)

        # Today, a plan that passes over a finished effect fails there, and a turn with a failed effect is not ok.
        is_refused = name == "replanned" and count <= kinds.index("reuse")
        is_ok = ending["ok"] and not is_refused and (name != "apologised" or count == len(lines))
        assert (result.status, result.ok, result.response) == (ending["status"], is_ok, ending["response"]), count
        assert earlier + bank.paid == (["a", "b", "c"] if is_refused else payees(lines)), count
        assert await thread.replay() == result
        assert check(await read_thread(store, name))[0].ok
