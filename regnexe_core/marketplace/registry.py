"""The default marketplace."""

import threading
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.marketplace.protocol import ChangeCheck, Problem
from regnexe_core.marketplace.references import (
    Names,
    borrowed_ids,
    cycle_message,
    find_cycle,
    label,
    missing_references,
)
from regnexe_core.plugins.descriptors import CapabilityDescriptor, PluginDescriptor
from regnexe_core.plugins.scanner import describe, describe_agent
from regnexe_core.plugins.source_locations import caller_place
from regnexe_core.search.bm25 import WordRanker
from regnexe_core.search.index import Index, Ranker


class SimpleMarketplace:
    """A `Marketplace` in memory, safe across threads. Its search index is built on first need."""

    def __init__(self, ranker: Callable[[], Ranker] = WordRanker) -> None:
        self._problems: list[Problem] = []
        self._names = Names()
        self._installed: dict[str, CapabilityDescriptor] = {}
        self._disabled: set[str] = set()
        self._sources: dict[str, PluginDescriptor] = {}
        """The plugins that connect, as they were installed."""
        self._sources_off: set[str] = set()
        self._enabled: list[CapabilityDescriptor] | None = None
        self._checks: dict[object, ChangeCheck] = {}
        self._renamed: dict[str, str] = {}
        self._lock = threading.RLock()
        self._make_ranker = ranker
        self._index: Index | None = None
        self._unindexed: dict[str, None] = {}
        self._search_lock = threading.Lock()  # Of its own, since indexing is slow and must not hold up runs.

    @property
    def problems(self) -> list[Problem]:
        return self._problems

    def install(self, *plugins: Any) -> None:
        descriptors = [describe(plugin) for plugin in plugins]
        added = {each.capability_id: each for plugin in descriptors for each in plugin.capabilities}
        with self._lock:
            self._check(descriptors, added)
            for check in list(self._checks.values()):
                check(descriptors)
            self._renamed.update({alias: id for id, each in added.items() for alias in each.aliases})
            for plugin in descriptors:
                self._names.add(plugin)
                if plugin.connects:
                    self._sources[plugin.plugin_id] = plugin
            self._installed.update(added)
            self._changed(added)

    def _check(self, plugins: list[PluginDescriptor], added: dict[str, CapabilityDescriptor]) -> None:
        catalogue = ChainMap(added, self._installed)
        arriving = Names()
        mistakes: list[str] = []
        connecting = [*self._sources, *(plugin.plugin_id for plugin in plugins if plugin.connects)]
        for plugin in plugins:
            if clash := self._names.clash(plugin) or arriving.clash(plugin):
                mistakes.append(clash)
            arriving.add(plugin)
            mistakes += missing_references(plugin, catalogue, connecting)
        if cycle := find_cycle(added.values(), catalogue):
            mistakes.append(cycle_message(cycle, catalogue))
        if mistakes:
            raise PluginError("\n".join(mistakes))

    def add_check(self, check: ChangeCheck) -> Callable[[], None]:
        """Call `check` before each install or replacement takes effect. Return a function that removes the check."""
        key = object()
        self._checks[key] = check

        def remove() -> None:
            self._checks.pop(key, None)

        return remove

    def install_skill_agent(self, capability_id: str, config: Mapping[str, Any]) -> None:
        self.install(describe_agent("skill", capability_id, config, caller_place()))

    def uninstall(self, plugin_id: str) -> None:
        with self._lock:
            plugin = self._names.plugins.get(plugin_id)
            if plugin is None:
                raise PluginError(
                    f"no plugin {plugin_id!r} is installed.{did_you_mean(plugin_id, self._names.plugins)}"
                )
            ids = {each.capability_id for each in plugin.capabilities}
            for other in self._installed.values():
                if other.allowed_tools and other.plugin_id != plugin_id:
                    for id in ids.intersection(borrowed_ids(other, self._installed)):
                        raise PluginError(
                            f"{label(other)} borrows {id!r}. Uninstall its plugin first, or disable {plugin_id!r}."
                        )
            self._names.remove(plugin)
            for id in ids:
                del self._installed[id]
            self._disabled -= ids
            self._sources.pop(plugin_id, None)
            self._sources_off.discard(plugin_id)
            self._changed(ids)

    def _connecting(self) -> list[PluginDescriptor]:
        with self._lock:
            return [plugin for id, plugin in self._sources.items() if id not in self._sources_off]

    def _relist(self, plugin: PluginDescriptor) -> None:
        """Swap in the tools that a plugin now lists. What was disabled stays so."""
        with self._lock:
            if self._sources.get(plugin.plugin_id) is not plugin._origin:
                return
            before = self._names.plugins[plugin.plugin_id]
            self._names.remove(before)
            clash = self._names.clash(plugin)
            self._names.add(before if clash else plugin)
            if clash:
                raise PluginError(clash)
            added = {each.capability_id: each for each in plugin.capabilities}
            gone = [each.capability_id for each in before.capabilities if each.capability_id not in added]
            for id in gone:
                del self._installed[id]
            self._installed.update(added)
            self._disabled.update(added if plugin.plugin_id in self._sources_off else ())
            self._changed([*gone, *added])

    def _all(self) -> list[CapabilityDescriptor]:
        with self._lock:
            return list(self._installed.values())

    def enable(self, id: str) -> None:
        with self._lock:
            ids = self._covered_by(id)
            self._disabled.difference_update(ids)
            self._sources_off.discard(id)
            self._changed(ids)

    def disable(self, id: str) -> None:
        with self._lock:
            ids = self._covered_by(id)
            self._disabled.update(ids)
            self._sources_off.update({id} & self._sources.keys())
            self._changed(ids)

    def _covered_by(self, id: str) -> list[str]:
        if id in self._names.plugins:
            return [each.capability_id for each in self._names.plugins[id].capabilities]
        if id in self._installed or id.rpartition(".")[0] in self._sources:
            return [id]
        known = [*self._names.plugins, *self._installed]
        raise PluginError(f"no plugin or capability {id!r} is installed.{did_you_mean(id, known)}")

    def _changed(self, ids: Iterable[str]) -> None:
        self._enabled = None
        self._unindexed.update(dict.fromkeys(ids))

    def capabilities(self) -> list[CapabilityDescriptor]:
        with self._lock:
            if self._enabled is None:
                self._enabled = [each for id, each in self._installed.items() if id not in self._disabled]
            return list(self._enabled)

    def resolve(self, capability_id: str) -> CapabilityDescriptor:
        with self._lock:
            if capability := self._get(capability_id) or self._get(self._renamed.get(capability_id, "")):
                return capability
            if capability_id in self._disabled:
                raise PluginError(f"the capability {capability_id!r} is disabled.")
        raise UnknownCapabilityError(capability_id, self)

    def _get(self, id: str) -> CapabilityDescriptor | None:
        return None if id in self._disabled else self._installed.get(id)

    def search(self, query: str, *, limit: int = 10, tags: Iterable[str] | None = None) -> list[CapabilityDescriptor]:
        wanted = {tag.casefold() for tag in ([tags] if isinstance(tags, str) else tags or ())}
        if limit <= 0:
            return []
        with self._search_lock:
            return self._current_index().search(query, limit, wanted)

    def _current_index(self) -> Index:
        if self._index is None:
            self._index = Index(self._make_ranker())
        with self._lock:
            changed, self._unindexed = list(self._unindexed), {}
            added = [capability for id in changed if (capability := self._get(id))]
        try:
            if changed:
                self._index.update(added, changed)
        except BaseException:
            with self._lock:
                self._changed(changed)
            raise
        return self._index


class UnknownCapabilityError(PluginError):
    """Looks for near ids only when it is read, since the loop asks for ids that may not exist and drops the answer."""

    def __init__(self, id: str, marketplace: SimpleMarketplace) -> None:
        super().__init__(id)
        self._marketplace = marketplace

    def __str__(self) -> str:
        known = [each.capability_id for each in self._marketplace.capabilities()]
        return f"no capability {self.args[0]!r} is installed.{did_you_mean(self.args[0], known)}"
