"""Starts each plugin on its first use, after the plugins that it requires, and stops plugins in reverse order."""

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
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from regnexe_core.marketplace.protocol import Marketplace, TracksPlugins, installed_plugins
from regnexe_core.plugins.descriptors import PluginDescriptor, code_of, required_plugin_ids
from regnexe_core.protocols import implements

logger = logging.getLogger("regnexe")
Configure = Callable[[PluginDescriptor, type[BaseModel]], BaseModel]


@dataclass(eq=False)
class _Entered:
    """An async context manager that is open.

    A task of its own holds it open, because many context managers must be exited by the task that entered them.
    """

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
    """A constructed plugin, or one of its nested sub-agents."""

    instance: Any
    make_another: Callable[[], Any]
    entered: list[_Entered] = field(default_factory=list)


class Activation:
    """The running plugins of one agent. Safe to use from several threads and event loops."""

    def __init__(self, configure: Configure, threads: Executor, marketplace: Marketplace | None = None) -> None:
        self._configure, self._threads, self._marketplace = configure, threads, marketplace
        self._tracker = marketplace if implements(marketplace, TracksPlugins) else None
        # The keys are weak, so that the instance of a replaced plugin is freed once no call refers to it.
        self._started: WeakKeyDictionary[PluginDescriptor, dict[type | None, Future[_Started]]] = WeakKeyDictionary()
        self._open: list[tuple[PluginDescriptor, Any]] = []
        self._users: Counter[PluginDescriptor] = Counter()
        self._lock = threading.Lock()

    async def instance(self, plugin: PluginDescriptor, owner: type | None = None) -> Any:
        """Return the instance of a plugin, or of its nested class `owner`, and start it if need be.

        Raises whatever the constructor or `__enter__` raises. A start that failed is tried again next time.
        """
        if plugin.requires:
            for required in self._requirements_of(plugin, {plugin.plugin_id}):
                await self._running(required, None)
        return await self._running(plugin, owner)

    def _requirements_of(self, plugin: PluginDescriptor, seen: set[str]) -> Iterator[PluginDescriptor]:
        """Yield the plugins that one requires, directly or not, each after those that it requires itself."""
        for id in sorted(required_plugin_ids(plugin)):
            # A plugin that connects is left to `ToolSources`, which connects it before any call.
            if id not in seen and (required := self._find(id)) and not required.connects:
                seen.add(id)
                yield from self._requirements_of(required, seen)
                yield required

    def _find(self, plugin_id: str) -> PluginDescriptor | None:
        if self._tracker:
            return self._tracker.find_plugin(plugin_id)
        installed = [] if self._marketplace is None else installed_plugins(self._marketplace)
        return next((each for each in installed if each.plugin_id == plugin_id), None)

    async def _running(self, plugin: PluginDescriptor, owner: type | None) -> Any:
        with self._lock:
            futures = self._started.setdefault(plugin, {})
            future = futures.get(owner)
            if future is None or (future.done() and future.exception()):
                future = futures[owner] = self._threads.submit(copy_context().run, self._start, plugin, owner)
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
            # Async resources work only on the loop that opened them, so a second loop gets a second instance.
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
                with suppress(asyncio.CancelledError):  # The loop is closing. The plugin should exit normally.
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
        """Keep a plugin out of `idle()` while a call uses it."""
        with self._lock:
            self._users[plugin] += 1
        try:
            yield
        finally:
            with self._lock:
                self._users[plugin] -= 1
                if not self._users[plugin]:
                    del self._users[plugin]

    def idle(self) -> set[PluginDescriptor]:
        """Return the plugins that are open context managers, and that no call is using."""
        with self._lock:
            return {plugin for plugin, _ in self._open if plugin not in self._users}

    def plugins(self) -> set[PluginDescriptor]:
        """Return every plugin that has been started."""
        with self._lock:
            return set(self._started)

    async def stop(self, plugins: set[PluginDescriptor], blocked: asyncio.AbstractEventLoop | None = None) -> None:
        """Exit plugins in the reverse order of their start, but each before the plugins that it requires.

        `blocked` is an event loop whose thread is waiting for this call. Plugins that were entered on it are told
        to exit, and not waited for. A failure to exit is logged.
        """
        with self._lock:
            closing = [each for each in self._open if each[0] in plugins]
            self._open = [each for each in self._open if each[0] not in plugins]
            for plugin in plugins:
                self._started.pop(plugin, None)
        # The order of starting is not enough: after a replacement, a plugin is older than the one that it requires.
        closing.sort(key=lambda each: len(self._all_required_ids(each[0])))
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

    def _all_required_ids(self, plugin: PluginDescriptor) -> set[str]:
        indirect = (required_plugin_ids(each) for each in self._requirements_of(plugin, {plugin.plugin_id}))
        return set(required_plugin_ids(plugin)).union(*indirect)


async def _in_thread(function: Callable[..., Any], *arguments: Any) -> None:
    try:
        done = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    except RuntimeError:  # The interpreter is exiting, and starts no more threads.
        function(*arguments)
    else:
        await done


async def _result(future: "Future[Any]") -> Any:
    """Await a future without cancelling it if this task is cancelled, since other calls may be waiting for it too."""
    return future.result() if future.done() else await asyncio.shield(asyncio.wrap_future(future))
