"""What happens to an effect: its four endings, the ledger's rules, one set of arguments, and one order."""

import asyncio
import datetime
import subprocess
import uuid
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, field_validator

from planner_core import (
    Agent,
    ApprovalError,
    Clock,
    ConfigError,
    InDoubtError,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    RefusedError,
    Step,
    ThreadBusyError,
    Tool,
    ToolCall,
    ToolContext,
    tool,
)
from planner_core.runtime import ledger
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan
from tests.machine.office import Office, pay

# The ledger.


@pytest.mark.parametrize("comment", ["", "# Open it for the guest in the lobby\n"])
async def test_a_plan_that_ends_in_the_middle_of_the_trail_fails_whatever_its_comments(comment):
    office = Office()
    first, second = "door('open')\ndoor('closed')\nbroken()", f"{comment}door('open')\nanswer('Open')"
    result = await office.run(first, second, "I could not.")
    assert (result.ok, result.response, office.log) == (False, "I could not.", ["door open", "door closed"])
    assert "again(...)" in office.told


async def test_with_again_the_door_is_opened():
    office = Office()
    result = await office.run("door('open')\ndoor('closed')\nbroken()", "again(door('open'))\nanswer(1)")
    assert (result.ok, office.log) == (True, ["door open", "door closed", "door open"])


async def test_a_step_that_is_restated_under_its_id_does_not_hide_a_later_effect():
    office, opening = Office(), call("a", "door", what="open")
    first = plan(opening, call("b", "door", what="closed"), call("c", "broken"))
    result = await office.run(first, plan(opening, call("d", "mail", what="come in")), "No.", plan_format="steps")
    assert (result.ok, office.log) == (False, ["door open", "door closed"])


async def test_an_idempotent_effect_ends_the_chance_to_retrace():
    office = Office()
    office.having(office.effect("release", idempotent=True))
    plans = "book('A')\nbroken()", "release('A')\nbook('A')", "release('A')\nagain(book('A'))\nanswer(1)"
    result = await office.run(*plans)
    assert (result.ok, office.log) == (True, ["book A", "release A", "book A"])


@pytest.mark.parametrize("replan", ["for n in '123':\n    clerk(f'Settle bill {n}')", "for n in '123':\n    pay(n)"])
async def test_the_trail_is_retraced_through_workers(replan):
    office = Office(refused=["pay 3"])
    clerk = office.clerk(*[reply for n in "123123" for reply in (pay(n), "Done.")])
    result = await office.run("for n in '123':\n    clerk(f'Pay invoice {n}')", f"{replan}\nanswer(1)", workers=[clerk])
    assert (result.ok, office.log) == (True, ["pay 1", "pay 2", "pay 3"])
    assert result.warnings[0].startswith("Already done, and so not made again: pay(")


async def test_a_worker_that_pays_and_apologises_is_not_let_pay_again():
    office = Office()
    clerk = office.clerk(pay("7"), "Sorry, I could not finish", pay("7"), "Paid.")
    paused = await office.run("print(clerk('Pay 7'))", "answer(clerk('Try again'))", workers=[clerk])
    assert (paused.status, office.log) == ("in_doubt", ["pay 7"])
    assert ((await office.settle(paused, output="r1")).ok, office.log) == (True, ["pay 7"])


async def test_nor_by_a_tool_loop_that_asks_it_again():
    office = Office()
    clerk = office.clerk(pay("7"), "Sorry, I could not finish", pay("7"))
    asking = [ToolCall("clerk", {"task": task}) for task in ("Pay 7", "Try again")]
    result = await Agent(model=ScriptedModel(asking), agents_as_tool=[clerk]).run("go")
    assert (result.status, office.log) == ("in_doubt", ["pay 7"])


async def test_a_call_that_is_also_an_unmended_refusal_is_not_reused():
    refunds = []

    def refund(to: str) -> None:
        if len(refunds) == 1:
            raise RefusedError("too soon")
        refunds.append(to)

    office = Office().having(refund)
    result = await office.run(
        "for to in 'aab':\n    refund(to)", "for to in 'ab':\n    refund(to)\nanswer('All')", "No."
    )
    assert (result.ok, refunds, "was done already" in office.told) == (False, ["a"], True)


@pytest.mark.parametrize("plan_format", ["code", "steps"])
async def test_a_repeat_after_a_plan_that_did_not_fail_needs_again(plan_format):
    jobs = iter("ab")
    office = Office().having(tool(lambda: next(jobs), name="take_job"))
    plans = ["print(take_job())", "print(take_job())", "print(again(take_job()))"]
    if plan_format == "steps":
        plans = [plan(Step(id=name, tool="take_job", args={}, again=name == "c")) for name in "abc"]
    result = await office.run(*plans, "Done.", plan_format=plan_format)
    assert [(each.status, each.output) for each in result.calls] == [("done", "a"), ("failed", None), ("done", "b")]
    assert result.ok and 'gave "a"' in result.calls[1].error


