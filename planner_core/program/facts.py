"""What a piece of code reads, writes and can reach, found without running it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from planner_core.program.boundary import Outside
from planner_core.program.library import BUILT_INS
from planner_core.program.lowering import Def, Generate, Give, yields
from planner_core.program.methods import MUTATING

# Reading what these make can change it, or run code.
_RESTLESS = {"iter", "zip", "enumerate", "reversed", "map", "filter", "chain", "from_iterable", "islice", "defaultdict"}
_RESTLESS |= {"accumulate", "groupby", "cycle", "takewhile", "dropwhile"}
# These have finished with their arguments when they return.
_CONSUMERS = {"list", "tuple", "set", "dict", "sorted", "sum", "min", "max", "any", "all", "next", "join", "Counter"}
_SHOWN = {"print", "answer"}


@dataclass
class Facts:
    """An attribute counts as a name that is read, with a dot before it, since it may be a method of the program's."""

    reads: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    local_calls: set[str] = field(default_factory=set)  # of parameters and the like, which could hold anything
    assigns: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    adds: set[str] | None = None  # if asked for: the lists and totals that it adds to, which then count nowhere else
    mutates: bool = False
    opaque: bool = False  # it calls something that has no name
    leaves_code: bool = False  # its values may hold a function, an iterator or a defaultdict

    def add(self, other: Facts, hidden: Iterable[str] = ()) -> None:
        """Take in all but the assignments of an inner scope, whose own names are `hidden`."""
        hidden = set(hidden)
        self.reads |= other.reads - hidden
        self.changes |= other.changes - hidden
        self.calls |= other.calls
        self.local_calls |= other.local_calls | (other.calls & hidden)
        self.mutates |= other.mutates
        self.opaque |= other.opaque
        self.leaves_code |= other.leaves_code


def facts_of(*nodes: ast.AST, bound: Iterable[str] = (), adds: set[str] | None = None) -> Facts:
    facts = Facts(adds=adds)
    _block(nodes, facts, set(bound))
    return facts


def names_in(*targets: ast.expr) -> set[str]:
    names = {each.id for each in targets if isinstance(each, ast.Name)}
    names.update(*(names_in(*each.elts) for each in targets if isinstance(each, ast.List | ast.Tuple)))
    return names.union(*(names_in(each.value) for each in targets if isinstance(each, ast.Starred)))


def _block(nodes: Iterable[ast.AST], facts: Facts, bound: set[str]) -> set[str] | None:
    """`bound` has the names that this code has surely assigned by now: using one reads nothing from before.

    It gives those that are bound at its end, or None if control does not get there.
    """
    bound, ends = set(bound), True
    for node in nodes:
        if isinstance(node, ast.If):
            _visit(node.test, facts, bound)
            ways = [_block(node.body, facts, bound), _block(node.orelse, facts, bound)]
        elif isinstance(node, ast.Try):
            ways = [_block([*node.body, *node.orelse], facts, bound)]
            for it in node.handlers:
                facts.assigns |= (own := {it.name} if it.name else set())
                ways.append(_block(filter(None, [it.type, *it.body]), facts, bound | own))
            _block(node.finalbody, facts, bound)
        else:
            _visit(node, facts, bound)
            jumps = isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise) and type(node) is not Give
            ways = [None if jumps else bound | names_in(*getattr(node, "targets", ()))]
        reached = [way for way in ways if way is not None]
        bound, ends = set.intersection(*reached or [bound]), ends and bool(reached)
    return bound if ends else None


def _visit(node: ast.AST, facts: Facts, bound: set[str], consumed: bool = False) -> None:
    children: Iterable[ast.AST | None] = ast.iter_child_nodes(node)
    match node:
        case ast.AugAssign(ast.Name(name), ast.Add(), added) | ast.Expr(
            ast.Call(ast.Attribute(ast.Name(name), "append"), [added], [])
        ) if facts.adds is not None:
            facts.adds.add(name)
            children = [added]
        case ast.Call(func=ast.Name(id="will_use")):
            children = []
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
            facts.assigns.add(name)
            facts.mutates |= isinstance(node.ctx, ast.Del)
        case ast.Name(id=name) if name not in bound:
            facts.reads.add(name)
        case ast.AugAssign(target=ast.Name(id=name)):
            facts.reads |= {name} - bound
            facts.mutates = True
        case ast.Subscript() | ast.Attribute() if not isinstance(node.ctx, ast.Load):
            _change(node.value, facts)
        case ast.Attribute():
            facts.reads.add(f".{node.attr}")
            if node.attr in MUTATING:
                _change(node.value, facts)
                facts.leaves_code |= not consumed
        case ast.For():
            _visit(node.iter, facts, bound, consumed=True)
            _block([node.target, *node.body], facts, bound | names_in(node.target))
            _block(node.orelse, facts, bound)
            children = []
        case ast.Call():
            _call(node, facts, bound, consumed)
            children = []
        case Def():
            inner = facts_of(*node.body)
            facts.add(inner, node.owned(inner.assigns))
            facts.changes |= node.outer.keys() & inner.assigns
            facts.mutates |= bool(node.outer.keys() & inner.assigns)
            facts.leaves_code |= not consumed
            children = node.defaults
        case Generate():
            inner = facts_of(*node.function.body, bound=bound)
            facts.add(inner, node.function.owned(inner.assigns))
            facts.assigns |= node.function.outer.keys()
            facts.leaves_code |= not (node.into or consumed)
            _visit(node.iter, facts, bound, consumed=True)
            children = []
        case ast.NamedExpr():
            facts.mutates = True
    for child in filter(None, children):
        _visit(child, facts, bound)


