"""The threads in which blocking tools run."""

import os
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

MAX_THREADS = 256
IDLE_SECONDS = 10


class ToolThreads(Executor):
    """Not a `ThreadPoolExecutor`: Python waits for those at exit, so one stuck tool would outlast Ctrl-C."""

    def __init__(self) -> None:
        self._begin()
        _pools.add(self)

    def _begin(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads = 0
        self._spare = 0
        """Threads less jobs that are not done: below zero, jobs wait."""
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._spare <= 0 and self._threads < MAX_THREADS:
                threading.Thread(target=self._serve, name="regnexe-tool", daemon=True).start()
                self._threads += 1
            else:
                self._spare -= 1
            self._jobs.put((future, partial(function, *arguments, **keywords)))
        return future

    def _serve(self) -> None:
        while self._take_job():
            pass

    def _take_job(self) -> bool:
        try:
            job = self._jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            job = None
        if job is None:
            with self._lock:
                needed = self._spare <= 0
                self._threads -= not needed
                self._spare -= not needed
            return needed
        future, work = job
        settle: Callable[[], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                settle = partial(future.set_result, work())
            except BaseException as error:
                settle = partial(future.set_exception, error)
        with self._lock:  # Before the caller hears, so that its next job finds this thread spare.
            self._spare += 1
        if settle:
            settle()
        return True

    async def aclose(self) -> None:
        """End the idle threads now. The next call starts new ones."""
        for _ in range(self._spare):
            self._jobs.put(None)


_pools: "weakref.WeakSet[ToolThreads]" = weakref.WeakSet()


def _forget_threads() -> None:
    """A forked child has none of its parent's."""
    for pool in _pools:
        pool._begin()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
