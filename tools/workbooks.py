"""The sheets of an Excel workbook as rows of text, from which a table is read as from a CSV file."""

import datetime
import functools
import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from planner_core.context.files import FilePath, tidy
from planner_core.core.errors import ConfigError, describe, require
from planner_core.tools.cells import MONEY, read_number, saved_as_text
from planner_core.tools.grids import Row, trimmed

MAX_UNPACKED_BYTES = 100_000_000
MAX_CELLS = 20_000_000  # calamine makes every cell up to the furthest one that holds something

_NOT_SHOWN = re.compile(r'"[^"]*"|[\\_*].|\[.*?\]')  # a format's own text, padding and colors
_BUILT_IN = {"9": "0%", "10": "0.00%"} | dict.fromkeys(map(str, (2, 4, 7, 8, 11, 39, 40, 43, 44)), "0.00")
_WITH_A_WORD = re.compile(r"^(?=.*(?:,##0|\.0))(?:([^\W\d]+)[#0,. ]+|[#0,.]+0 *([^\W\d]+)\.?)$")  # an amount: #,##0 Ft
_RECALCULATE = "Open the file in a spreadsheet program, recalculate it and save it"


class Repeat(str):
    """The number of a merged cell, in a row below its first."""


def read_sheets(data: bytes, path: FilePath, left_out: list[str]) -> list[tuple[str, list[Row], list[str]]]:
    """Each sheet's title, rows and doubts. calamine gives the values, but neither their formats nor their formulas."""
    calamine = require("python_calamine", "xlsx")
    if not data.startswith(b"PK"):
        raise ConfigError(f"'{path}' has a password, or is in Excel's old format. Save it as .xlsx, with no password.")
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"unpacked, it is larger than the limit of {MAX_UNPACKED_BYTES / 1e6:g} MB")
        book, sheets = calamine.load_workbook(io.BytesIO(data)), []
        codes = _BUILT_IN | {f["numFmtId"]: f["formatCode"] for f in _find(archive, "styles.xml", "numFmt")}
        formats = [codes.get(style.get("numFmtId", ""), "") for style in _find(archive, "styles.xml", "cellXfs/{*}xf")]
        parts = {link["Id"]: link["Target"] for link in _find(archive, "workbook.xml.rels", "Relationship")}
        for sheet in _find(archive, "workbook.xml", "sheet"):
            link = next(value for name, value in sheet.items() if name.endswith("}id"))
            if sheet.get("state", "visible") == "visible":
                sheets.append((sheet["name"], *_sheet(book, sheet["name"], _part(archive, parts[link]), formats)))
            else:
                left_out.append(f"the hidden sheet '{sheet['name']}' was left out")
    except Exception as error:  # a damaged archive can raise anything
        cause = describe(error)
        raise ConfigError(f"'{path}' cannot be read as an Excel workbook ({cause}). Export it as CSV.") from None
    return [sheet for sheet in sheets if sheet[1]]


def _part(archive: zipfile.ZipFile, ending: str) -> ElementTree.Element:
    ending = ending.lower().lstrip("./")
    names = (name for name in archive.namelist() if name.lower().replace("\\", "/").endswith(ending))
    return ElementTree.fromstring(archive.read(name) if (name := next(names, None)) else "<absent/>")


def _find(archive: zipfile.ZipFile, part: str, tag: str) -> list[dict[str, str]]:
    return [element.attrib for element in _part(archive, part).iterfind(f".//{{*}}{tag}")]


