"""The built-in functions that take iterators, where the prelude would be too slow, or could not take all at once."""

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, join
from planner_core.program import containers, operators
from planner_core.program.calls import CALLABLE, by_name, call, cursor, feed, iterate, lazy, listed, pull
from planner_core.program.containers import Container, Counter, Deque, Dict, Iter, List, Set, Tuple, holding
from planner_core.program.run import ITEM, Execution, in_round
from planner_core.program.values import NOTHING, NotKnown, Op, Value, gaining

EMPTY: Value = (Tuple(), NONE)
_IN_HAND, _KEY, _NUMBER = 3, 4, 5  # in the state of `groupby`: an item and its key; the group's key and number


def decided(run: Execution, value: Value) -> bool:
    if (verdict := run.truth(value)) is None:
        raise NotKnown
    return verdict


async def _next_row(run: Execution, state: Iter) -> Value | None:
    strict, *sources = state
    row: list[Value] = []
    for source in sources:
        if (item := await pull(run, source, state)) is None:
            for other in sources[1:] if strict else ():
                if row or await pull(run, other, state):
                    raise run.fail("ValueError", "zip(strict=True) was given lists of different lengths")
            return None
        row.append(item)
    return (holding(Tuple, row), NONE) if row else None


def _zip(run: Execution, *values: Value, strict: Value = NOTHING) -> Value:
    made = lazy(run, _next_row, decided(run, strict), *(parts := [iterate(run, value) for value in values]))
    if all(it.reads for it in parts):
        made.reads = tuple({id(each): each for it in parts for each in it.reads or ()}.values())
    return made, NONE


def _enumerate(run: Execution, iterable: Value, start: Value = (0, NONE)) -> Value:
    return _zip(run, (range(first := operator.index(run.open(start)), first + 2**62), start[1]), iterable)


async def _peek(run: Execution, state: Iter) -> bool:
    """Whether `groupby` has an item in hand that is in the present group. It takes one if it has none."""
    run.touch(state)
    count, key, source = state[:3]
    if state[_IN_HAND] is None and (item := await pull(run, source, state)):
        run.path, run.control = in_round(state.path, count), join(run.control, state.sources)
        state[0], state[_IN_HAND] = count + 1, (item, item if key[0] is None else await call(run, key, [item]))
    run.seen = state.sources
    is_in = bool(state[_IN_HAND] and state[_KEY]) and run.read(state[_IN_HAND][1]) == run.read(state[_KEY])
    state.sources = run.seen
    return is_in


async def _next_group(run: Execution, state: Iter) -> Value | None:
    state[_NUMBER] += 1
    while await _peek(run, state):
        state[_IN_HAND] = None
    key = state[_KEY] = state[_IN_HAND] and state[_IN_HAND][1]
    return key and (holding(Tuple, (key, (lazy(run, _next_in_group, state, state[_NUMBER]), NONE))), NONE)


async def _next_in_group(run: Execution, state: Iter) -> Value | None:
    (groups, number), item = state, None
    if groups[_NUMBER] == number and await _peek(run, groups):
        item, groups[_IN_HAND] = groups[_IN_HAND][0], None
    state.sources = join(state.sources, groups.sources)
    return item


def _groupby(run: Execution, iterable: Value, key: Value = NOTHING) -> Value:
    return lazy(run, _next_group, 0, key, iterate(run, iterable), None, None, 0, acts=containers.may_act(key[0])), NONE


def _reversed(run: Execution, value: Value, /) -> Value:
    if isinstance(run.open(value), Set | containers.FrozenSet | Iter):
        raise TypeError
    return iterate(run, value, backwards=True), NONE


async def _next(run: Execution, iterator: Value, default: Value | None = None, /) -> Value:
    if type(run.open(iterator)) is not Iter:
        raise run.fail("TypeError", "next() takes a generator, not {}: use [0], or iter(...)", iterator)
    item = await pull(run, iterate(run, iterator)) or default
    run.seen = NONE
    run.open(iterator)
    if item is None:
        raise run.fail("StopIteration", "next() found nothing: give it a default, as in next(..., None)")
    return gaining(item, run.seen)


async def _search(run: Execution, iterable: Value, test: Callable[[Value], bool]) -> Value:
    """A list with the first item that passes the test, if there is one."""
    start, source, found = len(run.changed), iterate(run, iterable), List()
    while not found and (item := await pull(run, source)):
        run.seen = NONE
        found += [item[0]] if test(item) else []
        source.sources = join(source.sources, run.seen)
    run.stopped(start, source.sources)
    return found, source.sources


async def _any_is(wanted: bool, run: Execution, iterable: Value, /) -> Value:
    found, sources = await _search(run, iterable, lambda item: decided(run, item) is wanted)
    return bool(found) is wanted, sources


async def up_to(run: Execution, wanted: Value, value: Value) -> Value:
    """For `in`: as much of an iterator as it needs to see."""
    try:
        return await _search(run, value, lambda item: run.read(item) == run.read(wanted))
    except NotKnown as error:
        return run.recover(error, [wanted, value], "", 0)


async def _total(combine: Op, run: Execution, iterable: Value, /, start: Value = (0, NONE)) -> Value:
    def take(item: Value) -> None:
        nonlocal start
        start = combine(run, start, item)

    if type(start[0]) is str:
        raise run.fail("TypeError", "sum() cannot add texts: use ''.join(...)")
    await feed(run, iterable, take, chosen := Container())
    return gaining(start, chosen.sources)


