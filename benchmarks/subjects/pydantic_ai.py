from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from benchmarks.tasks import MOST_CALLS


def runner(model, tools):
    agent = Agent(model, tools=tools)

    async def run(request):
        return (await agent.run(request, usage_limits=UsageLimits(request_limit=MOST_CALLS))).output

    return run


def over_http(tools):
    return runner(OpenAIChatModel("bench"), tools)


def in_process(tools, script):
    async def reply(messages, info):
        key, answer = script.reply(messages[-1].parts[-1].content)
        part = ToolCallPart("lookup", {"key": key}, f"call_{script.calls}") if key else TextPart(answer)
        # Without a usage, FunctionModel would spend time estimating one from the whole history.
        return ModelResponse([part], usage=RequestUsage(input_tokens=10, output_tokens=5))

    return runner(FunctionModel(reply), tools)
