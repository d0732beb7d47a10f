"""The items of a batch: a bar while they run, a count at the end, and a spreadsheet."""

from __future__ import annotations

import csv
import os
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from planner_core.cli.terminal import one_line
from planner_core.context.files import read_start
from planner_core.core.errors import ConfigError
from planner_core.core.values import dumps
from planner_core.preview import ItemResult
from planner_core.result import Result

_COLUMNS = ("item", "label", "status", "calls", "error")
_CELL_CHARS = 30_000  # Excel holds 32,767
# Excel keeps words and short whole numbers. Anything else may become a formula, a date or another number.
_DATE = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d"
_KEPT = re.compile(rf"$|[1-9][0-9]{{0,10}}$|(?!{_DATE})[^\W\d]|[{{\[]", re.IGNORECASE)


def items_in(result: Result[Any]) -> list[ItemResult]:
    """Until one has run, the rehearsal knows more of them: their calls, and which will have none."""
    rehearsed = [item for pending in result.pending for item in pending.items]
    return rehearsed if rehearsed and all(item.status == "waiting" for item in result.items) else result.items


def counted(statuses: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in sorted(statuses.items()))


class Bar:
    """One line of a terminal, drawn over itself."""

    def __init__(self, size: int | None) -> None:
        self._size, self._statuses, self._width = size, Counter[str](), 0
        self._began, self._drawn = time.monotonic(), 0.0

    def add(self, status: str) -> None:
        self._statuses[status] += 1
        done, now = self._statuses.total(), time.monotonic()
        if now - self._drawn < 0.1 and done != self._size:
            return
        text, self._drawn = f"{done:,} items", now
        if self._size:
            left = timedelta(seconds=round((now - self._began) / done * (self._size - done)))
            text = f"[{'#' * (20 * done // self._size):-<20}] {done:,}/{self._size:,}, {left} left"
        self._draw(f"{text}: {counted(self._statuses)}"[: shutil.get_terminal_size().columns - 1])

    def erase(self) -> None:
        if self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        print(f"\r{text:{self._width}}", end="" if text else "\r", file=sys.stderr, flush=True)
        self._width = len(text)


def check_sheet(path: Path) -> None:
    """Before anything runs. Only an earlier sheet is replaced, so that a slip cannot cost the job's input."""
    if path.suffix.lower() != ".csv" or not os.access(f"{path.parent}/", os.W_OK):
        raise ConfigError(f"--items cannot write '{path}'. Name a .csv file, in a folder that you may write to.")
    heading = f"{','.join(_COLUMNS)}\r\n".encode("utf-8-sig")
    if path.exists() and read_start(path, len(heading)) not in (heading, b""):
        raise ConfigError(f"'{path}' was not written by --items, and would be lost. Choose another name.")


def write_sheet(path: Path | None, result: Result[Any] | None) -> None:
    if path is None:
        return
    result = result or Result(status="running", response="")
    calls = {call.key: f"{call.tool}({dumps(call.args)}): {call.status}" for call in result.calls}
    calls |= {call.key: f"{call.tool}({dumps(call.args)}): waiting" for item in result.pending for call in item.calls}
    # A new file, which is 0600 whatever stood there.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8-sig", newline="", dir=path.parent, delete=False) as file:
        csv.writer(file).writerow(_COLUMNS)
        for number, item in enumerate(items_in(result), 1):
            made = " | ".join(calls[key] for key in item.calls if key in calls)
            csv.writer(file).writerow([number, *map(_cell, (item.label, item.status, made, item.error or ""))])
    os.replace(file.name, path)


def _cell(text: str) -> str:
    # Where lists are separated by semicolons, Excel begins a new cell at each.
    text = re.sub(r""";(?=[\s"]*[-=+@])""", ";'", one_line(text, _CELL_CHARS))
    return text if _KEPT.match(text) else f"'{text}"
