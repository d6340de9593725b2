"""`regnexe show ID`"""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from regnexe_core import CapabilityDescriptor, Marketplace, PluginError, RegnexeAgent
from regnexe_core.cli import output
from regnexe_core.cli.commands.listing import KINDS, as_json, table
from regnexe_core.cli.options import SessionOptions
from regnexe_core.plugins.descriptors import plugin_of
from regnexe_core.runtime.user_marketplace import UserMarketplace

_IN_THE_HEADING_OR_LAST = {"capability_id", "name", "type", "description", "parameters"}


def show(
    options: SessionOptions,
    id: Annotated[str, typer.Argument(metavar="ID", help="An id that `regnexe list` prints, or a plugin's id.")],
) -> None:
    """Describe one capability and its parameters, or one plugin and its capabilities."""
    with options.inspecting_builder().build() as agent:
        data, lines = _describe(agent, options.marketplace_of(agent), id)
    if options.json:
        output.json_result(data)
    else:
        output.result("\n".join(lines))


def _describe(
    agent: RegnexeAgent, marketplace: Marketplace | UserMarketplace, id: str
) -> tuple[dict[str, Any], Iterator[str]]:
    """Return the capability or the plugin with this id, as JSON and as lines of text."""
    try:
        capability = marketplace.resolve(id)
    except PluginError:
        public = [each for each in marketplace.capabilities() if each.plugin_id == id]
        if not public:
            raise
        plugin = plugin_of(public[0]).to_json()
        del plugin["capabilities"], plugin["private_tools"]
        return plugin | {"capabilities": as_json(agent, public)}, _plugin_lines(plugin, public)
    [data] = as_json(agent, [capability])
    return data, _capability_lines(capability, data)


def _plugin_lines(plugin: Mapping[str, Any], public: list[CapabilityDescriptor]) -> Iterator[str]:
    yield f"{plugin['plugin_id']} (plugin)"
    yield plugin["description"]
    yield ""
    yield from _fields(plugin, {"plugin_id", "description"})
    yield ""
    yield table(public)


def _capability_lines(capability: CapabilityDescriptor, data: Mapping[str, Any]) -> Iterator[str]:
    yield f"{capability.capability_id} ({KINDS[capability.type]})"
    yield capability.description
    yield ""
    yield from _fields(data, _IN_THE_HEADING_OR_LAST)
    yield f"parameters: {json.dumps(capability.parameters, ensure_ascii=False, indent=2)}"


def _fields(data: Mapping[str, Any], shown_elsewhere: set[str]) -> Iterator[str]:
    for name, value in data.items():
        if value and name not in shown_elsewhere:
            yield f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
