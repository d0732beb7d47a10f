"""From text to a tree of bounded size."""

import ast
import re
import warnings

from planner_core.core.values import sha256
from planner_core.program.boundary import ProgramError

MAX_CHARS = 50_000
MAX_STATEMENTS = 500
TOO_DEEP = "the program is nested too deeply: use more statements"
_QUOTE = re.compile(r"""(?:\b([rRfFbBuU]{1,2}))?("{3}|'{3}|"|')""")


def parse(text: str) -> list[ast.stmt]:
    if len(text) > MAX_CHARS:
        raise ProgramError("SyntaxError", f"the program is longer than {MAX_CHARS:,} characters: use loops", 1)
    if stray := re.search("\r(?!\n|\\Z)|\0", text):  # a reader would see other lines than the parser does
        raise ProgramError("SyntaxError", f"write {stray[0]!r} as an escape", text.count("\n", 0, stray.start()) + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parse(text)
    except SyntaxError as error:
        raise ProgramError("SyntaxError", error.msg, error.lineno or 1) from None
    except ValueError:
        raise ProgramError("SyntaxError", "the program is not valid text", 1) from None
    except (RecursionError, MemoryError):
        raise ProgramError("SyntaxError", TOO_DEEP, 1) from None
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
