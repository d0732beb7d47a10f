"""Roundabout ways in which a payment could be made twice, or be called what it was not."""

import enum
from collections.abc import Generator, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, RootModel

from planner_core import ConfigError, Plan, PlanAndExecuteAgent, RefusedError, Require, ToolContext, tool
from planner_core.storage import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays


async def run(agent, code, **options):
    result = await agent.run("Go", "u", **{"thread_id": "t", **options}, plan=Plan.from_code(code))
    await assert_replays(agent, result, "u")
    return result


def taking(kind, got, **options):
    def take(value: kind):
        got.append(value)

    return PlanAndExecuteAgent(tools=[tool(take, **options)])


class Transfer(BaseModel):
    amount: Decimal


class Level(enum.IntEnum):
    ONE = 1


@pytest.mark.parametrize(
    ("kind", "first", "second", "is_same"),
    [
        (Decimal, "10", "10.00", True),
        (Transfer, {"amount": "10"}, {"amount": "1E+1"}, True),
        (RootModel[Decimal], "10", "10.00", True),
        (time, "10:00+01:00", "09:00Z", True),
        (int | float, 10, 10.0, True),
        (datetime, "2026-01-01T10:00:00Z", "2026-01-01T11:00:00+01:00", True),
        (Decimal, "1" * 40, "1" * 39 + "2", False),
        (str, "1.1", "1.10", False),
    ],
)
async def test_an_identity_is_its_value_in_any_spelling(kind, first, second, is_same):
    agent = taking(kind, got := [], identity=("value",), once="user")
    await run(agent, f"take({first!r})")
    assert (await run(agent, f"take({second!r})", thread_id="later")).ok
    assert len(got) == (1 if is_same else 2)


@pytest.mark.parametrize("declines", [True, False])
async def test_refused_if_may_be_async(declines):
    async def declined(ended):
        return declines

    agent = taking(int, got := [], refused_if=declined)
    assert ((await run(agent, "take(1)")).ok, got) == (not declines, [1])


def failing_once(error, paid, **options):
    def pay(invoice: int):
        paid.append(invoice)
        if invoice == 2 and paid.count(2) == 1:
            raise error

    return PlanAndExecuteAgent(tools=[tool(pay, **options)])


async def test_an_undo_frees_what_it_reversed_and_not_a_call_that_failed():
    agent = failing_once(ValueError("not JSON"), paid := [], undo=lambda _, invoice: paid.remove(invoice))
    await run(agent, "pay(1)\npay(2)")
    assert (await agent.thread("t", user_id="u").undo()).ok
    result = await run(agent, "pay(1)\npay(2)")
    assert (result.status, result.pending[0].args, paid) == ("in_doubt", {"invoice": 2}, [2, 1])


@pytest.mark.parametrize("is_settled", [False, True])
async def test_a_lost_call_is_not_made_again_unasked_however_many_turns_later(is_settled):
    agent = failing_once(TimeoutError(), paid := [])
    thread = agent.thread("t", user_id="u")
    await run(agent, "pay(1)\npay(2)")
    await thread.cancel()
    between = await run(agent, "pay(9)")
    if is_settled:
        await thread.settle(between.pending[0].id, error="It never arrived.")
    result = await run(agent, "pay(1)\npay(2)")
    assert (result.status, paid) == (("done", [1, 2, 9, 1, 2]) if is_settled else ("in_doubt", [1, 2, 9, 1]))


@pytest.mark.parametrize("second", ["Error: key in use", {"error": "key in use"}, "declined"])
async def test_a_reply_that_was_lost_stays_so_whatever_error_the_retry_returns(second):
    replies = [second, TimeoutError()]

    @tool(idempotent=True, retries=1, refused_if=lambda ended: ended == "declined")
    def pay(context: ToolContext):
        if isinstance(reply := replies.pop(), Exception):
            raise reply
        return reply

    assert (await run(PlanAndExecuteAgent(tools=[pay], clock=InstantClock()), "pay()")).status == "in_doubt"


@pytest.mark.parametrize(("text", "is_ok"), [('{"error": "expired"}', False), ('{"error": null}', True), ("{no", True)])
async def test_an_error_in_json_text_is_a_failure(text, is_ok):
    assert (await run(PlanAndExecuteAgent(tools=[tool(lambda: text, name="pay")]), "pay()")).ok is is_ok


@pytest.mark.parametrize("found", ["Error: no such payment", {"error": "no such payment"}])
async def test_an_error_that_find_returns_settles_nothing(found):
    result = await run(failing_once(TimeoutError(), [], find=lambda context, invoice: found), "pay(2)")
    assert result.status == "in_doubt" and "no such payment" in result.pending[0].reason


