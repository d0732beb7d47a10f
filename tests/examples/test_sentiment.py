from examples import sentiment
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays
from tests.model_server import ModelServer


async def test_a_wrong_label_is_repaired():
    model = ScriptedModel([{"reason": "broken", "label": label} for label in ("angry", "negative")])
    agent = sentiment.build(model)
    result = await agent.run("Arrived {broken}.", "u", thread_id="t")
    assert result.output == sentiment.Sentiment(reason="broken", label="negative")
    assert model.requests[0].messages[0].content == "Review: Arrived {broken}."
    await assert_replays(agent, result, "u")


async def test_one_review_that_fails_leaves_the_others(monkeypatch, capsys):
    def reply(request):
        return {"reason": "works", "label": "positive"} if "Works" in request.messages[0].content else "?"

    with ModelServer(reply) as server:
        for name, value in {**server.env, "PLANNER_MODEL": "openai:any"}.items():
            monkeypatch.setenv(name, value)
        await sentiment.main(["Hm.", "Works."])
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("Hm. -> Stopped") and second == "Works. -> positive (works)"
