"""The pages in a browser, on a server in this process."""

import re
import time
from datetime import timedelta

import pytest
from playwright.async_api import expect

from planner_core import Plan, Require
from planner_core.testing import InstantClock, ScriptedModel
from tests.integrations.review.browsing import RUN, approve, button, correct, press, ready_to_approve, settled, shows

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]
ONE = Require(approvers=1)
ALL_FOUR = [("i1", 101), ("i2", 102), ("i3", 103), ("i4", 104)]
QUESTION = "answer('Chosen: ' + str(ask_user('Which account?', {})))"


def labels(page):
    return page.locator(".sheet .label")


async def test_two_people_review_a_run_from_the_inbox_to_the_report(serve, visit):
    office = serve(deps=lambda info: f"deps of {info.user_id}")
    await office.ask(5, i5={"held": True})
    ann = await visit(office.url, "ann")
    await shows(ann, "clerk", "Pay × 4 · 307.00 EUR · 103.00 USD", "0 of 2 approvals", "just now")
    await ann.get_by_role("link", name="Pay what is due").click()
    await shows(ann, "i5", "Nothing will be done", within="#row-5")
    await ann.get_by_text("Where the values came from").click()
    await shows(ann, "“Look up”", within="#origins")
    await press(ann, "Strike row 2")
    await correct(ann, 4, "Amount", "40.5")
    await shows(ann, "3 × Pay", "141.50 EUR", "103.00 USD", "1 struck", within=".totals")
    await expect(await ready_to_approve(ann)).to_have_text("Give approval 1 of 2")
    await press(ann, "Give approval 1 of 2")
    await shows(ann, "Approved by ann", "Still needed: 1 more approver", "You have approved")
    assert office.paid == []

    bob = await visit(office.url + RUN, "bob")
    await shows(bob, "changed by ann", "was 104.00")
    await expect(await ready_to_approve(bob)).to_have_text("Approve and run 3 actions")
    await press(bob, "Approve and run 3 actions")
    await shows(bob, "Finished", "Approved by ann", "Approved by bob", "141.50 EUR", "Receipt for i4")
    await shows(bob, "Struck", within="#row-2")
    assert office.paid == [("i1", 101), ("i3", 103), ("i4", 40.5)]
    assert set(office.deps) == {"deps of clerk"}

    await bob.goto(office.url)
    await shows(bob, "Nothing is waiting")
    await bob.get_by_role("link", name="Decided").click()
    await shows(bob, "ann and bob")
    await bob.get_by_role("link", name="Pay what is due").click()
    await bob.get_by_role("link", name="Full report").click()
    await shows(bob, "Pay what is due", within="body")


async def test_search_sort_filter_and_strike_all_that_match(serve, visit):
    office = serve(require=ONE)
    await office.ask(120, i7={"amount": 90_000})
    page = await visit(office.url + RUN, "ann")
    await press(page, "Next")
    await expect(labels(page).first).to_have_text("i51")
    await page.get_by_label("Sort").select_option("largest")
    await expect(labels(page).first).to_have_text("i7")
    await page.get_by_label("Needs care").check()
    await expect(labels(page)).to_have_text(["i7"])
    await page.get_by_role("radio", name="All").check()
    await page.get_by_label("Search the rows").press_sequentially("usd", delay=150)
    await press(page, "Strike these 40 rows")
    await expect(page.locator(".totals")).not_to_contain_text("USD")
    await press(page, "Put back those that I struck")
    await shows(page, "120 × Pay")
    await press(page, "Strike these 40 rows")
    await approve(page)
    await shows(page, "Finished")
    assert [number for number, _ in office.paid] == [f"i{n}" for n in range(1, 121) if n % 3]


async def test_a_wrong_correction_is_shown_beside_its_value_and_nothing_else_is_lost(serve, visit):
    office = serve(require=ONE)
    await office.ask(i1={"held": True})
    page = await visit(office.url + RUN, "ann")
    await press(page, "Strike row 2")
    await correct(page, 3, "Amount", "1,200")
    box = page.locator(".editor").get_by_label("Amount")
    await expect(box).to_have_accessible_description(re.compile("no commas"))
    await expect(page.locator("#open-approve")).to_be_disabled()
    await box.fill("-5")
    await press(page, "Save correction")
    await approve(page)
    await shows(page, "not recorded", "row 3", within="#notice")
    await expect(box).to_have_accessible_description(re.compile("greater than 0"))
    await expect(box).to_be_focused()
    assert office.paid == []
    await box.fill("5")
    await press(page, "Save correction")
    await approve(page)
    await shows(page, "Finished")
    assert office.paid == [("i3", 5), ("i4", 104)]


