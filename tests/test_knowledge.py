import json
from pathlib import Path

import pytest

from planner_core import ConfigError, PlanAndExecuteAgent, Step
from planner_core.context.knowledge import MAX_KNOWLEDGE, knowledge_text
from planner_core.testing import ScriptedModel
from tests.helpers import plan

FACTS = {"café": "Refunds – within 30 days, up to 50 €", "sizes": [1, 2]}
COMPACT = '{"café":"Refunds – within 30 days, up to 50 €","sizes":[1,2]}'


@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, line_end, tmp_path):
    (tmp_path / "kb.JSON").write_text(json.dumps(FACTS, indent=2, ensure_ascii=False), encoding, newline=line_end)
    (tmp_path / "kb.md").write_text("# Café\n\nIt’s 5 °C.\n", encoding, newline=line_end)
    assert knowledge_text(tmp_path / "kb.JSON", None) == COMPACT
    assert knowledge_text(str(tmp_path / "kb.md"), FACTS) == f"# Café\n\nIt’s 5 °C.\n\n{COMPACT}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\r\n  "a": 1\r\n  "b": 2}', "line 3, column 3: Expecting ','"),
        (b'{"a": [1,\n]}', r"line \d, column \d+: .*comma"),
        (b'// note\n{"a": 1}', "line 1, column 1: .*'// note.*no comments"),
        ("{“a”: 1}".encode(), "column 2: .*“a”.*straight double quotes"),
        (b"```json\n{}\n```", "at '```json.*code fence"),
        (b'{"a": [1', "at the end"),
        (b'{"a": {"b": "}"}, "b": 2,\n "a": 3}', "the key .a. is given twice"),
        (b"[" * 150 + b"]" * 150, "it is nested more than 100 levels"),
        (b"[" * 1_000_000, "recursion|nested"),
        (b"[" + b"9" * 5000 + b"]", "5000 digits"),
        (b"\xef\xbb\xbf \n", "is empty"),
        (b"%PDF-1.7", "application/pdf"),
        (b"text with a \0 in it", "NUL"),
        ('"café"'.encode("utf-16")[:-1], "Save it as UTF-8"),
        (b" " * (MAX_KNOWLEDGE + 1), "limit of 10 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_cause(content, cause, tmp_path):
    (tmp_path / "kb.json").write_bytes(content)
    with pytest.raises(ConfigError, match=f"kb.json.*({cause})"):
        PlanAndExecuteAgent(model=ScriptedModel([]), kb_path=tmp_path / "kb.json")


def test_an_encoding_that_is_not_certain_is_told(tmp_path):
    (tmp_path / "kb.md").write_text("東京の店は十時に開きます。", "shift_jis")
    with pytest.warns(UserWarning, match=r"read as cp932.*save it as UTF-8$"):
        assert knowledge_text(tmp_path / "kb.md", None) == "東京の店は十時に開きます。"


def test_bad_arguments(tmp_path):
    endless = []
    endless.append(endless)
    for path, knowledge, cause in [
        (tmp_path / "absent.json", None, "absent.json.*No such file"),
        (FACTS, None, "Give the path of a file"),
        (None, Path("kb.json"), "pass kb_path"),
        (None, endless, "contains itself"),
        (None, "x" * (MAX_KNOWLEDGE + 1), "longer than"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            knowledge_text(path, knowledge)


async def test_it_reaches_every_role():
    model = ScriptedModel([plan(Step(id="s1", task="Check the policy")), "30 days.", "Within 30 days."])
    await PlanAndExecuteAgent(model=model, knowledge=FACTS).run("When can I get a refund?")
    assert [COMPACT in request.system for request in model.requests] == [True] * 3
