"""Repeats that only show when features meet: functions, `except`, workers, `write` and strategies."""

import itertools

import pytest

from planner_core import Agent, Plan, PlanAndExecuteAgent, RefusedError, Reply, Step, Strategy, ToolCall, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan, prompt_of

RETRYING = "try:\n    clerk('Pay 7')\nexcept Exception:\n    {}\nanswer(1)"


class Desk:
    """Each call is logged. One that is in `busy` is refused the first time."""

    def __init__(self, *busy):
        self.log, self.busy = [], set(busy)
        self.tools = [self.logged(name) for name in ("pay", "receipt", "book", "cancel", "valve")]

    def logged(self, name, **options):
        def function(what: str, memo: str = "") -> str:
            if (entry := f"{name} {what}") in self.busy:
                self.busy.remove(entry)
                raise RefusedError("busy")
            self.log.append(entry)
            return "ref"

        return tool(function, name=name, **options)

    def clerk(self, *replies):
        return Agent("clerk", model=ScriptedModel(replies), tools=self.tools)

    async def run(self, *replies, **options):
        self.model = ScriptedModel([Plan.from_code(each) if isinstance(each, str) else each for each in replies])
        options = {"model": self.model, "tools": self.tools, "plan_format": "code", "store": "memory", **options}
        self.agent = PlanAndExecuteAgent(**options)
        result = await self.agent.run("go", "u", thread_id="t")
        await assert_replays(self.agent, result, "u")
        return result

    @property
    def told(self):
        return self.model.requests[-1].messages[-1].content

    async def settle(self, paused, **verdict):
        result = await self.agent.thread("t", user_id="u").settle(paused.pending[0].id, **verdict)
        await assert_replays(self.agent, result, "u")
        return result


def pay(what):
    return ToolCall("pay", {"what": what})


async def test_a_worker_that_is_called_through_a_function_is_not_asked_again():
    desk, program = Desk("receipt 7"), "def settle():\n    return clerk('Pay 7')\nsettle()\nreceipt('7')\nanswer(1)"
    result = await desk.run(program, program, workers=[desk.clerk(pay("7"), "Paid.", pay("7"), "Paid.")])
    assert (result.ok, desk.log) == (True, ["pay 7", "receipt 7"])


@pytest.mark.parametrize(("verdict", "payments"), [({"output": "ref"}, 1), ({"retry": True}, 2)])
async def test_what_a_failed_worker_did_is_not_repeated_by_an_except(verdict, payments):
    desk, receipt = Desk("receipt 7"), ToolCall("receipt", {"what": "7"})
    clerk = desk.clerk(pay("7"), receipt, "Sorry.", pay("7"), receipt, "Paid.")
    paused = await desk.run(RETRYING.format("clerk('Pay 7')"), workers=[clerk])
    assert (paused.status, "should be made again" in paused.response, desk.log) == ("in_doubt", True, ["pay 7"])
    assert ((await desk.settle(paused, **verdict)).ok, desk.log) == (True, ["pay 7"] * payments + ["receipt 7"])


@pytest.mark.parametrize(("then", "payments"), [("", 1), ("again(pay('7'))\n", 2)])
async def test_nor_by_the_programs_own_call(then, payments):
    desk = Desk("receipt 7")
    clerk = desk.clerk(pay("7"), ToolCall("receipt", {"what": "7"}), "Sorry.")
    result = await desk.run(RETRYING.format("pay('7')"), f"{then}answer(receipt('7'))", workers=[clerk])
    assert (result.ok, desk.log) == (True, ["pay 7"] * payments + ["receipt 7"])
    assert "was done already" in desk.told


@pytest.mark.parametrize(
    ("code", "made"),
    [
        ("again(pay('7'))", ["pay 7"]),
        ("for n in '77':\n    again(pay(n))", ["pay 7", "pay 7"]),
        ("def settle():\n    pay('7')\nagain(settle())", ["pay 7"]),
        ("receipt(again(pay('7')))", ["pay 7", "receipt ref"]),
        ("again(pay('7'))\npay('7')", ["pay 7"]),
        ("again(receipt(pay('7')))", []),
        ("def again(said):\n    return said\nagain(pay('7'))", []),
    ],
)
@pytest.mark.parametrize("approval", ["never", "effects"])
async def test_again_repeats_just_the_call_that_it_is_around(code, made, approval):
    desk = Desk()
    result = await desk.run("pay('7')", code, {"answer": "Over."}, approval=approval)
    while result.status == "needs_approval":
        result = await desk.agent.run("yes", "u", thread_id="t")
    assert (result.status, desk.log[1:]) == ("done", made)
    await assert_replays(desk.agent, result, "u")