async def test_a_rejection_gives_its_reason_to_the_planner(serve, visit):
    model = ScriptedModel(lambda request: Plan.from_code("mail('boss', 'Nothing was paid')\nanswer('Told.')"))
    office = serve(model=model)
    await office.ask()
    page = await visit(office.url + RUN, "ann")
    await press(page, "Reject…")
    await page.get_by_label("Reason").fill("Wrong week")
    await press(page, "Reject, and do none of it")
    await shows(page, "Nothing was paid")
    assert "Wrong week" in str(model.requests[-1].messages)
    await page.get_by_role("link", name="List of 4").click()
    await shows(page, "Rejected by ann", "Not done")
    assert office.paid == []


async def test_the_run_shows_progress_and_outlives_its_page(serve, visit):
    office = serve(require=ONE)
    await office.ask()
    office.hold("i3")
    page = await visit(office.url + RUN, "ann")
    await approve(page)
    await shows(page, "Running: 3 of 4 sent")
    await page.close()
    office.release("i3")
    await office.pages.aclose()
    assert office.paid == ALL_FOUR


async def test_a_row_that_is_no_longer_called_for_is_shown_as_not_done(serve, visit):
    office = serve(require=ONE)
    await office.ask()
    page = await visit(office.url + RUN, "ann")
    office.invoices["i2"]["held"] = True
    await approve(page)
    await shows(page, "Finished", "3 × Pay", "205.00 EUR", "1 not done")
    await shows(page, "Not done", within="#row-2")


async def test_a_stale_page_approves_nothing_and_keeps_its_changes(serve, visit):
    office = serve()
    await office.ask()
    ann, bob = [await visit(office.url + RUN, who) for who in ("ann", "bob")]
    await press(bob, "Strike row 1")
    await correct(ann, 2, "Amount", "7")
    await approve(ann)
    await approve(bob)
    await shows(bob, "changed while you were looking", "Your own changes are still here", "was 102.00", "1 struck")
    assert (await office.thread().result()).pending[0].approved_by == ["ann"]
    await approve(bob)
    await ann.reload()
    await approve(ann)
    await shows(ann, "Finished")
    assert office.paid == [("i2", 7), ("i3", 103), ("i4", 104)]


async def test_a_strike_that_comes_too_late_says_so(serve, visit):
    office = serve(require=ONE)
    asked = await office.ask()
    page = await visit(office.url + RUN, "ann")
    await press(page, "Strike row 1")
    await office.thread().approve(asked.pending[0].digest, by="bob")
    await approve(page)
    await shows(page, "no longer waiting", "were not applied", "Approved by bob")
    assert office.paid == ALL_FOUR


async def test_a_page_of_an_earlier_turn_decides_nothing_of_the_next(serve, visit):
    office = serve(require=ONE)
    await office.ask()
    page = await visit(office.url + RUN, "ann")
    await press(page, "Strike row 1")
    await office.thread().cancel()
    await office.ask(request="Pay again")
    await approve(page)
    await shows(page, "changed while you were looking", "Pay again", "4 × Pay")
    assert office.paid == []


async def test_double_clicks_a_reload_and_the_back_button_lose_nothing_and_repeat_nothing(serve, visit):
    office = serve(require=ONE)
    await office.ask()
    page = await visit(office.url + RUN, "ann")
    await button(page, "Strike row 1").dblclick(delay=150)
    await settled(page)
    await page.reload()
    await shows(page, "1 struck")
    await page.get_by_role("link", name="Inbox").click()
    await page.go_back()
    await shows(page, "1 struck")
    async with page.expect_request(lambda request: '"do":"approve"' in (request.post_data or "")) as sent:
        await (await ready_to_approve(page)).dblclick()
    await shows(page, "Finished")
    again = await page.evaluate(
        "body => fetch(location.href, {method: 'POST', body}).then(r => r.text())", (await sent.value).post_data
    )
    assert "no longer waiting" in again
    assert office.paid == ALL_FOUR[1:]


async def test_changes_outlast_a_lost_connection(serve, visit):
    office = serve(require=ONE)
    await office.ask()
    page = await visit(office.url + RUN, "ann")
    await press(page, "Strike row 1")
    await page.context.set_offline(True)
    await approve(page)
    await shows(page, "did not answer", within="#trouble")
    await page.context.set_offline(False)
    await approve(page)
    await shows(page, "Finished")
    assert office.paid == ALL_FOUR[1:]


async def test_the_requester_is_told_that_others_must_approve(serve, visit):
    office = serve()
    await office.ask()
    page = await visit(office.url + RUN, "clerk")
    await shows(page, "You asked for this")
    await expect(page.locator("#open-approve")).to_be_disabled()


