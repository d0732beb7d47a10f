"""Every name that a program has without defining it, and the modules that it may import."""

import ast
import datetime
import decimal
import inspect
import itertools
from functools import cache, partial
from typing import Any

from planner_core.core.sources import NONE
from planner_core.program import classes, iterators, methods, modules, operators, prelude, text
from planner_core.program.boundary import Sourced
from planner_core.program.calls import pure, written
from planner_core.program.containers import Dict, List, Record, Row, Set, Tuple, holding
from planner_core.program.describing import type_name
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, Answered, Builtin, Method, Op, Value


def _answer(run: Execution, value: Value) -> Value:
    raise Answered(Sourced(*run.export(value)))


async def _print(run: Execution, *values: Value, sep: Any = NOTHING, end: Any = NOTHING, flush: Any = None) -> Value:
    def line(run: Execution, *values: Value) -> Any:
        between, texts = (" ", NONE) if sep[0] is None else sep, [text.formatted(run, value) for value in values]
        return operators.ADD(run, text.METHODS["join"](run, between, (holding(List, texts), NONE)), ending)

    run.spend(100)  # each is shown as a line, and at once
    ending = ("", NONE) if end[0] in (None, "\n") else end
    shown = [run.apply(line, values, "print()")] if sep[0] is not None or ending[0] else values
    run.add(run.host, run.host.show, [Sourced(*run.export(it)) for it in shown])
    return NOTHING


def _type(run: Execution, value: Value, /) -> Value:
    name = type_name(data := run.open(value))
    return data.kind if type(data) in (Record, Row) else BUILT_INS.get(name) or _other_type(name), run.seen


def _round(run: Execution, number: Value, ndigits: Value = NOTHING) -> Value:
    digits = run.read(ndigits)
    run.room_for_number(3.3 * abs(digits or 0))
    run.spend(ITEM + abs(digits or 0))
    return run.made(round(run.read(number), digits))


def _from_text(native: Any, run: Execution, /, *values: Value, **named: Value) -> Value:
    run.spend(sum(len(data) for data, _ in values if type(data) is str))
    return pure(native, 0)(run, *values, **named)  # type: ignore[no-any-return]


def _get_items(run: Execution, keys: Value, holder: Value, /) -> Value:
    run.spend(2 * ITEM * len(keys[0]))
    items = [operators.index(run, holder, key) for key in run.walk(keys)]
    return items[0] if len(items) == 1 else (holding(Tuple, items), NONE)


def _islice(run: Execution, iterable: Value, /, *bounds: Value) -> Any:
    itertools.islice((), *(limits := [run.read(bound) for bound in bounds]))  # refuses what Python refuses
    return _WRITTEN_OPS["sliced"](run, iterable, *map(run.made, slice(*limits).indices(2**61)))


def _unbound(kind: type, op: Any, run: Execution, holder: Value, /, *values: Value, **named: Value) -> Any:
    """A method that is reached by its type, as in `map(str.strip, values)`."""
    if not isinstance(run.open(holder), kind):
        raise TypeError
    if type(holder[0]) is not kind:  # `date.replace` makes a broken datetime of one, which can crash Python
        raise run.refuse("call that method on {} itself", holder)
    return op(run, holder, *values, **named)


