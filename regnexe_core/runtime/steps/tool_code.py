"""Runs the code of one tool. It knows nothing of the journal, so the host's own calls use it too."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from regnexe_core.errors import OutcomeUnknown, PluginError, ToolError
from regnexe_core.marketplace.registry import UnknownCapabilityError
from regnexe_core.models.messages import Json
from regnexe_core.plugins.context import ToolContext
from regnexe_core.plugins.descriptors import CapabilityDescriptor, PluginDescriptor, ToolCode, code_of, plugin_of
from regnexe_core.runtime.context import Host

logger = logging.getLogger("regnexe")


@dataclass(frozen=True)
class BoundCall:
    """A tool with valid arguments, its plugin started."""

    host: Host
    capability: CapabilityDescriptor
    code: ToolCode
    function: Callable[..., Any]
    arguments: Json
    values: Any
    context: ToolContext

    def needs_approval(self) -> bool:
        """The tool's own word. A predicate that fails asks."""
        if self.code.gate is None:
            return self.capability.requires_approval
        try:
            return bool(self.code.gate(dict(self.values), self.context))
        except Exception:
            logger.exception("The requires_approval predicate of %r failed.", self.capability.capability_id)
            return True

    async def run(self) -> Any:
        """Raises `ToolError` for every failure."""
        deadline = asyncio.timeout(self.capability.timeout)
        try:
            async with deadline:
                return await self._call()
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():  # Whatever the tool made of it, its outcome is not known.
                raise asyncio.CancelledError from error
            if deadline.expired():
                raise OutcomeUnknown(f"The tool timed out after {self.capability.timeout:g} seconds.") from None
            if isinstance(error, ToolError):
                raise
            raise unexpected(f"The tool {self.capability.capability_id!r} failed", error) from error

    async def _call(self) -> Any:
        positional, keywords = self.code.parameters.spread(self.values, self.context)
        call = partial(self.function, *positional, **keywords)
        if inspect.iscoroutinefunction(self.function):
            return await call()
        value = await asyncio.get_running_loop().run_in_executor(
            self.host.threads, copy_context().run, _in_thread, call
        )
        return await value if inspect.isawaitable(value) else value


def _in_thread(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except StopIteration as error:  # No future can carry this one.
        raise RuntimeError("StopIteration") from error


@asynccontextmanager
async def bound_tool(
    host: Host, capability: CapabilityDescriptor, arguments: Json, context: ToolContext, instance: Any = None
) -> AsyncIterator[BoundCall]:
    """Starts the plugin, unless an `instance` is given, and keeps it from being shut down meanwhile."""
    plugin = plugin_of(capability)
    running = plugin._origin or plugin
    with host.activation.using(running):
        try:
            instance = instance or await host.activation.instance(running)
            code = code_of(plugin).tools[capability.capability_id]
            owner = await host.activation.instance(plugin, code.owner) if code.owner else instance
        except (Exception, SystemExit) as error:
            raise unexpected(f"The plugin {plugin.plugin_id!r} could not start", error) from error
        arguments = code.parameters.clean(arguments)
        function = getattr(owner, code.target) if isinstance(code.target, str) else code.target
        values = code.parameters.validate(arguments)
        yield BoundCall(host, capability, code, function, arguments, values, replace(context, plugin=instance))


async def stop_uninstalled(host: Host) -> None:
    """A marketplace does not know who runs its plugins, so each agent looks for itself before it starts work."""

    def is_gone(plugin: PluginDescriptor) -> bool:
        if plugin.connects:
            return host.connections.is_gone(plugin)
        try:
            return plugin_of(host.marketplace.resolve(plugin.capabilities[0].capability_id)) is not plugin
        except (PluginError, LookupError) as error:
            return isinstance(error, UnknownCapabilityError)  # One that is only disabled stays up.

    if gone := set(filter(is_gone, host.activation.idle())):
        await host.activation.stop(gone)


def unexpected(what: str, error: BaseException) -> ToolError:
    logger.error("%s.", what, exc_info=error)
    return ToolError(f"{what}: {type(error).__name__}: {error}")
