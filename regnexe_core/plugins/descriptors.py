"""Plugins and capabilities as data. The code behind them is bound on first use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from regnexe_core.plugins.schema.arguments import Parameters

if TYPE_CHECKING:
    from regnexe_core.plugins.builder import PluginBuilder

TASK_PARAMETERS = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "What to do, with every detail that is needed."}},
    "required": ["task"],
}


class CapabilityType(StrEnum):
    MCP_TOOL = "MCP_TOOL"
    SKILL = "SKILL"
    SUB_AGENT = "SUB_AGENT"


@dataclass(frozen=True, kw_only=True)
class CapabilityDescriptor:
    """A tool, a skill or a sub-agent."""

    capability_id: str
    plugin_id: str
    type: CapabilityType
    name: str
    description: str
    tags: tuple[str, ...] = ()
    parameters: dict[str, Any] = field(default_factory=lambda: TASK_PARAMETERS, hash=False)
    context: Literal["fork", "inline"] | None = None
    read_only: bool = False
    idempotent: bool = False
    requires_approval: bool = False
    """True also where a predicate decides call by call."""
    timeout: float | None = None
    system_prompt: str = field(default="", repr=False)
    allowed_tools: tuple[str, ...] = ()
    """Ids or globs, as they were written. An id that ends in "?" is borrowed only if it is there."""
    model: str | None = None
    folder: str | None = None
    """Where a skill's bundled files are."""
    model_invocable: bool = True
    """False for a skill that only a person starts."""
    extras: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """What a file said that means nothing to the loop, as JSON values."""
    source: str = field(default="", compare=False)

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"type": self.type.value, "tags": list(self.tags), "allowed_tools": list(self.allowed_tools)}


@dataclass(frozen=True)
class ToolCode:
    parameters: Parameters
    target: Callable[..., Any] | str
    """A function, or the name of a method."""
    owner: type | None = None
    """The nested sub-agent that has the method, where the plugin itself does not."""
    gate: Callable[[dict[str, Any], Any], bool] | None = None


@dataclass
class PluginCode:
    """What a descriptor cannot write as JSON."""

    tools: dict[str, ToolCode] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)
    """By sub-agent: the models that were given as objects."""
    subject: Any = None
    """The plugin's class, or its instance if it came as one."""
    config: type[BaseModel] | None = None
    members: list[Any] = field(default_factory=list)
    """The functions and classes that the plugin is made of, which a module scan must not also load alone."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PluginDescriptor:
    """A plugin, whichever way it arrived."""

    plugin_id: str
    name: str = ""
    version: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    instructions: str = field(default="", repr=False)
    source: str = ""
    configurable: bool = False
    """Whether the agent constructs it from a `config` model."""
    connects: bool = False
    """Whether its tools are known only once it has connected."""
    capabilities: tuple[CapabilityDescriptor, ...] = ()
    private_tools: Mapping[str, tuple[CapabilityDescriptor, ...]] = field(default_factory=dict, repr=False)
    """By the id of the sub-agent that owns them."""
    _code: Callable[[], PluginCode] = field(default=PluginCode, repr=False)
    _origin: "PluginDescriptor | None" = field(default=None, repr=False)
    """The descriptor as it was before it connected. All its later listings share one running instance."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "capabilities", self._adopt(self.capabilities))
        object.__setattr__(self, "private_tools", {id: self._adopt(own) for id, own in self.private_tools.items()})

    def _adopt(self, capabilities: tuple[CapabilityDescriptor, ...]) -> tuple[CapabilityDescriptor, ...]:
        # The link is no field, so a capability stays plain data and shows nothing private. With it any marketplace
        # that hands back the capabilities it was given can be run from.
        adopted = tuple(replace(each) if "_plugin" in vars(each) else each for each in capabilities)
        for each in adopted:
            vars(each)["_plugin"] = self
        return adopted

    @staticmethod
    def builder() -> "PluginBuilder":
        """Put a plugin together without a class."""
        from regnexe_core.plugins.builder import PluginBuilder

        return PluginBuilder()

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name[0] != "_"} | {
            "tags": list(self.tags),
            "capabilities": [each.to_json() for each in self.capabilities],
            "private_tools": {id: [each.to_json() for each in own] for id, own in self.private_tools.items()},
        }


def _capability_from_json(data: Mapping[str, Any]) -> CapabilityDescriptor:
    lists = {"tags": tuple(data["tags"]), "allowed_tools": tuple(data["allowed_tools"])}
    return CapabilityDescriptor(**{**data, **lists, "type": CapabilityType(data["type"])})


def plugin_from_json(data: Mapping[str, Any], code: Callable[[], PluginCode]) -> PluginDescriptor:
    read = _capability_from_json
    parts = {
        "tags": tuple(data["tags"]),
        "capabilities": tuple(map(read, data["capabilities"])),
        "private_tools": {id: tuple(map(read, own)) for id, own in data["private_tools"].items()},
    }
    return PluginDescriptor(**{**data, **parts}, _code=code)


def plugin_of(capability: CapabilityDescriptor) -> PluginDescriptor:
    """The plugin that a capability belongs to."""
    plugin: PluginDescriptor = vars(capability)["_plugin"]
    return plugin


def code_of(plugin: PluginDescriptor) -> PluginCode:
    """This may import the plugin."""
    return plugin._code()


def all_ids(plugin: PluginDescriptor) -> list[str]:
    """The ids of a plugin's capabilities and of its private tools."""
    private = [tool for own in plugin.private_tools.values() for tool in own]
    return [each.capability_id for each in (*plugin.capabilities, *private)]
