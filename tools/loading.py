"""Tables from CSV, Excel and JSON files, rows in memory and data frames."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from planner_core.context.files import FilePath, decode, parse_json, read_bytes, tidy
from planner_core.core.conversions import distinct_names, table_rows
from planner_core.core.errors import ConfigError
from planner_core.core.values import Json, Object, as_text, shorten, to_value
from planner_core.tools.columns import Column, ColumnReader, Spelling
from planner_core.tools.grids import Row, find_grid, read_csv
from planner_core.tools.workbooks import Repeat, read_sheets

MAX_COLUMNS = 2_000  # SQLite's own limit
_REMARKS = ("errors", "warnings")  # lists of a service's answer that are not its rows


@dataclass
class Table:
    """`doubts` tell what was assumed or left out of the whole table."""

    name: str
    columns: list[Column]
    doubts: list[str] = field(default_factory=list)

    def warnings(self) -> list[str]:
        parts = [("", self.doubts), *((f", column '{column.name}'", column.doubts) for column in self.columns)]
        return [f"Table '{self.name}'{part}: {doubt}." for part, doubts in parts for doubt in doubts]


def read_rows(
    path: FilePath, *, table: str | None = None, warn: Callable[[str], object] = warnings.warn, **options: Any
) -> list[Object]:
    """The rows of a CSV, Excel or JSON file, read as by `tables` and with its options for files.

    `table` chooses among several sheets or lists. `warn` is told what was assumed or left out.
    """
    found = {each.name: each for each in from_file(path, None, Spelling(**options))}
    own = next(iter(found)) if len(found) == 1 else identifier(Path(path).stem, "data")
    faults = [f" Also, {doubt}." for doubt in next(iter(found.values())).doubts if "a sheet was left out" in doubt]
    may_be_the_row = any(c.name in ("id", "name") for name in found.keys() - {own} for c in found[name].columns)
    if not (chosen := found.get(table or own)) or (not table and (faults or may_be_the_row)):
        raise ConfigError(f"'{path}' holds the tables {', '.join(found)}. Choose one with table=.{''.join(faults)}")
    if merged := [column.name for column in chosen.columns[1:] if column.repeats]:  # the first is the rows' key
        raise ConfigError(f"'{path}': a merged number in '{merged[0]}' would count in each of its rows. Unmerge it.")
    for text in chosen.warnings():
        warn(text)
    return _by_row({column.name: column.cells for column in chosen.columns})


def from_file(path: FilePath, name: str | None, spelling: Spelling) -> list[Table]:
    data, name = read_bytes(path), name or identifier(Path(path).stem, "data")
    doubts: list[str] = []
    if Path(path).suffix.lower().startswith(".xls") and data.startswith((b"PK", b"\xd0\xcf")):
        tables = _from_workbook(data, path, name, spelling, doubts)
    else:
        text = tidy(decode(data, path, spelling.encoding, doubts.append))
        tables = _from_text(text, path, name, spelling) if text.strip() else []
    if not tables:
        raise ConfigError(f"'{path}' is empty. It needs column names, and data below them.")
    for table in tables:
        table.doubts += doubts
    return tables


def _from_text(text: str, path: FilePath, name: str, spelling: Spelling) -> list[Table]:
    suffix = Path(path).suffix.lower()
    if fenced := re.fullmatch(r"\s*```\w*(\n.*\n)```\s*", text, re.DOTALL):  # pasted from a chat or a README
        text = fenced[1]
    if suffix in (".jsonl", ".ndjson") or (suffix == ".json" and re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text)):
        value = [parse_json(line, path, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    elif suffix == ".json" or re.match(r'\s*(\[\s*)?\{\s*"', text):
        value = parse_json(text, path)
    elif re.match(r"\s*(<(!doctype|html|\?xml|table)|\{\\rtf)", text, re.IGNORECASE):
        raise ConfigError(f"'{path}' is HTML, XML or rich text, not a table. Export it as CSV or JSON.")
    else:
        rows, separator = read_csv(text, path)
        # Spreadsheets separate with something else than commas where the decimal mark is a comma.
        points = separator == "," or (separator != ";" and not re.search(r"\d,\d", text))
        return [_from_grid(rows, path, name, spelling, "." if points else None)] if rows else []
    tables, reading = [], None if spelling.keeps_quoted else spelling
    for part, records in _json_tables(value, name, path):
        columns = _by_column([dict(_leaves(row)) for row in records], path).items()
        tables.append(Table(part, _typed(columns, reading, ".", lambda index: f"'{path}', row {index + 1}")))
    return tables


def from_rows(name: str, rows: Any) -> Table:
    """A list of dicts, dataclasses or models, or a data frame. Names and types stay as they are."""
    if hasattr(type(rows), "to_frame"):  # a series; its labels become a column too
        rows = rows.to_frame(getattr(rows, "name", None) or "value")
        is_unnamed = hasattr(type(rows), "rename_axis") and rows.index.names == [None]
        if is_unnamed and rows.index.dtype.kind in "iu" and list(rows.index) != list(range(len(rows))):
            rows = rows.rename_axis("index")  # or whole numbers, such as years, would be taken for the rows' numbers
    if is_frame(rows):
        rows = table_rows(rows)  # as `to_value` does, but a Decimal is still one, and can stay a number
    try:
        records = [dict(map(_field, (row if isinstance(row, dict) else to_value(row)).items())) for row in rows]
    except (AttributeError, TypeError, ValueError) as error:
        cause = "its rows have no column names" if isinstance(error, AttributeError) else error
        raise ConfigError(f"Table '{name}' cannot be read: {cause}. Pass a list of dicts or a data frame.") from None
    return Table(name, [Column(*each) for each in _by_column(records, name).items()])


def is_frame(value: Any) -> bool:
    """A data frame, or a series: a frame of one column."""
    return hasattr(value, "columns") or hasattr(value, "to_frame")


def identifier(label: str, fallback: str) -> str:
    """A name that needs no quotes in SQL and no escapes in a reference: `Unit Price ($)` gives `unit_price`."""
    letters = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", label.lower()))
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in unicodedata.normalize("NFC", letters))
    name = "_".join(kept.split()) or fallback
    return f"_{name}" if name[0].isdigit() or name.startswith("sqlite_") else name


def _from_workbook(data: bytes, path: FilePath, name: str, spelling: Spelling, left_out: list[str]) -> list[Table]:
    """A sheet that is hidden or holds no table, such as a page of notes, is left out."""
    sheets = read_sheets(data, path, left_out)
    names = distinct_names(identifier(f"{name} {title}", name) if len(sheets) > 1 else name for title, *_ in sheets)
    tables = []
    for own, (title, rows, doubts) in zip(names, sheets, strict=True):
        try:
            tables.append(_from_grid(rows, f"{path}[{title}]", own, spelling, "."))
            tables[-1].doubts += doubts
        except ConfigError as error:
            if own == names[-1] and not tables:
                raise ConfigError(". ".join([*left_out, str(error)])) from None
            left_out.append(f"a sheet was left out: {str(error).removesuffix('.')}")
    return tables


def _from_grid(rows: list[Row], path: FilePath, name: str, spelling: Spelling, decimal: str | None) -> Table:
    header = spelling.header.get(name) if isinstance(spelling.header, Mapping) else spelling.header
    labels, rows, doubts = find_grid(rows, path, header, spelling.totals, spelling.decimal or decimal or ",")
    columns = [(label, [row.at(index) for row in rows]) for index, label in enumerate(labels)]
    columns = [(label, cells) for label, cells in columns if label or any(cells)]
    return Table(name, _typed(columns, spelling, decimal, lambda index: f"'{path}', line {rows[index].line}"), doubts)


def _typed(
    labelled: Collection[tuple[str, Any]], spelling: Spelling | None, decimal: str | None, place: Callable[[int], str]
) -> list[Column]:
    """Columns with plain names of their own, whose text has become numbers and dates if there is a `spelling`."""
    names = distinct_names(identifier(label, f"column_{number}") for number, (label, _) in enumerate(labelled, 1))
    columns, texts = [], []
    for name, (label, cells) in zip(names, labelled, strict=True):
        kinds = set(map(type, cells))
        columns.append(column := Column(name, cells, repeats=Repeat in kinds))
        if re.search(r"[%$€£¥₹°<>+]", label):  # the name has lost a unit or a sign
            column.note = shorten(" ".join(label.split()), 60)
        if spelling and any(issubclass(kind, str) for kind in kinds) and list not in kinds:
            column.cells = [cell if isinstance(cell, str) else "" if cell is None else str(cell) for cell in cells]
            texts.append(column)
    reader = ColumnReader(spelling or Spelling(), texts, decimal, place)
    for column in texts:
        reader.read(column)
    return columns


def _json_tables(value: Json, name: str, path: FilePath) -> list[tuple[str, list[Object]]]:
    if _is_rows(value) or value == []:
        return [(name, value)]
    if not value or not isinstance(value, dict):
        raise ConfigError(f"'{path}' holds no table. It needs a list of objects, one for each row.")
    are_flat = all(isinstance(item, dict) and not any(map(_is_rows, item.values())) for item in value.values())
    if all(isinstance(item, list) and not _is_rows(item) for item in value.values()):
        if len({len(cells) for cells in value.values()}) == 1:  # a list for each column
            return [(name, _by_row(value))]
    elif len(value) > 1 and are_flat and "data" not in value:  # an object for each row or column
        keys = dict.fromkeys(key for item in value.values() for key in item)
        if all(re.fullmatch(r"\d+|\d{4}-\d\d-\d\d.*", key) for key in keys):  # they label rows, as pandas writes them
            value = {key: {column: cells.get(key) for column, cells in value.items()} for key in keys}
        return [(name, [{"key" if "key" not in row else "row key": key, **row} for key, row in value.items()])]
    leaves = dict(_leaves(value))
    lists = {key: rows for key, rows in leaves.items() if _is_rows(rows)}
    lists |= {key: [] for key in leaves if leaves[key] == [] and key not in _REMARKS and lists.keys() <= {*_REMARKS}}
    tables = [(identifier(key, name) if len(lists) > 1 else name, rows) for key, rows in lists.items()]
    if rest := {key: item for key, item in leaves.items() if key not in lists}:
        tables.append((f"{name}_info" if lists else name, [rest]))
    return tables


def _is_rows(value: Json) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _leaves(value: Object, prefix: str = "") -> Iterator[tuple[str, Json]]:
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _leaves(item, f"{prefix}{key}\0")
        else:
            yield prefix + key, item.strip(" \t\n\0") if isinstance(item, str) else item


def _by_row(columns: dict[str, list[Any]]) -> list[Object]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _by_column(rows: list[Object], source: FilePath) -> dict[str, list[Any]]:
    if len(names := dict.fromkeys(name for row in rows for name in row)) > MAX_COLUMNS:
        raise ConfigError(f"'{source}' has {len(names):,} columns. A table may have {MAX_COLUMNS:,}.")
    return {name: [None if (cell := row.get(name)) == "NaN" else cell for row in rows] for name in names}


def _field(item: tuple[object, object]) -> tuple[str, Json]:
    """JSON spells a Decimal and an infinity as text, which would make text of the whole column."""
    name, cell = item
    return as_text(to_value(name)), float(cell) if isinstance(cell, Decimal | float) else to_value(cell)
