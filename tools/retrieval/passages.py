"""From a file to passages, each of which knows its place in the file."""

from __future__ import annotations

import codecs
import contextlib
import importlib.util
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

from planner_core.context.files import decode, pdf_pages, read_bytes, read_text, tidy
from planner_core.core.errors import ConfigError, require

PASSAGE_CHARS = 800  # about what a small embedding model reads
_SPANNED_CHARS = 200

_MARKDOWN = (".md", ".markdown", ".mdx")
_CHARSET = re.compile(rb"""<meta\s[^<>]*?charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
# Pages that declare these are written in their supersets, and browsers read them so.
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}


class Passage(NamedTuple):
    place: str
    heading: str
    text: str


class _Line(NamedTuple):
    """`number` is that of the line, or in a PDF of the page."""

    number: int
    heading: str
    text: str


def read_passages(path: Path, encoding: str | None = None) -> list[Passage]:
    if path.stat().st_size and (passages := list(READERS[path.suffix.lower()](path, encoding))):
        return passages
    if path.suffix.lower() == ".pdf" and path.stat().st_size:
        raise ConfigError("It holds no text. If it is a scan, run it through OCR.")
    raise ConfigError("It is empty: it holds no text.")


def storable(text: str) -> str:
    """Text with no lone surrogate, which file names and PDFs can hold and databases cannot."""
    return text.encode(errors="backslashreplace").decode()


def reads_headings() -> bool:
    """Without the extra `markdown`, such a file is plain text, and is cited by line alone."""
    return importlib.util.find_spec("markdown_it") is not None


def _plain(path: Path, encoding: str | None) -> Iterator[Passage]:
    text = read_text(path, encoding=encoding)
    headings = _headings(text) if path.suffix.lower() in _MARKDOWN and reads_headings() else {}
    heading = ""
    return _pack([_Line(n + 1, heading := headings.get(n, heading), line) for n, line in enumerate(text.split("\n"))])


def _headings(text: str) -> dict[int, str]:
    """By the line on which each begins, from 0. The line that closes front matter is no underline."""
    front = text.count("\n", 0, text.find("\n---")) + 1 if text.startswith("---\n") and "\n---" in text else 0
    tokens = require("markdown_it", "markdown").MarkdownIt().disable("inline").parse(text)
    opened = ((mark.map[0], words) for mark, words in itertools.pairwise(tokens) if mark.type == "heading_open")
    return {line: words.content for line, words in opened if line >= front}


def _html(path: Path, encoding: str | None) -> Iterator[Passage]:
    data, page = read_bytes(path), _Page()
    page.feed(tidy(storable(decode(data, path, _declared_charset(data) or encoding))))
    page.close()
    page.end_block()
    return _pack(page.lines)


def _declared_charset(data: bytes) -> str | None:
    """None for Unicode, which shows itself, and for a name that nobody knows."""
    if declared := _CHARSET.search(data[:4096]):
        with contextlib.suppress(LookupError):
            name = codecs.lookup(declared[1].decode()).name
            return None if name.startswith("utf") else _SUPERSETS.get(name, name)
    return None


def _pdf(path: Path, encoding: str | None) -> Iterator[Passage]:
    for number, page in enumerate(pdf_pages(read_bytes(path)), 1):
        yield from _pack((_Line(number, "", text) for text in tidy(storable(page)).splitlines()), "page")


READERS: dict[str, Callable[[Path, str | None], Iterator[Passage]]] = {
    **dict.fromkeys((".txt", ".text", ".rst", *_MARKDOWN), _plain),
    **dict.fromkeys((".html", ".htm"), _html),
    ".pdf": _pdf,
}


def _pack(lines: Iterable[_Line], unit: str = "line") -> Iterator[Passage]:
    """Fill each passage from under one heading, ending it at a blank line where there is one."""
    for heading, section in itertools.groupby(lines, lambda line: line.heading):
        for run in _runs(section):
            if numbers := [line.number for line in run if line.text.strip()]:
                first, last = numbers[0], numbers[-1]
                place = f"{unit} {first}" if first == last else f"{unit}s {first}-{last}"
                yield Passage(place, heading[:200], "\n".join(line.text for line in run).strip())


def _runs(lines: Iterable[_Line]) -> Iterator[list[_Line]]:
    run: list[_Line] = []
    size = 0
    for line in lines:
        is_long = len(line.text) > PASSAGE_CHARS
        for text in textwrap.wrap(line.text, PASSAGE_CHARS // 4) if is_long else [line.text.rstrip()]:
            if size + len(text) > PASSAGE_CHARS or (not text and size > PASSAGE_CHARS // 2):
                yield run
                run, size = [], 0
            run.append(line._replace(text=text))
            size += len(text) + 1
    yield run


class _Page(HTMLParser):
    """The text that a reader of a page sees, a block to a line."""

    _UNSEEN = ("script", "style", "template")
    _HEADINGS = ("title", "h1", "h2", "h3", "h4", "h5", "h6")
    _INLINE = ("a", "abbr", "b", "code", "em", "i", "kbd", "mark", "small", "span", "strong", "u", "wbr")

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[_Line] = []
        self._block: list[tuple[int, str]] = []
        self._heading = ""
        self._between_digits = ""
        self._in_heading = self._in_row = False
        self._unseen = self._drawings = self._column = self._cell = 0
        self._spans: dict[int, tuple[int, str]] = {}  # by column: how many more rows a cell covers, and its text
        self._span = (1, 1)  # the rows and columns of the open cell, which begins at piece `_cell` of the block

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._drawings += tag == "svg"
        self._unseen += self._hides(tag)
        if tag in ("td", "th"):
            self._end_cell()
            self._next_column()
            sizes = {name: min(int(size), 1000) for name, size in attrs if size and re.fullmatch("[0-9]{1,9}", size)}
            self._cell, self._span = len(self._block), (sizes.get("rowspan", 1) or 1000, sizes.get("colspan", 1))
        elif tag == "sup":
            self.handle_data("^")
        elif tag == "sub":
            self._between_digits = "_"  # H2O stays one word
        else:
            self._separate(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        if tag in ("sup", "sub"):
            self._between_digits = " "
        elif tag not in ("td", "th"):
            self._separate(tag, opens=False)
        self._unseen -= self._hides(tag) and self._unseen > 0
        self._drawings -= tag == "svg" and self._drawings > 0

    def handle_data(self, data: str) -> None:
        if data and not self._unseen:
            if self._block and self._block[-1][1][-1].isdigit() and data[0].isdigit():
                data = self._between_digits + data
            self._between_digits = ""
            self._block.append((self.getpos()[0], data))

    def _next_column(self, text: str = "") -> None:
        self.handle_data((" | " if self._in_row else "") + text)
        self._in_row, self._column = True, self._column + 1

    def _end_cell(self) -> None:
        """A cell is repeated in each row that it spans, and padded to its columns, so that the others keep theirs."""
        (rows, columns), self._span = self._span, (1, 1)
        text = "".join(data for _, data in self._block[self._cell :])[:_SPANNED_CHARS]
        for offset in range(columns):
            if offset:
                self._next_column()
            if rows > 1:
                self._spans[self._column - 1] = (rows - 1, "" if offset else text)
        while self._column in self._spans:
            rows, text = self._spans.pop(self._column)
            if rows > 1:
                self._spans[self._column] = (rows - 1, text)
            self._next_column(text)

    def _hides(self, tag: str) -> bool:
        return tag in self._UNSEEN or (self._drawings > 0 and tag in ("title", "desc"))

    def _separate(self, tag: str, *, opens: bool) -> None:
        """End the line at a block's edge, but keep a heading, a row or a drawing on one line."""
        if tag in self._HEADINGS and not self._drawings:
            self.end_block(is_heading=not opens)
            self._in_heading, self._in_row = opens, False
        elif tag in ("tr", "table", "thead", "tbody"):
            if self._in_row:
                self._end_cell()
            self.end_block()
            self._spans, self._column = self._spans if tag == "tr" else {}, 0
            self._in_heading = self._in_row = False
        elif tag not in self._INLINE:
            if self._in_heading or self._in_row or self._drawings:
                self.handle_data(" ")
            else:
                self.end_block()

    def end_block(self, *, is_heading: bool = False) -> None:
        text = " ".join("".join(data for _, data in self._block).split())
        if text.strip("| "):
            self._heading = text if is_heading else self._heading
            number, data = next(piece for piece in self._block if piece[1].strip())
            blank_lines = data.removesuffix(data.lstrip()).count("\n")
            self.lines.append(_Line(number + blank_lines, self._heading, text))
        self._block.clear()
