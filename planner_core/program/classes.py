"""The classes that a program makes, raises or tests for: dataclasses, named tuples and errors."""

import contextlib
import keyword
import re
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, Unknown, join
from planner_core.program import text
from planner_core.program.boundary import ProgramError, Refused
from planner_core.program.calls import call_at_once
from planner_core.program.containers import Container, Dict, Iter, List, Object, Record, Tuple
from planner_core.program.errors import ERRORS, lineage
from planner_core.program.outside import choices
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import Builtin, Class, Function, Method, NotKnown, Op, Value


def _class(run: Execution, name: Value, base: Value, *parts: Value) -> Value:
    """`parts` has each member's name, role and value in turn."""
    run.spend(500 + 100 * len(parts))
    roles = {member: role for (member, _), (role, _) in zip(parts[::3], parts[1::3], strict=True)}
    kind = Class(name[0], base[0], roles, dict(zip(roles, parts[2::3], strict=True)))
    needed = [it for it in roles if roles[it] == "needed"]
    if kind.fields[: len(needed)] != needed or not all(_is_fixed(data) for data, _ in parts):
        raise run.refuse("fields with defaults go last, and one that can change needs field(default_factory=)")
    run.world.observed.update(roles)
    return kind, NONE


def _is_fixed(data: Any) -> bool:
    """Whether all the objects of a class may share it. No analysis looks for what changes inside a class."""
    if type(data) is Function:
        return "" not in data.scope and all(_is_fixed(it) for it, _ in data.defaults.values())
    return all(map(_is_fixed, data)) if type(data) is Tuple else not isinstance(data, Container | Object | Method)


def _namedtuple(run: Execution, typename: Value, field_names: Value) -> Value:
    name, names = run.read(typename), run.read(field_names)
    names = names.replace(",", " ").split() if type(names) is str else names
    are_names = all(re.fullmatch(r"[^\W\d_]\w{0,99}", it) and not keyword.iskeyword(it) for it in (name, *names))
    if not are_names or not len(set(names)) == len(names) < 999:
        raise run.refuse("namedtuple() takes short names that differ, and that a variable could have")
    run.spend(5_000)
    return Class(name, "NamedTuple", dict.fromkeys(names, "needed")), run.seen


def _as_dict(run: Execution, obj: Value) -> Value:
    if type(data := run.read(obj)) is not Record:
        raise TypeError
    return run.made(_unfolded(data))


def _unfolded(data: Any) -> Any:
    if type(data) in (Record, Dict):
        return {key: _unfolded(it) for key, it in getattr(data, "table", data).items()}
    if type(data) in (List, Tuple):
        return (list if type(data) is List else tuple)(map(_unfolded, data))
    if isinstance(data, Container | Object):
        raise Refused("asdict() takes fields that hold only dataclasses, dicts and lists", kind="NotAvailable")
    return data


def _error(kind: type, run: Execution, /, *values: Value) -> Value:
    run.spend(10 * ITEM)
    if len(values) > (1 if issubclass(kind, OSError) else 2) or "codeError" in kind.__name__:
        raise run.refuse(f"{kind.__name__}() cannot be called in that way here: raise ValueError(text)")
    return kind(*(data for data, _ in values)), NONE


def throw(run: Execution, value: Value) -> Value:
    if type(value[0]) is Builtin and value[0].name in ERRORS:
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
    names = ["object"] if type(data) is Iter else lineage(data)  # an iterator is a list only to us
    for kind in choices(run.read(kinds)):
        if not isinstance(kind, Builtin | Class | None):
            raise run.fail("TypeError", "{} is not a type, such as str or ValueError", kinds)
        if (name := kind.name if kind else "NoneType") in ("typing", "type"):
            raise run.refuse("isinstance() takes a type such as list, and neither `type` nor a name from `typing`")
        if getattr(data, "kind", None) is kind if type(kind) is Class else name in names:
            return True
    return False


FUNCTIONS: dict[str, Op] = {
    "<class>": _class,
    "collections.namedtuple": _namedtuple,
    "dataclasses.asdict": _as_dict,
    "isinstance": lambda run, value, kinds, /: (is_a(run, run.open(value), kinds), run.seen),
    **{name: partial(_error, kind) for name, kind in ERRORS.items()},
}
