"""A model that says what a test tells it to."""

import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.messages import Reasoning, Reply, Text, ToolCall
from regnexe_core.models.model import Model, ModelRequest
from regnexe_core.models.tool_names import wire_name

Turn = str | ToolCall | Sequence[str | ToolCall] | Reply | Exception
Script = Iterable[Turn] | Callable[[ModelRequest], Turn | Awaitable[Turn]]


def call(capability_id: str, /, **arguments: Any) -> ToolCall:
    """Return a scripted reply that calls a capability. A list of these is one reply with several calls."""
    return ToolCall("", wire_name(capability_id), arguments)


class ScriptedModel(Model):
    """Gives the replies of a list in order, or what a function of the request returns.

    A string is an answer, and an exception is raised. Parallel runs ask in no fixed order: give them a function.
    """

    name = "scripted"
    reads = ("*/*",)

    def __init__(self, script: Script = ()) -> None:
        self.requests: list[ModelRequest] = []
        """Every request so far, from runs at any depth."""
        self.play(script)

    def play(self, script: Script) -> None:
        """Follow this script from now on."""
        if isinstance(script, str | ToolCall | Reply):
            script = [script]
        self._script = script if callable(script) else deque(script)

    async def complete(self, request: ModelRequest) -> Reply:
        """Note the request, and return the script's next reply. Raises `ModelSetupError` if there is none left."""
        self.requests.append(request)
        number = len(self.requests)
        turn = self._next_turn(request)
        if inspect.isawaitable(turn):
            turn = await turn
        if isinstance(turn, Exception):
            raise turn
        reply = turn if isinstance(turn, Reply) else _reply(turn, number)
        if request.stream:
            _stream(reply, request)
        return replace(reply, model=reply.model or self.name)

    def _next_turn(self, request: ModelRequest) -> Turn | Awaitable[Turn]:
        if callable(self._script):
            return self._script(request)
        if not self._script:
            # A fault of set-up is raised at any depth. Any other would reach the caller's model as a mere result.
            raise ModelSetupError(
                f"The script has no reply left for request {len(self.requests)}, which ends with "
                f"{request.messages[-1].text[:200]!r}. Add one: skills and sub-agents take replies from it too."
            )
        return self._script.popleft()


def _reply(turn: str | ToolCall | Sequence[str | ToolCall], number: int) -> Reply:
    parts: list[Text | ToolCall] = []
    for index, part in enumerate(turn if isinstance(turn, list | tuple) else [turn]):
        if isinstance(part, str):
            parts.append(Text(part))
        elif isinstance(part, ToolCall):
            parts.append(replace(part, id=part.id or f"call_{number}_{index}"))
        else:
            raise ModelSetupError(f"The script gives {part!r} for request {number}. Give a string or call(...).")
    return Reply(tuple(parts), "tool_calls" if any(isinstance(part, ToolCall) for part in parts) else "end")


def _stream(reply: Reply, request: ModelRequest) -> None:
    for part in reply.parts:
        if isinstance(part, Text | Reasoning):
            for word in re.findall(r"\S+\s*|\s+", part.text):
                request.on_delta("text_delta" if isinstance(part, Text) else "reasoning_delta", word)
