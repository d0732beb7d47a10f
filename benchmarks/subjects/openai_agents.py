import json

from agents import Agent, Model, ModelResponse, OpenAIChatCompletionsModel, Runner, Usage, function_tool
from openai import AsyncOpenAI
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from benchmarks.tasks import MOST_CALLS


def runner(model, tools):
    agent = Agent(name="Agent", model=model, tools=[function_tool(each) for each in tools])

    async def run(request):
        return (await Runner.run(agent, request, max_turns=MOST_CALLS)).final_output

    return run


def over_http(tools):
    return runner(OpenAIChatCompletionsModel("bench", AsyncOpenAI()), tools)


def in_process(tools, script):
    class InProcessModel(Model):
        async def get_response(self, system_instructions, input, *arguments, **options):
            key, answer = script.reply(input[-1].get("output"))
            if key:
                call = {"name": "lookup", "arguments": json.dumps({"key": key}), "call_id": f"call_{script.calls}"}
                item = ResponseFunctionToolCall(type="function_call", **call)
            else:
                text = ResponseOutputText(type="output_text", text=answer, annotations=[])
                item = ResponseOutputMessage(
                    type="message", id="m", role="assistant", status="completed", content=[text]
                )
            return ModelResponse([item], Usage(requests=1, input_tokens=10, output_tokens=5), None)

        def stream_response(self, *arguments, **options):
            raise NotImplementedError

    return runner(InProcessModel(), tools)
