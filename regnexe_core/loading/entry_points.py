"""Plugins that pip installed."""

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.loading.loaded import Loaded
from regnexe_core.loading.modules import importing, plugins_in
from regnexe_core.plugins.descriptors import PluginDescriptor
from regnexe_core.plugins.scanner import describe

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

GROUP = "regnexe.plugins"


def entry_points(group: str) -> list["EntryPoint"]:
    """In an order that is the same on every machine."""
    import importlib_metadata

    return sorted(importlib_metadata.entry_points(group=group), key=lambda each: (each.name, each.value))


def installed_names() -> list[str]:
    return [each.name for each in entry_points(GROUP)]


def load_entry_points(names: Sequence[str], *, everything: bool) -> Loaded:
    """Those in `names` must load. With `everything`, so do the rest, as far as they can."""
    installed = entry_points(GROUP)
    known = [each.name for each in installed]
    for name in set(names) - set(known):
        advice = did_you_mean(name, known) or " Install its package with pip."
        raise PluginError(f"No installed package has a {GROUP} entry point named {name!r}.{advice}")
    loaded = Loaded()
    for entry in installed:
        if entry.name in names:
            loaded.named += _load(entry)
        elif everything and not entry.value.startswith("regnexe_plugins."):  # Ours touch the machine.
            with loaded.isolating(f"entry point {entry.name!r}"):
                loaded.discovered += _load(entry)
    return loaded


def _load(entry: "EntryPoint") -> list[PluginDescriptor]:
    with importing(f"the entry point {entry.name!r} ({entry.value})"):
        target = entry.load()
        plugins = plugins_in(target) if isinstance(target, ModuleType) else [describe(target)]
    if not plugins:
        raise PluginError(f"the module {entry.value} has no plugin. Put @plugin on a class in it.")
    return plugins