async def test_an_expired_list_can_only_be_made_afresh(serve, visit):
    clock = InstantClock(time.time() - 2 * 86400)
    office = serve(require=Require(expires=timedelta(days=1)), clock=clock)
    await office.ask()
    clock.now = time.time()
    page = await visit(office.url + RUN, "ann")
    await shows(page, "This list expired")
    await expect(page.locator("#open-approve")).to_have_count(0)
    office.invoices["i1"]["held"] = True
    await press(page, "Make a fresh list")
    await shows(page, "3 × Pay")
    await approve(page)
    await shows(page, "Finished")
    assert office.paid == ALL_FOUR[1:]


async def test_items_with_several_actions_a_guarded_one_and_a_strike_outside_the_loop(serve, visit):
    office = serve(require=ONE)
    code = "for n in due():\n    mail('boss', pay(n, 'P', 5, 'EUR'))\nclose_account(100200)\npay('z', 'P', 9, 'EUR')"
    await office.ask(2, code + "\nanswer('Done.')")
    page = await visit(office.url + RUN, "ann")
    await shows(page, "Pay call 1", "Mail", "result of call 1", within="#row-1")
    await shows(page, "100200", "always needs", within="#row-3")
    await press(page, "Strike row 1")
    await press(page, "Strike row 3")
    await shows(page, "2 × Pay", "14.00 EUR", "1 × Mail", "The run may end here")
    await approve(page)
    await shows(page, "Finished", "1 × Pay", "5.00 EUR")
    await expect(page.locator("#row-2 .value").last).to_contain_text("Receipt for i2")
    await shows(page, "Not done", within="#row-4")
    assert office.paid == [("i2", 5)]


@pytest.mark.parametrize("approval", ["plan", "never"])
async def test_a_plan_and_a_guarded_call_are_approved_too(serve, visit, approval):
    program = Plan.from_code(
        "close_account(7)\nanswer('Closed.')" if approval == "never" else "answer(len(due()) * 'x' + 'Closed.')"
    )
    office = serve(policy=None, approval=approval, model=ScriptedModel([program]))
    await office.agent.run("Close it", "clerk", thread_id="t")
    page = await visit(office.url + RUN, "ann")
    await shows(page, "The plan" if approval == "plan" else "1 × Close account")
    await approve(page)
    await shows(page, "Finished", "Closed.", "Approved by ann")


@pytest.mark.parametrize("choices", [None, [4100, 4200]])
async def test_a_question_is_answered(serve, visit, choices):
    office = serve()
    await office.ask(code=QUESTION.format(choices))
    page = await visit(office.url + RUN, "ann")
    await (page.get_by_label("4200").check() if choices else page.get_by_label("Which account?").fill("4200"))
    await press(page, "Send this answer and go on")
    await shows(page, "Chosen: 4200", "Answered by ann")


@pytest.mark.parametrize(
    ("choice", "outcome", "paid"),
    [
        ("Record that it happened", "REF-9", ["i1", "i2", "i3"]),
        ("Record that it did not happen", "did not happen", ["i1", "i2"]),
        ("Send it again now", "Receipt for i2", ["i1", "i2", "i2", "i3"]),
    ],
)
async def test_a_doubt_has_three_choices(serve, visit, choice, outcome, paid):
    office = serve(require=ONE)
    office.lost.add("i2")
    await office.ask(3)
    page = await visit(office.url + RUN, "ann")
    await approve(page)
    await shows(page, "Did this happen?", "Payee 2", "The bank did not answer.")
    await page.get_by_label("Receipt or reference").fill("REF-9")
    await press(page, choice)
    await shows(page, outcome, within="#row-2")
    await shows(page, "Doubt settled by ann")
    await office.pages.aclose()
    assert [number for number, _ in office.paid] == paid


async def test_sending_again_needs_as_many_people_as_the_list_did(serve, visit):
    office = serve()
    office.lost.add("i1")
    (item,) = (await office.ask(1)).pending
    for who in ("ann", "bob"):
        await office.thread().approve(item.digest, by=who)
    ann = await visit(office.url + RUN, "ann")
    await press(ann, "Agree to send it again")
    await shows(ann, "So far: ann")
    assert len(office.paid) == 1
    bob = await visit(office.url + RUN, "bob")
    await press(bob, "Send it again now")
    await shows(bob, "Finished")
    assert len(office.paid) == 2


