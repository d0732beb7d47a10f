import json

import pytest

from planner_core.plan.reading import UnusableReply, final_object, read_plan, without_thinking

GOOD = '{"steps": [{"id": "s1", "tool": "t", "args": {"answer": "}"}}]}'


def decision(text):
    return final_object(without_thinking(text), ("steps", "answer"))


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        f"```json\n{GOOD}\n```",
        f'Use {{braces}} and {{"a": 1}}. Here it is: {GOOD} Good luck, {{"b": 2}}!',
        f'<think>{{"steps": [{{"id": "draft"}}]}}</think>\n{GOOD}',
        f'A draft: {{"steps": [{{"id": oops}}]}}\nThe final plan:\n{GOOD}',
    ],
)
def test_the_final_object_is_used(text):
    assert decision(text) == json.loads(GOOD)


def test_nothing_cut_off_is_completed_or_replaced_by_a_draft():
    for end in range(len('{"steps": '), len(GOOD)):
        with pytest.raises(UnusableReply, match="cut off"):
            decision('{"answer": "draft"} ' + GOOD[:end])
    assert decision("<think>" + GOOD) is None


@pytest.mark.parametrize(
    "text", ['{"steps":' + "[" * 200 + "]" * 200 + "}", '{"a":' * 100_000, '{"answer":' + "9" * 9000 + "}"], ids=len
)
def test_excessive_json_is_refused(text):
    with pytest.raises(UnusableReply, match="too deeply"):
        decision(text)


def test_strings_that_hold_json_are_decoded_once_where_a_structure_is_wanted():
    steps = [{"id": 1, "tool": "t", "args": json.dumps({"text": "[1]"}), "agent": None, "for_each": "", "needs": "[]"}]
    (step,) = read_plan({"steps": json.dumps(steps)}).steps
    assert (step.id, step.args, step.agent, step.for_each) == ("1", {"text": "[1]"}, None, None)
    with pytest.raises(UnusableReply, match="list of objects"):
        read_plan({"steps": json.dumps(json.dumps(steps))})


def test_an_unknown_field_is_named():
    with pytest.raises(UnusableReply, match="step 1: depends_on: no such field.*needs"):
        read_plan([{"id": "s1", "depends_on": []}])
