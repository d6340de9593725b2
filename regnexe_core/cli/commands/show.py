"""`regnexe show ID`"""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from regnexe_core import CapabilityDescriptor, Marketplace, PluginError
from regnexe_core.cli import output
from regnexe_core.cli.commands.listing import KINDS, table
from regnexe_core.cli.options import Options
from regnexe_core.plugins.descriptors import plugin_of

_IN_THE_HEADING_OR_LAST = {"capability_id", "name", "type", "description", "parameters"}


def show(
    options: Options,
    id: Annotated[str, typer.Argument(metavar="ID", help="An id that `regnexe list` prints, or a plugin's id.")],
) -> None:
    """Describe one capability and its parameters, or one plugin and its capabilities."""
    with options.builder().build() as agent:
        agent.connect()
        data, lines = _describe(agent.marketplace, id)
    if options.json:
        output.json_result(data)
    else:
        output.result("\n".join(lines))


def _describe(marketplace: Marketplace, id: str) -> tuple[dict[str, Any], Iterator[str]]:
    try:
        capability = marketplace.resolve(id)
    except PluginError:
        public = [each for each in marketplace.capabilities() if each.plugin_id == id]
        if not public:
            raise
        plugin = plugin_of(public[0]).to_json()
        del plugin["capabilities"], plugin["private_tools"]
        return plugin | {"capabilities": [each.to_json() for each in public]}, _plugin_lines(plugin, public)
    return capability.to_json(), _capability_lines(capability)


def _plugin_lines(plugin: Mapping[str, Any], public: list[CapabilityDescriptor]) -> Iterator[str]:
    yield f"{plugin['plugin_id']} (plugin)"
    yield plugin["description"]
    yield ""
    yield from _fields(plugin, {"plugin_id", "description"})
    yield ""
    yield table(public)


def _capability_lines(capability: CapabilityDescriptor) -> Iterator[str]:
    yield f"{capability.capability_id} ({KINDS[capability.type]})"
    yield capability.description
    yield ""
    yield from _fields(capability.to_json(), _IN_THE_HEADING_OR_LAST)
    yield f"parameters: {json.dumps(capability.parameters, ensure_ascii=False, indent=2)}"


def _fields(data: Mapping[str, Any], shown_elsewhere: set[str]) -> Iterator[str]:
    for name, value in data.items():
        if value and name not in shown_elsewhere:
            yield f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
