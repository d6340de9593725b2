"""What an MCP client is offered, and under which names."""

import re
from collections import Counter
from hashlib import sha256

from mcp import types

from regnexe_core import CapabilityDescriptor, CapabilityType, Marketplace
from regnexe_core.extend import plugin_of
from regnexe_plugins.mcp.server.streams import sendable

# Stricter than MCP, because clients hand the names on to model vendors.
MAX_NAME_LENGTH = 64
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")

Catalogue = dict[str, CapabilityDescriptor]


def catalogue_of(marketplace: Marketplace, *, has_model: bool) -> Catalogue:
    offered = [
        each
        for each in marketplace.capabilities()
        if each.model_invocable and (has_model or each.type is CapabilityType.MCP_TOOL)
    ]
    names = [each.capability_id.replace(".", "__") for each in offered]
    uses = Counter(names)
    return {
        name if uses[name] == 1 and _is_valid(name) else _hashed(name, each.capability_id): each
        for name, each in zip(names, offered, strict=True)
    }


def _is_valid(name: str) -> bool:
    return len(name) <= MAX_NAME_LENGTH and not _FORBIDDEN.search(name)


def _hashed(name: str, capability_id: str) -> str:
    suffix = "_" + sha256(capability_id.encode()).hexdigest()[:10]
    # The end of a name tells more than its start, which is the plugin's id.
    return (_FORBIDDEN.sub("_", name) + suffix)[-MAX_NAME_LENGTH:]


def tool_of(name: str, capability: CapabilityDescriptor) -> types.Tool:
    return types.Tool(
        name=name,
        title=capability.capability_id,
        description=sendable(capability.description),
        input_schema={"type": "object", **capability.parameters},
        annotations=types.ToolAnnotations(
            read_only_hint=capability.read_only, idempotent_hint=capability.read_only or capability.idempotent
        ),
    )


def instructions_of(catalogue: Catalogue) -> str | None:
    plugins = dict.fromkeys(map(plugin_of, catalogue.values()))
    guides = [f"## {each.plugin_id}\n\n{each.instructions}" for each in plugins if each.instructions]
    return sendable("\n\n".join(guides)) or None
