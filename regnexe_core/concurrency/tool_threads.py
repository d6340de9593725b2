"""The threads in which blocking tools run."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from regnexe_core.concurrency.forks import on_fork
from regnexe_core.concurrency.tasks import call_on_loop

MAX_THREADS = 256
IDLE_SECONDS = 10


class ToolThreads(Executor):
    """A pool of daemon threads, which start as they are needed and end when they are idle.

    Not a `ThreadPoolExecutor`: Python waits for those at exit, so one stuck tool would outlast Ctrl-C.
    """

    def __init__(self) -> None:
        self._reset()
        on_fork(self, ToolThreads._reset)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads = 0
        self._spare = 0
        """The number of threads minus that of unfinished jobs. It is negative while jobs wait for a thread."""
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        """Call `function` in a thread. The future gets whatever it raises, even `SystemExit`."""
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
        """Do the next job, and return whether this thread is still needed."""
        try:
            job = self._jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            job = None
        if job is None:
            with self._lock:
                if self._spare <= 0:  # A job that counts on this thread has just been queued.
                    return True
                self._threads -= 1
                self._spare -= 1
            return False
        future, work = job
        settle: Callable[[], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                settle = partial(future.set_result, work())
            except BaseException as error:
                settle = partial(future.set_exception, error)
        with self._lock:  # This comes before the result, so that the caller's next job can reuse this thread.
            self._spare += 1
        if settle:
            settle()
        return True

    async def aclose(self) -> None:
        """End the idle threads now. The next job starts a new one."""
        for _ in range(self._spare):
            self._jobs.put(None)


async def outcome_of(job: Future[Any]) -> Any:
    """Wait for a job's result. Unlike `asyncio.wrap_future`, this leaves nothing for the garbage collector."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    job.add_done_callback(lambda _: call_on_loop(loop, done.set))
    try:
        await done.wait()
    except asyncio.CancelledError:
        job.cancel()
        raise
    return job.result()
