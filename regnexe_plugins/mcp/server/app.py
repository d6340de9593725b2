"""An agent's capabilities as an MCP server over stdio."""

import asyncio
import signal
from contextlib import aclosing, suppress
from importlib.metadata import version

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from regnexe_core import DirectCall, RegnexeAgent, RegnexeError, ToolError
from regnexe_core.extend import CommandOptions
from regnexe_plugins.mcp.server.calls import Calls, Outcome, Progress
from regnexe_plugins.mcp.server.catalogue import Catalogue, catalogue_of, instructions_of, tool_of
from regnexe_plugins.mcp.server.streams import reserve_stdin, sendable


async def serve(options: CommandOptions) -> None:
    """Serve until standard input closes, or a signal cancels this task."""
    requests, progress = reserve_stdin(), Progress()
    builder = options.builder().with_engine("local").with_event_listener(progress.report)
    async with builder.build() as agent, aclosing(Calls(agent, progress)) as calls:
        _cancel_on_signals()
        server = await _Handlers(agent, calls, has_model=bool(options.model)).server()
        async with stdio_server(requests, anyio.wrap_file(options.stdout())) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())


def _cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    with suppress(NotImplementedError):  # Windows has no such handlers.
        for number in (signal.SIGINT, signal.SIGTERM):
            task.get_loop().add_signal_handler(number, task.cancel)


class _Handlers:
    def __init__(self, agent: RegnexeAgent, calls: Calls, *, has_model: bool) -> None:
        self._agent, self._calls, self._has_model = agent, calls, has_model
        self._catalogue: Catalogue = {}

    async def server(self) -> Server:
        await self._refresh()
        return Server(
            "regnexe",
            version=version("regnexe"),
            instructions=instructions_of(self._catalogue),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def _refresh(self) -> None:
        await self._agent.aconnect()
        self._catalogue = catalogue_of(self._agent.marketplace, has_model=self._has_model)

    async def _list_tools(
        self, request: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        await self._refresh()
        return types.ListToolsResult(tools=[tool_of(name, each) for name, each in self._catalogue.items()])

    async def _call_tool(self, request: ServerRequestContext, params: types.CallToolRequestParams) -> Outcome:
        try:
            # A name is looked up and never turned back into an id, so no spelling reaches what is not offered.
            if params.name not in self._catalogue:
                raise ToolError(f"There is no tool named {params.name!r:.200}. List the tools to see their names.")
            goal = DirectCall(self._catalogue[params.name].capability_id, params.arguments or {})
            return await self._calls.run(goal, request, params)
        except RegnexeError as error:
            return types.CallToolResult(content=[types.TextContent(text=sendable(str(error)))], is_error=True)
