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


@dataclass(frozen=True)
class ModelStep:
    model: Model
    request: ModelRequest
    session: SessionKey
    path: tuple[str, ...]


@dataclass(frozen=True)
class ToolStep:
    capability: CapabilityDescriptor
    arguments: dict[str, Any]
    session: SessionKey
    path: tuple[str, ...]


class Middleware:
    """Override either method. To change a step, pass `dataclasses.replace(step, ...)` on; to answer it, return."""

    async def on_model(self, step: ModelStep, proceed: Callable[[ModelStep], Awaitable[Reply]]) -> Reply:
        """Raise `ModelError` to refuse."""
        return await proceed(step)

    async def on_tool(self, step: ToolStep, proceed: Callable[[ToolStep], Awaitable[Any]]) -> Any:
        """Raise `ToolError` to refuse. The gate is inside `proceed`, so a person sees the arguments that will run."""
        return await proceed(step)


def checked(middleware: Middleware) -> Middleware:
    """A policy that is misspelt would otherwise let everything through."""
    name = getattr(middleware, "__name__", type(middleware).__name__)
    if not isinstance(middleware, Middleware):
        raise PluginError(f"The middleware {name} is no instance of a subclass of regnexe_core.extend.Middleware.")
    own = [each for each in ("on_model", "on_tool") if getattr(type(middleware), each) is not getattr(Middleware, each)]
    if not own or not all(inspect.iscoroutinefunction(getattr(middleware, each)) for each in own):
        raise PluginError(f"The middleware {name} needs `async def on_model` or `async def on_tool`.")
    return middleware


Step = TypeVar("Step")


async def through(layers: Sequence[Callable[..., Any]], last: Callable[[Step], Awaitable[Any]], step: Step) -> Any:
    """The first layer is the outermost."""
    if not layers:
        return await last(step)
    outcome = await layers[0](step, partial(through, layers[1:], last))
    return await outcome if inspect.iscoroutine(outcome) else outcome  # It returned `proceed(step)` unawaited.
