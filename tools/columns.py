"""The type of a column of text. It changes only if no value changes meaning, and every assumption is told."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from planner_core.core.errors import ConfigError
from planner_core.tools.cells import ORDERS, Code, is_missing, is_value, read_date, read_number

_BOOLEANS = {"true": True, "false": False}
_CODE = re.compile(r"(?=.*\d)[\w.,/:+-]+")  # such as 85123A: its column holds ids, not amounts
_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")
_VERSION = re.compile(r"\d+(\.(0|[1-9]\d?))?")
_LIST = re.compile(r"\d+(,\d+)?")
_NO_UNITS = re.compile(r"\D*[-–][.,]\d")  # half a franc is -.50 where twelve are 12.-
_VERSION_OR_CODE = re.compile(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d|\d\d-\d\d-\d\d")
_LONG_WHOLE = re.compile(r"\D*(?:\d{16}|\d{1,3}(?:[, ]\d{3}){5})")
_OFFSET = re.compile(r":\d\d.*[+-](?!00:?00)\d\d(:?\d\d)?$")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|[eyt]|ust|t?ember|ober)?"
# The shapes of text that spells a date or an amount. Ids such as INV-9 and 12A, names and addresses have none of them.
_YEAR_LAST = rf"(?i)(?:[^\W\d]+[.,]? )?(?:{_MONTH}\W+\d|[\d:]+\s?[ap]\.?m\b"  # Jan-26; Monday, January 5; 9:30 AM
_YEAR_LAST += r"|Q?[0-3]?\d[a-z]{0,2}\W+(de )?(\w+\W+)?(de )?(19|20)\d\d(?!\d)"  # 5. März 2026; 9/2025; Q1 2026
_YEAR_LAST += r"|\d\d?\W+[^\W\d]{3,4}\W+\d\d\b|\d\d?(\W\d\d?){2},? +\d\d?[:.]\d\d)"  # 5-Okt-26; 3/14/26 9:30
_LARGEST_FIRST = r"\d{4}[年년]|([\d\W]{10}\s)?-?\d+:\d\d(:\d\d)?(?![:\d])"  # 2026年1月; 9:30
_LARGEST_FIRST += (
    r"|\W*\d[\d.,' ]*(?!(?<=\d)[A-JLN-Z]$|[A-ZÀ-Þ][a-zß-ÿ]{3})[^\d\s.,'-][^\d\s]{0,9}$"  # 9 kg; 9M; not 9A
)
_LARGEST_FIRST += r"|\D{0,4}\d+(,\d{3})*[.,]\d+\D{0,4}$"  # RM900.00; 1.2K
_NUMBERS_CURE = "Write numbers as 1234.5, or pass decimal='.' or ',' (--decimal)."
_DATES_CURE = "Write dates as 2026-12-31, or pass day_first=True or False (--dates dmy or mdy)."

Ways = dict[Any, dict[str, Any]]  # for each way in which every cell of a column can be read, the values that it gives


@dataclass(frozen=True)
class Spelling:
    """How the caller says that files are written. None stands for unknown."""

    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    header: int | Mapping[str, int] | None = None
    totals: bool | None = None
    keeps_quoted: bool = False  # what JSON has in quotes stays text

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ConfigError(f"decimal must be '.' or ',', got {self.decimal!r}.")
        lines = self.header.values() if isinstance(self.header, Mapping) else [self.header]
        if not all(line is None or (type(line) is int and line > 0) for line in lines):
            raise ConfigError(f"header must be a line number from 1, or a dict of them by table, got {self.header!r}.")


@dataclass
class Column:
    """`doubts` tell what was assumed. `unread` is text, such as "about 5", that stays among numbers or dates."""

    name: str
    cells: list[Any]
    kind: str = ""  # its type in SQL, once it is loaded
    note: str = ""  # what the values alone do not say, such as their unit
    doubts: list[str] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)
    is_numeric: bool = False  # it is known to hold no text
    stayed_text: bool = False  # though it spells numbers or dates, which are then out of order
    repeats: bool = False  # it has a merged cell's number in each row beside that cell


class ColumnReader:
    """Gives the columns of one table their types. Those that can be read in only one way settle the others.

    `usual` is the decimal mark that the file's format implies: a point, if commas separate the cells. `place` says
    where the row at a position is in the file.
    """

    def __init__(self, given: Spelling, columns: list[Column], usual: str | None, place: Callable[[int], str]) -> None:
        self._given, self._usual, self._place = given, usual, place
        marks: set[str] = set()
        orders: set[str] = set()
        for cells in map(_present, columns):
            ways = {} if all(map(str.isdigit, cells)) else _readings(read_number, ".,", cells)
            marks.update(ways if len(ways) == 1 and not self._stays_text(ways) else ())
            orders.update(days if len(days := _readings(read_date, ORDERS, cells)) == 1 else ())
        self._point_is_shown = "." in marks
        self._decimal = given.decimal or "".join(marks | {usual or ""})  # two ways together name none
        self._order = "".join(orders) if given.day_first is None else "dmy" if given.day_first else "m.d.y"

    def read(self, column: Column) -> None:
        """A column has a type if most of its cells have it, and the others are words."""
        cells = _present(column)
        values, remarks = self._typed(column, cells), []
        sample = [cell for cell in column.cells[:1_000] if not is_missing(cell)] if values is None else []
        if sample and sum(map(is_value, sample)) * 2 >= len(sample):
            remarks = [cell for cell in cells if not (is_value(cell) or _CODE.fullmatch(cell))]
            values = self._typed(column, sorted(set(cells).difference(remarks)))
            is_codes = all(map(str.isalnum, sample)) and len(set(map(len, filter(str.isdigit, sample)))) < 2
            if values is None and not is_codes:  # only numbers of one length are in order as text
                odd = min(set(cells).difference(remarks), key=lambda cell: (is_value(cell), -len(cell), cell))
                values = f"it has mixed formats, such as {odd!r:.40}"
        shaped = (re.match(_YEAR_LAST, cell) or re.match(_LARGEST_FIRST, cell) for cell in sample)
        if values is None and sum(map(bool, shaped)) * 2 > len(sample):
            layouts = {re.sub(r"\d", "0", cell): cell for cell in cells if re.search(r"\d", cell)}
            if len(layouts) > 1 or re.match(f"{_YEAR_LAST}|[-−(]", min(layouts.values())):
                values = f"as text, amounts, dates and times such as {min(layouts.values())!r:.40} are not in order"
        if isinstance(values, str):
            column.unread, column.doubts, column.stayed_text = set(cells), [f"stayed text: {values}"], True
        if not isinstance(values, dict):
            column.cells = [str(cell) or None for cell in column.cells]
            return
        if markers := sorted(set(column.cells).difference(cells, [""])):
            column.doubts.append(f"{', '.join(map(repr, markers))} was read as NULL")
        if remarks:
            column.unread = set(remarks)
            column.doubts.append(f"cells such as {remarks[0]!r:.40} stayed text")
        column.cells = [cell if cell in column.unread else values.get(cell) for cell in column.cells]

    def _typed(self, column: Column, cells: list[str]) -> dict[str, Any] | str | None:
        """Each cell's value, all of one type; or why they have to stay text, though they look like such values."""
        if cells and all(cell.lower() in _BOOLEANS for cell in cells):
            column.note = column.note or "1 is true"
            return {cell: _BOOLEANS[cell.lower()] for cell in cells}
        if ways := _readings(read_number, ".,", cells):
            return self._stays_text(ways) or self._numbers(column, ways)
        if not (ways := _readings(read_date, [*ORDERS, *["m.d.y"] * (self._given.day_first is False)], cells)):
            return None
        if self._given.day_first is None and (code := next(filter(_VERSION_OR_CODE.fullmatch, cells), None)):
            return f"{code!r} may be a version or a code. If it is a date, pass day_first=True"
        dates, unclear = self._choose(column, ways, self._order, _DATES_CURE)
        if far := next((c for c, date in dates.items() if "2040" <= date < "2069" and date[:4] not in c), None):
            return f"the century of {far!r} is not clear. Write years with four digits"
        shown = unclear if self._given.day_first is None else None
        if shown := shown or next((cell for cell, date in dates.items() if date[:4] not in cell), None):  # a short year
            column.doubts.append(f"{shown!r} was read as {dates[shown]}, and the others likewise")
        if any(map(_OFFSET.search, dates)):
            column.doubts.append("times were converted to UTC")
        return dates

    def _numbers(self, column: Column, ways: Ways) -> dict[str, Any] | str:
        read, unclear = self._choose(column, ways, self._decimal, _NUMBERS_CURE)
        numbers = {cell: number for cell, (number, _) in read.items()}
        units = {unit for _, unit in read.values() if unit}
        if len(units) > 1:
            return f"it mixes {' and '.join(sorted(units))}"
        if units == {"%"} and any(number and not unit for number, unit in read.values()):  # is 0.5 a half?
            return "it mixes percentages and plain numbers"
        # Beside a fraction they all become floats, which hold about 16 digits.
        if float in map(type, numbers.values()) and (long := next(filter(_LONG_WHOLE.match, numbers), None)):
            return f"{long} would lose digits"
        if self._usual and "." not in ways:  # a comma stands for the point
            unclear = next((cell for cell in numbers if "," in cell), None)
        if unclear and not (self._given.decimal or (self._usual and self._point_is_shown and "," not in unclear)):
            told = f"{unclear!r} was read as {numbers[unclear]}, and the others likewise; decimal= changes that"
            column.doubts.append(told)
        column.note = column.note or "".join(units).removeprefix("¤")
        return numbers

    def _choose(self, column: Column, ways: Ways, known: Any, cure: str) -> tuple[dict[str, Any], str | None]:
        """The values in the known way, and a cell that another way would read differently."""
        chosen = ways.get(known) or next(iter(ways.values()))
        others = [values for values in ways.values() if values is not chosen]
        unclear = next((cell for other in others for cell in chosen if other[cell] != chosen[cell]), None)
        if unclear and known not in ways:
            place = self._place(column.cells.index(unclear))
            raise ConfigError(f"{place}, column '{column.name}': {unclear!r} can be read in two ways. {cure}")
        return chosen, unclear

    def _stays_text(self, ways: Ways) -> str | None:
        """Why cells that spell numbers may be something else: versions, or lists such as "2,2"."""
        cells = next(iter(ways.values()))
        if any(re.search(r"\d[.,][-–—]", c) for c in cells) and (c := next(filter(_NO_UNITS.match, cells), None)):
            return f"the dash in {c!r} may be a minus or a zero. Write the zero"
        codes = [] if self._given.decimal else [cell for cell in cells if isinstance(cell, Code)]
        # A few text cells among numbers are numbers, unless two would become one, or the point may part thousands.
        is_few = 2 * len(codes) <= len(cells)
        lost = (c for c in codes if re.search(r"\.\d*0$", c) and (not is_few or c[:-1] in cells or c[-4:-3] == "."))
        if code := next(lost, None):
            return f"{code!r} is saved as text, and a number would lose its last zero. If it is one, pass decimal='.'"
        if self._given.decimal != "." and all(map(_VERSION.fullmatch, cells)):
            short = {cell[:-1] for cell in cells if cell[-2:-1] == "." and cell[-1] != "0"}
            if version := next((cell for cell in cells if cell[:-2] in short and cell.endswith(".10")), None):
                return f"{version!r} may be a version. If it is a number, pass decimal='.'"
        are_lists = all(map(_LIST.fullmatch, cells)) and any(cell.isdigit() and cell != "0" for cell in cells)
        if "." not in ways and (self._given.decimal or self._usual) == "." and are_lists:
            stray = next((cell for cell in cells if "," in cell), "")
            return f"the comma in {stray!r} may not be a decimal mark. If it is, pass decimal=','"
        return None


def _present(column: Column) -> list[str]:
    return [cell for cell in dict.fromkeys(column.cells) if not is_missing(cell)]


def _readings(read: Callable[[str, Any], Any], ways: Iterable[Any], cells: list[str]) -> Ways:
    if all(map(_ADDRESS.fullmatch, cells)):  # IP addresses look like thousands
        return {}
    found = {way: list(itertools.takewhile(bool, (read(cell, way) for cell in cells))) for way in ways}
    return {way: dict(zip(cells, values, strict=True)) for way, values in found.items() if len(values) == len(cells)}
