"""MCP servers as plugins. Nothing here imports the SDK before a server is used."""

from regnexe_plugins.mcp.client.plugins import mcp_server, mcp_servers

__all__ = ["mcp_server", "mcp_servers"]
