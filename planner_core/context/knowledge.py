"""The knowledge base as text for a prompt. The same content always gives the same text, so providers can cache it."""

import os

from planner_core.context.files import FilePath, parse_json, read_text
from planner_core.core.errors import ConfigError
from planner_core.core.values import as_text, to_value

MAX_KNOWLEDGE = 10_000_000  # bytes of a file, or characters: more than any model's context holds


def knowledge_text(kb_path: FilePath | None, knowledge: object) -> str:
    saved = ""
    if kb_path is not None and kb_path != "":
        if not (saved := read_text(kb_path, MAX_KNOWLEDGE)).strip():
            raise ConfigError(f"The knowledge base '{kb_path}' is empty. Fill it, or leave it out.")
        saved = as_text(parse_json(saved, kb_path)) if os.fspath(kb_path).lower().endswith(".json") else saved.strip()
    if isinstance(knowledge, os.PathLike):
        raise ConfigError(f"knowledge takes data or text. To read a file, pass kb_path='{knowledge}'.")
    try:
        given = "" if knowledge is None else as_text(to_value(knowledge))
    except ValueError as error:
        raise ConfigError(f"knowledge cannot be used: {error}. Pass plain data or text.") from None
    if len(given) > MAX_KNOWLEDGE:
        raise ConfigError(f"knowledge is longer than {MAX_KNOWLEDGE:,} characters. Offer it through a tool instead.")
    return f"{saved}\n\n{given}".strip()
