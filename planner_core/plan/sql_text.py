"""Putting values into SQL and arithmetic, so that they are never syntax. Quotes are standard SQL's, and SQLite's."""

from __future__ import annotations

import re

from planner_core.core.errors import StepError
from planner_core.core.values import Json, as_text, dumps, shorten

# After a word, or before a string, a bracket opens an array and not a name.
_OPENING = re.compile(r"""['"`]|--|/\*|(?<![\w\])])\[(?!\s*')""")
_CLOSING = {"--": "\n", "/*": "*/", "[": "]"}
_ENDS_A_COMMENT = {"\n": re.compile(r"[\r\n]"), "*/": re.compile(r"(?<=\*)(?=/)|(?<=/)(?=\*)|^(?=[*/])|(?<=[*/])$")}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_NUMBERS = re.compile(r"\[[-0-9.,\s]*\]")
_POWER = re.compile(r"\s*(\*\*|\^)")


class SqlText:
    """Is given a query piece by piece, and knows at each point what would close the open quote or comment."""

    def __init__(self) -> None:
        self._closing: str | None = None
        self._last = ""

    def written(self, text: str) -> str:
        """SQL, which stays as it is. A doubled quote closes a string and opens it again, so it needs no rule."""
        position = 0
        while True:
            if self._closing:
                if (end := text.find(self._closing, position)) < 0:
                    break
                position, self._closing = end + len(self._closing), None
            elif opening := _OPENING.search(text, position):
                position, self._closing = opening.end(), _CLOSING.get(opening[0], opening[0])
            else:
                break
        self._last = text[-1:] or self._last
        return text

    def filled(self, value: Json, text: str) -> str:
        """A reference's value, whose text is given too, as it must be written here."""
        if self._closing is None:
            text = _literal(value)
            return self.written(f" {text}" if self._last == text[:1] == "-" else text)  # 1--5 would be a comment
        if self._closing in _ENDS_A_COMMENT:
            return _ENDS_A_COMMENT[self._closing].sub(" ", text)
        if self._closing == "]" and "]" in text:
            raise StepError('A name in [brackets] cannot hold "]". Put the reference between double quotes.')
        return text.replace(self._closing, self._closing * 2)


def _literal(value: Json) -> str:
    """A list, or a query's one column, gives its values with commas between them, as `IN (...)` takes them."""
    if isinstance(value, list):
        return ", ".join(map(_literal, value))
    if isinstance(value, dict):
        if len(value) != 1:
            raise StepError(f"{shorten(value, 80)} is not one value for SQL. Refer to one of its fields.")
        return _literal(next(iter(value.values())))
    if isinstance(value, str) and not _NUMBER.fullmatch(value.strip()):
        return "'" + value.replace("'", "''") + "'"
    return as_text(value).strip()


def operand(value: Json, text: str, rest: str) -> str:
    """A value as one operand of arithmetic that goes on with `rest`."""
    if isinstance(value, str) and not (_NUMBER.fullmatch(text.strip()) or _NUMBERS.fullmatch(text.strip())):
        return dumps(value)
    return f"({text})" if text.lstrip().startswith("-") and _POWER.match(rest) else text
