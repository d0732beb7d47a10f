import uuid

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.tasks import MOST_CALLS


def runner(model, tools):
    agent = create_agent(model, tools)

    async def run(request):
        state = await agent.ainvoke({"messages": [("user", request)]}, {"recursion_limit": MOST_CALLS})
        return state["messages"][-1].content

    return run


def over_http(tools):
    from langchain_openai import ChatOpenAI

    return runner(ChatOpenAI(model="bench", use_responses_api=False), tools)


def scripted(script):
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

    return InProcessModel()


def in_process(tools, script):
    return runner(scripted(script), tools)


async def on_postgres(tools, script, url):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg import AsyncConnection
    from psycopg.rows import dict_row

    # The settings of `from_conn_string`, which would close the connection on leaving.
    connection = await AsyncConnection.connect(url, autocommit=True, prepare_threshold=0, row_factory=dict_row)
    saver = AsyncPostgresSaver(connection)
    await saver.setup()
    agent = create_agent(scripted(script), tools, checkpointer=saver)

    async def run(request):
        config = {"recursion_limit": MOST_CALLS, "configurable": {"thread_id": uuid.uuid4().hex}}
        state = await agent.ainvoke({"messages": [("user", request)]}, config, durability="sync")
        return state["messages"][-1].content

    return run
