"""A plugin put together in code, without a class."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

from regnexe_core.errors import PluginError
from regnexe_core.plugins.decorators import Kind
from regnexe_core.plugins.descriptors import PluginDescriptor
from regnexe_core.plugins.members import found_tool
from regnexe_core.plugins.scanner import Scan
from regnexe_core.plugins.source_locations import caller_place
from regnexe_core.plugins.tools import ToolSource


class PluginBuilder:
    """What `PluginDescriptor.builder()` returns."""

    def __init__(self) -> None:
        self._place = caller_place()
        self._options: dict[str, Any] = {}
        self._source: ToolSource | None = None
        self._tools: list[Any] = []
        self._agents: list[tuple[Kind, Mapping[str, Any]]] = []

    def plugin_id(self, plugin_id: str) -> Self:
        return self._set(id=plugin_id)

    def name(self, name: str) -> Self:
        return self._set(name=name)

    def version(self, version: str) -> Self:
        return self._set(version=version)

    def description(self, description: str) -> Self:
        return self._set(description=description)

    def tags(self, *tags: str | Iterable[str]) -> Self:
        """Takes tags one by one, or a list of them."""
        return self._set(tags=[tag for each in tags for tag in ([each] if isinstance(each, str) else each)])

    def instructions(self, instructions: str) -> Self:
        return self._set(instructions=instructions)

    def tool(self, *tools: Any) -> Self:
        """Add public tools: functions or `Tool` objects."""
        self._tools += tools
        return self

    def tool_source(self, source: ToolSource) -> Self:
        """Take all the plugin's tools from `source`, when an agent first needs them."""
        self._source = source
        return self

    def skill_config(self, *configs: Mapping[str, Any]) -> Self:
        """Add skills, each a dict with `name`, `description`, `system_prompt` and the ids of borrowed `tools`."""
        self._agents += [("skill", config) for config in configs]
        return self

    def sub_agent_config(self, *configs: Mapping[str, Any]) -> Self:
        """Add sub-agents: as skills, but with a `model`, and functions or `Tool` objects among their `tools`."""
        self._agents += [("sub-agent", config) for config in configs]
        return self

    def build(self) -> PluginDescriptor:
        if "id" not in self._options:
            raise PluginError(f"the plugin built at {self._place} has no id. Call plugin_id(...) before build().")
        scan = Scan(self._options["id"], self._place)
        if self._source is not None:
            if self._tools or self._agents:
                raise PluginError(f"plugin {scan.plugin_id!r} ({self._place}) has a tool source, and so nothing else.")
            scan.code.subject = self._source
            return replace(scan.finish(self._options), connects=True)
        for thing in self._tools:
            if (tool := found_tool(thing)) is None:
                raise PluginError(
                    f"plugin {scan.plugin_id!r} ({self._place}) has {thing!r} as a tool. Give a function."
                )
            scan.add_tool(tool, f"{scan.plugin_id}.{tool.name}", scan.public)
        for kind, config in self._agents:
            scan.add_agent(kind, config, self._place)
        return scan.finish(self._options)

    def _set(self, **options: Any) -> Self:
        self._options.update(options)
        return self
