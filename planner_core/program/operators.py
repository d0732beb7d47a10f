"""Arithmetic, comparison, indexing and assignment to items."""

import ast
import datetime
import math
import operator
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, Unknown, join
from planner_core.program import text
from planner_core.program.boundary import ProgramError
from planner_core.program.calls import call_at_once
from planner_core.program.containers import Container, Counter, Deque, Dict, FrozenSet, List, Set, Tuple, View
from planner_core.program.describing import shortly
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, NUMBERS, Builtin, Class, Compound, Op, Value, gaining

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
    is_quick = compares or sign in ("+", "-", "*")

    def apply(run: Execution, left: Value, right: Value) -> Value:
        (a, first), (b, second) = left, right
        are_small = type(a) in NUMBERS and type(b) in NUMBERS and -1e99 < a < 1e99 and -1e99 < b < 1e99
        if native and is_quick and (are_small or (compares and type(a) is type(b) is str and len(a) < 1_000)):
            return native(a, b), first if first is second else join(first, second)
        run.spend(0 if compares else ITEM)
        return run.apply(op, (left, right), name or f"`{sign}`", line, is_in_place)

    return apply


def arithmetic(kind: type, run: Execution, left: Value, right: Value) -> Value:
    sign = SIGNS[kind]
    if sign == "+" and Unknown in (type(left[0]), type(right[0])) and (_is_text(left[0]) or _is_text(right[0])):
        return text.spliced(run, left, right)
    if sign == "|" and _is_union(left[0], right[0]):
        return Tuple((left, right)), NONE
    a, b = run.open(left), run.open(right)
    if isinstance(a, str | bytes) and sign == "%":
        return text.percent(run, a, right)
    if isinstance(a, Container) or isinstance(b, Container):
        return _of_containers(kind, run, left, right)
    for words, times in ((a, b), (b, a)) if sign == "*" else ():
        run.room_for_text(len(words) * times if isinstance(words, str | bytes) and isinstance(times, int) else 0)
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


def compare(kind: type, run: Execution, left: Value, right: Value) -> Value:
    if kind not in NATIVE:
        test = same if kind in (ast.Is, ast.IsNot) else contains
        return test(run, left, right) is (kind in (ast.Is, ast.In)), run.seen
    if (left[0] is None or right[0] is None) and kind in (ast.Eq, ast.NotEq):  # no need to look inside the other
        return NATIVE[kind](run.open(left) is None, run.open(right) is None), run.seen
    a, b = run.plain(left), run.plain(right)
    if type(a) is not type(b):
        run.missed(a, [b] if isinstance(b, str | datetime.date) else ())
    return NATIVE[kind](a, b), run.seen


def _sequence(data: Any) -> Any:
    """The kind of sequence that is made from it by `+`, `*` or a slice."""
    return List if type(data) is List else Tuple if isinstance(data, Tuple) else None


def _of_containers(kind: type, run: Execution, left: Value, right: Value) -> Value:
    a, b, sign = left[0], right[0], SIGNS[kind]
    if Deque in (type(a), type(b)):
        raise run.refuse(f"`{sign}` is not available for a deque: use its methods")
    if sign == "+" and _sequence(a) and _sequence(a) is _sequence(b):
        run.room_for_items(len(a) + len(b))
        return run.collected(_sequence(a)([*run.walk(left), *run.walk(right)]))
    if sign == "*" and (_sequence(a) or _sequence(b)):
        (many, times) = (left, b) if _sequence(a) else (right, a)
        run.room_for_items(len(many[0]) * operator.index(times))
        return run.collected(_sequence(many[0])(run.items(many) * times))
    if sign in "+-|&" and type(a) is type(b) is Counter:
        run.spend(4 * ITEM * (len(a) + len(b)))
        return run.made(NATIVE[kind](run.plain(left), run.plain(right)))
    if sign == "|" and isinstance(a, Dict) and isinstance(b, Dict):
        like = Dict() if type(a) is Counter else a
        return fill(run, empty_like(run, like), [*pairs(run, left), *pairs(run, right)])
    if sign in "|&-^" and ((isinstance(a, Set) and isinstance(b, Set)) or View in (type(a), type(b))):
        return combine(sign, run, left, right)
    raise TypeError


def _in_place(kind: type, run: Execution, left: Value, right: Value) -> Value:
    a, b = left[0], right[0]
    if not isinstance(a, List | Dict | Set) or type(a) is FrozenSet:
        return arithmetic(kind, run, left, right)
    unites = isinstance(b, Set) if type(a) is Set else isinstance(a, Dict) and type(a) is not Counter
    if (kind is ast.Add and type(a) is List) or (kind is ast.BitOr and unites):
        absorb(run, left, right)
    elif type((result := arithmetic(kind, run, left, right))[0]) is type(a):
        replace(run, left, result)
    else:
        return result
    return left


