"""One statement being run: its budget, its undo log, and the only ways to look into a value or change one."""

from __future__ import annotations

import asyncio
import contextlib
import csv
import datetime
import decimal
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planner_core.core.sources import NONE, Sources, Unknown, join, joined
from planner_core.core.values import MAX_DEPTH, Json
from planner_core.program import containers
from planner_core.program.boundary import Host, Outside, ProgramError, Refused, Undecidable
from planner_core.program.containers import Container, Iter, Object, Record, Row, View, inside, may_act
from planner_core.program.describing import advice, brief, to_json
from planner_core.program.errors import ERRORS, error_of, settled_text
from planner_core.program.values import NUMBERS, UNKNOWN, NotKnown, Op, Path, Scope, Value, gaining

# A step is about one node of the tree: a tenth of a microsecond or two, or some 30 bytes.
STEPS = 25_000_000
ITEM = 4  # steps to make or to visit one item of a container
MAX_ITEMS = 2_000_000
MAX_TEXT = 20_000_000
MAX_BITS = 2_048
_BETWEEN_RESTS = 20_000
_MAX_SAME_HASH = 32
_FLAT = NUMBERS | {str, type(None)}
_SEQUENCES = (containers.Tuple, containers.List)
_HOLDERS = (Container, Object, BaseException, dict, list, tuple)
_NO_PLACE = object()
_NUMBERS_OF_RUNS = itertools.count(1)
# Python's default context, whatever the application has made of its own.
_TRAPS = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
_DECIMALS = decimal.Context(28, decimal.ROUND_HALF_EVEN, -999_999, 999_999, 1, 0, [], _TRAPS)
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
        self.decimals = _DECIMALS.copy()


