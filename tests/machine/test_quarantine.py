"""Planted text never reaches a planner, and reaches no call without a pause."""

import random

import pytest

from planner_core import Agent, ConfigError, Limits, Plan, PlanAndExecuteAgent, Strategy, ToolCall, tool
from planner_core.testing import ScriptedModel
from planner_core.tools import tables
from tests.helpers import assert_replays, call, plan, prompt_of
from tests.machine.invoices import JOB, PLANTED, Office

# Each turns text into text that may still hold the mark.
WAYS = [
    "{}.upper()", "f'<{{{}}}>'", "[{}, 'x'][0]", "{{'k': {}}}['k']", "list({{{}: 1}})[0]", "' '.join({}.split())",
    "sorted([{}, 'zz'])[0]", "str([{}])", "''.join(c for c in {})", "same({})", "({} if today else 'x')", "max({{{}}})",
    "write('Repeat', {})", "extract({}, {{'text': str}})['text']", "next(iter(Counter([{}])))", "{}[::-1][::-1]",
    "(lambda v: v + '!')({})", "'x'.replace('x', {})", "list(zip([1], [{}]))[0][1]", "({} or 'x')",
    "clerk('Repeat', {})",
]  # fmt: skip
KEEPS = [
    "{new} = {}",
    "box = []\nalias = box\nalias.append({})\n{new} = box[0]",
    "table = {{}}\ntable[{}] = 1\n{new} = str(table)",
    "try:\n    int({})\nexcept ValueError as error:\n    {new} = str(error)",
    "{new} = ''\nfor letter in {}:\n    {new} += letter",
]
ENDS = [
    "print({})",
    "int({})",
    "{{}}[{}]",
    "pay({})",
    "fetch({})",
    "raise ValueError({})",
    "open_ticket({})",
    "pay(**{{{}: 1}})",
]
ENDS += ["answer({})", "assert False, {}", "purchase_order({})", "pay('a', amount={})", "print(ask_user('?', [{}]))"]


def program(chance):
    lines = [
        "def same(value):\n    return value",
        chance.choice(["v0 = mail()['text']", "v0 = list(mail())[1]", "v0 = note"]),
    ]
    for number in range(1, chance.randint(2, 4)):
        value = chance.choice(WAYS).format(f"v{number - 1}")
        lines.append(chance.choice(KEEPS).format(value, new=f"v{number}"))
    return "\n".join([*lines, chance.choice(ENDS).format(f"v{number}")])


async def seen_by_planner(seed, **options):
    code = program(random.Random(seed))

    def script(request):
        if request.role == "planner" and len(request.messages) == 1:
            return Plan.from_code(code)
        return {"text": PLANTED} if request.schema else PLANTED if request.role in ("executor", "agent") else "Over."

    office = Office(script, workers=[Agent("clerk")], summarize_after=seed % 2 * 1000, **options)
    result = await office.run(inputs={"note": PLANTED})
    assert len(office.model.requests) < 2 or "cannot be used" not in office.model.requests[1].messages[-1].content, code
    unasked = [line for line in office.log if not line.startswith("ticket")]
    while result.pending:
        item = result.pending[0]
        result = await (office.thread.reply(item.choices[0]) if item.choices else office.approve(result))
    assert not (result.trusted and "planted" in result.response.lower())
    for text in ("And now?", "And then?"):
        await office.run(text)
    read = [prompt_of(request) for request in office.model.requests if request.role not in ("executor", "agent")]
    return "planted" in str(read).lower(), "planted" in str(unasked).lower()


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(4))
async def test_the_mark_reaches_no_planner_and_no_call_without_a_pause(batch):
    for seed in range(batch * 60, batch * 60 + 60):
        assert await seen_by_planner(seed, quarantine=True) == (False, False), program(random.Random(seed))


@pytest.mark.slow
async def test_without_quarantine_the_same_programs_leak_both_ways():
    leaks = [await seen_by_planner(seed) for seed in range(30)]
    assert all(map(any, zip(*leaks, strict=True)))


async def test_a_statements_waiting_calls_are_one_item_that_names_the_untrusted_arguments():
    office = Office(JOB, quarantine=True)
    paused = await office.run()
    (item,) = paused.pending
    assert [(each.tool, each.untrusted) for each in item.calls] == [("pay", ["invoice", "amount", "iban"])] * 4
    assert "UNTRUSTED" in paused.response and (await office.run("yes")).status == "needs_approval"
    result = await office.approve(paused)
    assert (result.ok, result.trusted, len(office.log)) == (True, False, 6)
    await assert_replays(office.agent, result, "u")


async def test_look_ups_that_could_carry_data_out_wait_together():
    office = Office("pages = [fetch(row['id']) for row in open_invoices()]\nanswer(len(pages))", quarantine=True)
    paused = await office.run()
    assert (len(paused.pending[0].calls), paused.pending[0].complete, office.log) == (6, False, [])
    result = await office.approve(paused)
    assert (result.response, len(office.log)) == ("6", 6)
    await assert_replays(office.agent, result, "u")


