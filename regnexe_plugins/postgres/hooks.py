"""Offers the store without importing psycopg."""

from collections.abc import Callable

from regnexe_core import RegnexeError
from regnexe_core.extend import Store, hookimpl


@hookimpl
def regnexe_stores() -> dict[str, Callable[[str], Store]]:
    """Offer the URL schemes `postgresql` and `postgres`."""
    return {"postgresql": _store, "postgres": _store}


def _store(url: str) -> Store:
    try:
        from regnexe_plugins.postgres.store import PostgresStore
    except ImportError as error:
        raise RegnexeError(
            "The PostgreSQL store needs psycopg. Where Regnexe is installed, run: pip install 'regnexe[postgres]'"
        ) from error
    return PostgresStore(url)
