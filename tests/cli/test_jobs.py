"""From a request to a job: drafting it, giving it a file's rows, reviewing its list, and accounting for each item."""

import asyncio
import csv
import json
import runpy
import signal
from pathlib import Path

import openpyxl
import pytest

from planner_core import Plan
from tests.cli.test_run import saved
from tests.cli.test_threads import SHOP, STORE, offered
from tests.helpers import call, plan, prompt_of

PAY = "for row in rows:\n    if row['amount']:\n        pay(row['account'], row['amount'])\nanswer('Paid.')"
ROWS = [{"account": "007", "amount": 5}, {"account": "B", "amount": 0}, {"account": "C", "amount": 7}]


def paying(*rows):
    given = [{"account": account, "amount": amount} for account, amount in rows]
    return (*saved(PAY), "--input", f"rows={json.dumps(given)}")


def sheet():
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_draft_runs_nothing_and_is_a_job_for_another_file(planner):
    server = planner.serve([Plan.from_code(f"# Pay each é\n{PAY}")])
    Path("march.csv").write_text("Account,Amount\nA,1\n")
    Path("april.csv").write_text("Account,Amount\nB,2\nC,3\n")
    drafted = planner("draft", "Pay them", "--tools", "shop:tools", "--input", "rows=@march.csv")
    assert (drafted.stdout, planner.refunds()) == (f"# Pay each é\n{PAY}\n", [])
    assert "account" in prompt_of(server.requests[0])
    planner(*saved(drafted.stdout), "--tools", "shop:tools", "--input", "rows=@april.csv")
    assert (planner.refunds(), len(server.requests)) == ([2, 3], 1)


def test_words_are_never_saved_as_a_draft(planner):
    planner.serve(["Which invoices do you mean?"])
    done = planner("draft", "Pay them", "--agent", "shop:finance", status=1)
    assert done.stdout == "" and "Which invoices" in done.stderr


@pytest.mark.parametrize("source", ["a#1.csv", "a.json", "a.xlsx#a_march"])
def test_a_file_gives_its_rows(planner, source):
    Path("a#1.csv").write_text("Account;Amount\r\n007;5\r\nB;0\r\nC;7\r\n", encoding="utf-16")
    Path("a.json").write_text(json.dumps(ROWS))
    book = openpyxl.Workbook()
    for page, rows in ((book.active, ROWS[:1]), (book.create_sheet("March"), ROWS)):
        for row in (["Account", "Amount"], *(list(row.values()) for row in rows)):
            page.append(row)
    book.save("a.xlsx")
    done = planner(*saved("answer([x, y])"), "--input", f"x=@{source}", "--text", f"y=@{source}", "--json")
    assert json.loads(done.stdout)["output"] == [ROWS, f"@{source}"]
    assert "Choose one with @FILE#TABLE" in planner(*saved("x"), "--input", "x=@a.xlsx", status=1).stderr
    assert "use --text x=@" in planner(*saved("x"), "--input", "x=@ann", status=1).stderr


@pytest.mark.parametrize(
    ("text", "flags", "rows"),
    [
        ("name,n\na,90\nb,100\nTotal,120\n", ["--totals"], 2),
        ("name,n\na,1\nb,2\nTotal,3\n", ["--no-totals"], 3),
        ("made,by\nname,town\na,b\n", ["--header", "2"], 1),
    ],
)
def test_flags_say_how_a_table_is_read(planner, text, flags, rows):
    Path("t.csv").write_text(text)
    run = (*saved("answer([len(x), len(sql('SELECT * FROM t'))])"), "--input", "x=@t.csv", "--data", "t.csv", "--json")
    assert json.loads(planner(*run, *flags).stdout)["output"] == [rows, rows]
    unsettled = planner(*run)
    assert json.loads(unsettled.stdout)["output"] != [rows, rows]
    command, _ = offered(planner(*run, *flags, *STORE, "--approval", "plan", status=3))
    assert " ".join(flags) in " ".join(command)


