"""Who in this process is following a session, or driving one."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from regnexe_core.journal.store import SessionKey
from regnexe_core.runtime.events import Event

Follower = Callable[[int, Event], None]
WIND_DOWN_SECONDS = 5


class Followers:
    def __init__(self) -> None:
        self._by_key: dict[SessionKey, tuple[Follower, ...]] = {}
        self._lock = threading.Lock()

    def of(self, key: SessionKey) -> tuple[Follower, ...]:
        return self._by_key.get(key, ())

    @contextmanager
    def listening(self, key: SessionKey, follower: Follower) -> Iterator[None]:
        with self._lock:
            self._by_key[key] = (*self.of(key), follower)
        try:
            yield
        finally:
            with self._lock:
                if rest := tuple(each for each in self.of(key) if each is not follower):
                    self._by_key[key] = rest
                else:
                    del self._by_key[key]


class Drivers:
    def __init__(self) -> None:
        self._at_work: dict[Callable[[], None], tuple[asyncio.AbstractEventLoop, list[Future[None]]]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def driving(self, suspend: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._at_work[suspend] = asyncio.get_running_loop(), []
        try:
            yield
        finally:
            with self._lock:
                _, waiters = self._at_work.pop(suspend)
            for waiter in waiters:
                waiter.set_result(None)

    async def suspend(self, blocked: asyncio.AbstractEventLoop | None = None) -> None:
        """`blocked` is a loop that waits for this call, so that its runs can stop only afterwards."""
        stopped: list[Future[None]] = []
        with self._lock:
            for suspend, (loop, waiters) in self._at_work.items():
                with suppress(RuntimeError):  # Its loop has closed.
                    loop.call_soon_threadsafe(suspend)
                if loop is not blocked and loop.is_running():
                    stopped.append(Future())
                    stopped[-1].set_running_or_notify_cancel()
                    waiters.append(stopped[-1])
        if stopped:
            await asyncio.wait(list(map(asyncio.wrap_future, stopped)), timeout=WIND_DOWN_SECONDS)
