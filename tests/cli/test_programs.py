import json
from pathlib import Path

from planner_core import Plan
from tests.cli.test_ask import HOSTILE
from tests.cli.test_threads import SHOP, offered
from tests.helpers import prompt_of

CODE = ("--plan-format", "code", "--tools", "shop:tools")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def program(code):
    return Plan.from_code(code)


def test_in_a_terminal_one_approval_releases_every_effect_and_all_shows_each_row(planner):
    code = "n = ask_user('How many?', [5, 45])\nfor i in range(n):\n    credit(1000 + i)\nanswer('Credited.')"
    server = planner.serve([program(code)])
    terminal = planner.in_terminal("chat", *CODE, "--approval", "effects")
    terminal.until("\n> ")
    terminal.type("Credit them\n")
    assert "   3 |     credit(1000 + i)\n" in terminal.until("How many? (5 / 45)\nYour reply: ".replace("\n", "\r\n"))
    terminal.type("44\n")
    assert "the choices are [5,45]" in terminal.until("Your reply: ")
    terminal.type("45\n")
    assert "and 5 more" in terminal.until('"all" to see every row, or what to change: ')
    terminal.type("all\n")
    assert "  45  1044\n" in terminal.until("what to change: ") and planner.refunds() == []
    terminal.type("yes\n")
    shown = terminal.until("Credited.\r\nItems: 45 done\r\nUsage: 1 model call")
    assert f"\r[{'#' * 20}] 45/45, 0:00:00 left: 45 done" in shown
    assert " \r[s2] done\n[s3] started: line 4: answer(" in shown
    terminal.until("\n> ")
    terminal.type("\x04")
    assert (terminal.wait(), len(planner.refunds()), len(server.requests)) == (0, 45, 1)


def test_a_program_is_approved_line_by_line_as_it_will_run(planner):
    planner.serve([program("if False:\n    credit(1)  # \u202e\u200b\ncredit(2)\nanswer('Done.')")])
    done = planner("chat", *CODE, typed="Go\nyes\n")
    assert "   1 | if False:\n   2 |     credit(1)  # \\u202e\\u200b\n   3 | credit(2)\n" in done.stderr
    assert planner.refunds() == [2]


def test_under_quarantine_no_cell_reaches_the_planner_in_any_process(planner):
    Path("claims.csv").write_text("who,amount\nPLANTED,40\n")
    server = planner.serve(
        [program("rows = sql('SELECT * FROM claims')\ncredit(rows[0]['amount'])\nprint(rows)"), "Done."]
    )
    done = planner("ask", "Pay the claims", "--quarantine", "--data", "claims.csv", *SHOP, status=3)
    assert "amount: came from sql; UNTRUSTED" in done.stdout and planner.refunds() == []
    command, choice = offered(done)
    forgetful = [word for word in command if word != "--quarantine"]
    assert "Add --quarantine" in planner(*forgetful, *choice, status=1).stderr
    assert (planner(*command, *choice).stdout, planner.refunds()) == ("Done.\n", [40])
    assert len(server.bodies) == 2 and "PLANTED" not in json.dumps(server.bodies)


def test_data_in_a_question_a_preview_or_an_error_cannot_drive_the_terminal(planner):
    text = f"{HOSTILE[:-1]}\n[s9] done"
    Path("job.plan").write_text("x = ask_user(text, [text, 'go'])\nrefund(1, then=text)\nint(text)")
    run = ("run", "job.plan", *SHOP, "--text", f"text={text}", "--approval", "effects")
    outputs = [planner(*run, status=3)]
    command, _ = offered(outputs[0])
    outputs.append(planner(*command, "--reply", "go", status=3))
    outputs.append(planner(*command, *offered(outputs[1])[1], status=1))
    for done in outputs:
        assert "evil" in done.stdout
        assert all(line.isprintable() and line[:4] != "[s9]" for line in (done.stdout + done.stderr).split("\n"))


def test_an_assumed_encoding_is_a_warning_and_can_be_named(planner):
    Path("towns.csv").write_bytes("town\nPlzeň\n".encode("cp1250"))
    Path("job.plan").write_text("answer(sql('SELECT town FROM towns')[0]['town'])")
    assumed = planner("run", "job.plan", "--data", "towns.csv")
    assert assumed.stdout == "Plzeò\n" and assumed.stderr.count("Warning: ") == 1 and "Windows-1252" in assumed.stderr
    named = planner("run", "job.plan", "--data", "towns.csv", "--encoding", "cp1250")
    assert named.stdout == "Plzeň\n" and "Warning" not in named.stderr


def test_an_attachment_goes_with_a_question_or_with_the_next_message(planner):
    Path("my scan.png").write_bytes(PNG)
    server = planner.serve(lambda _: "A scan.")
    planner("ask", "What is it?", "--attach", "my scan.png")
    done = planner("chat", typed="/attach gone.png\n/attach 'my scan.png'\nWhat is it?\n")
    assert "'gone.png' is not a file" in done.stderr and "my scan.png" in prompt_of(server.requests[1])
    assert ["data:image/png;base64," in json.dumps(body) for body in server.bodies] == [True, True]
    assert "not a JPEG" in planner("ask", "What is it?", "--attach", "shop.py", status=1).stderr
