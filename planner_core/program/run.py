"""One statement being run: its budget, its undo log, and the only ways to look into a value or change one."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import csv
import datetime
import decimal
import enum
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.core.values import MAX_DEPTH, Json
from planner_core.program import containers
from planner_core.program.boundary import Host, Outside, ProgramError, Refused, Undecidable
from planner_core.program.containers import Container, Dict, Iter, List, Members, Named, StandIn, Tuple, View
from planner_core.program.describing import advice, brief, to_json
from planner_core.program.values import NUMBERS, UNKNOWN, Class, NotKnown, Object, Op, Path, Scope, Value, gaining

# A step is about one node of the tree: a tenth of a microsecond or two, or some 30 bytes.
STEPS = 25_000_000
ITEM = 4  # steps to make or to visit one item of a container
MAX_ITEMS = 2_000_000
MAX_TEXT = 20_000_000
MAX_BITS = 2_048
_BETWEEN_RESTS = 20_000
_MAX_SAME_HASH = 32
_FLAT = NUMBERS | {str, type(None)}
# `except` is given Python's own text for the errors that every version words alike, once its later words are undone.
_SETTLED = ["invalid literal", "could not convert s", "Invalid isoformat", "time data", "unconverted", "Expecting"]
_SETTLED += ["Extra data", "Unterminated", "day is out", "month must", "mean requires", "no median", "[<class"]
_LATER_WORDS = re.compile(r"^(day) \d+ must be.*|, not -?\d+$")
_TOO_MUCH = "the program does too much work, or makes too much data: look for a loop that does not end, or do less"


@dataclass
class World:
    """What lasts for the whole turn."""

    outside: Mapping[str, Outside]
    now: datetime.datetime
    left: int
    variables: Scope = field(default_factory=dict)
    keys_by_hash: dict[int, list[Any]] = field(default_factory=dict)
    prepared: dict[Any, Any] = field(default_factory=dict)  # patterns and the like, which are dear the first time
    untyped: dict[int, str] = field(default_factory=dict)  # texts that tools gave without declaring so, by id
    observed: set[Any] = field(default_factory=set)  # the fields of all that has come in
    running: list[Allowance] = field(default_factory=list)


class Allowance:
    """What the side-by-side parts of one statement share. Its allowance is fixed when it starts."""

    def __init__(self, world: World, program: object) -> None:
        self.allowed = self.left = world.left
        self.rest_at = max(0, self.left - _BETWEEN_RESTS)
        self.program = program
        self.paths: dict[str, int] = {}
        self.growing: dict[str, Value] = {}  # texts that `+=` made, and that nothing else has read
        self.host_decimals = decimal.getcontext()
        # Python's default context, whatever the application has made of its own, unless the program has set it.
        prec, way = (world.variables.get(f"<{it}>", [None])[0] for it in ("prec", "rounding"))
        traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
        self.decimals = decimal.Context(prec or 28, way or decimal.ROUND_HALF_EVEN, -999_999, 999_999, 1, 0, [], traps)


class Execution:
    def __init__(self, world: World, host: Host, allowance: Allowance) -> None:
        self.world, self.host, self.allowance = world, host, allowance
        self.variables, self.growing = world.variables, allowance.growing
        self.undo: dict[object, tuple[Any, Any, dict[str, Any]]] = {}
        self.changed: list[Any] = []  # at each change: its container, a scope and a name, or an entry of `later`
        self.seen = NONE  # the sources of all that the present operation has looked at
        self.control = NONE  # the sources of the conditions and loops under which the present code runs
        self.copied = 0  # the items of the value that is being made plain
        self.path: Path = None
        self.line = 0  # of the innermost call in the present program
        self.depth = self.pulls = self.tries = 0  # the functions, iterators and `try` blocks that are under way
        self.handling: ProgramError | None = None  # what a bare `raise` raises
        self.in_batch = self.hurried = False  # when hurried, the caller cannot wait
        self.making: Any = None  # the generator whose code is running
        self.again = False  # whether the present call is meant although it was made before
        # While other items run beside this one: what it is to do to all that they share. Each is a function, the
        # control under which to call it, and its arguments after the run and the scope.
        self.later: list[list[Any]] | None = None

    def part(self) -> Execution:
        """A run for one of several items that go on side by side."""
        part = Execution(self.world, self.host, self.allowance)
        part.variables, part.control, part.line, part.handling = self.variables, self.control, self.line, self.handling
        part.depth, part.pulls, part.tries, part.in_batch = self.depth, self.pulls, self.tries, self.in_batch
        part.making, part.again, part.later = self.making, self.again, []
        return part

    # The budget

    def spend(self, steps: int) -> bool:
        """Charge the budget, and say whether the event loop is due a turn."""
        allowance = self.allowance
        allowance.left = left = allowance.left - steps
        if left >= allowance.rest_at:
            return False
        if left < 0:
            raise Refused(_TOO_MUCH)
        return True

    async def rest(self) -> None:
        self.allowance.rest_at = max(0, self.allowance.left - _BETWEEN_RESTS)
        if sum(each.allowed - each.left for each in self.world.running) > 2 * self.allowance.allowed:
            raise Refused(_TOO_MUCH)  # neighbours that overlap may not each spend it all
        await asyncio.sleep(0)

    def room_for_items(self, count: int) -> None:
        if count > MAX_ITEMS:
            raise Refused(f"a collection may have {MAX_ITEMS:,} items at most")
        self.spend(ITEM * max(count, 0))

    def room_for_text(self, length: int) -> None:
        if length > MAX_TEXT:
            raise Refused(f"a text may have {MAX_TEXT:,} characters at most")
        self.spend(max(length, 0) >> 3)

    def room_for_number(self, bits: float) -> None:
        if bits > MAX_BITS:
            raise Refused("a number may have about 600 digits at most")

    # Failing

    def fail(self, kind: str, template: str, *values: Value, argument: Value | None = None) -> ProgramError:
        """An error with each `{}` filled by a value. Data gets into messages only here, and brings its sources.

        `except` finds the message as the error's `argument`, unless Python's is given.
        """
        parts, sources = template.split("{}", len(values)), self.seen
        for at, value in enumerate(values):
            words, more = brief(value)
            parts[at], sources = parts[at] + words, join(sources, more)
        error = ProgramError(kind, "".join(parts), 0, sources)
        error.caught = argument and ((), argument)
        return error

    def refuse(self, template: str, *values: Value, kind: str = "NotAvailable") -> Refused:
        """For what Python would do and we cannot. No `except` may take it for a fault of the data."""
        error = self.fail(kind, template, *values)
        return Refused(error.message, 0, kind, error.sources)

    def no_key(self, key: Value, holder: Value) -> ProgramError:
        words = "{} is not a key of {}. Use one of those, or test with `in`"
        return self.fail("KeyError", words, key, holder, argument=key)

    def apply(self, op: Op, values: Sequence[Value], name: str, line: int = 0, mutates: bool = False) -> Value:
        self.seen = NONE
        try:
            result: Value = op(self, *values)
        except Exception as error:
            return self.recover(error, values, name, line, mutates)
        return result

    def recover(self, error: Exception, values: Sequence[Value], name: str, line: int, mutates: bool = False) -> Value:
        """Give an unknown result, or raise the program's error for what went wrong in an operation."""
        if isinstance(error, NotKnown):
            if any(containers.may_act(data) for data, _ in values):
                raise Undecidable(line or self.line) from None  # it would have been called
            if mutates:
                self.forget(values[0])
            return UNKNOWN, self.note(values)
        given = " and ".join("{}" for _ in values[:4]) or "nothing"
        if isinstance(error, ArithmeticError | LookupError | ValueError | TypeError):
            kind, theirs = type(error), _own_text(error, name, values)
            error = self.fail(kind.__name__, f"{name} cannot take {given}{advice(error, name, values)}", *values[:4])
            error.caught = [it.__name__ for it in kind.__mro__], (theirs or error.message, NONE)
        elif isinstance(error, AttributeError | csv.Error | re.error):
            error = self.refuse(f"{name} cannot take {given}", *values[:4])
        if isinstance(error, ProgramError):
            error.line = error.line or line
        raise error from None

    # Looking

    def note(self, values: Iterable[Value]) -> Sources:
        for _, sources in values:
            if sources is not self.seen:
                self.seen = join(self.seen, sources)
        return self.seen

    def open(self, value: Value) -> Any:
        """A value's data, having seen its length and keys, and not its items."""
        data, sources = value
        if isinstance(data, Container):
            if data.order or data.extent:
                sources = join(sources, join(data.order, data.extent))
            if not data.known:
                data = UNKNOWN
            elif type(data) is View:
                self.open(data[0])
        if sources is not self.seen:
            self.seen = join(self.seen, sources)
        if type(data) is Unknown:
            raise NotKnown
        return data

    def truth(self, value: Value) -> bool | None:
        """Whether a value counts as true, or None if that is unknown. `seen` then has the verdict's sources."""
        data, self.seen = value
        if data is True or data is False:
            return data
        try:
            data = self.open(value)
        except NotKnown:
            return None
        return type(data) is Iter or bool(data[0][0] if type(data) is View else data)

    def holder(self, value: Value) -> Value:
        """What has a value's items: for a view its dict, and for an enum the tuple of its members."""
        data = self.open(value)
        if type(data) is View:
            return data[0][0], join(value[1], data[0][1])
        if type(data) is Class and data.listed:
            return data.listed, value[1]
        if not isinstance(data, str | bytes | range | Container):
            if type(data) is Object and type(data.kind.mark) is str:
                raise self.refuse("the items of {} are not available", value)
            raise self.fail("TypeError", "{} has no length or items: a list, a dict or a text has", value)
        return value

    def walk(self, value: Value, keys: Iterable[Any] | None = None) -> Iterator[Value]:
        """The items of anything but an `Iter`, or those under some `keys`. The caller pays for them."""
        data, sources = self.holder(value)
        if type(data) is Iter:
            raise self.refuse("a generator cannot be used here: put list(...) around it")
        if not isinstance(data, Container):
            return zip(data, itertools.repeat(sources))
        return self._walk(data, sources, getattr(value[0], "part", "keys"), keys)

    def _walk(self, data: Any, sources: Sources, part: str, keys: Iterable[Any] | None) -> Iterator[Value]:
        size, is_table, keyed = len(data), isinstance(data, dict), isinstance(data, Dict) and part != "values"
        version = data.version
        try:
            for item in keys or data:
                if is_table:
                    key, item = item, data[item]
                    if keyed:
                        key = (key if type(key) is str else self.wrap(key), data.extent)
                        item = (Tuple((key, item)), NONE) if part == "items" else key
                around = join(sources, data.order) if data.order else sources
                yield item if not around or item[1] is around else (item[0], join(item[1], around))
                if not data.known:
                    raise NotKnown
                if is_table or data.version:
                    self.check_unchanged(data, size, version)
        except (KeyError, RuntimeError):
            raise self.refuse("keys were replaced in a loop over them: loop over list(...)") from None

    def check_unchanged(self, data: Any, size: int, version: int) -> None:
        if isinstance(data, dict) and len(data) != size:
            raise self.fail("RuntimeError", "a dict or a set changed size in a loop over it: loop over list(...)")
        if getattr(data, "version", 0) != version:
            raise self.refuse("a deque was changed in a loop over it: use `while`, or loop over list(...)")

    def length(self, value: Value) -> int:
        if type(data := self.holder(value)[0]) is Iter:
            raise self.fail("TypeError", "{} has no length: put list(...) around it", value)
        return len(data)

    def items(self, value: Value) -> list[Value]:
        items = self.walk(value)
        self.room_for_items(self.length(value) * (3 if type(value[0]) is View else 1))
        return list(items)

    def plain(self, value: Value, depth: int = 0) -> Any:
        """A value as Python's own, having seen all of it. What it shares is paid for each time that it appears."""
        data, sources = value
        kind = type(data)
        if sources is not self.seen and sources:
            self.seen = join(self.seen, sources)
        if kind is float or data is None or kind is bool:
            return data
        if kind is str or kind is int:
            if size := len(data) >> 6 if kind is str else data.bit_length() >> 6:
                self.spend(size)
            return data
        if not isinstance(self.open(value), (Container, Object)):
            self.room_for_items(len(data) if kind is range else 1 + (len(data) >> 8 if kind is bytes else 0))
            return data
        return self._copied(value, depth)

    def _copied(self, value: Value, depth: int) -> Any:
        data, kind = value[0], type(value[0])
        if kind is Iter:
            raise self.refuse("a generator is not data: put list(...) around it")
        if depth >= MAX_DEPTH:
            raise Refused(f"a value contains itself, or is nested more than {MAX_DEPTH} deep")
        if not depth:
            self.copied = 0
        if kind is Object:
            return data.kind.stand_in(self, value, depth)
        self.copied += len(data) + 2
        if self.copied > MAX_ITEMS:  # the event loop waits meanwhile
            raise Refused(f"a value that is compared, shown or sent may have {MAX_ITEMS:,} parts at most")
        self.spend(ITEM * (len(data) + 2))
        if kind is View:
            return getattr(self.plain(data[0], depth + 1), data.part)()
        if not isinstance(data, Dict):
            items = [self.plain(item, depth + 1) for item in (data.values() if isinstance(data, dict) else data)]
            if kind is Named:
                (row := data.kind.stand_in(items)).kind = data.kind
                return row
            return data.named or (data.native(items, data.maxlen) if hasattr(data, "maxlen") else data.native(items))
        fields = {}
        for key, item in data.items():
            if type(key) is not str or len(key) >= 64:
                key = self.plain((self.wrap(key), NONE), depth + 1)
            fields[key] = self.plain(item, depth + 1)
        return fields if kind is Dict else data.native(fields)

    def key(self, value: Value) -> Any:
        key = self.plain(value)
        if type(key) is str or (type(key) in NUMBERS and -1e15 < key < 1e15 and key == int(key)):
            return key
        if not is_hashable(key):
            raise self.fail("TypeError", "{} cannot be a key or a member of a set: use a text or a tuple", value)
        self.spend(3 * ITEM)
        if key not in (crowd := self.world.keys_by_hash.setdefault(hash(key), [])):
            if len(crowd) >= _MAX_SAME_HASH:
                raise Refused("too many keys have the same hash: use texts as keys")
            crowd.append(key)
        return key

    def missed(self, wanted: Any, among: Iterable[Any]) -> None:
        """Tools give dates as text, which never equals a date. To find nothing for that reason is a mistake."""
        if (twin := _twin_of(wanted)) is not None and twin in among:
            raise self.refuse("a date is compared with its text: use date.fromisoformat(text), or day.isoformat()")

    def export(self, value: Value, schema: Json = None, root: Any = None) -> tuple[Json, Sources]:
        if type(data := value[0]) is int or (type(data) is str and len(data) < 1_000):
            return value
        self.seen = NONE
        try:
            return to_json(self.plain(value), schema, root), self.seen
        except NotKnown:
            return data if type(data) is Unknown else UNKNOWN, self.note(containers.inside(data))
        except (ValueError, TypeError) as error:
            raise self.refuse(f"{{}} cannot leave the program, since {error}", value, kind="ValueError") from None

    def add(self, shared: Any, add: Callable[[Any], None], item: Any) -> None:
        """Add an item to something that items which run side by side may share. They then add theirs in order."""
        if self.later is None or getattr(shared, "owner", None) is self.undo:
            add(item)
        else:
            self.defer(lambda run, scope, *given: run.add(*given), shared, add, item)

    def defer(self, action: Op, *arguments: Any) -> None:
        assert self.later is not None
        self.later.append(entry := [action, self.control, *arguments])
        self.changed.append(entry)

    # Making and changing

    def wrap(self, plain: Any, depth: int = 0) -> Any:
        """Data for one of Python's own values. The pair that will hold it has the sources for all of it."""
        if type(plain) in _FLAT:
            return plain
        if not isinstance(plain, dict | list | tuple | Members | collections.deque):
            return self._checked(plain)
        if depth > MAX_DEPTH:
            raise Refused(f"a value may be nested {MAX_DEPTH} deep at most")
        self.room_for_items(len(plain) + 1)
        kind = containers.BY_NATIVE.get(type(plain))
        if isinstance(plain, dict):
            self.world.observed.update(plain)
            fields = {k: (it if type(it) in _FLAT else self.wrap(it, depth + 1), NONE) for k, it in plain.items()}
            return (kind or Dict)(fields)
        items = [(it if type(it) in _FLAT else self.wrap(it, depth + 1), NONE) for it in plain]
        if kind:
            return kind(zip(plain, items, strict=True) if isinstance(plain, Members) else items)
        row = Named(items) if hasattr(plain, "kind") else Tuple(items)
        vars(row).update(vars(plain) if type(row) is Named else {"named": plain})
        return row

    def _checked(self, plain: Any) -> Any:
        if type(plain) is decimal.Decimal:
            self.spend(2 * ITEM)
            self.room_for_number(3.3 * max(abs(plain.adjusted()), len(plain.as_tuple().digits)))
            if plain.is_snan():
                raise self.refuse("a signalling NaN is not available")
        elif type(plain) is bytes:
            self.room_for_text(len(plain))
        elif type(plain) is complex or (type(plain) is range and plain[2**62 :]):
            raise self.refuse("complex numbers, and ranges too long to count, are not available")
        elif isinstance(plain, enum.Enum) and not hasattr(plain, "__kind__"):  # later Pythons give these for numbers
            return plain.value
        return plain.data if isinstance(plain, StandIn) else plain

    def made(self, plain: Any) -> Value:
        """The result of one of Python's own functions, which depends on all that was seen."""
        if type(plain) is str:
            self.room_for_text(len(plain))
        elif type(plain) is int:
            self.room_for_number(plain.bit_length())
        return plain if type(plain) in _FLAT else self.wrap(plain), self.seen

    def collected(self, container: Container) -> Value:
        """A new container, whose items have their own sources, and whose length depends on all that was seen."""
        self.spend(3 * ITEM)
        if self.seen:
            container.extent = join(container.extent, self.seen)
        return container, NONE

    def touch(self, thing: Any) -> None:
        """Call this before changing a container or a scope."""
        if id(thing) in self.undo or getattr(thing, "owner", None) is self.undo:
            return
        if self.later is not None:
            raise Refused("items that run side by side cannot change what they share: make a list of it first")
        self.spend(4 * ITEM + (len(thing) >> 1))
        self.undo[id(thing)] = thing, thing.copy(), dict(vars(thing)) if isinstance(thing, Container) else {}

    def roll_back(self) -> None:
        for thing, old, attributes in self.undo.values():
            thing.clear()
            thing.update(old) if isinstance(thing, dict) else thing.extend(old)
            if isinstance(thing, Container):
                thing.__dict__ = attributes

    def change(self, value: Value, extent: Sources = NONE, order: Sources = NONE) -> Any:
        """The container or iterator in a value, ready for a change. It gains the control, and what chose it."""
        data = value[0]
        self.touch(data)
        self.changed.append(data)
        data.extent = join(data.extent, extent)
        data.order = join(join(data.order, self.control), join(value[1], order))
        if type(data) is containers.Deque:
            data.version += 1
        return data

    def stopped(self, start: int, sources: Sources) -> None:
        """What decides where some work stops has chosen the state of all that it has `changed` since `start`."""
        self.spend(len(self.changed) - start >> 1)
        for it in self.changed[start:]:
            if isinstance(it, Container):
                it.order = join(it.order, sources)
            elif type(it) is list:
                it[1] = join(it[1], sources)
            elif it[1] in it[0]:
                it[0][it[1]] = gaining(it[0][it[1]], sources)

    def settle(self, scope: Scope, names: set[str], start: int) -> None:
        """Code that sets these names has stopped where the present control chose."""
        self.changed += [(scope, name) for name in names]
        self.stopped(start, self.control)

    def forget(self, value: Value) -> None:
        """Make a container unknown, under all its names."""
        data = value[0].fields if type(value[0]) is Object else value[0]
        if type(value[0]) is Object and type(value[0].kind.mark) is str:  # a buffer and its writers share a text
            raise Undecidable(self.line)
        if isinstance(data, List | Dict | containers.Set):
            self.change((data, value[1])).clear()
            data.known = False


def _own_text(error: Exception, name: str, values: Sequence[Value]) -> str:
    if type(error) is ZeroDivisionError:
        return "float " * any(type(data) is float for data, _ in values) + "division by zero"
    text = _LATER_WORDS.sub(lambda found: "day is out of range for month" if found[1] else "", str(error))
    return text if text.startswith(tuple(_SETTLED)) or type(error) is KeyError or name == "an enum" else ""


def _twin_of(plain: Any) -> Any:
    if isinstance(plain, datetime.date):
        return plain.isoformat()
    if type(plain) is str and plain[4:5] == "-":
        with contextlib.suppress(ValueError):
            return (datetime.datetime if plain[10:] else datetime.date).fromisoformat(plain)
    return None


def is_hashable(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(is_hashable, key))
    return key.__hash__ is not None and type(key) not in (Members, slice, Outside, type({}.values()))


def in_round(path: Path, count: int) -> Path:
    """Each call that a built-in makes is a round of the built-in's site."""
    return path and (path[0], path[1], count)


def spelled(path: Path) -> str:
    text = ""
    while path:
        path, site, count = path
        text = f":{site}{text}" if count is None else f":{site}#{count}{text}"
    return text[1:]
