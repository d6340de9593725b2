"""What holds whichever ranker is used: an exact name comes first, tags filter, and copies of a skill count once."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from regnexe_core.errors import RegnexeError
from regnexe_core.plugins.descriptors import CapabilityDescriptor, CapabilityType

SEMANTIC_MODEL = "Xenova/all-MiniLM-L6-v2"
_PUNCTUATION = re.compile(r"[\W_]+")


class Ranker(Protocol):
    """A search index. The marketplace calls it from any thread, but from one at a time."""

    def update(self, added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> None:
        """Forget the ids in `removed`, then take in `added`."""

    def rank(self, query: str, limit: int) -> list[tuple[str, float]]:
        """Ids with their scores, best first."""


def semantic_ranker(model: str, cache: Path) -> Callable[[], Ranker]:
    """Checks for the extra now, and leaves importing and loading to the first search."""
    if not all(map(find_spec, ["huggingface_hub", "numpy", "onnxruntime", "tokenizers"])):
        raise RegnexeError(
            "Semantic search needs the 'semantic' extra. Where Regnexe is installed, run: "
            "pip install 'regnexe[semantic]'"
        )

    def load() -> Ranker:
        from regnexe_core.search.semantic.ranker import SemanticRanker

        return SemanticRanker(model or SEMANTIC_MODEL, cache)

    return load


class Index:
    """The enabled capabilities, searchable. One thread at a time."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        self._capabilities: dict[str, CapabilityDescriptor] = {}
        self._by_name: dict[str, list[str]] = {}

    def update(self, added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> None:
        self._ranker.update(added, removed)
        for id in self._capabilities.keys() & removed:
            for name in _names(self._capabilities.pop(id)):
                self._by_name[name].remove(id)
                if not self._by_name[name]:
                    del self._by_name[name]
        for capability in added:
            self._capabilities[capability.capability_id] = capability
            for name in _names(capability):
                self._by_name.setdefault(name, []).append(capability.capability_id)

    def search(self, query: str, limit: int, tags: set[str]) -> list[CapabilityDescriptor]:
        query = query.strip()
        ids = self._capabilities if tags and not query else chain(self._named(query), self._ranked(query, limit))
        found = (self._capabilities[id] for id in ids if id in self._capabilities)
        tagged = (each for each in found if tags <= {tag.casefold() for tag in each.tags})
        return list(islice(_distinct(tagged), min(limit, len(self._capabilities))))

    def _named(self, query: str) -> list[str]:
        ids = self._by_name.get(_plain(query), ())
        return sorted(ids, key=lambda id: (id != query, self._capabilities[id].name != query))

    def _ranked(self, query: str, limit: int) -> Iterator[str]:
        """The best few, and then, only if tags and copies leave too few of those, all from the start."""
        total = len(self._capabilities)
        depth = min(4 * limit, total)
        best = self._ranker.rank(query, depth) if depth else []
        yield from (id for id, _ in best)
        if depth <= len(best) < total:
            yield from (id for id, _ in self._ranker.rank(query, total))


def _plain(name: str) -> str:
    return _PUNCTUATION.sub("", name).casefold()


def _names(capability: CapabilityDescriptor) -> set[str]:
    return {_plain(capability.capability_id), _plain(capability.name)} - {""}


def _distinct(capabilities: Iterable[CapabilityDescriptor]) -> Iterator[CapabilityDescriptor]:
    seen = set()
    for capability in capabilities:
        if (content := _content(capability)) not in seen:
            seen.add(content)
            yield capability


def _content(each: CapabilityDescriptor) -> Hashable:
    """Collections of plugins carry the same skill file many times over. Tools that read alike may still differ."""
    if each.type is not CapabilityType.SKILL:
        return each.capability_id
    prompt = each.system_prompt
    if each.folder:  # Loading wrote the skill's folder, and its plugin's, into the text.
        prompt = prompt.replace(each.folder, "\0").replace(str(Path(each.folder).parent.parent), "\0")
    return each.name, each.description, prompt, each.allowed_tools, each.context, each.model_invocable