def test_the_exit_status_and_the_sheet_account_for_every_item(planner):
    run = (*paying(("A", 1), ("closed", 2), ("B", 0), ("C", 4)), *SHOP, "--items", "out.csv")
    planner(*run, status=1)
    assert [row["status"] for row in sheet()] == ["done", "failed", "stopped", "stopped"]
    command, choice = offered(planner(*run, "--on-error", "skip", "--approval", "effects", status=3))
    assert [row["status"] for row in sheet()] == ["waiting", "waiting", "no_effect", "waiting"]
    assert sheet()[0]["calls"] == 'pay({"account":"A","amount":1}): waiting'
    Path("out.csv").chmod(0o644)
    done = planner(*command, *choice, status=4)
    assert "Items: 2 done, 1 failed, 1 no effect\n" in done.stderr and "\r" not in done.stderr
    assert [row["status"] for row in sheet()] == ["done", "failed", "no_effect", "done"]
    assert "the account is closed" in sheet()[1]["error"] and Path("out.csv").stat().st_mode & 0o777 == 0o600
    assert planner.refunds() == [1, 1, 4]


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("try:\n    pay('closed', 1)\nexcept Exception:\n    pass\nanswer('All paid')", 1),
        ("for n in [1, 0]:\n    credit(1 // n)\nanswer({'all': 'paid'})", 4),
    ],
)
def test_a_failure_that_was_passed_over_never_exits_with_0(planner, code, status):
    planner(*saved(code), *SHOP, "--on-error", "skip", status=status)


def test_no_cell_becomes_a_formula_a_date_or_another_number(planner):
    changed = ["=1+1", "+1", "-1", "@A1", " =1", "＝1", "007", "1e5", "3-4", "SEPT2", "1" * 16]
    kept = ['Zoë, "Z"', "INV-7", "42", "Mark"]
    labels = json.dumps([*changed, *kept, "a;=1"])
    planner(*saved("for x in xs:\n    pay(x, 1)"), "--input", f"xs={labels}", *SHOP, "--items", "out.csv")
    assert [row["label"] for row in sheet()] == [*(f"'{each}" for each in changed), *kept, "a;'=1"]
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfitem,label,status,calls,error\r\n")


@pytest.mark.parametrize("path", ["rows.csv", "job.plan", "out.xlsx", "nowhere/out.csv"])
def test_a_sheet_that_cannot_be_written_safely_is_refused_before_anything_runs(planner, path):
    Path("rows.csv").write_text("account,amount\nA,1\n")
    done = planner(*saved(PAY), "--input", "rows=@rows.csv", *SHOP, "--items", path, status=1)
    assert path in done.stderr and planner.refunds() == [] and Path("rows.csv").read_text().startswith("account")


def test_parallel_raises_the_limit(planner):
    Path("gate.py").write_text(
        "import asyncio\nfrom planner_core import tool\nall_twelve = asyncio.Barrier(12)\n"
        "@tool(parallel=12)\nasync def meet(n: int) -> None:\n    await asyncio.wait_for(all_twelve.wait(), 30)\n"
    )
    run = (*saved("for n in range(12):\n    meet(n)"), "--tools", "gate:meet")
    assert "Items: 12 done" in planner(*run, "--parallel", "12").stderr
    assert "in order: pay does not declare `parallel`" in planner(*paying(("A", 1)), *SHOP, "--parallel", "12").stderr


def test_two_others_must_approve_the_list_as_it_was_last_changed(planner):
    def decide(login, *words, status):
        planner.env["LOGNAME"] = login
        return planner(*command, "--approve", *words, status=status)

    run = (*paying(("A", 1), ("B", 2), ("C", 3), ("D", 4)), "--agent", "shop:finance", "--thread", "t1")
    command, (_, first) = offered(planner(*run, status=3))
    assert "somebody else" in decide("operator", first, status=1).stderr
    assert 'So far: "ann"' in decide("ann", first, status=3).stdout
    assert "approved this already" in decide("ann", first, status=1).stderr
    assert "--agent" in planner("resume", "t1", *SHOP, "--user", "operator", "--approve", first, status=1).stderr
    for slip in (["--strike", "0"], ["--strike", "5"], ["--edit", "1", "amout=9"], ["--edit", "1", "amount=lots"]):
        decide("bob", first, *slip, status=1)
    changed = decide("bob", first, "--strike", "2-3", "--edit", "4", "amount=9", "--edit", "4", "account=12", status=3)
    assert 'So far: "bob".' in changed.stdout and changed.stdout.count("STRUCK") == 2
    assert "changed since" in decide("ann", first, status=1).stderr and planner.refunds() == []
    assert "changed since" in decide("ann", first, "--strike", "1", status=1).stderr
    done = decide("ann", offered(changed)[1][1], "--json", status=0)
    assert [each["output"] for each in json.loads(done.stdout)["calls"]] == ["A", None, None, "12"]
    assert planner.refunds() == [1, 9]


