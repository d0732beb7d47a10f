"""Text for a person to approve, in which nothing can hide or pass for something else."""

from __future__ import annotations

import re

# Printable by Python's reckoning, but drawn as nothing: fillers, and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_UNUSUAL = re.compile(r"[^ -~\n\t]")


def visible(text: str) -> str:
    """Control, direction and other invisible characters as escapes. Line breaks and tabs stay."""
    return _UNUSUAL.sub(_shown, text)


def _shown(found: re.Match[str]) -> str:
    char = found[0]
    return char if char.isprintable() and not _BLANK.match(char) else ascii(char)[1:-1]
