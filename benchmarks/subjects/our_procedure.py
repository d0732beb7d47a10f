from benchmarks.subjects.our_loop import runner
from planner_core import Plan, PlanAndExecuteAgent
from tests.machine.invoices import JOB


def over_http(tools):
    """It has a model, so that the server would count any call."""
    return runner(PlanAndExecuteAgent, "openai-chat:bench", tools, Plan.from_code(JOB), plan_format="code")
