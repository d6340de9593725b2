"""Renames the call ids in a conversation that a server on one of OpenAI's protocols would refuse."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from regnexe_core.models.messages import AnyPart, Message, ToolCall, ToolResult
from regnexe_core.models.protocols.base import Target

_ACCEPTED = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT = re.compile(r"[A-Za-z0-9]{9}")


def with_accepted_ids(messages: Sequence[Message], target: Target) -> Iterable[Message]:
    """Return the messages with new ids for the calls of other servers whose ids are repeated or of the wrong form."""
    origins = {message.origin for message in messages if message.role == "assistant"}
    return (
        _with_new_ids(messages, target) if origins - {target.origin} or target.family.needs_short_call_ids else messages
    )


def _with_new_ids(messages: Sequence[Message], target: Target) -> Iterator[Message]:
    """A new id depends only on the messages before it, so that a vendor's cache of the prompt stays valid."""
    short = target.family.needs_short_call_ids
    accepted, new_id = (_SHORT, "call{:05}") if short else (_ACCEPTED, "call_renamed_{}")
    taken: set[str] = set()
    new_ids: dict[str, str] = {}
    for message in messages:
        if message.role == "assistant":
            new_ids = {}
            may_rename = short or message.origin != target.origin
            for part in message.parts:
                if isinstance(part, ToolCall):
                    if may_rename and (part.id in taken or not accepted.fullmatch(part.id)):
                        new_ids[part.id] = new_id.format(len(taken))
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
