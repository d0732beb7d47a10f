"""Rows that only add up other rows, and so would be counted twice.

A total shows two signs: it is named like one, and it adds up the rows above it. A row that shows both is left out,
unless that could be chance. One that shows a single sign is data if it is like the other rows. Any other row is
unclear, and the caller has to say.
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
_WORDS = "total[set]?|totaal|summe|summa|suma|sum|somme|gesamt(?:summe)?|insgesamt"
_WORDS += "|(?:gesamt|teil)?ergebnis|zwischensumme|celkem|razem|yhteensä|összesen|합계|итого|всего|[合总總小][計计]"
_WORD = rf"(?:grand |sub-? ?)?(?:{_WORDS})"
_ANYWHERE = re.compile(rf"{_WORDS}|all")
_NAME = re.compile(rf"^\W*{_WORD}\b|(?:\b{_WORD}|^(?:over)?all)\W*$", re.IGNORECASE)  # "North total", "Total Wine"
_BARE_NAME = re.compile(rf"\W*(?:{_WORD}|(?:over)?all)(?:\W*|\W*\(.*)", re.IGNORECASE)  # "Total (2 items)"
_NO_COMPANY = re.compile(rf"(?:grand |sub-? ?){_WORD}\W*|{_WORD}(?::| for .*)", re.IGNORECASE)
_AVERAGE = re.compile(r"(?:average|avg|mean|median|durchschnitt|mittelwert|moyenne|promedio)\W*", re.IGNORECASE)
_UNSAVED_SUM = re.compile(r"=(?:SUM|SUBTOTAL)\(", re.IGNORECASE)


class Totals:
    """The positions of the rows that are `named` like totals, that are `proven` to be, and that are `unclear`.

    `mark` is the decimal mark of a column that can be read with either.
    """

    def __init__(self, rows: Sequence[list[str]], mark: str) -> None:
        self._rows, self._mark, self._column = rows, mark, functools.cache(self._numbers)
        self._last = last = next((i for i in reversed(range(len(rows))) if len(rows[i]) > 1), 0)  # above any footer
        self.named = {index: name for index, row in enumerate(rows) if (name := _name(row))}
        nameless = (index for index, row in enumerate(rows) if not (_words(row) or _is_dated(row)))
        if last >= 2 and not _words(rows[last]) and next(nameless, None) == last:  # it alone has no name
            self.named[last] = ""
        self._sums: dict[int, int] = {}  # for each named row that adds up others: how many
        self.unclear: set[int] = set()
        lacks_a_name = last >= 2 and _holes(rows[0], rows[1]) and not _is_dated(rows[0])  # the first may be a total
        self._starts = [0, 1] if lacks_a_name else [0]  # where each group begins
        ordinary = (row for row in rows[self._starts[-1] :] if _filled(row) > 1 and not _name(row))
        self._usual = next(ordinary, [])  # less the cells that a row has lacked
        self._shops: set[str] = set()  # the names of transactions, some of which would add up by chance
        for index, row in enumerate(rows):
            holes, closes = _holes(row, self._usual), max(2, last - _CLOSING_ROWS) <= index <= last <= _REPORT_ROWS
            if index in self.named and (index == last or self.named[index] not in self._shops):
                self._judge_named(index)
            elif (holes or closes) and not _is_dated(row) and self._sums_up(index, 2 if holes else 3):
                self.unclear.add(index)
                self._starts.append(index + 1)
            elif holes and index:
                self._usual = ["" if place in holes else cell for place, cell in enumerate(self._usual)]
        # The first row may head the table, which shows only now that the subtotals are known.
        if 0 not in self._sums and (self._stands_out(0) if 0 in self.named else lacks_a_name and self._added_up(0) > 1):
            self.unclear.add(0)
        self.unclear |= self._may_be_chance()
        self.proven = self._sums.keys() - self.unclear

    def _judge_named(self, index: int) -> None:
        """Between the rows, one with a date is a transaction unless it adds up, whatever the shop is called."""
        is_dated = _is_dated(self._rows[index])
        if count := self._added_up(index):
            self._sums[index] = count
        elif self._is_unlike(index) or (not (is_dated and 0 < index < self._last) and self._stands_out(index)):
            self.unclear.add(index)
        elif is_dated:
            self._shops.add(self.named[index])
        self._starts = [*self._starts, index + 1] if count else [self._starts[-1], index + 1]

    def _sums_up(self, index: int, fewest: int) -> bool:
        """Whether a row with another name is a sum of so many rows, or an average or the like below the last total."""
        row, figures = self._rows[index], self._figures(index, range(index))
        follows = (index - 1 in self._sums or index - 1 in self.unclear) and index > max(self.named, default=0)
        is_beside = follows or any(map(_AVERAGE.fullmatch, row))
        is_summary = is_beside and bool(figures) and all(_is_summary(number, parts) for number, parts, _ in figures)
        return is_summary or self._added_up(index) >= (fewest if _words(row) else 1)

    def _added_up(self, index: int) -> int:
        """How many rows a row adds up, if any: one of its figures is their sum, and each other may be an average."""
        counts = [0]
        for figures in (self._figures(index, group) for group in self._groups(index)):
            others = [(number, parts) for number, parts, _ in figures if not _is_sum(number, parts)]
            if all(min(parts, default=0) <= number <= max(parts, default=0) for number, parts in others):
                counts += [sum(map(bool, parts)) for number, parts, _ in figures if _is_sum(number, parts)]
                counts += [2 for cell in self._rows[index] if _UNSAVED_SUM.match(cell)]
        return max(counts)

    def _may_be_chance(self) -> set[int]:
        """The rows that are named and add up, and yet may be data."""
        rows, doubted = self._rows, set()
        has_real_sum = any(count > 1 for count in self._sums.values())  # equal amounts are common
        for index in self._sums:
            row, name = rows[index], self.named[index]
            may_be_shop = _is_dated(row) and (0 < index < self._last or name in self._shops)
            may_be_person = len(self._sums) == 1 and not _BARE_NAME.fullmatch(name)  # "Kim Sum"
            is_plain = has_real_sum and not (may_be_shop or may_be_person)
            # Left of its name, a total has at most a date or its group's name. "A-3,Total,100" may be an order.
            own = set(row[: row.index(name) if name else 0]).difference(rows[index - 1 if index else self._last])
            if _words([*own]) or "number" in map(kind_of, own) or not (is_plain or not name or self._is_unlike(index)):
                doubted.add(index)
        # The last total closes the table, unless it heads it.
        final = max(self._sums, default=0)
        is_followed = final and any(any(map(is_value, row[1:])) for row in rows[final + 1 : self._last + 1])
        return doubted | {final} if is_followed and not self.unclear else doubted

    def _is_unlike(self, index: int) -> bool:
        """Whether a named row has figures, and fewer cells than usual or a name that no company has."""
        row = self._rows[index]
        is_odd = _filled(row) < _filled(self._usual) or any(map(_NO_COMPANY.fullmatch, row))
        return is_odd and bool(self.named[index]) and any(is_value(cell) or cell[:1] == "=" for cell in row[1:])

    def _stands_out(self, index: int) -> bool:
        """Among gains and losses any figure could be the sum. Half the sum is that of groups that have their own."""
        return any(
            (len(parts) > 1 and any(parts) and math.isclose(number, math.fsum(parts), rel_tol=_NEAR))
            or (len(parts) > 3 and _is_sum(2 * number, parts))
            or (index == self._last and min(parts, default=0) < 0 < max(parts))
            or abs(number) > _LARGE * largest
            for group in self._groups(index)
            for number, parts, largest in self._figures(index, group)
        )

    def _groups(self, index: int) -> list[range]:
        """A total closes its group, the last few groups or the whole table; or it heads the table."""
        starts = {*self._starts[-_GROUPS:], 0 if index == self._last else self._starts[-1]}
        return [range(start, index) for start in starts] if index else [range(1, len(self._rows))]

    def _figures(self, index: int, group: range) -> list[tuple[float, list[float], float]]:
        """Each number of a row, with those that it would add up, and the largest in its column."""
        row = self._rows[index]
        name = next(map(row.index, _words(row)), -1)
        places = [place for place, cell in enumerate(row) if is_value(cell)]
        places = [place for place in places if place > name] or places  # not a rank or a year, left of it
        ordinary = [other for other in group if other not in self._sums and other not in self.unclear]
        return [
            (numbers[index], [numbers[other] for other in ordinary if other in numbers], largest)
            for numbers, largest in map(self._column, places)
            if index in numbers
        ]

    def _numbers(self, place: int) -> tuple[dict[int, float], float]:
        """A column's numbers by row, and the largest of those in ordinary rows."""
        cells = {index: row[place] for index, row in enumerate(self._rows) if place < len(row)}
        marks = ".," if self._mark == "." else ",."
        numbers = max(({i: n[0] for i in cells if (n := read_number(cells[i], mark))} for mark in marks), key=len)
        return numbers, max((abs(numbers[index]) for index in numbers.keys() - self.named), default=math.inf)


