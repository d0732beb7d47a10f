"""`csv`, and the `StringIO` that it reads or writes."""

import csv
import io
from functools import partial
from typing import Any

from planner_core.core.sources import NONE
from planner_core.program import text
from planner_core.program.calls import by_name, over, pure
from planner_core.program.containers import Dict, List, Object
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, Op, Value


class StringIO(Object):
    """It can only be written. One that is given a text is an iterator over its lines."""


class Writer(Object):
    """It holds the arguments of Python's own, which is made afresh for each use."""


def _string_io(run: Execution, initial_value: Value | None = None, newline: Value = ("\n", NONE)) -> Any:
    if run.read(newline) not in ("", "\n"):
        raise run.refuse("StringIO() takes only '' as its newline")
    return pure(io.StringIO)(run, initial_value, newline) if initial_value else (StringIO(Dict(parts=List())), NONE)


def _write(run: Execution, buffer: Value, words: Value, /) -> Value:
    size = len(str.__str__(run.read(words)))
    run.change((buffer[0].table["parts"], buffer[1])).add(words)
    return size, run.seen


def _getvalue(run: Execution, buffer: Value, /) -> Any:
    return text.METHODS["join"](run, ("", NONE), (buffer[0].table["parts"], buffer[1]))


def _reader(kind: Any, run: Execution, f: Value, *values: Value, **named: Value) -> Value:
    reader = kind(run.read(f), *map(run.read, values), **run.read(by_name(run, named)))
    names = getattr(reader, "fieldnames", None)
    run.spend(2 * run.weigh(f) + ITEM * len(f[0]) * len(names or ()))
    rows = over(run, reader)
    if kind is csv.DictReader:
        rows[0].fieldnames = run.adopt(names)
    return rows


def _writer(kind: Any, run: Execution, f: Value, *values: Value, **named: Value) -> Value:
    if type(run.open(f)) is not StringIO:
        raise run.refuse("csv writes only to an io.StringIO() that was made with no text")
    given, options = List(map(run.read, values)), run.read(by_name(run, named))
    kind(io.StringIO(), *given, **options)  # what is wrong with its arguments is found now
    return Writer(Dict(file=f[0], kind=kind, given=given, options=options)), run.seen


def _write_rows(method: str, run: Execution, holder: Value, /, *rows: Value) -> Value:
    (file, kind, given, options), out = holder[0].table.values(), io.StringIO()
    setup, size = run.weigh(([given, options], holder[1])), sum(map(run.weigh, rows))
    writer, count = kind(out, *given, **options), len(rows[0][0]) if method == "writerows" else 1
    names, filler = getattr(writer, "fieldnames", ()), run.weigh((getattr(writer, "restval", ""), NONE))
    run.room_for_text(2 * (1 + len(names) - len(set(names))) * size + setup + 2 * count * len(names) * (1 + filler))
    getattr(writer, method)(*(data for data, _ in rows))
    written = _write(run, (file, holder[1]), run.made(out.getvalue()))
    return NOTHING if method == "writerows" else written


METHODS: dict[type, dict[str, Op]] = {
    StringIO: {"write": _write, "getvalue": _getvalue},
    Writer: {it: partial(_write_rows, it) for it in ("writerow", "writerows", "writeheader")},
}
FUNCTIONS: dict[str, Op] = {
    "io.StringIO": _string_io,
    **{f"csv.{it.__name__}": partial(_reader, it) for it in (csv.reader, csv.DictReader)},
    **{f"csv.{it.__name__}": partial(_writer, it) for it in (csv.writer, csv.DictWriter)},
}
