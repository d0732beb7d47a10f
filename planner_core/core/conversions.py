"""From Python's objects towards JSON. Those of other libraries are known by their shape, so none is imported."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import datetime
import math
import types
from collections import UserString
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MappingView, Set
from decimal import Decimal
from typing import Any

import pydantic
import pydantic_core

from planner_core.core.attachments import Attachment
from planner_core.core.marks import as_declared, from_recorded, marked
from planner_core.core.media import BYTES, bytes_of
from planner_core.core.schemas import options
from planner_core.core.values import BASE64, Converter, Json, Object, as_text, parsed

__all__ = ["as_body", "as_result_of", "from_recorded", "simpler", "table_rows", "to_recorded"]


def to_recorded(result: object, *, attach: Callable[[Attachment], object] | None = None) -> tuple[Json, Json | None]:
    """What `to_value` gives, and the marks with which `from_recorded` restores Decimals, timedeltas and keys."""
    converter = Converter(attach, exact=True)
    value = converter.value(result, 0)
    return marked(value) if converter.left_some else (value, None)


def as_body(name: str, result: object, *, attach: Callable[[Attachment], object] | None = None) -> Any:
    """For a record: the value under this name, and its marks, if it has any, as `types`."""
    value, types = to_recorded(result, attach=attach)
    return {name: value} if types is None else {name: value, "types": types}


def as_result_of(schema: Object | None, output: Json) -> Any:
    """The `output` and `types` of what a person or a `find` says that a tool gave, by the schema of its results."""

    def type_of(value: Json, shapes: list[Object]) -> str | None:
        is_text = isinstance(value, str) and any(_is_text(shape) for shape in shapes)
        return None if is_text else next((shape["python"] for shape in shapes if "python" in shape), None)

    root = schema or {}
    output = output if any(map(_is_text, options(root, root))) else parsed(output)
    return as_body("output", as_declared(output, root, root, type_of))


def _is_text(shape: Object) -> bool:
    return shape.get("type", "string") == "string" and "python" not in shape


def simpler(thing: Any) -> object:
    """One step towards JSON. What the thing holds is left for the next."""
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, type):
        return _as_text(thing)
    if type(thing).__name__ in ("NaTType", "NAType"):  # pandas' missing values
        return None
    if isinstance(thing, datetime.date | datetime.time):
        return thing.isoformat()
    if isinstance(thing, Attachment):
        return thing.reference()
    if isinstance(thing, BYTES):
        with contextlib.suppress(UnicodeDecodeError):
            if not (text := bytes_of(thing).decode()).startswith(BASE64):
                return text
        return BASE64 + base64.b64encode(bytes_of(thing)).decode()
    if hasattr(type(thing), "get_payload"):  # an email, which would list only the names of its headers
        return str(thing)
    if hasattr(type(thing), "__pydantic_serializer__"):
        return _model(thing)
    if (fields := _fields(thing)) is not None:
        return fields
    if (rows := table_rows(thing)) is not None:
        return rows
    if hasattr(thing, "tolist"):
        return _array(thing)
    if hasattr(thing, "as_py"):  # an Arrow scalar
        return thing.as_py()
    if isinstance(thing, Set) and not isinstance(thing, MappingView):
        return sorted(thing, key=repr)  # or the order would differ from one process to the next
    if isinstance(thing, Collection | Iterator) and not isinstance(thing, UserString):
        return iter(thing)
    return pydantic_core.to_jsonable_python(thing, fallback=_as_text)


def _as_text(thing: object) -> str:
    kind = type(thing)
    if kind.__str__ is object.__str__ or kind.__name__ == "LazyFrame":  # whose text is its query, not its rows
        raise ValueError(
            f"it holds a {kind.__module__}.{kind.__qualname__}, which JSON cannot express; "
            "return its data as a dict, a list, a dataclass or a pydantic model"
        )
    return str(thing)


def _model(model: Any) -> object:
    """What its schema says: a serializer may be for JSON alone."""

    def dump(**settings: Any) -> Any:
        if isinstance(model, pydantic.BaseModel):
            return model.model_dump(by_alias=True, **settings)
        return model.__pydantic_serializer__.to_python(model, by_alias=True, **settings)

    try:
        written = dump(mode="json", fallback=lambda _: None)
    except UnicodeError:  # it holds bytes that are not text, or a lone surrogate
        return dump()
    return _merged(written, dump())


def _merged(written: Any, raw: Any) -> Any:
    """Where pydantic writes null for infinity or an object, a set in any order, or Z for +00:00, we write our own."""
    if isinstance(written, dict) and isinstance(raw, dict) and len(written) == len(raw):
        keys = [key if _is_written_as(key, name) else name for name, key in zip(written, raw, strict=True)]
        return dict(zip(keys, map(_merged, written.values(), raw.values()), strict=True))
    if isinstance(written, list) and isinstance(raw, list | tuple) and len(written) == len(raw):
        return list(map(_merged, written, raw))
    if written is None:  # a string or a date that a serializer hides stays hidden
        return raw if _is_lost(raw) else None
    if isinstance(raw, set | frozenset) and isinstance(written, list):
        amounts = {str(each): each for each in raw if isinstance(each, Decimal)}
        return [amounts.get(each, each) if isinstance(each, str) else each for each in sorted(written, key=repr)]
    if isinstance(raw, bytes) and written == raw.decode(errors="replace"):  # it may be a PDF
        return raw
    is_kept = isinstance(raw, datetime.datetime | datetime.time | datetime.timedelta | Decimal)
    return raw if is_kept and written == pydantic_core.to_jsonable_python(raw) else written


def _is_written_as(key: Any, name: str) -> bool:
    return isinstance(key, int | float | Decimal) and as_text(pydantic_core.to_jsonable_python(key)) == name


def _is_lost(raw: Any) -> bool:
    if isinstance(raw, float):
        return not math.isfinite(raw)
    return pydantic_core.to_jsonable_python(raw, fallback=lambda _: None) is None


def _fields(thing: Any) -> dict[Any, Any] | None:
    """The fields of a mapping, a record or a database's row."""
    if isinstance(thing, Mapping):
        return dict(thing)
    if isinstance(thing, types.SimpleNamespace):
        return vars(thing)
    kind, names = type(thing), None
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):  # msgspec
        names = list(kind.__struct_fields__)
    elif hasattr(kind, "__mapper__"):  # an object of SQLAlchemy's ORM
        names = kind.__mapper__.column_attrs.keys()
    elif hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # pydantic 1
        return dict(thing.dict(by_alias=True))
    elif kind.__name__ in ("Row", "Record") and hasattr(kind, "__iter__"):  # sqlite3, SQLAlchemy, asyncpg
        columns = thing.keys() if hasattr(kind, "keys") else getattr(thing, "_fields", None)
        return None if columns is None else dict(zip(distinct_names(columns), thing, strict=True))
    return None if names is None else {name: getattr(thing, name) for name in names}


