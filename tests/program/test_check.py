"""Splitting a program, and the faults that are found before it runs."""

import contextlib
import random
import re

import pytest

from planner_core.program import Outside, ProgramError, check, split
from tests.program import corpus, generate
from tests.program.harness import Host

ROW = {"type": "object", "properties": {"id": {"type": "string"}, "amount": {"type": "number"}}}
ROW["additionalProperties"] = False
ROWS = {"type": "array", "items": {"$ref": "#/$defs/Row"}, "$defs": {"Row": ROW}}


def validate(given):
    missing = [(name, "is required") for name in ("id", "amount") if name not in given]
    return missing + [("amount", "must be a number")] * isinstance(given.get("amount"), str)


TOOLS = {
    "rows": Outside("rows", {"properties": {}}, ROWS, "lookup"),
    "pay": Outside("pay", {"properties": ROW["properties"], "required": ["id", "amount"]}, None, "effect", validate),
}


def test_statements_keep_their_comments_and_give_the_text_back():
    text = (
        "# A title\n\n# Find\n# them\na = rows(); b = 1  # why\n\nfor r in a:\n    # inner\n    c.append(len(r))\n# end"
    )
    first, second = split(text)
    assert f"{first.code}\n{second.code}" == text
    assert (first.task, first.line, first.reads, first.writes) == ("Find them", 1, set(), {"a", "b"})
    assert (second.task, second.line, second.reads, second.writes) == ("", 6, {"a", "c"}, {"r", "c"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = (", "never closed"),
        ("class A: __slots__ = ()", "fields, methods"),
        ("class A(NamedTuple): x: int = 1; y: int = x", "made from another"),
        ("with open('x') as f: pass", "tools reach files"),
        ("class A(ValueError): pass", "raise ValueError"),
        ("f = lambda: (yield)", "as a statement"),
        ("yield 1", "belong in a function"),
        ("decimal.getcontext().prec = 5", "not available"),
        ("import enum", "not available"),
        ("getattr(total, 'a')", "no tool or function"),
        ("import os", "the tools"),
        ("from math import gamma", "sqrt"),
        ("math.gamma(5)", "not available"),
        ("return 1", "answer(value)"),
        ("answer(totl)", "did you mean `total`"),
        ("x = x + 1", "`x` is not defined"),
        ("answer(later)\nlater = 1", "`later` is not defined"),
        ("send_mail('x')", "The tools are: rows, pay"),
        ("rows(status='open')", "no parameter `status`"),
        ("pay('a')", "needs `amount`"),
        ("pay('a', 1, 2)", "3 arguments"),
        ("pay('a', 1, id='b')", "twice"),
        ("pay(total, 'ten')", "`amount`: must be a number"),
        ("rows()['id']", "is a list"),
        ("rows()[0]['id']['x']", "plain string"),
        ("t = {}; t[total] = [r.sum for r in sorted(rows())]", "It has: id, amount"),
        ("for r in [r for r in rows()]: r['sum']", "no field 'sum'"),
        ("extract('x', {'a': str})['b']", "It has: a"),
        ("rows()[0]['id']['x']", "json.loads(rows()[0]['id'])['x']"),
        ("pay = 'Oslo'; pay['fee']", "call it for its record, as in pay(id, amount)['fee']"),
        ("pay.fee", "pay(id, amount)['fee']"),
        ("pay_info('a')", "did you mean `pay(id, amount)`"),
        ("total.push(1)", "no method `push`"),
        ("will_use('pay')", "no quotes: rows, pay"),
        ("again([rows() for n in 'ab'])", "around one call"),
        ("will_use(total)", "names of tools"),
        ("""f"{total["a"]=}" """, None),
    ],
)
def test_a_fault_is_found_with_its_line(text, words):
    faults = check(f"total = 0\n{text}", TOOLS, [])
    if words is None:  # Python 3.12 takes it, and 3.11 must not take it for something else
        assert faults in ([], ["line 1: inside an f-string, use the other kind of quote"])
    else:
        assert [(fault[:7], words in fault) for fault in faults] == [("line 2:", True)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0\nmatch 1:\n case 1: pass", "`if` and `elif`"),
        ("@functools.cache\ndef f(): pass", "keep results in a dict"),
        ("@dataclass(order=True)\nclass A: x: int", "fields, methods"),
        ("def f():\n try: yield 1\n except ValueError: pass", "inside `try`"),
        ("class A(NamedTuple):\n def __lt__(self, other): pass", "fields, methods"),
        ("class A(NamedTuple):\n def go(self): super().go()", "`super`"),
        ("def f():\n class A(NamedTuple): x: int", "inside a function"),
        ("class A(NamedTuple):\n x: ClassVar[int] = 1", "fields, methods"),
        ("def f():\n [1 async for _ in 'a']", "`async`"),
    ],
)
def test_what_the_language_lacks_is_a_fault(text, words):
    assert [(fault[:7], words in fault) for fault in check(text, TOOLS, [])] == [("line 2:", True)]