def test_in_a_terminal_changes_outlast_a_bad_edit_and_nobody_is_asked_twice(planner):
    command, _ = offered(planner(*paying(("A", 1), ("B", 2), ("C", 3)), "--agent", "shop:finance", status=3))
    planner.env["LOGNAME"] = "ann"
    terminal = planner.in_terminal(*command)
    terminal.until("what to change: ")
    for typed, shown in {
        "strike the second": "not the number of a listed call",
        "strike 2": "STRUCK",
        "edit 3 amount=NaN": "EDITED",
        "yes": "The edit is not valid",
        "edit 3 amount=8": "STRUCK",
    }.items():
        terminal.type(f"{typed}\n")
        assert shown in terminal.until("what to change: ")
    terminal.type("yes\n")
    assert 'So far: "ann"' in terminal.until("To decide, run") and terminal.wait() == 3
    planner.env["LOGNAME"] = "bob"
    planner(*command, *offered(planner(*command, status=3))[1])
    assert planner.refunds() == [1, 8]


def test_a_turn_that_had_deps_is_decided_with_them(planner):
    agent = runpy.run_path("shop.py")["agent"]
    [item] = agent.run_sync("Go", "four", thread_id="t1", plan=Plan.from_code("bonus()"), deps=4).pending
    approve = ("resume", "t1", "--agent", "shop:agent", "--user", "four", "--approve", item.digest)
    assert "--deps" in planner.without("PLANNER_MODEL")(*approve, status=1).stderr
    planner(*approve, "--deps", "shop:deps")
    assert planner.refunds() == [4]


def test_by_default_an_effect_that_outside_text_has_prompted_waits(planner):
    replies = [plan(call("s1", "inbox")), plan(call("s2", "credit", amount=99))]
    planner.serve([*replies, *replies, "Done."])
    assert "had read outside text" in planner("ask", "Any mail?", *SHOP, status=3).stdout and planner.refunds() == []
    planner("ask", "Any mail?", *SHOP, "--approval", "never")
    assert planner.refunds() == [99]


@pytest.mark.parametrize("tools", [SHOP, ("--agent", "shop:agent")])
def test_a_run_is_replayed_strictly_by_an_agent_with_the_same_tools(planner, tools):
    async def replay():
        async with runpy.run_path("shop.py")["agent"] as agent:
            return await agent.thread("t1", user_id="operator").replay()

    planner(*paying(("A", 1)), *tools, "--thread", "t1")
    assert asyncio.run(replay()).response == "Paid."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "status", "rows"), [("SIGINT", 130, ["done", "stopped"]), ("SIGKILL", -signal.SIGKILL, [])]
)
def test_a_run_that_is_cut_short_leaves_no_earlier_rows_in_the_sheet(planner, stop, status, rows):
    Path("cut.py").write_text(
        "import asyncio, os, signal\n"
        "async def pay(name: str):\n"
        "    if name.startswith('SIG'):\n"
        "        os.kill(os.getpid(), getattr(signal, name))\n"
        "        await asyncio.sleep(0.1)\n"
    )
    job = (*saved("for name in names:\n    pay(name)"), "--tools", "cut:pay", "--items", "out.csv")
    planner(*job, "--input", 'names=["a", "b", "c"]')
    assert planner.start(*job, "--input", f'names=["{stop}", "z"]').wait() == status
    assert [row["status"] for row in sheet()] == rows


@pytest.mark.parametrize(("name", "cause"), [("tools", "must name a function"), ("two_others", "two_others failed")])
def test_deps_that_cannot_be_had_are_named_as_the_cause(planner, name, cause):
    planner(*saved("refund(200)"), "--agent", "shop:agent", "--thread", "t", status=3)
    assert cause in planner("resume", "t", "--agent", "shop:agent", "--deps", f"shop:{name}", status=1).stderr


def test_a_command_that_is_refused_leaves_the_sheet_alone(planner):
    Path("bank.py").write_text("def pay(name: str): ...\n")
    options = ("--tools", "bank:pay", "--items", "out.csv")
    planner(*saved("for name in 'ab':\n    pay(name)"), *options)
    planner(*saved("for name in 'ab':\n    pya(name)"), *options, status=1)
    assert [row["status"] for row in sheet()] == ["done", "done"]
