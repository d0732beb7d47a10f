"""The built-in functions that make or take iterators, or call back into the program."""

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, join
from planner_core.program import operators
from planner_core.program.calls import call
from planner_core.program.containers import EMPTY, Container, Counter, Dict, Iter, List, Set, Tuple, may_act
from planner_core.program.pulling import cursor, feed, iterate, lazy, pull
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, NotKnown, Op, Value, gaining


def _calling(run: Execution, step: Op, function: Value, *state: Any) -> Value:
    """An iterator that calls a function. Its state begins with a count of those calls, and the function."""
    return lazy(run, step, 0, function, *state, calm=False, acts=may_act(function[0])), NONE


async def _call_next(run: Execution, state: Iter, *values: Value) -> Value:
    """Call the iterator's function, in the next round of the site that made it. No function gives what it is given."""
    assert state.path
    run.path, run.control = (state.path[0], state.path[1], state[0]), join(run.control, state.extent)
    state[0] += 1
    return values[0] if state[1][0] is None and len(values) == 1 else await call(run, state[1], list(values))


def decided(run: Execution, value: Value) -> bool:
    if (verdict := run.truth(value)) is None:
        raise NotKnown
    return verdict


async def _zip(run: Execution, state: Iter) -> Value | None:
    strict, *sources = state
    row: list[Value] = []
    for source in sources:
        if (item := await pull(run, source, state)) is None:
            for other in sources[1:] if strict else ():
                if row or await pull(run, other, state):
                    raise run.fail("ValueError", "zip(strict=True) was given lists of different lengths")
            return None
        row.append(item)
    return (Tuple(row), NONE) if row else None


async def _enumerate(run: Execution, state: Iter) -> Value | None:
    if (item := await pull(run, state[1], state)) is None:
        return None
    state[0] += 1
    return Tuple(((state[0] - 1, state.extent), item)), NONE


async def _map(run: Execution, state: Iter) -> Value | None:
    row = await pull(run, state[2], state)
    return row and await _call_next(run, state, *row[0])


async def _filter(run: Execution, state: Iter) -> Value | None:
    while item := await pull(run, state[2], state):
        verdict = decided(run, await _call_next(run, state, item))
        state.order = join(state.order, run.seen)
        if verdict:
            return item
    return None


async def _accumulate(run: Execution, state: Iter) -> Value | None:
    """Its state ends with the total so far, and whether that is still to be given."""
    source, total, is_new = state[2:]
    if not is_new:
        if (item := await pull(run, source, state)) is None:
            return None
        if total and state[1][0] is None:
            item = operators.ADD(run, total, item)
        elif total:
            item = await _call_next(run, state, total, item)
    state[3:] = total if is_new else item, False
    return state[3]  # type: ignore[no-any-return]


async def _chain(run: Execution, state: Iter) -> Value | None:
    while state[1] is None or (item := await pull(run, state[1], state)) is None:
        if (part := await pull(run, state[0], state)) is None:
            return None
        state[1] = iterate(run, part)
    return item


async def _islice(run: Execution, state: Iter) -> Value | None:
    source, at, wanted = state
    state[1:] = [wanted[0] + 1 if wanted else max(at, wanted.stop), wanted[1:] or range(wanted.stop, wanted.stop)]
    item = None
    for _ in range(state[1] - at):
        if (item := await pull(run, source, state)) is None:
            return None
    return item if wanted else None


async def _peek(run: Execution, state: Iter) -> bool:
    """Whether `groupby` has an item in hand that is in the present group. It takes one if it has none."""
    run.touch(state)
    if state[3] is None and (item := await pull(run, state[2], state)):
        state[3] = item, await _call_next(run, state, item)
    run.seen = state.order
    is_in = bool(state[3] and state[4]) and run.plain(state[3][1]) == run.plain(state[4])
    state.order = run.seen
    return is_in


async def _groups(run: Execution, state: Iter) -> Value | None:
    """Its state ends with the item in hand and its key, the present group's key, and that group's number."""
    state[5] += 1
    while await _peek(run, state):
        state[3] = None
    if state[3] is None:
        return None
    state[4] = state[3][1]
    return Tuple((state[4], (lazy(run, _group, state, state[5]), NONE))), NONE


async def _group(run: Execution, state: Iter) -> Value | None:
    groups, item = state[0], None
    if groups[5] == state[1] and await _peek(run, groups):
        item, groups[3] = groups[3][0], None
    state.order = join(state.order, join(groups.order, groups.extent))
    return item


def _zip_of(run: Execution, *values: Value, strict: Value = NOTHING) -> Value:
    return lazy(run, _zip, decided(run, strict), *(iterate(run, value) for value in values)), NONE


def _enumerate_of(run: Execution, iterable: Value, start: Value = (0, NONE)) -> Value:
    return lazy(run, _enumerate, operator.index(run.open(start)), iterate(run, iterable)), NONE


