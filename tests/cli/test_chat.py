import pytest

from planner_core import ProviderError
from tests.helpers import call, plan, prompt_of

CHAT = ("chat", "--tools", "shop:tools")
KEPT = ("--store", "sqlite:///runs.db", "--thread", "t1")


def refund(amount, **more):
    return plan(call("s1", "refund", amount=amount, **more))


def test_a_conversation_in_a_terminal_asks_before_the_plan_and_before_the_call(planner):
    server = planner.serve(["Hello there.", refund(900), refund(200), "Refunded 200."])
    terminal = planner.in_terminal(*CHAT)
    terminal.until("> ")
    terminal.type("Hi\n")
    assert terminal.until("\n> ").count("Hello there.") == 1
    terminal.type("Refund me\n")
    assert terminal.until("what to change: ").count("s1. refund(amount=900)") == 1
    terminal.type("yes, but only 200\n")
    assert terminal.until("what to change: ").count("s1. refund(amount=200)") == 1
    terminal.type("Y\n")
    assert terminal.until("what to change: ").count('This call needs approval: refund({"amount":200,"then":""})') == 1
    assert planner.refunds() == []
    terminal.type("yes\n")
    assert "[s1] done: refunded\nRefunded 200.\nUsage: 3 model calls" in terminal.until("\n> ")
    terminal.type("\x04")
    assert (terminal.wait(), planner.refunds()) == (0, [200])
    assert "Hello there." in prompt_of(server.requests[1]) and "only 200" in prompt_of(server.requests[2])


@pytest.mark.slow
def test_ctrl_c_ends_a_turn_or_a_question_and_the_conversation_goes_on(planner):
    planner.serve([plan(call("s1", "hang")), refund(500), "Still here."])
    terminal = planner.start_in_terminal(*CHAT, "--approval", "never")
    for text, waiting in (("Wait\n", "hanging"), ("Refund me\n", "what to change: ")):
        terminal.until("\n> ")
        terminal.type(text)
        terminal.until(waiting)
        terminal.interrupt()
        terminal.until("Cancelled.")
    terminal.until("\n> ")
    terminal.type("Hello?\n")
    assert terminal.until("Usage") == "Hello?\nStill here.\nUsage"
    terminal.until("\n> ")
    terminal.interrupt()
    assert (terminal.wait(), planner.refunds()) == (130, [])


def test_a_blank_line_decides_nothing_and_no_runs_nothing(planner):
    planner.serve([refund(5)])
    done = planner(*CHAT, typed="\nRefund me\n\nNo.\n")
    assert (done.stdout, done.stderr.count("Approve?"), planner.refunds()) == ("The plan was rejected.\n", 2, [])


def test_a_call_in_doubt_can_be_retried_and_then_settled(planner):
    server = planner.serve([refund(5, then="doubt"), "Done."])
    done = planner(*CHAT, "--approval", "never", typed='Refund me\nperhaps\nretry\nyes\n{"receipt": 7}\n')
    assert "This call is in doubt: refund(" in done.stderr and "the bank did not reply" in done.stderr
    assert (done.stdout, planner.refunds()) == ("Done.\n", [5, 5])
    assert '{"receipt":7}' in server.requests[-1].messages[-1].content


def test_an_undecided_plan_waits_for_the_next_chat(planner):
    planner.serve([refund(5), "Refunded."])
    assert "planner resume t1 " in planner(*CHAT, *KEPT, typed="Refund me\n", status=3).stderr
    assert "needs the tool 'refund'" in planner("chat", *KEPT, typed="yes\n", status=1).stderr
    assert (planner(*CHAT, *KEPT, typed="yes\n").stdout, planner.refunds()) == ("Refunded.\n", [5])


def test_a_providers_fault_does_not_end_the_conversation(planner):
    planner.serve([ProviderError("too long", status=400), "Hello."])
    done = planner("chat", typed="One\nTwo\n")
    assert done.stdout == "Hello.\n" and "too long" in done.stderr
