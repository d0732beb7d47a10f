"""What can be known of Python code without running it."""

from __future__ import annotations

import builtins
import re
import symtable

_ALWAYS_DEFINED = {
    *dir(builtins),
    "__file__",
    "__path__",
    "__builtins__",
    "__annotations__",
    "__conditional_annotations__",
}
_STAR_IMPORT = re.compile(r"^\s*from\s+\S+\s+import\s+\*", re.MULTILINE)


def free_names(code: str, label: str) -> set[str]:
    """The names that code uses and does not define, built-in ones too; or `ValueError`, if it does not compile."""
    try:
        compile(code, label, "exec", dont_inherit=True)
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
    return used - defined


def undefined_names(code: str, label: str) -> set[str]:
    names = free_names(code, label) - _ALWAYS_DEFINED
    return set() if _STAR_IMPORT.search(code) else names