async def test_again_around_a_worker_does_not_speak_for_its_calls():
    desk = Desk()
    clerk = desk.clerk(pay("7"), "Paid.", pay("7"))
    result = await desk.run("clerk('Pay')", "again(clerk('Pay'))", workers=[clerk])
    assert (result.status, result.pending[0].tool, desk.log) == ("in_doubt", "pay", ["pay 7"])


async def test_what_a_failed_worker_did_is_not_repeated_by_an_agent_that_asks_it_again():
    desk, ask = Desk("receipt 7"), ToolCall("clerk", {"task": "Pay 7"})
    clerk = desk.clerk(pay("7"), ToolCall("receipt", {"what": "7"}), "Sorry.", pay("7"))
    result = await Agent(model=ScriptedModel([ask, ask]), tools=[clerk.as_tool("clerk", "Pays.")]).run("go")
    assert (result.status, desk.log) == ("in_doubt", ["pay 7"])


@pytest.mark.parametrize("again", ["Pay all", "Try once more"])
async def test_a_later_payment_does_not_hide_a_failed_one_from_the_next_plan(again):
    desk = Desk("pay 2")
    clerk = desk.clerk(*[pay("1"), pay("2"), pay("3"), "Finished."] * 2)
    result = await desk.run("print(clerk('Pay all'))", f"answer(clerk({again!r}))", workers=[clerk])
    if again == "Pay all":
        assert result.pending[0].args == {"task": "Pay all"}
        result = await desk.settle(result, retry=True)
    for finished in "13":  # the first plan did not fail, so a worker's repeats are put to a person
        assert (result.status, result.pending[0].args["what"]) == ("in_doubt", finished)
        result = await desk.settle(result, output="ref")
    assert (result.ok, result.warnings, desk.log) == (True, [], ["pay 1", "pay 3", "pay 2"])


async def test_nor_from_the_caller():
    result = await Desk("pay 1").clerk(pay("1"), pay("2"), "All paid.").run("go")
    assert result.warnings == ['pay({"what":"1","memo":""}): failed, and was not made later with these arguments.']


@pytest.mark.parametrize("approval", ["never", "effects"])
async def test_a_memo_that_a_model_would_reword_does_not_make_a_payment_new(approval):
    desk, wordings = Desk("pay 3"), itertools.count()
    program = Plan.from_code("for n in '123':\n    pay(n, write('A memo', n))\nanswer(1)")
    model = ScriptedModel(lambda request: f"Memo {next(wordings)}" if request.role == "executor" else program)
    result = await desk.run(model=model, approval=approval)
    while result.status == "needs_approval":
        result = await desk.agent.run("yes", "u", thread_id="t")
    assert (result.ok, desk.log) == (True, ["pay 1", "pay 2", "pay 3"])
    await assert_replays(desk.agent, result, "u")


async def test_a_plan_does_not_repeat_a_move():
    async def move(run):
        await run.carry_out((await run.next_move()).tool_calls[0])

    desk, strategy = Desk(), Strategy.default().insert("move", move, after="summarize", before="plan")
    assert ((await desk.run(pay("7"), "answer(pay('7'))", strategy=strategy)).ok, desk.log) == (True, ["pay 7"])


@pytest.mark.parametrize(
    ("first", "second", "busy"),
    [
        ("book('A')\ncancel('A')", "book('A')\nanswer('Booked after the cancel')", ""),
        ("book('A')\ncancel('A')", "book('A')\ntry:\n    pay('A')\nexcept Exception:\n    cancel('A')", ""),
        ("book('A')\ncancel('A')", "cancel('A')\nbook('A')", "cancel A"),
        ("valve('open')\nvalve('shut')", "valve('open')", ""),
        ("for state in ['open', 'shut']:\n    valve(state)", "valve('open')", ""),
    ],
)
async def test_an_effect_that_may_have_been_reversed_is_not_skipped(first, second, busy):
    desk = Desk(busy)
    result = await desk.run(first, second, {"answer": "I cannot."})
    assert (result.ok, len(desk.log), "was done already" in desk.told) == (False, 2, True)
    assert "reused" not in [each.status for each in result.calls]


async def test_a_reworded_loop_asks_nobody_and_the_replanner_hears_of_the_reuse():
    desk = Desk()
    result = await desk.run("pay('1')\npay('2')\n1 / 0", "for n in '123':\n    pay(n)", "answer(1)")
    assert (result.ok, desk.log) == (True, ["pay 1", "pay 2", "pay 3"])
    assert "earlier results:\n2 of pay" in desk.told


