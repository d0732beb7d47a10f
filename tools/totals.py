"""Rows that only add up other rows, and so would be counted twice. No row is dropped on a guess.

A row is left out if both its name and its figures prove it a total. If they suggest one more than chance explains, it
is unclear, and the caller has to say. The less its name says, the more its figures must. Any other row is data.
"""

import functools
import itertools
import math
import re
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence

from planner_core.tools.cells import is_missing, is_value, kind_of, read_number

_REPORT_ROWS = 2_000  # adding up a longer table only to look for a total with an ordinary name would slow every load
_GROUPS = 13  # a year's total closes twelve months
_CLOSING_ROWS = 6  # a total, and below it an average, a count and the like
_WORDS = "total[set]?|totaal|summe|summa|suma|sum|somme|gesamt(?:summe)?|insgesamt"
_WORDS += "|(?:gesamt|teil)?ergebnis|zwischensumme|celkem|razem|yhteensä|összesen|합계|итого|всего|[合总總小][計计]"
_WORD = rf"(?:grand |sub-? ?)?(?:{_WORDS})"
_ANYWHERE = re.compile(rf"{_WORDS}|all")
_NAME = re.compile(rf"^\W*{_WORD}\b|(?:\b{_WORD}|^(?:over)?all)\W*$", re.IGNORECASE)  # "North total", "Total Wine"
_BARE_NAME = re.compile(rf"\W*(?:{_WORD}|(?:over)?all)(?:\W*|\W*\(.*)", re.IGNORECASE)  # "Total (2 items)"
_NO_COMPANY = re.compile(rf"(?:grand |sub-? ?){_WORD}\W*|{_WORD}(?::| for .*)", re.IGNORECASE)
_AVERAGE = re.compile(r"(?:average|avg|mean|median|durchschnitt|mittelwert|moyenne|promedio)\W*", re.IGNORECASE)
_UNSAVED_SUM = re.compile(r"=(?:SUM|SUBTOTAL)\(", re.IGNORECASE)

Figures = dict[int, float]  # a row's numbers by place


class _Group:
    """Some rows of data: for each place, the sum of their figures and how many there are."""

    def __init__(self) -> None:
        self.sums, self.counts = defaultdict[int, float](float), defaultdict[int, int](int)

    def add(self, figures: Figures) -> None:
        for place, number in figures.items():
            self.sums[place] += number
            self.counts[place] += bool(number)

    def has_sum(self, place: int, number: float) -> bool:
        total = self.sums[place]
        rounding = 0.005 * (self.counts[place] + 1) if number % 1 or total % 1 else 0  # each is shown to the cent
        return math.isclose(number, total, rel_tol=1e-12, abs_tol=min(rounding, abs(number) / 200 + 1e-6))


