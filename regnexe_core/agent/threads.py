"""The threads in which blocking tools run."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

MAX_THREADS = 256


class ToolThreads(Executor):
    """Its own pool, since asyncio's has so few threads that a handful of slow tools would hold up all others."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(MAX_THREADS, "regnexe-tool")
            return self._pool.submit(function, *arguments, **keywords)

    async def aclose(self) -> None:
        """Let the threads end when they are idle. The next call starts new ones."""
        with self._lock:
            if self._pool:
                self._pool.shutdown(wait=False)
            self._pool = None
