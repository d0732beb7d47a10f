"""Classes and their objects, and what the dot after any value means."""

import ast
import builtins
import contextlib
import decimal
import enum
import json
import keyword
import re
from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial, partialmethod
from typing import Any

from planner_core.core.sources import NONE, Sources, Unknown, join
from planner_core.program import iterators, methods, operators, prelude, text
from planner_core.program.boundary import ProgramError
from planner_core.program.calls import Callback, Signature, bound, call, call_at_once, pure
from planner_core.program.containers import Dict, List, Named, Set, StandIn, Tuple
from planner_core.program.describing import length, type_name
from planner_core.program.outside import choices
from planner_core.program.run import Execution, is_hashable
from planner_core.program.values import NOTHING, Builtin, Class, Function, Method, NotKnown, Object, Op, Value, gaining

_COMPARISONS = ["__eq__", "__lt__", "__le__", "__gt__", "__ge__"]
SPECIAL_METHODS = ["__init__", "__post_init__", "__str__", "__repr__", *_COMPARISONS]
OUR_MEMBERS: set[str] = set()
_WIDER = {"bool": "int", "datetime": "date", "Counter": "dict", "defaultdict": "dict", "OrderedDict": "dict"}


class Field(Dict):
    """The options that `field()` was given. `auto()` gives one with none."""


def kind_of(data: Any) -> Class | None:
    return data.kind if isinstance(data, Object | Named) else getattr(type(data), "__kind__", None)


def _class_of(data: Any) -> Class | None:
    return data if type(data) is Class else kind_of(data)


def _option(kind: Class, option: str) -> dict[str, Value]:
    """The fields that have an option, with its value. A member that is no `Field` is a default."""
    given = {it: kind.members[it] for it in kind.fields if it in kind.members}
    options = {name: it[0] if type(it[0]) is Field else {"default": it} for name, it in given.items()}
    return {name: it[option] for name, it in options.items() if option in it}


def _fields(kind: Class, unless_not: str) -> list[str]:
    options = _option(kind, unless_not)
    return [name for name in kind.fields if name not in options or options[name][0]]


class _Standing(StandIn):
    """An object among plain values. As a key it outlasts its run, so it is equal by a copy of its fields."""

    def __init__(self, run: Execution, value: Value, depth: int) -> None:
        self.run, self.data, self.kind = run, value[0], value[0].kind
        run.spend(40 + 10 * len(self.kind.fields))
        self.fields = {it: run.plain(attribute(run, value, (it, NONE)), depth + 1) for it in self.kind.fields}
        self.parts = tuple(self.fields[it] for it in _fields(self.kind, "compare"))

    def _special(self, name: str, *others: Any) -> Any:
        if own := self.kind.members.get(name):
            if any(isinstance(it, Collection) and not isinstance(it, str) for it in others):  # it would get a copy
                raise self.run.refuse(f"{name} cannot be given a container here: compare the object's fields")
            return Callback(self.run, own)(self, *others)
        is_offered = name in _COMPARISONS and ("eq" if name == "__eq__" else "order") in self.kind.traits
        if is_offered and type(others[0]) is _Standing and others[0].kind == self.kind:
            return getattr(self.parts, name)(others[0].parts)
        return True if name == "__eq__" and getattr(others[0], "data", None) is self.data else NotImplemented

    def __hash__(self) -> int:
        if not {"frozen", "eq"} <= self.kind.traits or "__eq__" in self.kind.members or not is_hashable(self.parts):
            raise self.run.refuse("of objects, only a frozen dataclass can be a key: not {}", (self.data, NONE))
        return hash(self.parts)

    def __repr__(self) -> str:
        self.run.room_for_text(2 * length(self))
        if "__repr__" in self.kind.members:
            return self._special("__repr__")  # type: ignore[no-any-return]
        if "BaseException" in self.kind.lineage:
            return f"{self.kind.name}({', '.join(map(repr, self.fields['args']))})"
        if "repr" not in self.kind.traits:
            raise self.run.refuse("{} has no text: use its fields, or give it __repr__", (self.data, NONE))
        return f"{self.kind.name}({', '.join(f'{it}={self.fields[it]!r}' for it in _fields(self.kind, 'repr'))})"

    def __str__(self) -> str:
        if "__str__" in self.kind.members:
            return self._special("__str__")  # type: ignore[no-any-return]
        self.run.room_for_text(2 * length(self))
        native = KeyError if "quotes" in self.kind.traits else Exception
        return str(native(*self.fields["args"])) if "BaseException" in self.kind.lineage else repr(self)


