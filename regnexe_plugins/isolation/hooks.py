"""Registers the loader and the command. Every agent imports this module, so it imports no more than it must."""

from collections.abc import Callable
from pathlib import Path

from regnexe_core import PluginDescriptor
from regnexe_core.extend import Loader, hookimpl


@hookimpl
def regnexe_loaders() -> dict[str, Loader]:
    """Offer the loader of the `[isolated.*]` tables."""
    return {"isolation": _load}


@hookimpl
def regnexe_commands() -> dict[str, Callable[..., None]]:
    """Offer `regnexe plugins`."""
    from regnexe_plugins.isolation.command import plugins_command

    return {"plugins": plugins_command}


def _load(path: Path) -> list[PluginDescriptor] | None:
    if path.name.lower() != "regnexe.toml" or not path.is_file():
        return None
    from regnexe_plugins.isolation.plugins import load_configured

    return load_configured(path)
