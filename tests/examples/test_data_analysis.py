from examples import data_analysis
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan


async def test_a_querys_rows_become_a_chart_and_a_ratio_in_two_model_calls(tmp_path):
    (tmp_path / "sales.csv").write_text("region,revenue\nNorth,100\nSouth,50\nNorth,50\n")
    steps = plan(
        call("s1", "sql", query="SELECT region AS label, SUM(revenue) AS value FROM sales GROUP BY 1 ORDER BY 1"),
        call("s2", "bar_chart", rows="{{s1}}"),
        call("s3", "calculator", expression="{{s1.0.value}} / {{s1.1.value}}"),
    )
    agent = data_analysis.build(tmp_path / "sales.csv", model=ScriptedModel([steps, "North leads."]))
    result = await agent.run("Chart revenue by region", "u1", thread_id="t1")
    lines = [line.split() for line in data_analysis.report(result).splitlines()]
    assert lines == [["North", "#" * 30, "150"], ["South", "#" * 10, "50"], [], ["North", "leads."]]
    assert (result.steps[2].output, result.usage.calls) == (3, 2)
    await assert_replays(agent, result, "u1")
