"""A program's variables, as they are typed or read from a table's file."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from typing import Any

from planner_core.cli.terminal import note, one_line, warn
from planner_core.context.files import parse_json
from planner_core.core.errors import ConfigError
from planner_core.core.values import Json, Object, dumps

# Only what a number would give back digit for digit: 3.10 may be a version, and 007 an id.
_NUMBER = re.compile(r"(?!-0$)-?(?:0|[1-9][0-9]*)(?:\.0|\.[0-9]*[1-9])?")
_EXACT_DIGITS = 15  # what a float holds


def table_options(args: Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("decimal", "encoding", "header", "totals")}
    return given | {"day_first": args.dates and args.dates == "dmy"}


def json_or_text(text: str) -> Json:
    try:
        return parse_json(text, "")
    except ConfigError:
        return text


def inputs_from(args: Namespace) -> Object:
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


def _value(name: str, text: str, args: Namespace) -> Json:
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
        raise ConfigError(f"{error} If it is text, use --text {name}=...") from None


def _rows(name: str, source: str, args: Namespace) -> Json:
    from planner_core.tools.loading import read_rows

    is_whole = "#" not in source or os.path.exists(os.path.expanduser(source))
    path, _, table = (source, "", "") if is_whole else source.rpartition("#")
    if not os.path.exists(os.path.expanduser(path)):
        raise ConfigError(f"There is no file '{path}'. If it is text, use --text {name}=@...")
    return read_rows(path, table=table, warn=warn, keeps_quoted=True, **table_options(args))
