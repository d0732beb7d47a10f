import uuid

from benchmarks.tasks import LOOKUPS, MOST_CALLS
from planner_core import Agent, Limits, Reply, Tokens, ToolCall, tool


class InProcessModel:
    name = "bench"

    def __init__(self, script):
        self.script = script

    async def complete(self, request, on_text=None):
        key, answer = self.script.reply(request.messages[-1].content)
        calls = [ToolCall("lookup", {"key": key}, f"call_{self.script.calls}")] if key else []
        return Reply(answer or "", calls, Tokens(10, 5))


def runner(agent_class, model, tools, plan=None, **options):
    tools = [tool(each, read_only=each.__name__ in LOOKUPS) for each in tools]
    agent = agent_class(model=model, tools=tools, limits=Limits(model_calls=MOST_CALLS), **options)
    given = {"plan": plan} if plan else {}

    async def run(request):
        return (await agent.run(request, **given)).response

    return run


def over_http(tools):
    return runner(Agent, "openai-chat:bench", tools)


def in_process(tools, script):
    return runner(Agent, InProcessModel(script), tools)


async def on_postgres(tools, script, url):
    agent = Agent(model=InProcessModel(script), tools=[tool(each) for each in tools], store=url)

    async def run(request):
        return (await agent.run(request, "bench", thread_id=uuid.uuid4().hex)).response

    return run
