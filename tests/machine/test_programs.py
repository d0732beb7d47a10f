"""Plans that are programs."""

import asyncio

import pytest
from pydantic import BaseModel

from planner_core import (
    Agent,
    ApprovalError,
    ConfigError,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    PlannerError,
    RefusedError,
    StoreError,
    ToolCall,
    tool,
)
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, prompt_of, statuses
from tests.journal.crashing import DyingStore
from tests.machine.invoices import DONE, JOB, Office


async def finished(office, **options):
    result = await office.run(**options)
    await assert_replays(office.agent, result, "u")
    return result


def test_a_program_is_a_plan():
    plan = Plan.from_code(JOB)
    assert (plan.code, str(plan)) == (JOB, JOB)
    assert [(step.id, step.needs) for step in plan.steps[:4]] == [
        ("s1", []),
        ("s2", ["s1"]),
        ("s3", []),
        ("s4", ["s1", "s2", "s3"]),
    ]
    assert plan.steps[0].task == "Find what is due this week"
    assert Plan.from_code("\ufeff" + JOB.replace("\n", "\r\n") + "\r\n") == plan
    with pytest.raises(ConfigError, match="line 2"):
        Plan.from_code("a = 1\nb = (")


async def test_the_invoice_job_takes_one_model_call_of_the_same_size_for_any_number_of_rows():
    few, many = Office(JOB), Office(JOB, count=300)
    results = [await finished(office) for office in (few, many)]
    assert (results[0].response, few.log) == ("Paid 4 of 6 invoices, 48.00 in all.", DONE)
    assert [(result.ok, result.usage.calls) for result in results] == [(True, 1)] * 2
    assert few.model.requests == many.model.requests and many.most_in_flight == 8
    payment = next(call for call in results[0].calls if call.tool == "pay")
    assert {name: {source.name for source in sources} for name, sources in payment.sources.items()} == {
        "invoice": {"open_invoices", "purchase_order"},
        "amount": {"open_invoices", "purchase_order"},
        "iban": {"open_invoices", "purchase_order"},
    }


async def test_a_drafted_procedure_runs_again_with_no_model():
    office = Office("pay(invoice=which)\nanswer(which)")
    plan = await office.agent.draft("Pay the given invoice", inputs={"which": "i1"})
    assert (office.log, await office.agent.threads()) == ([], []) and "which:" in office.told
    office.options |= {"model": None, "plan_format": "steps"}
    result = await finished(office, plan=Plan.from_code(plan.code), inputs={"which": "pay('x')"})
    assert (result.response, result.usage.calls, office.log) == ("pay('x')", 0, ["pay pay('x')"])
    stopped = await finished(office, plan=Plan.from_code("purchase_order(99)\nanswer(1)"))
    assert (stopped.status, "no order 99" in stopped.response) == ("stopped", True)
    assert (await finished(office, plan=Plan.from_code("print(1, 'a')"))).response == "1 a"
    for code, fault in [("answer(write('a poem'))", "needs a model"), ("answer(which)", "which")]:
        with pytest.raises(ConfigError, match=fault):
            await office.run(plan=Plan.from_code(code))
    with pytest.raises(PlannerError, match="wrote no plan.*Hello"):
        await Office("Hello.").agent.draft("Hi")


async def test_a_failed_statement_is_rolled_back_and_written_again_and_its_effects_are_not_repeated():
    rest = JOB[JOB.index("# Pay what") :]
    office = Office(JOB, rest, faults={"i3": RefusedError("the account is closed")})
    result = await finished(office)
    assert (result.ok, result.response, office.log) == (True, "Paid 4 of 6 invoices, 48.00 in all.", DONE)
    assert statuses(result) == {"s1": "done", "s2": "done", "s3": "done", "s4": "failed", "s5": "done", "s6": "done"}
    for said in ("line 8: pay(", "the account is closed", 'pay(invoice="i1", amount=11.0, iban="PT1"): done', "due: "):
        assert said in office.told


async def test_without_an_answer_the_replanner_sees_what_was_printed_and_no_other_values():
    office = Office("rows = open_invoices()\nprint('count', len(rows))", "There are 6.")
    assert (await finished(office)).response == "There are 6."
    assert "count 6" in office.told and "i5" not in office.told


async def test_neighbouring_look_ups_overlap_and_the_first_failure_in_the_text_counts():
    code = "a = purchase_order(0)\nb = purchase_order(99)\nc = purchase_order(101)\nd = purchase_order(2)\npay('x')"
    office = Office(code, "No.")
    result = await finished(office)
    assert (office.most_in_flight, office.log, result.ok) == (4, [], False)
    assert "no order 99" in office.told and "101" not in office.told and "\nd: " not in office.told


