"""The validators of a tool's arguments: from a pydantic model, or from a ready-made JSON Schema."""

from __future__ import annotations

import cmath
import dataclasses
import functools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import pydantic
import pydantic_core

from planner_core.core.errors import ConfigError, require
from planner_core.core.schemas import without_titles
from planner_core.core.values import Object, dumps, shorten, to_value

Validator: TypeAlias = Callable[[Object], Object]

_ALWAYS_FINITE = frozenset([str, int, bool, type(None)])


class ArgumentError(ValueError):
    """Arguments that do not fit.

    Each fault names the argument whose value it depends on: "" if it depends on none, and None if on any of them.
    """

    def __init__(self, faults: list[tuple[str | None, str]]) -> None:
        super().__init__("; ".join(message for _, message in faults[:10]))
        self.faults = faults

    @classmethod
    def from_pydantic(cls, error: pydantic.ValidationError) -> ArgumentError:
        faults: list[tuple[str | None, str]] = []
        for fault in error.errors():
            path = [str(part) for part in fault["loc"]]
            unknown = fault["type"] == "extra_forbidden"
            message = "no such field" if unknown else fault["msg"]
            if not unknown and fault["type"] != "missing":
                message += f", got {shorten(repr(fault['input']), 80)}"
            name = "" if unknown and len(path) == 1 else path[0] if path else None
            faults.append((name, f"{'.'.join(path)}: {message}".removeprefix(": ")))
        return cls(faults)


def model_arguments(model: type[pydantic.BaseModel]) -> tuple[Object, Validator, list[str]]:
    """The schema and validator of arguments that are a pydantic model's fields, and those that factories can fill."""
    names = {name: info.alias or name for name, info in model.model_fields.items()}

    def validate(args: Object) -> Object:
        try:
            valid = model.__pydantic_validator__.validate_python(args)
        except pydantic.ValidationError as error:
            try:
                # A strict model takes dates and enums as text only so.
                valid = model.model_validate_json(dumps(to_value(args)))
            except ValueError:
                raise ArgumentError.from_pydantic(error) from None
        keywords, needs_a_look = {}, False
        for name, alias in names.items():
            value = keywords[alias] = getattr(valid, name)
            needs_a_look |= type(value) not in _ALWAYS_FINITE and not (type(value) is float and cmath.isfinite(value))
        if (extra := valid.__pydantic_extra__) or needs_a_look:
            _refuse_non_finite(valid)
        return extra | keywords if extra else keywords

    factories = [alias for name, alias in names.items() if model.model_fields[name].default_factory]
    return without_titles(model.model_json_schema()), validate, factories


def _refuse_non_finite(args: object) -> None:
    """NaN is neither over nor under any limit, so it would pass every check that a tool makes of an amount."""
    if path := _non_finite(args):
        raise ArgumentError([(path[0], f"{'.'.join(path)}: must be a finite number")])


def _non_finite(value: Any) -> list[str]:
    """The path to the first number that is not finite, unless its field allows that or has it as its default."""
    for key, item in _parts(value):
        if isinstance(item, (str, int)) or item is None:
            continue
        if isinstance(item, (float, complex)):
            path: list[str] | None = None if cmath.isfinite(item) else []
        else:
            path = _non_finite(item) or None
        if path is not None and not _allows(value, key, item):
            return [getattr(_declaration(value, key), "alias", None) or str(key), *path]
    return []


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return enumerate(value)
    if isinstance(value, pydantic.BaseModel):
        return (vars(value) | (value.__pydantic_extra__ or {})).items()
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return [(field.name, getattr(value, field.name, None)) for field in fields]


def _declaration(holder: Any, name: Any) -> Any:
    return (getattr(type(holder), "__pydantic_fields__", None) or getattr(holder, "__dataclass_fields__", {})).get(name)


