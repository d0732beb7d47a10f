import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from planner_core import ConfigError, PlanAndExecuteAgent, Strategy

TRIAGE = {
    "classify": {"a refund request, or anything else that names an order": "look up", "spam": "done", "abuse": "done"},
    "look up": {"found": "draft", "try again": "look up"},
    "draft": {"good": "done", "wrong topic": "classify"},
}
ARROWS = [
    ("start", "", "classify"),
    ("classify", "a refund request, or anything else that names an order", "look up"),
    ("classify", "spam, abuse", "done"),
    ("look up", "found", "draft"),
    ("look up", "try again", "look up"),
    ("draft", "good", "done"),
    ("draft", "wrong topic", "classify"),
]


def draw(path, edges=None):
    strategy = edges and Strategy(dict.fromkeys(edges, print), edges)
    PlanAndExecuteAgent(strategy=strategy).save_graph_diagram(path)
    return path


def drawn(path):
    """The names in an SVG's nodes, and each of its edges as a source, a label and a target."""
    groups = list(ElementTree.parse(path).iterfind(".//{*}g"))
    nodes, edges = (
        {g.findtext("{*}title"): g.findtext("{*}text", "").strip() for g in groups if g.get("class") == kind}
        for kind in ("node", "edge")
    )
    arrows = [(*title.split("->"), label) for title, label in edges.items()]
    return list(nodes.values()), sorted((nodes[source], label, nodes[target]) for source, target, label in arrows)


def test_the_picture_in_the_docs_is_current(tmp_path):
    kept = Path(__file__).parent.parent / "docs" / "machine.svg"
    assert drawn(draw(tmp_path / "now.svg")) == drawn(kept), "Redraw it with save_graph_diagram."


@pytest.mark.parametrize(("name", "kind"), [("a.png", "PNG"), ("a.jpg", "JPEG"), ("A.JPEG", "JPEG")])
def test_a_bitmap_is_drawn_into_new_folders_with_no_other_program(tmp_path, monkeypatch, name, kind):
    monkeypatch.setenv("PATH", "")
    with Image.open(draw(str(tmp_path / "new" / "folder" / name), TRIAGE)) as image:
        darkest, lightest = image.convert("L").getextrema()
        assert (image.format, darkest < 64, lightest) == (kind, True, 255)
        assert image.height > 5 * 40  # five rows of nodes


def test_a_picture_has_every_edge_with_its_labels(tmp_path):
    assert drawn(draw(tmp_path / "a.svg", TRIAGE))[1] == sorted(ARROWS)


def test_mermaid_has_every_edge_with_its_labels(tmp_path):
    text = draw(tmp_path / "a.mmd", TRIAGE).read_text()
    names = dict(re.findall(r'(n\d+)\(?\["(.*)"\]', text))
    arrows = re.findall(r'(n\d+) -->(?:\|"(.*)"\|)? (n\d+)', text)
    assert text.startswith("flowchart TD\n")
    assert [(names[source], label, names[target]) for source, label, target in arrows] == ARROWS


def test_labels_stay_text(tmp_path):
    edges = {"start": {'<b>"|&\n\x00\ud800': "end"}, "end": {"готово 完": "done"}}
    names, arrows = drawn(draw(tmp_path / "a.svg", edges))
    assert names == ["start", "start", "end", "done"]
    assert {label for _, label, _ in arrows} == {"", r'<b>"|&\n\x00\ud800', "готово 完"}
    assert 'n1 -->|"#60;b#62;#34;#124;#38;#92;n#92;x00#92;ud800"| n2' in draw(tmp_path / "a.mmd", edges).read_text()
    Image.open(draw(tmp_path / "a.png", edges)).verify()


@pytest.mark.parametrize("name", ["graph.pdf", "graph", "graph.png.txt"])
def test_another_suffix_is_refused_and_leaves_nothing(tmp_path, name):
    with pytest.raises(ValueError, match=".png, .jpg, .svg or .mmd"):
        draw(tmp_path / "new" / name)
    assert list(tmp_path.iterdir()) == []


def test_only_pictures_need_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ConfigError, match=r"planner-core\[diagram\]"):
        draw(tmp_path / "a.png")
    assert [draw(tmp_path / "a.mmd")] == list(tmp_path.iterdir())


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="Cannot write .*a.svg"):
        draw(tmp_path / "file" / "a.svg")
