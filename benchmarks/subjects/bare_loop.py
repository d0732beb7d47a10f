import asyncio
import json

from openai import AsyncOpenAI


def over_http(tools):
    (lookup,) = tools
    client = AsyncOpenAI()
    parameters = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    function = {"name": "lookup", "description": lookup.__doc__, "parameters": parameters}

    async def run(request):
        messages = [{"role": "user", "content": request}]
        body = {"model": "bench", "messages": messages, "tools": [{"type": "function", "function": function}]}
        while True:
            message = (await client.post("/chat/completions", body=body, cast_to=object))["choices"][0]["message"]
            if not (calls := message.get("tool_calls")):
                return message["content"]
            messages.append(message)
            work = [lookup(**json.loads(call["function"]["arguments"])) for call in calls]
            outputs = [await work[0]] if len(work) == 1 else await asyncio.gather(*work)
            for call, output in zip(calls, outputs, strict=True):
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})

    return run