def _allows(holder: Any, name: Any, item: Any) -> bool:
    if (field := _declaration(holder, name)) is None:
        return False
    if isinstance(holder, pydantic.BaseModel) and (
        holder.model_config.get("allow_inf_nan") or name not in holder.model_fields_set
    ):
        return True
    declared = repr((field, getattr(field, "annotation", None)))  # pydantic has several ways to say it, at any depth
    return item is field.default or item == field.default or "allow_inf_nan=True" in declared


def schema_validator(name: str, schema: Object) -> Validator:
    """The validator of a ready-made JSON Schema."""
    jsonschema = require("jsonschema", "schema")
    keywords = {"pattern": _pattern, "patternProperties": _pattern_fields, "additionalProperties": _other_fields}
    kind = jsonschema.validators.extend(_draft(name, schema), keywords)
    # With "$schema", a reference to the root would go back to the stock validator.
    schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    # An empty registry has no way to retrieve, so a remote reference is an error and never a request.
    checker = kind(schema, registry=require("referencing", "schema").Registry())
    unresolvable = require("referencing.exceptions", "schema").Unresolvable
    whole_call = ("required", "additionalProperties")

    def validate(args: Object) -> Object:
        _refuse_non_finite(args)
        try:
            faults: list[tuple[str | None, str]] = [
                (
                    str(fault.path[0]) if fault.path else "" if fault.validator in whole_call else None,
                    f"{'.'.join(map(str, fault.path))}: {shorten(fault.message, 200)}".removeprefix(": "),
                )
                for fault in checker.iter_errors(args)
            ]
        except unresolvable as error:
            faults = [("", f"the schema refers to {error.ref}, which is never fetched: put it in the schema's $defs")]
        if faults:
            raise ArgumentError(faults)
        return args

    return validate


def _draft(name: str, schema: Object) -> Any:
    """The draft that a schema names, or else the newest in which it is valid: few schemas name theirs."""
    jsonschema = require("jsonschema", "schema")
    formats = jsonschema.FormatChecker(())
    formats.checks("regex", raises=re.error)(lambda pattern: not isinstance(pattern, str) or _matcher(pattern))
    named = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    faults = []
    for draft in (named, jsonschema.Draft7Validator, jsonschema.Draft4Validator):
        try:
            draft.check_schema(schema, format_checker=formats)
            return draft
        except jsonschema.SchemaError as error:
            faults.append(error.message)
    raise ConfigError(f"The parameters of tool '{name}' are not valid JSON Schema: {faults[0]}")


@functools.lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    """pydantic-core matches in linear time. Only a pattern that looks around or refers back needs Python's engine."""
    try:
        return pydantic_core.SchemaValidator(pydantic_core.core_schema.str_schema(pattern=pattern)).isinstance_python
    except pydantic_core.SchemaError:
        return re.compile(pattern).search


# jsonschema's keywords that match patterns.


def _fault(message: str) -> Any:
    return require("jsonschema", "schema").ValidationError(message)


def _pattern(_: Any, pattern: str, value: Any, __: Object) -> Iterator[Any]:
    if isinstance(value, str) and not _matcher(pattern)(value):
        yield _fault(f"{value!r} does not match {pattern!r}")


def _pattern_fields(checker: Any, patterns: Object, value: Any, _: Object) -> Iterator[Any]:
    for pattern, schema in patterns.items():
        for name in filter(_matcher(pattern), value if isinstance(value, dict) else ()):
            yield from checker.descend(value[name], schema, path=name)


def _other_fields(checker: Any, others: Any, value: Any, schema: Object) -> Iterator[Any]:
    matchers = [_matcher(pattern) for pattern in schema.get("patternProperties", ())]
    for name in value if isinstance(value, dict) else ():
        if name not in schema.get("properties", ()) and not any(matches(name) for matches in matchers):
            if others is False:
                yield _fault(f"Additional properties are not allowed ({name!r} was unexpected)")
            elif others is not True:
                yield from checker.descend(value[name], others, path=name)
