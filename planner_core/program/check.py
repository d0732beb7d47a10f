"""The faults that can be found in a program before any of it runs."""

import ast
import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias, TypeGuard

from planner_core.core.schemas import options
from planner_core.core.values import Json, Object, to_value
from planner_core.program.boundary import Outside, ProgramError, with_built_ins
from planner_core.program.containers import List
from planner_core.program.facts import facts_of, names_in
from planner_core.program.library import BUILT_INS, CLOCK
from planner_core.program.lowering import FIRST, Def, Generate, Give, Program
from planner_core.program.methods import METHODS
from planner_core.program.modules import OF_OBJECTS
from planner_core.program.outside import match_arguments, usage
from planner_core.program.values import Builtin

MAX_FAULTS = 20
Shape: TypeAlias = tuple[Json, Object] | None  # a schema and the root of its references, where that is known
Names: TypeAlias = dict[str, Shape]
_LITERAL: Shape = {"description": "a text that the program spells out"}, {}


def check(
    text: str, outside: Mapping[str, Outside], variables: Collection[str] = (), seen: Collection[str] = ()
) -> list[str]:
    """`seen` has the fields that results have had, which outrank any schema: see `Interpreter.observed`."""
    try:
        program = Program(text)
    except ProgramError as error:
        return [f"line {error.line}: {error.message}"]
    faults = [(it.line, it.message) for it in program.faults] or _Checker(program.body, outside, variables, seen).faults
    return [f"line {line}: {message}" for line, message in sorted(dict.fromkeys(faults))[:MAX_FAULTS]]


def named_in(text: str, outside: Mapping[str, Outside]) -> frozenset[str]:
    """The tools and workers that a program calls, passes on, or announces with `will_use`."""
    body = Program(text).body
    facts, calls = facts_of(*body), [it for node in body for it in ast.walk(node) if isinstance(it, ast.Call)]
    announced = [names_in(*it.args) for it in calls if isinstance(it.func, ast.Name) and it.func.id == "will_use"]
    return frozenset(facts.calls.union(facts.reads - facts.assigns, *announced) & outside.keys())