@pytest.mark.parametrize("found", [False, [], {}, ""])
async def test_a_search_that_finds_nothing_settles_nothing(found):
    assert (
        await run(failing_once(TimeoutError(), [], find=lambda context, invoice: found), "pay(2)")
    ).status == "in_doubt"


@pytest.mark.parametrize("kind", [Iterable[int], Generator[int, None, None]])
async def test_an_iterable_arrives_whole(kind):
    await run(taking(kind, got := []), "take([1, 2])")
    assert list(got[0]) == [1, 2]


async def test_a_tools_own_validator_may_read_digits_as_a_date():
    await run(taking(Annotated[date, BeforeValidator(date.fromisoformat)], got := []), "take('20260102')")
    assert got == [date(2026, 1, 2)]


async def test_a_call_that_failed_is_known_in_another_spelling_of_its_amount():
    def pay(amount: Decimal):
        raise ValueError("The bank said 504.")

    model = ScriptedModel([Plan.from_code("pay(10)"), Plan.from_code("pay('10.00')")])
    assert (await PlanAndExecuteAgent(model=model, tools=[pay], plan_format="code").run("Pay")).status == "in_doubt"


async def test_a_fresh_reference_in_each_plan_is_no_progress():
    numbers, got = iter(range(99)), []
    tools = [tool(lambda: next(numbers), name="fresh", read_only=True), tool(lambda n: got.append(n), name="pay")]
    tools.append(tool(lambda: 1 / 0, name="mail", read_only=True))
    model = ScriptedModel(lambda _: Plan.from_code("pay(fresh())\nmail()"))
    result = await PlanAndExecuteAgent(model=model, tools=tools, plan_format="code").run("Pay")
    assert (result.stop_reason, got) == ("no_progress", [0, 1])


async def test_a_policy_judges_the_converted_arguments_of_a_call_that_takes_a_result():
    def book(receipt: str, account: int):
        booked.append(account)

    def policy(calls, context):
        if any(call.args.get("account") == 7 for call in calls):
            raise ValueError("Account 7 is closed.")
        return Require()

    agent, booked = PlanAndExecuteAgent(tools=[tool(lambda: "receipt", name="pay"), book], policy=policy), []
    (item,) = (await run(agent, "book(pay(), '7')")).pending
    assert ((await agent.thread("t", user_id="u").approve(item.digest, by="ann")).status, booked) == ("rejected", [])


async def test_a_yes_in_chat_does_not_approve_what_another_has_edited_since():
    def pay(amount: int):
        paid.append(amount)

    agent, paid = PlanAndExecuteAgent(tools=[pay], policy=lambda *_: Require(approvers=2)), []
    (item,) = (await run(agent, "pay(10)")).pending
    await agent.thread("t", user_id="u").approve(item.digest, by="ann", edits={item.calls[0].key: {"amount": 9999}})
    result = await agent.run("yes", "u", thread_id="t")
    assert (result.status, paid) == ("needs_approval", []) and "Reply" not in result.response


async def test_an_undo_needs_the_deps_that_its_turn_had():
    await run(agent := taking(int, [], undo=lambda output, value: None), "take(1)", deps="account")
    with pytest.raises(ConfigError, match="deps"):
        await agent.thread("t", user_id="u").undo()


async def test_a_turn_id_of_one_agent_is_not_answered_for_another():
    await run(sandbox := PlanAndExecuteAgent(name="sandbox"), "answer('Paid.')", turn_id="first")
    with pytest.raises(ConfigError, match="another agent"):
        await run(PlanAndExecuteAgent(name="live", store=sandbox.store), "answer('Paid.')", turn_id="first")


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (set[date], ["86400"]),
        (dict[date, int], {"86400": 1}),
        (dict[int, int], {"1": True}),
        (dict[int, int], {"1": 1, "01": 2}),
        (list[int], "[true]"),
        (frozenset[int], [True]),
        (Level, True),
        (timedelta, True),
    ],
)
async def test_a_conversion_that_changes_a_meaning_is_refused_at_any_depth(kind, given):
    result = await run(taking(kind, got := []), "take(given)", inputs={"given": given})
    assert got == [] and "Invalid arguments" in result.response


async def test_a_fresh_list_names_the_strikes_and_edits_that_it_lacks():
    def pay(invoice: int, amount: int): ...

    clock, require = InstantClock(), Require(approvers=2, expires=timedelta(days=1))
    agent = PlanAndExecuteAgent(model=ScriptedModel([]), tools=[pay], policy=lambda *_: require, clock=clock)
    thread = agent.thread("t", user_id="u")
    (first,) = (await run(agent, "pay(1, 4500)\npay(2, 4500)")).pending
    await thread.approve(
        first.digest, by="ann", strike=[first.calls[0].key], edits={first.calls[1].key: {"amount": 450}}
    )
    await clock.sleep(90_000)
    (fresh,) = (await thread.resume()).pending
    assert '"amount":4500}) (struck)' in fresh.why and '"amount":450}) (as edited)' in fresh.why


