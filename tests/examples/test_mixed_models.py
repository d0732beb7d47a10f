from examples import mixed_models
from planner_core import Step
from tests.helpers import assert_replays, call, plan
from tests.model_server import ModelServer


def reply(request):
    if request.role == "planner":
        return plan(call("s1", "reviews", product="kettle"), Step(id="s2", task="Label it", for_each="{{s1}}"))
    if request.role == "replanner":
        return "Fix the lid."
    return "complaint" if "lid" in request.messages[-1].content.partition("The item")[2] else "praise"


async def test_each_role_goes_to_its_own_provider(monkeypatch):
    with ModelServer(reply) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        async with mixed_models.build("anthropic:claude-sonnet-5-6", "openai:gpt-6-luna") as agent:
            result = await agent.run(mixed_models.REQUEST, "u1", thread_id="t1")
    assert server.paths == ["/v1/messages", *["/v1/chat/completions"] * 3, "/v1/messages"]
    assert result.steps[1].output == ["praise", "complaint", "complaint"]
    report = mixed_models.report(result)
    assert report.startswith("Fix the lid.\n") and "sonnet-5-6: 2 model calls" in report and "luna: 3 model" in report
    await assert_replays(agent, result, "u1")
