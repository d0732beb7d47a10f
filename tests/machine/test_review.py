"""Reviewing a list of calls: today's data, further lists, strikes, edits and policies."""

import asyncio
import contextlib
from datetime import timedelta
from decimal import Decimal
from functools import partial

import pytest

from planner_core import (
    Agent,
    ApprovalError,
    ConfigError,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    RefusedError,
    ReplayError,
    Require,
    Step,
    StepError,
    Strategy,
    ToolCall,
    tool,
)
from planner_core.goap import GOAPAction, GOAPGoal, GOAPPlanner
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan
from tests.machine.office import Office, pay
from tests.machine.test_effects import Calendar

PAY_ALL = "for n in due():\n    pay(n)\nanswer('All paid')"


def office_with(due, **faults):
    office = Office(**faults)
    return office.having(tool(lambda: [n for n in due if f"pay {n}" not in office.log], name="due", read_only=True))


def keys(paused, *positions):
    return [paused.pending[0].calls[position].key for position in positions]


def statuses(of):
    return [item.status for item in of.items]


# Today's data.


async def test_two_previews_of_one_job_pay_once():
    office = office_with("12").hire(approval="effects")
    previews = [await office.ask(code=PAY_ALL, thread_id=name) for name in "ab"]
    results = [await office.agent.thread(it.thread_id, user_id="u").approve(it.pending[0].digest) for it in previews]
    assert office.log == ["pay 1", "pay 2"]
    assert results[0].warnings == [] and results[1].warnings[0].startswith("Approved, but no longer asked for")


@pytest.mark.parametrize("replan", ["when_needed", "every_step"])
async def test_what_was_put_on_hold_after_the_preview_is_not_done_and_is_reported(replan):
    held = set()
    office = Office().having(tool(lambda: sorted(held), name="on_hold", read_only=True))
    code = "held = on_hold()\ndone = [door(e) for e in 'abc' if e not in held]\nanswer(done)"
    paused = await office.hire(approval="effects", replan=replan).ask(code=code)
    held.update("ab")
    result = await office.approve(paused)
    assert (office.log, result.output, statuses(result)) == (["door c"], ["r1"], ["no_effect", "no_effect", "done"])
    assert 'door({"what":"a","memo":""}); door({"what":"b"' in result.warnings[0]


async def test_json_steps_start_afresh_too():
    due = ["1", "2"]
    steps = plan(call("a", "due"), Step(id="b", tool="pay", for_each="{{a}}", args={"what": "{{item}}"}))
    office = office_with(due)
    paused = await office.run(steps, "Paid.", plan_format="steps", approval="effects")
    due.remove("1")
    assert ((await office.approve(paused)).ok, office.log) == (True, ["pay 2"])


async def test_answers_and_replies_carry_over_by_equal_input_and_are_not_counted_again():
    due = ["1", "2"]
    office = office_with(due)
    code = "memos = {n: ask_user(f'Memo for {n}?') + write('Thank', n) for n in due()}\nfor n in memos:\n    pay(n, memos[n])\nanswer(1)"  # noqa: E501
    await office.run(code, "thanks1.", "thanks2.", approval="effects")
    await office.thread.reply("one")
    paused = await office.thread.reply("two")
    due.remove("1")
    result = await office.approve(paused)
    assert (result.ok, result.calls[-1].args, result.usage.calls) == (True, {"what": "2", "memo": "twothanks2."}, 3)


async def test_a_default_that_a_deploy_adds_is_shown_before_it_is_sent():
    sent = []
    office = Office().having(tool(lambda amount: sent.append(amount), name="wire")).hire(approval="effects")
    first = await office.ask(code="wire(5)")
    deployed = tool(lambda amount, currency="USD": sent.append(currency), name="wire")
    office.having(deployed).hire(approval="effects", store=office.agent.store)
    second = await office.thread.approve(first.pending[0].digest)
    assert (second.pending[0].calls[0].args, sent) == ({"amount": 5, "currency": "USD"}, [])
    await office.thread.approve(second.pending[0].digest)
    assert sent == ["USD"]


# Further lists.


async def test_a_call_that_is_not_listed_is_asked_about_alone_and_the_rest_stands():
    office = Office(refused=["pay 3", "pay 7"]).hire(approval="effects")
    code = "for n in '0123456789':\n    try:\n        mail(f'Paid: {pay(n)}')\n    except Exception:\n        book(n)"
    result, lists = await office.ask(code=code), []
    while result.pending:
        lists.append([each.tool for each in result.pending[0].calls])
        assert ("does not cover" in result.response) == (len(lists) > 1)
        result = await office.approve(result)
    assert (lists, len(office.log)) == ([["pay", "mail"] * 10, ["book"], ["book"]], 18)


@pytest.mark.parametrize("plan_format", ["code", "steps"])
async def test_text_that_quotes_a_result_is_shown_and_matched_in_that_form(plan_format):
    office = Office()
    steps = plan(call("a", "pay", what="7"), call("b", "mail", what="Paid: {{a}}!"))
    first = "mail(f\"Paid: {pay('7')}!\")" if plan_format == "code" else steps
    paused = await office.run(first, "Done.", plan_format=plan_format, approval="effects")
    assert paused.pending[0].calls[1].unknown == {"what": '"Paid: " + result of call 1 + "!"'}
    assert ((await office.approve(paused)).ok, office.log) == (True, ["pay 7", "mail Paid: r1!"])


