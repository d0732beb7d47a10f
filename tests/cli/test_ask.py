import csv
import json
import re
import signal
from pathlib import Path

import pytest

from planner_core import Plan, ProviderError, Result, __version__
from planner_core.cli import main
from planner_core.cli.terminal import one_line, plain
from planner_core.cli.turns import DEMO_DATA, DEMO_QUESTION
from tests.helpers import call, plan, prompt_of
from tests.model_server import KEY

HOSTILE = "\x1b]0;title\x07\x1b[2J\r\x9b\u202eevil\ud800"
STUCK = """
import sys, threading
def pay():
    print("paying", file=sys.stderr, flush=True)
    threading.main_thread().join()
    print("outlived the command", file=sys.stderr, flush=True)
    threading.Event().wait()
"""


def querying(sql, formula):
    """A model that plans a query and a calculation, and answers with whatever the last step gave."""

    def reply(request):
        if request.role == "planner":
            return plan(call("s1", "sql", query=sql), call("s2", "calculator", expression=formula))
        return re.search(r"s2 .* -> (.*)", request.messages[-1].content)[1]

    return reply


def test_the_demo_plans_on_the_sample_data_and_shows_its_work(planner):
    with DEMO_DATA.open() as file:
        north = sum(int(row["revenue"]) for row in csv.DictReader(file) if row["region"] == "North")
    server = planner.serve(querying("SELECT SUM(revenue) AS n FROM sales WHERE region = 'North'", "{{s1.0.n}} * 0.075"))
    planner.env["MONGODB_URI"] = "not a store, and not for the demo"
    done = planner("demo")
    assert float(done.stdout) == pytest.approx(north * 0.075) and north > 0
    assert server.requests[0].messages[-1].content == DEMO_QUESTION and "revenue" in server.requests[0].system
    starts = ["Data:", "Question:", "Plan:", "  s1. sql(", "  s2. calculator("]
    starts += ["[s1] started", "[s1] done", "[s2] started", "[s2] done", "Usage: 2 model calls"]
    assert [line[: len(start)] for line, start in zip(done.stderr.splitlines(), starts, strict=True)] == starts


def test_ask_takes_data_knowledge_and_a_model_and_can_write_json(planner):
    Path("stock.csv").write_bytes("item;count\r\nlamp;3\r\ndesk;4\r\n".encode("utf-16"))
    Path("kb.md").write_text("A crate holds six.")
    server = planner.serve(querying("SELECT SUM(count) AS n FROM stock", "{{s1.0.n}} * 6"))
    done = planner("ask", "How many?", "--data", "stock.csv", "--kb", "kb.md", "--model", "anthropic:c-1", "--json")
    result = Result(**json.loads(done.stdout))
    assert (result.response, result.ok, result.usage.calls) == ("42", True, 2)
    assert (server.paths[0], server.bodies[0]["model"]) == ("/v1/messages", "c-1")
    assert "A crate holds six." in prompt_of(server.requests[0]) and "[s2] done: 42" in done.stderr


def test_text_from_a_model_or_tool_cannot_drive_the_terminal(planner):
    steps = [{"id": "s1", "task": HOSTILE, "tool": "echo", "args": {"text": f"a\n[s9] done{HOSTILE}"}}]
    planner.serve([Plan(steps=steps), f"Café{HOSTILE}"] * 2)
    done = planner("ask", "Go", "--tools", "shop:echo")
    assert done.stdout == r"Café\x1b]0;title\x07\x1b[2J\r\x9b\u202eevil\ud800" + "\n"
    assert all(line.isprintable() and not line.startswith("[s9]") for line in done.stderr.split("\n"))
    as_json = planner("ask", "Go", "--tools", "shop.py:echo", "--json").stdout
    assert as_json.isascii() and json.loads(as_json)["response"] == f"Café{HOSTILE}"


def test_what_a_tool_prints_does_not_spoil_the_json(planner):
    Path("noisy.py").write_text("print('loading')\ndef shout():\n    print('shouting')")
    planner.serve([plan(call("s1", "shout")), "Done."])
    done = planner("ask", "Go", "--tools", "noisy:shout", "--json")
    assert json.loads(done.stdout)["ok"] and "loading" in done.stderr and "shouting" in done.stderr


def test_ordinary_text_is_left_alone():
    text = "naïve\tمی\u200cخواهم 👩\u200d💻\n完 C:\\new"
    assert plain(text) == text
    assert (one_line("a\r\nb\tc"), one_line("x" * 20, 10)) == ("a b c", "xxxxxxx...")


def test_a_console_that_lacks_a_character_still_gets_the_answer(planner):
    planner.serve(["5 €"])
    planner.env["PYTHONIOENCODING"] = "ascii"
    assert planner("ask", "Price?").stdout == "5 \\u20ac\n"


def test_a_turn_that_stops_says_why_and_exits_with_1(planner):
    planner.serve(lambda _: plan(call("s1", "calculator", expression="1/0")))
    done = planner("ask", "Divide", status=1)
    assert done.stdout.startswith("Stopped: ") and "[s1] failed: " in done.stderr


