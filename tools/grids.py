"""Finding the table in a CSV file or a sheet: its separator, its header, and the rows that are data."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from planner_core.context.files import FilePath
from planner_core.core.errors import ConfigError
from planner_core.core.values import shorten
from planner_core.tools.cells import is_missing, is_value, kind_of, saved_as_text
from planner_core.tools.totals import Totals

_SAMPLE = 200
_SAMPLE_CHARS = 100_000
_MAX_TITLE_ROWS = 12
# What stands where a number should: an error, a formula, a number with a remark, or a word that says it is missing.
_NOT_A_NAME = re.compile(r"#[A-Z/]|=|\W*\d+\W|(-?inf|unknown|pending|tb[acd])$", re.IGNORECASE)
_AS_FORMULA = re.compile(r'\A="([^"]*)"\Z')  # with which an export keeps Excel from dropping the zeros of 007
_PADDING = " \t\n\xa0\u200b\u200e\u200f"


class Row(NamedTuple):
    line: int
    cells: list[str]  # trimmed, and without the empty ones at the end
    width: int  # with those
    is_sentence: bool = False  # it has a space after each comma
    gap: int = 0  # how many empty rows are above it

    @property
    def is_remark(self) -> bool:
        """A lone cell, a short comment, or a detail such as `Exported:,2026-01-31`."""
        filled = len(self.cells) - self.cells.count("")
        if filled < 2 or (filled == 2 and self.cells[0].startswith("# ")):
            return True
        return self.cells[0].endswith(":") and not self.cells[1].endswith(":")

    @property
    def has_values(self) -> bool:
        """Years that follow each other are names."""
        values = [cell for cell in self.cells if is_value(cell)]
        years = [int(cell) for cell in values if kind_of(cell) == "year"]
        is_run = len(values) == len(years) > 1 and all(abs(b - a) == 1 for a, b in itertools.pairwise(years))
        return bool(values) and not is_run

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_csv(text: str, path: FilePath) -> tuple[list[Row], str]:
    """The rows, and the separator of their cells."""
    if declared := re.match(r'"?sep=(.)"?.*', text):  # Excel's hint
        text = text[declared.end() :]
    separator = declared[1] if declared else max("\t;,|", key=lambda candidate: _fit(text, candidate))
    return list(_rows(text, separator if declared or _fit(text, separator)[0] else ",", path)), separator


def find_grid(
    rows: list[Row], path: FilePath, header: int | None, totals: bool | None, mark: str
) -> tuple[list[str], list[Row], list[str]]:
    """The column names, the rows of data, and what was assumed or left out. The options are those of `tables`."""
    start = _header(rows, path) if header is None else next((i for i, r in enumerate(rows) if r.line == header), None)
    if start is None:
        raise ConfigError(f"'{path}' has no column names at line {header!r}. Give header= a line number from 1.")
    if not header and _is_data(rows[start], rows[start + 1 : start + 20]):
        raise ConfigError(f"'{path}' has no header: line {rows[start].line} holds data. Add one, or pass header=.")
    top, end = rows[start], _footnotes(rows, start)
    names, body = _names(rows[: start + 1]), [row for row in rows[start + 1 : end] if row.cells != top.cells]
    warnings = []
    comes_again = any(name and row.at(column) == name for row in body[:20] for column, name in enumerate(top.cells))
    if (top.has_values or comes_again) and not header:
        warnings.append(f"line {top.line} was read as column names, though it holds values")
    if len(body) > 1 and _is_units(body[0], body[1]):
        warnings.append(f"line {body[0].line} was read as the columns' units")
        names = [" ".join(pair).strip() for pair in itertools.zip_longest(names, body.pop(0).cells, fillvalue="")]
    if wide := next((row for row in body if len(row.cells) > len(top.cells) and row.width != top.width), None):
        fault = f"{len(wide.cells)} cells at line {wide.line}, and its header (line {top.line}) has {len(top.cells)}"
        raise ConfigError(f"'{path}' has {fault}. Give one table, name each column, quote cells with a separator.")
    found = Totals([row.cells for row in body] if totals is not False else [], mark)
    proven, unclear, named = found.proven, found.unclear, {index for index, name in found.named.items() if name}
    if totals:
        proven |= unclear | (named & {len(body) - 1})
    elif unclear:
        row, cure = body[min(unclear)], "Pass totals=True to leave it out, or totals=False if every row is data"
        raise ConfigError(f"'{path}', line {row.line}: '{_listed([row])}' may be a total of other rows. {cure}.")
    if kept := [body[index] for index in sorted(named - proven)]:
        warnings.append(f"kept as data, as nothing proves it a total (see totals=): {_listed(kept)}")
    if left_out := sorted(rows[:start] + rows[end:] + [body[index] for index in proven]):
        warnings.append(f"not read as data: {_listed(left_out)}")
    names += [""] * (max((len(row.cells) for row in body), default=0) - len(names))
    return names, [row for index, row in enumerate(body) if index not in proven], warnings


def trimmed(raw: Iterable[str]) -> list[str]:
    cells = [cell.strip(_PADDING) for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _listed(rows: Iterable[Row]) -> str:
    texts = [" ".join(row.cells).replace("\n", " ") for row in rows]
    return shorten(" / ".join(text if len(text) < 60 else f"{text[:50]}..." for text in texts), 400)


def _rows(text: str, separator: str, path: FilePath) -> Iterator[Row]:
    padded = re.sub(rf'(?<=[^"]") +(?=[{re.escape(separator)}]|\n|$)', "", text) if '" ' in text else text
    reader = csv.reader(io.StringIO(padded), delimiter=separator, skipinitialspace=True, strict=True)
    line, gap, typed, is_guarded = 1, 0, set(text[:_SAMPLE_CHARS].split("\n")), '="' in text
    try:
        for raw in reader:
            if cells := trimmed([_AS_FORMULA.sub(r"\1", cell) for cell in raw] if is_guarded else raw):
                cells = [saved_as_text(cell) if is_guarded and f'="{cell}"' in raw else cell for cell in cells]
                yield Row(line, cells, len(raw), ", ".join(raw) in typed, gap)
            line, gap = reader.line_num + 1, 0 if cells else gap + 1
    except csv.Error as error:
        cure = "Close each quote, and double a quote within quotes"
        raise ConfigError(f"'{path}' is not valid CSV at line {line}: {error}. {cure}.") from None


def _fit(text: str, separator: str) -> tuple[int, bool, int]:
    """How many of the first rows a separator splits alike, whether cells are unlikely to hold it so, and how wide."""
    try:
        reader = csv.reader(io.StringIO(text[:_SAMPLE_CHARS]), delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in itertools.islice(reader, _SAMPLE) if row)
    except csv.Error:
        return 0, False, 0
    count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    is_sure = separator in "\t;" and not widths[1] and bool(re.search(f"{separator}[^\n{separator}]", text))
    return (count, is_sure, width) if count * 4 >= widths.total() else (0, False, 0)


def _header(rows: list[Row], path: FilePath) -> int:
    """The first row that is as wide as the data, unless it is plainly a note above the names."""
    widths = Counter(len(row.cells) for row in rows[:_SAMPLE] if not row.is_remark)
    if not widths:  # a single column, whose title stands apart
        return int(len(rows) > 2 and rows[1].gap > rows[2].gap and not rows[1].has_values)
    usual = max(widths, key=lambda width: (widths[width] * width, width))
    # The first column may have no name: pandas writes its index so.
    wide = ((index, row) for index, row in enumerate(rows) if len(row.cells) >= usual)
    start = next(index for index, row in wide if not row.is_remark or (usual == 2 and not row.cells[0]))
    if sum(not row.is_remark for row in rows[:start]) > _MAX_TITLE_ROWS:  # they are a table of their own
        raise _unclear(path, rows[0], rows[start])
    top = rows[start : start + 20]
    if start and not rows[start - 1].is_remark and not top[0].gap:  # names, or a note?
        if _is_data(top[0], top[1:]):
            start -= 1
        elif not any(row.has_values for row in top):
            raise _unclear(path, rows[start - 1], top[0])
    # In a list of one column, a cell that holds the separator looks like a header, and the cells above it like titles.
    if start and len(rows[start - 1].cells) == 1 and top[0].gap <= rows[start - 1].gap:
        below = [len(row.cells) for row in rows[start + 1 : _footnotes(rows, start)]]
        if (start > 2 or top[0].is_sentence or min(below, default=1) == 1) and not any(r.has_values for r in top[1:]):
            raise _unclear(path, rows[0], top[0])
    return start + _notes(rows[start : start + 20], path)


def _notes(rows: list[Row], path: FilePath) -> int:
    """How many of these rows are notes, though as wide as a header. They are above the names, which are above data."""
    for count, (names, below) in enumerate(itertools.pairwise(rows[:_MAX_TITLE_ROWS])):
        if not count or names.has_values or (_is_units(names, below) and not names.gap):
            continue
        notes, is_apart = rows[:count], names.gap > (0 if rows[count - 1].is_sentence else below.gap)
        # A note leaves a column unnamed, holds a value, or is a sentence.
        unlike_names = all(
            note.has_values
            or note.is_sentence > names.is_sentence
            or any(name and not note.at(column) for column, name in enumerate(names.cells) if column)
            for note in notes
        )
        if any(_is_data(note, rows[count + 1 :]) for note in notes):
            break
        if not _names_values(names, rows[count + 1 :]):
            if is_apart and unlike_names and not below.has_values:
                return count
        elif sum(note.has_values for note in notes) > 1:  # they may be a table of their own
            raise _unclear(path, notes[0], names)
        elif unlike_names or names.gap > below.gap:
            return count
        elif count == 1:
            raise _unclear(path, notes[0], names)
    return 0


def _unclear(path: FilePath, upper: Row, lower: Row) -> ConfigError:
    places = " or ".join(f"at line {row.line} ('{_listed([row])}')" for row in (upper, lower))
    return ConfigError(f"'{path}' may have its column names {places}. Pass header={upper.line} or header={lower.line}.")


def _names_values(names: Row, below: list[Row]) -> bool:
    """Whether a word stands on a number or a date, and no cell comes again in its column."""
    named = [(column, name) for column, name in enumerate(names.cells) if not is_missing(name)]
    if any(row.at(column) == name for row in below if row.cells != names.cells for column, name in named):
        return False
    return any(is_value(below[0].at(column)) and not _NOT_A_NAME.match(name) for column, name in named)


def _names(rows: list[Row]) -> list[str]:
    """The last row's cells. One that is empty or repeated takes the name of its group, from the rows just above."""
    names = rows[-1].cells
    for lower, upper in itertools.pairwise(reversed(rows)):
        counts = Counter(names)
        if lower.gap or upper.is_remark:
            break
        groups = [next(filter(None, upper.cells[column::-1]), "") for column in range(len(names))]
        names = [
            name if name and counts[name] == 1 else f"{group} {name}".strip()
            for name, group in zip(names, groups, strict=True)
        ]
    return list(names)


