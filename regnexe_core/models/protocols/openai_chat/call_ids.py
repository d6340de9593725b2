"""Other vendors' call ids, made acceptable on both of OpenAI's protocols."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from regnexe_core.models.messages import AnyPart, Message, ToolCall, ToolResult

_ACCEPTED = re.compile(r"[A-Za-z0-9_-]{1,40}")


def with_accepted_ids(messages: Sequence[Message], origin: str) -> Iterable[Message]:
    origins = {message.origin for message in messages if message.role == "assistant"}
    return _with_new_ids(messages, origin) if origins - {origin} else messages


def _with_new_ids(messages: Sequence[Message], origin: str) -> Iterator[Message]:
    """A new id depends only on the messages before it, so a vendor's cache of the prompt stays good."""
    taken: set[str] = set()
    new_ids: dict[str, str] = {}
    for message in messages:
        if message.role == "assistant":
            new_ids = {}
            for part in message.parts:
                if isinstance(part, ToolCall):
                    if message.origin != origin and (part.id in taken or not _ACCEPTED.fullmatch(part.id)):
                        new_ids[part.id] = f"call_renamed_{len(taken)}"
                    taken.add(new_ids.get(part.id, part.id))
        yield _renamed(message, new_ids) if new_ids else message


def _renamed(message: Message, new_ids: dict[str, str]) -> Message:
    key = ("renamed", *new_ids.items())
    if key not in message.encodings:
        message.encodings[key] = replace(message, parts=tuple(_renamed_part(part, new_ids) for part in message.parts))
    renamed: Message = message.encodings[key]
    return renamed


def _renamed_part(part: AnyPart, new_ids: dict[str, str]) -> AnyPart:
    if isinstance(part, ToolCall):
        return replace(part, id=new_ids.get(part.id, part.id))
    if isinstance(part, ToolResult):
        return replace(part, call_id=new_ids.get(part.call_id, part.call_id))
    return part