def test_a_providers_error_is_one_line_without_the_key_and_json_keeps_what_was_done(planner):
    planner.serve([plan(call("s1", "calculator", expression="2+2")), ProviderError(f"Bad\nkey {KEY}", status=401)])
    done = planner("ask", "Add", "--json", status=1)
    assert re.match("planner: .*Bad.*key", done.stderr.splitlines()[-1]) and KEY not in done.stderr + done.stdout
    result = Result(**json.loads(done.stdout))
    assert (result.status, result.steps[0].output) == ("failed", 4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ask", " "], "blank"),
        (["ask", "Hi", "--model", "openai:gpt-6-sol"], "OPENAI_API_KEY"),
        (["ask", "Hi", "--data", "gone.csv"], "gone.csv"),
        (["ask", "Hi", "--kb", "gone.json"], "gone.json"),
        (["ask", "Hi", "--kb", "bad.json"], "line 2"),
        (["ask", "Hi", "--tools", "json"], "module:name"),
        (["ask", "Hi", "--tools", "gone:tools"], "Cannot import 'gone'"),
        (["ask", "Hi", "--tools", "unfinished:tools"], "SyntaxError"),
        (["ask", "Hi", "--tools", "json:gone"], "has no 'gone'"),
        (["ask", "Hi", "--tools", "json:__name__"], "is not a tool"),
        (["ask", "Hi", "--store", "mysql://app:hunter2@db/x"], "sqlite:///FILE"),
        (["chat", "--model", "openai:gpt-6-sol"], "OPENAI_API_KEY"),
        (["threads"], "MONGODB_URI"),
        (["threads", "--store", "sqlite:///gone.db"], "no store at 'gone.db'"),
        (["resume", "t", "--retry"], "--settle"),
        (["resume", "t", "--settle", "s1"], "--output"),
        (["resume", "t", "--feedback", "less"], "--reject"),
        (["resume", "t", "--agent", "json:loads"], "not an agent"),
        (["resume", "t", "--agent", "shop:agent", "--kb", "kb.md"], "brings its own"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause(planner, monkeypatch, capsys, words, cause):
    Path("bad.json").write_text('{\n"a": }')
    Path("unfinished.py").write_text("def tools(")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PLANNER_MODEL", "openai:gpt-6-sol")
    assert main(words) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1) and err.startswith("planner: ") and cause in err and "hunter2" not in err
    assert not Path("gone.db").exists()


def test_usage_errors_and_the_version(planner):
    assert planner("ask", status=2).stderr.count("\n") == 1
    assert planner("--version").stdout == f"planner-core {__version__}\n"


@pytest.mark.slow
def test_ctrl_c_is_quiet_and_recorded(planner):
    planner.serve([plan(call("s1", "hang"))])
    process = planner.start("ask", "Wait", "--tools", "shop:hang", "--store", "sqlite:///runs.db")
    assert "hanging\n" in process.stderr
    process.send_signal(signal.SIGINT)
    assert (process.stderr.read(), process.wait()) == ("[s1] stopped\n", 130)
    assert "cancelled" in planner("threads", "--store", "sqlite:///runs.db").stdout


@pytest.mark.slow
def test_a_second_ctrl_c_quietly_ends_the_wait_for_a_tool_with_effects(planner):
    Path("stuck.py").write_text(STUCK)
    planner.serve([plan(call("s1", "pay"))])
    process = planner.start("ask", "Pay", "--tools", "stuck:pay")
    for line in ("paying\n", "outlived the command\n"):
        assert line in process.stderr
        process.send_signal(signal.SIGINT)
    assert (process.stderr.read(), process.wait()) == ("", -signal.SIGINT)


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(planner):
    planner.serve(["Hello."])
    process = planner.start("ask", "Hi")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.download
def test_the_embedded_model_brings_a_turn_to_a_clean_end(planner):
    """This model is too small to plan, so what it says is not judged."""
    planner.env["PLANNER_LOCAL_THREADS"] = "1"  # threads that wait for each other crawl beside other tests
    process = planner.start("ask", "Say hello.", "--model", "local:HuggingFaceTB/SmolLM2-135M-Instruct", "--json")
    out, err = process.communicate()
    assert "Traceback" not in err and err.splitlines()[-1].startswith("Usage: "), err
    result = Result(**json.loads(out))
    assert (result.status, process.returncode) in (("done", 0), ("stopped", 1))
    assert result.response and result.usage.output_tokens > 0


def test_an_ambiguous_file_is_refused_until_an_option_says_how_to_read_it(planner):
    Path("due.csv").write_text("day;amount\n01/02/2026;1.234\n")
    planner.serve(querying("SELECT amount AS n FROM due WHERE day = '2026-02-01'", "{{s1.0.n}} + 1"))
    assert "--dates" in planner("ask", "?", "--data", "due.csv", "--decimal", ",", status=1).stderr
    assert planner("ask", "?", "--data", "due.csv", "--decimal", ",", "--dates", "dmy").stdout.strip() == "1235"
