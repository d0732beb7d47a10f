import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from planner_core import Agent, Plan, PlanAndExecuteAgent
from planner_core.cli import main
from planner_core.storage import EncryptedStore
from planner_core.testing import ScriptedModel
from tests.cli.test_stores import KEY, KEYS
from tests.cli.test_threads import SHOP, STORE
from tests.services import Postgres

RECOVER = ("recover", "--agent", "service:agent", "--deps", "service:deps")


@pytest.fixture
def die(planner):
    shutil.copy(Path(__file__).with_name("service.py"), ".")
    planner.without("PLANNER_MODEL").env["STORE"] = STORE[1]

    def die_in_a_turn(user):
        assert subprocess.run([sys.executable, "service.py", user], env=planner.env).returncode == -signal.SIGKILL

    return die_in_a_turn


def first_row(planner):
    return planner("threads", *STORE).stdout.splitlines()[1].split()


@pytest.mark.slow
def test_a_dead_turn_is_listed_as_dead_and_recovered_once(planner, die):
    die("7")
    while (row := first_row(planner))[-1] == "yes":  # until its lease has lapsed
        pass
    assert (row[2], row[-1]) == ("running", "no")
    assert (planner(*RECOVER).stdout, planner.refunds()) == ("t7  done\n", [1, 7])
    assert planner(*RECOVER).stderr == "No turn needed recovery.\n"
    assert "lease=30" in planner("recover", "--agent", "shop:agent", status=1).stderr


@pytest.mark.slow
def test_a_watcher_outlives_its_database_and_on_sigterm_finishes_what_it_took_up(planner, die):
    with closing(Postgres().start()) as database:
        planner.env["STORE"] = database.new_database()
        watcher = planner.start(*RECOVER, "--watch")
        die("7")
        assert watcher.stdout.readline() == "t7  done\n"
        database.kill()
        assert any(line.startswith("The store is down") for line in watcher.stderr)
        database.start()
        assert "The store is back.\n" in watcher.stderr
        Path("hold").touch()
        die("8")
        assert "looking\n" in watcher.stderr
        watcher.terminate()
        assert any(line.startswith("Stopping") for line in watcher.stderr)
        Path("hold").unlink()
        assert (watcher.wait(), planner.refunds()) == (0, [1, 7, 1, 8])
        assert "t8" in planner("threads", "--store", planner.env["STORE"], "--status", "done").stdout


@pytest.mark.slow
def test_a_run_that_overlaps_its_repeat_is_alive_and_is_not_taken_over(planner):
    Path("slow.py").write_text(
        "import os, sys, time\ndef wait():\n    print('waiting', file=sys.stderr, flush=True)\n"
        "    while not os.path.exists('go'):\n        time.sleep(0.02)"
    )
    Path("job.plan").write_text("wait()\ncredit(1)\nanswer('Done')")
    run = ("run", "job.plan", *SHOP, "--tools", "slow:wait", "--turn-id", "monday")
    first = planner.start(*run)
    assert "waiting\n" in first.stderr
    second = planner.start(*run)
    assert any("has been used before" in line for line in second.stderr) and first_row(planner)[-1] == "yes"
    Path("go").touch()
    assert [(each.stdout.read(), each.wait()) for each in (first, second)] == [("Done\n", 0)] * 2
    assert planner.refunds() == [1]


def test_threads_come_in_pages(planner, capsys):
    agent = Agent(model=ScriptedModel(lambda _: "Hello."), store=STORE[1])
    for name in ("a", "b", "c d", "e"):
        agent.run_sync("Hi", "u1", thread_id=name)
    pages, more = [], []
    while more is not None:
        assert main(["threads", *STORE, "--limit", "2", "--json", *more]) == 0
        out, err = capsys.readouterr()
        pages.append([info["thread_id"] for info in json.loads(out)])
        more = shlex.split(hint[1]) if (hint := re.search("add: (.*)", err)) else None
    assert pages == [["e", "c d"], ["b", "a"]]


def test_erasing_takes_a_yes_and_the_owner_and_leaves_a_chain_that_verifies(planner, monkeypatch, capsys):
    def said(*words, status):
        assert main([*words, *STORE, *KEYS]) == status
        return "".join(capsys.readouterr())

    agent = PlanAndExecuteAgent(store=EncryptedStore(STORE[1], bytes.fromhex(KEY), keys=KEYS[1]))
    for thread_id, code in {"t1": "answer('12 Mill Lane')", "open": "ask_user('Where?')"}.items():
        agent.run_sync("Where?", "u1", thread_id=thread_id, plan=Plan.from_code(code))
    monkeypatch.setenv("PLANNER_ENCRYPTION_KEY", KEY)
    assert "Add --yes" in said("erase", "t1", "--user", "u1", status=1)
    assert "another user" in said("erase", "t1", "--user", "u2", "--yes", status=1)
    assert "no thread 't2'" in said("erase", "t2", "--user", "u1", "--yes", "--delete", status=1)
    assert "is open" in said("erase", "open", "--user", "u1", "--yes", "--delete", status=1)
    assert "Mill Lane" in said("export", "t1", status=0)
    said("erase", "t1", "--user", "u1", "--yes", status=0)
    assert "Mill Lane" not in said("export", "t1", status=0) and "(erased)" in said("threads", status=0)
    said("verify", "t1", status=0)
    said("erase", "t1", "--yes", "--delete", status=0)
    assert "t1" not in said("threads", status=0)


def test_a_plain_store_can_only_delete_and_a_terminal_is_asked_first(planner):
    Agent(model=ScriptedModel(["Hello."]), store=STORE[1]).run_sync("Hi", "operator", thread_id="t1")
    assert "add --delete" in planner("erase", "t1", *STORE, "--yes", status=1).stderr
    for reply, outcome, status in (("\n", "Nothing was erased.", 1), ("yes\n", "Deleted thread 't1'.", 0)):
        terminal = planner.in_terminal("erase", "t1", *STORE, "--delete")
        terminal.until("yes or no: ")
        terminal.type(reply)
        terminal.until(outcome)
        assert terminal.wait() == status
    assert planner("threads", *STORE).stderr == "No threads.\n"
