"""A crash before or after any append loses nothing and repeats nothing."""

import random

import pytest

from planner_core import Agent, Limits, Step, ToolCall
from planner_core.storage.memory import MemoryStore
from tests.helpers import call, plan, some_quick
from tests.journal.crashing import TOOLS, World, crash_and_finish, essence, of_kind


def parallel(request):
    if request.role == "executor":
        return "noted"
    if request.role == "replanner":
        return request.messages[-1].content
    return plan(
        call("a", "look", name="a"),
        call("b", "look", name="b"),
        call("c", "pay", name="c", after=["{{a}}", "{{b}}"]),
        Step(id="d", tool="mail", for_each=["d1", "d2"], args={"name": "{{item}}"}),
        Step(id="e", task="note it", needs=["c"]),
    )


def replanned(request):
    if request.role == "planner":
        return plan(call("a", "pay", name="a"), call("b", "pay", name="b", fail=True), call("c", "pay", name="c"))
    if "FAILED:" in request.messages[-1].content:
        return plan(call("d", "refund", name="d", after=["{{a}}"]), call("e", "look", name="e"))
    return request.messages[-1].content


def delegated(request):
    if request.role == "planner":
        return plan(Step(id="a", task="pay up", agent="clerk"), call("b", "look", name="b", after=["{{a}}"]))
    if request.role == "agent" and request.messages[-1].role == "user":
        return [ToolCall("pay", {"name": "x"}), ToolCall("refund", {"name": "y"}), ToolCall("look", {"name": "z"})]
    return request.messages[-1].content


def retried(request):
    said = request.messages[-1].content
    if request.role == "planner":
        return plan(Step(id="a", task="pay up", agent="clerk"))
    if request.role == "replanner":
        return plan(Step(id="b", task="pay up again", agent="clerk")) if "FAILED:" in said else said
    again = "again" in request.messages[0].content
    if len(request.messages) == 1:
        return [ToolCall("refund", {"name": "x"}), *[ToolCall("pay", {"name": "y"})] * again]
    return said if again else ""


SCENARIOS = {
    "parallel": lambda: World(parallel, delays=lambda name: 5 * (name in ("a", "d1"))),
    "replan and approvals": lambda: World(replanned, approval="plan"),
    "worker": lambda: World(delegated, workers=[Agent("clerk", "Pays", tools=TOOLS)]),
    "retried worker": lambda: World(retried, workers=[Agent("clerk", "Pays", tools=TOOLS)]),
}


@pytest.mark.parametrize("scenario", some_quick(SCENARIOS, 1))
async def test_a_crash_at_every_append_gives_the_undisturbed_result(scenario, store):
    calm = SCENARIOS[scenario]()
    expected = await calm.finish(store)
    assert expected.ok
    for at in range(len(await calm.records(store))):
        for after in (False, True):
            world = SCENARIOS[scenario]()
            assert essence(await crash_and_finish(world, store, at, after)) == essence(expected), (at, after)
            assert dict(world.calls).keys() == dict(calm.calls).keys()


def random_world(seed, jitter):
    rng = random.Random(seed)
    fail_rate = rng.choice([0, 0, 0.25])

    def steps(prefix):
        made = []
        for number in range(rng.randint(1, 7)):
            name = f"{prefix}{number}"
            after = [f"{{{{{step.id}}}}}" for step in made if rng.random() < 0.25]
            args = {"name": name, "after": after, "fail": rng.random() < fail_rate}
            step = Step(id=name, tool=rng.choice(["look", "look", "look", "pay", "mail", "refund"]), args=args)
            if rng.random() < 0.2:
                step.for_each = list(range(rng.randint(0, 3)))
                step.args["name"] += "-{{item}}"
            made.append(step)
        return plan(*made)

    first, second = steps("a"), steps("b")
    for step in first.steps:  # the replan asks for some again, in a spelling that leaves out the defaults
        if not step.args["after"] and not step.args["fail"] and step.tool != "look" and rng.random() < 0.7:
            second.steps.append(step.model_copy(update={"id": f"{step.id}x", "args": {"name": step.args["name"]}}))
    options = {
        "approval": rng.choice(["never", "plan"]),
        "replan": rng.choice(["when_needed", "every_step", "never"]),
        "on_error": rng.choice(["replan", "skip", "stop"]),
        "limits": Limits(parallel=rng.choice([1, 2, 8]), steps=rng.choice([4, 100, 100, 100])),
    }

    def script(request):
        said = request.messages[-1].content
        if request.role == "planner":
            return first
        if "No more steps" in said:
            return "cut short"
        if "FAILED:" in said and not any('"b0"' in message.content for message in request.messages):
            return second
        return plan() if "To go on" in said else "finished"

    timing = random.Random(jitter)
    return World(script, delays=lambda _: timing.randrange(6), **options)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
async def test_random_graphs_with_failures_survive_a_crash_at_every_append(seed):
    store = MemoryStore()
    calm = random_world(seed, 0)
    expected = await calm.finish(store)
    records = await calm.records(store)
    failed = any("error" in outcome for outcome in of_kind(records, "outcome").values())
    cut_short = expected.status == "stopped" or (failed and calm.options["on_error"] != "skip")
    for at in range(len(records)):
        result = await crash_and_finish(random_world(seed, at), store, at, after=(at + seed) % 2)
        assert result.status in ("done", "stopped")
        assert cut_short or essence(result) == essence(expected), at


async def test_a_recorded_failure_keeps_unstarted_steps_from_starting_after_a_resume():
    def script(request):
        steps = [call("a", "look", name="a", fail=True), *(call(name, "look", name=name) for name in "bcd")]
        return plan(*steps) if request.role == "planner" else "gave up"

    store = MemoryStore()
    calm = World(script, limits=Limits(parallel=1))
    await calm.finish(store)
    failure = next(r["header"]["seq"] for r in await calm.records(store) if r["header"]["kind"] == "outcome")
    world = World(script, limits=Limits(parallel=1))
    await crash_and_finish(world, store, failure, after=True)
    assert list(dict(world.calls)) == ["a"]