async def test_try_catches_a_failure_but_never_a_doubt():
    code = "for n in 'ab':\n    try:\n        pay(n)\n    except Exception:\n        open_ticket(n)\nanswer('ok')"
    office = Office(code, faults={"a": ValueError(), "b": TimeoutError()})
    paused = await finished(office)
    assert (paused.status, office.log) == ("in_doubt", ["ticket a"])
    result = await office.thread.settle(paused.pending[0].id, output={})
    assert (result.status, result.response, result.ok) == ("done", "ok", False)  # "a" is still not paid
    assert [item.status for item in result.items] == ["failed", "done"]


async def test_faults_go_back_with_their_lines_and_the_same_program_is_asked_for_differently():
    wrong = "pay('a')\nopen_invoices(due='today')"
    office = Office(wrong, wrong, "answer(1)")
    assert ((await finished(office)).ok, office.log) == (True, [])
    first, second = (request.messages[-1].content for request in office.model.requests[1:])
    assert "line 2" in first and "same program" in second and "same program" not in first


async def test_an_answer_may_quote_code_that_calls_no_tool():
    reply = "```python\nprint(1 + 1)\n```"
    office = Office(reply)
    assert ((await finished(office)).response, office.log) == (reply, [])


@pytest.mark.parametrize("reply", ["```python\npay('a')\n```", "Like so:\npay('a')", "<program>\npay('a')"])
async def test_a_reply_that_may_be_meant_to_run_is_sent_back(reply):
    office = Office(reply, "Sorry.")
    assert ((await finished(office)).response, office.log, "<program>" in office.told) == ("Sorry.", [], True)


async def test_words_stream_and_a_program_does_not():
    office = Office("print(1)", "It is one, in several words.")
    events = [event async for event in office.agent.stream("go", stream_mode="events")]
    pieces = [event.text for event in events if event.type == "text_delta"]
    assert (len(pieces), "".join(pieces)) == (6, "It is one, in several words.")
    assert [event.type for event in events if event.type.startswith("step")] == ["step_started", "step_finished"]


async def test_extract_validates_and_does_not_guess():
    code = (
        "found = extract(mail()['text'], {'iban': str, 'amount': float})\nanswer(write('Say it', found['amount'] + 1))"
    )
    office = Office(code, {"iban": "PT1", "amount": "many"}, {"iban": "PT1", "amount": "4"}, "Five.")
    assert ((await finished(office)).response, "5.0" in office.told) == ("Five.", True)
    office = Office(code, {"iban": None, "amount": 4}, "There is none.")
    assert (not (await finished(office)).ok, "the source has no 'iban'" in office.told) == (True, True)


@pytest.mark.parametrize("in_chat", [True, False])
async def test_a_question_pauses_the_program(in_chat):
    office = Office("pay('a')\npay(ask_user('Which?', choices=['North', 'South']))\nanswer('ok')")
    paused = await finished(office)
    assert (paused.status, paused.response) == ("needs_input", "Which? (North / South)")
    with pytest.raises(ApprovalError, match="choices"):
        await office.thread.reply("East")
    assert (await office.run("East")).status == "needs_input"
    result = await (office.run(" south") if in_chat else office.thread.reply("South"))
    assert (result.ok, office.log) == (True, ["pay a", "pay South"])
    await assert_replays(office.agent, result, "u")


async def test_a_worker_is_a_function_and_is_not_asked_twice_for_the_same():
    clerk = Agent(
        "Chief Clerk", "Files.", model=ScriptedModel([ToolCall("file"), "Filed."]), tools=[tool(lambda: 1, name="file")]
    )
    code = "for n in [1]:\n    said = chief_clerk('File', {'n': n})\n    pay(said)\nanswer(said)"
    office = Office(code, code, workers=[clerk], faults={"Filed.": RefusedError()})
    result = await finished(office)
    assert (result.response, [call.status for call in result.calls]) == ("Filed.", ["done", "failed", "reused", "done"])
    assert "def chief_clerk(task" in office.model.requests[0].system


async def test_the_answer_must_fit_the_output_type():
    class Total(BaseModel):
        euros: int

    office = Office("answer({'euros': 'many'})", "answer({'euros': 3})", output_type=Total)
    assert (await finished(office)).output == Total(euros=3)


async def test_an_approver_sees_hidden_characters_and_can_edit_the_program():
    office = Office("pay('a')  # \u202esafe\x1b[2K\nanswer(1)", approval="plan")
    proposal = await finished(office)
    assert "\\u202esafe\\x1b[2K" in proposal.response
    with pytest.raises(ApprovalError, match="wire"):
        await office.approve(proposal, plan=Plan.from_code("wire('b')"))
    result = await office.approve(proposal, plan=Plan.from_code("pay('b')\nanswer(2)"))
    assert (result.response, office.log) == ("2", ["pay b"])
    await assert_replays(office.agent, result, "u")