@pytest.mark.parametrize(
    "text",
    [
        "pay(given, amount=earlier(1))",
        "pay(**rows()[0])",
        "for r in rows(): r['late'] = True\nrows = rows()\nanswer(rows[0]['late'])",
        "r = rows()\nif given: r = r[0]\nr['id']",
        "for n in [1, 2]:\n    if n > 1: print(last)\n    last = n",
        "def f(): return g()\ndef g(): return later\nlater = 1",
        "date = given; date.year",
        "from typing import List\nx: List[int] = []",
    ],
)
def test_a_sound_program_has_no_fault(text):
    assert check(text, TOOLS, ["given", "earlier"]) == []


async def test_a_field_is_refused_only_if_its_schema_is_closed_and_no_result_has_shown_it():
    def car(**more):
        return {"car": Outside("car", {}, {"properties": {"status": {}}, **more}, "lookup")}

    host = Host(outside=car(additionalProperties=False), car=lambda: {"fuelLevel": 5})
    assert check("car()['fuelLevel']", car()) == []
    assert "It has: status" in check("car()['fuelLevel']", host.outside, (), host.interpreter.observed)[0]
    with pytest.raises(ProgramError, match="fuelLevel"):
        await host.run("car()['status']")
    assert check("car()['fuelLevel']", host.outside, (), host.interpreter.observed) == []


WORDS = [
    *"()[]{}:,.*=\"'\\#;\n\t\r\0\f\ud800é-",
    "**",
    "\n    ",
    " lambda ",
    " for x in ",
    " if ",
    " else ",
    "f'{",
    "None",
]
WORDS += [
    " not ",
    " in ",
    ":=",
    "rows()",
    "1e999",
    "99999999999999999999",
    "xs",
    "day",
    "str",
    "d.items()",
    "iter(xs)",
    "{1}",
]
SEEDS = [*corpus.PROGRAMS, *corpus.EXPRESSIONS, generate.program(0)]


async def fuzz(seed):
    """Damage a program. It may be refused, or fail, but only in our own words. Says whether it got to run."""
    pick = random.Random(seed)
    tokens = re.findall(r"\w+|\s+|.", pick.choice(SEEDS))
    for _ in range(pick.randint(1, 3)):
        at = pick.randrange(len(tokens))
        alike = [each for each in re.findall(r"\w+", pick.choice(SEEDS)) if tokens[at].isalnum()]
        tokens[at] = pick.choice(alike if alike and pick.random() < 0.6 else [*WORDS, *tokens[:9], ""])
    text = "".join(tokens)
    check(text, TOOLS, [])
    try:
        statements = split(text)
    except ProgramError:
        return False
    assert not statements or "\n".join(each.code for each in statements) == text.rstrip()
    with contextlib.suppress(ProgramError):
        await Host(steps=100_000).run(corpus.PRELUDE + text)
    return True


@pytest.mark.slow
async def test_damaged_programs_fail_only_in_our_own_words():
    assert sum([await fuzz(seed) for seed in range(400)]) > 50
