"""Making text: `str`, f-strings, dates and the methods of text. Sizes are checked first, and no locale is read."""

import datetime
import json
import re
import string
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from planner_core.core.sources import Unknown
from planner_core.program.calls import for_python, pure
from planner_core.program.containers import Dict, List
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import DATES, NOTHING, UNKNOWN, Op, Value

MAX_WIDTH = 1_000
CONVERSIONS: dict[str, Callable[[Any], str]] = {"r": repr, "a": ascii, "s": str}
_PERCENT = re.compile(r"%(?:\(\w+\))?[-+ #0]*+(\d{0,3})(?:\.(\d{0,3}))?[a-zA-Z%]")
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September", "October"]
MONTHS += ["November", "December"]
_SPELLED_OUT = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "X": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "x": "%m/%d/%y"}
_SPELLED_OUT["c"] = "%a %b %e %H:%M:%S %Y"


def as_text(run: Execution, value: Value, convert: Callable[[Any], str] = str) -> str:
    size = run.weigh(value)
    run.room_for_text(0 if type(value[0]) is str and convert is str else 2 * size)  # for escapes, and for the time
    return convert(value[0])


def spliced(run: Execution, *values: Value) -> Value:
    """Texts joined. In a rehearsal some may be the results of listed calls, which then stay known as its parts."""
    parts: list[Any] = [part for data, _ in values for part in (type(data) is Unknown and data.parts) or [data]]
    run.room_for_text(sum(len(part) for part in parts if type(part) is str))
    if all(type(part) is str for part in parts):
        return "".join(parts), run.note(values)
    is_plain = len(parts) < 100 and all(type(it) is str or (type(it) is Unknown and it.origin) for it in parts)
    return Unknown(None, parts=tuple(parts)) if is_plain else UNKNOWN, run.note(values)


def percent(run: Execution, template: Any, values: Value) -> Value:
    run.spend(len(template))
    if type(template) is not str or "%" in _PERCENT.sub("", template):
        raise run.refuse("`%` on text takes only codes such as %s and %8.2f: use an f-string")
    plain, sizes = values[0], [320 + int(a or 0) + int(b or 0) for a, b in _PERCENT.findall(template)]
    run.room_for_text(sum(sizes) + 2 * run.weigh(values) * (len(sizes) if isinstance(plain, dict) else 1))
    return run.made(template % plain)


def formatted(run: Execution, value: Value, spec: Value | None = None, /) -> Value:
    code = run.read(spec) if spec else ""
    if code == "" and type(value[0]) is Unknown:
        return spliced(run, value)
    if type(code) is not str:
        raise TypeError
    if code == "":
        return run.made(as_text(run, value))
    plain = run.read(value)
    if isinstance(plain, DATES):
        return run.made(strftime(run, plain, code))
    is_wide = len(code) > 40 or any(int(size) > MAX_WIDTH for size in re.findall(r"\d+", code))
    if is_wide or code.endswith("n"):
        raise run.refuse(f"a format may have a width and a precision of {MAX_WIDTH:,} at most, and no `n`")
    if re.search(r"\.\d*[_,].?$" if type(plain) is not Decimal else r"\.\d*,.?$|_[^<>=^]|_$", code):
        raise ValueError  # as in Python 3.11
    run.spend(2 * ITEM)
    return run.made(format(plain, code))


class _Formatter(string.Formatter):
    """`str.format`. A field may be indexed, and never reaches an attribute."""

    def __init__(self, run: Execution) -> None:
        self.run = run

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        if not re.fullmatch(r"[^.\[]+(\[[^\]]+\])*", field_name):
            raise self.run.refuse("a field of format() may be `0`, `name` or `name[key]`: use an f-string")
        found = super().get_field(field_name, args, kwargs)
        self.run.room_for_text(2 * self.run.weigh((found[0], self.run.seen)))
        return found

    def format_field(self, value: Any, format_spec: str) -> Any:
        self.run.spend(10 * ITEM)
        return formatted(self.run, (value, self.run.seen), (format_spec, self.run.seen))[0]


def _format(run: Execution, template: Value, /, *values: Value, **named: Value) -> Value:
    run.spend(len(given := str.__str__(run.read(template))))
    return pure(_Formatter(run).format)(run, (given, run.seen), *values, **named)  # type: ignore[no-any-return]


def strftime(run: Execution, moment: Any, code: str) -> str:
    day = datetime.date(1900, 1, 1) if type(moment) is datetime.time else moment
    names = {"A": DAYS[day.weekday()], "B": MONTHS[day.month - 1], "e": f"{day.day:2}", "%": "%"}
    names |= {"Y": f"{day.year:04}", "G": f"{day.isocalendar().year:04}"}
    names |= {"a": names["A"][:3], "b": names["B"][:3], "p": "PM" if moment.strftime("%H") >= "12" else "AM"}

    def fill(found: re.Match[str]) -> str:
        bare, letter = found.groups()
        if letter in _SPELLED_OUT:
            return strftime(run, moment, _SPELLED_OUT[letter])
        if letter not in names and letter not in set("dmyHIMSfjUWVuwzZ"):
            raise run.refuse("strftime() has only the codes that are the same on every system")
        text = names.get(letter) or moment.strftime(f"%{letter}")
        return text.lstrip("0 ") or "0" if bare else text

    run.spend(40 + 10 * len(code))
    return re.sub("%(-?)(.?)", fill, code)