def _footnotes(rows: list[Row], start: int) -> int:
    """Where they begin: lone cells of words at the end, below an empty row or marked as notes."""
    end = len(rows)
    for index in range(len(rows) - 1, start, -1):
        row = rows[index]
        if len(rows[start].cells) == 1 or not row.is_remark or is_value("".join(row.cells)):
            break
        if row.gap > rows[start + 1].gap or re.match(r"[#*(]|\w+: ", row.cells[0]):
            end = index
    return end


def _is_data(first: Row, below: list[Row]) -> bool:
    """Whether each column of numbers or dates begins with one of its kind. Years and 1, 2, 3 do name columns."""
    if not (below := [row for row in below if row.cells != first.cells] or below):  # joined files repeat their header
        return "date" in map(kind_of, first.cells)
    alike, columns = {}, list(itertools.zip_longest(first.cells, *(row.cells for row in below), fillvalue=""))
    for name, *cells in columns:
        kinds = {kind_of(cell) for cell in cells if not is_missing(cell)}
        if (shape := _shape(name)) and {shape} == {_shape(cell) for cell in cells if not is_missing(cell)}:
            return True
        if kinds and "text" not in kinds and not is_missing(name):  # a debit's row has no credit
            alike[name] = kind_of(name) in kinds
        elif not kinds and kind_of(name) == "number" and not name.isdigit():  # the only credit among debits
            alike[name] = True
    counts = any(list(alike) == [str(n + start) for n in range(len(alike))] for start in (0, 1))
    numbered = counts and (len(alike) > 2 or not first.cells[0])
    if not alike:  # only words: each after the first comes again. A column that is ticked with its name has holes.
        return all(name in cells and all(cells) for name, *cells in columns[1:] or columns)
    return all(alike.values()) and not numbered


def _shape(cell: str) -> str:
    """What a date, a mail address or a code such as `INV-17` shares with its like, whose column it never names."""
    if (kind := kind_of(cell)) != "text":
        return kind if kind == "date" else ""
    shape = re.sub(r"\d+", "#", "@" if re.fullmatch(r"[^@\s]+@\S+\.\w+", cell) else cell)
    return "" if shape == cell else shape


def _is_units(first: Row, second: Row) -> bool:
    """A row such as `,kg,(EUR)`: no values, words only above values, and the first column empty or in brackets."""
    words = [(cell, below) for cell, below in zip(first.cells, second.cells, strict=False) if cell]
    is_unit = all(cell[0] in "([" or (len(cell) < 9 and is_value(below)) for cell, below in words)
    return is_unit and first.cells[0][:1] in "([" and not first.has_values
