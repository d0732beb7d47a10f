"""Which programs are in the subset, and their rewriting into a few forms, which are all that later walks know.

`def` and `lambda` become a `Def`; `class` becomes a call; `assert` and `while` become `if` and `for`; and a
comprehension becomes a generator. No program can write a name like `<type>`.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from planner_core.program.boundary import ProgramError
from planner_core.program.containers import Dict, List, Set
from planner_core.program.library import BUILT_INS, MODULES
from planner_core.program.syntax import TOO_DEEP, parse

MAX_NESTING = 100
FIRST = "<iterable>"  # of a comprehension
_BASES = ("@dataclass", "@dataclass(frozen=True)", "NamedTuple")
_CLASSES = "a class is a @dataclass or a NamedTuple, of fields, methods and properties: use a dict, or raise ValueError"


@dataclass(eq=False)
class Def(ast.expr):
    name: str
    signature: Signature
    defaulted: list[str]
    defaults: list[ast.expr]
    body: list[ast.stmt]
    outer: dict[str, bool] = field(default_factory=dict)  # names that it sets and does not own: true for globals
    is_method: bool = False
    _fields = ("defaults", "body")

    def owned(self, assigned: set[str]) -> set[str]:
        return {FIRST, *self.signature.parameters, *assigned} - self.outer.keys()


@dataclass(eq=False)
class Generate(ast.expr):
    """Calls a generator with its first iterable. Its items go `into` a new container, if that is given."""

    iter: ast.expr
    function: Def
    into: type | None
    _fields = ("iter", "function")


class Give(ast.Return):
    """`yield`."""


class Ended(ast.Break):
    """The test of a `while` is false."""


class Forever(ast.For):
    """`while`."""


class Step(NamedTuple):
    """The top-level statements of one line."""

    line: int
    end: int
    is_assignment: bool
    body: list[ast.stmt]


def exits(*nodes: ast.AST) -> Iterator[ast.stmt]:
    """The statements by which control can leave this code other than at its end."""
    for node in nodes:
        if isinstance(node, ast.For):
            yield from (it for it in exits(*node.body) if not isinstance(it, ast.Break | ast.Continue))
            yield from exits(*node.orelse)
        elif isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise):
            yield node
        elif not isinstance(node, ast.expr):
            yield from exits(*ast.iter_child_nodes(node))


def yields(*nodes: ast.AST) -> set[ast.stmt]:
    return {it for it in exits(*nodes) if type(it) is Give}


def _name(name: str, stored: bool = False) -> ast.Name:
    return ast.Name(name, ast.Store() if stored else ast.Load())


def _last_name(node: ast.AST | None) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


class Program(ast.NodeTransformer):
    """A program's `steps`, and its `faults`. Each call and loop has a number in `sites`, which journals depend on."""

    def __init__(self, text: str) -> None:
        self.faults: list[ProgramError] = []
        self.sites: dict[ast.AST, int] = {}
        self.steps: list[Step] = []
        self._outer = self._top_level = dict[str, bool]()
        self._may_spread: set[ast.AST] = set()
        lines: list[list[ast.stmt]] = []
        for node in parse(text):
            lines[-1].append(node) if lines and node.lineno == lines[-1][-1].end_lineno else lines.append([node])
        try:
            self.steps = [self._step(nodes) for nodes in lines]
        except (RecursionError, ValueError):  # the second from a parameter that spells a keyword in other letters
            raise ProgramError("SyntaxError", TOO_DEEP, 1) from None
        self.body = [node for step in self.steps for node in step.body]

    def _step(self, nodes: list[ast.stmt]) -> Step:
        line = min(it.lineno for it in (nodes[0], *getattr(nodes[0], "decorator_list", ())))
        self._count, end = itertools.count(1), nodes[-1].end_lineno or line
        level: list[Any] = (body := self._body(nodes, ast.Raise))
        for _ in range(MAX_NESTING):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise RecursionError
        is_assignment = len(nodes) == 1 and isinstance(nodes[0], ast.Assign | ast.AnnAssign)
        return Step(line, end, is_assignment, [ast.fix_missing_locations(it) for it in body])

    def _block(self, nodes: list[Any]) -> list[Any]:
        return [it for made in map(self.visit, nodes) for it in (made if isinstance(made, list) else [made])]

    def _body(self, nodes: list[Any], may_leave_by: Any) -> list[Any]:
        for jump in exits(*(body := self._block(nodes))):
            if isinstance(jump, ast.Return) and not isinstance(jump, may_leave_by):
                self._refuse(jump, "`return` and `yield` belong in a function: end with answer(value)")
            elif not isinstance(jump, may_leave_by):
                self._refuse(jump, "`break` and `continue` belong in a loop")
        return body

    def _refuse(self, node: ast.AST, reason: str) -> Any:
        self.faults.append(ProgramError("SyntaxError", reason, getattr(node, "lineno", 1)))
        return ast.Pass() if isinstance(node, ast.stmt) else ast.Constant(None)

    def _numbered(self, node: Any) -> Any:
        self.sites[node] = next(self._count)
        return node

    def _call(self, function: ast.expr, *values: ast.expr) -> Any:
        return self._numbered(ast.Call(function, list(values), []))

    def visit(self, node: Any) -> Any:
        self._may_spread.update(getattr(node, "elts", node.args if type(node) is ast.Call else ()))
        is_stray = type(node) is ast.Starred and node not in self._may_spread
        reason = "`*` belongs in a list, a tuple or a call" if is_stray else _objection(node)
        made = self._refuse(node, reason) if reason else self._rewritten(node)
        for each in made if isinstance(made, list) else [made]:
            if not hasattr(each, "lineno"):
                ast.copy_location(each, node)
        return made

    def _rewritten(self, node: ast.AST) -> Any:
        """Parts are visited in the order in which they are numbered."""
        match node:
            case ast.Assign(targets, value):
                value = self.visit(value)
                return ast.Assign(self._block(targets), value)
            case ast.AnnAssign(target, _, given):  # an annotation is never evaluated
                return self.visit(ast.Assign([target], given)) if given else ast.Pass()
            case ast.Dict(keys, values):
                pairs = [(key and self.visit(key), self.visit(it)) for key, it in zip(keys, values, strict=True)]
                return ast.Dict([key for key, _ in pairs], [it for _, it in pairs])
            case ast.Attribute(ast.Attribute(value, "__class__"), "__name__", ast.Load()):
                return ast.Attribute(self._call(_name("<type>"), self.visit(value)), "__name__", ast.Load())
            case ast.Call(ast.Name("will_use")):
                return self._numbered(node)
            case ast.Call():
                return self.generic_visit(self._numbered(node))
            case ast.For():
                self._numbered(node)
                node.iter, node.target = self.visit(node.iter), self.visit(node.target)
                node.body, node.orelse = self._block(node.body), self._block(node.orelse)
                return node
            case ast.While(test, body, otherwise):
                body = [ast.If(test, body, [Ended()])]
                return self.visit(Forever(ast.Tuple([], ast.Store()), ast.Constant(None), body, otherwise))
            case ast.Assert(test, message):
                error = ast.Call(_name("<AssertionError>"), [message] if message else [], [])
                return self.visit(ast.If(test, [ast.Pass()], [ast.Raise(error, None)]))
            case ast.Expr(ast.Yield(given)):
                return Give(self.visit(given or ast.Constant(None)))
            case ast.Expr(ast.YieldFrom(value)):
                return self.visit(ast.For(_name("<each>", True), value, [Give(_name("<each>"))], []))
            case ast.Delete([ast.List(targets) | ast.Tuple(targets)] | ([_, _, *_] as targets)):
                return self._block([ast.copy_location(ast.Delete([it]), node) for it in targets] or [ast.Pass()])
            case ast.Global(names) | ast.Nonlocal(names):
                self._outer.update(dict.fromkeys(names, isinstance(node, ast.Global)))
                return ast.Pass()
            case ast.Try():
                if yields(self.generic_visit(node)):
                    self._refuse(node, "`yield` is not available inside `try`: put it after, or return a list")
                return node
            case ast.Lambda(arguments, value):
                return self._function("<lambda>", arguments, [ast.Return(value)])
            case ast.FunctionDef(name, arguments, body):
                return ast.Assign([_name(name, True)], self._function(name, arguments, body))
            case ast.ClassDef(name):
                return ast.Assign([_name(name, True)], self._class(node))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Import() | ast.ImportFrom():
                return [self._import(node, alias) for alias in node.names]
        return self.generic_visit(node)

    def _function(self, name: str, given: ast.arguments, body: list[Any]) -> Def:
        places = given.posonlyargs + given.args
        pairs = [*zip(places[len(places) - len(given.defaults) :], given.defaults, strict=True)]
        defaults = {it.arg: to for it, to in (*pairs, *zip(given.kwonlyargs, given.kw_defaults, strict=True)) if to}
        if given.kwarg and any(it.arg in defaults for it in given.posonlyargs):  # `Signature` gets this wrong
            self._refuse(given.kwarg, "a default before `/` is not available with `**`")
        kinds: Any = given.posonlyargs, given.args, [given.vararg], given.kwonlyargs, [given.kwarg]  # in Python's order
        takes = [
            Parameter(it.arg, kind, default=None if it.arg in defaults else Parameter.empty)  # type: ignore[arg-type]
            for kind, names in enumerate(kinds)
            for it in filter(None, names)
        ]
        signature = Signature(takes, __validate_parameters__=False)
        made, outer = Def(name, signature, list(defaults), self._block(list(defaults.values())), []), self._outer
        self._outer = made.outer
        made.body, self._outer = self._body(body, ast.Raise | ast.Return), outer
        return made

    def _class(self, node: ast.ClassDef) -> Any:
        """A call that is given each member's name, role and value."""
        heads = [*(f"@{ast.unparse(it)}" for it in node.decorator_list), *map(ast.unparse, node.bases + node.keywords)]
        if (base := re.sub(r"\b(dataclasses|typing)\.", "", " ".join(heads))) not in _BASES:
            return self._refuse(node, _CLASSES)
        if self._outer is not self._top_level:
            return self._refuse(node, "a class cannot be made inside a function: put it at the top")
        members: list[Any] = []
        for each in node.body[ast.get_docstring(node) is not None :]:
            name, role, value = _member(each)
            if not role or name.startswith("__") or name in ("_asdict", "_replace"):
                return self._refuse(each, _CLASSES)
            if isinstance(value, ast.FunctionDef):
                made = self._function(name, value.args, value.body)
                made.is_method, early = True, made.defaults
            else:
                early = [made := self.visit(value)]
            earlier = {it.value: its.value for it, its in zip(members[::3], members[1::3], strict=True)}
            bound = {it for it in earlier if earlier[it] != "needed"}  # a bare annotation binds no name
            if name in earlier or bound & {getattr(it, "id", "") for part in early for it in ast.walk(part)}:
                self._refuse(each, "a member of a class cannot be made from another: use a method")
            members += [ast.Constant(name), ast.Constant(role), made]
        return self._call(_name("<class>"), ast.Constant(node.name), ast.Constant(base), *members)

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> Generate:
        if any(it.is_async for it in node.generators):
            self.visit(ast.copy_location(ast.Await(node), node))
        outer = {it.target.id: False for it in ast.walk(node) if isinstance(it, ast.NamedExpr)}
        loops = [self._numbered(ast.For(it.target, it.iter, [], [])) for it in node.generators]
        for part in ("iter", "target"):
            for loop in loops:
                setattr(loop, part, self.visit(getattr(loop, part)))
        filters = [self._block(it.ifs) for it in node.generators]
        element = ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt
        inner: ast.stmt = Give(self.visit(element))
        for loop, tests in reversed(list(zip(loops, filters, strict=True))):
            for test in reversed(tests):
                inner = ast.If(test, [inner], [])
            loop.body, inner = [inner], loop
        first, loops[0].iter = loops[0].iter, _name(FIRST)
        into = {ast.ListComp: List, ast.SetComp: Set, ast.DictComp: Dict}.get(type(node))
        return Generate(first, Def("", Signature(), [], [], [inner], outer), into)

    def _import(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Any:
        module = alias.name if isinstance(node, ast.Import) else node.module
        name, path = (
            alias.asname or alias.name,
            f"{module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name,
        )
        if module in ("typing", "collections.abc", "__future__") and path not in BUILT_INS:  # it is for annotations
            path = "typing"
        elif module not in MODULES:
            return self._refuse(node, f"`{module}` is not available: use the tools, or {', '.join(MODULES)}")
        elif path not in BUILT_INS:
            return self._refuse(node, f"`{path}` is not available: use {', '.join(BUILT_INS[module].members)}")
        return ast.Assign([_name(name, True)], ast.Constant(BUILT_INS[path]))


def _member(node: ast.stmt) -> tuple[str, str, ast.AST]:
    """The name, the role and the value of what a statement of a class defines. It has no role if it is refused."""
    match node:
        case ast.FunctionDef(name, decorator_list=[] | [ast.Name("property")]):
            return name, "property" if node.decorator_list else "method", node
        case ast.AnnAssign(annotation=written) if re.search("ClassVar|InitVar|KW_ONLY", ast.unparse(written)):
            pass
        case ast.AnnAssign(ast.Name(name), _, ast.Call(maker, [], [word])) if _last_name(maker) == "field":
            return name, word.arg if word.arg in ("default", "default_factory") else "", word.value
        case ast.AnnAssign(ast.Name(name), _, value):
            return name, "default" if value else "needed", value or ast.Constant(None)
    return "", "", node


def _objection(node: ast.AST) -> str | None:
    match node:
        case ast.AsyncFunctionDef() | ast.AsyncFor() | ast.AsyncWith() | ast.Await():
            return "`async` and `await` are not available: call tools as plain functions"
        case ast.With():
            return "`with` is not available: tools reach files, a StringIO needs none, and `try` suppresses an error"
        case ast.Match():
            return "`match` is not available: use `if` and `elif`"
        case ast.FunctionDef(decorator_list=[_, *_]):
            return "a function cannot have a decorator: keep results in a dict, or call a function around it"
        case ast.TryStar() | ast.Constant(complex()) | ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return "`except*`, `@` and complex numbers are not available"
        case ast.Yield() | ast.YieldFrom():
            return "`yield` gives no value here: write it as a statement"
        case ast.Raise(cause=ast.expr() as cause) if not isinstance(cause, ast.Name | ast.Constant):
            return "`raise ... from` takes a name"
        case ast.Constant(value) if value is ...:
            return "`...` is not a value: write the program out in full"
        case ast.Attribute(attr=name) | ast.Name(name) if name.startswith("__") and name != "__name__":
            return f"`{name}` is not available: values are plain data"
        case ast.Call(keywords=words) if len({word.arg or word for word in words}) < len(words):
            return "an argument is given twice"
        case ast.List(parts, ast.Store()) | ast.Tuple(parts, ast.Store()):
            return "only one name may have a `*`" if sum(isinstance(p, ast.Starred) for p in parts) > 1 else None
    return None
