"""Compares two listings of capabilities, and finds the changes that would break a caller or weaken a safeguard."""

import json
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.marketplace.protocol import Problem
from regnexe_core.plugins.schema.narrowing import narrowings

Listed = Mapping[str, Any]
"""One capability, as `CapabilityDescriptor.to_json` gives it."""
_KINDS = {"MCP_TOOL": "tool", "SKILL": "skill", "SUB_AGENT": "sub-agent"}


def read_listing(path: Path) -> list[Listed]:
    """Return the capabilities in a file from `regnexe list --json`. Raises `PluginError` if it is not one."""
    advice = f"Make it with: regnexe list --json > {path}"
    try:
        listing = json.loads(path.read_bytes())  # Given bytes, this also reads the UTF-16 that PowerShell writes.
    except OSError as error:
        raise PluginError(f"{path} cannot be read: {error.strerror}. {advice}") from error
    except (ValueError, RecursionError) as error:
        raise PluginError(f"{path} is not valid JSON: {error}. {advice}") from error
    if not isinstance(listing, list) or not all(map(_is_capability, listing)):
        raise PluginError(f"{path} is not a list of capabilities. {advice}")
    return listing


def _is_capability(entry: Any) -> bool:
    has_id = isinstance(entry, dict) and isinstance(entry.get("capability_id"), str)
    if not has_id or not isinstance(entry.get("parameters", {}), dict):
        return False
    safeguards = entry.get("safeguards", [])
    return isinstance(safeguards, list) and all(isinstance(each, dict) and each.get("id_hashes") for each in safeguards)


def safeguards_of(private_tool: Listed) -> Listed:
    """Return what a listing keeps of a private tool. A listing names only public things, so its ids are hashed."""
    ids = [private_tool["capability_id"], *private_tool["aliases"]]
    kept = ("requires_approval", "conditional_approval", "read_only", "idempotent")
    return {"id_hashes": [_hash(each) for each in ids], **{key: private_tool[key] for key in kept}}


def _hash(id: str) -> str:
    return sha256(id.encode(errors="replace")).hexdigest()[:16]


def breaking_changes(old: Sequence[Listed], new: Sequence[Listed], private: Sequence[Listed] = ()) -> list[Problem]:
    """Return what breaks when `old` is replaced by `new`. The source of each problem is the old capability's id.

    `private` holds the tools that the sub-agents of `new` own. Additions break nothing, and neither does a new name
    that lists the former one in its `aliases`.
    """
    by_id = {id: each for each in new for id in (each["capability_id"], *each.get("aliases", ()))}
    old_ids = {each["capability_id"] for each in old}
    added = [each for each in new if each["capability_id"] not in old_ids]
    problems = []
    for before in old:
        id = before["capability_id"]
        after = by_id.get(id)
        problems += [Problem(id, each) for each in (_changes(before, after) if after else [_removal(before, added)])]
        if after:
            lost = (alias for alias in before.get("aliases", ()) if alias not in by_id)
            problems += [Problem(id, f"its former name {alias!r} was removed from its aliases.") for alias in lost]
    return problems + _weakened_private_tools([own for each in old for own in each.get("safeguards", ())], private)


def _removal(before: Listed, added: Sequence[Listed]) -> str:
    siblings = [each for each in added if each.get("plugin_id") == before.get("plugin_id")]
    for each in siblings:
        if all(each.get(key) == before.get(key) for key in ("type", "description", "parameters")):
            return f"it was renamed to {each['capability_id']!r}. Give that aliases=[{before.get('name')!r}]."
    near = did_you_mean(before["capability_id"], [each["capability_id"] for each in siblings])
    return f"it was removed or renamed.{near} A renamed capability needs its former name in aliases."


def _changes(before: Listed, after: Listed) -> Iterator[str]:
    if before.get("type", after["type"]) != after["type"]:
        yield f"it was a {_KINDS.get(str(before['type']))}, and is now a {_KINDS.get(after['type'])}."
    yield from narrowings(before.get("parameters", {}), after["parameters"])
    yield from _weakened_safeguards(before, after)
    if before.get("model_invocable", True) != after.get("model_invocable", True):
        yield "a model may now start it." if after["model_invocable"] else "a model may no longer start it."


def _weakened_safeguards(before: Listed, after: Listed) -> Iterator[str]:
    if before.get("requires_approval") and not after.get("requires_approval"):
        yield "its gate was lost: it no longer requires approval."
    # A listing from before gates were told apart does not say whether the old gate was conditional.
    elif (
        before.get("requires_approval")
        and before.get("conditional_approval") is False
        and after.get("conditional_approval")
    ):
        yield "its gate was weakened: every call required approval, and now only some do."
    if _is_repeatable(before) and not _is_repeatable(after):
        yield "it is no longer safe to repeat: it is neither read_only nor idempotent."
    elif before.get("read_only") and not after.get("read_only"):
        yield "it is no longer read_only."


def _is_repeatable(capability: Listed) -> bool:
    return bool(capability.get("read_only") or capability.get("idempotent"))


def _weakened_private_tools(old: Sequence[Listed], new: Sequence[Listed]) -> list[Problem]:
    """Compare a sub-agent's own tools. Nothing outside it calls them, so only their safeguards matter."""
    by_hash = {hash: each for each in new for hash in safeguards_of(each)["id_hashes"]}
    pairs = ((before, after) for before in old if (after := by_hash.get(before["id_hashes"][0])))
    return [
        Problem(after["capability_id"], each) for before, after in pairs for each in _weakened_safeguards(before, after)
    ]
