from planner_core import Agent, Limits, Reply, Tokens, ToolCall, tool
from tests.bench.tasks import MOST_CALLS


class InProcessModel:
    name = "bench"

    def __init__(self, script):
        self.script = script

    async def complete(self, request, on_text=None):
        key, answer = self.script.reply(request.messages[-1].content)
        calls = [ToolCall("lookup", {"key": key}, f"call_{self.script.calls}")] if key else []
        return Reply(answer or "", calls, Tokens(10, 5))


def runner(agent_class, model, lookup):
    agent = agent_class(model=model, tools=[tool(lookup, idempotent=True)], limits=Limits(model_calls=MOST_CALLS))

    async def run(request):
        return (await agent.run(request)).response

    return run


def over_http(lookup):
    return runner(Agent, "openai-chat:bench", lookup)


def in_process(lookup, script):
    return runner(Agent, InProcessModel(script), lookup)