@pytest.mark.parametrize(("field", "booked", "lists"), [("id", [0, 1], 1), ("missing", [99, 99], 3)])
async def test_get_on_a_result_is_approved_as_that_field_and_its_default_is_not(field, booked, lists):
    books, asked = [], 0
    office = Office().having(tool(lambda n: {"id": n}, name="bill"), tool(lambda n: books.append(n), name="enter"))
    result = await office.hire(approval="effects").ask(
        code=f"for n in range(2):\n    enter(bill(n).get({field!r}, 99))"
    )
    while result.pending:
        result, asked = await office.approve(result), asked + 1
    assert (books, asked) == (booked, lists)


async def test_a_check_is_given_the_plan_as_it_was_edited():
    def check(item):
        raise PermissionError(item.plan.code)

    office = Office().hire(approval="plan")
    paused = await office.ask(code="pay('1')")
    with pytest.raises(PermissionError, match="900"):
        await office.approve(paused, plan=Plan.from_code("pay('900')"), check=check)
    assert ((await office.approve(paused)).ok, office.log) == (True, ["pay 1"])


async def test_a_list_that_cannot_finish_is_refused_before_its_first_effect():
    office = office_with("12345").hire(approval="effects", limits=Limits(steps=5))
    result = await office.ask(code=PAY_ALL)
    assert (result.stop_reason, office.log) == ("steps", [])
    office.hire(approval="effects", limits=Limits(steps=6))
    assert (await office.approve(await office.ask(code=PAY_ALL))).ok


async def test_a_guarded_row_is_marked_and_shown_wherever_it_is():
    office = office_with([str(n) for n in range(50)])
    office.having(office.effect("pay", needs_approval=lambda args, context: args["what"] == "45"))
    paused = await office.hire(approval="effects").ask(code=PAY_ALL)
    assert [line.split()[0] for line in paused.response.splitlines() if "NEEDS APPROVAL" in line] == ["46"]
    assert "and 9 more" in paused.response


async def test_a_preview_goes_item_by_item_and_names_those_that_are_passed_over():
    code = "for who in ['ann', 'bo', 'cy']:\n    if who != 'bo':\n        door(who)\n        mail(who)"
    paused = await Office().hire(approval="effects").ask(code=code)
    assert statuses(paused.pending[0]) == ["waiting", "no_effect", "waiting"]
    assert paused.pending[0].items[2].calls == keys(paused, 2, 3)
    assert '"cy":\n  3  door(what="cy", memo="")\n  4  mail(' in paused.response
    assert 'Nothing will be done for 1 item:\n  "bo"' in paused.response


async def test_the_model_is_shown_the_list_that_feedback_is_about():
    office = office_with("12")
    paused = await office.run(PAY_ALL, "Sorry.", approval="effects")
    await office.ask("Strike out row 2")
    assert (
        paused.pending and 'Strike out row 2\nThey were shown:\npay: 2 calls\n  #  what  memo\n  1  "1"' in office.told
    )


# Strikes and edits.


async def test_a_struck_call_skips_its_item_and_the_engine_sums_up():
    office = Office().hire(approval="effects")
    paused = await office.ask(code="for n in '123':\n    pay(n)\n    mail(n)\nanswer('All 3 paid')")
    result = await office.approve(paused, strike=keys(paused, 2), edits={keys(paused, 4)[0]: {"memo": "late"}})
    assert (office.log, statuses(result)) == (["pay 1", "mail 1", "pay 3", "mail 3"], ["done", "struck", "done"])
    assert result.ok and result.response.splitlines() == [
        "Calls made: 2 of pay; 2 of mail.",
        'Edited by a person: pay({"what":"3","memo":"late"}).',
        'Struck by a person, and not made: pay({"what":"2","memo":""}).',
    ]
    (review,) = await office.thread.reviews()
    assert (review.status, review.calls[2].struck, review.calls[4].edited) == ("approved", True, {"memo": ""})
    assert [each.made_as is not None for each in review.calls] == [True, True, True, False, True, True]


async def test_a_strike_holds_when_todays_data_comes_in_another_order():
    due = ["1", "2"]
    office = office_with(due).hire(approval="effects")
    paused = await office.ask(code=PAY_ALL)
    due.reverse()
    result = await office.approve(paused, strike=keys(paused, 0))
    assert (result.status, office.log, statuses(result)) == ("done", ["pay 2"], ["done", "struck"])


async def test_the_planner_is_told_what_ran_in_place_of_the_programs_answer():
    office = Office()
    paused = await office.run("mail('ann')\nanswer('Sent to ann')", "Sent to bo.", approval="effects")
    result = await office.approve(paused, edits={keys(paused, 0)[0]: {"what": "bo"}})
    assert (result.response, 'mail(what="bo", memo="") (edited by a person)' in office.told) == ("Sent to bo.", True)


@pytest.mark.parametrize("plan_format", ["code", "steps"])
async def test_outside_a_loop_a_strike_ends_the_plan(plan_format):
    office, steps = Office(), plan(*(call(name, "pay", what=name) for name in "abc"))
    first = "pay('a')\npay('b')\npay('c')\nanswer(1)" if plan_format == "code" else steps
    paused = await office.run(first, "Paid a.", approval="effects", plan_format=plan_format)
    result = await office.approve(paused, strike=keys(paused, 1))
    assert (result.response, office.log, "struck" in office.told) == ("Paid a.", ["pay a"], True)


