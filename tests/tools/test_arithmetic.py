import pytest

from planner_core import PlanAndExecuteAgent
from planner_core.plan.references import resolve_arguments
from planner_core.testing import ScriptedModel
from planner_core.tools import calculator
from tests.helpers import call, plan


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("2 + 3 * 4", 14),
        (" 7 / 2\n", 3.5),
        ("6 / 2", 3),
        ("7 // 2 + 7 % 2", 4),
        ("2 * 3 ^ 2", 18),
        ("6 × 2 ÷ 4 − 1", 2),
        ("0.1 + 0.2", 0.3),
        ("floor(0.29 * 100) + ceil(1.1 * 100)", 139),
        ("0.3 // 0.1 + 0.3 % 0.1", 3),
        ("1000000.1 - 1000000", 0.1),
        ("sum([1000000.1, -1000000])", 0.1),
        ("floor(1 / 3 * 3) + floor(log(1000, 10))", 4),
        ("sqrt(2) ** 2", 2),
        ("1.05 ** 2 + 2 ** -2", 1.3525),
        ("stdev([1.5, 2.5, 3.5]) + mean([0.1, 2])", 2.05),
        ("7%2 + 7 % (-2)", 0),
        ("2 ** 100 + 1", 2**100 + 1),
        ("round(2.675, 2)", 2.68),
        ("round(-2.5)", -3),
        ("round(1250, -2)", 1300),
        ("round(5, -10 ** 9)", 0),
        ("math.sqrt(16) + ROUND(pi, 2)", 7.14),
        ("sum([1,2.5,3])", 6.5),
        ("sum([])", 0),
        ("max(1, [5, 2]) - min([3, 4])", 2),
        ("mean([1, 2]) + median([1, 9, 2]) + len([7, null])", 5.5),
        ('[{"total":5}] * 2', 10),
        ('sum([{"n":1},{"n":2}])', 3),
        ('sum([[{"n":1}],[{"n":"2.5"}]])', 3.5),
    ],
)
def test_arithmetic(expression, expected):
    result = calculator(expression)
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("9 ** 9 ** 9", "too large"),
        ("pow(10, 10 ** 10)", "too large"),
        ("0.1 ** -99999", "too large"),
        ("10 ** 999 * 10 ** 999", "too large"),
        ("factorial(10 ** 9)", "too large"),
        ("1e308 * 10", "too large"),
        ("[1, 2] * 10 ** 9", "not one number"),
        ("'ab' * 10 ** 9", "not one number"),
        ("(-8) ** 0.5", "not one number"),
        ('[{"a":1,"b":2}] + 1', "not one number"),
        ("null + 1", "not one number"),
        ("1 << 10 ** 9", "not arithmetic"),
        ("__import__('os').getcwd()", "not arithmetic"),
        ("(1).__class__", "not arithmetic"),
        ("revenue * 2", "'revenue' is not arithmetic"),
        ("open('notes')", "no function 'open'. There are: sum"),
        ("1,234.5 + 1", "without commas"),
        ("200 * 15% - 5", "0.15"),
        ("50% + 10", "0.15"),
        ("(50 %+10)", "0.15"),
        ("15% (200)", "0.15"),
        ("15% of 80", "0.15"),
        ("", "not arithmetic"),
        pytest.param("1+" * 50_000 + "1", "too deeply nested", id="deep"),
        pytest.param("1" * 300_000, "longer than", id="long"),
    ],
)
def test_refusals_name_the_cause(expression, cause):
    with pytest.raises(ValueError, match=cause):
        calculator(expression)


def test_a_fraction_divided_by_zero_says_so():
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        calculator("1.5 / 0")


def test_a_whole_reference_may_be_a_querys_result():
    assert calculator.parameters["properties"]["expression"]["type"] == "string"
    assert calculator(**calculator.validate({"expression": [{"SUM(amount)": 4592}]})) == 4592


async def test_references_to_lists_and_numbers_work_in_a_plan():
    def prices() -> list[float]:
        return [19.99, 5.01]

    steps = plan(
        call("s1", "prices"),
        call("s2", "calculator", expression="sum({{s1}}) * 2"),
        call("s3", "calculator", expression="{{s2}}"),
        call("s4", "calculator", expression="{{s3}} / 0"),
    )
    agent = PlanAndExecuteAgent(model=ScriptedModel(["Done."]), tools=[prices, calculator], replan="never")
    result = await agent.run("Double the total", plan=steps)
    assert [step.output for step in result.steps[1:3]] == [50, 50]
    assert "division by zero" in result.steps[3].error


def worked_out(expression, x):
    return calculator(**resolve_arguments({"expression": expression}, {"x": x}, calculator.parameters))


@pytest.mark.parametrize("x", [-3, -3.0, "-3", " -3\n", "-3e0", [{"total": -3}]])
def test_a_reference_is_one_operand(x):
    assert [worked_out(text, x) for text in ("{{x}} ** 2", "{{x}}^2", "2 - {{x}}", "abs({{x}})")] == [9, 9, 5, 3]


def test_text_in_a_reference_is_not_arithmetic():
    assert worked_out("sum({{x}})", "[1, 2.5]") == 3.5
    for text in ("1 + 2", "1,234", "0) + max(9"):
        with pytest.raises(ValueError, match="is not one number"):
            worked_out("max({{x}}) * 2", text)
