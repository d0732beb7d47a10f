"""From a file to passages, each of which knows its place in the file."""

import importlib.util
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

import chardet

from planner_core.context.files import decode, pdf_pages, read_bytes, tidy
from planner_core.core.errors import ConfigError, require

PASSAGE_CHARS = 800  # about what a small embedding model reads
_SPANNED_CHARS = 200

_MARKDOWN = (".md", ".markdown", ".mdx")
SUFFIXES = (".txt", ".text", ".rst", *_MARKDOWN, ".html", ".htm", ".pdf")


class Passage(NamedTuple):
    """Before lines are packed, each is a passage whose place is its number, or in a PDF that of its page."""

    place: str
    heading: str
    text: str


def read_document(path: Path) -> bytes:
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        raise ConfigError("It is not a text, Markdown, HTML or PDF file. Save it as one.")
    return read_bytes(path)


def read_passages(path: Path, encoding: str | None = None) -> list[Passage]:
    data, suffix = read_document(path), path.suffix.lower()
    if data and suffix == ".pdf":
        pages = enumerate((tidy(storable(page)).splitlines() for page in pdf_pages(data)), 1)
        lines = ([Passage(str(number), "", line) for line in page] for number, page in pages)
        if passages := [each for page in lines for each in _pack(page, "page")]:
            return passages
        raise ConfigError("It holds no text. If it is a scan, run it through OCR.")
    is_html = suffix.startswith(".htm")
    if is_html and (seen := chardet.detect(data, prefer_superset=True, compat_names=False))["mime_type"] == "text/html":
        encoding = encoding if str(seen["encoding"]).startswith("utf") else seen["encoding"]  # as the page declares
    text = tidy(storable(decode(data, path, encoding)))
    headings, heading = _headings(text) if suffix in _MARKDOWN and reads_headings() else {}, ""
    plain = (Passage(str(n + 1), heading := headings.get(n, heading), line) for n, line in enumerate(text.split("\n")))
    if passages := list(_pack(_Page(text).lines if is_html else plain)):
        return passages
    raise ConfigError("It is empty: it holds no text.")


def storable(text: str) -> str:
    """Text with no lone surrogate, which file names and PDFs can hold and databases cannot."""
    return text.encode(errors="backslashreplace").decode()


def reads_headings() -> bool:
    """Without the extra `markdown`, such a file is plain text, and is cited by line alone."""
    return importlib.util.find_spec("markdown_it") is not None


def _headings(text: str) -> dict[int, str]:
    """By the line on which each begins, from 0. The line that closes front matter is no underline."""
    front = text.count("\n", 0, text.find("\n---")) + 1 if text.startswith("---\n") and "\n---" in text else 0
    tokens = require("markdown_it", "markdown").MarkdownIt().disable("inline").parse(text)
    opened = ((mark.map[0], words) for mark, words in itertools.pairwise(tokens) if mark.type == "heading_open")
    return {line: words.content for line, words in opened if line >= front}


