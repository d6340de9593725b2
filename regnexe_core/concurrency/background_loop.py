"""Blocking calls, which share one background event loop for each agent."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
WIND_DOWN_SECONDS = 10


class BackgroundLoop:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[threading.Thread, asyncio.AbstractEventLoop, asyncio.Event] | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for a coroutine, which sees the caller's context variables. Ctrl-C cancels it, and is raised again."""
        thread, loop, _ = self._start()
        if threading.current_thread() is thread:  # An async tool makes a blocking call: the loop cannot serve itself.
            with ThreadPoolExecutor(1) as other:
                return other.submit(copy_context().run, asyncio.run, coroutine).result()

        ended: Future[asyncio.Task[T]] = Future()
        tasks: list[asyncio.Task[T]] = []

        def begin() -> None:
            tasks.append(loop.create_task(coroutine))
            tasks[0].add_done_callback(ended.set_result)

        try:
            loop.call_soon_threadsafe(begin)
            task = ended.result()
        except BaseException:
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            wait([ended], WIND_DOWN_SECONDS)
            raise
        return task.result()

    def _start(self) -> tuple[threading.Thread, asyncio.AbstractEventLoop, asyncio.Event]:
        with self._lock:
            if self._running is None or not self._running[0].is_alive():  # Threads do not survive a fork.
                started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

                async def serve() -> None:
                    stop = asyncio.Event()
                    started.set_result((asyncio.get_running_loop(), stop))
                    await stop.wait()

                thread = threading.Thread(target=lambda: asyncio.run(serve()), name="regnexe-loop", daemon=True)
                thread.start()
                self._running = thread, *started.result()
            return self._running

    def stop(self, *, join: bool = True) -> None:
        """`asyncio.run` then closes what belongs to the loop. The next blocking call starts another."""
        with self._lock:
            running, self._running = self._running, None
        if running and running[0].is_alive():
            thread, loop, stop = running
            loop.call_soon_threadsafe(stop.set)
            if join and thread is not threading.current_thread():
                thread.join(WIND_DOWN_SECONDS)