class Totals:
    """The positions of the rows that are `named` like totals, that are `proven` to be, and that are `unclear`.

    `mark` is the decimal mark of a column that can be read with either.
    """

    def __init__(self, rows: Sequence[list[str]], mark: str) -> None:
        self._rows, self.named = rows, {index: name for index, row in enumerate(rows) if (name := _name(row))}
        self._last = next((i for i in reversed(range(len(rows))) if any(map(_is_figure, rows[i][1:]))), len(rows) - 1)
        # What sets a row apart is a total's name, or cells that it leaves empty.
        filled = [frozenset(place for place, cell in enumerate(row) if not is_missing(cell)) for row in rows]
        full = max(filled, key=len, default=frozenset())
        looks = {i: (self.named.get(i), cells) for i, cells in enumerate(filled) if i in self.named or cells != full}
        always = full.intersection(*(cells for i, cells in enumerate(filled) if i not in self.named and rows[i][1:]))
        odd = (i for i, name in self.named.items() if always - filled[i] or _NO_COMPANY.fullmatch(name))
        self._unlike = {index for index in odd if any(map(_is_figure, rows[index][1:]))}  # data cannot look so
        self._figures = _figures(rows, mark) if looks or len(rows) <= _REPORT_ROWS else []
        unusual = self.named.keys() | (looks.keys() & {0, self._last})
        usual = [figures for index, figures in enumerate(self._figures) if index not in unusual]
        self._largest = functools.cache(lambda place: max((abs(each.get(place, 0)) for each in usual), default=0))
        # A rent or a day's hours comes again and again, and so is often the sum of the one row before it.
        unnamed = {index: tuple(self._figures[index].values()) for index in looks.keys() - self.named}
        repeats = Counter(unnamed.values())
        self._repeated = {index for index, figures in unnamed.items() if repeats[figures] > 2}
        found = self._suspects(looks)
        # Rows that look alike are judged together: a shop named Total, or one with no memo, adds up now and then.
        alike, hits = Counter(looks.values()), Counter(looks[index] for index in found.keys() & looks)
        closing = self._last in self.named and looks[self._last]  # it wins a tie
        if chance := {look for look in hits if 2 * hits[look] + (look == closing) <= alike[look]}:
            found = self._suspects({index for index in looks if looks[index] not in chance})
        self.unclear = {index for index in found if not self._is_proven(index, found)}
        if not self.unclear and 0 < max(found, default=0) < self._last:  # totals leave no row out
            self.unclear = {max(found)}
        self.proven = found.keys() - self.unclear
        like_the_first = {index for index in looks if looks[index] == looks.get(0) and index not in self.named}
        self.unclear |= (self._headings(self.named) | self._headings(like_the_first)) - self.proven

    def _headings(self, alike: Collection[int]) -> set[int]:
        """Those of some rows that add up the rows below them, if several do, and they are the most."""
        counts, below = {}, _Group()
        for index in reversed(range(len(self._figures) if alike else 0)):
            if index in alike:
                counts[index], below = self._added_up(index, below), _Group()
            else:
                below.add(self._figures[index])
        found = {index for index, count in counts.items() if count}
        return found if 2 * len(found) > max(2, len(alike)) else set()

    def _suspects(self, apart: Collection[int]) -> dict[int, int]:
        """The rows that may be totals, each with how many rows it adds up exactly."""
        found: dict[int, int] = {}
        # A total closes the table, the rows since the last one that is named so, or the last few groups.
        whole, below_first, since_named, groups = _Group(), _Group(), _Group(), deque[_Group](maxlen=_GROUPS)
        for index, figures in enumerate(self._figures):
            closed = [whole, since_named, *groups] + [below_first] * (index > 0 and 0 in apart)
            if index and (index in apart or index >= self._last - _CLOSING_ROWS):
                count = max(self._added_up(index, group) for group in closed)
                if self._is_suspect(index, count, closed, index in apart) or self._is_summary(index, found):
                    found[index] = count
                    groups.append(_Group())
            for group in closed if index not in found else ():
                group.add(figures)
            since_named = _Group() if index in self.named else since_named
        if 0 in apart and self._is_suspect(0, count := self._added_up(0, below_first), [below_first], True):
            found[0] = count  # it heads the table
        return found

    def _is_suspect(self, index: int, count: int, groups: list[_Group], is_apart: bool) -> bool:
        is_named = is_apart and index in self.named
        is_near = (is_named or index in (0, self._last)) and any(self._is_near(index, group) for group in groups)
        if index in self._unlike or ((count or is_near) and is_apart and (is_named or not _words(self._own(index)))):
            return True
        # With a name of its own, it takes a sum of several rows, and more digits than chance would get right.
        sizes = ((len(f"{abs(n):g}"), is_apart or abs(n) >= self._largest(p)) for p, n in self._figures[index].items())
        return count >= (2 if is_apart else 3) and any(digits > (1 if is_odd else 2) for digits, is_odd in sizes)

    def _added_up(self, index: int, group: _Group) -> int:
        """How many rows a row adds up. Beside the sum of several, other figures may be averages."""
        figures = self._figures[index]
        if not (sums := {place for place, number in figures.items() if group.has_sum(place, number)}):
            return 2 if any(map(_UNSAVED_SUM.match, self._rows[index])) else 0
        count, others = max(group.counts[place] for place in sums), figures.keys() - sums
        if count == 1 and index in self._repeated:
            return 0
        is_rare = count > 1 and any(abs(figures[place]) > 9 for place in sums)
        may_be_averages = all(abs(figures[place]) <= self._largest(place) for place in others)
        are_few = index in self.named or len(others) <= len(sums)
        return count if not others or (is_rare and may_be_averages and are_few) else 0

    def _is_near(self, index: int, group: _Group) -> bool:
        """Whether a row's figures are about the sums. A grand total may also cover rows that are not shown, or half."""
        near = 0
        for place, number in self._figures[index].items():
            total, count, largest = group.sums[place], group.counts[place], self._largest(place)
            if index in (0, self._last):
                is_near = abs(number - total) < max(abs(total), largest) / 10 and (count > 1 or len(self._rows) == 2)
                near += is_near or (count > 3 and group.has_sum(place, 2 * number)) or abs(number) > 1.5 * largest > 0
            else:
                near += count > 1 and abs(number - total) < abs(total) / 20
        return near > (0 if index in self.named else len(self._figures[index]) / 2)

    def _is_summary(self, index: int, found: dict[int, int]) -> bool:
        """Whether one of the last rows is an average, or a count or the like below the last total."""
        follows = index - 1 in found and index > max(self.named, default=0)
        if index < self._last - _CLOSING_ROWS or not (follows or any(map(_AVERAGE.fullmatch, self._rows[index]))):
            return False
        data, own = [self._figures[i] for i in range(index) if i not in found], self._figures[index]
        return bool(own) and all(_sums_up(own[p], [each[p] for each in data if p in each]) for p in own)

    def _is_proven(self, index: int, found: dict[int, int]) -> bool:
        row, name = self._rows[index], self.named.get(index, "")
        # Left of its name, a total has at most a date or its group's name. "A-3,Total,100" may be an order.
        left = set(row[: row.index(name) if name else 1]).intersection(self._own(index))
        if not found[index] or any(not is_missing(cell) and (not name or kind_of(cell) != "date") for cell in left):
            return False
        if not name:
            return index == self._last and not _words(row) and found[index] * len(self._figures[index]) > 2
        # A row as full as the others may be a shop's or a person's, and equal amounts are common.
        is_plain = _BARE_NAME.fullmatch(name) or any(found[i] and self.named.get(i, name) != name for i in found)
        return index in self._unlike or bool(is_plain and "date" not in map(kind_of, row) and max(found.values()) > 1)

    def _own(self, index: int) -> list[str]:
        return [cell for cell in self._rows[index] if cell not in self._rows[index - 1 if index else self._last]]