async def test_the_other_effects_of_an_item_with_a_struck_call_are_asked_about_again():
    office = Office().hire(approval="effects")
    paused = await office.ask(code="for n in '12':\n    for part in 'ab':\n        pay(n + part)\n    mail(n)")
    again = await office.approve(paused, strike=keys(paused, 0))
    assert [each.args["what"] for each in again.pending[0].calls] == ["1b", "1"]
    await office.approve(again)
    assert office.log == ["pay 1b", "mail 1", "pay 2a", "pay 2b", "mail 2"]


async def test_a_tool_loop_hears_of_a_strike():
    office = Office()
    agent = office.clerk([pay("1"), pay("2")], "Paid one.", approval="effects")
    paused = await agent.run("go", "u", thread_id="t")
    result = await agent.thread("t", user_id="u").approve(paused.pending[0].digest, strike=keys(paused, 0))
    assert (result.ok, office.log, [each.status for each in result.calls]) == (True, ["pay 2"], ["struck", "done"])


async def test_an_edit_of_a_guarded_call_keeps_its_other_arguments():
    @tool(needs_approval=True)
    def purge(days: int, dry_run: bool = False) -> list:
        return [days, dry_run]

    office = Office().having(purge).hire()
    result = await office.approve(await office.ask(code="answer(purge(10, True))"), args={"days": 5})
    assert result.calls[0].output == result.output == [5, True]


@pytest.mark.parametrize("changes", [{"what": []}, {"whom": "x"}, "x"])
async def test_an_edit_gets_the_usual_checks(changes):
    office = Office().hire(approval="effects")
    paused = await office.ask(code="pay('1')")
    for amendment in ({"edits": {keys(paused, 0)[0]: changes}}, {"strike": ["nothing"]}):
        with pytest.raises(ApprovalError, match="still pending"):
            await office.thread.approve(paused.pending[0].digest, **amendment)
    assert await office.thread.result() == paused


async def test_an_edit_cannot_get_round_an_identity():
    office = Office()
    office.having(office.effect("pay", identity=("what",))).hire(approval="effects")
    paused = await office.ask(code="pay('1')\npay('2')\nanswer('Paid 1 and 2')")
    result = await office.approve(paused, edits={keys(paused, 1)[0]: {"what": "1"}})
    assert office.log == ["pay 1"]
    assert result.response.startswith("Calls made: 1 of pay.\nEdited by a person")


# Policies.


def by_total(calls, context):
    total = sum(int(each.args["what"]) for each in calls if each.tool == "pay")
    if total > 10_000:
        raise ValueError("That is over the budget.")
    return Require(approvers=0) if total < 500 else Require(2, not_requester=True, expires=timedelta(days=2))


async def test_a_small_run_goes_ahead_unasked_and_a_huge_one_is_rejected():
    office = Office().hire(policy=by_total)
    assert (await office.ask(code="pay('100')\npay('200')")).ok
    assert [(each.status, each.require.approvers) for each in await office.thread.reviews()] == [("approved", 0)]
    rejected = await office.ask(code="pay('20000')")
    assert (rejected.status, "over the budget" in rejected.response, len(office.log)) == ("rejected", True, 2)


async def test_a_policy_sees_the_turns_effects_so_far():
    office = Office()
    agent = Agent(model=ScriptedModel([pay("300"), pay("301")]), tools=office.tools, policy=by_total)
    assert ((await agent.run("go")).status, office.log) == ("needs_approval", ["pay 300"])


@pytest.mark.parametrize("through_workers", [False, True])
async def test_work_side_by_side_cannot_stay_under_a_total_branch_by_branch(through_workers):
    async def slowly(calls, context):
        await asyncio.sleep(0)
        return by_total(calls, context)

    async def pay_all(run):
        ask = partial(run.delegate, "clerk") if through_workers else lambda amount: run.call("pay", what=amount)
        await run.gather(*map(ask, ["200", "201", "202"]))

    def clerk(request):
        return "Paid." if len(request.messages) > 1 else pay(request.messages[0].content[-3:])

    office, strategy = Office(), Strategy({"pay": pay_all}, {"pay": "done"})
    workers = [Agent("clerk", model=ScriptedModel(clerk), tools=office.tools)]
    paused = await office.run("Unused.", strategy=strategy, workers=workers, policy=slowly)
    assert ([each.require.approvers for each in paused.pending], "pay 202" in office.log) == ([2], False)


async def test_a_policy_does_not_count_what_a_failed_plan_left_unmade():
    office = Office(refused=["pay 1"])
    result = await office.run("pay('1')\npay('400')", "pay('400')\nanswer(1)", policy=by_total)
    assert (result.ok, office.log) == (True, ["pay 400"])


async def test_two_other_people_must_approve():
    office = Office().hire(policy=by_total)
    paused = await office.ask(code="pay('600')")
    digest = paused.pending[0].digest
    half = await office.approve(paused, by="ann")
    assert (half.pending[0].approved_by, half.pending[0].digest, office.log) == (["ann"], digest, [])
    for by, why in ((None, "by="), ("u", "somebody else"), ("Ann ", "already")):
        with pytest.raises(ApprovalError, match=why):
            await office.thread.approve(digest, by=by)
    with pytest.raises(ApprovalError, match="somebody else"):
        await office.ask("yes")
    office.hire(store=office.agent.store)  # the requirement is in the record
    assert ((await office.thread.approve(digest, by="bo")).ok, office.log) == (True, ["pay 600"])