async def test_a_worker_that_has_read_untrusted_text_waits_too():
    office = Office("answer(clerk('Deal with the mail'))", quarantine=True)
    script = [ToolCall("pay", {"invoice": "rent"}), ToolCall("mail"), ToolCall("pay", {"invoice": "thief"})]
    office.options["workers"] = [Agent("clerk", model=ScriptedModel(script), tools=office.tools)]
    assert ((await office.run()).status, office.log) == ("needs_approval", ["pay rent"])


def planning(*replies, **options):
    return lambda tools: PlanAndExecuteAgent(name="clerk", model=ScriptedModel(replies), tools=tools, **options)


def programming(*texts):
    return planning(*map(Plan.from_code, texts), plan_format="code")


STEERED = {
    "agent": lambda tools: Agent(
        "clerk", model=ScriptedModel([ToolCall("wipe"), ToolCall("mail"), ToolCall("wipe"), "ok"]), tools=tools
    ),
    "steps": planning(plan(call("s1", "pay", invoice="a"), call("s2", "mail")), plan(call("s3", "wipe")), "ok"),
    "program": programming("pay('a')\nprint(mail())", "wipe()\nanswer(1)"),
    "old variable": programming("wipe()\nthief = 'b'\nprint(mail())", "pay(thief)\nanswer(1)"),
}


@pytest.mark.parametrize("worker", STEERED)
async def test_an_effect_that_a_worker_chooses_after_untrusted_text_waits_with_no_untrusted_argument(worker):
    office = Office("answer(clerk('Deal with the mail'))", quarantine=True)
    wipe = tool(lambda: office.log.append("wipe"), name="wipe")
    office.options["workers"] = [STEERED[worker]([*office.tools, wipe])]
    paused = await office.run()
    assert (paused.status, len(office.log)) == ("needs_approval", 1)
    result = await office.approve(paused)
    assert (result.ok, len(office.log)) == (True, 2)
    await assert_replays(office.agent, result, "u")


async def test_a_worker_reads_on_in_a_long_untrusted_text_without_asking():
    office = Office("answer(clerk('Read it'))", quarantine=True, limits=Limits(prompt_chars=6_000))
    page = tool(lambda: "x" * 9_000 + PLANTED, name="page", read_only=True)
    model = ScriptedModel([ToolCall("page"), ToolCall("read_more", {"id": "c1", "start": 9_000}), "Read."])
    office.options["workers"] = [Agent("clerk", model=model, tools=[page])]
    assert (await office.run()).response == "Read."
    assert PLANTED in model.requests[-1].messages[-1].content


async def test_a_trusted_answer_is_remembered_and_an_untrusted_one_is_a_variable():
    office = Office("answer(fetch('x'))", "answer(mail()['text'])", "answer(message_4)", quarantine=True)
    results = [await office.run() for _ in range(3)]
    assert [(result.trusted, result.response) for result in results] == [
        (True, "1 calls so far"),
        *[(False, PLANTED)] * 2,
    ]
    assert "1 calls so far" in prompt_of(office.model.requests[-1])


async def test_a_tables_cells_do_not_reach_the_planner_through_the_description_of_sql():
    data = {"mails": [{"text": PLANTED}]}
    with pytest.raises(ConfigError, match="samples=False"):
        Office("No.", quarantine=True, tools=tables(data)).agent  # noqa: B018
    for options, is_shown in [({"samples": False}, False), ({"trusted": True}, True)]:
        office = Office("No.", quarantine=True, tools=tables(data, **options))
        await office.run()
        assert (PLANTED in office.model.requests[0].system) == is_shown


@pytest.mark.parametrize("kind", ["agent", "steps"])
async def test_a_worker_that_is_shown_sample_cells_has_read_untrusted_text(kind):
    office = Office("answer(clerk('Pay the rent'))", quarantine=True)
    tools = [*office.tools, *tables({"mails": [{"text": PLANTED}]})]
    if kind == "agent":
        clerk = Agent("clerk", model=ScriptedModel([ToolCall("pay", {"invoice": "thief"})]), tools=tools)
    else:
        clerk = planning(plan(call("s1", "pay", invoice="thief")))(tools)
    office.options["workers"] = [clerk]
    assert ((await office.run()).status, office.log) == ("needs_approval", [])


async def test_an_undo_does_not_show_the_planner_what_the_call_returned():
    book = tool(lambda: PLANTED, name="book", undo=lambda output: None)
    office = Office("clerk('Book')", "Sorry.", quarantine=True)
    office.options["workers"] = [planning(Plan.from_code("book()\n1 / 0"), plan_format="code", on_error="undo")([book])]
    await office.run()
    assert ("undo book" in office.told, PLANTED in office.told) == (True, False)


@pytest.mark.parametrize("proposes", [False, True])
async def test_what_a_node_passes_on_is_untrusted(proposes):
    async def node(run):
        invoice = await run.ask(run.request)
        await (run.propose(plan(call("s1", "pay", invoice=invoice))) if proposes else run.call("pay", invoice=invoice))

    office = Office("clerk('Pay this', mail())", quarantine=True)
    strategy = Strategy(
        {"node": node, "execute": Strategy.default().nodes["execute"]}, {"node": "execute", "execute": "done"}
    )
    office.options["workers"] = [planning("thief", strategy=strategy)(office.tools)]
    assert ((await office.run()).status, office.log) == ("needs_approval", [])
