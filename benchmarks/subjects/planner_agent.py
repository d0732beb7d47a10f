from langchain_core.tools import tool
from PlannerAgent.agent import PlanAndExecuteAgent

from benchmarks.tasks import MOST_CALLS


def over_http(tools):
    agent = PlanAndExecuteAgent(
        planner_model="bench", replanner_model="bench", agent_model="bench", tools=[tool(each) for each in tools]
    )

    async def run(request):
        return (await agent.run(request, "bench", {"recursion_limit": MOST_CALLS})).response

    return run
