"""Threads of the format-2 release whose code means something else today."""

from datetime import timedelta
from pathlib import Path

import pytest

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


async def test_its_program_gets_new_results_in_the_form_that_it_was_written_for():
    thread, made = await loaded(corners.results_as_text)
    assert ((await approved(thread)).ok, made) == (True, [1])
    assert (await thread.replay()).ok


async def test_prune_keeps_a_lost_call_that_has_no_label():
    store = MemoryStore()
    lines = (Path(corners.__file__).with_name("corners") / "lost_and_cancelled.jsonl").read_text().splitlines()
    for seq, line in enumerate(lines):
        await store.append("t", seq, line, labels={"status": "cancelled", "user_id": "u"})
    agent, _ = corners.lost_and_cancelled([], store)
    assert await agent.prune(timedelta(0)) == 0
    thread = agent.thread("t", user_id="u")
    await thread.settle((await thread.result()).pending[0].id, error="It never arrived.")
    assert await agent.prune(timedelta(0)) == 1


async def test_a_step_that_the_replanner_dropped_does_not_join_an_earlier_wave():
    thread, made = await loaded(corners.dropped_step, ["Over."])
    assert ((await approved(thread)).status, made) == ("done", [3])


@pytest.mark.parametrize("make", [corners.feedback_rolled_back, corners.look_up_behind_a_rejected_call])
async def test_what_followed_a_rejection_in_a_worker_stands(make):
    thread, made = await loaded(make)
    assert ((await approved(thread)).status, made) == ("done", [3])
    assert (await thread.replay()).status == "done"
