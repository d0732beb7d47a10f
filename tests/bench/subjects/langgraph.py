from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI

from tests.bench.tasks import MOST_CALLS


def runner(model, lookup):
    agent = create_agent(model, [lookup])

    async def run(request):
        state = await agent.ainvoke({"messages": [("user", request)]}, {"recursion_limit": MOST_CALLS})
        return state["messages"][-1].content

    return run


def over_http(lookup):
    return runner(ChatOpenAI(model="bench", use_responses_api=False), lookup)


def in_process(lookup, script):
    class InProcessModel(BaseChatModel):
        @property
        def _llm_type(self):
            return "bench"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **options):
            key, answer = script.reply(messages[-1].content)
            calls = [{"name": "lookup", "args": {"key": key}, "id": f"call_{script.calls}"}] if key else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage(answer or "", tool_calls=calls))])

        async def _agenerate(self, messages, stop=None, run_manager=None, **options):
            return self._generate(messages)

    return runner(InProcessModel(), lookup)
