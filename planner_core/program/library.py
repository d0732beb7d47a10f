"""Every name that a program has without defining it, and the modules that it may import."""

import decimal
import itertools
import json
from functools import cache, partial
from typing import Any

from planner_core.core.sources import NONE, join
from planner_core.program import iterators, methods, modules, operators, text
from planner_core.program.boundary import ProgramError
from planner_core.program.containers import EMPTY, DefaultDict, Dict, List, Tuple
from planner_core.program.describing import type_name
from planner_core.program.methods import pure
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import CALLABLE, NOTHING, Answered, Builtin, Caught, Function, Op, Value

_ERRORS: list[type] = [BaseException, Exception, LookupError, KeyError, IndexError, ValueError, TypeError, NameError]
_ERRORS += [ArithmeticError, ZeroDivisionError, OverflowError, AttributeError, AssertionError, StopIteration]
_ERRORS += [RuntimeError, NotImplementedError, OSError, ConnectionError, TimeoutError, PermissionError]
_ERRORS += [FileNotFoundError, FileExistsError, decimal.InvalidOperation, decimal.DivisionByZero, json.JSONDecodeError]
ERRORS = {kind.__name__: kind for kind in (*_ERRORS, type("ToolError", (Exception,), {}))}
_WIDER = {"bool": "int", "datetime": "date", "Counter": "dict", "defaultdict": "dict"}


def _answer(run: Execution, value: Value) -> Value:
    raise Answered(run.export(value))


async def _print(
    run: Execution, *values: Value, sep: Value = NOTHING, end: Value = NOTHING, flush: Value = NOTHING
) -> Value:
    def line(run: Execution, *values: Value) -> Any:
        between, texts = (" ", NONE) if sep[0] is None else sep, [text.formatted(run, value) for value in values]
        return operators.ADD(run, text.METHODS["join"](run, between, (List(texts), NONE)), ending)

    run.spend(100)  # each is shown as a line, and at once
    ending = ("", NONE) if end[0] in (None, "\n") else end
    run.show(
        [
            run.export(it)
            for it in ([run.apply(line, values, "print()", 0)] if sep[0] is not None or ending[0] else values)
        ]
    )
    return NOTHING


def error_of(kind: str, run: Execution, /, *values: Value) -> Value:
    if kind == "JSONDecodeError" or (len(values) > 1 and issubclass(ERRORS[kind], OSError)):
        raise run.refuse(f"{kind}() cannot be made in that way here: use ValueError(text)")
    for value in values:
        text.as_text(run, value)  # pays for the message
    return Caught.of(ERRORS[kind], *map(run.plain, values)), run.seen


def caught(error: ProgramError) -> Any:
    return error.caught or Caught.of(ERRORS.get(error.kind, Exception), error.message)


def is_a(run: Execution, data: Any, kinds: Value) -> bool:
    def fits(kind: Any) -> bool:
        if type(kind) is tuple:
            return any(map(fits, kind))
        if kind is not None and type(kind) is not Builtin:
            raise run.fail("TypeError", "{} is not a type, such as str or ValueError", kinds)
        return (kind.name if kind else "NoneType") in names

    names = (*data.classes, "BaseException") if type(data) is Caught else (name := type_name(data), _WIDER.get(name))
    return fits(run.plain(kinds))


def _type(run: Execution, value: Value, /) -> Value:
    name = type_name(run.open(value))
    return BUILT_INS.get(name) or _other_type(name), run.seen


async def _defaultdict(run: Execution, factory: Value = NOTHING, entries: Value = EMPTY, /, **named: Value) -> Value:
    if run.open(factory) is not None and not isinstance(factory[0], CALLABLE):
        raise run.fail("TypeError", "defaultdict() takes a function, such as list, and not {}", factory)
    made = await iterators.filled(DefaultDict, run, entries, **named)
    made[0].factory = factory
    return made


def _round(run: Execution, number: Value, ndigits: Value = NOTHING) -> Value:
    digits = run.plain(ndigits)
    run.room_for_number(3.3 * abs(digits or 0))
    run.spend(ITEM + abs(digits or 0))
    return run.made(round(run.plain(number), digits))


def _from_text(native: Any, run: Execution, /, *values: Value, **named: Value) -> Value:
    run.spend(sum(len(data) for data, _ in values if type(data) is str))
    return pure(native, 0)(run, *values, **named)  # type: ignore[no-any-return]


def _rows_of(native: Any, run: Execution, /, *values: Value, **named: Value) -> Value:
    """One of the functions of `itertools` that make tuples of the items that they are given."""
    given = [run.plain(it) if isinstance(it[0], int) else run.items(it) for it in values]
    options: dict[str, Any] = {name: it if name == "fillvalue" else run.plain(it) for name, it in named.items()}
    sizes = [it if isinstance(it, int) else len(it) + 1 for it in (*given, options.get("r", 0))]
    run.room_for_items(sum(sizes) * options.get("repeat", 1))
    made = []
    for row in native(*given, **options):
        run.room_for_items(len(row) + 3)
        made.append((Tuple(item or NOTHING for item in row), NONE))
    return iterators.over(run, made)


