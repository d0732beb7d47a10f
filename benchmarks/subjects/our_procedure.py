from benchmarks.subjects.our_loop import runner
from benchmarks.tasks import JOB
from planner_core import Plan, PlanAndExecuteAgent


def over_http(tools):
    """It has a model, so that the server would count any call."""
    return runner(PlanAndExecuteAgent, "openai-chat:bench", tools, Plan.from_code(JOB), plan_format="code")
