"""A tool: a function, its schemas, and what the engine may do with it."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import sys
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from functools import cached_property
from types import CoroutineType, GeneratorType
from typing import Any, Literal, TypedDict, Unpack, overload

from pydantic import BaseModel

from planner_core.core.arguments import Arguments, arguments_of, as_given
from planner_core.core.errors import ConfigError
from planner_core.core.fitting import filler, fitter
from planner_core.core.media import with_attachments
from planner_core.core.messages import ToolSpec
from planner_core.core.schemas import forms
from planner_core.core.signatures import Signature, ToolContext
from planner_core.core.threads import Threads
from planner_core.core.validation import ArgumentError, model_arguments, schema_validator
from planner_core.core.values import Json, Object

# A process that exits waits for a payment, but not for a look-up that hangs.
_THREADS = {is_safe: Threads(daemon=is_safe) for is_safe in (True, False)}
_READY = frozenset([str, dict, list, int, float, type(None)])


class Tool:
    """A function that a model or a plan can call with JSON arguments.

    `parameters` is a JSON Schema or a pydantic model, and `returns` a JSON Schema; both come from the type hints when
    left out. docs/tools.md has every option.
    """

    _quotes_untrusted = False  # in its description, which a planner reads
    _in_programs: Tool | None = None  # another form of it, which a program calls
    _reports_errors = True  # a result such as {"error": ...} is a failure

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        parameters: Object | type[BaseModel] | None = None,
        function: Callable[..., Any] | None = None,
        *,
        returns: Object | None = None,
        idempotent: bool = False,
        sequential: bool | None = None,
        needs_approval: bool | Callable[[Object, ToolContext[Any]], Any] = False,
        timeout: float | None = None,
        retries: int = 0,
        read_only: bool = False,
        identity: Sequence[str] = (),
        undo: Callable[..., Any] | None = None,
        trusted: bool | None = None,
        accepts_untrusted: Sequence[str] | bool = (),
        once: Literal["turn", "user", "store"] | None = None,
        refused_if: Callable[[Any], object] | None = None,
        find: Callable[..., Any] | None = None,
        parallel: int | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(f"A tool needs a function, got {function!r}. To name one, write @tool(name=...).")
        if isinstance(function, Tool):
            raise ConfigError(f"{function!r} is a tool already. Give its options where it is made.")
        idempotent = idempotent or read_only
        signature = Signature(function, _callers_names())
        self.name = signature.name if name is None else name
        if not isinstance(self.name, str) or not self.name.strip() or self.name == "<lambda>":
            raise ConfigError(f"{self.name!r} cannot be a tool's name. Pass name='...'.")
        if not isinstance(retries, int) or retries < 0 or (retries and not idempotent):
            raise ConfigError(f"Tool '{self.name}': retries must be a count, and requires idempotent=True.")
        if timeout is not None and not timeout > 0:
            raise ConfigError(f"Tool '{self.name}': timeout must be a positive number of seconds, or None.")
        if parameters is None:
            self.parameters, self._validate, self._factories = signature.arguments()
        elif isinstance(parameters, type):
            self.parameters, self._validate, self._factories = model_arguments(parameters)
        else:
            self._validate, self._factories = schema_validator(self.name, parameters), []
            self.parameters = {"type": "object", **parameters}
        self._is_typed = parameters is None or isinstance(parameters, type)  # otherwise its arguments stay JSON
        self.description = signature.description if description is None else description
        self.returns = returns or signature.returns()
        if signature.result_doc and description is None:
            self.returns = {**(self.returns or {}), "description": signature.result_doc}
        self.function = function
        self.idempotent = idempotent
        self.sequential = sequential
        self.needs_approval = needs_approval
        self.timeout = timeout
        self.retries = retries
        self.read_only = read_only
        self.identity = self._parameters_in("identity", identity)
        self._identity_of = self.name  # a copy under another name makes the same things
        self.undo = undo
        self.trusted = bool(trusted)
        self._is_external = trusted is False  # outsiders may write its results, even if it has effects
        self.accepts_untrusted = accepts_untrusted is True or self._parameters_in(
            "accepts_untrusted", accepts_untrusted or ()
        )
        if undo is not None and (read_only or not callable(undo)):
            raise ConfigError(f"Tool '{self.name}': undo must be a function, and a read_only tool has nothing to undo.")
        if undo is not None and parameters is None:
            self._check_undo(undo)
        if once not in (None, "turn", "user", "store") or (once and not self.identity):
            raise ConfigError(f"Tool '{self.name}': once must be 'turn', 'user' or 'store', and requires identity=.")
        if not all(each is None or callable(each) for each in (refused_if, find)):
            raise ConfigError(f"Tool '{self.name}': refused_if and find must be functions.")
        if parallel is not None and (type(parallel) is not int or parallel < 1 or sequential):
            raise ConfigError(f"Tool '{self.name}': parallel must be a count, such as 8, and excludes sequential=True.")
        self.once, self.refused_if, self.find, self.parallel = once, refused_if, find, parallel
        self._hidden = signature.bound - self.parameters.get("properties", {}).keys()
        self._context_parameter = signature.context
        self._takes_attachments = "'attachment'" in repr(self.parameters)
        self._uses_context = bool(signature.context or self._takes_attachments)
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

    def _parameters_in(self, option: str, names: Sequence[str]) -> tuple[str, ...]:
        known = {name: None for form in forms(self.parameters, self.parameters) for name in form.get("properties", ())}
        listed = (names,) if isinstance(names, str) or not isinstance(names, Collection) else tuple(names)
        if unknown := [name for name in listed if name not in known]:
            raise ConfigError(
                f"Tool '{self.name}': {option} names {unknown[0]!r}. Its parameters are: {', '.join(known)}."
            )
        return listed

    def _check_undo(self, undo: Callable[..., Any]) -> None:
        """Now, since the first call of an undo comes after the money has moved."""
        own = inspect.signature(self.function).parameters
        names = [name for name in self.parameters.get("properties", ()) if name in own]
        try:
            inspect.signature(undo).bind_partial(None, **dict.fromkeys(names))
        except TypeError as error:
            wanted = ", ".join(["output", *names])
            raise ConfigError(f"Tool '{self.name}': undo must take ({wanted}), and does not: {error}.") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function, with no checks and no journal."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    @property
    def has_effects(self) -> bool:
        return not self.read_only

    @property
    def runs_alone(self) -> bool:
        return self.has_effects if self.sequential is None else self.sequential

    @property
    def _gives_outside_text(self) -> bool:
        return not self.trusted and (self.read_only or self._is_external)

    @property
    def _is_keyed(self) -> bool:
        """Whether it is safe to repeat only because a service remembers the idempotency key."""
        return self.idempotent and not self.read_only and self._context_parameter is not None

    def validate(self, args: Json) -> Object:
        """The function's keywords for these JSON arguments, sharing nothing with them; or `ArgumentError`."""
        if not isinstance(args, dict):
            raise ArgumentError([("", "they were cut off, or are not one JSON object")])
        if self._hidden and (hidden := self._hidden & args.keys()):
            raise ArgumentError([("", f"{min(hidden)}: no such field")])
        try:
            keywords = self._validate(self._fit(args))
            return keywords if self._is_typed else self._fill(keywords)
        except ArgumentError:
            raise
        except Exception as error:  # a user's validator may raise anything
            raise ArgumentError([(None, f"{type(error).__name__}: {error}")]) from error

    @cached_property
    def _fit(self) -> Callable[[Json], Json]:
        return fitter(self.parameters, is_typed=self._is_typed)

    @cached_property
    def _fill(self) -> Callable[[Json], Json]:
        """Fills in the defaults that the schema shows."""
        return filler(self.parameters)

    def _arguments(self, asked: Json) -> Arguments:
        return arguments_of(self.validate(asked), asked, self._factories)

    def _restored(self, asked: Json, recorded: Mapping[str, Any]) -> Arguments:
        """The arguments that are in a record. They are built from those asked for, so no validator converts twice."""
        if "as_asked" in recorded:
            return self._arguments(recorded["args"])
        for given in (as_given(asked, recorded), recorded["args"]):
            with contextlib.suppress(ArgumentError):
                restored = self._arguments(given)
                if all(restored.sent.get(name) == value for name, value in recorded["args"].items()):
                    return restored._replace(generated=recorded.get("generated", ()))
        raise ArgumentError([(None, "the tool no longer takes the recorded arguments as they are")])

    def invoke(self, keywords: Object, context: ToolContext[Any]) -> Coroutine[Any, Any, Any]:
        """Run the function once on validated keywords, within its timeout; a sync one off the event loop."""
        return self._run(keywords, context) if self.timeout is None else self._run_in_time(keywords, context)

    async def _run_in_time(self, keywords: Object, context: ToolContext[Any]) -> Any:
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                return await self._run(keywords, context)
        except TimeoutError:
            if deadline.expired():
                raise TimeoutError(f"'{self.name}' timed out after {self.timeout:g} s") from None
            raise

    async def _run(self, keywords: Object, context: ToolContext[Any]) -> Any:
        if self._takes_attachments:
            keywords = with_attachments(keywords, context.attachments)
        if self._context_parameter:
            keywords = {**keywords, self._context_parameter: context}
        if self._is_async:
            result = self.function(**keywords)
        else:
            result, error = await _THREADS[self.idempotent].run(lambda: _drained(self.function(**keywords)))
            if error is not None:
                raise error
        if isinstance(result, CoroutineType) or (type(result) not in _READY and inspect.isawaitable(result)):
            result = await result
        if type(result) in _READY:
            return result
        return [item async for item in result] if inspect.isasyncgen(result) else _drained(result)


