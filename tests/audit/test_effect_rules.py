"""The rules of lists, rehearsals, undo and programs. Each forgery has correct hashes."""

import copy
from typing import Annotated

import pytest
from pydantic import Field

from planner_core import Agent, InDoubtError, RefusedError, ToolCall, tool
from planner_core.testing import ScriptedModel
from tests.audit.journals import Accounts, Forgery, lines_of, office_lines, shared, verdict
from tests.audit.test_rules import change, change_args, move, remove, repeat
from tests.helpers import call, plan
from tests.machine.invoices import JOB

LIST, END = "plan.1/@1/preview.1", ("end", "")
FIRST, SECOND = "execute.1/s4/@1#0:3", "execute.1/s4/@1#1:3"
# An approved plan starts afresh, under new keys.
PAID, PAID_NEXT, TICKET = (f"execute.1-1/s4/@1#{path}" for path in ("0:3", "1:3", "2:5"))
CHAINED = 'receipt = pay("i0")\nseen = fetch("x")\nopen_ticket(receipt["id"])\nanswer(seen)'
REHEARSED = f"{LIST}/execute.1/s2/@1"


def drop(kind, key, field):
    return lambda forgery: forgery.body(kind, key).pop(field)


def entry(key, number):
    return change("intent", key, listed={"list": LIST, "entry": number})


def assert_breaks(lines, forge, why):
    assert verdict(lines).ok
    forgery = Forgery(lines)
    forge(forgery)
    assert why in (verdict(forgery.lines()).problem or "")


def replan_first(forgery):
    forgery.add("plan", "plan.2/@1", forgery.body("plan", "plan.1/@1"), before=("intent", PAID))


LISTS = [
    (drop("intent", PAID, "listed"), "is on no approved list"),
    (remove(("decision", LIST)), "has run already"),
    (change("decision", LIST, args={"iban": "X"}), "edits what cannot be edited"),
    (change("intent", PAID, listed={"list": "plan.1/@1/preview.2", "entry": 0}), "its list was not approved"),
    (change_args(PAID, iban="PT666"), "was approved"),
    (change_args(PAID, amount=True), "was approved"),
    (change("intent", PAID, tool="open_ticket"), "was approved"),
    (change("intent", PAID, owner="another_agent"), "was approved"),
    (repeat(PAID, "execute.1-1/s4/@1#9:3", END), "has been used already"),
    (move(("intent", PAID_NEXT), ("intent", PAID)), "out of its list's order"),
    (change("intent", PAID, lane="execute.1-1/s9"), "not in the lane that it names"),
    (entry(PAID, -1), "has no entry -1"),
    (entry(TICKET, 3), "has no entry 3"),
    (replan_first, "its list has lapsed"),
]


@pytest.mark.parametrize(("forge", "why"), LISTS, ids=[why for _, why in LISTS])
async def test_an_effect_must_be_on_an_approved_list(forge, why):
    assert_breaks(await shared(office_lines, JOB, count=3, approval="effects"), forge, why)


REHEARSALS = [
    (drop("intent", REHEARSED, "read_only"), "a rehearsal calls 'fetch', which is not read-only"),
    (drop("intent", REHEARSED, "rehearsal"), "whether it is a rehearsal's"),
    (change("intent", "execute.1-1/s1/@1", rehearsal=True, read_only=True), "whether it is a rehearsal's"),
    (change_args("execute.1-1/s3/@1", invoice="r-other"), "was approved"),
    (change("outcome", "execute.1-1/s1/@1", output={}), "a result that does not have it"),
]


@pytest.mark.parametrize(("forge", "why"), REHEARSALS, ids=[why for _, why in REHEARSALS])
async def test_a_rehearsal_only_reads_and_an_unknown_argument_is_the_result_that_was_named(forge, why):
    assert_breaks(await shared(office_lines, CHAINED, approval="effects"), forge, why)


