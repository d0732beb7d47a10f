"""Finding the program in a model's reply, and the names under which a program calls tools."""

from __future__ import annotations

import ast
import contextlib
import keyword
import re
import textwrap
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable

from planner_core.core.values import fingerprint
from planner_core.plan.reading import UnusableReply

OPENING, CLOSING = "<program>", "</program>"

_FENCED = re.compile(r"\s*```\w*[ \t]*\r?\n(.*?)\n\s*```\s*", re.DOTALL)
_TAGS = (
    re.compile(f"{OPENING}(?!`(?!``))"),
    re.compile(f"(?<!(?<!``)`){CLOSING}"),
)  # in backticks, one is only mentioned
_SECOND = re.compile(rf"^ *{OPENING}|^ *{CLOSING}|{CLOSING}\s*{OPENING}", re.MULTILINE)
_CALLED = re.compile(r"(?<![\w.])(\w+)\(")
_ANSWERS = re.compile(r"""(?<![\w`])answer\((f?["']|\w+[(\[]|\w\w+\)$)""")
_MAX_LINE = 5_000


def tagged(code: str) -> str:
    return f"{OPENING}\n{code}\n{CLOSING}"


def program_in(reply: str, callable_names: Iterable[str]) -> str | None:
    """The one tagged program in a reply, whatever words are around it. None means that the reply is an answer."""
    openings, closings = (list(tag.finditer(reply)) for tag in _TAGS)
    code = reply[openings[0].end() : closings[-1].start()] if openings and closings else ""
    if code and not _SECOND.search(code):
        return textwrap.dedent(_unfenced(code)).replace("\r\n", "\n").strip("\n")
    if openings or closings:
        raise UnusableReply(f"send one program, which starts with {OPENING} and ends with {CLOSING}")
    if _has_code(reply, {*callable_names, "answer"}):
        raise UnusableReply(f"to run that code, put it between {OPENING} and {CLOSING}; an answer is in words alone")
    return None


def _has_code(reply: str, names: set[str]) -> bool:
    """Whether a fenced block or a line of Python calls one of the names. A sentence that mentions a call is no code."""
    for place, part in enumerate(reply.split("```")):
        for line in part.split("\n"):
            if not names.isdisjoint(_CALLED.findall(line)) and (place % 2 or _is_python_call(line.strip(" \t\r`"))):
                return True
    return False


def _is_python_call(line: str) -> bool:
    if line.endswith(("(", "[", "{")) or _ANSWERS.search(line[:_MAX_LINE]):
        return True
    for text in (line, f"{line} pass", f"{line})", line.removeprefix("el") + " pass"):  # it may go on in the next line
        with (
            contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return any(isinstance(node, ast.Call) for node in ast.walk(ast.parse(text[:_MAX_LINE])))
    return False


def words_so_far(draft: str) -> str:
    """What can be streamed of a reply that may turn out to be a program."""
    start = draft.lstrip()
    return (
        ""
        if any(start[: len(mark)] == mark[: len(start)] for mark in (OPENING, "```"))
        else draft.partition(OPENING)[0]
    )


def _unfenced(text: str) -> str:
    match = _FENCED.fullmatch(text) if text.count("```") == 2 else None
    return match[1] if match else text


def identifiers(names: Iterable[str]) -> list[str]:
    """A distinct Python name for each, whatever their order. One that is fit already keeps itself.

    If `stock.get` and `stock-get` would both be `stock_get`, neither is: a saved program must not reach the other.
    """
    names = list(names)
    fitted = {name: _fitted(name) for name in names}
    wanted = Counter(fit for name, fit in fitted.items() if fit != name)
    found: dict[int, str] = {}
    for position, name in sorted(enumerate(names), key=lambda each: (fitted[each[1]] != each[1], each[1])):
        fit = fitted[name]
        fit += f"_{fingerprint(name)[:4]}" if fit != name and wanted[fit] > 1 else ""
        while fit in found.values():
            fit += "_"
        found[position] = fit
    return [found[position] for position in range(len(names))]


def _fitted(name: str) -> str:
    fit = "".join(char if f"_{char}".isidentifier() else "_" for char in unicodedata.normalize("NFKC", name))
    return f"_{fit}" if not fit.isidentifier() else f"{fit}_" if keyword.iskeyword(fit) else fit
