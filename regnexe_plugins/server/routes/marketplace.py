"""Lists and searches plugins and their public capabilities."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query

from regnexe_core import CapabilityDescriptor, CapabilityType, Marketplace, PluginError
from regnexe_core.extend import plugin_of
from regnexe_plugins.server.runs import ServerRuns
from regnexe_plugins.server.schemas import Capability, OwnedTool, Plugin, PluginPage, Problem, SubAgent
from regnexe_plugins.server.wire import Json

router = APIRouter(prefix="/api", tags=["marketplace"])
Limit = Annotated[int, Query(ge=0, le=1_000_000)]


async def connected_marketplace(runs: ServerRuns) -> Marketplace:
    await runs.agent.aconnect()
    return runs.agent.marketplace


Connected = Annotated[Marketplace, Depends(connected_marketplace)]

# These routes are plain functions, which FastAPI runs in threads: a search can take long enough to stall streams.


@router.get("/capabilities", response_model=list[Capability])
def list_capabilities(
    marketplace: Connected,
    query: Annotated[str, Query(max_length=10_000)] = "",
    tag: Annotated[list[str] | None, Query()] = None,
    limit: Limit = 100,
    offset: Limit = 0,
) -> Json:
    """The public capabilities that have every `tag`. With a `query`, the best matches first."""
    tags = set(tag or ()) - {""}
    if query.strip():
        found = marketplace.search(query, limit=offset + limit, tags=tags or None)
    else:
        found = [each for each in marketplace.capabilities() if tags <= set(each.tags)]
    return Json([_capability(each) for each in found[offset : offset + limit]])


@router.get("/capabilities/{capability_id:path}", response_model=Capability)
def read_capability(marketplace: Connected, capability_id: str) -> Json:
    return Json(_capability(public_capability(marketplace, capability_id)))


@router.get("/plugins", response_model=PluginPage)
def list_plugins(marketplace: Connected, limit: Limit = 100, offset: Limit = 0) -> Json:
    """The plugins with their capabilities, and what could not be loaded."""
    groups = list(_by_plugin(marketplace).values())
    problems = [Problem(each.source, each.reason) for each in marketplace.problems]
    return Json(PluginPage([_plugin(each) for each in groups[offset : offset + limit]], len(groups), problems))


@router.get("/plugins/{plugin_id:path}", response_model=Plugin)
def read_plugin(marketplace: Connected, plugin_id: str) -> Json:
    if capabilities := _by_plugin(marketplace).get(plugin_id):
        return Json(_plugin(capabilities))
    raise HTTPException(404, f"There is no plugin {plugin_id!r:.200}.")


def public_capability(marketplace: Marketplace, capability_id: str) -> CapabilityDescriptor:
    """A private or disabled one is 404, exactly as one that does not exist."""
    try:
        return marketplace.resolve(capability_id)
    except PluginError:
        raise HTTPException(404, f"There is no public capability {capability_id!r:.200}.") from None


def _by_plugin(marketplace: Marketplace) -> dict[str, list[CapabilityDescriptor]]:
    groups: dict[str, list[CapabilityDescriptor]] = {}
    for each in marketplace.capabilities():
        groups.setdefault(each.plugin_id, []).append(each)
    return groups


def _plugin(capabilities: Sequence[CapabilityDescriptor]) -> Plugin:
    plugin = plugin_of(capabilities[0])
    members = [_sub_agent(c) if c.type is CapabilityType.SUB_AGENT else _capability(c) for c in capabilities]
    return Plugin(plugin.plugin_id, plugin.name, plugin.version, plugin.description, list(plugin.tags), members)


def _sub_agent(descriptor: CapabilityDescriptor) -> SubAgent:
    owned = plugin_of(descriptor).private_tools.get(descriptor.capability_id, ())
    return SubAgent(**vars(_capability(descriptor)), owns=[OwnedTool(each.name, each.description) for each in owned])


def _capability(descriptor: CapabilityDescriptor) -> Capability:
    values = descriptor.to_json()
    return Capability(**{field.name: values[field.name] for field in fields(Capability)})
