"""`regnexe plugins add`, `list` and `remove`, which maintain the `[isolated.NAME]` tables of regnexe.toml."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from regnexe_core import CapabilityDescriptor, PluginDescriptor, PluginError
from regnexe_core.extend import environment_without_keys
from regnexe_plugins.isolation.environment import folder_of
from regnexe_plugins.isolation.grants import Grants
from regnexe_plugins.isolation.plugins import Isolated
from regnexe_plugins.isolation.settings_file import SettingsFile
from regnexe_plugins.isolation.sources import Source

_FILE = Path("regnexe.toml")
_KINDS = {"MCP_TOOL": "tool", "SKILL": "skill", "SUB_AGENT": "sub-agent"}


class _Action(StrEnum):
    ADD = "add"
    LIST = "list"
    REMOVE = "remove"


def plugins_command(
    action: Annotated[_Action, typer.Argument(metavar="add|list|remove", show_default=False)] = _Action.LIST,
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="SOURCE|NAME", help="To add: a folder, wheel, git URL, requirement or .py file. To remove: a name."
        ),
    ] = None,
    read: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Let it read this. Repeatable.")] = None,
    write: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Let it write this. Repeatable.")] = None,
    network: Annotated[bool, typer.Option("--network", help="Let it use the network.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass it this variable. Repeatable.")] = None,
    no_sandbox: Annotated[bool, typer.Option("--no-sandbox", help="Do not confine its files and network.")] = False,
    memory_mb: Annotated[int | None, typer.Option(metavar="MIB", help="Limit its memory. Default: 1024.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Limit each of its calls.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Its name in regnexe.toml.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Add it without asking.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="List as JSON.")] = False,
) -> None:
    """Add, list or remove the plugins that run isolated, each in a sandbox of its own."""
    if action is _Action.LIST:
        return _list(as_json)
    if not target:
        raise typer.BadParameter(f"Write: regnexe plugins {action} {'SOURCE' if action is _Action.ADD else 'NAME'}")
    if action is _Action.REMOVE:
        return _remove(target)
    table: dict[str, Any] = {"source": target, "read": read, "write": write, "network": network or None, "env": env}
    table |= {"sandbox": False if no_sandbox else None, "memory_mb": memory_mb, "timeout": timeout}
    _add({key: value for key, value in table.items() if value is not None}, name, asks=not yes and sys.stdin.isatty())


def _add(table: dict[str, Any], name: str | None, *, asks: bool) -> None:
    isolated, existing = Isolated.of(table, Path.cwd()), SettingsFile(_FILE).tables()
    name = name or isolated.source.name
    isolated.install()
    plugins = isolated.plugins()
    _show(
        [*(line for plugin in plugins for line in _offer(plugin)), "It would be granted:", *_granted(isolated.grants)]
    )
    _show(list(_warnings(isolated.grants)))
    if name in existing:
        _show([f"This replaces [isolated.{name}], whose source is {existing[name].get('source')}."])
    if asks:
        typer.confirm(f"Add it to {_FILE}?", abort=True)
    if isolated.source.kind != "remote" and "/" not in table["source"]:
        table["source"] = f"./{table['source']}"  # Where the folder is missing, a bare name would fetch a package.
    SettingsFile(_FILE).write(name, table)  # The file is read again, as it may have been edited meanwhile.
    _show([f"Added [isolated.{name}] to {_FILE}."])


def _list(as_json: bool) -> None:
    entries: list[dict[str, Any]] = []
    lines = []
    for name, table in SettingsFile(_FILE).tables().items():
        try:
            isolated = Isolated.of(table, Path.cwd())
            plugins = isolated.plugins()
        except PluginError as error:
            entries.append({"name": name, "problem": str(error)})
            lines.append(f"{name}: {error}")
            continue
        ids, grants = [plugin.plugin_id for plugin in plugins], isolated.grants.model_dump(mode="json")
        entries.append({"name": name, "source": str(isolated.source), **grants, "plugins": ids})
        offered = ", ".join(f"{plugin.plugin_id} {plugin.version}".strip() for plugin in plugins)
        lines += [f"{name}: {isolated.source}", f"  plugins: {offered or 'not installed yet'}"]
        lines += _granted(isolated.grants)
    if as_json:
        return typer.echo(json.dumps(entries, indent=2))
    _show(lines or ["No plugin is isolated. Add one with: regnexe plugins add SOURCE"])


def _remove(name: str) -> None:
    file = SettingsFile(_FILE)
    tables = file.tables()
    if name not in tables:
        raise PluginError(f"{_FILE} has no [isolated.{name}]. It has: {', '.join(tables) or 'none'}.")
    file.write(name, None)
    source = tables.pop(name).get("source")
    if all(other.get("source") != source for other in tables.values()):
        with suppress(PluginError):  # The source itself may be gone.
            shutil.rmtree(folder_of(Source.of(source, Path.cwd())), ignore_errors=True)
    _show([f"Removed [isolated.{name}] from {_FILE}."])


def _offer(plugin: PluginDescriptor) -> Iterator[str]:
    yield f"{plugin.plugin_id} {plugin.version}".strip() + (f": {plugin.description}" if plugin.description else "")
    for capability in plugin.capabilities:
        yield f"  {_summary(capability)}"
        for private in plugin.private_tools.get(capability.capability_id, ()):
            yield f"    private {_summary(private)}"
    if plugin.requires:
        yield f"  It can call the tools of the plugins that it requires: {', '.join(plugin.requires)}"
    if plugin.configurable:
        prefix = re.sub("[^A-Za-z0-9]", "_", plugin.plugin_id).upper()
        yield f"  It gets its config from [plugins.{plugin.plugin_id}] and the variables REGNEXE_{prefix}_*"


def _summary(capability: CapabilityDescriptor) -> str:
    notes = {
        "says it only reads": capability.read_only,
        "asks for approval": capability.requires_approval,
        f"borrows {' '.join(capability.allowed_tools)}": capability.allowed_tools,
        f"uses the model {capability.model}": capability.model,
    }
    noted = ", ".join(filter(notes.get, notes))
    description = capability.description.partition("\n")[0][:200]
    return f"{_KINDS[capability.type]} {capability.capability_id}{f' ({noted})' if noted else ''}: {description}"


def _granted(grants: Grants) -> list[str]:
    confined = [
        f"  read: {', '.join(map(str, grants.read)) or 'nothing'}",
        f"  write: {', '.join(map(str, grants.write)) or 'nothing'}",
        f"  network: {'yes' if grants.network else 'no'}",
    ]
    reach = confined if grants.sandbox else ["  no sandbox: all of your files, and the network"]
    return [*reach, f"  variables: {', '.join(grants.env) or 'none'}"]


def _warnings(grants: Grants) -> Iterator[str]:
    """Yield a line for each grant that gives away more than it seems to."""
    here = Path.cwd().resolve()
    if any(here.is_relative_to(each.resolve()) for each in grants.write):
        yield "Warning: it could change the code in the working folder, which then runs outside the sandbox."
    for each in dict.fromkeys((*grants.read, *grants.write)):
        if (keys := each / ".env").is_file():
            yield f"Warning: it could read {keys}."
    if keys_given := [name for name in grants.env if name in os.environ and name not in environment_without_keys()]:
        yield f"Warning: it would get your own keys or settings: {', '.join(keys_given)}."


def _show(lines: list[str]) -> None:
    """Print lines that a plugin had a hand in. With a control character it could hide or forge one."""
    for line in lines:
        typer.echo("".join(each if each.isprintable() else " " for each in line))
