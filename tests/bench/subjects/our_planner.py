from planner_core import PlanAndExecuteAgent
from tests.bench.subjects.our_loop import runner


def over_http(lookup):
    return runner(PlanAndExecuteAgent, "openai-chat:bench", lookup)