def _cells(sheet: ElementTree.Element) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Those that hold something, with their row and column from 0. One with no address follows the one before it."""
    line = -1
    for row in sheet.iterfind("{*}sheetData/{*}row"):
        line, column = int(row.get("r", line + 2)) - 1, -1
        for cell in row:
            letters = reversed(cell.get("r", "").upper().rstrip("0123456789"))
            column = (sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters)) or column + 2) - 1
            if len(cell):
                yield line, column, cell


def _sheet(book: Any, title: str, written: ElementTree.Element, formats: list[str]) -> tuple[list[Row], list[str]]:
    if not (cells := list(_cells(written))):
        return [], []
    if (max(cell[0] for cell in cells) + 1) * (max(cell[1] for cell in cells) + 1) > MAX_CELLS:
        raise ValueError(f"'{title}' spans more than {MAX_CELLS:,} cells, to {cells[-1][2].get('r')}")
    sheet = book.get_sheet_by_name(title, load_merged_cells=True)
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    lines: dict[int, dict[int, str]] = {}
    results, warnings = {}, []
    for line, column, cell in cells:
        saved, formula, style = cell.findtext("{*}v"), cell.findtext("{*}f"), int(cell.get("s", 0))
        value = values[line][column] if line < len(values) and column < len(values[line]) else ""
        if formula is not None and cell.get("t") != "str":  # "str" is a saved result, even if it is ""
            results[cell.get("r")] = saved
            value = value if saved else f"={formula}"  # as text, so that it is never taken for an empty cell
        if isinstance(value, float) and saved and saved.isdigit():  # a float would lose a long one's last digits
            value = int(saved)
        if text := "".join(trimmed([_text(value, formats[style] if style < len(formats) else "")])):
            lines.setdefault(line, {})[column] = saved_as_text(text) if isinstance(value, str) else text
    if unsaved := [name for name, saved in results.items() if not saved]:
        warnings.append(f"formulas have no saved result, in {len(unsaved):,} cells from {unsaved[0]}. {_RECALCULATE}")
    elif set(results.values()) == {"0"}:  # what some libraries save for every formula
        warnings.append(f"every formula's saved result is 0. If that is wrong: {_RECALCULATE}")
    if any(row.get("hidden") in ("1", "true") for row in written.iterfind("{*}sheetData/{*}row")):
        warnings.append("hidden and filtered rows were read too")
    # A merged cell belongs to each row beside it. But a number to the right of a row's own cells is their amount.
    own = {line: max(texts) for line, texts in lines.items()}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if text := lines.get(top, {}).get(column, ""):
            is_number = isinstance(values[top][column], int | float) or any(read_number(text, mark) for mark in ".,")
            for line in range(top + 1, min(bottom + 1, len(values))):
                if line in own and (own[line] > column or not is_number):
                    lines[line][column] = Repeat(text) if is_number else text
                elif line in own:
                    warnings.append("a number that is merged over several rows is in the first of them alone")
    return list(_rows(lines)), list(dict.fromkeys(warnings))


def _rows(lines: dict[int, dict[int, str]]) -> Iterator[Row]:
    """Without the empty columns."""
    columns, above = sorted({column for texts in lines.values() for column in texts}), -1
    for line, texts in sorted(lines.items()):
        cells = [texts.get(column, "") for column in columns[: columns.index(max(texts)) + 1]]
        yield Row(line + 1, cells, len(columns), gap=line - above - 1)
        above = line


@functools.lru_cache(256)  # a sheet has many cells, and few formats
def _unit(shown_as: str) -> str:
    """The percent sign or the currency that a format shows. `[$€-407]` is a currency and a locale, and `_€` a space."""
    if named := re.search(r"\[\$([^-\]\d]+)", shown_as):
        return named[1] if re.fullmatch(MONEY, named[1]) else f"¤{named[1]}"
    money = re.search(MONEY, shown := re.sub(r'[_*].|\[.*?\]|[\\"]', "", shown_as))
    word = "".join(map("".join, _WITH_A_WORD.findall(shown.partition(";")[0])))
    return "%" if "%" in _NOT_SHOWN.sub("", shown_as) else money[0] if money else word and f"¤{word}"


def _text(value: Any, shown_as: str) -> str:
    match value:
        case bool() | str():
            return tidy(str(value)).replace("\r\n", "\n").replace("\r", "\n")
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        case int() if mask := re.match(r"(0[0#]+)(;|$)", re.sub(r'\\[-./ ]|"[-./ ]+"|[- ]', "", shown_as)):
            return str(value).zfill(len(mask[1]))  # such as a postal code, whose zeros only the format holds
        case int() | float():  # a fraction to the 15 digits that Excel shows
            value *= 100 if (unit := _unit(shown_as)) == "%" else 1
            number = str(value) if isinstance(value, int) else f"{value:.15g}"
            number += ".0" * (".0" in shown_as and number.lstrip("-").isdigit() and len(number) < 16)  # 7.00 / 2 is 3.5
            return number + "0" * bool(re.fullmatch(r"-?\d{1,3}\.\d{3}", number)) + unit  # 1.2340 is never thousands
    return str(getattr(value, "value", value)).removesuffix(" 00:00:00")  # an error, a date or a time
