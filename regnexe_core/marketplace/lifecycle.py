"""Starts each plugin on its first use, and shuts them down in reverse order."""

import asyncio
import copy
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from regnexe_core.plugins.descriptors import PluginDescriptor, code_of

logger = logging.getLogger("regnexe")
Configure = Callable[[PluginDescriptor, type[BaseModel]], BaseModel]


@dataclass(eq=False)
class _Entered:
    """An async context manager, held open by a task of its own: many must be left in the task that entered them."""

    instance: Any
    loop: asyncio.AbstractEventLoop
    ready: "Future[None]" = field(default_factory=Future)
    exited: "Future[None]" = field(default_factory=Future)
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    task: "asyncio.Task[None] | None" = None

    @property
    def alive(self) -> bool:
        return not self.exited.done() and not self.loop.is_closed()


@dataclass(eq=False)
class _Started:
    """One object: a plugin, or one of its nested sub-agents."""

    instance: Any
    make_another: Callable[[], Any]
    entered: list[_Entered] = field(default_factory=list)


class Activation:
    """The running plugins of one agent. Safe to use from several threads and event loops."""

    def __init__(self, configure: Configure, threads: Executor) -> None:
        self._configure, self._threads = configure, threads
        self._started: dict[tuple[PluginDescriptor, type | None], Future[_Started]] = {}
        self._open: list[tuple[PluginDescriptor, Any]] = []
        self._users: Counter[PluginDescriptor] = Counter()
        self._lock = threading.Lock()

    async def instance(self, plugin: PluginDescriptor, owner: type | None = None) -> Any:
        """The plugin's instance, or that of its nested class `owner`. A start that failed is tried again next time."""
        with self._lock:
            future = self._started.get((plugin, owner))
            if future is None or (future.done() and future.exception()):
                future = self._started[plugin, owner] = self._threads.submit(
                    copy_context().run, self._start, plugin, owner
                )
        started: _Started = await _result(future)
        if not hasattr(started.instance, "__aenter__"):
            return started.instance
        entered = self._enter(plugin, started)
        await _result(entered.ready)
        return entered.instance

    def _start(self, plugin: PluginDescriptor, owner: type | None) -> _Started:
        code = code_of(plugin)
        subject = owner or code.subject
        if isinstance(subject, type):
            config = [self._configure(plugin, code.config)] if code.config and not owner else []
            started = _Started(subject(*config), lambda: subject(*config))
        else:
            unentered = copy.copy(subject) if hasattr(subject, "__aenter__") else None
            started = _Started(subject, lambda: copy.copy(unentered))
        if hasattr(started.instance, "__enter__") and not hasattr(started.instance, "__aenter__"):
            started.instance.__enter__()
            with self._lock:
                self._open.append((plugin, started.instance))
        return started

    def _enter(self, plugin: PluginDescriptor, started: _Started) -> _Entered:
        loop = asyncio.get_running_loop()
        with self._lock:
            started.entered = [each for each in started.entered if each.alive]
            for each in started.entered:
                if each.loop is loop:
                    return each
            # What one loop opened is useless to another, so a second loop at the same time gets a second instance.
            in_use = any(each.instance is started.instance for each in started.entered)
            entered = _Entered(started.make_another() if in_use else started.instance, loop)
            started.entered.append(entered)
            entered.task = loop.create_task(self._hold(plugin, entered))
            return entered

    async def _hold(self, plugin: PluginDescriptor, entered: _Entered) -> None:
        try:
            async with entered.instance:
                with self._lock:
                    self._open = [each for each in self._open if not isinstance(each[1], _Entered) or each[1].alive]
                    self._open.append((plugin, entered))
                entered.ready.set_result(None)
                with suppress(asyncio.CancelledError):  # The loop is closing, which is no fault of the plugin's.
                    await entered.stop.wait()
        except (Exception, SystemExit) as error:
            if entered.ready.done():
                logger.exception("Plugin %r failed to shut down.", plugin.plugin_id)
            else:
                entered.ready.set_exception(error)
        finally:
            if not entered.ready.done():
                entered.ready.set_exception(RuntimeError("its start was cancelled"))
            entered.exited.set_result(None)

    @contextmanager
    def using(self, plugin: PluginDescriptor) -> Iterator[None]:
        with self._lock:
            self._users[plugin] += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= Counter([plugin])

    def idle(self) -> set[PluginDescriptor]:
        """The plugins that hold something open, and that no call is using."""
        with self._lock:
            return {plugin for plugin, _ in self._open if plugin not in self._users}

    def plugins(self) -> set[PluginDescriptor]:
        with self._lock:
            return {plugin for plugin, _ in self._started}

    async def stop(self, plugins: set[PluginDescriptor], blocked: asyncio.AbstractEventLoop | None = None) -> None:
        """`blocked` is a loop that waits for this call, and so can leave its plugins only afterwards."""
        with self._lock:
            closing = [each for each in self._open if each[0] in plugins]
            self._open = [each for each in self._open if each[0] not in plugins]
            self._started = {key: future for key, future in self._started.items() if key[0] not in plugins}
        for plugin, opened in reversed(closing):
            try:
                if not isinstance(opened, _Entered):
                    await _in_thread(opened.__exit__, None, None, None)
                elif opened.alive:
                    opened.loop.call_soon_threadsafe(opened.stop.set)
                    if opened.loop.is_running() and opened.loop is not blocked:
                        await _result(opened.exited)
            except Exception:
                logger.exception("Plugin %r failed to shut down.", plugin.plugin_id)


async def _in_thread(function: Callable[..., Any], *arguments: Any) -> None:
    try:
        done = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    except RuntimeError:  # The interpreter is exiting, and starts no more threads.
        function(*arguments)
    else:
        await done


async def _result(future: "Future[Any]") -> Any:
    """Shielded, since others may wait for the same start."""
    return future.result() if future.done() else await asyncio.shield(asyncio.wrap_future(future))
