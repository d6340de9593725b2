"""A server on the official SDK, for the client's tests. Given a socket's descriptor, it speaks HTTP on it."""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel
from starlette.responses import Response


class PagedServer(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        start = int(params.cursor) if params and params.cursor else 0
        cursor = "3" if os.environ.get("ENDLESS") else str(start + 3) if start + 3 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 3], next_cursor=cursor)


class Point(BaseModel):
    x: int
    y: int


server = PagedServer("sample", log_level="ERROR")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def point() -> Point:
    return Point(x=1, y=2)


@server.tool()
def picture() -> Image:
    return Image(data=b"x" * 3000, format="png")


@server.tool()
def fail(reason: str) -> str:
    raise ToolError(reason)


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.headers.get(name, "unset")


@server.tool()
async def work(seconds: float, ctx: Context) -> str:
    await ctx.report_progress(1, 2, "half\x1b[31m way")
    await anyio.sleep(seconds)
    return "worked"


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await (ctx.session.send_tool_list_changed() if os.environ.get("HANDSHAKE") else ctx.notify_tools_changed())
    await anyio.sleep(0.2)
    return "grew"


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def die(tally: str) -> str:
    with Path(tally).open("a") as file:
        file.write("x")
    os._exit(1)


def handshake_only(app):
    """As a server from before the protocol of 2026-07-28, which has sessions."""

    async def older(scope, receive, send):
        modern = dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"") >= b"2026"
        await (Response(status_code=400) if modern else app)(scope, receive, send)

    return older


if __name__ == "__main__":
    if sys.argv[1:]:
        app = server.streamable_http_app()
        config = uvicorn.Config(handshake_only(app) if os.environ.get("HANDSHAKE") else app, log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
