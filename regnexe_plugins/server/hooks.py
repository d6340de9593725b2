"""Registers `regnexe serve`. Every agent imports this module, so it imports the command only on request."""

from collections.abc import Callable
from typing import Any

from regnexe_core.extend import hookimpl


@hookimpl
def regnexe_commands() -> dict[str, Callable[..., Any]]:
    """Return the `serve` command."""
    from regnexe_plugins.server.command import serve_command

    return {"serve": serve_command}
