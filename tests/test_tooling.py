from __future__ import annotations

import datetime
import enum
import functools
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel, Field
from typing_extensions import Doc

from planner_core import Agent, ConfigError, Tool, ToolCall, ToolContext, retry, tool
from planner_core.signatures import ArgumentError
from planner_core.testing import ScriptedModel


class Colour(enum.Enum):
    RED = "red"


class Box(BaseModel):
    title: str


class Row(TypedDict):
    n: int


async def outcome(function, args=None):
    result = await Agent(model=ScriptedModel([ToolCall(function.name, args or {}), "done"]), tools=[function]).run("go")
    return result.steps[0]


def test_hints_give_the_schema_and_python_values():
    @dataclass
    class Local:
        x: int

    @tool
    def pack(
        box: Box,
        colour: Colour,
        day: datetime.date,
        local: Local,
        context: ToolContext[dict],
        schema: Literal["a"] = "a",
    ) -> list[Row]:
        """Pack a box."""

    assert (pack.name, pack.description) == ("pack", "Pack a box.")
    assert pack.parameters["required"] == ["box", "colour", "day", "local"]
    assert list(pack.parameters["$defs"]["Box"]["properties"]) == ["title"]
    assert pack.returns["$defs"]["Row"]["properties"] == {"n": {"type": "integer"}}
    assert pack.validate({"box": '{"title": "[1]"}', "colour": "red", "day": "2026-01-02", "local": {"x": 1}}) == {
        "box": Box(title="[1]"),
        "colour": Colour.RED,
        "day": datetime.date(2026, 1, 2),
        "local": Local(1),
        "schema": "a",
    }
    with pytest.raises(ArgumentError, match="context: no such field"):
        pack.validate({"context": {"user_id": "someone else"}})


@pytest.mark.parametrize(
    "docstring",
    [
        "Does it.\n\nArgs:\n    e (int): the\n        fifth\n\nReturns:\n    e: wrong",
        "Does it.\n\n:param int e: the fifth\n:returns: wrong",
        "Does it.\n\nParameters\n----------\ne : int\n    the fifth\n\nReturns\n-------\nwrong",
    ],
)
def test_descriptions_come_from_annotations_and_docstrings(docstring):
    def f(
        a: Annotated[int, "one"],
        b: Annotated[int, Field(description="two", gt=0)],
        c: Annotated[int, Doc("three")],
        d: int = Field(4, description="four"),
        e: int = 5,
    ): ...

    f.__doc__ = docstring
    made = tool(f)
    assert made.description == "Does it."
    assert [p["description"] for p in made.parameters["properties"].values()] == [
        "one",
        "two",
        "three",
        "four",
        "the fifth",
    ]
    assert made.validate({"a": 1, "b": 2, "c": 3})["d"] == 4
    with pytest.raises(ArgumentError, match="greater than 0"):
        made.validate({"a": 1, "b": 0, "c": 3})


async def test_methods_partials_and_callable_objects_are_tools():
    class Adder:
        async def __call__(self, a: int, b: int) -> int:
            return a + b

        def add(self, a: int, b: int) -> int:
            return a + b

    for function in (Adder(), Adder().add, functools.partial(Adder().add, b=0)):
        assert (await outcome(tool(function), {"a": 1, "b": "2"})).output == 3
    assert tool(Adder().add)(1, 2) == 3


async def test_a_ready_schema_is_enforced():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
    ready = Tool(name="ready", description="d", parameters=schema, function=lambda **keywords: keywords)
    assert (await outcome(ready, {"n": 2})).output == {"n": 2}
    assert "less than the minimum" in (await outcome(ready, {"n": 0})).error


@pytest.mark.parametrize("error", [ValueError("no"), StopIteration(), SystemExit(2)], ids=repr)
async def test_an_exception_fails_the_call_and_not_the_run(error):
    @tool
    def fragile():
        raise error

    assert type(error).__name__ in (await outcome(fragile)).error


async def test_retries_keep_the_idempotency_key(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0)
    keys = []

    @tool(idempotent=True, retries=2)
    def flaky(context: ToolContext):
        keys.append(context.idempotency_key)
        return 1 / (len(keys) // 3)

    assert (await outcome(flaky)).output == 1
    assert keys == [keys[0]] * 3


def positional(*numbers): ...
def opaque(file: Agent): ...
def unknown(value: Missing): ...  # noqa: F821


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tool(positional), "named parameter"),
        (lambda: tool(opaque), "ToolContext.deps"),
        (lambda: tool(unknown), "'Missing' is not defined"),
        (lambda: tool(lambda: 1), "Pass name="),
        (lambda: tool("name"), r"@tool\(name="),
        (lambda: tool(opaque, retries=1), "requires idempotent"),
        (lambda: tool(opaque, timeout=0), "positive"),
        (lambda: tool(idempotant=True), "idempotent"),
        (lambda: Tool("t", "d", {"type": "nope"}, positional), "not valid JSON Schema"),
    ],
)
def test_a_bad_tool_is_refused_with_the_cure(make, message):
    with pytest.raises(ConfigError, match=message):
        make()
