"""Puts the ASGI app together."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI

from regnexe_core import RegnexeAgent, RegnexeError
from regnexe_plugins.server.access import Access, Authenticate, current_user
from regnexe_plugins.server.bodies import BodyGuard
from regnexe_plugins.server.errors import handle_errors
from regnexe_plugins.server.routes import marketplace, openai, pages, sessions
from regnexe_plugins.server.runs import Runs
from regnexe_plugins.server.schemas import Failure

ROUTERS = [marketplace.router, sessions.router, openai.router]


def create_app(
    agent: RegnexeAgent,
    *,
    token: str | None = None,
    tokens: Mapping[str, str] | None = None,
    authenticate: Authenticate | None = None,
    app_id: str = "default",
    max_body_bytes: int = 4 * 1024 * 1024,
    max_runs: int = 1000,
    drain_seconds: float = 20,
) -> FastAPI:
    """The HTTP API and the console for `agent`, which stays yours to close.

    `tokens` has one for each user id, and `token` is that of the user "default". `authenticate` is asked about
    requests that carry none of these, and returns a user id or None. To mount the app in another, see `lifespan`.
    """
    tokens = dict(tokens or {})
    if token is not None and tokens.setdefault("default", token) != token:
        raise RegnexeError("The user 'default' is given two tokens, one alone and one in the table. Remove one.")
    if max_body_bytes < 1 or max_runs < 1 or not drain_seconds >= 0:
        raise RegnexeError("max_body_bytes and max_runs must be at least 1, and drain_seconds at least 0.")
    # FastAPI's own documentation pages load their scripts from elsewhere.
    app = FastAPI(title="Regnexe", version=version("regnexe"), docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.access = Access(tokens, authenticate)
    app.state.runs = Runs(agent, app_id, max_runs, drain_seconds)
    app.state.directories = {}
    app.add_middleware(BodyGuard, access=app.state.access, max_bytes=max_body_bytes)
    handle_errors(app)
    app.include_router(pages.router)
    for router in ROUTERS:
        app.include_router(router, dependencies=[Depends(current_user)], responses={"4XX": {"model": Failure}})
    return app


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Resumes unfinished runs on entry, and drains on exit. A host that mounts `app` enters this in its own."""
    runs: Runs = app.state.runs
    await runs.open()
    try:
        yield
    finally:
        await runs.close()
