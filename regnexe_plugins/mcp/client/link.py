"""Lists and calls the tools of one server, connecting again when it has gone."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from regnexe_core import PluginError, ToolError
from regnexe_core.extend import OutcomeUnknown
from regnexe_plugins.mcp.client.connection import Connection
from regnexe_plugins.mcp.client.results import result_text, result_value
from regnexe_plugins.mcp.client.settings import Settings

MAX_PAGES = 1_000
MAX_TOOLS = 20_000


class _NotDelivered(ToolError):
    pass


class Link:
    def __init__(self, name: str, settings: Settings, root: Path | None) -> None:
        self._name = name
        self._label = f"MCP server {name!r}"
        self._settings = settings
        self._root = root
        self._connection: Connection | None = None
        self._tools: list[types.Tool] | None = None
        self._listed_at: tuple[Connection, int] | None = None
        self._connecting = asyncio.Lock()
        self._listing = asyncio.Lock()

    def current_tools(self) -> list[types.Tool] | None:
        """None if the server must be asked. A dead server keeps its tools: a call to one brings it back."""
        connection = self._connection
        if connection and connection.is_open and self._listed_at != (connection, connection.changes):
            return None
        return self._tools

    async def list_tools(self) -> list[types.Tool]:
        async with self._listing:
            if (tools := self.current_tools()) is not None:
                return tools
            connection = await self._connected(PluginError)
            changes = connection.changes
            try:
                async with asyncio.timeout(self._settings.connect_timeout):
                    self._tools = await _all_pages(connection)
            except Exception as error:
                if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                    connection.drop()
                    if self._tools is not None:
                        return self._tools
                raise PluginError(f"{self._label} did not list its tools: {connection.explain(error)}") from None
            self._listed_at = (connection, changes)
            return self._tools

    async def call(self, name: str, arguments: dict[str, Any], progress: Callable[[str], None]) -> Any:
        try:
            return await self._call(name, arguments, progress)
        except _NotDelivered:
            # Only now do we learn that an HTTP server has restarted. It has not seen the call, so this is no repeat.
            return await self._call(name, arguments, progress)

    async def _call(self, name: str, arguments: dict[str, Any], progress: Callable[[str], None]) -> Any:
        connection = await self._connected(ToolError)

        async def report(done: float, total: float | None, message: str | None) -> None:
            count = f"{done:g}" + (f"/{total:g}" if total else "")
            progress(connection.mask(f"{message} ({count})" if message else count))

        try:
            result = await connection.client.call_tool(name, arguments, progress_callback=report)  # type: ignore[arg-type]
        except Exception as error:
            raise self._failure(error, connection) from None
        if result.is_error:
            raise ToolError(connection.mask(result_text(result)) or "The tool failed and gave no reason.")
        return result_value(result)

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _connected(self, fault: type[Exception]) -> Connection:
        async with self._connecting:
            if self._connection and self._connection.is_open:
                return self._connection
            await self.close()
            self._connection = connection = Connection(self._name, self._settings, self._root)
            try:
                await connection.open()
            except Exception as error:
                raise fault(f"{self._label} did not connect: {connection.explain(error)}") from None
            return connection

    def _failure(self, error: Exception, connection: Connection) -> ToolError:
        reason = connection.explain(error)
        if _never_arrived(error):
            connection.drop()
            return _NotDelivered(f"{self._label} was not reached, so the tool did not run: {reason}")
        if isinstance(error, ConnectionClosedError):
            connection.drop()
        if isinstance(error, ConnectionClosedError) or connection.failed_on_the_way(error):
            return OutcomeUnknown(f"{self._label} was lost during the call, which may have taken effect: {reason}")
        if isinstance(error, MCPError):
            return ToolError(f"{self._label} answered with an error: {reason}")
        return ToolError(f"{self._label} took the call, but its answer cannot be used: {reason}")


def _never_arrived(error: Exception) -> bool:
    cause = error.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        # A GET is an attempt to pick up the answer to a call that did arrive.
        return cause.request.method == "POST"
    return isinstance(error, SessionNotFoundError)


async def _all_pages(connection: Connection) -> list[types.Tool]:
    tools: list[types.Tool] = []
    if connection.client.server_capabilities.tools is None:
        return tools
    cursor = None
    seen: set[str] = set()
    while True:
        page = await connection.client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise PluginError(f"it has more than {MAX_TOOLS:,} tools.")
        if not (cursor := page.next_cursor):
            return tools
        if cursor in seen or len(seen) + 1 >= MAX_PAGES:
            raise PluginError(f"its list goes in a circle or has more than {MAX_PAGES:,} pages.")
        seen.add(cursor)
