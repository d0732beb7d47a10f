"""Strikes, edits and several approvers over AG-UI."""

import asyncio
from datetime import timedelta
from unittest.mock import AsyncMock

import jsonschema
import pytest

from planner_core import Agent, Require, Tool, ToolCall, tool
from planner_core.integrations import ag_ui
from planner_core.testing import InstantClock, ScriptedModel
from tests.integrations.web import Page, Shop, body, cancelled, resolved, run, user_says

THREE = "for n in [1, 2, 3]:\n    pay(n)\nanswer('All paid.')"


class Office(Shop):
    """Ann asks, and the others review her threads."""

    def authenticate(self, request):
        name = request.headers["authorization"]
        return ag_ui.User(name, reviews=None if name == "ann" else "ann", **self.rights)

    async def seen_by(self, user):
        return (await run(self.app, body(), user=user)).interrupts[0]


def keys(interrupt):
    return [call["key"] for call in interrupt["metadata"]["planner"]["calls"]]


async def test_two_others_must_approve_the_list_as_it_was_last_changed():
    rights = {"may_approve": True, "may_edit": True}
    office = Office(THREE, "answer('Two paid.')", rights=rights, policy=lambda *_: Require(2, not_requester=True))
    [own] = (await office.say()).interrupts
    assert own["reason"] == "planner:waiting"
    assert (await office.resume(resolved(own, approved=True))).ending == "not_allowed"
    first, stale = await office.seen_by("bob"), await office.seen_by("cy")
    assert "It takes 2 approvers" in first["message"]
    for _ in range(2):
        [waiting] = (await office.resume(resolved(first, approved=True), user="bob")).interrupts
        assert waiting["reason"] == "planner:waiting"
    change = {"approved": True, "strike": keys(stale)[:1], "edits": {keys(stale)[2]: {"n": 9}}}
    jsonschema.validate(change, stale["responseSchema"])
    await office.resume(resolved(stale, change), user="cy")
    [changed] = (await office.resume(resolved(first, approved=True), user="bob")).interrupts
    assert (changed["metadata"]["planner"]["approved_by"], office.made) == (["cy"], [])
    assert "STRUCK" in changed["message"] and "EDITED" in changed["message"]
    assert (await office.resume(resolved(changed, approved=True), user="bob")).text == "Two paid."
    assert office.made == [("pay", 2), ("pay", 9)]


async def test_a_change_to_a_list_is_held_to_the_users_rights():
    rights = {"may_approve": lambda item: all(call.args["n"] < 10 for call in item.calls)}
    shop = Shop(THREE, "answer('Two paid.')", rights=rights, approval="effects")
    [asked] = (await shop.say()).interrupts

    async def changed(**change):
        return (await shop.resume(resolved(asked, approved=True, **change))).ending

    assert "edits" not in asked["responseSchema"]["properties"]
    assert await changed(edits={keys(asked)[0]: {"n": 5}}) == "not_allowed"
    rights["may_edit"] = True
    assert await changed(edits={keys(asked)[0]: {"n": 50}}) == "not_allowed"
    assert [await changed(strike=["1"]), await changed(editedArgs={"n": 1})] == ["invalid_resume"] * 2
    rights["may_edit"] = False
    assert (await changed(strike=keys(asked)[1:2]), shop.made) == ("success", [("pay", 1), ("pay", 3)])


async def test_a_rule_sees_no_vote_on_a_changed_list():
    seen = []
    rights = {"may_approve": lambda item: seen.append(item.approved_by) or bool(item.approved_by)}
    office = Office(THREE, rights=rights, policy=lambda calls, _: Require(len(calls) - 1))
    await office.say()
    await office.thread().approve((await office.thread().result()).pending[0].digest, by="bob")
    asked = await office.seen_by("cy")
    events = await office.resume(resolved(asked, approved=True, strike=keys(asked)[:1]), user="cy")
    assert (events.ending, seen[-1], office.made) == ("not_allowed", [], [])


@pytest.mark.parametrize(("second", "ending"), [(50, "not_allowed"), ("many", "invalid_resume"), (6, "success")])
async def test_every_change_of_a_resume_is_judged_before_any_call_is_made(second, ending):
    made = []

    @tool(needs_approval=True, sequential=False)
    def send(n: int):
        made.append(n)

    user = ag_ui.User("ann", may_edit=True, may_approve=lambda item: item.args["n"] < 10)
    model = ScriptedModel([[ToolCall("send", {"n": 1}), ToolCall("send", {"n": 2})], "Sent."])
    app = ag_ui.App(Agent(model=model, tools=[send]), authenticate=lambda request: user)
    asked = (await run(app, body(user_says("Send.")))).interrupts
    answers = [resolved(it, approved=True, editedArgs={"n": n}) for it, n in zip(asked, (5, second), strict=True)]
    events = await run(app, body(resume=answers))
    assert (events.ending, sorted(made)) == (ending, [5, 6] * (ending == "success"))


