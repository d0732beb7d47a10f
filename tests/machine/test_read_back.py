"""A change that is worked out from a look-up is not made twice, though its arguments differ the second time."""

from decimal import Decimal

import pytest

from planner_core import PlanAndExecuteAgent, RefusedError, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays

BY_ROW = "for name in ['ann', 'bob', 'cy']:\n    set_salary(name, salary(name) + 10)"
BY_LIST = "for row in staff():\n    set_salary(row['name'], row['salary'] + 10)"
NESTED = "for row in staff():\n    update({'name': row['name'], 'salary': row['salary'] + 10})"
THE_REST = "for row in staff()[2:]:\n    update({'name': row['name'], 'salary': row['salary'] + 10})"


class Payroll:
    """The first change to cy's salary is refused."""

    def __init__(self, *replies, kind=int, idempotent=False):
        self.salaries, self.is_locked = {"ann": kind(100), "bob": kind(110), "cy": kind(100)}, True

        @tool(read_only=True)
        def salary(name: str):
            return self.salaries[name]

        @tool(read_only=True)
        def staff():
            return [{"name": name, "salary": amount} for name, amount in self.salaries.items()]

        def set_salary(name: str, amount: Decimal) -> str:
            if name == "cy" and self.is_locked:
                self.is_locked = False
                raise RefusedError("locked")
            self.salaries[name] = kind(amount)
            return "ok"

        def update(row: dict) -> str:
            return set_salary(row["name"], row["salary"])

        model = ScriptedModel([f"<program>\n{each}\n</program>" if "(" in each else each for each in replies])
        tools = [salary, staff, tool(set_salary, idempotent=idempotent), update]
        self.agent = PlanAndExecuteAgent(model=model, tools=tools, plan_format="code", approval="never")
        self.thread = self.agent.thread("t", user_id="u")

    def run(self, request="Raise everyone by 10"):
        return self.agent.run(request, "u", thread_id="t")


@pytest.mark.parametrize("options", [{}, {"kind": Decimal}, {"idempotent": True}])
@pytest.mark.parametrize("program", [BY_ROW, BY_LIST, NESTED])
async def test_a_replan_does_not_raise_a_salary_twice(program, options):
    payroll = Payroll(program, f"{program}\nanswer('Raised.')", THE_REST, "Raised.", **options)
    result = await payroll.run()
    assert result.ok and payroll.salaries == {"ann": 110, "bob": 120, "cy": 110}
    assert any("would change it again" in (call.error or "") for call in result.calls)
    await assert_replays(payroll.agent, result, "u")


async def test_again_says_that_a_second_raise_is_meant():
    payroll = Payroll(BY_ROW, "again(set_salary('ann', salary('ann') + 10))", "Raised.")
    await payroll.run()
    assert payroll.salaries["ann"] == 120


async def test_a_correction_that_looks_nothing_up_is_made():
    payroll = Payroll(BY_ROW, "set_salary('ann', 105)", "Corrected.")
    await payroll.run()
    assert payroll.salaries["ann"] == 105


async def test_the_next_turn_puts_it_to_a_person():
    payroll = Payroll(BY_ROW, "It is locked.", BY_ROW, "Raised.")
    assert not (await payroll.run()).ok
    result = await payroll.run("Try again")
    for name in ("ann", "bob"):
        (doubt,) = result.pending
        assert doubt.args["name"] == name and "would change again" in doubt.reason
        result = await payroll.thread.settle(doubt.id, output="ok")
    assert result.ok and payroll.salaries == {"ann": 110, "bob": 120, "cy": 110}
    await assert_replays(payroll.agent, result, "u")


async def test_a_raise_after_a_finished_one_is_new():
    once = "set_salary('ann', salary('ann') + 10)"
    payroll = Payroll(once, once, "Raised twice.", once, "Raised.")
    assert (await payroll.run()).ok and (await payroll.run()).ok
    assert payroll.salaries["ann"] == 130
