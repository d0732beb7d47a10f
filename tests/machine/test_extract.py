"""`extract` gives a program the types that it asked for."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from planner_core import Agent, PlanAndExecuteAgent, ToolCall
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays
from tests.machine.invoices import Office


@pytest.mark.parametrize(
    ("shape", "read", "use", "expected"),
    [
        ("date", "2026-03-08", "(found - today).days", "2"),
        ("datetime", "2026-03-08 13:00", "f'{found + timedelta(hours=4):%d %H:%M}'", "08 17:00"),
        ("time", "08:30", "found.minute", "30"),
        ("Decimal", 0.1, "str(found * 3 + Decimal('0.01'))", "0.31"),
        ("date | None", None, "found is None", "true"),
        ("date | str", "soon", "found.upper()", "SOON"),
        ("[{'due': date | None}]", [{"due": "2026-03-08"}], "found[0]['due'].weekday()", "6"),
        ("str", "2026-03-08", "found[:4]", "2026"),
        ("['bill', 'other']", "bill", "found", "bill"),
    ],
)
async def test_a_field_has_the_type_that_was_named(shape, read, use, expected):
    office = Office(f"found = extract(mail(), {{'it': {shape}}})['it']\nanswer({use})", {"it": read})
    result = await office.run()
    assert result.response == expected
    await assert_replays(office.agent, result, "u")


@pytest.mark.parametrize(
    ("shape", "wrong", "right"), [("['bill', 'other']", "pay me", "bill"), ("time", "pay me", "08:30:00")]
)
async def test_text_that_is_not_of_the_type_goes_back_to_the_model(shape, wrong, right):
    office = Office(f"answer(extract(mail(), {{'it': {shape}}})['it'])", {"it": wrong}, {"it": right})
    assert (await office.run()).response == right


async def test_a_field_of_three_types_may_not_be_missing():
    office = Office("answer(extract(mail(), {'it': int | float | str}))", {"it": None}, "There is none.")
    await office.run()
    assert "the source has no 'it'" in office.told


async def test_a_date_is_as_untrusted_as_its_source_and_reaches_a_tool_as_text():
    office = Office("pay(extract(mail(), {'it': date})['it'])\nanswer(1)", {"it": "2026-03-08"}, quarantine=True)
    (call,) = (await office.run()).pending[0].calls
    assert (call.args, call.untrusted) == ({"invoice": "2026-03-08", "amount": 1, "iban": ""}, ["invoice"])


@pytest.mark.parametrize("digits", ["12345678901234567.89", "0.10", "100", "12345678901234567891", "-0.000001000"])
@pytest.mark.parametrize(
    ("shape", "reply", "found"),
    [
        ("{'it': Decimal}", '{"it": N}', "found['it']"),
        ("{'it': Decimal | None}", 'It is {"it": "N"}.', "found['it']"),
        ("Decimal", '{"answer": N}', "found"),
        ("[{'it': str | Decimal}]", '```json\n[{"it": "007"}, {"it": N}]\n```', "found[1]['it']"),
        ("list[Decimal]", "They are:\n[1.5, N]", "found[1]"),
    ],
)
async def test_a_decimal_has_the_digits_that_the_model_wrote(shape, reply, found, digits):
    office = Office(f"found = extract(mail(), {shape})\nanswer(repr({found}))", reply.replace("N", digits))
    result = await office.run()
    assert result.response == repr(Decimal(digits))
    await assert_replays(office.agent, result, "u")


async def test_the_numbers_beside_a_decimal_are_floats():
    code = "answer(repr(extract(mail(), {'a': Decimal, 'b': float, 'c': dict, 'd': str | Decimal})))"
    result = await Office(code, '{"a": 0.10, "b": 0.10, "c": {"x": 0.10}, "d": "0.10"}').run()
    assert result.response == "{'a': Decimal('0.10'), 'b': 0.1, 'c': {'x': 0.1}, 'd': '0.10'}"


@pytest.mark.parametrize("kind", [Agent, PlanAndExecuteAgent])
async def test_a_decimal_in_an_output_type_is_not_rounded(kind):
    class Bill(BaseModel):
        amount: Decimal
        rate: float

    model = ScriptedModel(['{"answer": {"amount": 12345678901234567.89, "rate": 0.33333333333333333333}}'])
    agent = kind(model=model, output_type=Bill, store="memory")
    result = await agent.run("How much?", "u", thread_id="t")
    assert result.output == Bill(amount=Decimal("12345678901234567.89"), rate=1 / 3)
    await assert_replays(agent, result, "u")


ARGS = '{"amount": 12345678901234567.89, "rate": 0.33333333333333333333}'


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (Agent, [ToolCall("pay", ARGS)]),
        (PlanAndExecuteAgent, f'{{"steps": [{{"id": "s1", "tool": "pay", "args": {ARGS}}}]}}'),
        (PlanAndExecuteAgent, json.dumps({"steps": [{"id": "s1", "tool": "pay", "args": ARGS}]})),
    ],
)
async def test_a_decimal_argument_is_not_rounded(kind, reply):
    def pay(amount: Decimal, rate: float):
        paid.append((amount, rate))

    paid, agent = [], kind(model=ScriptedModel([reply, '{"answer": "Paid."}']), tools=[pay], store="memory")
    result = await agent.run("Pay", "u", thread_id="t")
    assert paid == [(Decimal("12345678901234567.89"), 1 / 3)]
    await assert_replays(agent, result, "u")