async def test_after_a_plan_that_did_not_fail_there_is_nothing_to_retrace():
    desk = Desk()
    result = await desk.run("pay('1')\npay('2')", "for n in '123':\n    pay(n)", "answer(pay('3'))")
    assert (result.ok, desk.log) == (True, ["pay 1", "pay 2", "pay 3"])
    assert 'pay({"what":"1","memo":""}) was done already' in desk.told


async def test_two_tools_of_one_name_do_not_share_an_identity_silently():
    desk = Desk()
    workers = [
        Agent(name, model=ScriptedModel([pay("7"), "Paid."]), tools=[desk.logged("pay", identity=("what",))])
        for name in ("card", "wire")
    ]
    paused = await desk.run("card('Pay')\nanswer(wire('Pay'))", workers=workers)
    assert (paused.status, desk.log) == ("in_doubt", ["pay 7"])
    assert ((await desk.settle(paused, retry=True)).ok, desk.log) == (True, ["pay 7"] * 2)


async def test_a_call_that_a_person_edited_is_not_asked_for_again():
    desk, program = Desk("receipt 7"), "pay('50')\nreceipt('7')\nanswer(1)"
    paused = await desk.run(
        program, program, Reply("Paid 20."), tools=[desk.logged("pay", needs_approval=True), desk.tools[1]]
    )
    result = await desk.agent.thread("t", user_id="u").approve(paused.pending[0].digest, args={"what": "20"})
    assert (result.ok, desk.log) == (True, ["pay 20", "receipt 7"])


async def test_an_agent_hears_that_its_call_was_edited():
    model = ScriptedModel([pay("50"), "Paid."])
    agent = Agent(model=model, tools=[Desk().logged("pay", needs_approval=True)])
    paused = await agent.run("go", "u", thread_id="t")
    await agent.thread("t", user_id="u").approve(paused.pending[0].digest, args={"what": "20"})
    assert 'What ran was pay({"what":"20","memo":""})' in prompt_of(model.requests[-1])


async def test_a_plan_is_judged_as_a_person_edited_it():
    desk, program = Desk("receipt 7"), "book('A')\ncancel('A')\nreceipt('7')"
    first = await desk.run(program, program, {"answer": "I cannot."}, approval="plan")
    thread = desk.agent.thread("t", user_id="u")
    second = await thread.approve(first.pending[0].digest)
    result = await thread.approve(second.pending[0].digest, plan=Plan.from_code("book('A')"))
    assert (result.ok, desk.log, "but not cancel(" in desk.told) == (False, ["book A", "cancel A"], True)


async def after_a_failed_look_up(task, memo):
    desk = Desk()
    desk.tools.append(tool(lambda: 1 / 0, name="cache", read_only=True))
    clerk = desk.clerk(
        ToolCall("cache"), pay("rent"), "Paid.", ToolCall("pay", {"what": "rent", "memo": memo}), "Paid."
    )
    return desk, await desk.run("print(clerk('Pay May'))", f"answer(clerk({task!r}))", "answer(1)", workers=[clerk])


async def test_a_worker_that_got_past_a_failed_look_up_neither_pays_twice_nor_skips():
    desk, result = await after_a_failed_look_up("Pay June", "")
    assert (result.status, desk.log) == ("in_doubt", ["pay rent"])


async def test_the_same_task_again_does_not_let_a_worker_reword_a_payment():
    desk, result = await after_a_failed_look_up("Pay May", "reworded")
    assert (result.status, result.pending[0].args) == ("in_doubt", {"task": "Pay May"})
    result = await desk.settle(result, output="Paid.")
    assert (result.ok, result.response, desk.log) == (True, "Paid.", ["pay rent"])


async def test_a_worker_that_was_dropped_at_its_preview_is_not_revived_by_a_later_payment():
    desk = Desk()
    once = desk.logged("pay", identity=("what",), sequential=False)
    clerk = PlanAndExecuteAgent(name="clerk", model=ScriptedModel([plan(call("a", "pay", what="7"))]), tools=[once])
    first = plan(Step(id="a", agent="clerk", task="Pay"), call("b", "fail"))
    later = [plan(call("c", "pay", what="7")), plan(call("d", "pay", what="8")), {"answer": "Paid."}]
    tools = [once, tool(lambda: 1 / 0, name="fail", read_only=True)]
    result = await desk.run(first, *later, tools=tools, workers=[clerk], plan_format="steps", approval="effects")
    while result.pending:
        result = await desk.agent.run("yes", "u", thread_id="t")
    assert (result.ok, result.steps[0].status, desk.log) == (True, "stopped", ["pay 7", "pay 8"])