def replace(run: Execution, holder: Value, new: Value) -> Value:
    data = run.change(holder, new[0].extent, new[1])
    data.clear()
    data.update(new[0]) if isinstance(data, dict) else data.extend(new[0])
    return NOTHING


def same(run: Execution, left: Value, right: Value) -> bool:
    """`is`. Whether two equal texts are one object could differ between a run and its replay, so they are."""
    a, b = run.open(left), run.open(right)
    is_by_value = type(a) is type(b) and (type(a) is Class or not isinstance(a, Container | Compound))
    return a is b or (is_by_value and run.plain(left) == b)


def contains(run: Execution, item: Value, holder: Value) -> bool:
    data = run.open(holder)
    if type(data) is View and data.part == "keys":
        data = data[0][0]
    if isinstance(data, dict):
        if not (is_in := (key := run.key(item)) in data):
            run.missed(key, data)
        return is_in
    wanted = run.plain(item)
    if type(data) is Class and not hasattr(wanted, "__kind__"):  # the versions of Python differ here
        raise run.refuse("only a member can be `in` an enum: test against a list of its values")
    if isinstance(data, str | bytes) or (type(data) is range and type(wanted) is int):
        run.spend(0 if type(data) is range else len(data) >> 5)
        return wanted in data
    return position(run, wanted, holder) is not None


def position(run: Execution, wanted: Any, holder: Value, start: int = 0) -> int | None:
    """Where a plain value first is, from `start` on."""
    data = run.open(holder)
    items = data if isinstance(data, List | Tuple) else run.items(holder)
    for at in range(start, len(items)):
        if (found := run.plain(items[at])) is wanted or found == wanted:
            run.spend(at - start)
            return at
    run.spend(max(0, len(items) - start))
    run.missed(wanted, (data for data, _ in items if isinstance(data, str | datetime.date)))
    return None


# Dicts and sets


def empty_like(run: Execution, data: Any) -> Any:
    fresh = type(data)()
    vars(fresh).update({name: it for name, it in vars(data).items() if name in ("factory", "maxlen")}, owner=run.undo)
    return fresh


def set_entry(run: Execution, data: Any, key: Value, item: Value) -> None:
    """The item takes its key's sources, so that a look-up need not take those of all the keys."""
    before, run.seen = run.seen, NONE
    run.spend(2 * ITEM)
    plain = run.key(key)
    if not isinstance(data, Set) or plain not in data:
        data[plain] = gaining(item, run.seen)
    data.extent, run.seen = join(data.extent, run.seen), before


def fill(run: Execution, fresh: Any, entries: Iterable[tuple[Value, Value]]) -> Value:
    for key, item in entries:
        set_entry(run, fresh, key, item)
    return run.collected(fresh)


def make_set(run: Execution, items: Iterable[Value]) -> Value:
    return fill(run, Set(), ((item, item) for item in items))


def pairs(run: Execution, value: Value) -> list[tuple[Value, Value]]:
    """The entries of a dict. Each item has the sources of its own key, and the caller has seen those of all."""
    if not isinstance(data := run.open(value), Dict):
        raise run.fail("TypeError", "`**` takes a dict, not {}", value)
    run.room_for_items(2 * len(data))
    return [((run.wrap(key), NONE), gaining(item, join(value[1], data.order))) for key, item in data.items()]


def put(run: Execution, data: Any, item: Value, count: Value = (1, NONE)) -> None:
    """Add one item to a container that is ready to be changed, as `extend` or `update` would."""
    if isinstance(data, List):
        data.append(item)
    elif type(data) is Counter:
        if not isinstance(count[0], int | float | Decimal | Unknown):
            raise run.refuse("a Counter counts in numbers, and not in {}: use a dict", count)
        set_entry(run, data, item, ADD(run, data.get(run.key(item), (0, NONE)), count))
    elif isinstance(data, Set):
        set_entry(run, data, item, item)
    elif len(pair := item[0] if type(item[0]) is Tuple and not item[1] else run.items(item)) == 2:
        set_entry(run, data, *pair)
    else:
        raise run.fail("ValueError", "{} is not a key and a value", item)


def absorb(run: Execution, holder: Value, more: Value) -> Value:
    """`extend` or `update`, with anything but an iterator."""
    is_mapping = isinstance(holder[0], Dict) and isinstance(run.open(more), Dict)
    items: list[Any] = pairs(run, more) if is_mapping else run.items(more)
    data = run.change(holder, run.seen)
    add = set_entry if is_mapping and type(data) is not Counter else put
    for item in items:
        add(run, data, *(item if is_mapping else [item]))
    return NOTHING


