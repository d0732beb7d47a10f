"""pydantic-ai's code mode at its best: no limit in the way, and the code gives the final output."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai_harness import CodeMode

PLENTY = 1_000_000


def over_http(tools):
    code_mode = CodeMode(max_tool_calls=PLENTY, resource_limits={"max_suspensions": PLENTY}, allow_final_output=True)
    agent = Agent(OpenAIChatModel("bench"), tools=tools, capabilities=[code_mode])

    async def run(request):
        return (await agent.run(request)).output

    return run