async def test_a_reviewer_cannot_speak_answer_or_give_up_for_the_owner():
    office = Office("pay(ask_user('How much?'))")
    [asked] = (await office.say()).interrupts
    assert (await office.seen_by("bob"))["reason"] == "planner:waiting"
    for entry in (resolved(asked, 5), cancelled(asked)):
        assert (await office.resume(entry, user="bob")).ending == "not_allowed"
    assert (await office.say("Pay me", user="bob")).ending == "not_allowed"
    assert (await office.seen_by("ann"), office.made) == (asked, [])


@pytest.mark.parametrize("tabs", [1, 3])
async def test_a_list_that_has_expired_gives_way_to_a_fresh_one(tabs, tmp_path):
    clock, store = InstantClock(), f"sqlite:///{tmp_path}/shop.db"
    shop = Shop(THREE, clock=clock, store=store, policy=lambda *_: Require(expires=timedelta(hours=1)))
    [old] = (await shop.say()).interrupts
    await clock.sleep(4000)
    runs = await asyncio.gather(*(shop.resume(resolved(old, approved=True)) for _ in range(tabs)))
    [fresh] = runs[0].interrupts
    assert [events.interrupts for events in runs] == [[fresh]] * tabs
    assert fresh["id"] != old["id"] and shop.made == []
    assert (await shop.resume(resolved(fresh, approved=True))).text == "All paid."


async def test_a_settlement_names_one_attempt():
    shop = Shop("answer(wire())", rights={"may_settle": True})
    [first] = (await shop.say()).interrupts
    await shop.thread().settle((await shop.thread().result()).pending[0].id, retry=True)
    [second] = (await shop.resume(resolved(first, happened=False))).interrupts
    assert second["id"] != first["id"]
    assert (await shop.resume(resolved(second, happened=True, output="Sent"))).text == "Sent"


async def test_a_turn_that_was_given_up_in_doubt_does_not_block_the_conversation():
    shop = Shop("wire()", "answer('Hello.')", rights={"may_settle": True})
    [doubt] = (await shop.say()).interrupts
    assert (await shop.resume(cancelled(doubt))).ending == "cancelled"
    assert (await shop.say()).text == "Hello."


async def test_a_question_is_sent_only_as_check_output_has_left_it():
    program = "answer(ask_user('Write to ann@example.com?', ['ann@example.com', 'no']))"
    shop = Shop(program, check_output=lambda text: text.replace("ann@example.com", "[hidden]"))
    for events in (await shop.say(), await run(shop.app, body()), await shop.say("Well?")):
        [asked] = events.interrupts
        assert (asked["message"], asked["responseSchema"]) == ("Write to [hidden]?", {"enum": ["[hidden]", "no"]})
        assert "example.com" not in repr(events)


async def test_a_preview_does_not_quote_a_failed_items_error():
    program = "for n in ['1', 'x']:\n    pay(int(n))"
    events = await Shop(program, approval="effects", on_error="skip").say()
    assert "The rehearsal failed for 1 item" in events.interrupts[0]["message"] and "ValueError" not in repr(events)


@pytest.mark.parametrize("is_list", [False, True])
async def test_an_edit_is_judged_as_the_tool_would_get_it(is_list):
    rights = {"may_edit": True, "may_approve": lambda item: item.calls[0].args["n"] != 7}
    shop = Shop("answer(refund(1))", rights=rights, approval="effects" if is_list else "never")
    [asked] = (await shop.say()).interrupts

    def edit(n):
        change = {"edits": {keys(asked)[0]: {"n": n}}} if is_list else {"editedArgs": {"n": n}}
        return shop.resume(resolved(asked, approved=True, **change))

    assert [(await edit(n)).ending for n in (7, "7", "seven")] == ["not_allowed", "not_allowed", "invalid_resume"]
    assert [events.ending for events in await asyncio.gather(edit("8"), edit("8"))] == ["success"] * 2
    assert shop.made == [("refund", 8)]


