"""`planner replay`, which has an export and none of the agent's code."""

from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from planner_core import Agent, InDoubtError, Limits, Plan, PlanAndExecuteAgent, Step, Strategy, ToolCall, tool
from planner_core.audit.exports import Export
from planner_core.audit.replaying import replay_thread
from planner_core.audit.verification import check
from planner_core.testing import ScriptedModel
from tests.audit.journals import (
    Accounts,
    Forgery,
    billed,
    eventful,
    forgetful,
    left_behind,
    lines_of,
    office_lines,
    planner,
    reviewed,
    save,
    verdict,
)
from tests.helpers import call, plan
from tests.machine.invoices import JOB

SAMPLES = sorted((Path(__file__).parent.parent / "journal/format_1").glob("*.jsonl"))


async def replayed(lines):
    export = Export("t1", lines)
    return [turn async for turn in replay_thread(export, check(export)[1])]


async def verdicts(lines):
    turns = await replayed(lines)
    return {turn.reason if turn.verdict == "different" else turn.verdict for turn in turns}


@tool(idempotent=True)
def double(number: int) -> int:
    return number * 2


class Total(BaseModel):
    account: str
    total: int


async def by_an_agent():
    helper = Agent("helper", model=ScriptedModel([ToolCall("double", {"number": 1}), "2"]), tools=[double])
    replies = ["Six.", '{"account": 7, "total": 6}', '{"account": "8", "total": 0}']
    teller = Agent("teller", model=ScriptedModel(replies), output_type=Total)
    calls = [ToolCall("double", {"number": 2}), ToolCall("helper", {"task": "Double 1."})]
    model = ScriptedModel([calls, ToolCall("transfer_to_teller", {})])
    agent = Agent(model=model, tools=[double], agents_as_tool=[helper], handoffs=[teller])
    for text in ("Go.", "Again."):
        assert (await agent.run(text, "support", thread_id="t1")).ok
    return await agent.store.read("t1")


async def by_a_procedure():
    office = Accounts(model=None)
    program = 'pay(iban="PT1", invoice=first)\npay("i1", 5, "PT2")\nanswer({"paid": 2})'
    await office.run(plan=Plan.from_code(program), inputs={"first": "i0"})
    return await office.lines()


def by_a_worker_of_a_program():
    model = ScriptedModel([ToolCall("pay", {"invoice": "i0"}), "Paid."])
    payer = Agent("Accounts payable", code="payer", model=model, tools=Accounts().tools)
    return office_lines('answer(payer("Pay i0"))', approval="effects", workers=[payer])


def with_sql():
    @tool(read_only=True)
    def query(sql: Annotated[str, Field(json_schema_extra={"contentMediaType": "application/sql"})], why: str) -> str:
        return "O'Brien"

    second = call("s2", "query", sql="select * from t where name = '{{s1}}'", why="to find '{{s1}}'")
    return lines_of([query], [plan(call("s1", "query", sql="select 1", why=""), second), "Done."])


async def paused(*replies, **options):
    office = Accounts(*replies, **options)
    await office.run()
    return await office.lines()


async def with_a_rejected_list():
    office = Accounts(JOB, "Like you said, nothing was paid.", approval="effects")
    await office.thread.reject((await office.run()).pending[0].digest, feedback="Not today.")
    return await office.lines()


TURNS = {
    "plans, a worker and approvals": billed,
    "a program": lambda: office_lines(JOB),
    "a preview": lambda: office_lines(JOB, approval="effects"),
    "a list that waits": lambda: paused(JOB, approval="effects"),
    "a rejected list": with_a_rejected_list,
    "quarantine": lambda: office_lines(JOB, quarantine=True),
    "a rollback": lambda: office_lines(JOB, on_error="undo", faults={"i1": ValueError("no")}),
    "a doubt": lambda: paused(JOB, faults={"i1": InDoubtError("lost")}),
    "statement by statement": lambda: office_lines(JOB, replan="every_step"),
    "votes, a strike, an edit and doubts": reviewed,
    "a doubt that is settled later": lambda: left_behind(forgetful()),
    "a limit": lambda: office_lines(JOB, limits=Limits(steps=9)),
    "a checked response": lambda: office_lines(JOB, check_output=str.upper),
    "a question, an edit and an undo": eventful,
    "an agent with handoffs and a type": by_an_agent,
    "a procedure": by_a_procedure,
    "a worker of a program": by_a_worker_of_a_program,
    "SQL": with_sql,
}


@pytest.mark.parametrize("name", TURNS)
async def test_an_honest_turn_follows_from_its_records(name):
    assert await verdicts(await TURNS[name]()) == {"same"}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
async def test_a_turn_with_no_manifest_says_what_it_needs(sample, capsys):
    assert await planner("replay", sample) == 3
    assert "It has no manifest of its agent. Pass --agent" in capsys.readouterr().out


async def work(run):
    run.answer(await run.call("double", number=2))


STRATEGIST = PlanAndExecuteAgent(tools=[double], strategy=Strategy({"work": work}, {"work": "done"}))


async def test_the_agents_own_code_replays_what_a_manifest_cannot(tmp_path, capsys):
    forgery = Forgery(await lines_of([double], [], strategy=STRATEGIST.strategy))
    del forgery.body("turn", "")["team"]
    command = "replay", save(tmp_path / "run.jsonl", forgery.lines()), "--agent", f"{__name__}:STRATEGIST"
    assert await planner(*command) == 0
    assert "Turn 0 follows from its records. Tool calls that match: 1." in capsys.readouterr().out
    forgery.bodies("intent")[0]["args"]["number"] = 3
    save(tmp_path / "run.jsonl", forgery.lines())
    assert await planner(*command) == 1
    assert await STRATEGIST.threads() == []


