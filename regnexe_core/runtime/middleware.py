"""Code of the host's own around every model request and every call."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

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


Step = TypeVar("Step")


def through(layers: Sequence[Callable[..., Any]], last: Callable[[Step], Awaitable[Any]], step: Step) -> Awaitable[Any]:
    """The first layer is the outermost."""
    if not layers:
        return last(step)
    outcome: Awaitable[Any] = layers[0](step, partial(through, layers[1:], last))
    return outcome
