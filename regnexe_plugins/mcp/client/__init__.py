"""Makes the tools of an MCP server a plugin."""