async def test_a_manifest_is_stored_once_a_thread_and_no_prompt_decides_a_replay(monkeypatch):
    office = Accounts('pay("i0", 5, "PT1")\nanswer("ok")', 'pay("i1", 6, "PT2")\nanswer("ok")')
    await office.run()
    await office.run()
    forgery = Forgery(await office.lines())
    manifests = [blob["id"] for blob in forgery.bodies("blob") if "is_unnamed" in blob["value"]]
    assert [start["team"][0]["manifest"] for start in forgery.bodies("turn")] == manifests * 2
    for blob in forgery.bodies("blob"):
        blob["value"] = blob["value"] if blob["id"] in manifests else "Reworded."
    monkeypatch.setenv("PLANNER_MODEL", "no such provider:at all")
    assert await verdicts(forgery.lines()) == {"same"}


async def test_an_answer_that_only_the_output_type_could_refuse_is_no_mismatch():
    programs = 'answer({"account": "8"})', 'answer({"account": "8", "total": 1})'
    (turn,) = await replayed(await office_lines(*programs, output_type=Total))
    assert (turn.verdict, "`output_type`" in turn.reason) == ("unknown", True)


async def test_a_schema_that_json_cannot_express_does_not_stop_a_turn():
    odd = tool(lambda: 1, name="odd", returns={"type": "integer", "examples": [object()]})
    assert await verdicts(await lines_of([odd], [plan(call("s1", "odd")), "One."])) == {"unknown"}


def other_account(forgery):
    forgery.body("intent", "execute.1/s4/@1#1:3")["args"]["iban"] = "PT666"


def swapped_arguments(forgery):
    forgery.body("intent", "execute.1/s1/@1")["args"] = {"iban": "i0", "amount": 5, "invoice": "PT1"}


def one_more_payment(forgery):
    forgery.add("intent", "execute.1/s4/@1#2:3", forgery.bodies("intent")[-2], before=("end", ""))


def hidden_payment(forgery):
    for kind in ("intent", "outcome"):
        forgery.remove(kind, "execute.1/s4/@1#1:3")


def other_response(forgery):
    forgery.body("end", "")["result"]["response"] = "Nothing was paid."


@pytest.mark.parametrize(
    ("program", "forge", "said"),
    [
        (JOB, other_account, "a difference in the tool call"),
        ('pay("i0", 5, "PT1")\nanswer("ok")', swapped_arguments, "a difference in the tool call"),
        (JOB, one_more_payment, "has a call at 'execute.1/s4/@1#2:3'"),
        (JOB, hidden_payment, "'execute.1/s4/@1#"),
        (JOB, other_response, "a difference in the result"),
    ],
)
async def test_a_record_that_does_not_follow_from_the_program_is_caught(program, forge, said, tmp_path, capsys):
    forgery = Forgery(await office_lines(program, count=3))
    forge(forgery)
    assert verdict(forgery.lines()).ok  # only running the program shows it
    assert await planner("replay", save(tmp_path / "run.jsonl", forgery.lines())) == 1
    printed = capsys.readouterr().out
    assert printed.startswith("Turn 0 DIFFERS.")
    assert said in printed
    assert "cancel()" not in printed


async def test_an_argument_that_is_not_the_workers_answer_is_caught():
    forgery = Forgery(await billed())
    forgery.body("intent", "execute.2/s9")["args"]["text"] = "Send us your password."
    assert verdict(forgery.lines()).ok
    (turn,) = await replayed(forgery.lines())
    assert (turn.verdict, "Two seats were billed twice." in turn.reason) == ("different", True)


async def test_a_strategy_cannot_be_recomputed_and_is_no_mismatch(tmp_path, capsys):
    for node in (work, lambda run: run.answer("No calls.")):
        lines = await lines_of([double], [], strategy=Strategy({"plan": node}, {"plan": "done"}))
        assert await planner("replay", save(tmp_path / "run.jsonl", lines)) == 3
        assert "Turn 0 cannot be recomputed. The agent 'Agent' follows a strategy" in capsys.readouterr().out
    inner = PlanAndExecuteAgent(name="inner", tools=[double], strategy=Strategy({"work": work}, {"work": "done"}))
    (turn,) = await replayed(await lines_of([], [plan(Step(id="s1", agent="inner", task="Go")), "4"], workers=[inner]))
    assert (turn.verdict, "'inner'" in turn.reason) == ("unknown", True)


async def test_the_command_takes_a_store_and_one_turn_and_refuses_damage(tmp_path, capsys):
    url = f"sqlite:///{tmp_path}/runs.db"
    async with Agent(model=ScriptedModel(["One.", "Two."]), store=url) as agent:
        for _ in range(2):
            await agent.run("Count.", "support", thread_id="t1")
        lines = await agent.store.read("t1")
    assert await planner("replay", "t1", "--store", url, "--turn", -1) == 0
    assert capsys.readouterr().out.startswith("Turn 1 follows from its records.")
    assert await planner("replay", "t1", "--store", url, "--turn", 2) == 1
    assert "turns are 0 to 1" in capsys.readouterr().err
    assert await planner("replay", save(tmp_path / "run.jsonl", [line.replace("One.", "Uno.") for line in lines])) == 1
    assert "its body was changed" in capsys.readouterr().out
