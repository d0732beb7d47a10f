"""Letter case beyond A to Z, which SQLite does not know."""

from __future__ import annotations

import fnmatch
import functools
import glob
import re
import sqlite3
from collections.abc import Callable
from typing import Any


def teach_case(connection: sqlite3.Connection, *, with_collation: bool) -> None:
    """A file's own indexes are sorted by SQLite's NOCASE, so beside such a file that has to stay."""
    functions: list[tuple[str, int, Callable[..., Any]]] = [("lower", 1, str.lower), ("upper", 1, str.upper)]
    for name, count, function in [*functions, ("like", 2, _like), ("like", 3, _like)]:
        connection.create_function(name, count, functools.partial(_on_text, function), deterministic=True)
    if with_collation:
        connection.create_collation("NOCASE", lambda a, b: (a.lower() > b.lower()) - (a.lower() < b.lower()))


def _on_text(function: Callable[..., Any], *values: object) -> Any:
    if None in values:
        return None
    return function(*(value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values))


def _like(pattern: str, text: str, escape: str = "") -> bool:
    return _pattern(pattern, escape).match(text) is not None


@functools.lru_cache(256)
def _pattern(like: str, escape: str) -> re.Pattern[str]:
    """By way of a shell pattern, whose translation does not backtrack."""
    pieces = re.findall(f"{re.escape(escape)}?." if escape else ".", like, re.DOTALL)
    shell = "".join({"%": "*", "_": "?"}.get(piece) or glob.escape(piece[-1]) for piece in pieces)
    return re.compile(fnmatch.translate(shell), re.IGNORECASE)
