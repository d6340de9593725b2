"""Makes plugins of servers named in code or in files. Nothing is started here."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from regnexe_core import PluginDescriptor, PluginError
from regnexe_core.extend import SessionKey
from regnexe_plugins.mcp.client.files import address, json_entries, mcp_json_at, toml_entries

if TYPE_CHECKING:
    from _typeshed import StrPath

HeadersFunction = Callable[[SessionKey], Mapping[str, str] | Awaitable[Mapping[str, str]]]


def mcp_server(
    id: str,
    *,
    command: "StrPath | None" = None,
    args: "Sequence[StrPath]" = (),
    env: Mapping[str, str] | None = None,
    cwd: "StrPath | None" = None,
    inherit_env: bool = True,
    url: str | None = None,
    transport: Literal["http", "sse"] | None = None,
    headers: Mapping[str, str] | HeadersFunction | None = None,
    oauth: bool | Mapping[str, Any] = False,
    description: str = "",
    requires_approval: bool = False,
    read_only: Sequence[str] = (),
    timeout: float | None = None,
    connect_timeout: float = 30,
) -> PluginDescriptor:
    """Return a plugin with the tools, prompts and resources of one MCP server. It connects when it is first needed.

    Args:
        id: The plugin's id. Its tools get the ids `ID.TOOL`.
        command: A program that speaks MCP over standard input and output. Give this or `url`.
        args: The program's arguments.
        env: Variables to set for the program.
        cwd: The folder in which the program starts.
        inherit_env: Whether the program gets this process's variables, less model keys. If false, it gets only `env`
            and basic ones such as `PATH` and `HOME`.
        url: The address of an HTTP server.
        transport: "http" for streamable HTTP, or "sse" for the older transport. By default "sse" is tried if the
            server does not take "http".
        headers: HTTP headers, or a function, sync or async, from a session's `app_id`, `user_id` and `session_id`
            (one argument with those attributes) to its headers.
        oauth: True to use the tokens that `regnexe mcp login` saved for the session's user, or a dict of options.
        description: The plugin's description.
        requires_approval: Whether every tool that is not in `read_only` waits for approval.
        read_only: The names of the tools that you trust to change nothing.
        timeout: The seconds that one call may take.
        connect_timeout: The seconds that connecting may take, and again listing the tools.

    Raises:
        PluginError: The settings are faulty, or the `mcp` extra is not installed.
    """
    values = {
        "command": _text(command),
        "args": [_text(each) for each in args] if isinstance(args, list | tuple) else args,
        "env": env or {},
        "cwd": _text(cwd),
        "inherit_env": inherit_env,
        "url": url,
        "transport": transport,
        "headers": headers or {},
        "oauth": oauth,
        "description": description,
        "requires_approval": requires_approval,
        "read_only": read_only,
        "timeout": timeout,
        "connect_timeout": connect_timeout,
    }
    return _plugin(id, values)


def mcp_servers(
    path: "StrPath", *, only: Sequence[str] | None = None, requires_approval: bool = False, inherit_env: bool = True
) -> list[PluginDescriptor]:
    """Return a plugin for each server of a `.mcp.json`, or of the plugin folder that holds one.

    `only` picks some by name. The other options mean what they do in `mcp_server`, and hold for every server. Raises
    `PluginError` if the file cannot be read or an entry is faulty.
    """
    file = mcp_json_at(Path(path))
    entries = json_entries(file)
    if only is None:
        only = [name for name, entry in entries.items() if entry.get("disabled") is not True]
    trust = {"requires_approval": requires_approval, "inherit_env": inherit_env}
    return [
        _plugin(name, address(entries, name, file) | trust, file)
        for name in ([only] if isinstance(only, str) else only)
    ]


def configured_servers(file: Path) -> list[PluginDescriptor]:
    """Return a plugin for each `[mcp.NAME]` table of a settings file."""
    return [_plugin(name, *configured(name, table, file.absolute())) for name, table in toml_entries(file).items()]


def configured(name: str, table: dict[str, Any], file: Path) -> tuple[dict[str, Any], Path]:
    """Return the settings of an `[mcp.NAME]` table, with its `from` followed, and the file that defines the server."""
    if "from" not in table:
        return table, file
    foreign = mcp_json_at(file.parent / os.path.expanduser(str(table.pop("from"))))
    values = address(json_entries(foreign), name, foreign)
    for key, value in table.items():
        both_tables = isinstance(value, dict) and isinstance(values.get(key), dict)
        values[key] = {**values[key], **value} if both_tables else value
    return values, foreign


def _plugin(name: str, values: dict[str, Any], file: Path | None = None) -> PluginDescriptor:
    from regnexe_plugins.mcp.client.settings import Settings
    from regnexe_plugins.mcp.client.source import PersonalServerTools, ServerTools

    place = f"MCP server {name!r}" + (f" ({file})" if file else "")
    settings = Settings.checked(values, place)
    if find_spec("mcp") is None:
        raise PluginError(f"{place} needs the MCP SDK. Where Regnexe is installed, run: pip install 'regnexe[mcp]'")
    kind = PersonalServerTools if settings.is_per_user else ServerTools
    source = kind(name, settings, file.parent if file else None)
    description = settings.description or f"Tools of the MCP server {name}"
    return PluginDescriptor.builder().plugin_id(name).description(description).tool_source(source).build()


def _text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
