"""A program's classes and its errors. Each is a class of Python's, whose `members` only the interpreter looks at."""

import builtins
import contextlib
import decimal
import enum
import json
import keyword
import re
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from planner_core.core.sources import NONE, Unknown, join
from planner_core.program import operators, prelude, text
from planner_core.program.boundary import Outside, ProgramError, Refused
from planner_core.program.calls import bound, call, call_at_once, pure, written_in
from planner_core.program.containers import MUTABLE, Defined, Dict, Iter, List, Object, Row, View, holding, inside
from planner_core.program.outside import choices
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, Builtin, Closure, Function, Method, NotKnown, Op, Value, gaining

BASES = "the base of a class may be Enum, NamedTuple, TypedDict or, if the class has no members, an error"
SPECIAL_METHODS = ["__init__", "__post_init__"]


@dataclass(eq=False, repr=False)
class Factory(Builtin):
    """What `field(default_factory=)` and `auto()` give."""

    make: Value = NOTHING


def _subclass(name: str, base: type, members: dict[str, Value], fields: tuple[str, ...] = (), **more: Any) -> Any:
    how, needed = Parameter.POSITIONAL_OR_KEYWORD, Parameter.empty
    takes = Signature([Parameter(it, how, default=None if it in members else needed) for it in fields])
    more |= {"members": getattr(base, "members", {}) | members, "fields": fields, "takes": takes}
    return type(name, (base,), more | {"__module__": "__main__"})


def _class(run: Execution, name: Value, members: Value, annotated: Value, *bases: Value) -> Value:
    *mixed, base = [run.open(it) for it in bases] or [Object]
    own, names = {key[0]: item for key, item in operators.pairs(run, members)}, tuple(dict.fromkeys(annotated[0]))
    if type(base) is Builtin and base.name == "dict" and names and not own:  # a TypedDict
        return base, NONE
    run.spend(5_000 + 500 * len(own) + len(own) ** 2)
    run.world.observed.update(own)
    for key, value in own.items():  # forks share a class
        is_method = type(data := value[0]) is Function and data.code.name == key and "" not in data.scope
        if not all(_is_fixed(run.read(it)) for it in (data.defaults.values() if is_method else [value])):
            raise run.refuse("a class holds only methods and constants: use a variable, or field(default_factory=)")
    if base in _ENUMS and [getattr(it, "name", "") for it in mixed] in ([], ["str"]):
        values = {key: enum.auto() if type(data) is Factory else data for key, (data, _) in own.items()}
        if run.weigh((values, NONE)) > 20_000 or any(key[0] == "_" or type(values[key]) is Function for key in own):
            raise run.refuse("an enum takes short values, under names that do not begin with `_`, and no methods")
        return base(name[0], values, module="__main__", type=str if mixed else None), run.seen
    is_row = base is NAMED and not own.keys() & SPECIAL_METHODS
    if mixed or not (base is Object or is_row or (_is_error(base) and not own and len(base.__mro__) < 30)):
        raise run.refuse(BASES)
    return _subclass(name[0], base, own, annotated=names, fields=names * is_row), run.seen


def _is_fixed(data: Any) -> bool:
    return not isinstance(data, (*MUTABLE, View, Object, Closure, Outside)) and all(map(_is_fixed, inside(data)))


def _is_error(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseException)


def _dataclass(run: Execution, cls: Any = None, /, *, frozen: Value = NOTHING, order: Value = NOTHING) -> Value:
    run.spend(5_000)
    if cls is None:
        return Builtin("dataclass", partial(_dataclass, frozen=frozen, order=order)), NONE
    if getattr(kind := run.open(cls), "__bases__", ()) != (Object,) or "__init__" in kind.members:
        raise run.refuse("dataclass() takes a class of the program that has no base and no __init__")
    traits = {"dataclass", *["frozen"] * bool(run.read(frozen)), *["order"] * bool(run.read(order))}
    return _subclass(kind.__name__, Object, kind.members, fields=kind.annotated, traits=traits), run.seen


