"""Search by meaning: the cosine of sentence embeddings, plus the score by words."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from regnexe_core.plugins.descriptors import CapabilityDescriptor
from regnexe_core.search.bm25 import WordExamples, WordRanker, parameter_text, words
from regnexe_core.search.index import declared_examples
from regnexe_core.search.learning import Examples
from regnexe_core.search.multi_query import MAX_QUERY, Scores, rank_by_parts
from regnexe_core.search.semantic.cache import cached_vector
from regnexe_core.search.semantic.embedder import Embedder, Vector

_UNRELATED = 0.15
"""Below this cosine a capability is a match only if it shares a word with the query."""
_UNRELATED_REQUESTS = 0.3
"""Any two requests are somewhat alike, so only the part of an example's likeness above this is a reward."""
_WORD_WEIGHT = 0.8
_WEAK_WORDS = 25
"""Added to the best BM25 score before dividing by it, so that one chance word cannot outvote the meaning."""
_OTHER_SCRIPTS = re.compile(r"[^\x00-\u024f\u1e00-\u206f]+")
_SURROGATES = re.compile(r"[\ud800-\udfff]+")


class SemanticExamples:
    """Examples of requests, searchable by their meaning."""

    def __init__(self, embed: Callable[[str], Vector]) -> None:
        self._embed = embed
        self._vectors: dict[str, dict[str, Vector]] = {}
        self._matrices: tuple[Vector, NDArray[np.intp], Vector] | None = None

    def update(self, examples: Examples) -> None:
        """Replace the examples of these capabilities. An empty tuple removes a capability."""
        for id, texts in examples.items():
            known = self._vectors.pop(id, {})
            if vectors := {text: known[text] if text in known else self._embed(text) for text in texts}:
                self._vectors[id] = vectors
        self._matrices = None

    def likeness(self, query: Vector) -> Iterable[tuple[str, float]]:
        """Return each capability with the mean of two cosines: to its nearest example, and to the centre of them all.

        The nearest finds a request that one example foresaw, and the centre one that resembles many of them.
        """
        if not self._vectors:
            return ()
        if self._matrices is None:
            every = np.array([vector for each in self._vectors.values() for vector in each.values()])
            starts = np.cumsum([0, *map(len, self._vectors.values())])[:-1]
            sums = np.add.reduceat(every, starts)
            self._matrices = every, starts, sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)
        every, starts, centres = self._matrices
        nearest = np.maximum.reduceat(_cosines(every, query), starts)
        return zip(self._vectors, ((nearest + _cosines(centres, query)) / 2).tolist(), strict=True)


@dataclass(frozen=True)
class LearnedIndex:
    """One app's learned examples, by their meaning and by their words."""

    meaning: SemanticExamples
    words: WordExamples

    def update(self, examples: Examples) -> None:
        """Replace the examples of these capabilities. An empty tuple removes a capability."""
        self.meaning.update(examples)
        self.words.update(examples)


class SemanticRanker:
    """A `Ranker` that finds paraphrases. `model` is a hub repository or a folder, and `cache` holds its vectors."""

    def __init__(self, model: str, cache: Path) -> None:
        self._embedder, self._cache = Embedder(model), cache
        # All texts in a script that a model cannot read look alike to it, so an English model is not shown those.
        self._unreadable = _SURROGATES if self._embedder.knows("查询天气预报") else _OTHER_SCRIPTS
        self._words = WordRanker()
        self._examples = SemanticExamples(self._cached_vector)
        self._rows: dict[str, int] = {}
        self._ids: list[str] = []
        self._vectors: Vector = np.empty((0, 0), dtype=np.float32)

    def update(self, added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> None:
        """Forget the ids in `removed`, and then index `added`."""
        gone = set(removed)
        vectors = {id: self._vectors[row] for id, row in self._rows.items() if id not in gone}
        for each in added:
            vectors[each.capability_id] = self._cached_vector(_text(each))
        self._words.update(added, removed)
        self._examples.update(declared_examples(added, removed))
        self._ids = list(vectors)
        self._rows = {id: row for row, id in enumerate(vectors)}
        self._vectors = np.array(list(vectors.values()), dtype=np.float32)

    def example_index(self) -> LearnedIndex:
        """Return an empty index for learned examples. Those are users' words, so their vectors stay off the disk."""
        return LearnedIndex(SemanticExamples(lambda text: self._embedder.embed(self._readable(text))), WordExamples())

    def rank(self, query: str, limit: int, learned: LearnedIndex | None = None) -> list[tuple[str, float]]:
        """Return up to `limit` ids with their scores, best first."""
        is_unreadable = self._mostly_unreadable(query[:MAX_QUERY])
        if is_unreadable and (found := self._words.rank(query, limit, learned.words if learned else None)):
            return found
        return rank_by_parts(partial(self._scores, learned=learned), query, limit, lift=0.6) if self._ids else []

    def _scores(self, text: str, limit: int, learned: LearnedIndex | None) -> Scores:
        meaning = self._by_meaning(self._readable(text), learned)
        scores = np.where(meaning >= _UNRELATED, meaning, 0)
        by_words = self._words.scores(text, 2 * limit, learned.words if learned else None)
        scale = _WORD_WEIGHT / (max(by_words.values(), default=0) + _WEAK_WORDS)
        for id, score in by_words.items():
            row = self._rows[id]
            scores[row] = meaning[row] + scale * score
        best = np.argsort(-scores, kind="stable")[:limit]
        return {self._ids[row]: float(scores[row]) for row in best if scores[row] > 0}

    def _by_meaning(self, text: str, learned: LearnedIndex | None) -> Vector:
        """Return each capability's cosine with a text, raised where its examples are like that text."""
        likeness = np.zeros(len(self._ids), dtype=np.float32)
        if not any(map(str.isalnum, text)):
            return likeness
        query = self._embedder.embed(text)
        for examples in filter(None, (self._examples, learned.meaning if learned else None)):
            for id, value in examples.likeness(query):
                likeness[self._rows[id]] = max(value, likeness[self._rows[id]])
        own = _cosines(self._vectors, query).clip(0)
        # Examples make up half of what the description lacks, and earn a reward if they are very like the text.
        scores: Vector = own + ((likeness - own).clip(0) + (likeness - _UNRELATED_REQUESTS).clip(0)) / 2
        return scores

    def _cached_vector(self, text: str) -> Vector:
        return cached_vector(self._embedder, self._cache, self._readable(text))

    def _readable(self, text: str) -> str:
        return self._unreadable.sub(" ", text)

    def _mostly_unreadable(self, text: str) -> bool:
        return 2 * len(words(self._readable(text))) <= len(words(text))


def _cosines(vectors: Vector, query: Vector) -> Vector:
    cosines: Vector = np.einsum("ij,j->i", vectors, query)  # Unlike `@`, this starts no BLAS threads.
    return cosines


def _text(capability: CapabilityDescriptor) -> str:
    parameters = " ".join(parameter_text(capability.parameters)).replace("_", " ")
    return " ".join([*words(capability.capability_id), ":", capability.description, *capability.tags, parameters])
