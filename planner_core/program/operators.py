"""Arithmetic, comparison, indexing and assignment to items."""

import ast
import copy
import datetime
import math
import operator
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, Unknown, join
from planner_core.program import containers, text
from planner_core.program.boundary import ProgramError
from planner_core.program.calls import call_at_once
from planner_core.program.containers import Container, Counter, Deque, Dict, List, Members, Object, Set, Tuple, View
from planner_core.program.describing import shortly
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, NUMBERS, Builtin, Class, Closure, Op, Value

# Each operator's node, its sign, and its name in the module `operator`.
_TABLE = """Add + add, Sub - sub, Mult * mul, Div / truediv, FloorDiv // floordiv, Mod % mod, Pow ** pow, BitOr | or_,
    BitAnd & and_, BitXor ^ xor, LShift << lshift, RShift >> rshift, Eq == eq, NotEq != ne, Lt < lt, LtE <= le,
    Gt > gt, GtE >= ge, USub - neg, UAdd + pos, Invert ~ invert"""
SIGNS = {vars(ast)[node]: sign for node, sign, _ in map(str.split, _TABLE.split(","))}
SIGNS |= {ast.Not: "not", ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not"}
NATIVE = {vars(ast)[node]: vars(operator)[name] for node, _, name in map(str.split, _TABLE.split(","))}


def binary(kind: type, line: int = 0, name: str = "", is_in_place: bool = False) -> Op:
    """An operator or a comparison, as code applies it. Small numbers and short texts go straight to Python's own."""
    sign, native, compares = SIGNS[kind], NATIVE.get(kind), issubclass(kind, ast.cmpop)
    op = partial(compare if compares else _in_place if is_in_place else arithmetic, kind)
    quick = native if compares or sign in ("+", "-", "*") else None

    def apply(run: Execution, left: Value, right: Value) -> Value:
        (a, first), (b, second) = left, right
        if type(a) is str:
            is_small = compares and type(b) is str and len(a) < 1_000
        else:
            is_small = type(a) in NUMBERS and type(b) in NUMBERS and (compares or (abs(a) < 1e99 and abs(b) < 1e99))
        if is_small and quick:
            return quick(a, b), first if second <= first else join(first, second)
        run.spend(0 if compares else ITEM)
        return run.apply(op, (left, right), name or f"`{sign}`", line, is_in_place)

    return apply


def arithmetic(kind: type, run: Execution, left: Value, right: Value) -> Value:
    sign = SIGNS[kind]
    if sign == "+" and Unknown in (type(left[0]), type(right[0])) and (_is_text(left[0]) or _is_text(right[0])):
        return text.spliced(run, left, right)
    if sign == "|" and _is_union(left[0], right[0]):
        return containers.holding(Tuple, (left, right)), NONE
    a, b = run.open(left), run.open(right)
    if isinstance(a, str | bytes) and sign == "%":
        return text.percent(run, a, right)
    if (sign == "+" and type(a) is type(b) is List) or (sign == "|" and _are_dicts(a, b)):
        return absorb(run, copied(run, left), right)
    if sign in "|&-^" and View in (type(a), type(b)):
        a, b = make_set(run, left), make_set(run, right)
    elif isinstance(a, Members) != isinstance(b, Members):  # ours would take any iterable
        raise TypeError
    elif isinstance(a, Container) or isinstance(b, Container):
        a, b = run.read(left), run.read(right)
    for member in a if isinstance(a, Members) and sign != "|" else ():
        run.missed(member, b)
    for many, times in ((a, b), (b, a)) if sign == "*" else ():
        if isinstance(many, Sequence) and isinstance(times, int):
            (run.room_for_items if isinstance(many, Container) else run.room_for_text)(len(many) * times)
    if sign in ("**", "<<"):
        run.spend(10 * ITEM if type(a) in NUMBERS and type(b) in NUMBERS else 1_000)
        if isinstance(a, int) and isinstance(b, int) and b > 0:
            run.room_for_number(min(b, 10**6) * (math.log2(abs(a) or 1) if sign == "**" else 1))
    return run.made(NATIVE[kind](a, b))


def _is_text(data: Any) -> bool:
    return type(data) is str or (type(data) is Unknown and bool(data.parts))


def _is_union(a: Any, b: Any) -> bool:
    """As in `str | None` and `list[str] | None`, for extract and isinstance."""
    kinds = {type(a), type(b)}
    has_type = bool(kinds & {Builtin, Class}) or (b is None and a is not None)
    return has_type and kinds <= {Builtin, Class, List, Tuple, Dict, type(None)}


def _are_dicts(a: Any, b: Any) -> bool:
    return isinstance(a, Dict) and isinstance(b, Dict) and type(a) is not Counter


def _in_place(kind: type, run: Execution, left: Value, right: Value) -> Value:
    a, b = left[0], right[0]
    if not isinstance(a, containers.MUTABLE) or (type(a) is Set and type(b) is View):
        return arithmetic(kind, run, left, right)
    unites = isinstance(b, Members) if type(a) is Set else _are_dicts(a, a)
    if (kind is ast.Add and isinstance(a, List | Deque)) or (kind is ast.BitOr and unites):
        return absorb(run, left, right)
    result = arithmetic(kind, run, left, right)
    if type(result[0]) is not type(a):
        return result
    containers.refill(run.rearrange(left), result[0])
    return left


def compare(kind: type, run: Execution, left: Value, right: Value) -> Value:
    if kind not in NATIVE:
        test = _same if kind in (ast.Is, ast.IsNot) else _contains
        return test(run, left, right) is (kind in (ast.Is, ast.In)), run.seen
    if (left[0] is None or right[0] is None) and kind in (ast.Eq, ast.NotEq):  # no need to look inside the other
        return NATIVE[kind](run.open(left) is None, run.open(right) is None), run.seen
    a, b = run.read(left), run.read(right)
    if "values" in (getattr(a, "part", ""), getattr(b, "part", "")) and all(isinstance(it, Members) for it in (a, b)):
        raise run.refuse("values() cannot be compared: put list(...) around it")
    if type(a) is not type(b):
        run.missed(a, [b] if isinstance(b, str | datetime.date) else ())
    return NATIVE[kind](a, b), run.seen


def _same(run: Execution, left: Value, right: Value) -> bool:
    """`is`. Whether two equal texts are one object could differ between a run and its replay, so they are."""
    a, b = run.open(left), run.open(right)
    return a is b or (type(a) is type(b) and not isinstance(a, Container | Object | Closure) and run.read(left) == b)


def _contains(run: Execution, item: Value, holder: Value) -> bool:
    data = run.open(holder)
    if isinstance(data, Dict | Members) and getattr(data, "part", "keys") == "keys":
        if not (is_in := (key := run.key(item)) in data):
            run.missed(key, data)
        return is_in
    wanted = run.read(item)
    if isinstance(data, str | bytes) or (type(data) is range and type(wanted) is int):
        run.spend(0 if type(data) is range else len(data) >> 5)
        return wanted in data
    return position(run, wanted, holder) is not None


def position(run: Execution, wanted: Any, holder: Value, start: int = 0) -> int | None:
    """Where something first is, from `start` on. The items after it are neither seen nor paid for."""
    for at, item in enumerate(run.walk(holder) if isinstance(holder[0], list | tuple) else run.items(holder)):
        run.spend(1)
        if at >= start and ((found := run.read(item)) is wanted or found == wanted):
            return at
    run.missed(wanted, (data for data, _ in run.walk(holder) if isinstance(data, str | datetime.date)))
    return None


# Containers


def copied(run: Execution, value: Value, /) -> Value:
    """A shallow copy."""
    if isinstance(data := run.open(value), Object | View | containers.Iter):
        raise run.refuse("{} cannot be copied in that way: use list() or copy.deepcopy()", value)
    if not isinstance(data, Container):
        return value
    run.room_for_items(len(data) + 3)  # type: ignore[arg-type]
    run.weigh((list(data) if isinstance(data, Dict) else None, NONE))  # its keys are hashed again
    fresh = copy.copy(data)
    fresh.__dict__ = data.state() | {"owner": run.number}
    return fresh, value[1]


def put(run: Execution, data: Any, item: Value, count: Value = (1, NONE)) -> None:
    """Add one item to a container that is ready to be changed, as `extend` or `update` would."""
    if isinstance(data, List | Deque):
        data.add(item)
    elif type(data) is Counter:
        if not isinstance(count[0], int | float | Decimal | Unknown):
            raise run.refuse("a Counter counts in numbers, and not in {}: use a dict", count)
        set_entry(run, data, item, ADD(run, (data[key := run.key(item)], data.own.get(key, NONE)), count))
    elif isinstance(data, Members):
        set_entry(run, data, item, NOTHING)
    elif len(pair := run.items(item)) == 2:
        set_entry(run, data, *pair)
    else:
        raise run.fail("ValueError", "{} is not a key and a value", item)


def set_entry(run: Execution, data: Any, key: Value, item: Value) -> None:
    run.spend(2 * ITEM)
    (data if data.has_places else data.members)[place := run.key(key)] = item[0]
    data.sources = join(data.sources, run.seen)
    data.tag(place, item[1])


def make_set(run: Execution, iterable: Value) -> Set:
    return Set(map(run.key, run.items(iterable)))


def pairs(run: Execution, value: Value) -> Iterable[tuple[Value, Value]]:
    """The entries of a dict."""
    if not isinstance(data := run.open(value), Dict):
        raise run.fail("TypeError", "`**` takes a dict, not {}", value)
    run.room_for_items(2 * len(data))
    return [((key, NONE), (item, join(run.seen, data.own.get(key, NONE)))) for key, item in data.items()]


def absorb(run: Execution, holder: Value, more: Value) -> Value:
    """`extend` or `update`, with anything but an iterator."""
    is_mapping = isinstance(holder[0], Dict) and isinstance(run.open(more), Dict)
    items: Any = pairs(run, more) if is_mapping else run.items(more)
    data = run.change(holder, run.seen)
    add = set_entry if is_mapping and type(data) is not Counter else put
    for item in items:
        add(run, data, *(item if is_mapping else [item]))
    return holder


def index(run: Execution, holder: Value, key: Value) -> Value:
    data = holder[0]
    if type(data) is Unknown and data.origin is not None and type(key[0]) in (str, int):
        return Unknown(data.origin, (*data.fields, key[0])), join(holder[1], key[1])
    if type(data) is Builtin and data.name in ("list", "dict", "tuple", "set", "typing"):  # `list[str]` is for extract
        return (containers.holding(List, [key]), NONE) if data.name == "list" else holder
    at = run.key(key) if isinstance(data, Dict) else run.read(key)
    if isinstance(run.open(holder), Dict):
        return (data[at], join(run.seen, data.own.get(at, NONE))) if at in data else _missing(run, holder, key)
    if isinstance(data, re.Match):
        return run.made(data[at])
    if not isinstance(data, Sequence) or not isinstance(at, int | slice):
        raise wrong_index(run, holder, key)
    if isinstance(at, int) and not -len(data) <= at < len(data):
        theirs = f"{type(data).__name__ if isinstance(data, Container) else 'string'} index out of range"
        raise run.fail("IndexError", "there is no item at {} in {}: test its length", key, holder, argument=theirs)
    if not isinstance(data, Container):
        return run.made(data[at])
    if isinstance(at, int):
        run.spend(abs(at) >> 9 if type(holder[0]) is Deque else 0)
        return data[at], join(run.seen, data.own.get(at % len(data), NONE))
    part = run.adopt(data[at])
    part.own = data.own and {new: data.own.get(old, NONE) for new, old in enumerate(range(len(data))[at])}
    return part, run.seen


def slice_of(run: Execution, /, *bounds: Value) -> Value:
    (made := slice(*map(run.read, bounds))).indices(0)  # refuses what is not a whole number
    return made, run.seen


def _missing(run: Execution, holder: Value, key: Value) -> Value:
    run.missed(key[0], data := holder[0])
    if type(data) is Counter:
        return 0, run.seen
    if getattr(data, "factory", NOTHING)[0] is None:
        words = "{} is not a key of {}. Use one of those, or test with `in`"
        raise run.fail("KeyError", words, key, holder, argument=key[0])
    store(run, holder, key, call_at_once(run, data.factory))
    return index(run, holder, key)


def wrong_index(run: Execution, holder: Value, key: Value, kind: str = "TypeError") -> ProgramError:
    advice = ""
    if type(key[0]) is str and type(holder[0]) in (List, Tuple):
        advice = ": loop over it, or take one item first, as in rows[0]"
    elif type(key[0]) is str and type(holder[0]) is str and holder[0].lstrip()[:1] in ("{", "["):
        advice = ": it is JSON in text, so put json.loads(...) around the call that gave it"
    elif type(key[0]) is str and type(holder[0]) in (str, int):
        wanted = "string" if type(holder[0]) is str else "integer"
        takers = []
        for tool in run.world.outside.values():
            first = next(iter(tool.parameters.get("properties", {}).values()), None)
            fits = isinstance(first, dict) and first.get("type") == wanted
            if fits and tool.kind == "lookup" and len(tool.parameters.get("required", ())) < 2:
                takers.append(f"{tool.name}({next(iter(tool.spellings))}={shortly(holder[0])})[{shortly(key[0])}]")
        advice = ": it is not a record. Use it as it is" + "".join(f", or call {each}" for each in takers[:8])
    return run.fail(kind, "{} cannot be indexed by {}" + advice, holder, key)


def store(run: Execution, holder: Value, key: Value, item: Value | None = None) -> Value:
    """Set an item or a slice, or with no `item` delete it."""
    data = holder[0]
    if isinstance(data, Dict) and item:
        run.key(key)  # an unknown key changes nothing here
        set_entry(run, run.change(holder), key, item)
    elif not isinstance(run.open(holder), List | Deque | Dict):
        raise run.fail("TypeError", "{} cannot be changed: make a new value, or use a list or a dict", holder)
    elif item and type(key[0]) is not slice:
        index(run, holder, key)
        run.change(holder, key[1])[key[0]] = item[0]
        data.tag(key[0] % len(data), item[1])
    else:
        at = run.read(key)
        run.spend(0 if isinstance(data, Dict) else len(data) >> 7)
        run.note(items := run.items(item) if item else [])
        run.rearrange(holder)
        operator.setitem(data, at, [it for it, _ in items]) if item else operator.delitem(data, at)
    return NOTHING


ADD = binary(ast.Add)
