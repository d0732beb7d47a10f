"""Showing the first difference between what was recorded and what the code asks for now."""

from __future__ import annotations

import json
from itertools import zip_longest

from planner_core.core.errors import ReplayError
from planner_core.core.values import Json, Object
from planner_core.version import __version__

_CONTEXT = 80


def expect(key: str, what: str, recorded: Json, now: Json) -> None:
    old, new = (json.dumps(value, sort_keys=True, ensure_ascii=False) for value in (recorded, now))
    if old != new:
        first = next(index for index, (a, b) in enumerate(zip_longest(old, new)) if a != b)
        window = slice(max(0, first - _CONTEXT), first + _CONTEXT)
        raise ReplayError(
            f"At '{key}', there is a difference in {what}.\n  recorded: {old[window]}\n  now:      {new[window]}\n"
            "Use the code that began the turn, or cancel() the turn if it is unfinished."
        )


def expect_options(version: str, key: str, recorded: Object, now: Object) -> None:
    """The library's own defaults, like its wording, count only against the version that wrote the journal."""
    is_default = version != __version__ and (recorded.get("approval"), now.get("approval")) == ("never", "unplanned")
    expect(key, "the options", recorded, now | {"approval": "never"} if is_default else now)