@pytest.mark.parametrize("memo", ["march", " March", "MAR CH"])
async def test_letter_case_and_spacing_make_no_new_payment_and_no_except_helps(memo):
    office = Office()
    second = f"try:\n    pay('7', {memo!r})\nexcept Exception:\n    mail('oops')\nanswer(1)"
    result = await office.run("pay('7', 'March')\nbroken()", second, "Paid already.")
    assert (result.response, office.log) == ("Paid already.", ["pay 7"])


async def test_an_amount_is_the_same_in_any_spelling():
    paid = []

    def wire(amount: Decimal) -> None:
        paid.append(amount)

    await Office().having(wire).run("wire('10.0')\nbroken()", "wire('10.00')", "Paid.")
    assert paid == [10]


async def test_look_ups_between_reused_effects_get_their_recorded_results():
    office, owed = Office(), {"A": "10", "B": "20"}
    office.having(tool(lambda: owed[office.log[-1][-1]], name="owed", read_only=True, trusted=True))
    selecting = "door('A')\nsum_a = owed()\ndoor('B')\n"
    await office.run(selecting + "broken()", selecting + "pay(sum_a)\nanswer(1)")
    assert office.log == ["door A", "door B", "pay 10"]


async def test_retracing_takes_a_constant_amount_of_work_for_each_call(monkeypatch):
    forms, counts = ledger.forms, []
    monkeypatch.setattr(ledger, "forms", lambda *given: counts.append(1) or forms(*given))
    for size in (50, 500):
        loop, office = f"for _ in range({size}):\n    pay('7')\n", Office()
        counts.clear()
        await office.hire(loop + "broken()", loop + "answer(1)").agent.run("go")
        assert len(office.log) == size and len(counts) < 8 * size


# Endings.


@pytest.mark.parametrize(
    "error",
    [
        ValueError("Expecting value: line 1 column 1 (char 0)"),
        RuntimeError("bank said 504"),
        subprocess.CalledProcessError(-9, "pay"),
        type("RpcError", (Exception,), {})("DEADLINE_EXCEEDED"),
        type("BulkWriteError", (Exception,), {})("write concern"),
        type("MaxRetryError", (Exception,), {})("too many 504 error responses"),
        type("NotFound", (Exception,), {"status_code": 404})(),
        type("IdempotencyError", (Exception,), {"http_status": 409})(),
        ConnectionRefusedError(),
    ],
)
@pytest.mark.parametrize("plans", [["wire()", "wire()"], ["try:\n    wire()\nexcept Exception:\n    wire()"]])
async def test_an_unknown_error_may_have_acted_so_the_same_call_is_put_to_a_person(error, plans):
    sent = []

    def wire() -> None:
        sent.append(1)
        raise error

    paused = await Office().having(wire).run(*plans)
    assert (paused.status, sent) == ("in_doubt", [1])
    assert all(cure in paused.response for cure in ("read_only", "idempotent", "RefusedError", "find"))


async def test_a_corrected_call_needs_no_person():
    office = Office(failing=["pay 7"])
    result = await office.run("pay('7')", "pay('inv-7')\nanswer(1)")
    assert (result.ok, office.log) == (True, ["pay 7", "pay inv-7"])


@pytest.mark.parametrize("result", [{"error": "not logged in"}, "Error: too late", {"ok": False}, {"success": False}])
@pytest.mark.parametrize("is_declared", [False, True])
async def test_a_result_that_reports_an_error_is_a_failure(result, is_declared):
    results = iter([result, "cancelled"])
    cancel = tool(lambda: next(results), name="cancel", refused_if=(lambda it: it == result) if is_declared else None)
    ended = await Office().having(cancel).run(*["cancel()\nanswer('Cancelled')"] * 2)
    assert [each.status for each in ended.calls] == ["failed", "done" if is_declared else "in_doubt"]


async def test_a_look_ups_result_is_data_unless_it_declares_otherwise():
    log = tool(lambda: "Error: disk full", name="log", read_only=True)
    user = tool(
        lambda: "Error: no such user", name="user", read_only=True, refused_if=lambda it: it.startswith("Error")
    )
    result = await Office().having(log, user).run("try:\n    user()\nexcept Exception:\n    answer(log())")
    assert (result.ok, result.response) == (True, "Error: disk full")


