"""What the dot means: the methods and attributes of each type of data."""

import datetime
import inspect
import operator
import re
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from planner_core.core.sources import NONE, Unknown, join
from planner_core.program import containers, iterators, operators, patterns, tabular, text
from planner_core.program.calls import call_at_once, instance, pure
from planner_core.program.containers import Counter, Deque, Dict, Iter, List, Record, Row, Set, Tuple, View
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, Builtin, Class, Method, Op, Value, gaining

MUTATING = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault"}
MUTATING |= {"popitem", "add", "discard", "subtract", "difference_update", "intersection_update"}
MUTATING |= {"write", "writerow", "writerows", "writeheader", "appendleft", "popleft", "rotate"}
SIMPLE = {"append", "add", "get", "setdefault"}  # these neither wait nor call, so they are applied like operators
_KEEP_ITERATORS = SIMPLE | {"insert", "pop", "sort", "extend", "update"}
_KEEP_ITERATORS |= {"appendleft", "isdisjoint", "issuperset"}  # Python's last two stop early, so ours refuse one
_WEEK = Class("datetime.IsoCalendarDate", "NamedTuple", dict.fromkeys(("year", "week", "weekday"), "needed"))


def _own(kind: type, names: str) -> dict[str, Op]:
    """Python's own methods. Those that change a container need not see its items."""

    def changing(native: Op, run: Execution, holder: Value, /, *values: Value, **named: Value) -> Any:
        if values and kind is List:
            run.spend(len(holder[0]) >> 7)
        elif values and kind is not Deque and run.key(values[0]) not in holder[0]:
            run.missed(values[0][0], holder[0])
        run.spend(len(holder[0]) >> 5 if native.__name__ in ("reverse", "rotate") else 0)
        return pure(lambda *given, **options: native(run.rearrange(holder), *given, **options))(run, *values, **named)

    natives = {name: inspect.getattr_static(kind, name) for name in names.split()}
    return {name: partial(changing, it) if name in MUTATING else pure(it, 3 * ITEM) for name, it in natives.items()}


def _append(run: Execution, holder: Value, item: Value, /) -> Value:
    if run.later is None or holder[0].owner == run.number:
        run.change(holder).add(item)
    else:
        run.defer(lambda run, scope, *given: _append(run, *given), holder, item)
    return NOTHING


def _add(run: Execution, holder: Value, item: Value, /) -> Value:
    operators.set_entry(run, run.change(holder), item, NOTHING)
    return NOTHING


def _index(run: Execution, holder: Value, item: Value, start: Value = (0, NONE), stop: Any = (2**62, NONE), /) -> Value:
    places = range(len(holder[0]))[operator.index(run.read(start)) : operator.index(run.read(stop))]
    if (at := operators.position(run, run.read(item), holder, places.start)) is None or at not in places:
        raise run.fail("ValueError", "{} is not in {}: test with `in` first", item, holder)
    return at, run.seen


def _get(run: Execution, holder: Value, key: Value, default: Value = NOTHING, /) -> Value:
    run.seen = default[1]
    if (at := run.key(key)) in (data := run.open(holder)):
        return data[at], join(run.seen, data.own.get(at, NONE))
    run.missed(at, data)
    return default[0], run.seen


def _setdefault(run: Execution, holder: Value, key: Value, default: Value = NOTHING, /) -> Value:
    if (at := run.key(key)) not in (data := run.open(holder)):
        operators.store(run, holder, key, default)
    return data[at], join(join(run.seen, default[1]), data.own.get(at, NONE))


def _of_sets(native: Op, run: Execution, holder: Value, /, *others: Value) -> Value:
    """Python's own sets say what the members are. Their order is that in which they were first met."""
    given = [run.read(holder), *(operators.make_set(run, it) for it in others)]
    result = native(mine := set(given[0]), *map(set, given[1:]))
    if type(result) is bool:
        return run.made(result)
    members = [it for each in given for it in each if it in (mine if result is None else result)]
    if result is not None:
        return run.made(type(holder[0])(members))
    containers.refill(run.rearrange(holder), members)
    return NOTHING


def _subtract(run: Execution, holder: Value, more: Value, /) -> Value:
    (counts := Counter()).owner = run.number
    operators.absorb(run, (counts, NONE), more)
    run.read(holder)
    run.read((counts, NONE))
    run.rearrange(holder).subtract(counts)
    return NOTHING


