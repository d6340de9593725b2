"""A thread with an event loop of its own, so that all the loops of a process share one set of connections."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from regnexe_plugins.postgres.address import Address
from regnexe_plugins.postgres.database import Database

T = TypeVar("T")
_IDLE_SECONDS = 60


class Background:
    """Runs while it has uses: operations, claims and subscriptions. It ends when closed, or when long idle."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._forget()
        _ALL.add(self)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._thread: _Thread | None = None
        self._uses: set[object] = set()
        self._closing = self._used_lately = False

    def hold(self, use: object) -> "_Thread":
        with self._lock:
            self._uses.add(use)
            self._used_lately = True
            self._thread = self._thread or _Thread(Database(self._address), self._end_if_idle)
            return self._thread

    def drop(self, use: object) -> None:
        with self._lock:
            self._uses.discard(use)
            if self._closing:
                self._end_if_unused()

    def submit(self, work: Callable[[Database], Coroutine[Any, Any, T]]) -> Future[T]:
        thread = self.hold(use := object())
        future = asyncio.run_coroutine_threadsafe(work(thread.database), thread.loop)
        future.add_done_callback(lambda _: self.drop(use))
        return future

    async def aclose(self) -> None:
        """Whoever still uses the store is not disturbed: then the connections close after the last use."""
        with self._lock:
            self._closing = True
            ending = self._end_if_unused()
        if ending:
            await asyncio.to_thread(ending.join)

    def _end_if_idle(self) -> None:
        with self._lock:
            if not self._used_lately:
                self._end_if_unused()
            self._used_lately = False

    def _end_if_unused(self) -> "_Thread | None":
        if self._uses:
            return None
        thread, self._thread, self._closing = self._thread, None, False
        if thread:
            thread.loop.call_soon_threadsafe(thread.ending.set)
        return thread


class _Thread(threading.Thread):
    def __init__(self, database: Database, now_and_then: Callable[[], None]) -> None:
        super().__init__(name="regnexe-postgres", daemon=True)
        self.database, self._now_and_then = database, now_and_then
        self.loop = asyncio.SelectorEventLoop()  # psycopg cannot use Windows's default.
        self.ending = asyncio.Event()
        self.start()

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        while not self.ending.is_set():
            self._now_and_then()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.ending.wait(), _IDLE_SECONDS)
        await self.database.close()


_ALL: weakref.WeakSet[Background] = weakref.WeakSet()
_INHERITED: list[_Thread] = []  # Kept for good: to collect them would close the parent's connections.


def _after_fork() -> None:
    for background in _ALL:
        if thread := background._thread:
            _INHERITED.append(thread)
            thread.database.disown()
        background._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