async def test_a_doubt_that_a_cancelled_run_left_behind_can_be_settled_and_not_sent(serve, visit):
    office = serve(require=Require(approvers=0))
    office.lost.add("i1")
    await office.ask(1)
    await office.thread().cancel()
    page = await visit(office.url, "ann")
    await page.get_by_role("link", name="Pay what is due").click()
    await shows(page, "Did this happen?")
    await expect(button(page, "Send it again now")).to_have_count(0)
    await press(page, "Record that it happened")
    await shows(page, "Cancelled", "1 × Pay")


async def test_a_repeat_is_put_to_a_person_without_the_words_for_programmers(serve, visit):
    office = serve(require=Require(approvers=0))
    await office.ask(1, "pay('i1', 'P', 5, 'EUR')\nanswer(ask_user('More?'))")
    await office.thread().cancel()
    await office.ask(1, "answer(pay('i1', 'P', 5, 'EUR'))")
    page = await visit(office.url + RUN, "ann")
    await shows(page, "An earlier turn", "Receipt for i1", "For the people who run this system")
    assert "retry=True" not in await page.inner_text("main")
    await press(page, "Record that it happened")
    await shows(page, "Finished")
    assert office.paid == [("i1", 5)]


async def test_the_keyboard_is_enough(serve, visit):
    office = serve(require=ONE)
    await office.ask(2)
    page = await visit(office.url, "ann")

    async def tab_and_enter(selector):
        for _ in range(40):
            await page.keyboard.press("Tab")
            if await page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return await page.keyboard.press("Enter")
        return pytest.fail(f"Tab does not reach {selector}")

    await tab_and_enter(".inbox a")
    await page.wait_for_url("**/run?*")
    await tab_and_enter("#search")
    await settled(page)
    await tab_and_enter("#strike-1")
    await expect(button(page, "Put back row 1")).to_be_focused()
    await tab_and_enter("#edit-2")
    await expect(page.locator(".editor").get_by_label("Invoice")).to_be_focused()
    for key in ("Tab", "Tab", "9", "Enter"):
        await page.keyboard.press(key)
    await expect(button(page, "Correct row 2")).to_be_focused()
    await tab_and_enter("#open-approve")
    await expect(button(page, "Go back")).to_be_focused()
    assert office.paid == []
    await tab_and_enter("[value=approve]")
    await shows(page, "Finished")
    assert office.paid == [("i2", 9)]


async def test_text_stays_text_and_every_page_fits_a_phone(serve, visit):
    office = serve(require=Require(approvers=0))
    nasty = "<img src=x onerror=alert(1)>\u202e" + "W" * 120
    office.lost.add("i1")
    await office.ask(1, thread="doubt", request=nasty, i1={"payee": nasty})
    await office.ask(code=f"answer(ask_user({nasty!r}, [{nasty!r}, 'b']))", thread="question", request=nasty)
    office.require = ONE
    await office.ask(request=nasty, i1={"payee": nasty})
    page = await visit(office.url, "ann", width=340)
    for path in ("", "run?thread=doubt&user=clerk", "run?thread=question&user=clerk", RUN):
        await page.goto(office.url + path)
        await shows(page, "<img src=x onerror=alert(1)>\\u202e")
        assert "\u202e" not in await page.content()
        await expect(page.locator("img")).to_have_count(0)
        overflowing = "[...document.querySelectorAll('html, .card')].filter(e => e.scrollWidth > e.clientWidth).length"
        assert await page.evaluate(overflowing) == 0, path
    await shows(page, "hidden characters", within="#row-1")
    await correct(page, 1, "Amount", "3")
    await approve(page)
    await shows(page, "Finished")
    assert next(call for call in (await office.thread().result()).calls if call.tool == "pay").args["payee"] == nasty


async def test_another_site_can_neither_frame_the_pages_nor_post_to_them(serve, visit):
    office, other = serve(require=ONE), serve()
    await office.ask()
    page = await visit(office.url + RUN, "ann")
    form = await page.evaluate("JSON.stringify({...Object.fromEntries(new FormData(run)), do: 'approve'})")
    await page.goto(other.url.replace("finance/review/", "openapi.json"))  # another port, so it has the same cookies
    async with page.expect_response(office.url + RUN) as refused:
        options = {"method": "POST", "body": form, "mode": "no-cors", "credentials": "include"}
        await page.evaluate("([url, options]) => fetch(url, options).catch(() => {})", [office.url + RUN, options])
    assert (await refused.value).status == 403
    async with page.expect_console_message(lambda said: "frame-ancestors" in said.text):
        await page.evaluate("src => document.body.innerHTML = `<iframe src='${src}'></iframe>`", office.url + RUN)
    visit.faults.clear()
    assert office.paid == []