def _pack(lines: Iterable[Passage], unit: str = "line") -> Iterator[Passage]:
    """Fill each passage from under one heading, ending it at a blank line where there is one."""
    runs: list[list[Passage]] = []
    size, heading = 0, None
    for line in lines:
        is_long = len(line.text) > PASSAGE_CHARS
        for text in textwrap.wrap(line.text, PASSAGE_CHARS // 4) if is_long else [line.text.rstrip()]:
            if line.heading != heading or size + len(text) > (PASSAGE_CHARS if text else PASSAGE_CHARS // 2):
                runs.append([])
                size, heading = 0, line.heading
            runs[-1].append(line._replace(text=text))
            size += len(text) + 1
    for run in runs:
        if numbers := [line.place for line in run if line.text.strip()]:
            place = f"{unit} {numbers[0]}" if numbers[0] == numbers[-1] else f"{unit}s {numbers[0]}-{numbers[-1]}"
            yield Passage(place, run[0].heading[:200], "\n".join(line.text for line in run).strip())


class _Page(HTMLParser):
    """The text that a reader of a page sees, a block to a line."""

    _UNSEEN = ("script", "style", "template")
    _HEADINGS = ("title", "h1", "h2", "h3", "h4", "h5", "h6")
    _INLINE = ("a", "abbr", "b", "code", "em", "font", "i", "ins", "kbd", "mark", "strong", "u", "wbr")

    def __init__(self, html: str) -> None:
        super().__init__()
        self.lines: list[Passage] = []
        self._open = Counter[str]()
        self._pieces: list[str] = []  # of the block or the cell that is being read
        self._number = 0  # of the line on which the block's first word stands
        self._heading = self._between_digits = ""
        self._in_heading = False
        self._span: tuple[int, int] | None = None  # the rows and columns of the open cell
        self._row: list[tuple[str, int]] = []  # each column's text, and how many rows it covers from here
        self._above: list[tuple[str, int]] = []
        self.feed(html)
        self.close()
        self._end_block()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._open[tag] += 1
        if tag in ("td", "th"):
            self._end_cell()
            sizes = {name: min(int(size), 1000) for name, size in attrs if size and re.fullmatch("[0-9]{1,9}", size)}
            self._span = sizes.get("rowspan", 1) or 1000, sizes.get("colspan", 1)
        elif tag == "sup":
            self.handle_data("^")
        elif tag in ("sub", "span", "small"):  # H2O stays one word, and a price's cents stay apart
            self._between_digits = "_" if tag == "sub" else " "
        else:
            self._separate(tag, opens=True)
            self.handle_data(f"{alt} " if (alt := dict(attrs).get("alt")) else "")
        if "hidden" in dict(attrs):  # it is kept, as a page also hides the answers that a click unfolds
            self.handle_data("[hidden] ")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("sup", "sub", "span", "small"):
            self._between_digits = " "
        else:
            self._separate(tag, opens=False)
        self._open[tag] -= self._open[tag] > 0

    def handle_data(self, data: str) -> None:
        unseen = self._UNSEEN + ("title", "desc") * bool(self._open["svg"])
        if data and not any(self._open[tag] for tag in unseen):
            if data.strip() and not self._number:
                self._number = self.getpos()[0] + data.removesuffix(data.lstrip()).count("\n")
            is_joined = self._pieces and self._pieces[-1][-1].isdigit() and data[0].isdigit()
            self._pieces.append(self._between_digits + data if is_joined else data)
            self._between_digits = ""

    def _separate(self, tag: str, *, opens: bool) -> None:
        """End the line at a block's edge, but keep a heading, a row or a drawing on one line."""
        if tag in self._HEADINGS and not self._open["svg"]:
            self._end_block(is_heading=not opens)
            self._in_heading = opens
        elif tag in ("tr", "table", "thead", "tbody"):
            self._end_block()
            self._above, self._in_heading = self._above if tag == "tr" else [], False
        elif tag in ("del", "s", "strike"):
            self.handle_data(" [deleted: " if opens else "] ")
        elif tag not in self._INLINE and (self._in_heading or self._span or self._open["svg"]):
            self.handle_data(" ")
        elif tag not in self._INLINE:
            self._end_block()

    def _end_cell(self) -> None:
        """A cell is repeated in each row that it spans, and padded to its columns, so that the others keep theirs."""
        if self._span:
            (rows, columns), self._span = self._span, None
            self._row += [("".join(self._pieces), rows), *[("", rows)] * (columns - 1)]
            self._pieces = []
        for text, rows in itertools.takewhile(lambda cell: cell[1] > 1, self._above[len(self._row) :]):
            self._row.append((text[:_SPANNED_CHARS], rows - 1))

    def _end_block(self, *, is_heading: bool = False) -> None:
        if self._span:
            self._end_cell()
            self._pieces, self._above, self._row = [" | ".join(text for text, _ in self._row)], self._row, []
        if (text := " ".join("".join(self._pieces).split())).strip("| "):
            self._heading = text if is_heading else self._heading
            self.lines.append(Passage(str(self._number or self.getpos()[0]), self._heading, text))
        self._pieces, self._number = [], 0