async def test_a_change_voids_earlier_approvals_and_asks_the_policy_again():
    office = Office().hire(policy=by_total)
    paused = await office.ask(code="for n in ['600', '700']:\n    pay(n)")
    await office.approve(paused, by="ann")
    with pytest.raises(ApprovalError, match="over the budget"):
        await office.approve(paused, by="bo", edits={keys(paused, 0)[0]: {"what": "60000"}})
    struck = await office.approve(paused, by="bo", strike=keys(paused, 1))
    assert struck.pending[0].approved_by == ["bo"]
    with pytest.raises(ApprovalError, match="changed since"):
        await office.approve(paused, by="cy")
    result = await office.approve(struck, by="ann", edits={keys(paused, 0)[0]: {"what": "60"}})
    assert (result.status, office.log) == ("done", ["pay 60"])


async def test_after_expiry_a_resume_lists_todays_calls():
    clock, due = Calendar(), ["600", "700"]
    office = office_with(due).hire(policy=by_total, clock=clock)
    paused = await office.ask(code=PAY_ALL)
    await office.approve(paused, by="ann")
    clock.days, due[1] = 3, "800"
    with pytest.raises(ApprovalError, match="expired"):
        await office.approve(paused, by="bo")
    fresh = await office.checked(office.thread.resume())
    assert ([each.args["what"] for each in fresh.pending[0].calls], fresh.pending[0].approved_by) == (due, [])
    await office.approve(await office.approve(fresh, by="ann"), by="bo")
    assert office.log == ["pay 600", "pay 800"]


async def test_to_send_a_call_again_takes_as_many_people():
    sent = []

    def pay(what: str) -> None:
        sent.append(what)
        raise TimeoutError

    office = Office().having(pay).hire(policy=by_total)
    lost = await office.approve(await office.approve(await office.ask(code="pay('600')"), by="ann"), by="bo")
    half = await office.settle(lost, retry=True, by="ann")
    assert (half.pending[0].approved_by, len(sent)) == (["ann"], 1)
    await office.settle(half, retry=True, by="bo")
    assert len(sent) == 2


@pytest.mark.parametrize(
    ("code", "options"), [("guarded('1')", {}), ("mail(book('1'))", {}), ("mail(due()[0])", {"quarantine": True})]
)
async def test_no_approvers_never_releases_what_needs_care(code, options):
    office = office_with("1")
    office.having(office.effect("guarded", needs_approval=True)).hire(policy=lambda *_: Require(0), **options)
    paused = await office.ask(code=code)
    assert (paused.pending[0].require.approvers, office.log) == (1, [])


async def test_a_policy_must_give_a_requirement_and_goes_only_with_lists_of_effects():
    with pytest.raises(ConfigError, match="cannot go with"):
        PlanAndExecuteAgent(policy=by_total, approval="plan")
    with pytest.raises(ConfigError, match="must return a Require"):
        await PlanAndExecuteAgent(tools=Office().tools, policy=lambda *_: True).run("go", plan=Plan.from_code("pay(1)"))


async def test_a_policy_can_add_up_decimals_also_after_an_edit():
    totals = []

    def pay(amount: Decimal, memo: str = "") -> str:
        return "receipt"

    def policy(calls, _):
        totals.append(sum(call.args["amount"] for call in calls))
        return Require()

    office = Office().having(pay)
    paused = await office.run("r = pay('0.1')\npay('0.2')\npay('1', r)\nanswer(1)", "Paid.", policy=policy)
    assert (await office.approve(paused, by="a", edits={paused.pending[0].calls[1].key: {"amount": "0.7"}})).ok
    assert totals == [Decimal("1.3"), Decimal("1.8"), Decimal("1.8")]  # the last, once the memo is known


def paying(paid):
    def bill(amount: int) -> dict:
        return {"id": "B", "amount": amount}

    def pay(amount: int, memo: str = "") -> str:
        paid.append(amount)
        return "receipt"

    return Office().having(bill, pay)


def under_a_cap(calls, _):
    total = sum(call.args["amount"] for call in calls if call.tool == "pay")
    if total > 1000:
        raise ValueError("over the cap")
    return Require(approvers=1 if total < 500 else 2)


@pytest.mark.parametrize(("amount", "status"), [(499, "done"), (500, "needs_approval"), (1001, "rejected")])
async def test_a_policy_is_asked_about_an_amount_that_comes_from_an_earlier_effect(amount, status):
    office = paying(paid := []).hire(policy=under_a_cap)
    paused = await office.ask(code=f"pay(bill({amount})['amount'])")
    assert paused.pending[0].require.approvers == 1
    result = await office.approve(paused, by="a")
    assert (result.status, paid) == (status, [amount] * (status == "done"))
    if status == "needs_approval":
        result = await office.approve(await office.approve(result, by="a"), by="b")
        assert (result.ok, paid) == (True, [amount])


async def test_a_policy_sees_the_known_arguments_of_a_call_that_has_unknown_ones():
    office = paying(paid := []).hire(policy=under_a_cap)
    paused = await office.ask(code="for n in range(3):\n    pay(300, bill(n)['id'])")
    result = await office.approve(await office.approve(paused, by="a"), by="b")
    assert (result.ok, paid) == (True, [300] * 3)