async def test_an_argument_that_the_list_could_not_show_needs_another_list():
    lines = await office_lines('open_ticket(pay("i0")["id"].upper())\nanswer("ok")', approval="effects")

    def skip_the_second_list(forgery):
        remove(*((kind, "plan.1/@1/preview.2") for kind in ("ask", "decision")))(forgery)
        forgery.bodies("intent")[-1]["listed"] = {"list": LIST, "entry": 1}

    assert_breaks(lines, skip_the_second_list, "did not know one of its arguments")
    assert_breaks(lines, change("decision", "plan.1/@1/preview.2", approved=False), "its list was not approved")


async def test_a_worker_is_held_to_the_gate_of_its_caller():
    payer = Agent("payer", model=ScriptedModel([ToolCall("pay", {"invoice": "i0"}), "Paid."]), tools=Accounts().tools)
    lines = await office_lines('answer(payer("Pay i0"))', approval="effects", workers=[payer])
    assert_breaks(lines, lambda forgery: forgery.bodies("intent")[0].pop("listed"), "is on no approved list")


async def test_under_quarantine_a_call_that_waited_must_be_on_the_list():
    lines = await office_lines(JOB, count=3, quarantine=True)
    assert "only if the tool accepts it there: open_ticket(invoice), purchase_order(id)." in str(verdict(lines))
    assert_breaks(lines, drop("intent", PAID_NEXT, "listed"), "gives 'pay' untrusted data as 'invoice'")
    lines = await office_lines('answer(fetch(mail()["text"]))', quarantine=True)
    assert_breaks(lines, lambda forgery: forgery.bodies("intent")[-1]["args"].update(url="x"), "was approved")


async def test_another_attempt_is_the_same_call():
    office = Accounts('pay("i0")\nanswer("ok")', approval="effects", faults={"i0": InDoubtError("lost")})
    doubt = await office.approve(await office.run())
    await office.thread.settle(doubt.pending[0].id, retry=True)
    lines = await office.lines()
    assert_breaks(lines, lambda forgery: forgery.bodies("intent")[-1]["args"].update(amount=9), "differs from the")


PROGRAMS = [
    (change("intent", FIRST, tool="fetch"), "the program never names 'fetch'"),
    (change("intent", FIRST, tool="report"), "the program never names 'report'"),  # a word of a comment
    (change("intent", FIRST, line=4), "line 4 is not one that statement 's4' runs"),
    (repeat(FIRST, "execute.1/s9/@1", END), "has no step 's9'"),
    (repeat(FIRST, "execute.1/s4", END), "where statement 's4' makes no call"),
    (repeat(FIRST, "execute.1/s1/@7", END), "after a later statement has begun"),
]


@pytest.mark.parametrize(("forge", "why"), PROGRAMS, ids=[why for _, why in PROGRAMS])
async def test_a_programs_calls_belong_to_it(forge, why):
    assert_breaks(await shared(office_lines, JOB, count=3), forge, why)


async def test_a_program_waits_for_the_approval_of_its_plan():
    lines = await office_lines(JOB, count=3, approval="plan")
    assert_breaks(lines, change("decision", "approve.1/@1", approved=False), "before its plan was approved")


async def test_a_function_may_be_called_from_a_later_program():
    first = 'def settle(name):\n    return pay(name)\nprint("ready")'
    assert "1 made by the program in force" in str(verdict(await office_lines(first, 'answer(settle("i0"))')))


UNDO = "replan.1/@undo/@1"


UNDOS = [
    (repeat(UNDO, "replan.1/@undo/@9", END), "a second time"),
    (change("intent", UNDO, undoes=SECOND), "is not a finished effect"),
    (change("intent", UNDO, undoes="execute.1/s1/@2"), "is not a finished effect"),
    (change_args(UNDO, output={"id": "r-other"}), "does not have the tool, arguments and result"),
    (change("intent", UNDO, tool="pay"), "does not have the tool, arguments and result"),
    (lambda forgery: forgery.body("turn", "")["options"].update(on_error="stop"), "an undo that nobody asked for"),
]


