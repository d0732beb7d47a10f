"""Checks a request against an SDK's own parameter types. Unlike pydantic, it refuses unknown fields at any depth."""

import collections.abc
import functools
import types
import typing

import typing_extensions

_hints = functools.cache(lambda kind: typing_extensions.get_type_hints(kind, include_extras=True))


def misfit(value, kind, path="body"):
    """Why a JSON value is not of a type, or None if it is."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (object, typing.Any):
        return None
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return misfit(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        faults = []
        for option in arguments:
            if (fault := misfit(value, option, path)) is None:
                return None
            faults.append(fault)
        return max(faults, key=lambda fault: len(fault.split(":")[0]))
    if origin is typing.Literal:
        return None if value in arguments else f"{path}: {value!r} is not one of {arguments}"
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields = _hints(kind)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
            return f"{path}: {sorted(wrong)} unknown or missing in {kind.__name__}"
        return _first(misfit(item, fields[name], f"{path}.{name}") for name, item in value.items())
    if origin in (dict, collections.abc.Mapping):
        if isinstance(value, dict):
            return _first(misfit(item, arguments[1], f"{path}.{name}") for name, item in value.items())
    elif origin is not None:
        if isinstance(value, list):
            return _first(misfit(item, arguments[0], f"{path}.{index}") for index, item in enumerate(value))
    elif type(value) is kind or (kind is float and type(value) is int):
        return None
    return f"{path}: {value!r:.60} is not {kind}"


def _first(faults):
    return next(filter(None, faults), None)
