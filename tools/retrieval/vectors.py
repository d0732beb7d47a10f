"""Search by meaning, with Chroma."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planner_core.context.rag import Embedder
from planner_core.core.errors import ConfigError, require
from planner_core.core.values import sha256
from planner_core.tools.retrieval.passages import Passage
from planner_core.tools.retrieval.words import WordIndex

MODEL = "Xenova/all-MiniLM-L6-v2"
_MODEL_TOKENS = 256
_BATCH = 32


class VectorIndex(WordIndex):
    """Chroma keeps what it has deleted, so it is given only vectors. The text is in a file of ours beside it."""

    def __init__(self, path: Path, name: str, embedder: Embedder | None) -> None:
        chromadb = require("chromadb", "chroma")
        super().__init__(path / "passages.db", name)
        self._embedder = embedder or mini_lm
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
            for file in self.versions():
                super().remove(file)

    def put(self, file: str, version: str, passages: Sequence[Passage]) -> None:
        self.remove(file)
        for start in range(0, len(passages), _BATCH):
            batch = dict(enumerate(passages[start : start + _BATCH], start))
            self._collection.add(
                ids=[f"{number}:{sha256(file)}" for number in batch],
                embeddings=self._embed([f"{passage.heading}\n{passage.text}".strip() for passage in batch.values()]),
                metadatas=[{"file": sha256(file), "number": number} for number in batch],
            )
        super().put(file, version, passages)  # last, so that a file that was cut short by a crash is indexed again

    def remove(self, file: str) -> None:
        super().remove(file)
        self._collection.delete(where={"file": sha256(file)})

    def search(self, query: str, count: int) -> list[tuple[str, Passage]]:
        found = self._collection.query(self._embed([query]), n_results=count, include=["metadatas"])["metadatas"][0]
        firsts = {sha256(file): row for file, row in self._db.execute(f"SELECT file, first_row FROM {self._files}")}
        rows = [firsts[hit["file"]] + hit["number"] for hit in found if hit["file"] in firsts]
        return [hit for row in rows for hit in self._select("rowid = ?", row)]

    def _embed(self, texts: list[str]) -> list[list[float]]:
        vectors = [[float(number) for number in vector] for vector in self._embedder(texts)]
        if len(vectors) != len(texts):
            raise ConfigError(f"The embedder gave {len(vectors)} vectors for {len(texts)} texts. Return one for each.")
        return vectors


def mini_lm(texts: list[str]) -> list[list[float]]:
    """The default embedder: the mean of all-MiniLM-L6-v2's token vectors."""
    tokenizer, session = _load_mini_lm()
    vectors = []
    for text in texts:
        ids = list(tokenizer.encode(text).ids)
        inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        vectors.append(session.run(None, inputs)[0][0].mean(axis=0).tolist())
    return vectors


@functools.cache
def _load_mini_lm() -> tuple[Any, Any]:
    hub, onnx = require("huggingface_hub", "chroma"), require("onnxruntime", "chroma")

    def fetch(name: str) -> Any:
        cached = hub.try_to_load_from_cache(MODEL, name)
        try:
            return cached if isinstance(cached, str) else hub.hf_hub_download(MODEL, name)
        except Exception as error:
            raise ConfigError(f"Cannot download {MODEL} ({error}). Go online once, or pass an embedder.") from error

    onnx.disable_telemetry_events()
    setup = json.loads(Path(fetch("tokenizer.json")).read_bytes())
    setup["padding"], setup["truncation"]["max_length"] = None, _MODEL_TOKENS
    tokenizer = require("tokenizers", "chroma").Tokenizer.from_str(json.dumps(setup))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer = tokenizer.compile()
    return tokenizer, onnx.InferenceSession(fetch("onnx/model.onnx"), providers=["CPUExecutionProvider"])
