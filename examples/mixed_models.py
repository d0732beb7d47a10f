"""Mixed models: a strong one plans and answers, and a cheap one does the many small steps between.

python examples/mixed_models.py anthropic:claude-sonnet-5-5 openai:gpt-6-luna
"""

import sys

from planner_core import PlanAndExecuteAgent, tool

REQUEST = "Label each review of the kettle as praise or complaint, one at a time, then say what we should fix first."
REVIEWS = {
    "kettle": ["Boils in two minutes.", "The lid came off in a week.", "Quiet, but the lid sticks."],
    "lamp": ["A warm light.", "The cable is too short."],
}


@tool(read_only=True)
def reviews(product: str) -> list[str]:
    """What customers wrote about the kettle or the lamp."""
    return REVIEWS[product.lower()]


def build(strong=None, cheap=None):
    return PlanAndExecuteAgent(planner_model=strong, replanner_model=strong, agent_model=cheap, tools=[reviews])


def report(result):
    return "\n".join([result.response, *(f"{model}: {usage}" for model, usage in result.usage.by_model.items())])


if __name__ == "__main__":
    print(report(build(*sys.argv[1:3]).run_sync(REQUEST)))