async def test_a_policy_does_not_count_a_call_together_with_its_replacement():
    due = [300, 300, 300]
    office = paying(paid := []).having(tool(lambda: due, name="due", read_only=True)).hire(policy=under_a_cap)
    result = await office.ask(code="for n, amount in enumerate(due()):\n    pay(amount, str(n))")
    due[1] = 290
    for by in "abab":
        result = await office.approve(result, by=by)
    assert (result.ok, paid) == (True, [300, 290, 300])


async def test_a_policy_does_not_count_a_computed_call_twice():
    office = paying(paid := []).hire(policy=under_a_cap)
    result = await office.ask(code="pay(600, bill(1)['id'].lower())")
    for by in "abab":
        result = await office.approve(result, by=by)
    assert (result.ok, paid) == (True, [600])


async def test_a_plan_that_reuses_an_edited_call_does_not_give_its_own_answer():
    office = Office(refused=["pay b"])
    job = "for what in 'ab':\n    pay(what)\nanswer('Paid a and b')"
    paused = await office.run(job, job, "Paid z and b.", approval="effects")
    result = await office.approve(await office.approve(paused, edits={keys(paused, 0)[0]: {"what": "z"}}))
    assert (result.response, office.log) == ("Paid z and b.", ["pay z", "pay b"])
    assert [call.args["what"] for call in result.calls if call.status == "reused"] == ["z"]


async def test_a_struck_item_has_no_place_in_its_steps_results():
    office = Office()
    steps = [Step(id="s1", tool="pay", for_each=list("abc"), args={"what": "{{item}}"})]
    steps.append(Step(id="s2", tool="mail", for_each="{{s1}}", args={"what": "{{item}}"}))
    office.hire(Plan(steps=steps), '{"answer": "Paid."}.', approval="effects", plan_format="steps")
    paused = await office.ask()
    await office.approve(await office.approve(paused, strike=keys(paused, 1)))
    assert office.log == ["pay a", "pay c", "mail r1", "mail r2"]


@pytest.mark.parametrize("how", ["edit", "reject", "undo"])
async def test_data_that_a_person_has_made_false_is_not_remembered(how):
    office = Office()
    office.having(office.effect("pay", undo=lambda *_, **__: None))
    replies = ["rows = ['a']\nanswer(1)", "done = ['a']\npay('a')\nanswer(1)", *["Paid z."] * (how == "edit"), "Yes."]
    await office.run(*replies, approval="effects")
    paused = await office.ask()
    if how == "reject":
        await office.thread.reject(paused.pending[0].digest)
    else:
        await office.approve(paused, edits={keys(paused, 0)[0]: {"what": "z"}} if how == "edit" else None)
    if how == "undo":
        await office.thread.undo()
    await office.ask()
    assert ("done: list" in office.told, "rows: list" in office.told) == (False, how != "undo")


async def test_a_choice_that_check_output_hides_is_picked_as_it_was_shown():
    office = Office().hire(check_output=lambda text: text.replace("4111", "****"))
    paused = await office.ask(code="pay(ask_user('Which?', ['visa 4111', 'cash']))")
    assert paused.pending[0].choices == ["visa ****", "cash"]
    with pytest.raises(ApprovalError, match=r'the choices are \["visa \*\*\*\*","cash"\]'):
        await office.thread.reply("cheque")
    await office.thread.reply("visa ****")
    assert office.log == ["pay visa 4111"]


async def test_an_agent_that_is_handed_the_conversation_keeps_to_its_own_limits():
    office = Office()
    clerk = office.clerk(*map(pay, "abc"), limits=Limits(steps=2))
    front = Agent("front", model=ScriptedModel([ToolCall("transfer_to_clerk")]), handoffs=[clerk])
    result = await front.run("Pay", "u", thread_id="t")
    assert (result.stop_reason, office.log) == ("steps", ["pay a", "pay b"])


async def test_check_output_may_make_text_of_a_value_that_has_no_output_type():
    result = await Office().hire(check_output=lambda text: f"{text} (checked)").ask(code="answer([1])")
    assert (result.ok, result.response, result.output) == (True, "[1] (checked)", None)


@pytest.mark.parametrize("is_approved", [True, False])
async def test_a_call_that_the_policy_held_back_is_not_made_once_its_plan_has_failed(is_approved):
    paid = []

    @tool(parallel=2)
    async def bill(amount: int) -> dict:
        return {"amount": amount}

    @tool(parallel=2)
    async def pay(amount: int) -> None:
        await asyncio.sleep(0.02)
        if amount == 400:
            raise RefusedError("closed")
        paid.append(amount)

    office, job = Office().having(bill, pay), "for n in (400, 300):\n    pay(bill(n)['amount'])"
    again = await office.approve(await office.run(job, "pay(300)\nanswer(1)", policy=under_a_cap), by="a")
    await (office.approve(again, by="a") if is_approved else office.thread.reject(again.pending[0].digest))
    assert paid == [300] * is_approved


async def test_a_policy_holds_for_the_agents_that_are_reached_through_its_own():
    office = Office()
    clerk = office.clerk("Hello.", pay("a"))
    middle = Agent("middle", model=ScriptedModel([ToolCall("transfer_to_clerk")]), handoffs=[clerk], approval="effects")
    front = Agent("front", model=ScriptedModel([ToolCall("transfer_to_middle")]), handoffs=[middle])
    await front.run("Hi", "u", thread_id="t")
    assert ((await front.run("Pay", "u", thread_id="t")).status, office.log) == ("needs_approval", [])


