"""Roundabout ways in which a payment could be made twice, or be called what it was not."""

import enum
from collections.abc import Generator, Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from planner_core import ConfigError, Plan, PlanAndExecuteAgent, Require, ToolContext, tool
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
        (int | float, 10, 10.0, True),
        (datetime, "2026-01-01T10:00:00Z", "2026-01-01T11:00:00+01:00", True),
        (Decimal, "1" * 40, "1" * 39 + "2", False),
        (str, "1.1", "1.10", False),
    ],
)
async def test_an_identity_is_its_value_in_any_spelling(kind, first, second, is_same):
    agent = taking(kind, got := [], identity=("value",), once="user")
    await run(agent, f"take({first!r})")
    await run(agent, f"take({second!r})", thread_id="later")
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
    between = await run(agent, "answer('Hello')")
    if is_settled:
        await thread.settle(between.pending[0].id, error="It never arrived.")
    result = await run(agent, "pay(1)\npay(2)")
    assert (result.status, paid) == (("done", [1, 2, 1, 2]) if is_settled else ("in_doubt", [1, 2, 1]))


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


async def test_an_iterable_arrives_whole_and_a_generator_is_refused():
    got = []
    assert (await run(taking(Iterable[int], got), "take([1, 2])")).ok
    refused = await run(taking(Generator[int, None, None], got), "take(rows)", inputs={"rows": [3]})
    assert got == [[1, 2]] and "declare it as a list" in refused.response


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
