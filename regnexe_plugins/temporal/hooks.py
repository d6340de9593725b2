"""Registers the engine and the command. Every agent imports this module, so it imports no more than it must."""

from collections.abc import Callable
from typing import Any

from regnexe_core.extend import Engine, hookimpl
from regnexe_plugins.temporal.address import Address, require_extra


@hookimpl
def regnexe_engines() -> dict[str, Callable[[str], Engine]]:
    """Offer the URL scheme `temporal`."""
    return {"temporal": _engine}


@hookimpl
def regnexe_commands() -> dict[str, Callable[..., Any]]:
    """Offer the command `regnexe worker`."""
    from regnexe_plugins.temporal.command import worker_command

    return {"worker": worker_command}


def _engine(url: str) -> Engine:
    require_extra()
    from regnexe_plugins.temporal.engine import TemporalEngine

    return TemporalEngine(Address.parse(url))
