"""Approvals, previews, questions and doubts as AG-UI interrupts."""

import asyncio

import jsonschema
import pytest

from planner_core import ProviderError, Thread
from tests.helpers import call, plan, prompt_of
from tests.integrations.web import Shop, body, cancelled, resolved, run

REFUND = "refund(7)\nanswer('Done.')"
TWO_REFUNDS = plan(call("s1", "refund", n=1), call("s2", "refund", n=2))


@pytest.mark.parametrize(
    ("approval", "kind", "reason", "shown"),
    [
        ("never", "tool", "tool_call", 'refund({"n": 7})'),
        ("effects", "effects", "confirmation", "refund: 1 call"),
        ("plan", "plan", "confirmation", "pay(7)"),
        ("chat", "plan", "confirmation", "pay(7)"),
    ],
)
async def test_an_approval_is_an_interrupt_that_no_message_answers_and_a_resume_answers_once(
    approval, kind, reason, shown
):
    tool = "pay" if kind == "plan" else "refund"
    shop = Shop(f"{tool}(7)\nanswer('Done.')", approval=approval)
    paused = await shop.say()
    [asked] = paused.interrupts
    assert (asked["reason"], asked["metadata"]["planner"]["kind"]) == (reason, kind)
    assert shown in asked["message"]
    assert paused.text == "Waiting for approval."
    jsonschema.validate({"approved": True}, asked["responseSchema"])
    assert ([again["id"] for again in (await shop.say("yes")).interrupts], shop.made) == ([asked["id"]], [])
    yes = resolved(asked, approved=True)
    streams = [*await asyncio.gather(*(shop.resume(yes) for _ in range(3))), await shop.resume(yes)]
    assert [(events.text, events.ending) for events in streams] == [("Done.", "success")] * 4
    assert shop.made == [(tool, 7)]


async def test_an_approval_that_is_sent_again_does_not_approve_the_same_call_later_in_the_turn():
    shop = Shop("for _ in range(2):\n    refund(7)\nanswer('Done.')")
    [first] = (await shop.say()).interrupts
    yes = resolved(first, approved=True)
    streams = [*await asyncio.gather(shop.resume(yes), shop.resume(yes)), await shop.resume(yes)]
    [second] = streams[0].interrupts
    assert ([events.interrupts for events in streams], shop.made) == ([[second]] * 3, [("refund", 7)])
    assert ((await shop.resume(resolved(second, approved=True))).text, len(shop.made)) == ("Done.", 2)


async def test_a_rejection_reaches_the_replanner_with_its_feedback():
    shop = Shop(REFUND, "answer('As you wish.')")
    [asked] = (await shop.say()).interrupts
    assert (await shop.resume(resolved(asked, approved=False, feedback="Too much"))).text == "As you wish."
    assert "Too much" in prompt_of(shop.model.requests[-1])
    assert shop.made == []


async def test_a_resume_is_checked_whole_before_any_of_it_is_carried_out():
    shop = Shop(TWO_REFUNDS, {"answer": "One is done."}, plan_format="steps")
    first, second = (await shop.say()).interrupts
    no = resolved(first, approved=False)
    for payload in ({"approved": "yes"}, {"approved": True, "edited_args": {"n": 1}}, True, None):
        assert (await shop.resume(resolved(second, payload), resolved(first, approved=True))).ending == "invalid_resume"
    assert second["id"] in (await shop.resume(no))[-1]["message"]
    assert (await shop.resume(no, no, resolved(second, approved=True))).ending == "invalid_resume"
    assert (await shop.resume(resolved({"id": "unknown"}, approved=True))).interrupts == [first, second]
    assert shop.made == []
    assert (
        await shop.resume(no, resolved(second, approved=True))
    ).text == "One is done.\nNot all of the work was done."
    assert shop.made == [("refund", 2)]


async def test_an_edit_that_the_users_rule_refuses_stops_the_whole_resume():
    rights = {"may_edit": True, "may_approve": lambda item: item.args["n"] < 10}
    shop = Shop(TWO_REFUNDS, plan_format="steps", rights=rights)
    first, second = (await shop.say()).interrupts
    events = await shop.resume(resolved(first, approved=True), resolved(second, approved=True, editedArgs={"n": 50}))
    assert (events.ending, shop.made) == ("not_allowed", [])


async def test_a_resume_that_was_half_made_is_finished_by_its_repeats():
    shop = Shop(TWO_REFUNDS, {"answer": "Done."}, plan_format="steps")
    entries = [resolved(asked, approved=True) for asked in (await shop.say()).interrupts]
    await shop.thread().approve((await shop.thread().result()).pending[0].digest)
    assert [events.text for events in await asyncio.gather(shop.resume(*entries), shop.resume(*entries))] == [
        "Done."
    ] * 2
    assert shop.made == [("refund", 1), ("refund", 2)]


async def test_by_default_a_user_waits_for_someone_else_and_is_shown_nothing():
    shop = Shop(REFUND, rights={})
    paused = await shop.say()
    [waiting] = paused.interrupts
    assert (waiting["reason"], "refund" in repr(paused)) == ("planner:waiting", False)
    assert (await shop.resume(resolved(waiting, approved=True))).ending == "not_allowed"
    assert ((await shop.resume(resolved(waiting))).interrupts, shop.made) == ([waiting], [])
    await shop.thread().approve((await shop.thread().result()).pending[0].digest, by="manager")
    assert (await shop.resume(resolved(waiting))).text == "Done."


