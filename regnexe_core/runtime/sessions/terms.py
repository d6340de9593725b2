"""What a client sends along with a goal, so that a worker runs it as the client itself would."""

from dataclasses import asdict, replace

from regnexe_core.models.messages import Json
from regnexe_core.runtime.capabilities.access import public
from regnexe_core.runtime.compaction import History
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.limits import Limits

MAX_NAMED_PLUGINS = 500


def terms_of(host: Host) -> Json | None:
    """None without an engine: a run in this process has them at hand."""
    if host.engine is None:
        return None
    # One capability stands for each plugin, since a marketplace can be asked about nothing else.
    samples = {each.plugin_id: each.capability_id for each in host.marketplace.capabilities()}
    return {
        "system_prompt": host.system_prompt,
        "limits": asdict(host.limits),
        "history": asdict(host.history),
        "pinned": list(host.pinned),
        "plugins": dict(list(samples.items())[:MAX_NAMED_PLUGINS]),
    }


def under(terms: Json | None, host: Host) -> Host:
    if terms is None:
        return host
    return replace(
        host,
        system_prompt=terms["system_prompt"] or host.system_prompt,
        limits=Limits(**terms["limits"]),
        history=History(**terms["history"]),
        pinned=terms["pinned"] or host.pinned,
    )


def missing_plugins(terms: Json | None, host: Host) -> list[str]:
    wanted = terms["plugins"] if terms else {}
    return [
        plugin_id
        for plugin_id, id in wanted.items()
        if public(host.marketplace, id) is None and host.connections.why_down(id) is None
    ]
