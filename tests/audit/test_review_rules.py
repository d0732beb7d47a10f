"""The rules of requirements, amendments and doubts. Each forgery has correct hashes."""

from datetime import date

import pytest

from planner_core import Require, tool
from planner_core.tools import calculator
from tests.audit.journals import (
    Accounts,
    Forgery,
    forgetful,
    left_behind,
    lines_of,
    office_lines,
    reviewed,
    shared,
    two_people,
    verdict,
)
from tests.audit.test_effect_rules import END, LIST, assert_breaks, drop
from tests.audit.test_rules import change, change_args, move, remove, repeat
from tests.helpers import call, plan

PAY_ONE = 'pay("i0")\nanswer("ok")'


def payment(item):
    return f"execute.1-1/s1/@1#{item}:2"


def vote(number, **fields):
    return lambda forgery: forgery.bodies("vote")[number].update(fields)


def without_vote(number):
    def forge(forgery):
        forgery.records.remove([record for record in forgery.records if record["header"]["kind"] == "vote"][number])

    return forge


def decide_late(forgery):
    forgery.records[forgery.index("decision", LIST)]["header"]["time"] += 2 * 86_400 + 61


def count_the_voided_vote(forgery):
    forgery.remove("decision", LIST)
    [record for record in forgery.records if record["header"]["kind"] == "vote"][1]["header"]["kind"] = "decision"


def use_entry(number, tool, **args):
    def forge(forgery):
        intent = {"tool": tool, "args": args, "idempotent": False, "line": 3, "listed": {"list": LIST, "entry": number}}
        forgery.add("intent", "execute.1-1/s1/@1#1:9", intent, before=("intent", payment(2)))

    return forge


REVIEWS = [
    (count_the_voided_vote, "asks for 2 different approvers, and there were 1"),
    (change("decision", LIST, by=" BO "), "asks for 2 different approvers, and there were 1"),
    (change("decision", LIST, by="Support"), "the requester approves"),
    (change("decision", LIST, by=None), "it has no name"),
    (change("decision", LIST, by=None, policy=True), "the policy asked for a person"),
    (decide_late, "had expired"),
    (drop("ask", LIST, "require"), "lacks what the policy requires"),
    (change("ask", LIST, forbidden="Too much."), "approves what the policy forbids"),
    (without_vote(1), "not that of what was asked"),
    (vote(1, strike=[3]), "not that of what was asked"),
    (repeat(LIST, LIST, ("intent", payment(0)), "vote"), "on what has been decided"),
    (use_entry(2, "pay", invoice="i1", amount=100, iban=""), "entry 2 of its list was struck"),
    (use_entry(3, "open_ticket", invoice="i1"), "an earlier call of its item was struck"),
    (change("outcome", payment(1), struck={"list": LIST, "entry": 4}), "and nobody did"),
    (change_args(payment(2), amount=100), "was approved"),
    (without_vote(2), "asks for 2 different approvers, and there were 1"),
    (change("retry", payment(0), by="ann"), "asks for 2 different approvers, and there were 1"),
    (change("retry", payment(0), by="support"), "the requester approves"),
    (remove(("retry", payment(0))), "nobody chose to retry"),
]


@pytest.mark.parametrize(("forge", "why"), REVIEWS, ids=[why for _, why in REVIEWS])
async def test_an_effect_has_what_its_requirement_asked_for(forge, why):
    assert_breaks(await shared(reviewed), forge, why)


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (PAY_ONE, {"pay": {"needs_approval": True}}),
        ('open_ticket(pay("i0")["id"])\nanswer("ok")', {}),
        ('pay(mail()["text"])\nanswer("ok")', {"quarantine": True}),
    ],
    ids=["guarded", "unknown", "untrusted"],
)
async def test_the_policy_alone_cannot_release_a_call_that_needs_a_person(program, options):
    def unasked(forgery):
        forgery.body("ask", LIST)["require"]["approvers"] = 0
        forgery.body("decision", LIST).update(by=None, policy=True)

    lines = await office_lines(program, policy=lambda calls, context: Require(approvers=0), **options)
    assert_breaks(lines, unasked, "guarded, unknown or untrusted")


