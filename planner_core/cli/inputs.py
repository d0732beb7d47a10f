"""A program's variables, as they are typed or read from a table's file."""

from __future__ import annotations

import argparse
import os
import re
from typing import Any

from planner_core.cli.terminal import note, one_line, warn
from planner_core.context.files import parse_json
from planner_core.core.errors import ConfigError
from planner_core.core.values import Json, Object, dumps

TABLE_OPTIONS = ("decimal", "dates", "encoding", "header", "totals")

# Only what a number would give back digit for digit: 3.10 may be a version, and 007 an id.
_NUMBER = re.compile(r"(?!-0$)-?(?:0|[1-9][0-9]*)(?:\.0|\.[0-9]*[1-9])?")
_EXACT_DIGITS = 15  # what a float holds


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to read a table, where its file leaves that open").add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, a point or a comma")
    add("--dates", choices=("dmy", "mdy"), help="the order in a date such as 01/02/2026")
    add("--encoding", metavar="NAME", help="that of files which are not UTF-8, such as cp1250")
    add("--header", type=int, metavar="N", help="the line that has the column names")
    add("--totals", action=argparse.BooleanOptionalAction, help="leave out the rows of totals, or keep every row")


def table_options(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in TABLE_OPTIONS if name != "dates"}
    return given | {"day_first": args.dates and args.dates == "dmy"}


def add_input_options(parser: argparse.ArgumentParser) -> None:
    kinds = {"--input": "text, a plain number, true, false, null, JSON, or @FILE for its rows", "--text": "always text"}
    for option, kind in kinds.items():
        parser.add_argument(option, action="append", default=[], metavar="NAME=VALUE", help=f"a variable: {kind}")


def inputs_from(args: argparse.Namespace) -> Object:
    inputs: Object = {}
    for option, given in [*(("--input", each) for each in args.input), *(("--text", each) for each in args.text)]:
        name, equals, text = given.partition("=")
        if not equals:
            raise ConfigError(f"{option} takes NAME=VALUE, and '{given}' has no equals sign.")
        if name in inputs:
            raise ConfigError(f"The input '{name}' is given twice. Give it once; a list is written as '[1, 2]'.")
        inputs[name] = value = text if option == "--text" else _value(name, text, args)
        size = f" ({len(value):,} in all)" if isinstance(value, list) else ""
        note(f"Input: {one_line(f'{name}={dumps(value)}', 200)}{size}")
    return dict(sorted(inputs.items()))


def _value(name: str, text: str, args: argparse.Namespace) -> Json:
    """Text, unless it is plainly something else."""
    if text.startswith("@"):
        return _rows(name, text[1:], args)
    if text in ("True", "False", "None"):  # as text, "False" would count as true
        return {"True": True, "False": False, "None": None}[text]
    is_number = _NUMBER.fullmatch(text) and sum(map(str.isdigit, text)) <= _EXACT_DIGITS
    if not (is_number or text in ("true", "false", "null") or text.startswith(("[", "{", '"'))):
        return text
    try:
        return parse_json(text, f"--input {name}")
    except ConfigError as error:
        raise ConfigError(str(error).replace("Correct the file.", f"If it is text, use --text {name}=...")) from None


def _rows(name: str, source: str, args: argparse.Namespace) -> Json:
    from planner_core.tools.loading import read_rows

    is_whole = "#" not in source or os.path.exists(os.path.expanduser(source))
    path, _, table = (source, "", "") if is_whole else source.rpartition("#")
    if not os.path.exists(os.path.expanduser(path)):
        raise ConfigError(f"There is no file '{path}'. If it is text, use --text {name}=@...")
    return read_rows(path, table=table, warn=warn, **table_options(args))