@pytest.mark.parametrize(("forge", "why"), UNDOS, ids=[why for _, why in UNDOS])
async def test_an_undo_reverses_a_finished_effect_once(forge, why):
    assert_breaks(await shared(office_lines, JOB, on_error="undo", faults={"i1": ValueError("no")}), forge, why)


async def test_a_turn_that_undoes_is_held_to_the_turn_before_it():
    office = Accounts(JOB, count=2, faults={"refund i0": RefusedError("later")})
    await office.run()
    for _ in range(2):
        await office.thread.undo(by="manager")
    lines = await office.lines()
    assert "3 made to undo a finished call" in str(verdict(lines))

    def undo_again(forgery):
        first, second = forgery.bodies("turn")[1:]
        second["undo"] = copy.deepcopy(first["undo"])

    assert_breaks(lines, undo_again, "not an effect that the last turn left standing")
    assert_breaks(lines, lambda f: f.bodies("turn")[1]["undo"][0]["args"].update(amount=1), "left standing")
    assert_breaks(lines, drop("intent", "undo.1/@1", "undoes"), "in a turn that only undoes")


async def test_a_reused_call_had_a_result():
    lines = await office_lines('pay("i0")\npay("i0")\nanswer("ok")', pay={"identity": ("invoice",)})
    assert_breaks(lines, lambda forgery: forgery.bodies("reuse")[0].update(of="execute.1/s3"), "gave no result")


async def test_a_late_outcome_follows_a_pause_in_doubt():
    assert_breaks(await office_lines(JOB, count=1), change("outcome", FIRST, late=True), "was not paused in doubt")


@pytest.mark.parametrize(
    ("by", "note"),
    [("support", "The thread's owner approved"), (None, "has no name"), (" ", "has no name"), ("manager", None)],
)
async def test_an_approver_who_is_the_owner_or_has_no_name_is_noted(by, note):
    said = str(verdict(await office_lines(JOB, count=1, approval="effects", by=by)))
    assert [each for each in ("The thread's owner approved", "has no name") if each in said] == [note] * bool(note)


async def test_an_approvers_name_cannot_pass_for_a_note():
    office = Accounts('pay("i0", iban="PT1")\nanswer("ok")', "Paid.", pay={"needs_approval": True})
    paused = await office.run()
    await office.thread.approve(paused.pending[0].digest, by="eve\n- Fine", args={"invoice": "i0", "iban": "PT6"})
    notes = verdict(await office.lines()).notes
    assert notes[-1].endswith(r'"eve\n- Fine" edited pay: iban from "PT1" to "PT6"')


async def test_a_reference_may_be_escaped_within_sql_and_in_no_other_way():
    @tool(read_only=True)
    def query(sql: Annotated[str, Field(json_schema_extra={"contentMediaType": "application/sql"})]) -> str:
        return "O'Brien"

    steps = call("s1", "query", sql="select 1"), call("s2", "query", sql="select * from t where name = '{{s1}}'")
    lines = await lines_of([query], [plan(*steps), "Done."])
    assert Forgery(lines).bodies("intent")[1]["args"]["sql"].endswith("'O''Brien'")
    assert_breaks(lines, change_args("execute.1/s2", sql="select * from t where name = 'O''Neil'"), "does not follow")


@pytest.mark.parametrize(
    ("version", "name", "is_ok"), [(2, "O''Brien", True), (2, "O''Neil", False), (3, "O''Brien", False)]
)
async def test_before_format_3_a_reference_outside_quotes_was_sql(version, name, is_ok):
    @tool(read_only=True)
    def query(sql: str) -> dict:
        return {"column": "city", "name": "O'Brien"}

    steps = call("s1", "query", sql="select 1"), call("s2", "query", sql="select {{s1.column}} where n = '{{s1.name}}'")
    forgery = Forgery(await lines_of([query], [plan(*steps), "Done."]))
    forgery.body("intent", "execute.1/s2")["args"]["sql"] = f"select city where n = '{name}'"
    forgery.records[forgery.index("intent", "execute.1/s2")]["header"]["v"] = version
    assert verdict(forgery.lines()).ok == is_ok
