"""A chat completion request, as a goal with the turns before it."""

from typing import Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, Field

from regnexe_core.extend import Message

_INSTRUCTIONS = "Instructions from the user's chat client, to follow where your own allow it:\n\n"


class ChatPart(BaseModel):
    type: str
    text: str = ""


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ChatPart] | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `user`, `tools` and `temperature`, are ignored: the agent has its own."""

    model: str = ""
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None


def conversation_of(request: ChatRequest) -> tuple[str, list[Message]]:
    """The goal, and the history before it."""
    _refuse_options(request)
    texts = [(each.role, _text_of(each, f"messages[{index}]")) for index, each in enumerate(request.messages)]
    instructions = [text for role, text in texts if role in ("system", "developer") and text.strip()]
    turns = [(role, text) for role, text in texts if role in ("user", "assistant")]
    if not turns or turns[-1][0] != "user" or not turns[-1][1].strip():
        raise HTTPException(400, "The last message is the agent's goal. End with a user message that has text.")
    history = [Message.of("user", _INSTRUCTIONS + "\n\n".join(instructions))] if instructions else []
    history += [Message.of(role, text) for role, text in turns[:-1] if text.strip()]
    return turns[-1][1], history


def _refuse_options(request: ChatRequest) -> None:
    if request.n not in (None, 1):
        raise HTTPException(400, "An agent gives one answer, since its tools have effects. Leave out n, or send 1.")
    if request.tool_choice not in (None, "auto", "none"):
        raise HTTPException(400, "The agent runs its own tools, never a client's. Leave out tool_choice.")
    if request.response_format and request.response_format.get("type") != "text":
        raise HTTPException(400, "Replies are free text. Leave out response_format.")


def _text_of(message: ChatMessage, where: str) -> str:
    if message.role in ("tool", "function"):
        raise HTTPException(400, f"{where} is a tool's result, but the agent runs its own tools. Leave it out.")
    if not isinstance(message.content, list):
        return message.content or ""
    for part in message.content:
        if part.type != "text":
            raise HTTPException(400, f"{where} has a part of type {part.type!r:.40}. Send text only.")
    return "\n".join(part.text for part in message.content)
