"""Tables as Markdown, and the folder in which a role leaves its files."""

import os
import re
import tempfile
from pathlib import Path

from planner_core.context.files import FilePath
from planner_core.core.errors import ConfigError
from planner_core.core.values import Json, Object, as_text, fingerprint

_MARKUP = re.compile(r"[\\|`*<\[]")


def format_table(rows: list[Object], decimals: int | None = None) -> str:
    """Rows as a Markdown table. With `decimals`, fractions are rounded."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if not columns:
        raise ValueError("There are no rows.")

    def cell(value: Json) -> str:
        if isinstance(value, float) and decimals is not None:
            return f"{value:,.{decimals}f}"
        return "" if value is None else _MARKUP.sub(r"\\\g<0>", " ".join(as_text(value).split()))

    rule = ["---:" if all(isinstance(row.get(name), int | float | None) for row in rows) else "---" for name in columns]
    lines = [map(cell, columns), rule, *([cell(row.get(name)) for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Folder:
    """A file's name holds a hash of its content, so saving is safe to repeat and never replaces other work."""

    def __init__(self, path: FilePath) -> None:
        self._path = Path(path).expanduser().absolute()
        if self._path.exists() and not self._path.is_dir():
            raise ConfigError(f"'{path}' is a file. Pass a folder for the role's output.")

    def save(self, title: str, content: Json, files: dict[str, bytes]) -> dict[str, str]:
        """Write the renderings of some content, given by suffix, and return their paths."""
        stem = "-".join([*re.findall(r"\w+", title[:50].lower()), fingerprint(content)[:10]])
        self._path.mkdir(parents=True, exist_ok=True)
        paths = {suffix: str(self._path / f"{stem}.{suffix}") for suffix in files}
        for suffix, data in files.items():
            with tempfile.NamedTemporaryFile(dir=self._path, prefix=".", delete=False) as draft:  # its owner's alone
                draft.write(data)
            os.replace(draft.name, paths[suffix])
        return paths

    def save_report(self, title: str, markdown: str) -> str:
        """Save the finished report, and return its path."""
        return self.save(title, markdown, {"md": markdown.encode(errors="replace")})["md"]
