"""Reading a text file as people save it."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from planner_core.errors import ConfigError


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        data = Path(path).read_bytes()
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read '{path}': {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"'{path}' is not Unicode text (byte {error.start}). Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