def _figures(rows: Sequence[list[str]], mark: str) -> list[Figures]:
    """Each row's numbers, less a rank or a year left of its name, and a percentage beside an amount."""
    marks, columns = ".," if mark == "." else ",.", []
    for cells in map(set, itertools.zip_longest(*rows, fillvalue="")):
        columns.append(max(({c: n[0] for c in cells if (n := read_number(c, mark))} for mark in marks), key=len))
    found = []
    for row in rows:
        numbers = {place: columns[place][cell] for place, cell in enumerate(row) if cell in columns[place]}
        name = next((place for place, cell in enumerate(row) if place not in numbers and cell[:1].isalpha()), -1)
        found.append({p: n for p, n in numbers.items() if p > name and "%" not in row[p]} or numbers)
    return found


def _sums_up(number: float, parts: list[float]) -> bool:
    rounding = 0.51 / 10 ** len(str(number).partition(".")[2].rstrip("0"))
    ways = (math.fsum, statistics.fmean, statistics.median, min, max, len)
    return bool(parts) and any(abs(way(parts) - number) < rounding for way in ways)


def _is_figure(cell: str) -> bool:
    return cell.startswith("=") or is_value(cell)


def _words(cells: list[str]) -> list[str]:
    return [cell for cell in cells if not (is_missing(cell) or _is_figure(cell))]


def _name(cells: list[str]) -> str | None:
    """The cell that names a row like a total."""
    if not _ANYWHERE.search(" ".join(cells).lower()):  # most rows
        return None
    return next((cell for cell in cells if len(cell) < 60 and _NAME.search(cell)), None)
