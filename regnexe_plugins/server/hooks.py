"""Registers the command. Every agent imports this module, so it imports no more than it must."""

from collections.abc import Callable
from typing import Any

from regnexe_core.extend import hookimpl


@hookimpl
def regnexe_commands() -> dict[str, Callable[..., Any]]:
    from regnexe_plugins.server.command import serve_command

    return {"serve": serve_command}
