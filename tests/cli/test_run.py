import json
import signal
from pathlib import Path

import pytest

from planner_core.cli import main
from tests.cli.test_threads import SHOP, STORE, offered

CREDITS = "# Credit each\nfor amount in amounts:\n    credit(amount)\nanswer(sum(amounts))\n"


def saved(code):
    Path("job.plan").write_bytes(code if isinstance(code, bytes) else code.encode())
    return "run", "job.plan"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_program_runs_with_no_model_however_it_was_saved(planner, encoding):
    Path("stock.csv").write_text("item,count\nlamp,3\ndesk,4\n")
    code = '# Count\nrows = sql("SELECT count FROM stock")\nanswer(f"""Total é:\n{sum(r["count"] for r in rows)}""")\n'
    done = planner(*saved(code.replace("\n", "\r\n").encode(encoding)), "--data", "stock.csv")
    assert done.stdout == "Total é:\n7\n" and "Usage: 0 model calls" in done.stderr
    assert "   1 | # Count\n" in done.stderr and "[s1] started: line 2: rows = sql(" in done.stderr


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *[(text, text) for text in ("2026-03-13", "01234", "1e5", "+351", "1,000", "NaN", "", "a=b", "1" * 16, "٣")],
        *[
            (text, text)
            for text in ("3.10", "-12.50", "1.00", "007", "-0", "1.", ".5", "1_000", "0." + "3" * 17, "1\n")
        ],
        *[("1000", 1000), ("-12.5", -12.5), ("3.0", 3.0), ("0", 0), ("false", False), ("False", False), ("null", None)],
        *[('"1000"', "1000"), ('[1, "a"]', [1, "a"]), ('{"a": 1}', {"a": 1}), ("credit(1)", "credit(1)")],
    ],
)
def test_an_input_is_text_unless_it_is_plainly_something_else(planner, capsys, typed, value):
    assert main([*saved("answer([x, y])"), "--input", f"x={typed}", "--text", f"y={typed}", "--json"]) == 0
    assert repr(json.loads(capsys.readouterr().out)["output"]) == repr([value, typed])


