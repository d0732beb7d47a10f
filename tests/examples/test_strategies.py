from examples import strategies
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of

SOUND = {"reason": "Fine.", "sound": True}


def in_turn(*depots):
    steps = [call(f"s{n}", "stock", depot=depot) for n, depot in enumerate(depots)]
    return plan(steps[0], *(step.model_copy(update={"needs": [f"s{n}"]}) for n, step in enumerate(steps[1:])))


async def run(build, *replies, **options):
    model = ScriptedModel(replies)
    agent = build(model, **options)
    result = await agent.run("How many valves?", "u1", thread_id="t1")
    await assert_replays(agent, result, "u1")
    return result, model.requests


async def test_tracking_shows_each_wave_once_and_costs_no_model_call(capsys):
    result, _ = await run(strategies.tracking, in_turn("Lyon", "Porto"), "52")
    assert (result.response, result.usage.calls) == ("52", 2)
    assert capsys.readouterr().out == "[done] stock\n[waiting] stock\n\n[done] stock\n[done] stock\n\n"


async def test_tracking_goes_to_the_replanner_after_a_failure(capsys):
    result, _ = await run(strategies.tracking, in_turn("Oslo", "Porto"), "There is no such depot.")
    assert (result.ok, capsys.readouterr().out) == (False, "[failed] stock\n[waiting] stock\n\n")


async def test_a_content_critic_lets_the_plan_go_on():
    result, requests = await run(strategies.critic, in_turn("Lyon", "Porto"), SOUND, SOUND, "52")
    assert [request.role for request in requests] == ["planner", "critic", "critic", "replanner"]
    assert "'valves': 40" in prompt_of(requests[2])
    assert (result.ok, result.response) == (True, "52")


async def test_a_critics_objection_replaces_the_rest_of_the_plan():
    objection = {"reason": "The order ships from Porto.", "sound": False}
    better = plan(call("s2", "stock", depot="Porto"))
    result, requests = await run(strategies.critic, in_turn("Lyon", "Oslo"), objection, better, SOUND, "40")
    assert "The order ships from Porto." in prompt_of(requests[2])
    assert [step.args["depot"] for step in result.steps] == ["Lyon", "Porto"]
    assert (result.ok, result.response) == (True, "40")


async def test_a_hierarchy_splits_at_each_level_and_passes_findings_on():
    replies = [{"goals": ["Count the valves"]}, {"goals": ["Lyon", "Porto"]}]
    replies += [in_turn("Lyon"), "12", in_turn("Porto"), "40", "12 and 40", "52"]
    result, requests = await run(strategies.hierarchy, *replies, levels=2)
    assert "Lyon: 12" in prompt_of(requests[4])
    assert "Count the valves: 12 and 40" in prompt_of(requests[-1])
    assert (result.ok, result.response, result.usage.calls) == (True, "52", 8)


async def test_a_failed_subgoal_is_reported():
    result, requests = await run(
        strategies.hierarchy, {"goals": ["Oslo"]}, in_turn("Oslo"), "Unknown.", "I cannot say."
    )
    assert "Oslo: FAILED" in prompt_of(requests[-1])
    assert (result.status, result.ok) == ("done", False)
