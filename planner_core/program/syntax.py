"""From text to a tree of bounded size, and which trees are in the subset."""

import ast
import re
import warnings
from collections.abc import Iterator

from planner_core.core.values import sha256
from planner_core.program.boundary import ProgramError

MAX_CHARS = 50_000
MAX_STATEMENTS = 500
MAX_NESTING = 100

_SUBSET = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.If, ast.For, ast.While, ast.Break, ast.Continue),
    *(ast.Pass, ast.Delete, ast.FunctionDef, ast.Return, ast.Try, ast.Raise, ast.Assert, ast.Import, ast.ImportFrom),
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.JoinedStr, ast.FormattedValue, ast.Starred),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.NamedExpr, ast.Lambda, ast.Call, ast.Slice),
    *(ast.Subscript, ast.Attribute, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)
_INSTEAD = {
    "ClassDef": "`class` is not available: use dicts",
    "With": "`with` is not available: files and connections are reached through tools",
    "Global": "`global` is not available: return the value",
    "Nonlocal": "`nonlocal` is not available: return the value",
    "Await": "`await` is not available: call tools as plain functions",
    "AsyncFunctionDef": "`async` is not available: call tools as plain functions",
    "Yield": "`yield` is not available: return a list",
    "Match": "`match` is not available: use if and elif",
}
_QUOTE = re.compile(r"""(?:\b([rRfFbBuU]{1,2}))?("{3}|'{3}|"|')""")


def parse(text: str) -> list[ast.stmt]:
    if len(text) > MAX_CHARS:
        raise ProgramError("SyntaxError", f"the program is longer than {MAX_CHARS:,} characters: use loops", 1)
    if stray := re.search("\r(?!\n|\\Z)|\0", text):  # a reader would see other lines than the parser does
        raise ProgramError("SyntaxError", f"write {stray[0]!r} as an escape", text.count("\n", 0, stray.start()) + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parse(text)
        level: list[ast.AST] = [tree]
        for _ in range(MAX_NESTING):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise RecursionError
    except SyntaxError as error:
        raise ProgramError("SyntaxError", error.msg, error.lineno or 1) from None
    except ValueError:
        raise ProgramError("SyntaxError", "the program is not valid text", 1) from None
    except (RecursionError, MemoryError):
        raise ProgramError("SyntaxError", "the program is nested too deeply: use more statements", 1) from None
    if len(tree.body) > MAX_STATEMENTS:
        raise ProgramError("SyntaxError", f"the program has more than {MAX_STATEMENTS} statements: use loops", 1)
    return tree.body


def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text, feature_version=(3, 11))
    except SyntaxError:
        # Python 3.11 refuses `f"{row["name"]}"`. Put a name in the place of each such string, and swap it back after.
        spans = _strings_in_fields(text)
        if not spans:
            raise
    strings, stem = {}, f"_{sha256(text)[:16]}_"
    for start, end in reversed(spans):
        strings[f"{stem}{start}"] = text[start:end]
        text = f"{text[:start]} {stem}{start} {text[end:]}"

    class Restore(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            if node.id not in strings:
                return node
            (statement,) = _parse(strings[node.id]).body
            assert isinstance(statement, ast.Expr)
            return ast.increment_lineno(statement.value, node.lineno - 1)

    tree = ast.parse(text, feature_version=(3, 11))
    Restore().visit(tree)
    if stem in ast.dump(tree):  # it stood in a format, or before `=`
        raise SyntaxError("inside an f-string, use the other kind of quote")
    return tree


def _strings_in_fields(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    at = 0
    while at < len(text):
        if text[at] == "#":
            at = text.find("\n", at) % (len(text) + 1)
        elif opening := _QUOTE.match(text, at):
            at = _end_of_string(text, opening, spans)
        else:
            at += 1
    return [(start, end) for start, end in spans if "\n" not in text[start:end] and end < len(text)]


def _end_of_string(text: str, opening: re.Match[str], spans: list[tuple[int, int]]) -> int:
    at, depth, has_fields = opening.end(), 0, "f" in (opening[1] or "").lower()
    while at < len(text):
        if depth and (inner := _QUOTE.match(text, at)):
            at = _end_of_string(text, inner, [])
            spans.append((inner.start(), at))
        elif text.startswith(opening[2], at):
            return at + len(opening[2])
        elif not depth and (text[at] == "\\" or text.startswith("{{", at)):
            at += 2
        else:
            depth = max(0, depth + has_fields * ((text[at] == "{") - (text[at] == "}")))
            at += 1
    return at


def outside_the_subset(node: ast.AST, loop: bool = False, function: bool = False) -> Iterator[ProgramError]:
    if reason := _objection(node, loop, function):
        yield ProgramError("SyntaxError", reason, getattr(node, "lineno", 1))
        return
    for field, children in ast.iter_fields(node):
        if field in ("annotation", "returns"):  # never evaluated
            continue
        in_loop = (loop or (isinstance(node, ast.For | ast.While) and field == "body")) and not _defines(node)
        for child in children if isinstance(children, list) else [children]:
            if isinstance(child, ast.Starred) and field not in ("elts", "args"):
                yield ProgramError("SyntaxError", "`*` belongs in a list, a tuple or a call", child.lineno)
            elif isinstance(child, ast.AST):
                yield from outside_the_subset(child, in_loop, function or _defines(node))


def _defines(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.Lambda)


def _objection(node: ast.AST, loop: bool, function: bool) -> str | None:
    match node:
        case ast.stmt() | ast.expr() if not isinstance(node, _SUBSET):
            return _INSTEAD.get(type(node).__name__, f"{type(node).__name__} is not available")
        case ast.Break() | ast.Continue() if not loop:
            return "`break` and `continue` belong in a loop"
        case ast.Return() if not function:
            return "`return` belongs in a function: end with answer(value)"
        case ast.Raise(cause=ast.expr() as cause) if not isinstance(cause, ast.Name | ast.Constant):
            return "`raise ... from` takes a name"
        case ast.FunctionDef(decorator_list=[_, *_]):
            return "decorators are not available"
        case ast.Constant(value=bytes() | complex()):
            return "bytes and complex numbers are not available"
        case ast.Constant(value=value) if value is ...:
            return "`...` is not a value: write the program out in full"
        case ast.Attribute(attr=name) | ast.Name(id=name) if name.startswith("__") and name != "__name__":
            return f"`{name}` is not available: values are plain data"
        case ast.BinOp() | ast.AugAssign() if isinstance(node.op, ast.LShift | ast.RShift | ast.MatMult):
            return "`<<`, `>>` and `@` are not available"
        case ast.Call(keywords=words) if len({word.arg or word for word in words}) < len(words):
            return "an argument is given twice"
        case ast.List(elts=parts, ctx=ast.Store()) | ast.Tuple(elts=parts, ctx=ast.Store()):
            return "only one name may have a `*`" if sum(isinstance(p, ast.Starred) for p in parts) > 1 else None
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _INSTEAD["AsyncFunctionDef"] if any(clause.is_async for clause in node.generators) else None
    return None