@pytest.mark.parametrize("by_worker", [False, True])
async def test_a_turn_that_passed_over_a_declined_payment_is_not_ok(by_worker):
    office = Office(refused=["pay 1"])
    worker = PlanAndExecuteAgent(name="clerk", model=ScriptedModel([Plan.from_code(code := (
        "for n in '12':\n    try:\n        pay(n)\n    except Exception:\n        pass\nanswer('All paid')"
    ))]), tools=office.tools, plan_format="code")  # fmt: skip
    result = await office.run("answer(clerk('Pay'))" if by_worker else code, workers=[worker])
    assert (result.status, result.response, result.ok) == ("done", "All paid", False)


async def test_in_a_tool_loop_a_later_success_of_the_tool_mends_a_failure_with_a_warning():
    result = await Office(refused=["pay 7"]).clerk(pay("7"), pay("inv-7"), "Paid.").run("go")
    assert result.ok and "was not made later with these arguments" in result.warnings[0]


async def test_an_idempotent_effect_is_listed_as_one():
    office = Office()
    office.having(office.effect("delete_file", idempotent=True)).hire()
    result = await office.ask(code="delete_file('a')\nbroken()")
    assert "Calls with side effects:\n- delete_file(" in result.response


@pytest.mark.parametrize(
    "found", ["r-9", None, KeyError(), [], "[ ]", "null", {"count": 0}, {"object": "list", "data": []}]
)
@pytest.mark.parametrize("error", [TimeoutError, ValueError])
async def test_find_settles_a_doubt_only_with_what_it_finds(found, error):
    keys = []

    def find(context, invoice):
        assert (context.idempotency_key, invoice) == (keys[0], 7)
        if isinstance(found, Exception):
            raise found
        return found

    @tool(find=find)
    def wire(invoice: int, context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        raise error

    result = await Office().having(wire).run(*["answer(wire(7))"] * 2)
    assert len(keys) == 1
    assert (result.ok, result.response) == (True, "r-9") if found == "r-9" else result.status == "in_doubt"


# Idempotency keys.


class Calendar(Clock):
    days = 0

    def time(self):
        return super().time() + self.days * 86_400

    async def sleep(self, seconds):
        pass


def card(*faults, **options):
    """It charges once for each key, and then meets its next fault."""
    charges, faults = {}, list(faults)

    @tool(idempotent=True, **options)
    async def charge(amount: int, context: ToolContext) -> str:
        charges.setdefault(context.idempotency_key, amount)
        if faults and (fault := faults.pop(0)):
            raise fault
        return "charged"

    return Office().having(charge), charges


@pytest.mark.parametrize(
    "faults", [[TimeoutError()] * 3, [InDoubtError()] * 3, [TimeoutError(), *[RefusedError()] * 2]]
)
async def test_a_keyed_call_whose_reply_stays_lost_is_in_doubt(faults):
    office, charges = card(*faults, retries=2)
    result = await office.run("try:\n    charge(10)\nexcept Exception:\n    answer('declined')", clock=Calendar())
    assert (result.status, len(charges)) == ("in_doubt", 1)


@pytest.mark.parametrize(
    ("faults", "plans", "count"),
    [
        ([], ["print(charge(10))", "charge(10)"], 1),
        ([ValueError()], ["charge(10)", "charge('10')"], 1),
        ([], ["print(charge(10))", "again(charge(10))"], 2),
        ([], ["print(charge(10))", "charge(10)\ncharge(10)"], 2),
        ([], ["charge(10)\ncharge(10)"], 2),
    ],
)
async def test_a_repeat_in_later_work_has_the_same_key(faults, plans, count):
    office, charges = card(*faults)
    assert ((await office.run(*plans, "Done.")).ok, len(charges)) == (True, count)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(("days", "status"), [(0, "done"), (3, "in_doubt")])
async def test_a_keyed_call_is_sent_again_unasked_for_a_day_at_most(days, status):
    (office, charges), clock = card(Killed()), Calendar()
    with pytest.raises(Killed):
        await office.hire(clock=clock).ask(code="charge(10)")
    clock.days = days
    assert ((await office.checked(office.thread.resume())).status, len(charges)) == (status, 1)


# Across turns.


async def test_a_request_that_is_sent_again_after_a_stop_pauses():
    office = Office(refused=["pay 2"]).hire()
    assert (await office.ask(code="pay('1')\npay('2')")).status == "stopped"
    paused = await office.ask(code="pay('1')\npay('2')")
    assert (paused.status, office.log) == ("in_doubt", ["pay 1"])
    assert ((await office.settle(paused, output="r1")).ok, office.log) == (True, ["pay 1", "pay 2"])
    assert (await office.ask(code="pay('1')")).ok, "a turn that is done ends the matter"


async def test_nobody_can_say_again_for_an_earlier_turns_effect():
    office = Office().hire()
    await office.ask(code="pay('1')\nbroken()")
    assert ((await office.ask(code="again(pay('1'))")).status, office.log) == ("in_doubt", ["pay 1"])


def losing(**options):
    sent = []

    @tool(**options)
    def wire(invoice: int) -> str:
        sent.append(invoice)
        raise TimeoutError

    return Office().having(wire).hire(), sent


@pytest.mark.parametrize("later_turns", [0, 2])
async def test_a_lost_call_of_a_cancelled_turn_is_kept_found_and_settled(later_turns):
    office, sent = losing()
    await office.ask(code="wire(7)\nmail('paid')")
    with pytest.raises(ThreadBusyError, match="cancel"):
        await office.thread.delete()
    result = await office.thread.cancel()
    for _ in range(later_turns):
        result = await office.ask(code="answer(1)")
    assert await office.agent.prune(timedelta(0)) == 0
    assert [info.thread_id for info in await office.agent.threads(status="in_doubt")] == ["t"]
    with pytest.raises(ApprovalError, match="output="):
        await office.thread.settle(result.pending[0].id, retry=True)
    history = await office.thread.history()
    settled = await office.settle(result, output="r1", by="ops")
    assert (settled.pending, settled.status, sent, office.log) == ([], result.status, [7], [])
    assert await office.thread.history() == history
    assert (await office.agent.threads(status="in_doubt"), await office.agent.prune(timedelta(0))) == ([], 1)


@pytest.mark.parametrize(("verdict", "count"), [({"error": "It never arrived."}, 2), ({"output": "r1"}, 1), (None, 1)])
async def test_only_a_persons_word_lets_a_lost_call_be_made_in_the_next_turn(verdict, count):
    office, sent = losing()
    await office.ask(code="wire(7)")
    cancelled = await office.thread.cancel()
    if verdict:
        await office.settle(cancelled, **verdict)
    assert ((await office.ask(code="wire(7)")).status, len(sent)) == ("in_doubt", count)


async def test_a_settlement_names_one_attempt():
    office, sent = losing()
    first = await office.ask(code="wire(7)")
    await office.settle(first, retry=True)
    with pytest.raises(ApprovalError, match="does not name"):
        await office.thread.settle(first.pending[0].id, retry=True)
    assert sent == [7, 7]


@pytest.mark.parametrize("change", [{"request": "other"}, {"code": "pay('2')"}, {"inputs": {"n": "2"}}])
async def test_a_turn_id_names_one_request(change):
    office, first = Office().hire(), {"request": "go", "code": "pay(n)", "inputs": {"n": "1"}, "turn_id": "a"}
    assert await office.ask(**first) == await office.ask(**first)
    with pytest.raises(ConfigError, match="was used with another"):
        await office.ask(**first | change)
    assert office.log == ["pay 1"]


async def test_a_decision_goes_only_through_the_same_agent_with_its_deps():
    office, store = Office(), MemoryStore()
    sandbox, live = (PlanAndExecuteAgent(name=n, tools=office.tools, store=store, approval="effects") for n in "ab")
    await sandbox.run("go", "u", thread_id="t", plan=Plan.from_code("pay('7')"), deps="bank")
    for agent, deps, why in ((live, "bank", "agent 'a' began"), (sandbox, None, "began with deps")):
        with pytest.raises(ApprovalError, match=why):
            await agent.run("yes", "u", thread_id="t", deps=deps)
    assert office.log == []
    assert (await sandbox.run("yes", "u", thread_id="t", deps="bank")).ok


# Identity.


async def week(office, user, thread, code="answer(pay('7'))"):
    return await office.agent.run("go", user, thread_id=thread, plan=Plan.from_code(code))


def with_identity(once, **faults):
    office = Office(**faults)
    return office.having(
        office.effect("pay", identity=("what",), once=once, undo=lambda output, what, memo: None)
    ).hire()


@pytest.mark.parametrize(
    ("once", "user", "status"),
    [
        (None, "u", "in_doubt"),
        (None, "v", "done"),
        ("turn", "u", "done"),
        ("user", "u", "reused"),
        ("user", "v", "done"),
        ("store", "u", "reused"),
        ("store", "v", "failed"),
    ],
)
async def test_how_far_an_identity_reaches(once, user, status):
    office = with_identity(once)
    await week(office, "u", "first")
    second = await week(office, user, "second")
    assert (second.calls[0].status, len(office.log)) == (status, 1 + (status == "done"))
    assert second.response == "r1" if status == "reused" else "r1" not in second.response or user == "u"
    assert status != "in_doubt" or "once='user'" in second.response
    assert [info.thread_id for info in await office.agent.threads()] == ["second", "first"]


@pytest.mark.parametrize("code", ["pay('7', 'reworded')", "again(pay('7', 'reworded'))"])
async def test_other_arguments_under_one_identity_fail(code):
    office = with_identity("user")
    await week(office, "u", "first")
    assert ((await week(office, "u", "second", code)).calls[0].status, office.log) == ("failed", ["pay 7"])


@pytest.mark.parametrize("ending", ["done", "refused", "undone"])
async def test_a_claim_outlives_its_thread_unless_it_was_freed(ending):
    office = with_identity("user", refused=["pay 7"] * (ending == "refused"))
    await week(office, "u", "t")
    if ending == "undone":
        await office.thread.undo()
    await office.thread.delete()
    assert (await week(office, "u", "second")).calls[0].status == ("failed" if ending == "done" else "done")


async def test_a_repeat_of_a_call_that_is_under_way_is_a_doubt():
    started, bank = asyncio.Event(), asyncio.Event()

    @tool(identity=("what",), once="user")
    async def pay(what: str) -> str:
        started.set()
        await bank.wait()
        return "r1"

    office = Office().having(pay).hire()
    first = asyncio.create_task(week(office, "u", "first"))
    await started.wait()
    assert (await week(office, "u", "second")).status == "in_doubt"
    bank.set()
    assert (await first).ok


# One set of arguments.


class Booking(BaseModel):
    room: str
    ref: str = Field(default_factory=lambda: uuid.uuid4().hex)


@pytest.mark.parametrize("identity", [(), ("booking",)])
async def test_a_generated_value_is_kept_from_the_list_to_the_undo_and_tells_no_repeat_apart(identity):
    refs = []

    @tool(identity=identity, undo=lambda output, booking: refs.append(booking.ref))
    def reserve(booking: Booking) -> None:
        refs.append(booking.ref)

    office, code = Office().having(reserve), "reserve({'room': 'A'})\n"
    paused = await office.run(code + "broken()", code + "answer(1)", approval="effects")
    result = await office.approve(paused)
    assert result.ok and (await office.thread.undo()).ok
    assert refs == [paused.pending[0].calls[0].args["booking"]["ref"]] * 2
    assert next(it for it in result.calls if it.tool == "reserve").args == {"booking": {"room": "A", "ref": refs[0]}}


class Payment(BaseModel):
    amount: int
    currency: str = "USD"


def wire(payment: Payment, on: datetime.datetime | None = None) -> None:
    raise AssertionError


RAW = {"properties": {"payment": {"type": "object", "properties": {"amount": {}, "currency": {"default": "USD"}}}}}


@pytest.mark.parametrize(
    ("made", "args", "fault"),
    [
        (tool(wire), {"payment": {"amount": 5000, "ccy": "JPY"}}, "payment.ccy: no such field"),
        (Tool("wire", "", RAW, wire), {"payment": {"amount": 5000, "ccy": "JPY"}}, "payment.ccy: no such field"),
        (tool(wire), {"payment": {"amount": True}}, "payment.amount: must be"),
        (tool(wire), {"payment": {"amount": 1}, "on": "20260305"}, "on: must be a datetime as ISO text"),
        (tool(wire), {"payment": {"amount": 1}, "on": 20260305}, "on: must be a datetime as ISO text"),
    ],
)
async def test_an_argument_that_would_be_dropped_or_misread_is_refused(made, args, fault):
    result = await Office().having(made).hire().ask(code="wire(**given)", inputs={"given": args})
    assert result.calls[0].status == "failed" and fault in result.calls[0].error


@pytest.mark.parametrize("parameters", [None, {"properties": {"amount": {"type": "integer", "default": 5000}}}])
async def test_the_guard_and_the_approver_see_the_defaults(parameters):
    guard = {"needs_approval": lambda args, context: args["amount"] > 100}
    office = Office().having(Tool("refund", "", parameters, lambda amount=5000: amount, **guard)).hire()
    paused = await office.ask(code="answer(refund())")
    assert paused.pending[0].args == {"amount": 5000}
    assert (await office.approve(paused)).output == 5000


async def test_results_show_what_was_sent():
    result = await Office().hire().ask(code="pay(1001)")
    assert result.calls[0].args == {"what": "1001", "memo": ""}


async def test_a_validator_converts_once_for_the_tool_a_retry_and_the_undo():
    class Cents(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def from_dollars(cls, amount):
            return amount * 100

    seen = []

    @tool(undo=lambda output, sum: seen.append(sum.amount))
    def send(sum: Cents) -> None:
        seen.append(sum.amount)
        if len(seen) == 1:
            raise TimeoutError

    office = Office().having(send).hire(approval="effects")
    await office.settle(await office.approve(await office.ask(code="send({'amount': 5})")), retry=True)
    await office.thread.undo()
    assert seen == [500] * 3


async def test_a_retry_gets_the_recorded_arguments():
    seen = []

    @tool(idempotent=True, retries=1)
    def notify(names: list[str]) -> None:
        seen.append(list(names))
        if names.pop() and len(seen) == 1:
            raise ValueError

    result = await Office().having(notify).hire(clock=Calendar()).ask(code="notify(['a', 'b'])")
    assert seen == [["a", "b"]] * 2 == [result.calls[0].args["names"]] * 2


# One order, and limits.


async def test_a_step_after_an_effect_waits_for_it():
    account = {"balance": 100}

    @tool(needs_approval=True)
    def spend(amount: int) -> None:
        account["balance"] -= amount

    office = Office().having(spend, tool(lambda: account["balance"], name="balance", read_only=True))
    steps = plan(call("s1", "spend", amount=60), call("s2", "balance"), call("s3", "pay", what="{{s2}}"))
    await office.approve(await office.run(steps, "Done.", plan_format="steps"))
    assert office.log == ["pay 40"]


async def test_idempotent_effects_keep_their_order():
    statuses = []

    @tool(idempotent=True)
    async def set_status(status: str) -> None:
        await asyncio.sleep(0.01 * (status == "maintenance"))
        statuses.append(status)

    steps = plan(call("a", "set_status", status="maintenance"), call("b", "set_status", status="live"))
    await Office().having(set_status).run(steps, "Done.", plan_format="steps")
    assert statuses == ["maintenance", "live"]


async def test_a_spent_limit_undoes_too():
    office = Office()
    office.having(office.effect("pay", undo=lambda output, what, memo: office.log.remove(f"pay {what}")))
    result = await office.hire(on_error="undo", limits=Limits(steps=2)).ask(code="for n in '123':\n    pay(n)")
    assert (result.stop_reason, office.log, "Undone:" in result.response) == ("steps", [], True)


async def test_a_workers_own_limits_hold():
    office = Office()
    clerk = office.clerk(*map(pay, "abcdefgh"), limits=Limits(steps=2))
    result = await office.run("clerk('Pay all')", "It stopped.", workers=[clerk])
    assert (result.ok, office.log, "steps=2" in office.told) == (False, ["pay a", "pay b"], True)


async def test_a_call_that_waits_on_anothers_doubt_replays():
    async def pay(invoice: int, memo: str) -> None:
        raise InDoubtError("the line dropped")

    steps = [Step(id=memo, tool="pay", args={"invoice": 7, "memo": memo}) for memo in "ab"]
    result = (
        await Office()
        .having(tool(pay, identity=("invoice",), sequential=False))
        .run(Plan(steps=steps), plan_format="steps")
    )
    assert [step.status for step in result.steps] == ["in_doubt", "waiting"]


PRICES = {"lamp": 40, "desk": 200}
FIRST_JOBS = [  # plain functions with no options, and programs as a model would send them
    (["answer(price('lamp'))"], []),
    (["answer(price('lamp') + price('lamp'))"], []),
    (["print(price('lamp'))", "answer(price('desk'))"], []),
    (["p = price('lamp')\nprint(p)", "order('lamp', p)\nanswer('ok')"], ["lamp"]),
    (["answer(price('Lamps'))", "answer(price('lamp'))"], []),
    (["order('sofa', 1)", "order('desk', 200)\nanswer('ok')"], ["desk"]),
    (["order('lamp', 'cheap')", "order('lamp', 40)\nanswer('ok')"], ["lamp"]),
    (["order('lamp', 40)\norder('sofa', 1)", "order('lamp', 40)\norder('desk', 200)\nanswer('ok')"], ["lamp", "desk"]),
    (["order('lamp', 40)\norder('sofa', 1)", "order('desk', 200)\nanswer('ok')"], ["lamp", "desk"]),
    (["order('lamp', price('lamp'))\n1 / 0", "order('lamp', price('lamp'))\nanswer('ok')"], ["lamp"]),
    (["for it in ['lamp', 'lamp']:\n    order(it, price(it))\nanswer('ok')"], ["lamp", "lamp"]),
    (["print(price('lamp'))", "answer(price('lamp'))", "answer(40)"], []),
]


@pytest.mark.parametrize(("programs", "expected"), FIRST_JOBS)
async def test_a_newcomers_plain_functions_never_pause(programs, expected):
    ordered = []

    def price(item: str) -> int:
        return PRICES[item]

    def order(item: str, amount: float) -> str:
        PRICES[item]
        ordered.append(item)
        return "ordered"

    result = await Office().having(price, order).run(*programs)
    assert (result.status, result.ok, ordered) == ("done", True, expected)


async def test_a_job_that_is_sent_again_after_one_item_failed_does_not_pay_the_others_twice():
    office, job = Office(refused=["pay b"]).hire(on_error="skip"), "for n in 'abc':\n    pay(n)\nanswer(1)"
    first, second = await office.ask(code=job), await office.ask(code=job)
    assert (first.status, first.ok, second.status, office.log) == ("done", False, "in_doubt", ["pay a", "pay c"])


@pytest.mark.parametrize(
    ("code", "is_ok"),
    [
        ("for n in 'aab':\n    try:\n        pay(n)\n    except Exception:\n        pass", False),
        ("for _ in range(3):\n    try:\n        pay('a')\n        break\n    except Exception:\n        pass", True),
        ("for n in 'ab':\n    try:\n        pay(n)\n    except Exception:\n        pay(n)", True),
    ],
)
async def test_a_retry_mends_a_refusal_and_another_rows_equal_call_does_not(code, is_ok):
    assert (await Office(refused=["pay a"]).run(f"{code}\nanswer('All paid')")).ok is is_ok


async def test_a_failed_call_that_a_person_says_has_acted_is_undone():
    office = Office(failing=["pay a"])
    office.having(office.effect("pay", undo=lambda receipt, what, memo: office.log.append(f"refund {receipt}")))
    await office.settle(await office.run("pay('a')", "pay('a')\nanswer(1)"), output="r9")
    assert ((await office.checked(office.thread.undo())).ok, office.log) == (True, ["pay a", "refund r9"])


async def test_no_call_waits_in_a_turn_that_has_ended():
    office = Office()
    await office.having(office.effect("pay", needs_approval=True)).run("pay('a')")
    assert [call.status for call in (await office.thread.cancel()).calls] == ["stopped"]


@pytest.mark.parametrize(("last", "is_ok"), [("", False), ("mail('boss')\n", True), ("pay('c')\n", True)])
async def test_a_job_that_is_sent_again_after_its_planner_gave_up_on_a_payment_pays_nobody_twice(last, is_ok):
    office, job = Office(refused=["pay b"]), "for row in 'abc':\n    pay(row)\nanswer('Paid')"
    assert (await office.run(job, f"{last}answer('b was declined')", job)).ok == is_ok
    assert ((await office.ask("Try again")).status, office.log.count("pay a")) == ("in_doubt", 1)


async def test_a_batch_is_retraced_in_the_order_of_its_items_whichever_began_first():
    async def model(request):
        if request.role == "executor":
            await asyncio.sleep(0.03 if "row b" in request.messages[-1].content else 0)
            return {"memo": "m"}
        return Plan.from_code(
            "for row in 'abcd':\n    pay(row, extract(f'row {row}', {'memo': str})['memo'])\nanswer(1)"
        )

    office = Office(refused=["pay d"])
    result = await office.having(office.effect("pay", parallel=4)).run(model=ScriptedModel(model))
    assert (result.ok, sorted(office.log)) == (True, ["pay a", "pay b", "pay c", "pay d"])


class Quote(BaseModel):
    price: Decimal
    currency: str = "USD"


@pytest.mark.parametrize("way", ["given['price']", "quoter('How much?')['price']", "lost()['price']"])
async def test_a_decimal_stays_one_as_an_input_a_worker_s_answer_or_a_settled_result(way):
    def lost() -> Quote:
        raise TimeoutError

    quoter = Agent("quoter", model=ScriptedModel([{"price": 25}]), output_type=Quote)
    office = Office().having(lost).hire(workers=[quoter])
    result = await office.ask(code=f"pay(str({way} * 3))", inputs={"given": Quote(price=25)})
    if result.pending:
        await office.settle(result, output=Quote(price=25))
    assert office.log == ["pay 75"]


async def test_a_reply_that_would_become_text_is_refused():
    office = Office().hire()
    await office.ask(code="pay(str(ask_user('How much?') * 3))")
    with pytest.raises(ApprovalError, match="Give plain JSON"):
        await office.thread.reply(Decimal(25))
    assert ((await office.thread.reply(25)).ok, office.log) == (True, ["pay 75"])


async def test_an_edit_that_would_reset_a_field_is_refused():
    sent = []

    def order(quotes: list[Quote], notes: dict) -> None:
        sent.append((quotes, notes))

    office = Office().having(order).hire(approval="effects")
    paused = await office.ask(code="order([{'price': 5000, 'currency': 'JPY'}, {'price': 1}], {'a': 1})")
    key = paused.pending[0].calls[0].key
    with pytest.raises(ApprovalError, match="quotes.currency would go back to its default"):
        await office.approve(paused, edits={key: {"quotes": [{"price": 4}]}})
    quotes = [{"price": 4, "currency": "JPY"}, {"price": 2, "currency": "USD"}]
    await office.approve(paused, edits={key: {"quotes": quotes, "notes": {"b": 2}}})
    assert sent == [([Quote(price=4, currency="JPY"), Quote(price=2)], {"b": 2})]


@pytest.mark.parametrize(
    ("last", "is_ok"), [("", False), ("mail('boss')\n", True), ("[mail(to) for to in 'xy']\n", True)]
)
async def test_a_batch_that_broke_off_is_not_mended_by_words_and_its_repeat_is_put_to_a_person(last, is_ok):
    office, job = Office(), "for row in [{'to': 'a'}, {}, {'to': 'c'}]:\n    pay(row['to'])\nanswer('Paid')"
    assert (await office.run(job, f"{last}answer('A row is broken')", job)).ok == is_ok
    assert ((await office.ask("Try again")).status, office.log.count("pay a")) == ("in_doubt", 1)


async def test_a_turn_reads_only_the_last_twenty_that_gave_up():
    office = Office(refused=["pay x"] * 21).hire()
    for day in range(21):
        await office.agent.run("Pay", "u", thread_id="t", plan=Plan.from_code(f"pay('{day}')\npay('x')"))
    assert (await office.ask(code="pay('0')\npay('1')")).pending[0].args["what"] == "1"


async def test_a_settled_output_and_an_undo_have_the_declared_types():
    undone = []

    @tool(undo=lambda quote: undone.append(quote["price"] * 2))
    def lost() -> Quote:
        raise TimeoutError

    office = Office().having(lost).hire()
    await office.settle(await office.ask(code="pay(str(lost()['price'] * 3))"), output={"price": "25"})
    await office.thread.undo()
    assert (office.log, undone) == (["pay 75"], [50])


async def test_a_step_can_refer_into_json_that_came_as_text():
    look = tool(lambda: '{"rows": [{"to": "a"}, {"to": "b"}]}', name="look", read_only=True)
    steps = [Step(id="s1", tool="look", args={})]
    steps.append(Step(id="s2", tool="pay", for_each="{{s1.rows}}", args={"what": "{{item.to}}"}))
    office = Office().having(look)
    assert ((await office.run(Plan(steps=steps), "Paid.", plan_format="steps")).ok, office.log) == (
        True,
        ["pay a", "pay b"],
    )


async def test_a_plan_that_only_restates_what_a_batch_has_done_does_not_mend_it():
    job = "for row in [{'to': 'a'}, {}]:\n    pay(row['to'])"
    assert not (await Office().run(job, "pay('a')\nanswer('All paid')")).ok


@pytest.mark.parametrize(("then", "status"), [("", "needs_approval"), ("broken()", "in_doubt")])
async def test_feedback_on_a_list_does_not_leave_a_turn_unfinished(then, status):
    office = Office()
    plans = [
        "pay('a')\npay('b')\npay('c')",
        f"pay('a')\nif pay('c'):\n    {then or 'pass'}\nanswer(1)",
        "answer('Down')",
    ]
    paused = await office.run(*plans, approval="effects")
    paused = await office.agent.thread(paused.thread_id, user_id="u").reject(paused.pending[0].digest, feedback="Not b")
    assert (await office.approve(paused)).ok
    assert (await office.ask(code="pay('a')")).status == status


async def test_a_plan_that_broke_off_is_remembered_though_its_replan_succeeded():
    office = Office()
    assert (await office.run("pay('a')\npay(broken())", "answer('The service is down')")).ok
    assert (await office.ask(code="pay('a')")).status == "in_doubt"


@pytest.mark.parametrize(
    "plans",
    [
        ["broken()", "door('front')\nanswer(1)"],
        ["for row in ['front']:\n    try:\n        broken()\n    except ValueError:\n        door(row)\nanswer(1)"],
    ],
)
async def test_a_turn_in_which_only_a_look_up_failed_is_finished(plans):
    office = Office()
    await office.run(*plans)
    assert ((await office.ask(code="door('front')\nanswer(1)")).ok, office.log) == (True, ["door front"] * 2)


@pytest.mark.parametrize(("declared", "wanted"), [(dict[str, str | float], "007007"), (str | Quote, "14")])
@pytest.mark.parametrize("finds", [False, True])
async def test_text_that_settles_a_call_becomes_a_decimal_only_where_one_is_declared(declared, wanted, finds):
    def lost() -> declared:
        raise TimeoutError

    office = Office().having(tool(lost, find=lambda _: {"price": "007"} if finds else None)).hire()
    result = await office.ask(code="pay(str(lost()['price'] * 2))")
    if not finds:
        await office.settle(result, output={"price": "007"})
    assert office.log == [f"pay {wanted}"]


async def test_look_ups_overlap_in_a_plan_that_could_retrace():
    both = asyncio.Barrier(2)

    async def look(row: int) -> int:
        return await asyncio.wait_for(both.wait(), 5)

    office = Office().having(tool(look, read_only=True))
    assert (await office.run("pay('a')\nbroken()", "answer(sorted([look(n) for n in (1, 2)]))")).output == [0, 1]
