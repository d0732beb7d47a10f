"""The folder in which a role leaves its files."""

import os
import re
import tempfile
from pathlib import Path

from planner_core.context.files import FilePath
from planner_core.core.values import Json, fingerprint


def save(folder: FilePath, title: str, content: Json, files: dict[str, bytes]) -> dict[str, str]:
    """Write the renderings of some content, given by suffix, and return their paths.

    A file's name holds a hash of its content, so saving is safe to repeat and never replaces other work.
    """
    stem = "-".join([*re.findall(r"\w+", title[:50].lower()), fingerprint(content)[:10]])
    (place := Path(folder).expanduser().absolute()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=place, prefix=".") as drafts:  # a file gets its name only once it is whole
        for suffix, data in files.items():
            with tempfile.NamedTemporaryFile(dir=drafts, delete=False) as draft:  # its owner's alone
                draft.write(data)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, place / f"{stem}.{suffix}")
    return {suffix: str(place / f"{stem}.{suffix}") for suffix in files}


def save_report(folder: FilePath, title: str, markdown: str) -> str:
    """Save the finished report, and return its path."""
    return save(folder, title, markdown, {"md": markdown.encode(errors="replace")})["md"]
