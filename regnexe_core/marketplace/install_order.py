"""Decides which plugins go into a marketplace, and in what order."""

from collections.abc import Iterator, Sequence

from regnexe_core.errors import PluginError
from regnexe_core.marketplace.protocol import Marketplace, Problem
from regnexe_core.marketplace.references import (
    Catalogue,
    Names,
    borrowed_ids,
    cycle_message,
    find_cycle,
    missing_references,
)
from regnexe_core.plugins.descriptors import PluginDescriptor, plugin_of


def admit(
    marketplace: Marketplace, named: Sequence[PluginDescriptor], discovered: Sequence[PluginDescriptor]
) -> list[Problem]:
    """Install plugins. A fault in a `named` one raises; a `discovered` one at fault is left out whole, and returned.

    Of two that clash the earlier stays, and the named come before the discovered.
    """
    present = {each.capability_id: each for each in marketplace.capabilities()}
    names = Names()
    for plugin in dict.fromkeys(map(plugin_of, present.values())):
        names.add(plugin)

    faults: dict[PluginDescriptor, str] = {}
    accepted: list[PluginDescriptor] = []
    found = set(discovered)
    for plugin in dict.fromkeys([*named, *discovered]):
        if plugin in found and _is_same(plugin, names.plugins.get(plugin.plugin_id)):
            continue
        if clash := names.clash(plugin):
            faults[plugin] = clash
        else:
            names.add(plugin)
            accepted.append(plugin)

    # Leaving one out can break those that borrow from it, so go on until all that remain are whole.
    while True:
        catalogue = present | {each.capability_id: each for plugin in accepted for each in plugin.capabilities}
        if not (broken := _broken(accepted, catalogue)):
            break
        faults |= broken
        accepted = [plugin for plugin in accepted if plugin not in broken]

    if not faults.keys().isdisjoint(named):
        raise PluginError("\n".join(faults.values()))
    for group in _lenders_first(accepted, catalogue, set(present)):
        marketplace.install(*group)
    return [Problem(f"plugin {plugin.plugin_id!r}", reason) for plugin, reason in faults.items()]


def _is_same(plugin: PluginDescriptor, other: PluginDescriptor | None) -> bool:
    """One plugin that arrives by two channels is no clash."""
    return other is not None and (plugin.source, plugin.capabilities) == (other.source, other.capabilities)


def _broken(plugins: list[PluginDescriptor], catalogue: Catalogue) -> dict[PluginDescriptor, str]:
    connecting = [plugin.plugin_id for plugin in plugins if plugin.connects]
    faults = {plugin: "\n".join(missing_references(plugin, catalogue, connecting)) for plugin in plugins}
    broken = {plugin: fault for plugin, fault in faults.items() if fault}
    if not broken and (cycle := find_cycle(catalogue.values(), catalogue)):
        in_cycle = {plugin_of(catalogue[id]) for id in cycle}
        culprit = [plugin for plugin in plugins if plugin in in_cycle][-1]
        broken[culprit] = cycle_message(cycle, catalogue)
    return broken


def _lenders_first(
    plugins: list[PluginDescriptor], catalogue: Catalogue, installed: set[str]
) -> Iterator[list[PluginDescriptor]]:
    """One by one, except for those that borrow from each other."""
    plugins = sorted(plugins, key=lambda plugin: not plugin.connects)
    while plugins:
        later = []
        for plugin in plugins:
            own = {each.capability_id for each in plugin.capabilities}
            if all(
                id in own or id in installed for each in plugin.capabilities for id in borrowed_ids(each, catalogue)
            ):
                installed |= own
                yield [plugin]
            else:
                later.append(plugin)
        if len(later) == len(plugins):
            yield later
            return
        plugins = later
