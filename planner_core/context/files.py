"""Reading text, JSON and PDF files as people save them."""

import json
import os
import re
import threading
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import EllipsisType
from typing import TypeAlias

from planner_core.core.errors import ConfigError, require
from planner_core.core.values import Json, Object, to_value

FilePath: TypeAlias = str | os.PathLike[str]
Encoding: TypeAlias = str | EllipsisType | None  # `...` where the user has no option with which to name one

MAX_FILE_BYTES = 100_000_000

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5", "cp932", "cp949"]
_ENCODINGS += ["mac-roman", "cp850", *(f"cp{page}" for page in range(1250, 1257))]
_PDF_LOCK = threading.Lock()  # PDFium serves one thread at a time


def read_text(path: FilePath, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A file that a person saved, with plain line ends and composed accents."""
    return tidy(decode(read_bytes(path, max_bytes), path))


def read_exact(path: FilePath) -> str:
    """A file that a program wrote, in which every character counts. Only a leading BOM and line ends are forgiven."""
    return decode(read_bytes(path), path)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))  # joined files leave their marks inside


def decode(data: bytes, path: FilePath, encoding: Encoding = ..., warn: Callable[[str], object] = warnings.warn) -> str:
    """A file's text with plain line ends. `encoding` is for a file that is not Unicode; `warn` is told of a guess."""
    import chardet

    fits = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    # Windows-1252 is by far the commonest, and a short table has too few words to show it, so it has a head start.
    found = max(
        fits, key=lambda fit: fit["confidence"] * 3 + 0.01 if fit["encoding"] == "cp1252" else fit["confidence"]
    )
    if not found["encoding"] and found["mime_type"] != "application/octet-stream":
        raise ConfigError(f"'{path}' is not plain text, but {found['mime_type']}. Export it as CSV, JSON or text.")
    used = (found["encoding"] or "UTF-8").replace("cp125", "Windows-125")
    cure = "it as UTF-8" if encoding is ... else "it as UTF-8, or name it with encoding="
    if isinstance(encoding, str) and (data.isascii() or not used.startswith("utf")):
        used = encoding
    elif not (data.isascii() or used.lower().startswith("utf")):
        warn(f"'{path}' is not UTF-8, and was read as {used}. If letters look wrong, save {cure}")
    try:
        b"text".decode(encoding if isinstance(encoding, str) else used, "replace")  # a wrong name fails for any file
        text = data.decode(used).lstrip("\ufeff").rstrip("\x1a\0")  # DOS's end of file, and padding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"'{path}' is not text in the encoding '{used}' (line {line}). Save {cure}.") from None
    except LookupError:
        raise ConfigError(f"There is no encoding {encoding!r:.80}. Give a name such as 'cp1250'.") from None
    if "\0" in text:
        raise ConfigError(f"'{path}' is not text: it holds NUL bytes. Export it as CSV, JSON or text.")
    return re.sub(r"\r\r?\n|\r", "\n", text)


def pdf_pages(data: bytes) -> list[str]:
    """The text of each page. A word that is broken over two lines is joined, and keeps its hyphen."""
    with _PDF_LOCK, require("pypdfium2", "pdf").PdfDocument(data) as document:
        texts = [page.get_textpage().get_text_bounded() for page in document]
    return [text.replace("\x02", "-").replace("\r\n", "\n") for text in texts]


def read_bytes(path: FilePath, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    if len(data := read_start(path, max_bytes + 1)) > max_bytes:
        raise ConfigError(f"'{path}' is larger than the limit of {max_bytes / 1e6:g} MB. Give a part of it.")
    return data


def read_start(path: FilePath, most: int) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(most)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read '{path!s:.300}': {cause}. Give the path of a file.") from None


def parse_json(text: str, path: FilePath, first_line: int = 1) -> Json:
    """The value of JSON text from a file, or a `ConfigError` that names the fault."""
    try:
        return to_value(json.loads(text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        found = f"at {rest[:20]!r}" if (rest := text[error.pos :].strip()) else "at the end"
        cause = error.msg.removesuffix(" at")
        fault = f" at line {error.lineno + first_line - 1}, column {error.colno}: {cause} {found}"
    except (ValueError, RecursionError) as error:
        fault = ": it is nested too deeply" if isinstance(error, RecursionError) else f": {error}"
    cure = "JSON has straight double quotes, and no comments, code fence or comma before a closing bracket"
    raise ConfigError(f"'{path}' is not valid JSON{fault}. Correct it: {cure}.")


def _without_repeats(pairs: list[tuple[str, Json]]) -> Object:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r:.80} is given twice")
    return value
