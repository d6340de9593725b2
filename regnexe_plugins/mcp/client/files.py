"""Reads the server entries of `.mcp.json` and `regnexe.toml`."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from regnexe_core import PluginError

Entries = dict[str, dict[str, Any]]

_ADDRESS_KEYS = ("command", "args", "env", "cwd", "url", "headers")
_TYPES = ("stdio", "http", "streamable-http", "streamable_http", "streamablehttp", "sse")


def mcp_json_at(path: Path) -> Path:
    """Return the path itself, or the `.mcp.json` in it if it is a folder."""
    path = path.expanduser().absolute()
    return path / ".mcp.json" if path.is_dir() else path


def json_entries(file: Path) -> Entries:
    """Return the servers of a `.mcp.json` by name, with or without the `mcpServers` wrapper."""
    document = _parsed(file, json.loads)
    return _entries(document.get("mcpServers", document) if isinstance(document, dict) else document, file)


def toml_entries(file: Path) -> Entries:
    """Return the `[mcp.NAME]` tables of a settings file by name."""
    return _entries(_parsed(file, tomllib.loads).get("mcp", {}), file)


def address(entries: Entries, name: str, file: Path) -> dict[str, Any]:
    """Return the settings that say how to reach a server. The file may be someone else's, so no others are read."""
    if name not in entries:
        raise PluginError(f"{file} has no MCP server {name!r}. It has: {', '.join(map(repr, entries)) or 'none'}.")
    entry = entries[name]
    if str(kind := entry.get("type") or "stdio").lower() not in _TYPES:
        raise PluginError(
            f"MCP server {name!r} ({file}) has the type {kind!r}, which is not supported. Use 'stdio', 'http' or 'sse'."
        )
    values = {key: entry[key] for key in _ADDRESS_KEYS if entry.get(key) is not None}
    return values | {"transport": "sse"} if str(kind).lower() == "sse" else values


def _parsed(file: Path, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PluginError(f"cannot read MCP servers from {file}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise PluginError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise PluginError(f"{file} is not valid {file.suffix[1:].upper()}: {error}.") from None


def _entries(table: Any, file: Path) -> Entries:
    if not isinstance(table, dict):
        raise PluginError(f"{file} must map each MCP server's name to its settings.")
    entries = {name: entry for name, entry in table.items() if name != "$schema"}
    for name, entry in entries.items():
        if not isinstance(entry, dict):
            raise PluginError(f"MCP server {name!r} ({file}) must be a table of settings, with `command` or `url`.")
    return entries