async def test_limits_bound_a_loop_of_calls():
    office = Office(
        "while True:\n    try:\n        mail()\n    except Exception:\n        pass", limits=Limits(steps=20)
    )
    assert (await finished(office)).stop_reason == "steps"


async def test_every_step_shows_the_replanner_only_what_is_printed():
    office = Office("a = 1\nb = 2\nanswer(a + b)", replan="every_step")
    result = await finished(office)
    assert (result.response, result.usage.calls) == ("3", 1)


async def test_a_long_print_can_be_read_on():
    office = Office(
        "print(open_invoices())",
        "print(read_more('printed', 40_000))",
        "Seen.",
        count=900,
        limits=Limits(prompt_chars=20_000),
    )
    assert (await finished(office)).warnings and '"i750"' in prompt_of(office.model.requests[-1])


def test_quarantine_needs_programs():
    with pytest.raises(ConfigError, match="plan_format"):
        PlanAndExecuteAgent(quarantine=True)


async def test_a_program_can_skip_an_item_that_fails():
    office = Office("for n in 'abc':\n    pay(n)\nanswer('ok')", faults={"b": ValueError()}, on_error="skip")
    result = await finished(office)
    assert (result.ok, office.log) == (False, ["pay a", "pay c"])
    assert [item.status for item in result.items] == ["done", "failed", "done"]


async def test_an_error_that_the_program_catches_is_no_failed_item():
    def pay(n: int) -> str:
        return "paid"

    plan = Plan.from_code("try: sum(pay(n) for n in [1, 2])\nexcept TypeError: pass\nanswer('x')")
    result = await PlanAndExecuteAgent(tools=[pay]).run("Pay", plan=plan)
    assert (result.ok, result.response, [item.status for item in result.items]) == (True, "x", ["done", "stopped"])


BUSY = """\
def settle(row, seen):
    seen.add(row["id"])
    return pay(row["id"])["id"]
rows = open_invoices()
first = purchase_order(0)
second = purchase_order(1)
orders = {row["id"]: purchase_order(row["po"]) for row in rows}
seen, receipts = set(), []
for name in {row["id"] for row in sorted(rows, key=lambda row: -purchase_order(row["po"])["amount"])}:
    receipts.append(settle({"id": name}, seen))
while len(receipts) > 2:
    open_ticket(receipts.pop())
answer(f"{receipts} {len(seen)} {len(orders)}")"""


@pytest.mark.parametrize("options", [{}, {"approval": "effects"}, {"quarantine": True}, {"on_error": "undo"}])
@pytest.mark.slow
async def test_a_kill_at_every_append_changes_nothing(options):
    code = BUSY.replace("answer(", "1 / 0\nanswer(") if "on_error" in options else BUSY

    async def finish(office):
        result = await office.run(turn_id="once")
        while result.pending:
            item = result.pending[0]
            if item.digest:
                result = await office.approve(result)
                continue
            name = item.args.get("invoice") or item.args["output"]["id"]
            line = {"pay": "pay", "open_ticket": "ticket", "undo pay": "refund"}[item.tool] + f" {name}"
            said = (
                {"output": {"id": f"r-{name}"} if item.tool == "pay" else None}
                if line in office.log
                else {"retry": True}
            )
            result = await office.thread.settle(item.id, **said)
        return result

    calm = Office(lambda _: Plan.from_code(code), count=4, **options)
    expected = await finish(calm)
    assert len(calm.log) == (10 if "on_error" in options else 6)
    for at in range(len(await calm.store.read("t"))):
        office = Office(lambda _: Plan.from_code(code), count=4, **options)
        office.options["store"] = DyingStore(office.store, at, after=at % 2)
        with pytest.raises(StoreError):
            await finish(office)
        office.options["store"] = office.store
        result = await finish(office)
        assert (result.response, office.log) == (expected.response, calm.log), at
        await assert_replays(office.agent, result, "u")


@pytest.mark.parametrize("delay", [0, 0.001])
async def test_a_loop_of_look_ups_does_not_go_on_after_a_failure(delay):
    asked = []

    @tool(read_only=True)
    async def page(number: int) -> int:
        asked.append(number)
        await asyncio.sleep(delay * (number % 3))
        if number >= 3:
            raise ValueError("no such page")
        return number

    code = (
        "rows = []\ntry:\n    for n in range(9000):\n        rows.append(page(n))\nexcept ValueError:\n    answer(rows)"
    )
    agent = PlanAndExecuteAgent(tools=[page], store="memory")
    result = await agent.run("Read", plan=Plan.from_code(code))
    assert result.output == [0, 1, 2] and len(asked) < 30
    await assert_replays(agent, result)
