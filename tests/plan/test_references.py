import contextlib
import json
import os
import random
import re
import sqlite3

import pytest

from planner_core import Plan, Step, tool
from planner_core.core.errors import StepError
from planner_core.core.values import as_text
from planner_core.plan.check import Checker
from planner_core.plan.references import find_references, reference_faults, resolve, resolve_arguments

CASES = int(os.environ.get("FUZZ_CASES", "2000"))
SQL = {"properties": {"query": {"type": "string", "contentMediaType": "application/sql"}, "note": {"type": "string"}}}


@tool
def prices() -> dict[str, tuple[int, dict[str, str]]]: ...


@tool
def send(text: str): ...


def faults(*steps):
    return Checker({"prices": prices, "send": send}, (), {}, lambda _: False).faults(Plan(steps=list(steps)))


def sending(text, **more):
    return Step(id="s2", tool="send", args={"text": text}, **more)


@pytest.mark.parametrize("text", ['{{s1["a.b"][1].x}}', "{{s1['a.b'].1['x']}}", "{{ s1.a.b.1.x }}"])
def test_a_key_may_hold_a_dot(text):
    assert resolve(text, {"s1": {"a.b": [1, {"x": "found"}]}}) == "found"
    assert faults(Step(id="s1", tool="prices", args={}), sending(text)) == []


def test_a_missing_field_lists_keys_as_a_reference_names_them():
    with pytest.raises(StepError, match=re.escape('a, ["a.b"]')):
        resolve("{{s1.c}}", {"s1": {"a": 1, "a.b": 2}})


@pytest.mark.parametrize(
    "text", ["{{s1 * 2}}", "{{ s1 | length }}", "n: {{len(s1)}}", "{{2*s1.x}}", "{{s1 + {{s1}}}}", "{{s1} "]
)
def test_an_expression_is_a_fault(text):
    (fault,) = faults(Step(id="s1", tool="prices", args={}), sending(text))
    assert "computes nothing" in fault


@pytest.mark.parametrize("text", ["{{!s1 * 2}}", "{{ user | upper }}", '{{"s1": 1}}', "{{ item | upper }}", "{{{s1}}}"])
def test_other_braces_are_text(text):
    assert faults(Step(id="s1", tool="prices", args={}), sending(text)) == []


def test_a_model_step_has_no_fields_and_is_no_list():
    asked = Step(id="a", task="Reply with JSON")
    assert faults(asked, sending("{{a}}")) == []
    assert "a model's step gives text" in faults(asked, sending("{{a.x}}"))[0]
    assert "needs a list" in faults(asked, sending("{{item}}", for_each="{{a}}"))[0]


def selected(query, value):
    args = resolve_arguments({"query": query, "note": "'{{v}}'"}, {"v": value}, SQL)
    assert args["note"] == f"'{as_text(value)}'"
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        cursor = database.execute(args["query"])
        return cursor.description[0][0], cursor.fetchall()


@pytest.mark.parametrize(
    "query",
    [
        "select '{{v}}'",
        "select {{v}}",
        "select -- it's {{v}}\n '{{v}}'",
        "select /* it's *{{v}}/ */ '{{v}}'",
        "select substr('it''s -- {{v}}', 9)",
        """select x from (select 1 "it's", 2 [it's too], 3 `"`, '{{v}}' x)""",
    ],
)
def test_a_reference_in_sql_stays_a_value(query):
    rng = random.Random(0)
    for _ in range(100):
        value = "".join(rng.choices(["'", '"', "`", "--", "/", "*", "\n", "\\", ";", " or 1", "]", "{{v}}"], k=5))
        assert selected(query, value)[1] == [(value,)]


def test_a_reference_in_sql_may_be_a_name_a_number_or_the_query():
    assert selected('select 1 as "{{v}}"', 'a "b"')[0] == 'a "b"'
    for value, found in [("x", 0), ("1 OR 1", 0), ("7", 1), ([{"id": 7}, {"id": "a'"}], 1), ([], 0), (None, 0)]:
        assert selected("select count(*) from (select 7 as x) where x in ({{v}})", value)[1] == [(found,)]
    with pytest.raises(StepError, match="one of its fields"):
        selected("select {{v}}", {"a": 1, "b": 2})
    assert selected("select 10-{{v}}", -5)[1] == [(15,)]
    assert selected("{{v}}", "select 'a'")[1] == [("a",)]
    with pytest.raises(StepError, match="double quotes"):
        selected("select 1 as [{{v}}]", "a], 2 as [b")


def test_any_text_resolves_or_is_refused_in_words():
    rng = random.Random(0)
    pieces = [
        "{{",
        "}}",
        "{{s1",
        "{",
        "}",
        "!",
        "s1",
        ".",
        "[",
        "]",
        '["',
        '"]',
        "'",
        "\\",
        "u",
        "0",
        "-1",
        " ",
        "a",
        "٣",
    ]
    results = {"s1": {"a": [{"a.0": "{{s1}}"}], "0": None, "": 1}}
    for _ in range(CASES):
        text = "".join(rng.choices(pieces, k=rng.randrange(14)))
        list(reference_faults(text, results))
        names = {reference.step for reference in find_references(text)}
        if not names and "{{!" not in text:
            assert resolve(text, results) == text
        elif names <= results.keys():
            with contextlib.suppress(StepError):
                assert resolve_arguments({"note": text}, results, SQL) == {"note": resolve(text, results)}
                resolve_arguments({"query": text}, results, SQL)
        quoted = json.dumps(text).replace("{", "\\u007b").replace("}", "\\u007d")
        assert resolve(f"{{{{s1[{quoted}]}}}}", {"s1": {text: 7}}) == 7


def test_a_plan_that_is_shown_with_its_values_keeps_what_it_announces():
    plan = Plan(steps=[Step(id="s2", tool="note", args={"text": "{{s1}}"})], will_use=["pay"])
    shown = plan.with_values(plan.known_values({"s1": "seen"}))
    assert (shown.steps[0].args, shown.will_use) == ({"text": "seen"}, ["pay"])
