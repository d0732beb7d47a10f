"""The type of a column of text. It changes only if no value changes meaning, and every assumption is told."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from planner_core.context.files import check_encoding
from planner_core.core.errors import ConfigError
from planner_core.tools.cells import ORDERS, is_missing, is_value, read_date, read_number

_BOOLEANS = {"true": True, "false": False}
_CODE = re.compile(r"(?=.*\d)[\w.,/:+-]+")  # such as 85123A: its column holds ids, not amounts
_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")
_VERSION = re.compile(r"\d+(\.(0|[1-9]\d?))?")
_LIST = re.compile(r"\d+(,\d+)?")
_DOTTED_VERSION = re.compile(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d")
_LONG_WHOLE = re.compile(r"\D*(?:\d{16}|\d{1,3}(?:[, ]\d{3}){5})")
_LONG_FRACTION = re.compile(r"[1-9](?:[.,]?\d){17}")
_SERIAL_DAYS = range(25_569, 73_051)  # 1970 to 2099, as spreadsheets count days
_OFFSET = re.compile(r":\d\d.*[+-](?!00:?00)\d\d(:?\d\d)?$")
_DECIMAL = "decimal='.' or ',' (--decimal)"
_DAY_FIRST = "day_first=True or False (--dates dmy or mdy)"


class AmbiguousError(ValueError):
    """A column can be read in two ways. The arguments are a cell that shows it, and the cure."""


@dataclass(frozen=True)
class Spelling:
    """How the caller says that files are written. None stands for unknown."""

    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    header: int | Mapping[str, int] | None = None
    totals: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ConfigError(f"decimal must be '.' or ',', got {self.decimal!r}.")
        lines = (
            self.header.values() if isinstance(self.header, Mapping) else [1 if self.header is None else self.header]
        )
        if not all(type(line) is int and line > 0 for line in lines):
            raise ConfigError(f"header must be a line number from 1, or a dict of them by table, got {self.header!r}.")
        check_encoding(self.encoding)


@dataclass
class Column:
    """The value of each distinct cell. One that is `unread`, such as "about 5" among numbers, stays as it was."""

    values: dict[str, Any]
    unit: str = ""
    doubts: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


class ColumnReader:
    """Reads the columns of one table. Those that can be read in only one way settle the others.

    `usual` is the decimal mark that the file's format implies: a point, if commas separate the cells.
    """

    def __init__(self, given: Spelling, columns: Iterable[Collection[str]], usual: str | None) -> None:
        self._given, self._usual = given, usual
        marks: set[str] = set()
        orders: set[str] = set()
        for cells in map(_present, columns):
            ways = {} if all(map(str.isdigit, cells)) else _readings(read_number, ".,", cells)
            marks.update(ways if len(ways) == 1 and not self._stays_text(ways) else ())
            orders.update(days if len(days := _readings(read_date, ORDERS, cells)) == 1 else ())
        self._point_is_shown = "." in marks
        self._decimal = given.decimal or _only(marks | {usual} if usual else marks)
        self._order = _only(orders) if given.day_first is None else "dmy" if given.day_first else "mdy"

    def read(self, name: str, column: Collection[str]) -> Column:
        """A column has a type if most of its cells have it, and the others are words."""
        cells = _present(column)
        found, remarks = self._typed(name, cells), []
        sample = [cell for cell in list(column)[:1_000] if not is_missing(cell)] if found is None else []
        if sample and sum(map(is_value, sample)) * 2 >= len(sample):
            remarks = [cell for cell in cells if not (is_value(cell) or _CODE.fullmatch(cell))]
            found = self._typed(name, sorted(set(cells).difference(remarks)))
            if found is None and not all(map(str.isalnum, sample)):
                found = "it has mixed formats"
        if not isinstance(found, Column):
            texts = {cell: cell or None for cell in column}
            return Column(texts, doubts=[f"stayed text: {found}"], unread=cells) if found else Column(texts)
        blanks = set(column).difference(cells)
        found.values.update(dict.fromkeys(blanks) | {cell: cell for cell in remarks})
        if markers := sorted(blanks - {""}):
            found.doubts.append(f"{', '.join(map(repr, markers))} was read as NULL")
        if remarks:
            found.unread = remarks
            found.doubts.append(f"cells such as {remarks[0]!r:.40} stayed text")
        return found

    def _typed(self, name: str, cells: list[str]) -> Column | str | None:
        """The cells as values of one type; or why they have to stay text, though they look like such values."""
        if cells and all(cell.lower() in _BOOLEANS for cell in cells):
            return Column({cell: _BOOLEANS[cell.lower()] for cell in cells}, "1 is true")
        if ways := _readings(read_number, ".,", cells):
            return self._stays_text(ways) or self._numbers(name, ways)
        if not (ways := _readings(read_date, ORDERS, cells)):
            return None
        if self._given.day_first is None and (version := next(filter(_DOTTED_VERSION.fullmatch, cells), None)):
            return f"{version!r} may be a version. If it is a date, pass day_first=True"
        dates, unclear = _choose(ways, self._order, f"Write dates as 2026-12-31, or pass {_DAY_FIRST}.")
        shown = unclear if self._given.day_first is None else None
        shown = shown or next((cell for cell, date in dates.items() if date[:4] not in cell), None)  # a short year
        zones = ["times were converted to UTC"] if any(map(_OFFSET.search, dates)) else []
        return Column(dates, doubts=_read_as(shown, dates) + zones)

    def _numbers(self, name: str, ways: dict[Any, dict[str, Any]]) -> Column | str:
        read, unclear = _choose(ways, self._decimal, f"Write numbers as 1234.5, or pass {_DECIMAL}.")
        numbers = {cell: number for cell, (number, _) in read.items()}
        units = {unit for _, unit in read.values() if unit}
        if len(units) > 1:
            return f"it mixes {' and '.join(sorted(units))}"
        if units == {"%"} and any(number and not unit for number, unit in read.values()):  # is 0.5 a half?
            return "it mixes percentages and plain numbers"
        if float in map(type, numbers.values()):  # they all become floats, which hold about 16 digits
            longest = [cell for cell in numbers if len(cell) > 15]
            if long := next(filter(_LONG_WHOLE.match, longest), None):
                return f"{long} would lose digits"
            if long := next(filter(_LONG_FRACTION.search, longest), None):
                return Column(numbers, "".join(units), [f"{long} was rounded, and its like"])
        if self._usual and "." not in ways:  # a comma stands for the point
            unclear = next((cell for cell in numbers if "," in cell), None)
        is_settled = self._given.decimal or (self._usual and self._point_is_shown and "," not in (unclear or ""))
        doubts = [] if is_settled else _read_as(unclear, numbers, "; decimal= changes that")
        if re.search("date|day|due", name) and all(int(number) in _SERIAL_DAYS for number in numbers.values()):
            doubts.append(f"if these are a spreadsheet's day numbers, the date is date({name} + 2415018.5)")
        return Column(numbers, "".join(units), doubts)

    def _stays_text(self, ways: dict[Any, dict[str, Any]]) -> str | None:
        """Why cells that spell numbers may be something else: versions, or lists such as "2,2"."""
        cells = next(iter(ways.values()))
        if self._given.decimal != "." and all(map(_VERSION.fullmatch, cells)):
            short = {cell[:-1] for cell in cells if cell[-2:-1] == "." and cell[-1] != "0"}
            if version := next((cell for cell in cells if cell[:-2] in short and cell[-1] == "0"), None):
                return f"{version!r} may be a version. If it is a number, pass decimal='.'"
        are_lists = all(map(_LIST.fullmatch, cells)) and any(cell.isdigit() and cell != "0" for cell in cells)
        if "." not in ways and (self._given.decimal or self._usual) == "." and are_lists:
            stray = next((cell for cell in cells if "," in cell), "")
            return f"the comma in {stray!r} may not be a decimal mark. If it is, pass decimal=','"
        return None


def _only(found: set[Any]) -> Any:
    return found.pop() if len(found) == 1 else None


def _read_as(cell: str | None, values: dict[str, Any], cure: str = "") -> list[str]:
    return [f"{cell!r} was read as {values[cell]}, and the others likewise{cure}"] if cell else []


def _present(column: Collection[str]) -> list[str]:
    return [cell for cell in dict.fromkeys(column) if not is_missing(cell)]


def _readings(read: Callable[[str, Any], Any], ways: Iterable[Any], cells: list[str]) -> dict[Any, dict[str, Any]]:
    """For each way in which every cell can be read, the values that it gives."""
    if all(map(_ADDRESS.fullmatch, cells)):  # IP addresses look like thousands
        return {}
    found = {}
    for way in ways:
        values = {}
        for cell in cells:
            if (value := read(cell, way)) is None:
                break
            values[cell] = value
        else:
            found[way] = values
    return found


def _choose(ways: dict[Any, dict[str, Any]], known: Any, cure: str) -> tuple[dict[str, Any], str | None]:
    """The values in the known way, and a cell that another way would read differently."""
    chosen = ways.get(known) or next(iter(ways.values()))
    others = [values for values in ways.values() if values is not chosen]
    unclear = next((cell for other in others for cell in chosen if other[cell] != chosen[cell]), None)
    if unclear and known not in ways:
        raise AmbiguousError(unclear, cure)
    return chosen, unclear
