"""Taking the items of a value, one at a time: a generator runs no further than its user has got."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from planner_core.core.sources import NONE, join
from planner_core.program.boundary import Refused, Undecidable
from planner_core.program.containers import Container, Iter, List, Tuple, View
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NotKnown, Op, Value, gaining

Cursor: TypeAlias = Iter | Iterator[Value]
Take: TypeAlias = Callable[[Value], object]
_MAX_PULLS = 24  # one inside the other


def lazy(run: Execution, step: Op, *state: Any, calm: bool = True, acts: bool = False) -> Iter:
    run.spend(8 * ITEM)
    made, parts = Iter(state), [part for part in state if type(part) is Iter]
    made.step, made.path, made.owner = step, run.path, run
    made.calm, made.acts = calm and all(part.calm for part in parts), acts or any(part.acts for part in parts)
    return made


def iterate(run: Execution, value: Value, backwards: bool = False) -> Iter:
    run.seen = NONE
    if type(data := run.open(value)) is Iter:
        return run.change(value, order=value[1])  # type: ignore[no-any-return]
    run.walk(value)  # what has no items fails here, and not when it is first used
    table = data[0][0] if type(data) is View else data
    run.spend(len(table) if isinstance(table, dict) else 0)
    keys = tuple(table) if isinstance(table, dict) else None
    made = lazy(run, _next_in, value, keys, *((len(table) - 1, -1) if backwards else (0, 1)))
    made.extent = run.seen
    return made


async def _next_in(run: Execution, state: Iter) -> Value | None:
    value, keys, at, stride = state
    run.seen = state.extent
    data, size, state.extent = value[0], run.length(value), run.seen
    if keys is not None and size != len(keys):
        raise run.fail("RuntimeError", "a dict or a set changed size in a loop over it: loop over list(...)")
    if not 0 <= at < size:
        state[:2] = ("", NONE), None  # it stays spent, even if the list grows
        return None
    state[2] += stride
    if keys is not None:
        return next(run.walk(value, [keys[at]]))
    return gaining(data[at], join(value[1], data.order)) if type(data) in (List, Tuple) else (data[at], value[1])


def cursor(run: Execution, value: Value) -> Cursor:
    """What a loop takes its items from: one of Python's own iterators, unless getting an item may mean waiting."""
    run.seen = NONE
    return iterate(run, value) if type(value[0]) is Iter else run.walk(value)


async def pull(run: Execution, source: Iter, taker: Container | None = None) -> Value | None:
    """The next item, if there is one. `taker` is what has a length that depends on this one's."""
    path, control = run.path, run.control
    if run.pulls > _MAX_PULLS or source.running:
        raise Refused("generators are nested too deeply, or one uses itself: make a list")
    if run.spend(2 * ITEM):
        await run.rest()
    run.touch(source)
    run.pulls, run.control = run.pulls + 1, join(control, join(source.extent, source.order))
    source.whole, source.running = None, True
    try:
        if not source.known:
            raise NotKnown
        item: Value | None = await source.step(run, source)
    except NotKnown:
        if source.acts:  # what else it would have done cannot be known
            raise Undecidable(run.line) from None
        source.known = False
        raise
    finally:
        run.pulls, run.path, run.control, source.running = run.pulls - 1, path, control, False
    if taker is not None:
        taker.extent = join(taker.extent, join(source.extent, source.order))
    return item and gaining(item, source.order)


async def feed(run: Execution, value: Value, take: Take, into: Container) -> None:
    """Give each item to `take` as soon as it is made. `into` is what they are added to: it gains what chose them."""
    if not isinstance(source := cursor(run, value), Iter):
        into.extent = join(into.extent, run.seen)
        for each in run.items(value):
            take(each)
        return
    if whole := source.whole:
        await whole(run, source, take, into)
    while not whole and (item := await pull(run, source)):
        take(item)
    into.extent, into.order = join(into.extent, source.extent), join(into.order, source.order)


async def drain(run: Execution, value: Value) -> Value:
    """A list in the place of an iterator. Anything else stays as it is."""
    if type(value[0]) is not Iter:
        return value
    items = List()
    await feed(run, value, items.append, items)
    return items, items.order
