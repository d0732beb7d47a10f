"""Drawing a strategy's table, offline: as Mermaid text, or as a picture by Graphviz."""

from __future__ import annotations

import html
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from planner_core.core.errors import ConfigError, require
from planner_core.machine.table import DONE

Table: TypeAlias = Mapping[str, Mapping[str, str]]

# Of the renderers, only gd writes legible text on a machine that has no fonts.
_PICTURES = {".svg": "svg", ".png": "png:gd", ".jpg": "jpg:gd", ".jpeg": "jpg:gd"}


def save_diagram(start: str, edges: Table, path: str | os.PathLike[str]) -> None:
    """Write the picture in the format that the suffix names. `edges` maps a node and a label to the next node."""
    target = Path(path)
    suffix = target.suffix.lower()
    names, links = _graph(start, edges)
    if suffix in (".mmd", ".mermaid"):
        content = _mermaid(names, links).encode()
    elif suffix in _PICTURES:
        content = _picture(names, links, _PICTURES[suffix])
    else:
        raise ConfigError(f"Cannot tell a format from '{target}'. End the path in .png, .jpg, .svg or .mmd.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    except OSError as error:
        raise ConfigError(f"Cannot write '{target}': {error.strerror}. Check the path.") from None


class _Link(NamedTuple):
    """An edge between two nodes, each given by its row."""

    source: int
    target: int
    label: str


def _graph(start: str, edges: Table) -> tuple[list[str], list[_Link]]:
    """The rows, ordered so that only the edges which close a loop go back up, and the links between them."""
    order: list[str] = []
    seen = {DONE}

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for target in edges[name].values():
                visit(target)
            order.insert(0, name)

    visit(start)
    row = {name: index for index, name in enumerate([*order, DONE], 1)}
    links = [_Link(0, 1, "")]
    for name in order:
        for target in dict.fromkeys(edges[name].values()):
            labels = [_printable(str(label)) for label, to in edges[name].items() if to == target]
            links.append(_Link(row[name], row[target], "" if labels == [target] else ", ".join(labels)))
    return ["start", *row], links


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _mermaid(names: list[str], links: list[_Link]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w ,.-]", lambda match: f"#{ord(match[0])};", text) + '"'

    lines = ["flowchart TD"]
    for row, name in enumerate(names):
        lines.append(f"n{row}([{quoted(name)}])" if row in (0, len(names) - 1) else f"n{row}[{quoted(name)}]")
    lines += [f"n{link.source} -->{link.label and f'|{quoted(link.label)}|'} n{link.target}" for link in links]
    return "\n    ".join(lines) + "\n"


def _picture(names: list[str], links: list[_Link], picture_format: str) -> bytes:
    def literal(text: str) -> str:
        """Graphviz reads backslashes, entities and angle brackets in a label."""
        return html.escape(text).replace("\\", "\\\\")

    graph = require("pygraphviz", "diagram").AGraph(directed=True, pad=0.2)
    graph.node_attr.update(shape="box", style="filled", fillcolor="#dbeafe", fontname="sans-serif")
    graph.edge_attr.update(fontname="sans-serif", fontsize=11)
    for row, name in enumerate(names):
        is_end = row in (0, len(names) - 1)
        graph.add_node(row, label=literal(name), **({"shape": "oval", "fillcolor": "#f1f5f9"} if is_end else {}))
    for link in links:
        graph.add_edge(link.source, link.target, label=literal(link.label and f" {link.label} "))
    return bytes(graph.draw(format=picture_format, prog="dot"))
