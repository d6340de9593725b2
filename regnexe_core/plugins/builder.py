"""Puts a plugin together in code, without a class."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar

from regnexe_core.errors import PluginError
from regnexe_core.plugins.collector import Collector
from regnexe_core.plugins.decorators import Kind
from regnexe_core.plugins.members import found_tool
from regnexe_core.plugins.source_locations import caller_place
from regnexe_core.plugins.tools import ToolSource

# This is always `PluginDescriptor`. Its module imports this one, so it passes the class in.
Descriptor = TypeVar("Descriptor")


class PluginBuilder(Generic[Descriptor]):
    """What `PluginDescriptor.builder()` returns. Every method but `build` returns the builder."""

    def __init__(self, descriptor_class: Callable[..., Descriptor]) -> None:
        self._descriptor_class, self._place = descriptor_class, caller_place()
        self._options: dict[str, Any] = {}
        self._source: ToolSource | None = None
        self._tools: list[Any] = []
        self._agents: list[tuple[Kind, Mapping[str, Any]]] = []

    def plugin_id(self, plugin_id: str) -> Self:
        """Set the id that the ids of the plugin's capabilities start with. It is required."""
        return self._set(id=plugin_id)

    def name(self, name: str) -> Self:
        """Set the name shown in listings. It defaults to the id."""
        return self._set(name=name)

    def version(self, version: str) -> Self:
        """Set the version that other plugins' `requires` are checked against."""
        return self._set(version=version)

    def description(self, description: str) -> Self:
        """Set the description, which is shown in listings and counts in search."""
        return self._set(description=description)

    def tags(self, *tags: str | Iterable[str]) -> Self:
        """Set the tags of the plugin and of its capabilities, given one by one or as a list."""
        return self._set(tags=_flattened(tags))

    def requires(self, *requirements: str | Iterable[str]) -> Self:
        """Set the plugins that this one needs, such as "crm>=1.2,<2", given one by one or as a list."""
        return self._set(requires=_flattened(requirements))

    def instructions(self, instructions: str) -> Self:
        """Set a guide that is in the system prompt while any of the plugin's capabilities is offered."""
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
        """Add sub-agents: dicts like a skill's, which may also have a `model`, an `output_type` and tools to own."""
        self._agents += [("sub-agent", config) for config in configs]
        return self

    def build(self) -> Descriptor:
        """Return the plugin's descriptor. Raises `PluginError` with a line for each mistake in it."""
        if "id" not in self._options:
            raise PluginError(f"the plugin built at {self._place} has no id. Call plugin_id(...) before build().")
        collector = Collector(self._options["id"], self._place)
        subject = f"plugin {collector.plugin_id!r} ({self._place})"
        if self._source is not None:
            if self._tools or self._agents:
                raise PluginError(f"{subject} has a tool source, so it can have nothing else. Split it in two plugins.")
            collector.code.subject = self._source
        for thing in self._tools:
            if (tool := found_tool(thing)) is None:
                raise PluginError(f"{subject} has {thing!r} as a tool. Give a function.")
            collector.add_tool(tool)
        for kind, config in self._agents:
            collector.add_agent(kind, config, self._place)
        return self._descriptor_class(**collector.finish(self._options), connects=self._source is not None)

    def _set(self, **options: Any) -> Self:
        self._options.update(options)
        return self


def _flattened(values: Iterable[str | Iterable[str]]) -> list[str]:
    return [value for each in values for value in ([each] if isinstance(each, str) else each)]
