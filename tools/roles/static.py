"""What can be known of Python code without running it."""

from __future__ import annotations

import builtins
import dis
import re
import symtable
from types import CodeType

_ALWAYS_DEFINED = {
    *dir(builtins),
    "__file__",
    "__path__",
    "__builtins__",
    "__annotations__",
    "__conditional_annotations__",
}
_RUN_IN_PLACE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>")  # a def usually runs later
_STAR_IMPORT = re.compile(r"^\s*from\s+\S+\s+import\s+\*", re.MULTILINE)


def free_names(code: str, label: str) -> set[str]:
    """The names that code needs from outside, built-in ones too; or `ValueError`, if it does not compile."""
    try:
        compiled = compile(code, label, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ValueError(
            f"{label} does not compile: {error.msg}, line {error.lineno}: {error.text or ''}".strip()
        ) from None
    scopes = [symtable.symtable(code, label, "exec")]
    used, defined = set(), set()
    for scope in scopes:
        scopes += scope.get_children()
        for symbol in scope.get_symbols():
            if scope is scopes[0] or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    defined.add(symbol.get_name())
                elif symbol.is_referenced():
                    used.add(symbol.get_name())
    return (used - defined) | (defined & _read_before_set(compiled, set()))


def _read_before_set(code: CodeType, assigned: set[str]) -> set[str]:
    """Such as `x` in `x = x / 2`. The symbol table knows no order, but bytecode is in the order of evaluation."""
    early = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL") and instruction.argval not in assigned:
            early.add(instruction.argval)
        elif instruction.opname == "STORE_GLOBAL" or (instruction.opname, code.co_name) == ("STORE_NAME", "<module>"):
            assigned.add(instruction.argval)
        elif isinstance(inner := instruction.argval, CodeType):
            read = _read_before_set(inner, assigned)
            if inner.co_name in _RUN_IN_PLACE:
                early |= read
    return early


def undefined_names(code: str, label: str) -> set[str]:
    names = free_names(code, label) - _ALWAYS_DEFINED
    return set() if _STAR_IMPORT.search(code) else names
