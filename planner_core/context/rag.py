"""The settings of retrieval. The work is in `planner_core.tools.retrieval`, which is imported on first use."""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeAlias

from planner_core.core.errors import ConfigError

Embedder: TypeAlias = Callable[[list[str]], Sequence[Sequence[float]]]


@dataclass(frozen=True)
class RAGSettings:
    """A folder of documents to answer from.

    Search is by words, in an index that is kept in memory or in the file `index_path`. With `chroma_db_path` it is by
    meaning, with the vectors of `embedder`. With `search_first`, the request is looked up before the model is asked.
    `encoding` is that of the files that are not UTF-8. `trusted` says that outsiders cannot write the documents.
    """

    DEFAULT_INSTRUCTIONS: ClassVar[str] = (
        "Answer only from the documents, and give the source of each fact in brackets. "
        "If the passages that you have do not hold the answer, search with other words. If none does, say so."
    )

    source_path: str | os.PathLike[str]
    chroma_db_path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    index_path: str | os.PathLike[str] | None = None
    embedder: Embedder | None = None
    top_k: int = 4
    search_first: bool = True
    instructions: str = DEFAULT_INSTRUCTIONS
    encoding: str | None = None
    trusted: bool = False

    def __post_init__(self) -> None:
        for name in ("source_path", "chroma_db_path", "index_path"):
            path = getattr(self, name)
            if (path is not None or name == "source_path") and not (path and isinstance(path, str | os.PathLike)):
                raise ConfigError(f"RAGSettings.{name} must be a path, got {path!r:.80}.")
        if type(self.top_k) is not int or self.top_k < 1:
            raise ConfigError(f"RAGSettings.top_k must be a whole number of one or more, got {self.top_k!r}.")
        if self.embedder is not None and not (callable(self.embedder) and self.chroma_db_path):
            raise ConfigError("An embedder is a function from texts to vectors, and needs a chroma_db_path.")
        if self.index_path and self.chroma_db_path:
            raise ConfigError("Give index_path to search by words, or chroma_db_path to search by meaning, not both.")