async def _with_keys(run: Execution, items: Any, key: Value, take: Callable[[Value, Any], None]) -> None:
    """Give `take` each item and its key's data. `run.seen` then has the sources of the keys and of the length."""
    chosen, path, control, count = Container(), run.path, run.control, 0
    chosen.sources, has_key = run.seen, key[0] is not None

    def note(item: Value, own: Value | None = None) -> None:
        run.seen = chosen.sources
        data = run.read(own or item)
        take(item, tuple(data) if type(data) is Tuple else data)  # Python sorts its very own tuples much faster
        chosen.sources = run.seen

    at_once = None if has_key else note
    while item := await pull(run, items, chosen, at_once) if type(items) is Iter else next(items, None):
        if run.spend(2 * ITEM if has_key else ITEM):
            await run.rest()
        run.path, run.control, count = in_round(path, count), join(control, chosen.sources), count + 1
        note(item, await call(run, key, [item]) if has_key else None)
    run.path, run.control, run.seen = path, control, chosen.sources


def _no_order(run: Execution, *keys: Any) -> Exception:
    return run.fail("TypeError", "{} and {} have no order: give key= a number or a text for each", *map(run.made, keys))


async def sorted_(run: Execution, iterable: Value, /, *, key: Value = NOTHING, reverse: Value = NOTHING) -> Value:
    backwards = decided(run, reverse)
    items, keys = run.items(iterable), list[Any]()
    await _with_keys(run, iter(items), key, lambda item, own: keys.append(own))
    try:
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=backwards)
    except (TypeError, ArithmeticError):
        raise _no_order(run, keys[0], next((it for it in keys if type(it) is not type(keys[0])), keys[-1])) from None
    return holding(List, [items[at] for at in order]), run.seen


async def sort(run: Execution, holder: Value, /, *, key: Value = NOTHING, reverse: Value = NOTHING) -> Value:
    items, run.seen = await sorted_(run, holder, key=key, reverse=reverse)
    containers.refill(run.change(holder, run.seen), items)
    holder[0].own = items.own
    return NOTHING


async def _extreme(beats: Op, run: Execution, /, *values: Value, key: Value = NOTHING, default: Any = None) -> Value:
    best: list[Any] = []

    def take(*row: Any) -> None:
        try:
            best[:] = row if not best or beats(row[1], best[1]) else best
        except (TypeError, ArithmeticError):
            raise _no_order(run, best[1], row[1]) from None

    if not values or (default and len(values) > 1):
        raise run.fail("TypeError", "min() and max() take one list, or several values and no default")
    await _with_keys(run, cursor(run, values[0]) if len(values) == 1 else iter(values), key, take)
    if not best and default is None:
        raise run.fail("ValueError", "min() or max() was given no items: test for that first, or give default=")
    return gaining(best[0] if best else default or NOTHING, run.seen)


async def update(run: Execution, holder: Value, /, *others: Value, **named: Value) -> Value:
    """`extend` and `update`. A generator sees what has been added so far."""
    kind, data = type(holder[0]), holder[0]
    if (
        (named and not isinstance(data, Dict))
        or (others[1:] and kind is not Set)
        or (kind in (List, Deque) and not others)
    ):
        raise run.fail("TypeError", "{} cannot be given those arguments", holder)
    for more in (*others, *[by_name(run, named)] * bool(named)):
        if type(more[0]) is Iter:
            run.change(holder)
            await feed(run, more, partial(operators.put, run, data), data)
        elif more[0] is not None or type(data) is not Counter:
            run.apply(operators.absorb, (holder, more), "update()", 0, mutates=True)
    return NOTHING


async def filled(kind: Op, run: Execution, items: Value = EMPTY, /, **named: Value) -> Value:
    (fresh := kind()).owner = run.number
    run.spend(3 * ITEM)
    await update(run, (fresh, NONE), items, **named)
    return fresh, NONE


async def _from_keys(run: Execution, keys: Value, item: Value = NOTHING, /) -> Value:
    await feed(run, keys, partial(operators.set_entry, run, made := Dict(), item=item), made)
    return made, NONE


async def _tuple(run: Execution, items: Value = EMPTY, /) -> Value:
    vars(made := Tuple(data := (await listed(run, items))[0])).update(data.state())
    return made, NONE


def _deque(run: Execution, iterable: Value = EMPTY, maxlen: Value = NOTHING) -> Any:
    (fresh := Deque((), run.read(maxlen))).sources = run.seen
    return filled(lambda: fresh, run, iterable)


async def _defaultdict(run: Execution, factory: Value = NOTHING, entries: Value = EMPTY, /, **named: Value) -> Value:
    if run.open(factory) is not None and not isinstance(factory[0], CALLABLE):
        raise run.fail("TypeError", "defaultdict() takes a function, such as list, and not {}", factory)
    made = await filled(containers.DefaultDict, run, entries, **named)
    made[0].factory = factory
    return made


# These are given iterators as they are.
FUNCTIONS: dict[str, Op] = {
    "iter": lambda run, value, /: (iterate(run, value), NONE),
    "zip": _zip,
    "enumerate": _enumerate,
    "groupby": _groupby,
    "reversed": _reversed,
    "next": _next,
    "any": partial(_any_is, True),
    "all": partial(_any_is, False),
    "min": partial(_extreme, operator.lt),
    "max": partial(_extreme, operator.gt),
    "sum": partial(_total, operators.binary(ast.Add, name="sum()")),
    "math.prod": partial(_total, operators.binary(ast.Mult), start=(1, NONE)),
    "dict.fromkeys": _from_keys,
    "tuple": _tuple,
    "deque": _deque,
    "defaultdict": _defaultdict,
    **{it.__name__: partial(filled, it) for it in (List, Set, containers.FrozenSet, Dict, Counter)},
}
