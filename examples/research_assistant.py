"""A research assistant: several searches side by side, then an answer with its sources.

PLANNER_MODEL=openai:gpt-6-sol TAVILY_API_KEY=... python examples/research_assistant.py "Do heat pumps work in Oslo?"
"""

import sys

from pydantic import BaseModel, Field

from planner_core import Limits, PlanAndExecuteAgent
from planner_core.tools import web_search


class Findings(BaseModel):
    answer: str
    sources: list[str] = Field(description="The URLs of the results that the answer rests on")


def build(model=None):
    return PlanAndExecuteAgent(
        model=model,
        tools=[web_search(max_results=5)],
        instructions="Search for each part of the question separately. Say so if the results do not settle it.",
        output_type=Findings,
        limits=Limits(steps=12, replans=2),
    )


def report(result):
    """The answer, with a mark on any source that no search returned."""
    if result.output is None:
        return result.response
    found = str([step.output for step in result.steps if step.tool == "web_search"])
    sources = [f"- {url}" + ("" if repr(url) in found else " (not among the results)") for url in result.output.sources]
    return "\n".join([result.output.answer, *sources])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: research_assistant.py QUESTION")
    print(report(build().run_sync(sys.argv[1])))
