"""What one user's MCP client is offered, and under which names."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from hashlib import sha256
from typing import Any

from mcp import types

from regnexe_core import CapabilityDescriptor, CapabilityType
from regnexe_core.extend import UserMarketplace, plugin_of
from regnexe_plugins.mcp.server.results import sendable

# This is stricter than MCP, because clients hand the names on to model vendors.
MAX_NAME_LENGTH = 64
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")


class Catalogue:
    """The tools and skills of one user's marketplace, by their names over MCP. Make a new one for each request.

    A client's name is always looked up here and never turned back into an id, so no spelling reaches anything else.
    """

    def __init__(self, marketplace: UserMarketplace, *, has_model: bool) -> None:
        self._marketplace, self._has_model = marketplace, has_model
        self._capabilities = marketplace.capabilities()

    @cached_property
    def tools(self) -> dict[str, CapabilityDescriptor]:
        """The public tools, and also the skills and sub-agents if there is a model to run them."""
        return _by_name(
            each
            for each in self._capabilities
            if each.model_invocable and (self._has_model or each.type is CapabilityType.MCP_TOOL)
        )

    @cached_property
    def skills(self) -> dict[str, CapabilityDescriptor]:
        """The skills that are served as prompts. One that needs approval is left out, as a prompt has no gate."""
        return _by_name(
            each
            for each in self._capabilities
            if each.type is CapabilityType.SKILL
            and not plugin_of(each).connects
            and self._marketplace.gate(each).waits == "never"
        )

    def instructions(self) -> str | None:
        """Return the guides of the plugins whose tools are offered."""
        plugins = dict.fromkeys(map(plugin_of, self.tools.values()))
        guides = [f"## {each.plugin_id}\n\n{each.instructions}" for each in plugins if each.instructions]
        return sendable("\n\n".join(guides)) or None


def tool_of(name: str, capability: CapabilityDescriptor) -> types.Tool:
    """Describe a capability as an MCP tool."""
    return types.Tool(
        name=name,
        title=capability.capability_id,
        description=sendable(capability.description),
        input_schema={"type": "object", **(capability.written_parameters or capability.parameters)},
        output_schema=output_schema_of(capability),
        annotations=types.ToolAnnotations(
            read_only_hint=capability.read_only, idempotent_hint=capability.read_only or capability.idempotent
        ),
    )


def output_schema_of(capability: CapabilityDescriptor) -> dict[str, Any] | None:
    """Return the schema of a capability's result if that is an object, the only kind that every revision allows."""
    schema = capability.output_schema or {}
    is_recursive_model = "$ref" in schema and "type" not in schema
    root = schema.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}) if is_recursive_model else schema
    return {"type": "object", **schema} if root.get("type") == "object" else None


def _by_name(capabilities: Iterable[CapabilityDescriptor]) -> dict[str, CapabilityDescriptor]:
    named = [(each.capability_id.replace(".", "__"), each) for each in capabilities]
    uses = Counter(name for name, _ in named)
    return {
        name if uses[name] == 1 and _is_valid(name) else _hashed(name, each.capability_id): each for name, each in named
    }


def _is_valid(name: str) -> bool:
    return len(name) <= MAX_NAME_LENGTH and not _FORBIDDEN.search(name)


def _hashed(name: str, capability_id: str) -> str:
    suffix = "_" + sha256(capability_id.encode()).hexdigest()[:10]
    # The end of a name tells more than its start, which is the plugin's id.
    return (_FORBIDDEN.sub("_", name) + suffix)[-MAX_NAME_LENGTH:]
