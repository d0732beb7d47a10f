"""JSON values: the only data that the engine stores, compares or hands from one step to another."""

from __future__ import annotations

import contextlib
import datetime
import enum
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

import pydantic_core
from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from planner_core.core.attachments import Attachment

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]
_Attach: TypeAlias = Callable[["Attachment"], object]

MAX_DEPTH = 100
MAX_RESULT_CHARS = 64_000_000
MAX_GENERATED_ITEMS = 2_000_000
MAX_INTEGER_BITS = 14_000  # Python refuses to read back an integer of more than 4,300 digits
PROMPT_RESULT_CHARS = 8_000
BASE64 = "base64:"  # begins the text of bytes that are not text
SAME_KEYS = "two keys of a dict are the same text in JSON, as 1 and '1' are; make them differ"

_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Data(BaseModel):
    """The base of the public records. Validators are built on first use, to keep importing quick."""

    model_config = ConfigDict(defer_build=True, extra="forbid")

    def to_json(self) -> str:
        """Like `model_dump_json`, but also for text with lone surrogates."""
        return dumps(to_value(self))


def dumps(value: Json) -> str:
    """Compact JSON that can always be encoded as UTF-8: only lone surrogates are escaped."""
    text = _encode(value)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def dumps_quickly(value: Json) -> str:
    """For text that is only read back, never compared: how it spells a float may vary with pydantic's version."""
    try:
        text = pydantic_core.to_json(value).decode()
    except ValueError:  # a lone surrogate
        return dumps(value)
    return dumps(value) if "\ufffd" in text else text  # in a key, one is replaced instead


def loads(text: str) -> Json:
    try:
        return pydantic_core.from_json(text)
    except (ValueError, TypeError):  # it may be a lone surrogate, which Python's slower reader takes
        return json.loads(text)


def parsed(value: Json) -> Json:
    """The object or array that a text holds as JSON, or else the value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError, RecursionError):
            return to_value(json.loads(value, strict=False))
    return value


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(*values: Json) -> str:
    """A hash that is equal for equal values, whatever the order of their keys."""
    return sha256(json.dumps(values, sort_keys=True))


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else dumps(value)


def shorten(value: Json, limit: int = PROMPT_RESULT_CHARS) -> str:
    """A value as text for a prompt, saying how much was left out."""
    text = as_text(value)
    if len(text) <= limit:
        return text
    return f"{text[:limit]}... [shortened: {limit:,} of {len(text):,} characters shown]"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def at_most(count: int, lines: Sequence[str], more: str = "and {:,} more") -> list[str]:
    """The first lines, and then one that counts the rest."""
    return list(lines) if len(lines) <= count else [*lines[:count], more.format(len(lines) - count)]


def to_value(thing: object, depth: int = 0, *, attach: _Attach | None = None) -> Json:
    """A fresh JSON value that reads back from the journal exactly as it is now; or `ValueError`.

    An `Attachment` becomes its reference. With `attach`, so does any other image or PDF, and `attach` is given each.
    """
    return thing if type(thing) is str and thing.isascii() else Converter(attach).value(thing, depth)


class Converter:
    """One conversion. If it is `exact`, it leaves each Decimal, timedelta and key as it is, and says if it left any."""

    __slots__ = ("attach", "exact", "left_some")

    def __init__(self, attach: _Attach | None, *, exact: bool = False) -> None:
        self.attach, self.exact, self.left_some = attach, exact, False

    def value(self, thing: Any, depth: int) -> Json:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep, or contains itself")
        kind = type(thing)
        if (kind is str and thing.isascii()) or thing is None or kind is bool:
            return thing
        if (kind is int and thing.bit_length() <= MAX_INTEGER_BITS) or (kind is float and math.isfinite(thing)):
            return thing
        if kind is dict and not (self.attach and ("type" in thing or "media_type" in thing)):  # or it may be an image
            return self._object(thing, depth + 1)
        if kind is list:
            return [self.value(item, depth + 1) for item in thing]
        if isinstance(thing, enum.Enum):
            return self.value(thing.value, depth)
        if isinstance(thing, str):  # JSON joins the halves of a pair
            return json.loads(dumps(thing)) if _SURROGATE.search(thing) else str(thing)
        if isinstance(thing, int):
            if thing.bit_length() > MAX_INTEGER_BITS:
                raise ValueError(f"it holds an integer of more than {MAX_INTEGER_BITS:,} bits")
            return int(thing)
        if isinstance(thing, float):
            return float(thing) if math.isfinite(thing) else json.dumps(thing)
        if self.exact and isinstance(thing, Decimal | datetime.timedelta):
            self.left_some = True
            return thing

        from planner_core.core import conversions, media  # they build on this module

        if self.attach and (found := media.attachment_in(thing)):
            self.attach(found)
            return found.reference()
        if isinstance(thing, dict):
            return self._object(thing, depth + 1)
        if isinstance(simple := conversions.simpler(thing), Iterator):
            return self._generated(simple, depth + 1)
        return self.value(simple, depth + (not isinstance(thing, list | tuple)))

    def _object(self, thing: dict[Any, Any], depth: int) -> Object:
        value = {}
        for key, item in thing.items():
            is_plain = item is None or (type(item) is str and item.isascii())
            name = key if type(key) is str and key.isascii() else self._key(key, depth)
            value[name] = item if is_plain and depth <= MAX_DEPTH else self.value(item, depth)
        if len(value) < len(thing):
            raise ValueError(SAME_KEYS)
        return value

    def _key(self, key: Any, depth: int) -> Any:
        text = as_text(to_value(key, depth))
        if not self.exact or isinstance(key, str):
            return text
        kept = tuple(self._key(part, depth) for part in key) if isinstance(key, tuple) else self.value(key, depth)
        self.left_some |= not isinstance(kept, str | list | dict)
        return text if isinstance(kept, list | dict) else kept

    def _generated(self, items: Iterator[Any], depth: int) -> list[Json]:
        """It may have no end, so it is measured as it comes."""
        taken: list[Json] = []
        chars = 0
        for item in items:
            taken.append(self.value(item, depth))
            chars += len(str(taken[-1]))
            if len(taken) > MAX_GENERATED_ITEMS or chars > 2 * MAX_RESULT_CHARS:  # Python's text is longer than JSON's
                limit = f"{MAX_GENERATED_ITEMS:,} items or {MAX_RESULT_CHARS:,} characters"
                raise ValueError(f"it goes past the limit of {limit}; end the generator, or return one page at a time")
        return taken
