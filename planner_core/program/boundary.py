"""What passes between a program and the engine that runs it."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from planner_core.core.schemas import options
from planner_core.core.sources import NONE, Sources
from planner_core.core.values import Json, Object
from planner_core.plan.programs import identifiers

TELLS, ACTS = 1, 2  # what running some code may do besides giving a value: look or change things, or make an effect
_ROUND = re.compile(r"[#~]\d+")


class Sourced(NamedTuple):
    """Plain JSON, or in a rehearsal an `Unknown`, with its sources. `types` are its marks, as in `core.marks`."""

    value: Json
    sources: Sources = NONE
    types: Json | None = None


class Fixed:
    """What never changes, so that copies may share it."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


@dataclass(frozen=True, repr=False)
class Outside(Fixed):
    """Something that a program may call. Positional arguments take the order of the schema's properties."""

    name: str
    parameters: Object
    returns: Object | None = None
    kind: Literal["lookup", "effect", "model", "worker", "person"] = "effect"
    validate: Callable[[Object], Sequence[tuple[str | None, str]]] | None = None
    parallel: bool = False  # its calls from different items of a batch may be in flight together

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each parameter under the name that a program writes, as `from` under `from_`."""
        names = list(self.parameters.get("properties", {}))
        return dict(zip(identifiers(names), names, strict=True))

    @property
    def acts(self) -> int:
        return ACTS if self.kind in ("effect", "worker") else TELLS

    @cached_property
    def is_untyped(self) -> bool:
        """Whether it is a tool whose text may be JSON, since it does not say that it gives text."""
        gives_text = any(each.get("type") == "string" for each in options(self.returns, self.returns or {}))
        return self.kind in ("lookup", "effect") and not gives_text

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


def with_built_ins(outside: Mapping[str, Outside]) -> dict[str, Outside]:
    def takes(*required: str, optional: str) -> Object:
        return {"properties": {name: {} for name in (*required, optional)}, "required": list(required)}

    task = takes("task", optional="sources")
    return {
        "extract": Outside("extract", takes("source", "fields", optional="hint") | {"built_in": True}, None, "model"),
        "write": Outside("write", task | {"built_in": True}, {"type": "string"}, "model"),
        "ask_user": Outside("ask_user", takes("question", optional="choices") | {"built_in": True}, None, "person"),
    } | {name: Outside(name, task, it.returns, it.kind) if it.kind == "worker" else it for name, it in outside.items()}


class ProgramError(Exception):
    """A program's failure. `kind` is never made from data; `sources` cover all that `message` could quote."""

    caught: BaseException | None = None  # what `except` gives, unless that is made from `kind` and `message`

    def __init__(self, kind: str, message: str, line: int = 0, sources: Sources = NONE) -> None:
        super().__init__(kind, message)
        self.kind, self.message, self.line, self.sources = kind, message, line, sources

    def __str__(self) -> str:
        return f"line {self.line}: {self.kind}: {self.message}"


class Refused(ProgramError):
    """A failure that the program cannot catch: it went past a limit, or asked for what Python has and we lack."""

    def __init__(self, message: str, line: int = 0, kind: str = "LimitError", sources: Sources = NONE) -> None:
        super().__init__(kind, message, line, sources)


class Item(NamedTuple):
    """One pass of a batch. The paths of its calls begin with `path` and a colon. `label` is the loop's value, as text.

    `run(skip_failure)` raises the item's failure. With `skip_failure` it returns it instead, and the loop goes on,
    as with `try: ... except: continue` around the item. A `Refused` is never skipped.
    """

    path: str
    label: str
    sources: Sources  # of the label
    run: Callable[[bool], Awaitable[ProgramError | None]]


class Host(Protocol):
    async def call(
        self, path: str, name: str, args: Object, each_from: dict[str, Sources], line: int, again: bool
    ) -> Sourced:
        """Make a call. Of all that this raises, a program can catch only `CallFailed`. See also `Struck`."""

    async def together(self, path: str, passes: list[Callable[[], Awaitable[Exception | None]]]) -> None:
        """Run the passes of a loop of look-ups side by side. Those after one that gives a failure need not start."""

    async def batch(
        self, path: str, line: int, items: AsyncIterator[Item], in_order: str | None, size: int | None
    ) -> None:
        """Run the items of an outermost loop that can make an effect. Let begun ones finish before raising.

        If `in_order` gives a reason, finish each before taking the next. Otherwise start them in order, side by side.
        """

    def show(self, values: list[Sourced]) -> None:
        """Take what the program printed."""


def site_of(path: str) -> str:
    """A call's path without its iterations: `3#17:5` is site 5 in round 17 of the loop at site 3, so `3:5`."""
    return _ROUND.sub("", path)


class CallFailed(Exception):
    """The host's word that a call failed. A program catches it as a `ToolError`, or as one of the tool's `classes`."""

    def __init__(self, message: str, sources: Sources = NONE, classes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message, self.sources, self.classes = message, sources, tuple(classes)


class Struck(Exception):
    """A person has struck a call. It acts as `continue` in the innermost running loop, or leaves `Interpreter.run`."""


class Undecidable(Exception):
    """A rehearsal cannot go on: what happens next depends on the result of an effect."""

    def __init__(self, line: int) -> None:
        super().__init__(f"line {line} depends on the result of an effect")
        self.line = line
