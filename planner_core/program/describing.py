"""Values as others see them: in a few words, and as JSON."""

import datetime
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

from planner_core.core.schemas import child, options
from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.core.values import Json, to_value
from planner_core.program.boundary import Outside
from planner_core.program.containers import Container, Dict, Iter, Object, Record, Row, View
from planner_core.program.values import DATES, NUMBERS, Builtin, Class, Closure, Function, Method, Value

_NAMES: dict[type, str] = {Outside: "tool", Unknown: "unknown", Class: "type", Row: "tuple"}
_NAMES |= dict.fromkeys((Builtin, Function, Method), "function")


def type_name(data: Any) -> str:
    return data.kind.name if type(data) is Record else _NAMES.get(type(data), type(data).__name__)


def _first(data: Any, count: int) -> list[tuple[Any, Value]]:
    """The first items of a container, each with its place or key. A key that has parts is too dear to look up."""
    entries = islice(dict.items(data) if isinstance(data, dict) else enumerate(data), count)
    return [(at, (item, data.own.get(at, NONE))) for at, item in entries if not isinstance(at, Container | Object)]


def _is_listed(data: Any) -> bool:
    return isinstance(data, Container) and type(data) not in (View, Iter)


def brief(value: Value, depth: int = 0) -> tuple[str, Sources]:
    """A few words for what a value is, and the sources of all that they tell."""
    data, name = value[0], type_name(value[0])
    sources = join(value[1], data.sources) if isinstance(data, Container) else value[1]
    if isinstance(data, Dict) and data:
        keys = ", ".join(shortly(key) for key in islice(data, 12)) + f", ... ({len(data):,})" * (len(data) > 12)
        return f"a {name} with keys {keys}", sources
    if _is_listed(data):
        if not data or depth > 1:
            return f"a {name}" if data else f"an empty {name}", sources
        first, more = brief(_first(data, 1)[0][1], depth + 1)
        return f"a {name} of {len(data):,} (the first is {first})", join(sources, more)
    if data is None or type(data) is bool:
        return str(data), sources
    if isinstance(data, (str, int, float, Decimal, datetime.timedelta, *DATES)):
        return f"the {'text' if name == 'str' else name} {shortly(data)}", sources
    return f"a {name}", sources


def label(value: Value, depth: int = 0) -> tuple[str, Sources]:
    """A value in a line, for people: `id: 7, name: Ann`."""
    data, sources = value
    if type(data) is str or type(data) is int:
        words = str(data)
    elif not _is_listed(data := data.table if isinstance(data, Object) else data):
        words = "..." if isinstance(data, Container | Closure | Builtin | Unknown | BaseException) else str(data)
    else:
        parts, sources, is_dict = [], join(sources, data.sources), isinstance(data, Dict)
        for key, item in _first(data, 8 if depth < 2 else 0):
            words, more = label(item, depth + 1)
            parts.append(f"{key[:80] if type(key) is str else shortly(key)}: {words}" if is_dict else words)
            sources = join(sources, more)
        words = ", ".join(parts + ["..."] * (len(data) > len(parts)))
    return words if len(words) <= 80 else f"{words[:77]}...", sources


def shortly(data: Any) -> str:
    if isinstance(data, Container | Object | BaseException):
        return "(...)"
    text = repr(data[:61]) if type(data) is str else str(data)
    return text if len(text) <= 62 else text[:60] + "..."


def to_json(plain: Any, schema: Json = None, root: Any = None) -> Json:
    """The JSON form of a plain value. What has none raises a `ValueError` that quotes no data.

    A Decimal is a number. Where the `schema` takes text, as a Decimal's does, it is that, and keeps its last zeros.
    """
    if plain is None or type(plain) in (str, int, bool):
        return plain
    if type(plain) is Record:
        plain = plain.table
    if isinstance(plain, dict):
        named = ((key if type(key) is str else _json_key(key), item) for key, item in plain.items())
        fields = {name: to_json(item, schema and _inner(schema, root, name), root) for name, item in named}
        if len(fields) < len(plain):
            raise ValueError("two of its keys are the same as text")
        return fields
    if isinstance(plain, float | Decimal):
        if not (plain.is_finite() if isinstance(plain, Decimal) else math.isfinite(plain)):
            raise ValueError("it holds a number that is not finite")
        if isinstance(plain, float):
            return plain
        if schema and any(shape.get("type") == "string" for shape in options(schema, root)):
            return f"{plain:f}"
        if int(plain.as_tuple().exponent) >= 0:
            return int(plain)
        return float(plain) if Decimal(repr(float(plain))) == plain else str(plain)  # text, rather than lose digits
    if isinstance(plain, DATES):
        return plain.isoformat()
    if isinstance(plain, datetime.timedelta) and plain.days < 0 and plain % datetime.timedelta(days=1):
        return to_value(plain)  # pydantic would read Python's "-1 day, 23:00:00" as 47 hours back
    if isinstance(plain, datetime.timedelta | datetime.tzinfo | BaseException):
        return str(plain)
    if not isinstance(plain, Iterable) or type(plain) is bytes:
        raise ValueError("it holds a function, a buffer, bytes or a match: pass what it gives, as text")
    return [to_json(item, schema and _inner(schema, root, at), root) for at, item in enumerate(plain)]


def _inner(schema: Json, root: Any, key: str | int) -> Json:
    return next(filter(None, (child(shape, key) for shape in options(schema, root))), None)


def _json_key(key: Any) -> str:
    if isinstance(key, Container | Object | BaseException):
        raise ValueError("it has a tuple as a key: make the key a text")
    return {None: "null", True: "true", False: "false"}[key] if key is None or type(key) is bool else str(to_json(key))


def advice(error: Exception, name: str, values: Sequence[Value]) -> str:
    types = {type(data) for data, _ in values}
    if isinstance(error, ZeroDivisionError):
        return ": that divides by zero"
    if isinstance(error, OverflowError):
        return ": the result is too large"
    if isinstance(error, LookupError):
        return ": there is no such key or item. Test for that first"
    if name in ("int()", "float()", "Decimal()") and str in types:
        return ": the text must be only a number. Use .replace() or .split() first, or extract()"
    if name.endswith("fromisoformat()"):
        return ": it takes a text like '2026-03-06' or '2026-03-06T09:30:00'"
    if not isinstance(error, TypeError):
        return ""
    if type(None) in types:
        return ": test for None first"
    if str in types and types & {datetime.date, datetime.datetime, datetime.timedelta}:
        return ": convert with date.fromisoformat(text) or str(day)"
    if datetime.datetime in types:
        return ": both need a zone or neither, as after .replace(tzinfo=None); .date() gives the day"
    if str in types and types & NUMBERS:
        return ": convert with float(text) or str(number)"
    return ": pick a field, as in row['name']" if Dict in types else ""
