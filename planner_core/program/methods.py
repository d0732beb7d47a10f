"""The methods and attributes of each type of data."""

import collections
import datetime
import enum
import inspect
import operator
import re
import time
import types
import urllib.parse
import uuid
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from planner_core.core.sources import NONE, join
from planner_core.program import containers, iterators, operators, patterns, prelude, text
from planner_core.program.boundary import Outside
from planner_core.program.calls import pure, written
from planner_core.program.containers import Counter, DefaultDict, Deque, Dict, Iter, List, Named, Set, Tuple, View
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, Builtin, Compound, Method, Op, Value, gaining

MUTATING = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault"}
MUTATING |= {"popitem", "add", "discard", "subtract", "difference_update", "intersection_update"}
MUTATING |= {"write", "writerow", "writerows", "writeheader", "appendleft", "popleft"}
_KEEP_ITERATORS = {"append", "insert", "get", "setdefault", "pop", "sort", "add", "extend", "update"}
_KEEP_ITERATORS |= {"appendleft", "isdisjoint", "issuperset"}  # Python's last two stop early, so ours refuse one


def written_for(kind: Any) -> dict[str, Op]:
    return {
        name: written(it)
        for name, it in vars(kind).items()
        if getattr(it, "__module__", "") == prelude.__name__ and inspect.isfunction(it)
    }


def _own(kind: type, names: str) -> dict[str, Op]:
    return {name: pure(inspect.getattr_static(kind, name), 3 * ITEM) for name in names.split()}


def _append(run: Execution, holder: Value, item: Value, /) -> Value:
    if run.later is None or holder[0].owner is run.undo:
        run.change(holder).append(item)
    else:
        run.defer(lambda run, scope, *given: _append(run, *given), holder, item)
    return NOTHING


def _insert(run: Execution, holder: Value, at: Value, item: Value, /) -> Value:
    run.spend(len(holder[0]) >> 7)
    place = run.plain(at)
    run.change(holder, order=run.seen).insert(place, item)
    return NOTHING


def _pop_at(run: Execution, holder: Value, at: Value = (-1, NONE), /) -> Value:
    return operators.delete(run, holder, (operator.index(run.open(at)), at[1]))


def _index(run: Execution, holder: Value, item: Value, start: Value = (0, NONE), stop: Any = (2**62, NONE), /) -> Value:
    places = range(len(holder[0]))[operator.index(run.plain(start)) : operator.index(run.plain(stop))]
    if (at := operators.position(run, run.plain(item), holder, places.start)) is None or at not in places:
        raise run.fail("ValueError", "{} is not in {}: test with `in` first", item, holder)
    return at, run.seen


def _remove(run: Execution, holder: Value, item: Value, /) -> Value:
    _pop_at(run, holder, _index(run, holder, item))
    return NOTHING


def _reverse(run: Execution, holder: Value, /) -> Value:
    run.spend(len(run.open(holder)) >> 5)
    run.change(holder).reverse()
    return NOTHING


def _clear(run: Execution, holder: Value, /) -> Value:
    run.change(holder).clear()
    return NOTHING


def copy(run: Execution, holder: Value, /) -> Value:
    data = run.open(holder)
    run.room_for_items(len(data))
    fresh = operators.empty_like(run, data)
    fresh.update(data) if isinstance(data, dict) else fresh.extend(data)
    return run.collected(fresh)[0], join(holder[1], data.order)


def _get(run: Execution, holder: Value, key: Value, default: Value = NOTHING, /) -> Value:
    if (found := holder[0].get(plain := run.key(key))) is None:
        run.missed(plain, run.open(holder))
    return gaining(found or default, join(run.seen, holder[0].order))


def _setdefault(run: Execution, holder: Value, key: Value, default: Value = NOTHING, /) -> Value:
    if found := holder[0].get(run.key(key)):
        return gaining(found, join(run.seen, holder[0].order))
    operators.store(run, holder, key, default)
    return _get(run, holder, key)


def _pop_key(run: Execution, holder: Value, key: Value, default: Value | None = None, /) -> Value:
    item, plain = _get(run, holder, key, default or NOTHING), run.key(key)
    if default is None and plain not in holder[0]:
        raise run.no_key(key, holder)
    run.change(holder, run.seen).pop(plain, None)
    return item


