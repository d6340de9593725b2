"""Plugins that pip installed."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, cast

from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.loading.catalogue import CatalogueCache, key_of
from regnexe_core.loading.discovery import Discovery
from regnexe_core.loading.loaded import Loaded
from regnexe_core.loading.modules import importing, plugins_in
from regnexe_core.plugins.descriptors import PluginDescriptor
from regnexe_core.plugins.scanner import describe

if TYPE_CHECKING:
    from importlib_metadata import Distribution

GROUP = "regnexe.plugins"


@dataclass(frozen=True)
class Entry:
    """An entry point. A distribution whose entry points cannot be read has one, which fails to load and says why."""

    name: str
    value: str
    distribution: str
    """Its normalised name."""
    dist: "Distribution"
    load: Callable[[], Any]


def entry_points(group: str) -> list[Entry]:
    """In an order that is the same on every machine."""
    found = [entry for name, dist in _distributions().items() for entry in _entries_of(name, dist, group)]
    return sorted(found, key=lambda each: (each.name, each.distribution, each.value))


def installed_names() -> list[str]:
    return [each.name for each in entry_points(GROUP)]


def load_entry_points(names: Sequence[str], discovery: Discovery, *, everything: bool) -> Loaded:
    """Those in `names` must load. With `everything`, so do the rest, as far as they can."""
    installed = entry_points(GROUP)
    discovery = _however_spelled(discovery)
    admitted = [each for each in installed if discovery.admits(each.name, each.distribution)]
    _check_names(names, installed, admitted)
    wanted = [each for each in admitted if each.name in names]
    if everything:  # Ours touch the machine, so they load only by name.
        wanted += [each for each in admitted if not (each.name in names or each.value.startswith("regnexe_plugins."))]

    loaded, cache, seen = Loaded(), CatalogueCache(discovery.cache), set()
    for entry in wanted:
        if entry.value and entry.value in seen:
            continue
        seen.add(entry.value)
        if entry.name in names:
            loaded.named += _plugins(entry, cache)
        else:
            with loaded.isolating(f"entry point {entry.name!r}"):
                loaded.discovered += _plugins(entry, cache)
    cache.save()
    return loaded


def _distributions() -> dict[str, "Distribution"]:
    """Of two with one name, the one that `import` would find, unless it is only the husk of an uninstalled one."""
    import importlib_metadata

    found: dict[str, Distribution] = {}
    for dist in cast("Iterable[Distribution]", importlib_metadata.distributions()):
        try:
            # The public `name` parses METADATA, which would be most of the cost of a listing.
            name = dist._normalized_name
            if name not in found or not (found[name].read_text("METADATA") or found[name].read_text("PKG-INFO")):
                found[name] = dist
        except Exception:  # Without a name it is no distribution.
            continue
    return found


def _entries_of(name: str, dist: "Distribution", group: str) -> list[Entry]:
    try:
        if group not in (dist.read_text("entry_points.txt") or ""):
            return []
        return [
            Entry(each.name, each.value, name, dist, each.load) for each in dist.entry_points if each.group == group
        ]
    except Exception as error:
        return [Entry(name, "", name, dist, partial(_unreadable, name, error))]


def _unreadable(name: str, error: Exception) -> NoReturn:
    raise PluginError(f"the entry_points.txt of the package {name!r} cannot be read: {error}. Reinstall the package.")


def _however_spelled(discovery: Discovery) -> Discovery:
    """To pip, `Acme-Tides` and `acme_tides` are one distribution."""

    def spellings(globs: Sequence[str]) -> list[str]:
        return [*globs, *(re.sub(r"[-_.]+", "_", glob).lower() for glob in globs)]

    return replace(discovery, allow=discovery.allow and spellings(discovery.allow), deny=spellings(discovery.deny))


def _check_names(names: Sequence[str], installed: list[Entry], admitted: list[Entry]) -> None:
    known = [each.name for each in installed]
    for name in names:
        if name not in known:
            advice = did_you_mean(name, known) or " Install its package with pip."
            raise PluginError(f"No installed package has a {GROUP} entry point named {name!r}.{advice}")
        if all(each.name != name for each in admitted):
            raise PluginError(f"The entry point {name!r} is shut out by the allow or deny list. Change the list.")


def _plugins(entry: Entry, cache: CatalogueCache) -> list[PluginDescriptor]:
    key = key_of(entry.dist, f"{entry.name} = {entry.value}") if cache.file else None
    return cache.plugins(key, partial(_scan, entry)) if key else _scan(entry)


def _scan(entry: Entry) -> list[PluginDescriptor]:
    with importing(f"the entry point {entry.name!r} ({entry.value})"):
        target = entry.load()
        plugins = plugins_in(target) if isinstance(target, ModuleType) else [describe(target)]
    if not plugins:
        raise PluginError(f"the module {entry.value} has no plugin. Put @plugin on a class in it.")
    return plugins
