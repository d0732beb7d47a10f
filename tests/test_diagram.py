import itertools
import random
import re
import socket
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


def draw(path, edges=None):
    strategy = edges and Strategy(dict.fromkeys(edges, print), edges)
    PlanAndExecuteAgent(strategy=strategy).save_graph_diagram(path)
    return path


def shapes(path, tag):
    return list(ElementTree.parse(path).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def points_of(shape):
    return [tuple(map(float, pair.split(","))) for pair in shape.get("points").split()]


def boxes_of(path):
    sizes = ([float(rect.get(name)) for name in ("x", "y", "width", "height")] for rect in shapes(path, "rect")[1:])
    return {
        text.text: (x, y, x + width, y + height)
        for text, (x, y, width, height) in zip(shapes(path, "text"), sizes, strict=False)
    }


def edges_drawn(path):
    """The pairs of boxes that the arrows join, read from the picture's geometry alone."""
    boxes = boxes_of(path)

    def box_at(x, y):
        (name,) = (name for name, (x1, y1, x2, y2) in boxes.items() if x1 <= x <= x2 and y1 <= y <= y2)
        return name

    arrows = zip(shapes(path, "polyline"), shapes(path, "polygon"), strict=True)
    return sorted((box_at(*points_of(shaft)[0]), box_at(*points_of(head)[0])) for shaft, head in arrows)


def test_the_picture_in_the_docs_is_current(tmp_path):
    kept = Path(__file__).parent.parent / "docs" / "machine.svg"
    assert draw(tmp_path / "now.svg").read_text() == kept.read_text(), "Redraw it with save_graph_diagram."


@pytest.mark.parametrize(("name", "kind"), [("a.png", "PNG"), ("a.jpg", "JPEG"), ("A.JPEG", "JPEG")])
def test_a_bitmap_is_drawn_offline_into_new_folders(tmp_path, monkeypatch, name, kind):
    monkeypatch.delattr(socket, "socket")
    svg = draw(tmp_path / "same.svg", TRIAGE)
    left, _, width, height = map(int, ElementTree.parse(svg).getroot().get("viewBox").split())
    with Image.open(draw(str(tmp_path / "new" / "folder" / name), TRIAGE)) as image:
        assert (image.format, image.size) == (kind, (2 * width, 2 * height))
        for head in shapes(svg, "polygon"):
            x, y = (sum(axis) / 3 for axis in zip(*points_of(head), strict=True))
            assert image.convert("L").getpixel((round(2 * (x - left)), round(2 * y))) < 128


@pytest.mark.parametrize("seed", range(25))
def test_any_table_has_each_edge_once_and_none_through_a_node_or_along_another(tmp_path, seed):
    chance = random.Random(seed)
    names = [f"n{number}" for number in range(chance.randint(1, 8))]
    edges = {
        name: {f"if {n}": target for n, target in enumerate([following, *chance.choices([*names, "done"], k=2)])}
        for name, following in itertools.pairwise([*names, "done"])
    }
    path = draw(tmp_path / "random.svg", edges)
    pairs = {(name, target) for name, out in edges.items() for target in out.values()}
    assert edges_drawn(path) == sorted({("start", "n0"), *pairs})
    uprights = []
    for shaft in shapes(path, "polyline"):
        for (x1, y1), (x2, y2) in itertools.pairwise(points_of(shaft)):
            for left, top, right, bottom in boxes_of(path).values():
                assert max(x1, x2) <= left or min(x1, x2) >= right or max(y1, y2) <= top or min(y1, y2) >= bottom
            if x1 == x2:
                uprights.append((x1, min(y1, y2), max(y1, y2)))
    for (x, _, bottom), (next_x, next_top, _) in itertools.pairwise(sorted(uprights)):
        assert x != next_x or bottom <= next_top


def test_mermaid_has_every_edge_with_its_labels(tmp_path):
    text = draw(tmp_path / "a.mmd", TRIAGE).read_text()
    names = dict(re.findall(r'(n\d+)\(?\["(.*)"\]', text))
    arrows = re.findall(r'(n\d+) -->(?:\|"(.*)"\|)? (n\d+)', text)
    assert text.startswith("flowchart TD\n")
    assert [(names[source], label, names[target]) for source, label, target in arrows] == [
        ("start", "", "classify"),
        ("classify", "a refund request, or anything else that names an order", "look up"),
        ("classify", "spam, abuse", "done"),
        ("look up", "found", "draft"),
        ("look up", "try again", "look up"),
        ("draft", "good", "done"),
        ("draft", "wrong topic", "classify"),
    ]


def test_labels_stay_text(tmp_path):
    edges = {"start": {'<b>"|&\n\x00\ud800': "end"}, "end": {"готово 完": "done"}}
    texts = [text.text for text in shapes(draw(tmp_path / "a.svg", edges), "text")]
    assert texts == ["start", "start", "end", "done", r'<b>"|&\n\x00\ud800', "готово 完"]
    assert 'n1 -->|"#60;b#62;#34;#124;#38;#92;n#92;x00#92;ud800"| n2' in draw(tmp_path / "a.mmd", edges).read_text()
    Image.open(draw(tmp_path / "a.png", edges)).verify()


@pytest.mark.parametrize("name", ["graph.pdf", "graph", "graph.png.txt"])
def test_another_suffix_is_refused_and_leaves_nothing(tmp_path, name):
    with pytest.raises(ValueError, match=".png, .jpg, .svg or .mmd"):
        draw(tmp_path / "new" / name)
    assert list(tmp_path.iterdir()) == []


def test_only_bitmaps_need_pillow(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ConfigError, match=r"planner-core\[diagram\]"):
        draw(tmp_path / "a.png")
    assert [draw(tmp_path / "a.svg")] == list(tmp_path.iterdir())


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="Cannot write .*a.svg"):
        draw(tmp_path / "file" / "a.svg")