@pytest.mark.parametrize(
    ("code", "words", "cause"),
    [
        ("answer(x)", [], "`x` is not defined. Variables come from --input"),
        ("answer(x)", ["--input", "x"], "NAME=VALUE"),
        ("answer(x)", ["--input", "x=1", "--text", "x=2"], "given twice"),
        ("answer(x)", ["--input", "x=[urgent] pay"], "use --text x="),
        ("answer(1)", ["--input", "due-day=1"], "cannot be its name"),
        ("answer(1", [], "'job.plan' is not a program"),
        ("# nothing\n", [], "job.plan"),
        ("credit(1)\npay(2)", ["--tools", "shop:tools"], "line 2"),
        ("answer(write('a poem'))", [], "needs a model"),
        ("answer(1)", ["--turn-id", "monday"], "needs a store"),
        ("answer(1)", ["--agent", "shop:agent", "--approval", "effects"], "Leave out --approval"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(planner, monkeypatch, capsys, code, words, cause):
    monkeypatch.syspath_prepend(Path.cwd())
    assert main([*saved(code), *words]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1] and planner.refunds() == []


@pytest.mark.parametrize("tools", [("--tools", "shop:tools"), ("--agent", "shop:agent")])
def test_a_failure_stops_it_and_no_model_is_asked_to_mend_it(planner, tools):
    server = planner.serve(["Never asked."])
    done = planner(*saved("credit(5)\nx = 1 / 0\ncredit(6)"), *tools, status=1)
    assert done.stdout.startswith("Stopped: ") and "line 2" in done.stdout
    assert (planner.refunds(), server.requests) == ([5], [])


def test_a_model_serves_a_program_that_calls_one(planner):
    server = planner.serve([{"amount": 7}])
    done = planner(*saved("answer(extract(mail, {'amount': int})['amount'])"), "--input", "mail=Seven, please")
    assert (done.stdout, len(server.requests)) == ("7\n", 1)


def test_a_paused_run_is_listed_approved_and_undone_by_other_processes_with_no_key(planner):
    run = (*saved(CREDITS), "--input", f"amounts={list(range(20, 70))}", *SHOP, "--approval", "effects")
    done = planner(*run, "--turn-id", "monday", status=3)
    assert "These 50 calls need approval" in done.stdout and "and 10 more" in done.stdout
    assert "--all-rows" in done.stderr and 'Reply "yes"' not in done.stdout
    command, choice = offered(done)
    planner.env["LOGNAME"] = "manager"
    assert "  50  69\n" in planner(*command, "--all-rows", status=3).stdout
    assert "needs the tool 'credit'" in planner(*command[:2], *command[4:], *choice, status=1).stderr
    assert (planner(*command, *choice).stdout, planner.refunds()) == ("2225\n", [*range(20, 70)])
    assert "needs the tool 'credit'" in planner(*command[:2], *command[4:], "--undo", status=1).stderr
    assert planner(*command, "--undo").stdout.startswith("Undone:") and sum(planner.refunds()) == 0


def test_a_rejected_run_has_no_effects(planner):
    run = (*saved(CREDITS), "--input", "amounts=[1]", *SHOP, "--approval", "effects")
    command, (_, digest) = offered(planner(*run, status=3))
    planner(*command, "--reject", digest)
    assert planner.refunds() == []


def test_an_undo_in_doubt_is_settled_and_one_that_is_not_whole_exits_with_1(planner):
    planner(*saved("refund(1)\ncredit(13)"), *SHOP, "--thread", "t1")
    command, choice = offered(planner("resume", "t1", *SHOP, "--undo", status=3))
    done = planner(*command, *choice, "--output", "null", status=1)
    assert "it has no undo" in done.stdout and planner.refunds() == [1, 13, -13]


def test_a_question_is_answered_later_and_only_with_the_programs_tools(planner):
    code = "amount = ask_user('How much?\\nApprove? ', [5, 10])\ncredit(amount)\nprint('Credited', amount)"
    done = planner(*saved(code), *SHOP, "--thread", "t1", status=3)
    command, choice = offered(done)
    assert (done.stdout, choice) == ("The program asks: How much?\n  | Approve?  (5 / 10)\n", ["--reply", "TEXT"])
    assert "Give the --tools" in planner("resume", "t1", *STORE, "--reply", "5", status=1).stderr
    assert "the choices are" in planner(*command, "--reply", "7", status=1).stderr
    assert (planner(*command, "--reply", "10").stdout, planner.refunds()) == ("Credited 10\n", [10])


@pytest.mark.slow  # the repeat waits for the dead run's lease to lapse
def test_a_turn_id_makes_a_repeat_safe_even_after_a_kill(planner):
    code = "credit(first)\nrefund(2, then='die')\ncredit(3)\nanswer('All done')"
    run = (*saved(code), *SHOP, "--thread", "t1", "--turn-id", "monday")
    planner(*run, "--input", "first=1", status=-signal.SIGKILL)
    command, choice = offered(planner(*run, "--input", "first=1", status=3))
    planner(*command, *choice, "--output", "refunded")
    assert planner(*run, "--input", "first=1").stdout == "All done\n"
    assert "was used with another" in planner(*run, "--input", "first=9", status=1).stderr
    assert planner.refunds() == [1, 2, 3]


@pytest.mark.parametrize("shape", ["[%s]", "%s\n%s", '{"data": [%s]}'])
def test_what_a_json_file_has_in_quotes_stays_text(planner, shape):
    row = {"id": "1001", "version": "3.10", "flag": "true", "day": "01/02/2026", "n": 5}
    Path("rows.json").write_text(shape.replace("%s", json.dumps(row)))
    done = planner(*saved("answer(x[0])"), "--input", "x=@rows.json", "--json")
    assert json.loads(done.stdout)["output"] == row
