"""Calling tools as the engine does."""

from planner_core import PlanAndExecuteAgent, Step
from planner_core.testing import ScriptedModel
from tests.helpers import plan


async def run_step(tools, name, args=None, user_id="u1"):
    """The step of a turn whose plan is this one call."""
    agent = PlanAndExecuteAgent(model=ScriptedModel(["Done."]), tools=tools, replan="never")
    result = await agent.run("Do it", user_id, plan=plan(Step(id="s1", tool=name, args=args or {})))
    return result.steps[0]