def _accumulate_of(run: Execution, iterable: Value, func: Value = NOTHING, *, initial: Value = NOTHING) -> Value:
    given = initial[0] is not None
    return _calling(run, _accumulate, func, iterate(run, iterable), initial if given else None, given)


def _flatten(run: Execution, parts: Value, /) -> Value:
    acts = type(parts[0]) is Tuple and any(may_act(part) for part, _ in parts[0])
    return lazy(run, _chain, iterate(run, parts), None, calm=False, acts=acts), NONE


def _islice_of(run: Execution, iterable: Value, /, *bounds: Value) -> Value:
    limits = [run.plain(bound) for bound in bounds]
    itertools.islice((), *limits)  # refuses what Python refuses
    wanted = range(2**62)[slice(*limits)]
    return lazy(run, _islice, iterate(run, iterable), 0, wanted or range(wanted.start, wanted.start)), NONE


async def _cycle(run: Execution, state: Iter) -> Value | None:
    if item := await pull(run, state[0], state):
        state.append(item)
    elif len(state) > 2:
        item, state[1] = state[2 + state[1]], (state[1] + 1) % (len(state) - 2)
    return item


def _count(run: Execution, start: Value = (0, NONE), step: Value = (1, NONE)) -> Value:
    steps = lazy(run, _cycle, iterate(run, (Tuple([step]), NONE)), 0)
    return _accumulate_of(run, (steps, NONE), initial=start)


async def _reduce(run: Execution, function: Value, iterable: Value, /, *initial: Value) -> Value:
    totals, last = (
        _calling(run, _accumulate, function, iterate(run, iterable), *(initial or [None]), bool(initial))[0],
        None,
    )
    while item := await pull(run, totals):
        last = item
    if last is None:
        raise run.fail("TypeError", "reduce() was given no items, and nothing to start from")
    return gaining(last, totals.extent)


def over(run: Execution, items: list[Value]) -> Value:
    """An iterator over items that were worked out already."""
    return iterate(run, run.collected(List(items))), NONE


def _reversed(run: Execution, value: Value, /) -> Value:
    if type(run.open(value)) in (Set, Iter):
        raise TypeError
    return iterate(run, value, backwards=True), NONE


async def _next(run: Execution, iterator: Value, default: Value | None = None, /) -> Value:
    if type(source := run.open(iterator)) is not Iter:
        raise run.fail("TypeError", "next() takes a generator, not {}: use [0], or iter(...)", iterator)
    item = await pull(run, source) or default
    run.seen = NONE
    run.open(iterator)
    if item is None:
        raise run.fail("StopIteration", "next() found nothing: give it a default, as in next(..., None)")
    return gaining(item, run.seen)


async def _search(wanted: bool, run: Execution, iterable: Value, /) -> Value:
    """`any` looks for a true item, and `all` for a false one."""
    source, found = iterate(run, iterable), False
    while not found and (item := await pull(run, source)):
        found = decided(run, item) is wanted
        source.extent = join(source.extent, run.seen)
    return found is wanted, join(source.extent, source.order)


async def up_to(run: Execution, wanted: Value, value: Value) -> Value:
    """For `in`: a list with the first item of an iterator that is the one wanted, if there is one."""
    source, found = iterate(run, value), List()
    try:
        while not found and (item := await pull(run, source)):
            run.seen = source.extent
            found += [item] * (run.plain(item) == run.plain(wanted))
            source.extent = run.seen
    except NotKnown as error:
        return run.recover(error, [wanted, (source, source.extent)], "", 0)
    return found, join(source.extent, source.order)


async def _total(combine: Op, run: Execution, iterable: Value, /, start: Value = (0, NONE)) -> Value:
    def take(item: Value) -> None:
        nonlocal start
        start = combine(run, start, item)

    if type(start[0]) is str:
        raise run.fail("TypeError", "sum() cannot add texts: use ''.join(...)")
    await feed(run, iterable, take, chosen := Container())
    return gaining(start, join(chosen.extent, chosen.order))


async def _with_keys(run: Execution, iterable: Value, key: Value, take: Callable[[Value, Any], None]) -> Container:
    """Give `take` each item, and its key as a plain value. The result has the keys' and the length's sources."""
    chosen, path, control = Container(), run.path, run.control

    def note(item: Value, own: Value) -> None:
        run.seen = chosen.order
        take(item, run.plain(own))
        chosen.order = run.seen

    if key[0] is None:
        await feed(run, iterable, lambda item: note(item, item), chosen)
        return chosen
    items, count, chosen.extent = cursor(run, iterable), 0, run.seen
    while path and (item := await pull(run, items, chosen) if isinstance(items, Iter) else next(items, None)):
        if run.spend(2 * ITEM):
            await run.rest()
        run.path, run.control, count = (path[0], path[1], count), join(control, chosen.extent), count + 1
        note(item, await call(run, key, [item]))
    run.control = control
    return chosen


