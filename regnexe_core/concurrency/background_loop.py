"""An event loop in a thread of its own. Each agent has one for its blocking calls."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar

from regnexe_core.concurrency.forks import on_fork

T = TypeVar("T")
LoopFactory = Callable[[], asyncio.AbstractEventLoop]
WIND_DOWN_SECONDS = 10
CANCEL_SECONDS = 5

logger = logging.getLogger("regnexe")


def run_despite_exits(main: Coroutine[Any, Any, T], loop_factory: LoopFactory | None = None) -> T:
    """Run `main` as `asyncio.run` does, but keep going when another task raises `SystemExit` or `KeyboardInterrupt`.

    asyncio stops its loop for those two, so one tool could end every session of a process. Here they fail only the
    task that raised them. In the main thread, `main` must handle SIGINT itself, or Ctrl-C may be ignored too.
    Unlike `asyncio.run`, it waits only some seconds for tasks that ignore their cancellation at the end.
    """
    loop = (loop_factory or asyncio.new_event_loop)()
    asyncio.set_event_loop(loop)
    try:
        return _run_to_end(loop, main)
    finally:
        _run_to_end(loop, _cancel_other_tasks())
        asyncio.set_event_loop(None)
        loop.close()


def _run_to_end(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    task = loop.create_task(work)
    while not task.done():
        try:
            loop.run_until_complete(task)
        except (SystemExit, KeyboardInterrupt) as error:
            if not task.done():
                logger.warning("A task raised %s. Other tasks go on.", type(error).__name__)
    return task.result()


async def _cancel_other_tasks() -> None:
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        if stubborn := (await asyncio.wait(tasks, timeout=CANCEL_SECONDS))[1]:
            logger.warning("Closing without %d tasks that ignore their cancellation.", len(stubborn))
    generators = asyncio.create_task(asyncio.get_running_loop().shutdown_asyncgens())
    await asyncio.wait([generators], timeout=CANCEL_SECONDS)


class _Running(NamedTuple):
    thread: threading.Thread
    loop: asyncio.AbstractEventLoop
    stop: asyncio.Event


class BackgroundLoop:
    """Runs coroutines on one event loop in a daemon thread, which starts on first use and again after a fork."""

    def __init__(self, name: str = "regnexe-loop", loop_factory: LoopFactory | None = None) -> None:
        self._name, self._loop_factory = name, loop_factory
        self._reset()
        on_fork(self, BackgroundLoop._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._running: _Running | None = None

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a coroutine and return its future, through which it can also be cancelled."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._start().loop)

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Have a function called on the loop, without waiting for it."""
        self._start().loop.call_soon_threadsafe(function, *arguments)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine with the caller's context variables, and block until it returns or raises.

        Ctrl-C cancels the coroutine, gives it some seconds to tidy up, and is then raised again.
        """
        thread, loop, _ = self._start()
        if threading.current_thread() is thread:
            # An async tool is making a blocking call. This loop cannot run while it waits, so another one must.
            with ThreadPoolExecutor(1) as other:
                return other.submit(copy_context().run, run_despite_exits, coroutine).result()

        ended: Future[asyncio.Task[T]] = Future()
        tasks: list[asyncio.Task[T]] = []

        def begin() -> None:
            tasks.append(loop.create_task(coroutine))
            tasks[0].add_done_callback(ended.set_result)

        try:
            loop.call_soon_threadsafe(begin)
            task = ended.result()
        except BaseException:
            if not loop.is_closed():
                loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
                wait([ended], WIND_DOWN_SECONDS)
            raise
        return task.result()

    def stop(self, *, join: bool = True) -> None:
        """Cancel what still runs and close the loop. With `join`, wait some seconds for that. It can be used again."""
        with self._lock:
            running, self._running = self._running, None
        if running and running.thread.is_alive():
            running.loop.call_soon_threadsafe(running.stop.set)
            if join and running.thread is not threading.current_thread():
                running.thread.join(WIND_DOWN_SECONDS)

    def _start(self) -> _Running:
        with self._lock:
            if self._running is None or not self._running.thread.is_alive():
                started: Future[_Running] = Future()
                arguments = (_serve(started), self._loop_factory)
                threading.Thread(target=run_despite_exits, args=arguments, name=self._name, daemon=True).start()
                self._running = started.result()
            return self._running


async def _serve(started: Future[_Running]) -> None:
    stop = asyncio.Event()
    started.set_result(_Running(threading.current_thread(), asyncio.get_running_loop(), stop))
    await stop.wait()
