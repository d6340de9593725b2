"""The rules of search that hold for any ranker: an exact name comes first, tags filter, and copies count once."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

from regnexe_core.plugins.descriptors import CapabilityDescriptor, CapabilityType
from regnexe_core.protocols import implements
from regnexe_core.search.learning import MAX_APPS, Examples, LearnedExamples

_PUNCTUATION = re.compile(r"[\W_]+")


class Ranker(Protocol):
    """A search index. The marketplace calls it from any thread, but from one at a time."""

    def update(self, added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> None:
        """Forget the ids in `removed`, and then index `added`."""

    def rank(self, query: str, limit: int) -> list[tuple[str, float]]:
        """Return up to `limit` ids with their scores, best first."""


class ExampleIndex(Protocol):
    """Examples of requests, in the form that one ranker searches."""

    def update(self, examples: Examples) -> None:
        """Replace the examples of these capabilities. An empty tuple removes a capability."""


class LearningRanker(Ranker, Protocol):
    """A ranker that can also count learned examples, as both built-in ones can."""

    def example_index(self) -> ExampleIndex:
        """Return an empty index. Each app gets one."""

    def rank(self, query: str, limit: int, learned: Any = None) -> list[tuple[str, float]]:
        """Rank as a `Ranker` does, and also by the examples in `learned`, which came from `example_index`."""


def declared_examples(added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> Examples:
    """Return the change to the authors' examples that a ranker's `update` implies."""
    return dict.fromkeys(removed, ()) | {each.capability_id: each.examples for each in added if each.examples}


@dataclass
class _AppIndex:
    """The learned examples of one app, as far as they have been indexed."""

    index: ExampleIndex
    indexed: Examples = field(default_factory=dict)
    source: Examples | None = None


class Index:
    """The enabled capabilities, made searchable. Use it from one thread at a time."""

    def __init__(self, ranker: Ranker, learned: LearnedExamples | None = None) -> None:
        self._ranker, self._learned = ranker, learned
        self._capabilities: dict[str, CapabilityDescriptor] = {}
        self._by_name: dict[str, list[str]] = {}
        self._apps: dict[str, _AppIndex] = {}

    def update(self, added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> None:
        """Forget the ids in `removed`, and then index `added`."""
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
        for app in self._apps.values():
            app.source = None

    def search(self, query: str, limit: int, tags: set[str], app_id: str) -> list[CapabilityDescriptor]:
        """Return the best matches that have all of `tags`, which are in lower case."""
        query = query.strip()
        ranked = chain(self._named(query), self._ranked(query, limit, app_id))
        found = (self._capabilities.get(id) for id in (self._capabilities if tags and not query else ranked))
        tagged = (each for each in found if each and tags <= {tag.casefold() for tag in each.tags})
        return list(islice(_distinct(tagged), min(limit, len(self._capabilities))))

    def _named(self, query: str) -> list[str]:
        ids = self._by_name.get(_plain(query), ())
        return sorted(ids, key=lambda id: (id != query, self._capabilities[id].name != query))

    def _ranked(self, query: str, limit: int, app_id: str) -> Iterator[str]:
        """Yield the best few ids. If tags and copies leave the caller too few of those, yield all, from the start."""
        rank, total = self._ranking_of(app_id), len(self._capabilities)
        depth = min(4 * limit, total)
        best = rank(query, depth) if depth else []
        yield from (id for id, _ in best)
        if depth <= len(best) < total:
            yield from (id for id, _ in rank(query, total))

    def _ranking_of(self, app_id: str) -> Callable[[str, int], list[tuple[str, float]]]:
        """Return the ranker's `rank`, with the app's learned examples if it has any, brought up to date."""
        examples = self._learned and self._learned.of(app_id)
        app = self._apps.pop(app_id, None)
        if not examples or not implements(self._ranker, LearningRanker):
            return self._ranker.rank
        app = app or _AppIndex(self._ranker.example_index())
        if app.source is not examples:
            current = self._by_current_id(examples)
            changed = {
                id: current.get(id, ()) for id in {**current, **app.indexed} if current.get(id) != app.indexed.get(id)
            }
            app.index.update(changed)
            app.indexed, app.source = current, examples
        self._apps[app_id] = app
        if len(self._apps) > MAX_APPS:
            del self._apps[next(iter(self._apps))]
        return partial(self._ranker.rank, learned=app.index)

    def _by_current_id(self, examples: Examples) -> Examples:
        """Give a renamed capability the examples of its former ids, and drop those of capabilities that are gone."""
        current: dict[str, tuple[str, ...]] = {}
        for called, texts in examples.items():
            for id in (called,) if called in self._capabilities else self._by_name.get(_plain(called), ()):
                if called in (id, *self._capabilities[id].aliases):
                    current[id] = current.get(id, ()) + texts
        return current


def _plain(name: str) -> str:
    return _PUNCTUATION.sub("", name).casefold()


def _names(capability: CapabilityDescriptor) -> set[str]:
    return set(map(_plain, (capability.capability_id, capability.name, *capability.aliases))) - {""}


def _distinct(capabilities: Iterable[CapabilityDescriptor]) -> Iterator[CapabilityDescriptor]:
    seen = set()
    for capability in capabilities:
        if (content := _content(capability)) not in seen:
            seen.add(content)
            yield capability


def _content(each: CapabilityDescriptor) -> Hashable:
    """Return a key that copies of one skill share, since collections of plugins carry the same file many times."""
    if each.type is not CapabilityType.SKILL:
        return each.capability_id
    prompt = each.system_prompt
    if each.folder:  # Loading wrote the skill's folder, and its plugin's, into the text.
        prompt = prompt.replace(each.folder, "\0").replace(str(Path(each.folder).parent.parent), "\0")
    return each.name, each.description, prompt, each.allowed_tools, each.context, each.model_invocable
