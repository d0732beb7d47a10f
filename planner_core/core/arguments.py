"""The one set of arguments that a call has, from the guard to the undo."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias, cast

import pydantic

from planner_core.core.copies import copied
from planner_core.core.validation import ArgumentError
from planner_core.core.values import Json, Object, parsed, shorten, to_value

Path: TypeAlias = Sequence[str | int]

_NUMBER = re.compile(r"\s*[+-]?[\d.]+\s*")
_PLAIN = frozenset([str, int, float])
_MOST_DIGITS = 1_000
_NOT_GIVEN: Any = object()


class Arguments(NamedTuple):
    """`keywords` are what the function gets, and `sent` is the same as JSON, to be shown and recorded.

    `generated` are the paths of the values that a `default_factory` made, which differ from call to call.
    `respelt` are those of the values that have other spellings, as 10.00 has, each with the plainest.
    """

    keywords: Object
    sent: Object
    generated: Sequence[Path] = ()
    respelt: Sequence[tuple[Path, Json]] = ()

    def meaning(self) -> Object:
        """What is equal for all spellings of this call."""
        args: Object = copied(self.sent)
        for (*way, name), plainest in self.respelt:
            _at(args, way)[name] = plainest
        return cast(Object, without_generated({"args": args, "generated": self.generated}))


def arguments_of(keywords: Object, asked: Object, factories: Sequence[str]) -> Arguments:
    """From validated keywords; or `ArgumentError`, if validation has changed what a value means."""
    sent: Object = {}
    generated: list[Path] = []
    found = Arguments(keywords, sent, generated, [])
    for name, value in keywords.items():
        given = asked.get(name, _NOT_GIVEN)
        if type(value) in _PLAIN and type(given) in _PLAIN and value == given:
            sent[name] = value
            continue
        if given is _NOT_GIVEN and name in factories:
            generated.append((name,))
        if (written := _written(value, given, (name,), found)) is not _NOT_GIVEN:
            sent[name] = written
    return found


def _written(value: Any, given: Json, path: tuple[str | int, ...], found: Any) -> Json:
    """The value as JSON. Its generated and respelt parts are noted in the `Arguments` being `found`."""
    _refuse_another_meaning(given, value, path)
    given = given if isinstance(value, str | bytes) else parsed(given)
    if isinstance(value, Iterator):  # it can be read only once, and that is for the tool
        return given
    if (plainest := _plainest(value)) is not None:
        found.respelt.append((path, plainest))
    if isinstance(value, Set | Mapping) and isinstance(given, list | dict):
        _refuse_other_members(given, value, path)
    if isinstance(value, pydantic.RootModel):
        return _written(value.root, given, path, found)
    if isinstance(value, list | tuple | deque):
        items = given if isinstance(given, list) and len(given) == len(value) else [_NOT_GIVEN] * len(value)
        return [_written(item, items[at], (*path, at), found) for at, item in enumerate(value)]
    if fields := list(_fields(value)):
        sent, before = {}, given if isinstance(given, dict) else {}
        for name, item, has_factory in fields:
            if has_factory and name not in before:
                found.generated.append((*path, name))
            if (written := _written(item, before.get(name, _NOT_GIVEN), (*path, name), found)) is not _NOT_GIVEN:
                sent[name] = written
        return sent
    if not hasattr(value, "get_secret_value"):  # two secrets must not pass for one
        with contextlib.suppress(ValueError):  # a default may be an object that JSON cannot express
            return to_value(value)
    return given


def _plainest(value: Any) -> str | None:
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < _MOST_DIGITS:
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, datetime.time) and value.utcoffset() is not None:
        return datetime.datetime.combine(datetime.date(2000, 1, 2), value).astimezone(datetime.UTC).timetz().isoformat()
    with contextlib.suppress(OverflowError):
        if isinstance(value, datetime.datetime) and value.utcoffset() is not None:
            return value.astimezone(datetime.UTC).isoformat()
    return None


def _refuse_another_meaning(given: Json, value: Any, path: Path) -> None:
    if _changes_meaning(given, value):
        kind = type(value).__name__
        wanted = f"{'an' if kind[0] in 'aeiouAEIOU' else 'a'} {kind}"
        wanted += " as ISO text" if isinstance(value, datetime.date | datetime.time) else ""
        raise ArgumentError([(str(path[0]), f"{_dotted(path)}: must be {wanted}, got {shorten(given, 80)}")])


def _refuse_other_members(given: list[Json] | Object, value: Any, path: Path) -> None:
    """For a set, or a dict whose keys are not text. `_written` cannot pair their members with what was given."""
    if isinstance(value, Set):
        if len(set(map(type, value))) == 1:
            for item in given:
                _refuse_another_meaning(item, next(iter(value)), path)
    elif isinstance(given, dict) and not all(type(key) is str for key in value):
        if len(value) < len(given):
            raise ArgumentError([(str(path[0]), f"{_dotted(path)}: two of its keys mean the same")])
        for (name, item), (key, valid) in zip(given.items(), value.items(), strict=False):
            _refuse_another_meaning(name, key, path)
            _written(valid, item, (*path, name), Arguments({}, {}, [], []))


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _fields(value: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each field under the name that a caller gives it, and whether a factory makes its default."""
    declared = getattr(type(value), "__pydantic_fields__", None)
    if declared is not None:
        for name, field in declared.items():
            alias = field.validation_alias if isinstance(field.validation_alias, str) else name
            yield alias, getattr(value, name), field.default_factory is not None
        yield from ((name, item, False) for name, item in (getattr(value, "__pydantic_extra__", None) or {}).items())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in (field for field in dataclasses.fields(value) if field.init):
            yield field.name, getattr(value, field.name), field.default_factory is not dataclasses.MISSING
    elif isinstance(value, dict) and all(type(name) is str for name in value):
        yield from ((name, item, False) for name, item in value.items())


def _changes_meaning(given: Json, value: Any) -> bool:
    """pydantic reads digits as seconds since 1970, true as 1, and a long integer as the nearest float."""
    if isinstance(value, datetime.date | datetime.time):
        is_digits = isinstance(given, int | float) or (isinstance(given, str) and bool(_NUMBER.fullmatch(given)))
        return is_digits and _read_by_pydantic(type(value), given) == value  # and not by the tool's own validator
    if isinstance(value, int | float | Decimal | datetime.timedelta) and not isinstance(value, bool):
        return isinstance(given, bool) or (isinstance(given, int) and isinstance(value, float) and given != value)
    return False


def _read_by_pydantic(kind: type, given: Json) -> Any:
    with contextlib.suppress(ValueError, pydantic.PydanticUserError):
        return pydantic.TypeAdapter(kind).validate_python(given)
    return None


def without_generated(call: Mapping[str, Any]) -> Json:
    """The `args` of a recorded call, less the values that do not count in telling it from another."""
    args = copied(call["args"]) if call.get("generated") else call["args"]
    for *way, name in call.get("generated", ()):
        _at(args, way).pop(name, None)
    return args


def as_given(asked: Object, call: Mapping[str, Any]) -> Object:
    """What validates to a recorded call's `args`: those asked for, with its generated values and a person's edit."""
    given: Object = copied(asked)
    for *way, name in call.get("generated", ()):
        with contextlib.suppress(LookupError, TypeError):
            _at(given, way)[name] = _at(call["args"], way)[name]
    return given | dict(call.get("changes", {}))


def _at(value: Json, path: Path) -> Json:
    for part in path:
        value = value[part]
    return value