def _add(run: Execution, holder: Value, item: Value, /) -> Value:
    operators.put(run, run.change(holder), item)
    return NOTHING


def _discard(default: Value | None, run: Execution, holder: Value, key: Value, /) -> Value:
    _pop_key(run, holder, key, default)
    return NOTHING


def _pop_any(run: Execution, holder: Value, /) -> Value:
    if not run.open(holder):
        raise KeyError
    key, item = run.change(holder).popitem()
    return gaining(item if isinstance(holder[0], Set) else (Tuple(((run.wrap(key), NONE), item)), NONE), run.seen)


def view(part: str, run: Execution, holder: Value, /) -> Value:
    run.spend(3 * ITEM)
    made = View([holder])
    made.part = part
    return made, NONE


def _subtract(run: Execution, holder: Value, more: Value, /) -> Value:
    counts = run.plain(holder)
    counts.subtract(run.plain(more))
    return operators.replace(run, holder, run.made(counts))


def _narrow(sign: str, run: Execution, holder: Value, /, *others: Value) -> Value:
    return operators.replace(run, holder, operators.combine(sign, run, holder, *others))


def _relation(test: Callable[[Any, Any], bool], run: Execution, holder: Value, other: Value, /) -> Value:
    return run.made(test(run.plain(holder), run.plain(operators.make_set(run, run.items(other)))))


def in_zone(run: Execution, moment: datetime.datetime) -> datetime.datetime:
    """Where Python would ask the machine for its zone, a program gets the turn's."""
    return moment if moment.tzinfo else moment.replace(tzinfo=run.world.now.tzinfo or datetime.UTC)


def _astimezone(run: Execution, moment: Value, tz: Value = NOTHING) -> Value:
    there = in_zone(run, run.plain(moment)).astimezone(run.plain(tz) or in_zone(run, run.world.now).tzinfo)
    if tz[0] is None:  # Python gives the offset of that moment, and not the zone's rules
        there = there.replace(tzinfo=datetime.timezone(there.utcoffset() or datetime.timedelta(), there.tzname() or ""))
    return run.made(there)


def _of_match(name: str, run: Execution, match: Value, /, *values: Value, **named: Value) -> Any:
    run.room_for_text((len(values) + 1) * sum(end - start for start, end in match[0].regs))
    return pure(vars(re.Match)[name])(run, match, *values, **named)


