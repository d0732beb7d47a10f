import runpy
import sys
from pathlib import Path

import pytest

from tests.model_server import ModelServer

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        (["research_assistant.py", "Why?"], {"answer": "Here it is.", "sources": []}),
        (["data_analysis.py", "How many?", "invoices.csv"], "Here it is."),
        (["mixed_models.py"], "Here it is."),
        (["nightly_reminders.py", "invoices.csv"], "Here it is."),
    ],
    ids=["research", "data", "mixed", "nightly"],
)
def test_an_example_runs_on_the_model_in_planner_model(tmp_path, monkeypatch, capsys, words, answer):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", words)
    Path("invoices.csv").write_text("id,email,due,paid\ni1,c1@example.com,2020-03-01,no\n")
    with ModelServer([{"answer": answer}]) as server:
        search = {"TAVILY_API_KEY": "tvly-loopback", "TAVILY_BASE_URL": server.url}
        for name, value in {**server.env, **search, "PLANNER_MODEL": "openai:gpt-6-sol"}.items():
            monkeypatch.setenv(name, value)
        try:
            runpy.run_path(str(ROOT / "examples" / words[0]), run_name="__main__")
        except SystemExit as ending:
            assert ending.code == 0
    assert capsys.readouterr().out.startswith("Here it is.\n")
