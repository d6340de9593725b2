"""Registers `regnexe eval`. Every agent imports this module, so it imports the command only on request."""

from collections.abc import Callable
from typing import Any

from regnexe_core.extend import hookimpl


@hookimpl
def regnexe_commands() -> dict[str, Callable[..., Any]]:
    """Return the `eval` command."""
    from regnexe_plugins.evaluation.command import eval_command

    return {"eval": eval_command}
