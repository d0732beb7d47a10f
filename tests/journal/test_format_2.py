"""Each beginning of a format-2 sample is a thread that was killed or paused there. Every one can be finished."""

import json
from pathlib import Path

import pytest

from planner_core.audit import verify
from tests.helpers import assert_replays, some_quick
from tests.machine.invoices import JOB, Office, as_reply

SAMPLES = Path(__file__).with_name("format_2")
PNG = b"\x89PNG\r\n\x1a\n"
READING = """\
bill = extract([mail(), attachments], {"invoice": str})
receipt = pay(bill["invoice"], amount=ask_user("How much?", [limit, 7]))
fetch(receipt["id"])
answer("Paid.")"""
MENDED = "for name in ['i0', 'i1', 'i2']:\n    pay(name)\nanswer('Paid.')"
FAILING = "pay('i0')\npay('i1')\npurchase_order(-1)"
SCENES = {  # the planner's programs, the agent's options, and those of the run
    "previewed": ([JOB], {"approval": "effects", "name": "clerk", "lease": 30, "audit_key": "secret"}, {}),
    "quarantined": ([READING], {"quarantine": True}, {"inputs": {"limit": 5}, "attachments": [PNG]}),
    "replanned": ([FAILING, MENDED], {"pay": {"identity": ("invoice",)}, "check_output": str.upper}, {}),
    "undone": ([FAILING], {"on_error": "undo"}, {}),
}


def office_for(name):
    programs, options, _ = SCENES[name]

    def reply(request):
        if request.role == "executor":
            return {"invoice": "i9"}
        return as_reply(programs[request.role == "replanner"])

    return Office(reply, count=3, **options)


async def finish(office, result):
    for _ in range(10):
        if not result.pending:
            return result
        item = result.pending[0]
        if item.kind == "question":
            result = await office.thread.reply(5)
        elif item.kind == "in_doubt":
            result = await office.thread.settle(item.id, retry=True)
        else:
            result = await office.approve(result)
    raise AssertionError(f"It keeps asking: {result.pending}")


def in_todays_words(response):
    """The release showed a call without its defaults, and an error with its class."""
    return response.replace("ValueError: ", "").replace(',"amount":1,"iban":""', "")


def effects_done(records):
    """How many calls that an office logs have their outcome."""
    intents = [r for r in records if r["header"]["kind"] == "intent" and "rehearsal" not in r["body"]["data"]]
    logged = {r["header"]["key"] for r in intents if r["body"]["data"]["tool"].endswith(("pay", "ticket", "fetch"))}
    return sum(r["header"]["kind"] == "outcome" and r["header"]["key"] in logged for r in records)


@pytest.mark.parametrize("name", some_quick(SCENES, 1))
async def test_a_thread_that_was_left_at_any_record_finishes_with_only_the_effects_that_were_left(name):
    assert verify(SAMPLES / f"{name}.jsonl").ok
    lines = (SAMPLES / f"{name}.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines]
    ending = records[-1]["body"]["data"]["result"]
    for count in range(1, len(lines) + 1):
        office = office_for(name)
        for seq, line in enumerate(lines[:count]):
            await office.store.append("t", seq, line, labels={"user_id": "u"})
        result = await finish(office, await office.thread.resume())
        assert (result.status, result.ok) == (ending["status"], ending["ok"])
        assert in_todays_words(result.response) == in_todays_words(ending["response"])
        assert len(office.log) == effects_done(records) - effects_done(records[:count]), count
        if count == len(lines):
            await assert_replays(office.agent, result, "u")
