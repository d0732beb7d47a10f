"""Keeping an index in step with a folder, and searching it."""

import hashlib
import os
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from planner_core.context.rag import RAGSettings
from planner_core.core.errors import ConfigError, describe
from planner_core.core.signatures import ToolContext
from planner_core.core.tool import Tool
from planner_core.core.values import Data, sha256
from planner_core.tools.retrieval.passages import SUFFIXES, read_document, read_passages, reads_headings, storable
from planner_core.tools.retrieval.stores import VectorIndex, WordIndex

_OTHER_DOCUMENTS = (".doc", ".docx", ".epub", ".odt", ".ppt", ".pptx", ".rtf", ".xls", ".xlsx")
_READING = 5  # raise it when files are read or indexed in a new way, so that stored indexes catch up


class Changes(Data):
    """What a refresh did, by file name. `unreadable` gives the reason for each."""

    indexed: list[str]
    removed: list[str]
    unreadable: dict[str, str]


class Hit(Data):
    source: str
    text: str


class Found(Data):
    passages: list[Hit]
    unreadable: dict[str, str]


class DocumentIndex:
    """The documents of a folder. Nothing is read before the first search, and each search sees the folder as it is."""

    def __init__(self, settings: RAGSettings) -> None:
        if not isinstance(settings, RAGSettings):
            raise ConfigError(f"Expected RAGSettings(source_path=...), got {settings!r:.80}.")
        self.settings = settings
        self._source = Path(settings.source_path).expanduser().absolute()
        place = settings.chroma_db_path or settings.index_path
        self._place = Path(place).expanduser().absolute() if place else None
        self._lock = threading.RLock()

    def search(self, query: str) -> Found:
        """Search the documents. Gives the best passages, each with the source to cite."""
        with self._lock:
            unreadable = self.refresh().unreadable
            hits = self._index.search(storable(query), self.settings.top_k)
        passages = [
            Hit(source=f"{file}, {place} ({heading})" if heading else f"{file}, {place}", text=text)
            for file, (place, heading, text) in hits
        ]
        return Found(passages=passages, unreadable=unreadable)

    def as_tool(self, name: str = "search_documents", description: str | None = None) -> Tool:
        def search(query: str, context: ToolContext[Any] | None = None) -> Found:
            found = self.search(query)
            for file, reason in found.unreadable.items():
                if context:
                    context.warnings.append(f"{file!r} is left out of the search. {reason}")
            return found

        about, trusted = self.search.__doc__ if description is None else description, self.settings.trusted
        is_local = self.settings.embedder is None  # the caller's embedder may send the query elsewhere
        return Tool(name, about, function=search, read_only=True, trusted=trusted, accepts_untrusted=is_local)

    def refresh(self) -> Changes:
        """Index the files whose content is new, and drop those that are gone or can no longer be read."""
        if not self._source.exists():
            raise ConfigError(f"There is no folder '{self._source}'. Check RAGSettings.source_path.")
        with self._lock:
            if self._place and not self._place.exists():  # it was deleted, so it is built again
                vars(self).pop("_index", None)
            unreadable, known = dict[str, str](), self._index.versions()
            reading, current, fresh = f"{_READING} {self.settings.encoding} {reads_headings()}", {}, {}
            for name, path in self._files(unreadable):
                try:  # only its content tells whether a file has changed: its times can be coarse, or a copy's
                    version = f"{hashlib.sha256(read_document(path)).hexdigest()} {reading}"
                    if known.get(name) != version:
                        fresh[name] = read_passages(path, self.settings.encoding)
                    current[name] = version
                except Exception as error:  # a damaged PDF can raise anything
                    reason = str(error) if isinstance(error, ConfigError) else describe(error)
                    unreadable[name] = storable(reason.replace(str(path), name))
            if stale := [name for name in known if known[name] != current.get(name)]:
                self._index.remove(stale)
            for name, passages in fresh.items():
                self._index.add(name, current[name], passages)
        return Changes(indexed=list(fresh), removed=sorted(known.keys() - current), unreadable=unreadable)

    @cached_property
    def _index(self) -> WordIndex:
        name = f"documents_{sha256(storable(str(self._source.resolve())))[:16]}"
        if self._place and self.settings.chroma_db_path:
            return VectorIndex(self._place, name, self.settings.embedder)
        return WordIndex(self._place, name)

    def _files(self, unreadable: dict[str, str]) -> Iterator[tuple[str, Path]]:
        if not self._source.is_dir():
            yield storable(self._source.name), self._source
            return
        root = self._source.resolve()
        folders = [root]
        for folder in folders:
            try:
                paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
            except OSError as error:
                unreadable[storable(folder.relative_to(root).as_posix())] = f"{error.strerror}."
                continue
            for path in paths:
                name, is_folder = storable(path.relative_to(root).as_posix()), os.path.isdir(path)
                if not is_folder and path.suffix.lower() not in (*SUFFIXES, *_OTHER_DOCUMENTS):
                    continue
                if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                    unreadable[name] = "It is a link that leads out of the folder."
                elif not is_folder:
                    yield name, path
                elif not path.is_symlink():
                    folders.append(path)
