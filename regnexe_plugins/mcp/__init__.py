"""MCP servers as plugins, and an agent as an MCP server. Nothing here imports the SDK before it is used."""

from typing import TYPE_CHECKING, Any

from regnexe_plugins.mcp.client.plugins import mcp_server, mcp_servers

if TYPE_CHECKING:
    from regnexe_plugins.mcp.server.app import create_app, lifespan

__all__ = ["create_app", "lifespan", "mcp_server", "mcp_servers"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from regnexe_plugins.mcp.command import require_extra

    require_extra()
    from regnexe_plugins.mcp.server import app

    return getattr(app, name)
