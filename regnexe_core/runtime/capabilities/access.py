"""What a run may call. This is asked when a call executes, not only when tools are listed."""

from fnmatch import fnmatchcase

from regnexe_core.errors import PluginError
from regnexe_core.journal.state import Call, Run
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.marketplace.references import candidates, is_glob
from regnexe_core.plugins.descriptors import CapabilityDescriptor, plugin_of


def public(marketplace: Marketplace, id: str) -> CapabilityDescriptor | None:
    try:
        return marketplace.resolve(id)
    except (PluginError, LookupError):
        return None


def agent_of(marketplace: Marketplace, run: Run) -> CapabilityDescriptor | None:
    """The skill or the sub-agent that a child run is."""
    return public(marketplace, run.child.capability_id) if run.child and run.child.capability_id else None


def private_tools(marketplace: Marketplace, run: Run) -> tuple[CapabilityDescriptor, ...]:
    agent = agent_of(marketplace, run)
    return plugin_of(agent).private_tools.get(agent.capability_id, ()) if agent else ()


def find(marketplace: Marketplace, run: Run, id: str) -> CapabilityDescriptor | None:
    if run.parent is None:
        capability = public(marketplace, id)
        return capability if capability and capability.model_invocable else None
    scope = [*private_tools(marketplace, run), *public_scope(marketplace, run)]
    return next((each for each in scope if each.capability_id == id), None)


def called(marketplace: Marketplace, call: Call) -> CapabilityDescriptor | None:
    if call is call.run.direct:  # A person's own, which may name a skill that models cannot start.
        return public(marketplace, call.capability_id)
    return find(marketplace, call.run, call.capability_id)


def public_scope(marketplace: Marketplace, run: Run) -> list[CapabilityDescriptor]:
    if run.parent is None or run.child is None:
        return [each for each in marketplace.capabilities() if each.model_invocable]
    if run.child.capability_id is None:
        wanted, without = run.child.tools, run.child.without
        return [
            each
            for each in public_scope(marketplace, run.parent.run)
            if (wanted is None or each.capability_id in wanted)
            and not any(fnmatchcase(each.capability_id, glob) for glob in without)
        ]
    agent = agent_of(marketplace, run)
    return borrowed(marketplace, agent, run.parent.run) if agent else []


def borrowed(marketplace: Marketplace, agent: CapabilityDescriptor, caller: Run) -> list[CapabilityDescriptor]:
    """What a skill's or a sub-agent's `allowed_tools` mean right now. A lone "*" is all that its caller has."""
    found: list[CapabilityDescriptor] = []
    for reference in agent.allowed_tools:
        ids = candidates(agent, reference)
        if is_glob(reference):
            among = public_scope(marketplace, caller) if reference == "*" else marketplace.capabilities()
            found += [
                each
                for each in among
                if each.capability_id not in (agent.capability_id, *caller.path)
                and any(fnmatchcase(each.capability_id, id) for id in reversed(ids))
            ]
        elif capability := next(filter(None, (public(marketplace, id) for id in _not_shadowed(agent, ids))), None):
            found.append(capability)
    return list({each.capability_id: each for each in found}.values())


def _not_shadowed(agent: CapabilityDescriptor, ids: list[str]) -> list[str]:
    """An id in the borrower's own plugin keeps its meaning while it is disabled."""
    own = any(each.capability_id == ids[0] for each in plugin_of(agent).capabilities)
    return ids[:1] if own else ids
