"""Reversing effects. test_programs.py kills an undo at every append."""

import pytest

from planner_core import Attachment, PlanAndExecuteAgent, RefusedError, Step, ThreadBusyError, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan
from tests.machine.invoices import Office

CODE = "pay('a')\nopen_ticket('t')\npay('b')\npay('c')\nanswer('ok')"


async def test_a_failure_reverses_the_finished_effects_last_first():
    office = Office(CODE, on_error="undo", faults={"c": ValueError("closed")})
    result = await office.run()
    assert (result.ok, result.usage.calls, office.log[3:]) == (False, 1, ["refund r-b", "refund r-a"])
    assert [each.status for each in result.calls] == ["undone", "done", "undone", "failed", "done", "done"]
    assert (
        "closed" in result.response
        and 'Could not be undone:\n- open_ticket({"invoice":"t"}): it has no undo' in result.response
    )
    assert len(set(office.keys)) == len(office.keys)
    await assert_replays(office.agent, result, "u")


@pytest.mark.parametrize(("said", "refunds"), [({"retry": True}, ["b", "a"]), ({"output": "done"}, ["a"])])
async def test_an_undo_that_failed_and_may_have_acted_is_put_to_a_person(said, refunds):
    office = Office(CODE.replace("open_ticket('t')\n", ""), faults={"refund b": ValueError("bad reply")})
    await office.run()
    await office.thread.undo()
    paused = await office.thread.undo()
    assert (paused.status, office.log[4:]) == ("in_doubt", [])
    assert "bad reply" in paused.pending[0].reason
    result = await office.thread.settle(paused.pending[0].id, **said)
    assert (result.ok, office.log[4:]) == (True, [f"refund r-{name}" for name in refunds])
    await assert_replays(office.agent, result, "u")
    assert (await office.thread.undo()).response == "There was nothing to undo."


async def test_undo_on_request_is_a_new_turn_that_stops_at_a_failure_and_covers_each_call_once():
    office = Office(CODE.replace("open_ticket('t')\n", ""), faults={"refund b": RefusedError("busy")})
    await office.run()
    first = await office.thread.undo(by="ops")
    assert (first.ok, office.log[3:], "not tried" in first.response) == (False, ["refund r-c"], True)
    await assert_replays(office.agent, first, "u")
    second = await office.thread.undo()
    assert (second.ok, office.log[4:]) == (True, ["refund r-b", "refund r-a"])
    assert [each.status for each in second.calls] == ["undone", "undone", "done", "done"]
    assert (await office.thread.undo()).response == "There was nothing to undo."
    assert (await office.thread.history())[2].content == "Undo the last turn."


async def test_it_waits_for_doubts_and_can_be_in_doubt_itself():
    office = Office("pay('a')\nanswer('ok')", faults={"a": TimeoutError(), "refund a": TimeoutError()})
    paused = await office.run()
    with pytest.raises(ThreadBusyError, match="settle"):
        await office.thread.undo()
    await office.thread.settle(paused.pending[0].id, output={"id": "by hand"})
    paused = await office.thread.undo()
    assert (paused.status, (await office.thread.settle(paused.pending[0].id, retry=True)).ok) == ("in_doubt", True)
    assert office.log == ["refund by hand"]


async def test_it_uses_the_arguments_that_were_really_sent():
    undone = []
    office = Office(
        "pay('a')\nanswer('ok')", "Paid b.", pay={"needs_approval": True, "undo": lambda _, **args: undone.append(args)}
    )
    await office.approve(await office.run(), args={"invoice": "b", "amount": "2"})
    await office.thread.undo()
    assert undone == [{"invoice": "b", "amount": 2.0, "iban": ""}]


@pytest.mark.parametrize("identity", [(), ("invoice",)])
async def test_a_reversed_call_no_longer_stands_in_for_a_repeat(identity):
    job, steps = (
        plan(Step(id="w", agent="lead", task="Pay")),
        plan(call("a", "pay", invoice="a"), call("b", "pay", invoice="b")),
    )
    office = Office(job, job, "Done.", plan_format="steps", faults={"b": RefusedError()}, pay={"identity": identity})
    lead = PlanAndExecuteAgent(
        name="lead", model=ScriptedModel([steps, steps, "Paid."]), tools=office.tools, on_error="undo"
    )
    office.options["workers"] = [lead]
    result = await office.run()
    assert (result.ok, office.log) == (True, ["pay a", "refund r-a", "pay a", "pay b"])
    assert office.keys[0] != office.keys[3]
    await assert_replays(office.agent, result, "u")


async def test_an_undo_whose_reply_was_lost_is_not_sent_again_by_a_later_undo():
    office = Office("answer(pay('a'))", faults={"refund a": TimeoutError()})
    await office.run()
    assert (await office.thread.undo()).status == "in_doubt"
    await office.thread.cancel()
    for _ in range(2):
        result = await office.thread.undo()
        assert (result.ok, "not known" in result.response, len(office.keys)) == (False, True, 2)
        await assert_replays(office.agent, result, "u")


async def test_an_undo_gets_the_attachment_that_was_sent():
    restored, pdf = [], b"%PDF-1.4 a scan"

    @tool(undo=lambda output, scan: restored.append(scan.data))
    def archive(scan: Attachment) -> str:
        return "filed"

    office = Office("answer(archive(attachments[0]))", tools=[archive])
    await office.run(attachments=[pdf])
    result = await office.thread.undo()
    assert (result.ok, restored) == (True, [pdf])
    await assert_replays(office.agent, result, "u")