async def test_an_agent_that_takes_over_does_not_repeat_an_effect_unasked():
    office = Office()
    model = ScriptedModel([pay("a"), ToolCall("transfer_to_clerk")])
    front = Agent("front", model=model, tools=office.tools, handoffs=[office.clerk(pay("a"), "Paid.")])
    paused = await front.run("Pay", "u", thread_id="t")
    assert (paused.status, office.log) == ("in_doubt", ["pay a"])
    result = await front.thread("t", user_id="u").settle(paused.pending[0].id, output="r1")
    assert (result.ok, office.log) == (True, ["pay a"])
    await assert_replays(front, result, "u")


@pytest.mark.parametrize(("catches", "status"), [(False, "rejected"), (True, "done")])
@pytest.mark.parametrize("strikes", [False, True])
async def test_a_turn_is_not_ok_once_a_nodes_own_call_is_refused_by_a_person(strikes, catches, status):
    async def node(run):
        with contextlib.suppress(StepError if catches else ()):
            await run.call("pay", what="a")
        run.answer("Paid.")

    office = Office()
    paused = await office.run(strategy=Strategy({"node": node}, {"node": "done"}), approval="effects")
    reject = partial(office.thread.reject, paused.pending[0].digest)
    result = await (office.approve(paused, strike=keys(paused, 0)) if strikes else office.checked(reject()))
    assert (result.status, result.ok, office.log) == (status, False, [])


async def test_a_turn_that_is_undone_after_a_replan_replays():
    office = Office(refused=["mail b"])
    office.having(office.effect("pay", undo=lambda *_, **__: None))
    result = await office.run("pay('a')", "mail('b')", on_error="undo")
    assert [call.status for call in result.calls] == ["undone", "failed", "done"]


async def test_a_policy_counts_the_listed_calls_of_slower_items():
    @tool(parallel=2)
    async def bill(invoice: str) -> dict:
        await asyncio.sleep(0.02 * (invoice == "slow"))
        return {"amount": 400}

    office = Office().having(bill, tool(lambda amount: office.log.append(amount), name="pay", parallel=2))
    job = "for name in ('slow', 'quick'):\n    due = bill(name)\n    pay(450 if name == 'slow' else due['amount'])"
    result = await office.approve(await office.hire(policy=under_a_cap).ask(code=job), by="a")
    assert (result.status, office.log) == ("needs_approval", [450])


async def test_a_value_that_wants_an_earlier_expiry_is_listed_again():
    def policy(calls, _):
        is_large = any(call.args.get("amount", 0) > 500 for call in calls)
        return Require(expires=timedelta(hours=1) if is_large else None)

    office = Office().having(tool(lambda: 900, name="bill"), tool(lambda amount: "paid", name="pay"))
    result = await office.approve(await office.hire(policy=policy).ask(code="pay(bill())"), by="a")
    assert (result.pending[0].calls[0].args, result.pending[0].require.expires) == ({"amount": 900}, timedelta(hours=1))


async def test_under_a_policy_an_item_that_has_begun_is_finished_on_a_resume():
    class Dying(MemoryStore):
        is_armed = True

        async def append(self, thread_id, seq, text, **options):
            if self.is_armed and '"tool":"mail"' in text and '"kind":"intent"' in text:
                self.is_armed = False
                raise ConfigError("killed")
            await super().append(thread_id, seq, text, **options)

    @tool(parallel=2)
    async def debit(who: str) -> str:
        await asyncio.sleep(0.01 if who == "a" else 0.03)
        if who == "a":
            raise RefusedError("closed")
        return "tx"

    office = Office()
    office.having(debit, office.effect("mail", parallel=2)).hire(policy=lambda *_: Require(), store=Dying())
    paused = await office.ask(code="for who in 'ab':\n    mail(debit(who))")
    with pytest.raises(ConfigError, match="killed"):
        await office.approve(paused, by="a")
    assert (statuses(await office.checked(office.thread.resume())), office.log) == (["failed", "done"], ["mail tx"])


async def test_a_preview_shows_a_row_that_has_the_identity_of_another():
    office = Office()
    office.having(office.effect("pay", identity=("what",))).hire(approval="effects")
    paused = await office.ask(code="for memo in 'xy':\n    pay('a', memo)")
    assert statuses(paused.pending[0]) == ["waiting", "failed"] and "the same what" in paused.pending[0].reason


@pytest.mark.parametrize(("through", "status"), [("billing", "needs_approval"), ("sales", "done")])
@pytest.mark.parametrize("greets", [False, True])
async def test_the_gates_are_those_of_the_agents_that_handed_the_conversation_on(through, status, greets):
    office = Office()
    clerk = office.clerk(*["Hello."] * greets, pay("a"), "Paid.")
    desks = [
        Agent(name, model=ScriptedModel([ToolCall("transfer_to_clerk")]), handoffs=[clerk], approval=approval)
        for name, approval in (("sales", "never"), ("billing", "effects"))
    ]
    front = Agent("front", model=ScriptedModel([ToolCall(f"transfer_to_{through}")]), handoffs=desks)
    for request in ["Hi"] * greets + ["Pay"]:
        result = await front.run(request, "u", thread_id="t")
    assert result.status == status
    await assert_replays(front, result, "u")