for _name in _COMPARISONS:
    setattr(_Standing, _name, partialmethod(_Standing._special, _name))


class _Row(tuple[Any, ...]):
    """The plain form of a named tuple."""

    kind: Class

    def __repr__(self) -> str:
        return f"{self.kind.name}({', '.join(f'{k}={it!r}' for k, it in zip(self.kind.fields, self, strict=True))})"


# Calling a class


def instance(run: Execution, kind: Class, **fields: Value) -> Value:
    (own := Dict(fields)).owner = run.undo
    return Object(kind, own), NONE


async def _construct(run: Execution, callee: Value, values: list[Value], named: dict[str, Value]) -> Value:
    made = gaining(instance(run, kind := callee[0]), callee[1])
    if "BaseException" in kind.lineage:
        _begin(run, made, *values)
    if (await call(run, gaining(kind.members["__init__"], callee[1]), [made, *values], named))[0] is not None:
        raise run.refuse("__init__ may not return a value")
    return made


def _begin(run: Execution, thing: Value, /, *values: Value) -> Value:
    """The `__init__` that all classes inherit."""
    lineage = thing[0].kind.lineage
    is_error = "BaseException" in lineage
    if "JSONDecodeError" in lineage or (values[1:] and "OSError" in lineage) or (values and not is_error):
        raise run.refuse("{} cannot be made from those arguments here", thing)
    return store(run, thing, ("args", NONE), (Tuple(values), NONE)) if is_error else NOTHING


async def _by_field(run: Execution, kind: Class, of: Sources, values: Any, named: dict[str, Value]) -> Any:
    """The fields of a new dataclass or named tuple. `of` has the sources of the class, whose names may be data."""
    run.spend(40 + 20 * len(kind.fields))
    defaults = _option(kind, "default") | (makers := _option(kind, "default_factory"))
    given = defaults | bound(run, Signature(kind.name, _fields(kind, "init"), []), defaults, values, named, of)
    given |= {name: await call(run, maker, []) for name, maker in makers.items() if given[name] is maker}
    return {name: given[name] for name in kind.fields if name in given}


async def _begin_dataclass(run: Execution, thing: Value, /, *values: Value, **named: Value) -> Value:
    fields = await _by_field(run, thing[0].kind, thing[1], values, named)
    run.change((thing[0].fields, NONE)).update(fields)
    if then := thing[0].kind.members.get("__post_init__"):
        await call(run, then, [thing])
    return NOTHING


async def _construct_row(run: Execution, callee: Value, values: list[Value], named: dict[str, Value]) -> Value:
    if callee[0].mark == "NamedTuple":
        raise run.refuse("a NamedTuple is made by `class`")
    (row := Named((await _by_field(run, *callee, values, named)).values())).kind = callee[0]
    return row, callee[1]


async def _find_member(run: Execution, callee: Value, values: list[Value], named: dict[str, Value]) -> Value:
    if not callee[0].listed or named or len(values) != 1:
        raise run.refuse("an enum is made by `class`, and is called with one value")
    return gaining(run.apply(pure(type(callee[0].listed[0][0]), 200), values, "an enum", 0), callee[1])


# Making a class


def _derived(base: Class, name: str, members: Any, mark: Any = None, **changes: Any) -> Class:
    changes.setdefault("lineage", (mark := mark or object(), *base.lineage))
    return replace(base, mark=mark, name=name, members=Dict(base.members | members), base=base, **changes)


def _methods(ops: dict[str, Op]) -> Dict:
    """A built-in whose name begins with a dot is given the object that it was found on."""
    OUR_MEMBERS.update(ops)
    return Dict({name: (Builtin(f".{name}", op, "row" in name, "write" in name), NONE) for name, op in ops.items()})


def ours(name: str, ops: dict[str, Op], **changes: Any) -> Class:
    return _derived(_OBJECT, name, _methods(ops), name, **changes)


@cache
def _error_class(*names: str, quotes: bool = False) -> Class:
    """`names` are those of one of Python's classes and of its bases. A `KeyError` quotes its argument."""
    traits = frozenset(["quotes"] * quotes)
    return ours(names[0], {}, lineage=(*names, "BaseException"), fields=("args",), traits=traits)


