"""The request is the program. This also runs on the last release, so it uses only what that has."""

import uuid

from benchmarks.measuring import check
from planner_core import Limits, Plan, PlanAndExecuteAgent, tool


def in_process(tools, script):
    approval = "effects" if script.task.previewed else "never"
    agent = PlanAndExecuteAgent(tools=[tool(*tools, name="pay")], approval=approval, limits=Limits(steps=1_000_000))

    async def run(request):
        result = await agent.run("Pay", "bench", thread_id=uuid.uuid4().hex, plan=Plan.from_code(request))
        if script.task.previewed:
            (preview,) = result.pending
            check("Before the approval", (script.log, len(preview.calls)), ([], script.task.size))
            result = await agent.thread(result.thread_id, user_id="bench").approve(preview.digest, by="manager")
        return result.response

    return run
