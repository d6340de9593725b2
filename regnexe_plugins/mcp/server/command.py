"""`regnexe mcp`. Every command's help imports this file, so the SDK is imported only to serve."""

import asyncio
from contextlib import suppress
from importlib.util import find_spec

from regnexe_core import RegnexeError
from regnexe_core.extend import CommandOptions


def mcp_command(options: CommandOptions) -> None:
    """Offer the plugins to an MCP client, over standard input and output."""
    if find_spec("mcp") is None:
        raise RegnexeError(
            "Serving MCP needs the official SDK. Where Regnexe is installed, run: pip install 'regnexe[mcp]'"
        )
    from regnexe_plugins.mcp.server.app import serve

    with suppress(asyncio.CancelledError):  # A signal asked it to stop.
        asyncio.run(serve(options))