def _class(run: Execution, name: Value, members: Value, annotated: Value, *bases: Value) -> Value:
    *mixed, base = [run.open(it) for it in bases] or [_OBJECT]
    if type(base) is Builtin and base.name == "dict" and not members[0] and annotated[0]:  # a TypedDict
        return base, NONE
    mixed = [it.name if type(it) is Builtin else it for it in mixed]
    if type(base) is not Class or base.listed or (mixed and (base.mark, *mixed) not in _MIXED):
        raise run.refuse("a class may have one base: a class of the program, an error, Enum, NamedTuple or TypedDict")
    if len(base.lineage) > 30 or (base.make is not _construct and members[0].keys() & SPECIAL_METHODS):
        raise run.refuse("a class may have 30 ancestors, and an enum or a named tuple no methods like __str__")
    if "dataclass" in base.traits or (base.make is _construct_row and members[0].keys() & set(base.fields)):
        raise run.refuse("a dataclass cannot be a base, nor a named tuple's field be replaced: repeat the fields")
    run.spend(200 + len(base.members))
    run.world.observed.update(members[0])
    kind = _derived(base, name[0], members[0], annotated=tuple(dict.fromkeys(run.plain(annotated))))
    kind.fields = kind.annotated if base.mark == "NamedTuple" else base.fields
    if base.make is _find_member:
        _enumerate(run, kind, members[0], *mixed)
    return kind, run.seen


def _enumerate(run: Execution, kind: Any, own: Dict, mixed: str = "") -> None:
    """The members of an enum are Python's own, which are immutable."""
    given = {name: it for name, it in own.items() if type(it[0]) is not Function}
    run.spend(5_000 + 500 * len(given) + len(given) ** 2)
    values = {name: None if type(it[0]) is Field else run.plain(it) for name, it in given.items()}
    is_short = is_hashable(tuple(values.values())) and length(values) <= 20_000
    if not is_short or any(name.startswith("_") for name in own) or kind.base.mark not in _ENUMS:
        raise run.refuse("an enum takes short values that cannot change, under names that do not begin with `_`")
    values |= {name: enum.auto() for name, it in given.items() if type(it[0]) is Field}
    native = vars(enum)[kind.base.mark](kind.name, values, type=vars(builtins).get(mixed))
    native.__kind__, kind.lineage, kind.listed = kind, (*kind.lineage, mixed), Tuple((it, NONE) for it in native)
    kind.members.update({name: (it, NONE) for name, it in native.__members__.items()})


def _dataclass(run: Execution, cls: Value | None = None, /, **options: Value) -> Value:
    traits = {"dataclass", "eq", "repr", *options} - {name for name, it in options.items() if not run.plain(it)}
    if traits - {"dataclass", "eq", "repr", "frozen", "order", "slots"}:
        raise run.refuse("dataclass() takes frozen, order, eq, repr and slots")
    run.spend(200)
    if cls is None:
        return Builtin("dataclass", partial(_dataclass, **options)), NONE
    if type(kind := run.open(cls)) is not Class or kind.lineage[1:] or type(kind.mark) is str:
        raise run.refuse("dataclass() takes a class of the program that has no base")
    if any(isinstance(kind.members.get(it, NOTHING)[0], List | Set) for it in kind.annotated):
        raise run.refuse("a default that can change needs field(default_factory=)")
    if type(kind.members["__init__"][0]) is Function or ("order" in traits and kind.members.keys() & _COMPARISONS[1:]):
        raise run.refuse("a dataclass cannot have __init__, or both `order` and __lt__: use __post_init__, or key=")
    members = Dict(kind.members | _DATACLASS)
    return replace(kind, members=members, fields=kind.annotated, traits=frozenset(traits)), run.seen


def _namedtuple(run: Execution, typename: Value, field_names: Value, *, defaults: Value = iterators.EMPTY) -> Value:
    name, names, given = run.plain(typename), run.plain(field_names), run.items(defaults)
    names = tuple(names.replace(",", " ").split() if type(names) is str else names)
    are_names = all(re.fullmatch(r"[^\W\d_]\w{0,99}", str(it)) and not keyword.iskeyword(it) for it in (name, *names))
    run.spend(200)
    if not are_names or not len(given) <= len(set(names)) == len(names) < 999:
        raise run.refuse("namedtuple() takes short names that differ, and that a variable could have")
    return _derived(_ROW, name, dict(zip(names[::-1], given[::-1], strict=False)), fields=names), run.seen


def _field(run: Execution, **options: Value) -> Value:
    if options.keys() - {"default", "default_factory", "init", "repr", "compare"}:
        raise run.refuse("field() takes default, default_factory, init, repr and compare")
    return Field(options), NONE


def _decorated(how: str, run: Execution, function: Value, /) -> Value:
    if type(function[0]) is not Function:
        raise run.refuse(f"{how}() goes around a function of the program")
    return replace(function[0], how=how), NONE


# The dot


