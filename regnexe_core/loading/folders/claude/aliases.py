"""From another host's names for tools and models to ours."""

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

_MCP_NAME = re.compile(r"mcp__([\w-]+?)(?:__([\w*-]+))?")
_OUR_ID = re.compile(r"[\w-]+(\.[\w*-]+)+")


def tool_names(value: Any) -> list[str] | None:
    """The items of a tool list in any of its spellings; None, unlike `[]`, means that there was no list."""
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


def _split(text: str, separators: str) -> list[str]:
    """Never inside parentheses: `Bash(git add:*)` and `Agent(a, b)` are one item each."""
    items, start, depth = [], 0, 0
    for index, character in enumerate(text):
        depth = max(0, depth + (character == "(") - (character == ")"))
        if character in separators and not depth:
            items.append(text[start:index])
            start = index + 1
    return [*items, text[start:]]


def tool_ids(name: str, discovery: Discovery) -> Sequence[str] | None:
    """None for an unknown name. `Bash(git add:*)` is one: to read it as `Bash` would grant more than it asks."""
    if name in discovery.tool_aliases:
        return discovery.tool_aliases[name]
    if mcp := _MCP_NAME.fullmatch(name):
        return [f"{mcp[1]}.{mcp[2] or '*'}"]
    if _OUR_ID.fullmatch(name.removesuffix("?")):
        return [name]
    return next((ids for known, ids in DEFAULT_TOOLS.items() if known.lower() == name.lower()), None)


def model_name(hint: str, discovery: Discovery) -> str | None:
    return next((ours for name, ours in discovery.model_aliases.items() if name.lower() == hint.lower()), None)
