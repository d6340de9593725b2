"""Bearer tokens and the users that they stand for. Every command that serves HTTP shares them."""

import os
import re
import secrets
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, Self

from regnexe_core.errors import RegnexeError


class Tokens:
    """Identifies the user of an HTTP request by its bearer token.

    `tokens` has one token for each user id, and `token` is the token of the user "default". Raises `RegnexeError`
    if a token is empty, cannot be sent in a header, or belongs to two users.
    """

    def __init__(self, tokens: Mapping[str, str] | None = None, *, token: str | None = None) -> None:
        self.by_user = dict(tokens or {})
        """Each user's token."""
        self.generated: str | None = None
        """The token that `from_settings` made up because none was set. Show it to whoever started the server."""
        if token is not None and self.by_user.setdefault("default", token) != token:
            raise RegnexeError("The user 'default' is given two tokens, one alone and one in the table. Remove one.")
        self._users: dict[bytes, str] = {}
        for user_id, each in self.by_user.items():
            if not user_id:
                raise RegnexeError("A token is given for an empty user id. Name its user.")
            if not isinstance(each, str) or not re.fullmatch(r"[!-~]+", each.strip()):
                raise RegnexeError(f"The token of {user_id!r} must be ASCII text without spaces, and not empty.")
            if (other := self._users.setdefault(_digest(each), user_id)) != user_id:
                raise RegnexeError(f"{other!r} and {user_id!r} have the same token. Give each their own.")

    @classmethod
    def from_settings(cls, server_table: Mapping[str, Any]) -> Self:
        """Return the tokens of `[server.tokens]` and `REGNEXE_TOKEN`, or a generated one if neither is set.

        The variable is removed from the environment, so that no process started by a tool inherits it.
        """
        table = server_table.get("tokens", {})
        if not isinstance(table, Mapping):
            raise RegnexeError('[server.tokens] in regnexe.toml must be a table, with lines like ann = "her-token".')
        token = os.environ.pop("REGNEXE_TOKEN", None)
        if token is not None and not token.strip():
            raise RegnexeError("REGNEXE_TOKEN is empty. Set it to a secret, or unset it to have one generated.")
        generated = secrets.token_urlsafe(32) if token is None and not table else None
        tokens = cls(table, token=token or generated)
        tokens.generated = generated
        return tokens

    def user_of(self, authorization: str) -> str | None:
        """Return the user whose token is in this value of an `Authorization` header, or None."""
        scheme, _, token = authorization.partition(" ")
        # Tokens are looked up by their hashes, so the time that this takes says nothing about any token.
        return self._users.get(_digest(token)) if scheme.lower() == "bearer" else None

    def __bool__(self) -> bool:
        return bool(self._users)


def _digest(token: str) -> bytes:
    return sha256(token.strip().encode()).digest()
