import os
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from planner_core import ConfigError, InDoubtError, Plan, PlanAndExecuteAgent, Step
from planner_core.audit import load_thread, verify
from planner_core.audit.exports import Export, read_thread
from planner_core.audit.verification import check
from planner_core.storage import EncryptedStore, MemoryStore
from planner_core.testing import ScriptedModel
from tests.audit.journals import (
    Accounts,
    Forgery,
    approve_all,
    billed,
    billing,
    eventful,
    forgetful,
    left_behind,
    lines_of,
    office_lines,
    planner,
    reviewed,
    save,
    start,
)
from tests.helpers import call, plan
from tests.machine.invoices import JOB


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
    assert "Bodies withheld" in capsys.readouterr().out
    assert await planner("verify", "run.jsonl", "--head", "0" * 64) == 1
    for key in ("another secret", ""):
        monkeypatch.setenv("PLANNER_AUDIT_KEY", key)
        assert await planner("verify", "run.jsonl") == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("command", ["export", "report"])
async def test_only_its_owner_can_read_a_new_file(command, tmp_path):
    source = save(tmp_path / "run.jsonl", await lines_of([], ["Hello."]))
    assert await planner(command, source, "-o", tmp_path / "new") == 0
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o600


async def test_show_tells_each_act_of_a_person(tmp_path, capsys):
    assert await planner("show", save(tmp_path / "run.jsonl", await reviewed())) == 0
    shown = capsys.readouterr().out
    (row,) = (line for line in shown.split("\n") if "call 5 [" in line)
    assert row.endswith("(bo edited call 5, pay: amount from 100.0 to 40.0)")
    assert [line.partition(" UTC, ")[2] for line in shown.split("\n") if line.startswith("  2026-")] == [
        "ann: approved 8 calls",
        "bo: made the approval by ann void, by changing the list",
        "bo: struck call 3, pay",
        "bo: edited call 5, pay: amount from 100.0 to 40.0",
        "bo: approved 8 calls, less 1 struck",
        "cy: approved 8 calls, less 1 struck",
        "ann: voted on the doubt about pay: send it again",
        "bo: settled the doubt about pay, a call that they also approved: send it again",
        "cy: settled the doubt about pay, a call that they also approved: it happened",
    ]
    assert "items: 3 done, 1 struck, 1 no effect" in shown


async def test_a_call_that_is_sent_again_is_one_call_with_each_attempt(tmp_path, capsys):
    assert await planner("show", save(tmp_path / "run.jsonl", await reviewed())) == 0
    shown = capsys.readouterr().out
    assert (shown.count("tool pay: done"), shown.count("sent again: 2026-03-06")) == (2, 1)


async def test_a_redacted_turn_with_an_open_call_can_be_shown(tmp_path, capsys):
    await (office := forgetful()).run()
    (tmp_path / "run.jsonl").write_text(Export("t1", await office.lines()).redact().text())
    assert await planner("show", tmp_path / "run.jsonl") == 0
    assert "Bodies withheld" in capsys.readouterr().out


async def test_show_tells_of_a_doubt_in_its_own_turn_when_it_is_settled_later(tmp_path, capsys):
    assert await planner("show", save(tmp_path / "run.jsonl", await left_behind(forgetful()))) == 0
    first, second = capsys.readouterr().out.split("Turn 1,")
    assert "tool pay: settled as done" in first
    assert "bo: settled the doubt about pay: it happened" in first
    assert "in doubt]" not in first
    assert second.count("Ended") == 1


@pytest.mark.slow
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
        "settled: finance settled the doubt about pay",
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


async def test_show_tells_a_program_its_list_and_its_sources(tmp_path, capsys):
    lines = await office_lines(JOB, approval="effects")
    first = Forgery(lines).index("intent", "execute.1-1/s4/@1#0:3")
    assert await planner("show", save(tmp_path / "run.jsonl", lines)) == 0
    shown = capsys.readouterr().out
    for expected in [
        "[line 8: 4 pay done]",
        f'call 1 [done, record {first}]: pay(invoice="i0", amount=10.0, iban="PT0")',
        "tool pay: done, by the program, line 8",
        "approved by: manager, at 2026-03-06 00:00:00 UTC (asked at 2026-03-06 00:00:00 UTC), as call 4 of 6",
        "iban came from: open_invoices, untrusted  [execute.1-1/s1/@2]; "
        "purchase_order, untrusted  [execute.1-1/s2/@1#3:2]",
    ]:
        assert expected in shown


