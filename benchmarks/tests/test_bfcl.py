"""The BFCL runner, on cases of our own in BFCL's format."""

import json
import re

import pytest

from benchmarks.bfcl_cases import Case
from benchmarks.eval.__main__ import main
from benchmarks.eval.bfcl import Task, is_right
from benchmarks.eval.harness import attempt
from planner_core import Plan
from planner_core.testing import ScriptedModel
from tests.model_server import ModelServer

FIELDS = {"town": {"type": "string"}, "hours": {"type": "float"}, "extras": {"type": "any"}}
HIRE = {
    "name": "boats.hire",
    "description": "Hire a boat.",
    "parameters": {"type": "dict", "properties": FIELDS, "required": ["town"]},
}
ANSWER = {"boats.hire": {"town": ["St. Ives"], "hours": [1.0, ""], "extras": ["", [{"oars": [2], "map": [True, ""]}]]}}


def case(*answers, messages=()):
    return Case("parallel", "boats", [*messages, {"role": "user", "content": "A boat"}], [HIRE], list(answers))


def hiring(*towns):
    return Plan(steps=[{"id": f"s{n}", "tool": "boats.hire", "args": {"town": town}} for n, town in enumerate(towns)])


@pytest.mark.parametrize(
    ("arguments", "right"),
    [
        ({"town": "st ives"}, True),
        ({"town": "St. Ives", "hours": 1, "extras": [{"oars": 2}]}, True),
        ({"town": "Bath"}, False),
        ({"hours": 1}, False),
        ({"town": "St. Ives", "hours": True}, False),
        ({"town": "St. Ives", "hours": "1"}, False),
        ({"town": "St. Ives", "crew": 1}, False),
        ({"town": "St. Ives", "extras": [{"map": True}]}, False),
        ({"town": "St. Ives", "extras": [{"oars": 2}] * 2}, False),
    ],
)
def test_arguments_are_held_against_the_possible_values(arguments, right):
    assert is_right(case(ANSWER), [("boats.hire", arguments)]) is right


def test_calls_are_paired_with_answers_in_any_order():
    either, bath = ({"boats.hire": {"town": towns}} for towns in (["Bath", "Ely"], ["Bath"]))

    def right(*towns):
        return is_right(case(either, bath), [("boats.hire", {"town": town}) for town in towns])

    assert right("Bath", "Ely") and right("Ely", "Bath")
    assert not (right("Ely", "Ely") or right("Bath") or right("Bath", "Ely", "Ely") or right())
    assert not is_right(case(bath), [("boats.sell", {"town": "Bath"})])


@pytest.mark.parametrize(
    ("mode", "plan"), [("steps", hiring("Bath", "Bath")), ("code", Plan.from_code('boats_hire("Bath")\n' * 2))]
)
async def test_a_turn_ends_with_its_plan_and_hears_the_earlier_messages(mode, plan):
    earlier = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "We are two"}]
    model, bath = ScriptedModel([plan]), {"boats.hire": {"town": ["Bath"]}}
    made = await attempt(mode, model, Task(case(bath, bath, messages=earlier)))
    assert (made.status, made.verdict) == ("done", "right")
    (request,) = model.requests
    assert "Be brief" in repr(request) and "We are two" in repr(request)


def test_the_command_scores_each_set_and_samples_by_seed(tmp_path, monkeypatch, capsys):
    (tmp_path / "possible_answer").mkdir()
    sets = {"simple_python": ["hire one", "none"], "irrelevance": ["hire one", "none", "none"]}
    for name, requests in sets.items():
        rows = [
            {"id": f"{name}_{n}", "question": [[{"role": "user", "content": text}]], "function": [HIRE]}
            for n, text in enumerate(requests)
        ]
        (tmp_path / f"BFCL_v4_{name}.json").write_text("\n".join(map(json.dumps, rows)))
    answers = f"{json.dumps({'ground_truth': [ANSWER]})}\n" * 2
    (tmp_path / "possible_answer/BFCL_v4_simple_python.json").write_text(answers)

    def reply(request):
        return hiring("St Ives") if "hire one" in request.messages[-1].content else '{"answer": "No tool fits."}'

    def printed(*more):
        data = ["--suites", "bfcl", "--bfcl-data", str(tmp_path), "--bfcl-sets", *sets]
        main(["--model", "openai:any", "--plan-format", "steps", *data, *more])
        return capsys.readouterr()

    with ModelServer(reply) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        table = printed().out
        first, again, other = (printed("--sample", "2", "--seed", seed) for seed in "112")
    for row in ("| Right: simple_python | 1 of 2 |", "| Right: irrelevance | 2 of 3 |", "| Wrong | 2 of 5 |"):
        assert row in table
    assert "2 of 5 tasks, seed 1" in first.out and "| Model calls | 2 |" in first.out
    first, again, other = (re.findall(r"steps (\w+)", each.err) for each in (first, again, other))
    assert first == again != other
