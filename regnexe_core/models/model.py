"""What the loop needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from regnexe_core.models.messages import Json, Message, Reply, ToolSpec

DeltaType = Literal["text_delta", "reasoning_delta", "model_retried"]


def _ignore(kind: DeltaType, text: str) -> None:
    pass


@dataclass(frozen=True)
class ModelRequest:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: Json | None = None
    """The JSON Schema of the final answer. The loop also puts it in the prompt, so a model may ignore it."""
    stream: bool = True
    on_delta: Callable[[DeltaType, str], None] = _ignore
    """Takes each piece of the reply as it comes. "model_retried" gives a reason, and voids the pieces before it."""
    search: Callable[[str], Awaitable[list[ToolSpec]]] | None = None
    """Those of `tools` that marketplace search finds for a text, best first: for models too small to choose."""


class Model(ABC):
    """Subclass this to bring a model of your own."""

    name: str = "model"
    context_window: int | None = None
    """In tokens, where it is known."""
    origin: str = ""
    """What this model writes in `Reply.origin`."""

    @abstractmethod
    async def complete(self, request: ModelRequest) -> Reply:
        """Answer one request, or raise `ModelError`."""

    async def aclose(self) -> None:  # noqa: B027
        """Release what this model holds on the running event loop. It can be used again afterwards."""

    async def ask(
        self, prompt: str | Sequence[Message | Json], *, tools: Sequence[Any] = (), stream: bool = True
    ) -> Reply:
        """Ask once, outside any agent. The calls in the reply are not run."""
        from regnexe_core.models.ask_inputs import to_messages, to_tool_spec

        specs = [to_tool_spec(tool) for tool in tools]
        return await self.complete(ModelRequest(to_messages(prompt, self.origin), specs, stream=stream))