def _namedtuple(run: Execution, typename: Value, field_names: Value) -> Value:
    name, names = run.read(typename), run.read(field_names)
    names = tuple(names.replace(",", " ").split() if type(names) is str else names)
    are_names = all(re.fullmatch(r"[^\W\d_]\w{0,99}", it) and not keyword.iskeyword(it) for it in (name, *names))
    run.spend(5_000)
    if not are_names or not len(set(names)) == len(names) < 999:
        raise run.refuse("namedtuple() takes short names that differ, and that a variable could have")
    return _subclass(name, NAMED, {}, fields=names), run.seen


def _field(run: Execution, *, default: Value | None = None, default_factory: Value = NOTHING) -> Value:
    make = default_factory[0]
    is_shared = type(make) is Method or (type(make) is Function and ("" in make.scope or make.defaults))
    if (default is None) is (make is None) or is_shared:
        raise run.refuse("field() takes a default, or a default_factory such as list")
    return default or (Factory("field", make=default_factory), NONE)


def _record(data: Any) -> Object:
    if not isinstance(data, Object) or not data.traits:
        raise TypeError
    return data


def _as_dict(data: Any) -> Any:
    if isinstance(data, Object) and data.traits:
        return {name: _as_dict(data.table[name]) for name in data.fields}
    if type(data) is Dict:
        return {key: _as_dict(it) for key, it in data.items()}
    if type(data) is not List and not _is_fixed(data):
        raise Refused("asdict() takes fields that hold only dataclasses, dicts and lists", kind="NotAvailable")
    return list(map(_as_dict, data)) if type(data) is List else data


def _replace(run: Execution, obj: Value, /, **changes: Value) -> Any:
    data = _record(run.open(obj))
    kept = {name: operators.index(run, (data.table, obj[1]), (name, NONE)) for name in data.fields}
    return construct(run, (type(data), obj[1]), [], kept | changes)


def _decorated(how: str, run: Execution, function: Value, /) -> Value:
    if type(function[0]) is not Function:
        raise run.refuse(f"{how}() goes around a function of the program")
    return replace(function[0], how=how), NONE


async def construct(run: Execution, callee: Value, values: list[Value], named: dict[str, Value]) -> Any:
    """Call a class."""
    kind, sources = callee
    run.spend(10 * ITEM + 20 * len(getattr(kind, "fields", ())))
    if _is_error(kind) and not named and len(values) <= (1 if issubclass(kind, OSError) else 2):
        keep = Builtin(kind.__name__, lambda run, *given: (kind(*(data for data, _ in given)), NONE))
        return await call(run, (keep, sources), values)
    if isinstance(kind, enum.EnumType) and len(values) == 1 and not named:
        return gaining(run.apply(lambda run, it: pure(kind, 200 + run.weigh(it))(run, it), values, "an enum"), sources)
    if kind is NAMED or not issubclass(kind, Defined):
        raise run.refuse("{} cannot be called in that way here", callee)
    fields, begin = {}, kind.members.get("__post_init__" if kind.traits else "__init__")
    if kind.traits or not begin:
        given = bound(run, kind.__name__, kind.takes, values, named, sources)  # the names may be data
        for name in kind.fields:
            value = given.get(name) or kind.members[name]
            fields[name] = await call(run, value[0].make, []) if type(value[0]) is Factory else value
        values, named = [], {}
    if issubclass(kind, Row):
        return holding(kind, list(fields.values())), sources
    made = kind(table := Dict({name: data for name, (data, _) in fields.items()})), sources
    table.own, table.owner = {name: own for name, (_, own) in fields.items()}, run.number
    if begin and (await call(run, gaining(begin, sources), [made, *values], named))[0] is not None:
        raise run.refuse("__init__ may not return a value")
    return made


