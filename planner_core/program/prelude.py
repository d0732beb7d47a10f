"""Built-ins that are written in the language of programs. Python never calls these: our interpreter runs their text.

So they pay for their steps, follow sources, and can be paused and rolled back, with no word of any of that. They may
use the built-ins, and they change only containers that they were given or made by a call, such as `list()`.
"""
# mypy: ignore-errors
# ruff: noqa: B905

import operator


def map(function, iterable, /, *others):
    return (function(*row) for row in zip(iterable, *others)) if others else (function(it) for it in iterable)


def filter(function, iterable, /):
    return (it for it in iterable if (it if function is None else function(it)))


def chain(*parts):
    return (it for part in parts for it in part)


def from_iterable(parts, /):
    return (it for part in parts for it in part)


def takewhile(test, iterable, /):
    for item in iterable:
        if not test(item):
            return
        yield item


def dropwhile(test, iterable, /):
    has_begun = False
    return (it for it in iterable if (has_begun := has_begun or not test(it)))


def pairwise(iterable, /):
    for last in (items := iter(iterable)):
        for item in items:
            yield last, item
            last = item
        return


def zip_longest(*parts, fillvalue=None):
    rows = zip(*[chain(part, repeat(zip_longest)) for part in parts])  # it stands for no item
    rows = takewhile(lambda row: any(it is not zip_longest for it in row), rows)
    return (tuple(fillvalue if it is zip_longest else it for it in row) for row in rows)


def count(start=0, step=1):
    start = int(start) if type(start) is bool and step == 1 else start
    while True:
        yield start
        start = start + step


def repeat(object, times=None):
    return (object for _ in (count() if times is None else range(times)))


def cycle(iterable, /):
    met = list()  # noqa: C408
    for item in iterable:
        met.append(item)
        yield item
    while met:
        yield from met


def sliced(iterable, start, stop, step):
    """`islice`, once its bounds have been checked."""
    places = range(max(start, stop))
    return (it for at, it in zip(places, iterable) if at >= start and not (at - start) % step)


def accumulate(iterable, func=None, *, initial=None):
    items, total, combine = iter(iterable), initial, operator.add if func is None else func
    if total is None:
        for total in items:  # noqa: B007
            break
        else:
            return
    yield total
    for item in items:
        yield (total := combine(total, item))


def reduce(function, iterable, /, *initial):
    total = initial
    for item in iterable:
        total = (function(total[0], item) if total else item,)
    if not total or initial[1:]:
        raise TypeError("reduce() takes items, or one value to start from")
    return total[0]


def nlargest(n, iterable, key=None):
    return first_of(n, iterable, key, True)


def nsmallest(n, iterable, key=None):
    return first_of(n, iterable, key, False)


def first_of(n, iterable, key, reverse):
    keyed = [(it if key is None else key(it), it) for it in (iterable if n > 0 else ())]
    return [it for _, it in sorted(keyed, key=operator.itemgetter(0), reverse=reverse)[:n]]
