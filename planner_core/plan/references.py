"""`{{s1.field}}`: how a step refers to an earlier result. Only the plan is searched for these, never a result."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from planner_core.core.errors import StepError
from planner_core.core.schemas import child, forms, options
from planner_core.core.values import Json, Object, as_text, dumps, parsed, shorten
from planner_core.plan.growth import Growth
from planner_core.plan.sql_text import SqlText, operand

ITEM = "item"
MAX_REFERENCE_CHARS = 1_000
# The media types that mark a parameter as code, in which a reference is a value.
SQL, ARITHMETIC = "application/sql", "text/x-arithmetic"

# `{{!text}}` stands for the literal `{{text}}`. Nothing here backtracks, so reading takes linear time.
_PATTERN = re.compile(r"\{\{(?:!([^{}]*+)| *+([\w-]++)([.\[][^{}]*+)? *+)\}\}")
_TOO_LONG = re.compile(rf"\{{\{{ *+[\w-]++[.\[][^{{}}]{{{MAX_REFERENCE_CHARS}}}")
_BRACED = re.compile(r"\{\{(?!!)([^{}]++)[{}]\}?")
_NAME = re.compile(r"""(?<![\w."'-])[\w-]++""")
_QUOTED_KEY = re.compile(r"""\.?\[("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"|'[^']*+')\]""")
_INDEX = re.compile(r"-?[0-9]{1,18}")


class Reference(NamedTuple):
    text: str
    step: str
    path: list[str]


def _reference(match: re.Match[str]) -> Reference:
    """A path is made of `.key`, `[0]` and `["any key"]`."""
    path = []
    for number, part in enumerate(_QUOTED_KEY.split((match[3] or "").rstrip()[:MAX_REFERENCE_CHARS])):
        if number % 2:
            path.append(json.loads(part, strict=False) if part[0] == '"' else part[1:-1])
        elif part:
            path += re.sub(r"\[(-?\d+)\]", r".\1", part).removeprefix(".").split(".")
    return Reference(match[0], match[2], path)


def whole_reference(value: Json) -> Reference | None:
    """The reference that this value consists of, if it is nothing else."""
    match = _PATTERN.fullmatch(value) if isinstance(value, str) else None
    return _reference(match) if match and match[2] else None


def find_references(value: Json) -> Iterator[Reference]:
    return (_reference(match) for text in _texts(value) for match in _PATTERN.finditer(text) if match[2])


def reference_faults(value: Json, steps: Collection[str]) -> Iterator[str]:
    """What is meant as a reference to one of these steps and is none, so that it would reach a tool as it stands."""
    for text in _texts(value):
        if fault := _too_long(text):
            yield fault
        for braced in _BRACED.finditer(text):
            if not _PATTERN.match(text, braced.start()) and any(name in steps for name in _NAME.findall(braced[1])):
                yield (
                    f"{shorten(braced[0], 80)} is not a reference: one names a result or its field, as in "
                    "{{s1.total}}, and computes nothing. Compute in a step, or write {{!text}} for literal braces"
                )


def _too_long(text: str) -> str | None:
    found = _TOO_LONG.search(text)
    return found and f"{found[0][:40].rstrip()}...: a reference may have {MAX_REFERENCE_CHARS:,} characters"


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def resolve(value: Json, results: Mapping[str, Json]) -> Json:
    """Fill in references. One that is a whole string keeps its JSON type; within other text it becomes text."""
    return _Filler(results).value(value)


def resolve_text(text: str, results: Mapping[str, Json]) -> str:
    return _Filler(results).text(text)


def resolve_arguments(args: Json, results: Mapping[str, Json], parameters: Object) -> Json:
    """Like `resolve`. But where a tool takes SQL or arithmetic, a reference within it is a value, never syntax."""
    filler = _Filler(results)
    if not isinstance(args, dict):
        return filler.value(args)
    ways = forms(parameters, parameters)

    def language(name: str) -> str | None:
        fields = [field for way in ways if isinstance(field := child(way, name), dict)]
        shapes = (shape for field in fields for shape in (field, *options(field, parameters)))
        return next((kind for shape in shapes if (kind := shape.get("contentMediaType")) in (SQL, ARITHMETIC)), None)

    return {name: filler.value(value, language(name)) for name, value in args.items()}


class _Filler:
    """Fills in the references of one value, and keeps count of how far they make it grow."""

    def __init__(self, results: Mapping[str, Json]) -> None:
        self._results = results
        self._shown: dict[int, str] = {}
        self._growth = Growth()

    def value(self, value: Json, language: str | None = None) -> Json:
        if isinstance(value, list):
            return [self.value(item, language) for item in value]
        if isinstance(value, dict):
            return {name: self.value(item) for name, item in value.items()}
        if not isinstance(value, str):
            return value
        if (reference := whole_reference(value)) and not _too_long(value):
            return self._growth.add(_follow(reference, self._results))
        return self.text(value, language)

    def text(self, text: str, language: str | None = None) -> str:
        if "{{" not in text:
            return text
        if fault := _too_long(text):
            raise StepError(fault)
        sql, parts, position = SqlText(), [], 0
        for match in _PATTERN.finditer(text):
            written = text[position : match.start()] + ("" if match[2] else "{{" + match[1] + "}}")
            parts.append(sql.written(written) if language == SQL else written)
            if match[2]:
                value = _follow(_reference(match), self._results)
                filled = self._text_of(value)
                if language == ARITHMETIC:
                    filled = operand(value, filled, text[match.end() : match.end() + 80])
                parts.append(sql.filled(value, filled) if language == SQL else filled)
            position = match.end()
        return "".join([*parts, text[position:]])

    def _text_of(self, value: Json) -> str:
        if id(value) not in self._shown:
            self._shown[id(value)] = as_text(value)
        return self._growth.add(self._shown[id(value)])


def _next_key(path: deque[str], keys: Collection[str]) -> str:
    """Take the next part of a path; or the next few, if together they spell a key that holds dots."""
    key = ""
    for count, part in enumerate(path, 1):
        if (key := f"{key}.{part}" if count > 1 else part) in keys:
            for _ in range(count):
                path.popleft()
            return key
    return path.popleft()


def _follow(reference: Reference, results: Mapping[str, Json]) -> Json:
    value, path = results[reference.step], deque(reference.path)
    while path:
        if (
            isinstance(value := parsed(value), list)
            and len(value) == 1
            and isinstance(value[0], dict)
            and not _INDEX.fullmatch(path[0])
        ):
            value = value[0]  # a query's only row
        part = _next_key(path, value) if isinstance(value, dict) else path.popleft()
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif isinstance(value, list) and _INDEX.fullmatch(part) and -len(value) <= int(part) < len(value):
            value = value[int(part)]
        else:
            if isinstance(value, dict):
                found = f"the fields are: {shorten(', '.join(map(_spelt, value)), 500)}"
            elif isinstance(value, list):
                found = f"it is a list of {len(value)} items, numbered from 0"
            else:
                found = f"the value is {shorten(value, 100)}, which has no fields"
            raise StepError(f"{reference.text}: there is no '{part}'; {found}")
    return value


def _spelt(key: str) -> str:
    """A key as a reference can always name it."""
    return f"[{dumps(key)}]".replace("{", r"\u007b").replace("}", r"\u007d") if re.search(r"[.\[{}]", key) else key


def follow_schema(reference: Reference, schema: Object, root: Object) -> Object:
    """The schema of what a reference points to, `{}` if unknown; `StepError` if the schema rules the path out."""
    path = deque(reference.path)
    while path:
        shapes = forms(schema, root)
        fields = {name: None for shape in shapes for name in shape.get("properties", ())}
        part = _next_key(path, fields)
        found = [inner for shape in shapes if (inner := _child(shape, part)) is not None]
        found += [shape for shape in shapes if path and _is_map(shape)]  # its key may go on after the dot
        if not found:
            if fields:
                hint = f"the fields are: {', '.join(map(_spelt, fields))}"
            elif any(shape.get("type") == "array" for shape in shapes):
                hint = "it is a list: give an index such as .0, or use for_each"
            else:
                hint = shapes[0].get("$comment") or f"it is a plain {shapes[0].get('type')}, so leave '.{part}' out"
            raise StepError(f"{reference.text}: there is no '{part}'; {hint}")
        schema = {"anyOf": found}
    return schema


def _is_map(shape: Object) -> bool:
    return bool(shape.get("additionalProperties")) and not shape.get("properties")


def _child(shape: Object, part: str) -> Json:
    if shape.get("type") == "array":
        items = shape.get("items", {})
        may_be_one_row = isinstance(items, dict) and items.get("type") == "object" and "properties" not in items
        return (child(shape, int(part)) or {}) if _INDEX.fullmatch(part) else {} if may_be_one_row else None
    if shape.get("type", "object") != "object":
        return None
    if part in shape.get("properties", ()):
        return shape["properties"][part]
    others = shape.get("additionalProperties", not shape.get("properties"))
    return None if others is False else others
