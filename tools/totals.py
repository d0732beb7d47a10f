"""Rows that only add up other rows, and so would be counted twice.

Only arithmetic proves that a row is a total. One that is named so and does not add up is data if it could be a company
named Total: it is like any other row. Otherwise it may be out of date, and the caller has to say.
"""

import functools
import math
import re
import statistics
from collections.abc import Sequence

from planner_core.tools.cells import is_missing, is_value, kind_of, read_number

_REPORT_ROWS = 2_000  # adding up a longer table only to look for an unnamed total would slow every load
_GROUPS = 13  # a year's total closes twelve months
_CLOSING_ROWS = 6  # a total, and below it an average, a count and the like
_NEAR, _LARGE = 0.1, 1.5  # a figure stands out within this share of the sum, or at over so many times the largest
_WORDS = "total[set]?|totaal|sum|summe|summa|suma|somme|gesamt(?:summe)?|insgesamt"
_WORDS += "|(?:gesamt|teil)?ergebnis|zwischensumme|celkem|razem|yhteensä|összesen|합계|итого|всего|[合总總小][計计]"
_WORD = rf"(?:grand |sub-? ?)?(?:{_WORDS})"
_ANYWHERE = re.compile(rf"{_WORDS}|all")
_LABEL = re.compile(rf"(?:\b{_WORD}|^(?:over)?all)\W*$|^{_WORD}(?: for | ?[(:-])", re.IGNORECASE)  # "North total"
_BEGINS_SO = re.compile(rf"\W*{_WORD}\b", re.IGNORECASE)  # "Total assets", but also "Total Wine"
_NO_NAME = re.compile(rf"(?:grand |sub-? ?){_WORD}\W*|{_WORD}(?::| for .*)", re.IGNORECASE)  # no company is called so
_AVERAGE = re.compile(r"(?:average|avg|mean|median|durchschnitt|mittelwert|moyenne|promedio)\W*", re.IGNORECASE)
_UNSAVED_SUM = re.compile(r"=(?:SUM|SUBTOTAL)\(", re.IGNORECASE)


def find_totals(rows: Sequence[list[str]], mark: str) -> tuple[set[int], set[int], set[int]]:
    """The positions of the rows that are totals, of those that may be, and of all that are named like one.

    `mark` is the decimal mark of a column that can be read with either.
    """
    last = next((index for index in reversed(range(len(rows))) if len(rows[index]) > 1), 0)  # above any footer
    # Between the rows, one with a date is a transaction, whatever the shop is called.
    named = {index for index, row in enumerate(rows) if _is_named(row)}
    shops = {i for i in named if i != last and _is_dated(rows[i]) and not any(map(_NO_NAME.fullmatch, rows[i]))}
    named -= shops
    suspects = {i for i in named if i == last or any(map(_LABEL.search, rows[i])) or _holes(rows[i], rows[i - 1])}
    nameless = (index for index, row in enumerate(rows) if not (_words(row) or _is_dated(row)))
    if last >= 2 and not _words(rows[last]) and next(nameless, None) == last:  # it alone has no name
        suspects.add(last)
    fewest = min((_filled(rows[index]) for index in range(last + 1) if named and index not in suspects), default=0)
    proven: set[int] = set()
    unclear: set[int] = set()

    @functools.cache
    def column(place: int) -> tuple[dict[int, float], float]:
        """Its numbers by row, and the largest of those in ordinary rows."""
        cells = {index: row[place] for index, row in enumerate(rows) if place < len(row)}
        ways = ({i: n[0] for i in cells if (n := read_number(cells[i], way))} for way in sorted(".,", key=mark.__ne__))
        numbers = max(ways, key=len)
        return numbers, max((abs(numbers[index]) for index in numbers.keys() - suspects), default=math.inf)

    def figures(index: int, places: list[int], group: range) -> list[tuple[float, list[float], float]]:
        """Each number of a row, with those that it would add up, and the largest in its column."""
        ordinary = [row for row in group if row not in proven and row not in unclear]
        found = [each for each in map(column, places) if index in each[0]]
        return [(numbers[index], [numbers[i] for i in ordinary if i in numbers], top) for numbers, top in found]

    starts = [0]  # where each group begins
    full = next((row for row in rows if _filled(row) > 1), [])  # less the cells that an ordinary row has lacked
    for index, row in enumerate(rows):
        closes = max(2, last - _CLOSING_ROWS) <= index <= last <= _REPORT_ROWS and not _is_dated(row)
        holes = _holes(row, full)
        is_odd = index < _REPORT_ROWS if index in shops else holes and not _is_dated(row)
        if not (index in suspects or is_odd or closes or holes):
            continue
        left, right = _places(row)
        # A total closes its group, the last few groups or the whole table; or it heads the table.
        groups = [range(start, index) for start in starts[: -_GROUPS - 1 : -1] + [0] * (index == last)]
        groups = groups if index else [range(1, len(rows))]
        if index not in suspects:
            found = figures(index, right, range(index)) if closes else []
            may_follow = index - 1 in proven | unclear or any(map(_AVERAGE.fullmatch, row))
            # A total may have another name: two numbers often add up to a third, but three seldom.
            sums_up = found and all(_is_summary(*f[:2]) for f in found) and (may_follow or _adds_up(row, found, 3))
            parts = 2 if _words(row) else 1
            if sums_up or (is_odd and any(_adds_up(row, figures(index, right, group), parts) for group in groups)):
                unclear.add(index)
                starts.append(index + 1)
            else:
                full = ["" if place in holes else cell for place, cell in enumerate(full)]
            continue
        is_unlike = index in named and (_filled(row) < fewest or any(map(_NO_NAME.fullmatch, row)))
        standing = (_stands_out(*each) for group in groups for each in figures(index, right or left, group))
        if adds_up := any(_adds_up(row, figures(index, right, group)) for group in groups):
            # Left of its label, a total has at most a date or its group's name. "A-3,Total,100" may be an order.
            label = next((place for place, cell in enumerate(row) if _is_named([cell])), 0)
            own = set(row[:label]).difference(rows[index - 1 if index else min(1, last)])
            (proven if all(is_missing(cell) or kind_of(cell) == "date" for cell in own) else unclear).add(index)
        elif (right and is_unlike) or any(standing):
            unclear.add(index)
        starts = [*starts, index + 1] if adds_up else [starts[-1], index + 1]
    # The last total closes the table. With figures below it, its own may be a row's that happens to be their sum.
    if (final := max(proven, default=0)) and any(any(map(is_value, row[1:])) for row in rows[final + 1 : last + 1]):
        unclear = unclear or {final}
    return proven, unclear, named


