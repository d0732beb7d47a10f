from benchmarks.subjects.our_loop import runner
from planner_core import PlanAndExecuteAgent


def over_http(tools):
    return runner(PlanAndExecuteAgent, "openai-chat:bench", tools, plan_format="code")