_GET_ITEMS = Builtin("itemgetter", _get_items), NONE
_other_type = cache(Builtin)
_WRITTEN_OPS = {name: written(it) for name, it in vars(prelude).items() if inspect.isfunction(it)}
PRELUDE = {name: Builtin(name, op) for name, op in _WRITTEN_OPS.items()}
_WRITTEN = {
    "": "map filter chain accumulate pairwise zip_longest",
    "chain.": "from_iterable",
    "itertools.": "count cycle repeat takewhile dropwhile",
    "functools.": "reduce",
    "heapq.": "nlargest nsmallest",
}
# These are given iterators as they are. All others are given lists.
_LAZY: dict[str, Any] = {
    **iterators.FUNCTIONS,
    **classes.FUNCTIONS,
    "len": lambda run, value: (run.length(value), run.seen),
    "bool": lambda run, value=NOTHING: (iterators.decided(run, value), run.seen),
    "str": lambda run, value=("", NONE): text.formatted(run, value),
    "repr": lambda run, value: run.made(text.as_text(run, value, repr)),
    "json.dumps": text.dumps,
    "type": _type,
    "islice": _islice,
    "itemgetter": lambda run, key, /, *others: (Method(_GET_ITEMS, (holding(Tuple, (key, *others)), NONE)), NONE),
    "print": _print,
    "answer": _answer,
    "again": lambda run, result: result,
    "will_use": lambda run, *tools: NOTHING,
}
for _kind in (it for it in operators.NATIVE if not issubclass(it, ast.unaryop)):
    _LAZY[f"operator.{operators.NATIVE[_kind].__name__}"] = operators.binary(_kind)
_EAGER: dict[str, Op] = modules.FUNCTIONS | {
    "sorted": iterators.sorted_,
    "round": _round,
    "format": text.formatted,
    "pow": partial(operators.arithmetic, ast.Pow),
    **{native.__name__: partial(_from_text, native) for native in (int, float, decimal.Decimal)},
    **{native.__name__: pure(native) for native in (abs, divmod, chr, ord, range, bin, hex, oct)},
    **{name: modules.FUNCTIONS[f"itertools.{name}"] for name in modules.ROWS.split()},
}
_ROUNDINGS = [f"ROUND_{way}" for way in ("HALF_UP", "HALF_EVEN", "HALF_DOWN", "UP", "DOWN", "CEILING", "FLOOR")]
# What each module has that is also there without an import. `datetime` and `time` are a module and a type at once.
_SHARED = {
    "datetime": ["date", "datetime", "time", "timedelta", "timezone"],
    "collections": ["defaultdict", "Counter", "deque"],
    "decimal": ["Decimal", "InvalidOperation", "DivisionByZero", *_ROUNDINGS],
    "itertools": ["chain", "islice", "groupby", "accumulate", "pairwise", "zip_longest", *modules.ROWS.split()],
    "operator": ["itemgetter"],
    "json": ["JSONDecodeError"],
    "statistics": ["StatisticsError"],
    "zoneinfo": ["ZoneInfo"],
}
_OTHERS = """math time re csv io calendar textwrap string unicodedata difflib bisect heapq functools copy dataclasses
    typing hashlib base64 html"""
MODULES = [*_SHARED, *_OTHERS.split()]
_ONLY_NAMES = ("object", "bytes", "dataclasses.dataclass", "dataclasses.field")  # for `isinstance`, or for `lowering`
BUILT_INS: dict[str, Any] = {name: Builtin(name) for name in (*MODULES, *_ONLY_NAMES)}
for _kind in (str, List, Dict, Set, datetime.date, datetime.datetime):
    for _name, _it in methods.METHODS[_kind].items():
        _op = partial(_unbound, _kind, _it.op)
        BUILT_INS[f"{_kind.__name__.lower()}.{_name}"] = Builtin(_name, _op, _kind is str, _it.mutates)
BUILT_INS |= {name: Builtin(name, op, name in _EAGER and "copy." not in name) for name, op in (_LAZY | _EAGER).items()}
BUILT_INS |= {module + name: PRELUDE[name] for module, names in _WRITTEN.items() for name in names.split()}
BUILT_INS |= modules.CONSTANTS | {way: way for way in _ROUNDINGS}
BUILT_INS |= {"true": True, "false": False, "null": None, "__name__": "__main__"}
BUILT_INS |= {f"{module}.{name}": BUILT_INS[name] for module, names in _SHARED.items() for name in names}
BUILT_INS |= {f"<{name}>": BUILT_INS[name] for name in ("type", "AssertionError")}
for _path, _member in BUILT_INS.items():
    if (_owner := _path.rpartition(".")[0]) in BUILT_INS:
        BUILT_INS[_owner].members[_path.rpartition(".")[2]] = _member
CLOCK = ("today", "now")