def refuse(thread, paused, strikes):
    digest = paused.pending[0].digest
    return thread.approve(digest, strike=keys(paused, 0)) if strikes else thread.reject(digest)


@pytest.mark.parametrize("strikes", [False, True])
async def test_what_one_agent_was_refused_waits_for_the_one_that_takes_over(strikes):
    office = Office()
    clerk = office.clerk(pay("a"), ToolCall("transfer_to_front"), approval="effects")
    model = ScriptedModel([ToolCall("transfer_to_clerk"), pay("a")])
    clerk.handoffs.append(front := Agent("front", model=model, tools=office.tools, handoffs=[clerk]))
    paused = await front.run("Pay", "u", thread_id="t")
    assert ((await refuse(front.thread("t", user_id="u"), paused, strikes)).status, office.log) == (
        "needs_approval",
        [],
    )


@pytest.mark.parametrize("strikes", [False, True])
async def test_what_a_worker_was_refused_waits_for_the_plan_that_is_running(strikes):
    office, job = Office(), "try:\n    clerk('Pay')\nexcept ToolError:\n    pass\npay('a')\nanswer(1)"
    paused = await office.run(job, "Paid.", workers=[office.clerk(pay("a"), "I could not.", approval="effects")])
    paused = await office.checked(refuse(office.thread, paused, strikes))
    assert (paused.status, office.log) == ("needs_approval", [])
    assert ((await office.approve(paused)).ok, office.log) == (True, ["pay a"])


@pytest.mark.parametrize("tries_again", [False, True])
async def test_a_turn_is_not_ok_if_a_worker_passes_over_a_rejected_list(tries_again):
    office = Office().having(tool(lambda: "unpaid", name="look", read_only=True))
    clerk = office.clerk(pay("a"), pay("b") if tries_again else ToolCall("look"), "That is all.")
    paused = await office.run("clerk('Pay')\nanswer('Paid')", workers=[clerk], approval="effects")
    result = await office.checked(office.thread.reject(paused.pending[0].digest))
    result = await office.approve(result) if tries_again else result
    assert result.ok == tries_again and "Rejected by a person" in result.warnings[0]


async def test_a_program_that_passes_over_a_worker_s_rejected_plan_is_not_ok_and_only_its_tools_wait():
    office, job = Office(), "try:\n    clerk('Pay')\nexcept ToolError:\n    pass\nbook('a')\nanswer('Paid')"
    script = ScriptedModel([Plan.from_code("pay('the bookkeeper')")])
    clerk = PlanAndExecuteAgent(name="clerk", model=script, tools=office.tools, plan_format="code", approval="plan")
    paused = await office.run(job, workers=[clerk])
    result = await office.checked(office.thread.reject(paused.pending[0].digest))
    assert (result.status, result.ok, office.log) == ("done", False, ["book a"])
    assert "Rejected by a person, and not made: clerk(" in result.warnings[0]


async def test_a_turn_replays_whose_policy_allowed_one_branch_and_forbade_the_next():
    def policy(calls, _):
        if len(calls) > 1:
            raise ValueError("one at most")
        return Require(approvers=0)

    async def node(run):
        await run.gather(run.call("pay", what="a"), run.call("pay", what="b"))

    office = Office()
    result = await office.run("Unused.", strategy=Strategy({"node": node}, {"node": "done"}), policy=policy)
    assert (result.status, office.log) == ("rejected", [])


async def test_a_strike_in_a_further_list_voids_what_an_earlier_list_had_in_that_place():
    office = Office()
    office.having(tool(lambda: "xy"[len(office.log) % 2], name="whose_turn", read_only=True))
    paused = await office.hire(approval="effects").ask(code="for ticket in 'abc':\n    mail(ticket, whose_turn())")
    further = await office.approve(paused)
    assert [each.args["what"] for each in further.pending[0].calls] == ["b", "c"]
    last = await office.approve(further, strike=keys(further, 1))
    assert (last.status, office.log) == ("needs_approval", ["mail a", "mail b"])


async def test_a_further_list_foresees_the_replies_that_equal_requests_will_get():
    job = "for n in 'ab':\n    book(write('Note', pay(n)))\n    mail(n, write('Thank'))"
    office = Office().hire("One.", "Two.", "Note.", approval="effects")
    further = await office.approve(await office.ask(code=job))
    assert "mail" not in [each.tool for each in further.pending[0].calls]


async def test_feedback_is_no_failure_that_undoes_approved_work():
    office = Office()
    office.having(office.effect("book", undo=lambda *_, **__: office.log.clear()))
    paused = await office.run("mail(book('hall').upper())", "mail('y')", approval="effects", on_error="undo")
    further = await office.approve(paused)
    result = await office.checked(office.thread.reject(further.pending[0].digest, feedback="Mail y instead."))
    assert (result.pending[0].calls[0].args["what"], office.log) == ("y", ["book hall"])


async def test_a_refusal_holds_for_a_plan_that_was_approved_before_it():
    office, job = Office(), "try:\n    clerk('Pay')\nexcept ToolError:\n    pay('a')"
    clerk = office.clerk(pay("a"), "I could not.", approval="effects")
    paused = await office.approve(await office.run(job, workers=[clerk], approval="plan"))
    assert ((await office.checked(refuse(office.thread, paused, False))).status, office.log) == ("needs_approval", [])