async def test_an_edit_needs_its_own_right_and_is_held_to_the_same_rule():
    async def small(item):
        return item.args.get("n", 0) < 10

    shop = Shop(REFUND, "answer('Done.')", rights={"may_approve": small})
    [asked] = (await shop.say()).interrupts

    async def edited(**args):
        return await shop.resume(resolved(asked, approved=True, editedArgs=args))

    assert "editedArgs" not in asked["responseSchema"]["properties"]
    assert (await edited(n=5)).ending == "not_allowed"
    shop.rights["may_edit"] = True
    assert (await edited(n=500)).ending == "not_allowed"
    assert "The edit is not valid" in (await edited(m=5))[-1]["message"]
    assert ((await edited(n=5)).text, shop.made) == ("Done.", [("refund", 5)])
    decision = next(each for each in await shop.agent.store.read("t") if '"decision"' in str(each))
    assert '"by":"ann"' in str(decision)


async def test_any_user_may_give_up_a_turn_and_an_old_resume_does_nothing_to_the_next():
    shop = Shop(REFUND, REFUND, rights={})
    [old] = (await shop.say()).interrupts
    assert (await shop.resume(cancelled(old))).ending == "cancelled"
    [new] = (await shop.say()).interrupts
    shop.rights["may_approve"] = True
    for entry in (cancelled(old), resolved(old, approved=True)):
        assert [asked["id"] for asked in (await shop.resume(entry)).interrupts] == [new["id"]]
    assert shop.made == []


async def test_an_answer_that_is_sent_twice_does_not_answer_the_next_question():
    delays = [0, 0, 0.05, 0, 0]

    async def slow_check(text):
        return await asyncio.sleep(delays.pop(0), text)

    program = "a = ask_user('From?')\nb = ask_user('To?', ['A', 'B'])\nanswer(a + b)"
    shop = Shop(program, rights={}, check_input=slow_check)
    [first] = (await shop.say()).interrupts
    assert (first["reason"], first["message"]) == ("input_required", "From?")
    assert (await shop.resume(resolved(first))).ending == "invalid_resume"
    one, other = await asyncio.gather(shop.resume(resolved(first, "A")), shop.resume(resolved(first, "A")))
    [second] = one.interrupts
    assert (other.interrupts, second["responseSchema"]) == ([second], {"enum": ["A", "B"]})
    assert "the choices are" in (await shop.resume(resolved(second, "C")))[-1]["message"]
    assert (await shop.resume(resolved(second, "B"))).text == "AB"


async def test_a_doubt_can_be_neither_settled_nor_buried_without_the_right():
    shop = Shop("answer(wire())", "answer(wire())")
    [old] = (await shop.say()).interrupts
    for entry in (resolved(old, happened=True), cancelled(old)):
        assert (await shop.resume(entry)).ending == "not_allowed"
    shop.rights["may_settle"] = True
    assert (await run(shop.app, body())).interrupts[0]["reason"] == "planner:in_doubt"
    assert (await shop.resume(resolved(old, happened=True, output="Sent"))).text == "Sent"
    [new] = (await shop.say()).interrupts
    assert (await shop.resume(resolved(old, happened=True))).interrupts == [new]
    await shop.resume(resolved(new, happened=False))
    assert [each.status for each in (await shop.thread().result()).calls] == ["failed"]


async def test_a_client_can_close_its_interrupts_after_a_resume_has_failed():
    shop = Shop("refund(7)", ProviderError("Down"))
    [asked] = (await shop.say()).interrupts
    for _ in range(2):
        assert (await shop.resume(resolved(asked, approved=True))).ending == "failed"
    assert ((await shop.resume(cancelled(asked))).ending, shop.made) == ("cancelled", [("refund", 7)])


@pytest.mark.parametrize("approval", ["chat", "effects"])
@pytest.mark.parametrize("word", ["yes", "no", "Something else"])
async def test_a_message_that_is_overtaken_by_a_pause_does_not_decide_it(approval, word):
    is_held, is_paused = asyncio.Event(), asyncio.Event()

    async def hold_the_first(text):
        if not is_held.is_set():
            is_held.set()
            await is_paused.wait()
        return text

    shop = Shop("pay(7)", "pay(8)", approval=approval, rights={}, check_input=hold_the_first)
    early = asyncio.create_task(shop.say(word))
    await is_held.wait()
    assert (await shop.say()).ending == "interrupt"
    is_paused.set()
    assert ((await early).ending, shop.made, len(shop.model.requests)) == ("interrupt", [], 1)


@pytest.mark.parametrize("is_paying", [True, False])
async def test_a_cancel_that_is_overtaken_by_an_approval_stops_nothing(is_paying, monkeypatch):
    shop = Shop("pay(1)\npay(2)\nanswer('Paid.')", REFUND, approval="plan", rights={})
    [waiting], cancel, approving = (await shop.say()).interrupts, Thread.cancel, []

    async def overtaken(thread, **options):
        shop.bank_is_open.clear()
        approving.append(asyncio.create_task(shop.thread().approve((await thread.result()).pending[0].digest)))
        await shop.is_paying.wait()
        if not is_paying:
            shop.bank_is_open.set()
            await approving[0]
            await shop.agent.run("Next", "ann", thread_id="t")
        try:
            return await cancel(thread, **options)
        finally:
            shop.bank_is_open.set()

    monkeypatch.setattr(Thread, "cancel", overtaken)
    assert (await shop.resume(cancelled(waiting))).ending == ("success" if is_paying else "interrupt")
    assert ((await approving[0]).ok, shop.made) == (True, [("pay", 1), ("pay", 2)])