def attached(run: Execution, found: Value, holder: Value) -> Value:
    """What a member of a class is to the object, or the class, that it was reached by."""
    data, is_class = found[0], isinstance(holder[0], type)
    how = data.how if type(data) is Function else "" if data in _OF_ROWS.values() else "staticmethod"
    if type(data) is Factory:
        raise run.refuse("a field of {} has no value yet", holder)
    if how == "classmethod":
        return Method(found, holder if is_class else (type(holder[0]), holder[1])), NONE
    if how == "staticmethod" or is_class:
        return found
    return call_at_once(run, found, holder) if how == "property" else (Method(found, holder), NONE)


# Errors and types


def lineage(data: Any) -> list[str]:
    kinds = (object,) if type(data) is Iter else type(data).__mro__  # an iterator is a list only to us
    return [*getattr(type(data), "lineage", ()), *(it.__name__ for it in kinds)]


def throw(run: Execution, value: Value) -> Value:
    if _is_error(value[0]):
        value = call_at_once(run, value)
    error = ProgramError("Exception", "", 0, join(value[1], run.control))
    if type(data := value[0]) is not Unknown:
        if not isinstance(data, BaseException):
            raise run.fail("TypeError", "{} cannot be raised: use ValueError(text)", value)
        with contextlib.suppress(NotKnown):
            error.message = text.as_text(run, value)
        error.kind = "ToolError" if "ToolError" in lineage(data) else type(data).__name__
        error.caught, error.sources = data, join(error.sources, run.seen)
    raise error


def is_a(run: Execution, data: Any, kinds: Value) -> bool:
    """A program's own classes are known as such, and Python's by name."""
    for kind in choices(run.read(kinds)):
        if getattr(kind, "name", "") == "typing":
            raise run.refuse("isinstance() takes a type such as list, and no name from `typing`")
        if not isinstance(kind := type(None) if kind is None else kind, Builtin | type):
            raise run.fail("TypeError", "{} is not a type, such as str or ValueError", kinds)
        name = kind.name if isinstance(kind, Builtin) else kind.__name__
        if isinstance(data, kind) if kind.__module__ == "__main__" else name in lineage(data):  # type: ignore[arg-type]
            return True
    return False


_OF_ROWS = {name: Builtin(name, op) for name, op in written_in(prelude.Row).items()}
NAMED = _subclass("NamedTuple", Row, {name: (it, NONE) for name, it in _OF_ROWS.items()})
_ERRORS = """BaseException Exception LookupError KeyError IndexError ValueError TypeError NameError ArithmeticError
    ZeroDivisionError OverflowError AttributeError AssertionError StopIteration RuntimeError NotImplementedError OSError
    ConnectionError TimeoutError PermissionError FileNotFoundError FileExistsError
    UnicodeEncodeError UnicodeDecodeError"""
ERRORS = {name: vars(builtins)[name] for name in _ERRORS.split()}
ERRORS |= {it.__name__: it for it in (decimal.InvalidOperation, decimal.DivisionByZero, json.JSONDecodeError)}
for _name, _base in (("ToolError", Exception), ("StatisticsError", ValueError)):
    ERRORS[_name] = type(_name, (_base,), {"__module__": "builtins"})
_ENUMS = (enum.Enum, enum.IntEnum, enum.StrEnum)
CLASSES = ERRORS | {"typing.NamedTuple": NAMED} | {f"enum.{it.__name__}": it for it in _ENUMS}
FUNCTIONS: dict[str, Op] = {
    "<class>": _class,
    "isinstance": lambda run, value, kinds, /: (is_a(run, run.open(value), kinds), run.seen),
    **{name: partial(_decorated, name) for name in ("property", "staticmethod", "classmethod")},
    "dataclasses.dataclass": _dataclass,
    "dataclasses.asdict": lambda run, obj: run.made(_as_dict(_record(run.read(obj)))),
    "dataclasses.replace": _replace,
    "dataclasses.field": _field,
    "collections.namedtuple": _namedtuple,
    "enum.auto": lambda run: (Factory("auto"), NONE),
}
