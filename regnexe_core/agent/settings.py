"""Settings from `REGNEXE_*` variables and from `regnexe.toml` in the working folder. Code and flags beat both."""

import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from regnexe_core.errors import RegnexeError, did_you_mean
from regnexe_core.plugins.schema.arguments import validation_faults

FILE = "regnexe.toml"


@dataclass(frozen=True)
class Aliases:
    """The table `[aliases]`: what the names of tools and models in foreign plugins stand for here."""

    tools: dict[str, str | list[str]] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    """Each field is a key of `regnexe.toml`."""

    model: str | None = None
    models: dict[str, Any] = field(default_factory=dict, repr=False)
    name: str = ""
    description: str = ""
    system_prompt: str = ""
    strategy: str | dict[str, Any] | None = None
    store: str | None = None
    engine: str | None = None
    search: str | None = None
    search_learns: bool = False
    load: list[str] = field(default_factory=list)
    """What the command line loads as if it were given with -p."""
    pinned: list[str] = field(default_factory=list)
    allow: list[str] | None = None
    deny: list[str] = field(default_factory=list)
    plugins: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    dependencies: dict[str, str] = field(default_factory=dict)
    """The factories of `Injected` parameters, as "module:function", by the name of their type."""
    limits: dict[str, int | float] = field(default_factory=dict)
    history: dict[str, Any] = field(default_factory=dict)
    memory: int = 0
    interrupt_on: dict[str, bool] = field(default_factory=dict)
    roles: dict[str, list[str]] = field(default_factory=dict)
    access: dict[str, list[str]] = field(default_factory=dict)
    approvers: dict[str, list[str]] = field(default_factory=dict)
    aliases: Aliases = Aliases()
    server: dict[str, Any] = field(default_factory=dict, repr=False)
    """Read by `regnexe serve`."""
    mcp: dict[str, Any] = field(default_factory=dict, repr=False)
    """Read by the loader that `regnexe_plugins.mcp` registers."""
    isolated: dict[str, Any] = field(default_factory=dict, repr=False)
    """Read by the loader that `regnexe_plugins.isolation` registers."""


def load_settings() -> Settings:
    """Read the settings of the working folder and the environment. Raises `RegnexeError` if the file is wrong."""
    variables: dict[str, Any] = {}
    for name in ("model", "store", "engine", "search", "strategy", "allow", "deny"):
        if value := os.environ.get(f"REGNEXE_{name.upper()}", "").strip():
            variables[name] = value.replace(",", " ").split() if name in ("allow", "deny") else value
    return replace(_read(Path(FILE)) if os.path.isfile(FILE) else Settings(), **variables)


def _read(path: Path) -> Settings:
    import tomllib

    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise RegnexeError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
    data, known = {key.lower(): value for key, value in written.items()}, [each.name for each in fields(Settings)]
    for key in (
        key for key in written if key != key.lower() and sum(key.lower() == each.lower() for each in written) > 1
    ):
        raise RegnexeError(f"{path} has the key {key!r} twice, in different letter case. Join the two.")
    for key in sorted(data.keys() - set(known)):
        advice = did_you_mean(key, known) or f" The keys are: {', '.join(known)}."
        raise RegnexeError(f"{path} has an unknown key {key!r}.{advice}")
    for key in data.keys() & {"interrupt_on", "roles", "access", "approvers", "dependencies"}:
        data[key] = _flat(data[key])
    try:
        return TypeAdapter(Settings).validate_python(data)
    except ValidationError as error:
        raise RegnexeError(f"{path} is wrong: {'; '.join(validation_faults(error))}.") from None


def _flat(table: Any) -> Any:
    """TOML reads an unquoted `shop.refund = true` as a table in a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = _flat(value)
        flat |= {f"{key}.{rest}": each for rest, each in inner.items()} if isinstance(inner, dict) else {key: inner}
    return flat


def data_folder() -> Path:
    """Return the folder for what must be kept: `REGNEXE_HOME`, or else the platform's folder for user data."""
    return _home() or Path(_platform_folders().user_data_dir)


def cache_folder() -> Path:
    """Return the folder for what can be made again."""
    return home / "cache" if (home := _home()) else Path(_platform_folders().user_cache_dir)


def _home() -> Path | None:
    return Path(home).expanduser() if (home := os.environ.get("REGNEXE_HOME")) else None


def _platform_folders() -> Any:
    from platformdirs import PlatformDirs

    return PlatformDirs("regnexe", appauthor=False)