def _call(node: ast.Call, facts: Facts, bound: set[str], consumed: bool) -> None:
    name = ""
    if isinstance(node.func, ast.Name):
        facts.calls.add(name := node.func.id)
    else:
        name = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        facts.opaque |= not name
        _visit(node.func, facts, bound, consumed=True)
    facts.leaves_code |= name == "defaultdict" or (name in _RESTLESS and not consumed)
    for argument in node.args:
        _visit(argument, facts, bound, name in _CONSUMERS or (name in _RESTLESS and consumed))
    for word in node.keywords:
        is_key = word.arg == "key" and name in ("sorted", "sort", "min", "max")
        if is_key and isinstance(word.value, ast.Name):
            facts.calls.add(word.value.id)
        else:
            _visit(word.value, facts, bound, is_key)


def _change(node: ast.expr, facts: Facts) -> None:
    facts.mutates = True
    while isinstance(node, ast.Subscript | ast.Attribute | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Name):
        facts.changes.add(node.id)


def defined_by(node: ast.stmt) -> Def | None:
    return node.value if isinstance(node, ast.Assign) and isinstance(node.value, Def) else None


class Reach:
    """Follows facts through the variables that may hold code, in all the programs of a turn."""

    def __init__(self, outside: Mapping[str, Outside]) -> None:
        self.outside = outside
        self.code: dict[str, Facts] = {}
        self.variables: set[str] = set()

    def learn(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            facts, every = facts_of(node), list(ast.walk(node))
            if function := defined_by(node):
                makes_code = facts_of(*function.body).leaves_code or bool(yields(*function.body))
                self._hold(facts.assigns, replace(facts, leaves_code=makes_code))
            elif held := self._left_behind(every, facts):
                self._hold(facts.assigns | facts.changes, held)
            for each in (it for it in every if isinstance(it, Def)):
                self._hold([f".{each.name}"] * each.is_method, facts_of(each))
                self.variables |= {name for name, is_global in each.outer.items() if is_global}
            self.variables |= facts.assigns

    def _hold(self, names: Iterable[str], facts: Facts) -> None:
        for name in names:
            self.code.setdefault(name, Facts()).add(facts)

    def _left_behind(self, every: list[ast.AST], facts: Facts) -> Facts | None:
        """The facts of the code that a statement's variables may hold afterwards."""
        whole, code = self.through(facts), self.code.keys() | self._tools() | _SHOWN
        if not whole.leaves_code and not whole.reads & code:
            return None
        held = facts_of(
            *(it for it in every if (isinstance(it, Def) and it.name) or (isinstance(it, Generate) and not it.into))
        )
        held.reads |= (facts.reads & code) | (facts.calls & self.code.keys())
        called = {each.func for each in every if isinstance(each, ast.Call)}
        held.mutates |= any(isinstance(it, ast.Attribute) and it.attr in MUTATING and it not in called for it in every)
        held.leaves_code = True
        return held

    def _tools(self) -> set[str]:
        return self.outside.keys() - self.variables

    def through(self, facts: Facts) -> Facts:
        """The facts with those of all the code that they can run."""
        whole, unfollowed, todo = Facts(assigns=facts.assigns), set(self.code), [facts]
        while todo:
            whole.add(each := todo.pop())
            whole.opaque |= any(name not in self.outside and name not in BUILT_INS for name in each.local_calls)
            names = set(unfollowed) if whole.opaque else unfollowed & (each.reads | each.calls)
            unfollowed -= names
            todo += [self.code[name] for name in names]
        return whole

    def outside_calls(self, whole: Facts) -> frozenset[str]:
        return frozenset((whole.calls & self.outside.keys()) | (whole.reads & self._tools()))

    def only_looks(self, whole: Facts) -> bool:
        """Whether code waits for look-ups or models, and does nothing whose order could be seen."""
        kinds = {self.outside[name].kind for name in self.outside_calls(whole)}
        ordered = whole.mutates or whole.opaque or _SHOWN & (whole.calls | whole.reads)
        return bool(kinds) and kinds <= {"lookup", "model"} and not ordered
