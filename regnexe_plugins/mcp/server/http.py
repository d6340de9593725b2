"""The process of `regnexe mcp --http`: its settings, its socket and its signals."""

import socket
import sys
from types import FrameType
from typing import Any

import uvicorn
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from regnexe_core import RegnexeError
from regnexe_core.extend import CommandOptions, Tokens
from regnexe_plugins.mcp.server.app import create_app

DEFAULT_PORT = 8001
"""One more than that of `regnexe serve`, so that both can run at once."""
DRAIN_SECONDS = 5


class _Settings(BaseModel):
    """The keys of `[server]` that hold for MCP too. The others belong to `regnexe serve`, which checks them."""

    model_config = ConfigDict(strict=True)

    host: str = "127.0.0.1"
    app_id: str = Field("default", min_length=1)
    max_body_bytes: int = 4 * 1024 * 1024


async def serve_http(options: CommandOptions, host: str | None, port: int | None, app_id: str | None) -> None:
    """Serve until a signal asks to stop."""
    table = options.table("server")
    settings, tokens = _checked(table), Tokens.from_settings(table)
    with _listen(settings.host if host is None else host, DEFAULT_PORT if port is None else port) as listener:
        async with options.builder().with_store(options.store_url()).build() as agent:
            await agent.asessions(limit=1)  # A store that cannot be opened is reported now, and not at the first call.
            app = create_app(
                agent,
                tokens=tokens.by_user,
                app_id=app_id or settings.app_id,
                delegate=bool(options.model),
                max_body_bytes=settings.max_body_bytes,
            )
            address, number = listener.getsockname()[:2]
            url = f"http://{f'[{address}]' if ':' in address else address}:{number}/mcp"
            print(f"Serving on {url}", file=sys.stderr, flush=True)
            if tokens.generated:
                print(f"Send the header 'Authorization: Bearer {tokens.generated}'", file=sys.stderr, flush=True)
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=DRAIN_SECONDS)
            await _Server(config).serve([listener])


def _checked(table: dict[str, Any]) -> _Settings:
    try:
        return _Settings.model_validate(table)
    except ValidationError as error:
        faults = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
        raise RegnexeError(f"[server] in regnexe.toml: {faults}.") from None


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():  # This is often an unset variable, and to a socket it would mean every interface.
        raise RegnexeError("The host is empty. Give an address, such as 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise RegnexeError(f"Cannot listen on {host}:{port}: {reason}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this does not raise the signal again at the end, before the plugins have shut down."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """End the streams of notifications first. uvicorn would wait for them, and they never end by themselves."""
        await self.config.app.state.endpoint.stop()  # type: ignore[union-attr]
        await super().shutdown(sockets)
