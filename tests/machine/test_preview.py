"""`approval="effects"`: a person sees every side effect before it happens."""

import pytest

from planner_core import (
    Agent,
    ApprovalError,
    ConfigError,
    Plan,
    PlanAndExecuteAgent,
    RefusedError,
    Step,
    Strategy,
    ToolCall,
    tool,
)
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan
from tests.machine.invoices import DONE, JOB, Office


def previewing(*replies, **options):
    return Office(*replies, approval="effects", **options)


async def lists_of(office, result=None):
    """Approve every list, checking that nothing was done that had not been shown."""
    result, lists = result or await office.run(), []
    while result.pending:
        await assert_replays(office.agent, result, "u")
        lists.append(result.pending[0])
        assert len([line for line in office.log if "fetch" not in line]) <= sum(len(each.calls) for each in lists[:-1])
        result = await office.approve(result)
    await assert_replays(office.agent, result, "u")
    return result, lists


async def test_one_approval_releases_the_real_calls():
    office, events = previewing(JOB, pay={"needs_approval": True}), []
    paused = await office.run(on_event=events.append)
    assert (paused.status, office.log) == ("needs_approval", [])
    assert [event.step.id for event in events if event.type == "step_finished"] == ["s1", "s2", "s3"]
    assert (
        '  4  "i3"     13.0    "PT3"' in paused.response
        and "iban: came from open_invoices, purchase_order" in paused.response
    )
    result, (shown,) = await lists_of(office, paused)
    assert (result.ok, office.log, shown.complete, result.usage.calls) == (True, DONE, True, 1)
    look_ups, made = [each.tool for each in result.calls[:14]], result.calls[14:]
    assert look_ups == ["open_invoices", *["purchase_order"] * 6] * 2  # the approval is checked against today's data
    assert [(each.tool, each.args) for each in shown.calls] == [(each.tool, each.args) for each in made]


@pytest.mark.slow
async def test_a_thousand_calls_take_one_approval_and_stay_readable():
    sizes = []
    for count in (100, 1000):
        office = previewing(JOB, count=count)
        paused = await office.run()
        assert ((await office.approve(paused)).ok, len(office.log)) == (True, count)
        sizes.append(len("".join(await office.store.read("t"))))
    assert len(paused.response.splitlines()) < 110 and "and 627 more" in paused.response
    assert len(paused.pending[0].table().splitlines()) > 1000 and sizes[1] < 11 * sizes[0]


async def test_an_argument_cannot_fake_a_row():
    paused = await previewing("pay('a\"\\n  2  \"b\\u2028\\u202e\\x1b[1A')").run()
    assert '"a\\"\\n  2  \\"b\\u2028\\u202e\\u001b[1A"' in paused.response


@pytest.mark.parametrize(
    ("code", "options", "sizes", "complete"),
    [
        ("r = pay('a')\nopen_ticket(r['id'])", {}, [2], True),
        ("r = pay('a')\npay(r['id'])", {"pay": {"needs_approval": True}}, [2, 1], True),
        ("r = pay('a')\nopen_ticket(r['id'].upper())", {}, [2, 1], True),
        ("r = pay('a')\nif r['id']:\n    note = 1\nopen_ticket('b')", {}, [2], True),
        ("r = pay('a')\nif r['id']:\n    open_ticket('b')", {}, [1, 1], False),
        ("pay('a')\nopen_ticket(fetch('x'))", {}, [2, 1], True),
        ("pay('a')\npay('a')\npay('b')", {"pay": {"identity": ("invoice",)}}, [2], True),
    ],
)
async def test_what_was_not_shown_is_asked_again(code, options, sizes, complete):
    result, lists = await lists_of(previewing(f"{code}\nanswer('ok')", **options))
    assert (result.ok, [len(each.calls) for each in lists], lists[0].complete) == (True, sizes, complete)


async def test_a_model_call_of_the_rehearsal_is_not_made_again():
    office = previewing("pay('a')\nopen_ticket(write('Name it'))\nanswer('ok')", "first", "second")
    result, lists = await lists_of(office)
    assert (office.log, len(lists), result.usage.calls) == (["pay a", "ticket first"], 1, 2)


async def test_a_list_lapses_when_its_plan_fails():
    code = "for name in 'abc':\n    pay(name)\nanswer('ok')"
    office = previewing(code, code, faults={"b": RefusedError()})
    result, lists = await lists_of(office)
    assert (result.ok, [[each.args["invoice"] for each in one.calls] for one in lists]) == (True, [[*"abc"], [*"bc"]])