def combine(sign: str, run: Execution, left: Value, *others: Value) -> Value:
    a = make_set(run, run.items(left))[0]
    for other in others:
        b = make_set(run, run.items(other))[0]
        for key in a.keys() - b.keys():
            run.missed(key, b)
        kept = {key: item for key, item in a.items() if sign == "|" or (key in b) == (sign == "&")}
        a = Set(kept | {key: item for key, item in b.items() if sign in "|^" and key not in a})
    a = FrozenSet(a) if type(left[0]) is FrozenSet else a
    return run.collected(a) if sign == "|" else (a, run.seen)  # each side is a filter on the other


# Items


def index(run: Execution, holder: Value, key: Value) -> Value:
    data = holder[0]
    if type(data) is Unknown and data.origin is not None and type(key[0]) in (str, int):
        return Unknown(data.origin, (*data.fields, key[0])), join(holder[1], key[1])
    if type(data) is Builtin and data.name in ("list", "dict", "tuple", "set", "typing"):  # `list[str]` is for extract
        return (List([key]), NONE) if data.name == "list" else holder
    if type(data) is Class and data.listed:
        data, _ = holder = data.members, holder[1]
    plain = run.key(key) if isinstance(data, Dict) else run.plain(key)
    around = join(holder[1], run.seen)
    run.open(holder)
    if isinstance(data, Dict):
        if plain in data:
            return data[plain][0], join(data[plain][1], join(around, data.order))
        run.missed(plain, data)
        return _missing(run, holder, key)
    if type(data) is re.Match:
        return run.made(data[plain])
    is_place = isinstance(plain, int) or (type(plain) is slice and type(data) is not Deque)
    if not is_place or not isinstance(data, List | Tuple | str | bytes | range):
        raise wrong_index(run, holder, key)
    if type(plain) is not slice and not -len(data) <= plain < len(data):
        theirs = f"{data.title if isinstance(data, Container) else 'string'} index out of range", NONE
        raise run.fail("IndexError", "there is no item at {} in {}: test its length", key, holder, argument=theirs)
    if not isinstance(data, Container):
        return run.made(data[plain])
    around = join(around, join(data.order, data.extent))
    if type(plain) is not slice:
        return data[plain][0], join(data[plain][1], around)
    run.room_for_items(len(range(len(data))[plain]))
    return run.collected(_sequence(data)(data[plain]))[0], around


def slice_of(run: Execution, /, *bounds: Value) -> Value:
    (made := slice(*map(run.plain, bounds))).indices(0)  # refuses what is not a whole number
    return made, run.seen


def _missing(run: Execution, holder: Value, key: Value) -> Value:
    data = holder[0]
    if type(data) is Counter:
        return 0, run.seen
    if getattr(data, "factory", NOTHING)[0] is None:
        raise run.no_key(key, holder)
    item = call_at_once(run, data.factory)
    run.seen = NONE
    store(run, holder, key, item)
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
    """Set an item, or with none delete it."""
    data = holder[0]
    if item is None:
        return delete(run, holder, key)
    if isinstance(data, Dict):
        plain = run.key(key)
        run.spend(ITEM)
        run.change(holder, run.seen)[plain] = (item[0], join(item[1], run.seen))
        return NOTHING
    at = run.plain(key)
    chosen_by = run.seen
    if not isinstance(run.open(holder), List):
        raise run.fail("TypeError", "{} cannot be changed: make a new value, or use a list or a dict", holder)
    if type(at) is slice and type(data) is List:
        items = run.items(item)
        run.spend(len(data) >> 5)
        run.change(holder, run.seen, chosen_by)[at] = items
    else:
        index(run, holder, key)
        run.change(holder)[at] = (item[0], join(item[1], chosen_by))
    return NOTHING


def delete(run: Execution, holder: Value, key: Value) -> Value:
    """Take out what is under a key, at a place or in a slice, and give it."""
    if not isinstance(data := run.open(holder), List | Dict):
        raise run.fail("TypeError", "nothing can be deleted from {}", holder)
    if isinstance(data, Dict) and run.key(key) not in data:
        raise run.no_key(key, holder)
    run.seen = NONE
    item, at = index(run, holder, key), run.plain(key)
    run.spend(0 if at == -1 or isinstance(data, Dict) else len(data) >> 7)
    del run.change(holder, run.seen, key[1] if isinstance(data, List) else NONE)[at]
    return item


ADD = binary(ast.Add)