def _is_sum(number: float, parts: list[float]) -> bool:
    rounding = 0.005 * (len(parts) + 1) if any(part % 1 for part in parts) else 0  # each is shown to the cent
    tolerance = min(rounding, abs(number) / 200 + 1e-9)
    return any(parts) and math.isclose(number, math.fsum(parts), rel_tol=1e-12, abs_tol=tolerance)


def _is_summary(number: float, parts: list[float]) -> bool:
    rounding = 0.51 / 10 ** len(str(number).partition(".")[2].rstrip("0"))
    ways = (math.fsum, statistics.fmean, statistics.median, min, max, len)
    return bool(parts) and any(abs(way(parts) - number) < rounding for way in ways)


def _filled(cells: list[str]) -> int:
    return sum(not is_missing(cell) for cell in cells)


def _holes(cells: list[str], other: list[str]) -> list[int]:
    """Where a row lacks what tells another one apart: its first cell, a word or a date."""
    lacking = (place for place, cell in enumerate(cells[: len(other)]) if is_missing(cell))
    return [p for p in lacking if not is_missing(other[p]) and (not p or kind_of(other[p]) != "number")]


def _words(cells: list[str]) -> list[str]:
    return [cell for cell in cells if not (is_missing(cell) or cell.startswith("=") or is_value(cell))]


def _name(cells: list[str]) -> str | None:
    """The cell that names a row like a total."""
    if not _ANYWHERE.search(" ".join(cells).lower()):  # most rows
        return None
    return next((cell for cell in cells if len(cell) < 60 and _NAME.search(cell)), None)


def _is_dated(cells: list[str]) -> bool:
    return "date" in map(kind_of, cells)