def _drained(result: Any) -> Any:
    """A generator does its work when it is read, which must be within the call."""
    return list(result) if isinstance(result, GeneratorType) else result


def _callers_names() -> Object:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"] == __name__:
        frame = frame.f_back
    return dict(frame.f_locals)


class ToolOptions(TypedDict, total=False):
    """Those of `Tool`, so that a type checker can catch a misspelt one."""

    name: str | None
    description: str | None
    parameters: Object | type[BaseModel] | None
    returns: Object | None
    idempotent: bool
    sequential: bool | None
    needs_approval: bool | Callable[[Object, ToolContext[Any]], Any]
    timeout: float | None
    retries: int
    read_only: bool
    identity: Sequence[str]
    undo: Callable[..., Any] | None
    trusted: bool | None
    accepts_untrusted: Sequence[str] | bool
    once: Literal["turn", "user", "store"] | None
    refused_if: Callable[[Any], object] | None
    find: Callable[..., Any] | None
    parallel: int | None


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a `Tool` from a function, as `@tool` or as `@tool(...)` with any of `Tool`'s options."""
    known = inspect.signature(Tool).parameters.keys() - {"function"}
    if unknown := options.keys() - known:
        raise ConfigError(f"Unknown tool option '{min(unknown)}'. The options are: {', '.join(sorted(known))}.")
    if function is None:
        return lambda function: Tool(function=function, **options)
    return Tool(function=function, **options)
