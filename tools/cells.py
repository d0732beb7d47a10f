"""The number or date in a cell of text, as people write them."""

import datetime
import re

_MISSING = {"na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "nil", "\\n", "-", "--", "–", "—", "?", "."}
_LONGEST_NUMBER = 60
_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
MONEY = r"(?:US|[ACRS]|AU|CA|HK|NZ)?\$|[€£¥₹₩₽₺₪₴₫₱฿]|USD|EUR|GBP|CHF|Kč|zł|(?:kr|Rs)\.?|円"
MONEY += "|AUD|BRL|CAD|CNY|CZK|DKK|HKD|HUF|INR|JPY|MXN|NOK|NZD|PLN|SEK|SGD|ZAR|¤[^\\d]+"  # ¤ stands before any other
# Groups: a sign, a currency, a sign, the digits, a unit, a minus.
_AMOUNT = re.compile(
    rf"([-+]?) *(?:({MONEY}) *)?([-+]?) *([\d.,][\d.,' ]*?(?:[eE][+-]?\d+)?) ?(%|{MONEY})?(-?)", re.ASCII
)
_BARE_DASH = {"$-", "£-", "€-", "-€"}  # how an accountant's format shows nothing
_BRACKETED = re.compile(rf"({MONEY})? *\((.+)\)")  # an accountant's minus
_NOT_AN_AMOUNT = re.compile(r"\+[\d ]{8,}|\d+E\d+")  # a telephone number, or a code such as 12E3
_GUARD = re.compile(r"^'(?=[-+])")  # with which an export keeps a sign from starting a formula
_NO_CENTS = re.compile(r"(?<=\d[.,])[-—]{1,2}")  # a price of 12,- is twelve, and not minus twelve
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SIGNS = str.maketrans("−–’\xa0\u202f\u2009", "--'   ") | _FULL_WIDTH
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
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d.*)?")
ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "january february march april may june july august september october november december"


class Code(str):
    """Such as 1.10, where the file says that it is text."""


def saved_as_text(cell: str) -> str:
    return Code(cell) if re.fullmatch(r"\d+(\.\d+)?", cell) else cell


def kind_of(cell: str) -> str:
    """What a cell holds, in any spelling: "year", "number", "date" or "text"."""
    if cell.isdigit():
        return "year" if len(cell) == 4 and cell.startswith(("19", "20")) else "number"
    if read_number(cell, ".") or read_number(cell, ","):
        return "number"
    return "date" if any(read_date(cell, order) for order in ORDERS) else "text"


def is_value(cell: str) -> bool:
    return kind_of(cell) != "text"


def is_missing(cell: str) -> bool:
    return not cell or cell.lower() in _MISSING or cell.replace(" ", "") in _BARE_DASH


def read_number(cell: str, mark: str) -> tuple[int | float, str] | None:
    """A number and its unit. Telephone numbers, and codes with leading zeros or too many digits, are not numbers."""
    if len(cell) > _LONGEST_NUMBER:
        return None
    if (plain := _PLAIN.fullmatch(cell)) and (not plain[1] or mark == "."):  # most cells, so spare them the rest
        return (float(cell) if plain[1] else int(cell)), ""
    text = _NO_CENTS.sub("00", _GUARD.sub("", cell.translate(_SIGNS)))
    if bracketed := _BRACKETED.fullmatch(text):
        text = f"-{bracketed[1] or ''}{bracketed[2].strip()}"
    amount = None if _NOT_AN_AMOUNT.fullmatch(text) else _AMOUNT.fullmatch(text)
    digits = amount and _DIGITS[mark].fullmatch(amount[4])
    if not amount or not digits or len(sign := amount[1] + amount[3] + amount[6]) > 1:
        return None
    whole, unit = re.sub(r"\D", "", digits[1]), amount[2] or amount[5] or ""
    if digits[2] is None and digits[3] is None:
        return (int(sign + whole), unit) if len(whole) < 19 else None
    return float(f"{sign}{whole}.{digits[2] or 0}{digits[3] or ''}"), unit


def read_date(cell: str, order: str) -> str | None:
    """A date in the form that SQLite sorts and computes with. A time that has an offset is given in UTC.

    The order counts only where the spelling leaves it open: with dots, the day is first, except in "m.d.y".
    """
    if not (found := _DATE.fullmatch(" ".join(cell.split()))):
        return None
    first, separator, second, third, hour, minute, seconds, fraction, half, zone = found.groups()
    if second.isalpha() or first.isalpha() or (separator == "." and order != "m.d.y"):
        order = "mdy" if first.isalpha() else "dmy"
    elif separator == " " and len(first) < 4 > len(third):  # three numbers
        return None
    if first.isdigit() and (len(first) == 4 or (order == "ymd" and separator == "-" and len(first + third) == 4)):
        year, month, day = first, second, third
    elif len(third) in (2, 4) and order != "ymd":
        year, month, day = (third, second, first) if order == "dmy" else (third, first, second)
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