async def test_what_the_policy_allows_is_noted_and_an_expired_list_releases_nothing():
    allowed = await office_lines(PAY_ONE, policy=lambda calls, context: Require(approvers=0))
    assert "The policy approved a list, and no person" in str(verdict(allowed))
    office = Accounts(PAY_ONE, policy=two_people)
    await office.run()
    await office.options["clock"].sleep(3 * 86_400)
    (item,) = (await office.thread.resume()).pending
    for by in ("ann", "bo"):
        await office.thread.approve(item.digest, by=by)
    assert_breaks(await office.lines(), lambda f: f.bodies("intent")[0]["listed"].update(list=LIST), "was not approved")


async def test_an_entry_may_be_passed_over_and_only_lanes_may_overtake():
    lines = await office_lines('pay("i0")\npay("i1")\nanswer("ok")', approval="effects")
    forgery = Forgery(lines)
    remove(("intent", "execute.1-1/s1/@1"), ("outcome", "execute.1-1/s1/@1"))(forgery)
    assert verdict(forgery.lines()).ok

    loop = 'for name in ["i0", "i1"]:\n    pay(name)\n    pay(name, 2)\nanswer("ok")'
    lines = await office_lines(loop, approval="effects", pay={"parallel": 2})
    first, second, next_item = (f"execute.1-1/s1/@1#{path}" for path in ("0:2", "0:3", "1:2"))
    forgery = Forgery(lines)
    forgery.move(("intent", next_item), before=("intent", first))
    assert verdict(forgery.lines()).ok
    forgery.body("intent", first).pop("lane")
    assert "out of its list's order" in verdict(forgery.lines()).problem
    assert_breaks(lines, move(("intent", second), ("intent", first)), "out of its list's order")


async def test_a_text_that_joins_a_result_is_held_to_the_form_that_was_shown():
    lines = await office_lines(
        """receipt = pay("i0")\nopen_ticket(f"Paid: {receipt['id']}")\nanswer("ok")""", approval="effects"
    )
    assert len(Forgery(lines).bodies("ask")) == 1
    assert_breaks(
        lines, lambda forgery: forgery.bodies("intent")[-1]["args"].update(invoice="Due: r-i0"), "was approved"
    )


async def test_an_edit_needs_a_person_and_a_conversion_is_noted():
    assert_breaks(await office_lines(PAY_ONE), change("intent", "execute.1/s1/@1", changes={"amount": 9}), "no person")

    @tool
    def book(day: date, seats: int, room: str = "any") -> None: ...

    for seats, is_noted in ((2, False), ("2", True)):
        lines = await lines_of([book], [plan(call("s1", "book", day="2026-03-06", seats=seats)), "Booked."])
        assert ("validation changed a value" in str(verdict(lines))) == is_noted


async def test_only_a_call_that_was_left_behind_is_settled_after_its_turn():
    lines = await left_behind(forgetful())
    assert_breaks(lines, lambda f: f.body("settled", "").update(key="execute.1/s9/@1"), "was not left in doubt")
    assert_breaks(lines, remove(("settled", "")), "follows the end")
    assert_breaks(lines, repeat("", "", END, "settled"), "was not left in doubt")


async def test_a_call_that_is_settled_after_its_turn_can_be_undone():
    office = forgetful()
    await office.run()
    (lost,) = (await office.thread.cancel()).pending
    await office.thread.settle(lost.id, output={"id": "r-i0"})
    await office.thread.undo()
    assert_breaks(
        await office.lines(), lambda f: f.bodies("settled")[0].update(outcome={"error": "no"}), "left standing"
    )


async def test_a_reference_in_arithmetic_is_one_operand():
    steps = call("s1", "calculator", expression="1 - 3"), call("s2", "calculator", expression="{{s1}} ** 2")
    lines = await lines_of([calculator], [plan(*steps), "Four."])
    assert Forgery(lines).bodies("intent")[1]["args"]["expression"] == "(-2) ** 2"
    assert_breaks(lines, change_args("execute.1/s2", expression="(2) ** 2"), "does not follow")
