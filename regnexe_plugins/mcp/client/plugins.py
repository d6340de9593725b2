"""Makes plugins of servers named in code or in files. Nothing is started here."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regnexe_core import PluginDescriptor, PluginError
from regnexe_plugins.mcp.client.files import address, json_entries, mcp_json_at, toml_entries

if TYPE_CHECKING:
    from _typeshed import StrPath


def mcp_server(
    id: str,
    *,
    command: "StrPath | None" = None,
    args: "Sequence[StrPath]" = (),
    env: Mapping[str, str] | None = None,
    cwd: "StrPath | None" = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    description: str = "",
    requires_approval: bool = False,
    read_only: Sequence[str] = (),
    timeout: float | None = None,
    connect_timeout: float = 30,
) -> PluginDescriptor:
    """A plugin with the tools of one server: a `command` that speaks stdio, or a streamable HTTP `url`.

    `requires_approval` gates every tool but those named in `read_only`. `timeout` is for one call, in seconds.
    """
    values = {
        "command": _text(command),
        "args": [_text(each) for each in args] if isinstance(args, list | tuple) else args,
        "env": env or {},
        "cwd": _text(cwd),
        "url": url,
        "headers": headers or {},
        "description": description,
        "requires_approval": requires_approval,
        "read_only": read_only,
        "timeout": timeout,
        "connect_timeout": connect_timeout,
    }
    return _plugin(id, values)


def mcp_servers(
    path: "StrPath", *, only: Sequence[str] | None = None, requires_approval: bool = False
) -> list[PluginDescriptor]:
    """A plugin for each server of a `.mcp.json`, or of the plugin folder that holds one. `only` picks some by name."""
    file = mcp_json_at(Path(path))
    entries = json_entries(file)
    if only is None:
        only = [name for name, entry in entries.items() if entry.get("disabled") is not True]
    return [
        _plugin(name, {**address(entries, name, file), "requires_approval": requires_approval}, file)
        for name in ([only] if isinstance(only, str) else only)
    ]


def configured_servers(file: Path) -> list[PluginDescriptor]:
    """A plugin for each `[mcp.NAME]` table."""
    return [_configured(name, table, file.absolute()) for name, table in toml_entries(file).items()]


def _configured(name: str, table: dict[str, Any], file: Path) -> PluginDescriptor:
    if "from" not in table:
        return _plugin(name, table, file)
    foreign = mcp_json_at(file.parent / os.path.expanduser(str(table.pop("from"))))
    values = address(json_entries(foreign), name, foreign)
    for key, value in table.items():
        both_tables = isinstance(value, dict) and isinstance(values.get(key), dict)
        values[key] = {**values[key], **value} if both_tables else value
    return _plugin(name, values, foreign)


def _plugin(name: str, values: dict[str, Any], file: Path | None = None) -> PluginDescriptor:
    from regnexe_plugins.mcp.client.settings import Settings
    from regnexe_plugins.mcp.client.source import ServerTools

    place = f"MCP server {name!r}" + (f" ({file})" if file else "")
    settings = Settings.checked(values, place)
    if find_spec("mcp") is None:
        raise PluginError(f"{place} needs the MCP SDK. Where Regnexe is installed, run: pip install 'regnexe[mcp]'")
    source = ServerTools(name, settings, file.parent if file else None)
    description = settings.description or f"Tools of the MCP server {name}"
    return PluginDescriptor.builder().plugin_id(name).description(description).tool_source(source).build()


def _text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
