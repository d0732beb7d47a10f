"""Where passages are kept and searched: by words in SQLite's FTS5, and by meaning with their vectors in Chroma."""

import contextlib
import functools
import json
import math
import sqlite3
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planner_core.context.rag import Embedder
from planner_core.core.errors import ConfigError, require
from planner_core.core.values import dumps, sha256
from planner_core.core.words import TOKENIZER, indexed, match_any
from planner_core.tools.retrieval.passages import Passage

MODEL = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MODEL_TOKENS = 256
_BATCH = 32


class WordIndex:
    """`name` keeps the tables of one folder apart from those of others in the same file."""

    def __init__(self, path: Path | None, name: str) -> None:
        self._files, self._passages = f"{name}_files", f"{name}_passages"
        try:
            if path:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):  # to open and close it would drop this process's locks
                    path.touch(0o600, exist_ok=False)
            self._db = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
            weakref.finalize(self, self._db.close)
            self._db.executescript(f"""
                PRAGMA secure_delete = ON;
                BEGIN IMMEDIATE;
                CREATE TABLE IF NOT EXISTS {self._files} (file TEXT PRIMARY KEY, version);
                CREATE VIRTUAL TABLE IF NOT EXISTS {self._passages} USING fts5(
                    words, file UNINDEXED, place UNINDEXED, heading UNINDEXED, text UNINDEXED,
                    tokenize = '{TOKENIZER}'
                );
                COMMIT;
            """)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"Cannot keep an index in '{path}': {error}. Give index_path another file.") from None

    def versions(self) -> dict[str, str]:
        return dict(self._db.execute(f"SELECT file, version FROM {self._files}"))

    def add(self, file: str, version: str, passages: Sequence[Passage]) -> None:
        """Nothing is added if another process has just indexed the same file."""
        rows = [(indexed(f"{Path(file).stem} {each.heading} {each.text}"), file, *each) for each in passages]
        with self._db:
            listing = f"INSERT OR IGNORE INTO {self._files} (file, version) VALUES (?, ?)"
            if self._db.execute(listing, (file, version)).rowcount:
                self._db.executemany(f"INSERT INTO {self._passages} VALUES (?, ?, ?, ?, ?)", rows)

    def remove(self, files: Sequence[str]) -> None:
        """The words of deleted rows stay in FTS5's segments, and in the gaps of pages, until both are written anew."""
        with self._db:
            for table in (self._files, self._passages):
                self._db.execute(f"DELETE FROM {table} WHERE file IN (SELECT value FROM json_each(?))", [dumps(files)])
            self._db.execute(f"INSERT INTO {self._passages} ({self._passages}) VALUES ('optimize')")
        self._db.execute("VACUUM")

    def search(self, query: str, count: int) -> list[tuple[str, Passage]]:
        match = match_any(query)
        return self._select("words MATCH ? ORDER BY rank LIMIT ?", match, count) if match else []

    def _select(self, condition: str, *values: object) -> list[tuple[str, Passage]]:
        rows = self._db.execute(f"SELECT file, place, heading, text FROM {self._passages} WHERE {condition}", values)
        return [(file, Passage(*rest)) for file, *rest in rows]


class VectorIndex(WordIndex):
    """Chroma keeps what it has deleted, so it is given only vectors. The text is in a file of ours beside it."""

    def __init__(self, path: Path, name: str, embedder: Embedder | None) -> None:
        chromadb = require("chromadb", "chroma")
        super().__init__(path / "passages.db", name)
        self._embedder = embedder or _mini_lm()
        client = chromadb.PersistentClient(str(path), chromadb.Settings(anonymized_telemetry=False))
        # Vectors of two embedders cannot be compared. One sentence's vector tells whether this is the same one.
        (probe,) = self._embed(["Which model made the vectors of this index?"])
        options = {"metadata": {"hnsw:space": "cosine", "probe": json.dumps(probe)}, "embedding_function": None}
        self._collection = client.get_or_create_collection(name, **options)
        known = json.loads(self._collection.metadata["probe"])
        if len(known) != len(probe) or math.dist(known, probe) > math.hypot(*probe) / 20 or not self.versions():
            client.delete_collection(name)
            self._collection = client.create_collection(name, **options)
        if not self._collection.count():
            super().remove(list(self.versions()))

    def add(self, file: str, version: str, passages: Sequence[Passage]) -> None:
        """The version is written last, so that a file that was cut short by a crash is indexed again."""
        super().add(file, "", passages)
        rows = self._db.execute(f"SELECT rowid FROM {self._passages} ORDER BY rowid DESC LIMIT ?", [len(passages)])
        ids, texts = [str(row) for (row,) in rows][::-1], [f"{each.heading}\n{each.text}".strip() for each in passages]
        for batch in (slice(start, start + _BATCH) for start in range(0, len(ids), _BATCH)):
            self._collection.add(ids[batch], self._embed(texts[batch]), [{"file": sha256(file)}] * len(ids[batch]))
        with self._db:
            self._db.execute(f"UPDATE {self._files} SET version = ? WHERE file = ?", (version, file))

    def remove(self, files: Sequence[str]) -> None:
        for file in files:
            self._collection.delete(where={"file": sha256(file)})
        super().remove(files)

    def search(self, query: str, count: int) -> list[tuple[str, Passage]]:
        (rows,) = self._collection.query(self._embed([query]), n_results=count, include=[])["ids"]
        return [hit for row in rows for hit in self._select("rowid = ?", int(row))]

    def _embed(self, texts: list[str]) -> list[list[float]]:
        return [[float(number) for number in vector] for vector in self._embedder(texts)]


@functools.cache
def _mini_lm() -> Embedder:
    """The default embedder: the mean of all-MiniLM-L6-v2's token vectors."""
    hub, onnx = require("huggingface_hub", "chroma"), require("onnxruntime", "chroma")
    try:
        words, model = (hub.try_to_load_from_cache(MODEL, name) or hub.hf_hub_download(MODEL, name) for name in _FILES)
    except Exception as error:
        raise ConfigError(f"Cannot download {MODEL} ({error}). Go online once, or pass an embedder.") from error
    onnx.disable_telemetry_events()
    setup = json.loads(Path(words).read_bytes())
    setup["padding"], setup["truncation"]["max_length"] = None, _MODEL_TOKENS
    tokenizer = require("tokenizers", "chroma").Tokenizer.from_str(json.dumps(setup))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer = tokenizer.compile()
    session = onnx.InferenceSession(model, providers=["CPUExecutionProvider"])

    def embed(text: str) -> Any:
        ids = list(tokenizer.encode(text).ids)
        inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        return session.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: list(map(embed, texts))
