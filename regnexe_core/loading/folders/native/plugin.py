"""Plugin folders of our own: a `plugin.yaml`, with Python files, skills, sub-agents and script tools."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from regnexe_core.errors import PluginError
from regnexe_core.loading.discovery import Discovery
from regnexe_core.loading.folders.claude.aliases import tool_names
from regnexe_core.loading.folders.files import read_text, real
from regnexe_core.loading.folders.frontmatter import read_document
from regnexe_core.loading.folders.markdown import read_agent, read_skill
from regnexe_core.loading.folders.native.python_files import adopt, import_folder, merge, stands_alone
from regnexe_core.loading.folders.native.yaml_files import MANIFEST_KEYS, Fields, read_script_tool
from regnexe_core.loading.loaded import Loaded
from regnexe_core.loading.modules import plugins_in
from regnexe_core.marketplace.protocol import Problem
from regnexe_core.plugins.collector import Collector
from regnexe_core.plugins.descriptors import CapabilityDescriptor, CapabilityType, PluginDescriptor
from regnexe_core.plugins.members import found_tool
from regnexe_core.plugins.tools import Tool

MANIFEST_NAMES = ("plugin.yaml", "plugin.yml")


def load_native(folder: Path, discovery: Discovery, *, named: bool) -> Loaded:
    """All of the folder or nothing. A fault raises if the folder was `named`, and is otherwise a problem."""
    loaded = Loaded()
    try:
        (loaded.named if named else loaded.discovered).extend(_plugins(folder, discovery, loaded))
    except PluginError as error:
        if named:
            raise
        return Loaded(problems=[Problem(str(folder), str(error))])
    return loaded


def _plugins(folder: Path, discovery: Discovery, loaded: Loaded) -> list[PluginDescriptor]:
    folder_name = folder.absolute().name.strip(".") or real(folder).name
    if not replace(discovery, allow=None).admits(folder_name):  # Denied, whatever its manifest says.
        return []
    manifests = _named(folder, *MANIFEST_NAMES)
    if len(manifests) > 1:
        raise PluginError(f"{manifests[0]} and {manifests[1]} both describe the plugin. Keep one.")
    manifest = Fields(manifests[0], MANIFEST_KEYS) if manifests else None
    id = (manifest and (manifest.text("plugin_id") or manifest.text("id"))) or folder_name
    if not discovery.admits(id, folder_name):
        return []
    if manifest:
        plugins = _assemble(real(folder), id, manifest, discovery, loaded)
    elif not (plugins := plugins_in(*import_folder(real(folder)))):
        raise PluginError(f"{folder} has no plugin. Add a plugin.yaml, or put @plugin on a class in one of its files.")
    return [each for each in plugins if discovery.admits(each.plugin_id, id, folder_name)]


def _assemble(folder: Path, id: str, manifest: Fields, discovery: Discovery, loaded: Loaded) -> list[PluginDescriptor]:
    loaded.warnings += [Problem(str(manifest.path), message) for message in manifest.unknown]
    said = {key: manifest.text(key) for key in ("name", "version", "description", "instructions")}
    tags, scripts = manifest.tags(), list(_script_tools(folder, loaded))
    documents = list(_documents(folder, id, discovery, loaded))
    coded = plugins_in(*import_folder(folder))

    collector = Collector(id, manifest.place("plugin_id"))
    whole = [each for each in coded if not stands_alone(each)]
    options = merge(collector, [each for each in whole if each.plugin_id == id])
    for alone in filter(stands_alone, coded):
        adopt(collector, alone)
    for tool in filter(None, map(found_tool, scripts)):
        collector.add_tool(tool)
    collector.public += documents
    _refuse_duplicates(collector.public)
    options |= {key: text for key, text in said.items() if text} | {"tags": tags or options.get("tags")}
    plugin, others = PluginDescriptor(**collector.finish(options)), [each for each in whole if each.plugin_id != id]
    if not plugin.capabilities and not others:
        loaded.warnings.append(Problem(str(manifest.path), "the plugin has no tool, skill or sub-agent."))
    return [plugin, *others] if plugin.capabilities or not others else others


def _refuse_duplicates(capabilities: list[CapabilityDescriptor]) -> None:
    seen: dict[str, CapabilityDescriptor] = {}
    for each in capabilities:
        if (first := seen.setdefault(each.capability_id, each)) is not each:
            raise PluginError(
                f"duplicate id {each.capability_id!r}: both ({first.source}) and ({each.source}) have it. Rename one."
            )


def _script_tools(folder: Path, loaded: Loaded) -> Iterator[Tool]:
    files = _inside(folder, "tools")
    scripts = [path for path in files if path.suffix.lower() in (".py", ".sh")]
    described = set()
    for path in files:
        if path.suffix.lower() in (".yaml", ".yml"):
            beside = [script for script in scripts if script.stem.lower() == path.stem.lower()]
            if len(beside) != 1:
                raise PluginError(
                    f"{path}:1 needs one script beside it, {path.stem}.py or {path.stem}.sh, and has {len(beside)}."
                )
            described.add(beside[0])
            yield read_script_tool(path, beside[0])
    for script in scripts:
        if script not in described:
            message = f"the script is no tool without a {script.stem}.yaml. Add one, or start its name with _."
            loaded.warnings.append(Problem(str(script), message))


def _documents(folder: Path, id: str, discovery: Discovery, loaded: Loaded) -> Iterator[CapabilityDescriptor]:
    strays = [each for home in ("skills", "subagents") for each in _inside(folder, home) if each.suffix == ".md"]
    for path in [*_named(folder, "agents", "commands"), *(each for each in strays if each.stem.lower() != "readme")]:
        message = "this is not read beside a plugin.yaml. Use skills/NAME/SKILL.md or subagents/NAME/AGENT.md."
        loaded.warnings.append(Problem(str(path), message))
    for home, file, read in (("skills", "skill.md", read_skill), ("subagents", "agent.md", read_agent)):
        for each in _inside(folder, home):
            for path in _named(each, file):
                yield _with_our_ids(read(path, id, discovery, loaded, root=folder), path)


def _with_our_ids(capability: CapabilityDescriptor, path: Path) -> CapabilityDescriptor:
    """Unlike a foreign file, one of ours borrows just what it lists, and all of that must be there."""
    document = read_document(path)
    listed = [key for key in ("tools", "allowed-tools", "allowedtools") if key in document.fields]
    ids = tuple(dict.fromkeys(name for key in listed for name in tool_names(document.fields[key]) or ()))
    model = document.text("model")
    if model.lower() not in ("", "inherit"):
        if capability.type is CapabilityType.SKILL:
            raise PluginError(
                f"{_place(path, 'model')} has a model, but a skill always runs on its caller's. "
                "Remove it, or make this a sub-agent."
            )
        if capability.model is None:
            raise PluginError(f"{_place(path, 'model')} has model: {model!r}. Give 'vendor:model' or 'inherit'.")
    return replace(capability, allowed_tools=ids, source=_place(path, "tools", "allowed"))


def _place(path: Path, *keys: str) -> str:
    lines = enumerate(read_text(path).lower().split("\n"), 1)
    return f"{path}:{next((number for number, line in lines if line.startswith(keys)), 1)}"


def _inside(folder: Path, name: str) -> list[Path]:
    return [path for home in _named(folder, name) for path in _listing(home) if not path.name.startswith(("_", "."))]


def _named(folder: Path, *names: str) -> list[Path]:
    return [path for path in _listing(folder) if path.name.lower() in names]


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise PluginError(f"{folder} cannot be read: {error.strerror}.") from error
