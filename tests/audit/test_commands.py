import os
import subprocess
import sys

import pytest

from planner_core import InDoubtError, PlanAndExecuteAgent, Step
from planner_core.testing import ScriptedModel
from tests.audit.journals import Forgery, approve_all, billed, billing, lines_of, planner, save, start
from tests.helpers import call, plan


@pytest.fixture
async def stored(tmp_path, monkeypatch):
    """The result of a run kept in runs.db, in the working folder."""
    monkeypatch.chdir(tmp_path)
    async with billing(store="sqlite:///runs.db", audit_key="a long secret") as agent:
        return await approve_all(agent, await start(agent))


STORE = ("--store", "sqlite:///runs.db")


async def test_show_tells_who_did_what(stored, capsys):
    assert await planner("show", "t1", *STORE) == 0
    shown = capsys.readouterr().out
    for expected in [
        "request: Account A-1001 was overcharged",
        "Plan 1: by planner (scripted)",
        "[failed] s4. Get the tax rate",
        "[not run] s5.",
        "Plan 2: by replanner (scripted)",
        "Approve credit?: approved, by finance",
        "tool policy: done, by writer",
        "tool log_case: done, by executor model",
        'arguments: {"invoice": "INV-219", "amount": 35, "vat": 0.21}',
        "result: credited 35 on INV-219",
        f"usage: {stored.usage}",
        f"Head: {stored.head}",
    ]:
        assert expected in shown
    assert "You are writer." not in shown
    await planner("show", "t1", *STORE, "--prompts")
    assert "> system: You are writer." in capsys.readouterr().out


async def test_export_then_verify(stored, capsys, monkeypatch, tmp_path):
    assert await planner("export", "t1", *STORE, "-o", "run.jsonl") == 0
    assert await planner("export", "run.jsonl", "--redact", "-o", "redacted.jsonl") == 0
    monkeypatch.setenv("PLANNER_AUDIT_KEY", "a long secret")
    for source in (["run.jsonl"], ["redacted.jsonl"], ["t1", *STORE]):
        assert await planner("verify", *source, "--head", stored.head) == 0
        assert "Every record is signed" in capsys.readouterr().out
    assert await planner("show", "redacted.jsonl") == 0
    assert "[execute.2/s8/#1]" in capsys.readouterr().out
    assert await planner("verify", "run.jsonl", "--head", "0" * 64) == 1
    for key in ("another secret", ""):
        monkeypatch.setenv("PLANNER_AUDIT_KEY", key)
        assert await planner("verify", "run.jsonl") == 1


async def test_export_prints_the_exact_bytes_in_any_locale(tmp_path):
    lines = await lines_of([], ["Größe \u2028 \x9b 😀"])
    command = [sys.executable, "-m", "planner_core.cli", "export", save(tmp_path / "run.jsonl", lines)]
    done = subprocess.run(command, env={**os.environ, "PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert done.stdout == (tmp_path / "run.jsonl").read_bytes()


async def test_show_stops_at_damage_and_fails(tmp_path, capsys):
    lines = [line.replace('"output":"sent"', '"output":"lost"') for line in await billed()]
    assert await planner("show", save(tmp_path / "run.jsonl", lines)) == 1
    shown = capsys.readouterr().out
    assert "tool mail: no outcome" in shown
    assert "lost" not in shown
    assert "its body was changed" in shown


async def test_show_survives_a_forged_body(tmp_path, capsys):
    forgery = Forgery(await billed())
    forgery.body("plan", "replan.1/@1")["plan"] = "none"
    assert await planner("show", save(tmp_path / "run.jsonl", forgery.lines())) == 1
    shown = capsys.readouterr().out
    assert "Plan 1" in shown
    assert "writes no such body" in shown


async def test_show_tells_how_a_doubt_was_settled_and_who_cancelled(tmp_path, capsys):
    def pay() -> str:
        raise InDoubtError("no reply")

    agent = PlanAndExecuteAgent(model=ScriptedModel([plan(call("s1", "pay"), call("s2", "pay"))]), tools=[pay])
    await agent.run("Pay twice.", "support", thread_id="t1")
    await agent.thread("t1", user_id="support").settle("s1", output="paid", by="finance")
    await agent.thread("t1", user_id="support").cancel(by="operations")
    assert await planner("show", save(tmp_path / "run.jsonl", await agent.store.read("t1"))) == 0
    shown = capsys.readouterr().out
    for expected in (
        "doubt: InDoubtError: no reply",
        "settled: by finance",
        "[in doubt] s2",
        "Cancelled: by operations",
    ):
        assert expected in shown


async def test_recorded_text_cannot_steer_the_terminal_or_pass_for_a_line(tmp_path, capsys):
    hostile = "\x1b[2J\x9b31m\r\u202e\nVerified 1 records."

    def fetch():
        return hostile + "x" * 3000 + "the end"

    lines = await lines_of([fetch], [plan(Step(id="s1", task=hostile, tool="fetch", args={})), hostile])
    path = save(tmp_path / "run.jsonl", lines)
    await planner("show", path, "--prompts", "--full")
    shown = capsys.readouterr().out
    assert not set(shown) & set("\x1b\x9b\r\u202e")
    assert r"\x1b[2J" in shown
    assert sum(line.lstrip().startswith("Verified") for line in shown.split("\n")) == 1
    assert "the end" in shown
    await planner("show", path)
    assert "the end" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["verify", "typo.jsonl"], "There is no file 'typo.jsonl'"),
        (["show", "t2", *STORE], "There is no thread 't2'"),
        (["show", "t1", "--store", "sqlite:///typo.db"], "typo.db"),
        (["verify", "runs.db"], "runs.db"),
        (["report", "t1", *STORE, "-o", "runs.db"], "is the journal being read"),
        (["report", "t1", *STORE, "-o", "nowhere/run.html"], "Cannot write 'nowhere/run.html'"),
    ],
)
async def test_mistakes_are_named(stored, capsys, argv, said):
    assert await planner(*argv) == 1
    assert said in capsys.readouterr().err
    assert await planner("verify", "t1", *STORE) == 0
