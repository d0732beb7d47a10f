"""The numbers and dates in a column of text. What can be read in two ways is never guessed."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

_MISSING = {"na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "nil", "\\n", "-", "--", "–", "—", "?", "."}
_BOOLEANS = {"true": 1, "false": 0}
_LONGEST_NUMBER = 60
_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_MONEY = r"[$€£¥₹]|USD|EUR|GBP|CHF"
# Groups: a minus, a currency, a minus, the digits, a unit, a minus.
_AMOUNT = re.compile(rf"(-?)(?:({_MONEY}) ?)?(-?)([\d.,][\d.,' ]*?(?:[eE][+-]?\d+)?) ?(%|{_MONEY})?(-?)", re.ASCII)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SIGNS = str.maketrans("−–’\xa0\u202f\u2009", "--'   ") | _FULL_WIDTH
_CODE = re.compile(r"(?=.*\d)[\w.,/:+-]+")  # such as 85123A: its column holds ids, not amounts
_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")
_SERIAL_DAYS = range(25_569, 73_051)  # 1970 to 2099, as spreadsheets count days
# For each decimal mark. Groups: the whole part with its thousands separators, the fraction, the exponent.
_DIGITS = {
    mark: re.compile(rf"(?=[{mark}]?\d)(0?|[1-9]\d*|{groups})(?:[{mark}](\d*))?([eE][+-]?\d{{1,2}})?", re.ASCII)
    for mark, groups in {
        ".": r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+|(?:'\d{3})+)|[1-9]\d?(?:,\d\d)+,\d{3}",
        ",": r"[1-9]\d{0,2}(?:(?:\.\d{3})+|(?: \d{3})+)",
    }.items()
}
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d\d?|[a-z]{3,9})(?:\2 ?|, )(\d{1,4})"
    r"(?:(?:T|,? )(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? ?([ap]m)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII | re.IGNORECASE,
)
_MONTHS = "january february march april may june july august september october november december"


class AmbiguousError(ValueError):
    """A column can be read in two ways. The arguments are a cell that shows it, and the cure."""


@dataclass(frozen=True)
class Spelling:
    """How a file writes numbers and dates. None stands for unknown."""

    decimal: str | None = None
    day_first: bool | None = None

    def learn(self, columns: Iterable[Collection[str]], usual_decimal: str | None) -> Spelling:
        """Fill in what is unknown from the columns that can be read in only one way."""
        marks = {usual_decimal} if usual_decimal else set()
        orders: set[bool] = set()
        for cells in map(_present, columns):
            if not all(map(str.isdigit, cells)):
                marks.update(ways if len(ways := _readings(_number, ".,", cells)) == 1 else ())
            orders.update(days if len(days := _readings(_date, (True, False), cells)) == 1 else ())
        decimal = marks.pop() if len(marks) == 1 else None
        day_first = orders.pop() if len(orders) == 1 else None
        return Spelling(self.decimal or decimal, day_first if self.day_first is None else self.day_first)

    def convert(self, name: str, column: Collection[str]) -> tuple[dict[str, Any], str]:
        """The value of each distinct cell, and a note on the column.

        Remarks among numbers or dates, such as "about 5" or "#DIV/0!", have no value and are left out.
        """
        cells = _present(column)
        blanks = dict.fromkeys(set(column).difference(cells))
        if found := self._values(name, cells):
            return blanks | found[0], found[1]
        sample = cells[:200]
        if sum(map(is_value, sample)) * 2 <= len(sample):
            return {cell: cell or None for cell in column}, ""
        if found := self._values(name, [cell for cell in cells if is_value(cell) or _CODE.fullmatch(cell)]):
            return blanks | found[0], found[1]
        return {cell: cell or None for cell in column}, "" if all(map(str.isalnum, sample)) else "mixed formats"

    def _values(self, name: str, cells: list[str]) -> tuple[dict[str, Any], str] | None:
        if cells and all(cell.lower() in _BOOLEANS for cell in cells):
            return {cell: _BOOLEANS[cell.lower()] for cell in cells}, "1 is true"
        if ways := _readings(_number, ".,", cells):
            read = _choose(ways, self.decimal, "Write numbers as 1234.5, or pass decimal='.' or ',' (--decimal)")
            numbers = {cell: number for cell, (number, _) in read.items()}
            if name.split("_")[-1] == "date" and all(int(number) in _SERIAL_DAYS for number in numbers.values()):
                return {cell: _serial_date(number) for cell, number in numbers.items()}, ""
            units = {unit for _, unit in read.values() if unit}
            return (numbers, "".join(units)) if len(units) < 2 else None
        if ways := _readings(_date, (True, False), cells):
            cure = "Write dates as 2026-12-31, or pass day_first=True or False (--dates dmy or mdy)"
            return _choose(ways, self.day_first, cure), ""
        return None


def kind_of(cell: str) -> str:
    """What a cell holds, in any spelling: "year", "number", "date" or "text"."""
    if cell.isdigit():
        return "year" if len(cell) == 4 and cell.startswith(("19", "20")) else "number"
    if _number(cell, ".") or _number(cell, ","):
        return "number"
    return "date" if _date(cell, True) or _date(cell, False) else "text"


def is_value(cell: str) -> bool:
    return kind_of(cell) != "text"


def is_missing(cell: str) -> bool:
    return not cell or cell.lower() in _MISSING


def _present(column: Collection[str]) -> list[str]:
    return [cell for cell in dict.fromkeys(column) if not is_missing(cell)]


def _readings(read: Any, ways: Iterable[Any], cells: list[str]) -> dict[Any, dict[str, Any]]:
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


def _choose(ways: dict[Any, dict[str, Any]], known: Any, cure: str) -> dict[str, Any]:
    if known in ways:
        return ways[known]
    first, *others = ways.values()
    for cell in first:
        if any(other[cell] != first[cell] for other in others):
            raise AmbiguousError(cell, cure)
    return first


def _number(cell: str, mark: str) -> tuple[int | float, str] | None:
    """A number and its unit. Codes with leading zeros, a plus sign or more digits than SQLite holds are not numbers."""
    if plain := _PLAIN.fullmatch(cell):  # most cells, so spare them the rest
        if not plain[1] or mark == ".":
            return (float(cell) if plain[1] else int(cell)), ""
    elif len(cell) > _LONGEST_NUMBER:
        return None
    text = cell.translate(_SIGNS)
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    amount = _AMOUNT.fullmatch(text if re.fullmatch(r"\+[\d ]{8,}", text) else text.removeprefix("+"))
    digits = amount and _DIGITS[mark].fullmatch(amount[4])
    if not amount or not digits or len(minus := amount[1] + amount[3] + amount[6]) > 1:
        return None
    whole, unit = re.sub(r"\D", "", digits[1]), amount[2] or amount[5] or ""
    if digits[2] is None and digits[3] is None:
        return (int(minus + whole), unit) if len(whole) < 19 else None
    return float(f"{minus}{whole}.{digits[2] or 0}{digits[3] or ''}"), unit


def _serial_date(days: float) -> str:
    moment = datetime.datetime(1899, 12, 30) + datetime.timedelta(seconds=round(days * 86_400))
    return str(moment).removesuffix(" 00:00:00")


def _date(cell: str, day_first: bool) -> str | None:
    """A date in the form that SQLite sorts and computes with. A time that has an offset is given in UTC."""
    if not (found := _DATE.fullmatch(cell)):
        return None
    first, separator, second, third, hour, minute, seconds, fraction, half, zone = found.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif len(third) == 4 or (len(third) == 2 and (separator == "/" or not (first + second).isdigit())):
        day_leads = first.isdigit() and (day_first or separator == "." or second.isalpha())
        year, month, day = (third, second, first) if day_leads else (third, first, second)
    else:
        return None
    if month.isalpha():
        month = next((n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(month.lower())), 0)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    try:
        date = datetime.date(century + int(year), int(month), int(day))
        if hour is None:
            return date.isoformat()
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        offset = zone if zone and zone[0] in "+-" else "Z"
        moment = datetime.datetime.fromisoformat(
            f"{date} {hours:02}:{minute}:{seconds or '00'}{fraction or ''}{offset}"
        )
        return str(moment.astimezone(datetime.UTC).replace(tzinfo=None))
    except (ValueError, OverflowError):
        return None
