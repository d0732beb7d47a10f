"""Data analysis: SQL over your own files, arithmetic, and a chart that gets its rows by reference, not from a model.

PLANNER_MODEL=openai:gpt-6-sol python examples/data_analysis.py "Chart revenue by region" planner_core/cli/sales.csv
"""

import sys

from pydantic import BaseModel

from planner_core import PlanAndExecuteAgent, tool
from planner_core.tools import calculator, tables


class Bar(BaseModel):
    label: str | int
    value: float


@tool(read_only=True)
def bar_chart(rows: list[Bar]) -> str:
    """Show the user a chart of a query's rows. The query must name its columns label and value."""
    longest = max((abs(row.value) for row in rows), default=0) or 1
    return "\n".join(f"{row.label:<12} {'#' * round(30 * abs(row.value) / longest)} {row.value:,g}" for row in rows)


def build(*paths, model=None):
    return PlanAndExecuteAgent(model=model, tools=[tables(*paths), calculator, bar_chart])


def report(result):
    charts = [step.output for step in result.steps if step.tool == "bar_chart" and step.status == "done"]
    return "\n\n".join([*map(str, charts), result.response])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("Usage: data_analysis.py QUESTION FILE...")
    print(report(build(*sys.argv[2:]).run_sync(sys.argv[1])))