class _Checker:
    """Walks a program in the order in which it runs, with the names that could have a value and their shapes."""

    def __init__(
        self, body: list[ast.stmt], outside: Mapping[str, Outside], variables: Collection[str], seen: Collection[str]
    ) -> None:
        self.tools, self.listed = with_built_ins(outside), ", ".join(list(outside)[:40]) or "none"
        self.faults: list[tuple[int, str]] = []
        nodes = [each for node in body for each in ast.walk(node)]
        given = [(target, it.value) for it in nodes if isinstance(it, ast.Assign) for target in it.targets]
        self.functions = {name for it, value in given if isinstance(value, Def) for name in names_in(it)}
        self.anywhere = {*variables, *(it.id for it in nodes if isinstance(it, ast.Name) and type(it.ctx) is ast.Store)}
        self.imported = {name: value.value for it, value in given if _is_import(value) for name in names_in(it)}
        stored = {name for it in nodes if isinstance(it, Def) for name in it.owned(set())} | {*variables, *self.tools}
        stored |= {name for it, value in given if not _is_import(value) for name in names_in(it)}
        stored |= {name for it in nodes if isinstance(it, ast.For | ast.NamedExpr) for name in names_in(it.target)}
        self.modules = {name: it for name, it in (BUILT_INS | self.imported).items() if name not in stored}
        self.methods = {*_METHOD_NAMES, *seen, *(it.value for it in nodes if isinstance(it, ast.Constant))}
        self.methods |= {it.attr for it in nodes if isinstance(it, ast.Attribute) and type(it.ctx) is ast.Store}
        self.added, self.seen = _added_fields(nodes), seen
        self.element: Shape = None  # of the comprehension that was last visited
        set_by_functions = [name for it in nodes if isinstance(it, Def) for name in it.outer if it.outer[name]]
        self.block(body, dict.fromkeys([*variables, *set_by_functions]))

    def fault(self, node: Any, message: str) -> None:
        self.faults.append((node.lineno, message))

    def block(self, nodes: Iterable[ast.AST | None], names: Names) -> None:
        for node in filter(None, nodes):
            self.visit(node, names)

    def assign(self, node: ast.expr, shape: Shape, names: Names) -> None:
        names.update(dict.fromkeys(names_in(node)))
        if isinstance(node, ast.Name):
            names[node.id] = shape if node.id.isidentifier() else None
        else:
            self.visit(node, names)

    def visit(self, node: ast.AST, names: Names) -> Shape:
        match node:
            case ast.Name(ctx=ast.Load()):
                if node.id not in names and node.id not in (*self.tools, *CLOCK) and node.id not in BUILT_INS:
                    self.fault(node, f"`{node.id}` is not defined{self.nearest(node.id, names)}")
                return names.get(node.id)
            case ast.Assign() | ast.NamedExpr():
                shape = self.visit(node.value, names)
                for each in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.assign(each, shape, names)
            case Give() if node.value:
                self.element = self.visit(node.value, names)
            case ast.Constant(value=str()):
                return _LITERAL
            case ast.AugAssign(target=ast.Name(id=name)):
                self.block([ast.copy_location(ast.Name(name, ast.Load()), node), node.value], names)
                names[name] = None
            case ast.For() | ast.If() | ast.Try():
                self.branches(node, names)
            case Def():  # it may run at any time
                self.block(node.defaults, names)
                self.block(node.body, dict.fromkeys([*names, *node.owned(self.anywhere), *node.outer]))
            case Generate():
                later = {} if node.into else dict.fromkeys(self.anywhere)
                self.block(node.function.body, later | names | {FIRST: self.visit(node.iter, names)})
                names.update(dict.fromkeys(node.function.outer))
                return _list_of(self.element) if node.into is List else None
            case ast.Subscript() | ast.Attribute():
                return self.field(node, names)
            case ast.Call():
                return self.call(node, names)
            case _:
                self.block(ast.iter_child_nodes(node), names)
        return None

    def branches(self, node: ast.For | ast.If | ast.Try, names: Names) -> None:
        item = _item(self.visit(node.iter, names)) if isinstance(node, ast.For) else None
        assigned = dict.fromkeys(facts_of(node).assigns)
        if isinstance(node, ast.For):
            names.update(assigned)  # a later round sees what an earlier one assigned
            self.assign(node.target, item, names)
        elif isinstance(node, ast.If):
            self.visit(node.test, names)
        self.block(node.body, dict(names))
        others: list[ast.AST] = list(node.orelse)
        if isinstance(node, ast.Try):
            others += [*node.handlers, *node.finalbody]
        self.block(others, dict(names) if isinstance(node, ast.If) else names | assigned)
        names.update(assigned)

    def nearest(self, name: str, names: Iterable[str]) -> str:
        if len(self.faults) > MAX_FAULTS:
            return ""
        close = difflib.get_close_matches(name[:80], [*names, *self.tools, *BUILT_INS], 1, 0.75)
        close = [it for it in self.tools if it in (name.rpartition("_")[0], name.partition("_")[2])] or close
        return (
            f": did you mean `{usage(self.tools[close[0]]) if close[0] in self.tools else close[0]}`?" if close else "."
        )

    def module(self, node: ast.expr) -> Builtin | None:
        """The built-in with members that a name surely stands for."""
        found = self.modules.get(node.id) if isinstance(node, ast.Name) else None
        return found if type(found) is Builtin and found.members else None

    def field(self, node: ast.Subscript | ast.Attribute, names: Names) -> Shape:
        shape, key = self.visit(node.value, names), _key(node)
        if isinstance(node, ast.Subscript):
            self.visit(node.slice, names)
            if isinstance(node.slice, ast.Slice):
                return shape
        elif (module := self.module(node.value)) and key not in (*module.members, "__name__"):
            self.fault(node, f"`{module.name}.{key}` is not available. There are: {', '.join(module.members)}")
        if isinstance(node.value, ast.Name) and (tool := self.tools.get(node.value.id)) and type(key) is str:
            is_text = shape == _LITERAL and isinstance(node, ast.Subscript)
            if is_text or node.value.id not in names:
                self.fault(node, f"`{tool.name}` is a tool: call it for its record, as in {usage(tool)}[{key!r}]")
                return None
        if shape is None or key is None or isinstance(node.ctx, ast.Store):
            return None
        if type(key) is int:
            return _item(shape)
        if isinstance(node, ast.Attribute) and any(key in table for table in METHODS.values()):
            return None
        kinds = [each for each in options(*shape) if each.get("type") != "null"]
        if len(kinds) != 1:
            return None
        kind, fields = kinds[0].get("type"), kinds[0].get("properties", {})
        written = "it" if any(isinstance(it, Def) for it in ast.walk(node)) else ast.unparse(node.value)[:60]
        if key in fields:
            return None if {key, None} & self.added else (fields[key], shape[1])
        if kind == "array":
            self.fault(node, f"`{written}` is a list, so it has no field {key!r}: loop over it, or take [0]")
        elif key in self.seen or "python" in kinds[0]:
            pass
        elif kind in ("string", "integer", "number", "boolean"):
            advice = f", or if it is JSON write json.loads({written})[{key!r}]" * (kind == "string")
            if made_by := {"date": "date", "date-time": "datetime"}.get(kinds[0].get("format", "")):
                advice = f", or write {made_by}.fromisoformat({written}).{key}"
            self.fault(node, f"`{written}` is a plain {kind}, so it has no field {key!r}: use it as it is{advice}")
        elif fields and kinds[0].get("additionalProperties") is False and not {key, None} & self.added:
            self.fault(node, f"`{written}` has no field {key!r}. It has: {', '.join(fields)}")
        return None

    def call(self, node: ast.Call, names: Names) -> Shape:
        func = node.func
        if isinstance(func, ast.Name) and func.id == "will_use":
            if node.keywords or not all(isinstance(it, ast.Name) and it.id in self.tools for it in node.args):
                self.fault(node, f"will_use() takes only the names of tools, with no quotes: {self.listed}")
            return None
        shapes = [self.visit(each, names) for each in [*node.args, *(word.value for word in node.keywords)]]
        if not isinstance(func, ast.Name):
            self.visit(func, names)
            if isinstance(func, ast.Attribute) and not (func.attr in self.methods or self.module(func.value)):
                self.fault(
                    func, f"there is no method `{func.attr}`: values are plain data, and tools are called by name"
                )
        elif func.id in self.functions or func.id in self.imported:
            self.visit(func, names)
        elif func.id in self.tools:
            return self.tool(self.tools[func.id], node)
        elif func.id in ("sorted", "list") and func.id not in names and node.args:
            return _list_of(_item(shapes[0]))
        elif func.id not in names and func.id not in BUILT_INS:
            near = self.nearest(func.id, ())
            self.fault(node, f"there is no tool or function `{func.id}`{near} The tools are: {self.listed}")
        elif func.id == "again" and func.id not in names:
            if [type(each) for each in (*node.args, *node.keywords)] != [ast.Call]:
                self.fault(node, "again() goes around one call, as in again(pay(7))")
            return shapes[0] if shapes else None
        elif func.id == "answer" and func.id not in names and len(shapes) != 1:
            self.fault(node, "answer() takes one value: join the parts in an f-string")
        return None

    def tool(self, tool: Outside, node: ast.Call) -> Shape:
        named = {word.arg: word.value for word in node.keywords if word.arg}
        if len(named) == len(node.keywords) and not any(isinstance(each, ast.Starred) for each in node.args):
            arguments, faults = match_arguments(tool, node.args, named)
            literals = {name: value[0] for name, each in arguments.items() if (value := _literal(each))}
            if tool.validate and not faults:
                faults = [
                    f"{tool.name}(): " + (f"`{name}`: {message}" if name else message)
                    for name, message in tool.validate(literals)
                    if (name in literals if name else len(literals) == len(arguments))
                ]
            for fault in faults:
                self.fault(node, fault)
            fields = arguments.get("fields") if "built_in" in tool.parameters else None
            if isinstance(fields, ast.Dict) and all(isinstance(key, ast.Constant) for key in fields.keys):
                return {"properties": {str(key.value): {} for key in fields.keys}, "additionalProperties": False}, {}  # type: ignore[union-attr]
        return (tool.returns, tool.returns) if tool.returns else None