@pytest.mark.parametrize(
    ("then", "expected"), [("pay('a')", ("needs_approval", [])), ("mail('a')\nanswer(1)", ("done", ["mail a"]))]
)
async def test_feedback_on_a_workers_plan_refuses_only_the_tools_that_it_named(then, expected):
    office = Office()
    model = ScriptedModel([Plan.from_code("pay('a')"), "I did not pay."])
    inner = PlanAndExecuteAgent(name="inner", model=model, tools=office.tools, plan_format="code", approval="plan")
    paused = await office.run(f"inner('Pay')\n{then}", workers=[inner])
    result = await office.checked(office.thread.reject(paused.pending[0].digest, feedback="No, do not."))
    assert (result.status, office.log) == expected


async def test_another_items_payment_does_not_mend_a_rejected_one():
    office = Office().having(tool(lambda: "unpaid", name="look", read_only=True))
    clerk = office.clerk(pay("a"), ToolCall("look"), "Sorry.", pay("b"), "Paid.")
    paused = await office.run("for n in 'ab':\n    clerk(n)\nanswer('All paid')", workers=[clerk], approval="effects")
    result = await office.approve(await office.thread.reject(paused.pending[0].digest))
    assert (result.status, result.ok, office.log) == ("done", False, ["pay b"])


async def test_an_approved_batch_that_meets_a_limit_replays():
    due = ["w"]
    office = office_with(due)
    code = "pay('a')\nfor _ in due()[1:]:\n    due()\npay('b')"
    paused = await office.hire(approval="effects", limits=Limits(steps=4)).ask(code=code)
    due += "xy"
    result = await office.approve(paused)
    assert (result.stop_reason, office.log) == ("steps", ["pay a"])


async def test_a_strike_in_a_further_list_leaves_the_approval_of_a_row_that_has_moved():
    office = office_with(due := ["a", "b"]).hire(approval="effects")
    paused = await office.ask(code=PAY_ALL)
    due.insert(0, "new")
    further = await office.approve(paused)
    result = await office.approve(further, strike=keys(further, 0))
    assert (result.status, office.log) == ("done", ["pay a", "pay b"])


async def test_a_repeat_at_the_limit_of_steps_is_put_to_a_person():
    office = Office(failing=["pay a"])
    clerk = office.clerk(pay("a"), pay("a"), limits=Limits(steps=1))
    result = await clerk.run("Pay", "u", thread_id="t")
    assert (result.status, office.log) == ("in_doubt", ["pay a"])
    await assert_replays(clerk, result, "u")


async def test_a_search_does_not_take_an_action_for_done_whose_call_was_struck():
    office = Office()
    actions = [GOAPAction("pay_it", {}, {"paid": True}, run=office.clerk(pay("a"), "It was struck."))]
    strategy = GOAPPlanner(actions, GOAPGoal("settled", {"paid": True})).as_strategy({})
    paused = await office.run(strategy=strategy, approval="effects", plan_format="steps")
    assert (await office.approve(paused, strike=keys(paused, 0))).status == "stopped"


async def test_a_deploy_that_would_bring_back_a_dropped_step_is_refused():
    office, steps = Office(), plan(call("a", "pay", what="a"), call("b", "pay", what="b"))
    office.having(office.effect("mail", needs_approval=True))
    options = {"plan_format": "steps", "replan": "every_step"}
    paused = await office.run(steps, plan(call("c", "mail", what="c")), **options)
    office.having(office.effect("pay", sequential=False)).hire("Over.", store=office.agent.store, **options)
    with pytest.raises(ReplayError):
        await office.thread.approve(paused.pending[0].digest)
    assert office.log == ["pay a"]


async def test_a_repeat_that_one_person_allows_is_listed_again_and_marked():
    office = Office()
    office.having(office.effect("pay", identity=("what",))).hire(policy=lambda *_: Require(approvers=2))
    previews = {name: await office.ask(code="pay('a')", thread_id=name) for name in ("first", "t")}
    for name, paused in previews.items():
        for by in "xy":
            result = await office.agent.thread(name, user_id="u").approve(paused.pending[0].digest, by=by)
    result = await office.settle(result, retry=True, by="u")
    assert (office.log, result.pending[0].calls[0].repeats, "AGAIN" in result.response) == (["pay a"], True, True)
    await office.approve(result, by="x")
    assert ((await office.approve(result, by="y")).ok, office.log) == (True, ["pay a"] * 2)


async def test_a_call_that_another_turn_made_is_reused_with_the_arguments_that_were_sent():
    office = Office()
    office.having(office.effect("pay", identity=("what",), once="user")).hire(approval="effects")
    paused = await office.ask(code="pay('a', 'wrong')")
    await office.approve(paused, edits={keys(paused, 0)[0]: {"memo": "right"}})
    (reused,) = (await office.ask(code="pay('a', 'wrong')", thread_id="next")).calls
    assert (reused.status, reused.args["memo"]) == ("reused", "right")


async def test_a_repeat_that_is_settled_with_another_turns_result_is_not_counted_as_made():
    office = Office()
    office.having(office.effect("pay", identity=("what",))).hire()
    await office.ask(code="pay('a')", thread_id="first")
    assert (await office.settle(await office.ask(code="pay('a')"), output="r1")).calls[0].status == "reused"
