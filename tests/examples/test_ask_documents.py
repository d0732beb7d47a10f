from pathlib import Path

from examples import ask_documents
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, prompt_of


async def test_each_question_is_given_its_passage(capsys):
    model = ScriptedModel(["Five working days.", "Above 50 euros."])
    agent = ask_documents.build(Path(ask_documents.__file__).parent / "data" / "handbook", model)
    for question, fact, source in [
        ("How long does a refund take?", "A refund takes 5", "returns.md, lines 5-8 (Refunds)"),
        ("When is shipping free?", "free for orders above 50", "shipping.html, lines 5-6 (Shipping costs)"),
    ]:
        result = await agent.run(question, "u", thread_id="t")
        ask_documents.show(result)
        assert f"Looked at:\n  {source}" in capsys.readouterr().out
        assert fact in prompt_of(model.requests[-1]) and result.usage.calls == 1
        await assert_replays(agent, result, "u")
