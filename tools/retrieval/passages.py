"""From a file to passages, each of which knows its place in the file."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

from planner_core.errors import ConfigError, require
from planner_core.files import read_text

PASSAGE_CHARS = 800  # about what a small embedding model reads

_HEADING = re.compile(r" {0,3}#{1,6}[ \t]+(.*)")
_UNDERLINE = re.compile(r"(?:={3,}|-{3,})\s*")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")


class Passage(NamedTuple):
    place: str
    heading: str
    text: str


class _Line(NamedTuple):
    """`number` is that of the line, or in a PDF of the page."""

    number: int
    heading: str
    text: str


def read_passages(path: Path) -> list[Passage]:
    if passages := list(READERS[path.suffix.lower()](path)):
        return passages
    raise ConfigError("It holds no text. If it is a scan, run it through OCR.")


def storable(text: str) -> str:
    """Text with no lone surrogate, which file names and PDFs can hold and databases cannot."""
    return text.encode(errors="backslashreplace").decode()


def _plain(path: Path) -> Iterator[Passage]:
    return _pack(_Line(number, "", text) for number, text in enumerate(read_text(path).split("\n"), 1))


def _markdown(path: Path) -> Iterator[Passage]:
    texts = read_text(path).split("\n")
    lines, heading, fence = [], "", ""
    for number, (before, text, after) in enumerate(zip(["", *texts], texts, [*texts[1:], ""], strict=False), 1):
        marks = _FENCE.match(text)
        if fence:
            fence = "" if marks and marks[1].startswith(fence) else fence
        elif marks:
            fence = marks[1]
        elif found := _HEADING.match(text):
            heading = found[1].strip().rstrip("#").strip() if " #" in found[1] else found[1].strip()
        elif text.strip() and not before.strip() and _UNDERLINE.fullmatch(after):
            heading = text.strip()
        lines.append(_Line(number, heading, text))
    return _pack(lines)


def _html(path: Path) -> Iterator[Passage]:
    page = _Page()
    page.feed(read_text(path))
    page.close()
    page.end_block()
    return _pack(page.lines)


def _pdf(path: Path) -> Iterator[Passage]:
    pages = [storable(page.extract_text()) for page in require("pypdf", "pdf").PdfReader(path).pages]
    for number, page in enumerate(pages, 1):
        yield from _pack((_Line(number, "", text) for text in page.splitlines()), "page")


READERS: dict[str, Callable[[Path], Iterator[Passage]]] = {
    **dict.fromkeys((".txt", ".text", ".rst"), _plain),
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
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
    _INLINE = ("a", "abbr", "b", "code", "em", "i", "kbd", "mark", "small", "span", "strong", "sub", "sup", "u", "wbr")

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[_Line] = []
        self._block: list[tuple[int, str]] = []
        self._heading = ""
        self._unseen = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._unseen += tag in self._UNSEEN
        if tag in ("td", "th"):
            self.handle_data(" | " if any(text.strip() for _, text in self._block) else "")
        elif tag not in self._INLINE:
            self.end_block()

    def handle_endtag(self, tag: str) -> None:
        self._unseen -= tag in self._UNSEEN and self._unseen > 0
        if tag not in (*self._INLINE, "td", "th"):
            self.end_block(is_heading=tag in self._HEADINGS)

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._block.append((self.getpos()[0], data))

    def end_block(self, *, is_heading: bool = False) -> None:
        if text := " ".join("".join(data for _, data in self._block).split()):
            self._heading = text if is_heading else self._heading
            number, data = next(piece for piece in self._block if piece[1].strip())
            blank_lines = data.removesuffix(data.lstrip()).count("\n")
            self.lines.append(_Line(number + blank_lines, self._heading, text))
        self._block.clear()
