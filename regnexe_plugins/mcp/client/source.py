"""The plugin instance of a server: its tools, for callers on any event loop."""

import asyncio
import atexit
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from regnexe_core import Tool, ToolContext, ToolError
from regnexe_plugins.mcp.client.settings import Settings

if TYPE_CHECKING:
    from mcp import types

T = TypeVar("T")


class ServerTools:
    """The connection has a thread of its own, so one server process and its state outlive any caller's event loop."""

    def __init__(self, name: str, settings: Settings, root: Path | None) -> None:
        self._name = name
        self._settings = settings
        self._root = root
        self._lock = threading.Lock()
        self._users = 0
        self._stack = ExitStack()
        self._listed: Sequence[types.Tool] | None = None
        self._tools: list[Tool] = []

    def __repr__(self) -> str:
        return f"<MCP server {self._name!r}>"

    def __enter__(self) -> Self:
        from anyio.from_thread import start_blocking_portal

        from regnexe_plugins.mcp.client.link import Link

        with self._lock:
            # Agents that were given the same descriptor share the server.
            if not self._users:
                self._portal = self._stack.enter_context(start_blocking_portal())
                self._link = Link(self._name, self._settings, self._root)
                self._stack.callback(self._portal.call, self._link.close)
                # For an agent that is never closed: later in the shutdown our thread could no longer answer.
                atexit.register(self._stack.close)
                self._stack.callback(atexit.unregister, self._stack.close)
            self._users += 1
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()

    async def list_tools(self) -> Sequence[Tool]:
        listed = self._link.current_tools()
        if listed is None:
            listed = await self._on_own_thread(self._link.list_tools)
        with self._lock:
            if listed is not self._listed and listed != self._listed:
                self._tools = [self._tool(each) for each in listed]
            self._listed = listed
            return self._tools

    def _tool(self, listed: "types.Tool") -> Tool:
        # The odd name leaves `ctx` free for the server's own parameters.
        async def handler(_regnexe_context: ToolContext, **arguments: Any) -> Any:
            return await self._on_own_thread(self._link.call, listed.name, arguments, _regnexe_context.progress)

        # `listed.annotations` is the server's word about itself, so it is not read.
        trusted = listed.name in self._settings.read_only
        return Tool(
            name=listed.name,
            description=(listed.description or "").strip() or listed.title or listed.name,
            parameters=listed.input_schema,
            handler=handler,
            read_only=trusted,
            requires_approval=self._settings.requires_approval and not trusted,
            timeout=self._settings.timeout,
            source=f"MCP server {self._name!r}",
        )

    async def _on_own_thread(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        if not self._users:
            raise ToolError(f"MCP server {self._name!r} is closed.")
        return await asyncio.wrap_future(self._portal.start_task_soon(function, *arguments))
