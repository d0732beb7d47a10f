"""A terminal, which would obey control codes in the text of a user, a model or a tool."""

from __future__ import annotations

import json
import re
import sys

from planner_core.core.errors import ApprovalError, PlannerError, ThreadAccessError, ThreadBusyError, describe
from planner_core.core.values import to_value

_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029"  # control codes, but for tab and newline
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # marks that reorder text
    r"\ud800-\udfff\U000e0000-\U000e007f]"  # lone surrogates, and invisible tags
)
# The library names its options as Python spells them.
_FLAGS = {
    r"decimal='\.' or ',' \(--decimal\)": "--decimal . or --decimal ,",
    r"day_first=True(?: or False \(--dates dmy or mdy\))?": "--dates dmy or mdy",
    r"totals=True": "--totals",
    r"totals=False": "--no-totals",
    r"\b(decimal|header)=('.'|\d+)": r"--\1 \2",
    r"\b(decimal|encoding|header|totals)=(?=\W|$)": r"--\1",
    r"with table=": "with @FILE#TABLE",
    r"`keys`": "--key-store",
    r"`key`": "PLANNER_ENCRYPTION_KEY",
    r"Open it as EncryptedStore.*": "Set PLANNER_ENCRYPTION_KEY, and pass --key-store URL.",
    r" If nothing else is running it, call .*": "",
}
_CURES: dict[type, str] = {
    ThreadAccessError: " Pass --user OWNER; `planner threads` lists the owners.",
    ApprovalError: " With no decision, `planner resume {thread}` shows where the turn stands.",
    ThreadBusyError: " If nothing is running it, finish it with `planner resume {thread}`, or add --cancel.",
}


def with_flags(message: str) -> str:
    for keyword, flag in _FLAGS.items():
        message = re.sub(keyword, flag, message)
    return message


def plain(text: str) -> str:
    """Text in which anything that a terminal would act on is shown as an escape. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int | None = None) -> str:
    """`plain`, on a single line, and cut to `width` if one is given."""
    if width is not None and len(text) > width:
        text = text[: width - 3] + "..."
    return plain(re.sub(r"(?:\r?\n|\t)+", " ", text))


def show(text: str = "", end: str = "\n") -> None:
    """Write a result to stdout."""
    print(plain(text), end=end, flush=True)


def note(text: str = "", end: str = "\n") -> None:
    """Write progress, a question or an error to stderr."""
    print(plain(text), end=end, file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(one_line(f"Warning: {with_flags(text)}"))


def complain(error: Exception, thread: str | None = None) -> None:
    cause = with_flags(str(error)) if isinstance(error, PlannerError) else describe(error)
    note(one_line(f"planner: {cause}{_CURES.get(type(error), '').format(thread=thread or 'THREAD')}"))


def read_line(prompt: str) -> str | None:
    """A line from stdin, or None at its end. On a terminal, it can be edited if `readline` has been imported."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):  # `input` would write the prompt to stdout
        note(prompt, end="")
        prompt = ""
    try:
        line = input(prompt).strip()
    except EOFError:
        note()
        return None
    if not sys.stdin.isatty():
        note(line)
    return line


def show_json(value: object) -> None:
    show(json.dumps(to_value(value), indent=2))
