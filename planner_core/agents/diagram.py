"""Drawing a strategy's table, offline: as Mermaid text, or as a picture by Graphviz."""

from __future__ import annotations

import html
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from planner_core.core.errors import ConfigError, require
from planner_core.machine.table import DONE

Table: TypeAlias = Mapping[str, Mapping[str, str]]
_Link: TypeAlias = tuple[int, int, str]  # the numbers of its source and its target, and its label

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


def _graph(start: str, edges: Table) -> tuple[list[str], list[_Link]]:
    """The nodes, and one link for all the edges from one to another. They are numbered, as one may be named start."""
    number = {name: index for index, name in enumerate([*edges, DONE], 1)}
    links = [(0, number[start], "")]
    for name, out in edges.items():
        for target in dict.fromkeys(out.values()):
            labels = [_printable(label) for label, to in out.items() if to == target]
            links.append((number[name], number[target], "" if labels == [target] else ", ".join(labels)))
    return ["start", *number], links


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _mermaid(names: list[str], links: list[_Link]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w ,.-]", lambda match: f"#{ord(match[0])};", text) + '"'

    lines = ["flowchart TD"]
    for number, name in enumerate(names):
        lines.append(f"n{number}([{quoted(name)}])" if number in (0, len(names) - 1) else f"n{number}[{quoted(name)}]")
    lines += [f"n{source} -->{label and f'|{quoted(label)}|'} n{target}" for source, target, label in links]
    return "\n    ".join(lines) + "\n"


def _picture(names: list[str], links: list[_Link], picture_format: str) -> bytes:
    def literal(text: str) -> str:
        """Graphviz reads backslashes, entities and angle brackets in a label."""
        return html.escape(text).replace("\\", "\\\\")

    graph = require("pygraphviz", "diagram").AGraph(directed=True, pad=0.2)
    graph.node_attr.update(shape="box", style="filled", fillcolor="#dbeafe", fontname="sans-serif")
    graph.edge_attr.update(fontname="sans-serif", fontsize=11)
    for number, name in enumerate(names):
        is_end = number in (0, len(names) - 1)
        graph.add_node(number, label=literal(name), **({"shape": "oval", "fillcolor": "#f1f5f9"} if is_end else {}))
    for source, target, label in links:
        graph.add_edge(source, target, label=literal(label and f" {label} "))
    return bytes(graph.draw(format=picture_format, prog="dot"))