def _no_order(run: Execution, *keys: Any) -> Exception:
    return run.fail("TypeError", "{} and {} have no order: give key= a number or a text for each", *map(run.made, keys))


async def sorted_(run: Execution, iterable: Value, /, *, key: Value = NOTHING, reverse: Value = NOTHING) -> Value:
    items, keys = run.items(iterable), list[Any]()
    chosen = await _with_keys(run, (List(items), run.seen), key, lambda item, plain: keys.append(plain))
    backwards, run.seen = decided(run, reverse), join(chosen.extent, chosen.order)
    try:
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=backwards)
    except (TypeError, ArithmeticError):
        raise _no_order(run, keys[0], next((it for it in keys if type(it) is not type(keys[0])), keys[-1])) from None
    return List(map(items.__getitem__, order)), run.seen


async def best_few(largest: bool, run: Execution, n: Value, iterable: Value, key: Value = NOTHING) -> Value:
    items = await sorted_(run, iterable, key=key, reverse=(largest, NONE))
    return run.apply(lambda run, n: (List(items[0][: max(run.plain(n), 0)]), items[1]), [n], "heapq", 0)


async def sort(run: Execution, holder: Value, /, *, key: Value = NOTHING, reverse: Value = NOTHING) -> Value:
    return operators.replace(run, holder, gaining(await sorted_(run, holder, key=key, reverse=reverse), reverse[1]))


async def _extreme(
    beats: Op, run: Execution, /, *values: Value, key: Value = NOTHING, default: Value | None = None
) -> Value:
    best: list[Any] = []

    def take(*row: Any) -> None:
        try:
            best[:] = row if not best or beats(row[1], best[1]) else best
        except (TypeError, ArithmeticError):
            raise _no_order(run, best[1], row[1]) from None

    if not values or (default and len(values) > 1):
        raise run.fail("TypeError", "min() and max() take one list, or several values and no default")
    chosen = await _with_keys(run, values[0] if len(values) == 1 else (List(values), NONE), key, take)
    run.seen = join(chosen.extent, chosen.order)
    if not best and default is None:
        raise run.fail("ValueError", "min() or max() was given no items: test for that first, or give default=")
    return gaining(best[0] if best else default or NOTHING, run.seen)


async def update(run: Execution, holder: Value, /, *others: Value, **named: Value) -> Value:
    """`extend` and `update`. A generator sees what has been added so far."""
    kind, count = type(holder[0]), len(others)
    if (named and kind in (List, Set)) or (kind is not Set and count > 1) or (kind is List and not count):
        raise run.fail("TypeError", "{} cannot be given those arguments", holder)
    for more in (*others, *[(Dict(named), run.note(named.values()))] * bool(named)):
        if type(more[0]) is Iter:
            data = run.change(holder, part=None) if kind is List else run.change(holder)
            await feed(run, more, lambda item: operators.put(run, holder[0], item), data)
        elif more[0] is not None or kind is not Counter:
            run.apply(operators.absorb, (holder, more), "update()", 0, mutates=True)
    return NOTHING


async def filled(kind: type[Any], run: Execution, items: Value = EMPTY, /, **named: Value) -> Value:
    (fresh := kind()).owner = run
    await update(run, (fresh, NONE), items, **named)
    return fresh, NONE


# These are given iterators as they are.
FUNCTIONS: dict[str, Op] = {
    "iter": lambda run, value, /: (iterate(run, value), NONE),
    "zip": _zip_of,
    "enumerate": _enumerate_of,
    "map": lambda run, function, first, /, *others: _calling(run, _map, function, _zip_of(run, first, *others)[0]),
    "filter": lambda run, function, iterable, /: _calling(run, _filter, function, iterate(run, iterable)),
    "reversed": _reversed,
    "next": _next,
    "any": partial(_search, True),
    "all": partial(_search, False),
    "min": partial(_extreme, operator.lt),
    "max": partial(_extreme, operator.gt),
    "sum": partial(_total, operators.binary("+", 0, name="sum()")),
    "math.prod": partial(_total, operators.binary("*", 0), start=(1, NONE)),
    "chain": lambda run, *parts: _flatten(run, (Tuple(parts), NONE)),
    "chain.from_iterable": _flatten,
    "islice": _islice_of,
    "itertools.cycle": lambda run, iterable, /: (lazy(run, _cycle, iterate(run, iterable), 0, calm=False), NONE),
    "itertools.count": _count,
    "functools.reduce": _reduce,
    "accumulate": _accumulate_of,
    "groupby": lambda run, iterable, key=NOTHING: _calling(run, _groups, key, iterate(run, iterable), None, None, 0),
    **{name: partial(filled, kind) for name, kind in {"set": Set, "dict": Dict, "Counter": Counter}.items()},
}
