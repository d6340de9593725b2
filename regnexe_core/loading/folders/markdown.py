"""One Markdown file as one capability: a skill, a command or an agent."""

import re
import unicodedata
from dataclasses import replace
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Any

from regnexe_core.errors import PluginError
from regnexe_core.loading.discovery import Discovery
from regnexe_core.loading.folders.claude.aliases import DEFAULT_TOOLS, model_name, tool_ids, tool_names
from regnexe_core.loading.folders.frontmatter import Document, read_document
from regnexe_core.loading.loaded import Loaded
from regnexe_core.marketplace.protocol import Problem
from regnexe_core.plugins.descriptors import CapabilityDescriptor, CapabilityType


def read_skill(
    path: Path, plugin_id: str | None, discovery: Discovery, loaded: Loaded, *, root: Path | None = None
) -> CapabilityDescriptor:
    """`path` is a SKILL.md and `root` its plugin's folder. Without a `plugin_id` the skill is its own plugin."""
    document, folder = _read(path, loaded), path.absolute().parent
    name = document.text("name") or folder.name
    if name != folder.name:
        loaded.warnings.append(Problem(str(path), f"the skill {name!r} is in a folder named {folder.name!r}."))
    if not document.text("description"):
        loaded.warnings.append(Problem(str(path), "the skill has no description, so its first line is used."))
    skill = _as_skill(_capability(path, document, "skill", name, plugin_id, root), document, discovery)
    return replace(skill, folder=str(folder), extras=skill.extras | {"alias": folder.name})


def read_command(
    path: Path, plugin_id: str, discovery: Discovery, loaded: Loaded, *, root: Path | None = None
) -> CapabilityDescriptor:
    document = _read(path, loaded)
    return _as_skill(_capability(path, document, "command", path.stem, plugin_id, root), document, discovery)


def read_agent(
    path: Path, plugin_id: str, discovery: Discovery, loaded: Loaded, *, root: Path | None = None
) -> CapabilityDescriptor:
    """Only our own `subagents/NAME/AGENT.md` may name a model, or a tool without a plugin."""
    document = _read(path, loaded)
    ours = path.name.lower() == "agent.md" and path.parent.parent.name.lower() == "subagents"
    name = document.text("name") or (path.parent.name if path.name.lower() == "agent.md" else path.stem)
    agent = _capability(path, document, "agent", name, plugin_id, root)
    hint = document.text("model")
    names = tool_names(document.fields.get("tools", document.fields.get("allowed-tools")))
    denied = tool_names(document.fields.get("disallowedtools", document.fields.get("disallowed-tools"))) or []
    granted, unknown = _granted(names, denied, discovery, ours=ours)
    if unknown:
        message = f"unknown tools grant nothing: {', '.join(unknown)}. Map them with with_aliases(tools=...)."
        loaded.warnings.append(Problem(str(path), message))
    return replace(
        agent,
        type=CapabilityType.SUB_AGENT,
        allowed_tools=granted,
        model=model_name(hint, discovery) or (hint if ours and ":" in hint else None),
        extras=agent.extras | {"tools": names},
    )


def safe_id(name: str) -> str:
    """A name with no Latin letter or digit gets an id that is at least its own."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).lower()
    id = re.sub(r"[^a-z0-9_]+", "-", plain)[:64].strip("-_")
    return id or f"id-{sha256(ascii(name).encode()).hexdigest()[:8]}"


def words(value: Any) -> tuple[str, ...]:
    """Tags, from a list or from text with commas."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else []
    return tuple(dict.fromkeys(item.strip() for item in items if isinstance(item, str) and item.strip()))


def _read(path: Path, loaded: Loaded) -> Document:
    document = read_document(path)
    if "\0" in document.body:
        raise PluginError(f"{path}:1 is not UTF-8 text. Save the file as UTF-8.")
    if not document.body and not document.text("description"):
        raise PluginError(f"{path}:1 has neither a description nor instructions. Write them, or remove the file.")
    if document.flaw:
        loaded.warnings.append(Problem(str(path), f"{document.flaw} It was read key by key; quote that value."))
    return document


def _capability(
    path: Path, document: Document, kind: str, name: str, plugin_id: str | None, root: Path | None
) -> CapabilityDescriptor:
    folder = path.absolute().parent
    body = document.body.replace("${CLAUDE_PLUGIN_ROOT}", str(root.absolute() if root else folder))
    extras = {key: value for key, value in document.fields.items() if key not in ("name", "description")}
    return CapabilityDescriptor(
        capability_id=f"{plugin_id}.{safe_id(name)}" if plugin_id else safe_id(name),
        plugin_id=plugin_id or safe_id(name),
        type=CapabilityType.SKILL,
        name=name,
        description=document.text("description") or document.body.partition("\n")[0].strip("# \t"),
        tags=words(document.fields.get("tags")),
        system_prompt=body.replace("${CLAUDE_SKILL_DIR}", str(folder)),
        extras=extras | {"kind": kind},
        source=str(path),
    )


def _as_skill(skill: CapabilityDescriptor, document: Document, discovery: Discovery) -> CapabilityDescriptor:
    forks = document.text("context").lower() == "fork"
    return replace(
        skill,
        context="fork" if forks else "inline",
        allowed_tools=("*",) if forks else (),
        model=model_name(document.text("model"), discovery) if forks else None,
        model_invocable=document.text("disable-model-invocation").lower() not in ("true", "yes", "on", "1"),
        extras=skill.extras | {"tools": tool_names(document.fields.get("allowed-tools"))},
    )


def _granted(
    names: list[str] | None, denied: list[str], discovery: Discovery, *, ours: bool
) -> tuple[tuple[str, ...], list[str]]:
    """What an agent borrows, and the names that mean nothing here."""
    if names is None or "*" in names:
        if not denied:
            return ("*",), []
        names = [*DEFAULT_TOOLS, *discovery.tool_aliases]  # A grant cannot say "all but".
    found = {name: tool_ids(name, discovery) for name in names}
    if ours:
        found |= {name: [name] for name, ids in found.items() if ids is None and re.fullmatch(r"[\w*-]+\??", name)}
    barred = [id for name in denied for id in tool_ids(name.partition("(")[0], discovery) or [name]]
    ids = (id.removesuffix("?") for ids in found.values() for id in ids or ())
    kept = (f"{id}?" for id in ids if not any(fnmatchcase(id, bar) or fnmatchcase(bar, id) for bar in barred))
    return tuple(dict.fromkeys(kept)), [name for name, ids in found.items() if ids is None]
