"""Reads the store's URL, and names the database in errors without its password."""

import os
import re
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from regnexe_core import RegnexeError, StoreError

_DEFAULTS = {
    "fallback_application_name": "regnexe",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}


class Address:
    """The connection settings in a URL. Raises `RegnexeError` if the URL is not valid."""

    def __init__(self, url: str) -> None:
        given = _parse(url)
        if given is None:
            raise RegnexeError(
                "The PostgreSQL store's URL is not valid. Write postgresql://user:password@host:5432/database, with "
                "only libpq's options after a '?'. In a password, write @ as %40, / as %2F and % as %25."
            )
        timeout = os.environ.get("PGCONNECT_TIMEOUT", 5)
        self.conninfo = make_conninfo(**{**_DEFAULTS, "connect_timeout": timeout, **given, "client_encoding": "UTF8"})
        self._place = " ".join(f"{name}={given[name]}" for name in ("host", "port", "dbname") if name in given)
        self.reached = False
        """Whether a connection has ever succeeded. Until then a failure suggests a wrong URL, and is not retried."""

    def failure(self, problem: object) -> StoreError:
        """Return the error to raise for a problem with this database."""
        said = " ".join(str(problem).split())
        return StoreError(f"The PostgreSQL store ({self._place or 'from the environment'}) failed: {said}")


def _parse(url: str) -> dict[str, Any] | None:
    """Return the URL's settings, or None if it is not valid. libpq's reason is dropped: it may quote the password."""
    scheme, separator, rest = url.strip().partition("://")
    with suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(scheme.lower() + separator + rest)
        # An unescaped @ or / in the password spills the rest of it into these parts, which errors show.
        spilled = any("@" in str(given.get(name, "")) for name in ("host", "dbname"))
        if not spilled and "\0" not in url and re.fullmatch(r"[0-9,]*", str(given.get("port", ""))):
            return given
    return None
