"""The application's own code around every goal, every model request and every call."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from regnexe_core.errors import PluginError
from regnexe_core.journal.store import SessionKey
from regnexe_core.models.messages import Message, Reply
from regnexe_core.models.model import Model, ModelRequest
from regnexe_core.plugins.descriptors import CapabilityDescriptor
from regnexe_core.runtime.events import Event, Listener

Step = TypeVar("Step")
_AWAITED = ("on_goal", "on_model", "on_tool")


@dataclass(frozen=True)
class GoalStep:
    """Something that a user says, before it is recorded: a goal, a steering instruction or an answer to a question."""

    text: str
    session: SessionKey
    history: Sequence[Message] = ()
    """The earlier turns that came with the goal. They are recorded too."""


@dataclass(frozen=True)
class ModelStep:
    """One request, about to be sent to `model`."""

    model: Model
    request: ModelRequest
    session: SessionKey
    path: tuple[str, ...]
    """The ids of the enclosing skills and sub-agents."""
    run_id: str = ""
    step_id: str = ""


@dataclass(frozen=True)
class ToolStep:
    """One call of a tool, a skill or a sub-agent, before its arguments are validated and its gate is checked."""

    capability: CapabilityDescriptor
    arguments: dict[str, Any]
    session: SessionKey
    path: tuple[str, ...]
    """The ids of the enclosing skills and sub-agents."""
    run_id: str = ""
    step_id: str = ""


class Middleware:
    """Subclass this and override any method. To change a step, pass `dataclasses.replace(step, ...)` to `proceed`."""

    outermost: bool = False
    """If true, it runs outside all other middleware, and so sees only the replies and results that they pass on."""

    async def on_goal(self, step: GoalStep, proceed: Callable[[GoalStep], Awaitable[GoalStep]]) -> GoalStep:
        """Run before what a user says is recorded. To refuse it, raise an error, which the caller then gets."""
        return await proceed(step)

    async def on_model(self, step: ModelStep, proceed: Callable[[ModelStep], Awaitable[Reply]]) -> Reply:
        """Run around a model request. Return a `Reply` to answer it yourself, or raise `ModelError` to refuse it."""
        return await proceed(step)

    async def on_tool(self, step: ToolStep, proceed: Callable[[ToolStep], Awaitable[Any]]) -> Any:
        """Run around a call. Return a value to answer it yourself, or raise `ToolError` to refuse it.

        The gate is inside `proceed`, so a person sees the arguments that will run.
        """
        return await proceed(step)

    def on_event(self, event: Event) -> None:
        """Receive every event, as a listener does."""


class MiddlewareLayers:
    """The methods that an agent's middleware overrides, outermost first."""

    def __init__(self, middleware: Sequence[Middleware]) -> None:
        self.on_goal, self.on_model, self.on_tool = (_overriding(middleware, name) for name in _AWAITED)
        self.listeners: list[Listener] = _overriding(middleware, "on_event")


def _overriding(middleware: Sequence[Middleware], name: str) -> list[Callable[..., Any]]:
    methods = (getattr(each, name) for each in middleware)
    return [each for each in methods if getattr(each, "__func__", None) is not getattr(Middleware, name)]


def checked(middleware: Middleware) -> Middleware:
    """Raise `PluginError` unless this is working middleware. A misspelt policy would otherwise let all through."""
    name = getattr(middleware, "__name__", type(middleware).__name__)
    if isinstance(middleware, type):
        raise PluginError(f"The middleware {name} is a class. Pass an instance: {name}().")
    if not isinstance(middleware, Middleware):
        raise PluginError(f"The middleware {name} is no instance of a subclass of regnexe_core.extend.Middleware.")
    own = [method for each in _AWAITED for method in _overriding([middleware], each)]
    if not (own or _overriding([middleware], "on_event")) or not all(map(inspect.iscoroutinefunction, own)):
        raise PluginError(
            f"The middleware {name} needs `async def on_model` or `async def on_tool` or `async def on_goal`."
        )
    return middleware


async def apply_middleware(
    layers: Sequence[Callable[..., Any]], innermost: Callable[[Step], Awaitable[Any]], step: Step
) -> Any:
    """Pass a step through the layers, of which the first is the outermost, and then to `innermost`."""
    if not layers:
        return await innermost(step)
    outcome = await layers[0](step, partial(apply_middleware, layers[1:], innermost))
    return await outcome if inspect.iscoroutine(outcome) else outcome  # It returned `proceed(step)` unawaited.
