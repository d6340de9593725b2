"""The one scanner. Where a tool is written decides where it goes: the marketplace, or its sub-agent's private tools."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from regnexe_core.errors import PluginError
from regnexe_core.plugins import option_checks as read
from regnexe_core.plugins.decorators import Kind, Mark, mark_of
from regnexe_core.plugins.descriptors import (
    CapabilityDescriptor,
    CapabilityType,
    PluginCode,
    PluginDescriptor,
    ToolCode,
)
from regnexe_core.plugins.members import FoundTool, found_tool, marked_members, unmarked_holders
from regnexe_core.plugins.source_locations import caller_place
from regnexe_core.plugins.tools import dependency_name


def describe(thing: Any) -> PluginDescriptor:
    """Scan a plugin, a skill or a sub-agent, given as a class or an instance, or one tool. Nothing is constructed."""
    if isinstance(thing, PluginDescriptor):
        return thing
    cls = thing if isinstance(thing, type) else type(thing)
    mark = mark_of(cls)
    if mark is None:
        return _describe_lone_tool(thing, cls)
    scan = Scan(mark.options["id"], mark.place)
    scan.code.subject, scan.code.config = thing, mark.options.get("config")
    options = {**mark.options, "description": mark.options["description"] or _docstring(cls)}
    if thing is cls:
        scan.check_constructor(cls, mark)
    if mark.kind == "plugin":
        scan.add_members(cls)
        return scan.finish(options, cls.__qualname__)
    scan.add_agent(mark.kind, options, mark.place, cls=cls, alone=True)
    return scan.finish({"description": options["description"]})


def describe_agent(kind: Kind, id: str, config: Mapping[str, Any], place: str) -> PluginDescriptor:
    """Scan the dict form of a skill or a sub-agent that stands alone."""
    scan = Scan(id, place)
    scan.add_agent(kind, config, place, alone=True)
    return scan.finish({"description": scan.public[0].description if scan.public else ""})


def describe_tool(thing: Any) -> CapabilityDescriptor:
    return describe(thing).capabilities[0]


def _describe_lone_tool(thing: Any, cls: type) -> PluginDescriptor:
    tool = None if any(marked_members(cls)) else found_tool(thing)
    if tool is None:
        raise PluginError(
            f"{cls.__qualname__ if thing is cls else repr(thing)} ({caller_place()}) is neither a plugin nor a tool. "
            f"Put @plugin(id=...) on the class {cls.__qualname__}, or pass a function or a Tool."
        )
    scan = Scan(tool.name, tool.place)
    scan.add_tool(tool, tool.name, scan.public)
    return scan.finish({"description": scan.public[0].description if scan.public else ""})


def _docstring(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")


def _tagged(capability: CapabilityDescriptor, tags: tuple[str, ...]) -> CapabilityDescriptor:
    """A plugin's tags are also those of its capabilities."""
    return replace(capability, tags=tuple(dict.fromkeys(capability.tags + tags))) if tags else capability