def in_zone(run: Execution, moment: datetime.datetime) -> datetime.datetime:
    """Where Python would ask the machine for its zone, a program gets the turn's."""
    return moment if moment.tzinfo else moment.replace(tzinfo=run.world.now.tzinfo or datetime.UTC)


def _astimezone(run: Execution, moment: Value, tz: Value = NOTHING) -> Value:
    there = in_zone(run, run.read(moment)).astimezone(run.read(tz) or in_zone(run, run.world.now).tzinfo)
    if tz[0] is None:  # Python gives the offset of that moment, and not the zone's rules
        there = there.replace(tzinfo=datetime.timezone(there.utcoffset() or datetime.timedelta(), there.tzname() or ""))
    return run.made(there)


def _week(run: Execution, day: Value, /) -> Value:
    return instance(run, _WEEK, [run.made(it) for it in run.read(day).isocalendar()]), NONE


def _as_dict(run: Execution, row: Value, /) -> Value:
    return run.made(dict(zip(row[0].kind.fields, run.read(row), strict=True)))


def _replace(run: Execution, row: Value, /, **changes: Value) -> Value:
    if changes.keys() - (kind := row[0].kind).fields:
        raise ValueError
    return instance(run, kind, list((dict(zip(kind.fields, run.items(row), strict=True)) | changes).values())), NONE


def _of_match(name: str, run: Execution, match: Value, /, *values: Value, **named: Value) -> Any:
    run.room_for_text((len(values) + 1) * sum(end - start for start, end in match[0].regs))
    return pure(vars(re.Match)[name])(run, match, *values, **named)


def _view(part: str, run: Execution, holder: Value, /) -> Value:
    run.spend(3 * ITEM)
    return View(part, holder), NONE


_DICT: dict[str, Op] = {part: partial(_view, part) for part in ("keys", "values", "items")}
_DICT |= {"get": _get, "setdefault": _setdefault, "update": iterators.update, "copy": operators.copied}
_LIST: dict[str, Op] = {"append": _append, "extend": iterators.update, "copy": operators.copied, "index": _index}
_LIST["remove"] = lambda run, holder, item, /: operators.store(run, holder, _index(run, holder, item))
_MOMENT = {"strftime": lambda run, moment, format: run.made(text.strftime(run, run.read(moment), run.read(format)))}
_DAY = "isoformat weekday isoweekday replace toordinal"
_CALENDAR = _MOMENT | {"isocalendar": _week}
_OF_SETS = "union intersection difference symmetric_difference issubset issuperset isdisjoint"
_SET = {name: partial(_of_sets, vars(set)[name]) for name in _OF_SETS.split()} | {"copy": operators.copied}
_TABLES: dict[type, dict[str, Any]] = {
    str: text.METHODS,
    bytes: text.OF_BYTES,
    Row: {"_asdict": _as_dict, "_replace": _replace},
    Tuple: _own(Tuple, "count") | {"index": _index},
    List: _LIST | _own(List, "count insert pop clear reverse") | {"sort": iterators.sort},
    Deque: _LIST | _own(Deque, "count pop popleft appendleft rotate clear reverse"),
    **dict.fromkeys((Dict, containers.DefaultDict), _DICT | _own(Dict, "pop popitem clear")),
    Counter: _DICT | _own(Counter, "pop popitem clear most_common total elements") | {"subtract": _subtract},
    containers.FrozenSet: _SET,
    Set: _SET
    | _own(Set, "pop remove discard clear")
    | {"add": _add, "update": iterators.update}
    | {name: partial(_of_sets, vars(set)[name]) for name in ("intersection_update", "difference_update")},
    **dict.fromkeys((int, bool), _own(int, "bit_length") | {"is_integer": pure(lambda number, /: True)}),
    float: _own(float, "is_integer as_integer_ratio"),
    Decimal: _own(Decimal, "quantize normalize to_integral_value to_integral is_zero is_nan is_finite copy_abs")
    | _own(Decimal, "scaleb is_signed copy_sign copy_negate adjusted max min")
    | {name: pure(vars(Decimal)[name], 1_000) for name in ("sqrt", "ln", "exp", "log10")},
    datetime.date: _CALENDAR | _own(datetime.date, _DAY),
    datetime.datetime: _CALENDAR
    | _own(datetime.datetime, f"{_DAY} date time utcoffset dst tzname")
    | {"astimezone": _astimezone, "timestamp": lambda run, at: run.made(in_zone(run, run.read(at)).timestamp())},
    datetime.time: _MOMENT | _own(datetime.time, "isoformat replace"),
    datetime.timedelta: _own(datetime.timedelta, "total_seconds"),
    re.Pattern: patterns.METHODS,
    re.Match: {name: partial(_of_match, name) for name in ("group", "groups", "groupdict", "start", "end", "span")},
    **tabular.METHODS,
}
METHODS = {
    kind: {name: Builtin(name, op, name not in _KEEP_ITERATORS, name in MUTATING) for name, op in table.items()}
    for kind, table in _TABLES.items()
}
# A preview shows `receipt.get("id")` as it shows `receipt["id"]`, so that one approval covers what takes it.
_GET_UNKNOWN = Builtin("get", lambda run, holder, key, default=NOTHING, /: operators.index(run, holder, key))
_ATTRIBUTES: dict[type, str] = {
    datetime.date: "year month day",
    datetime.datetime: "hour minute second microsecond tzinfo fold",
    datetime.time: "hour minute second microsecond tzinfo",
    datetime.timedelta: "days seconds microseconds",
    re.Pattern: "pattern groups",
    re.Match: "lastgroup lastindex string",
    BaseException: "args",
    Deque: "maxlen",
    ZoneInfo: "key",
}
_LACKING = ("default_factory", "_fields", "_field_defaults", "_make")  # Python's containers have these, and ours do not


