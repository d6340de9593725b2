"""The process of `regnexe serve`: its settings, its socket and its signals."""

import asyncio
import gc
import signal
import socket
import sys
from contextlib import nullcontext
from types import FrameType

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from regnexe_core import RegnexeError
from regnexe_core.extend import CommandOptions, PluginWatcher, Tokens
from regnexe_plugins.server.app import create_app
from regnexe_plugins.server.connections import protocol_with_timeout
from regnexe_plugins.server.runs import Runs

BACKLOG = 2048
OPEN_FILES = 10_240
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
LINGER_SECONDS = 2
"""How long a connection may stay open once the runs have drained."""


class Settings(BaseModel):
    """The `[server]` table. A setting that is None gets the default of `create_app`."""

    model_config = ConfigDict(extra="forbid", strict=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    request_timeout_seconds: float = Field(10, gt=0, allow_inf_nan=False)
    tokens: dict[str, str] = {}
    app_id: str | None = Field(None, min_length=1)
    max_body_bytes: int | None = None
    max_upload_bytes: int | None = None
    max_runs: int | None = None
    drain_seconds: float | None = None
    show_prompts: bool | None = None


async def serve(options: CommandOptions, host: str | None, port: int | None, reload: bool) -> None:
    """Serve the agent that `options` describe, until SIGINT or SIGTERM."""
    settings = _settings(options)
    tokens = Tokens.from_settings(options.table("server"))
    _allow_more_open_files()
    for_app = settings.model_dump(exclude={"host", "port", "request_timeout_seconds", "tokens"}, exclude_none=True)
    with _listen(settings.host if host is None else host, settings.port if port is None else port) as listener:
        async with options.builder().with_store(options.store_url()).build() as agent:
            await agent.asessions(limit=1)  # A store that cannot be opened is reported here, without a traceback.
            app = create_app(agent, tokens=tokens.by_user, **for_app)
            url = _url(listener) + (f"#token={tokens.generated}" if tokens.generated else "")
            with PluginWatcher(agent, options.builder, report=_say) if reload else nullcontext():
                await _Server(app, url, settings.request_timeout_seconds).serve([listener])
            # The loop ignores KeyboardInterrupt, and Ctrl-C must still end a plugin that hangs in its shutdown.
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _settings(options: CommandOptions) -> Settings:
    try:
        return Settings.model_validate(options.table("server"))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        keys = ", ".join(Settings.model_fields)
        raise RegnexeError(f"[server] in regnexe.toml: {faults}. Its keys are {keys}.") from None


def _allow_more_open_files() -> None:
    """Raise the limit on open files. A streaming run holds two sockets, so the usual 1,024 would allow only 500."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _collect_garbage_less_often() -> None:
    """With Python's defaults, a burst of sessions spends much of its time searching live objects for cycles."""
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():  # This is often an unset variable, and a socket would take it to mean every interface.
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
    """uvicorn's server, which here announces its address and drains the runs before it shuts down."""

    def __init__(self, app: FastAPI, url: str, request_timeout: float) -> None:
        config = uvicorn.Config(
            app,
            http=protocol_with_timeout(request_timeout),
            ws="none",
            log_level="warning",
            backlog=BACKLOG,
            timeout_graceful_shutdown=LINGER_SECONDS,
        )
        super().__init__(config)
        self._runs: Runs = app.state.runs
        self._url = url
        self._loop, self._hurry = asyncio.get_running_loop(), asyncio.Event()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            _collect_garbage_less_often()
            _say(f"Serving on {self._url}")

    def handle_exit(self, sig: int | signal.Signals, frame: FrameType | None) -> None:
        """Begin the shutdown or, at a second signal, hurry it.

        uvicorn's own handler raises the signal again when it has stopped, before the plugins could shut down.
        """
        if self.should_exit:
            self._loop.call_soon_threadsafe(self._hurry.set)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for connections before it tells the app, and streams end only when the app is told.
        await self._runs.close(self._hurry)
        await super().shutdown(sockets)