def _itemgetter(run: Execution, first: Value, /, *others: Value) -> Value:
    return Function(_GET_ITEMS, {}, {"": (Tuple([first, *others]), NONE)}), NONE


def _get_items(run: Execution, keys: Value, holder: Value, /) -> Value:
    items = [operators.index(run, holder, key) for key in run.items(keys)]
    return items[0] if len(items) == 1 else (Tuple(items), NONE)


_GET_ITEMS = Builtin("itemgetter", _get_items)
_other_type = cache(Builtin)
# These are given iterators as they are. All others are given lists.
_LAZY: dict[str, Op] = iterators.FUNCTIONS | {
    "defaultdict": _defaultdict,
    "len": lambda run, value: (run.length(value), run.seen),
    "bool": lambda run, value=NOTHING: (iterators.decided(run, value), run.seen),
    "str": lambda run, value=("", NONE): text.formatted(run, value),
    "repr": lambda run, value: run.made(text.as_text(run, value, repr)),
    "type": _type,
    "isinstance": lambda run, value, kinds: (is_a(run, run.open(value), kinds), run.seen),
    "print": _print,
    "answer": _answer,
    "again": lambda run, result: result,
    "will_use": lambda run, *tools: NOTHING,
}
_ROWS = ["product", "combinations", "permutations", "pairwise", "zip_longest"]
_EAGER: dict[str, Op] = modules.FUNCTIONS | {
    "list": lambda run, items=EMPTY: run.collected(List(run.items(items))),
    "tuple": lambda run, items=EMPTY: run.collected(Tuple(run.items(items))),
    "dict.fromkeys": lambda run, keys, item=NOTHING: operators.fill(run, Dict(), ((k, item) for k in run.items(keys))),
    "sorted": iterators.sorted_,
    "round": _round,
    "format": text.formatted,
    "int": partial(_from_text, int),
    "float": partial(_from_text, float),
    "Decimal": partial(_from_text, decimal.Decimal),
    "pow": partial(operators.arithmetic, "**"),
    **{native.__name__: pure(native) for native in (abs, divmod, chr, ord, range)},
    **{kind: partial(error_of, kind) for kind in ERRORS},
    **{name: partial(_rows_of, vars(itertools)[name]) for name in _ROWS},
    "heapq.nlargest": partial(iterators.best_few, True),
    "heapq.nsmallest": partial(iterators.best_few, False),
    "itemgetter": _itemgetter,
}
_ROUNDINGS = [f"ROUND_{way}" for way in ("HALF_UP", "HALF_EVEN", "HALF_DOWN", "UP", "DOWN", "CEILING", "FLOOR")]
# What each module has that is also there without an import. `datetime` and `time` are a module and a type at once.
_SHARED = {
    "datetime": ["date", "datetime", "time", "timedelta", "timezone"],
    "collections": ["defaultdict", "Counter"],
    "decimal": ["Decimal", "InvalidOperation", "DivisionByZero", *_ROUNDINGS],
    "itertools": ["chain", "islice", "groupby", "accumulate", *_ROWS],
    "operator": ["itemgetter"],
    "json": ["JSONDecodeError"],
    "zoneinfo": ["ZoneInfo"],
}
MODULES = [*_SHARED, "math", "statistics", "time", "re", "csv", "io", "calendar", "textwrap", "string", "unicodedata"]
MODULES += ["difflib", "bisect", "heapq", "functools", "copy"]
BUILT_INS: dict[str, Any] = {name: Builtin(name) for name in MODULES} | modules.CONSTANTS
BUILT_INS |= {name: Builtin(name, op, name in _EAGER) for name, op in (_LAZY | _EAGER).items()}
BUILT_INS |= {"true": True, "false": False, "null": None, "__name__": "__main__"} | {way: way for way in _ROUNDINGS}
BUILT_INS |= {f"{module}.{name}": BUILT_INS[name] for module, names in _SHARED.items() for name in names}
CLOCK = ("today", "now")


def members(name: str) -> str:
    return ", ".join(each.partition(".")[2] for each in BUILT_INS if each.startswith(f"{name}."))


def attribute(run: Execution, holder: Value, name: Value) -> Value:
    """`holder.name`, where it is not called at once. A dict's field comes before its method of the same name."""
    data, sources = holder[0], join(holder[1], name[1])
    if type(data) is Builtin:
        if name[0] == "__name__":
            return data.name, sources
        if (path := f"{data.name}.{name[0]}") in BUILT_INS:
            return BUILT_INS[path], sources
        if data.name == "str" and name[0] in text.METHODS:
            return Builtin(name[0], methods.METHODS[str][name[0]].op, drains=True), sources
        raise run.refuse(f"`{path}` is not available. There are: {members(data.name) or 'none'}")
    if type(data) is Function and (own := BUILT_INS.get(f"{data.code.name}.{name[0]}")) and "" in data.bound:
        return Function(own, {}, data.bound), sources
    method = methods.METHODS.get(type(data), {}).get(name[0])
    if method and not (isinstance(data, Dict) and name[0] in data):
        return Function(method, {}, {"": holder}), NONE
    return methods.field(run, holder, name)
