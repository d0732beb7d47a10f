"""Code is never the answer, and every tool and parameter has one name that a program can write."""

import ast
import datetime
import itertools
from decimal import Decimal
from typing import Any

import pydantic
import pytest

from planner_core import PlanAndExecuteAgent, Tool
from planner_core.core.marks import ResultSchema
from planner_core.core.schemas import without_titles
from planner_core.plan.programs import identifiers, program_in
from planner_core.plan.reading import UnusableReply
from planner_core.plan.signature_text import python_signature
from planner_core.program import Outside, check
from planner_core.testing import ScriptedModel


@pytest.mark.parametrize(
    "reply",
    [
        "<program>\npay(1)\n</program>",
        "I'll pay now.\n<program>\npay(1)\n</program>\nThat does it.",
        "I'll pay now. <program>pay(1)</program>",
        "Here:\n```xml\n<program>\n  pay(1)\n</program>\n```",
        "```<program>pay(1)</program>```",
        "With `<program>` and `</program>` this time:\n<program>\n```python\npay(1)\n```\n</program>",
    ],
)
def test_one_tagged_program_runs_whatever_is_around_it(reply):
    assert program_in(reply, ["pay"]) == "pay(1)"


@pytest.mark.parametrize(
    "reply",
    [
        "answer(stock('lamp'))",
        "`answer(stock('lamp'))`",
        "```python\nanswer(stock('lamp'))\n```",
        "Let me look.\n```\nprint(stock('lamp'\n```\nOne moment.",
        "Let me look.\nn = stock('lamp')",
        "for row in stock('lamp'):\n    total += 1",
        "answer(\n  'Done.'\n)",
        "I will now say it: answer('Done.')",
        "<program>\nstock('a')",
        "stock('a')\n</program>",
        "<program>\nstock('a')\n</program>\nor\n<program>\nstock('b')\n</program>",
    ],
)
def test_other_code_is_asked_for_again(reply):
    with pytest.raises(UnusableReply, match="<program>"):
        program_in(reply, ["stock"])


@pytest.mark.parametrize(
    "reply",
    [
        "There are 3 lamps in stock (two are red).",
        "I called stock('lamp') and it gave 3.",
        "Here are the answer(s) that I found.",
        '{"note": "stock(1)"}',
        "Use this:\n```python\nprint(sorted(rows))\n```",
        "A program goes between `<program>` and `</program>`.",
    ],
)
def test_words_are_an_answer(reply):
    assert program_in(reply, ["stock"]) is None


def test_names_that_would_collide_do_not_depend_on_their_order_and_neither_takes_the_bare_one():
    names = ["stock.get", "stock-get", "a.b", "a_b", "from"]
    (spelled,) = {frozenset(zip(order, identifiers(order), strict=True)) for order in itertools.permutations(names)}
    assert len({fit for _, fit in spelled} - {"stock_get"}) == 5
    assert {("a_b", "a_b"), ("a.b", "a_b_"), ("from", "from_")} < spelled


@pytest.mark.parametrize("given", ["from_='a', page_size=2", "2, 'a'", "**{'from': 'a', 'page-size': 2}"])
async def test_a_parameter_that_is_no_python_name_is_callable_as_shown(given):
    schema = {"type": "object", "properties": {"page-size": {"type": "integer"}, "from": {}}, "required": ["from"]}
    search = Tool("search", function=lambda **given: given, parameters=schema, read_only=True)
    shown = python_signature("search", search)
    assert shown == "def search(page_size: int = ..., *, from_)" and ast.parse(f"{shown}: pass")
    model = ScriptedModel([f"Searching. <program>answer(search({given}) == {{'from': 'a', 'page-size': 2}})</program>"])
    assert (await PlanAndExecuteAgent(model=model, tools=[search], plan_format="code").run("Go")).output is True


class Bill(pydantic.BaseModel):
    due: Decimal | None
    late: datetime.timedelta
    by_year: dict[int, Any]


def test_a_signature_names_the_types_that_a_program_gets():
    returns = without_titles(
        pydantic.TypeAdapter(Bill).json_schema(mode="serialization", schema_generator=ResultSchema)
    )
    shown = python_signature("bill", Tool("bill", function=lambda: None, returns=returns))
    assert shown == 'def bill() -> {"due": Decimal | None, "late": timedelta, "by_year": dict[int, Any]}'
    faults = check("bill().late.days\nbill().dew", {"bill": Outside("bill", {}, returns)})
    assert faults == ["line 2: `bill()` has no field 'dew'. It has: due, late, by_year"]
