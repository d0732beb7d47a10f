"""Finding the JSON in a model's reply, and reading a plan from JSON."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any, Self

import pydantic

from planner_core.core.errors import ConfigError
from planner_core.core.fitting import fitted
from planner_core.core.limits import StopReason
from planner_core.core.marks import as_declared
from planner_core.core.signatures import ArgumentError
from planner_core.core.tool import Tool
from planner_core.core.values import Converter, Json, Object, to_value
from planner_core.plan.check import MAX_STEPS
from planner_core.plan.graph import Plan, Step
from planner_core.plan.references import whole_reference

MAX_REPLY_CHARS = 16_000_000
MAX_BROKEN_OBJECTS = 100

_OPENING = re.compile(r'\{\s*"')
_ANY_OPENING = re.compile(r"[\[{]\s*+")
_LINE_END = re.compile(r"[ .]*+(?:\r?\n|$|```)")
_TAG_OR_QUOTED = re.compile(
    r"""</?think>
    | ```.*?```
    | `[^`\n]*+`
    | (?<!\\)"(?:[^"\\\n]|\\.)*+"
    | '</think>'""",
    re.DOTALL | re.VERBOSE,
)
_IN_A_SENTENCE = re.compile(r"(?<=\w )</think>(?: [a-z]|[.,])")
_STEP_SHAPE = {"type": "object", "properties": {"needs": {"type": "array"}}}


class UnusableReply(ValueError):
    """What is wrong with a reply, in words for the model that wrote it. `reason` is the ending if it persists."""

    def __init__(self, message: str, reason: StopReason = StopReason.INVALID_PLAN) -> None:
        super().__init__(message)
        self.reason = reason


class Written(float):
    """A number in a reply, whose `str` is what the model wrote. So a Decimal can have every digit of it."""

    _digits: str

    def __new__(cls, digits: str | float) -> Self:
        number = super().__new__(cls, digits)
        number._digits = str(digits)
        return number

    def __str__(self) -> str:
        return self._digits


class _KeepingDigits(Converter):
    def value(self, thing: Any, depth: int) -> Json:
        return thing if type(thing) is Written and math.isfinite(thing) else super().value(thing, depth)


_decode = json.JSONDecoder(strict=False, parse_float=Written).raw_decode


def _as_value(decoded: Any) -> Json:
    return _KeepingDigits(None).value(decoded, 0)


def whole_value(text: str, *, strict: bool = True) -> Json:
    """The value of a text that is all JSON; or `ValueError`."""
    return _as_value(json.loads(text, strict=strict, parse_float=Written))


def with_digits(value: Json, schema: Object) -> Json:
    """A number that a float would round becomes text, where the schema takes either, as a Decimal's does."""

    def type_of(number: Json, shapes: list[Object]) -> str | None:
        takes_either = {"number", "string"} <= {shape.get("type") for shape in shapes}
        return "str" if takes_either and _has_rounded(number) else None

    return as_declared(value, schema, schema, type_of) if _has_rounded(value) else value


def _has_rounded(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_rounded, value.values() if isinstance(value, dict) else value))
    return type(value) is Written and Decimal(str(value)) != Decimal(repr(value))


def without_thinking(text: str) -> str:
    """The text after a model's reasoning, which is empty until a leading `<think>` block closes.

    Some servers put `<think>` in the prompt, so that only its end is in the reply. That is told from an answer which
    mentions the tag by being neither quoted nor in code, and by having no opening tag before it.
    """
    if text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip()
    if "</think>" in text:
        for found in _TAG_OR_QUOTED.finditer(text):
            if found[0] == "<think>":
                break
            if found[0] == "</think>" and not _IN_A_SENTENCE.match(text, found.start()):
                return text[found.end() :].lstrip()
    return text


def final_object(text: str, keys: Collection[str] = ()) -> Object | None:
    """The last JSON object in a text that has one of these keys. Nothing that is cut off is ever completed."""
    if len(text) > MAX_REPLY_CHARS:
        raise UnusableReply(f"the reply is longer than {MAX_REPLY_CHARS:,} characters")
    found: Object | UnusableReply | None = None
    position = broken = 0
    while (opening := _OPENING.search(text, position)) and broken < MAX_BROKEN_OBJECTS:
        start = opening.start()
        try:
            value, position = _decode(text, start)
            value = _as_value(value)
        except json.JSONDecodeError as error:
            position, broken = max(error.pos, opening.end()), broken + 1
            if not keys or any(f'"{key}"' in text[start:position] for key in (*keys, "thought")):
                found = UnusableReply(f"the JSON is cut off or not valid ({error})")
        except (ValueError, RecursionError):
            raise UnusableReply("the JSON is nested too deeply, or holds a huge number") from None
        else:
            inside_broken = broken and text[max(0, start - 20) : start].rstrip().endswith(('":', ",", "["))
            if not inside_broken and (not keys or value.keys() & keys):
                found = value
    if isinstance(found, UnusableReply):
        raise found
    return found


def final_array(text: str) -> list[Json] | None:
    """The last JSON value in a text, if it is an array that ends its line. So "see [1] for more" is none."""
    found = None
    position = broken = 0
    while (opening := _ANY_OPENING.search(text, position)) and broken < MAX_BROKEN_OBJECTS:
        try:
            value, position = _decode(text, opening.start())
            if _LINE_END.match(text, position):
                found = _as_value(value)
        except json.JSONDecodeError as error:
            position, broken = max(error.pos, opening.end()), broken + 1
            if error.pos > opening.end():  # it began as JSON: neither a draft before it nor a part of it will do
                return None
        except (ValueError, RecursionError):
            return None
    return found if isinstance(found, list) else None


def read_plan(plan: Plan | Json, *, first: int = 1, tools: Mapping[str, Tool] | None = None) -> Plan:
    """A fresh `Plan` from a `Plan`, from `{"steps": [...]}` or from the list alone.

    Of a program, only the text counts, and its steps are numbered from `first`.
    """
    try:
        value = plan.to_value() if isinstance(plan, Plan) else _as_value(plan)
    except ValueError as error:
        raise UnusableReply(f"the plan cannot be stored: {error}") from None
    steps = value.get("steps") if isinstance(value, dict) else value
    steps = fitted(steps, {"type": "array", "items": _STEP_SHAPE}, {})
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise UnusableReply('"steps" must be a list of objects')
    if len(steps) > MAX_STEPS:
        raise UnusableReply(f"a plan may have {MAX_STEPS:,} steps, and this has {len(steps):,}")
    read = Plan(steps=[_read_step(step, number, tools or {}) for number, step in enumerate(steps, 1)])
    if read.code is None:
        announced = value.get("will_use") if isinstance(value, dict) else None
        read.will_use = [name for name in announced if isinstance(name, str)] if isinstance(announced, list) else []
        return read
    if any(step.code is None for step in read.steps):
        raise UnusableReply("either every step is a statement of a program, or none has `code`")
    return read_program(read.code, first)


def read_program(code: str, first: int = 1) -> Plan:
    try:
        return Plan.from_code(code, first=first)
    except ConfigError as error:
        raise UnusableReply(str(error)) from None


def _read_step(value: Object, number: int, tools: Mapping[str, Tool]) -> Step:
    # Under a strict schema a model fills the fields that it does not use with null or "".
    fields = {name: item for name, item in value.items() if item is not None and item != ""}
    if isinstance(args := fields.get("args"), str):  # as Anthropic's schema has them
        try:
            fields["args"] = whole_value(args, strict=False)
        except (ValueError, RecursionError) as error:
            raise UnusableReply(f"step {number}: the JSON in args is not valid ({error})") from None
    if "args" in fields and (tool := tools.get(str(fields.get("tool")))):
        fields["args"] = with_digits(fields["args"], tool.parameters)
    if "tool" not in fields and fields.get("args") == {}:
        del fields["args"]
    if isinstance(fields.get("id"), int):
        fields["id"] = str(fields["id"])
    if isinstance(needs := fields.get("needs"), list):  # a small model writes "{{s1.price}}" here for "s1"
        fields["needs"] = [reference.step if (reference := whole_reference(need)) else need for need in needs]
    try:
        return Step(**to_value(fields))
    except pydantic.ValidationError as error:
        known = ", ".join(name for name in Step.model_fields if name != "code")
        raise UnusableReply(
            f"step {number}: {ArgumentError.from_pydantic(error)} (a step's fields are {known})"
        ) from None
    except ValueError as error:
        raise UnusableReply(f"step {number} cannot be stored: {error}") from None
