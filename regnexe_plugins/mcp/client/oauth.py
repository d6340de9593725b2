"""OAuth through the SDK: client credentials, and each user's own tokens in a file that only its owner can read."""

import asyncio
import inspect
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthorizationHandler,
    AuthorizationRequiredError,
    ClientCredentialsAuth,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from regnexe_core.extend import SessionKey, data_folder
from regnexe_plugins.mcp.client.settings import OAuthSettings

SIGN_IN_SECONDS = 300


def auth_for(url: str, oauth: OAuthSettings, session: SessionKey) -> httpx2.Auth:
    """Return what adds a token to the requests of a session's user. Raises `ValueError` for a faulty option."""
    if oauth.grant == "client_credentials":
        return ClientCredentialsAuth(
            url,
            issuer=oauth.issuer or "",
            client_id=oauth.client_id or "",
            client_secret=oauth.client_secret,
            scopes=oauth.scopes or [],
        )
    # Without `open_url` nobody is there to sign in, so a missing token is an error that names the login command.
    handler = oauth.open_url and partial(authorize_in_browser, open_url=partial(_open, oauth.open_url))
    return user_auth(url, oauth, session, handler)


def user_auth(url: str, oauth: OAuthSettings, session: SessionKey, handler: AuthorizationHandler | None) -> UserAuth:
    """Return the saved sign-in of a session's user at a server. `handler` is called when the user must sign in."""
    client = None
    if oauth.client_id and oauth.issuer:
        client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=oauth.client_secret)
    settings = ServerSettings(
        client=client,
        issuer=oauth.issuer,
        scopes=oauth.scopes,
        redirect_uri=oauth.redirect_uri,
        allow_fixed_redirect_uri=bool(oauth.redirect_uri),
    )
    app = OAuthApp(
        "Regnexe",
        store=FileOAuthStore(data_folder() / "mcp", encryption_key=None),
        authorization_handler=handler,
        client_metadata_url=oauth.client_metadata_url,
        server_settings={url: settings},
    )
    return app.auth(url, user_id=session.user_id, account=session.app_id)


def explain(error: OAuthError, name: str) -> str:
    """Return the SDK's message, followed by the command that signs the user in if that would help."""
    if not isinstance(error, AuthorizationRequiredError) or error.auth is None:
        return str(error)
    owner = {"--user": error.auth.user_id, "--app": error.auth.account or "default"}
    flags = [word for flag, id in owner.items() if id != "default" for word in (flag, id)]
    scopes = error.challenge.scopes if error.challenge and error.reason == "insufficient_scope" else None
    advice = f"Add {' '.join(scopes)} to the `scopes` of `oauth`, and sign in" if scopes else "Sign in"
    return f"{error}. {advice} with `{shlex.join(['regnexe', 'mcp', 'login', name, *flags])}`"


async def _open(open_url: Callable[[str], Any], url: str) -> None:
    # A plain function may block until the page has loaded, and this loop has to serve that page.
    if inspect.isawaitable(opened := await asyncio.to_thread(open_url, url)):
        await opened
