"""The methods and attributes of each type of data."""

import collections
import datetime
import inspect
import operator
import re
import types
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from planner_core.core.sources import NONE, Unknown, join
from planner_core.program import iterators, operators, patterns, text
from planner_core.program.boundary import Outside
from planner_core.program.calls import as_native
from planner_core.program.containers import Counter, DefaultDict, Dict, Iter, List, Set, Tuple, View
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import CALLABLE, NOTHING, Builtin, Caught, Function, Op, Value, gaining

MUTATING = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault"}
MUTATING |= {"popitem", "add", "discard", "subtract", "difference_update", "intersection_update"}
MUTATING |= {"write", "writerow", "writerows", "writeheader"}
_KEEP_ITERATORS = {"append", "insert", "get", "setdefault", "pop", "sort", "add", "extend", "update"}
_KEEP_ITERATORS |= {"isdisjoint", "issuperset"}  # Python's stop early, so ours refuse one


def pure(native: Callable[..., Any], steps: int = ITEM) -> Op:
    """One of Python's own functions, for one whose work and result are small beside its arguments."""

    def op(run: Execution, /, *values: Value, **named: Value) -> Value:
        run.spend(steps)
        options = {
            name: as_native(run, it) if isinstance(it[0], CALLABLE) else run.plain(it) for name, it in named.items()
        }
        return run.made(native(*map(run.plain, values), **options))

    return op


def _own(kind: type, names: str) -> dict[str, Op]:
    return {name: pure(inspect.getattr_static(kind, name), 3 * ITEM) for name in names.split()}


def _append(run: Execution, holder: Value, item: Value, /) -> Value:
    if run.later is None:
        run.change(holder, part=None).append(item)
    else:
        run.later.append((lambda run, scope: _append(run, holder, item), run.control))
    return NOTHING


def _insert(run: Execution, holder: Value, at: Value, item: Value, /) -> Value:
    run.spend(len(holder[0]) >> 7)
    place = run.plain(at)
    run.change(holder, order=run.seen).insert(place, item)
    return NOTHING


def _pop_at(run: Execution, holder: Value, at: Value = (-1, NONE), /) -> Value:
    return operators.delete(run, holder, (operator.index(run.open(at)), at[1]))


def _index(
    run: Execution, holder: Value, item: Value, start: Value = (0, NONE), stop: Value = (2**62, NONE), /
) -> Value:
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


def _copy(run: Execution, holder: Value, /) -> Value:
    data = run.open(holder)
    run.room_for_items(len(data))
    fresh = operators.empty_like(run, data)
    fresh.update(data) if isinstance(data, dict) else fresh.extend(data)
    return run.collected(fresh)[0], join(holder[1], data.order)


def _get(run: Execution, holder: Value, key: Value, default: Value = NOTHING, /) -> Value:
    if (found := holder[0].get(run.key(key))) is None:
        run.open(holder)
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
    operators.put(run, run.change(holder, part=run.key(item)), item)
    return NOTHING


def _discard(default: Value | None, run: Execution, holder: Value, key: Value, /) -> Value:
    _pop_key(run, holder, key, default)
    return NOTHING


def _pop_any(run: Execution, holder: Value, /) -> Value:
    if not run.open(holder):
        raise KeyError
    key, item = run.change(holder).popitem()
    return gaining(item if type(holder[0]) is Set else (Tuple(((run.wrap(key), NONE), item)), NONE), run.seen)


def view(part: str, run: Execution, holder: Value, /) -> Value:
    run.spend(3 * ITEM)
    made = View([holder])
    made.part = part
    return made, NONE


def _subtract(run: Execution, holder: Value, more: Value, /) -> Value:
    counts = run.plain(holder)
    counts.subtract(run.plain(more))
    return operators.replace(run, holder, run.made(counts))


def _most_common(run: Execution, holder: Value, n: Value = NOTHING) -> Value:
    return run.made(run.plain(holder).most_common(run.plain(n)))