async def test_a_repeated_turn_id_tells_true_from_1():
    await run(agent := taking(int, []), "answer(flag)", inputs={"flag": 1}, turn_id="first")
    with pytest.raises(ConfigError, match="inputs"):
        await run(agent, "answer(flag)", inputs={"flag": True}, turn_id="first")


@pytest.mark.parametrize(
    ("kind", "argument", "expected"),
    [
        (Decimal, "price", "Decimal('100.10')"),
        (str, "price", "'100.10'"),
        (float, "price", "100.1"),
        (list[Transfer] | None, "[{'amount': price}]", "[Transfer(amount=Decimal('100.10'))]"),
    ],
)
async def test_a_decimal_keeps_its_cents_on_the_way_to_a_tool(kind, argument, expected):
    await run(taking(kind, got := []), f"price = Decimal('100.10')\ntake({argument})")
    assert repr(got[0]) == expected


@pytest.mark.parametrize("rows", ["rows()", "map(book, [1, 2])", "(book(n) for n in [1, 2])"])
@pytest.mark.parametrize("options", [{"approval": "effects"}, {"approval": "never"}])
async def test_a_batch_can_pause_inside_the_generator_that_feeds_it(rows, options):
    made = []
    book = tool(lambda n: made.append(f"book {n}") or n, name="book", needs_approval=True)
    agent = PlanAndExecuteAgent(tools=[book, tool(lambda n: made.append(f"pay {n}"), name="pay")], **options)
    result = await run(agent, f"def rows():\n    yield book(1)\n    yield book(2)\nfor row in {rows}:\n    pay(row)")
    while result.pending:
        result = await agent.thread("t", user_id="u").approve(result.pending[0].digest)
    assert (result.ok, made) == (True, ["book 1", "pay 1", "book 2", "pay 2"])
    await assert_replays(agent, result, "u")


async def test_an_error_that_a_tool_returns_keeps_no_key():
    pay = tool(lambda: "Error: 403 for https://bank.example/pay?api_key=s3cr3t", name="pay")
    result = await run(PlanAndExecuteAgent(tools=[pay]), "pay()")
    assert result.calls[0].error == "Error: 403 for https://bank.example/pay?api_key=***"


async def test_a_turn_with_no_effects_does_not_clear_the_way_for_a_repeat():
    agent = failing_once(RefusedError("closed"), paid := [])
    await run(agent, "pay(1)\npay(2)")
    assert (await run(agent, "answer('The account is closed.')")).ok
    before = list(paid)
    assert ((await run(agent, "pay(1)")).status, paid) == ("in_doubt", before)


@pytest.mark.parametrize("ending", ["refused", "undone"])
async def test_a_second_call_that_came_to_nothing_leaves_the_identity_with_the_first(ending):
    paid = []

    @tool(identity=("invoice",), undo=lambda _, invoice: paid.remove(invoice))
    def pay(invoice: int) -> None:
        if paid and ending == "refused":
            raise RefusedError("closed")
        paid.append(invoice)

    agent = PlanAndExecuteAgent(tools=[pay])
    await run(agent, "pay(7)", thread_id="first")
    repeat, second = await run(agent, "pay(7)", thread_id="second"), agent.thread("second", user_id="u")
    await second.settle(repeat.pending[0].id, retry=True)
    await second.undo()
    assert ((await run(agent, "pay(7)", thread_id="third")).status, paid) == ("in_doubt", [7])
    await agent.thread("first", user_id="u").undo()
    assert ((await run(agent, "pay(7)", thread_id="fourth")).status, paid) == ("done", [7])


async def test_find_does_not_pass_off_another_amount_as_this_call():
    @tool(identity=("invoice",), find=lambda context, invoice, amount: "receipt")
    def pay(invoice: int, amount: int) -> str:
        raise ValueError("The reply is not JSON.")

    agent = PlanAndExecuteAgent(tools=[pay])
    await run(agent, "pay(7, 10)", thread_id="first")
    assert (await run(agent, "pay(7, 999)", thread_id="other")).status == "in_doubt"
    assert (await run(agent, "pay(7, 10)", thread_id="same")).ok


async def test_a_refused_retry_says_nothing_of_the_attempt_that_was_lost():
    faults = [TimeoutError(), RefusedError("slow down")]

    @tool(identity=("invoice",))
    def pay(invoice: int) -> None:
        raise faults.pop(0)

    agent = PlanAndExecuteAgent(tools=[pay])
    lost = await run(agent, "pay(7)")
    await agent.thread("t", user_id="u").settle(lost.pending[0].id, retry=True)
    assert (await run(agent, "pay(7)", thread_id="next")).status == "in_doubt"