_SEQUENCE: dict[str, Op] = {"index": _index, "count": pure(operator.countOf)}
_ANY: dict[str, Op] = {"clear": _clear, "copy": copy}
_DICT: dict[str, Op] = _ANY | {part: partial(view, part) for part in ("keys", "values", "items")}
_DICT |= {"get": _get, "setdefault": _setdefault, "pop": _pop_key, "popitem": _pop_any, "update": iterators.update}
_MOMENT: dict[str, Op] = {
    "strftime": lambda run, moment, format: run.made(text.strftime(run, run.plain(moment), run.plain(format)))
}
_DAY = _MOMENT | _own(datetime.date, "isocalendar")
_LIST = _SEQUENCE | _ANY | {"pop": _pop_at, "remove": _remove, "reverse": _reverse}
_SET: dict[str, Op] = {
    "union": partial(operators.combine, "|"),
    "intersection": partial(operators.combine, "&"),
    "difference": partial(operators.combine, "-"),
    "symmetric_difference": lambda run, holder, other, /: operators.combine("^", run, holder, other),
    "issubset": partial(_relation, operator.le),
    "issuperset": partial(_relation, operator.ge),
    "isdisjoint": partial(_relation, frozenset.isdisjoint),
}
_COUNTER = written_for(prelude.Counter) | _own(collections.Counter, "most_common total")
_TABLES: dict[type, dict[str, Any]] = {
    str: text.METHODS,
    bytes: text.OF_BYTES,
    Tuple: _SEQUENCE,
    List: _LIST | {"append": _append, "extend": iterators.update, "insert": _insert, "sort": iterators.sort},
    Deque: _LIST | written_for(prelude.Deque) | {"pop": lambda run, holder, /: _pop_at(run, holder)},
    Dict: _DICT,
    DefaultDict: _DICT,
    containers.Ordered: _DICT,
    Counter: _DICT | _COUNTER | {"subtract": _subtract},
    containers.FrozenSet: _SET,
    Set: _SET
    | _ANY
    | {"add": _add, "update": iterators.update, "pop": _pop_any}
    | {"remove": partial(_discard, None), "discard": partial(_discard, NOTHING)}
    | {"intersection_update": partial(_narrow, "&"), "difference_update": partial(_narrow, "-")},
    **{kind: _own(int, "bit_length") | {"is_integer": pure(lambda number, /: True)} for kind in (int, bool)},
    float: _own(float, "is_integer as_integer_ratio"),
    Decimal: _own(Decimal, "quantize normalize to_integral_value to_integral is_zero is_nan is_finite copy_abs")
    | _own(Decimal, "as_tuple scaleb is_signed copy_sign copy_negate adjusted max min")
    | {name: pure(vars(Decimal)[name], 1_000) for name in ("sqrt", "ln", "exp", "log10")},
    datetime.date: _DAY | _own(datetime.date, "isoformat weekday isoweekday replace toordinal timetuple"),
    datetime.datetime: _DAY
    | _own(datetime.datetime, "isoformat weekday isoweekday replace toordinal timetuple date time utcoffset dst tzname")
    | {"astimezone": _astimezone, "timestamp": lambda run, at: run.made(in_zone(run, run.plain(at)).timestamp())},
    datetime.time: _MOMENT | _own(datetime.time, "isoformat replace"),
    datetime.timedelta: _own(datetime.timedelta, "total_seconds"),
    re.Pattern: patterns.METHODS,
    re.Match: {name: partial(_of_match, name) for name in ("group", "groups", "groupdict", "start", "end", "span")},
}
METHODS = {
    kind: {name: Builtin(name, op, name not in _KEEP_ITERATORS, name in MUTATING) for name, op in table.items()}
    for kind, table in _TABLES.items()
}
_ATTRIBUTES: dict[type, str] = {
    datetime.date: "year month day",
    datetime.datetime: "year month day hour minute second microsecond tzinfo fold",
    datetime.time: "hour minute second microsecond tzinfo",
    datetime.timedelta: "days seconds microseconds",
    type(datetime.date.min.isocalendar()): "year week weekday",
    time.struct_time: "tm_year tm_mon tm_mday tm_wday tm_yday",
    Deque: "maxlen",
    re.Pattern: "pattern groups",
    re.Match: "lastgroup lastindex string",
    types.SimpleNamespace: "fieldnames",
    urllib.parse.ParseResult: "hostname port",
    uuid.UUID: "hex",
    ZoneInfo: "key",
}
# Python's types that have more to them than the plain forms of ours.
_FULLER: dict[Any, type] = {Set: set, DefaultDict: collections.defaultdict}


def attribute(run: Execution, holder: Value, name: Value) -> Value:
    """A method or an attribute of one of Python's types."""
    kind: Any = Tuple if type(holder[0]) is Named else type(holder[0])
    if found := METHODS.get(kind, {}).get(name[0]):
        return Method((found, NONE), holder), NONE
    data = run.open(holder)
    data = data.named or data if kind in (Tuple, Iter) else data
    own = ["name", "value"] if isinstance(data, enum.Enum) else _ATTRIBUTES.get(type(data), "").split()
    if name[0] in (*own, *getattr(data, "_fields", ())):
        return run.made(getattr(data, name[0]))
    known = ", ".join([*own, *METHODS.get(kind, ()), *(data.members if kind is Builtin else ())])
    known = known and f". It has {known}"
    is_ours = isinstance(holder[0], Builtin | Compound | View | Iter | Outside)
    if is_ours or name[0] in (*dir(data), *dir(_FULLER.get(kind, getattr(kind, "native", kind)))):
        raise run.refuse(f"`{name[0]}` of {{}} is not available{known}", holder)
    if issubclass(kind, Dict):
        raise run.fail("AttributeError", "{} is not a key or a method of {}", name, holder)
    if kind in (str, int, List) and not any(name[0] in METHODS[each] for each in (str, List, Set)):
        raise operators.wrong_index(run, holder, name, "AttributeError")
    raise run.fail("AttributeError", f"{{}} has no `{name[0]}`{known}", holder)