def attribute(run: Execution, holder: Value, name: Value) -> Value:
    """`holder.name`. For a dict that has such a key it is `holder["name"]`."""
    if type(holder[0]) is Unknown or (isinstance(holder[0], Dict) and name[0] in holder[0]):
        return operators.index(run, holder, name)
    return gaining(method(run, holder, name), join(holder[1], name[1]))


def method(run: Execution, holder: Value, name: Value) -> Value:
    """`holder.name`, for a call."""
    data, key, sources = holder[0], name[0], holder[1]
    kind = _class_of(data)
    if type(data) is Object:
        if key in data.fields or not data.fields.known:
            return operators.index(run, (data.fields, sources), name)
        sources = join(sources, join(data.fields.order, data.fields.extent))  # which chose that it has no such field
    if type(data) is Named and key in data.kind.fields:
        return operators.index(run, holder, (data.kind.fields.index(key), NONE))
    if kind and key in kind.members:
        return _attached(run, gaining(kind.members[key], sources), holder)
    if key == "__name__" and isinstance(data, Class | Builtin):
        return data.name.rpartition(".")[2], sources
    if key == "__name__" and type(data) is Function and "" not in data.scope:  # a wrapper may have another's
        return data.code.signature.name, join(sources, data.code.literal)
    if type(data) is Builtin and key in data.members:
        return data.members[key], sources
    listing = "_fields" if kind and kind.make is _construct_row else "_all_fields"  # the prelude's name for them
    if kind and key in ("__match_args__", listing) and ("dataclass" in kind.traits or listing == "_fields"):
        return run.wrap(kind.fields if key == listing else tuple(_fields(kind, "init"))), sources
    if kind and kind.listed and key == "__members__":
        return run.wrap(dict(type(kind.listed[0][0]).__members__)), sources
    if type(data) is Object and type(data.kind.mark) is not str and "BaseException" not in data.kind.lineage:
        if key == "__dict__":
            return data.fields, sources
        if not key.startswith("__"):
            raise run.fail("AttributeError", f"{{}} has no `{key}`, but {{}}", holder, (data.fields, sources))
    return methods.attribute(run, holder, name)


def _attached(run: Execution, found: Value, holder: Value) -> Value:
    """What a member of a class is to the object, or the class, that it was reached by."""
    data, is_class = found[0], type(holder[0]) is Class
    is_ours = type(data) is Builtin and data.name[0] == "."
    how = data.how if type(data) is Function else "" if is_ours else "staticmethod"
    if type(data) is Field:
        raise run.refuse("a field of {} has no value yet", holder)
    if how == "classmethod" or (is_ours and data.name == "._make"):
        return Method(found, holder if is_class else (kind_of(holder[0]), holder[1])), NONE
    if how == "staticmethod" or is_class:
        return found
    return call_at_once(run, found, holder) if how == "property" else (Method(found, holder), NONE)


def _inherited(run: Execution, owner: Value, thing: Value, name: Value) -> Value:
    """`super().name`."""
    if type(owner[0]) is not Class or not owner[0].base or name[0] not in owner[0].base.members:
        raise run.refuse(f"super() has no `{name[0]}` here")
    return _attached(run, gaining(owner[0].base.members[name[0]], owner[1]), thing)


def store(run: Execution, holder: Value, name: Value, item: Value | None = None) -> Value:
    """Set an attribute, or with no `item` delete it."""
    data = run.open(holder)
    if type(data) is Object and "frozen" in data.kind.traits:
        raise run.fail("AttributeError", "{} is frozen: make a new one, as with replace()", holder)
    if type(data) is Object and getattr(data.kind.members.get(name[0], NOTHING)[0], "how", "") != "property":
        data = data.fields if "slots" not in data.kind.traits or name[0] in data.kind.fields else None
    if not isinstance(data, Dict) or name[0].startswith("__"):
        raise run.refuse("that attribute of {} cannot be changed: make a new value", holder)
    return operators.store(run, (data, holder[1]), name, item)


def _getattr(run: Execution, holder: Value, name: Value, default: Value | None = None, /) -> Value:
    if not re.fullmatch(r"(?!__(?!dict__))\w{1,100}", run.plain(name)):
        raise run.refuse("{} is not the name of an attribute", name)
    try:
        return method(run, holder, name)
    except ProgramError as error:
        if error.kind != "AttributeError" or default is None:
            raise
        return gaining(default, error.sources)


# Errors and types


