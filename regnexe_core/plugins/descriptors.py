"""Plugins and capabilities as data. The code behind them is bound on first use."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import InitVar, dataclass, field, fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from regnexe_core.plugins.requirements import HOST, Requirement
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
    aliases: tuple[str, ...] = ()
    """The full ids that this capability had in earlier versions of its plugin."""
    examples: tuple[str, ...] = field(default=(), repr=False)
    """Requests that it serves. They count in search, and never reach a model."""
    dependencies: tuple[str, ...] = ()
    """The names of the types of a tool's `Injected` parameters."""
    disallowed_tools: tuple[str, ...] = ()
    """Ids or globs that a skill or a sub-agent may not use, whatever it borrows."""
    output_schema: dict[str, Any] | None = field(default=None, hash=False, repr=False)
    """The JSON Schema of a sub-agent's answer, or of a tool's result where its return type gives one."""
    source: str = field(default="", compare=False)
    """Where it was written, for error messages."""
    # The link to the plugin is an InitVar and not a field. That way `dataclasses.replace` carries it over to a copy,
    # while `asdict`, `repr` and comparisons see plain data and none of the plugin's private tools.
    _plugin: InitVar[Any] = None

    def __post_init__(self, _plugin: Any) -> None:
        object.__setattr__(self, "_plugin", _plugin)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a dict of JSON values."""
        return _json_fields(self) | {"type": self.type.value}


def _json_fields(descriptor: Any) -> dict[str, Any]:
    values = {each.name: getattr(descriptor, each.name) for each in fields(descriptor) if each.name[0] != "_"}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _with_tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in data.items()}


@dataclass(frozen=True)
class ToolCode:
    parameters: Parameters
    target: Callable[..., Any] | str
    """A function, or the name of a method."""
    owner: type | None = None
    """The nested sub-agent that has the method, where the plugin itself does not."""
    gate: Callable[[dict[str, Any], Any], bool | Awaitable[bool]] | None = None


@dataclass
class PluginCode:
    """What a descriptor cannot write as JSON."""

    tools: dict[str, ToolCode] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)
    """By sub-agent: the models that were given as objects."""
    output_types: dict[str, Any] = field(default_factory=dict)
    """The `output_type` of each sub-agent that gave a Python type, by the sub-agent's id."""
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
    requires: tuple[str, ...] = ()
    """The plugins that it needs, each with the versions that will do, such as "crm>=1.2,<2"."""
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
        """Link capabilities to this plugin, so that an agent can run them whichever marketplace hands them back."""
        adopted = tuple(replace(each) if vars(each)["_plugin"] else each for each in capabilities)
        for each in adopted:
            vars(each)["_plugin"] = self
        return adopted

    @staticmethod
    def builder() -> "PluginBuilder":
        """Put a plugin together without a class."""
        from regnexe_core.plugins.builder import PluginBuilder

        return PluginBuilder()

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a dict of JSON values."""
        return _json_fields(self) | {
            "capabilities": [each.to_json() for each in self.capabilities],
            "private_tools": {id: [each.to_json() for each in own] for id, own in self.private_tools.items()},
        }


def _capability_from_json(data: Mapping[str, Any]) -> CapabilityDescriptor:
    return CapabilityDescriptor(**{**_with_tuples(data), "type": CapabilityType(data["type"])})


def plugin_from_json(data: Mapping[str, Any], code: Callable[[], PluginCode]) -> PluginDescriptor:
    read = _capability_from_json
    parts = {
        "capabilities": tuple(map(read, data["capabilities"])),
        "private_tools": {id: tuple(map(read, own)) for id, own in data["private_tools"].items()},
    }
    return PluginDescriptor(**{**_with_tuples(data), **parts}, _code=code)


def plugin_of(capability: CapabilityDescriptor) -> PluginDescriptor:
    """The plugin that a capability belongs to."""
    plugin: PluginDescriptor | None = vars(capability)["_plugin"]
    if plugin is None:  # A marketplace made this descriptor itself.
        plugin = PluginDescriptor(plugin_id=capability.plugin_id, capabilities=(capability,))
    return plugin


def code_of(plugin: PluginDescriptor) -> PluginCode:
    """This may import the plugin."""
    return plugin._code()


def required_plugin_ids(plugin: PluginDescriptor) -> frozenset[str]:
    """Return the ids of the plugins in a plugin's `requires`."""
    return frozenset(Requirement.parse(each).plugin_id for each in plugin.requires) - {HOST}


def all_ids(plugin: PluginDescriptor) -> list[str]:
    """The ids of a plugin's capabilities and of its private tools."""
    private = [tool for own in plugin.private_tools.values() for tool in own]
    return [each.capability_id for each in (*plugin.capabilities, *private)]
