"""Client CPU per model call, engine and journal included, against a bare `post()` loop on the same SDK.

    python -m tests.bench.provider_cpu

Both sides hold one conversation, with ten tools, that grows by a call and its result until it has the given number of
messages. The server runs in another process, and rounds are interleaved.
"""

import asyncio
import json
import multiprocessing
import statistics
import time

import anthropic
import openai

from planner_core import Agent, Limits, Reply, Tokens, ToolCall, tool
from planner_core.providers import AnthropicModel, OpenAIChatModel, OpenAIResponsesModel
from tests.model_server import KEY, ModelServer

ROUNDS = 7
CALLS_A_ROUND = 100
OUTPUT = "A sentence of a tool's result. " * 25
SYSTEM = "Look things up."
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTIONS = [{"name": f"look{n}", "description": "Look a city up.", "parameters": PARAMETERS} for n in range(10)]


def serve(pipe):
    def reply(request):
        wanted, tokens = int(request.messages[0].content), Tokens(100, 10, 0, 0, 0)
        if len(request.messages) + 1 >= wanted:
            return Reply("Done.", tokens=tokens)
        return Reply(tool_calls=[ToolCall("look0", {"city": "Lyon"})], tokens=tokens)

    with ModelServer(reply) as server:
        pipe.send(server.url)
        pipe.recv()


async def look(city: str) -> str:
    """Look a city up."""
    return OUTPUT


async def bare_chat(client, text):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
    body = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": f} for f in FUNCTIONS]}
    while True:
        message = (await client.post("/chat/completions", body=body, cast_to=object))["choices"][0]["message"]
        if not message.get("tool_calls"):
            return
        call = message["tool_calls"][0]
        output = await look(**json.loads(call["function"]["arguments"]))
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": output}]


async def bare_responses(client, text):
    items = [{"role": "user", "content": text}]
    body = {
        "model": "m",
        "instructions": SYSTEM,
        "input": items,
        "tools": [{"type": "function", **f} for f in FUNCTIONS],
    }
    while (item := (await client.post("/responses", body=body, cast_to=object))["output"][0])["type"] != "message":
        output = await look(**json.loads(item["arguments"]))
        items += [item, {"type": "function_call_output", "call_id": item["call_id"], "output": output}]


async def bare_anthropic(client, text):
    messages = [{"role": "user", "content": text}]
    tools = [{"name": f["name"], "description": f["description"], "input_schema": PARAMETERS} for f in FUNCTIONS]
    body = {"model": "m", "max_tokens": 100, "system": SYSTEM, "messages": messages, "tools": tools}
    while (block := (await client.post("/v1/messages", body=body, cast_to=object))["content"][0])["type"] != "text":
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": await look(**block["input"])}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


async def cpu_per_call(conversation, messages):
    started = time.process_time()
    for _ in range(CALLS_A_ROUND * 2 // messages):
        await conversation(str(messages))
    return (time.process_time() - started) / CALLS_A_ROUND * 1000


async def compare(adapter, client, bare):
    tools = [tool(name=function["name"], idempotent=True)(look) for function in FUNCTIONS]
    agent = Agent(
        model=adapter("m", base_url=str(client.base_url), api_key=KEY),
        instructions=SYSTEM,
        tools=tools,
        limits=Limits(model_calls=500),
    )

    async def ours(text):
        assert (await agent.run(text)).usage.calls == int(text) // 2

    await ours("4")
    for messages in (20, 200):
        rounds = [
            (await cpu_per_call(lambda text: bare(client, text), messages), await cpu_per_call(ours, messages))
            for _ in range(ROUNDS)
        ]
        theirs, mine = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratio = statistics.median(b / a for a, b in rounds)
        print(f"{adapter.__name__:21} {messages:3} messages: {mine:.2f} ms, bare {theirs:.2f} ms, {ratio:.2f}x")


async def main(url):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
        await compare(OpenAIChatModel, client, bare_chat)
        await compare(OpenAIResponsesModel, client, bare_responses)
    async with anthropic.AsyncAnthropic(base_url=url, api_key=KEY) as client:
        await compare(AnthropicModel, client, bare_anthropic)


if __name__ == "__main__":
    here, there = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(there,), daemon=True).start()
    asyncio.run(main(here.recv()))
