"""Rows that only add up other rows, and so would be counted twice. Only arithmetic proves that a row is one."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from planner_core.tools.cells import is_missing, is_value, kind_of, read_number

_REPORT_ROWS = 2_000  # adding up a longer table only to look for an unnamed total would slow every load
_GROUPS = 13  # a year's total closes twelve months
_WORDS = "totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt(?:summe)?|insgesamt"
_WORDS += "|celkem|razem|итого|всего|[合总總小][計计]"
_WORD = rf"(?:grand |sub-? ?)?(?:{_WORDS})"
_ANYWHERE = re.compile(rf"{_WORDS}|all")
_LABEL = re.compile(rf"(?:\b{_WORD}|^(?:over)?all)\W*$|^{_WORD}(?: for | ?[(:-])", re.IGNORECASE)  # "North total"
_BEGINS_SO = re.compile(rf"\W*{_WORD}\b", re.IGNORECASE)  # "Total assets", but also "Total Wine"
_UNSAVED_SUM = re.compile(r"=(?:SUM|SUBTOTAL)\(", re.IGNORECASE)


def find_totals(rows: Sequence[list[str]]) -> tuple[set[int], set[int], set[int]]:
    """The positions of the rows that are totals, of those that may be, and of all that are named like one."""
    last = next((index for index in reversed(range(len(rows))) if len(rows[index]) > 1), 0)  # above any footer
    # Between the rows, one with a date is a transaction, whatever the shop is called.
    named = {index for index, row in enumerate(rows) if _is_named(row) and (index == last or not _is_dated(row))}
    labelled = {index for index in named if index == last or any(map(_LABEL.search, rows[index]))}
    proven: set[int] = set()
    unclear: set[int] = set()
    starts = [0]  # where each group begins
    for index in sorted(labelled):
        # A total closes its group, the last few groups or the whole table; or it heads the table.
        groups = [range(start, index) for start in starts[: -_GROUPS - 1 : -1] + [0] * (index == last)]
        for group in groups if index else [range(1, len(rows))]:
            sums, averages, others = _compare(rows[index], [rows[i] for i in group if i not in proven])
            if sums and (len(group) > 1 or not others):  # one row often agrees with the next in something
                (unclear if others else proven).add(index)
            if index in proven:
                break
        starts = [*starts, index + 1] if index in proven else [starts[-1], index + 1]
    if last not in named and 2 <= last <= _REPORT_ROWS and not _is_dated(rows[last]):
        above = [rows[index] for index in range(last) if index not in proven]
        sums, averages, others = _compare(rows[last], above)
        if sums and not others and not _words(rows[last]) and all(map(_words, above)):  # it has no name at all
            proven.add(last)
        elif sums and not (averages or others) and _words(rows[last]) and _is_no_chance(rows[last], above):
            unclear.add(last)
    return proven, unclear - proven, named


def _compare(cells: list[str], rows: list[list[str]]) -> tuple[int, int, int]:
    """How many of a row's numbers are the sums of these rows, how many may be averages, and how many are neither.

    A number to the left of the row's name, such as a rank or a year, may only say which row it is.
    """
    name = cells.index(words[0]) if (words := _words(cells)) else 0
    start = name if any(is_value(cell) or _UNSAVED_SUM.match(cell) for cell in cells[name:]) else 0
    sums, averages, others = 0, 0, int(start < name)
    for column in range(start, len(cells)):
        ways = [
            (found[0], _numbers(rows, column, mark)) for mark in ".," if (found := read_number(cells[column], mark))
        ]
        if _UNSAVED_SUM.match(cells[column]) or any(_is_sum(number, parts) for number, parts in ways):
            sums += 1
        elif any(min(parts, default=0) <= number <= max(parts, default=0) for number, parts in ways):
            averages += 1
        elif ways:
            others += 1
    return sums, averages, others


def _is_sum(number: float, parts: list[float]) -> bool:
    rounding = 0.005 * (len(parts) + 1) if any(part % 1 for part in parts) else 0  # each is shown to the cent
    return any(parts) and math.isclose(
        number, math.fsum(parts), rel_tol=1e-12, abs_tol=min(rounding, abs(number) / 200 + 1e-9)
    )


def _is_no_chance(cells: list[str], rows: list[list[str]]) -> bool:
    """Two numbers often add up to a third, and three seldom to a fourth."""
    return any(sum(map(bool, _numbers(rows, column, mark))) > 2 for column in range(len(cells)) for mark in ".,")


def _numbers(rows: list[list[str]], column: int, mark: str) -> list[float]:
    return [found[0] for row in rows if column < len(row) and (found := read_number(row[column], mark))]


def _words(cells: list[str]) -> list[str]:
    return [cell for cell in cells if not (is_missing(cell) or cell.startswith("=") or is_value(cell))]


def _is_named(cells: list[str]) -> bool:
    if not _ANYWHERE.search(" ".join(cells).lower()):  # most rows
        return False
    return any(_BEGINS_SO.match(cell) or _LABEL.search(cell) for cell in cells if len(cell) < 60)


def _is_dated(cells: list[str]) -> bool:
    return "date" in map(kind_of, cells)
