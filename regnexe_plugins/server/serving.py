"""The process of `regnexe serve`: its settings, its socket and its signals."""

import asyncio
import os
import secrets
import signal
import socket
import sys
from types import FrameType

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from regnexe_core import RegnexeError
from regnexe_core.extend import CommandOptions
from regnexe_plugins.server.app import create_app
from regnexe_plugins.server.runs import Runs

BACKLOG = 2048
OPEN_FILES = 10_240
LINGER_SECONDS = 2
"""How long a connection may stay open once the runs have drained."""


class Settings(BaseModel):
    """The `[server]` table. What it leaves out has the default of `create_app`."""

    model_config = ConfigDict(extra="forbid", strict=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    tokens: dict[str, str] = {}
    app_id: str | None = Field(None, min_length=1)
    max_body_bytes: int | None = None
    max_runs: int | None = None
    drain_seconds: float | None = None


async def serve(options: CommandOptions, host: str | None, port: int | None) -> None:
    settings = _settings(options)
    _allow_more_open_files()
    token = os.environ.pop("REGNEXE_TOKEN", None)  # Removed, so that no tool's process inherits it.
    if token is not None and not token.strip():
        raise RegnexeError("REGNEXE_TOKEN is empty. Set it to a secret, or unset it to have one generated.")
    generated = secrets.token_urlsafe(32) if token is None and not settings.tokens else None
    given = settings.model_dump(exclude={"host", "port"}, exclude_none=True)
    with _listen(settings.host if host is None else host, settings.port if port is None else port) as listener:
        async with options.builder().with_store(options.store_url()).build() as agent:
            await agent.asessions(limit=1)  # A store that cannot be opened is a message here, and a traceback later.
            app = create_app(agent, token=token or generated, **given)
            await _Server(app, _url(listener) + (f"#token={generated}" if generated else "")).serve([listener])


def _settings(options: CommandOptions) -> Settings:
    try:
        return Settings.model_validate(options.table("server"))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        keys = ", ".join(Settings.model_fields)
        raise RegnexeError(f"[server] in regnexe.toml: {faults}. Its keys are {keys}.") from None


def _allow_more_open_files() -> None:
    """A streaming run holds two sockets, and the usual soft limit of 1,024 would end at half of `max_runs`."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():  # Often an unset variable, and to a socket it means every interface.
        raise RegnexeError("The host is empty. Give an address, such as 127.0.0.1.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise RegnexeError(f"Cannot listen on {host}:{port}: {reason}. Choose another --port or --host.") from None
    # Connections inherit this. Without it each small write of a stream waits for the last to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, url: str) -> None:
        config = uvicorn.Config(app, log_level="warning", backlog=BACKLOG, timeout_graceful_shutdown=LINGER_SECONDS)
        super().__init__(config)
        self._runs: Runs = app.state.runs
        self._url = url
        self._loop, self._hurry = asyncio.get_running_loop(), asyncio.Event()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            print(f"Serving on {self._url}", file=sys.stderr, flush=True)

    def handle_exit(self, sig: int | signal.Signals, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again at the end, before the plugins have shut down."""
        if self.should_exit:
            self._loop.call_soon_threadsafe(self._hurry.set)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for connections before it tells the app, and streams end only when the app is told.
        await self._runs.close(self._hurry)
        await super().shutdown(sockets)
