"""From a Python function to the schemas of its arguments and result, and the validators of arguments."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, TypeVar

import pydantic

from planner_core.core.attachments import Attachment
from planner_core.core.errors import ConfigError
from planner_core.core.marks import ResultSchema
from planner_core.core.media import AttachmentParameter
from planner_core.core.schemas import without_titles
from planner_core.core.validation import ArgumentError as ArgumentError
from planner_core.core.validation import Validator, model_arguments
from planner_core.core.values import Object

D = TypeVar("D")

_YIELDING = (Iterator, Generator, AsyncIterator, AsyncIterable, AsyncGenerator)  # their items become a list
_SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters):$|Parameters\n-+$|(?=:param ))", re.MULTILINE)
_RETURNS = re.compile(
    r"^(?:(?:Returns?|Yields)(?::|\n-+)|:returns?:)(.*?)(?=^\w+:$|^\w+( \w+)?\n-+$|^:\w|\Z)", re.MULTILINE | re.DOTALL
)
_SECTION_END = re.compile(r"^(?:(?:Returns?|Raises|Yields|Examples?)(?::|\n-+)|:returns?:|:raises )", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[D]):
    """What a tool may know about its call. A parameter of this type is hidden from the model."""

    user_id: str | None
    thread_id: str
    deps: D
    idempotency_key: str
    nodes: typing.Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # what the tool appends here goes to `Result.warnings`
    attachments: typing.Mapping[str, Attachment] = field(default_factory=dict)  # those of the turn so far, by id


NO_CONTEXT = ToolContext(None, "", None, "")  # for a function that would never see it


class Signature:
    """A function's parameters and documentation."""

    def __init__(self, function: Callable[..., Any], names: Object) -> None:
        """`names` are the local names where the tool is declared, which postponed annotations may use."""
        source: Any = function
        self.bound: set[str] = set()  # the keywords of a partial, which a model may neither see nor change
        while isinstance(source, functools.partial):
            self.bound.update(source.keywords)
            source = source.func
        source = inspect.unwrap(source)
        self._names = names
        self._globals = getattr(source, "__globals__", None) or vars(sys.modules.get(type(source).__module__, typing))
        self._signature = inspect.signature(function)
        self.name: str = getattr(source, "__name__", type(source).__name__)
        self.description, *rest = (part.strip("\n") for part in _SECTION.split(_docstring(source), 1))
        found = _RETURNS.search(rest[0]) if rest else None
        self.result_doc = " ".join(found[1].split()) if found else ""
        self._argument_docs = _SECTION_END.split(rest[0], 1)[0] if rest else ""
        self.context = next((name for name, p in self._signature.parameters.items() if self._is_context(p)), None)

    def arguments(self) -> tuple[Object, Validator, list[str]]:
        """As `model_arguments` gives them, for a model that has a field for each parameter."""
        fields: Object = {}
        extra: Any = "forbid"
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = "allow"
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise ConfigError(f"Tool '{self.name}' takes '{name}' only by position. Make it a named parameter.")
            elif name in ("self", "cls") and not fields and parameter.annotation is parameter.empty:
                raise ConfigError(f"Tool '{self.name}' is a method. Make it from an instance: tool(my.{self.name}).")
            elif name != self.context and name not in self.bound:
                # An alias, because names such as `schema` and `_id` cannot be fields.
                fields[f"argument_{len(fields)}"] = self._field(parameter)
        try:
            return model_arguments(pydantic.create_model(self.name, __config__={"extra": extra}, **fields))
        except pydantic.PydanticUserError as error:
            raise ConfigError(
                f"Tool '{self.name}' has a parameter that JSON cannot express ({error.message.split('. ')[0]}). "
                "Use JSON types or pydantic models, and pass other objects through ToolContext.deps."
            ) from error

    def returns(self) -> Object | None:
        """The JSON Schema of the result, where the annotation gives one."""
        try:
            result = self._resolve(self._signature.return_annotation)
            if typing.get_origin(result) in _YIELDING and (parts := typing.get_args(result)):
                result = types.GenericAlias(list, parts[0])
            adapter = pydantic.TypeAdapter(for_pydantic(result))
            return without_titles(adapter.json_schema(mode="serialization", schema_generator=ResultSchema)) or None
        except (pydantic.PydanticUserError, ConfigError):
            return None

    def _field(self, parameter: inspect.Parameter) -> tuple[Any, Any]:
        annotation = self._resolve(parameter.annotation)
        notes = typing.get_args(annotation)[1:] if typing.get_origin(annotation) is Annotated else ()
        default = ... if parameter.default is parameter.empty else parameter.default
        texts = [
            note if isinstance(note, str) else getattr(note, "documentation", getattr(note, "description", None))
            for note in (*notes, *([] if isinstance(default, str) else [default]))
        ]
        description = next(filter(None, texts), None) or self._documented(parameter.name)
        named = pydantic.Field(alias=parameter.name, description=description)
        return Annotated[for_pydantic(annotation), named], default

    def _documented(self, name: str) -> str | None:
        """A parameter's entry in a Google, Sphinx or NumPy docstring."""
        entry = rf"^( *)(?::param (?:\S+ )?{name}:|{name}(?: \(.*?\))?:|{name}(?: : .*)?$)(.*(?:\n\1 +\S.*)*)"
        found = re.search(entry, self._argument_docs, re.MULTILINE)
        return " ".join(found[2].split()) if found else None

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        if isinstance(parameter.annotation, str) and re.match(r"['\"]?(\w+\.)?ToolContext\b", parameter.annotation):
            return True  # its `deps` type need not be importable
        try:
            annotation = self._resolve(parameter.annotation)
        except ConfigError:
            return False
        return any(
            (typing.get_origin(part) or part) is ToolContext for part in (annotation, *typing.get_args(annotation))
        )

    def _resolve(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        try:
            return typing.get_type_hints(holder, self._globals, self._names, include_extras=True)["value"]
        except NameError as error:
            raise ConfigError(f"A type hint of tool '{self.name}' cannot be read: {error}. Import it.") from error


def _docstring(source: Any) -> str:
    """For a callable object, that of `__call__` says what a call does; its class's is the next best."""
    call = None if isinstance(source, type) else type(source).__call__
    return (inspect.getdoc(call) if inspect.isfunction(call) and call.__doc__ else inspect.getdoc(source)) or ""


def for_pydantic(annotation: Any, rebuilt: dict[Any, Any] | None = None) -> Any:
    """An attachment travels as its reference. Before Python 3.12, a `TypedDict` must be that of typing_extensions."""
    if annotation is Attachment:
        return AttachmentParameter
    if (typing.get_origin(annotation) or annotation) is Iterable:  # pydantic's could be read only once
        annotation = types.GenericAlias(list, typing.get_args(annotation) or (Any,))
    rebuilt = {} if rebuilt is None else rebuilt
    if sys.version_info < (3, 12) and typing.is_typeddict(annotation):
        if annotation not in rebuilt:
            import typing_extensions

            rebuild: Any = typing_extensions.TypedDict
            made = rebuilt[annotation] = rebuild(annotation.__name__, {})  # empty at first, as it may hold itself
            hints = typing.get_type_hints(annotation, include_extras=True)
            made.__annotations__ = {name: for_pydantic(hint, rebuilt) for name, hint in hints.items()}
            made.__required_keys__ = annotation.__required_keys__
        return rebuilt[annotation]
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    new = tuple(for_pydantic(part, rebuilt) for part in parts)
    if all(one is old for one, old in zip(new, parts, strict=True)):
        return annotation
    return (typing.Union if origin is type(int | str) else origin)[new if len(new) > 1 else new[0]]
