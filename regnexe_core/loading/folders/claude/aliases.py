"""Translates Claude Code's names for tools and models into ours."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from regnexe_core.loading.discovery import Discovery

DEFAULT_TOOLS: Mapping[str, Sequence[str]] = {
    "Read": ["filesystem.view_file"],
    "Write": ["filesystem.create_file"],
    "Edit": ["filesystem.edit_file"],
    "MultiEdit": ["filesystem.edit_file"],
    "Glob": ["filesystem.search_files"],
    "Grep": ["filesystem.search_in_directory", "filesystem.search_in_file"],
    "LS": ["filesystem.list_directory_tree"],
    "Bash": ["shell.execute_command"],
}
_ALSO_DENIED: Mapping[str, Sequence[str]] = {
    # Claude Code has no tools to move and delete files, so an author who denies writing cannot have named them.
    "write": ["filesystem.delete_file", "filesystem.move_file"],
    "askuserquestion": ["orchestration.ask_user"],
    "agent": ["Agent(*)", "orchestration.create_sub_agent", "orchestration.create_plan"],
    "task": ["Agent(*)", "orchestration.create_sub_agent", "orchestration.create_plan"],
    "skill": ["Skill(*)"],
    # These work on Claude Code's own state, and nothing here does their job.
    **dict.fromkeys(["notebookedit", "notebookread", "todowrite", "todoread", "enterplanmode", "exitplanmode"], ()),
    **dict.fromkeys(["bashoutput", "killshell", "killbash"], ()),
}

_MCP_NAME = re.compile(r"mcp__([\w-]+?)(?:__([\w*-]+))?")
_OUR_ID = re.compile(r"[\w-]+(\.[\w*-]+)+")
_SCOPED = re.compile(r"(\w+) *\((.*)\)", re.DOTALL)


def tool_names(value: Any) -> list[str] | None:
    """Return the items of a tool list, however it is written. `None`, unlike `[]`, means that there was no list."""
    if value is None:
        return None
    if isinstance(value, dict):
        return [name for name, wanted in value.items() if str(wanted).lower() == "true"]
    if isinstance(value, list):
        return [item.strip() for item in value if isinstance(item, str) and item.strip()]
    text = re.sub(r"(?m)^[ \t]*- ", ",", value).strip().removeprefix("[").removesuffix("]")
    items = _split(text, ",")
    if len(items) == 1:
        items = _split(text, " \t\n")
    return [name for item in items if (name := item.strip().strip("\"'"))]


def denied_names(value: Any) -> list[str]:
    """Return the items of a list of denied tools. Unlike `tool_names`, this drops no item that it cannot read."""
    if isinstance(value, dict):
        return [name for name, denied in value.items() if str(denied).lower() != "false"]
    items = [str(each) for each in value] if isinstance(value, list) else tool_names(value) or []
    return [name for item in items for part in _split(item, ", \t\n") if (name := part.strip("\"'"))]


def _split(text: str, separators: str) -> list[str]:
    """Split a text, but never inside parentheses: `Bash(git add:*)` and `Agent(a, b)` are one item each."""
    items, start, depth = [], 0, 0
    for index, character in enumerate(text):
        depth = max(0, depth + (character == "(") - (character == ")"))
        if character in separators and not depth:
            items.append(text[start:index])
            start = index + 1
    return [*items, text[start:]]


def granted_ids(name: str, plugin_name: str, discovery: Discovery) -> Sequence[str] | None:
    """Return the ids that an item of `tools` grants in a file of the plugin `plugin_name`, or `None` if it is unknown.

    A scoped name such as `Bash(git add:*)` is unknown, because reading it as `Bash` would grant more than it asks.
    """
    if name in discovery.tool_aliases:
        return discovery.tool_aliases[name]
    if mcp := _MCP_NAME.fullmatch(name):
        return [f"{server}.{mcp[2] or '*'}" for server in _servers(mcp[1], plugin_name)[:2]]
    if _OUR_ID.fullmatch(name.removesuffix("?")):
        return [name]
    return next((ids for known, ids in DEFAULT_TOOLS.items() if known.lower() == name.lower()), None)


def denied_ids(name: str, plugin_name: str, discovery: Discovery) -> Sequence[str] | None:
    """Return the ids and globs that an item of `disallowedTools` bars, or `None` if it cannot be understood.

    Every doubt is settled by barring more: `Bash(rm *)` bars the whole of `Bash`.
    """
    if scoped := _SCOPED.fullmatch(name):
        kind = {"agent": "Agent", "task": "Agent", "skill": "Skill"}.get(scoped[1].lower())
        if kind and (targets := [each.split()[0] for each in scoped[2].split(",") if each.strip()]):
            return [f"{kind}({each.removesuffix(':*').replace(':', '.')})" for each in targets]
        whole = denied_ids(scoped[1], plugin_name, discovery)
        return [*discovery.tool_aliases[name], *(whole or ())] if name in discovery.tool_aliases else whole
    mapped = [ids for alias, ids in discovery.tool_aliases.items() if alias.partition("(")[0].lower() == name.lower()]
    mapped += [ids for known, ids in {**DEFAULT_TOOLS, **_ALSO_DENIED}.items() if known.lower() == name.lower()]
    if mcp := re.fullmatch(r"mcp__([\w*-]+?)(?:__([\w*-]+))?", name):
        servers, tool = _servers(mcp[1], plugin_name), mcp[2] or "*"
        mapped.append([f"mcp__{each}__{tool}" if "*" in each else f"{each}.{tool}" for each in servers])
    elif name == "*" or _OUR_ID.fullmatch(name.removesuffix("?")):
        mapped.append([name.removesuffix("?")])
    return [id for ids in mapped for id in ids] if mapped else None


def _servers(written: str, plugin_name: str) -> list[str]:
    """Return the servers that the middle of an MCP tool's name may mean, the likeliest first.

    Claude Code calls a server that a plugin brings `plugin_<plugin>_<server>`, and both names may hold underscores.
    """
    own = f"plugin_{re.sub(r'[^A-Za-z0-9_-]', '_', plugin_name)}_"
    if written.lower().startswith(own.lower()):
        return [written, written[len(own) :]]
    parts = written.split("_")
    if parts[0] != "plugin":
        return [written]
    return [written, *("_".join(parts[start:]) for start in range(1 if parts[1:] == ["*"] else 2, len(parts)))]


def model_name(hint: str, discovery: Discovery) -> str | None:
    """Return the model that the application mapped a name such as "sonnet" to, or `None`."""
    return next((ours for name, ours in discovery.model_aliases.items() if name.lower() == hint.lower()), None)
