"""The knowledge base as text for a prompt."""

from __future__ import annotations

import json
import os

from planner_core.errors import ConfigError
from planner_core.files import read_text
from planner_core.values import as_text, to_value


def knowledge_text(kb_path: str | os.PathLike[str] | None, knowledge: object) -> str:
    parts = [] if kb_path is None else [_read(kb_path)]
    if knowledge is not None:
        parts.append(as_text(to_value(knowledge)))
    return "\n\n".join(parts).strip()


def _read(path: str | os.PathLike[str]) -> str:
    text = read_text(path)
    if not os.fspath(path).lower().endswith(".json"):
        return text
    try:
        return as_text(to_value(json.loads(text)))
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"'{path}' is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. Correct the file."
        ) from None
