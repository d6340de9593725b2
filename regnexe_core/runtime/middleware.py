"""Code of the host's own around every model request and every call."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from regnexe_core.errors import PluginError
from regnexe_core.journal.store import SessionKey
from regnexe_core.models.messages import Reply
from regnexe_core.models.model import Model, ModelRequest
from regnexe_core.plugins.descriptors import CapabilityDescriptor
from regnexe_core.runtime.events import Event, Listener


@dataclass(frozen=True)
class ModelStep:
    model: Model
    request: ModelRequest
    session: SessionKey
    path: tuple[str, ...]
    run_id: str = ""
    step_id: str = ""


@dataclass(frozen=True)
class ToolStep:
    capability: CapabilityDescriptor
    arguments: dict[str, Any]
    session: SessionKey
    path: tuple[str, ...]
    run_id: str = ""
    step_id: str = ""


class Middleware:
    """Override any method. To change a step, pass `dataclasses.replace(step, ...)` on; to answer it, return."""

    async def on_model(self, step: ModelStep, proceed: Callable[[ModelStep], Awaitable[Reply]]) -> Reply:
        """Raise `ModelError` to refuse."""
        return await proceed(step)

    async def on_tool(self, step: ToolStep, proceed: Callable[[ToolStep], Awaitable[Any]]) -> Any:
        """Raise `ToolError` to refuse. The gate is inside `proceed`, so a person sees the arguments that will run."""
        return await proceed(step)

    def on_event(self, event: Event) -> None:
        """Middleware that has this is also a listener."""


def listeners_among(middleware: Sequence[Middleware]) -> list[Listener]:
    return [each.on_event for each in middleware if _overrides(each, "on_event")]


def _overrides(middleware: Middleware, method: str) -> bool:
    return getattr(type(middleware), method) is not getattr(Middleware, method)


def checked(middleware: Middleware) -> Middleware:
    """A policy that is misspelt would otherwise let everything through."""
    name = getattr(middleware, "__name__", type(middleware).__name__)
    if isinstance(middleware, type):
        raise PluginError(f"The middleware {name} is a class. Pass an instance: {name}().")
    if not isinstance(middleware, Middleware):
        raise PluginError(f"The middleware {name} is no instance of a subclass of regnexe_core.extend.Middleware.")
    own = [getattr(middleware, each) for each in ("on_model", "on_tool") if _overrides(middleware, each)]
    if not (own or _overrides(middleware, "on_event")) or not all(map(inspect.iscoroutinefunction, own)):
        raise PluginError(f"The middleware {name} needs `async def on_model` or `async def on_tool`.")
    return middleware


Step = TypeVar("Step")


async def through(layers: Sequence[Callable[..., Any]], last: Callable[[Step], Awaitable[Any]], step: Step) -> Any:
    """The first layer is the outermost."""
    if not layers:
        return await last(step)
    outcome = await layers[0](step, partial(through, layers[1:], last))
    return await outcome if inspect.iscoroutine(outcome) else outcome  # It returned `proceed(step)` unawaited.
