"""What programs have of Python's modules. Most is Python's own, paid for beforehand."""

import calendar
import copy
import csv
import datetime
import importlib
import math
import re
import string
from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from planner_core.core.sources import NONE
from planner_core.program import methods, operators, patterns, tabular, text
from planner_core.program.boundary import Refused
from planner_core.program.calls import pure
from planner_core.program.containers import Dict, Tuple
from planner_core.program.run import Execution
from planner_core.program.values import DATES, NOTHING, Builtin, Op, Value

# Functions, and their steps. Those go by the size as text of the first argument and of the rest, and by the largest
# whole number among them. Each module is imported when it is first used.
_Price = Callable[[int, int, int], int]
_STATISTICS = """mean fmean geometric_mean median median_low median_high mode multimode stdev pstdev variance pvariance
    correlation"""
ROWS = "product combinations permutations combinations_with_replacement"
_BORROWED: list[tuple[str, str, _Price]] = [
    ("statistics", _STATISTICS, lambda a, b, n: 500 + 3 * (a + b)),
    ("statistics", "quantiles", lambda a, b, n: 500 + 3 * a + 40 * n),
    ("bisect", "bisect bisect_left bisect_right", lambda a, b, n: 0),
    ("itertools", ROWS, lambda a, b, n: (a + b + n) * n // 8),
    ("textwrap", "wrap fill shorten dedent indent", lambda a, b, n: 200 + a * (20 + b // 8 + a // 999)),
    ("unicodedata", "normalize category combining", lambda a, b, n: b * (3 + b // 200)),
    ("difflib", "get_close_matches", lambda a, b, n: 200 + b * (5 + a + a**2 // 16)),
    ("difflib", "SequenceMatcher", lambda a, b, n: 50 + 9 * (a + b) + (a + b) ** 3 // 128),
    ("string", "capwords", lambda a, b, n: a),
    ("string", "Template", lambda a, b, n: 50 + a + a * b // 16),
    ("hashlib", "md5 sha1 sha256 sha512", lambda a, b, n: 50 + a // 4),
    ("re", "escape", lambda a, b, n: a),
    ("math", "lcm isqrt", lambda a, b, n: 20 + (a + b) ** 2 // 99),
    ("math", "comb perm factorial", lambda a, b, n: 20 + n + n**2 // 9_999),
    ("html", "escape", lambda a, b, n: a),
    ("base64", "b64encode b64decode urlsafe_b64encode urlsafe_b64decode", lambda a, b, n: 20 + 4 * a),
]
OF_OBJECTS = {"SequenceMatcher": "ratio", "Template": "substitute safe_substitute", "hashlib": "hexdigest digest"}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_LETTERS = "ascii_letters ascii_lowercase ascii_uppercase digits punctuation whitespace"
_MATH = """ceil floor trunc sqrt pow exp log log2 log10 sin cos tan asin acos atan atan2 radians degrees hypot dist fabs
    fmod fsum log1p erf modf cbrt copysign isclose isnan isinf isfinite gcd"""


class Opaque(Builtin):
    """One of Python's objects, of which a program has only some methods."""

    def __repr__(self) -> str:
        raise Refused(f"what {self.name}() gives has no text: call one of its methods", kind="NotAvailable")


def _borrowed(module: str, name: str, price: _Price, run: Execution, /, *values: Value, **named: Value) -> Value:
    native, given = vars(importlib.import_module(module))[name], [*values, *named.values()]
    if module == "textwrap" and name not in ("dedent", "indent"):
        width = run.read(values[1] if values[1:] else named.get("width", (70, NONE)))
        indent = max(len(run.read(named.get(f"{it}_indent", ("", NONE)))) for it in ("initial", "subsequent"))
        if "tabsize" in named or type(width) is not int or width <= indent:
            raise run.refuse("textwrap takes a whole width that leaves room after the indent, and no tabsize")
    if name == "quantiles" and any(isinstance(data, Collection) and len(data) == 1 for data, _ in given):
        raise run.refuse("quantiles() takes two numbers or more")  # the versions of Python differ here
    made: Value = _priced(native, price, (), run, *values, **named)
    if not (names := OF_OBJECTS.get(name) or OF_OBJECTS.get(module)):
        return made
    if not all(isinstance(data, str | bytes | bool | None) for data, _ in given):
        raise run.refuse(f"{name}() takes only texts here")
    ops = {it: partial(_priced, getattr(made[0], it), price, [sum(map(run.weigh, given))]) for it in names.split()}
    return Opaque(name, members={it: Builtin(it, op) for it, op in ops.items()}), made[1]


def _priced(native: Any, price: _Price, held: Any, run: Execution, /, *values: Value, **named: Value) -> Any:
    """For a method, `held` has the size of its object, which counts as the first argument."""
    given = [*values, *named.values()]
    sizes = [*held, *map(run.weigh, given)]
    first, rest = (sizes[0], sum(sizes[1:])) if held or values else (sum(sizes), sum(sizes))
    run.spend(price(first, rest, max((abs(data) for data, _ in given if isinstance(data, int)), default=0)))
    return pure(native, calls_back=True)(run, *values, **named)


def _now(run: Execution, tz: Value = NOTHING) -> Value:
    now, zone = run.world.now, run.read(tz)
    return run.made(now.replace(tzinfo=None) if zone is None else methods.in_zone(run, now).astimezone(zone))


def _from_timestamp(run: Execution, timestamp: Value, tz: Value = NOTHING) -> Value:
    zone = run.read(tz) or methods.in_zone(run, run.world.now).tzinfo
    moment = (_EPOCH + datetime.timedelta(seconds=run.read(timestamp))).astimezone(zone)
    return run.made(moment if tz[0] else moment.replace(tzinfo=None))


def _from_iso(kind: Any, text: str, /) -> Any:
    if re.search(r"(^|[T ])(24:|\d\d(:\d\d)?[.,])", text):  # some versions of Python take 24:00, and others 10.5
        raise ValueError
    return kind.fromisoformat(text)


def _zone(run: Execution, key: Value) -> Value:
    run.spend(20 if (ZoneInfo, name := run.read(key)) in run.world.prepared else 20_000)
    try:
        if name in ("localtime", "posixrules"):  # these mean what the machine says
            raise KeyError
        return run.made(run.world.prepared.setdefault((ZoneInfo, name), ZoneInfo(name)))
    except (KeyError, OSError, ValueError, ImportError):
        raise run.refuse("there is no time zone {}: give a name such as 'Europe/Paris'", key) from None


def _translation(first: Any, /, *others: Any) -> Any:
    return str.maketrans(dict(first) if type(first) is Dict else first, *others)  # it takes only Python's very own dict


def _deep_copy(run: Execution, x: Value) -> Value:
    run.spend(run.weigh(x))
    return copy.deepcopy(x[0]), x[1]


FUNCTIONS: dict[str, Op] = {
    **{f"math.{name}": pure(vars(math)[name], 20) for name in _MATH.split()},
    **{f"re.{name}": op for name, op in patterns.FUNCTIONS.items()},
    **{f"calendar.{name}": pure(vars(calendar)[name], 20) for name in ("isleap", "leapdays")},
    # Later versions of Python give a day of the week as an enum.
    "calendar.weekday": pure(lambda year, month, day: int(calendar.weekday(year, month, day)), 20),
    "calendar.monthrange": pure(lambda year, month: tuple(map(int, calendar.monthrange(year, month))), 20),
    "calendar.monthcalendar": pure(calendar.Calendar().monthdayscalendar, 100),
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
    "copy.copy": operators.copied,
    "copy.deepcopy": _deep_copy,
    "str.maketrans": pure(_translation, 50),
    **tabular.FUNCTIONS,
    **{f"{it}.{name}": partial(_borrowed, it, name, price) for it, names, price in _BORROWED for name in names.split()},
}
_NAMES = {"day_name": text.DAYS, "month_name": ["", *text.MONTHS]}
_NAMES |= {name.replace("name", "abbr"): [each[:3] for each in names] for name, names in _NAMES.items()}
CONSTANTS: dict[str, Any] = {
    **{f"math.{name}": vars(math)[name] for name in ("pi", "tau", "e", "inf", "nan")},
    **{f"re.{name}": flag for name, flag in patterns.FLAGS.items()},
    **{f"csv.QUOTE_{name}": vars(csv)[f"QUOTE_{name}"] for name in ("ALL", "MINIMAL", "NONNUMERIC", "NONE")},
    **{f"string.{name}": vars(string)[name] for name in _LETTERS.split()},
    **{f"calendar.{name}": Tuple(names) for name, names in _NAMES.items()},
    **{f"calendar.{day.upper()}": number for number, day in enumerate(text.DAYS)},
    **{f"{kind.__name__}.{end}": getattr(kind, end) for kind in (*DATES, datetime.timedelta) for end in ("min", "max")},
    **dict.fromkeys(("timezone.utc", "datetime.UTC"), datetime.UTC),
}