def _elements(run: Execution, holder: Value, /) -> Value:
    counts = run.plain(holder)
    run.room_for_items(sum(max(count, 0) for count in counts.values()))
    return iterators.over(run, run.items(run.made(list(counts.elements()))))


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
_ANY: dict[str, Op] = {"clear": _clear, "copy": _copy}
_DICT: dict[str, Op] = _ANY | {part: partial(view, part) for part in ("keys", "values", "items")}
_DICT |= {"get": _get, "setdefault": _setdefault, "pop": _pop_key, "popitem": _pop_any, "update": iterators.update}
_MOMENT: dict[str, Op] = {
    "strftime": lambda run, moment, format: run.made(text.strftime(run, run.plain(moment), run.plain(format)))
}
_DAY = _MOMENT | {"isocalendar": pure(datetime.date.isocalendar)}
_TABLES: dict[type, dict[str, Any]] = {
    str: text.METHODS,
    Tuple: _SEQUENCE,
    List: _SEQUENCE
    | _ANY
    | {"append": _append, "extend": iterators.update, "insert": _insert, "pop": _pop_at, "remove": _remove}
    | {"reverse": _reverse, "sort": iterators.sort},
    Dict: _DICT,
    DefaultDict: _DICT,
    Counter: _DICT
    | {"subtract": _subtract, "most_common": _most_common}
    | {"elements": _elements, "total": pure(lambda counts: counts.total())},
    Set: _ANY
    | {
        "add": _add,
        "update": iterators.update,
        "remove": partial(_discard, None),
        "discard": partial(_discard, NOTHING),
        "pop": _pop_any,
        "union": partial(operators.combine, "|"),
        "intersection": partial(operators.combine, "&"),
        "difference": partial(operators.combine, "-"),
        "symmetric_difference": lambda run, holder, other, /: operators.combine("^", run, holder, other),
        "intersection_update": partial(_narrow, "&"),
        "difference_update": partial(_narrow, "-"),
        "issubset": partial(_relation, operator.le),
        "issuperset": partial(_relation, operator.ge),
        "isdisjoint": partial(_relation, frozenset.isdisjoint),
    },
    **{kind: {"is_integer": pure(lambda number, /: True)} for kind in (int, bool)},
    float: _own(float, "is_integer"),
    Decimal: _own(Decimal, "quantize normalize to_integral_value is_zero is_nan is_finite copy_abs"),
    datetime.date: _DAY | _own(datetime.date, "isoformat weekday isoweekday replace toordinal"),
    datetime.datetime: _DAY
    | _own(datetime.datetime, "isoformat weekday isoweekday replace toordinal date time utcoffset dst tzname")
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
_NATIVE: dict[type, type] = {Set: set, Counter: collections.Counter, DefaultDict: collections.defaultdict}
_ATTRIBUTES: dict[type, str] = {
    datetime.date: "year month day",
    datetime.datetime: "year month day hour minute second microsecond tzinfo fold",
    datetime.time: "hour minute second microsecond tzinfo",
    datetime.timedelta: "days seconds microseconds",
    type(datetime.date.min.isocalendar()): "year week weekday",
    Caught: "args",
    re.Pattern: "pattern groups",
    re.Match: "lastgroup lastindex",
    types.SimpleNamespace: "fieldnames",
    ZoneInfo: "key",
}


def field(run: Execution, holder: Value, name: Value) -> Value:
    """`row.name`, which for a dict is `row["name"]`."""
    if type(holder[0]) is Unknown or (isinstance(holder[0], Dict) and name[0] in holder[0]):
        return operators.index(run, holder, name)
    data = run.open(holder)
    data = data.named or data if type(data) in (Tuple, Iter) else data
    if name[0] in _ATTRIBUTES.get(type(data), "").split():
        return run.made(getattr(data, name[0]))
    raise missing(run, holder, name)


def missing(run: Execution, holder: Value, name: Value) -> Exception:
    kind = type(holder[0])
    known = ", ".join([*_ATTRIBUTES.get(kind, "").split(), *METHODS.get(kind, ())])
    if name[0] in dir(_NATIVE.get(kind, kind)) or kind in (Caught, View, Iter, Function, Outside):
        return run.refuse(f"`{name[0]}` of {{}} is not available" + f". It has {known}" * bool(known), holder)
    if issubclass(kind, Dict):
        return run.fail("AttributeError", "{} is not a key or a method of {}", name, holder)
    if kind in (str, int, List) and not any(name[0] in METHODS[each] for each in (str, List)):
        return operators.wrong_index(run, holder, name, "AttributeError")
    return run.fail("AttributeError", f"{{}} has no `{name[0]}`" + f". It has {known}" * bool(known), holder)