def strptime(run: Execution, text: Value, code: Value) -> Value:
    given, form = run.read(text), run.read(code)
    if type(form) is not str or type(given) is not str:
        raise TypeError
    if len(form) > 100 or set(re.findall("%(.?)", form)) - set("aAbBcdfGHIjmMpSuUVwWxXyYz%"):
        raise run.refuse("strptime() has only the codes that are the same on every system: %z, but not %Z")
    run.spend(len(given) + (150 if form in run.world.prepared else 250_000))  # Python keeps only a few compiled
    run.world.prepared[form] = None
    try:
        return run.made(datetime.datetime.strptime(given, form))
    except re.error:
        raise run.refuse("strptime() was given a code twice") from None


def dumps(run: Execution, obj: Value, *, default: Value = NOTHING, **options: Value) -> Value:
    def convert(plain: Any) -> Any:
        if default[0] is None:
            raise run.fail("TypeError", "json.dumps() cannot take {}: give it default=str", run.made(plain))
        run.room_for_text(2 * run.weigh((plain := for_python(run, default)(plain), run.seen), padding))
        return plain

    if others := options.keys() - {"indent", "sort_keys", "ensure_ascii", "separators", "allow_nan", "skipkeys"}:
        raise run.refuse("json.dumps() cannot be given {} here", (min(others), options[min(others)][1]))
    given = {name: run.read(each) for name, each in options.items()}
    indent = given.get("indent") or 0
    padding = (
        1 + (len(indent) if type(indent) is str else max(indent, 0)) + run.weigh(options.get("separators", NOTHING))
    )
    run.room_for_text(2 * (run.weigh(obj, padding) + padding))
    return run.made(json.dumps(obj[0], default=convert, **given))


def loads(run: Execution, s: Value, *, parse_float: Value = NOTHING) -> Value:
    if type(s[0]) in (Dict, List, Unknown):  # a tool's JSON has been parsed already
        return s
    run.spend(20 + len(given := run.read(s)))
    return run.made(json.loads(given, parse_float=for_python(run, parse_float)))


def _join(run: Execution, separator: Value, parts: Value) -> Value:
    between, texts = str.__str__(run.read(separator)), [run.open(part) for part in run.items(parts)]
    if wrong := [(text, run.seen) for text in texts if not isinstance(text, str)]:
        raise run.fail("TypeError", "join() takes only texts, and met {}: use str(item) for each", wrong[0])
    run.room_for_text(sum(map(len, texts)) + len(between) * len(texts))
    return between.join(texts), run.seen


def _method(native: Any) -> Op:
    name = native.__name__

    def method(run: Execution, receiver: Value, /, *values: Value, **named: Value) -> Value:
        text, given = run.read(receiver), [run.read(value) for value in values]
        options = {option: run.read(value) for option, value in named.items()}
        if name == "replace" and len(given) == 2 and "count" in options:  # as from Python 3.13
            given.append(options.pop("count"))
        if name == "splitlines":  # as from 3.12
            given, options = [bool(it) for it in given], {option: bool(it) for option, it in options.items()}
        first: Any = given[0] if given else options.get("sep")
        if name not in ("startswith", "endswith"):
            run.spend(len(text) >> (2 if "split" in name or "partition" in name or name == "translate" else 4))
        if name in ("center", "ljust", "rjust", "zfill") and isinstance(first, int):
            run.room_for_text(first)
        elif name == "replace" and len(given) > 1:
            run.room_for_text(len(text) + text.count(first) * (len(given[1]) - len(first)))
        elif name == "translate" and given:
            run.room_for_text(len(text) * max((len(it) for it in first.values() if isinstance(it, str)), default=1))
        elif "split" in name:
            run.room_for_items(text.count(first) if isinstance(first, str) and first else len(text) >> 3)
        elif name.endswith("code") and not all(_CODECS.fullmatch(it) for it in (*given, *options.values())):
            raise run.refuse("the encodings are utf-8, ascii and latin-1, and errors are strict, ignore or replace")
        if first and (name.endswith("strip") or name in ("rfind", "rindex", "rsplit", "rpartition")):
            run.spend(len(text) * len(first) >> 7)  # these try each place in full
        return run.made(native(text, *given, **options))

    return method


_CODECS = re.compile(r"(?i:utf-?8(-sig)?|ascii|latin-?1)|strict|ignore|replace")
_PLAIN = """lower upper title capitalize casefold swapcase strip lstrip rstrip split rsplit splitlines partition
    rpartition replace startswith endswith find rfind index rindex count removeprefix removesuffix center ljust rjust
    zfill isalnum isalpha isascii isdecimal isdigit isnumeric islower isupper isspace istitle
    isidentifier isprintable translate encode"""
METHODS: dict[str, Op] = {name: _method(vars(str)[name]) for name in _PLAIN.split()}
METHODS |= {"join": _join, "format": _format}
OF_BYTES = {name: _method(vars(bytes)[name]) for name in ("decode", "hex", "rstrip")}