def _places(cells: list[str]) -> tuple[list[int], list[int]]:
    """Where a row has values: left of its name, where a rank or a year may only number it, and right of it."""
    name = next(map(cells.index, _words(cells)), -1)
    places = [place for place, cell in enumerate(cells) if is_value(cell)]
    return [place for place in places if place < name], [place for place in places if place > name]


def _adds_up(cells: list[str], figures: list[tuple[float, list[float], float]], fewest: int = 1) -> bool:
    """Whether one of a row's figures is a sum of so many parts, and any that is no sum may be an average."""
    rest = [(number, parts) for number, parts, _ in figures if not _is_sum(number, parts)]
    has_sum = any(_is_sum(number, parts) and sum(map(bool, parts)) >= fewest for number, parts, _ in figures)
    has_sum = has_sum or (fewest == 1 and any(map(_UNSAVED_SUM.match, cells)))
    return has_sum and all(min(parts, default=0) <= number <= max(parts, default=0) for number, parts in rest)


def _is_sum(number: float, parts: list[float]) -> bool:
    rounding = 0.005 * (len(parts) + 1) if any(part % 1 for part in parts) else 0  # each is shown to the cent
    tolerance = min(rounding, abs(number) / 200 + 1e-9)
    return any(parts) and math.isclose(number, math.fsum(parts), rel_tol=1e-12, abs_tol=tolerance)


def _is_summary(number: float, parts: list[float]) -> bool:
    rounding = 0.51 / 10 ** len(str(number).partition(".")[2].rstrip("0"))
    ways = (statistics.fmean, statistics.median, min, max, len)
    return _is_sum(number, parts) or (bool(parts) and any(abs(way(parts) - number) < rounding for way in ways))


def _stands_out(number: float, parts: list[float], largest: float) -> bool:
    """Among gains and losses any figure could be the sum. Half the sum is that of groups that have their own totals."""
    is_near = len(parts) > 1 and any(parts) and math.isclose(number, math.fsum(parts), rel_tol=_NEAR)
    is_half = len(parts) > 3 and _is_sum(2 * number, parts)
    return is_near or is_half or min(parts, default=0) < 0 < max(parts) or abs(number) > _LARGE * largest


def _filled(cells: list[str]) -> int:
    return sum(not is_missing(cell) for cell in cells)


def _holes(cells: list[str], other: list[str]) -> list[int]:
    """Where a row lacks what tells another one apart: its first cell, a word or a date."""
    lacking = (place for place, cell in enumerate(cells[: len(other)]) if is_missing(cell))
    return [p for p in lacking if not is_missing(other[p]) and (not p or kind_of(other[p]) != "number")]


def _words(cells: list[str]) -> list[str]:
    return [cell for cell in cells if not (is_missing(cell) or cell.startswith("=") or is_value(cell))]


def _is_named(cells: list[str]) -> bool:
    if not _ANYWHERE.search(" ".join(cells).lower()):  # most rows
        return False
    return any(_BEGINS_SO.match(cell) or _LABEL.search(cell) for cell in cells if len(cell) < 60)


def _is_dated(cells: list[str]) -> bool:
    return "date" in map(kind_of, cells)