_METHOD_NAMES = {name.rpartition(".")[2] for name in BUILT_INS}.union(
    *METHODS.values(), *map(str.split, OF_OBJECTS.values())
)


def _is_import(node: ast.expr) -> TypeGuard[ast.Constant]:
    return isinstance(node, ast.Constant) and isinstance(node.value, Builtin)


def _list_of(item: Shape) -> Shape:
    return item and ({"type": "array", "items": item[0]}, item[1])


def _added_fields(nodes: list[ast.AST]) -> set[Any]:
    """The fields that a program may add to what a tool returned. None stands for any."""
    new = [it.targets for it in nodes if isinstance(it, ast.Assign) and _is_new_dict(it.value)]
    own, places = names_in(*(target for each in new for target in each)), (ast.Subscript, ast.Attribute)
    others = [it for it in nodes if isinstance(it, places) and getattr(it.value, "id", "") not in own]
    stored = {_key(it) for it in others if isinstance(it.ctx, ast.Store)}
    return stored | {None for it in others if _key(it) in ("update", "setdefault")}


def _is_new_dict(node: ast.expr) -> bool:
    made_by = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
    return isinstance(node, ast.Dict | Generate) or made_by in ("defaultdict", "Counter")


def _key(node: ast.Subscript | ast.Attribute) -> str | int | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    key = _literal(node.slice)
    return key[0] if key and type(key[0]) in (str, int) else None


def _literal(node: ast.expr) -> tuple[Json] | None:
    if any(isinstance(each, ast.Set | ast.Call) for each in ast.walk(node)):
        return None
    try:
        return (to_value(ast.literal_eval(node)),)
    except (ValueError, TypeError):
        return None


def _item(shape: Shape) -> Shape:
    kinds = [each for each in options(*shape) if each.get("type") != "null"] if shape else []
    return (kinds[0].get("items"), shape[1]) if shape and len(kinds) == 1 and kinds[0].get("type") == "array" else None
