"""The harness of `make eval`, and its checks."""

import pytest

from planner_core import Plan, ProviderError, Step, ToolCall
from planner_core.testing import ScriptedModel
from tests.bench.eval import report, tune
from tests.bench.eval.__main__ import HALVES, main
from tests.bench.eval.checks import Task
from tests.bench.eval.harness import attempt, summary
from tests.model_server import ModelServer


@pytest.mark.parametrize(
    ("facts", "answer", "right"),
    [
        ((2088,), "It is 2,088 hours.", True),
        ((113.4,), "€113.40.", True),
        ((286.68000000001,), "286.68", True),
        ((12,), "Van V12 has 120, or 1.12, or -12.", False),
        ((48, 24), "48 GB", False),
        (("Ghent",), "In ghent.", True),
        (("Kent",), "Kentucky", False),
        ((), "I can’t tell.", True),
        ((), "The order doesn't exist.", True),
        ((), "There is no such order.", True),
        ((), "It cost 500 euros.", False),
    ],
)
def test_checks(facts, answer, right):
    assert Task("kind", "?", facts).accepts(answer) is right


def test_the_halves_are_alike_and_apart():
    kinds = [sorted(task.kind for tasks in half.TASKS.values() for task in tasks) for half in (tune, report)]
    assert kinds[0] == kinds[1]
    assert len(kinds[0]) >= 20
    assert not tune.TASKS.keys() & report.TASKS.keys()


def test_no_task_is_passed_by_repeating_its_question():
    assert [task for tasks in HALVES["all"].values() for task in tasks if task.accepts(task.question)] == []


async def test_each_attempt_meets_the_outage_afresh_and_is_counted():
    task = next(task for task in tune.TASKS[tune.shop] if task.kind == "fails once")
    args = {"product": "shelf"}
    plans = [Plan(steps=[Step(id=name, tool="stock", args=args)]) for name in ("s1", "s2")]
    planned = await attempt("planner", ScriptedModel([*plans, "156"]), tune.shop(), task)
    looped = await attempt("loop", ScriptedModel([ToolCall("stock", args), "12"]), tune.shop(), task)
    assert [step.output for step in (*planned.result.steps, *looped.result.steps)] == [None, 156, None]
    table = summary({"planner": [planned], "loop": [looped]})
    assert "| Correct | 1 of 1 | 0 of 1 |" in table
    assert "| Model calls | 3 | 2 |" in table


async def test_a_result_that_was_fetched_but_never_given_is_wrong():
    task = Task("kind", "What does a lamp cost?", (37,))
    plan = Plan(steps=[Step(id="s1", tool="price", args={"product": "lamp"})])
    stopped = await attempt("planner", ScriptedModel([plan, "", "", ""]), tune.shop(), task)
    assert task.accepts(stopped.result.response)
    assert not stopped.correct
    with pytest.raises(ProviderError):
        await attempt("planner", ScriptedModel([ProviderError("No key.")]), tune.shop(), task)


def test_the_command(monkeypatch, capsys):
    with ModelServer(lambda _: "Tokyo") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        main(["--model", "openai:any", "--half", "tune"])
    assert "| Correct | 1 of 20 | 1 of 20 |" in capsys.readouterr().out
