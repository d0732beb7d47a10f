"""What programs have of Python's modules, beside `itertools` and `re`. Most is Python's own, paid for beforehand."""

import calendar
import csv
import datetime
import importlib
import io
import math
import re
import string
import types
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from planner_core.core.sources import NONE
from planner_core.program import methods, objects, patterns, text
from planner_core.program.boundary import Refused
from planner_core.program.calls import CALLABLE, over, pure
from planner_core.program.containers import Iter, List, Tuple, View, duplicate
from planner_core.program.describing import length
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import DATES, NOTHING, Class, Compound, Object, Op, Value, gaining

# The functions of each module that take and give plain data, and their steps, by the sizes of the first argument and
# of the rest as text. Each module is imported when it is first used.
_STATISTICS = "mean fmean geometric_mean median median_low median_high mode multimode stdev pstdev variance pvariance"
_BORROWED: dict[str, tuple[str, Callable[[int, int], int]]] = {
    "statistics": (f"{_STATISTICS} correlation linear_regression", lambda first, rest: 500 + 4 * (first + rest)),
    "bisect": ("bisect bisect_left bisect_right", lambda first, rest: 0),
    "textwrap": ("wrap fill shorten dedent indent", lambda first, rest: 200 + first * (20 + rest // 8 + first // 999)),
    "unicodedata": ("normalize category combining", lambda first, rest: rest * (3 + rest // 200)),
    "difflib": ("get_close_matches", lambda first, rest: 200 + rest * (5 + first + first**2 // 16)),
    "string": ("capwords", lambda first, rest: first),
    "re": ("escape", lambda first, rest: first),
    "math": ("lcm isqrt", lambda first, rest: 20 + (first + rest) ** 2 // 99),
    "html": ("escape", lambda first, rest: first),
    "base64": ("b64encode b64decode urlsafe_b64encode urlsafe_b64decode b32encode", lambda first, rest: 20 + 4 * first),
    "zlib": ("crc32", lambda first, rest: first >> 3),
    "uuid": ("uuid5 UUID", lambda first, rest: 99 + first + rest),
    "urllib.parse": ("quote quote_plus urlencode urlparse", lambda first, rest: 99 + 9 * first + first**2 // 99),
}
# Objects that are made afresh from their arguments for each use: their methods, and the steps of a use, by those
# arguments as text and by the size of its own.
_REMADE: dict[str, tuple[str, Callable[[str, int], int]]] = {
    **{f"hashlib.{it}": ("hexdigest digest", lambda held, more: 0) for it in ("md5", "sha1", "sha256", "sha512")},
    "string.Template": ("substitute safe_substitute", lambda held, more: len(held) + held.count("$") * more // 8),
    "difflib.SequenceMatcher": ("ratio get_opcodes", lambda held, more: 9 * len(held) + len(held) ** 3 // 128),
    "calendar.Calendar": ("itermonthdates itermonthdays monthdatescalendar", lambda held, more: 500),
}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_LETTERS = "ascii_letters ascii_lowercase ascii_uppercase digits punctuation whitespace"
_MATH = """ceil floor trunc sqrt pow exp log log2 log10 sin cos tan asin acos atan atan2 radians degrees hypot dist fabs
    fmod fsum log1p erf modf cbrt copysign isclose isnan isinf isfinite gcd"""


def _borrowed(module: str, name: str, run: Execution, /, *values: Value, **named: Value) -> Value:
    sizes = [length(run.plain(value)) for value in (*values, *named.values())] or [0]
    first = sizes[0] if values else sum(sizes)
    run.spend(_BORROWED[module][1](first, sum(sizes[bool(values) :])))
    options = _plain(run, named)
    if module == "urllib.parse" and (values[1:] or options.keys() - {"safe"}):
        raise run.refuse(f"{name}() takes one value, and perhaps safe=")
    width = run.plain(values[1]) if values[1:] else options.get("width", 70)
    indent = max(len(options.get(f"{it}_indent", "")) for it in ("initial", "subsequent"))
    if name in ("wrap", "fill", "shorten") and ("tabsize" in options or type(width) is not int or width <= indent):
        raise run.refuse("textwrap takes a whole width that leaves room after the indent, and no tabsize")
    made: Value = pure(vars(importlib.import_module(module))[name])(run, *values, **named)
    return made


def _quantiles(run: Execution, data: Value, *, n: Value = (4, NONE), method: Value = ("exclusive", NONE)) -> Value:
    run.room_for_items(10 * run.plain(n))
    if run.length(data) == 1:  # the versions of Python differ here
        raise run.refuse("quantiles() takes two numbers or more")
    return _borrowed("statistics", "quantiles", run, data, n=n, method=method)


def _counting(native: Any, *numbers: Any) -> Any:
    if min((it for it in numbers if isinstance(it, int)), default=0) > 300:
        raise Refused("a number may have about 600 digits at most")
    return native(*numbers)


def _now(run: Execution, tz: Value = NOTHING) -> Value:
    now, zone = run.world.now, run.plain(tz)
    return run.made(now.replace(tzinfo=None) if zone is None else methods.in_zone(run, now).astimezone(zone))


def _from_timestamp(run: Execution, timestamp: Value, tz: Value = NOTHING) -> Value:
    zone = run.plain(tz) or methods.in_zone(run, run.world.now).tzinfo
    moment = (_EPOCH + datetime.timedelta(seconds=run.plain(timestamp))).astimezone(zone)
    return run.made(moment if tz[0] else moment.replace(tzinfo=None))


def _from_iso(kind: Any, text: str, /) -> Any:
    if re.search(r"(^|[T ])(24:|\d\d(:\d\d)?[.,])", text):  # some versions of Python take 24:00, and others 10.5
        raise ValueError
    return kind.fromisoformat(text)


def _zone(run: Execution, key: Value) -> Value:
    run.spend(20 if (ZoneInfo, name := run.plain(key)) in run.world.prepared else 20_000)
    try:
        if name in ("localtime", "posixrules"):  # these mean what the machine says
            raise KeyError
        return run.made(run.world.prepared.setdefault((ZoneInfo, name), ZoneInfo(name)))
    except (KeyError, OSError, ValueError, ImportError):
        raise run.refuse("there is no time zone {}: give a name such as 'Europe/Paris'", key) from None


def _held(run: Execution, values: Any, named: dict[str, Value]) -> Value:
    if any(isinstance(data, CALLABLE) for data, _ in (*values, *named.values())):
        raise run.refuse("that cannot be given a function here")
    return run.made([list(map(run.plain, values)), _plain(run, named)])


def _plain(run: Execution, named: dict[str, Value]) -> dict[str, Any]:
    return {name: run.plain(it) for name, it in named.items()}


def _make(kind: Class, run: Execution, /, *values: Value, **named: Value) -> Value:
    thing = objects.instance(run, kind, __held=_held(run, values, named))
    _use(kind.name, "", run, thing)  # what is wrong with its arguments is found now
    return thing


def _use(path: str, method: str, run: Execution, thing: Value, /, *values: Value, **named: Value) -> Value:
    given, options = held = run.plain(thing[0].fields["__held"])
    size, more = length(held), length([run.plain(it) for it in (*values, *named.values())])
    run.room_for_text(2 * size)
    run.spend(50 + _REMADE[path][1](repr(held).ljust(size), more))
    module, name = path.split(".")
    made = vars(importlib.import_module(module))[name](*given, **options)
    result = getattr(made, method)(*map(run.plain, values), **_plain(run, named)) if method else None
    return over(run, run.items(run.made(list(result)))) if isinstance(result, Iterator) else run.made(result)


def _string_io(run: Execution, initial_value: Value | None = None, newline: Value = ("\n", NONE)) -> Value:
    """One that is given a text can only be read, as its lines. One that is not can only be written."""
    if run.plain(newline) not in ("", "\n"):
        raise run.refuse("StringIO() takes only '' as its newline")
    if initial_value is None:
        return objects.instance(run, _BUFFER, __held=methods.copy(run, (List(), NONE)))
    return over(run, run.items(pure(lambda *it: list(io.StringIO(*it)))(run, initial_value, newline)))


def _write(run: Execution, buffer: Value, words: Value, /) -> Value:
    size = len(str.__str__(run.plain(words)))
    run.change(gaining(buffer[0].fields["__held"], buffer[1])).append(words)
    return size, run.seen


def _reader(kind: Any, run: Execution, f: Value, *values: Value, **named: Value) -> Value:
    lines = [run.plain(line) for line in run.items(f)]
    reader = kind(lines, *map(run.plain, values), **_plain(run, named))
    names = getattr(reader, "fieldnames", None)
    run.spend(2 * length(lines) + ITEM * len(lines) * len(names or ()))
    rows = over(run, run.items(run.made(list(reader))))
    rows[0].named = types.SimpleNamespace(fieldnames=names) if kind is csv.DictReader else None
    return rows


def _writer(kind: Class, run: Execution, f: Value, *values: Value, **named: Value) -> Value:
    if objects.kind_of(f[0]) != _BUFFER:
        raise run.refuse("csv writes only to an io.StringIO() that was made with no text")
    return objects.instance(run, kind, __file=f, __held=_held(run, values, named))


def _write_rows(kind: Any, method: str, run: Execution, held: Value, /, *rows: Value) -> Value:
    (values, named), given, out = run.plain(held[0].fields["__held"]), [run.plain(it) for it in rows], io.StringIO()
    writer, count = kind(out, *values, **named), len(given[0]) if method == "writerows" else 1
    names, filler = getattr(writer, "fieldnames", ()), getattr(writer, "restval", "")
    repeats = 1 + len(names) - len(set(names))
    run.room_for_text(2 * repeats * length(given) + 2 * count * (length(names) + len(names) * length(filler)))
    getattr(writer, method)(*given)
    size = _write(run, held[0].fields["__file"], run.made(out.getvalue()))
    return NOTHING if method == "writerows" else size


def _copy(is_deep: bool, run: Execution, x: Value) -> Value:
    def is_copied(thing: Any) -> bool:
        if not (is_deep or thing is x[0] or (type(x[0]) is Object and thing is x[0].fields)):
            return False
        if type(thing) in (Iter, View):
            raise run.refuse("a generator or a view cannot be copied: put list(...) around it")
        run.spend(4 * ITEM * (1 + (0 if isinstance(thing, Compound) else len(thing))))
        return type(thing) is Object or not isinstance(thing, Compound)

    return duplicate(x, is_copied)  # type: ignore[no-any-return]


def _getvalue(run: Execution, buffer: Value, /) -> Any:
    return text.METHODS["join"](run, ("", NONE), buffer[0].fields["__held"])


_BUFFER = objects.ours("io.StringIO", {"write": _write, "getvalue": _getvalue})
FUNCTIONS: dict[str, Op] = {
    **{f"math.{name}": pure(vars(math)[name], 20) for name in _MATH.split()},
    **{f"re.{name}": op for name, op in patterns.FUNCTIONS.items()},
    **{f"calendar.{name}": pure(vars(calendar)[name], 20) for name in ("monthrange", "isleap", "weekday", "leapdays")},
    "calendar.monthcalendar": pure(calendar.Calendar().monthdayscalendar, 100),
    "statistics.quantiles": _quantiles,
    **{kind.__name__: pure(kind) for kind in (*DATES, datetime.timedelta, datetime.timezone)},
    **{f"{kind.__name__}.fromisoformat": pure(partial(_from_iso, kind)) for kind in DATES},
    "date.today": lambda run: (run.world.now.date(), NONE),
    "date.fromordinal": pure(datetime.date.fromordinal),
    "date.fromisocalendar": pure(datetime.date.fromisocalendar),
    "time.time": lambda run: (methods.in_zone(run, run.world.now).timestamp(), NONE),
    "datetime.now": _now,
    "datetime.today": lambda run: _now(run),
    "datetime.utcnow": lambda run: (_now(run, (datetime.UTC, NONE))[0].replace(tzinfo=None), NONE),
    "datetime.fromtimestamp": _from_timestamp,
    "date.fromtimestamp": lambda run, at, /: run.made(_from_timestamp(run, at)[0].date()),
    "datetime.combine": pure(datetime.datetime.combine),
    "datetime.strptime": text.strptime,
    "ZoneInfo": _zone,
    "json.loads": text.loads,
    "copy.copy": partial(_copy, False),
    "copy.deepcopy": partial(_copy, True),
    "io.StringIO": _string_io,
    "csv.reader": partial(_reader, csv.reader),
    "csv.DictReader": partial(_reader, csv.DictReader),
    **{f"math.{it}": pure(partial(_counting, vars(math)[it]), 2_000) for it in ("comb", "perm", "factorial")},
    "str.maketrans": pure(str.maketrans, 50),
    "int.from_bytes": pure(int.from_bytes),
}
for _module, (_names, _) in _BORROWED.items():
    FUNCTIONS |= {f"{_module}.{name}": partial(_borrowed, _module, name) for name in _names.split()}
for _path, (_names, _cost) in _REMADE.items():
    FUNCTIONS[_path] = partial(_make, objects.ours(_path, {it: partial(_use, _path, it) for it in _names.split()}))
for _kind in (csv.writer, csv.DictWriter):
    _writes: Any = {it: partial(_write_rows, _kind, it) for it in ("writerow", "writerows", "writeheader")}
    FUNCTIONS[f"csv.{_kind.__name__}"] = partial(_writer, objects.ours(f"csv.{_kind.__name__}", _writes))
_NAMES = {"day_name": text.DAYS, "month_name": ["", *text.MONTHS]}
_NAMES |= {name.replace("name", "abbr"): [each[:3] for each in names] for name, names in _NAMES.items()}
CONSTANTS: dict[str, Any] = {
    **{f"math.{name}": vars(math)[name] for name in ("pi", "tau", "e", "inf", "nan")},
    **{f"re.{name}": flag for name, flag in patterns.FLAGS.items()},
    **{f"csv.QUOTE_{name}": vars(csv)[f"QUOTE_{name}"] for name in ("ALL", "MINIMAL", "NONNUMERIC", "NONE")},
    **{f"string.{name}": vars(string)[name] for name in _LETTERS.split()},
    **{f"calendar.{name}": Tuple((each, NONE) for each in names) for name, names in _NAMES.items()},
    **{f"calendar.{day.upper()}": number for number, day in enumerate(text.DAYS)},
    **{f"{kind.__name__}.{end}": getattr(kind, end) for kind in (*DATES, datetime.timedelta) for end in ("min", "max")},
    **{f"uuid.NAMESPACE_{it}": vars(uuid)[f"NAMESPACE_{it}"] for it in ("DNS", "URL", "OID")},
    **dict.fromkeys(("timezone.utc", "datetime.UTC"), datetime.UTC),
}
