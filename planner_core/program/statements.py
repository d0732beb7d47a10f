"""From statements to closures. Each gives None to go on, or else `BREAK`, `CONTINUE` or a value to return."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from planner_core.core.sources import NONE, Unknown, join
from planner_core.program import iterators, library, operators
from planner_core.program.boundary import ProgramError, Refused, Struck
from planner_core.program.calls import Definition
from planner_core.program.compiler import Code, Compiler, constant, steps, strict
from planner_core.program.containers import Iter, List
from planner_core.program.expressions import indexer
from planner_core.program.facts import body_of, exits, facts_of, parameters_of
from planner_core.program.pulling import drain, iterate, pull
from planner_core.program.run import MAX_TEXT, Execution
from planner_core.program.values import UNKNOWN, Answered, Builtin, Caught, Function, NotKnown, Scope, Value, gaining

BREAK, CONTINUE = "break", "continue"


def block(c: Compiler, nodes: Sequence[ast.stmt]) -> Code:
    parts = [(*c(node), node.lineno) for node in nodes]

    async def go(run: Execution, scope: Scope) -> Any:
        for part, waits, line in parts:
            try:
                if jump := await part(run, scope) if waits else part(run, scope):
                    return jump
            except ProgramError as error:
                error.line = error.line or line
                raise
        return None

    return Code(go)


def target(c: Compiler, node: ast.expr) -> Code:
    """Code that takes a value as well, and assigns it."""
    if isinstance(node, ast.Name):
        name = node.id

        def assign(run: Execution, scope: Scope, value: Value) -> None:
            scope[name] = value if value[1] is run.control else gaining(value, run.control)

        return Code(assign, False)
    if isinstance(node, ast.List | ast.Tuple):
        return _unpack(c, node)
    place = _place(c, node)

    async def store(run: Execution, scope: Scope, value: Value) -> None:
        holder, key = await place.go(run, scope) if place.waits else place.go(run, scope)
        value = await drain(run, value) if type(key[0]) is slice else value
        run.apply(operators.store, (holder, key, value), "`=`", node.lineno, mutates=True)

    return Code(store)


def _place(c: Compiler, node: ast.expr) -> Code:
    assert isinstance(node, ast.Subscript | ast.Attribute)
    holder = c(node.value)
    key = c(node.slice) if isinstance(node, ast.Subscript) else constant((node.attr, c.literal))
    return strict([holder, key], lambda run, holder, key: (holder, key))


def _unpack(c: Compiler, node: ast.List | ast.Tuple) -> Code:
    parts = [target(c, each.value if isinstance(each, ast.Starred) else each) for each in node.elts]
    star = next((at for at, each in enumerate(node.elts) if isinstance(each, ast.Starred)), None)

    async def go(run: Execution, scope: Scope, value: Value) -> None:
        try:
            if type(value[0]) is Iter:  # with no `*`, Python takes one item too many at most
                source, taken = iterate(run, value), List()
                while (star is not None or len(taken) <= len(parts)) and (item := await pull(run, source, taken)):
                    taken.append(item)
                value = taken, NONE
            run.seen = NONE
            items = run.items(value)
        except NotKnown:
            items = [(UNKNOWN, value[1])] * len(parts)
        else:
            if star is not None and (end := len(items) - len(parts) + star + 1) >= star:
                items[star:end] = [run.collected(List(items[star:end]))]
            elif star is not None or len(items) != len(parts):
                raise run.fail("ValueError", f"{{}} cannot be unpacked into {len(parts)} names", value)
        for (part, waits), item in zip(parts, items, strict=True):
            await part(run, scope, item) if waits else part(run, scope, item)

    return Code(go)


def _assign(c: Compiler, node: ast.Assign | ast.AnnAssign) -> Code:
    if node.value is None:
        return _NOTHING
    value = c(node.value)
    targets = [target(c, each) for each in (node.targets if isinstance(node, ast.Assign) else [node.target])]

    async def go(run: Execution, scope: Scope) -> None:
        result = await value.go(run, scope) if value.waits else value.go(run, scope)
        for assign, waits in targets:
            await assign(run, scope, result) if waits else assign(run, scope, result)

    return Code(go)


def _walrus(c: Compiler, node: ast.NamedExpr) -> Code:
    value, name = c(node.value), node.target.id
    holder = c.holder(name)

    async def go(run: Execution, scope: Scope) -> Any:
        result = await value.go(run, scope) if value.waits else value.go(run, scope)
        run.touch(scope := holder(run, scope))
        scope[name] = gaining(result, run.control)
        return result

    return Code(go)


def _augment(c: Compiler, node: ast.AugAssign) -> Code:
    name, line = node.target.id if isinstance(node.target, ast.Name) else "", node.lineno
    read, value = c(node.target) if name else _place(c, node.target), c(node.value)
    sign, index = operators.SIGNS[type(node.op)], indexer(line)
    combine = operators.binary(sign, line, operators.in_place)

    async def operand(run: Execution, scope: Scope, old: Value) -> Value:
        more: Value = await value.go(run, scope) if value.waits else value.go(run, scope)
        try:
            if type(more[0]) is Iter and type(old[0]) is List and sign == "+" and run.later is None:
                await iterators.update(run, old, more)
                return List(), NONE
            return await drain(run, more) if type(more[0]) is Iter else more
        except NotKnown:
            return UNKNOWN, more[1]

    async def on_item(run: Execution, scope: Scope) -> None:
        holder, key = await read.go(run, scope) if read.waits else read.go(run, scope)
        new = combine(run, old := index(run, holder, key), await operand(run, scope, old))
        run.apply(operators.store, (holder, key, new), "`=`", line, mutates=True)

    def assign(run: Execution, scope: Scope, old: Value, more: Value) -> None:
        texts = sign == "+" and type(old[0]) is type(more[0]) is str and len(old[0]) + len(more[0]) <= MAX_TEXT
        if run.later is not None:  # what would fail must fail now, before the rest of the item
            if not texts:
                run.apply(_try_adding, (old, more), "`+`", line)
            run.later.append((lambda run, scope: assign(run, scope, scope[name], more), run.control))
            return
        if texts and run.growing.get(name) is old:
            run.spend((len(more[0]) >> 3) + (len(old[0]) >> 10))  # the new text takes the old one's room
            new = old[0] + more[0], join(old[1], more[1])
        else:
            new = combine(run, old, more)
        scope[name] = gaining(new, run.control)
        if texts:
            run.growing[name] = scope[name]

    async def on_name(run: Execution, scope: Scope) -> None:
        old = scope.get(name) or read.go(run, scope)
        assign(run, scope, old, await operand(run, scope, old))

    return Code(on_name if name else on_item)


def _try_adding(run: Execution, old: Value, more: Value) -> Any:
    return run.walk(more) if type(old[0]) is List else operators.arithmetic("+", run, old, more)


def _delete(c: Compiler, node: ast.Delete) -> Code:
    def one(node: ast.expr) -> Code:
        if isinstance(node, ast.Name):
            read = c(node).go
            return Code(lambda run, scope: scope.pop(node.id, None) or read(run, scope), False)
        if isinstance(node, ast.List | ast.Tuple):
            return strict([one(each) for each in node.elts], lambda run, *_: None)
        return strict([_place(c, node)], lambda run, at: run.apply(operators.delete, at, "`del`", node.lineno, True))

    return one(ast.Tuple(node.targets))


def _expression(c: Compiler, node: ast.Expr) -> Code:
    value, waits = c(node.value)

    async def go(run: Execution, scope: Scope) -> None:
        await value(run, scope) if waits else value(run, scope)

    return Code(go)


def _if(c: Compiler, node: ast.If) -> Code:
    (test, waits), body, otherwise = c(node.test), block(c, node.body).go, block(c, node.orelse).go
    jumps = bool(exits(node))  # then whether the code after it runs depends on the test too

    async def go(run: Execution, scope: Scope) -> Any:
        verdict, control = run.truth(await test(run, scope) if waits else test(run, scope)), run.control
        if verdict is None:
            c.skip(run, scope, node, *node.body, *node.orelse)
            return None
        run.control = join(control, run.seen)
        jump = await (body if verdict else otherwise)(run, scope) if verdict or node.orelse else None
        if not jumps:
            run.control = control
        return jump

    return Code(go)


def _try(c: Compiler, node: ast.Try) -> Code:
    body = block(c, node.body).go
    handlers = [(each.type and c(each.type), each.name, block(c, each.body).go) for each in node.handlers]
    otherwise, finally_, jumps = block(c, node.orelse).go, block(c, node.finalbody).go, bool(exits(node))

    async def handle(run: Execution, scope: Scope, error: ProgramError) -> Any:
        run.spend(60 + (len(error.message) >> 3))
        caught, outer, run.control = library.caught(error), run.handling, join(run.control, error.sources)
        for kinds, name, handler in handlers:
            wanted = kinds and (await kinds.go(run, scope) if kinds.waits else kinds.go(run, scope))
            if not wanted or wanted[0] is UNKNOWN or library.is_a(run, caught, wanted):
                scope.update({name: (caught, join(run.control, c.literal))} if name else {})
                run.handling = error
                try:
                    return await handler(run, scope)
                finally:
                    run.handling = outer
                    scope.pop(name, None) if name else None
        raise error

    async def go(run: Execution, scope: Scope) -> Any:
        control, tries, ending = run.control, run.tries, None
        try:
            try:
                run.tries += bool(handlers)
                jump = await body(run, scope)
            except ProgramError as error:
                run.tries = tries
                if isinstance(error, Refused):
                    raise
                jump = await handle(run, scope, error)
            else:
                run.tries = tries
                jump = jump or await otherwise(run, scope)
        except (ProgramError, Answered, Struck) as error:
            if isinstance(error, Refused):
                raise
            run.tries, jump, ending = tries, None, error
        if (last := await finally_(run, scope)) or ending is None:
            run.control = run.control if jumps else control
            return last or jump
        raise ending

    return Code(go)


def _raise(c: Compiler, node: ast.Raise) -> Code:
    def finish(run: Execution, value: Value) -> None:
        data, run.seen = value
        if node.exc is None:
            raise run.handling or run.fail("RuntimeError", "a bare `raise` belongs under `except`")
        if type(data) is Unknown or (type(data) is Builtin and data.name in library.ERRORS):
            data = library.error_of(data.name if type(data) is Builtin else "Exception", run)[0]
        if type(data) is not Caught:
            raise run.fail("TypeError", "{} cannot be raised: use ValueError(text)", value)
        kind = "ToolError" if "ToolError" in data.classes else data.classes[0]
        error = ProgramError(kind, data.message, 0, join(value[1], run.control))
        error.caught = data
        raise error

    return strict([c(node.exc)], finish)


def _assert(c: Compiler, node: ast.Assert) -> Code:
    error = ast.Call(ast.Constant(library.BUILT_INS["AssertionError"]), [node.msg] if node.msg else [], [])
    rewritten = ast.If(node.test, [ast.Pass()], [ast.Raise(error, None)])
    return c(ast.fix_missing_locations(ast.copy_location(rewritten, node)))


def _function(c: Compiler, node: ast.FunctionDef | ast.Lambda) -> Code:
    given, is_def = node.args, isinstance(node, ast.FunctionDef)
    name = node.name if isinstance(node, ast.FunctionDef) else "the lambda"
    positional, keyword_only = [it.arg for it in given.posonlyargs + given.args], [it.arg for it in given.kwonlyargs]
    defaults = dict(zip(positional[len(positional) - len(given.defaults) :], given.defaults, strict=True))
    defaults |= {key: default for key, default in zip(keyword_only, given.kw_defaults, strict=True) if default}
    bound = strict(
        [c(each) for each in defaults.values()], lambda run, *values: dict(zip(defaults, values, strict=True))
    )
    inner = c.within({*parameters_of(given), *facts_of(*body_of(node)).assigns})
    body = block(inner, node.body) if isinstance(node, ast.FunctionDef) else inner(node.body)
    rest, rest_named = (each.arg if each else None for each in (given.vararg, given.kwarg))
    reaches = bool(c.reach.outside_calls(c.reach.through(facts_of(node))))
    code = Definition(
        name, positional, keyword_only, rest, rest_named, *body, steps(node), reaches, c.program, c.literal
    )

    async def go(run: Execution, scope: Scope) -> Value | None:
        made = Function(code, scope, await bound.go(run, scope) if bound.waits else bound.go(run, scope)), NONE
        if is_def:
            scope[name] = gaining(made, run.control)
        return None if is_def else made

    return Code(go)


def imported(node: ast.Import | ast.ImportFrom) -> dict[str, Any]:
    """The names that an import binds. It raises for what is not there."""
    names = {}
    for alias in node.names:
        module = alias.name if isinstance(node, ast.Import) else node.module
        path = alias.name if isinstance(node, ast.Import) else f"{module}.{alias.name}"
        if module in ("typing", "__future__"):  # annotations are never evaluated
            continue
        if module not in library.MODULES:
            instead = f"the tools, or {', '.join(library.MODULES)}"
            raise ProgramError("ImportError", f"`{module}` is not available: use {instead}", node.lineno)
        if path not in library.BUILT_INS:
            raise ProgramError("ImportError", f"`{path}` is not available: use {library.members(module)}", node.lineno)
        names[alias.asname or alias.name] = library.BUILT_INS[path]
    return names


def _import(c: Compiler, node: ast.Import | ast.ImportFrom) -> Code:
    names = {name: (data, NONE) for name, data in imported(node).items()}
    return Code(lambda run, scope: scope.update(names), False)


_NOTHING = Code(lambda run, scope: None, False)
RULES: dict[type, Callable[[Compiler, Any], Code]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _augment,
    ast.NamedExpr: _walrus,
    ast.Expr: _expression,
    ast.If: _if,
    ast.Delete: _delete,
    ast.Try: _try,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.FunctionDef: _function,
    ast.Lambda: _function,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Return: lambda c, node: c(node.value),
    ast.Pass: lambda c, node: _NOTHING,
    ast.Break: lambda c, node: Code(lambda run, scope: BREAK, False),
    ast.Continue: lambda c, node: Code(lambda run, scope: CONTINUE, False),
}