def distinct_names(names: Iterable[Any]) -> list[Any]:
    """A join can give two columns one name. The second `id` becomes `id_2`."""
    names = list(names)
    taken = set(names)
    distinct: dict[Any, None] = {}
    for name in names:
        free, number = name, 1
        while free in distinct or (number > 1 and free in taken):
            number += 1
            free = f"{name}_{number}"
        distinct[free] = None
    return list(distinct)


def table_rows(table: Any) -> Any:
    """The rows of a pandas, polars or Arrow table or column, whose cells are not converted. None for anything else."""
    if hasattr(type(table), "to_dicts"):
        return table.to_dicts()
    if hasattr(type(table), "to_pylist"):
        if names := getattr(table, "column_names", None):
            cells = zip(*(column.to_pylist() for column in table.columns), strict=True)
            return _rows(names, cells)
        return table.to_pylist()
    if not hasattr(type(table), "reset_index"):
        return table.to_list() if hasattr(type(table), "to_list") else None
    labels = table.index
    labelled = any(labels.names) or labels.dtype.kind not in "iu"  # otherwise it only numbers the rows
    if table.ndim == 1:
        pairs = list(zip(labels, _cells(table), strict=True))
        return _cells(table) if not labelled else dict(pairs) if labels.is_unique else pairs
    names = [f"{name}_label" if name in table.columns else name for name in labels.names]
    table = table.rename_axis(names).reset_index(drop=not labelled, allow_duplicates=True)
    return _rows(table.columns, zip(*(_cells(column) for _, column in table.items()), strict=True))


def _cells(column: Any) -> list[Any]:
    """Outside a column of floats, pandas' NaN only marks a missing value."""
    cells = column.tolist()
    if column.dtype.kind == "f" or not column.hasnans:
        return list(cells)
    return [None if missing else cell for cell, missing in zip(cells, column.isna(), strict=True)]


def _rows(names: Iterable[Any], rows: Iterable[Iterable[Any]]) -> list[Object]:
    names = distinct_names(names)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _array(array: Any) -> object:
    """An array, or one of its cells. NumPy's `tolist` gives bare integers for nanoseconds, and drops fields' names."""
    dtype = getattr(array, "dtype", None)
    if names := getattr(dtype, "names", None):
        return list(array) if array.ndim else {name: array[name] for name in names}
    kind = getattr(dtype, "kind", None)
    if kind in ("M", "m") and str(dtype).endswith("[ns]"):
        array = array.astype(f"{kind}8[us]")
    return array.tolist()
