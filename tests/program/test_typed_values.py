"""Values keep their meaning: from a tool, through the journal, and from one turn to the next."""

import dataclasses
import datetime
import enum
import itertools
import json
from decimal import Decimal

import pydantic
import pytest

from planner_core.core import values
from planner_core.core.conversions import from_recorded, to_recorded
from planner_core.core.values import to_value
from planner_core.program import Outside, ProgramError, Sourced, named_in
from tests.program.harness import Host, names


class Bill(pydantic.BaseModel):
    amount: Decimal
    late: datetime.timedelta
    by_year: dict[int, Decimal | str]


@dataclasses.dataclass
class Line:
    price: Decimal | None


Level = enum.IntEnum("Level", "LOW")
DAY, HOURS = datetime.date(2026, 3, 6), datetime.timedelta(days=-400, hours=2, microseconds=5)
KEYS = {7: "a", 1.5: "b", None: "c", False: "d", (1, "x", Decimal(2)): "e", Decimal("0.10"): "f", "8": "g"}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (Decimal("25.10"), ...),
        (HOURS, ...),
        (KEYS, ...),
        ([Decimal(1), "1", Decimal(2), None, [Decimal(3)]], ...),
        ({"each": Decimal(1), "but": "2", "keys": {3: 4}}, ...),
        ({DAY: (DAY, Decimal(1)), Level.LOW: 2}, {"2026-03-06": ["2026-03-06", Decimal(1)], 1: 2}),
        ((Line(Decimal(1)), Line(None)), [{"price": Decimal(1)}, {"price": None}]),
        (
            Bill(amount="1.50", late=HOURS, by_year={2025: Decimal(2), 2026: "2"}),
            {"amount": Decimal("1.50"), "late": HOURS, "by_year": {2025: Decimal(2), 2026: "2"}},
        ),
    ],
)
def test_marks_restore_what_json_loses(result, expected):
    value, types = json.loads(json.dumps(to_recorded(result)))
    assert value == to_value(result)
    assert repr(from_recorded(value, types)) == repr(result if expected is ... else expected)


def test_marks_do_not_grow_with_the_rows_and_plain_data_has_none():
    assert to_recorded({"id": n, "due": Decimal(n)} for n in range(999))[1] == {"each": {"but": {"due": "Decimal"}}}
    assert to_recorded([{"é": DAY, "n": (1, 2.5)}])[1] is None
    with pytest.raises(ValueError, match="same text"):
        to_recorded({1: "a", "1": "b"})


@pytest.mark.parametrize("endless", [itertools.count(), itertools.repeat("x" * 999), [range(10**15)]])
def test_a_generator_with_no_end_is_refused_at_the_limit(endless, monkeypatch):
    monkeypatch.setattr(values, "MAX_GENERATED_ITEMS", 5_000)
    monkeypatch.setattr(values, "MAX_RESULT_CHARS", 50_000)
    with pytest.raises(ValueError, match="limit of 5,000 items or 50,000 characters"):
        to_recorded(endless)


async def test_a_program_computes_with_the_true_values():
    host = Host(price=lambda: Decimal("25"), blocked=lambda: {7: "fraud"}, wait=lambda: datetime.timedelta(hours=36))
    text = "answer([price() * 3, max(price(), price() - 16), 7 not in blocked(), wait().days, today + wait()])"
    assert (await host.run(text)).value == [75, 25, False, 1, "2026-03-07"]


@pytest.mark.parametrize("hours", [-49, -48, -1, 0.5, 36, 9600])
async def test_a_tool_gets_the_timedelta_that_the_program_made(hours):
    host = Host(move=lambda by: pydantic.TypeAdapter(datetime.timedelta).validate_python(by).total_seconds())
    assert (await host.run(f"answer(move(timedelta(hours={hours})))")).value == hours * 3600


async def test_json_in_text_is_parsed_unless_the_tool_declares_text():
    def declared() -> str:
        return '{"a": 1}'

    host = Host(untyped=lambda text: text, declared=declared)
    text = """answer([untyped(' {"a": 1}').a, json.loads(untyped("[2]")), untyped("7"), untyped("[x"), declared()])"""
    assert (await host.run(text)).value == [1, [2], "7", "[x", '{"a": 1}']


@pytest.mark.parametrize(
    ("kinds", "is_caught"),
    [("KeyError", True), ("LookupError", True), ("ToolError", True), ("Exception", True), ("ValueError", False)],
)
async def test_except_goes_by_the_classes_of_the_tools_error(kinds, is_caught):
    host, text = Host(look=lambda: {}["k"]), f"try: look()\nexcept {kinds} as e: answer(type(e).__name__)"
    if is_caught:
        assert (await host.run(text)).value == "KeyError"
    else:
        with pytest.raises(ProgramError, match="ToolError"):
            await host.run(text)


async def test_a_tools_key_error_has_pythons_text_and_argument():
    text = "try: look()\nexcept KeyError as e: answer([str(e), e.args[0]])"
    assert (await Host(look=lambda: {}["k"]).run(text)).value == ["'k'", "k"]


async def test_data_is_remembered_with_its_types_and_sources_while_it_fits():
    first, second = Host(rows=lambda: [{"due": Decimal("2.50")}]), Host()
    await first.run(
        "import math\nbig = 'x' * 999\nfound = rows()\nrest = {(1, 'a'): {2, 1}, 'at': (today, now, timedelta(1))}\n"
        "def f(): pass\nlazy = iter(found)\nmixed = [f]\nendless = math.inf"
    )
    kept = first.interpreter.remembered(900)
    assert list(kept) == ["found", "rest"]
    for name, (value, sources, types) in kept.items():
        second.interpreter.bind(name, Sourced(*json.loads(values.dumps([value])), sources, types))
    before, after = [await host.run("answer(repr([found, rest]))") for host in (first, second)]
    assert (after, names(after)) == (before, {"rows"})


@pytest.mark.parametrize(
    "made",
    [
        "Counter('aab')",
        "defaultdict(list)",
        "collections.namedtuple('N', 'a')(1)",
        "frozenset('a')",
        "Kind(1)",
        "now.astimezone(ZoneInfo('Europe/Paris'))",
        "today.isocalendar()",
        "deque()",
        "b'a'",
    ],
)
async def test_what_would_come_back_as_another_type_is_not_remembered(made):
    host = Host()
    await host.run(
        f"@dataclasses.dataclass\nclass Kind: a: int\nalone = {made}\nwithin = [{{'k': alone}}]\nplain = [1]"
    )
    assert list(host.interpreter.remembered(9_000)) == ["plain"]


async def test_will_use_names_a_tool_and_reaches_nothing():
    host = Host(effects=["pay", "wipe"], look=lambda: 1, pay=lambda: 1, wipe=lambda: 1)
    text = "will_use(pay, writer)\nwipe = look()\nprint(wipe)"
    assert named_in(text, host.outside | {"writer": Outside("writer", {}, None, "worker")}) == {"pay", "writer", "look"}
    assert host.interpreter.load(text)[0].reaches == set()
    await host.run(text)
    assert [name for _, name, _, _ in host.calls] == ["look"]
