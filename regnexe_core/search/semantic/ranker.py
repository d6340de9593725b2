"""Search by meaning: the cosine of sentence embeddings, plus the score by words."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from regnexe_core.plugins.descriptors import CapabilityDescriptor
from regnexe_core.search.bm25 import WordRanker, parameter_text, words
from regnexe_core.search.multi_query import MAX_QUERY, Scores, rank_by_parts
from regnexe_core.search.semantic.cache import cached_vector
from regnexe_core.search.semantic.embedder import Embedder, Vector

_UNRELATED = 0.15
"""Below this cosine a capability is a match only if it shares a word with the query."""
_WORD_WEIGHT = 0.8
_WEAK_WORDS = 25
"""Added to the best BM25 score before dividing by it, so that one chance word cannot outvote the meaning."""
_OTHER_SCRIPTS = re.compile(r"[^\x00-\u024f\u1e00-\u206f]+")
_SURROGATES = re.compile(r"[\ud800-\udfff]+")


class SemanticRanker:
    def __init__(self, model: str, cache: Path) -> None:
        self._embedder, self._cache = Embedder(model), cache
        # To an English model all texts in a script that it cannot read look alike.
        self._unreadable = _SURROGATES if self._embedder.knows("查询天气预报") else _OTHER_SCRIPTS
        self._words = WordRanker()
        self._rows: dict[str, int] = {}
        self._ids: list[str] = []
        self._vectors: Vector = np.empty((0, 0), dtype=np.float32)

    def update(self, added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> None:
        gone = set(removed)
        vectors = {id: self._vectors[row] for id, row in self._rows.items() if id not in gone}
        for each in added:
            vectors[each.capability_id] = cached_vector(self._embedder, self._cache, self._readable(_text(each)))
        self._words.update(added, removed)
        self._ids = list(vectors)
        self._rows = {id: row for row, id in enumerate(vectors)}
        self._vectors = np.array(list(vectors.values()), dtype=np.float32)

    def rank(self, query: str, limit: int) -> list[tuple[str, float]]:
        if self._mostly_unreadable(query[:MAX_QUERY]) and (found := self._words.rank(query, limit)):
            return found
        return rank_by_parts(self._scores, query, limit, lift=0.6) if self._ids else []

    def _scores(self, text: str, limit: int) -> Scores:
        cosines = self._cosines(self._readable(text))
        scores = np.where(cosines >= _UNRELATED, cosines, 0)
        by_words = self._words.scores(text, 2 * limit)
        scale = _WORD_WEIGHT / (max(by_words.values(), default=0) + _WEAK_WORDS)
        for id, score in by_words.items():
            row = self._rows[id]
            scores[row] = max(cosines[row], 0) + scale * score
        best = np.argsort(-scores, kind="stable")[:limit]
        return {self._ids[row]: float(scores[row]) for row in best if scores[row] > 0}

    def _cosines(self, text: str) -> Vector:
        if not any(map(str.isalnum, text)):
            return np.zeros(len(self._ids), dtype=np.float32)
        # Unlike `@`, this starts no BLAS threads.
        cosines: Vector = np.einsum("ij,j->i", self._vectors, self._embedder.embed(text))
        return cosines

    def _readable(self, text: str) -> str:
        return self._unreadable.sub(" ", text)

    def _mostly_unreadable(self, text: str) -> bool:
        return 2 * len(words(self._readable(text))) <= len(words(text))


def _text(capability: CapabilityDescriptor) -> str:
    parameters = " ".join(parameter_text(capability.parameters)).replace("_", " ")
    return " ".join([*words(capability.capability_id), ":", capability.description, *capability.tags, parameters])
