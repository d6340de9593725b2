"""Keeps a store's connections on a background loop, so that all the loops and threads of a process share them."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from regnexe_core.extend import BackgroundLoop, on_fork
from regnexe_plugins.postgres.address import Address
from regnexe_plugins.postgres.database import Database, Rows

T = TypeVar("T")
_IDLE_SECONDS = 60


class _Open(NamedTuple):
    database: Database
    loop: BackgroundLoop


_inherited: list[_Open] = []
"""What a forked child got from its parent. It is kept for good, since collecting it would end the parent's sessions."""


class Background:
    """Opens the database on first use, and closes it when it has been idle for long or is asked to.

    It stays open while it has a use: an operation that is under way, a claim or a subscription.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._reset()
        on_fork(self, Background._disown)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._open: _Open | None = None
        self._uses: set[object] = set()
        self._closing = self._used_lately = False

    def _disown(self) -> None:
        if self._open:
            _inherited.append(self._open)
            self._open.database.disown()
        self._reset()

    def hold(self, use: object) -> _Open:
        """Keep the database open until `drop(use)`."""
        with self._lock:
            self._uses.add(use)
            self._used_lately = True
            if self._open is None:
                # psycopg cannot use the loop that is the default on Windows.
                loop = BackgroundLoop("regnexe-postgres", asyncio.SelectorEventLoop)
                self._open = _Open(Database(self._address), loop)
                self._open.loop.submit(self._close_when_idle())
            return self._open

    def drop(self, use: object) -> None:
        """Undo `hold(use)`."""
        with self._lock:
            self._uses.discard(use)
            if self._closing:
                self._close_if_unused()

    def submit(self, work: Callable[[Database], Coroutine[Any, Any, T]]) -> Future[T]:
        """Start `work` on the background loop, and return its future."""
        database, loop = self.hold(use := object())
        future = loop.submit(work(database))
        future.add_done_callback(lambda _: self.drop(use))
        return future

    async def query(self, statement: str, values: Sequence[object], again: Sequence[object] | None = None) -> Rows:
        """Do `Database.query` from any loop."""
        return await asyncio.wrap_future(self.submit(lambda database: database.query(statement, values, again)))

    async def aclose(self) -> None:
        """Close the connections now or, if they are in use, after the last use."""
        with self._lock:
            self._closing = True
            closed = self._close_if_unused()
        if closed:
            await asyncio.shield(asyncio.wrap_future(closed))

    async def _close_when_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            with self._lock:
                if not self._used_lately:
                    self._close_if_unused()
                self._used_lately = False

    def _close_if_unused(self) -> Future[None] | None:
        if self._uses:
            return None
        was_open, self._open, self._closing = self._open, None, False
        if was_open is None:
            return None
        closed = was_open.loop.submit(was_open.database.close())
        closed.add_done_callback(lambda _: was_open.loop.stop(join=False))
        return closed
