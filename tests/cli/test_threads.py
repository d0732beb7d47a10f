import json
import re
import shlex
import signal

import pytest

from planner_core import PlanAndExecuteAgent, tool
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan

STORE = ("--store", "sqlite:///runs.db")
SHOP = ("--tools", "shop:tools", *STORE)


def offered(done):
    """The command and the first choice that a pause prints."""
    command, choice = re.search(r"To decide, run: planner (.*)\n(.*)", done.stderr).groups()
    return shlex.split(command), shlex.split(choice, comments=True)


def pause(planner, *later_replies):
    server = planner.serve([plan(call("s1", "refund", amount=500)), *later_replies])
    return server, *offered(planner("ask", "Refund me", *SHOP, "--thread", "t1", "--user", "u 1", status=3))


def test_the_command_that_a_pause_prints_approves_it_once(planner):
    _, command, choice = pause(planner, "Refunded.")
    assert (choice[0], planner.refunds()) == ("--approve", [])
    assert "belongs to another user" in planner("resume", "t1", *SHOP, *choice, status=1).stderr
    assert "needs the tool 'refund'" in planner("resume", "t1", *STORE, "--user", "u 1", *choice, status=1).stderr
    assert planner(*command, *choice).stdout == "Refunded.\n"
    assert "decided already" in planner(*command, *choice, status=1).stderr
    assert (planner(*command).stdout, planner.refunds()) == ("Refunded.\n", [500])


def test_a_rejection_passes_its_feedback_on(planner):
    server, command, (_, digest) = pause(planner, "No refund.")
    assert planner(*command, "--reject", digest, "--feedback", "Out of warranty", status=1).stdout == "No refund.\n"
    assert "Out of warranty" in server.requests[-1].messages[-1].content and planner.refunds() == []


def test_cancelling_needs_no_tools(planner):
    pause(planner)
    assert planner("resume", "t1", *STORE, "--user", "u 1", "--cancel").stdout == "Cancelled.\n"
    assert "no thread 't2'" in planner("resume", "t2", *STORE, status=1).stderr


def test_in_a_terminal_resume_asks_and_can_use_your_own_agent(planner):
    planner.serve([plan(call("s1", "refund", amount=500)), "Refunded."])
    planner("ask", "Refund me", "--agent", "shop:agent", "--thread", "t1", status=3)
    assert "'Agent' began this turn" in planner("resume", "t1", "--agent", "shop:finance", status=1).stderr
    terminal = planner.in_terminal("resume", "t1", "--agent", "shop:agent")
    assert 'refund({"amount":500,"then":""})' in terminal.until("what to change: ")
    terminal.type("yes\n")
    assert "Refunded." in terminal.until("Usage:")
    assert (terminal.wait(), planner.refunds()) == (0, [500])


@pytest.mark.parametrize(
    ("said", "told"), [(("--output", '{"id": 7}'), '{"id":7}'), (("--error", "Bounced"), "Bounced")]
)
@pytest.mark.slow
def test_after_a_kill_the_call_is_in_doubt_and_is_not_made_again(planner, said, told):
    server = planner.serve([plan(call("s1", "refund", amount=5, then="die")), "Noted."])
    planner("ask", "Refund me", *SHOP, "--thread", "t1", status=-signal.SIGKILL)
    assert "planner resume t1" in planner("ask", "Well?", *SHOP, "--thread", "t1", status=1).stderr
    command, choice = offered(planner("resume", "t1", *SHOP, status=3))
    settled = planner(*command, *choice, *said, status=1 if "--error" in said else 0)
    assert (settled.stdout, planner.refunds()) == ("Noted.\n", [5])
    assert len(server.requests) == 2 and told in server.requests[-1].messages[-1].content


def test_a_pause_without_a_store_says_that_it_is_lost(planner):
    planner.serve([plan(call("s1", "calculator", expression="1+1"))])
    done = planner("ask", "Add", "--approval", "plan", status=3)
    assert "no --store" in done.stderr and "started" not in done.stderr


def test_threads_are_listed_from_mongodb_uri_and_filtered(planner, mongo_url):
    planner.env["MONGODB_URI"] = mongo_url
    assert planner("threads").stderr == "No threads.\n"
    model = ScriptedModel(["Hello.", plan(call("s1", "len"))])
    agent = PlanAndExecuteAgent(model=model, tools=[tool(name="len")(lambda: 0)], store=mongo_url, approval="plan")
    agent.run_sync("Hi", "u1", thread_id="first")
    agent.run_sync("Count", "u2", thread_id="second")
    rows = [line.split()[:3] for line in planner("threads").stdout.splitlines()]
    assert rows == [["THREAD", "USER", "STATUS"], ["second", "u2", "needs_approval"], ["first", "u1", "done"]]
    for words, expected in ((("--user", "u1"), "first"), (("--status", "needs_approval"), "second")):
        assert [info["thread_id"] for info in json.loads(planner("threads", *words, "--json").stdout)] == [expected]


def test_a_signed_thread_is_not_resumed_without_its_key(planner):
    planner.env["PLANNER_AUDIT_KEY"] = "a long secret"
    _, command, choice = pause(planner, "Refunded.")
    planner.env["PLANNER_AUDIT_KEY"] = ""
    assert "PLANNER_AUDIT_KEY is empty" in planner(*command, *choice, status=1).stderr
    del planner.env["PLANNER_AUDIT_KEY"]
    assert "is signed" in planner(*command, *choice, status=1).stderr and planner.refunds() == []


def test_a_thread_with_no_owner_is_decided_without_a_user(planner):
    model = ScriptedModel([plan(call("s1", "refund", amount=500))])
    refund = tool(name="refund", needs_approval=True)(lambda amount, then="": amount)
    paused = PlanAndExecuteAgent(model=model, tools=[refund], store=STORE[1]).run_sync("Refund me")
    planner.serve(["Refunded."])
    assert planner("resume", paused.thread_id, *SHOP, "--approve", paused.pending[0].digest).stdout == "Refunded.\n"
