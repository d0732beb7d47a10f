"""Threads of the format-2 release whose code means something else today."""

from pathlib import Path

from planner_core.audit import load_thread
from planner_core.storage import MemoryStore
from tests.journal.format_2 import record_corners as corners


async def loaded(make, *args):
    made, store = [], MemoryStore()
    await load_thread(Path(corners.__file__).with_name("corners") / f"{make.__name__}.jsonl", store)
    return make(made, store, *args)[0].thread("t", user_id="u"), made


async def approved(thread):
    while (result := await thread.result()).pending:
        await thread.approve(result.pending[0].digest)
    return result


async def test_a_workers_payment_is_reused_though_its_record_names_no_owner():
    thread, made = await loaded(corners.two_tools_of_one_name, [corners.steps("s3"), "Paid."])
    result = await thread.resume()
    assert ([call.status for call in result.calls], made) == (["done", "failed", "reused"], [])


async def test_a_list_that_begins_with_what_is_now_a_look_up_can_be_approved():
    thread, made = await loaded(corners.goap_preview)
    assert ((await approved(thread)).ok, made) == (True, [1])


async def test_json_that_was_recorded_as_text_stays_text():
    thread, made = await loaded(corners.json_as_text)
    assert ((await approved(thread)).ok, made) == (True, [9])


async def test_an_undo_is_not_sent_with_a_generated_value_that_the_call_did_not_have():
    thread, made = await loaded(corners.generated_value)
    result = await thread.undo()
    assert (result.ok, made) == (False, []) and "Undo it by hand" in result.response
    assert await thread.replay() == result


async def test_a_decimal_that_was_recorded_as_a_number_is_still_that_call():
    thread, made = await loaded(corners.decimal_as_number)
    assert ((await approved(thread)).ok, made) == (True, [2])