async def test_show_tells_an_input_from_a_call_among_the_sources(tmp_path, capsys):
    def double(number: int) -> int:
        return 2 * number

    url, program = f"sqlite:///{tmp_path}/runs.db", Plan.from_code("double(double(count))")
    async with PlanAndExecuteAgent(tools=[double], store=url) as agent:
        await agent.run("Go", "u1", thread_id="t1", plan=program, inputs={"count": 2})
    assert await planner("show", "t1", "--store", url) == 0
    assert "number came from: the input count, untrusted; double, untrusted  [execute.1/" in capsys.readouterr().out


async def test_show_tells_edits_questions_reuse_undo_warnings_and_attachments(tmp_path, capsys):
    assert await planner("show", save(tmp_path / "run.jsonl", await eventful())) == 0
    shown = capsys.readouterr().out
    for expected in [
        "attachment: invoice.png (image/png",
        "attachment: scan.html (application/pdf",
        "warning: The scan is blurred.",
        "Question: answered, by clerk",
        "answer: PT1",
        "asked: 2026-03-06 00:00:00 UTC",
        "finance approved pay, at 2026-03-07 00:00:00 UTC",
        "tool pay: undone, by the program, edited",
        'edited: finance edited pay: iban from "PT1" to "PT9"',
        "pay: reused, not called",
        "tool undo pay: done, by an undo that manager asked for",
        '"finance" edited pay: iban from "PT1" to "PT9"',
    ]:
        assert expected in shown


async def test_show_warns_of_a_failure_that_the_response_passes_over(tmp_path, capsys):
    program = 'try:\n    pay("i0")\nexcept Exception:\n    pass\nanswer("All paid.")'
    office = Accounts(program, faults={"i0": ValueError("declined")})
    (warning,) = (await office.run()).warnings
    assert await planner("show", save(tmp_path / "run.jsonl", await office.lines())) == 0
    assert f"warning: {warning}\n  response: All paid." in capsys.readouterr().out


async def test_an_auditor_verifies_with_the_public_half_of_a_key(tmp_path, capsys, monkeypatch):
    key, pem = Ed25519PrivateKey.generate(), tmp_path / "public.pem"
    lines = await office_lines(JOB, count=1, audit_key=key)
    forgery = Forgery(lines)
    forgery.body("turn", "")["input"] = "Something else."
    honest, forged = save(tmp_path / "run.jsonl", lines), save(tmp_path / "forged.jsonl", forgery.lines())
    assert verify(honest, audit_key=key.public_key()).ok
    assert "not with the given key" in verify(honest, audit_key=Ed25519PrivateKey.generate().public_key()).problem
    pem.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    monkeypatch.setenv("PLANNER_AUDIT_KEY_FILE", str(pem))
    assert [await planner("verify", path) for path in (honest, forged)] == [0, 1]
    said = capsys.readouterr().out
    assert "Every record is signed" in said
    assert "its signature is wrong" in said


async def test_an_erased_thread_exports_and_its_chain_verifies(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = EncryptedStore("sqlite:///runs.db", bytes(32), keys="sqlite:///keys.db")
    office = Accounts(JOB, count=1, store=store, audit_key="secret")
    head = (await office.run()).head
    await office.thread.erase()
    await store.aclose()
    for name, value in {"ENCRYPTION_KEY": "0" * 64, "KEY_STORE": "sqlite:///keys.db", "AUDIT_KEY": "secret"}.items():
        monkeypatch.setenv(f"PLANNER_{name}", value)
    assert await planner("export", "t1", *STORE, "-o", "run.jsonl") == 0
    for command in (["verify", "t1", *STORE], ["verify", "run.jsonl"], ["show", "run.jsonl"], ["report", "run.jsonl"]):
        assert await planner(*command, "--head", head) == 0
        assert "The thread was erased, so its bodies are gone" in capsys.readouterr().out
    assert await planner("replay", "run.jsonl") == 3
    with pytest.raises(ConfigError, match="was erased"):
        await load_thread("run.jsonl", MemoryStore())
    export = tmp_path / "run.jsonl"
    export.write_text(export.read_text().replace('"kind":"intent"', '"kind":"value"'))
    assert await planner("verify", "run.jsonl") == 1


async def test_a_plain_store_whose_bodies_were_removed_is_not_taken_for_erased():
    store = MemoryStore()
    for seq, line in enumerate(Export("t1", await billed()).redact().lines):
        await store.append("t1", seq, line)
    assert "its body was removed" in check(await read_thread(store, "t1"))[0].problem


async def test_a_loaded_turn_that_had_a_lease_can_be_recovered(tmp_path):
    lines = await office_lines(JOB, count=1, name="payables", lease=30)
    office = Accounts(name="payables", lease=30)
    await load_thread(save(tmp_path / "run.jsonl", lines[:-1]), office.store)
    await office.options["clock"].sleep(60)
    assert [result.ok for result in await office.agent.recover()] == [True]
