"""Serves an agent's plugins over MCP."""