@pytest.mark.parametrize(
    ("said", "status"), [(None, "in_doubt"), ({"output": "reversed"}, "done"), ({"error": "No."}, "reused")]
)
async def test_a_payment_whose_undo_is_lost_is_not_taken_to_stand(said, status):
    def reverse(receipt, invoice):
        raise TimeoutError

    @tool(identity=("invoice",), once="user", undo=reverse)
    def pay(invoice: int) -> str:
        return "receipt"

    agent = PlanAndExecuteAgent(tools=[pay])
    await run(agent, "pay(7)")
    lost = await (thread := agent.thread("t", user_id="u")).undo()
    if said:
        await thread.cancel()
        await thread.settle(lost.pending[0].id, **said)
    assert (await run(agent, "pay(7)", thread_id="next")).calls[0].status == status


@pytest.mark.parametrize(
    "test",
    [
        "day in holidays()",
        "day == holidays()[0]",
        "holidays()[0] != day",
        "day in set(holidays())",
        "holidays()[0] in {day: 1}",
        "dict.fromkeys(holidays(), 1).get(day)",
        "Counter(holidays())[day]",
        "not {day} - set(holidays())",
    ],
)
async def test_a_date_is_not_found_unequal_to_its_own_text(test):
    @tool(read_only=True)
    def holidays() -> list[date]:
        return [date(2026, 5, 1)]

    agent = PlanAndExecuteAgent(tools=[holidays])
    result = await run(agent, f"day = date(2026, 5, 1)\nanswer([{test}])")
    assert result.status == "stopped" and "date.fromisoformat" in result.response
    assert (await run(agent, f"day = date(2026, 5, 2)\nanswer([{test}])")).ok


async def test_a_tools_error_keeps_its_several_arguments():
    def charge() -> None:
        raise RuntimeError("declined", 402)

    code = "try:\n    charge()\nexcept RuntimeError as error:\n    answer([*error.args, str(error)])"
    assert (await run(PlanAndExecuteAgent(tools=[charge]), code)).output == ["declined", 402, "('declined', 402)"]


class FailsOnce(MemoryStore):
    """It stops a turn at the first record of a kind, as a kill would."""

    def __init__(self, kind):
        super().__init__()
        self.kinds = [f'"kind":"{kind}"']

    async def append(self, thread_id, seq, text, **options):
        if self.kinds and self.kinds[0] in text:
            raise ConfigError(self.kinds.pop())
        await super().append(thread_id, seq, text, **options)


async def test_an_undo_frees_an_identity_that_a_resume_has_claimed_again():
    rooms = []

    @tool(identity=("room",), once="user", undo=lambda _, room: rooms.remove(room))
    def book(room: str) -> None:
        rooms.append(room)

    agent = PlanAndExecuteAgent(tools=[book], store=FailsOnce("intent"))
    with pytest.raises(ConfigError):
        await run(agent, "book('hall')")
    await (thread := agent.thread("t", user_id="u")).resume()
    await thread.undo()
    assert ((await run(agent, "book('hall')", thread_id="next")).calls[0].status, rooms) == ("done", ["hall"])


async def test_a_retry_of_another_threads_lost_call_has_its_key():
    keys = []

    @tool(identity=("invoice",), once="user", idempotent=True)
    def pay(invoice: int, context: ToolContext) -> None:
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError

    agent = PlanAndExecuteAgent(tools=[pay])
    await run(agent, "pay(7)")
    repeat = await run(agent, "pay(7)", thread_id="next")
    assert (await agent.thread("next", user_id="u").settle(repeat.pending[0].id, retry=True)).ok
    assert keys == [keys[0]] * 2


async def test_an_undo_names_the_effects_that_it_does_not_reverse():
    @tool(undo=lambda receipt, invoice: None, find=lambda context, invoice: "receipt")
    def pay(invoice: int) -> str:
        raise KeyError("receipt")

    agent = PlanAndExecuteAgent(tools=[pay])
    await run(agent, "pay(7)")
    assert "it failed, and may have acted" in (await agent.thread("t", user_id="u").undo()).response
    assert (await run(agent, "pay(7)", thread_id="other")).status == "stopped"
    assert (await run(agent, "pay(7)", thread_id="other")).ok
    assert "an earlier turn made it" in (await agent.thread("other", user_id="u").undo()).response


async def test_a_cancel_stands_though_its_process_died_before_the_end():
    paid = []
    store = FailsOnce("intent")
    agent = PlanAndExecuteAgent(tools=[tool(lambda: paid.append(1), name="pay")], store=store)
    with pytest.raises(ConfigError):
        await run(agent, "pay()")
    store.kinds.append('"kind":"end"')
    with pytest.raises(ConfigError):
        await (thread := agent.thread("t", user_id="u")).cancel()
    assert ((await thread.resume()).status, paid) == ("cancelled", [])