async def test_a_rejection_cannot_be_caught_and_feedback_goes_to_the_replanner():
    code = "try:\n    pay('a')\nexcept Exception:\n    pass\nanswer('Paid.')"
    office = previewing(code, code)
    paused = await office.run()
    with pytest.raises(ApprovalError, match="edits="):
        await office.approve(paused, args={})
    again = await office.run("Only on Monday")
    assert (again.status, "Only on Monday" in office.told) == ("needs_approval", True)
    result = await office.thread.reject(again.pending[0].digest)
    assert (result.status, office.log) == ("rejected", [])
    await assert_replays(office.agent, result, "u")


@pytest.mark.parametrize("guarded", [False, True])
async def test_yes_approves_in_chat_unless_a_tool_needs_approval(guarded):
    office = previewing(JOB, pay={"needs_approval": guarded})
    assert ('Reply "yes"' in (await office.run()).response) != guarded
    assert ((await office.run("yes")).ok, office.log) == (not guarded, [] if guarded else DONE)


async def test_it_serves_json_plans():
    steps = plan(
        call("s1", "open_invoices"),
        Step(id="s2", tool="pay", for_each="{{s1}}", args={"invoice": "{{item.id}}"}),
        call("s3", "pay", invoice="fee"),
        call("s4", "open_ticket", invoice="{{s3.id}}"),
        Step(id="s5", tool="open_ticket", task="Open one"),
    )
    office = previewing(steps, ToolCall("open_ticket", {"invoice": "t"}), "Done.", count=2, plan_format="steps")
    result, (shown,) = await lists_of(office)
    assert (result.ok, office.log) == (True, ["pay i0", "pay i1", "pay fee", "ticket r-fee", "ticket t"])
    assert shown.calls[3].unknown == {"invoice": 'result of call 3["id"]'}
    assert [source.name for source in shown.calls[0].sources["invoice"]] == ["open_invoices"]


PAYS = [ToolCall("pay", {"invoice": "a"}), ToolCall("mail"), ToolCall("pay", {"invoice": "b"})]


async def test_a_worker_cannot_get_round_it():
    office = previewing("pay('x')\nanswer(clerk('Pay'))")
    office.options["workers"] = [Agent("clerk", model=ScriptedModel([PAYS, "Paid."]), tools=office.tools)]
    result, lists = await lists_of(office)
    assert (result.ok, [(len(each.calls), each.complete) for each in lists]) == (True, [(1, False), (2, True)])


@pytest.mark.parametrize("approved", [True, False])
async def test_for_an_agent_a_replys_calls_are_the_list(approved):
    office = Office()
    agent = Agent(model=ScriptedModel([PAYS, "Over."]), tools=office.tools, approval="effects")
    (item,) = (await agent.run("Pay", "u", thread_id="t")).pending
    thread = agent.thread("t", user_id="u")
    result = await (thread.approve if approved else thread.reject)(item.digest)
    assert (len(item.calls), result.ok, office.log) == (2, approved, ["pay a", "pay b"] * approved)
    await assert_replays(agent, result, "u")


async def test_a_nodes_own_call_is_a_list_of_one():
    async def node(run):
        run.answer(await run.call("pay", invoice="a"))

    office = previewing(strategy=Strategy({"n": node}, {"n": "done"}))
    result, lists = await lists_of(office)
    assert (result.output, len(lists)) == ({"id": "r-a"}, 1)


def procedure(code):
    made = []
    refund = tool(lambda order: made.append(order), name="refund")
    agent = PlanAndExecuteAgent(tools=[refund], approval="effects")
    return made, agent, agent.run("Refund", "u", thread_id="t", plan=Plan.from_code(code))


async def test_a_preview_shows_the_failure_that_its_rehearsal_met():
    made, agent, turn = procedure('for row in [{"order": "A"}, {}]:\n    refund(row["order"])')
    paused = await turn
    [item] = paused.pending
    assert (item.complete, "KeyError" in item.reason, "FAILED" in paused.response, made) == (False, True, True, [])
    await assert_replays(agent, paused, "u")


async def test_with_no_model_only_yes_or_no_decides():
    made, agent, turn = procedure("refund('A')")
    assert "what to change" not in (await turn).response
    paused = await agent.run("yes please", "u", thread_id="t")
    result = await agent.thread("t", user_id="u").reject(paused.pending[0].digest, feedback="Too much")
    assert (result.status, made) == ("rejected", [])


def test_an_undo_that_could_not_be_called_is_refused_at_once():
    with pytest.raises(ConfigError, match=r"undo must take \(output, order\)"):
        tool(lambda order: None, name="refund", undo=lambda order: None)
