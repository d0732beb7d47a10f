"""The harness of `make eval`, and its checks."""

import pytest

from benchmarks.eval import report, tune, tune_programs
from benchmarks.eval.__main__ import HALVES, main
from benchmarks.eval.checks import Task
from benchmarks.eval.harness import attempt, summary
from planner_core import Plan, ProviderError, Step, ToolCall
from planner_core.testing import ScriptedModel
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


def task_named(name):
    return next(task for task in HALVES["tune"] if task.id == name)


def test_no_task_is_passed_by_repeating_its_question():
    assert [task for task in HALVES["all"] if task.verdict("done", task.request, []) == "right"] == []


def test_tasks_have_ids_of_their_own():
    assert len({task.id for task in HALVES["all"]}) == len(HALVES["all"])
    assert {task.kind for task in tune_programs.TASKS} == {"chains", "rows"}


async def test_each_attempt_meets_the_outage_afresh_and_is_counted():
    task, args = task_named("shop-5"), {"product": "shelf"}
    plans = [Plan(steps=[Step(id=name, tool="stock", args=args)]) for name in ("s1", "s2")]
    planned = await attempt("steps", ScriptedModel([*plans, "156"]), task)
    looped = await attempt("loop", ScriptedModel([ToolCall("stock", args), "12"]), task)
    assert ["busy" in call for call in (*planned.calls, *looped.calls)] == [True, False, True]
    table = summary([planned, looped])
    assert "| Right | 1 of 1 | 0 of 1 |" in table
    assert "| Wrong | 0 of 1 | 1 of 1 |" in table
    assert "| Model calls | 3 | 2 |" in table


async def test_a_stop_is_neither_right_nor_wrong():
    task = Task("kind", "What does a lamp cost?", (37,), toolset=tune.shop)
    plan = Plan(steps=[Step(id="s1", tool="price", args={"product": "lamp"})])
    stopped = await attempt("steps", ScriptedModel([plan, "", "", ""]), task)
    admitted = await attempt("code", ScriptedModel(["I cannot tell."]), task)
    assert task.accepts(stopped.response)
    assert (stopped.verdict, admitted.verdict) == ("stopped", "stopped")
    with pytest.raises(ProviderError):
        await attempt("steps", ScriptedModel([ProviderError("No key.")]), task)


@pytest.mark.parametrize(("target", "verdict"), [("30", "right"), ("31", "wrong")])
async def test_a_program_is_judged_by_its_effects_too(target, verdict):
    program = f"""
low = [part for part in parts() if part["stock"] < part["minimum"]]
for part in low:
    reorder(part["sku"], {target} - part["stock"])
answer(str(sum((30 - part["stock"]) * part["unit_price"] for part in low)))"""
    made = await attempt("code", ScriptedModel([Plan.from_code(program)]), task_named("workshop-3"))
    assert made.verdict == verdict


def test_the_command_scores_both_formats_and_goes_on_from_its_log(monkeypatch, capsys, tmp_path):
    asked = []

    def reply(request):
        asked.append(request)
        return "Idris" if "<program>" in request.system else '{"answer": "I cannot tell."}'

    command = ["--model", "openai:any", "--half", "tune", "--suites", "chains", "--log", str(tmp_path / "log")]
    with ModelServer(reply) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        main([*command, "--plan-format", "code"])
        main(command)
    printed = capsys.readouterr().out
    assert "| Right | 0 of 8 | 1 of 8 |\n| Wrong | 0 of 8 | 7 of 8 |\n| Stopped, and said so | 8 of 8 | 0" in printed
    assert len(asked) == 16


@pytest.mark.parametrize("other", ["--max-tokens=99", "--model-calls=3", "another server"])
def test_the_log_does_not_stand_for_attempts_with_other_settings(other, monkeypatch, tmp_path):
    command = ["--model=openai:any", "--suites=chains", "--plan-format=code", "--sample=1", f"--log={tmp_path}/log"]
    with ModelServer(lambda request: "Idris") as first, ModelServer(lambda request: "Idris") as second:
        for server, options in [(first, []), (first, [other]) if other[0] == "-" else (second, [])] * 2:
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            main(command + options)
    assert len((tmp_path / "log").read_text().splitlines()) == 2