class Execution:
    def __init__(self, world: World, host: Host, allowance: Allowance) -> None:
        self.world, self.host, self.allowance = world, host, allowance
        self.variables, self.growing = world.variables, allowance.growing
        self.number = next(_NUMBERS_OF_RUNS)
        self.undo: dict[object, tuple[Any, Any, dict[str, Any]]] = {}
        self.changed: list[Any] = []  # at each change: its container, a scope and a name, or an entry of `later`
        self.seen = NONE  # the sources of all that the present operation has looked at
        self.control = NONE  # the sources of the conditions and loops under which the present code runs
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
        self.spend(0)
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

    def fail(self, kind: str, template: str, *values: Value, argument: Any = ...) -> ProgramError:
        """An error with each `{}` filled by a value. Data gets into messages only here, and brings its sources.

        `except` finds the message as the error's `argument`, unless Python's is given.
        """
        parts, sources = template.split("{}", len(values)), self.seen
        for at, value in enumerate(values):
            words, more = brief(value)
            parts[at], sources = parts[at] + words, join(sources, more)
        error = ProgramError(kind, "".join(parts), 0, sources)
        error.caught = None if argument is ... else ERRORS[kind](argument)
        return error

    def refuse(self, template: str, *values: Value, kind: str = "NotAvailable") -> Refused:
        """For what Python would do and we cannot. No `except` may take it for a fault of the data."""
        error = self.fail(kind, template, *values)
        return Refused(error.message, 0, kind, error.sources)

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
            if any(may_act(data) for data, _ in values):
                raise Undecidable(line or self.line) from None  # it would have been called
            if mutates:
                self.forget(values[0])
            return UNKNOWN, self.note(values)
        given = " and ".join("{}" for _ in values[:4]) or "nothing"
        if isinstance(error, ArithmeticError | LookupError | ValueError | TypeError):
            native, names = error, tuple(it.__name__ for it in type(error).__mro__)
            error = self.fail(names[0], f"{name} cannot take {given}{advice(error, name, values)}", *values[:4])
            text = type(native) is not KeyError and (settled_text(native, values) or error.message)
            error.caught = error_of(names, text) if text else KeyError(*native.args)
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
        if sources is not self.seen:
            self.seen = join(self.seen, sources)
        if isinstance(data, Container):
            if data.sources and data.sources is not self.seen:
                self.seen = join(self.seen, data.sources)
            if type(data) is View:
                self.open(data.table)
            if data.known:
                return data
        elif type(data) is not Unknown:
            return data
        raise NotKnown

    def read(self, value: Value) -> Any:
        """A value's data, having seen and paid for all of it. Python's own functions may then be given it."""
        data, sources = value
        if type(data) not in _FLAT or (type(data) is str and len(data) >= 64):
            self.weigh(value)
        elif sources is not self.seen:
            self.seen = join(self.seen, sources)
        return data

    def weigh(self, value: Value, indent: int = 0, depth: int = 1) -> int:
        """See all of a value, and say roughly how long it is as text. What it shares counts each time."""
        if not isinstance(data := self.open(value), _HOLDERS):
            size = len(data) if type(data) in (str, bytes, range) else len(repr(data))
            self.room_for_items(size) if type(data) is range else self.spend(size >> 6)
            return 8 * size if type(data) is range else size
        if depth > MAX_DEPTH:
            raise Refused(f"a value contains itself, or is nested more than {MAX_DEPTH} deep")
        size = 0
        parts: Any = data
        if type(data) not in _SEQUENCES:
            if type(data) is Iter:
                raise self.refuse("a generator is not data: put list(...) around it")
            parts = list(inside(data))
            if isinstance(data, (Record, Row)):
                size = len(data.kind.name + repr(data.kind.fields))
        for sources in getattr(data, "own", Container.own).values():
            if sources is not self.seen:
                self.seen = join(self.seen, sources)
        self.spend(2 * ITEM + size + (ITEM * len(parts) >> isinstance(data, dict)))
        for part in parts:
            if type(part) is str and len(part) < 64:
                size += len(part)
            elif type(part) in NUMBERS and -1e15 < part < 1e15:
                size += 8
            else:
                size += self.weigh((part, self.seen), indent, depth + 1)
        return size + len(parts) * (2 + indent * depth)

    def truth(self, value: Value) -> bool | None:
        """Whether a value counts as true, or None if that is unknown. `seen` then has the verdict's sources."""
        data, self.seen = value
        try:
            return bool(self.open(value)) or type(data) is Iter
        except NotKnown:
            return None

    def holder(self, value: Value) -> Value:
        """What has a value's items: for a view, its dict."""
        data = self.open(value)
        if type(data) is View:
            return gaining(data.table, value[1])
        if isinstance(data, Object):
            raise self.refuse("the items of {} are not available", value)
        if not isinstance(data, (Container, str, bytes, range)):
            raise self.fail("TypeError", "{} has no length or items: a list, a dict or a text has", value)
        return value

    def walk(self, value: Value, entries: Iterable[tuple[Any, Any]] = ()) -> Iterator[Value]:
        """The items of anything but an `Iter`, or only some `entries`, with their places. The caller pays for them."""
        data, sources = self.holder(value)
        if type(data) is Iter:
            raise self.refuse("a generator cannot be used here: put list(...) around it")
        if not isinstance(data, Container):
            return zip(data, itertools.repeat(sources))
        if not isinstance(data, dict):
            return self._walk(data, sources, entries or enumerate(data))  # type: ignore[arg-type]
        part = getattr(value[0], "part", "keys")
        return self._walk(data, sources, self._entries(data, part, entries or data.items()))

    def _entries(self, data: Any, part: str, entries: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        """What a loop over a part of a dict is given. Only a value has a place, and so sources of its own."""
        for key, item in entries:
            if type(key) not in _FLAT:
                self.weigh((key, self.seen))  # each use of a key hashes all of it
            if part == "items":
                (item := containers.Tuple((key, item))).own = {1: data.own.get(key, NONE)}
            yield key if part == "values" else _NO_PLACE, key if part == "keys" else item

    def _walk(self, data: Container, sources: Sources, entries: Iterable[Any]) -> Iterator[Value]:
        last, around = NONE, sources
        try:
            for place, item in entries:
                if data.sources is not last:
                    last, around = data.sources, join(sources, data.sources)
                own = data.own.get(place, around)
                yield item, around if own <= around else join(around, own)
                if not data.known:
                    raise NotKnown
        except RuntimeError:
            raise self.changed_in_a_loop() from None

    def changed_in_a_loop(self) -> Refused:
        return self.refuse(
            "a dict, a set or a deque changed in a loop over it: loop over list(...)", kind="RuntimeError"
        )

    def length(self, value: Value) -> int:
        if type(data := self.holder(value)[0]) is Iter:
            raise self.fail("TypeError", "{} has no length: put list(...) around it", value)
        return len(data)

    def items(self, value: Value) -> list[Value]:
        items = self.walk(value)
        self.room_for_items(self.length(value) * (3 if type(value[0]) is View else 1))
        return list(items)

    def key(self, value: Value) -> Any:
        """A value's data, as a key or a member of a set."""
        if type(key := self.read(value)) is str or (type(key) in NUMBERS and -1e15 < key < 1e15 and key == int(key)):
            return key
        self.spend(3 * ITEM)
        try:
            crowd = self.world.keys_by_hash.setdefault(hash([] if type(key) is slice else key), [])
        except TypeError:
            raise self.fail(
                "TypeError", "{} cannot be a key or a member of a set: use a text or a tuple", value
            ) from None
        if key not in crowd:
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
            return to_json(self.read(value), schema, root), self.seen
        except NotKnown:
            return data if type(data) is Unknown else UNKNOWN, joined([self.seen, *getattr(data, "own", {}).values()])
        except (ValueError, TypeError) as error:
            raise self.refuse(f"{{}} cannot leave the program, since {error}", value, kind="ValueError") from None

    def add(self, shared: Any, add: Callable[[Any], None], item: Any) -> None:
        """Add an item to something that items which run side by side may share. They then add theirs in order."""
        if self.later is None or getattr(shared, "owner", None) == self.number:
            add(item)
        else:
            self.defer(lambda run, scope, *given: run.add(*given), shared, add, item)

    def defer(self, action: Op, *arguments: Any) -> None:
        assert self.later is not None
        self.later.append(entry := [action, self.control, *arguments])
        self.changed.append(entry)

    # Making and changing

    def adopt(self, data: Any, depth: int = 0) -> Any:
        """Data for one of Python's own values, whose containers are copied into ours."""
        if type(data) in _FLAT or isinstance(data, Container):
            return data
        if not isinstance(data, dict | list | tuple):
            return self._checked(data)
        if depth > MAX_DEPTH:
            raise Refused(f"a value may be nested {MAX_DEPTH} deep at most")
        self.room_for_items(len(data) + 1)
        kind = containers.OURS[type(data)]
        if not isinstance(data, dict):
            return kind([it if type(it) in _FLAT else self.adopt(it, depth + 1) for it in data])
        self.world.observed.update(data)
        if _FLAT.issuperset(map(type, itertools.chain(data, data.values()))):
            return kind(data)
        return kind({self.adopt(key): self.adopt(it, depth + 1) for key, it in data.items()})

    def _checked(self, data: Any) -> Any:
        if type(data) is decimal.Decimal:
            self.spend(2 * ITEM)
            self.room_for_number(3.3 * max(abs(data.adjusted()), len(data.as_tuple().digits)))
            if data.is_snan():
                raise self.refuse("a signalling NaN is not available")
        elif type(data) is bytes:
            self.room_for_text(len(data))
        elif type(data) is complex or (type(data) is range and data[2**62 :]):
            raise self.refuse("complex numbers, and ranges too long to count, are not available")
        return data

    def made(self, data: Any) -> Value:
        """The result of one of Python's own functions, which depends on all that was seen."""
        if type(data) is str:
            self.room_for_text(len(data))
        elif type(data) is int:
            self.room_for_number(data.bit_length())
        return data if type(data) in _FLAT else self.adopt(data), self.seen

    def touch(self, thing: Any) -> None:
        """Call this before changing a container or a scope."""
        if id(thing) in self.undo or getattr(thing, "owner", None) == self.number:
            return
        if self.later is not None:
            raise Refused("items that run side by side cannot change what they share: make a list of it first")
        self.spend(4 * ITEM + (len(thing) >> 1))
        items = dict(thing) if isinstance(thing, dict) else list(thing)
        self.undo[id(thing)] = thing, items, thing.state() if isinstance(thing, Container) else {}

    def roll_back(self) -> None:
        for thing, items, state in self.undo.values():
            containers.refill(thing, items)
            if isinstance(thing, Container):
                thing.__dict__ = state

    def change(self, value: Value, sources: Sources = NONE) -> Any:
        """The container or iterator in a value, ready for a change. It gains the control, and what chose it."""
        data, chosen_by = value
        if data.owner != self.number:
            self.touch(data)
        self.changed.append(data)
        if sources or not (self.control is chosen_by is data.sources):
            data.sources = join(join(data.sources, self.control), join(chosen_by, sources))
        return data

    def rearrange(self, value: Value) -> Any:
        """A container, ready for a change that may move its items. They then share all their sources."""
        self.open(value)
        data = self.change(value, joined([self.seen, *value[0].own.values()]))
        data.own, data.version, self.seen = {}, data.version + 1, data.sources
        return data

    def stopped(self, start: int, sources: Sources) -> None:
        """What decides where some work stops has chosen the state of all that it has `changed` since `start`."""
        self.spend(len(self.changed) - start >> 1)
        for it in self.changed[start:]:
            if isinstance(it, Container):
                it.sources = join(it.sources, sources)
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
        data = value[0].table if type(value[0]) is Record else value[0]
        if isinstance(data, Object):  # a writer shares its buffer
            raise Undecidable(self.line)
        if isinstance(data, containers.MUTABLE):
            self.change((data, value[1])).clear()
            data.known = False


def _twin_of(plain: Any) -> Any:
    if isinstance(plain, datetime.date):
        return plain.isoformat()
    if type(plain) is str and plain[4:5] == "-":
        with contextlib.suppress(ValueError):
            return (datetime.datetime if plain[10:] else datetime.date).fromisoformat(plain)
    return None


def in_round(path: Path, count: int) -> Path:
    """Each call that a built-in makes is a round of the built-in's site."""
    return path and (path[0], path[1], count)


def spelled(path: Path) -> str:
    text = ""
    while path:
        path, site, count = path
        text = f":{site}{text}" if count is None else f":{site}#{count}{text}"
    return text[1:]