def attribute(run: Execution, holder: Value, name: Value) -> Value:
    """`holder.name`. For a dict that has such a key it is `holder["name"]`."""
    if type(holder[0]) is Unknown or (isinstance(holder[0], Dict) and name[0] in holder[0]):
        return operators.index(run, holder, name)
    return gaining(method(run, holder, name), join(holder[1], name[1]))


def method(run: Execution, holder: Value, name: Value) -> Value:
    """`holder.name`, for a call."""
    if type(holder[0]) is Unknown and name[0] == "get":
        return Method((_GET_UNKNOWN, NONE), holder), NONE
    key, kind = name[0], type(data := run.open(holder))
    if found := METHODS.get(kind, {}).get(key):
        return Method((found, NONE), holder), NONE
    if kind in (Record, Row) and key in data.kind.roles:
        return _member(run, holder, name)
    if isinstance(data, Builtin) and key in data.members:
        return data.members[key], run.seen
    if kind in (Builtin, Class) and key == "__name__":
        return data.name.rpartition(".")[2], run.seen
    if kind is Iter and key == "fieldnames" and key in vars(data):
        return data.fieldnames, run.seen
    own = [it for each, names in _ATTRIBUTES.items() if isinstance(data, each) for it in names.split()]
    if key in own:
        return run.made(getattr(run.read(holder), key))
    known = ", ".join([*own, *METHODS.get(kind, ()), *(data.members if isinstance(data, Builtin) else ())])
    known = known and f". It has {known}"
    if kind not in (*METHODS, type(None)) or key in (*dir(data), *dir(set if kind is Set else kind), *_LACKING):
        raise run.refuse(f"`{key}` of {{}} is not available{known}", holder)
    if issubclass(kind, Dict):
        raise run.fail("AttributeError", "{} is not a key or a method of {}", name, holder)
    if kind in (str, int, List) and not any(key in METHODS[each] for each in (str, List, Set)):
        raise operators.wrong_index(run, holder, name, "AttributeError")
    raise run.fail("AttributeError", f"{{}} has no `{key}`{known}", holder)


def _member(run: Execution, holder: Value, name: Value) -> Value:
    data, kind = holder[0], holder[0].kind
    if (role := kind.roles[name[0]]) in ("method", "property"):
        function = gaining(kind.members[name[0]], run.seen)
        return call_at_once(run, function, holder) if role == "property" else (Method(function, holder), NONE)
    if type(data) is Row:
        run.spend(len(data) >> 3)
        return operators.index(run, holder, (kind.fields.index(name[0]), NONE))
    return operators.index(run, (data.table, holder[1]), name)


def store(run: Execution, holder: Value, name: Value, item: Value | None = None) -> Value:
    """Set an attribute, or with no `item` delete it. A dataclass keeps just the fields that it began with."""
    data = run.open(holder)
    if type(data) is Record and data.kind.base == "@dataclass":
        data = data.table if item and (name[0] in data.table or not data.table.known) else None
    if not isinstance(data, Dict) or name[0].startswith("__"):
        raise run.refuse("that attribute of {} cannot be changed: make a new value", holder)
    return operators.store(run, (data, holder[1]), name, item)
