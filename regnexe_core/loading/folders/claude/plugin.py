"""A Claude Code plugin: which of its files are capabilities, and the descriptor that they make."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from regnexe_core.errors import PluginError
from regnexe_core.loading.discovery import Discovery
from regnexe_core.loading.folders.claude.manifests import Manifest, listed_path
from regnexe_core.loading.folders.files import real
from regnexe_core.loading.folders.markdown import read_agent, read_command, read_skill, safe_id, words
from regnexe_core.loading.folders.tree import Tree
from regnexe_core.loading.loaded import Loaded
from regnexe_core.marketplace.protocol import Problem
from regnexe_core.plugins.descriptors import CapabilityDescriptor, PluginDescriptor

NOTES = frozenset({"readme.md", "changelog.md", "license.md", "contributing.md", "claude.md", "agents.md"})
UNLOADED = {
    ".mcp.json": "its servers are not started. To enable them, name this file with -p or in regnexe.toml.",
    "hooks/hooks.json": "Claude Code hooks are not run. Use middleware or approval rules.",
}


@dataclass(frozen=True)
class Component:
    kind: str
    """The name of its default folder: skills, agents or commands."""
    path: Path


def components_of(manifest: Manifest, tree: Tree, loaded: Loaded) -> list[Component]:
    """Each file once, in the order in which they win a clash: commands last, then by path."""
    found: dict[Path, Component] = {}
    for kind in ("skills", "agents", "commands"):
        for place in _places(manifest, kind, tree, loaded):
            for component in components_in(place, kind, tree):
                found.setdefault(real(component.path), component)
    if not manifest.listed_only and (own := tree.skill_file(manifest.root)):
        found.setdefault(real(own), Component("skills", own))
    return sorted(found.values(), key=lambda each: (each.kind == "commands", each.path))


def components_in(place: Path, kind: str, tree: Tree) -> Iterator[Component]:
    def is_no_plugin(folder: Path) -> bool:
        is_ours = tree.has_our_manifest(folder) and not tree.skill_file(folder)
        return not (is_ours or tree.claude_file(folder, "plugin.json"))

    if not place.is_dir():
        yield Component("skills" if place.name.lower() == "skill.md" else kind, place)
        return
    skills: set[Path] = set()
    for folder in tree.walk(place, is_no_plugin):
        if skill := tree.skill_file(folder):
            skills.add(folder)
            yield Component("skills", skill)
        elif kind != "skills" and skills.isdisjoint(folder.parents):
            for path in tree.listing(folder).files.values():
                if path.suffix.lower() == ".md" and path.name.lower() not in NOTES:
                    yield Component(kind, path)


def _places(manifest: Manifest, kind: str, tree: Tree, loaded: Loaded) -> list[Path]:
    """Listed agents and commands replace the default folder; listed skills add to it."""
    written = manifest.fields.get(kind)
    places = []
    for each in written if isinstance(written, list) else [written] if written else []:
        with loaded.isolating(str(manifest.source)):
            places.append(listed_path(manifest.root, each))
    default = tree.listing(manifest.root).folders.get(kind)
    if default and not manifest.listed_only and (kind == "skills" or written is None):
        places.append(default)
    return places


def read_plugin(
    manifest: Manifest, components: list[Component], discovery: Discovery, loaded: Loaded
) -> PluginDescriptor:
    plugin_id = safe_id(manifest.name)
    capabilities: dict[str, CapabilityDescriptor] = {}
    for component in components:
        with loaded.isolating(str(component.path)):
            capability = _read(component, plugin_id, manifest.root, discovery, loaded)
            first = capabilities.setdefault(capability.capability_id, capability)
            if first is not capability:
                raise PluginError(f"the id {first.capability_id!r} is taken by {first.source}. Rename one of them.")
    for name, message in UNLOADED.items():
        if (manifest.root / name).is_file():
            loaded.warnings.append(Problem(str(manifest.root / name), message))
    return PluginDescriptor(
        plugin_id=plugin_id,
        name=manifest.name,
        version=manifest.text("version"),
        description=manifest.text("description"),
        tags=words(manifest.fields.get("keywords") or manifest.fields.get("tags")),
        source=str(manifest.root),
        capabilities=tuple(capabilities.values()),
    )


def _read(
    component: Component, plugin_id: str, root: Path, discovery: Discovery, loaded: Loaded
) -> CapabilityDescriptor:
    if component.kind == "agents":
        return read_agent(component.path, plugin_id, discovery, loaded, root=root)
    read = read_skill if component.kind == "skills" else read_command
    return read(component.path, plugin_id, discovery, loaded, root=root)


def read_bare_skill(path: Path, discovery: Discovery, loaded: Loaded) -> PluginDescriptor:
    skill = read_skill(path, None, discovery, loaded)
    version = skill.extras.get("version")
    return PluginDescriptor(
        plugin_id=skill.plugin_id,
        name=skill.name,
        version=version if isinstance(version, str) else "",
        description=skill.description,
        tags=skill.tags,
        source=str(path),
        capabilities=(skill,),
    )
