"""What skills and sub-agents borrow: how ids are looked up, and what can be wrong with them."""

from collections.abc import Container, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from regnexe_core.errors import did_you_mean
from regnexe_core.plugins.descriptors import CapabilityDescriptor, CapabilityType, PluginDescriptor, all_ids, plugin_of

Catalogue = Mapping[str, CapabilityDescriptor]


def is_glob(reference: str) -> bool:
    return "*" in reference


def is_optional(reference: str) -> bool:
    return is_glob(reference) or reference.endswith("?")


def candidates(borrower: CapabilityDescriptor, reference: str) -> list[str]:
    """The ids that a reference may mean, in the order they are tried: the borrower's own plugin comes first."""
    reference = reference.removesuffix("?")
    prefixes = dict.fromkeys([borrower.plugin_id, borrower.capability_id.rpartition(".")[0]])
    return [f"{prefix}.{reference}" for prefix in prefixes if prefix] + [reference]


def look_up(borrower: CapabilityDescriptor, reference: str, known: Container[str]) -> str | None:
    return next((id for id in candidates(borrower, reference) if id in known), None)


def borrowed_ids(borrower: CapabilityDescriptor, known: Container[str]) -> list[str]:
    found = (look_up(borrower, reference, known) for reference in borrower.allowed_tools if not is_optional(reference))
    return [id for id in found if id]


def label(capability: CapabilityDescriptor) -> str:
    kinds = {CapabilityType.MCP_TOOL: "tool", CapabilityType.SKILL: "skill", CapabilityType.SUB_AGENT: "sub-agent"}
    return f"{kinds[capability.type]} {capability.capability_id!r} ({capability.source})"


def missing_references(plugin: PluginDescriptor, catalogue: Catalogue, connecting: Iterable[str] = ()) -> Iterator[str]:
    """The ids of the `connecting` plugins' tools cannot be checked yet."""
    later = tuple(f"{id}." for id in connecting)
    for borrower in plugin.capabilities:
        own = {tool.capability_id for tool in plugin.private_tools.get(borrower.capability_id, ())}
        for reference in borrower.allowed_tools:
            names_own_tool = reference in own or f"{borrower.capability_id}.{reference}" in own
            if not (
                is_optional(reference)
                or reference.startswith(later)
                or names_own_tool
                or look_up(borrower, reference, catalogue)
            ):
                yield f"{label(borrower)} borrows {reference!r}, {_why_missing(reference, catalogue)}"


def _why_missing(reference: str, catalogue: Catalogue) -> str:
    for id, capability in catalogue.items():
        for tool in plugin_of(capability).private_tools.get(id, ()):
            if f".{tool.capability_id}".endswith(f".{reference}"):
                return f"which is private to the sub-agent {id!r}. Borrow that sub-agent, or make the tool public."
    advice = did_you_mean(reference, catalogue) or " Install the plugin that has it, or remove it from the list."
    return f"which no plugin provides.\n{advice.lstrip()}"


def find_cycle(starts: Iterable[CapabilityDescriptor], catalogue: Catalogue) -> list[str]:
    """Ids that borrow each other in a ring, the first repeated last; empty if there is none."""
    graph: dict[str, list[str]] = {}
    waiting = [each.capability_id for each in starts if each.allowed_tools]
    while waiting:
        if (id := waiting.pop()) not in graph:
            graph[id] = borrowed_ids(catalogue[id], catalogue)
            waiting += graph[id]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def cycle_message(cycle: list[str], catalogue: Catalogue) -> str:
    return f"{label(catalogue[cycle[0]])} is in a cycle: {' -> '.join(cycle)}. Remove one of these from allowed_tools."


class Names:
    """The plugin ids and capability ids, private ones included, that are taken."""

    def __init__(self) -> None:
        self.plugins: dict[str, PluginDescriptor] = {}
        self._ids: dict[str, PluginDescriptor] = {}

    def clash(self, plugin: PluginDescriptor) -> str | None:
        for id, taken in [(plugin.plugin_id, self.plugins), *((id, self._ids) for id in all_ids(plugin))]:
            if id in taken:
                return (
                    f"duplicate id {id!r}: both ({taken[id].source}) and ({plugin.source}) have it. Rename or drop one."
                )
        return None

    def add(self, plugin: PluginDescriptor) -> None:
        self.plugins[plugin.plugin_id] = plugin
        self._ids.update(dict.fromkeys(all_ids(plugin), plugin))

    def remove(self, plugin: PluginDescriptor) -> None:
        del self.plugins[plugin.plugin_id]
        for id in all_ids(plugin):
            del self._ids[id]
