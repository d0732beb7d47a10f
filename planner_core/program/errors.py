"""Errors as a program holds them. `except` and `isinstance` know a type by its name, as the journal knows a tool's."""

import ast
import builtins
import contextlib
import decimal
import functools
import json
import re
from collections.abc import Sequence
from typing import Any

from planner_core.program.values import Value

_NAMES = """BaseException Exception LookupError KeyError IndexError ValueError TypeError NameError ArithmeticError
    ZeroDivisionError OverflowError AttributeError AssertionError StopIteration RuntimeError NotImplementedError OSError
    ConnectionError TimeoutError PermissionError FileNotFoundError FileExistsError
    UnicodeEncodeError UnicodeDecodeError"""
ERRORS: dict[str, Any] = {name: vars(builtins)[name] for name in _NAMES.split()}
ERRORS |= {it.__name__: it for it in (decimal.InvalidOperation, decimal.DivisionByZero, json.JSONDecodeError)}
ERRORS |= {name: type(name, (base,), {}) for name, base in (("ToolError", Exception), ("StatisticsError", ValueError))}
# `except` is given Python's own text for the errors that every version words alike, once its later words are undone.
_SETTLED = ["invalid literal", "could not convert s", "Invalid isoformat", "time data", "unconverted", "Expecting"]
_SETTLED += ["Extra data", "Unterminated", "day is out", "month must", "mean requires", "no median", "[<class"]
_LATER_WORDS = re.compile(r"^(day) \d+ must be.*|, not -?\d+$")


def error_of(names: tuple[str, ...], text: str) -> BaseException:
    """An error that is known by its classes' names and its text, which may quote a key or several arguments."""
    if "KeyError" in names and re.fullmatch(r"'[^'\\]*'", text):
        return _error_class(names, KeyError)(text[1:-1])
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        given = ast.literal_eval(text) if re.fullmatch(r"\(.{1,999},.{1,999}\)", text) else ()
        if repr(given) == text and len(given) > 1 and set(map(type, given)) <= {str, int, float}:
            return _error_class(names, Exception)(*given)
    return _error_class(names, Exception)(text)


@functools.cache
def _error_class(names: tuple[str, ...], base: type) -> type[BaseException]:
    return type(names[0], (base,), {"lineage": names})


def lineage(data: Any) -> list[str]:
    """The names of a value's type and of its bases."""
    return [*getattr(type(data), "lineage", ()), *(it.__name__ for it in type(data).__mro__)]


def settled_text(error: Exception, values: Sequence[Value]) -> str:
    """Python's own words for an error, if they are the same in all its versions."""
    if type(error) is ZeroDivisionError:
        return "float " * any(type(data) is float for data, _ in values) + "division by zero"
    text = _LATER_WORDS.sub(lambda found: "day is out of range for month" if found[1] else "", str(error))
    return text if text.startswith(tuple(_SETTLED)) else ""
