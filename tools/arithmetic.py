"""A calculator that walks the syntax tree itself, and so can do nothing but arithmetic."""

import ast
import math
import operator
import re
import statistics
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from planner_core.core.tool import tool
from planner_core.core.values import as_text, shorten
from planner_core.plan.references import ARITHMETIC

MAX_CHARS = 200_000
MAX_DIGITS = 1_000
_TOO_LARGE = f"The result is too large: the limit is {MAX_DIGITS:,} digits for whole numbers, and 1e308 for others."
_SIGNS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "\n": " "})
_MARK = Field(json_schema_extra={"contentMediaType": ARITHMETIC})  # the engine then puts a reference in as one operand


@tool(read_only=True, trusted=True, accepts_untrusted=True)
def calculator(expression: Annotated[str, BeforeValidator(as_text), _MARK]) -> float:
    """Work out arithmetic, such as "round(sum([1.5, 2]) / 3, 2)"."""
    text = expression.translate(_SIGNS).strip()
    if len(text) > MAX_CHARS:
        raise ValueError(f"The expression is longer than {MAX_CHARS:,} characters.")
    if re.search(r"%\s*([-+*/),\]]|$)|\S%\s", text):  # Python would read 15% - 5 as a remainder
        raise ValueError("% gives a remainder, and needs a number after it. Write 15% as 0.15.")
    try:
        result = _settled(_number(_evaluate(ast.parse(text, mode="eval").body)))
    except SyntaxError as error:
        raise ValueError(f"{shorten(text, 80)!r} is not arithmetic: {error.msg}.") from None
    except (RecursionError, MemoryError):
        raise ValueError("The expression is too deeply nested. For a long sum, use sum([...]).") from None
    except OverflowError:
        raise ValueError(_TOO_LARGE) from None
    return int(result) if isinstance(result, int) or (abs(result) < 2**53 and result == int(result)) else float(result)


def _evaluate(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.List(items):
            return [_evaluate(item) for item in items]
        case ast.Dict(keys, values):
            return {_evaluate(key): _evaluate(value) for key, value in zip(keys, values, strict=True)}
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _number(_evaluate(operand)) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _number(_OPERATORS[type(sign)](_number(_evaluate(left)), _number(_evaluate(right))))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), arguments, []):
            return _call(name.lower(), [_evaluate(argument) for argument in arguments])
        case ast.Tuple():
            raise ValueError("Write numbers without commas, and lists in [square brackets].")
    shown = shorten(ast.unparse(node), 80) if node else "**"
    raise ValueError(f"{shown!r} is not arithmetic. Use numbers, + - * / // % ** and functions such as round().")


def _call(name: str, arguments: list[Any]) -> Any:
    if name in _FUNCTIONS:
        return _number(_FUNCTIONS[name](*map(_number, arguments)))
    items = [item for given in arguments for item in (given if isinstance(given, list) else [given])]
    if name in ("len", "count"):
        return len(items)
    if name in _OVER_LISTS:
        return _number(_OVER_LISTS[name]([_number(item) for item in items]))
    raise ValueError(f"There is no function '{name}'. There are: {', '.join([*_OVER_LISTS, 'len', *_FUNCTIONS])}.")


def _number(value: Any) -> Any:
    """A number within the limits. It may be the one cell of a query's result, such as `[{"total": 5}]`.

    A fraction is exactly as it is written, since in floats 0.29 * 100 is less than 29.
    """
    while isinstance(value, list | dict) and len(value) == 1:
        (value,) = value.values() if isinstance(value, dict) else value
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d{1,100}(\.\d+)?([eE][-+]?\d+)?", value):
        value = int(value) if value.lstrip("+-").isdigit() else float(value)
    if type(value) not in (int, float, Fraction):
        raise ValueError(f"{shorten(repr(value), 80)} is not one number.")
    if value.bit_length() > MAX_DIGITS * math.log2(10) if isinstance(value, int) else not math.isfinite(value):
        raise OverflowError
    return value if isinstance(value, int) else Fraction(repr(float(value)))


def _settled(number: Any) -> Any:
    """Without the noise that a third or a root leaves in the last digits."""
    return number if number == int(number) else Fraction(f"{float(number):.15g}")


def _power(base: float, exponent: float) -> Any:
    if base and exponent * math.log10(abs(base)) > MAX_DIGITS:
        raise OverflowError
    return (base if isinstance(base, int) else float(base)) ** exponent


def _rounded(number: float, places: int = 0) -> float:
    """Halves go away from zero, as on paper: Python's own `round(2.675, 2)` is 2.67."""
    scale = Fraction(10) ** max(-MAX_DIGITS, min(operator.index(places), MAX_DIGITS))
    result = math.floor(abs(Fraction(_settled(number))) * scale + Fraction(1, 2)) / scale * (-1 if number < 0 else 1)
    return int(result) if result.denominator == 1 else float(result)


_CONSTANTS = {"pi": math.pi, "e": math.e, "null": None, "true": True, "false": False}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / (b or 0.0),  # a Fraction's own error does not say "division by zero"
    ast.FloorDiv: lambda a, b: _settled(a) // _settled(b),
    ast.Mod: lambda a, b: _settled(a) % _settled(b),
    ast.Pow: _power,
}
_OVER_LISTS: dict[str, Callable[[list[float]], Any]] = {"sum": sum, "min": min, "max": max, "avg": statistics.mean}
_OVER_LISTS |= {name: getattr(statistics, name) for name in ("mean", "median", "stdev")}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "round": _rounded,
    "floor": lambda number: math.floor(_settled(number)),
    "ceil": lambda number: math.ceil(_settled(number)),
    "abs": abs,
    "pow": _power,
    "factorial": lambda number: math.factorial(min(number, MAX_DIGITS)),  # that one is too large already
    "ln": math.log,
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log2", "log10", "gcd")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "radians", "degrees")},
}