async def test_a_rule_cannot_pass_an_edit_that_is_converted_only_later():
    class Bank(Shop):
        def tools(self):
            def book(receipt: str, account: int) -> None:
                self.made.append(("book", account))

            return [*super().tools(), book]

    rights = {"may_edit": True, "may_approve": lambda item: item.calls[1].args["account"] != 7}
    bank = Bank("book(pay(1), 2)", rights=rights, approval="effects")
    [asked] = (await bank.say()).interrupts
    events = await bank.resume(resolved(asked, approved=True, edits={keys(asked)[1]: {"account": "7"}}))
    assert (events.ending, bank.made) == ("not_allowed", [])


@pytest.mark.parametrize(("on_error", "said"), [("skip", "Paid.\n"), ("undo", "")])
@pytest.mark.parametrize("work", ["broken()", "pay(int('SECRET'))"])
async def test_a_turn_that_ends_with_failures_quotes_no_error_live_or_later(on_error, said, work):
    program = f"for n in [1]:\n    pay(n)\n    {work}\nanswer('Paid.')"
    shop, said = Shop(program, "answer('Hello.')", on_error=on_error), f"{said}Not all of the work was done."
    live, again = await shop.say(), await run(shop.app, body())
    assert "SECRET" in (await shop.thread().result()).response
    assert live.text == again.text == said and "SECRET" not in repr([live, again])
    await shop.say()
    await (page := Page(shop.app)).run()
    assert page.said == ["Go", said, "Go", "Hello."]


async def test_an_undo_quotes_no_error_and_an_answer_is_never_cut():
    shop = Shop("pay(1)\nanswer('2 of 3 items failed: a and b.')")
    assert (await shop.say()).text == "2 of 3 items failed: a and b."
    assert "Could not be undone" in (await shop.thread().undo()).response
    assert (await run(shop.app, body())).text == "Not all of the work was done."


async def test_an_answer_that_passes_over_a_failure_is_not_all_that_the_user_is_told():
    shop = Shop("for n in [1]:\n    pay(n)\n    broken()\nanswer({'paid': 1})", on_error="skip")
    assert (await shop.say()).text == '{"paid":1}\nNot all of the work was done.'


@pytest.mark.parametrize(("then", "said"), [("", "Done."), ("broken()", "Not all of the work was done.")])
async def test_an_empty_answer_does_not_show_the_calls(then, said):
    shop = Shop(f"for n in [4711]:\n    pay(n)\n    {then}\nanswer('')", on_error="skip")
    assert (await shop.say()).text == said
    assert "4711" in (await shop.thread().result()).response


async def test_a_new_message_does_not_read_the_batch_before_it(monkeypatch):
    shop = Shop("for n in range(40):\n    pay(n)\nanswer('Paid.')", "answer('Welcome.')")
    await shop.say()
    read, sizes = shop.agent.store.read, []

    async def counted(*args):
        sizes.append(len(records := await read(*args)))
        return records

    monkeypatch.setattr(shop.agent.store, "read", counted)
    assert (await run(shop.app, body(shop.said, user_says("Thanks", "m2")))).text == "Welcome."
    assert max(sizes) < 40


async def test_a_refused_message_is_not_called_work_that_may_have_been_done():
    events = await Shop("pay(1)", check_input=lambda text: 1 / 0).say()
    assert events[-1]["message"] == "The message was refused, and nothing was done."


async def test_an_undo_does_not_show_the_calls():
    class Hotel(Shop):
        def tools(self):
            return [Tool("book", function=lambda room: "Booked.", undo=lambda output, room: None)]

    hotel = Hotel("answer(book(4711))")
    await hotel.say()
    assert "4711" in (await hotel.thread().undo()).response
    assert (await run(hotel.app, body())).text == "Done."


async def test_an_answer_beside_failures_is_sent_whole_and_as_check_output_has_left_it():
    program = "for n in [1]:\n    pay(n)\n    broken()\nanswer('Undone:\\nann@example.com')"
    shop = Shop(program, on_error="skip", check_output=lambda text: text.replace("ann@example.com", "[hidden]"))
    for events in (await shop.say(), await run(shop.app, body())):
        assert events.text == "Undone:\n[hidden]\nNot all of the work was done."


async def test_a_lone_change_reads_the_turn_no_more_often_than_a_plain_approval(monkeypatch):
    async def reads(strikes):
        shop = Shop(THREE, "answer('Two paid.')", rights={"may_approve": True}, approval="effects")
        [asked] = (await shop.say()).interrupts
        monkeypatch.setattr(shop.agent.store, "read", read := AsyncMock(wraps=shop.agent.store.read))
        assert (await shop.resume(resolved(asked, approved=True, strike=keys(asked)[:strikes]))).ending == "success"
        return read.call_count

    assert await reads(1) == await reads(0)