class Scan:
    """One plugin while it is read. Mistakes are gathered, so that its author hears of them all at once."""

    def __init__(self, plugin_id: str, place: str) -> None:
        self.plugin_id, self.place = plugin_id, place
        self.public: list[CapabilityDescriptor] = []
        self.private: dict[str, tuple[CapabilityDescriptor, ...]] = {}
        self.code = PluginCode()
        self._owners: dict[str, str] = {}
        self.mistakes: list[str] = []

    def add_members(self, cls: type) -> None:
        """The body of a plugin class."""
        for nested in unmarked_holders(cls):
            self.mistakes.append(
                f"the class {nested.__qualname__} ({self.place}) has tools but no decorator. "
                "Put @agent_subagent on it, or move its tools up into the plugin."
            )
        for member in marked_members(cls):
            if isinstance(member, FoundTool):
                self.add_tool(member, f"{self.plugin_id}.{member.name}", self.public)
                continue
            nested, mark = member
            if mark.kind == "plugin":
                self.mistakes.append(
                    f"plugin {nested.__qualname__} ({mark.place}) is inside another plugin. Move it to the top level."
                )
                continue
            self.code.members.append(nested)
            self.check_constructor(nested, mark, nested=True)
            options = {**mark.options, "description": mark.options["description"] or _docstring(nested)}
            self.add_agent(mark.kind, options, mark.place, cls=nested)

    def add_tool(self, tool: FoundTool, id: str, into: list[CapabilityDescriptor], owner: type | None = None) -> None:
        with self._reading(f"tool {tool.label} ({tool.place})") as subject:
            options = tool.options
            read.check_names(options, read.TOOL_OPTIONS)
            self._claim(id, subject)
            description, parameters = tool.read()
            self.code.tools[id] = ToolCode(parameters, tool.target, owner, read.gate(options))
            self.code.members.append(tool.origin)
            descriptor = CapabilityDescriptor(
                capability_id=id,
                plugin_id=self.plugin_id,
                type=CapabilityType.MCP_TOOL,
                name=read.checked_id(tool.name),
                description=read.text(options, "description") or description,
                tags=read.tags(options),
                parameters=parameters.schema,
                read_only=bool(options.get("read_only")),
                idempotent=bool(options.get("idempotent")),
                requires_approval=bool(options.get("requires_approval")),
                timeout=read.timeout(options),
                aliases=read.aliases(options, id.removesuffix(tool.name)),
                examples=read.strings(options, "examples"),
                dependencies=tuple(dict.fromkeys(map(dependency_name, parameters.dependencies.values()))),
                output_schema=tool.output_schema(),
                source=tool.place,
            )
            into.append(descriptor)

    def add_agent(
        self, kind: Kind, options: Mapping[str, Any], place: str, *, cls: type | None = None, alone: bool = False
    ) -> None:
        """A skill or a sub-agent, from a decorator or a dict."""
        if not isinstance(options, Mapping):
            self.mistakes.append(f"a {kind} ({place}) is given as {options!r}. Give a dict.")
            return
        name = options.get("id") or options.get("name")
        id = self.plugin_id if alone else f"{self.plugin_id}.{name}"
        with self._reading(f"{kind} {id!r} ({f'{cls.__qualname__}, ' if cls else ''}{place})") as subject:
            is_skill = kind == "skill"
            read.check_names(options, read.SKILL_OPTIONS if is_skill else read.SUB_AGENT_OPTIONS)
            self._claim(id, subject)
            listed = read.items(options, "allowed_tools") + read.items(options, "tools")
            owned = self._owned_tools(cls, [each for each in listed if not isinstance(each, str)])
            if is_skill and owned:
                raise PluginError(f"has the tool {owned[0].label} ({owned[0].place}). {read.OWN_TOOLS_ELSEWHERE}")
            descriptor = CapabilityDescriptor(
                capability_id=id,
                plugin_id=self.plugin_id,
                type=CapabilityType.SKILL if is_skill else CapabilityType.SUB_AGENT,
                name=read.checked_id(name or (id.rpartition(".")[2] if alone else None)),
                description=read.text(options, "description"),
                tags=read.tags(options),
                context=read.skill_context(options) if is_skill else None,
                system_prompt=read.text(options, "system_prompt"),
                allowed_tools=tuple(each for each in listed if isinstance(each, str)),
                model=read.model_name(options),
                aliases=read.aliases(options, "" if alone else f"{self.plugin_id}."),
                examples=read.strings(options, "examples"),
                output_schema=read.output_schema(options),
                source=f"{cls.__qualname__}, {place}" if cls else place,
            )
            self.public.append(descriptor)
            if descriptor.model and not isinstance(options["model"], str):
                self.code.models[id] = options["model"]
            if descriptor.output_schema is not None and not isinstance(options["output_type"], Mapping):
                self.code.output_types[id] = options["output_type"]
            private: list[CapabilityDescriptor] = []
            for tool in owned:
                self.add_tool(tool, f"{id}.{tool.name}", private, owner=None if alone else cls)
            if private:
                self.private[id] = tuple(private)

    @staticmethod
    def _owned_tools(cls: type | None, listed: list[Any]) -> list[FoundTool]:
        tools = []
        for member in marked_members(cls) if cls else ():
            if not isinstance(member, FoundTool):
                raise PluginError(
                    f"holds the {member[1].kind} {member[0].__qualname__}. "
                    "Move that up into the plugin, and borrow it with allowed_tools."
                )
            tools.append(member)
        for thing in listed:
            if (tool := found_tool(thing)) is None:
                raise PluginError(f"lists {thing!r} among its tools. List ids, functions or Tool objects.")
            tools.append(tool)
        return tools

    def check_constructor(self, cls: type, mark: Mark, *, nested: bool = False) -> None:
        with self._reading(f"{mark.kind} {cls.__qualname__} ({mark.place})"):
            config = mark.options.get("config")
            if config is not None and not (isinstance(config, type) and issubclass(config, BaseModel)):
                raise PluginError(f"has config={config!r}. Give a subclass of pydantic.BaseModel.")
            if config and not read.accepts(cls, 1):
                raise PluginError("has a config but cannot be constructed from it. Write __init__(self, config).")
            if not config and not read.accepts(cls, 0):
                fix = "Use ToolContext.plugin instead." if nested else "Pass an instance, or declare a config model."
                raise PluginError(f"has a constructor that needs arguments. {fix}")

    def finish(self, options: Mapping[str, Any], label: str = "") -> PluginDescriptor:
        """The descriptor, or `PluginError` with a line for each mistake."""
        with self._reading(f"plugin {label or self.plugin_id!r} ({self.place})"):
            tags = read.tags(options)
            code = self.code
            descriptor = PluginDescriptor(
                plugin_id=read.checked_id(self.plugin_id),
                name=read.text(options, "name") or self.plugin_id,
                version=str(options.get("version") or ""),
                description=read.text(options, "description"),
                tags=tags,
                requires=read.requires(options),
                instructions=inspect.cleandoc(read.text(options, "instructions")),
                source=f"{label}, {self.place}" if label else self.place,
                capabilities=tuple(_tagged(each, tags) for each in self.public),
                private_tools=self.private,
                configurable=code.config is not None and isinstance(code.subject, type),
                _code=lambda: code,
            )
        if self.mistakes:
            raise PluginError("\n".join(self.mistakes))
        return descriptor

    def _claim(self, id: str, subject: str) -> None:
        if id in self._owners:
            raise PluginError(f"has the duplicate id {id!r}, as does {self._owners[id]}. Rename one of them.")
        self._owners[id] = subject

    @contextmanager
    def _reading(self, subject: str) -> Iterator[str]:
        try:
            yield subject
        except PluginError as error:
            self.mistakes.append(f"{subject} {error}")
