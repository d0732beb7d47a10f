import inspect
import os
import uuid

from benchmarks.tasks import AT_ONCE, LOOKUPS, MOST_CALLS
from planner_core import Agent, Limits, Reply, Tokens, Tool, ToolCall, tool


class InProcessModel:
    name = "bench"

    def __init__(self, script):
        self.script = script

    async def complete(self, request, on_text=None):
        key, answer = self.script.reply(request.messages[-1].content)
        calls = [ToolCall("lookup", {"key": key}, f"call_{self.script.calls}")] if key else []
        return Reply(answer or "", calls, Tokens(10, 5))


def runner(agent_class, model, tools, plan=None, **options):
    can_overlap = "parallel" in inspect.signature(Tool).parameters  # the last release's effects cannot
    is_batch = any(each.__name__ == "pay" for each in tools)
    overlapping = {"parallel": AT_ONCE} if can_overlap and is_batch else {}
    tools = [tool(each, read_only=each.__name__ in LOOKUPS, **overlapping) for each in tools]
    limits = Limits(model_calls=MOST_CALLS, parallel=AT_ONCE)
    agent = agent_class(model=model, tools=tools, limits=limits, store=os.environ.get("DATABASE"), **options)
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
