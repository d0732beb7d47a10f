from collections import Counter

import pytest

from planner_core import Plan, PlanAndExecuteAgent, RefusedError, tool
from planner_core.testing import ScriptedModel
from tests.journal import hotel, payroll, simulation


async def seen_in(simulate, batch, size):
    """What came up in so many cases. Each has checked itself."""
    seen = Counter()
    for seed in range(batch * size, (batch + 1) * size):
        try:
            seen += await simulate(seed)
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
    return seen.keys()


@pytest.mark.parametrize("batch", range(6))
@pytest.mark.slow
async def test_each_effect_happens_once_or_the_turn_says_that_it_does_not_know(batch):
    seen = await seen_in(simulation.simulate, batch, 50)
    assert seen >= {"payments", "programs", "replans", "store faults", "ok", "in_doubt", "tool", "plan", "effects"}


@pytest.mark.parametrize("batch", range(2))
@pytest.mark.slow
async def test_however_a_plan_is_worded_it_leaves_the_world_as_it_asked(batch):
    seen = await seen_in(hotel.simulate, batch, 50)
    assert seen >= {"ok", "reuses", "repeats refused", "repeats put to a person", "store faults"}


@pytest.mark.parametrize("batch", range(2))
@pytest.mark.slow
async def test_no_effect_runs_that_enough_people_did_not_approve(batch):
    seen = await seen_in(payroll.simulate, batch, 60)
    assert seen >= {"ok", "strikes", "edits", "breaches", "expired", "further lists", "in_doubt", "store faults"}


@pytest.mark.parametrize(("second", "taken"), [("take_job()", 1), ("again(take_job())", 2)])
async def test_after_a_failure_a_second_call_passes_for_the_first_unless_it_says_again(second, taken):
    """The smallest case in which the rules skip an effect that was meant. The result then has a warning."""
    jobs = []
    tools = [tool(lambda: jobs.append("job"), name="take_job")]
    plans = [Plan.from_code("take_job()\n[][0]"), Plan.from_code(f"{second}\nanswer('Done.')")]
    result = await PlanAndExecuteAgent(model=ScriptedModel(plans), tools=tools, plan_format="code").run("Take two")
    assert (result.ok, len(jobs)) == (True, taken)
    assert result.warnings == ["Already done, and so not made again: take_job({})."] * (taken == 1)


async def test_a_refusal_is_mended_by_the_same_call_in_other_words():
    paid, refusals = [], [RefusedError("Not now.")]

    def pay(amount: int = 10):
        if refusals:
            raise refusals.pop()
        paid.append(amount)

    plans = map(Plan.from_code, ["pay()", "pay(10)\n[][0]", "pay()\nanswer('Done.')"])
    result = await PlanAndExecuteAgent(model=ScriptedModel(plans), tools=[pay], plan_format="code").run("Pay")
    assert (paid, [call.status for call in result.calls]) == ([10], ["failed", "done", "reused"])