def caught(run: Execution, error: ProgramError) -> Any:
    """An error as `except` gives it to a program."""
    if type(error.caught) is Object:
        return error.caught
    names, argument = error.caught or ((), (error.message, NONE))
    kind = _error_class(*names) if names else ERRORS.get(error.kind, ERRORS["Exception"])
    if "KeyError" in names and re.fullmatch(r"'[^'\\]*'", argument[0]):  # its text is its key, quoted
        kind, argument = _error_class(*names, quotes=True), (argument[0][1:-1], NONE)
    elif "ToolError" in names and (several := _arguments_in(argument[0])):
        return instance(run, kind, args=(run.wrap(several), NONE))[0]
    return instance(run, kind, args=(Tuple([argument]), NONE))[0]


def _arguments_in(words: str) -> Any:
    """The text of an error that has several arguments is their tuple."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        given = ast.literal_eval(words) if re.fullmatch(r"\(.{1,999},.{1,999}\)", words) else ()
        return repr(given) == words and set(map(type, given)) <= {str, int, float} and given


def throw(run: Execution, value: Value) -> Value:
    if type(value[0]) is Class and "BaseException" in value[0].lineage:
        value = call_at_once(run, value)
    error = ProgramError("Exception", "", 0, join(value[1], run.control))
    if type(data := value[0]) is not Unknown:
        if type(data) is not Object or "BaseException" not in data.kind.lineage:
            raise run.fail("TypeError", "{} cannot be raised: use ValueError(text)", value)
        with contextlib.suppress(NotKnown):
            error.message = text.as_text(run, value)
        error.kind = "ToolError" if "ToolError" in data.kind.lineage else data.kind.name
        error.caught, error.sources = data, join(error.sources, run.seen)
    raise error


def is_a(run: Execution, data: Any, kinds: Value) -> bool:
    marks = own.lineage if (own := kind_of(data)) else (name := type_name(data), _WIDER.get(name))
    for kind in choices(run.plain(kinds)):
        if getattr(kind, "name", "") == "typing":
            raise run.refuse("isinstance() takes a type such as list, and no name from `typing`")
        if not isinstance(kind, Builtin | Class | None):
            raise run.fail("TypeError", "{} is not a type, such as str or ValueError", kinds)
        if ("NoneType" if kind is None else kind.mark if isinstance(kind, Class) else kind.name) in (*marks, "object"):
            return True
    return False


_OBJECT = Class("object", (), "object", _construct, _Standing, _methods({"__init__": _begin}))
_DATACLASS = _methods({"__init__": _begin_dataclass})
_ROW = ours("NamedTuple", methods.written_for(prelude.Row), make=_construct_row, stand_in=_Row, lineage=("tuple",))
_ENUMS, _MIXED = {"Enum": "", "IntEnum": "int", "StrEnum": "str"}, [("Enum", "str"), ("Enum", "int")]
_ERRORS = """Exception LookupError KeyError IndexError ValueError TypeError NameError ArithmeticError ZeroDivisionError
    OverflowError AttributeError AssertionError StopIteration RuntimeError NotImplementedError OSError ConnectionError
    TimeoutError PermissionError FileNotFoundError FileExistsError UnicodeEncodeError UnicodeDecodeError"""
_NATIVE = [vars(builtins)[name] for name in _ERRORS.split()]
_NATIVE += [BaseException, decimal.InvalidOperation, decimal.DivisionByZero, json.JSONDecodeError]
ERRORS = {it.__name__: _error_class(*(base.__name__ for base in it.__mro__), quotes=it is KeyError) for it in _NATIVE}
ERRORS |= {"ToolError": _error_class("ToolError", "Exception")}
ERRORS |= {"StatisticsError": _error_class("StatisticsError", "ValueError", "Exception")}
CLASSES = ERRORS | {"object": _OBJECT, "typing.NamedTuple": _ROW}
CLASSES |= {f"enum.{it}": ours(it, {}, make=_find_member, lineage=(it, "Enum", more)) for it, more in _ENUMS.items()}
FUNCTIONS: dict[str, Op] = {
    "<class>": _class,
    "<super>": _inherited,
    "isinstance": lambda run, value, kinds, /: (is_a(run, run.open(value), kinds), run.seen),
    "getattr": _getattr,
    "vars": lambda run, thing, /: method(run, thing, ("__dict__", NONE)),
    **{name: partial(_decorated, name) for name in ("property", "staticmethod", "classmethod")},
    "dataclasses.dataclass": _dataclass,
    "dataclasses.is_dataclass": lambda run, it: ("dataclass" in getattr(_class_of(run.open(it)), "traits", ()), NONE),
    "dataclasses.field": _field,
    "collections.namedtuple": _namedtuple,
    "enum.auto": lambda run: (Field(), NONE),
}
