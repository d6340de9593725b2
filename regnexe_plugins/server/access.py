"""Who is asking. A route takes `user_id: User`, and learns the user in no other way."""

import re
from collections.abc import Awaitable, Callable, Mapping
from hashlib import sha256
from hmac import compare_digest
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from regnexe_core import RegnexeError

Authenticate = Callable[[Request], Awaitable[str | None]]
USER_KEY = "regnexe.user_id"


class Access:
    """Tells the user from a bearer token or, failing that, from the host's own login."""

    def __init__(self, tokens: Mapping[str, str], authenticate: Authenticate | None) -> None:
        if not tokens and authenticate is None:
            raise RegnexeError("The server is never open to all. Give it token=, tokens= or authenticate=.")
        self._authenticate = authenticate
        self._users: dict[bytes, str] = {}
        for user_id, token in tokens.items():
            if not user_id:
                raise RegnexeError("A token is given for an empty user id. Name its user.")
            if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
                raise RegnexeError(f"The token of {user_id!r} must be ASCII text without spaces, and not empty.")
            if (other := self._users.setdefault(_digest(token), user_id)) != user_id:
                raise RegnexeError(f"{other!r} and {user_id!r} have the same token. Give each their own.")

    async def user_of(self, request: Request) -> str:
        """Raises 401 or 403. The host's hook is asked at most once for a request."""
        if USER_KEY not in request.scope:
            request.scope[USER_KEY] = self._bearer(request) or await self._logged_in(request)
        return str(request.scope[USER_KEY])

    def _bearer(self, request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = _digest(token)
        users = [user_id for known, user_id in self._users.items() if compare_digest(known, given)]
        return users[0] if users and scheme.lower() == "bearer" else None

    async def _logged_in(self, request: Request) -> str:
        user_id = await self._authenticate(request) if self._authenticate else None
        if not user_id:
            message = "Send a valid token, as 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        if not isinstance(user_id, str):  # A hook that returned True would make everyone one user.
            raise TypeError(f"authenticate must return a user id as text, or None, and not {type(user_id).__name__}.")
        # A browser adds cookies to any page's requests, which it never does with a bearer token.
        if _is_from_another_site(request):
            raise HTTPException(403, "This request comes from another site's page.")
        return user_id


def _digest(token: str) -> bytes:
    """Of one length for every token, so that a comparison does not even tell that."""
    return sha256(token.strip().encode()).digest()


def _is_from_another_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def current_user(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> str:
    """The dependency behind `User`. Its second parameter only puts the scheme into the OpenAPI document."""
    access: Access = request.app.state.access
    return await access.user_of(request)


User = Annotated[str, Depends(current_user)]
